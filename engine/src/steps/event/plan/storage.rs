//! What such a step stores, and its rule for edits.

use weir_checkpoint::commit::{BeforeEdit, EventFiles, KeyedFiles, StepState};
use weir_protocol::{Millis, Result, Timestamp, refused};

use super::{EventPlan, Work};
use crate::{
    exec::Frame,
    state::panes::{Newest, WindowPlan},
    steps::{ChangingPlan, Storage},
};

impl EventPlan {
    /// Commits store these words.
    fn kind(&self) -> String {
        let kind = match (&self.work, &self.clock) {
            (Work::Zoned(frame), _) => return frame.describe(),
            (Work::InOrder { plan, .. }, _) => {
                return format!(
                    "rows in the order of event time, with {} [{}]",
                    plan.kept().join(", and "),
                    plan.layout()
                );
            }
            (Work::Updates(plan), _) => return format!("windows with updates [{}: {}]", plan.meaning(), plan.layout()),
            (Work::Windows { .. }, _) => "a window by event time",
            (Work::Keyed { .. }, _) => "state by event time",
            (Work::OuterMatches, _) => "an outer join by event time",
            (Work::Matches { .. }, Some(_)) => "matches by event time",
            (Work::Matches { .. }, None) => "matches by batch time",
        };
        kind.to_owned()
    }

    pub(super) fn blank_files(&self) -> EventFiles {
        let keyed = match &self.work {
            Work::Keyed { plan, .. } => Some(KeyedFiles { shape: plan.shape.clone(), ..KeyedFiles::default() }),
            Work::Windows { .. }
            | Work::Matches { .. }
            | Work::Updates(_)
            | Work::OuterMatches
            | Work::Zoned(_)
            | Work::InOrder { .. } => None,
        };
        let stores = self.stored.blank().stores;
        EventFiles {
            kind: self.kind(),
            slide: self.slide(),
            length: self.length(),
            stores,
            keyed,
            ..EventFiles::default()
        }
    }

    fn has_windows(&self) -> bool {
        matches!(self.work, Work::Windows { .. })
    }

    fn slide(&self) -> Option<Millis> {
        self.has_windows().then_some(self.stored.frame.slide)
    }

    fn length(&self) -> Option<Millis> {
        matches!(self.work, Work::Windows { .. } | Work::OuterMatches).then_some(self.stored.frame.length)
    }

    /// Notes how far the stored windows have come, if this plan's are other ones.
    fn follow_frame(&self, files: &mut EventFiles) {
        if let (Some(length), Some(slide), Some(watermark)) = (files.length, files.slide, files.watermark)
            && self.stored.frame != (Frame { length, slide })
        {
            let mut ran_until = watermark.round_down(slide);
            let mut dropped_until = Frame { length, slide }.next_start(watermark);
            if let Some(earlier) = files.before_edit {
                ran_until = ran_until.max(earlier.ran_until);
                dropped_until = dropped_until.max(earlier.dropped_until);
            }
            files.before_edit = Some(BeforeEdit { ran_until, dropped_until });
            // A new slide may have windows that end after the last one that ran, and yet before the watermark.
            if slide != self.stored.frame.slide {
                files.watermark = Some(ran_until);
            }
        }
        files.slide = self.slide();
        files.length = self.length();
    }
}

impl Storage for EventPlan {
    fn panes(&self) -> Option<&WindowPlan> {
        (!matches!(self.work, Work::Updates(_))).then_some(&self.stored)
    }

    fn done_until(&self, stored: &StepState, batch_time: Timestamp) -> Option<Timestamp> {
        let StepState::Event(files) = stored else { return None };
        let (now, frame) = (if self.clock.is_some() { files.watermark? } else { batch_time }, self.stored.frame);
        Some(match &self.work {
            Work::Windows { .. } | Work::Updates(_) => frame.next_start(now),
            Work::Zoned(frame) => frame.start_of(frame.next_end(now)),
            Work::Matches { .. } => now - frame.length,
            Work::OuterMatches => now - frame.length - frame.length,
            Work::InOrder { .. } | Work::Keyed { .. } => now,
        })
    }

    fn keyed_by(&self) -> Option<&ChangingPlan> {
        if let Work::Updates(plan) | Work::InOrder { plan, .. } = &self.work { Some(plan) } else { None }
    }

    fn blank(&self) -> StepState {
        StepState::Event(self.blank_files())
    }

    fn adopt(&self, stored: StepState) -> Result<StepState> {
        let StepState::Event(mut files) = stored else { return Ok(stored) };
        if let Work::Updates(_) = self.work {
            return Ok(StepState::Event(EventFiles { stores: self.blank_files().stores, ..files }));
        }
        // A null in a new column would pass for a row without a match, or for one of another key.
        if matches!(self.work, Work::OuterMatches | Work::InOrder { .. }) {
            for (name, planned) in &self.stored.blank().stores {
                let is_stored =
                    |column: &&String| files.stores.get(name).is_none_or(|had| had.shape.columns.contains_key(*column));
                if let Some(column) = planned.shape.columns.keys().find(|column| !is_stored(column)) {
                    return Err(refused!("it needs `{column}`, which the {name} that wait do not have"));
                }
            }
        }
        files.stores = self.stored.adopt_stores(&files.stores)?;
        if self.has_windows() {
            self.stored.check_panes(&files.stores)?;
        }
        if let (Work::OuterMatches, Some(length)) = (&self.work, files.length)
            && length != self.stored.frame.length
        {
            return Err(refused!(
                "its rows have waited for {length}, and with another length some would come twice or never"
            ));
        }
        self.follow_frame(&mut files);
        if let (Work::Keyed { plan, .. }, Some(keyed)) = (&self.work, &mut files.keyed) {
            *keyed = plan.adopt_files(keyed)?;
        }
        Ok(StepState::Event(files))
    }

    fn label(&self, step: &str, stored: &mut StepState, _: Timestamp) {
        if let StepState::Event(files) = stored
            && self.has_windows()
        {
            let newest = Newest::Event {
                mark: files.marks.latest,
                lateness: self.clock.as_ref().map_or(Millis::ZERO, |clock| clock.lateness),
                watermark: files.watermark,
            };
            files.slide = files.slide.or(self.slide());
            files.length = files.length.or(self.length());
            self.stored.label(step, &mut files.stores, newest);
        }
    }

    fn pane_length(&self) -> Option<Millis> {
        self.has_windows().then(|| self.stored.frame.pane_length())
    }
}
