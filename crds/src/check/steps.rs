//! Checks of single steps and tables that need no query engine.

use crate::fields;
use std::collections::HashSet;

use super::connectors;
use crate::{
    Emit, Faults, JobSpec, KeyedState, Payload, Place, Step, StepWork, Table, TableOrigin, Window, columns,
    columns::Kind, suggest,
};

pub(super) fn step(step: &Step, spec: &JobSpec, place: Place, path: &str, faults: &mut Faults) {
    let kinds =
        [("window", step.window.is_some()), ("state", step.state.is_some()), ("continuous", step.continuous.is_some())];
    let kinds: Vec<&str> = kinds.into_iter().filter_map(|(field, is_set)| is_set.then_some(field)).collect();
    let field = kinds.first().copied().unwrap_or_default();
    if step.remembers() && !matches!(step.work, StepWork::Sql(_)) {
        return faults.add(format!("{path}.{field}"), "needs sql, not exec; put it in a step of its own");
    }
    match &step.work {
        StepWork::Exec(exec) => {
            fields::command(&exec.command, &format!("{path}.exec.command"), faults);
            fields::span(Some(exec.timeout), &format!("{path}.exec.timeout"), faults);
            if let Err(message) = columns::parse(&exec.schema) {
                faults.add(format!("{path}.exec.schema"), message);
            }
        }
        StepWork::Sql(_) => {}
    }
    match kinds[..] {
        ["window", "state", ..] => {
            faults.add(path, "has window and state; put the window in one step, and the state in the next");
        }
        [other, "continuous"] => faults.add(path, format!("has {other} and continuous; put each in a step of its own")),
        _ => {}
    }
    let retention = step.continuous.as_ref().and_then(|continuous| continuous.retention);
    fields::span(retention, &format!("{path}.continuous.retention"), faults);
    if step.remembers() && place == Place::Cluster && spec.checkpoint.is_none() {
        faults.add(format!("{path}.{field}"), "needs a checkpoint to survive a restart; set spec.checkpoint.path");
    }
    let lateness = step.time_settings().and_then(|(_, lateness)| lateness);
    let is_by_batch = step.event_time().is_none();
    if lateness.is_some() && is_by_batch {
        faults
            .add(format!("{path}.{field}.lateness"), "needs eventTime; name a TIMESTAMP column there, or remove this");
    }
    if let Some(window) = &step.window {
        window_kind(window, &format!("{path}.window"), faults);
        let length = Some(window.length).filter(|_| window.gap.is_none());
        for (field, span) in [("length", length), ("slide", window.slide), ("gap", window.gap)] {
            let path = format!("{path}.window.{field}");
            let interval = spec.batch_interval;
            fields::span(span, &path, faults);
            if let Some(span) = span.filter(|span| is_by_batch && span.as_millis() % interval.as_millis().max(1) != 0) {
                faults.add(path, format!("{span} is not a multiple of batchInterval ({interval}); change either"));
            }
        }
    }
    if let Some(settings) = &step.state {
        state(settings, &format!("{path}.state"), faults);
    }
}

/// The fields that go with `emit`, `gap` and `timeZone`.
fn window_kind(window: &Window, path: &str, faults: &mut Faults) {
    const HOUR_MS: i64 = 3_600_000;
    if window.emit == Some(Emit::Updates) && window.event_time.is_none() {
        faults.add(format!("{path}.emit"), "Updates needs eventTime; name a TIMESTAMP column there");
    }
    let gap = window.gap.map(|_| "gap");
    let Some(field) = gap.or(window.time_zone.as_ref().map(|_| "timeZone")) else { return };
    if window.event_time.is_none() {
        faults.add(format!("{path}.{field}"), "needs eventTime; name a TIMESTAMP column there");
    }
    for (other, clashes) in [
        ("emit", matches!(window.emit, Some(Emit::New | Emit::Updates))),
        ("length", gap.is_some() && !window.length.0.is_zero()),
        ("slide", gap.is_some() && window.slide.is_some()),
        ("timeZone", gap.is_some() && window.time_zone.is_some()),
    ] {
        if clashes {
            faults.add(format!("{path}.{other}"), format!("does not go with {field}; remove either"));
        }
    }
    if gap.is_none() && [Some(window.length), window.slide].iter().flatten().any(|span| span.as_millis() % HOUR_MS != 0)
    {
        faults
            .add(format!("{path}.timeZone"), "needs a length and a slide of whole hours; change those, or remove this");
    }
}

