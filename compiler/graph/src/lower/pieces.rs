//! Cuts an assignment where a concatenation changes its source, so that each piece evaluates only its own.

use kiln_tensor::{Dim, Var};

use super::Assignment;
use crate::formula::Kind;

/// The most pieces, each of which is a loop nest of its own.
const MOST_PIECES: usize = 16;
/// The fewest contiguous elements in a piece; shorter runs would share their cache lines with other pieces.
const SHORTEST_RUN: i64 = 32;

impl Assignment {
    /// Assignments that together do what this one does.
    pub fn into_pieces(self) -> Vec<Assignment> {
        let (mut pending, mut pieces) = (vec![self], Vec::new());
        while let Some(piece) = pending.pop() {
            match piece.find_cut().filter(|_| pending.len() + pieces.len() + 1 < MOST_PIECES) {
                Some((position, cut)) => {
                    let end = piece.vars[position].extent.clone();
                    pending
                        .extend([piece.restricted(position, &cut, &end), piece.restricted(position, &Dim::ZERO, &cut)]);
                }
                None => pieces.push(piece.simplified()),
            }
        }
        pieces
    }

    /// One of its variables, and a value of it at which a guard switches between two sources.
    fn find_cut(&self) -> Option<(usize, Dim)> {
        self.value.parts().iter().rev().find_map(|part| {
            let Kind::Guard { bounds, outside, .. } = part.kind() else { return None };
            let [bound] = &bounds[..] else { return None };
            let position = self.vars.iter().position(|var| bound.depends_on(var))?;
            let var = &self.vars[position];
            let cut = match bound.stride(var)?.as_i64()? {
                1 => var.index() - bound,
                -1 => var.index() + bound + 1,
                _ => return None,
            };
            let inner = Var::count(&self.vars[position + 1..]);
            let is_long = |length: Dim| length.at_least(0) && (length * &inner).estimate() >= SHORTEST_RUN;
            let applies =
                outside.as_number().is_none() && !cut.has_vars() && is_long(&var.extent - &cut) && is_long(cut.clone());
            applies.then_some((position, cut))
        })
    }

    /// The part in which one variable runs from `start` to `end`.
    fn restricted(&self, position: usize, start: &Dim, end: &Dim) -> Assignment {
        let mut vars = self.vars.clone();
        vars[position] = Var::fresh(end - start);
        let pair = [(self.vars[position].clone(), start + vars[position].index())];
        vars.retain(|var| var.extent != 1);
        Assignment { vars, target: self.target.replace_vars(&pair), value: self.value.replace_vars(&pair) }
    }
}
