//! Functions of arrays.

use std::{collections::HashSet, sync::Arc};

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int32Array, Int64Array, StructArray},
        compute::concat,
        datatypes::{DataType, Int32Type},
    },
    common::{Result, ScalarValue, exec_err, plan_err},
};

use super::{
    Call, Functions, call,
    rows::{Items, row},
    type_of_first,
};
use crate::{
    plan::value::{Value, common_type},
    types::{self, BIGINT, BOOLEAN, INT},
    values::{
        check_size,
        lists::{Lists, Row, choose, choose_one},
        ordered,
    },
};

pub fn add(f: &mut Functions) {
    f.sql("_array(items ARRAY)", "items");
    f.rewrite("array()", |_| {
        Ok(Value::constant(ScalarValue::List(ScalarValue::new_list_nullable(&[], &DataType::Null))))
    });
    f.kernel(
        "array(items T...)",
        |items| types::list(items[0].kind.clone()),
        |columns, _| {
            let rows = columns[0].len();
            let items = concat(&columns.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
            choose(&items, rows, |row| Ok(Some((row..items.len()).step_by(rows))))
        },
    );
    f.kernel(
        "array_repeat(item, count INT)",
        |values| types::list(values[0].kind.clone()),
        |columns, _| {
            let count = |row| whole(&columns[1], row).map(|count| check_size(count.max(0) as usize)).transpose();
            choose(&columns[0], columns[0].len(), |row| Ok(count(row)?.map(|count| std::iter::repeat_n(row, count))))
        },
    );
    f.kernel(
        "size(items ARRAY)",
        |_| INT,
        |columns, _| {
            Ok(Arc::new(
                Lists::of(&columns[0])?.rows.into_iter().map(|row| Some(row?.len() as i32)).collect::<Int32Array>(),
            ))
        },
    );
    f.also("size", &["array_size"]);
    f.sql("size(map MAP)", "size(map_entries(map))");
    f.also("size", &["cardinality"]);
    f.sql("_places(items ARRAY)", "slice(sequence(0, size(items)), 1, size(items))");
    add_items(f);
    add_parts(f);
    add_searches(f);
    add_sequences(f);
}

fn whole(column: &ArrayRef, row: usize) -> Option<i32> {
    column.is_valid(row).then(|| column.as_primitive::<Int32Type>().value(row))
}

fn type_of_item(values: &[Value]) -> DataType {
    types::item_of(&values[0].kind)
}

/// The index of a place that counts from 1, or from the end if it is negative. `None` if there is no such item.
pub fn from_one(place: i32, count: usize) -> Result<Option<usize>> {
    match place {
        0 => exec_err!("a place is 0, and the first is 1; add 1 to it"),
        1.. => Ok(Some(place as usize - 1).filter(|index| *index < count)),
        _ => Ok(count.checked_sub(place.unsigned_abs() as usize)),
    }
}

fn add_items(f: &mut Functions) {
    fn item(columns: &[ArrayRef], is_from_one: bool, is_try: bool) -> Result<ArrayRef> {
        let Lists { items, rows } = Lists::of(&columns[0])?;
        choose_one(&items, rows.len(), |row| {
            let Some((own, place)) = rows[row].clone().zip(whole(&columns[1], row)) else { return Ok(None) };
            let index = if is_from_one {
                from_one(place, own.len())?
            } else {
                usize::try_from(place).ok().filter(|index| *index < own.len())
            };
            if index.is_none() && !is_try {
                return exec_err!(
                    "an array of {} items has none at {place}; use get or try_element_at to get a null",
                    own.len()
                );
            }
            Ok(index.map(|index| own.start + index))
        })
    }
    f.kernel("_subscript(items ARRAY, index INT)", type_of_item, |columns, _| item(columns, false, false));
    f.kernel("get(items ARRAY, index INT)", type_of_item, |columns, _| item(columns, false, true));
    f.kernel("element_at(items ARRAY, place INT)", type_of_item, |columns, _| item(columns, true, false));
    f.kernel("try_element_at(items ARRAY, place INT)", type_of_item, |columns, _| item(columns, true, true));
    f.sql("array_min(items ARRAY)", "get(array_sort(items), 0)");
    f.sql("array_max(items ARRAY)", "get(sort_array(items, false), 0)");
    f.by_row(
        "_join(items, separator, for_null)",
        row!(|items: Vec<Option<&str>>, separator: &str, for_null: Option<&str>| {
            check_size(items.len() * separator.len())?;
            items.into_iter().filter_map(|item| item.or(for_null)).collect::<Vec<_>>().join(separator)
        }),
    );
    f.sql("array_join(items ARRAY<STRING>, separator STRING)", "_join(items, separator, NULL)");
    f.sql(
        "array_join(items ARRAY<STRING>, separator STRING, for_null STRING)",
        "if(for_null IS NULL, NULL, _join(items, separator, for_null))",
    );
}

fn add_parts(f: &mut Functions) {
    f.kernel("_concat(arrays ARRAY<T>...)", type_of_first, |columns, _| {
        let (items, all) = Lists::pooled(columns)?;
        choose(&items, columns[0].len(), |row| {
            Ok(all
                .iter()
                .map(|rows| rows[row].clone())
                .collect::<Option<Vec<_>>>()
                .map(|parts| parts.into_iter().flatten()))
        })
    });
    f.sql("array_append(items ARRAY<T>, item T)", "concat(items, array(item))");
    f.sql("array_prepend(items ARRAY<T>, item T)", "concat(array(item), items)");
    f.rewrite("flatten(arrays ARRAY)", |of| match types::item_of(&of[0].kind) {
        DataType::List(_) => call("_flatten", [&of[0]]),
        _ => plan_err!("flatten needs an array of arrays, and has `{}`", of[0].text),
    });
    f.kernel("_flatten(arrays)", type_of_item, |columns, _| {
        let outer = Lists::of(&columns[0])?;
        let inner = Lists::of(&outer.items)?;
        let parts = |row: usize| inner.rows[outer.rows[row].clone()?].iter().cloned().collect::<Option<Vec<_>>>();
        choose(&inner.items, outer.rows.len(), |row| Ok(parts(row).map(|parts| parts.into_iter().flatten())))
    });
    f.kernel("slice(items ARRAY, start INT, length INT)", type_of_first, |columns, _| {
        let Lists { items, rows } = Lists::of(&columns[0])?;
        choose(&items, rows.len(), |row| {
            let Some(((own, start), length)) =
                rows[row].clone().zip(whole(&columns[1], row)).zip(whole(&columns[2], row))
            else {
                return Ok(None);
            };
            let Ok(length) = usize::try_from(length) else {
                return exec_err!("a slice has the length {length}; use greatest(length, 0)");
            };
            Ok(Some(own.clone().skip(from_one(start, own.len())?.unwrap_or(own.len())).take(length)))
        })
    });
    f.kernel("reverse(items ARRAY)", type_of_first, |columns, _| reordered(&columns[0], |places| places.reverse()));
    f.kernel("shuffle(items ARRAY)", type_of_first, |columns, _| {
        reordered(&columns[0], |places| fastrand::shuffle(places))
    });
    f.kernel("_keep(items ARRAY, tests ARRAY<BOOLEAN>)", type_of_first, |columns, _| {
        let (Lists { items, rows }, tests) = (Lists::of(&columns[0])?, Lists::of(&columns[1])?);
        let is_kept = |place: &usize| {
            *place < tests.items.len() && tests.items.is_valid(*place) && tests.items.as_boolean().value(*place)
        };
        choose(&items, rows.len(), |row| Ok(rows[row].clone().map(|own| own.filter(is_kept))))
    });
    f.kernel("array_compact(items ARRAY)", type_of_first, |columns, _| {
        let Lists { items, rows } = Lists::of(&columns[0])?;
        let nulls = items.logical_nulls();
        choose(&items, rows.len(), |row| {
            Ok(rows[row]
                .clone()
                .map(|own| own.filter(|place| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*place)))))
        })
    });
    f.sql("array_insert(items ARRAY<T>, place INT, item T)", "_insert(items, array(item), place)");
    f.kernel("_insert(items, one, place)", type_of_first, insert);
    f.rewrite("arrays_zip(first ARRAY, others ARRAY...)", |of| {
        let named =
            |(value, place): (&Value, usize)| value.clone().named(value.name.as_ref().unwrap_or(&place.to_string()));
        call("_zip", &of.arguments.iter().zip(0..).map(named).collect::<Vec<_>>())
    });
    f.kernel(
        "_zip(arrays...)",
        |arrays| {
            types::list(types::structure(arrays.iter().map(|array| (array.column_name(), types::item_of(&array.kind)))))
        },
        zip,
    );
}

