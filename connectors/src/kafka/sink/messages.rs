//! Turns rows into Kafka messages.

use std::{collections::HashMap, sync::Arc};

use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int64Array, RecordBatch, StringArray},
    compute::{cast, nullif},
    datatypes::{DataType, TimeUnit},
    error::ArrowError,
};
use weir_crds::{KafkaSink, SinkFormat, is_topic_name};
use weir_formats::{
    changes::DELETED,
    encode,
    outputs::{Output, Outputs},
    types::sql_type,
};
use weir_kafka::bulk::{Message, batch::write_headers};
use weir_protocol::Result;

use crate::sink::{
    SinkContext,
    staged::{Envelopes, Pairs},
};

const NO_KEY: &str = "its key is null, which no tombstone could delete; filter such rows out in a later step";

pub(in crate::kafka) struct Encoder {
    settings: KafkaSink,
    format: SinkFormat,
    outputs: Option<Outputs>,
}

/// The schemas of one batch's messages.
#[derive(Default)]
struct Chosen {
    outputs: Vec<Arc<Output>>,
    /// Places among those. It is empty if all topics have the first.
    by_topic: HashMap<String, usize>,
}

fn invalid(cause: impl ToString) -> ArrowError {
    ArrowError::InvalidArgumentError(cause.to_string())
}

impl Encoder {
    pub fn new(sink: &weir_crds::Sink, settings: &KafkaSink) -> Result<Self> {
        let outputs = Outputs::new(sink, settings.key.as_deref(), envelope(settings).cloned().collect())?;
        Ok(Self { settings: settings.clone(), format: sink.format.unwrap_or_default(), outputs })
    }

    /// Fails if rows like `row` cannot be written, as far as that is known without a registry.
    pub fn check(&self, row: &RecordBatch) -> Result<(), ArrowError> {
        let Some(outputs) = &self.outputs else { return self.messages(row, &Chosen::default()).map(drop) };
        self.keys(row).and_then(|_| self.envelopes(row))?;
        outputs.check(&self.in_value(row)?).map_err(invalid)
    }

    /// Returns the number of messages too. The other rows are bad records, and add to `rejected`.
    pub(super) async fn encode(
        &self,
        context: &SinkContext,
        rows: RecordBatch,
        rejected: &mut u64,
    ) -> Result<(Pairs, usize)> {
        let chosen = self.choose(context, &rows).await.map_err(|error| context.error(error))?;
        context.encode(rows, rejected, |rows| self.messages(rows, &chosen))
    }

    async fn choose(&self, context: &SinkContext, rows: &RecordBatch) -> Result<Chosen> {
        let mut chosen = Chosen::default();
        let Some(outputs) = &self.outputs else { return Ok(chosen) };
        let values = self.in_value(rows)?;
        let mut trouble = context.trouble();
        let Some(topics) = self.topics(rows)?.filter(|_| outputs.differ_by_topic()) else {
            chosen.outputs.push(outputs.of_topic(&self.settings.topic, &values, &mut trouble).await?);
            return Ok(chosen);
        };
        for row in 0..topics.len() {
            let topic = self.topic(&topics, row);
            if !chosen.by_topic.contains_key(topic) && is_topic_name(topic) {
                chosen.by_topic.insert(topic.to_owned(), chosen.outputs.len());
                chosen.outputs.push(outputs.of_topic(topic, &values, &mut trouble).await?);
            }
        }
        Ok(chosen)
    }

    fn topic<'a>(&'a self, topics: &'a StringArray, row: usize) -> &'a str {
        if topics.is_valid(row) { topics.value(row) } else { &self.settings.topic }
    }

    fn messages(&self, rows: &RecordBatch, chosen: &Chosen) -> Result<Pairs, ArrowError> {
        let keys = self.keys(rows)?;
        let envelopes = self.envelopes(rows)?;
        let deletes: Option<&BooleanArray> = rows.column_by_name(DELETED).map(AsArray::as_boolean);
        if deletes.is_some() && keys.null_count() > 0 {
            return Err(invalid(NO_KEY));
        }
        let rows = self.in_value(rows)?;
        let key = self.settings.key.as_ref().and_then(|key| rows.schema_ref().index_of(key).ok());
        let mut values = match (&self.outputs, key) {
            (Some(outputs), _) => {
                let choose = |row| match envelopes.as_ref().filter(|_| !chosen.by_topic.is_empty()) {
                    _ if deletes.is_some_and(|deletes| deletes.is_valid(row) && deletes.value(row)) => None,
                    Some(envelopes) => chosen.by_topic.get(self.topic(&envelopes.topics, row)).copied(),
                    None => Some(0),
                };
                outputs.encode(&rows, &chosen.outputs, choose).map_err(invalid)?
            }
            // Text has room for one column, so beside a key it is the other one.
            (None, Some(key)) if self.format == SinkFormat::Text && rows.num_columns() == 2 => {
                encode::bytes(rows.column(1 - key))?
            }
            (None, _) => encode::records(self.format, &rows)?,
        };
        if let Some(deletes) = deletes {
            values = nullif(&values, deletes)?.as_binary().clone();
        }
        Ok(Pairs { keys, values, envelopes })
    }

    fn in_value(&self, rows: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        let is_in_value = |place: &usize| {
            let name = rows.schema_ref().field(*place).name();
            // A schema may ask for a part of the envelope too.
            name != DELETED && (self.outputs.is_some() || envelope(&self.settings).all(|part| part != name))
        };
        rows.project(&(0..rows.num_columns()).filter(is_in_value).collect::<Vec<_>>())
    }

