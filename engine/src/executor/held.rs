//! Files of rows that stay in memory, as columns, while there is room. They are not encoded unless a peer fetches them.

use std::collections::HashMap;

use datafusion::arrow::{
    array::{Array, ArrayData, RecordBatch},
    buffer::Buffer,
};

pub(super) struct HeldRows {
    room: usize,
    files: HashMap<String, (Vec<RecordBatch>, Allocations)>,
    /// By allocation: how many files use it. A slice keeps all of its array alive, and a projection copies nothing.
    users: HashMap<usize, usize>,
}

/// Each one's size, by its address.
type Allocations = HashMap<usize, usize>;

impl HeldRows {
    pub fn new(budget: usize) -> Self {
        Self { room: budget, files: HashMap::new(), users: HashMap::new() }
    }

    /// Returns whether there was room.
    pub fn hold(&mut self, file: &str, rows: &[RecordBatch]) -> bool {
        self.free(file);
        let mut allocations = Allocations::new();
        rows.iter().flat_map(RecordBatch::columns).for_each(|column| note(&column.to_data(), &mut allocations));
        let new = allocations.iter().filter(|(address, _)| !self.users.contains_key(address));
        let Some(room) = self.room.checked_sub(new.map(|(_, bytes)| bytes).sum()) else { return false };
        self.room = room;
        allocations.keys().for_each(|address| *self.users.entry(*address).or_default() += 1);
        self.files.insert(file.to_owned(), (rows.to_vec(), allocations));
        true
    }

    pub fn get(&self, file: &str) -> Option<Vec<RecordBatch>> {
        self.files.get(file).map(|(rows, _)| rows.clone())
    }

    /// Returns whether it had the file.
    pub fn free(&mut self, file: &str) -> bool {
        let Some((_rows, allocations)) = self.files.remove(file) else { return false };
        for (address, bytes) in allocations {
            match self.users.remove(&address) {
                Some(users @ 2..) => _ = self.users.insert(address, users - 1),
                _ => self.room += bytes,
            }
        }
        true
    }
}

fn note(data: &ArrayData, allocations: &mut Allocations) {
    let buffers = data.buffers().iter().chain(data.nulls().map(|nulls| nulls.buffer()));
    let allocation = |buffer: &Buffer| (buffer.data_ptr().addr().get(), buffer.capacity());
    allocations.extend(buffers.map(allocation).filter(|(_, bytes)| *bytes > 0));
    data.child_data().iter().for_each(|child| note(child, allocations));
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{ArrayRef, Int64Array};

    use super::*;

    fn numbers(count: usize) -> RecordBatch {
        RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![7; count])) as ArrayRef)]).unwrap()
    }

    #[test]
    fn slices_take_the_room_of_their_array_once_and_until_the_last_is_freed() {
        let mut held = HeldRows::new(10_000);
        let whole = numbers(1_000);
        assert!(held.hold("first", &[whole.slice(0, 1)]));
        assert!(held.hold("rest", &[whole.slice(1, 999)]));
        assert!(!held.hold("other", &[numbers(500)]));
        assert_eq!(held.get("other"), None);

        assert!(held.free("rest"));
        assert!(!held.hold("other", &[numbers(500)]));
        assert_eq!(held.get("first"), Some(vec![whole.slice(0, 1)]));
        assert!(held.free("first") && !held.free("first"));
        assert!(held.hold("other", &[numbers(1_250)]));
    }

    #[test]
    fn rows_that_were_read_from_a_file_take_all_its_room() {
        let rows = numbers(1_000);
        let kind = weir_protocol::envelope::Kind::Rows;
        let file = weir_protocol::block::encode(kind, &rows.schema(), &[rows]).unwrap();
        let one = weir_protocol::block::decode(kind, &file).unwrap()[0].slice(0, 1);
        assert!(!HeldRows::new(7_000).hold("one", &[one]));
    }
}
