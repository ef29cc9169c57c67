//! The segments of a URL's path, as rules and requests are compared by.

use percent_encoding::percent_decode_str;

/// How many layers of percent-encoding are looked through.
const LAYERS: usize = 4;

/// The decoded segments of an absolute path, less an empty last one.
///
/// `None` if some server could read a part of it as `.` or `..`. Servers differ in how often they decode, in whether `\` and `%2F`
/// separate segments, and in what they drop after a `;`. A path with no such part stays beneath its first segments in all their readings.
pub fn path_segments(path: &str) -> Option<Vec<String>> {
    let decode = |text: &str| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    let mut plainest = path.to_owned();
    for _ in 0..LAYERS {
        plainest = percent_decode_str(&plainest)
            .decode_utf8_lossy()
            .into_owned();
    }
    let is_dots =
        |part: &str| part.contains('.') && part.chars().all(|c| c == '.' || c.is_whitespace());
    let is_ambiguous = decode(&plainest)? != plainest
        || plainest.contains(|c: char| c.is_control() || LOOK_ALIKES.contains(&c))
        || plainest.to_ascii_lowercase().contains("%u00")
        || plainest.split(['/', '\\', ';', '?', '#']).any(is_dots);
    let segments = path.strip_prefix('/').filter(|_| !is_ambiguous)?;
    segments.split_terminator('/').map(decode).collect()
}

/// What Unicode normalisation turns into dots or slashes, and what stands for bytes that are not UTF-8.
const LOOK_ALIKES: [char; 8] = [
    '\u{2024}', '\u{2025}', '\u{fe30}', '\u{fe52}', '\u{ff0e}', '\u{ff0f}', '\u{ff3c}', '\u{fffd}',
];
