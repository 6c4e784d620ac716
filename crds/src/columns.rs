//! Reads a `schema` string: SQL columns as Spark's DDL strings give them.

use std::fmt;

use crate::suggest;

const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    /// Declared `NOT NULL`.
    pub required: bool,
}

impl Column {
    pub fn new(name: &str, kind: Kind) -> Self {
        Self { name: name.to_owned(), kind, required: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    String,
    Binary,
    Date,
    Timestamp,
    Array(Box<Kind>),
    Struct(Vec<Column>),
    /// Keys and values.
    Map(Box<Kind>, Box<Kind>),
}

/// A column that holds a part of the message other than its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessagePart {
    Key,
    Timestamp,
    Topic,
    Partition,
    Offset,
    Id,
    Headers,
}

impl MessagePart {
    pub fn named(column: &str) -> Option<Self> {
        Some(match column {
            "_key" => Self::Key,
            "_timestamp" => Self::Timestamp,
            "_topic" => Self::Topic,
            "_partition" => Self::Partition,
            "_offset" => Self::Offset,
            "_id" => Self::Id,
            "_headers" => Self::Headers,
            _ => return None,
        })
    }

    /// Fails with the types that the part may have.
    pub fn accepts(self, kind: &Kind) -> Result<(), &'static str> {
        let bytes = |kind: &Kind| matches!(kind, Kind::String | Kind::Binary);
        let (fits, expected) = match self {
            Self::Key => (bytes(kind), "STRING or BINARY"),
            Self::Timestamp => (*kind == Kind::Timestamp, "TIMESTAMP"),
            Self::Topic | Self::Id => (*kind == Kind::String, "STRING"),
            Self::Partition => (matches!(kind, Kind::Int | Kind::BigInt), "INT or BIGINT"),
            Self::Offset => (*kind == Kind::BigInt, "BIGINT"),
            Self::Headers => (
                matches!(kind, Kind::Map(key, value) if **key == Kind::String && bytes(value)),
                "MAP<STRING, STRING> or MAP<STRING, BINARY>",
            ),
        };
        if fits { Ok(()) } else { Err(expected) }
    }
}

const SIMPLE_TYPES: [(&str, Kind); 19] = [
    ("BOOLEAN", Kind::Boolean),
    ("TINYINT", Kind::TinyInt),
    ("BYTE", Kind::TinyInt),
    ("SMALLINT", Kind::SmallInt),
    ("SHORT", Kind::SmallInt),
    ("INT", Kind::Int),
    ("INTEGER", Kind::Int),
    ("BIGINT", Kind::BigInt),
    ("LONG", Kind::BigInt),
    ("FLOAT", Kind::Float),
    ("REAL", Kind::Float),
    ("DOUBLE", Kind::Double),
    ("STRING", Kind::String),
    ("TEXT", Kind::String),
    ("BINARY", Kind::Binary),
    ("DATE", Kind::Date),
    ("TIMESTAMP", Kind::Timestamp),
    ("TIMESTAMP_LTZ", Kind::Timestamp),
    ("TIMESTAMP_NTZ", Kind::Timestamp),
];

pub fn parse(schema: &str) -> Result<Vec<Column>, String> {
    let mut parser = Parser { rest: schema };
    let columns = parser.columns(0).map_err(|error| error.to_string())?;
    if parser.rest.trim().is_empty() { Ok(columns) } else { Err(parser.expected("a comma").to_string()) }
}

/// As [`parse`] reads it.
impl fmt::Display for Column {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_') {
            true => write!(f, "{}", self.name)?,
            false => write!(f, "`{}`", self.name.replace('`', "``"))?,
        }
        write!(f, " {}{}", self.kind, if self.required { " NOT NULL" } else { "" })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "DECIMAL({precision},{scale})"),
            Self::Array(item) => write!(f, "ARRAY<{item}>"),
            Self::Map(key, value) => write!(f, "MAP<{key}, {value}>"),
            Self::Struct(fields) => {
                write!(f, "STRUCT<{}>", fields.iter().map(Column::to_string).collect::<Vec<_>>().join(", "))
            }
            simple => f.write_str(SIMPLE_TYPES.iter().find(|(_, kind)| kind == simple).map_or("", |(name, _)| name)),
        }
    }
}

