//! One step's keyed state on one executor. It does no I/O.

use std::collections::VecDeque;

use datafusion::{
    arrow::{
        array::{Array, AsArray, RecordBatch},
        datatypes::Int64Type,
    },
    common::{Result, exec_datafusion_err, exec_err},
};
use weir_checkpoint::commit::{Groups, KEY_GROUPS};
use weir_crds::{KeyedState, Scope, columns};
use weir_formats::{BATCH_ROWS, types::conform};
use weir_protocol::{Millis, Timestamp};

use super::{
    FIRST_PANE, LAST_PANE,
    codec::{Codec, Keys, TOUCHED},
    log::{Entry, Log},
};

/// The least that a round with changes spends on writing groups whole. It bounds the files that a commit lists.
const LEAST_SNAPSHOT_BYTES: usize = 512 << 10;
/// A small state is still written whole only once in this many rounds.
const ROUNDS_PER_SNAPSHOT: usize = 16;
const BATCH_BYTES: usize = 1 << 20;
/// How many keys are brought into the cache at a time.
const WARM_KEYS: usize = 128;

pub type Emit<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

pub struct KeyedStore {
    scope: Scope,
    timeout: Option<Millis>,
    has_event_time: bool,
    required: Vec<String>,
    codec: Codec,
    held: Groups,
    /// By group; empty for one that is not held.
    logs: Vec<Log>,
    /// The held groups, the one that was written whole longest ago first.
    rotation: VecDeque<usize>,
    /// The bytes that may be spent on writing groups whole.
    credit: usize,
    /// The keys that have input in this round, each with its group and, by event time, its first row's time. With
    /// `BatchKeys` the result ticks them off.
    asked: Log,
    last_asked: usize,
    /// With `AllKeys`: the keys that the result has had so far.
    answered: Log,
    time: Timestamp,
}

impl KeyedStore {
    pub fn new(settings: &KeyedState) -> Result<Self> {
        let columns = columns::parse(&settings.schema).map_err(|cause| exec_datafusion_err!("{cause}"))?;
        Ok(Self {
            scope: settings.scope,
            timeout: settings.timeout.map(Millis::from),
            has_event_time: settings.event_time.is_some(),
            required: columns.iter().filter(|column| column.required).map(|column| column.name.clone()).collect(),
            codec: Codec::new(weir_formats::schema(&columns), &settings.key)?,
            held: Groups::default(),
            logs: (0..KEY_GROUPS).map(|_| Log::default()).collect(),
            rotation: VecDeque::new(),
            credit: 0,
            asked: Log::default(),
            last_asked: 0,
            answered: Log::default(),
            time: Timestamp::UNIX_EPOCH,
        })
    }

    pub fn keys(&self) -> usize {
        self.logs.iter().map(Log::len).sum()
    }

    fn all_logs(&self) -> impl Iterator<Item = &Log> {
        self.logs.iter().chain([&self.asked, &self.answered])
    }

    pub fn memory(&self) -> usize {
        self.all_logs().map(Log::memory).sum()
    }

    pub fn least_memory(&self) -> usize {
        self.logs.iter().map(Log::least_memory).sum()
    }

    /// Whether the store fits in `bytes`, if need be after freeing what it can.
    pub fn fits(&mut self, bytes: usize) -> bool {
        if self.memory() > bytes {
            self.logs.iter_mut().for_each(Log::compact);
            // Without some room it would compact again for every batch.
            return self.memory() <= bytes - bytes / 16;
        }
        self.all_logs().all(|log| log.memory() < Log::LARGEST)
    }

    /// Begins a round. The `arriving` groups are empty until they are restored, and are next to be written whole.
    pub fn begin(&mut self, time: Timestamp, held: Groups, arriving: &[usize]) -> Result<()> {
        let kept = held.without(arriving.iter().copied().collect());
        if !kept.without(self.held).is_empty() {
            return exec_err!("this reader lacks key groups that the driver takes it to hold");
        }
        self.held.without(kept).iter().for_each(|group| self.logs[group] = Log::default());
        self.rotation.retain(|group| kept.contains(*group));
        arriving.iter().rev().for_each(|group| self.rotation.push_front(*group));
        self.held = held;
        self.time = time;
        self.asked = Log::with_room_for(self.last_asked);
        Ok(())
    }

    /// Applies the rows of a stored file that belong to `groups`.
    pub fn restore(&mut self, batch: &RecordBatch, groups: Groups) -> Result<()> {
        let keys = self.codec.keys(batch)?;
        let values = self.codec.values(batch)?;
        let touched = batch.column_by_name(TOUCHED).and_then(|column| column.as_primitive_opt::<Int64Type>());
        let touched = touched.ok_or_else(|| exec_datafusion_err!("a file of its state has no times"))?;
        for (row, group) in keys.groups.iter().map(|group| usize::from(*group)).enumerate() {
            if groups.contains(group) {
                let key = keys.bytes.row(row).data();
                let value = touched.is_valid(row).then(|| values.row(row).data());
                self.logs[group].put(Entry { key, value, touched_at: Timestamp(touched.value(row)) });
            }
        }
        groups.iter().for_each(|group| self.logs[group].mark_stored());
        Ok(())
    }