fn reordered(lists: &ArrayRef, reorder: impl Fn(&mut Vec<usize>)) -> Result<ArrayRef> {
    let Lists { items, rows } = Lists::of(lists)?;
    choose(&items, rows.len(), |row| {
        let mut places: Option<Vec<usize>> = rows[row].clone().map(Iterator::collect);
        places.iter_mut().for_each(&reorder);
        Ok(places)
    })
}

/// A place beyond either end has nulls fill the gap.
fn insert(columns: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
    let (items, all) = Lists::pooled(&columns[..2])?;
    choose(&items, columns[0].len(), |row| {
        let Some((own, place)) = all[0][row].clone().zip(whole(&columns[2], row)) else { return Ok(None) };
        let mut places: Vec<Option<usize>> = own.map(Some).collect();
        let gap = check_size((place.unsigned_abs() as usize).saturating_sub(places.len() + 1))?;
        let end = if place < 0 { 0 } else { places.len() };
        places.splice(end..end, std::iter::repeat_n(None, gap));
        places.insert(from_one(place, places.len() + 1)?.unwrap_or(0), all[1][row].clone().map(|one| one.start));
        Ok(Some(places))
    })
}

fn zip(columns: &[ArrayRef], kind: &DataType) -> Result<ArrayRef> {
    let all = columns.iter().map(Lists::of).collect::<Result<Vec<_>>>()?;
    let longest =
        |row: usize| all.iter().try_fold(0, |longest, lists| Some(longest.max(lists.rows[row].as_ref()?.len())));
    let padded = |Lists { items, rows }: &Lists| {
        let places = |row: usize| Some(rows[row].clone()?.map(Some).chain(std::iter::repeat(None)).take(longest(row)?));
        Lists::of(&choose(items, rows.len(), |row| Ok(places(row)))?)
    };
    let padded = all.iter().map(padded).collect::<Result<Vec<_>>>()?;
    let parts = padded.iter().map(|lists| lists.items.clone()).collect();
    padded[0].with_items(Arc::new(StructArray::try_new(types::fields_of(&types::item_of(kind)), parts, None)?), kind)
}

