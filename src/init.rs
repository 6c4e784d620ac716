//! `weir init`.

use std::{fmt::Write, path::Path};

use serde_json::Value;
use weir_crds::{
    Faults, Job, Place, SourceFormat, TimestampUnit,
    columns::Column,
    manifest::{self, API_VERSION, KIND},
};
use weir_formats::infer::Guess;

use crate::{cli, load, log, print};

/// A longer schema gets a line for each column.
const LONGEST_SCHEMA: usize = 90;
/// So many are shown.
const MOST_NOTES: usize = 40;

/// What the call says of the job.
struct Outline {
    job: String,
    source: String,
    /// The source's fields so far, a line of YAML each.
    fields: Vec<String>,
}

pub async fn init(arguments: cli::Init) -> anyhow::Result<()> {
    let outline = Outline::of(&arguments)?;
    let registry = arguments.registry.as_deref();
    // As a source of Avro, it has the `${NAME}`s of the registry's URL replaced, and its password hidden.
    let draft = match registry {
        Some(url) => format!("format: Avro\navro: {{registry: {}}}\nschema: value STRING", scalar(url)),
        None => "format: Text".to_owned(),
    };
    let draft = parse(&outline.manifest(&Vec::from_iter(draft.lines().map(str::to_owned)), false))?;
    let source = &draft.spec.sources[0];
    let url = source.avro.as_ref().and_then(|avro| avro.registry.as_deref());
    let guess = weir_connectors::sample::guess(source, url).await.map_err(|error| {
        if error.to_string().starts_with(&arguments.data) { error } else { error.within(&arguments.data) }
    })?;

    let manifest = outline.manifest(&decoding(&guess, registry), guess.has_bad_records);
    parse(&manifest).map_err(|faults| anyhow::anyhow!("{}: its columns make no job: {faults}", arguments.data))?;
    guess.notes.iter().take(MOST_NOTES).for_each(|note| log::note(note));
    if guess.notes.len() > MOST_NOTES {
        log::note(&format!("and {} more of that kind", guess.notes.len() - MOST_NOTES));
    }
    if guess.has_bad_records {
        log::note("so the job skips and counts bad records; set deadLetter to keep them");
    }
    print(&manifest)
}

fn parse(manifest: &str) -> Result<Job, Faults> {
    let object = manifest::read(manifest.as_bytes(), "the manifest")?;
    load::runnable(&object, Place::ThisMachine, weir_engine::check_streams)
}

impl Outline {
    fn of(arguments: &cli::Init) -> Result<Self, Faults> {
        let cli::Init { data, options, encoding, registry } = arguments;
        let settings = options.iter().map(|(name, value)| format!("    {}: {}", scalar(name), scalar(value)));
        let with_settings = |mut lines: Vec<String>, field: &str| {
            lines.extend((!options.is_empty()).then(|| format!("  {field}:")).into_iter().chain(settings.clone()));
            lines
        };
        let (name, mut fields) = match data.strip_prefix("kafka://") {
            Some(address) => {
                let parts = address.split_once('/').filter(|(brokers, topic)| !brokers.is_empty() && !topic.is_empty());
                let (brokers, topic) = parts.ok_or_else(|| Faults::one("kafka://", "write kafka://HOST:PORT/TOPIC"))?;
                let brokers = Vec::from_iter(brokers.split(',').map(scalar)).join(", ");
                let lines = vec![
                    "kafka:".to_owned(),
                    format!("  brokers: [{brokers}]"),
                    format!("  topics: [{}]", scalar(topic)),
                    "  startFrom: Earliest".to_owned(),
                ];
                (topic.rsplit('.').next().unwrap_or(topic), with_settings(lines, "properties"))
            }
            None if data == "-" => return Err(Faults::one("-", "cannot be a job's source; save the data to a file")),
            None if registry.is_some() => {
                return Err(Faults::one("--registry", "is for a topic; files hold their own schemas"));
            }
            None => {
                let lines = vec!["file:".to_owned(), format!("  path: {}", scalar(&data.replace("${", "$${")))];
                let names = Path::new(data).iter().rev().filter_map(|part| part.to_str()?.split('.').next());
                let name = names.into_iter().find(|name| !name.is_empty() && !name.contains(['*', '?', '[']));
                (name.unwrap_or_default(), with_settings(lines, "options"))
            }
        };
        fields.extend(encoding.iter().map(|label| format!("encoding: {}", scalar(label))));

        let name = name.to_ascii_lowercase();
        let words = name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let words: Vec<&str> = words.skip_while(|word| word.starts_with(char::is_numeric)).take(3).collect();
        let is_fit = (1..=30).contains(&words.join("_").len()) && words != [weir_crds::STATE_TABLE];
        let words = if is_fit { words } else { vec!["events"] };
        Ok(Self { job: words.join("-"), source: words.join("_"), fields })
    }

