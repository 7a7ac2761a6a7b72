//! Packs a constant right factor into panels, at compile time.

use std::sync::Arc;

use half::{bf16, f16};
use itertools::{Itertools, izip};
use kiln_loops::Data;
use kiln_tensor::DType;

use super::Plan;
use super::method::Method;
use super::micro::Micro;
use super::stripe::Stripe;
use super::thirds::interleaved;
use crate::kernels::Kernels;
use crate::kernels::weights::{Source, View};

/// A constant of `[batch, depth, columns]`, each of which may stand for several axes.
#[derive(Clone)]
pub struct Matrices {
    view: View,
    pub batch: Vec<i64>,
    pub depth: Vec<i64>,
    pub columns: Vec<i64>,
    /// See [`Matrices::in_bytes`].
    byte_block: Option<usize>,
}

impl Matrices {
    /// The view's axes are `batch` axes, then `depth` axes, then `columns` axes.
    pub fn new(view: View, [batch, depth, columns]: [usize; 3]) -> Matrices {
        let offsets = |first: usize, count: usize| view.offsets(first..first + count);
        Matrices {
            batch: offsets(0, batch),
            depth: offsets(batch, depth),
            columns: offsets(batch + depth, columns),
            view,
            byte_block: None,
        }
    }

    /// The same floats rounded to bytes, with a scale for each `block` along the depth.
    pub fn in_bytes(&self, block: usize) -> Matrices {
        Matrices { byte_block: Some(block), ..self.clone() }
    }

    /// Identifies data that is made from these matrices in some way.
    pub fn source(&self, recipe: impl std::fmt::Debug) -> Source {
        self.view.source(&format!("{:?}", (self.batch.len(), self.depth.len(), self.byte_block, recipe)))
    }

    /// Whether [`Matrices::floats`] can read it.
    pub fn holds_floats(&self) -> bool {
        matches!(self.view.dtype(), DType::F32 | DType::F16 | DType::BF16)
    }

    /// Some columns of the matrix at offset `item`, row-major.
    pub fn floats(&self, item: i64, columns: &[i64]) -> Vec<f32> {
        fn read(element: impl Fn(i64) -> f32, item: i64, depth: &[i64], columns: &[i64]) -> Vec<f32> {
            let mut floats = Vec::with_capacity(depth.len() * columns.len());
            depth.iter().for_each(|&row| floats.extend(columns.iter().map(|&column| element(item + row + column))));
            floats
        }
        let (half, brain) = (self.view.reader::<f16>(), self.view.reader::<bf16>());
        let mut floats = match self.view.dtype() {
            DType::F16 => read(|offset| half(offset).into(), item, &self.depth, columns),
            DType::BF16 => read(|offset| brain(offset).into(), item, &self.depth, columns),
            _ => read(self.view.reader::<f32>(), item, &self.depth, columns),
        };
        let blocks = self.byte_block.map(|block| floats.chunks_mut(block * columns.len()));
        blocks.into_iter().flatten().for_each(|floats| Stripe { floats, width: columns.len() }.snap_to_bytes());
        floats
    }

    /// Whether every element is exactly a `bfloat16`, and stays one when balanced.
    pub fn is_narrow(&self) -> bool {
        let read = self.view.reader::<u32>();
        let exact = |item: i64| {
            self.depth.iter().all(|row| self.columns.iter().all(|column| read(item + row + column) << 16 == 0))
        };
        self.view.dtype() == DType::BF16
            || self.view.dtype() == DType::F32 && self.batch.iter().all(|&item| exact(item))
    }

