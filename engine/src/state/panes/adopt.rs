//! Which stored rows an edited window can go on with.

use std::collections::BTreeMap;

use weir_checkpoint::commit::{AggregateInput, PaneRuns};
use weir_protocol::{Error, Millis, Result, refused};

use super::{
    WindowPlan,
    split::{ROWS_OF, StorePlan},
};
use crate::state::shape;

type Stores = BTreeMap<String, PaneRuns>;

/// How much stored partial aggregates have in common with those that a query wants, the most first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    Same,
    /// Only the aggregates differ.
    SameRows,
    /// A filter or an expression differs.
    SameStreams,
}

impl WindowPlan {
    /// The error says what the edit has changed.
    pub fn adopt_stores(&self, stored: &Stores) -> Result<Stores> {
        let partners = self.pair_aggregates(stored);
        let stores = self.stores.iter().map(|store| {
            let found = if store.is_aggregate { partners.get(&store.name).copied() } else { stored.get(&store.name) };
            let found = found.ok_or_else(|| store.explain_lack(stored))?;
            let shape = shape::evolve(&found.shape, &store.shape, !store.is_aggregate)?;
            store.check_join_sides(found)?;
            Ok((store.name.clone(), PaneRuns { shape, input: store.input.clone(), runs: found.runs.clone() }))
        });
        stores.collect()
    }

    /// A pane's rows cannot be told apart any more, so every window has to begin and end between panes.
    pub(crate) fn check_panes(&self, stores: &Stores) -> Result<()> {
        let mut lengths = stores.values().flat_map(|store| &store.runs).filter_map(|run| run.pane_length);
        match lengths.find(|length| self.frame.pane_length() % *length != Millis::ZERO) {
            Some(length) => Err(refused!(
                "its rows are stored in panes of {}, and window.length and window.slide are not both multiples of that",
                length
            )),
            None => Ok(()),
        }
    }

    /// The stored partial results for each aggregate, by the name of its store. A name tells only a place in the query,
    /// so it decides only between those of the same rows.
    fn pair_aggregates<'a>(&'a self, stored: &'a Stores) -> BTreeMap<&'a String, &'a PaneRuns> {
        let wanted: Vec<&StorePlan> = self.stores.iter().filter(|store| store.is_aggregate).collect();
        let mut offered: BTreeMap<&String, &PaneRuns> = aggregates(stored).collect();
        // With one aggregate nothing can be mixed up, and state follows the step whatever that reads now.
        if let ([store], 1) = (&wanted[..], offered.len()) {
            return offered.into_values().map(|slides| (&store.name, slides)).collect();
        }
        let mut pairs = Vec::new();
        for store in wanted {
            for (name, slides) in &offered {
                pairs.extend(store.likeness(slides).map(|likeness| (likeness, &store.name, *name)));
            }
        }
        pairs.sort_by_key(|(likeness, wanted, offered)| (*likeness, wanted != offered));
        let mut partners = BTreeMap::new();
        let (mut changed, unchanged): (Vec<_>, Vec<_>) =
            pairs.into_iter().partition(|(likeness, ..)| *likeness == Likeness::SameStreams);
        for (_, wanted, name) in unchanged {
            if !partners.contains_key(wanted)
                && let Some(slides) = offered.remove(name)
            {
                partners.insert(wanted, slides);
            }
        }
        // An aggregate whose rows have changed is known only if it, and its stored results, have no other match left.
        changed.retain(|(_, wanted, name)| !partners.contains_key(wanted) && offered.contains_key(name));
        for (_, wanted, name) in &changed {
            if changed.iter().filter(|other| other.1 == *wanted || other.2 == *name).count() == 1 {
                partners.insert(*wanted, offered[name]);
            }
        }
        partners
    }
}

impl StorePlan {
    fn likeness(&self, stored: &PaneRuns) -> Option<Likeness> {
        let wanted = self.input.as_ref()?;
        let found = stored.input.as_ref()?;
        if wanted.streams != found.streams || shape::evolve(&stored.shape, &self.shape, false).is_err() {
            None
        } else if wanted.digest != found.digest {
            Some(Likeness::SameStreams)
        } else if self.shape != stored.shape {
            Some(Likeness::SameRows)
        } else {
            Some(Likeness::Same)
        }
    }

    fn check_join_sides(&self, stored: &PaneRuns) -> Result<()> {
        let (Some(wanted), Some(found)) = (&self.input, &stored.input) else { return Ok(()) };
        for (name, sides) in &wanted.join_sides {
            if found.join_sides.get(name).is_some_and(|stored_sides| stored_sides != sides) {
                return Err(refused!("`{name}` was stored from another side of a join"));
            }
        }
        Ok(())
    }

    fn explain_lack(&self, stored: &Stores) -> Error {
        let Some(input) = &self.input else { return refused!("it needs {}, which are not stored", self.describe()) };
        if aggregates(stored).filter(|(_, slides)| self.likeness(slides).is_some()).count() > 1 {
            return refused!(
                "it cannot be told which of the stored aggregates of {} belongs to a changed one (change or remove \
                 one in each edit)",
                input.streams.join(" and ")
            );
        }
        let is_same = |found: &AggregateInput| found.streams == input.streams && found.digest == input.digest;
        let mut of_same_rows = aggregates(stored).filter(|(_, slides)| slides.input.as_ref().is_some_and(is_same));
        let changed = of_same_rows.find_map(|(_, slides)| shape::evolve(&slides.shape, &self.shape, false).err());
        changed.unwrap_or_else(|| {
            refused!("it needs {} of {}, which are not stored", self.describe(), input.streams.join(" and "))
        })
    }
}

fn aggregates(stores: &Stores) -> impl Iterator<Item = (&String, &PaneRuns)> {
    stores.iter().filter(|(name, _)| !name.starts_with(ROWS_OF))
}

/// Has stored rows follow streams to their new names.
pub fn rename_streams(stores: &mut Stores, rename: impl Fn(&str) -> String) {
    for (name, mut slides) in std::mem::take(stores) {
        for stream in slides.input.iter_mut().flat_map(|input| &mut input.streams) {
            *stream = rename(stream);
        }
        let name = match name.strip_prefix(ROWS_OF) {
            Some(stream) => format!("{ROWS_OF}{}", rename(stream)),
            None => name,
        };
        stores.insert(name, slides);
    }
}
