//! The value of one entry of a multimap. This layout is part of the stored format.
//!
//! A page is a varint, which is 0 in a leaf, and then items in the order of their bytes. An item is its length as a
//! varint, its bytes, and a number as a varint.
//!
//! |        | the page's varint                 | an item's bytes                           | an item's number     |
//! | ---    | ---                               | ---                                       | ---                  |
//! | leaf   | 0                                 | a row                                     | how often it is there |
//! | branch | in a root, the next free page's id | no row of that child or a later one is less | the child's id     |

use weir_protocol::varint;

/// A change of a row writes its whole page again.
const PAGE_BYTES: usize = 2 << 10;

#[derive(Clone, Copy)]
pub(super) struct Page<'a> {
    pub next_id: u64,
    pub items: Items<'a>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Items<'a>(pub &'a [u8]);

impl<'a> Page<'a> {
    pub fn read(mut value: &'a [u8]) -> Self {
        Self { next_id: varint::read(&mut value).unwrap_or(0), items: Items(value) }
    }

    pub fn is_leaf(self) -> bool {
        self.next_id == 0
    }

    pub fn write(self, value: &mut Vec<u8>) {
        value.clear();
        varint::write(value, self.next_id);
        value.extend_from_slice(self.items.0);
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = (&'a [u8], u64);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let length = varint::read(&mut self.0)? as usize;
        Some((self.0.split_off(..length)?, varint::read(&mut self.0)?))
    }
}

#[inline]
pub(super) fn push(items: &mut Vec<u8>, bytes: &[u8], number: u64) {
    varint::write(items, bytes.len() as u64);
    items.extend_from_slice(bytes);
    varint::write(items, number);
}

/// Cuts items into pages of about one size. Each has two or more if it can, so that a tree of large rows ends in a root.
pub(super) fn split(mut items: Items<'_>) -> Vec<Items<'_>> {
    let size = items.0.len().div_ceil(items.0.len().div_ceil(PAGE_BYTES).max(1));
    let mut pages = Vec::new();
    while !items.0.is_empty() {
        let all = items.0;
        items.next();
        while items.next().is_some() && all.len() - items.0.len() < size {}
        pages.push(Items(&all[..all.len() - items.0.len()]));
    }
    pages
}

#[inline]
pub(super) fn is_one_page(items: Items<'_>) -> bool {
    items.0.len() <= PAGE_BYTES || items.take(3).count() < 3
}

/// The shortest beginning of `row` that is greater than `before`.
pub(super) fn separator<'a>(before: &[u8], row: &'a [u8]) -> &'a [u8] {
    &row[..=before.iter().zip(row).take_while(|(a, b)| a == b).count()]
}
