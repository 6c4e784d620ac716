//! Nexmark's events, in its usual proportions, sizes and skew.

use std::fmt::Write;

use chrono::DateTime;
use fastrand::Rng;

/// Of each 50 events the first is a person, the next three are auctions, and the rest are bids.
const CYCLE: u64 = 50;
const AUCTIONS_IN_A_CYCLE: u64 = 3;
const EVENTS_IN_A_MILLISECOND: u64 = 10;
/// 2026-01-01, at noon.
const START_MS: u64 = 1_767_268_800_000;
const FIRST_ID: u64 = 1_000;
const OPEN_AUCTIONS: u64 = 100;
const ACTIVE_PEOPLE: u64 = 1_000;
/// Some events name a person or an auction that has yet to come.
const LEAD: u64 = 10;
/// One person and one auction in so many is hot.
const HOT_EVERY: u64 = 100;
const HOT_CHANNELS: [&str; 4] = ["Google", "Facebook", "Baidu", "Apple"];
const CHANNELS: usize = 10_000;
const SIDE_ROWS: u64 = 10_000;

pub fn side_csv() -> String {
    (0..SIDE_ROWS).map(|key| format!("{key},label-{key}\n")).collect()
}

pub struct Events {
    random: Rng,
    /// Each with its URL, and the hot ones first.
    channels: Vec<(String, String)>,
}

impl Events {
    pub fn new() -> Self {
        let mut events = Self { random: Rng::with_seed(3), channels: Vec::new() };
        for number in 0..HOT_CHANNELS.len() + CHANNELS {
            let folders = [(); 3].map(|()| events.letters(5)).join("/");
            let mut url = format!("https://www.example.com/{folders}/item.htm?query=1");
            let hot = HOT_CHANNELS.get(number);
            if hot.is_none() && events.random.u8(..10) > 0 {
                url += &format!("&channel_id={}", events.random.u32(..));
            }
            events.channels.push((hot.map_or_else(|| format!("channel-{number}"), |name| (*name).to_owned()), url));
        }
        events
    }

    pub fn write(&mut self, number: u64, out: &mut String) {
        let time_ms = START_MS + number / EVENTS_IN_A_MILLISECOND;
        let cycle = number / CYCLE;
        match number % CYCLE {
            0 => self.person(cycle, time_ms, out),
            place @ ..=AUCTIONS_IN_A_CYCLE => self.auction(cycle * AUCTIONS_IN_A_CYCLE + place - 1, time_ms, out),
            _ => self.bid(cycle, time_ms, out),
        }
    }

    /// A person who comes an hour after `last`, and whom no other event names. It closes the windows.
    pub fn write_closing(&mut self, last: u64, out: &mut String) {
        self.person(last + CYCLE * LEAD, START_MS + last / EVENTS_IN_A_MILLISECOND + 3_600_000, out);
    }

    fn person(&mut self, number: u64, time_ms: u64, out: &mut String) {
        let id = FIRST_ID + number;
        let name = format!("{} {}", self.letters(6), self.letters(7));
        let email = format!("{}@{}.example", self.letters(7), self.letters(5));
        let card = [(); 4].map(|()| format!("{:04}", self.random.u16(..10_000))).join(" ");
        let city = ["Phoenix", "Los Angeles", "Boise", "Portland", "Seattle", "Cheyenne"][self.random.usize(..6)];
        let state = ["AZ", "CA", "ID", "OR", "WA", "WY"][self.random.usize(..6)];
        let (time, extra) = (time(time_ms), self.padding(130));
        let _ = write!(
            out,
            r#"{{"event_type":0,"person":{{"id":{id},"name":"{name}","email":"{email}","credit_card":"{card}","city":"{city}","state":"{state}","date_time":"{time}","extra":"{extra}"}},"auction":null,"bid":null}}"#
        );
    }

    fn auction(&mut self, number: u64, time_ms: u64, out: &mut String) {
        let id = FIRST_ID + number;
        let seller = self.someone(number / AUCTIONS_IN_A_CYCLE, 0);
        let (item, description) = (self.padding(12), self.padding(50));
        let initial = self.price();
        let reserve = initial + self.price();
        // So about as many auctions are open as get bids.
        let mean_ms = OPEN_AUCTIONS * CYCLE / AUCTIONS_IN_A_CYCLE / EVENTS_IN_A_MILLISECOND;
        let expires = time(time_ms + self.random.u64(1..=2 * mean_ms));
        let category = self.random.u8(10..15);
        let (time, extra) = (time(time_ms), self.padding(390));
        let _ = write!(
            out,
            r#"{{"event_type":1,"person":null,"auction":{{"id":{id},"item_name":"{item}","description":"{description}","initial_bid":{initial},"reserve":{reserve},"date_time":"{time}","expires":"{expires}","seller":{seller},"category":{category},"extra":"{extra}"}},"bid":null}}"#
        );
    }

    /// Half are for the hot auction, and half come through a hot channel.
    fn bid(&mut self, cycle: u64, time_ms: u64, out: &mut String) {
        let newest = (cycle + 1) * AUCTIONS_IN_A_CYCLE - 1;
        let open = newest.saturating_sub(OPEN_AUCTIONS)..=newest + LEAD;
        let auction =
            FIRST_ID + if self.random.bool() { newest / HOT_EVERY * HOT_EVERY } else { self.random.u64(open) };
        let bidder = self.someone(cycle, 1);
        let (price, time, extra) = (self.price(), time(time_ms), self.padding(68));
        let channels = if self.random.bool() { 0..HOT_CHANNELS.len() } else { HOT_CHANNELS.len()..self.channels.len() };
        let (channel, url) = &self.channels[self.random.usize(channels)];
        let _ = write!(
            out,
            r#"{{"event_type":2,"person":null,"auction":null,"bid":{{"auction":{auction},"bidder":{bidder},"price":{price},"channel":"{channel}","url":"{url}","date_time":"{time}","extra":"{extra}"}}}}"#
        );
    }

    /// Three times in four it is a hot person. `role` keeps the hot seller apart from the hot bidder.
    fn someone(&mut self, newest: u64, role: u64) -> u64 {
        let active = newest.saturating_sub(ACTIVE_PEOPLE)..=newest + LEAD;
        FIRST_ID + if self.random.u8(..4) > 0 { newest / HOT_EVERY * HOT_EVERY + role } else { self.random.u64(active) }
    }

    fn price(&mut self) -> u64 {
        (100.0 * 1e6_f64.powf(self.random.f64())).round() as u64
    }

    fn padding(&mut self, mean: usize) -> String {
        let length = self.random.usize(mean - mean / 5..=mean + mean / 5);
        self.letters(length)
    }

    fn letters(&mut self, count: usize) -> String {
        (0..count).map(|_| self.random.lowercase()).collect()
    }
}

fn time(unix_ms: u64) -> String {
    let second = DateTime::from_timestamp((unix_ms / 1_000) as i64, 0).unwrap_or_default();
    format!("{}.{:03}", second.naive_utc(), unix_ms % 1_000)
}
