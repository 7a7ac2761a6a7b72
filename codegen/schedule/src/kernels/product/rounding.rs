//! Rounds factors to narrow integers at run time, with a scale for each row or column.
//!
//! A row or column that is not finite gets a scale of NaN, and so do all its sums.

use itertools::{Itertools, izip};
use kiln_loops::{BinaryOp, Scalar, Val};
use kiln_tensor::DType;

use super::method::Method;
use super::sweep::{Field, Panel, TileRows, by_row};
use super::thirds::{fold_pairs, fold_thirds};

/// The last place of this number is worth 1, so adding it rounds and leaves the integer in the low bits.
pub const ROUNDER: f64 = 1.5 * (1 << 23) as f64;
/// The greatest norm of a row or column of words: a little under the root of 2^31, so that no sum overflows.
pub const LONGEST: f64 = 45_000.0;
/// Up to this depth, words have bits to spare, so the peak of a row stands in for its norm.
pub const SHALLOW: usize = 96;
/// The least scale, whose reciprocal is finite.
pub const FINEST: f64 = 1e-37;

/// Packs the rows of a tile as the method's integers.
pub fn round_rows(rows: TileRows) {
    match rows.tile.method {
        Method::Bytes { left } => round_to_bytes(rows, left),
        _ => round_to_words(rows),
    }
}

fn round_to_words<'b>(rows: TileRows<'b>) {
    let (b, tile) = (rows.depth.builder(), rows.tile);
    let [scale, inverse] = if rows.depth.as_int().is_some_and(|depth| depth <= SHALLOW as i64) {
        // As integers, magnitudes rise up to NaN.
        let [peaks] =
            measure(rows, [b.int(Scalar::I32.x(tile.lanes), 0)], |[peak], x| [peak.max(x.abs().bitcast(Scalar::I32))]);
        let peak = by_row(&peaks, BinaryOp::Max).bitcast(Scalar::F32);
        let depth = rows.depth.cast(Scalar::F32);
        with_inverse(peak * (depth.sqrt() / room(depth)).max(tile.method.largest_code().recip()))
    } else {
        let [energies, peaks] = measure(rows, [b.int(Scalar::F32.x(tile.lanes), 0); 2], add_to_size);
        word_scale(tile.method, [by_row(&energies, BinaryOp::Add), by_row(&peaks, BinaryOp::Max)], rows.depth)
    };
    rows.record(Field::Scale, scale);
    rows.pack(|row, values| nearest(values, rows.spread(inverse, row)).cast(Scalar::I16));
    if !tile.method.is_paired() {
        return;
    }
    let zero = b.int(Scalar::I32.x(tile.lanes), 0);
    let pairs = fold_thirds(rows.depth.div_ceil(2), tile.lanes, &vec![zero; tile.rows], |[first, second, _], sums| {
        let row = |(row, &sum): (usize, &Val<'b>)| {
            let load = |(at, mask)| rows.packed.row(row).element(Scalar::I32, at).load_masked(zero.ty(), mask);
            add_words(sum, load(first), load(second))
        };
        sums.iter().enumerate().map(row).collect()
    });
    rows.record(Field::Term, -by_row(&pairs, BinaryOp::Add));
}

/// The codes just cover each row and 0.
fn round_to_bytes(rows: TileRows, dtype: DType) {
    let b = rows.depth.builder();
    // As signed integers, floats above 0 rise with their magnitude up to NaN; as unsigned ones, those below do.
    let zeros = [(Scalar::I32, 0), (Scalar::U32, 1 << 31)].map(|(ty, bits)| b.int(ty.x(rows.tile.lanes), bits));
    let ends = measure(rows, zeros, |ends, x| ends.map(|end| end.max(x.bitcast(end.scalar()))));
    let [high, low] = ends.map(|lanes| by_row(&lanes, BinaryOp::Max).bitcast(Scalar::F32));
    // One step is spare, since the code of 0 is a whole number.
    let step = 1.0 / f64::from(u8::MAX - 1);
    let [scale, inverse] = with_inverse(high * step - low * step);
    let zero = (-low * inverse).ceil() + if dtype.is_signed() { i8::MIN.into() } else { 0 };
    rows.record(Field::Scale, scale);
    rows.record(Field::Term, -zero.cast(Scalar::I32));
    rows.pack(|row, values| {
        let rounded = values.mul_add(rows.spread(inverse, row), rows.spread(zero + ROUNDER, row));
        rounded.bitcast(Scalar::I32).cast(Scalar::storing(dtype))
    });
}

