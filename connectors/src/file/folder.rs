//! The files that a path names, on a disk or in an object store. Every call blocks.

use std::{
    fs, io,
    io::{ErrorKind, Read},
    os::unix::fs::FileExt,
    path::{Component, Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use datafusion::parquet::file::reader::{ChunkReader, Length};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use weir_checkpoint::store::{Cloud, Object};
use weir_formats::records::SAMPLE_BYTES;
use weir_protocol::{Error, Result, Subject, Timestamp, Troubles, unavailable};

use super::walk::{Walk, is_hidden};

const WILDCARDS: [char; 3] = ['*', '?', '['];
/// Each read of an object is a request, so a reader takes this much at a time.
const READ_AHEAD: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Folder {
    pattern: String,
    bucket: Option<Bucket>,
}

#[derive(Clone, Debug)]
struct Bucket {
    /// As in `s3://name/`.
    url: String,
    store: Arc<Cloud>,
    runtime: Handle,
    /// Where to name an outage while it is waited out, under which subject, and until when.
    patience: Option<(Troubles, Subject, CancellationToken)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    /// Absolute or a URL, so that positions mean the same from any working directory.
    pub path: String,
    pub size: u64,
    pub written_at: Timestamp,
    /// Whether its writer seems to be done with it. An object appears whole.
    pub is_settled: bool,
    /// Changes whenever the file may have.
    pub stamp: u32,
    pub etag: Option<String>,
    pub inode: u64,
}

impl Folder {
    /// Connects to nothing yet.
    pub fn new(files: &weir_crds::Files) -> Result<Self> {
        let bucket = files.path.split_once("://").map(|(scheme, rest)| {
            let url = format!("{scheme}://{}/", rest.split('/').next().unwrap_or_default());
            let store = Arc::new(Cloud::open(&url, &files.options, std::env::vars_os())?);
            Ok::<Bucket, Error>(Bucket { store, url, runtime: Handle::current(), patience: None })
        });
        Ok(Self { pattern: files.path.clone(), bucket: bucket.transpose()? })
    }

    /// Reads then wait out a store that is down, until `ended`.
    pub fn patient(mut self, troubles: Troubles, subject: Subject, ended: CancellationToken) -> Self {
        if let Some(bucket) = &mut self.bucket {
            bucket.patience = Some((troubles, subject, ended));
        }
        self
    }

    pub fn is_local(&self) -> bool {
        self.bucket.is_none()
    }

    /// Sorted by path. Names that begin with `.` or `_` are left out, unless the path spells them.
    pub fn list(&self) -> Result<Vec<Found>> {
        Ok(self.walk(&[])?.found)
    }

    /// As [`Self::list`]. Of the `known` files, which are sorted, it looks only whether they are still there.
    pub(super) fn walk<'a>(&self, known: &'a [Found]) -> Result<Walk<'a>> {
        let mut walk = Walk::new(known);
        match &self.bucket {
            Some(bucket) => walk.found = bucket.list(&self.pattern, None)?,
            None => {
                for path in self.roots()? {
                    walk.add_root(&path).map_err(|error| unavailable!("cannot list {}: {error}", path.display()))?;
                }
            }
        }
        walk.found.sort_by(|a, b| a.path.cmp(&b.path));
        // A glob such as `**/*` matches both a folder and what is in it.
        walk.found.dedup_by(|a, b| a.path == b.path);
        Ok(walk)
    }

    /// The objects whose paths sort after this one, in order. A local folder has none.
    pub(super) fn objects_after(&self, path: &str) -> Result<Vec<Found>> {
        let Some(bucket) = &self.bucket else { return Ok(Vec::new()) };
        let mut found = bucket.list(&self.pattern, path.strip_prefix(&bucket.url))?;
        found.retain(|found| found.path.as_str() > path);
        found.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(found)
    }

    /// A local file may have another size by now. An object that has changed is not found.
    pub fn open(&self, found: &Found) -> io::Result<File> {
        let (backing, size) = match &self.bucket {
            Some(bucket) => {
                let name = found.path.strip_prefix(&bucket.url).unwrap_or(&found.path).to_owned();
                (Backing::Object { bucket: bucket.clone(), name, etag: found.etag.clone() }, found.size)
            }
            None => {
                let file = fs::File::open(&found.path)?;
                let size = file.metadata()?.len();
                (Backing::Local(file), size)
            }
        };
        let file = File { backing: Arc::new(backing), size, head: Bytes::new(), position: 0, reached: Arc::default() };
        Ok(File { head: file.read_at(0, SAMPLE_BYTES)?, ..file })
    }

    /// A listed path without the working directory, which is no part of what the job has named.
    pub fn as_spelled<'a>(&self, path: &'a str) -> &'a str {
        if !self.is_local() || Path::new(&self.pattern).is_absolute() {
            return path;
        }
        let here = std::env::current_dir().ok();
        here.and_then(|here| Path::new(path).strip_prefix(here).ok()?.to_str()).unwrap_or(path)
    }

    fn roots(&self) -> Result<Vec<PathBuf>> {
        let absolute =
            |path: &Path| std::path::absolute(path).map_err(|error| unavailable!("{}: {error}", path.display()));
        let literal = Path::new(&self.pattern);
        if literal.exists() {
            return Ok(vec![absolute(literal)?]);
        }
        if !self.pattern.contains(WILDCARDS) {
            return Err(unavailable!("{} does not exist; create it, or correct the path", self.pattern));
        }
        let matches =
            glob::glob(&self.pattern).map_err(|error| unavailable!("{} is not a glob: {error}", self.pattern))?;
        let matches = matches.collect::<Result<Vec<PathBuf>, _>>().map_err(Error::unavailable)?;
        // What a wildcard matched must be visible; what the user spelled out need not be.
        let spelled = literal.components().take_while(|part| !part.as_os_str().to_string_lossy().contains(WILDCARDS));
        let spelled = spelled.filter(|part| *part != Component::CurDir).count();
        let visible = |path: &&PathBuf| {
            let parts = path.components().filter(|part| *part != Component::CurDir);
            !parts.skip(spelled).any(|part| is_hidden(part.as_os_str().as_encoded_bytes()))
        };
        matches.iter().filter(visible).map(|path| absolute(path)).collect()
    }
}

