//! The steps of publishing one delivery through a transactional lane.

/// A step that fails ends the attempt. The driver then grants a new lease, and the next attempt fences again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaneStep {
    /// Shut out earlier publishers, and abort or finish their transaction.
    Fence,
    /// Read the sequence of the last delivery that the lane published.
    ReadMarker,
    /// Write the rows and the new marker in one transaction.
    Transact,
    Done,
}

/// One publisher's hold on a lane, for the length of one lease.
#[derive(Clone, Copy, Debug, Default)]
pub struct LaneWrite {
    fenced: bool,
    /// Trusted only after the fence, when nobody else can move it.
    marker: Option<u64>,
}

impl LaneWrite {
    pub fn step(&self, sequence: u64) -> LaneStep {
        match self.marker {
            _ if !self.fenced => LaneStep::Fence,
            None => LaneStep::ReadMarker,
            Some(marker) if marker < sequence => LaneStep::Transact,
            Some(_) => LaneStep::Done,
        }
    }

    pub fn fenced(&mut self) {
        *self = Self { fenced: true, marker: None };
    }

    /// The marker was read, or a transaction has set it.
    pub fn marker_is(&mut self, sequence: u64) {
        self.marker = Some(sequence);
    }
}