    fn keys(&self, rows: &RecordBatch) -> Result<BinaryArray, ArrowError> {
        match &self.settings.key {
            Some(key) => encode::bytes(rows.column(rows.schema_ref().index_of(key)?)),
            None => Ok(BinaryArray::new_null(rows.num_rows())),
        }
    }

    fn topics(&self, rows: &RecordBatch) -> Result<Option<StringArray>, ArrowError> {
        let column = part(rows, "topicColumn", self.settings.topic_column.as_deref(), "STRING")?;
        column.map(|column| Ok(cast(column, &DataType::Utf8)?.as_string().clone())).transpose()
    }

    fn envelopes(&self, rows: &RecordBatch) -> Result<Option<Envelopes>, ArrowError> {
        let topics = self.topics(rows)?;
        if let Some(name) = topics.iter().flatten().flatten().find(|name| !is_topic_name(name)) {
            let shown: String = name.chars().take(40).collect();
            return Err(invalid(format!("its topic {shown:?} is not a topic's name")));
        }
        let times_ms = part(rows, "timestampColumn", self.settings.timestamp_column.as_deref(), "TIMESTAMP")?;
        let headers = part(rows, "headersColumn", self.settings.headers_column.as_deref(), "MAP")?;
        if topics.is_none() && times_ms.is_none() && headers.is_none() {
            return Ok(None);
        }
        let count = rows.num_rows();
        Ok(Some(Envelopes {
            topics: topics.unwrap_or_else(|| StringArray::new_null(count)),
            times_ms: times_ms.map_or_else(|| Ok(Int64Array::new_null(count)), in_millis)?,
            headers: headers.map_or_else(|| Ok(BinaryArray::new_null(count)), as_headers)?,
        }))
    }
}

/// The columns that give a message's topic, headers and time.
fn envelope(settings: &KafkaSink) -> impl Iterator<Item = &String> {
    [&settings.topic_column, &settings.headers_column, &settings.timestamp_column].into_iter().flatten()
}

/// The column that a `field` of the sink names, which must be of the type `wanted`.
fn part<'a>(
    rows: &'a RecordBatch,
    field: &str,
    name: Option<&str>,
    wanted: &str,
) -> Result<Option<&'a ArrayRef>, ArrowError> {
    let Some(name) = name else { return Ok(None) };
    let column = rows.column(rows.schema_ref().index_of(name)?);
    match sql_type(column.data_type()) {
        kind if kind.starts_with(wanted) => Ok(Some(column)),
        kind => Err(invalid(format!("{field} must be a {wanted}, and `{name}` is {kind}; cast it in a step"))),
    }
}

fn in_millis(times: &ArrayRef) -> Result<Int64Array, ArrowError> {
    let zone = if let DataType::Timestamp(_, zone) = times.data_type() { zone.clone() } else { None };
    let millis = cast(&cast(times, &DataType::Timestamp(TimeUnit::Millisecond, zone))?, &DataType::Int64)?;
    let millis: &Int64Array = millis.as_primitive();
    // librdkafka takes 0 for the present.
    if millis.iter().flatten().any(|time| time <= 0) {
        return Err(invalid("its timestamp is not after the start of 1970, as Kafka's must be"));
    }
    Ok(millis.clone())
}

fn as_headers(maps: &ArrayRef) -> Result<BinaryArray, ArrowError> {
    let maps = maps.as_map_opt().ok_or_else(|| invalid("headersColumn must be a MAP"))?;
    if sql_type(maps.key_type()) != "STRING" || maps.value_type().is_nested() {
        return Err(invalid(
            "headersColumn must have keys of STRING, and values that are not nested; cast it in a step",
        ));
    }
    let (names, values) = (encode::bytes(maps.keys())?, encode::bytes(maps.values())?);
    let headers = |row: usize| {
        let entries = maps.value_offsets()[row] as usize..maps.value_offsets()[row + 1] as usize;
        let mut bytes = Vec::new();
        write_headers(&mut bytes, entries.map(|entry| (names.value(entry), bytes_at(&values, entry))));
        bytes
    };
    Ok((0..maps.len()).map(|row| maps.is_valid(row).then(|| headers(row))).collect())
}

#[inline]
fn bytes_at(array: &BinaryArray, row: usize) -> Option<&[u8]> {
    array.is_valid(row).then(|| array.value(row))
}

pub(super) fn each(messages: &[Pairs]) -> impl Iterator<Item = Message<'_>> + Clone {
    messages.iter().flat_map(|Pairs { keys, values, envelopes }| {
        (0..values.len()).map(move |row| {
            let message = Message { key: bytes_at(keys, row), value: bytes_at(values, row), ..Message::default() };
            envelopes.as_ref().map_or(message, |Envelopes { topics, times_ms, headers }| Message {
                topic: topics.is_valid(row).then(|| topics.value(row)),
                time_ms: times_ms.is_valid(row).then(|| times_ms.value(row)),
                headers: bytes_at(headers, row).unwrap_or_default(),
                ..message
            })
        })
    })
}

pub(super) fn owned(messages: &[Message<'_>]) -> Pairs {
    let envelopes = Envelopes {
        topics: messages.iter().map(|message| message.topic).collect(),
        times_ms: messages.iter().map(|message| message.time_ms).collect(),
        headers: messages.iter().map(|message| Some(message.headers)).collect(),
    };
    Pairs {
        keys: messages.iter().map(|message| message.key).collect(),
        values: messages.iter().map(|message| message.value).collect(),
        envelopes: Some(envelopes),
    }
}
