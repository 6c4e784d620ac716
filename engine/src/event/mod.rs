//! Steps that place rows by a column of time, and joins that give each match once.
//!
//! Such a step stores each batch's rows in runs of panes, as a window over batch time does. After the batch its
//! watermark moves, and whatever that has made due runs in rounds of its own.

mod admit;
mod carry;
mod due;
mod gauge;
mod lineage;
mod plan;
mod stage;
mod watermark;

use datafusion::{
    arrow::{
        array::{ArrayRef, AsArray, Int64Array},
        compute::cast,
        datatypes::{DataType, Int64Type, TimeUnit},
    },
    common::Result,
};

pub use self::{
    admit::{AdmitExec, AdmitPlanner, AdmitSpec, admitted},
    gauge::{Gauge, Place},
    lineage::origins,
    plan::{Clock, EventPlan, NEW, Work},
    stage::{Ending, EventStage, Firing, Outlook, Reading},
    watermark::{Listed, Moment, Standing, Standstill, Watermark},
};

/// The years 1 to 9999, in Unix milliseconds.
const USABLE_MS: std::ops::Range<i64> = -62_135_596_800_000..253_402_300_800_000;

/// Event time is counted in whole milliseconds. A time that is not usable is null.
fn millis(times: &ArrayRef) -> Result<Int64Array> {
    let numbers = cast(times, &DataType::Int64)?;
    let numbers = numbers.as_primitive::<Int64Type>();
    let times: Int64Array = match times.data_type() {
        DataType::Timestamp(TimeUnit::Second, _) => numbers.unary(|time| time.saturating_mul(1_000)),
        DataType::Timestamp(TimeUnit::Microsecond, _) => numbers.unary(|time| time.div_euclid(1_000)),
        DataType::Timestamp(TimeUnit::Nanosecond, _) => numbers.unary(|time| time.div_euclid(1_000_000)),
        _ => numbers.clone(),
    };
    if times.values().iter().all(|time| USABLE_MS.contains(time)) {
        return Ok(times);
    }
    Ok(times.unary_opt(|time| USABLE_MS.contains(&time).then_some(time)))
}
