//! Cuts an assignment where a concatenation changes its source or an index turns round, so that each piece is regular.

use kiln_tensor::{Atom, Dim, Var};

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
            match piece
                .find_cut()
                .or_else(|| piece.find_turn())
                .filter(|_| pending.len() + pieces.len() + 1 < MOST_PIECES)
            {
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

    /// Its innermost variable, and a value of it at which a minimum or maximum in an address changes sides. Such loads
    /// are gathers, and most of a padded row is contiguous.
    fn find_turn(&self) -> Option<(usize, Dim)> {
        let var = self.vars.last().filter(|var| var.extent.estimate() >= SHORTEST_RUN && !self.value.reduces())?;
        let mut found = None;
        let mut examine = |atom: &Atom| {
            let (Atom::Min(a, b) | Atom::Max(a, b)) = atom else { return false };
            let Some(slope) = (a - b).stride(var).and_then(|slope| slope.as_i64()).filter(|&slope| slope != 0) else {
                return false;
            };
            let distance = (var.index() * slope - (a - b)) * slope.signum();
            // Where both sides are equal, either piece will do.
            let cuts = [distance.div_ceil(slope.abs()), distance.div_floor(slope.abs()) + 1];
            found = cuts.into_iter().find(|cut| !cut.has_vars() && cut.at_least(0) && cut.at_most(&var.extent));
            found.take_if(|cut| *cut == 0 || *cut == var.extent);
            found.is_some()
        };
        self.value.offsets().iter().any(|offset| offset.any(&mut examine));
        Some((self.vars.len() - 1, found?))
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
