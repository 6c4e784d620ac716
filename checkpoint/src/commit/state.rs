//! What a commit holds of windows and keyed state. These types are part of the stored format.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use weir_protocol::{Millis, Timestamp};

use super::Manifest;

/// The number of key groups. A key's group never changes, so this cannot either.
pub const KEY_GROUPS: usize = 128;

/// By step. A step that holds nothing has no entry.
pub type States = BTreeMap<String, StepState>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    Keyed(KeyedFiles),
    Window(WindowFiles),
    /// Since format version 2.
    Event(EventFiles),
    /// Since format version 3.
    Changes(ChangeFiles),
}

/// Of a changing stream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangeFiles {
    /// A digest of what its rows mean: of its query, and those of the changing streams that it reads.
    pub meaning: String,
    /// For each operator: its kind, and then each column that it stores.
    pub operators: Vec<Vec<String>>,
    pub keyed: KeyedFiles,
}

/// The columns of stored rows, by name, each with its SQL type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// The columns by which rows are looked up or merged.
    pub key: Vec<String>,
    pub columns: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyedFiles {
    pub shape: Shape,
    /// As format versions 1 and 2 have it: a group's contents are those of its files, applied in order. The first batch
    /// turns them into runs.
    pub files: Vec<GroupFile>,
    #[serde(default, skip_serializing_if = "Manifest::is_empty")]
    pub manifest: Manifest,
    /// The least that readers need for it, where every batch reads all of it.
    #[serde(default)]
    pub memory_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupFile {
    pub file: String,
    /// The groups for which the file still counts.
    pub groups: Groups,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowFiles {
    /// The end of the last window that ran with rows in it.
    #[serde(rename = "fired_ms")]
    pub fired_at: Timestamp,
    /// One for each aggregate, or stream of plain rows, that the query reads.
    pub stores: BTreeMap<String, PaneRuns>,
}

/// Of a step with `eventTime` or `emit: New`. Those of matches and keyed state have panes of one millisecond.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventFiles {
    /// What kind of step has stored them.
    pub kind: String,
    /// All that is due by this time has run.
    #[serde(rename = "watermark_ms")]
    pub watermark: Option<Timestamp>,
    /// Of windows: the slide and the length by which they have run. The first release did not note them.
    #[serde(rename = "slide_ms", default, skip_serializing_if = "Option::is_none")]
    pub slide: Option<Millis>,
    #[serde(rename = "length_ms", default, skip_serializing_if = "Option::is_none")]
    pub length: Option<Millis>,
    /// Set by an edit of the length or the slide, until the new windows have passed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before_edit: Option<BeforeEdit>,
    pub marks: Marks,
    pub stores: BTreeMap<String, PaneRuns>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keyed: Option<KeyedFiles>,
}

/// How far windows of an earlier length or slide had come, which the watermark does not tell without those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BeforeEdit {
    /// No window that ends by this time may run.
    #[serde(rename = "ran_until_ms")]
    pub ran_until: Timestamp,
    /// Of the panes up to this one, only some rows are left, by the chance of the files that they lie in.
    #[serde(rename = "dropped_until_ms")]
    pub dropped_until: Timestamp,
}

/// How far event time has come in the sources, before `lateness` is taken off.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// Of the partitions that are not idle, by source.
    pub partitions: BTreeMap<String, BTreeMap<String, Timestamp>>,
    /// Where a partition that has none starts, and the highest that any has been.
    #[serde(rename = "front_ms")]
    pub front: Option<Timestamp>,
    #[serde(rename = "latest_ms")]
    pub latest: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PaneRuns {
    pub shape: Shape,
    /// Set for partial aggregates, unless the first release stored them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<AggregateInput>,
    /// Oldest first.
    pub runs: Vec<Run>,
}

