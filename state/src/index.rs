//! Values by key, any number for each, built once and then only read. It lies in runs on the reader's volume, and
//! never in the checkpoint. Every call blocks.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use weir_checkpoint::commit::KEY_GROUPS;
use weir_protocol::Timestamp;

use crate::{
    entry::{Entries, Entry, Key, Unread},
    run::{Footer, RunWriter, verified},
};

/// What gathers for a group before it is written out.
const BUFFER_BYTES: usize = 32 << 10;
const NAME: &str = "index";

/// Entries are dealt out to their groups, and then each group is sorted in memory.
pub struct IndexBuilder {
    unsorted: File,
    sorted: File,
    groups: Vec<Group>,
}

#[derive(Clone, Default)]
struct Group {
    buffer: Vec<u8>,
    /// The offset and the length of what has been written out.
    pieces: Vec<(u64, usize)>,
}

pub struct Index {
    file: File,
    /// By group: where its run begins, and its footer.
    runs: Vec<Option<(u64, Footer)>>,
}

fn key_of(bytes: &[u8]) -> Key<'_> {
    Key::new((crc32fast::hash(bytes) % KEY_GROUPS as u32) as u8, bytes)
}

impl IndexBuilder {
    /// Its files have no names, and go with it.
    pub fn new(folder: &Path) -> io::Result<Self> {
        let groups = vec![Group::default(); KEY_GROUPS];
        Ok(Self { unsorted: tempfile::tempfile_in(folder)?, sorted: tempfile::tempfile_in(folder)?, groups })
    }

    pub fn add(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let key = key_of(key);
        let Group { buffer, pieces } = &mut self.groups[key.group()];
        Entry { key, value: Some(value), touched_at: Timestamp::UNIX_EPOCH }.write(buffer);
        if buffer.len() >= BUFFER_BYTES {
            pieces.push((self.unsorted.stream_position()?, buffer.len()));
            self.unsorted.write_all(buffer)?;
            buffer.clear();
        }
        Ok(())
    }

    /// [`Self::finish`] needs about three times this in memory.
    pub fn largest_group_bytes(&self) -> usize {
        self.groups.iter().map(|group| group.pieces.iter().map(|(_, length)| length).sum()).max().unwrap_or(0)
    }

    pub fn finish(mut self) -> io::Result<Index> {
        let mut runs = Vec::new();
        for Group { buffer, pieces } in self.groups {
            let mut bytes = Vec::with_capacity(pieces.iter().map(|(_, length)| length).sum::<usize>() + buffer.len());
            for (offset, length) in pieces {
                self.unsorted.seek(io::SeekFrom::Start(offset))?;
                (&self.unsorted).take(length as u64).read_to_end(&mut bytes)?;
            }
            bytes.extend(buffer);
            if bytes.is_empty() {
                runs.push(None);
                continue;
            }
            let mut entries: Vec<Unread<'_>> = Entries(&bytes).collect();
            // A key's values keep their order.
            entries.sort_by(|a, b| a.key.cmp(&b.key));
            let mut writer = RunWriter::new(NAME.to_owned(), bytes.len() + bytes.len() / 4);
            entries.into_iter().for_each(|entry| writer.add(&entry.read()));
            let (_, footer, contents) = writer.finish(0, 0);
            runs.push(Some((self.sorted.stream_position()?, footer)));
            self.sorted.write_all(&contents)?;
        }
        Ok(Index { file: self.sorted, runs })
    }
}

impl Index {
    pub fn memory(&self) -> usize {
        self.runs.iter().flatten().map(|(_, footer)| footer.memory()).sum()
    }

    /// Gives each of `keys` with each of its values, once however often it is asked for, for as long as `visit` says to
    /// go on. Returns whether it has given all.
    pub fn find<'a>(
        &self,
        keys: impl Iterator<Item = &'a [u8]>,
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> io::Result<bool> {
        let mut keys: Vec<Key<'_>> = keys.map(key_of).collect();
        keys.sort_unstable();
        keys.dedup();
        for keys in keys.chunk_by(|a, b| a.group() == b.group()) {
            let Some((start, footer)) = &self.runs[keys[0].group()] else { continue };
            let likely = keys.iter().filter(|key| footer.may_have(**key));
            let wanted: Vec<(usize, Key<'_>)> = likely.map(|key| (footer.block_at(key.position), *key)).collect();
            for wanted in wanted.chunk_by(|a, b| a.0 == b.0) {
                let bytes = footer.bytes_of(wanted[0].0);
                let mut block = vec![0; (bytes.end - bytes.start) as usize];
                self.file.read_exact_at(&mut block, start + bytes.start)?;
                let block = verified(NAME, bytes.start, block.into());
                let block =
                    block.map_err(|damage| io::Error::other(format!("its index on the reader's volume {damage}")))?;
                let mut entries = Entries(&block).peekable();
                for (_, key) in wanted {
                    while entries.next_if(|entry| entry.key < *key).is_some() {}
                    while let Some(entry) = entries.next_if(|entry| entry.key == *key) {
                        if !visit(key.bytes, entry.read().value.unwrap_or_default()) {
                            return Ok(false);
                        }
                    }
                }
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_all_its_values_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let mut builder = IndexBuilder::new(folder.path()).unwrap();
        let key_for = |row: u32| if row.is_multiple_of(3) { 0 } else { row % 50_000 };
        (0..300_000).for_each(|row| builder.add(&key_for(row).to_be_bytes(), &row.to_be_bytes()).unwrap());
        let index = builder.finish().unwrap();
        let asked = [7_u32, 0, 49_999, 7, 50_000].map(u32::to_be_bytes);
        let mut found = Vec::new();
        let is_whole = index.find(asked.iter().map(|key| &key[..]), |key, value| {
            found.push([key, value].map(|bytes| u32::from_be_bytes(bytes.try_into().unwrap())));
            true
        });
        found.sort_by_key(|[key, _]| *key);
        let rows_of = |key: u32| (0..300_000).filter(move |row| key_for(*row) == key).map(move |row| [key, row]);
        assert!(is_whole.unwrap() && found.into_iter().eq([0, 7, 49_999].into_iter().flat_map(rows_of)));
        assert!(!index.find([&asked[1][..]].into_iter(), |_, _| false).unwrap());
    }
}
