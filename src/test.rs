//! `weir test`.

use std::{collections::BTreeMap, io::Cursor, path::Path};

use anyhow::{Context, bail};
use serde_json::{json, value::RawValue};
use weir_crds::Faults;
use weir_engine::script::{Case, Outcome};

use crate::{cli, load, print};

pub async fn test(arguments: cli::Test) -> anyhow::Result<()> {
    if arguments.write && arguments.case == Path::new("-") {
        return Err(Faults::one("--write", "needs a file; name one in place of -").into());
    }
    let job = load::to_inspect(&arguments.job)?;
    let (bytes, origin) = (load::bytes(&arguments.case, u64::MAX)?, arguments.case.display().to_string());
    let case = Case::parse(bytes.clone(), &origin, &job, arguments.write)?;
    let outcome = case.run(job, arguments.readers.into(), print).await?;
    if arguments.write {
        replace(&arguments.case, &with_results(bytes, outcome)?).with_context(|| format!("cannot write {origin}"))?;
        eprintln!("{origin} now expects the rows of this run; check that they are right");
        return Ok(());
    }
    match (outcome.differences.len(), outcome.checked) {
        (0, 0) => eprintln!("the case expects nothing, so nothing was checked; --write fills it in"),
        (0, checked) => eprintln!("passed: {checked} of {checked} results are as expected"),
        (differing, checked) => bail!("{differing} of {checked} results differ\n{}", outcome.differences.join("\n")),
    }
    Ok(())
}

/// The case's inputs stay as they were written. Rows are sorted, a line each, so that a later run shows in a diff.
fn with_results(case: Vec<u8>, outcome: Outcome) -> anyhow::Result<String> {
    let written: BTreeMap<String, Box<RawValue>> =
        serde_json::from_reader(weir_formats::records::text(Cursor::new(case))?)?;
    let field = |name: &str, value: &str| format!("{}: {value}", json!(name));
    let rows = |mut rows: Vec<String>, depth: usize| {
        rows.sort();
        block("[]", rows, depth)
    };
    let batches = |batches: Vec<Option<Vec<String>>>| {
        block(
            "[]",
            batches.into_iter().map(|batch| batch.map_or("null".to_owned(), |batch| rows(batch, 3))).collect(),
            2,
        )
    };
    let expected = outcome.expected.into_iter().map(|(name, given)| field(&name, &batches(given))).collect();
    let last = outcome.last.into_iter().map(|(name, given)| field(&name, &rows(given, 2))).collect();
    let inputs = ["inputs", "tables"].into_iter().filter_map(|name| Some(field(name, written.get(name)?.get())));
    let results =
        [("expected", expected), ("final", last)].into_iter().filter(|(_, named): &(_, Vec<String>)| !named.is_empty());
    let results = results.map(|(name, named)| field(name, &block("{}", named, 1)));
    Ok(block("{}", inputs.chain(results).collect(), 0) + "\n")
}

fn block(brackets: &str, items: Vec<String>, depth: usize) -> String {
    let ((open, close), indent) = (brackets.split_at(1), "  ".repeat(depth));
    match items.is_empty() {
        true => brackets.to_owned(),
        false => format!("{open}\n{indent}  {}\n{indent}{close}", items.join(&format!(",\n{indent}  "))),
    }
}

/// A full disk must not cost the inputs.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let path = path.canonicalize()?;
    let new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    std::fs::write(&new, text)?;
    std::fs::set_permissions(&new, path.metadata()?.permissions())?;
    Ok(new.persist(path).map(drop)?)
}