/// The rows that an aggregate is over, by which an edited query finds its partial results again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AggregateInput {
    pub streams: Vec<String>,
    /// Of the filters, joins and expressions between those streams and the aggregate.
    pub digest: String,
    /// Where the sides of a join have columns of one name: which of them a stored column is made from, counted from
    /// the left. Its own name does not tell, since it leaves aliases out.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub join_sides: BTreeMap<String, Vec<usize>>,
}

/// The rows of one or more panes. A pane is named by its end, and lies wholly inside or outside any window.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    #[serde(rename = "first_pane_ms")]
    pub first_pane: Timestamp,
    #[serde(rename = "last_pane_ms")]
    pub last_pane: Timestamp,
    /// How long its longest panes are. The first release did not note that.
    #[serde(rename = "pane_length_ms", default, skip_serializing_if = "Option::is_none")]
    pub pane_length: Option<Millis>,
    pub rows: u64,
    pub bytes: u64,
    pub files: Vec<String>,
}

impl StepState {
    /// The kind of step that has stored it, in words.
    pub fn kind(&self) -> &str {
        match self {
            Self::Keyed(_) => "state by batch time",
            Self::Window(_) => "a window by batch time",
            Self::Event(event) => &event.kind,
            Self::Changes(_) => "a changing result",
        }
    }

    pub fn keyed(&self) -> Option<&KeyedFiles> {
        match self {
            Self::Keyed(keyed) => Some(keyed),
            Self::Window(_) => None,
            Self::Event(event) => event.keyed.as_ref(),
            Self::Changes(changes) => Some(&changes.keyed),
        }
    }

    /// `None` for the kinds that have no panes.
    pub fn stores_mut(&mut self) -> Option<&mut BTreeMap<String, PaneRuns>> {
        match self {
            Self::Keyed(_) | Self::Changes(_) => None,
            Self::Window(window) => Some(&mut window.stores),
            Self::Event(event) => Some(&mut event.stores),
        }
    }

    pub fn files(&self) -> Vec<&str> {
        match self {
            Self::Keyed(keyed) | Self::Changes(ChangeFiles { keyed, .. }) => keyed.names().collect(),
            Self::Window(window) => window.runs().flat_map(|run| &run.files).map(String::as_str).collect(),
            Self::Event(event) => {
                let panes = event.runs().flat_map(|run| &run.files).map(String::as_str);
                panes.chain(event.keyed.iter().flat_map(KeyedFiles::names)).collect()
            }
        }
    }
}

impl EventFiles {
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.stores.values().flat_map(|store| &store.runs)
    }
}

impl WindowFiles {
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.stores.values().flat_map(|store| &store.runs)
    }
}

impl KeyedFiles {
    pub fn has_keys(&self) -> bool {
        self.names().next().is_some()
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|file| file.file.as_str()).chain(self.manifest.runs.iter().map(|run| run.file.as_str()))
    }
}

/// A set of key groups, stored as a hexadecimal mask in which group 0 is the lowest bit.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Groups(u128);

impl Groups {
    pub const ALL: Self = Self(u128::MAX);

    #[inline]
    pub fn insert(&mut self, group: usize) {
        self.0 |= 1 << group;
    }

    #[inline]
    pub fn contains(self, group: usize) -> bool {
        self.0 >> group & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn within(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        let mut left = self.0;
        std::iter::from_fn(move || {
            let lowest = left.trailing_zeros() as usize;
            left &= left.checked_sub(1)?;
            Some(lowest)
        })
    }
}

impl FromIterator<usize> for Groups {
    fn from_iter<I: IntoIterator<Item = usize>>(groups: I) -> Self {
        Self(groups.into_iter().fold(0, |mask, group| mask | 1 << group))
    }
}

impl fmt::Debug for Groups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

impl Serialize for Groups {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:x}", self.0))
    }
}

impl<'de> Deserialize<'de> for Groups {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        u128::from_str_radix(&String::deserialize(deserializer)?, 16).map(Self).map_err(D::Error::custom)
    }
}
