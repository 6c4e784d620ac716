//! The input, and the answers that it must give.

use std::{collections::HashMap, fmt::Write};

use fastrand::Rng;

const ADS: u32 = 1_000;
const CAMPAIGNS: u32 = 100;
const USERS: u32 = 1_000_000;
const WORDS: f64 = 10_000.0;
const WORDS_IN_A_LINE: usize = 10;

/// A number for each key.
pub type Answer = HashMap<String, u64>;

/// Looks like a UUID, and begins with the number's six digits.
fn id(number: u32) -> String {
    let noise = Rng::with_seed(number.into()).u128(..);
    format!(
        "{number:06}{:02x}-{:04x}-4{:03x}-8{:03x}-{:012x}",
        noise as u8,
        (noise >> 8) as u16,
        noise >> 24 & 0xfff,
        noise >> 36 & 0xfff,
        noise >> 80
    )
}

pub fn ads_csv() -> String {
    (0..ADS).map(|ad| format!("{},campaign-{}\n", id(ad), ad % CAMPAIGNS)).collect()
}

/// Ad events in the shape of the Yahoo Streaming Benchmark's.
pub struct Events {
    random: Rng,
    ids: Vec<String>,
    views: Vec<u64>,
    visits: Vec<u64>,
    copies: Answer,
}

impl Events {
    pub fn new() -> Self {
        let views = vec![0; CAMPAIGNS as usize];
        let visits = vec![0; USERS as usize];
        Self { random: Rng::with_seed(1), ids: (0..USERS).map(id).collect(), views, visits, copies: Answer::new() }
    }

    /// Returns the campaign, if the event is a view.
    pub fn next(&mut self, time_ms: i64, event: &mut String) -> Option<usize> {
        let [user, page, ad] = [USERS, ADS, ADS].map(|count| self.random.u32(..count) as usize);
        let ad_type = ["banner", "modal", "search", "mail", "mobile"][self.random.usize(..5)];
        let event_type = ["view", "click", "purchase"][self.random.usize(..3)];
        let viewed = (event_type == "view").then_some(ad % CAMPAIGNS as usize);
        viewed.iter().for_each(|campaign| self.views[*campaign] += 1);
        self.visits[user] += 1;
        let [user, page, ad] = [user, page, ad].map(|number| &self.ids[number]);
        let _ = write!(
            event,
            r#"{{"user_id":"{user}","page_id":"{page}","ad_id":"{ad}","ad_type":"{ad_type}","event_type":"{event_type}","event_time":"{time_ms}","ip_address":"1.2.3.4"}}"#
        );
        add_copy(&mut self.copies, event.as_bytes());
        viewed
    }

    /// Views by campaign, events by user, and what [`add_copy`] makes of all events.
    pub fn answers(self) -> [Answer; 3] {
        let views = self.views.into_iter().enumerate().map(|(campaign, views)| (format!("campaign-{campaign}"), views));
        let counted = |(_, count): &(String, u64)| *count > 0;
        [views.filter(counted).collect(), self.ids.into_iter().zip(self.visits).filter(counted).collect(), self.copies]
    }
}

/// A count and a checksum that do not depend on the order.
pub fn add_copy(answer: &mut Answer, message: &[u8]) {
    for (key, more) in [("messages", 1), ("checksum", crc32fast::hash(message).into())] {
        match answer.get_mut(key) {
            Some(total) => *total += more,
            None => drop(answer.insert(key.to_owned(), more)),
        }
    }
}

/// Lines of words whose frequencies follow Zipf's law.
pub struct Lines {
    random: Rng,
    words: Vec<(String, u64)>,
}

impl Lines {
    pub fn new() -> Self {
        let mut random = Rng::with_seed(2);
        let mut word = |_| ((0..random.usize(3..10)).map(|_| random.lowercase()).collect(), 0);
        Self { words: (0..WORDS as usize).map(&mut word).collect(), random }
    }

    pub fn next(&mut self, line: &mut String) {
        for position in 0..WORDS_IN_A_LINE {
            let (word, count) = &mut self.words[WORDS.powf(self.random.f64()) as usize - 1];
            line.extend([if position == 0 { "" } else { " " }, word]);
            *count += 1;
        }
    }

    pub fn answer(self) -> Answer {
        let mut answer = Answer::new();
        self.words
            .into_iter()
            .filter(|(_, count)| *count > 0)
            .for_each(|(word, count)| *answer.entry(word).or_default() += count);
        answer
    }
}