    fn manifest(&self, decoding: &[String], skips: bool) -> String {
        let (job, source) = (scalar(&self.job), scalar(&self.source));
        let mut text = format!("apiVersion: {API_VERSION}\nkind: {KIND}\nmetadata:\n  name: {job}\nspec:\n");
        let _ = writeln!(text, "  sources:\n    - name: {source}");
        for line in self.fields.iter().chain(decoding) {
            let _ = writeln!(text, "      {line}");
        }
        let _ = writeln!(text, "  sinks:\n    - name: out\n      from: {source}\n      console: {{}}");
        text + if skips { "  onBadRecord: Skip\n" } else { "" }
    }
}

/// The source's fields that say how its records decode.
fn decoding(guess: &Guess, registry: Option<&str>) -> Vec<String> {
    let mut lines = vec![format!("format: {:?}", guess.format)];
    if let (SourceFormat::Avro | SourceFormat::Protobuf, Some(url)) = (guess.format, registry) {
        lines.push(format!("{}: {{registry: {}}}", format!("{:?}", guess.format).to_lowercase(), scalar(url)));
    }
    if let Some(csv) = &guess.csv {
        let delimiter = csv.delimiter.iter().map(|delimiter| format!("delimiter: {}", scalar(delimiter)));
        let header = csv.header.iter().map(|header| format!("header: {header}"));
        lines.push(format!("csv: {{{}}}", Vec::from_iter(delimiter.chain(header)).join(", ")));
    }
    let unit = guess.unit.filter(|unit| *unit != TimestampUnit::Seconds).map(|unit| format!("unit: {unit:?}"));
    let times =
        Vec::from_iter(unit.into_iter().chain(guess.pattern.iter().map(|text| format!("pattern: {}", scalar(text)))));
    lines.extend((!times.is_empty()).then(|| format!("timestamps: {{{}}}", times.join(", "))));
    if let Some(changes) = guess.changes {
        lines.push(format!("changes: {changes:?}"));
        lines.push(format!("key: [{}]", Vec::from_iter(guess.key.iter().map(|name| scalar(name))).join(", ")));
    }
    let columns: Vec<String> = guess.columns.iter().map(Column::to_string).collect();
    let schema = columns.join(", ");
    if schema.contains(needs_escape) {
        lines.push(format!("schema: {}", scalar(&schema)));
    } else if schema.len() <= LONGEST_SCHEMA && !schema.contains('`') && schema.starts_with(char::is_alphabetic) {
        lines.push(format!("schema: {schema}"));
    } else {
        lines.push("schema: >-".to_owned());
        lines.extend(columns.join(",\n").lines().map(|line| format!("  {line}")));
    }
    lines
}

/// YAML would refuse these, or take them for the end of a line.
fn needs_escape(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// In quotes, unless every YAML parser takes it for the same text without.
fn scalar(text: &str) -> String {
    const WORDS: [&str; 11] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null", "nan", "inf"];
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-./".contains(letter))
        && !WORDS.contains(&text.to_lowercase().as_str());
    let escaped =
        |letter: char| if needs_escape(letter) { format!("\\u{:04x}", u32::from(letter)) } else { letter.into() };
    if is_plain { text.to_owned() } else { Value::from(text).to_string().chars().map(escaped).collect() }
}
