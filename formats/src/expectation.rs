//! Says what a column takes, for the message about a value that does not fit.

use weir_crds::columns::Kind;

pub(crate) fn expectation(kind: &Kind) -> String {
    match kind {
        Kind::Boolean => "true or false".into(),
        Kind::TinyInt => "a whole number that fits TINYINT".into(),
        Kind::SmallInt => "a whole number that fits SMALLINT".into(),
        Kind::Int => "a whole number that fits INT".into(),
        Kind::BigInt => "a whole number that fits BIGINT".into(),
        Kind::Float => "a number that fits FLOAT".into(),
        Kind::Double => "a number that fits DOUBLE".into(),
        Kind::Decimal { precision, scale } => format!("a number that fits DECIMAL({precision},{scale})"),
        Kind::String => "a string".into(),
        Kind::Binary => "base64".into(),
        Kind::Date => "a date such as 2026-01-31".into(),
        Kind::Timestamp => "a time such as 2026-01-31T09:00:00Z".into(),
        Kind::Array(_) => "an array".into(),
        Kind::Struct(_) | Kind::Map(..) => "an object".into(),
    }
}