#[derive(Debug)]
enum SchemaError {
    /// With the text at which it was expected.
    Expected {
        what: String,
        found: String,
    },
    DuplicateColumn(String),
    TooDeep,
    BadDecimal,
    NestedMapKey,
    UnknownType(String),
    InColumn(String, Box<Self>),
}

impl fmt::Display for SchemaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expected { what, found } if found.is_empty() => write!(f, "expected {what} at the end"),
            Self::Expected { what, found } => {
                write!(f, "expected {what} at `{found}`; put a name with odd characters in backticks")
            }
            Self::DuplicateColumn(name) => write!(f, "the column `{name}` appears twice; rename or remove one"),
            Self::TooDeep => write!(f, "types nest more than {MAX_DEPTH} deep; read the inner part as STRING"),
            Self::BadDecimal => {
                f.write_str("write DECIMAL(precision, scale), with a precision of 1 to 38 and no greater scale")
            }
            Self::NestedMapKey => f.write_str("a MAP's key must be a simple type, such as STRING"),
            Self::UnknownType(word) => {
                let names = SIMPLE_TYPES.iter().map(|(name, _)| *name).chain(["DECIMAL", "ARRAY", "STRUCT", "MAP"]);
                write!(f, "unknown type `{word}`; {}", suggest(word, names))
            }
            Self::InColumn(name, error) => write!(f, "column `{name}`: {error}"),
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn columns(&mut self, depth: usize) -> Result<Vec<Column>, SchemaError> {
        let mut columns: Vec<Column> = Vec::new();
        loop {
            let name = self.quoted('`').or_else(|| self.quoted('"')).or_else(|| self.word().map(str::to_owned));
            let name = name.filter(|name| !name.is_empty()).ok_or_else(|| self.expected("a column name"))?;
            if columns.iter().any(|column| column.name == name) {
                return Err(SchemaError::DuplicateColumn(name));
            }
            self.symbol(':');
            let kind = self.kind(depth).map_err(|error| SchemaError::InColumn(name.clone(), Box::new(error)))?;
            let required = self.keyword("NOT");
            if required && !self.keyword("NULL") {
                return Err(self.expected("NULL"));
            }
            if self.keyword("COMMENT") && self.quoted('\'').is_none() {
                return Err(self.expected("a comment in single quotes"));
            }
            columns.push(Column { name, kind, required });
            if !self.symbol(',') {
                return Ok(columns);
            }
        }
    }

    fn kind(&mut self, depth: usize) -> Result<Kind, SchemaError> {
        if depth >= MAX_DEPTH {
            return Err(SchemaError::TooDeep);
        }
        let word = self.word().ok_or_else(|| self.expected("a type"))?.to_ascii_uppercase();
        if let Some((_, kind)) = SIMPLE_TYPES.iter().find(|(name, _)| *name == word) {
            return Ok(kind.clone());
        }
        match word.as_str() {
            "VARCHAR" | "CHAR" => self.numbers().map(|_| Kind::String),
            "DECIMAL" | "DEC" | "NUMERIC" => match self.numbers()?[..] {
                [] => Ok(Kind::Decimal { precision: 10, scale: 0 }),
                [precision @ 1..=38] => Ok(Kind::Decimal { precision: precision as u8, scale: 0 }),
                [precision @ 1..=38, scale] if scale <= precision => {
                    Ok(Kind::Decimal { precision: precision as u8, scale: scale as u8 })
                }
                _ => Err(SchemaError::BadDecimal),
            },
            "ARRAY" => self.bracketed(|parser| Ok(Kind::Array(Box::new(parser.kind(depth + 1)?)))),
            "STRUCT" => self.bracketed(|parser| Ok(Kind::Struct(parser.columns(depth + 1)?))),
            "MAP" => self.bracketed(|parser| {
                let key = parser.kind(depth + 1)?;
                if matches!(key, Kind::Array(_) | Kind::Struct(_) | Kind::Map(..)) {
                    return Err(SchemaError::NestedMapKey);
                }
                parser.require(',')?;
                Ok(Kind::Map(Box::new(key), Box::new(parser.kind(depth + 1)?)))
            }),
            _ => Err(SchemaError::UnknownType(word)),
        }
    }

    fn bracketed(&mut self, inner: impl FnOnce(&mut Self) -> Result<Kind, SchemaError>) -> Result<Kind, SchemaError> {
        self.require('<')?;
        let kind = inner(self)?;
        self.require('>').map(|()| kind)
    }

    fn numbers(&mut self) -> Result<Vec<u32>, SchemaError> {
        let mut numbers = Vec::new();
        if self.symbol('(') {
            while numbers.is_empty() || self.symbol(',') {
                let number = self.word().and_then(|word| word.parse().ok());
                numbers.push(number.ok_or_else(|| self.expected("a number"))?);
            }
            self.require(')')?;
        }
        Ok(numbers)
    }

    fn word(&mut self) -> Option<&'a str> {
        let rest = self.rest.trim_start();
        let end = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        self.rest = &rest[end..];
        (end > 0).then(|| &rest[..end])
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        let before = self.rest;
        let found = self.word().is_some_and(|word| word.eq_ignore_ascii_case(keyword));
        if !found {
            self.rest = before;
        }
        found
    }

    /// A doubled quote stands for itself.
    fn quoted(&mut self, quote: char) -> Option<String> {
        let mut rest = self.rest.trim_start().strip_prefix(quote)?;
        let mut text = String::new();
        loop {
            let (part, after) = rest.split_once(quote)?;
            text.push_str(part);
            let Some(more) = after.strip_prefix(quote) else {
                self.rest = after;
                return Some(text);
            };
            text.push(quote);
            rest = more;
        }
    }

    fn symbol(&mut self, symbol: char) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn require(&mut self, symbol: char) -> Result<(), SchemaError> {
        if self.symbol(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    fn expected(&self, what: &str) -> SchemaError {
        SchemaError::Expected { what: what.to_owned(), found: self.rest.trim().chars().take(24).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_nested_types_and_quoted_names() {
        let columns = parse(
            "userId bigint NOT NULL COMMENT 'it''s', `a b` ARRAY<STRUCT<x: INT, y DECIMAL(5,2)>>,\n m MAP<STRING,BINARY>",
        );
        let point = vec![Column::new("x", Kind::Int), Column::new("y", Kind::Decimal { precision: 5, scale: 2 })];
        let expected = vec![
            Column { required: true, ..Column::new("userId", Kind::BigInt) },
            Column::new("a b", Kind::Array(Box::new(Kind::Struct(point)))),
            Column::new("m", Kind::Map(Box::new(Kind::String), Box::new(Kind::Binary))),
        ];
        assert_eq!(columns, Ok(expected));
    }

    #[test]
    fn mistakes_are_named() {
        for (schema, expected) in [
            ("a STRNG", "column `a`: unknown type `STRNG`; did you mean `STRING`?"),
            ("a INT b INT", "expected a comma at `b INT`"),
            ("a INT, a INT", "appears twice"),
            ("a ARRAY<INT", "expected `>` at the end"),
            ("a DECIMAL(39,0)", "precision of 1 to 38"),
            ("", "expected a column name"),
            (&format!("a {}", "ARRAY<".repeat(10_000)), "nest more than"),
        ] {
            let error = parse(schema).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn scrambled_schemas_give_columns_or_a_message() {
        let pieces = ["a", " ", "é", "INT", "MAP", "STRUCT", "<", ">", ",", "(", ")", "`", "'", ":", "9", "DECIMAL"];
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let schema: String = (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert!(parse(&schema).map_or_else(|error| !error.is_empty(), |columns| !columns.is_empty()));
        }
    }
}