    /// Adds the panels to the module: whole ones, then a last one if any columns remain.
    pub fn store(self, kernels: &mut Kernels, plan: &Plan) -> Arc<str> {
        let ([full, last], coding, balances) = (plan.micros, plan.coding, plan.balances.clone());
        let width = full.tile.columns();
        let sizes = plan.micros.map(|micro| (micro, plan.panel_bytes(micro, &plan.steps()).constant_term() as usize));
        let size = self.batch.len() * plan.right_bytes().constant_term() as usize;
        let source = self.source((full.format(), last.format(), coding));
        let fill = move |mut out: &mut [u8]| {
            for (&item, (panel, columns)) in self.batch.iter().cartesian_product(self.columns.chunks(width).enumerate())
            {
                let (micro, size) = sizes[usize::from(columns.len() < width)];
                let bytes = out.split_off_mut(..size).expect("the size counts every panel");
                if let Some(coding) = coding {
                    coding.pack(micro.tile, &self.floats(item, columns), columns.len(), bytes);
                } else if micro.tile.method.result() == DType::F32 {
                    let mut floats = self.floats(item, columns);
                    balances.iter().for_each(|balance| balance.apply(&mut floats, panel * width));
                    pack_floats(micro, &floats, columns.len(), bytes);
                } else {
                    self.pack_as_they_are(micro, item, columns, bytes);
                }
            }
        };
        kernels.data(source, |name| Data::lazy(name, size, fill))
    }

    /// Integers are extended to the width of the method's right factor.
    fn pack_as_they_are(&self, micro: Micro, item: i64, columns: &[i64], out: &mut [u8]) {
        let (group, size) = (micro.tile.method.group(), micro.tile.method.factors()[1].size());
        for ((position, row), (place, column)) in
            self.depth.iter().enumerate().cartesian_product(columns.iter().enumerate())
        {
            let element = self.view.element(item + row + column);
            let slot =
                &mut out[position / group * micro.step_bytes() + (place * group + position % group) * size..][..size];
            let negative = self.view.dtype().is_signed() && element[element.len() - 1] >= 0x80;
            slot.fill(if negative { 0xff } else { 0 });
            slot[..element.len()].copy_from_slice(element);
        }
    }
}

/// Packs a row-major matrix that is `width` columns wide as one panel. For a rounded method it holds whole numbers.
pub fn pack_floats(micro: Micro, floats: &[f32], width: usize, out: &mut [u8]) {
    let (lanes, group) = (micro.tile.lanes, micro.tile.method.group());
    let steps = floats.chunks(group * width).collect_vec();
    let order =
        if micro.interleaved { interleaved(steps.len(), lanes).collect_vec() } else { (0..steps.len()).collect() };
    for (out, step) in izip!(out.chunks_exact_mut(micro.step_bytes()), order) {
        if micro.tile.method == Method::BFLOAT {
            let bits = steps[step].iter().map(|&w| bf16::from_f32(w).to_bits().into()).collect_vec();
            pack_group(&bits, width, 16, out);
        } else if group > 1 {
            pack_group(steps[step], width, 32 / group, out);
        } else if micro.narrow {
            pack_narrow(steps[step], lanes, out);
        } else {
            out[..4 * width].copy_from_slice(bytemuck::cast_slice(steps[step]));
        }
    }
}

/// Puts the integers of each column side by side in a lane, in so many bits each.
pub fn pack_group(rows: &[f32], width: usize, bits: usize, out: &mut [u8]) {
    for (position, row) in rows.chunks(width).enumerate() {
        for (lane, &code) in izip!(out.as_chunks_mut().0, row) {
            let field = (code as i32 as u32 & ((1 << bits) - 1)) << (bits * position);
            *lane = (u32::from_le_bytes(*lane) | field).to_le_bytes();
        }
    }
}

fn pack_narrow(row: &[f32], lanes: usize, out: &mut [u8]) {
    for (vector, values) in row.chunks(lanes).enumerate() {
        for (lane, value) in out[vector / 2 * 4 * lanes..].chunks_exact_mut(4).zip(values) {
            lane[vector % 2 * 2..][..2].copy_from_slice(&value.to_le_bytes()[2..]);
        }
    }
}
