//! Divides a kernel's work among its parts, and a part's rows into blocks.

use kiln_graph::Part;
use kiln_loops::Val;

use super::frame::Frame;

/// One part's share of a grid of row tiles by column panels.
#[derive(Clone, Copy)]
pub struct Share<'b> {
    /// Its range of tiles.
    pub tiles: [Val<'b>; 2],
    column_part: Val<'b>,
    column_parts: Val<'b>,
}

impl<'b> Share<'b> {
    /// Divides the tiles, and the panels too if they are given and that balances the parts better.
    pub fn new(frame: &Frame<'_, 'b>, tiles: Val<'b>, panels: Option<Val<'b>>) -> Share<'b> {
        let (b, part, parts) = (frame.b, frame.part, frame.parts);
        let across = panels.map_or(b.index(1), |panels| {
            // Besides its products, a part fetches and prepares each of its tiles, which costs about two panels, and
            // fetches each of its panels, which costs about a tile.
            let cost = |across: Val<'b>| (panels.div_ceil(across) + 2) * (tiles.div_ceil(parts / across) + 1);
            b.fold(2, parts + 1, 1, &[b.index(1)], |across, best| {
                vec![((parts % across).eq(0) & cost(across).lt(cost(best[0]))).select(across, best[0])]
            })[0]
        });
        Share {
            tiles: Part::range(tiles, part / across, parts / across),
            column_part: part % across,
            column_parts: across,
        }
    }

    /// Its range of this many panels.
    pub fn panels(&self, panels: Val<'b>) -> [Val<'b>; 2] {
        Part::range(panels, self.column_part, self.column_parts)
    }
}

/// Runs `body` on the first and end row of each block in a range of tiles of `tile` rows, out of `rows` in all.
///
/// The blocks have at most `height` rows and are nearly equal, since a short one would stream the weights for little.
pub fn for_each_block<'b>(
    [start, stop]: [Val<'b>; 2],
    tile: usize,
    height: usize,
    rows: Val<'b>,
    body: impl FnOnce(Val<'b>, Val<'b>),
) {
    let count = (stop - start).div_ceil(height / tile).max(1);
    let step = (stop - start).div_ceil(count).max(1);
    rows.builder()
        .for_range(start, stop, step, |first| body(first * tile, ((first + step).min(stop) * tile).min(rows)));
}