fn state(state: &KeyedState, path: &str, faults: &mut Faults) {
    fields::span(state.timeout, &format!("{path}.timeout"), faults);
    let columns = match columns::parse(&state.schema) {
        Ok(columns) => columns,
        Err(message) => return faults.add(format!("{path}.schema"), message),
    };
    key(&state.key, &columns, path, faults);
}

pub(super) fn key(key: &[String], columns: &[columns::Column], path: &str, faults: &mut Faults) {
    let mut seen = HashSet::new();
    for (index, name) in key.iter().enumerate() {
        let path = format!("{path}.key[{index}]");
        match columns.iter().find(|column| column.name == *name).map(|column| &column.kind) {
            None => {
                let hint = suggest(name, columns.iter().map(|column| column.name.as_str()));
                faults.add(path, format!("the schema has no column `{name}`; {hint}"));
            }
            Some(Kind::Float | Kind::Double | Kind::Array(_) | Kind::Struct(_) | Kind::Map(..)) => {
                faults.add(path, format!("`{name}` is a float or nested, and cannot be a key; cast it to STRING"));
            }
            Some(_) if !seen.insert(name) => faults.add(path, "is listed twice; remove one"),
            Some(_) => {}
        }
    }
}

pub(super) fn table(table: &Table, path: &str, faults: &mut Faults) {
    fields::span(table.refresh, &format!("{path}.refresh"), faults);
    match &table.origin {
        TableOrigin::File(file) => fields::location(&file.path, &format!("{path}.file.path"), faults),
        TableOrigin::Inline(_) if table.format.is_some_and(|format| !format.payloads().contains(&Payload::Lines)) => {
            faults.add(format!("{path}.format"), "inline rows are text; use Json, Csv or Text");
        }
        TableOrigin::Inline(_) => {}
        TableOrigin::Postgres(postgres) => fields::postgres_url(&postgres.url, &format!("{path}.postgres.url"), faults),
    }
    let is_file = matches!(table.origin, TableOrigin::File(_));
    connectors::csv_input(table.csv.as_ref(), table.format, path, faults);
    connectors::encoding(table.encoding.as_deref(), is_file, table.format, path, faults);
    if table.timestamps.is_some() && matches!(table.origin, TableOrigin::Postgres(_)) {
        faults.add(format!("{path}.timestamps"), "has no effect on a query; convert the times in it, and remove this");
    }
    match (&table.origin, table.format) {
        (TableOrigin::Postgres(_), None) => {}
        (TableOrigin::Postgres(_), Some(_)) => faults.add(format!("{path}.format"), "a query needs none; remove it"),
        (TableOrigin::Inline(_), Some(_)) => {}
        (_, Some(format)) if format.payloads().contains(&Payload::Files) => {}
        _ => faults.add(format!("{path}.format"), "must be Json, Csv, Text, Avro or Parquet"),
    }
    match table.columns() {
        Ok(columns) => {
            let is_folder = |column| is_file && connectors::may_be_folder(table.format, column, &columns);
            for message in columns
                .iter()
                .filter(|column| !is_folder(*column))
                .filter_map(|column| connectors::unreadable(table.format, column))
            {
                faults.add(format!("{path}.schema"), message);
            }
        }
        Err(message) => faults.add(format!("{path}.schema"), message),
    }
}
