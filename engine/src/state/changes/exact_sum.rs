//! A sum of floats that rounds only when it is read, so that a value which is taken away again leaves no trace.

/// Values above this are summed apart, divided by it, so that no partial sum overflows.
const LARGE: f64 = (1_u128 << 127) as f64;

#[derive(Clone, Debug, Default)]
pub(super) struct ExactSum {
    /// How many values are NaN, infinity and negative infinity.
    specials: [f64; 3],
    /// Of the small values and of the large: floats whose digits do not overlap, the least first.
    partials: [Vec<f64>; 2],
}

impl ExactSum {
    pub fn add(&mut self, value: f64, weight: i64) {
        let weight = weight as f64;
        if !value.is_finite() {
            self.specials[if value.is_nan() { 0 } else { 1 + usize::from(value < 0.0) }] += weight;
            return;
        }
        let is_large = value.abs() > LARGE;
        let value = if is_large { value / LARGE } else { value };
        let partials = &mut self.partials[usize::from(is_large)];
        let product = value * weight;
        grow(partials, product);
        if weight.abs() != 1.0 {
            grow(partials, value.mul_add(weight, -product));
        }
    }

    pub fn value(&self) -> f64 {
        let [small, large] = self.partials.each_ref().map(|partials| partials.iter().fold(0.0, |sum, part| sum + part));
        let specials = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY].into_iter().zip(self.specials);
        let specials = specials.filter(|(_, count)| *count > 0.0).map(|(special, _)| special);
        specials.reduce(|a, b| a + b).unwrap_or(small + large * LARGE)
    }

    /// Floats of 8 bytes: the three counts, how many partials are small, and the partials.
    pub fn bytes(&self) -> Vec<u8> {
        let [small, large] = &self.partials;
        let count = [small.len() as f64];
        self.specials.iter().chain(&count).chain(small).chain(large).flat_map(|float| float.to_le_bytes()).collect()
    }

    pub fn read(bytes: &[u8]) -> Self {
        let mut floats = bytes.as_chunks().0.iter().copied().map(f64::from_le_bytes);
        let specials = [(); 3].map(|()| floats.next().unwrap_or(0.0));
        let count = floats.next().unwrap_or(0.0) as usize;
        let small = floats.by_ref().take(count).collect();
        Self { specials, partials: [small, floats.collect()] }
    }
}

/// What each addition rounds away is kept as a partial.
fn grow(partials: &mut Vec<f64>, mut value: f64) {
    partials.retain_mut(|partial| {
        let sum = value + *partial;
        let taken = sum - value;
        *partial = (value - (sum - taken)) + (*partial - taken);
        value = sum;
        *partial != 0.0
    });
    partials.extend((value != 0.0).then_some(value));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_that_are_taken_away_leave_no_trace() {
        let mut sum = ExactSum::default();
        sum.add(0.25, 3);
        for (value, expected) in
            [(1e20, 3e20), (0.1, 3e20), (f64::MAX, f64::INFINITY), (f64::NEG_INFINITY, f64::NEG_INFINITY)]
        {
            sum.add(value, 3);
            sum = ExactSum::read(&sum.bytes());
            assert_eq!(sum.value(), expected);
        }
        sum.add(f64::NAN, 1);
        assert!(sum.value().is_nan());
        sum.add(f64::NAN, -1);
        [0.1, f64::MAX, 1e20, f64::NEG_INFINITY].repeat(3).into_iter().for_each(|value| sum.add(value, -1));
        assert_eq!(sum.value(), 0.75);
    }
}
