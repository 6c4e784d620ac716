//! One line of CSV, in and out. Spark's quotes a quote by a backslash, and keeps a badly quoted field as it is written.

use datafusion::{
    arrow::datatypes::DataType,
    common::{Result, plan_err},
};

use super::{
    Call, Functions, call,
    json::{CORRUPT, TIME_PATTERN, options},
    members,
    rows::{Items, row},
    sql,
};
use crate::{plan::value::Value, types};

pub fn add(f: &mut Functions) {
    f.rewrite("from_csv(line STRING, schema STRING, options STRING...)", read);
    f.rewrite("to_csv(x STRUCT, options STRING...)", write);
    f.by_row("_csv_fields(line, separator)", row!(|line: &str, separator: &str| fields(line, separator)));
    f.by_row(
        "_csv_field(text, separator)",
        row!(|text: Option<&str>, separator: &str| match text.map(|text| text.trim_matches(|letter| letter <= ' ')) {
            Some(text) if text.is_empty() || text.contains(separator) || text.contains(['"', '\n', '\r']) => {
                format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
            }
            text => text.unwrap_or_default().to_owned(),
        }),
    );
}

fn separator(of: &Call<'_>, first: usize) -> Result<Value> {
    let [short, long] = options(of, first, ["sep", "delimiter"])?;
    Ok(Value::constant(short.or(long).filter(|separator| !separator.is_empty()).unwrap_or(",")))
}

fn read(of: &Call<'_>) -> Result<Value> {
    let fields = types::fields_of(&types::parse(of.literal_text(1)?)?);
    if fields.is_empty() || fields.iter().any(|field| field.data_type().is_nested()) {
        return plan_err!("from_csv needs a schema of plain columns, as in 'id INT, name STRING'");
    }
    if fields.find(CORRUPT).is_some() {
        return plan_err!("from_csv does not fill {CORRUPT}; leave it out, and look for null fields");
    }
    let texts = call("_csv_fields", [&of[0], &separator(of, 2)?])?;
    let mut values = Vec::new();
    for (field, place) in fields.iter().zip(0_i32..) {
        // It is stricter than a cast.
        let body = match field.data_type() {
            DataType::Boolean => "if(lower(text) IN ('true', 'false'), text, NULL)",
            kind if kind.is_integer() || kind.is_decimal() => "if(text = trim(text), text, NULL)",
            _ => "text",
        };
        let text = call("get", [&texts, &Value::constant(place)])?;
        values.push(sql(body, &[("text", &text)])?.cast(field.data_type(), true)?.named(field.name()));
    }
    sql("if(line IS NULL, NULL, result)", &[("line", &of[0]), ("result", &call("struct", &values)?)])
}

fn write(of: &Call<'_>) -> Result<Value> {
    let mut texts = vec![separator(of, 1)?];
    for value in members(&of[0])? {
        let text = match value.kind {
            types::TIMESTAMP => call("date_format", [&value, &Value::constant(TIME_PATTERN)])?,
            types::BINARY => return plan_err!("to_csv cannot take the bytes `{}`; write base64(…)", value.text),
            _ => call("string", [&value])?,
        };
        texts.push(call("_csv_field", [&text, &texts[0]])?);
    }
    sql("if(x IS NULL, NULL, line)", &[("x", &of[0]), ("line", &call("concat_ws", &texts)?)])
}

/// An empty field is null.
fn fields(line: &str, separator: &str) -> Items<String> {
    let mut rest = Some(line);
    let next = || {
        let text = rest?;
        let field;
        (field, rest) = match quoted(text) {
            Some((field, after)) if after.is_empty() || after.starts_with(separator) => {
                (field, after.strip_prefix(separator))
            }
            _ => text
                .split_once(separator)
                .map_or((text.to_owned(), None), |(field, after)| (field.to_owned(), Some(after))),
        };
        Some(Some(field).filter(|field| !field.is_empty()))
    };
    std::iter::from_fn(next).collect()
}

/// The value of the quoted field that the text begins with, and what follows it.
fn quoted(text: &str) -> Option<(String, &str)> {
    let mut letters = text.strip_prefix('"')?.chars();
    let mut field = String::new();
    while let Some(letter) = letters.next().filter(|letter| *letter != '"') {
        field.extend(if letter == '\\' && letters.as_str().starts_with(['"', '\\']) {
            letters.next()
        } else {
            Some(letter)
        });
    }
    Some((field, letters.as_str()))
}
