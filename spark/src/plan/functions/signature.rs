//! What a function takes, as in `lpad(text STRING, length INT, pad STRING = ' ')`.

use std::fmt;

use datafusion::{arrow::datatypes::DataType, common::Result};

use super::sql;
use crate::{
    plan::value::{Value, common_type, upper},
    types::{self, CALENDAR, DAY_TIME, DOUBLE, INT, STRING, YEAR_MONTH},
};

#[derive(Clone, Debug)]
pub enum Class {
    Any,
    Of(DataType),
    Numeric,
    Integral,
    Decimal,
    Array,
    Map,
    Struct,
    /// `T`, `ARRAY<T>` and `MAP<T>`: all of a call's `T`s become one type. That of a map is its keys'.
    Common,
    ArrayOfCommon,
    MapByCommon,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub class: Class,
    /// As SQL.
    default: Option<&'static str>,
    /// For a literal.
    pub check: Option<fn(&str) -> Result<()>>,
}

#[derive(Clone, Debug)]
pub struct Signature {
    pub name: &'static str,
    pub parameters: Vec<Parameter>,
    /// The last parameter may come any number of times, or not at all. It is written with `...`.
    pub repeats: bool,
}

impl Class {
    fn parse(word: &str) -> Self {
        match word {
            "" => Self::Any,
            "NUMERIC" => Self::Numeric,
            "INTEGRAL" => Self::Integral,
            "DECIMAL" => Self::Decimal,
            "ARRAY" => Self::Array,
            "MAP" => Self::Map,
            "STRUCT" => Self::Struct,
            "T" => Self::Common,
            "ARRAY<T>" => Self::ArrayOfCommon,
            "MAP<T>" => Self::MapByCommon,
            "DAY_TIME" => Self::Of(DAY_TIME),
            "YEAR_MONTH" => Self::Of(YEAR_MONTH),
            "CALENDAR" => Self::Of(CALENDAR),
            _ => Self::Of(types::parse(word).expect("a signature has an unknown type")),
        }
    }

    /// The type that a value of this one is passed in.
    fn takes(&self, kind: &DataType) -> Option<DataType> {
        use DataType as T;
        Some(match (self, kind) {
            (Self::Of(own), _) if types::passes_for(kind, own) => own.clone(),
            (Self::Numeric, T::Null | T::Utf8) => DOUBLE,
            (Self::Integral, T::Null) => INT,
            (Self::Array | Self::ArrayOfCommon, T::Null) => types::list(T::Null),
            (Self::Map | Self::MapByCommon, T::Null) => types::map(STRING, T::Null),
            (Self::Any | Self::Common, _)
            | (Self::Decimal, T::Decimal128(..))
            | (Self::Array | Self::ArrayOfCommon, T::List(_))
            | (Self::Map | Self::MapByCommon, T::Map(..))
            | (Self::Struct, T::Struct(_)) => kind.clone(),
            (Self::Numeric, _) if kind.is_numeric() => kind.clone(),
            (Self::Integral, _) if kind.is_integer() => kind.clone(),
            _ => return None,
        })
    }

    fn word(&self) -> String {
        match self {
            Self::Of(DAY_TIME) => "INTERVAL DAY TO SECOND".to_owned(),
            Self::Of(YEAR_MONTH) => "INTERVAL YEAR TO MONTH".to_owned(),
            Self::Of(kind) => upper(kind),
            Self::Any | Self::Common => String::new(),
            Self::ArrayOfCommon => "ARRAY".to_owned(),
            Self::MapByCommon => "MAP".to_owned(),
            other => format!("{other:?}").to_uppercase(),
        }
    }
}

impl Signature {
    pub fn parse(written: &'static str) -> Self {
        let (name, list) =
            written.strip_suffix(')').and_then(|rest| rest.split_once('(')).expect("a signature has no brackets");
        let parameter = |written: &'static str| {
            let (typed, default) =
                written.split_once(" = ").map_or((written, None), |(typed, default)| (typed, Some(default)));
            let (name, class) = typed.split_once(' ').unwrap_or((typed, ""));
            Parameter { name, class: Class::parse(class), default, check: None }
        };
        let parameters =
            list.trim_end_matches("...").split(", ").filter(|written| !written.is_empty()).map(parameter).collect();
        Self { name, parameters, repeats: list.ends_with("...") }
    }

    fn each(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().chain(self.parameters.last().filter(|_| self.repeats).into_iter().cycle())
    }

    /// How many of the arguments it would cast. `None` if it cannot take them.
    pub fn casts_for(&self, arguments: &[Value]) -> Option<usize> {
        let fewest =
            self.parameters.iter().filter(|parameter| parameter.default.is_none()).count() - usize::from(self.repeats);
        if arguments.len() < fewest || arguments.len() > self.parameters.len() && !self.repeats {
            return None;
        }
        self.each()
            .zip(arguments)
            .map(|(parameter, value)| Some(usize::from(parameter.class.takes(&value.kind)? != value.kind)))
            .sum()
    }

    /// Adds the defaults and the casts.
    pub fn bind(&self, mut arguments: Vec<Value>) -> Result<Vec<Value>> {
        for default in self.parameters.iter().skip(arguments.len()).filter_map(|parameter| parameter.default) {
            arguments.push(sql(default, &[])?);
        }
        let shared = |(parameter, value): (&Parameter, &Value)| match parameter.class {
            Class::Common => value.kind.clone(),
            Class::ArrayOfCommon => types::item_of(&value.kind),
            Class::MapByCommon => types::entry_of(&value.kind)[0].clone(),
            _ => DataType::Null,
        };
        let common = common_type(
            &self.each().zip(&arguments).map(shared).collect::<Vec<_>>(),
            &format!("`{}`", self.name.trim_start_matches('_')),
        )?;
        let bound = |(parameter, value): (&Parameter, &Value)| {
            let kind = match &parameter.class {
                Class::Common => common.clone(),
                Class::ArrayOfCommon => types::list(common.clone()),
                Class::MapByCommon => types::map(common.clone(), types::entry_of(&value.kind)[1].clone()),
                class => class.takes(&value.kind).unwrap_or(value.kind.clone()),
            };
            let value = value.cast(&kind, false)?;
            parameter.check.zip(value.as_text()).map_or(Ok(()), |(check, text)| check(text)).map(|()| value)
        };
        self.each().zip(&arguments).map(bound).collect()
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parameter = |Parameter { name, class, default, .. }: &Parameter| {
            let default = default.map(|default| format!(" = {default}")).unwrap_or_default();
            format!("{}{default}", format!("{name} {}", class.word()).trim_end())
        };
        let list: Vec<String> = self.parameters.iter().map(parameter).collect();
        write!(f, "{}({}{})", self.name, list.join(", "), if self.repeats { "…" } else { "" })
    }
}
