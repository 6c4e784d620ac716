//! Which edits leave a step's stored rows readable.

use datafusion::arrow::datatypes::Schema;
use weir_checkpoint::commit::Shape;
use weir_formats::types::sql_type;
use weir_protocol::{Result, refused};

const WIDENINGS: [&[&str]; 2] = [&["TINYINT", "SMALLINT", "INT", "BIGINT"], &["FLOAT", "DOUBLE"]];

pub fn of(schema: &Schema, key: Vec<String>) -> Shape {
    Shape {
        key,
        columns: schema.fields().iter().map(|field| (field.name().clone(), sql_type(field.data_type()))).collect(),
    }
}

/// The shape to store from now on. Where rows `may_lack` a column it reads as null; in an aggregate that would be wrong.
pub fn evolve(stored: &Shape, wanted: &Shape, may_lack: bool) -> Result<Shape> {
    if stored.key != wanted.key {
        return Err(refused!("its key was ({}) and is now ({})", stored.key.join(", "), wanted.key.join(", ")));
    }
    for (name, new) in &wanted.columns {
        match stored.columns.get(name) {
            Some(old) if old != new && !widens(old, new) => {
                return Err(refused!("`{name}` was {old} and is now {new}"));
            }
            None if !may_lack => return Err(refused!("`{name}` was not stored")),
            _ => {}
        }
    }
    // Old files still hold a column that was dropped, so its type is remembered in case its name comes back.
    let mut columns = if may_lack { stored.columns.clone() } else { Default::default() };
    columns.extend(wanted.columns.clone());
    Ok(Shape { key: wanted.key.clone(), columns })
}

fn widens(old: &str, new: &str) -> bool {
    WIDENINGS.iter().any(|types| types.iter().skip_while(|name| **name != old).any(|name| *name == new))
}
