//! Points in time and lengths of time, in whole milliseconds.
//!
//! Wall time, batch time and event time are all [`Timestamp`]s, since they are compared with each other. A reading of a
//! clock that never steps is the [`Millis`] since that clock's origin, and so cannot be taken for any of them.

use std::{
    fmt,
    ops::{Add, Div, Mul, Rem, Sub},
    time::Duration,
};

use chrono::{DateTime, SecondsFormat};
use serde::{Deserialize, Serialize};
use weir_crds::Span;

/// Milliseconds since 1970 began in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(pub i64);

/// A length of time. Unlike a [`Duration`], it can be negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Millis(pub i64);

impl Timestamp {
    pub const UNIX_EPOCH: Self = Self(0);
    /// Before and after any time, for a range that has no bound.
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub fn now() -> Self {
        Self(std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64))
    }

    /// The last multiple of `step` that is not after this time.
    #[inline]
    pub fn round_down(self, step: Millis) -> Self {
        Self(self.0.div_euclid(step.0) * step.0)
    }

    /// The first multiple of `step` that is not before this time.
    #[inline]
    pub fn round_up(self, step: Millis) -> Self {
        (self - Millis::ONE).next_multiple(step)
    }

    /// The first multiple of `step` that is after this time.
    #[inline]
    pub fn next_multiple(self, step: Millis) -> Self {
        self.round_down(step) + step
    }

    pub fn is_multiple_of(self, step: Millis) -> bool {
        self.0 % step.0 == 0
    }

    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / 1e3
    }

    /// Zero if `earlier` is the later one.
    pub fn duration_since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    pub fn saturating_add(self, length: Millis) -> Self {
        Self(self.0.saturating_add(length.0))
    }

    pub fn saturating_sub(self, length: Millis) -> Self {
        Self(self.0.saturating_sub(length.0))
    }
}

impl Millis {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(1);

    pub const fn seconds(seconds: i64) -> Self {
        Self(seconds * 1_000)
    }

    pub const fn hours(hours: i64) -> Self {
        Self::seconds(hours * 3_600)
    }

    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / 1e3
    }

    /// The longest length that divides both.
    pub fn gcd(self, other: Self) -> Self {
        if other == Self::ZERO { Self(self.0.abs()) } else { other.gcd(self % other) }
    }
}

impl From<Duration> for Millis {
    fn from(duration: Duration) -> Self {
        Self(duration.as_millis() as i64)
    }
}

impl From<Span> for Millis {
    fn from(span: Span) -> Self {
        span.0.into()
    }
}

/// As RFC 3339 in UTC.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match DateTime::from_timestamp_millis(self.0) {
            Some(time) => f.write_str(&time.to_rfc3339_opts(SecondsFormat::AutoSi, true)),
            None => write!(f, "{} ms after 1970", self.0),
        }
    }
}

/// As a manifest would write it.
impl fmt::Display for Millis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.0 < 0 { "-" } else { "" };
        write!(f, "{sign}{}", Span::millis(self.0.unsigned_abs()))
    }
}

macro_rules! operators {
    ($($trait:ident::$method:ident($left:ty, $right:ty) -> $output:ident;)*) => {$(
        impl $trait<$right> for $left {
            type Output = $output;

            #[inline]
            fn $method(self, other: $right) -> $output {
                $output(self.0.$method(other.0))
            }
        }
    )*};
}

operators! {
    Add::add(Timestamp, Millis) -> Timestamp;
    Sub::sub(Timestamp, Millis) -> Timestamp;
    Sub::sub(Timestamp, Timestamp) -> Millis;
    Add::add(Millis, Millis) -> Millis;
    Sub::sub(Millis, Millis) -> Millis;
    Rem::rem(Millis, Millis) -> Millis;
}

impl Mul<i64> for Millis {
    type Output = Self;

    #[inline]
    fn mul(self, times: i64) -> Self {
        Self(self.0 * times)
    }
}

impl Div<i64> for Millis {
    type Output = Self;

    fn div(self, parts: i64) -> Self {
        Self(self.0 / parts)
    }
}

/// How many whole times the one fits in the other.
impl Div for Millis {
    type Output = i64;

    fn div(self, other: Self) -> i64 {
        self.0 / other.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_before_1970_round_as_later_ones_do() {
        let step = Millis(10);
        for (time, down, up, next) in [(-11, -20, -10, -10), (-10, -10, -10, 0), (0, 0, 0, 10), (1, 0, 10, 10)] {
            let time = Timestamp(time);
            let rounded = [time.round_down(step), time.round_up(step), time.next_multiple(step)];
            assert_eq!(rounded, [down, up, next].map(Timestamp));
        }
    }
}