/// Two columns of arrays, whose items can be compared.
struct Pairs {
    items: ArrayRef,
    bytes: BinaryArray,
    rows: Vec<Vec<Row>>,
}

/// As [`ordered`] has it.
const NULL: &[u8] = &[0];

impl Pairs {
    fn of(columns: &[ArrayRef]) -> Result<Self> {
        let (items, rows) = Lists::pooled(columns)?;
        Ok(Self { bytes: ordered::encode(&items)?, items, rows })
    }

    /// `None` where either is null.
    fn each(&self) -> impl Iterator<Item = Option<[Vec<&[u8]>; 2]>> {
        let values = |row: &Row| Some(row.clone()?.map(|place| self.bytes.value(place)).collect());
        self.rows[0].iter().zip(&self.rows[1]).map(move |(a, b)| Some([values(a)?, values(b)?]))
    }

    /// The first's items that are in the second, or those that are not.
    fn filtered(&self, is_in_second: bool) -> Result<ArrayRef> {
        choose(&self.items, self.rows[0].len(), |row| {
            Ok(self.rows[0][row].clone().zip(self.rows[1][row].clone()).map(|(own, other)| {
                let other: HashSet<&[u8]> = other.map(|place| self.bytes.value(place)).collect();
                own.filter(move |place| other.contains(self.bytes.value(*place)) == is_in_second)
            }))
        })
    }
}