impl Bucket {
    async fn read(&self, name: &str, etag: Option<&str>, range: std::ops::Range<u64>) -> io::Result<Bytes> {
        let read = || self.store.read_range(name, etag, range.clone());
        let found = match &self.patience {
            Some((troubles, subject, ended)) => {
                let found = ended.run_until_cancelled(troubles.about(subject).persist(read)).await;
                found.ok_or_else(|| io::Error::other("the epoch has ended"))?
            }
            None => read().await.map_err(io::Error::other)?,
        };
        found.ok_or_else(gone)
    }

    fn list(&self, pattern: &str, after: Option<&str>) -> Result<Vec<Found>> {
        let pattern = pattern.strip_prefix(&self.url).unwrap_or_default();
        let parts: Vec<&str> = pattern.split('/').filter(|part| !part.is_empty()).collect();
        let spelled = parts.iter().take_while(|part| !part.contains(WILDCARDS)).count();
        let globs = parts[spelled..].iter().map(|part| glob::Pattern::new(part));
        let globs =
            globs.collect::<Result<Vec<_>, _>>().map_err(|error| unavailable!("{pattern} is not a glob: {error}"))?;
        let any_depth = parts[spelled..].contains(&"**").then(|| glob::Pattern::new(&parts[spelled..].join("/")).ok());
        let chosen = |name: &str| {
            let below: Vec<&str> = name.split('/').skip(spelled).collect();
            let by_part =
                || globs.len() <= below.len() && globs.iter().zip(&below).all(|(glob, part)| glob.matches(part));
            !below.iter().any(|part| is_hidden(part.as_bytes()))
                && any_depth.iter().flatten().next().map_or_else(by_part, |glob| glob.matches(&below.join("/")))
        };
        let objects = self.runtime.block_on(self.store.walk(&parts[..spelled].join("/"), after));
        let objects = objects.map_err(Error::unavailable)?.into_iter().filter(|object| chosen(&object.name));
        let found = objects.map(|Object { name, size, etag, modified_ms }| Found {
            path: format!("{}{name}", self.url),
            size,
            written_at: Timestamp(modified_ms),
            is_settled: true,
            inode: 0,
            stamp: crc32c::crc32c(format!("{size} {etag:?} {modified_ms}").as_bytes()),
            etag,
        });
        Ok(found.collect())
    }
}