/// Some totals in each lane of each row.
fn measure<'b, const N: usize>(
    rows: TileRows<'b>,
    initial: [Val<'b>; N],
    add: impl Fn([Val<'b>; N], Val<'b>) -> [Val<'b>; N],
) -> [Vec<Val<'b>>; N] {
    let totals = rows.fold(&initial.repeat(rows.tile.rows), |place, totals| {
        let row = |(row, &totals): (usize, &[Val<'b>; N])| {
            rows.prefetch(row, place);
            add(totals, rows.read(row, place))
        };
        totals.as_chunks().0.iter().enumerate().flat_map(row).collect()
    });
    std::array::from_fn(|which| totals.iter().copied().skip(which).step_by(N).collect())
}

/// Turns a panel of `depth` steps of floats into one of words, in place.
pub fn round_panel<'b>(panel: Panel<'b>, depth: Val<'b>) {
    let (b, tile) = (depth.builder(), panel.tile);
    let zero = b.int(Scalar::F32.x(tile.lanes), 0);
    let sizes = b.fold(0, depth, 1, &vec![zero; 2 * tile.vectors], |at, sizes| {
        izip!(sizes.as_chunks().0, panel.read(Scalar::F32, at)).flat_map(|(&size, x)| add_to_size(size, x)).collect()
    });
    let scales = sizes.as_chunks().0.iter().map(|&size| word_scale(tile.method, size, depth)).collect_vec();
    b.for_range(0, depth.div_ceil(2), 1, |step| {
        let [even, odd] = [step * 2, (step * 2 + 1).min(depth - 1)].map(|at| panel.read(Scalar::F32, at));
        for (vector, (even, odd, &[_, inverse])) in izip!(even, odd, &scales).enumerate() {
            // If the depth is odd, the last word meets a zero of the left factor.
            panel.at(step, vector).store(join(&[even, odd].map(|x| nearest(x, inverse))));
        }
    });
    scales.iter().enumerate().for_each(|(vector, &[scale, _])| panel.field(Field::Scale, vector).store(scale));
    if tile.method.is_paired() {
        let zeros = vec![zero.bitcast(Scalar::I32); tile.vectors];
        let pairs = fold_pairs(depth.div_ceil(2), tile.lanes, &zeros, |steps, sums| {
            let [first, second] = steps.map(|step| panel.read(Scalar::I32, step));
            izip!(sums, first, second).map(|(&sum, b0, b1)| add_words(sum, b0, b1)).collect()
        });
        pairs.into_iter().enumerate().for_each(|(vector, sum)| panel.field(Field::Term, vector).store(-sum));
    }
}

/// An integer whose low half is the word nearest to a product.
fn nearest<'b>(x: Val<'b>, factor: Val<'b>) -> Val<'b> {
    x.mul_add(factor, ROUNDER).bitcast(Scalar::I32)
}

/// The low bits of two or four integers, side by side.
pub fn join<'b>(codes: &[Val<'b>]) -> Val<'b> {
    let bits = 32 / codes.len();
    let field = |(place, &code): (usize, &Val<'b>)| (code & ((1 << bits) - 1)) << (place * bits);
    codes.iter().enumerate().map(field).fold(codes[0].like(0), |lane, field| lane | field)
}

fn add_words<'b>(sum: Val<'b>, a: Val<'b>, b: Val<'b>) -> Val<'b> {
    sum.add_dot(a.bitcast(Scalar::I16), b.bitcast(Scalar::I16))
}

fn add_to_size<'b>([energy, peak]: [Val<'b>; 2], x: Val<'b>) -> [Val<'b>; 2] {
    [x.mul_add(x, energy), peak.max(x.abs())]
}

/// The least scale that keeps each word within the method's range and their norm within [`LONGEST`].
fn word_scale<'b>(method: Method, [energy, peak]: [Val<'b>; 2], depth: Val<'b>) -> [Val<'b>; 2] {
    let depth = depth.cast(Scalar::F32);
    // The peak bounds the norm where squares overflow or underflow.
    let norm = depth.mul_add(f64::from(f32::MIN_POSITIVE), energy).sqrt().min(peak * depth.sqrt());
    with_inverse((norm * (depth.like(1) / room(depth))).max(peak * method.largest_code().recip()))
}

/// The greatest norm before rounding, which adds up to a half to each word.
fn room(depth: Val) -> Val {
    depth.sqrt().mul_add(-0.5, LONGEST)
}

/// A scale, made NaN if it is infinite, and its reciprocal.
fn with_inverse(scale: Val) -> [Val; 2] {
    let scale = scale.mul_add(0, scale).max(FINEST);
    [scale, scale.like(1) / scale]
}
