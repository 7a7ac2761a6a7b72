//! Text that fits in a label, and stays text there.

use itertools::Itertools;

/// The most characters of a line.
const WIDTH: usize = 52;
/// The most lines of a paragraph.
const HEIGHT: usize = 4;

/// Text with nothing left that DOT, records or Graphviz's entities give a meaning.
pub(super) fn escaped(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '"' | '\\' | '{' | '}' | '|' | '<' | '>' => escaped.extend(['\\', c]),
            '&' => escaped += "&amp;",
            _ if c.is_control() || matches!(c, '\u{FFFE}' | '\u{FFFF}') => {
                escaped += &self::escaped(&c.escape_default().to_string());
            }
            _ => escaped.push(c),
        }
    }
    escaped
}

/// One line. A longer text loses its middle, since names tend to differ at their ends.
pub(super) fn abbreviated(text: &str) -> String {
    const HEAD: usize = WIDTH / 3;
    match text.chars().count().checked_sub(WIDTH + 1) {
        Some(excess) => text.chars().take(HEAD).chain(['…']).chain(text.chars().skip(HEAD + excess + 2)).collect(),
        None => text.into(),
    }
}

/// A few lines, broken at spaces.
pub(super) fn wrapped(text: &str) -> Vec<String> {
    let lines = text.split(' ').map(abbreviated).coalesce(|line, word| {
        if line.chars().count() + word.chars().count() < WIDTH { Ok(line + " " + &word) } else { Err((line, word)) }
    });
    let mut lines = lines.take(HEIGHT + 1).collect_vec();
    if lines.len() > HEIGHT {
        lines.truncate(HEIGHT);
        lines[HEIGHT - 1] += " …";
    }
    lines
}