    /// Notes keys that have input.
    pub fn ask(&mut self, batch: &RecordBatch) -> Result<()> {
        let keys = self.codec.keys(batch)?;
        let panes = |name| batch.column_by_name(name)?.as_primitive_opt::<Int64Type>();
        let span = panes(FIRST_PANE).zip(panes(LAST_PANE));
        for (row, (key, group)) in keys.bytes.iter().zip(&keys.groups).enumerate() {
            Log::warm(ahead(&keys, row).map(|(key, _)| (&self.asked, key)));
            if let Some((first, last)) = span {
                let mut value = [*group; 9];
                value[1..].copy_from_slice(&(first.value(row) - 1).to_ne_bytes());
                self.asked.put(Entry {
                    key: key.data(),
                    value: Some(&value),
                    touched_at: Timestamp(last.value(row)) - Millis::ONE,
                });
            } else if self.asked.get(key.data()).is_none() {
                self.asked.put(Entry { key: key.data(), value: Some(&[*group]), touched_at: self.time });
            }
        }
        Ok(())
    }

    /// Removes the keys that have timed out, and gives their last rows.
    pub fn expire(&mut self, emit: Emit<'_>) -> Result<()> {
        let Some(timeout) = self.timeout else { return Ok(()) };
        let mut expired = Log::default();
        for log in &mut self.logs {
            if !self.has_event_time {
                // After a step of the clock, keys would otherwise wait for it to catch up with their last input.
                log.turn_back(self.time);
            }
            let is_saved = |old: &Entry<'_>| {
                let first =
                    |asked: Entry<'_>| asked.value?.last_chunk().copied().map(i64::from_ne_bytes).map(Timestamp);
                self.asked.get(old.key).is_some_and(|asked| first(asked) < Some(old.touched_at + timeout))
            };
            log.until(self.time - timeout).filter(|old| !is_saved(old)).for_each(|entry| _ = expired.put(entry));
            expired.live().for_each(|entry| log.remove(entry.key));
            batches(&self.codec, expired.live(), &mut |batch| emit(conform(&batch, &self.codec.schema)?))?;
            expired = Log::default();
        }
        Ok(())
    }

    /// Gives the rows of the table `state`.
    pub fn recall(&self, emit: Emit<'_>) -> Result<()> {
        let emit: Emit<'_> = &mut |batch| emit(conform(&batch, &self.codec.schema)?);
        match self.scope {
            Scope::AllKeys => batches(&self.codec, self.logs.iter().flat_map(Log::live), emit),
            Scope::BatchKeys => {
                let mut asked = self.asked.live().map(|asked| (&self.logs[group_of(asked)], asked.key));
                let runs = std::iter::from_fn(|| {
                    let run: Vec<(&Log, &[u8])> = asked.by_ref().take(WARM_KEYS).collect();
                    Log::warm(run.iter().copied());
                    Some(run).filter(|run| !run.is_empty())
                });
                batches(&self.codec, runs.flatten().filter_map(|(log, key)| log.get(key)), emit)
            }
        }
    }

    /// Takes rows of the step's result.
    pub fn answer(&mut self, batch: &RecordBatch) -> Result<()> {
        let is_null = |name: &&String| batch.column_by_name(name).is_some_and(|column| column.logical_null_count() > 0);
        if let Some(name) = self.required.iter().find(is_null) {
            return exec_err!("`{name}` is NOT NULL, and the result has a null there; filter such rows out");
        }
        let keys = self.codec.keys(batch)?;
        let values = self.codec.values(batch)?;
        for (row, ((key, value), group)) in keys.bytes.iter().zip(&values).zip(&keys.groups).enumerate() {
            Log::warm(ahead(&keys, row).flat_map(|(key, group)| [(&self.asked, key), (&self.logs[group], key)]));
            let key = key.data();
            let value = Some(value.data());
            let log = &mut self.logs[usize::from(*group)];
            let ticked = self.asked.tick_off(key);
            let is_twice = match self.scope {
                Scope::BatchKeys => ticked.is_some_and(|(was_ticked, _)| was_ticked),
                Scope::AllKeys => self.answered.put(Entry { key, value: Some(&[]), touched_at: Timestamp::UNIX_EPOCH }),
            };
            if is_twice {
                return exec_err!("the result has two rows for the key {}; GROUP BY the key", self.codec.show(key));
            }
            let has_input = ticked.is_some();
            if !has_input && self.scope == Scope::BatchKeys {
                return exec_err!(
                    "the result has the key {}, which is not in the batch; work out the key in an earlier step, or set \
                     scope: AllKeys",
                    self.codec.show(key)
                );
            }
            let touched_at = match if has_input { None } else { log.get(key) } {
                Some(old) if old.value == value => continue,
                Some(old) if self.timeout.is_some() => old.touched_at,
                _ => ticked.map_or(self.time, |(_, touched_at)| touched_at),
            };
            log.put(Entry { key, value, touched_at });
        }
        Ok(())
    }

    /// Drops the keys that the result left out. Returns the groups that are to be stored whole this time.
    pub fn close(&mut self) -> Groups {
        let asked = std::mem::take(&mut self.asked);
        let answered = std::mem::take(&mut self.answered);
        self.last_asked = asked.len();
        let is_left_out = |entry: &Entry<'_>| answered.get(entry.key).is_none();
        match self.scope {
            Scope::BatchKeys => asked.live().for_each(|asked| self.logs[group_of(asked)].remove(asked.key)),
            Scope::AllKeys => {
                for log in &mut self.logs {
                    let left_out: Vec<Vec<u8>> =
                        log.live().filter(is_left_out).map(|entry| entry.key.to_vec()).collect();
                    left_out.iter().for_each(|key| log.remove(key));
                }
            }
        }
        self.next_snapshots()
    }

    /// Groups take turns, at a cost that follows the round's changes and not the size of the state.
    fn next_snapshots(&mut self) -> Groups {
        let mut whole = Groups::default();
        let changed: usize = self.logs.iter().map(Log::unstored_bytes).sum();
        if changed > 0 {
            let size: usize = self.logs.iter().map(Log::live_bytes).sum();
            self.credit += changed.max((size / ROUNDS_PER_SNAPSHOT).min(LEAST_SNAPSHOT_BYTES));
            while let Some(&group) = self.rotation.front().filter(|group| !whole.contains(**group)) {
                let Some(left) = self.credit.checked_sub(self.logs[group].live_bytes()) else { return whole };
                self.credit = left;
                whole.insert(group);
                self.rotation.rotate_left(1);
            }
            self.credit = 0;
        }
        whole
    }

    /// The rows to store for the next of `groups`, up to about `bytes`, and the groups that they belong to.
    pub fn take_rows(
        &mut self,
        groups: &mut impl Iterator<Item = usize>,
        whole: Groups,
        bytes: usize,
    ) -> Result<(Groups, Vec<RecordBatch>)> {
        let size = |group: usize| {
            if whole.contains(group) { self.logs[group].live_bytes() } else { self.logs[group].unstored_bytes() }
        };
        let mut chosen = Groups::default();
        let mut seen = Groups::default();
        let mut total = 0;
        while total < bytes
            && let Some(group) = groups.next()
        {
            seen.insert(group);
            if size(group) > 0 {
                chosen.insert(group);
                total += size(group);
            }
        }
        let snapshots = chosen.within(whole).iter().flat_map(|group| self.logs[group].live());
        let changes = chosen.without(whole).iter().flat_map(|group| self.logs[group].changes());
        let mut rows = Vec::new();
        batches(&self.codec, snapshots.chain(changes), &mut |batch| {
            rows.push(batch);
            Ok(())
        })?;
        seen.iter().for_each(|group| self.logs[group].mark_stored());
        seen.within(whole).iter().for_each(|group| self.logs[group].compact());
        Ok((chosen, rows))
    }
}

/// The next keys with their groups, at every row that begins a run of them.
fn ahead(keys: &Keys, row: usize) -> impl Iterator<Item = (&[u8], usize)> {
    let count = if row.is_multiple_of(WARM_KEYS) { WARM_KEYS } else { 0 };
    (row..keys.groups.len()).take(count).map(|row| (keys.bytes.row(row).data(), usize::from(keys.groups[row])))
}

fn group_of(asked: Entry<'_>) -> usize {
    asked.value.and_then(<[u8]>::first).map_or(0, |group| usize::from(*group))
}

fn batches<'a>(codec: &Codec, entries: impl Iterator<Item = Entry<'a>>, emit: Emit<'_>) -> Result<()> {
    let mut chunk = Vec::new();
    let mut bytes = 0;
    for entry in entries {
        bytes += entry.key.len() + entry.value.map_or(0, <[u8]>::len);
        chunk.push(entry);
        if chunk.len() == BATCH_ROWS || bytes >= BATCH_BYTES {
            emit(codec.rows(&chunk)?)?;
            chunk.clear();
            bytes = 0;
        }
    }
    if chunk.is_empty() { Ok(()) } else { emit(codec.rows(&chunk)?) }
}
