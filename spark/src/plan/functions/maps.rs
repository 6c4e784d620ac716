//! Functions of maps and structs. A map is worked on as the array of its entries.

use std::sync::Arc;

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray, StructArray},
        datatypes::{DataType, Int32Type},
    },
    common::{Result, plan_err},
};
use weir_crds::suggest;

use super::{Call, Functions, call, sql};
use crate::{
    plan::{
        scope::is_same,
        value::{Value, upper},
    },
    types::{self, STRING},
    values::{
        lists::{self, Lists, choose_one},
        ordered,
    },
};

pub fn add(f: &mut Functions) {
    f.rewrite("struct(first, others...)", |of| {
        let named =
            |(value, place): (&Value, usize)| value.clone().named(&value.name.clone().unwrap_or(format!("col{place}")));
        call("_struct", &of.arguments.iter().zip(1..).map(named).collect::<Vec<_>>())
    });
    f.kernel(
        "_struct(values...)",
        |values| types::structure(values.iter().map(|value| (value.column_name(), value.kind.clone()))),
        |columns, kind| Ok(Arc::new(StructArray::try_new(types::fields_of(kind), columns.to_vec(), None)?)),
    );
    f.rewrite("named_struct(name, value, others...)", |of| {
        let named = |place: usize| Ok(of[place + 1].clone().named(of.literal_text(place)?));
        call("_struct", &pairs(of)?.map(named).collect::<Result<Vec<_>>>()?)
    });
    // Its name is there for the reader of a plan, and tells the stored aggregates of two fields apart.
    f.kernel(
        "_field(x STRUCT, place INT, name STRING)",
        |values| type_of_field(&values[0].kind, &values[1]),
        |columns, _| lists::member(&columns[0], place(columns)),
    );
    f.kernel(
        "_fields(x, place INT)",
        |values| types::list(type_of_field(&types::item_of(&values[0].kind), &values[1])),
        |columns, kind| {
            let lists = Lists::of(&columns[0])?;
            lists.with_items(lists::member(&lists.items, place(columns))?, kind)
        },
    );

    f.sql("map_keys(map MAP)", "_fields(map, 0)");
    f.sql("map_values(map MAP)", "_fields(map, 1)");
    f.kernel(
        "map_entries(map MAP)",
        |values| types::list(types::item_of(&values[0].kind)),
        |columns, kind| Lists::of(&columns[0]).and_then(|lists| lists.with_items(lists.items.clone(), kind)),
    );
    f.rewrite("map_from_entries(entries ARRAY)", |of| match types::fields_of(&types::item_of(&of[0].kind)).len() {
        2 => of.sql("_map(if(size(array_compact(entries)) = size(entries), entries, NULL))"),
        _ => plan_err!("map_from_entries needs an array of structs with a key and a value, and has `{}`", of[0].text),
    });
    f.kernel("_map(entries ARRAY)", type_of_map, |columns, kind| Lists::of(&columns[0])?.into_maps(kind));
    f.sql(
        "map_from_arrays(keys ARRAY, values ARRAY)",
        "if(size(keys) <> size(values), raise_error('a map has not as many keys as values'), _map(arrays_zip(keys, values)))",
    );
    f.rewrite("map(entries...)", |of| {
        let part = |shift: usize| call("array", pairs(of)?.map(|place| &of[place + shift]));
        let keys = if of.arguments.is_empty() { part(0)?.cast(&types::list(STRING), false)? } else { part(0)? };
        sql("_map(arrays_zip(keys, values))", &[("keys", &keys), ("values", &part(1)?)])
    });
    f.rewrite("map_concat(first MAP, others MAP...)", |of| {
        let entries = of.arguments.iter().map(|map| call("map_entries", [map])).collect::<Result<Vec<_>>>()?;
        call("_map", [&call("_concat", &entries)?])
    });
    f.sql(
        "str_to_map(text STRING, between_pairs STRING = ',', within_pairs STRING = ':')",
        "_map(transform(transform(split(text, between_pairs), pair -> split(pair, within_pairs, 2)), pair -> struct(pair[0], get(pair, 1))))",
    );
    f.sql("map_contains_key(map MAP<T>, key T)", "array_contains(map_keys(map), key)");
    f.kernel("_subscript(map MAP<T>, key T)", |values| types::entry_of(&values[0].kind)[1].clone(), value_of_key);
    f.sql("element_at(map MAP, key)", "_subscript(map, key)");
    f.sql("try_element_at(map MAP, key)", "_subscript(map, key)");
}

/// The place of the first of each two arguments.
fn pairs(of: &Call<'_>) -> Result<impl Iterator<Item = usize>> {
    if !of.arguments.len().is_multiple_of(2) {
        return plan_err!("{} needs a value after each name or key", of.name());
    }
    Ok((0..of.arguments.len()).step_by(2))
}

fn place(columns: &[ArrayRef]) -> usize {
    columns[1].as_primitive::<Int32Type>().value(0) as usize
}

fn type_of_field(kind: &DataType, place: &Value) -> DataType {
    types::fields_of(kind)[place.as_whole().unwrap_or_default() as usize].data_type().clone()
}

fn type_of_map(entries: &[Value]) -> DataType {
    let [key, value] = types::entry_of(&entries[0].kind);
    types::map(key, value)
}

fn value_of_key(columns: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let Lists { items, rows } = Lists::of(&columns[0])?;
    let (keys, wanted) = (ordered::encode(&lists::member(&items, 0)?)?, ordered::encode(&columns[1])?);
    let find = |row: usize| rows[row].clone()?.find(|place| keys.value(*place) == wanted.value(row));
    choose_one(&lists::member(&items, 1)?, columns[0].len(), |row| Ok(find(row)))
}

/// `value.name`: of a struct, of each struct in an array, or a map's value.
pub fn field(value: &Value, name: &str) -> Result<Value> {
    let (function, fields) = match &value.kind {
        DataType::Map(..) => return Ok(call("_subscript", [value, &Value::constant(name)])?.named(name)),
        DataType::Struct(fields) => ("_field", fields.clone()),
        kind if let DataType::Struct(fields) = types::item_of(kind) => ("_fields", fields),
        kind => return plan_err!("`{}` is {}, and has no field `{name}`", value.text, upper(kind)),
    };
    let places: Vec<i32> =
        fields.iter().zip(0..).filter(|(field, _)| is_same(field.name(), name)).map(|(_, place)| place).collect();
    let [place] = places[..] else {
        let hint = if places.is_empty() {
            suggest(name, fields.iter().map(|field| field.name().as_str()))
        } else {
            "it has several".to_owned()
        };
        return plan_err!("`{}` has no one field `{name}`; {hint}", value.text);
    };
    let arguments = [value.clone(), Value::constant(place), Value::constant(fields[place as usize].name().as_str())];
    let field = call(function, &arguments[..if function == "_field" { 3 } else { 2 }])?;
    Ok(Value { text: format!("{}.{name}", value.text), ..field.named(name) })
}

/// What `value.*` gives.
pub fn members(value: &Value) -> Result<Vec<Value>> {
    let DataType::Struct(fields) = &value.kind else {
        return plan_err!("`{}` is {}, and has no fields", value.text, upper(&value.kind));
    };
    let member = |(field, place): (&datafusion::arrow::datatypes::FieldRef, i32)| {
        Ok(call("_field", [value, &Value::constant(place), &Value::constant(field.name().as_str())])?
            .named(field.name()))
    };
    fields.iter().zip(0..).map(member).collect()
}
