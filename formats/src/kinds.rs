//! The types that weir gives to values whose schema it works out itself.

use weir_crds::columns::{Column, Kind};

/// A value that is nested deeper is read as its JSON.
pub(crate) const DEEPEST: usize = 12;
/// Types may name each other so often that their columns would have no end.
pub(crate) const MOST_COLUMNS: usize = 5_000;

/// Without a field, or with too many digits, a value can still be read as text.
pub(crate) fn struct_of(fields: Vec<Column>) -> Kind {
    if fields.is_empty() { Kind::String } else { Kind::Struct(fields) }
}

pub(crate) fn decimal_of(precision: u64, scale: u64) -> Kind {
    match (1..=38).contains(&precision) && scale <= precision {
        true => Kind::Decimal { precision: precision as u8, scale: scale as u8 },
        false => Kind::String,
    }
}

/// The type that reads the values of both, if there is one.
pub(crate) fn common(one: &Kind, other: &Kind) -> Option<Kind> {
    const WIDENING: [&[Kind]; 2] =
        [&[Kind::TinyInt, Kind::SmallInt, Kind::Int, Kind::BigInt, Kind::Double], &[Kind::Float, Kind::Double]];
    Some(match (one, other) {
        _ if one == other => one.clone(),
        (Kind::Array(one), Kind::Array(other)) => Kind::Array(Box::new(common(one, other)?)),
        (Kind::Map(key, value), Kind::Map(other_key, other_value)) => {
            Kind::Map(Box::new(common(key, other_key)?), Box::new(common(value, other_value)?))
        }
        (Kind::Struct(fields), Kind::Struct(more)) => {
            let mut fields = fields.clone();
            for field in more {
                match fields.iter_mut().find(|known| known.name == field.name) {
                    Some(known) => known.kind = common(&known.kind, &field.kind)?,
                    None => fields.push(field.clone()),
                }
            }
            Kind::Struct(fields)
        }
        (&Kind::Decimal { precision, scale }, &Kind::Decimal { precision: other, scale: other_scale }) => {
            let (whole, scale) = ((precision - scale).max(other - other_scale), scale.max(other_scale));
            (whole + scale <= 38).then_some(Kind::Decimal { precision: whole + scale, scale })?
        }
        _ => {
            let kinds = WIDENING.into_iter().find(|kinds| kinds.contains(one) && kinds.contains(other))?;
            kinds.iter().rfind(|kind| [one, other].contains(kind))?.clone()
        }
    })
}
