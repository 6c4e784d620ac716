//! Reads an Avro schema, as far as decoding and encoding need it.
//!
//! apache-avro's parser is not used. It refuses much that registries hold and Java reads: dashes in names, defaults
//! that do not fit, references out of order, and a name that two schemas define.

use std::collections::HashMap;

use serde_json::{Map, Value};
use weir_protocol::{Error, Result, refused};

#[derive(Clone, Debug)]
pub(super) enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    /// A string that is a UUID.
    UuidText,
    Bytes,
    /// Bytes that are no text: a `big-decimal`.
    Opaque,
    Fixed(usize),
    /// As 16 bytes. The other form is a string anyway.
    Uuid,
    Enum(Vec<String>),
    Array(Box<Type>),
    Map(Box<Type>),
    Union(Vec<Type>),
    /// Its name without the namespace, and its fields.
    Record(String, Vec<Field>),
    /// `size` is that of a `fixed`.
    Decimal {
        size: Option<usize>,
        precision: u64,
        scale: u64,
    },
    Time(Time),
    /// A place among the schema's named types.
    Named(usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Time {
    Date,
    OfDay { nanos_each: i64 },
    Instant { nanos_each: i64 },
    Local { nanos_each: i64 },
}

#[derive(Clone, Debug)]
pub(super) struct Field {
    pub name: String,
    pub aliases: Vec<String>,
    pub kind: Type,
    pub default: Option<Value>,
}

#[derive(Debug)]
pub(crate) struct Schema {
    pub(super) root: Type,
    named: Vec<Type>,
}

impl Schema {
    /// `references` define the names that `text` uses, in any order.
    pub fn parse(text: &str, references: &[(String, String)]) -> Result<Self> {
        let mut parser = Parser::default();
        let root = parser.document(text)?;
        for (_, reference) in references {
            parser.document(reference)?;
        }
        let Parser { mut named, everywhere, forward, .. } = parser;
        for Forward { place, name, full_name } in forward {
            let defined = everywhere.get(&full_name).or_else(|| everywhere.get(&name));
            named[place] = Type::Named(*defined.ok_or_else(|| refused!("the type {full_name} is unknown"))?);
        }
        Ok(Self { root, named })
    }

    /// The type that a name stands for.
    pub(super) fn resolve<'a>(&'a self, mut kind: &'a Type) -> &'a Type {
        while let Type::Named(place) = kind {
            kind = &self.named[*place];
        }
        kind
    }
}

#[derive(Default)]
struct Parser {
    named: Vec<Type>,
    /// The names that the present document has defined so far.
    here: HashMap<String, usize>,
    /// The first definition of each name.
    everywhere: HashMap<String, usize>,
    forward: Vec<Forward>,
}

/// The use of a name that is defined later, or in another document.
struct Forward {
    place: usize,
    name: String,
    full_name: String,
}

impl Parser {
    fn document(&mut self, text: &str) -> Result<Type> {
        self.here.clear();
        self.parse(&serde_json::from_str(text).map_err(Error::refused)?, "")
    }

    fn parse(&mut self, json: &Value, namespace: &str) -> Result<Type> {
        match json {
            Value::String(name) => Ok(primitive(name).unwrap_or_else(|| self.mention(name, namespace))),
            Value::Object(attributes) => self.complex(attributes, namespace),
            Value::Array(branches) => {
                let branches = branches.iter().map(|branch| self.parse(branch, namespace));
                let branches = branches.collect::<Result<Vec<_>, _>>()?;
                if branches.iter().any(|branch| matches!(branch, Type::Union(_))) {
                    return Err(refused!("a union holds a union"));
                }
                Ok(Type::Union(branches))
            }
            other => Err(refused!("{other} is not a type")),
        }
    }

    fn mention(&mut self, name: &str, namespace: &str) -> Type {
        let full_name = qualify(name, namespace);
        if let Some(place) = self.here.get(&full_name) {
            return Type::Named(*place);
        }
        let place = self.reserve();
        self.forward.push(Forward { place, name: name.to_owned(), full_name });
        Type::Named(place)
    }

    fn reserve(&mut self) -> usize {
        self.named.push(Type::Null);
        self.named.len() - 1
    }

    fn complex(&mut self, attributes: &Map<String, Value>, namespace: &str) -> Result<Type> {
        let kind = required(attributes, "type")?;
        Ok(match kind.as_str() {
            Some("array") => Type::Array(Box::new(self.parse(required(attributes, "items")?, namespace)?)),
            Some("map") => Type::Map(Box::new(self.parse(required(attributes, "values")?, namespace)?)),
            Some(kind @ ("record" | "error" | "enum" | "fixed")) => self.define(kind, attributes, namespace)?,
            _ => with_logical_type(self.parse(kind, namespace)?, attributes),
        })
    }

    fn define(&mut self, kind: &str, attributes: &Map<String, Value>, namespace: &str) -> Result<Type> {
        let namespace = attributes.get("namespace").and_then(Value::as_str).unwrap_or(namespace);
        let full_name = qualify(name_of(attributes)?, namespace);
        let place = self.reserve();
        self.here.insert(full_name.clone(), place);
        self.everywhere.entry(full_name.clone()).or_insert(place);
        let list =
            |name| required(attributes, name)?.as_array().ok_or_else(|| refused!("`{name}` of {full_name} is no list"));
        self.named[place] = match kind {
            "enum" => {
                let symbols = list("symbols")?.iter().map(|symbol| symbol.as_str().map(str::to_owned));
                Type::Enum(
                    symbols.collect::<Option<_>>().ok_or_else(|| refused!("a symbol of {full_name} is no string"))?,
                )
            }
            "fixed" => {
                let size =
                    attributes.get("size").and_then(number).ok_or_else(|| refused!("{full_name} has no size"))?;
                with_logical_type(Type::Fixed(size as usize), attributes)
            }
            _ => {
                let (namespace, name) = full_name.rsplit_once('.').unwrap_or(("", &full_name));
                let fields = list("fields")?.iter().map(|field| self.field(field, namespace));
                Type::Record(name.to_owned(), fields.collect::<Result<_, _>>()?)
            }
        };
        Ok(Type::Named(place))
    }

    fn field(&mut self, json: &Value, namespace: &str) -> Result<Field> {
        let attributes = json.as_object().ok_or_else(|| refused!("a field is no object"))?;
        let aliases = json["aliases"].as_array().into_iter().flatten().filter_map(Value::as_str);
        Ok(Field {
            name: name_of(attributes)?.to_owned(),
            aliases: aliases.map(str::to_owned).collect(),
            // Some writers put the attributes of the type, such as `logicalType`, on the field.
            kind: self.complex(attributes, namespace)?,
            default: attributes.get("default").cloned(),
        })
    }
}

fn required<'a>(attributes: &'a Map<String, Value>, name: &str) -> Result<&'a Value> {
    attributes.get(name).ok_or_else(|| refused!("a type or a field has no `{name}`"))
}

