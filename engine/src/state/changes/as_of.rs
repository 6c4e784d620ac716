//! Gives each row the version that its key had at the row's time.
//!
//! Rows and versions come when the watermark has passed them, so a key's latest version is all that later rows can need.
//! It is the key's value, as the fields of its input.

use datafusion::arrow::array::RecordBatch;
use weir_protocol::Result;

use super::{
    Output, Turn, VALUES,
    gather::{Keys, RowChanges},
};
use crate::state::fields::{next_field, read_whole};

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

    /// A delete's time is by another clock than its row's, so only the source's order says which rows it can remove.
    fn applied_to(self, present: Option<Self>) -> Option<Self> {
        match present {
            _ if self.deletes => present.filter(|present| present.number > self.number),
            Some(present) if (present.time, present.number) > (self.time, self.number) => Some(present),
            _ => Some(self),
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
        let mut present = stored.get(slot).map(Version::read);
        for (_, event) in events {
            match event {
                Event::Version(version) => present = version.applied_to(present),
                Event::Row { row, weight } => {
                    output.add(&[row, present.map_or(&nulls, |version| version.row)], *weight)?
                }
            }
        }
        let present = present.map(|version| version.fields);
        if present != stored.get(slot) {
            part.put(turn, slot, stored.get(slot), present);
        }
    }
    Ok(())
}
