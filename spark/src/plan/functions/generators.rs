//! Functions that give rows, each as an array of structs with their columns. `explode` of an array is just that array.

use datafusion::{
    arrow::datatypes::DataType,
    common::{Result, plan_err},
};

use super::{Call, Functions, Role, call};
use crate::plan::value::Value;

pub fn add(f: &mut Functions) {
    f.role = Role::Generator;
    f.sql("explode(items ARRAY)", "items");
    f.sql("explode(map MAP)", "map_entries(map)");
    f.also("explode", &["explode_outer"]);
    f.rewrite("posexplode(items ARRAY)", |of| zipped(of, &[("pos", "_places(items)"), ("col", "items")]));
    f.rewrite("posexplode(map MAP)", |of| {
        zipped(of, &[("pos", "_places(map_keys(map))"), ("key", "map_keys(map)"), ("value", "map_values(map)")])
    });
    f.also("posexplode", &["posexplode_outer"]);
    f.sql("inline(structs ARRAY)", "structs");
    f.also("inline", &["inline_outer"]);
    f.rewrite("json_tuple(json STRING, name STRING, names STRING...)", |of| {
        let field =
            |(name, place): (&Value, usize)| Ok(call("_json_field", [&of[0], name])?.named(&format!("c{place}")));
        call("array", [&call("struct", &of.arguments[1..].iter().zip(0..).map(field).collect::<Result<Vec<_>>>()?)?])
    });
    f.rewrite("stack(rows INT, first, others...)", stack);
    f.sql("range(stop BIGINT)", "range(0, stop)");
    f.rewrite("range(start BIGINT, stop BIGINT, step BIGINT = 1)", |of| {
        zipped(
            of,
            &[("id", "if(sign(stop - start) = sign(step), sequence(start, stop - bigint(sign(step)), step), array())")],
        )
    });
}

/// Each column comes with the SQL of its array.
fn zipped(of: &Call<'_>, columns: &[(&str, &str)]) -> Result<Value> {
    call("arrays_zip", &columns.iter().map(|(name, array)| Ok(of.sql(array)?.named(name))).collect::<Result<Vec<_>>>()?)
}

fn stack(of: &Call<'_>) -> Result<Value> {
    let values = &of.arguments[1..];
    let Some(count) = usize::try_from(of.literal_whole(0)?).ok().filter(|count| (1..=values.len()).contains(count))
    else {
        return plan_err!("stack needs from 1 to as many rows as it has values");
    };
    let width = values.len().div_ceil(count);
    let null = Value::null(&DataType::Null)?;
    let row = |row: usize| {
        let cell =
            |column: usize| values.get(row * width + column).unwrap_or(&null).clone().named(&format!("col{column}"));
        call("struct", &(0..width).map(cell).collect::<Vec<_>>())
    };
    call("array", &(0..count).map(row).collect::<Result<Vec<_>>>()?)
}
