//! One step's keyed state on one executor, as rows.

use std::collections::HashSet;

use datafusion::arrow::{
    array::{Array, AsArray, Int64Array, RecordBatch, UInt32Array},
    compute::take_record_batch,
    datatypes::Int64Type,
};
use weir_checkpoint::commit::{Groups, Manifest};
use weir_crds::{KeyedState, Scope, columns, memory::MAX_RECORD_BYTES};
use weir_protocol::{Error, Millis, Result, Timestamp, bad_row, data_loss, out_of_memory, state_too_large};
use weir_state::{Entry, Fate, Key, Sealed, Store};

use super::{
    FIRST_PANE, LAST_PANE, SESSION,
    codec::{Codec, Columns, Emit, RowBuilder},
    round_keys::RoundKeys,
};

/// In a file of format version 1 or 2, the column that says when a key last had input. It is null for a removal.
const TOUCHED: &str = "weir touched";
/// So many keys are looked up, or removed, at a time.
const KEYS_AT_ONCE: usize = 1 << 16;
const KEYS_IN_CACHE: usize = 256;

pub struct KeyedStore {
    scope: Scope,
    timeout: Option<Millis>,
    has_event_time: bool,
    required: Vec<String>,
    codec: Codec,
    store: Store,
    /// What the round's keys and the store may hold.
    budget: usize,
    /// Those with input, and with `AllKeys` all others too.
    keys: RoundKeys,
    /// The sessions that have ended in the round, by their key's place.
    ended_sessions: HashSet<(usize, u32)>,
    last_size: (usize, usize),
    time: Timestamp,
}

/// The least that readers need for a step's state.
pub fn least_memory(scope: Scope, manifest: &Manifest) -> u64 {
    match scope {
        Scope::BatchKeys => 0,
        Scope::AllKeys => manifest.live_bytes() + manifest.keys() * RoundKeys::EXTRA_BYTES,
    }
}

impl KeyedStore {
    pub fn new(settings: &KeyedState, value_columns: &[String], store: Store, budget: usize) -> Result<Self> {
        let columns = columns::parse(&settings.schema).map_err(Error::refused)?;
        Ok(Self {
            scope: settings.scope,
            timeout: settings.timeout.map(Millis::from),
            has_event_time: settings.event_time.is_some(),
            required: columns.iter().filter(|column| column.required).map(|column| column.name.clone()).collect(),
            codec: Codec::new(weir_formats::schema(&columns), &settings.key, value_columns)?,
            store,
            budget,
            keys: RoundKeys::default(),
            ended_sessions: HashSet::new(),
            last_size: (0, 0),
            time: Timestamp::UNIX_EPOCH,
        })
    }

    /// What it leaves of its budget for the footers of runs.
    pub fn spare_memory(&self) -> usize {
        self.budget.saturating_sub(self.keys.memory() + self.store.working_memory())
    }

    /// Begins a round, or begins it again.
    pub fn begin(&mut self, batch: u64, time: Timestamp) {
        self.store.begin_batch(batch);
        self.time = time;
        self.keys = RoundKeys::of_about(self.last_size);
        self.ended_sessions = HashSet::new();
    }

    /// Applies the rows of `groups` in a file of format version 1 or 2. [`Self::end_import`] follows the last.
    pub async fn import(&mut self, batch: &RecordBatch, groups: Groups) -> Result<()> {
        let keys = self.codec.keys(batch)?;
        let values = self.codec.values(batch)?;
        let touched = numbers(batch, TOUCHED).ok_or_else(|| data_loss!("a file of its state has no times"))?;
        let (mut key, mut value) = (Vec::new(), Vec::new());
        for (row, group) in self.codec.groups(batch)?.into_iter().enumerate() {
            if groups.contains(usize::from(group)) {
                self.store.import(Entry {
                    key: Key::new(group, keys.encode(row, &mut key)),
                    value: touched.is_valid(row).then(|| values.encode(row, &mut value)),
                    touched_at: Timestamp(touched.value(row)),
                });
            }
        }
        self.store.spill().await
    }

    /// The imported keys get runs of their own, so that they follow the clock like any others.
    pub async fn end_import(&mut self) -> Result<()> {
        self.store.end_import().await
    }

