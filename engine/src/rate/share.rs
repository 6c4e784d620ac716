//! Divides a source's rate among its readers.

/// Whoever is not throttled is offered this much more than it took, so that it can grow.
pub(super) const HEADROOM: f64 = 1.25;

/// What a reader that took records at `rate` would like.
pub fn demand(rate: f64, throttled: bool) -> f64 {
    if throttled { f64::INFINITY } else { rate * HEADROOM }
}

/// Gives each reader its demand, as far as `total` goes, and within `floor` and `ceiling`. The ceiling outranks the floor.
///
/// What nobody asks for is spread evenly, ready for a burst.
pub fn share(total: f64, demands: &[f64], floor: f64, ceiling: f64) -> Vec<f64> {
    let floor = floor.min(ceiling);
    let mut shares = vec![floor; demands.len()];
    fill(&mut shares, total, |reader| demands[reader].clamp(floor, ceiling));
    fill(&mut shares, total, |_| ceiling);
    shares
}

/// Raises all shares by the same amount, each up to its cap, until they add up to `total`.
fn fill(shares: &mut [f64], total: f64, cap: impl Fn(usize) -> f64) {
    let mut left = (total - shares.iter().sum::<f64>()).max(0.0);
    let mut by_room: Vec<(usize, f64)> =
        shares.iter().enumerate().map(|(reader, share)| (reader, cap(reader) - share)).collect();
    by_room.sort_by(|a, b| a.1.total_cmp(&b.1));
    for (done, (reader, room)) in by_room.iter().enumerate() {
        let raise = room.min(left / (by_room.len() - done) as f64);
        shares[*reader] += raise;
        left -= raise;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THROTTLED: f64 = f64::INFINITY;

    #[test]
    fn a_hot_reader_gets_what_the_others_leave() {
        assert_eq!(share(1_000.0, &[THROTTLED, 150.0, 0.0], 100.0, f64::MAX), [750.0, 150.0, 100.0]);
        assert_eq!(share(1_000.0, &[THROTTLED, 0.0], 100.0, 600.0), [600.0, 400.0]);
        assert_eq!(share(20.0, &[THROTTLED, 0.0], 100.0, 10.0), [10.0, 10.0]);
    }

    #[test]
    fn shares_add_up_and_stay_within_their_bounds() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2_000 {
            let demands: Vec<f64> =
                (0..random.usize(1..9)).map(|_| if random.bool() { THROTTLED } else { random.f64() * 1e4 }).collect();
            let floor = random.f64() * 100.0;
            let ceiling = floor + random.f64() * 1e4;
            let total = (floor + random.f64() * (ceiling - floor)) * demands.len() as f64;
            let shares = share(total, &demands, floor, ceiling);
            assert!((shares.iter().sum::<f64>() - total).abs() < 1e-6, "{shares:?} of {total}");
            assert!(shares.iter().all(|share| (floor - 1e-9..=ceiling + 1e-9).contains(share)), "{shares:?}");
        }
    }
}
