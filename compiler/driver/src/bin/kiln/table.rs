//! Numbers and columns for people to read.

use itertools::Itertools;

/// Lines of cells in aligned columns. `alignment` has `<` or `>` for each.
pub fn table<const N: usize>(alignment: &[u8; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect_vec();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    // The formatter takes no greater width.
    let widths: [usize; N] = std::array::from_fn(|column| width(column).min(u16::MAX.into()));
    let cell = |(text, width, side): (&String, usize, &u8)| match side {
        b'>' => format!("{text:>width$}"),
        _ => format!("{text:<width$}"),
    };
    let line = |row| itertools::izip!(row, widths, alignment).map(cell).join("  ").trim_end().to_owned() + "\n";
    rows.iter().map(line).collect()
}

/// Text in which a name from a model cannot command the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\n' { c.escape_debug().to_string() } else { c.into() }).collect()
}

/// An amount with a decimal prefix on its unit, as in `11.7 MB`.
pub fn amount(value: f64, unit: &str) -> String {
    let prefixes = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    match prefixes.into_iter().find(|&(scale, _)| value >= scale) {
        Some((scale, prefix)) => format!("{:.1} {prefix}{unit}", value / scale),
        None => format!("{value} {unit}").trim_end().into(),
    }
}
