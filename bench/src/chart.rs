//! The chart: a small bar chart for each comparison, each on a linear scale of its own.

use crate::report::{Panel, Unit, bar_label};

const COLUMNS: usize = 2;
const MARGIN: usize = 24;
const PANEL_WIDTH: usize = 430;
const NAME_WIDTH: usize = 90;
const LONGEST_BAR: f64 = 215.0;
const LINE: usize = 22;
const HEADING: usize = 28;

/// It brings its own background, so it stays readable where the page's theme is not the system's.
const STYLE: &str = "\
text { font: 13px system-ui, sans-serif; fill: #1f2328 } .strong { font-weight: 600 } .note { fill: #59636e }
.card { fill: #ffffff; stroke: #d1d9e0 } .ours { fill: #0969da } .peer { fill: #9aa4af } .estimate { opacity: 0.5 }
@media (prefers-color-scheme: dark) {
text { fill: #f0f6fc } .note { fill: #9198a1 }
.card { fill: #0d1117; stroke: #3d444d } .ours { fill: #4493f8 } .peer { fill: #656c76 }
}";

pub fn draw(panels: &[Panel]) -> String {
    let (mut body, mut top) = (String::new(), MARGIN);
    for row in panels.chunks(COLUMNS) {
        for (column, panel) in row.iter().enumerate() {
            body += &draw_panel(panel, MARGIN + column * PANEL_WIDTH, top);
        }
        top +=
            HEADING + LINE * row.iter().map(|panel| panel.bars.len()).max().unwrap_or(0) + MARGIN;
    }
    let (width, height) = (2 * MARGIN + COLUMNS * PANEL_WIDTH, top + MARGIN);
    let has_estimates = panels
        .iter()
        .flat_map(|panel| &panel.bars)
        .any(|bar| bar.is_estimate);
    let estimates = if has_estimates {
        " Pale bars are scaled up from fewer certificates."
    } else {
        ""
    };
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img">
<title>certkeeper beside other ACME clients</title>
<style>
{STYLE}
</style>
<rect class="card" x="0.5" y="0.5" width="{}" height="{}" rx="6"/>
{body}<text class="note" x="{MARGIN}" y="{}">Shorter is better, unless marked.{estimates}</text>
</svg>
"#,
        width - 1,
        height - 1,
        top + 4,
    )
}

fn draw_panel(panel: &Panel, left: usize, top: usize) -> String {
    let hint = if matches!(panel.unit, Unit::PerSecond) {
        " (longer is better)"
    } else {
        ""
    };
    let mut svg = text("strong", left, top + 13, &format!("{}{hint}", panel.title));
    let greatest = panel
        .bars
        .iter()
        .map(|bar| bar.value)
        .fold(f64::MIN_POSITIVE, f64::max);
    for (line, bar) in panel.bars.iter().enumerate() {
        let (x, y) = (left + NAME_WIDTH, top + HEADING + line * LINE);
        let length = ((bar.value / greatest * LONGEST_BAR).round() as usize).max(1);
        let (fill, weight) = if bar.is_ours() {
            ("ours", "strong")
        } else {
            ("peer", "note")
        };
        let shade = if bar.is_estimate { " estimate" } else { "" };
        svg += &text(weight, left, y + 12, &bar.name);
        svg += &format!(
            "<rect class=\"{fill}{shade}\" x=\"{x}\" y=\"{y}\" width=\"{length}\" height=\"15\"/>\n"
        );
        svg += &text(weight, x + length + 6, y + 12, &bar_label(bar, panel.unit));
    }
    svg
}

fn text(class: &str, x: usize, y: usize, words: &str) -> String {
    let words = words
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('`', "");
    format!("<text class=\"{class}\" x=\"{x}\" y=\"{y}\">{words}</text>\n")
}
