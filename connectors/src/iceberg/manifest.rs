//! Writes a manifest: the files of one roll, and those of earlier manifests that it takes in.
//!
//! Every entry spells out its snapshot and its sequence, and inherits nothing. So an earlier one is copied as it is.

use apache_avro::types::Value as Datum;
use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, Fields};
use serde_json::{Value, json};
use weir_protocol::{Result, hash};

use super::{
    avro::{self, Writer, fields, maybe, optional, record, required},
    manifest_list::{ManifestFile, Summary},
    schema::id_of,
};
use crate::{
    lakehouse::{DataFile, items, partitions::shortest_bytes},
    sink::statistics::{Leaf, Literal, Statistics, leaves, widen},
};

/// The status of an entry.
const EXISTING: u8 = 0;
const ADDED: i32 = 1;
const DELETED: i64 = 2;
const EQUALITY_DELETES: i32 = 2;
/// As in Iceberg's own writers, only the first columns have statistics.
const MEASURED_LEAVES: usize = 100;

/// What the files of one manifest have in common.
pub(super) struct Layout<'a> {
    /// The table's, in JSON.
    pub schema: &'a Value,
    pub spec: &'a Value,
    /// Of the spec's fields.
    pub partition_types: Vec<DataType>,
    /// The files' columns. Those of deletes are their key.
    pub columns: Fields,
    pub has_deletes: bool,
}

pub(super) struct ManifestWriter<'a> {
    layout: Layout<'a>,
    leaves: Vec<Leaf>,
    /// Its name begins so, as do those of the manifests whose entries it can take in.
    pub stem: String,
    writer: Writer,
    described: ManifestFile,
    /// By partition field.
    partitions: Vec<Values>,
}

#[derive(Clone, Default)]
struct Values {
    has_null: bool,
    bounds: Option<(Literal, Literal)>,
}

fn partition_name(field: &Value) -> String {
    format!("field_{}", field["field-id"])
}

fn decimal_size(precision: u8) -> usize {
    shortest_bytes(10_i128.pow(precision.into()) - 1).len()
}

