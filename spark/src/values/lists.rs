//! Arrays and maps as places among their items, so that a function only has to choose places.

use std::{ops::Range, sync::Arc};

use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, UInt32Array},
        buffer::{NullBuffer, OffsetBuffer},
        compute::{concat, nullif, take},
        datatypes::DataType,
    },
    common::{Result, exec_err},
};

use super::{check_size, ordered, text::shown};
use crate::types;

/// All rows of a batch together may have so many items.
const MOST_ITEMS: usize = 1 << 25;

/// The places of one row's items. `None` for a null.
pub type Row = Option<Range<usize>>;

pub struct Lists {
    /// Those of the rows, in order, and no others. A map's are structs.
    pub items: ArrayRef,
    pub rows: Vec<Row>,
}

impl Lists {
    pub fn of(values: &ArrayRef) -> Result<Self> {
        let (offsets, items): (_, ArrayRef) = match values.as_map_opt() {
            Some(maps) => {
                let fields = types::fields_of(&types::item_of(values.data_type()));
                (maps.offsets(), Arc::new(StructArray::try_new(fields, maps.entries().columns().to_vec(), None)?))
            }
            None => (values.as_list::<i32>().offsets(), values.as_list::<i32>().values().clone()),
        };
        let stored = |row: usize| values.is_valid(row).then(|| offsets[row] as usize..offsets[row + 1] as usize);
        let mut count = 0;
        let next = |length: usize| {
            count += length;
            count - length..count
        };
        let rows = runs((0..values.len()).map(|row| Some(stored(row)?.len())), next);
        if count == items.len() {
            return Ok(Self { items, rows });
        }
        let places = (0..values.len()).filter_map(stored).flatten().map(|place| place as u32);
        Ok(Self { items: take(&items, &UInt32Array::from_iter_values(places), None)?, rows })
    }

    /// The items of several columns of one type, and each column's places among them.
    pub fn pooled(columns: &[ArrayRef]) -> Result<(ArrayRef, Vec<Vec<Row>>)> {
        let all = columns.iter().map(Self::of).collect::<Result<Vec<_>>>()?;
        let items = concat(&all.iter().map(|lists| lists.items.as_ref()).collect::<Vec<_>>())?;
        let mut start = 0;
        let mut rows = Vec::new();
        for lists in all {
            rows.push(lists.rows.into_iter().map(|row| row.map(|row| start + row.start..start + row.end)).collect());
            start += lists.items.len();
        }
        Ok((items, rows))
    }

    /// The same rows with other items, as arrays or as maps.
    pub fn with_items(&self, items: ArrayRef, kind: &DataType) -> Result<ArrayRef> {
        let offsets = OffsetBuffer::from_lengths(self.rows.iter().map(|row| row.as_ref().map_or(0, Range::len)));
        let nulls =
            Some(self.rows.iter().map(Option::is_some).collect::<NullBuffer>()).filter(|nulls| nulls.null_count() > 0);
        let DataType::Map(entries, _) = kind else {
            return Ok(Arc::new(ListArray::try_new(types::item(items.data_type().clone()), offsets, items, nulls)?));
        };
        let parts = members(&items)?;
        if parts[0].logical_null_count() > 0 {
            return exec_err!("a map's key is null; leave such entries out, or give them a key with coalesce");
        }
        let pairs = StructArray::try_new(types::fields_of(entries.data_type()), parts, None)?;
        Ok(Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, false)?))
    }

    /// As maps. Each item is a key and its value.
    pub fn into_maps(self, kind: &DataType) -> Result<ArrayRef> {
        let maps = self.with_items(self.items.clone(), kind)?;
        let keys = maps.as_map().keys();
        let bytes = ordered::encode(keys)?;
        let mut places = Vec::new();
        for row in self.rows.into_iter().flatten() {
            places.clear();
            places.extend(row);
            places.sort_unstable_by_key(|place| bytes.value(*place));
            if let Some(pair) = places.windows(2).find(|pair| bytes.value(pair[0]) == bytes.value(pair[1])) {
                return exec_err!(
                    "a map has the key '{}' twice; leave one out, as with map_filter",
                    shown(keys, pair[0])
                );
            }
        }
        Ok(maps)
    }
}

fn runs(lengths: impl Iterator<Item = Option<usize>>, mut next: impl FnMut(usize) -> Range<usize>) -> Vec<Row> {
    lengths.map(|length| length.map(&mut next)).collect()
}

/// An array for each row, of the items at the places that it gives. A place that is `None` gives a null.
pub fn choose<P>(items: &ArrayRef, rows: usize, mut places: impl FnMut(usize) -> Result<Option<P>>) -> Result<ArrayRef>
where
    P: IntoIterator<Item: Into<Option<usize>>>,
{
    let mut chosen: Vec<Option<u32>> = Vec::new();
    let mut ranges = Vec::with_capacity(rows);
    for row in 0..rows {
        let start = chosen.len();
        ranges.push(places(row)?.map(|places| {
            chosen.extend(places.into_iter().map(|place| place.into().map(|place| place as u32)));
            start..chosen.len()
        }));
        check_size(chosen.len() - start)?;
        if chosen.len() > MOST_ITEMS {
            return exec_err!("the arrays of one batch have over {MOST_ITEMS} items; make them shorter");
        }
    }
    let lists = Lists { items: take(items, &UInt32Array::from(chosen), None)?, rows: ranges };
    lists.with_items(lists.items.clone(), &DataType::Null)
}

/// One item for each row.
pub fn choose_one(
    items: &ArrayRef,
    rows: usize,
    mut place: impl FnMut(usize) -> Result<Option<usize>>,
) -> Result<ArrayRef> {
    let places = (0..rows).map(|row| Ok(place(row)?.map(|place| place as u32))).collect::<Result<UInt32Array>>()?;
    Ok(take(items, &places, None)?)
}

/// One field of structs. It is null where its struct is, whatever lies beneath that.
pub fn member(structs: &ArrayRef, place: usize) -> Result<ArrayRef> {
    let values = structs.as_struct().column(place);
    match structs.nulls().filter(|nulls| nulls.null_count() > 0 && !values.data_type().is_null()) {
        Some(nulls) => Ok(nullif(values, &BooleanArray::new(!nulls.inner(), None))?),
        None => Ok(values.clone()),
    }
}

pub fn members(structs: &ArrayRef) -> Result<Vec<ArrayRef>> {
    (0..structs.as_struct().num_columns()).map(|place| member(structs, place)).collect()
}
