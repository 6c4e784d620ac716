//! A value for each partition of a source.

use std::{
    collections::{BTreeMap, btree_map},
    ops::{Deref, DerefMut},
    sync::Arc,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A folder has a partition for every file, and every batch passes them on. So copies share their entries, and are equal
/// at a glance, until one is borrowed mutably.
#[derive(Clone, Debug, Default, Eq)]
pub struct PartitionMap<V: Eq>(Arc<BTreeMap<String, V>>);

impl<V: Clone + Eq> PartitionMap<V> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Copies nothing if the partition has this value already.
    pub fn set(&mut self, partition: String, value: V) {
        if self.get(&partition) != Some(&value) {
            self.insert(partition, value);
        }
    }

    /// Looks up partitions that are asked for in their order, in one pass.
    pub fn in_order<'a>(&'a self) -> impl FnMut(&str) -> Option<&'a V> {
        let mut rest = self.iter().peekable();
        move |wanted| {
            while rest.next_if(|(name, _)| name.as_str() < wanted).is_some() {}
            rest.peek().filter(|(name, _)| *name == wanted).map(|(_, value)| *value)
        }
    }
}

impl<V: Eq> PartialEq for PartitionMap<V> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl<V: Eq> Deref for PartitionMap<V> {
    type Target = BTreeMap<String, V>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<V: Clone + Eq> DerefMut for PartitionMap<V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        Arc::make_mut(&mut self.0)
    }
}

impl<V: Eq> FromIterator<(String, V)> for PartitionMap<V> {
    fn from_iter<I: IntoIterator<Item = (String, V)>>(entries: I) -> Self {
        Self(Arc::new(entries.into_iter().collect()))
    }
}

impl<V: Eq, const N: usize> From<[(String, V); N]> for PartitionMap<V> {
    fn from(entries: [(String, V); N]) -> Self {
        entries.into_iter().collect()
    }
}

impl<'a, V: Eq> IntoIterator for &'a PartitionMap<V> {
    type Item = (&'a String, &'a V);
    type IntoIter = btree_map::Iter<'a, String, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<V: Eq + Serialize> Serialize for PartitionMap<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        BTreeMap::serialize(self, serializer)
    }
}

impl<'de, V: Eq + Deserialize<'de>> Deserialize<'de> for PartitionMap<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::deserialize(deserializer).map(|entries| Self(Arc::new(entries)))
    }
}
