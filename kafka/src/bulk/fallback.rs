//! Decides when the bulk client tries again by itself, and when it steps aside for librdkafka.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use weir_protocol::{Backoff, Subject, clients::ClientInUse};

use super::{Access, errors::is_routine};
use crate::Endpoint;

const BULK: &str = "bulk";
const LIBRDKAFKA: &str = "librdkafka";

/// An orderly change of leader takes well under a second. What lasts longer is an outage, which librdkafka explains.
const FOLLOW_FOR: Duration = Duration::from_secs(3);
const BETWEEN_LOOKUPS: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(300));
const PAUSES: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(600));
const LONGEST_PAUSE_AFTER_OUTAGE: Duration = Duration::from_secs(30);
/// A failure this long after the last is a new matter.
const FORGIVEN_AFTER: Duration = Duration::from_secs(1_200);

/// A run of routine failures.
#[derive(Default)]
pub(super) struct Following(Option<(Instant, Backoff)>);

impl Following {
    /// How long to wait before the next try, if there is to be one.
    pub fn delay_after(&mut self, cause: &io::Error, now: Instant) -> Option<Duration> {
        let (since, backoff) = self.0.get_or_insert((now, BETWEEN_LOOKUPS));
        (is_routine(cause) && now - *since < FOLLOW_FOR).then(|| backoff.delay())
    }
}

/// Says when the bulk client may be used.
pub struct BulkFallback {
    subject: Subject,
    access: Option<Arc<Access>>,
    in_use: ClientInUse,
    /// Since it last stepped aside. Until then, no failure counts as routine.
    has_worked: bool,
    following: Following,
    pauses: Backoff,
    /// When it last stepped aside, and for how long.
    pause: Option<(Instant, Duration)>,
}

impl BulkFallback {
    /// `known` are the properties that the caller honours, beside those of the connection.
    pub fn new(subject: Subject, endpoint: Endpoint, known: &[&str]) -> Self {
        let access = Access::of(endpoint, known)
            .inspect_err(|cause| tracing::info!("{subject}: using librdkafka, since {cause}"));
        Self {
            in_use: ClientInUse::new(&subject, if access.is_ok() { BULK } else { LIBRDKAFKA }),
            subject,
            access: access.ok().map(Arc::new),
            has_worked: false,
            following: Following::default(),
            pauses: PAUSES,
            pause: None,
        }
    }

    pub fn access(&self, now: Instant) -> Option<Arc<Access>> {
        let is_paused = self.pause.is_some_and(|(since, length)| now - since < length);
        if is_paused { None } else { self.access.clone() }
    }

    /// Whether a quota explains why a call takes long.
    pub fn is_throttled(&self) -> bool {
        self.access.as_ref().is_some_and(|access| access.is_throttled())
    }

    /// Returns how long to wait before the next try, with whichever client.
    pub fn failed(&mut self, cause: &io::Error, now: Instant) -> Duration {
        if self.has_worked
            && let Some(delay) = self.following.delay_after(cause, now)
        {
            tracing::debug!("{}: looking up the leaders, after: {cause}", self.subject);
            return delay;
        }
        self.step_aside(cause, now);
        Duration::ZERO
    }

    pub fn step_aside(&mut self, cause: &io::Error, now: Instant) {
        let is_new_outage = self.has_worked && is_routine(cause);
        if is_new_outage || self.pause.is_some_and(|(since, _)| now - since > FORGIVEN_AFTER) {
            self.pauses = PAUSES;
        }
        let longest = if is_routine(cause) { LONGEST_PAUSE_AFTER_OUTAGE } else { Duration::MAX };
        let length = self.pauses.delay().min(longest);
        tracing::info!("{}: using librdkafka for {} s, after: {cause}", self.subject, length.as_secs());
        self.pause = Some((now, length));
        self.has_worked = false;
        self.in_use.set(LIBRDKAFKA);
    }

    /// Every broker that it needs has served it.
    pub fn worked(&mut self) {
        self.following = Following::default();
        if !std::mem::replace(&mut self.has_worked, true) && self.pause.is_some() {
            tracing::info!("{}: using the bulk client again", self.subject);
            self.in_use.set(BULK);
        }
    }

    /// librdkafka has an error of its own to see through.
    pub fn postpone(&mut self, now: Instant) {
        self.pause = self.pause.map(|(_, length)| (now, length));
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::ResponseError;

    use super::*;
    use crate::bulk::errors::from_broker;

    fn fallback() -> BulkFallback {
        BulkFallback::new(
            Subject::Source("in".into()),
            Endpoint::new(&["broker:9092".into()], &Default::default(), None),
            &[],
        )
    }

    #[test]
    fn only_a_property_that_would_change_what_it_does_is_left_to_librdkafka() {
        for (key, value, keeps_bulk) in [
            ("linger.ms", "5", true),
            ("batch.size", "100000", true),
            ("partitioner", "murmur2_random", true),
            ("partitioner", "consistent", false),
            ("check.crcs", "false", false),
        ] {
            let properties = [(key.to_owned(), weir_crds::Scalar(value.to_owned()))].into();
            assert_eq!(Access::of(Endpoint::new(&[], &properties, None), &[]).is_ok(), keeps_bulk, "{key}");
        }
    }

    #[test]
    fn any_number_of_changes_of_leader_are_followed() {
        let mut fallback = fallback();
        let mut now = Instant::now();
        for _ in 0..100 {
            fallback.worked();
            for _ in 0..5 {
                now += fallback.failed(&from_broker(ResponseError::NotLeaderOrFollower), now);
                assert!(fallback.access(now).is_some());
            }
        }
    }

    #[test]
    fn an_outage_is_left_to_librdkafka_but_never_for_minutes() {
        let mut fallback = fallback();
        let began = Instant::now();
        let mut now = began;
        fallback.worked();
        while fallback.access(now).is_some() {
            now += fallback.failed(&io::ErrorKind::ConnectionRefused.into(), now);
        }
        assert_eq!((now - began).as_secs(), FOLLOW_FOR.as_secs());
        for _ in 0..10 {
            now += LONGEST_PAUSE_AFTER_OUTAGE;
            assert!(fallback.access(now).is_some());
            fallback.failed(&io::ErrorKind::ConnectionRefused.into(), now);
            assert!(fallback.access(now).is_none());
        }
    }

    #[test]
    fn any_other_error_is_left_to_librdkafka_at_once() {
        let mut fallback = fallback();
        let now = Instant::now();
        fallback.worked();
        fallback.failed(&from_broker(ResponseError::OffsetOutOfRange), now);
        assert!(fallback.access(now).is_none());
    }
}
