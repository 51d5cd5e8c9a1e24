//! The benchmark's ratios as an SVG bar chart.

pub struct Row {
    pub label: String,
    pub ours: f64,
    pub theirs: f64,
}

const LEFT: f64 = 230.0;
const PER_DECADE: f64 = 170.0;
const TOP: usize = 64;
const ROW_HEIGHT: usize = 42;
const OURS: &str = "#1565c0";
const THEIRS: &str = "#9e9e9e";

/// The scale is logarithmic and starts at the floor, so a bar's length is what a call adds to it.
fn x(ratio: f64) -> f64 {
    LEFT + ratio.max(1.0).log10() * PER_DECADE
}

pub fn draw(rows: &[Row]) -> String {
    let bottom = TOP + rows.len() * ROW_HEIGHT;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="800" height="{}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="12" y="24" font-size="15" font-weight="bold">Time of an ADD, as a multiple of starting a program that does nothing</text>
<rect x="{LEFT}" y="37" width="12" height="12" fill="{OURS}"/><text x="248" y="48">block-ipam</text>
<rect x="340" y="37" width="12" height="12" fill="{THEIRS}"/><text x="358" y="48">host-local</text>
"##,
        bottom + 30
    );
    for ratio in [1.0, 10.0, 100.0, 1000.0] {
        let (x, below) = (x(ratio), bottom + 18);
        svg += &format!("<path d=\"M{x} {TOP}V{bottom}\" stroke=\"#ddd\"/>");
        svg += &format!("<text x=\"{x}\" y=\"{below}\" text-anchor=\"middle\">{ratio}×</text>\n");
    }
    for (row, top) in rows.iter().zip((TOP + 4..).step_by(ROW_HEIGHT)) {
        let (right, middle) = (LEFT - 10.0, top + 20);
        svg += &format!(
            "<text x=\"{right}\" y=\"{middle}\" text-anchor=\"end\">{}</text>\n",
            row.label
        );
        for (ratio, colour, y) in [(row.ours, OURS, top), (row.theirs, THEIRS, top + 16)] {
            let (width, after, baseline) = (x(ratio) - LEFT, x(ratio) + 5.0, y + 12);
            svg += &format!(
                "<rect x=\"{LEFT}\" y=\"{y}\" width=\"{width:.1}\" height=\"14\" fill=\"{colour}\"/>"
            );
            svg += &format!("<text x=\"{after:.1}\" y=\"{baseline}\">{ratio:.1}×</text>\n");
        }
    }
    svg + "</svg>\n"
}
