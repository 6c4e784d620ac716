//! A day of backlog in skewed partitions, counted by event time and, for comparison, by batch time.

use anyhow::Result;
use serde_json::json;

use crate::{
    broker::{Broker, PARTITIONS},
    data::{Answer, Events},
    engine::Running,
    measure::{self, PER_CPU_SECOND, PER_SECOND},
    report::Report,
    workload::{Task, Topics, VIEWS, Workload},
};

const TABLE: &str = "replay of a day";
const DAY_MS: u64 = 86_400_000;
const WINDOW_MS: u64 = 300_000;
/// These follow the day by an hour, in every partition, and so close its last window.
const CLOSING_RECORDS: u64 = 512;

pub fn measure(broker: &Broker, records: u64, report: &mut Report) -> Result<()> {
    for (size, records) in [("a third", records / 3), ("all", records)] {
        let input = broker.topic(PARTITIONS)?;
        let mut events = Events::new();
        let mut by_window = Answer::new();
        // Each partition covers the whole day, with half as many records as the one before.
        input.fill_with(records + CLOSING_RECORDS, None, |index, event| {
            let time_ms = if index < records { DAY_MS * index / records } else { DAY_MS + 12 * WINDOW_MS };
            if let Some(campaign) = events.next(time_ms as i64, event)
                && index < records
            {
                *by_window.entry(format!("campaign-{campaign} {}", time_ms / WINDOW_MS)).or_default() += 1;
            }
            (index.trailing_zeros() as i32).min(PARTITIONS - 1)
        })?;
        let [by_campaign, ..] = events.answers();
        for mode in ["Receiver", "Direct"] {
            let [by_batch, by_event] = ["batch", "event"].map(|time| format!("{mode}, {size}, by {time} time"));
            for (row, answer) in [(&by_batch, &by_campaign), (&by_event, &by_window)] {
                let output = broker.topic(PARTITIONS)?;
                let mut spec =
                    Task { workload: Workload::Yahoo, topics: Topics::new(broker, &input, &output) }.spec(mode);
                if *row == by_event {
                    let key = format!("campaign || ' ' || (to_unixtime(window_start()) * 1000 / {WINDOW_MS})");
                    let sql = format!(
                        "SELECT {key} AS key, count(*) AS n {} GROUP BY campaign",
                        VIEWS.replace("events", "timed")
                    );
                    spec["steps"] = json!([
                        {"name": "timed", "sql": "SELECT *, to_timestamp_millis(event_time) AS time FROM events"},
                        {"name": "result", "window": {"length": "5m", "eventTime": "time", "lateness": "1m"}, "sql": sql},
                    ]);
                }
                let check = |running: &mut Running| measure::check(running, &output, Workload::Yahoo, answer);
                let figures = measure::work_off(&mut Running::weir(spec, 1)?, records + CLOSING_RECORDS, check)?;
                report.add(TABLE, row, figures);
            }
            let ratio = |figure| Some(report.last(TABLE, &by_event, figure)? / report.last(TABLE, &by_batch, figure)?);
            let ratios = [("records/CPU-s ÷ batch time", PER_CPU_SECOND), ("records/s ÷ batch time", PER_SECOND)];
            let ratios = ratios.into_iter().filter_map(|(name, figure)| Some((name, ratio(figure)?))).collect();
            report.add(TABLE, &by_event, ratios);
        }
    }
    Ok(())
}
