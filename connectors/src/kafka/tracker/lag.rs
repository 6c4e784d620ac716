//! Divides a batch's records among partitions, by their lag.

use std::collections::HashMap;

/// This part of a batch is enough to give every partition its floor.
const FLOORS_PART: f64 = 0.25;

/// What each partition is owed, in fractions of a record. A rate below one record a partition thus still moves.
#[derive(Debug, Default)]
pub struct LagShares(HashMap<String, f64>);

impl LagShares {
    /// No partition gets more than its lag or, on average, than `cap`. What those leave goes to the others.
    ///
    /// None gets less than a floor either. One deep backlog would otherwise put all partitions as far behind in time.
    pub fn divide(&mut self, records: u64, lags: &[(&str, u64)], cap: f64) -> Vec<u64> {
        let mut by_lag: Vec<usize> = (0..lags.len()).filter(|index| lags[*index].1 > 0).collect();
        by_lag.sort_by_key(|index| std::cmp::Reverse(lags[*index].1));
        let floor = records as f64 * FLOORS_PART / by_lag.len() as f64;
        // What a plain share lacks of the floor is set aside first.
        let plain = shares(records as f64, lags, &by_lag, cap, &vec![0.0; lags.len()]);
        let top_up = |(&(_, lag), share): (&(&str, u64), f64)| (floor.min(lag as f64).min(cap) - share).max(0.0);
        let top_ups: Vec<f64> = lags.iter().zip(plain).map(top_up).collect();
        let shares = shares(records as f64, lags, &by_lag, cap, &top_ups);

        let mut quotas = vec![0; lags.len()];
        let mut owed = vec![0.0; lags.len()];
        for &index in &by_lag {
            let (name, lag) = lags[index];
            let due = shares[index] + self.0.get(name).copied().unwrap_or_default();
            quotas[index] = (due as u64).min(lag);
            owed[index] = due - quotas[index] as f64;
        }
        // The fractions add up to whole records, which those who are owed the most get ahead of time.
        by_lag.sort_by(|a, b| owed[*b].total_cmp(&owed[*a]));
        let spare = (owed.iter().sum::<f64>() + 1e-6) as usize;
        for index in by_lag.into_iter().take(spare) {
            if quotas[index] < lags[index].1 && (quotas[index] as f64) < cap {
                (quotas[index], owed[index]) = (quotas[index] + 1, owed[index] - 1.0);
            }
        }
        self.0 = lags.iter().zip(owed).map(|((name, _), owed)| ((*name).to_owned(), owed)).collect();
        quotas
    }
}

/// Each partition gets its top-up, and of the rest a share by its lag. The longest meets the cap first.
fn shares(records: f64, lags: &[(&str, u64)], by_lag: &[usize], cap: f64, top_ups: &[f64]) -> Vec<f64> {
    let mut left = records - top_ups.iter().sum::<f64>();
    let mut lag_left = lags.iter().map(|(_, lag)| *lag as f64).sum::<f64>();
    let mut shares = vec![0.0; lags.len()];
    for &index in by_lag {
        let lag = lags[index].1 as f64;
        shares[index] = (top_ups[index] + left * (lag / lag_left)).min(lag).min(cap);
        left -= shares[index] - top_ups[index];
        lag_left -= lag;
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_follow_the_lag_and_a_capped_partition_leaves_its_rest_to_the_others() {
        let lags = [("a", 6_000), ("b", 3_000), ("c", 1_000), ("idle", 0)];
        assert_eq!(LagShares::default().divide(100, &lags, f64::MAX), [60, 30, 10, 0]);
        assert_eq!(LagShares::default().divide(100, &lags, 40.0), [40, 40, 20, 0]);
        assert_eq!(LagShares::default().divide(u64::MAX, &lags, f64::MAX), [6_000, 3_000, 1_000, 0]);
        // What the cap leaves lifts the others above their floor.
        assert_eq!(LagShares::default().divide(100, &[("a", 60_000), ("b", 3_000), ("c", 1_000)], 60.0), [60, 30, 10]);
    }

    #[test]
    fn a_deep_backlog_does_not_hold_up_the_small_partitions() {
        let lags = [("deep", 1_000_000), ("small", 3), ("behind", 900), ("idle", 0)];
        let mut shares = LagShares::default();
        assert_eq!(shares.divide(1_200, &lags, f64::MAX), [1_097, 3, 100, 0]);
        assert_eq!(shares.divide(1_200, &lags, 500.0), [500, 3, 500, 0]);
    }

    #[test]
    fn one_record_a_batch_moves_and_reaches_each_of_64_partitions() {
        let names: Vec<String> = (0..64).map(|index| index.to_string()).collect();
        let lags: Vec<(&str, u64)> = names.iter().map(|name| (name.as_str(), 1_000)).collect();
        let mut shares = LagShares::default();
        let mut totals = vec![0; 64];
        for _ in 0..128 {
            let quotas = shares.divide(1, &lags, f64::MAX);
            assert_eq!(quotas.iter().sum::<u64>(), 1);
            totals.iter_mut().zip(quotas).for_each(|(total, quota)| *total += quota);
        }
        assert_eq!(totals, [2; 64]);
    }

    #[test]
    fn over_many_batches_neither_the_rate_nor_the_cap_is_passed() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..200 {
            let records = random.u64(0..50);
            let cap = random.f64() * 20.0;
            let mut shares = LagShares::default();
            let lags = ["a", "b", "c", "d", "e"].map(|name| (name, random.u64(100..5_000)));
            let batches: Vec<Vec<u64>> = (0..100).map(|_| shares.divide(records, &lags, cap)).collect();
            let total = batches.iter().flatten().sum::<u64>() as f64;
            assert!((total - (records as f64).min(5.0 * cap) * 100.0).abs() <= 5.0, "{total} for {records}, {cap}");
            assert!(
                (0..5).all(|index| batches.iter().map(|quotas| quotas[index]).sum::<u64>() as f64 <= cap * 100.0 + 1.0)
            );
        }
    }
}
