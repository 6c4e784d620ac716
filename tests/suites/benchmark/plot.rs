//! Draws runs' scheduling delay and batch sizes as SVG.

use std::ops::Range;

use crate::closed_loop::batches::Batch;

const PANEL_HEIGHT: f64 = 150.0;

fn across(seconds: f64) -> f64 {
    60.0 + seconds.max(0.0) * 7.0
}

/// Each run has a name and a colour. `slow` is shaded.
pub fn draw(runs: &[(&str, &str, &[Batch])], slow: Range<f64>) -> String {
    let text = |x: f64, y: f64, style: &str, words: &str| format!(r#"<text x="{x}" y="{y}" {style}>{words}</text>"#);
    let mut parts = vec![r#"<rect width="710" height="450" fill="white"/>"#.to_owned()];
    let delay: fn(&Batch) -> f64 = |batch| batch.delay;
    let panels =
        [("Scheduling delay, s", 190.0, 10.0, delay), ("Records in a batch", 400.0, 12_500.0, |batch| batch.records)];
    for (title, bottom, most, value) in panels {
        let top = bottom - PANEL_HEIGHT;
        let up = |value: f64| bottom - value / most * PANEL_HEIGHT;
        let left = across(slow.start);
        let width = across(slow.end) - across(slow.start);
        parts.push(format!(r##"<rect x="{left}" y="{top}" width="{width}" height="{PANEL_HEIGHT}" fill="#eee"/>"##));
        parts.push(text(60.0, top - 12.0, r#"font-weight="bold""#, title));
        for mark in (0..=5).map(|step| most * f64::from(step) / 5.0) {
            parts.push(format!(r##"<path d="M60 {:.0}H690" stroke="#ccc"/>"##, up(mark)));
            parts.push(text(52.0, up(mark).round() + 4.0, r#"text-anchor="end""#, &mark.to_string()));
        }
        for (_, colour, batches) in runs {
            let points: String =
                batches.iter().map(|batch| format!("{:.0},{:.0} ", across(batch.time), up(value(batch)))).collect();
            parts.push(format!(r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>"#));
        }
    }
    let centred = r#"text-anchor="middle""#;
    parts.extend((0..10).map(|step| text(across(f64::from(step * 10)), 420.0, centred, &format!("{} s", step * 10))));
    parts.push(text(across(slow.start.midpoint(slow.end)), 28.0, centred, "each record costs 4 times as much"));
    for (index, (name, colour, _)) in runs.iter().enumerate() {
        parts.push(text(570.0 + 85.0 * index as f64, 28.0, &format!(r#"fill="{colour}" font-weight="bold""#), name));
    }
    let head =
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 710 435" font-family="sans-serif" font-size="12">"#;
    format!("{head}\n{}\n</svg>\n", parts.join("\n"))
}
