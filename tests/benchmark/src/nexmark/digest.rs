//! Sums up a result, whatever the order of its rows, and however an engine spells them or their changes.

use std::{collections::HashMap, fmt, hash::BuildHasher};

use anyhow::{Context, Result};
use foldhash::quality::FixedState;
use serde::{
    Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// These say how many rows a row stands for. Windows of processing time differ from run to run, but not their sums.
const WEIGHTS: [&str; 2] = ["_diff", "bid_count"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest {
    pub rows: i64,
    hashes: i64,
}

impl Digest {
    fn add(&mut self, other: Self, sign: i64) {
        self.rows += sign * other.rows;
        self.hashes = self.hashes.wrapping_add(other.hashes.wrapping_mul(sign));
    }
}

pub struct Tally<'a> {
    columns: &'a [String],
    pub digest: Digest,
    /// By the hash of a message's key.
    latest: HashMap<u64, Digest>,
}

impl<'a> Tally<'a> {
    /// Only these columns count.
    pub fn of(columns: &'a [String]) -> Self {
        Self { columns, digest: Digest::default(), latest: HashMap::new() }
    }

    /// A message with a key replaces the earlier one of that key.
    pub fn add(&mut self, key: Option<&[u8]>, row: Option<&[u8]>) -> Result<()> {
        let read = |row| {
            let digest = serde_json::Deserializer::from_slice(row).deserialize_map(Row(self.columns));
            digest.with_context(|| format!("the output {:?}", String::from_utf8_lossy(row)))
        };
        let new = row.map(read).transpose()?.unwrap_or_default();
        self.digest.add(new, 1);
        if let Some(old) = key.and_then(|key| self.latest.insert(hash(key), new)) {
            self.digest.add(old, -1);
        }
        Ok(())
    }
}

fn hash(value: impl std::hash::Hash) -> u64 {
    FixedState::default().hash_one(value)
}

struct Row<'a>(&'a [String]);

impl<'de> Visitor<'de> for Row<'_> {
    type Value = Digest;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a row")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut row: A) -> Result<Digest, A::Error> {
        let mut rows = 1;
        let mut cells = 0_u64;
        while let Some((name, value)) = row.next_entry::<&str, &RawValue>()? {
            if WEIGHTS.contains(&name) {
                rows = value.get().parse().map_err(serde::de::Error::custom)?;
            } else if self.0.iter().any(|column| column == name) {
                cells = cells.wrapping_add(hash((name, hash_of_value(value.get()))));
            }
        }
        Ok(Digest { rows, hashes: (hash(cells) as i64).wrapping_mul(rows) })
    }
}

/// A number counts to three decimals, and a time by its digits down to milliseconds.
fn hash_of_value(json: &str) -> u64 {
    match json.as_bytes() {
        [b'"', _, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', ..] => {
            let digits = json.bytes().filter(u8::is_ascii_digit).chain(std::iter::repeat(b'0'));
            digits.take("20260101120000000".len()).fold(0, |number, digit| number * 10 + u64::from(digit - b'0'))
        }
        _ => json.parse::<f64>().map_or_else(|_| hash(json), |number| (number * 1e3).round() as u64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest(messages: &[(Option<&str>, Option<&str>)]) -> Digest {
        let columns = ["n", "t", "s"].map(str::to_owned);
        let mut tally = Tally::of(&columns);
        messages.iter().for_each(|(key, row)| tally.add(key.map(str::as_bytes), row.map(str::as_bytes)).unwrap());
        tally.digest
    }

    #[test]
    fn spelling_and_the_way_to_a_result_do_not_count_and_every_value_does() {
        let row = r#"{"n":1.50,"t":"2026-01-01 12:00:00.25","s":"a"}"#;
        let answer = digest(&[(None, Some(row))]);
        assert_eq!(digest(&[(None, Some(r#"{"s":"a","t":"2026-01-01T12:00:00.250Z","n":15e-1,"more":1}"#))]), answer);
        let other = Some(r#"{"n":2}"#);
        assert_eq!(
            digest(&[(Some("k"), other), (Some("l"), other), (Some("k"), Some(row)), (Some("l"), None)]),
            answer
        );
        assert_eq!(digest(&[(None, other), (None, Some(row)), (None, Some(r#"{"n":2,"_diff":-1}"#))]), answer);
        for (right, wrong) in [("1.50", "1.501"), (".25", ".251"), ("\"a\"", "\"b\""), ("\"s\"", "\"z\"")] {
            assert_ne!(digest(&[(None, Some(&row.replace(right, wrong)))]), answer);
        }
        assert_ne!(digest(&[(None, Some(row)); 2]), answer);
    }
}
