//! Many ordered rows for a key, each with a count, in a [`Store`]'s entries.
//!
//! A key's rows are a B-tree. Its root is the key's own entry, and for most keys that is all. The other pages are entries
//! of the same group, so they move with the key, and are compacted and cached like any others. A change of one row among
//! millions reads a page of each level, and mostly writes its leaf and the root.
//!
//! Pages split and vanish, and never merge: a small page takes little room.

mod change;
mod page;

use futures::future::BoxFuture;
use weir_protocol::{Result, Timestamp, data_loss};

pub use self::change::Change;
use self::page::Page;
use crate::{Entry, Fate, Key, Store};

/// So many pages of a level are in memory at a time.
const PAGES_AT_ONCE: usize = 64;
const KEYS_AT_ONCE: usize = 4 << 10;

/// Takes a key's place among those that were asked for, a row, and how often it is there.
pub type VisitRow<'a> = &'a mut (dyn FnMut(usize, &[u8], u64) -> Result<()> + Send);

impl<'a> Key<'a> {
    /// In a store with multimaps, every key is made by this. The lowest bit of a position tells pages from keys.
    pub fn of_multimap(group: u8, bytes: &'a [u8]) -> Self {
        Self { position: Self::new(group, bytes).position & !1, bytes }
    }

    fn is_page(self) -> bool {
        self.position & 1 == 1
    }

    /// `name` is from [`page_name`].
    fn page(self, name: &[u8]) -> Key<'_> {
        Key { position: Key::new(self.group() as u8, name).position | 1, bytes: name }
    }
}

fn page_name(root: Key<'_>, id: u64) -> Vec<u8> {
    [root.bytes, &id.to_le_bytes()].concat()
}

impl Store {
    /// Gives the first rows of each key in their order, until their counts add up to `most`. `keys` must be sorted.
    pub async fn rows(&mut self, keys: &[Key<'_>], most: u64, visit: VisitRow<'_>) -> Result<()> {
        for (keys, first) in keys.chunks(KEYS_AT_ONCE).zip((0..).step_by(KEYS_AT_ONCE)) {
            let mut branches = Vec::new();
            self.find(keys, &mut |place, entry| {
                let value = entry.value.unwrap_or_default();
                if Page::read(value).is_leaf() {
                    return visit_leaf(value, first + place, &mut { most }, visit);
                }
                branches.push((place, value.to_vec()));
                Ok(())
            })
            .await?;
            for (place, root) in branches {
                self.rows_below(keys[place], &root, first + place, &mut { most }, visit).await?;
            }
        }
        Ok(())
    }

    /// As [`Self::rows`], for every key that begins with `prefix`. `visit` gets the rest of the key in place of a number.
    pub async fn all_rows(
        &mut self,
        prefix: &[u8],
        most: u64,
        visit: &mut (impl FnMut(&[u8], &[u8], u64) -> Result<()> + Send),
    ) -> Result<()> {
        let mut roots = Vec::new();
        self.scan(&mut |Entry { key, value, .. }| match (key.bytes.strip_prefix(prefix), value) {
            (Some(rest), Some(value)) if !key.is_page() && Page::read(value).is_leaf() => {
                visit_leaf(value, 0, &mut { most }, &mut |_, row, count| visit(rest, row, count))
            }
            (Some(_), Some(_)) if !key.is_page() => {
                roots.push((key.position, key.bytes.to_vec()));
                Ok(())
            }
            _ => Ok(()),
        })
        .await?;
        for (position, bytes) in &roots {
            let root = [Key { position: *position, bytes }];
            self.rows(&root, most, &mut |_, row, count| visit(&bytes[prefix.len()..], row, count)).await?;
        }
        Ok(())
    }

    fn rows_below<'a>(
        &'a mut self,
        root: Key<'a>,
        page: &'a [u8],
        place: usize,
        left: &'a mut u64,
        visit: VisitRow<'a>,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if Page::read(page).is_leaf() {
                return visit_leaf(page, place, left, visit);
            }
            let mut children = Page::read(page).items;
            while *left > 0 && !children.0.is_empty() {
                let count = (*left / 32).clamp(1, PAGES_AT_ONCE as u64) as usize;
                let ids = children.by_ref().take(count).map(|(_, id)| id).collect();
                for child in self.pages(root, ids).await? {
                    self.rows_below(root, &child, place, left, visit).await?;
                }
            }
            Ok(())
        })
    }

    /// In the order of `ids`.
    async fn pages(&mut self, root: Key<'_>, ids: Vec<u64>) -> Result<Vec<Vec<u8>>> {
        let names: Vec<Vec<u8>> = ids.into_iter().map(|id| page_name(root, id)).collect();
        let mut order: Vec<(Key<'_>, usize)> = names.iter().map(|name| root.page(name)).zip(0..).collect();
        order.sort_unstable();
        let keys: Vec<Key<'_>> = order.iter().map(|(key, _)| *key).collect();
        let mut pages = vec![None; keys.len()];
        self.find(&keys, &mut |place, entry| {
            pages[order[place].1] = entry.value.map(<[u8]>::to_vec);
            Ok(())
        })
        .await?;
        pages.into_iter().collect::<Option<_>>().ok_or_else(|| {
            data_loss!(
                "a file of its state is given up that held some of a key's many rows; restore it, or drop the state"
            )
        })
    }

    fn put_page(&mut self, root: Key<'_>, id: u64, old: Option<&[u8]>, new: Option<&[u8]>, time: Timestamp) {
        let name = page_name(root, id);
        let entry = |value| Entry { key: root.page(&name), value, touched_at: time };
        self.put(entry(new), entry(old).live_bytes());
    }

    /// Removes the keys that have not changed since `until`, with all their rows. `has_rows` tells the keys of multimaps
    /// from those with a plain value.
    pub async fn forget(
        &mut self,
        until: Timestamp,
        now: Timestamp,
        has_rows: impl Fn(&[u8]) -> bool + Send + Sync,
    ) -> Result<()> {
        let mut roots = Vec::new();
        self.expire(until, &mut |Entry { key, value, .. }| {
            // A page goes with its root.
            if key.is_page() {
                return Ok(Fate::Renewed(now));
            }
            if let Some(value) = value.filter(|value| has_rows(key.bytes) && !Page::read(value).is_leaf()) {
                roots.push((key.position, key.bytes.to_vec(), value.to_vec()));
            }
            Ok(Fate::Expires)
        })
        .await?;
        for (position, bytes, value) in roots {
            let root = Key { position, bytes: &bytes };
            let mut ids: Vec<u64> = Page::read(&value).items.map(|(_, id)| id).collect();
            while !ids.is_empty() {
                let some = ids.split_off(ids.len().saturating_sub(PAGES_AT_ONCE));
                for (id, value) in some.iter().zip(self.pages(root, some.clone()).await?) {
                    let page = Page::read(&value);
                    ids.extend(page.items.filter(|_| !page.is_leaf()).map(|(_, id)| id));
                    self.put_page(root, *id, Some(&value), None, now);
                }
                self.spill().await?;
            }
        }
        Ok(())
    }
}

fn visit_leaf(page: &[u8], place: usize, left: &mut u64, visit: VisitRow<'_>) -> Result<()> {
    for (row, count) in Page::read(page).items {
        if *left == 0 {
            break;
        }
        let count = count.min(*left);
        *left -= count;
        visit(place, row, count)?;
    }
    Ok(())
}
