//! JSON in and out.

use std::{rc::Rc, sync::Arc};

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray, StringArray, StructArray},
        compute::concat,
        datatypes::{DataType, TimestampMicrosecondType},
    },
    common::{Result, plan_err},
};
use weir_crds::columns;
use weir_formats::{encode, rows::Rows, types::convert};

use super::{
    Call, Functions, call,
    rows::{Items, row},
    type_of_last,
};
use crate::{
    plan::value::Value,
    types::{self, STRING, TIMESTAMP},
    values::{
        Language,
        json::{Path, Reading, with_json},
        lists::{Lists, members},
        text::texts,
        time_pattern::{Pattern, ReadingPattern},
    },
};

pub const TIME_PATTERN: &str = "yyyy-MM-dd'T'HH:mm:ss.SSSXXX";
/// The field of a schema that gets the whole text, if that does not fit the others.
pub const CORRUPT: &str = "_corrupt_record";

pub fn add(f: &mut Functions) {
    f.by_row("get_json_object(json, path)", row!(|json: &str, path: Rc<Path>| path.find(json)));
    f.by_row("json_array_length(json)", row!(|json: &str| with_json(json, |value| Some(value.items()?.len() as i32))));
    f.by_row(
        "json_object_keys(json)",
        row!(|json: &str| with_json(json, |value| Some(
            value.members()?.into_iter().map(|(name, _)| name.into_owned()).collect::<Items<String>>()
        ))),
    );
    f.by_row(
        "_json_field(json, name)",
        row!(|json: &str, name: &str| {
            with_json(json, |value| {
                Some(
                    value
                        .members()?
                        .into_iter()
                        .rfind(|(known, value)| known == name && !value.is_null())?
                        .1
                        .text()
                        .into_owned(),
                )
            })
        }),
    );
    f.rewrite("from_json(json STRING, schema STRING, options STRING...)", |of| {
        if of.literal_text(1)?.trim_start().starts_with('{') {
            return plan_err!(
                "from_json has a schema in JSON; write it as Spark's toDDL does, as in 'id INT, name STRING'"
            );
        }
        let kind = types::parse(of.literal_text(1)?)?;
        if !kind.is_nested()
            || types::has_part(&kind, &|part| matches!(part, DataType::Map(..)) && types::entry_of(part)[0] != STRING)
        {
            return plan_err!(
                "from_json needs the schema of a struct, an array or a map, and the keys of maps must be STRING"
            );
        }
        if types::fields_of(&kind).find(CORRUPT).is_some_and(|(_, field)| *field.data_type() != STRING) {
            return plan_err!("from_json needs its field {CORRUPT} to be STRING");
        }
        let [times] = options(of, 2, ["timestampFormat"])?;
        times.map(ReadingPattern::parse).transpose()?;
        call("_from_json", [&of[0], &of[1], &Value::constant(times), &Value::null(&kind)?])
    });
    f.kernel("_from_json(json, schema, times, example)", type_of_last, decode);
    f.rewrite("to_json(x, options STRING...)", |of| {
        if !of[0].kind.is_nested() || types::has_part(&of[0].kind, &types::is_interval) {
            return plan_err!(
                "to_json needs a struct, an array or a map without intervals, and has `{}`; write to_json(struct(…))",
                of[0].text
            );
        }
        let [times, omits_nulls] = options(of, 1, ["timestampFormat", "ignoreNullFields"])?;
        let times = Pattern::parse(times.unwrap_or(TIME_PATTERN)).map(|_| times.unwrap_or(TIME_PATTERN))?;
        call("_to_json", [&of[0], &Value::constant(times), &Value::constant(omits_nulls.unwrap_or("true"))])
    });
    f.kernel(
        "_to_json(x, times, omits_nulls BOOLEAN)",
        |_| STRING,
        |columns, _| {
            let values = spelled(&columns[0], &Pattern::parse(columns[1].as_string::<i32>().value(0))?)?;
            Ok(Arc::new(encode::as_spark(&values, columns[2].as_boolean().value(0))?))
        },
    );
}

/// The values of these options, among the names and the values from the argument `first` on.
pub fn options<'a, const N: usize>(of: &'a Call<'_>, first: usize, names: [&str; N]) -> Result<[Option<&'a str>; N]> {
    let mut values = [None; N];
    for place in (first..of.arguments.len()).step_by(2) {
        let name = of.literal_text(place)?;
        if name.eq_ignore_ascii_case("mode")
            && place + 1 < of.arguments.len()
            && of.literal_text(place + 1)?.eq_ignore_ascii_case("permissive")
        {
            continue;
        }
        let Some(known) =
            names.iter().position(|known| known.eq_ignore_ascii_case(name)).filter(|_| place + 1 < of.arguments.len())
        else {
            return plan_err!(
                "{} has no option `{name}` here; it takes a map(…) with {}",
                of.name(),
                names.join(" and ")
            );
        };
        values[known] = Some(of.literal_text(place + 1)?);
    }
    Ok(values)
}

