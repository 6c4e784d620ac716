//! Windows that follow a time zone's clock.
//!
//! A bound is the first moment at which that clock shows a multiple of the slide, or has jumped past one. So the day on
//! which summer time ends has 25 hours, and the hour that comes twice is one window.

use chrono::{DateTime, Offset, TimeZone};
use datafusion::arrow::array::timezone::Tz;
use weir_protocol::{Millis, Result, Timestamp};

/// Every zone has been a multiple of this from UTC since 1980.
pub const ZONED_PANE: Millis = Millis::seconds(15 * 60);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ZonedFrame {
    zone: String,
    length: Millis,
    slide: Millis,
}

impl ZonedFrame {
    pub fn new(zone: &str, length: Millis, slide: Millis) -> Result<Self> {
        weir_formats::times::zone(zone)?;
        Ok(Self { zone: zone.to_owned(), length, slide })
    }

    /// The first end after this time.
    pub fn next_end(&self, time: Timestamp) -> Timestamp {
        let mut shown = self.shown_at(time).next_multiple(self.slide);
        while self.moment_of(shown) <= time {
            shown = shown + self.slide;
        }
        self.moment_of(shown)
    }

    /// The last end up to this time.
    pub fn last_end(&self, time: Timestamp) -> Timestamp {
        let mut shown = self.shown_at(self.next_end(time)).round_down(self.slide);
        while self.moment_of(shown) > time {
            shown = shown - self.slide;
        }
        self.moment_of(shown)
    }

    /// Where the clock jumps past several ends at once, the window is that of the first.
    pub fn start_of(&self, end: Timestamp) -> Timestamp {
        self.moment_of(self.shown_at(end - Millis::ONE).next_multiple(self.slide) - self.length)
    }

    /// The end of the last window that holds this time.
    pub fn last_showing(&self, time: Timestamp) -> Timestamp {
        self.moment_of((self.shown_at(time) + self.length).round_down(self.slide)).max(self.last_end(time))
    }

    /// The start and the end of each window that ends in `(after, until]`, and holds any of these rising panes.
    pub fn windows_with(
        &self,
        panes: impl Iterator<Item = Timestamp>,
        (mut after, until): (Timestamp, Timestamp),
    ) -> Vec<(Timestamp, Timestamp)> {
        let mut windows = Vec::new();
        for pane in panes {
            loop {
                let end = self.next_end(after.max(pane - Millis::ONE));
                let start = self.start_of(end);
                if end > until || start >= pane {
                    break;
                }
                windows.push((start, end));
                after = end;
            }
        }
        windows
    }

    /// Commits store these words.
    pub fn describe(&self) -> String {
        format!("a window of {} for every {} in {}", self.length, self.slide, self.zone)
    }

    /// What the clock shows, as if it were UTC's.
    fn shown_at(&self, time: Timestamp) -> Timestamp {
        let offset = self.parsed().zip(DateTime::from_timestamp_millis(time.0));
        let seconds =
            offset.map_or(0, |(zone, time)| zone.offset_from_utc_datetime(&time.naive_utc()).fix().local_minus_utc());
        time + ZONED_PANE * (i64::from(seconds) * 1_000 / ZONED_PANE.0)
    }

    /// The first moment at which the clock shows this, or anything later.
    fn moment_of(&self, shown: Timestamp) -> Timestamp {
        let mut moment = shown - Millis::hours(16);
        while self.shown_at(moment) < shown {
            moment = moment + ZONED_PANE;
        }
        moment
    }

    fn parsed(&self) -> Option<Tz> {
        self.zone.parse().ok()
    }
}
