//! Local files: which there are, and the ranges of whole lines that the next batch takes.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
    time::Duration,
};

use async_trait::async_trait;
use weir_protocol::commit::Progress;

use super::{Appetite, Bounds, Extent, Ranges, Tracker, blocking};
use crate::{
    files::{Folder, Found},
    plan::Piece,
};

const SAMPLE_BYTES: u64 = 64 << 10;
/// A last line without a newline may be half written, until its file has been left alone for this long.
const SETTLED_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Files {
    folder: Folder,
    until_end: bool,
}

impl Files {
    /// A job that runs on waits for its path to appear. One that is to stop at the end has nothing to wait for.
    pub fn open(pattern: &str, until_end: bool) -> Result<Self, String> {
        let files = Self {
            folder: Folder::new(&weir_crds::Files { path: pattern.to_owned(), options: Default::default() })?,
            until_end,
        };
        if until_end {
            files.folder.list()?;
        }
        Ok(files)
    }

    fn survey(&self) -> Result<Extent, String> {
        let mut extent = Extent::default();
        for Found { path: name, size, modified } in self.folder.list()? {
            let settled =
                self.until_end || modified.is_none_or(|time| time.elapsed().unwrap_or(SETTLED_AFTER) >= SETTLED_AFTER);
            let end = if settled { Ok(size) } else { File::open(&name).and_then(|file| last_line_end(&file, size)) };
            extent.partitions.insert(name, Bounds { start: 0, end: Some(end.unwrap_or(0) as i64) });
        }
        let first = extent.partitions.iter().find(|(_, bounds)| bounds.end > Some(0));
        let sample = first.and_then(|(name, _)| read_at(&File::open(name).ok()?, 0, SAMPLE_BYTES).ok());
        extent.bytes_per_record = sample.map(|sample| line_length(&sample));
        Ok(extent)
    }
}

#[async_trait]
impl Tracker for Files {
    async fn survey(&self, _: &Progress) -> Result<Extent, String> {
        let files = self.clone();
        blocking(move || files.survey()).await
    }

    async fn cut(&self, from: &Progress, extent: &Extent, appetite: Appetite) -> Result<Option<Ranges>, String> {
        let (from, extent) = (from.clone(), extent.clone());
        blocking(move || cut(from, &extent, appetite)).await.map(Some)
    }
}

fn cut(mut progress: Progress, extent: &Extent, mut appetite: Appetite) -> Result<Ranges, String> {
    // An empty listing may be a volume that is not mounted yet, so it makes nothing forgotten.
    if !extent.partitions.is_empty() {
        progress.offsets.retain(|name, _| extent.partitions.contains_key(name));
    }
    let (mut pieces, mut records, mut held_back) = (Vec::new(), 0, false);
    for (path, bounds) in &extent.partitions {
        let (start, end) = (progress.offsets.get(path).copied().unwrap_or(0) as u64, bounds.end.unwrap_or(0) as u64);
        if start > end && fs::metadata(path).is_ok_and(|metadata| metadata.len() < start) {
            return Err(format!("{path} is shorter than the {start} bytes already read; give new contents a new name"));
        }
        if start >= end {
            continue;
        }
        if appetite.records == 0 || appetite.bytes == 0 {
            held_back = true;
            break;
        }
        let (stop, lines) = match cut_file(path, start, end, appetite, &mut pieces) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            result => result.map_err(|error| format!("cannot read {path}: {error}"))?,
        };
        progress.offsets.insert(path.clone(), stop as i64);
        appetite.records = appetite.records.saturating_sub(lines);
        appetite.bytes = appetite.bytes.saturating_sub(stop - start);
        records += lines;
        held_back |= stop < end;
    }
    Ok(Ranges { pieces, progress, records, held_back })
}

/// Adds pieces from `start` on, and returns where they stop and about how many lines they hold.
fn cut_file(path: &str, start: u64, end: u64, appetite: Appetite, pieces: &mut Vec<Piece>) -> io::Result<(u64, u64)> {
    let file = File::open(path)?;
    let sample = read_at(&file, start, SAMPLE_BYTES.min(end - start))?;
    if start == 0 {
        refuse_other_encodings(&sample)?;
    }
    let length = line_length(&sample);
    let exact =
        memchr::memchr_iter(b'\n', &sample).nth(appetite.records as usize - 1).map(|newline| newline as u64 + 1);
    let wanted = exact.unwrap_or(((appetite.records as f64 * length) as u64).max(sample.len() as u64));
    let wanted = wanted.min(appetite.bytes).min(end - start);
    let piece_bytes = (wanted / appetite.readers.max(1) as u64).max(SAMPLE_BYTES).min(appetite.piece_bytes);
    let mut at = start;
    while at < start + wanted {
        let next = line_end(&file, (at + piece_bytes).min(start + wanted) - 1, end)?;
        pieces.push(Piece::Lines { path: path.to_owned(), start: at, end: next });
        at = next;
    }
    let lines = match sample.get(..(at - start) as usize) {
        Some(taken) => memchr::memchr_iter(b'\n', taken).count() as u64 + u64::from(taken.last() != Some(&b'\n')),
        None => ((at - start) as f64 / length).ceil() as u64,
    };
    Ok((at, lines))
}