/// A text that does not fit gives a struct of nulls, or else a null.
fn decode(columns: &[ArrayRef], kind: &DataType) -> Result<ArrayRef> {
    let [schema, times] = [1, 2].map(|place| columns[place].as_string::<i32>().iter().next().flatten());
    let reading = Reading { times: times.map(ReadingPattern::parse).transpose()?, has_misfit: false.into() };
    let fields = types::fields_of(kind);
    let corrupt = fields.find(CORRUPT).map(|(place, _)| place);
    let wanted = match corrupt {
        Some(_) => DataType::Struct(fields.iter().filter(|field| field.name() != CORRUPT).cloned().collect()),
        None => kind.clone(),
    };
    let mut misfits = Vec::new();
    let schema = schema.unwrap_or_default();
    let declared = columns::parse(&format!("v {schema}")).ok().filter(|columns| columns.len() == 1).ok_or(());
    let declared =
        declared.or_else(|()| columns::parse(&format!("v STRUCT<{schema}>"))).map_err(weir_protocol::Error::refused)?;
    let mut rows = Rows::json(&declared);
    let mut parts = Vec::new();
    let mut record = String::new();
    for text in columns[0].as_string::<i32>() {
        let text = text.filter(|text| !text.trim_ascii().is_empty());
        let wrapped = text.filter(|text| {
            matches!(kind, DataType::List(item) if matches!(item.data_type(), DataType::Struct(_)))
                && text.trim_ascii().starts_with('{')
        });
        let wrapped = wrapped.map(|text| format!("[{text}]"));
        record.replace_range(.., r#"{"v":"#);
        let conformed = wrapped.as_deref().or(text).and_then(|text| {
            with_json(text, |value| value.conform(&wanted, &reading, &mut record).filter(|()| !value.is_null()))
        });
        record.push('}');
        let is_unread = conformed.is_none() || rows.push(record.as_bytes()).is_err();
        let has_misfit = reading.has_misfit.take() || is_unread;
        misfits.extend(corrupt.map(|_| text.filter(|_| has_misfit)));
        if is_unread {
            rows.push(if text.is_some() && matches!(kind, DataType::Struct(_)) {
                br#"{"v":{}}"#
            } else {
                br#"{"v":null}"#
            })?;
        }
        if rows.is_full() {
            parts.push(rows.take()?.column(0).clone());
        }
    }
    parts.push(rows.take()?.column(0).clone());
    let values = convert(&concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?, kind)?;
    let Some(place) = corrupt else { return Ok(values) };
    let (fields, mut members, nulls) = values.as_struct().clone().into_parts();
    members[place] = Arc::new(StringArray::from(misfits));
    Ok(Arc::new(StructArray::try_new(fields, members, nulls)?))
}

/// With its times and the keys of its maps as text.
fn spelled(values: &ArrayRef, times: &Pattern) -> Result<ArrayRef> {
    let structs = |parts: Vec<ArrayRef>, like: &ArrayRef| -> Result<ArrayRef> {
        let names = types::fields_of(like.data_type());
        let kind =
            types::structure(names.iter().zip(&parts).map(|(field, part)| (field.name(), part.data_type().clone())));
        Ok(Arc::new(StructArray::try_new(types::fields_of(&kind), parts, like.nulls().cloned())?))
    };
    match values.data_type() {
        &TIMESTAMP => {
            let printed =
                |micros: Option<i64>| Some(times.print(chrono::DateTime::from_timestamp_micros(micros?)?.naive_utc()));
            Ok(Arc::new(values.as_primitive::<TimestampMicrosecondType>().iter().map(printed).collect::<StringArray>()))
        }
        DataType::Struct(_) => {
            structs(members(values)?.iter().map(|part| spelled(part, times)).collect::<Result<_>>()?, values)
        }
        DataType::List(_) => {
            Lists::of(values).and_then(|lists| lists.with_items(spelled(&lists.items, times)?, values.data_type()))
        }
        DataType::Map(..) => {
            let lists = Lists::of(values)?;
            let parts = members(&lists.items)?;
            let (keys, values): (ArrayRef, _) = (Arc::new(texts(&parts[0])?), spelled(&parts[1], times)?);
            let kind = types::map(STRING, values.data_type().clone());
            lists.with_items(structs(vec![keys, values], &lists.items)?, &kind)
        }
        _ => Ok(values.clone()),
    }
}