    /// Notes keys that have input.
    pub fn ask(&mut self, batch: &RecordBatch) -> Result<()> {
        let keys = self.codec.keys(batch)?;
        let span = numbers(batch, FIRST_PANE).zip(numbers(batch, LAST_PANE));
        let sessions = numbers(batch, SESSION).zip(self.timeout);
        let mut buffer = Vec::new();
        let places = self.places(&keys, batch.num_rows());
        for (row, group) in self.codec.groups(batch)?.into_iter().enumerate().filter(|(row, _)| places[*row].is_none())
        {
            let key = keys.encode(row, &mut buffer);
            if self.keys.find(key).is_none() {
                let place = self.keys.add(Key::new(group, key), self.time);
                let slot = &mut self.keys.slots[place];
                slot.has_input = true;
                if let Some((first, last)) = span {
                    slot.first_input = Timestamp(first.value(row)) - Millis::ONE;
                    slot.touched_at = Timestamp(last.value(row)) - Millis::ONE;
                }
                if let Some((last, timeout)) = sessions {
                    slot.open_session = (slot.touched_at + timeout > self.time).then(|| last.value(row) as u32);
                }
            }
        }
        check_budget(&self.keys, Scope::BatchKeys, self.budget)
    }

    /// Of each row's key, if the round has it.
    fn places(&self, keys: &Columns, rows: usize) -> Vec<Option<usize>> {
        let mut buffers = vec![Vec::new(); rows.min(KEYS_IN_CACHE)];
        let mut places = Vec::with_capacity(rows);
        for first in (0..rows).step_by(KEYS_IN_CACHE) {
            let some: Vec<&[u8]> =
                (first..rows).zip(&mut buffers).map(|(row, buffer)| keys.encode(row, buffer)).collect();
            places.extend(self.keys.find_all(&some));
        }
        places
    }

