//! Sums and the like across the lanes of several vectors at once.

use itertools::Itertools;
use kiln_loops::{BinaryOp, Val};

/// Combines the lanes of each vector into one of `count` lanes, a power of two. Spare lanes repeat the first.
pub fn reduce_each<'b>(vectors: &[Val<'b>], op: BinaryOp, count: usize) -> Val<'b> {
    let neighbours = |a: Val<'b>, b: Val<'b>, lanes: usize| {
        let [even, odd] = [0, 1].map(|parity| a.shuffle(b, (0..lanes).map(|lane| 2 * lane + parity)));
        even.binary(op, odd)
    };
    let lanes = vectors[0].lanes();
    let padded = vectors.iter().copied().pad_using(count, |_| vectors[0]).collect_vec();
    let merged = |few: &[Val<'b>]| few.iter().copied().tree_reduce(|a, b| neighbours(a, b, lanes));
    let joined = padded.chunks(lanes).filter_map(merged).tree_reduce(|a, b| a.shuffle(b, 0..2 * a.lanes()));
    let mut all = joined.unwrap_or(vectors[0]);
    while all.lanes() > count {
        all = neighbours(all, all, all.lanes() / 2);
    }
    all
}
