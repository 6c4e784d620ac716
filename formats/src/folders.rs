//! Columns in the names of folders, such as `day=2026-01-31/`, spelled as Hive and Spark spell them.

use std::fmt::Write;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use weir_protocol::{Result, bad_row};

use crate::names;

/// The name for a null or empty value.
const NO_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";
/// File systems allow no longer name.
const LONGEST_NAME: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FolderValue {
    pub name: String,
    /// `None` for null.
    pub bytes: Option<Vec<u8>>,
}

/// The values in the folders of a file's path, innermost first.
pub fn values(path: &str) -> Vec<FolderValue> {
    let pairs = path.rsplit('/').skip(1).filter_map(|folder| folder.split_once('='));
    let values = pairs.map(|(name, value)| FolderValue {
        name: percent_decode_str(name).decode_utf8_lossy().into_owned(),
        bytes: (value != NO_VALUE).then(|| percent_decode_str(value).collect()),
    });
    values.collect()
}

pub(crate) fn value_of<'a>(folders: &'a [FolderValue], column: &str) -> Option<&'a FolderValue> {
    let exact = folders.iter().find(|folder| folder.name == column);
    exact.or_else(|| folders.iter().find(|folder| names::are_alike(&folder.name, column)))
}

/// Appends `name=value/`, escaped so that a value is never more than one folder's name.
pub fn push(path: &mut String, name: &str, value: &[u8]) -> Result<()> {
    let start = path.len();
    // Names that begin with `_` or `.` are not output.
    let hidden = usize::from(name.starts_with(['_', '.']));
    escape_all(path, &name.as_bytes()[..hidden]);
    escape(path, &name.as_bytes()[hidden..]);
    path.push('=');
    if value.is_empty() {
        path.push_str(NO_VALUE);
    } else if value == NO_VALUE.as_bytes() {
        escape_all(path, &value[..1]);
        escape(path, &value[1..]);
    } else {
        escape(path, value);
    }
    if path.len() - start > LONGEST_NAME {
        let shown = String::from_utf8_lossy(&value[..value.len().min(40)]);
        return Err(bad_row!(
            "the value {shown:?} of `{name}` is too long for a folder's name; shorten it in a step, as with left({name}, 80)"
        ));
    }
    path.push('/');
    Ok(())
}

fn escape(path: &mut String, text: &[u8]) {
    for run in text.utf8_chunks() {
        for character in run.valid().chars() {
            if character.is_control() || "\"#%'*/:=?\\{[]^".contains(character) {
                escape_all(path, character.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                path.push(character);
            }
        }
        escape_all(path, run.invalid());
    }
}

fn escape_all(path: &mut String, bytes: &[u8]) {
    for byte in bytes {
        let _ = write!(path, "%{byte:02X}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder(name: &str, value: &[u8]) -> Result<String> {
        let mut path = String::new();
        push(&mut path, name, value).map(|()| path)
    }

    #[test]
    fn a_value_stays_one_visible_folder() {
        assert_eq!(folder("k", b"../../etc").unwrap(), "k=..%2F..%2Fetc/");
        assert_eq!(folder("k", "é 09:00\n".as_bytes()).unwrap(), "k=é 09%3A00%0A/");
        assert_eq!(folder("_topic", b"\xff").unwrap(), "%5Ftopic=%FF/");
        assert_eq!(folder("k", b"").unwrap(), "k=__HIVE_DEFAULT_PARTITION__/");
        assert!(folder("k", &[b'x'; 254]).unwrap_err().to_string().contains("too long for a folder"));
    }

    #[test]
    fn any_value_is_read_back() {
        let mut random = fastrand::Rng::with_seed(4);
        let mut bytes = || (0..random.usize(1..12)).map(|_| *random.choice(b"%2F=/+ ._a\xc3\xa9\0").unwrap()).collect();
        for value in (0..2_000).map(|_| bytes()).chain([NO_VALUE.as_bytes().to_vec()]) {
            let path = format!("out/{}a=b.csv", folder("_k=%", &value).unwrap());
            assert_eq!(values(&path), [FolderValue { name: "_k=%".to_owned(), bytes: Some(value) }]);
        }
    }
}
