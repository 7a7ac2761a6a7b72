//! Products with [coded](Coding) weights. A few rows are multiplied straight from the codes, by ordinary products. For
//! more, each panel is first decoded into the form that the method takes.

use itertools::{Itertools, izip};
use kiln_loops::{Builder, Function, Linkage, Scalar, Val};

use super::coding::{Coding, Run};
use super::method::{Method, Tile};
use super::micro::{Operands, Strip};
use super::rounding::{ROUNDER, join};
use super::stripe::reciprocal;
use super::sweep::Field;
use super::{Helper, Plan};
use crate::kernels::frame::{Buffer, Frame};

/// The most rows for which decoding in registers costs less than decoding a panel.
pub const FEW_ROWS: usize = 4;

pub struct Decoder<'b> {
    coding: Coding,
    /// Whether the product has few rows, which are then not scaled.
    pub has_few_rows: Val<'b>,
    /// The numbers of rows that it may then have.
    heights: Vec<usize>,
    /// A chunk of a panel, decoded.
    spare: Buffer<'b>,
    /// The reciprocals of the scales along the depth, if the method has those.
    inverses: Option<Buffer<'b>>,
}

impl<'b> Decoder<'b> {
    pub fn new(frame: &mut Frame<'_, 'b>, plan: &Plan, coding: Coding) -> Decoder<'b> {
        let (tile, rows) = (plan.tile(), &plan.row.extent);
        let most = FEW_ROWS.min(tile.rows);
        let steps = plan.chunk.map_or(plan.steps(), Into::into);
        let inverses = plan.balances.iter().flat_map(|balance| &balance.depth).copied().map(reciprocal).collect_vec();
        Decoder {
            coding,
            has_few_rows: frame.value(rows).le(most),
            heights: (1..=most).filter(|&height| rows.as_usize().is_none_or(|rows| rows == height)).collect(),
            spare: frame.scratch(tile.method.sum(), steps * tile.columns()),
            inverses: tile.method.is_scaled().then(|| frame.floats(&inverses)),
        }
    }

    /// Multiplies few rows of floats by the codes of a chunk, which begins at `first_step` of those rows.
    pub fn multiply(
        &self,
        frame: &mut Frame<'_, 'b>,
        tile: Tile,
        [rows, first_step]: [Val<'b>; 2],
        operands: Operands<'b>,
    ) {
        let Operands { left, panel, depth, sums, resume, .. } = operands;
        let [first, depth] = [first_step, depth].map(|steps| steps * tile.method.group());
        let arguments =
            [left.start.element(Scalar::F32, first), left.stride, panel, depth, sums.start, sums.stride, resume];
        for &height in &self.heights {
            let tile = Tile { rows: height, method: Method::Plain(tile.method.result()), ..tile };
            let name = frame.kernels.helper(Helper::Multiplier(self.coding, tile));
            frame.b.when(rows.eq(height), || frame.b.call_void(&name, &arguments));
        }
    }

    /// Unless there are few rows, decodes some steps of a panel whose columns have these `scales`. Gives where to.
    pub fn decode(
        &self,
        frame: &mut Frame<'_, 'b>,
        tile: Tile,
        panel: Val<'b>,
        steps: [Val<'b>; 2],
        scales: Option<Val<'b>>,
    ) -> Val<'b> {
        let [first, depth] = steps.map(|steps| steps * tile.method.group());
        let mut arguments = vec![panel, depth, self.spare.start];
        arguments.extend(self.inverses.map(|inverses| inverses.element(first)).into_iter().chain(scales));
        frame.b.when(!self.has_few_rows, || {
            let name = frame.kernels.helper(Helper::Decoder(self.coding, tile));
            frame.b.call_void(&name, &arguments);
        });
        self.spare.start
    }
}

pub fn multiplier(coding: Coding, tile: Tile) -> Function {
    Builder::function(&format!("codes{}x{}", tile.rows, tile.columns()), Linkage::Kernel, |b| {
        let (left, panel, depth) = (Strip::param(b), b.param(Scalar::Ptr), b.param(Scalar::I64));
        let (places, resume) = (Strip::param(b).places(tile), b.param(Scalar::Bool));
        let ty = Scalar::F32.x(tile.lanes);
        let sums = places.iter().map(|place| place.load_masked(ty, Some(resume))).collect_vec();
        let sums = coding.fold(tile, (panel, depth), &sums, |Run { first, steps, scales }, sums| {
            // A sum for each run takes its scale once, and need not wait for that of the run before.
            let add = |partial: Vec<_>, (place, steps): (usize, &Vec<_>)| {
                let data =
                    (0..tile.rows).map(|row| left.row(row).element(Scalar::F32, first + place).load(Scalar::F32));
                izip!(data.cartesian_product(steps), partial).map(|((x, &w), sum)| x.mul_add(w, sum)).collect()
            };
            let partial: Vec<Val> = steps.iter().enumerate().fold(vec![b.int(ty, 0); sums.len()], add);
            izip!(partial, scales.iter().cycle(), sums).map(|(part, &scale, &sum)| part.mul_add(scale, sum)).collect()
        });
        izip!(places, sums).for_each(|(place, sum)| place.store(sum));
        None
    })
}

/// It scales and rounds by the same operations as [`super::stripe`], whose terms it must agree with to the bit.
pub fn decoder(coding: Coding, tile: Tile) -> Function {
    Builder::function("decode", Linkage::Kernel, |b| {
        let [panel, depth, decoded] = [Scalar::Ptr, Scalar::I64, Scalar::Ptr].map(|ty| b.param(ty));
        let inverses = tile.method.is_scaled().then(|| {
            let [by_depth, scales] = [Scalar::Ptr; 2].map(|ty| b.param(ty));
            let scale = |vector| Field::Scale.of_columns(scales, vector, tile.lanes).load(Scalar::F32.x(tile.lanes));
            (by_depth, (0..tile.vectors).map(scale).map(|by| by.ne(0).select(by.like(1) / by, 0)).collect_vec())
        });
        let group = tile.method.group();
        coding.fold(tile, (panel, depth), &[], |Run { first, steps, scales }, _| {
            let scaled = |place: usize, vector: usize| {
                let weight = steps[place][vector] * scales[vector];
                let Some((by_depth, by_column)) = &inverses else { return weight };
                weight * by_depth.element(Scalar::F32, first + place).load(Scalar::F32) * by_column[vector]
            };
            let start = decoded.element(Scalar::F32, first / group * tile.columns());
            for (step, vector) in (0..steps.len() / group).cartesian_product(0..tile.vectors) {
                let values = (0..group).map(|within| scaled(step * group + within, vector)).collect_vec();
                let codes = || values.iter().map(|&x| (x + ROUNDER).bitcast(Scalar::I32)).collect_vec();
                let lanes = if tile.method.is_rounded() { join(&codes()) } else { values[0] };
                start.element(Scalar::F32, step * tile.columns() + vector * tile.lanes).store(lanes);
            }
            Vec::new()
        });
        None
    })
}