    /// Removes the keys that have timed out, and gives their last rows.
    pub async fn expire(&mut self, emit: Emit<'_>) -> Result<()> {
        let Some(timeout) = self.timeout else { return Ok(()) };
        if !self.has_event_time {
            // After a step of the clock, keys would otherwise wait for it to catch up with their last input.
            self.store.turn_back(self.time);
        }
        let mut rows = RowBuilder::new(&self.codec, emit);
        let keys = &self.keys;
        let mut expires = |old: Entry<'_>| {
            let input = keys.find(old.key.bytes).map(|place| keys.slots[place].first_input);
            if input.is_some_and(|first| first < old.touched_at + timeout) {
                return Ok(Fate::Stays);
            }
            rows.add(&old).map(|()| Fate::Expires)
        };
        self.store.expire(self.time - timeout, &mut expires).await?;
        rows.flush()
    }

    /// Gives the rows of the table `state`.
    pub async fn recall(&mut self, emit: Emit<'_>) -> Result<()> {
        let Self { codec, store, keys, budget, scope, .. } = self;
        let mut rows = RowBuilder::new(codec, emit);
        match scope {
            Scope::AllKeys => {
                // The entry that passes the budget must find room too.
                keys.reserve((store.live_bytes() as usize).min(*budget + MAX_RECORD_BYTES).min(RoundKeys::LARGEST));
                let mut visit = |entry: Entry<'_>| {
                    keys.remember(&entry);
                    check_budget(keys, Scope::AllKeys, *budget)?;
                    rows.add(&entry)
                };
                store.scan(&mut visit).await?;
            }
            Scope::BatchKeys => {
                let order = keys.sorted();
                for places in order.chunks(KEYS_AT_ONCE) {
                    let wanted: Vec<Key<'_>> =
                        places.iter().map(|place| keys.key(&keys.slots[*place as usize])).collect();
                    let mut stored_bytes = vec![0; places.len()];
                    let mut visit = |found: usize, entry: Entry<'_>| {
                        stored_bytes[found] = entry.live_bytes() as u32;
                        rows.add(&entry)
                    };
                    store.find(&wanted, &mut visit).await?;
                    for (place, stored_bytes) in places.iter().zip(stored_bytes) {
                        keys.slots[*place as usize].stored_bytes = stored_bytes;
                    }
                }
            }
        }
        rows.flush()
    }

    /// Gives every row, whatever the scope.
    pub async fn all_rows(&self, emit: Emit<'_>) -> Result<()> {
        let mut rows = RowBuilder::new(&self.codec, emit);
        self.store.scan(&mut |entry| rows.add(&entry)).await?;
        rows.flush()
    }

    /// Takes rows of the step's result, and gives back those of sessions that have `ended`.
    pub async fn answer(&mut self, batch: &RecordBatch, ended: Emit<'_>) -> Result<()> {
        let ended_rows = self.put_rows(batch)?;
        if !ended_rows.is_empty() {
            ended(take_record_batch(batch, &UInt32Array::from(ended_rows))?)?;
        }
        check_budget(&self.keys, self.scope, self.budget)?;
        self.store.spill().await
    }

    /// Returns the places of the rows that it has not stored, since their sessions are over.
    fn put_rows(&mut self, batch: &RecordBatch) -> Result<Vec<u32>> {
        let is_null = |name: &&String| batch.column_by_name(name).is_some_and(|column| column.logical_null_count() > 0);
        if let Some(name) = self.required.iter().find(is_null) {
            return Err(bad_row!("`{name}` is NOT NULL, and the result has a null there; filter such rows out"));
        }
        let keys = self.codec.keys(batch)?;
        let values = self.codec.values(batch)?;
        let groups = if self.scope == Scope::AllKeys { self.codec.groups(batch)? } else { Vec::new() };
        let sessions = numbers(batch, SESSION);
        let mut ended = Vec::new();
        let (mut key, mut value) = (Vec::new(), Vec::new());
        for (row, place) in self.places(&keys, batch.num_rows()).into_iter().enumerate() {
            let key = keys.encode(row, &mut key);
            let place = match (place.or_else(|| self.keys.find(key)), groups.get(row)) {
                (Some(place), _) => place,
                (None, Some(group)) => self.keys.add(Key::new(*group, key), self.time),
                (None, None) => {
                    return Err(bad_row!(
                        "the result has the key {}, which is not in the batch; work out the key in an earlier step, or \
                         set scope: AllKeys",
                        self.codec.show(key)
                    ));
                }
            };
            let session = sessions.map_or(0, |sessions| sessions.value(row) as u32);
            let slot = &mut self.keys.slots[place];
            let has_ended = slot.open_session != Some(session);
            let is_repeated = match has_ended {
                true => !self.ended_sessions.insert((place, session)),
                false => std::mem::replace(&mut slot.is_answered, true),
            };
            if is_repeated {
                return Err(bad_row!("the result has two rows for the key {}; GROUP BY the key", self.codec.show(key)));
            }
            if has_ended {
                ended.push(row as u32);
                continue;
            }
            let slot = &self.keys.slots[place];
            let value = values.encode(row, &mut value);
            if slot.has_input || !self.keys.remembered(slot).is_some_and(|stored| self.codec.are_same(stored, value)) {
                let value = Some(value);
                let touched_at = if slot.has_input || self.timeout.is_some() { slot.touched_at } else { self.time };
                self.store.put(Entry { key: self.keys.key(slot), value, touched_at }, slot.stored_bytes as usize);
            }
        }
        Ok(ended)
    }

    /// Ends a round, and drops the keys that its result left out.
    pub async fn close(&mut self) -> Result<()> {
        let keys = std::mem::take(&mut self.keys);
        self.last_size = keys.size();
        for slots in keys.slots.chunks(KEYS_AT_ONCE) {
            for slot in slots.iter().filter(|slot| !slot.is_answered) {
                self.store.put(Entry::removal(keys.key(slot)), slot.stored_bytes as usize);
            }
            self.store.spill().await?;
        }
        Ok(())
    }

    /// Stores what the batch's rounds have changed.
    pub async fn seal(&mut self, waste: i64) -> Result<Option<Sealed>> {
        self.store.seal(waste).await
    }
}

fn numbers<'a>(batch: &'a RecordBatch, name: &str) -> Option<&'a Int64Array> {
    batch.column_by_name(name)?.as_primitive_opt::<Int64Type>()
}

/// `scope` says whose keys they are. Only a batch's own become fewer with a smaller batch.
fn check_budget(keys: &RoundKeys, scope: Scope, budget: usize) -> Result<()> {
    let budget = budget.min(RoundKeys::LARGEST);
    if keys.memory() <= budget {
        return Ok(());
    }
    let mebibytes = budget >> 20;
    Err(match scope {
        Scope::BatchKeys => out_of_memory!(
            "the keys of one batch take more than the {mebibytes} MiB that a reader has for them; raise \
             readers.resources.limits.memory, or add readers"
        ),
        Scope::AllKeys => state_too_large!(
            "its state of over {} keys on one reader has outgrown the {mebibytes} MiB that it may hold there, since \
             scope: AllKeys reads it all for every batch; use scope: BatchKeys, whose state lies on disk, raise \
             readers.resources.limits.memory, add readers, or set state.timeout",
            keys.slots.len() - 1
        ),
    })
}