fn gone() -> io::Error {
    io::Error::new(ErrorKind::NotFound, "it was replaced or removed while it was read")
}

#[derive(Debug)]
enum Backing {
    Local(fs::File),
    Object { bucket: Bucket, name: String, etag: Option<String> },
}

#[derive(Clone, Debug)]
pub struct File {
    backing: Arc<Backing>,
    size: u64,
    /// Its first bytes, which tell what it is. Most objects then take one request.
    head: Bytes,
    position: u64,
    /// How far any reader of it has come.
    reached: Arc<AtomicU64>,
}

impl File {
    /// Up to `length` bytes; fewer only at the file's end.
    pub fn read_at(&self, start: u64, length: u64) -> io::Result<Bytes> {
        let range = start..start.saturating_add(length).min(self.size);
        match &*self.backing {
            _ if range.is_empty() => Ok(Bytes::new()),
            _ if range.end <= self.head.len() as u64 => Ok(self.head.slice(start as usize..range.end as usize)),
            Backing::Local(file) => {
                let mut bytes = vec![0; (range.end - start) as usize];
                match file.read_exact_at(&mut bytes, start) {
                    Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(gone()),
                    read => read.map(|()| bytes.into()),
                }
            }
            Backing::Object { bucket, name, etag } => {
                bucket.runtime.block_on(bucket.read(name, etag.as_deref(), range))
            }
        }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn head(&self) -> &Bytes {
        &self.head
    }

    pub fn bytes_read(&self) -> u64 {
        self.reached.load(Ordering::Relaxed)
    }

    pub fn reader(&self, start: u64) -> io::BufReader<Self> {
        let ahead = if matches!(*self.backing, Backing::Local(_)) { 64 << 10 } else { READ_AHEAD };
        io::BufReader::with_capacity(ahead, Self { position: start, ..self.clone() })
    }
}

impl Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.read_at(self.position, buffer.len() as u64)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len() as u64;
        self.reached.store(self.position, Ordering::Relaxed);
        Ok(bytes.len())
    }
}

impl Length for File {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for File {
    type T = io::BufReader<Self>;

    /// Parquet reads only a page's header through this.
    fn get_read(&self, start: u64) -> datafusion::parquet::errors::Result<Self::T> {
        Ok(io::BufReader::new(Self { position: start, ..self.clone() }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> datafusion::parquet::errors::Result<Bytes> {
        let bytes = self.read_at(start, length as u64)?;
        if bytes.len() < length { Err(io::Error::from(ErrorKind::UnexpectedEof).into()) } else { Ok(bytes) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_names_are_left_out_unless_they_are_spelled() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["_SUCCESS", ".partial.jsonl", "_temporary/a.jsonl", "day=1/a.jsonl"] {
            fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            fs::write(folder.path().join(name), "").unwrap();
        }
        for (pattern, expected) in [
            ("", "day=1/a.jsonl"),
            ("**/*.jsonl", "day=1/a.jsonl"),
            ("**/*", "day=1/a.jsonl"),
            ("_temporary", "_temporary/a.jsonl"),
        ] {
            let files = weir_crds::Files {
                path: folder.path().join(pattern).display().to_string(),
                options: Default::default(),
            };
            let found: Vec<PathBuf> =
                Folder::new(&files).unwrap().list().unwrap().into_iter().map(|found| found.path.into()).collect();
            assert_eq!(found, [folder.path().join(expected)]);
        }
    }
}
