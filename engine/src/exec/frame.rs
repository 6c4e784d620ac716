//! When windows run, and which panes they hold.

use datafusion::arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};
use weir_protocol::{Millis, Timestamp};

/// The column of a stored row that names its pane.
pub const PANE: &str = "weir pane";

pub fn pane_field() -> Field {
    Field::new(PANE, DataType::Int64, true)
}

/// The window that ends at `end` holds the batches whose times are above `end - length`, up to `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    pub length: Millis,
    pub slide: Millis,
}

impl Frame {
    /// The end of the pane that holds a batch of this time.
    pub fn pane_of(self, time: Timestamp) -> Timestamp {
        time.round_up(self.pane_length())
    }

    /// Where the first window that ends after `time` begins.
    pub fn next_start(self, time: Timestamp) -> Timestamp {
        time.next_multiple(self.slide) - self.length
    }

    /// The most windows that hold one pane.
    pub fn overlap(self) -> i64 {
        (self.length + self.slide - Millis::ONE) / self.slide
    }

    pub fn pane_length(self) -> Millis {
        self.length.gcd(self.slide)
    }

    /// The end of the first window after `after` that holds any of these panes.
    pub fn next_showing(self, first_pane: Timestamp, last_pane: Timestamp, after: Timestamp) -> Option<Timestamp> {
        let end = first_pane.round_up(self.slide).max(after.next_multiple(self.slide));
        (end - self.length < last_pane).then_some(end)
    }

    /// Whether adding one slide and subtracting another is less work than merging all.
    pub fn is_long(self) -> bool {
        self.length > self.slide * 3
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_that_is_shorter_than_its_slide_skips_batches() {
        let frame = Frame { length: Millis(2), slide: Millis(3) };
        let panes = [1, 2, 3, 4, 5].map(|time| frame.pane_of(Timestamp(time)));
        let showings = panes.map(|pane| frame.next_showing(pane, pane, Timestamp(0)).map(|end| end.0));
        assert_eq!(showings, [None, Some(3), Some(3), None, Some(6)]);
    }
}
