//! The columns that read all of an Avro schema.

use weir_crds::columns::{Column, Kind};

use super::schema::{Field, Schema, Time, Type};
use crate::kinds::{DEEPEST, MOST_COLUMNS, decimal_of, struct_of};

struct Walk<'a> {
    schema: &'a Schema,
    /// The records that it is inside of. One that holds itself is read as JSON there.
    within: Vec<&'a [Field]>,
    columns: usize,
}

impl Schema {
    /// For a union of records, those of them all.
    pub(crate) fn columns(&self) -> Vec<Column> {
        let roots = if let Type::Union(roots) = &self.root { roots } else { std::slice::from_ref(&self.root) };
        let mut columns: Vec<Column> = Vec::new();
        for root in roots {
            if let Kind::Struct(mut more) = (Walk { schema: self, within: Vec::new(), columns: 0 }).kind(root, 0) {
                more.retain(|column| columns.iter().all(|known| known.name != column.name));
                columns.append(&mut more);
            }
        }
        columns
    }
}

impl<'a> Walk<'a> {
    fn kind(&mut self, kind: &'a Type, depth: usize) -> Kind {
        self.columns += 1;
        match self.schema.resolve(kind) {
            Type::Boolean => Kind::Boolean,
            Type::Int => Kind::Int,
            Type::Long => Kind::BigInt,
            Type::Float => Kind::Float,
            Type::Double => Kind::Double,
            Type::Bytes | Type::Opaque | Type::Fixed(_) => Kind::Binary,
            Type::Decimal { precision, scale, .. } => decimal_of(*precision, *scale),
            Type::Time(Time::Date) => Kind::Date,
            Type::Time(Time::Instant { .. } | Time::Local { .. }) => Kind::Timestamp,
            Type::Union(branches) => {
                match Vec::from_iter(branches.iter().filter(|branch| !matches!(branch, Type::Null)))[..] {
                    [only] => self.kind(only, depth),
                    _ => Kind::String,
                }
            }
            _ if depth > DEEPEST || self.columns > MOST_COLUMNS => Kind::String,
            Type::Array(item) => Kind::Array(Box::new(self.kind(item, depth + 1))),
            Type::Map(value) => Kind::Map(Box::new(Kind::String), Box::new(self.kind(value, depth + 1))),
            Type::Record(_, fields) if !self.within.iter().any(|outer| std::ptr::eq(*outer, &fields[..])) => {
                self.within.push(fields);
                let columns =
                    fields.iter().map(|field| Column::new(&field.name, self.kind(&field.kind, depth + 1))).collect();
                self.within.pop();
                struct_of(columns)
            }
            _ => Kind::String,
        }
    }
}
