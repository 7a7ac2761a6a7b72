//! Balances the rows of the data for paired products of floats.
//!
//! A tile with a row that cannot be balanced is left to ordinary products, on the same weights.

use itertools::Itertools;
use kiln_loops::{BinaryOp, Scalar, Val};

use super::sweep::{Field, TileRows, by_row};
use super::thirds::fold_thirds;

/// A row in which one lane has more than this share of the energy would drown the others.
const DOMINANT: f64 = 63.0 / 64.0;
/// An element above this share of its row's scale matters to a sum.
const SIGNIFICANT: f64 = 1.0 / 256.0;
/// Energies beyond this, or below its reciprocal, come too near the ends of `float`.
pub const EXTREME: f64 = 1e30;

/// Packs the rows of a tile, each divided by a power of two near its magnitude.
pub fn balance_rows<'b>(rows: TileRows<'b>, weights_have_zeros: bool) {
    let (tile, zero) = (rows.tile, rows.depth.builder().int(Scalar::F32.x(rows.tile.lanes), 0));
    let totals = fold_thirds(rows.depth, tile.lanes, &vec![zero; 2 * tile.rows], |places, totals| {
        let row = |(row, totals): (usize, &[Val<'b>])| {
            places.iter().for_each(|&place| rows.prefetch(row, place));
            let values = places.map(|place| rows.read(row, place));
            [
                values.iter().fold(totals[0], |energy, &x| x.mul_add(x, energy)),
                (-values[0]).mul_add(values[1], totals[1]),
            ]
        };
        totals.chunks(2).enumerate().flat_map(row).collect()
    });
    let (energies, pairs): (Vec<Val>, Vec<Val>) = totals.into_iter().tuples().unzip();
    let [energy, peak] = [BinaryOp::Add, BinaryOp::Max].map(|op| by_row(&energies, op));

    let usable = energy.gt(EXTREME.recip()) & energy.lt(EXTREME) & peak.lt(energy * DOMINANT);
    let [scale, inverse] = root_scale(energy * (energy.like(1) / rows.depth.cast(Scalar::F32)), usable);
    rows.record(Field::Scale, scale);
    rows.record(Field::Term, by_row(&pairs, BinaryOp::Add) * inverse * inverse);
    let usable = if weights_have_zeros { usable & is_even(rows, scale) } else { usable };
    rows.record(Field::Declined, !usable.reduce(BinaryOp::And));
    rows.pack(|row, values| values * rows.spread(inverse, row));
}

/// Whether so many elements of each row matter that some meet the nonzero half of any column.
fn is_even<'b>(rows: TileRows<'b>, scale: Val<'b>) -> Val<'b> {
    let zeros = vec![scale.like(0).splat(rows.tile.lanes); rows.tile.rows];
    let counts = rows.fold(&zeros, |place, counts| {
        let count = |(row, &count): (usize, &Val<'b>)| {
            rows.read(row, place).abs().gt(rows.spread(scale * SIGNIFICANT, row)).select(count + 1, count)
        };
        counts.iter().enumerate().map(count).collect()
    });
    by_row(&counts, BinaryOp::Add).ge(rows.depth.cast(Scalar::F32) * (9.0 / 16.0))
}

/// A power of two near the root of a mean square, and its reciprocal; 1 where it is not `usable`.
pub fn root_scale<'b>(mean_square: Val<'b>, usable: Val<'b>) -> [Val<'b>; 2] {
    let halved_exponent = (mean_square.bitcast(Scalar::U32) + (128 << 23)) >> 24;
    let scale = usable.select(halved_exponent, 127) << 23;
    [scale, scale.like(254 << 23) - scale].map(|bits| bits.bitcast(Scalar::F32))
}
