//! The figures by which a run is judged, whether simulated or real. Times are in seconds, and the interval is one.

#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub time: f64,
    pub records: f64,
    pub delay: f64,
    pub processing: f64,
}

impl Batch {
    pub fn end(&self) -> f64 {
        self.time + self.delay + self.processing
    }
}

/// The delay that `share` of the batches stay within.
pub fn delay(batches: &[Batch], share: f64) -> f64 {
    let mut delays: Vec<f64> = batches.iter().map(|batch| batch.delay).collect();
    delays.sort_by(f64::total_cmp);
    delays[((delays.len() - 1) as f64 * share).round() as usize]
}

pub fn late(batches: &[Batch]) -> usize {
    batches.iter().filter(|batch| batch.delay >= 1.0).count()
}

/// Records a second.
pub fn throughput(batches: &[Batch]) -> f64 {
    batches[1..].iter().map(|batch| batch.records).sum::<f64>() / (batches[batches.len() - 1].end() - batches[0].end())
}

/// How many batches it takes until one has `records`.
pub fn reaching(batches: &[Batch], records: f64) -> usize {
    batches.iter().position(|batch| batch.records >= records).map_or(usize::MAX, |index| index + 1)
}
