//! Gives each row the version that its key had at the row's time.
//!
//! Rows and versions come when the watermark has passed them, so a key's latest version is all that later rows can need.
//! The key's value is a number, as [`Present`] has it, and then the fields of that version's input.

use datafusion::arrow::array::RecordBatch;
use weir_protocol::Result;

use super::{
    Output, Turn, VALUES,
    gather::{Keys, RowChanges},
};
use crate::state::fields::{next_field, read_whole, write_whole};

/// So many fields come before a version's row.
const MARKS: usize = 3;

#[derive(Clone, Copy)]
struct Version<'a> {
    time: i128,
    /// Its place in the source's order.
    number: i128,
    deletes: bool,
    row: &'a [u8],
    fields: &'a [u8],
}

impl<'a> Version<'a> {
    fn read(fields: &'a [u8]) -> Self {
        let mut row = fields;
        let [time, number, deletes] = [(); MARKS].map(|()| next_field(&mut row).map_or(0, read_whole));
        Self { time, number, deletes: deletes != 0, row, fields }
    }

    /// Whether its key had no row before it.
    fn begins(self) -> bool {
        self.number & 1 == 1
    }
}

/// What a key has at some time.
#[derive(Clone, Copy, Default)]
struct Present<'a> {
    version: Option<Version<'a>>,
    /// The number of the last version that began the key's row. Earlier ones were of a row that has been deleted.
    since: i128,
}

impl<'a> Present<'a> {
    fn read(mut value: &'a [u8]) -> Self {
        let since = next_field(&mut value).map_or(0, read_whole);
        Self { version: Some(Version::read(value)), since }
    }

    fn write(self) -> Option<Vec<u8>> {
        let mut value = Vec::new();
        write_whole(self.since, &mut value);
        value.extend_from_slice(self.version?.fields);
        Some(value)
    }

    /// Updates go by their times. A delete's is by another clock, so which row it removes goes by the source's order.
    fn apply(&mut self, next: Version<'a>) {
        let follows = self.version.is_none_or(|present| present.number < next.number);
        let is_later = self.version.is_none_or(|present| (present.time, present.number) < (next.time, next.number));
        if next.deletes {
            self.version.take_if(|_| follows);
        } else if next.begins() && follows {
            *self = Self { version: Some(next), since: next.number };
        } else if is_later && next.number >= self.since {
            self.version = Some(next);
        }
    }
}

enum Event<'a> {
    Version(Version<'a>),
    Row { row: &'a [u8], weight: i64 },
}

pub(super) async fn run(
    turn: &mut Turn<'_>,
    width: usize,
    version_width: usize,
    inputs: &[Vec<RecordBatch>],
    output: &mut Output<'_>,
) -> Result<()> {
    let mut keys = Keys::default();
    let rows = RowChanges::of(&inputs[0], width, &mut keys)?;
    let versions = RowChanges::of(&inputs[1], width, &mut keys)?;
    let mut events = Vec::new();
    for (slot, fields, _) in versions.iter().filter(|(slot, ..)| !keys.has_null(*slot)) {
        let version = Version::read(fields);
        events.push(((slot, version.time, version.number), Event::Version(version)));
    }
    for (slot, mut row, weight) in rows.iter() {
        let time = next_field(&mut row).map_or(0, read_whole);
        // It sees the versions of its own time.
        events.push(((slot, time, i128::MAX), Event::Row { row, weight }));
    }
    events.sort_unstable_by_key(|(place, _)| *place);

    let part = keys.part(turn, VALUES);
    let stored = part.values(turn).await?;
    let nulls = vec![0; version_width - MARKS];
    for events in events.chunk_by(|(a, _), (b, _)| a.0 == b.0) {
        let slot = events[0].0.0;
        let mut present = stored.get(slot).map(Present::read).unwrap_or_default();
        for (_, event) in events {
            match event {
                Event::Version(version) => present.apply(*version),
                Event::Row { row, weight } => {
                    output.add(&[row, present.version.map_or(&nulls, |version| version.row)], *weight)?
                }
            }
        }
        let value = present.write();
        if value.as_deref() != stored.get(slot) {
            part.put(turn, slot, stored.get(slot), value.as_deref());
        }
    }
    Ok(())
}
