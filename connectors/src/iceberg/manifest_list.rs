//! A snapshot's list of manifests.

use apache_avro::types::Value as Datum;
use bytes::Bytes;
use serde_json::{Value, json};
use weir_protocol::Result;

use super::avro::{self, Record, Writer, fields, maybe, optional, record, required};

#[derive(Clone, Debug, Default)]
pub(super) struct ManifestFile {
    pub location: String,
    pub length: i64,
    pub spec_id: i64,
    pub has_deletes: bool,
    pub sequence: i64,
    pub least_sequence: i64,
    pub snapshot_id: i64,
    /// Each is of the added, the existing and the deleted.
    pub files: [i64; 3],
    pub rows: [i64; 3],
    pub partitions: Option<Vec<Summary>>,
    pub key_metadata: Option<Vec<u8>>,
}

/// Of one partition field's values in a manifest.
#[derive(Clone, Debug, Default)]
pub(super) struct Summary {
    pub has_null: bool,
    pub has_nan: Option<bool>,
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

const FILE_COUNTS: [(i64, &str); 3] =
    [(504, "added_files_count"), (505, "existing_files_count"), (506, "deleted_files_count")];
const ROW_COUNTS: [(i64, &str); 3] =
    [(512, "added_rows_count"), (513, "existing_rows_count"), (514, "deleted_rows_count")];

fn schema() -> Value {
    let summary = vec![
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let mut fields = vec![
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
        required(517, "content", "int"),
        required(515, "sequence_number", "long"),
        required(516, "min_sequence_number", "long"),
        required(503, "added_snapshot_id", "long"),
    ];
    fields.extend(FILE_COUNTS.map(|(id, name)| required(id, name, "int")));
    fields.extend(ROW_COUNTS.map(|(id, name)| required(id, name, "long")));
    fields.push(optional(
        507,
        "partitions",
        json!({"type": "array", "element-id": 508, "items": record("r508", summary)}),
    ));
    fields.push(optional(519, "key_metadata", "bytes"));
    record("manifest_file", fields)
}

pub(super) fn encode(manifests: &[ManifestFile], notes: &[(&str, String)]) -> Result<Bytes> {
    let summary = |summary: &Summary| {
        fields([
            ("contains_null", summary.has_null.into()),
            ("contains_nan", maybe(summary.has_nan)),
            ("lower_bound", maybe(summary.lower.clone())),
            ("upper_bound", maybe(summary.upper.clone())),
        ])
    };
    let mut writer = Writer::new(&schema(), notes)?;
    for manifest in manifests {
        let files = |place: usize| (FILE_COUNTS[place].1, Datum::Int(manifest.files[place] as i32));
        let rows = |place: usize| (ROW_COUNTS[place].1, Datum::Long(manifest.rows[place]));
        writer.add(fields([
            ("manifest_path", manifest.location.as_str().into()),
            ("manifest_length", manifest.length.into()),
            ("partition_spec_id", Datum::Int(manifest.spec_id as i32)),
            ("content", Datum::Int(manifest.has_deletes.into())),
            ("sequence_number", manifest.sequence.into()),
            ("min_sequence_number", manifest.least_sequence.into()),
            ("added_snapshot_id", manifest.snapshot_id.into()),
            files(0),
            files(1),
            files(2),
            rows(0),
            rows(1),
            rows(2),
            (
                "partitions",
                maybe(manifest.partitions.as_ref().map(|all| Datum::Array(all.iter().map(summary).collect()))),
            ),
            ("key_metadata", maybe(manifest.key_metadata.clone())),
        ]))?;
    }
    writer.finish()
}

pub(super) fn decode(location: &str, file: &[u8]) -> Result<Vec<ManifestFile>> {
    let mut manifests = Vec::new();
    avro::each_record(location, file, None, |record| {
        manifests.push(parse(&record).ok_or_else(|| avro::damaged(location, "a manifest lacks its counts"))?);
        Ok(())
    })?;
    Ok(manifests)
}

/// A list from before the table had version 2 lacks the content and the sequences.
fn parse(record: &Record) -> Option<ManifestFile> {
    let counts =
        |ids: [(i64, &str); 3]| Some([record.number(ids[0].0)?, record.number(ids[1].0)?, record.number(ids[2].0)?]);
    let summary = |summary: &Record| Summary {
        has_null: summary.number(509) != Some(0),
        has_nan: summary.number(518).map(|has| has != 0),
        lower: summary.bytes(510),
        upper: summary.bytes(511),
    };
    Some(ManifestFile {
        location: record.text(500)?,
        length: record.number(501)?,
        spec_id: record.number(502)?,
        has_deletes: record.number(517) == Some(1),
        sequence: record.number(515).unwrap_or(0),
        least_sequence: record.number(516).unwrap_or(0),
        snapshot_id: record.number(503)?,
        files: counts(FILE_COUNTS)?,
        rows: counts(ROW_COUNTS)?,
        partitions: record.list(507).map(|all| all.iter().map(summary).collect()),
        key_metadata: record.bytes(519),
    })
}
