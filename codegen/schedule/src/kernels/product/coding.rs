//! Weights that are small integers times a scale for each block along the depth, as quantisers leave them.
//!
//! They are recognised by their values, whichever operators made them, and are stored as codes without any loss.

use itertools::{Itertools, iproduct, izip};
use kiln_loops::{Scalar, Val};
use rayon::prelude::*;

use super::method::Tile;
use super::panels::{Matrices, pack_group};
use super::stripe::{STRIPE, nearest};

/// The sizes that a block may have.
const BLOCKS: [usize; 4] = [128, 64, 32, 16];
/// The last place of this float is worth 1, so a small integer in its low bits is simply added to it.
const WHOLE: f32 = (1 << 23) as f32;
/// How far ahead of its reads a sweep through a panel fetches.
const AHEAD_BYTES: usize = 2048;

/// How a panel holds codes. Each block has the scale of every column, their zero points as bytes, and then the codes, those
/// of a column side by side in a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Coding {
    bits: usize,
    /// The weights of a column that share a scale. It divides the depth.
    pub block: usize,
}

/// The weights of a panel at a few neighbouring positions along the depth.
pub struct Run<'b> {
    pub first: Val<'b>,
    /// For each position, the vectors of `code - zero`.
    pub steps: Vec<Vec<Val<'b>>>,
    pub scales: Vec<Val<'b>>,
}

/// Some weights as `(code - zero) * scale`.
struct Block {
    scale: f32,
    zero: f32,
}

impl Coding {
    /// The most compact coding that holds a matrix exactly.
    pub fn of(weights: &Matrices) -> Option<Coding> {
        let holds = |coding: Coding, columns: &[i64]| {
            let floats = weights.floats(0, columns);
            floats.chunks(coding.block * columns.len()).all(|rows| coding.blocks(rows).all(|block| block.is_some()))
        };
        let codings = iproduct!([4, 8], BLOCKS).map(|(bits, block)| Coding { bits, block });
        // One column is enough to rule out most weights.
        codings
            .filter(|&coding| weights.depth.len().is_multiple_of(coding.block) && holds(coding, &weights.columns[..1]))
            .find(|&coding| weights.columns.par_chunks(STRIPE).all(|columns| holds(coding, columns)))
    }

    /// Rounds a matrix so that it has a coding, unless its depth does not suit or it is not finite.
    pub fn impose(weights: &mut Matrices) -> Option<Coding> {
        let block = BLOCKS.into_iter().find(|&block| weights.depth.len().is_multiple_of(block))?;
        let rounded = weights.in_bytes(block);
        Coding::of(&rounded).inspect(|_| *weights = rounded)
    }

    /// The bytes of one block of a panel.
    pub fn block_bytes(self, tile: Tile) -> usize {
        tile.columns() * (size_of::<f32>() + 1 + self.block * self.bits / 8)
    }

    /// Packs a row-major matrix that is `width` columns wide as one panel.
    pub fn pack(self, tile: Tile, floats: &[f32], width: usize, out: &mut [u8]) {
        for (rows, out) in izip!(floats.chunks(self.block * width), out.chunks_mut(self.block_bytes(tile))) {
            let blocks = self.blocks(rows).map(|block| block.expect("the coding holds the weights")).collect_vec();
            let (scales, out) = out.split_at_mut(size_of::<f32>() * tile.columns());
            let (zeros, lanes) = out.split_at_mut(tile.columns());
            for (block, scale, zero) in izip!(&blocks, scales.as_chunks_mut().0, zeros) {
                (*scale, *zero) = (block.scale.to_le_bytes(), block.zero as u8);
            }
            let codes = izip!(rows, blocks.iter().cycle()).map(|(&w, block)| steps(w, block.scale) + block.zero);
            let codes = codes.collect_vec();
            for (codes, out) in izip!(codes.chunks(self.per_lane() * width), lanes.chunks_mut(4 * tile.columns())) {
                pack_group(codes, width, self.bits, out);
            }
        }
    }

    /// Folds over the weights of a panel to some `depth`, a lane of codes at a time.
    pub fn fold<'b>(
        self,
        tile: Tile,
        (panel, depth): (Val<'b>, Val<'b>),
        totals: &[Val<'b>],
        visit: impl Fn(Run<'b>, &[Val<'b>]) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let b = panel.builder();
        let load = |start: Val<'b>, scalar: Scalar| {
            let vector = |vector: usize| start.element(scalar, vector * tile.lanes).load(scalar.x(tile.lanes));
            (0..tile.vectors).map(vector).collect_vec()
        };
        let raised = |code: Val<'b>| (code | i64::from(WHOLE.to_bits())).bitcast(Scalar::F32);
        b.fold(0, depth / self.block, 1, totals, |block, totals| {
            let start = panel.offset(block * self.block_bytes(tile));
            let [zeros, codes] = [0, 1].map(|bytes| start.offset((size_of::<f32>() + bytes) * tile.columns()));
            let scales = load(start, Scalar::F32);
            let zeros = load(zeros, Scalar::U8).into_iter().map(|zero| raised(zero.cast(Scalar::U32))).collect_vec();
            b.fold(0, self.block / self.per_lane(), 1, totals, |group, totals| {
                let codes = codes.element(Scalar::U32, group * tile.columns());
                (0..tile.vectors).for_each(|vector| codes.offset(AHEAD_BYTES + 4 * vector * tile.lanes).prefetch(1));
                let codes = load(codes, Scalar::U32);
                let steps = |place: usize| {
                    let code = |lane: Val<'b>| (lane >> (place * self.bits)) & ((1 << self.bits) - 1);
                    izip!(&codes, &zeros).map(|(&lane, &zero)| raised(code(lane)) - zero).collect()
                };
                let first = block * self.block + group * self.per_lane();
                visit(Run { first, steps: (0..self.per_lane()).map(steps).collect(), scales: scales.clone() }, totals)
            })
        })
    }

    fn per_lane(self) -> usize {
        32 / self.bits
    }

    /// The block of each column of some rows, if its weights can be coded.
    fn blocks(self, rows: &[f32]) -> impl Iterator<Item = Option<Block>> {
        let (width, mut weights) = (rows.len() / self.block, Vec::with_capacity(self.block));
        (0..width).map(move |column| {
            weights.clear();
            weights.extend(rows[column..].iter().step_by(width));
            Block::of(&weights, ((1 << self.bits) - 1) as f32)
        })
    }
}

impl Block {
    /// The least weight is some multiple of the scale, nearly always the first, so its fractions are tried in turn.
    fn of(weights: &[f32], largest_code: f32) -> Option<Block> {
        let (low, high) = weights.iter().fold((0.0, 0.0), |(low, high), w| (w.min(low), w.max(high)));
        let least = weights.iter().map(|w| w.abs()).filter(|&w| w != 0.0).reduce(f32::min).unwrap_or(1.0);
        let scales = (1..=u8::MAX).map(|multiple| least / f32::from(multiple));
        scales
            .take_while(|&scale| steps(high, scale) - steps(low, scale) <= largest_code)
            .flat_map(|scale| [scale, scale.next_down(), scale.next_up()])
            .filter(|&scale| steps(high, scale) - steps(low, scale) <= largest_code)
            .find(|&scale| weights.iter().fold(true, |exact, &w| exact & (steps(w, scale) * scale == w)))
            .map(|scale| Block { scale, zero: -steps(low, scale) })
    }
}

/// The whole number of scales that is nearest to a weight, if that is small.
fn steps(weight: f32, scale: f32) -> f32 {
    nearest(weight / scale)
}