/// Read as lines of UTF-8, such a file would turn into garbage, or be skipped line by line.
fn refuse_other_encodings(head: &[u8]) -> io::Result<()> {
    let problem = match head {
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, ..] => {
            "it is UTF-16 or UTF-32; save it as UTF-8"
        }
        [0x1F, 0x8B, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] | [b'P', b'K', 3, 4, ..] => "it is compressed; unpack it",
        _ if head.contains(&b'\r')
            && !head.contains(&b'\n')
            && head.iter().filter(|byte| **byte == b'\r').count() > 1 =>
        {
            "its lines end in a bare carriage return; save it with newlines"
        }
        _ => return Ok(()),
    };
    Err(io::Error::new(ErrorKind::InvalidData, problem))
}

fn line_length(sample: &[u8]) -> f64 {
    let whole = memchr::memrchr(b'\n', sample).map_or(sample.len(), |newline| newline + 1);
    whole.max(1) as f64 / memchr::memchr_iter(b'\n', sample).count().max(1) as f64
}

/// Just past the first newline at or after `from`, or else `end`.
fn line_end(file: &File, mut from: u64, end: u64) -> io::Result<u64> {
    while from < end {
        let chunk = read_at(file, from, (end - from).min(8 << 10))?;
        if let Some(newline) = memchr::memchr(b'\n', &chunk) {
            return Ok(from + newline as u64 + 1);
        }
        from += 8 << 10;
    }
    Ok(end)
}

/// Just past the last newline before `end`, or else 0.
fn last_line_end(file: &File, mut end: u64) -> io::Result<u64> {
    while end > 0 {
        let from = end.saturating_sub(SAMPLE_BYTES);
        if let Some(newline) = memchr::memrchr(b'\n', &read_at(file, from, end - from)?) {
            return Ok(from + newline as u64 + 1);
        }
        end = from;
    }
    Ok(0)
}

fn read_at(file: &File, offset: u64, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    let read = file.read_at(&mut bytes, offset)?;
    bytes.truncate(read);
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;

    #[test]
    fn ranges_cover_every_line_once_whatever_the_appetite() {
        let folder = tempfile::tempdir().unwrap();
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..30 {
            let mut expected = Vec::new();
            for name in ["a", "b"] {
                let lines: Vec<String> =
                    (0..random.usize(..300)).map(|_| "x".repeat(random.usize(..40).pow(random.u32(1..4)))).collect();
                let text = lines.join("\n") + if random.bool() { "\n" } else { "" };
                fs::write(folder.path().join(name), &text).unwrap();
                expected.extend(text.split_inclusive('\n').map(str::to_owned));
            }
            let extent = Files::open(folder.path().to_str().unwrap(), true).unwrap().survey().unwrap();
            let (mut progress, mut found) = (Progress::default(), Vec::new());
            while extent.backlog(&progress.offsets) > Some(0) {
                let appetite = Appetite {
                    records: random.u64(1..200),
                    bytes: random.u64(1..1 << 20),
                    piece_bytes: 16 << 10,
                    readers: 3,
                };
                let ranges = cut(progress, &extent, appetite).unwrap();
                for piece in ranges.pieces {
                    let Piece::Lines { path, start, end } = piece else { panic!("{piece:?}") };
                    let text = read_at(&File::open(path).unwrap(), start, end - start).unwrap();
                    found.extend(String::from_utf8(text).unwrap().split_inclusive('\n').map(str::to_owned));
                }
                progress = ranges.progress;
            }
            assert!(found == expected);
        }
    }

    #[test]
    fn hidden_files_and_a_line_still_being_written_are_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["_SUCCESS", ".partial.jsonl", "_temporary/a.jsonl", "day=1/a.jsonl"] {
            fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            fs::write(folder.path().join(name), "whole\nhal").unwrap();
        }
        let ends = |pattern: PathBuf, until_end| {
            let extent = Files::open(pattern.to_str().unwrap(), until_end).unwrap().survey().unwrap();
            extent.partitions.into_values().map(|bounds| bounds.end.unwrap()).collect::<Vec<_>>()
        };
        assert_eq!(ends(folder.path().join("**/*.jsonl"), true), [9]);
        assert_eq!(ends(folder.path().to_owned(), true), [9]);
        assert_eq!(last_line_end(&File::open(folder.path().join("_SUCCESS")).unwrap(), 9).unwrap(), 6);
    }
}
