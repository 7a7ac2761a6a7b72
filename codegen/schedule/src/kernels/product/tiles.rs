//! The tiles of a block of rows in one panel, and the choice of a micro-kernel for each.

use kiln_loops::{Scalar, Val};

use super::lookahead::{Lookahead, Region};
use super::micro::{Micro, Operands, Strip};
use crate::kernels::frame::{Frame, LINE};

/// From this many tiles on, widening a panel once costs less than doing so in each.
const MANY_TILES: usize = 6;

pub struct Tiles<'a, 'b> {
    /// The micro-kernel of a whole tile.
    pub micro: Micro,
    pub lookahead: &'a Lookahead,
    /// The rows of all blocks, if that is known; it leaves fewer micro-kernels to choose from.
    pub static_rows: Option<usize>,
    /// The most rows in a block.
    pub height: usize,
    /// The rows of this block.
    pub rows: Val<'b>,
    pub panel: Val<'b>,
    pub depth: Val<'b>,
    /// Room for the panel as `float`, if it is narrow.
    pub spare: Option<Val<'b>>,
}

impl<'b> Tiles<'_, 'b> {
    /// Runs `body` on the first row and the number of rows of each tile, and on its share of what lies `ahead`.
    pub fn for_each(&self, ahead: Region<'b>, body: impl FnOnce(Val<'b>, Val<'b>, Strip<'b>)) {
        let (b, height) = (self.rows.builder(), self.micro.tile.rows);
        if let Some(spare) = self.spare {
            b.when(self.count().ge(MANY_TILES), || self.micro.widen(self.panel, self.depth, spare));
        }
        let stride =
            if ahead.bytes.as_int() == Some(0) { ahead.bytes } else { ahead.bytes.div_ceil(self.count() * self.depth) };
        b.fold(0, self.rows, height, &[ahead.first_fetch(self.count())], |first, start| {
            let ahead = Strip { start: start[0], stride };
            body(first, (self.rows - first).min(height), ahead);
            vec![ahead.row(self.depth)]
        });
    }

    /// Calls the micro-kernel for a tile of `rows` rows.
    pub fn multiply(&self, frame: &mut Frame<'_, 'b>, rows: Val<'b>, operands: Operands<'b>) {
        let (b, most) = (frame.b, self.micro.tile.rows);
        let paces = self.lookahead.paces(self.height / most, self.static_rows.is_some());
        let micros: Vec<Micro> = paces.into_iter().map(|fetches| Micro { fetches, ..self.micro }).collect();
        let (&eager, calmer) = micros.split_last().expect("there is a pace");

        // The first whose condition holds is called.
        let mut choices = Vec::from_iter(operands.scales.map(|scales| (scales.declined, eager.ordinary(), self.panel)));
        let short = (1..most).filter(|&height| self.static_rows.is_none_or(|all| height == all % most));
        choices.extend(short.map(|height| (rows.eq(height), eager.with_rows(height), self.panel)));
        choices
            .extend(self.spare.map(|spare| (self.count().ge(MANY_TILES), Micro { narrow: false, ..micros[0] }, spare)));
        let keeps_up =
            |micro: Micro| operands.ahead.stride.le((micro.fetches * LINE).div_ceil(micro.steps_per_iteration()));
        choices.extend(calmer.iter().map(|&micro| (keeps_up(micro), micro, self.panel)));

        let mut waiting = b.int(Scalar::Bool, 1);
        for (holds, micro, panel) in choices {
            b.when(waiting & holds, || micro.call(frame, Operands { panel, ..operands }));
            waiting = waiting & !holds;
        }
        b.when(waiting, || eager.call(frame, Operands { panel: self.panel, ..operands }));
    }

    fn count(&self) -> Val<'b> {
        self.rows.div_ceil(self.micro.tile.rows)
    }
}
