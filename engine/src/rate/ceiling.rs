//! Holds batches below a size that has run out of memory or disk. The estimator learns only from batches that finish.

/// One lost reader is seldom the batch's fault, and no batch this small is taken to have killed one.
const HARMLESS_RECORDS: u64 = 1_000;
/// With each batch, the ceiling doubles up to the first of these parts of the size that has failed, and then rises
/// briskly. Past the second it rises slowly, if a like size has failed before.
const SMALL_PART: f64 = 0.125;
const SAFE_PART: f64 = 0.7;
const BRISK_RISE: f64 = 1.1;
const SLOW_RISE: f64 = 1.005;

/// Sizes are the records of a batch's largest source.
#[derive(Clone, Debug, Default)]
pub struct BatchCeiling {
    records: Option<f64>,
    /// The first size of the last run of failures.
    failed_at: f64,
    /// It has failed twice. A single failure may have had a passing cause, such as a disk that a neighbour had filled.
    is_confirmed: bool,
    /// Since a batch has finished. Each cuts deeper, so that a failure which no size mends is soon reported.
    failures: i32,
    /// A single record has failed too, so the size was not the cause.
    is_futile: bool,
    /// The batch during which a reader was last lost, until a like one has finished.
    suspect: Option<u64>,
}

impl BatchCeiling {
    pub fn records(&self) -> Option<u64> {
        self.records.map(|records| records as u64)
    }

    /// Returns whether the next batch will be smaller.
    pub fn out_of_room(&mut self, size: u64) -> bool {
        let size = size.min(self.records().unwrap_or(u64::MAX)) as f64;
        if size <= 1.0 {
            self.is_futile = true;
            return false;
        }
        if self.failures == 0 {
            self.is_confirmed = self.records.is_some() && size >= SAFE_PART * self.failed_at;
            self.failed_at = size;
        }
        self.failures += 1;
        self.records = Some((size / 2_f64.powi(self.failures)).max(1.0));
        true
    }

    /// The kernel may have killed it for its memory. Returns whether the next batch will be smaller.
    pub fn reader_lost(&mut self, size: u64) -> bool {
        if size < 2 * HARMLESS_RECORDS || self.suspect.replace(size).is_none() {
            return false;
        }
        self.failed_at = size as f64;
        self.is_confirmed = true;
        self.records = Some(self.records.unwrap_or(f64::MAX).min((size / 2) as f64));
        true
    }

    pub fn finished(&mut self, size: u64) {
        if size == 0 {
            return;
        }
        self.failures = 0;
        self.suspect.take_if(|suspect| size >= *suspect / 4);
        let rise = |records: f64| match records / self.failed_at {
            ..SMALL_PART => 2.0 * records,
            SAFE_PART.. if self.is_confirmed => SLOW_RISE * records,
            _ => BRISK_RISE * records,
        };
        let is_futile = std::mem::take(&mut self.is_futile);
        self.records = self.records.map(rise).filter(|records| *records < 2.0 * self.failed_at && !is_futile);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_settle_below_what_fits_and_seldom_fail_again() {
        const FITS: u64 = 30_000;
        let mut ceiling = BatchCeiling::default();
        let mut sizes = Vec::new();
        for _ in 0..2_000 {
            let size = ceiling.records().unwrap_or(1_000_000);
            if size > FITS {
                assert!(ceiling.out_of_room(size));
            } else {
                ceiling.finished(size);
                sizes.push(size);
            }
        }
        assert!(sizes.len() > 1_950, "{} batches finished", sizes.len());
        assert!(sizes.iter().sum::<u64>() / sizes.len() as u64 > FITS * 3 / 4);
    }

    #[test]
    fn the_ceiling_is_gone_within_forty_batches_of_a_passing_failure() {
        for tries in 1..=4 {
            let mut ceiling = BatchCeiling::default();
            (0..tries).for_each(|_| assert!(ceiling.out_of_room(100_000)));
            (0..40).for_each(|_| ceiling.finished(1));
            assert_eq!(ceiling.records(), None, "after {tries} tries");
        }
    }

    #[test]
    fn a_failure_that_no_size_mends_is_given_up_within_seven_tries() {
        let mut ceiling = BatchCeiling::default();
        assert_eq!((0..20).take_while(|_| ceiling.out_of_room(1_000_000)).count(), 6);
        ceiling.finished(1);
        assert_eq!(ceiling.records(), None);
    }

    #[test]
    fn only_a_second_loss_in_a_row_shrinks_batches_and_the_ceiling_goes_in_the_end() {
        let mut ceiling = BatchCeiling::default();
        assert!(!ceiling.reader_lost(80_000));
        ceiling.finished(80_000);
        assert!(!ceiling.reader_lost(80_000));
        ceiling.finished(10);
        assert!(ceiling.reader_lost(80_000));
        assert_eq!(ceiling.records(), Some(40_000));
        (0..300).for_each(|_| ceiling.finished(40_000));
        assert_eq!(ceiling.records(), None);
    }
}
