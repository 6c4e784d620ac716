//! Draws Nexmark's ratios as SVG.

const ROW_HEIGHT: f64 = 20.0;
const LEFT: f64 = 50.0;
const TOP: f64 = 40.0;
const WIDTH: f64 = 600.0;

/// A bar for each query, and a line where weir and its best peer are level.
pub fn draw(ratios: &[(&str, f64)]) -> String {
    let most = ratios.iter().map(|(_, ratio)| *ratio).fold(1.0, f64::max);
    let across = |ratio: f64| LEFT + WIDTH * ratio / most;
    let height = TOP + ROW_HEIGHT * (ratios.len() + 1) as f64;
    let text = |x: f64, y: f64, anchor: &str, words: &str| {
        format!(r#"<text x="{x:.0}" y="{y:.0}" text-anchor="{anchor}">{words}</text>"#)
    };
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="710" height="{height}" font-family="sans-serif" font-size="13">"#
        ),
        format!(r#"<rect width="710" height="{height}" fill="white"/>"#),
        text(LEFT, 22.0, "start", "Nexmark: records a CPU-second, weir ÷ the better of Flink and Spark"),
    ];
    for (row, (query, ratio)) in ratios.iter().enumerate() {
        let y = TOP + ROW_HEIGHT * row as f64;
        let width = across(*ratio) - LEFT;
        parts.push(format!(r##"<rect x="{LEFT}" y="{y}" width="{width:.0}" height="15" fill="#2b6cb0"/>"##));
        parts.push(text(LEFT - 6.0, y + 12.0, "end", query));
        parts.push(text(across(*ratio) + 6.0, y + 12.0, "start", &format!("{ratio:.1}")));
    }
    let (level, bottom) = (across(1.0), height - ROW_HEIGHT);
    parts.push(format!(r#"<path d="M{level:.0} {} V{bottom}" stroke="black" stroke-dasharray="3"/>"#, TOP - 5.0));
    parts.push(text(level, bottom + 14.0, "middle", "level"));
    parts.join("\n") + "\n</svg>\n"
}
