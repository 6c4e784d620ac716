//! Adds and removes the rows of a multimap.

use futures::future::BoxFuture;
use weir_protocol::{Result, Timestamp};

use super::{
    KEYS_AT_ONCE, PAGES_AT_ONCE,
    page::{Items, Page, is_one_page, push, separator, split},
};
use crate::{Entry, Key, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change<'a> {
    pub key: Key<'a>,
    pub row: &'a [u8],
    /// What it adds to the row's count, which goes no lower than 0.
    pub weight: i64,
    /// The count that the row had. It is filled in.
    pub before: u64,
}

/// One key's tree, while it is being changed.
struct Tree<'a> {
    root: Key<'a>,
    next_id: u64,
    time: Timestamp,
}

impl Store {
    /// `changes` must be sorted, with one for each row at most.
    pub async fn change_rows(&mut self, changes: &mut [Change<'_>], time: Timestamp) -> Result<()> {
        let mut by_key: Vec<&mut [Change<'_>]> = changes.chunk_by_mut(|a, b| a.key == b.key).collect();
        let mut items = Vec::new();
        let mut value = Vec::new();
        for by_key in by_key.chunks_mut(KEYS_AT_ONCE) {
            let keys: Vec<Key<'_>> = by_key.iter().map(|changes| changes[0].key).collect();
            let mut roots = Vec::new();
            let mut places = vec![None; keys.len()];
            self.find(&keys, &mut |place, entry| {
                let start = roots.len();
                roots.extend_from_slice(entry.value.unwrap_or_default());
                places[place] = Some(start..roots.len());
                Ok(())
            })
            .await?;
            for ((key, changes), place) in keys.into_iter().zip(by_key).zip(places) {
                let old = place.map(|place| &roots[place]);
                let root = Page::read(old.unwrap_or_default());
                let mut tree = Tree { root: key, next_id: root.next_id.max(1), time };
                let mut is_leaf = root.is_leaf();
                if is_leaf {
                    change_leaf(root.items, changes, &mut items);
                } else {
                    items = self.change_branch(&mut tree, root.items, changes).await?;
                }
                while !is_one_page(Items(&items)) {
                    let mut children = Vec::new();
                    self.put_children(&mut tree, (&[], None), is_leaf, Items(&items), &mut children);
                    (items, is_leaf) = (children, false);
                }
                Page { next_id: if is_leaf { 0 } else { tree.next_id }, items: Items(&items) }.write(&mut value);
                let entry = |value| Entry { key, value, touched_at: time };
                self.put(entry((!items.is_empty()).then_some(&value[..])), entry(old).live_bytes());
            }
            self.spill().await?;
        }
        Ok(())
    }

    /// Returns the branch's new items, which may be too many for one page, or none.
    fn change_branch<'a>(
        &'a mut self,
        tree: &'a mut Tree<'_>,
        children: Items<'a>,
        mut changes: &'a mut [Change<'_>],
    ) -> BoxFuture<'a, Result<Vec<u8>>> {
        Box::pin(async move {
            let mut shares = Vec::new();
            let mut children = children.peekable();
            while let Some((least, id)) = children.next() {
                let is_own = |change: &Change<'_>| children.clone().next().is_none_or(|(next, _)| change.row < next);
                let count = changes.partition_point(is_own);
                shares.push((least, id, changes.split_off_mut(..count).unwrap_or_default()));
            }
            let mut items = Vec::new();
            for shares in shares.chunks_mut(PAGES_AT_ONCE) {
                let ids = shares.iter().filter(|(_, _, changes)| !changes.is_empty()).map(|(_, id, _)| *id).collect();
                let mut pages = self.pages(tree.root, ids).await?.into_iter();
                for (least, id, changes) in shares {
                    let Some(old) = (!changes.is_empty()).then(|| pages.next()).flatten() else {
                        push(&mut items, least, *id);
                        continue;
                    };
                    let child = Page::read(&old);
                    let mut new = Vec::new();
                    if child.is_leaf() {
                        change_leaf(child.items, changes, &mut new);
                    } else {
                        new = self.change_branch(tree, child.items, changes).await?;
                    }
                    self.put_children(tree, (least, Some((*id, &old))), child.is_leaf(), Items(&new), &mut items);
                }
                self.spill().await?;
            }
            Ok(items)
        })
    }

    /// Stores `items` as pages in the place of the `old` one, and lists those in `parent`.
    fn put_children(
        &mut self,
        tree: &mut Tree<'_>,
        (least, mut old): (&[u8], Option<(u64, &[u8])>),
        are_leaves: bool,
        items: Items<'_>,
        parent: &mut Vec<u8>,
    ) {
        let mut value = Vec::new();
        let mut last = None;
        for items in split(items) {
            let (id, old) = old.take().map_or((tree.next_id, None), |(id, old)| (id, Some(old)));
            tree.next_id += u64::from(old.is_none());
            Page { next_id: u64::from(!are_leaves), items }.write(&mut value);
            if old != Some(&value) {
                self.put_page(tree.root, id, old, Some(&value), tree.time);
            }
            let first = items.clone().next().map(|(first, _)| first).unwrap_or_default();
            let least = match last {
                None => least,
                Some(last) if are_leaves => separator(last, first),
                Some(_) => first,
            };
            push(parent, least, id);
            last = items.last().map(|(last, _)| last);
        }
        if let Some((id, old)) = old {
            self.put_page(tree.root, id, Some(old), None, tree.time);
        }
    }
}

fn change_leaf(old: Items<'_>, changes: &mut [Change<'_>], new: &mut Vec<u8>) {
    new.clear();
    let mut old = old.peekable();
    for change in changes {
        while let Some((row, count)) = old.next_if(|(row, _)| *row < change.row) {
            push(new, row, count);
        }
        change.before = old.next_if(|(row, _)| *row == change.row).map_or(0, |(_, count)| count);
        let count = change.before.saturating_add_signed(change.weight);
        if count > 0 {
            push(new, change.row, count);
        }
    }
    old.for_each(|(row, count)| push(new, row, count));
}
