//! Finds the job in a manifest file, reading it as kubectl would.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Faults;

pub const API_VERSION: &str = "weir.dev/v1alpha1";
pub const KIND: &str = "StreamingJob";

/// The one StreamingJob among a file's documents. `origin` names the file in faults.
pub fn read(bytes: &[u8], origin: &str) -> Result<Value, Faults> {
    let fault = |message: String| Faults::one(origin, message);
    let text = decode(bytes).ok_or_else(|| fault("is not UTF-8 or UTF-16 text; save it as UTF-8".to_owned()))?;
    let documents: Vec<Value> = match serde_json::from_str(&text) {
        Ok(document) => vec![document],
        Err(_) => yaml(&text).map_err(|error| {
            // The parser's advice is for programmers.
            fault(
                format!("is not valid YAML: {error}").replace(", set DuplicateKeyPolicy in Options if acceptable", ""),
            )
        })?,
    };
    let mut objects: Vec<Value> = documents
        .into_iter()
        .flat_map(|mut document| match document.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => items,
            _ => vec![document],
        })
        .filter(Value::is_object)
        .collect();
    // A lone object goes on to the checks, which say what is wrong with its kind.
    if objects.len() > 1 {
        objects.retain(|object| object["kind"] == KIND);
    }
    match objects.len() {
        1 => Ok(objects.remove(0)),
        0 => Err(fault(format!("holds no {KIND}; add a document with apiVersion: {API_VERSION} and kind: {KIND}"))),
        count => Err(fault(format!("holds {count} jobs; give each its own file"))),
    }
}

pub(crate) fn yaml<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, serde_saphyr::Error> {
    // The parser's snippet of the file could show a password.
    let options = serde_saphyr::options! { with_snippet: false, legacy_octal_numbers: true };
    serde_saphyr::from_multiple_with_options(text, options)
}

pub(crate) fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks::<2>();
        let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
        if rest.is_empty() { String::from_utf16(&units).ok() } else { None }
    };
    match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const JOB: &str = "kind: StreamingJob\nspec:\n  a: é\n";

    #[test]
    fn reads_files_as_editors_save_them() {
        let utf16: Vec<u8> = format!("\u{feff}{JOB}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let expected = json!({"kind": "StreamingJob", "spec": {"a": "é"}});
        for bytes in [
            utf16,
            format!("\u{feff}{JOB}").into_bytes(),
            JOB.replace('\n', "\r\n").into_bytes(),
            format!("---\nkind: Secret\n---\n# nothing\n---\n{JOB}---\n").into_bytes(),
            json!({"kind": "List", "items": [expected]}).to_string().into_bytes(),
        ] {
            assert_eq!(read(&bytes, "job.yaml"), Ok(expected.clone()));
        }
    }

    #[test]
    fn bare_words_are_booleans_as_in_kubectl() {
        let job = read(b"spec: {a: no, b: on, c: 'no', d: 010}", "job.yaml").unwrap();
        assert_eq!(job["spec"], json!({"a": false, "b": true, "c": "no", "d": 8}));
    }

    #[test]
    fn errors_name_the_line_but_do_not_show_it() {
        let error = read(b"a: 1\npassword: [hunter2\nb: }", "job.yaml").unwrap_err().to_string();
        assert!(error.starts_with("job.yaml: is not valid YAML") && error.contains("line"), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
        assert!(read(format!("{JOB}---\n{JOB}").as_bytes(), "f").unwrap_err().to_string().contains("2 jobs"));
    }
}