fn name_of(attributes: &Map<String, Value>) -> Result<&str> {
    required(attributes, "name")?.as_str().ok_or_else(|| refused!("a name is no string"))
}

fn number(json: &Value) -> Option<u64> {
    json.as_u64().or_else(|| json.as_str()?.parse().ok())
}

fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}

fn primitive(name: &str) -> Option<Type> {
    Some(match name {
        "null" => Type::Null,
        "boolean" => Type::Boolean,
        "int" => Type::Int,
        "long" => Type::Long,
        "float" => Type::Float,
        "double" => Type::Double,
        "string" => Type::String,
        "bytes" => Type::Bytes,
        _ => return None,
    })
}

/// Avro has a reader ignore a logical type that is unknown or does not fit.
fn with_logical_type(plain: Type, attributes: &Map<String, Value>) -> Type {
    let Some(logical) = attributes.get("logicalType").and_then(Value::as_str) else { return plain };
    let scale = if logical == "decimal" { attributes.get("scale").map_or(Some(0), number) } else { None };
    let precision = attributes.get("precision").and_then(number).unwrap_or(u64::MAX);
    match (&plain, scale) {
        (Type::Bytes, Some(scale)) => Type::Decimal { size: None, precision, scale },
        (Type::Fixed(size), Some(scale)) => Type::Decimal { size: Some(*size), precision, scale },
        (Type::Bytes, _) if logical == "big-decimal" => Type::Opaque,
        (Type::Fixed(16), _) if logical == "uuid" => Type::Uuid,
        (Type::String, _) if logical == "uuid" => Type::UuidText,
        (Type::Int | Type::Long, _) => time(logical).map_or(plain, Type::Time),
        _ => plain,
    }
}

fn time(logical: &str) -> Option<Time> {
    if logical == "date" {
        return Some(Time::Date);
    }
    let (kind, unit) = logical.rsplit_once('-')?;
    let nanos_each = match unit {
        "millis" => 1_000_000,
        "micros" => 1_000,
        "nanos" => 1,
        _ => return None,
    };
    match kind {
        "time" if unit != "nanos" => Some(Time::OfDay { nanos_each }),
        "timestamp" => Some(Time::Instant { nanos_each }),
        "local-timestamp" => Some(Time::Local { nanos_each }),
        _ => None,
    }
}