fn add_searches(f: &mut Functions) {
    f.kernel(
        "arrays_overlap(a ARRAY<T>, b ARRAY<T>)",
        |_| BOOLEAN,
        |columns, _| {
            let overlap = |[a, b]: [Vec<&[u8]>; 2]| {
                let is_shared = b.iter().any(|item| *item != NULL && a.contains(item));
                (is_shared || a.is_empty() || b.is_empty() || !a.contains(&NULL) && !b.contains(&NULL))
                    .then_some(is_shared)
            };
            Ok(Arc::new(Pairs::of(columns)?.each().map(|pair| overlap(pair?)).collect::<BooleanArray>()))
        },
    );
    f.sql("array_contains(items ARRAY<T>, item T)", "if(item IS NULL, NULL, arrays_overlap(items, array(item)))");
    f.kernel(
        "_position(items, one)",
        |_| BIGINT,
        |columns, _| {
            let position = |[items, one]: [Vec<&[u8]>; 2]| {
                (one[0] != NULL)
                    .then(|| items.iter().position(|item| *item == one[0]).map_or(0, |index| index as i64 + 1))
            };
            Ok(Arc::new(Pairs::of(columns)?.each().map(|pair| position(pair?)).collect::<Int64Array>()))
        },
    );
    f.sql("array_position(items ARRAY<T>, item T)", "_position(items, array(item))");
    f.kernel("_within(a, b)", type_of_first, |columns, _| Pairs::of(columns)?.filtered(true));
    f.kernel("_without(a, b)", type_of_first, |columns, _| Pairs::of(columns)?.filtered(false));
    f.sql("array_remove(items ARRAY<T>, item T)", "if(item IS NULL, NULL, _without(items, array(item)))");
    f.sql("array_intersect(a ARRAY<T>, b ARRAY<T>)", "array_distinct(_within(a, b))");
    f.sql("array_except(a ARRAY<T>, b ARRAY<T>)", "array_distinct(_without(a, b))");
    f.sql("array_union(a ARRAY<T>, b ARRAY<T>)", "array_distinct(concat(a, b))");
    f.kernel("array_distinct(items ARRAY)", type_of_first, |columns, _| {
        let bytes = ordered::encode(&Lists::of(&columns[0])?.items)?;
        reordered(&columns[0], |places| {
            let mut seen = HashSet::new();
            places.retain(|place| seen.insert(bytes.value(*place)));
        })
    });
    f.kernel("_sort(items ARRAY, is_ascending BOOLEAN, nulls_first BOOLEAN)", type_of_first, |columns, _| {
        let [is_ascending, nulls_first] = [1, 2].map(|place| columns[place].as_boolean().value(0));
        let bytes = ordered::encode(&Lists::of(&columns[0])?.items)?;
        let order = |a: &[u8], b: &[u8]| {
            if if a == NULL || b == NULL { nulls_first } else { is_ascending } { a.cmp(b) } else { b.cmp(a) }
        };
        reordered(&columns[0], |places| places.sort_by(|a, b| order(bytes.value(*a), bytes.value(*b))))
    });
    f.sql("array_sort(items ARRAY)", "_sort(items, true, false)");
    f.rewrite("sort_array(items ARRAY, is_ascending BOOLEAN = true)", |call| {
        call[1]
            .expr
            .as_literal()
            .ok_or_else(|| call.not_literal(1))
            .and_then(|_| call.sql("_sort(items, is_ascending, is_ascending)"))
    });
    f.kernel("_most_frequent(sorted ARRAY)", type_of_item, |columns, _| {
        let Lists { items, rows } = Lists::of(&columns[0])?;
        let bytes = ordered::encode(&items)?;
        choose_one(&items, rows.len(), |row| {
            let places: Vec<usize> = rows[row].clone().unwrap_or_default().collect();
            Ok(places
                .chunk_by(|a, b| bytes.value(*a) == bytes.value(*b))
                .rev()
                .max_by_key(|run| run.len())
                .map(|run| run[0]))
        })
    });
}

fn add_sequences(f: &mut Functions) {
    f.by_row("_sequence(start, stop, step)", row!(|start: i64, stop: i64, step: i64| sequence(start, stop, step)?));
    f.rewrite("sequence(start T, stop T)", |call| {
        let step = if call[0].kind.is_temporal() { "INTERVAL 1 DAY" } else { "1Y" };
        let step = Value { units: call.sql(step)?.units, ..call.sql(&format!("if(start <= stop, {step}, -{step})"))? };
        super::call("sequence", [&call[0], &call[1], &step])
    });
    f.rewrite("sequence(start T, stop T, step)", stepped);
}

fn stepped(call: &Call<'_>) -> Result<Value> {
    let (kind, body) = match call[2].kind {
        types::DAY_TIME => (
            call[0].kind.clone(),
            "transform(_sequence(unix_micros(start), unix_micros(stop), _micros(step)), micros -> timestamp_micros(micros))",
        ),
        types::YEAR_MONTH => {
            let all = "transform(_sequence(0, _whole_months(start, stop) + _months(step), _months(step)), months -> start + _of_months(months))";
            let within = format!("filter({all}, time -> if(_months(step) > 0, time <= stop, time >= stop))");
            return call.sql(&within);
        }
        _ if call[0].kind.is_integer() && call[2].kind.is_integer() => {
            (common_type([&call[0].kind, &call[2].kind], "sequence")?, "_sequence(start, stop, step)")
        }
        _ => return plan_err!("sequence needs whole numbers, or times and an INTERVAL of months or of days and less"),
    };
    call.sql(body)?.cast(&types::list(kind), false)
}

fn sequence(start: i64, stop: i64, step: i64) -> Result<Items<i64>> {
    let span = i128::from(stop) - i128::from(start);
    if span != 0 && span.signum() != i128::from(step.signum()) {
        return exec_err!("no sequence leads from {start} to {stop} by {step}; give the step the right sign");
    }
    let count = check_size(usize::try_from(span.checked_div(step.into()).unwrap_or(0) + 1).unwrap_or(usize::MAX))?;
    Ok((0..count as i64).map(|place| start.wrapping_add(place.wrapping_mul(step))).collect())
}
