//! The ratios as bars on a logarithmic scale, growing from 1.

use difc_benches::Row;

const LINE: usize = 24;

fn x(ratio: f64) -> f64 {
    520.0 + 56.0 * ratio.log2().clamp(-4.0, 3.0)
}

/// Takes each row with its ratio and its goal.
pub fn draw(rows: &[(&Row, f64, f64)]) -> String {
    let (one, bottom) = (x(1.0), LINE * (rows.len() + 1) + 8);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{}" y="18" text-anchor="end">difc is faster</text><text x="{}" y="18">slower</text>
<text x="8" y="18" fill="#555">time against the baseline; a tick marks the goal</text>
<path d="M{one} 6V{bottom}" stroke="#888"/>
"##,
        bottom + 8,
        one - 8.0,
        one + 8.0,
    );
    for (index, &(row, ratio, goal)) in rows.iter().enumerate() {
        let (top, colour) = (
            LINE * (index + 1) + 8,
            if ratio <= goal { "#2b7bb9" } else { "#d9822b" },
        );
        let (text, name, against) = (top + 13, row.name, row.against);
        svg += &format!(
            r##"<text x="8" y="{text}">{name}</text><text x="150" y="{text}" fill="#555">{against}</text>
<rect x="{:.1}" y="{top}" width="{:.1}" height="16" fill="{colour}"/><path d="M{:.1} {}v20" stroke="#000" stroke-width="2"/>
<text x="752" y="{text}" text-anchor="end">{ratio:.2}</text>
"##,
            x(ratio).min(one),
            (x(ratio) - one).abs(),
            x(goal),
            top - 2,
        );
    }
    svg + "</svg>\n"
}