fn partition_type(data_type: &DataType, name: &str) -> Value {
    match data_type {
        DataType::Boolean => json!("boolean"),
        DataType::Int32 => json!("int"),
        DataType::Utf8 => json!("string"),
        DataType::Binary => json!("bytes"),
        DataType::Date32 => json!({"type": "int", "logicalType": "date"}),
        DataType::Time64(_) => json!({"type": "long", "logicalType": "time-micros"}),
        DataType::Timestamp(_, zone) => {
            json!({"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": zone.is_some()})
        }
        DataType::Decimal128(precision, scale) => json!({
            "type": "fixed", "name": format!("{name}_decimal"), "size": decimal_size(*precision),
            "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        _ => json!("long"),
    }
}

fn partition_datum(value: &Literal, data_type: &DataType) -> Datum {
    match (value, data_type) {
        (Literal::Integer(number), DataType::Int32 | DataType::Date32) => Datum::Int(*number as i32),
        (Literal::Integer(number), _) => Datum::Long(*number),
        (Literal::Decimal(number), DataType::Decimal128(precision, _)) => {
            let size = decimal_size(*precision);
            Datum::Fixed(size, number.to_be_bytes()[16 - size..].to_vec())
        }
        (Literal::Boolean(value), _) => Datum::Boolean(*value),
        (Literal::Text(text), _) => Datum::String(text.clone()),
        _ => Datum::Bytes(encode_bound(value, data_type)),
    }
}

fn encode_bound(value: &Literal, data_type: &DataType) -> Vec<u8> {
    match (value, data_type) {
        (Literal::Boolean(value), _) => vec![(*value).into()],
        (Literal::Integer(number), DataType::Int32 | DataType::Date32) => (*number as i32).to_le_bytes().into(),
        (Literal::Integer(number), _) => number.to_le_bytes().into(),
        (Literal::Float(number), DataType::Float32) => (*number as f32).to_le_bytes().into(),
        (Literal::Float(number), _) => number.to_le_bytes().into(),
        (Literal::Decimal(number), _) => shortest_bytes(*number),
        (Literal::Text(text), _) => text.clone().into_bytes(),
        (Literal::Bytes(bytes), _) => bytes.clone(),
    }
}

/// Of a partition's value, which is never a float.
fn decode_bound(bytes: &[u8], data_type: &DataType) -> Option<Literal> {
    Some(match data_type {
        DataType::Boolean => Literal::Boolean(bytes != [0]),
        DataType::Int32 | DataType::Date32 => Literal::Integer(i32::from_le_bytes(bytes.try_into().ok()?).into()),
        DataType::Decimal128(..) => Literal::decimal(bytes),
        DataType::Utf8 => Literal::Text(str::from_utf8(bytes).ok()?.to_owned()),
        DataType::Binary => Literal::Bytes(bytes.to_vec()),
        _ => Literal::Integer(i64::from_le_bytes(bytes.try_into().ok()?)),
    })
}

fn entry_schema(layout: &Layout<'_>) -> Value {
    let by_column = |id: i64, name: &str, key_id: i64, value: &str| {
        let entry = vec![required(key_id, "key", "int"), required(key_id + 1, "value", value)];
        let entry = record(&format!("k{key_id}_v{}", key_id + 1), entry);
        optional(id, name, json!({"type": "array", "logicalType": "map", "items": entry}))
    };
    let partition = items(&layout.spec["fields"]).iter().zip(&layout.partition_types).map(|(field, data_type)| {
        let name = partition_name(field);
        optional(field["field-id"].as_i64().unwrap_or(-1), &name, partition_type(data_type, &name))
    });
    let file = vec![
        required(134, "content", "int"),
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record("r102", partition.collect())),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
        by_column(108, "column_sizes", 117, "long"),
        by_column(109, "value_counts", 119, "long"),
        by_column(110, "null_value_counts", 121, "long"),
        by_column(125, "lower_bounds", 126, "bytes"),
        by_column(128, "upper_bounds", 129, "bytes"),
        optional(135, "equality_ids", json!({"type": "array", "element-id": 136, "items": "int"})),
    ];
    let entry = vec![
        required(0, "status", "int"),
        optional(1, "snapshot_id", "long"),
        optional(3, "sequence_number", "long"),
        optional(4, "file_sequence_number", "long"),
        required(2, "data_file", record("r2", file)),
    ];
    record("manifest_entry", entry)
}

impl<'a> ManifestWriter<'a> {
    pub fn new(layout: Layout<'a>, snapshot_id: i64, sequence: i64) -> Result<Self> {
        let schema = entry_schema(&layout);
        let spec_id = layout.spec["spec-id"].as_i64().unwrap_or(0);
        let content = if layout.has_deletes { "deletes" } else { "data" };
        let notes = [
            ("schema", layout.schema.to_string()),
            ("schema-id", layout.schema["schema-id"].to_string()),
            ("partition-spec", layout.spec["fields"].to_string()),
            ("partition-spec-id", spec_id.to_string()),
            ("format-version", "2".to_owned()),
            ("content", content.to_owned()),
        ];
        let has_deletes = layout.has_deletes;
        Ok(Self {
            leaves: leaves(&layout.columns),
            stem: format!("weir-{content}-{spec_id}-{}-", hash::digest(&schema.to_string())),
            writer: Writer::new(&schema, &notes)?,
            described: ManifestFile {
                spec_id,
                has_deletes,
                sequence,
                least_sequence: sequence,
                snapshot_id,
                ..Default::default()
            },
            partitions: vec![Values::default(); layout.partition_types.len()],
            layout,
        })
    }

    fn note_partition(&mut self, place: usize, has_null: bool, bounds: Option<(Literal, Literal)>) {
        let known = &mut self.partitions[place];
        known.has_null |= has_null;
        known.bounds = known.bounds.take().into_iter().chain(bounds).reduce(widen);
    }

    pub fn add(&mut self, file: &DataFile, location: String) -> Result<()> {
        let by_column = |of: &dyn Fn(&Statistics, &DataType) -> Option<Datum>| {
            let entries =
                self.leaves.iter().zip(&file.statistics).take(MEASURED_LEAVES).filter_map(|(leaf, statistics)| {
                    Some(fields([
                        ("key", id_of(&leaf.field).into()),
                        ("value", of(statistics, leaf.field.data_type())?),
                    ]))
                });
            maybe(Some(Datum::Array(entries.collect())))
        };
        let Layout { spec, partition_types, columns, has_deletes, .. } = &self.layout;
        let partition =
            items(&spec["fields"]).iter().zip(partition_types).zip(&file.partition).map(|((field, of), value)| {
                (partition_name(field), maybe(value.as_ref().map(|value| partition_datum(value, of))))
            });
        let key = has_deletes.then(|| Datum::Array(columns.iter().map(|column| id_of(column).into()).collect()));
        let rows = file.rows as i64;
        let described = fields([
            ("content", Datum::Int(if *has_deletes { EQUALITY_DELETES } else { 0 })),
            ("file_path", location.into()),
            ("file_format", "PARQUET".into()),
            ("partition", Datum::Record(partition.collect())),
            ("record_count", rows.into()),
            ("file_size_in_bytes", Datum::Long(file.bytes as i64)),
            ("column_sizes", by_column(&|of, _| Some(of.bytes.into()))),
            ("value_counts", by_column(&|of, _| of.nulls.map(|_| rows.into()))),
            ("null_value_counts", by_column(&|of, _| Some(Datum::Long(of.nulls? as i64)))),
            ("lower_bounds", by_column(&|of, data_type| Some(encode_bound(&of.bounds.as_ref()?.0, data_type).into()))),
            ("upper_bounds", by_column(&|of, data_type| Some(encode_bound(&of.bounds.as_ref()?.1, data_type).into()))),
            ("equality_ids", maybe(key)),
        ]);
        self.writer.add(fields([
            ("status", ADDED.into()),
            ("snapshot_id", maybe(Some(self.described.snapshot_id))),
            ("sequence_number", maybe(Some(self.described.sequence))),
            ("file_sequence_number", maybe(Some(self.described.sequence))),
            ("data_file", described),
        ]))?;
        self.described.files[0] += 1;
        self.described.rows[0] += rows;
        for (place, value) in file.partition.iter().enumerate() {
            self.note_partition(place, value.is_none(), value.clone().zip(value.clone()));
        }
        Ok(())
    }

    /// `manifest` must have this one's stem.
    pub fn take_in(&mut self, manifest: &ManifestFile, contents: &[u8]) -> Result<()> {
        avro::each_encoded(&manifest.location, contents, |entry| {
            self.writer.add_encoded(&[&[EXISTING], entry.get(1..).unwrap_or_default()].concat())
        })?;
        self.described.files[1] += manifest.files[0] + manifest.files[1];
        self.described.rows[1] += manifest.rows[0] + manifest.rows[1];
        self.described.least_sequence = self.described.least_sequence.min(manifest.least_sequence);
        for (place, summary) in manifest.partitions.iter().flatten().take(self.partitions.len()).enumerate() {
            let decode = |bound: &Option<Vec<u8>>| decode_bound(bound.as_ref()?, &self.layout.partition_types[place]);
            self.note_partition(place, summary.has_null, decode(&summary.lower).zip(decode(&summary.upper)));
        }
        Ok(())
    }

    pub fn finish(self, location: String) -> Result<(ManifestFile, Bytes)> {
        let summary = |(Values { has_null, bounds }, data_type): (&Values, &DataType)| Summary {
            has_null: *has_null,
            has_nan: Some(false),
            lower: bounds.as_ref().map(|(lower, _)| encode_bound(lower, data_type)),
            upper: bounds.as_ref().map(|(_, upper)| encode_bound(upper, data_type)),
        };
        let partitions = Some(self.partitions.iter().zip(&self.layout.partition_types).map(summary).collect());
        let contents = self.writer.finish()?;
        Ok((ManifestFile { location, length: contents.len() as i64, partitions, ..self.described }, contents))
    }
}

/// Hands over each file of anyone's manifest, and whether that manifest deletes it.
pub(super) fn each_file(location: &str, contents: &[u8], mut take: impl FnMut(String, bool)) -> Result<()> {
    avro::each_record(location, contents, Some(100), |entry| {
        take(
            entry.text(100).ok_or_else(|| avro::damaged(location, "an entry has no path"))?,
            entry.number(0) == Some(DELETED),
        );
        Ok(())
    })
}
