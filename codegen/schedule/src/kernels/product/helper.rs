//! The functions that products call, which a model's kernels share.

use kiln_loops::Function;

use super::coding::Coding;
use super::decoder::{decoder, multiplier};
use super::method::Tile;
use super::micro::Micro;
use super::scaling::RowScaler;

/// All that decides such a function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Helper {
    /// With the stride of its left factor and its depth, where those are static.
    Micro(Micro, [Option<i64>; 2]),
    RowScaler(RowScaler),
    /// Multiplies a few rows by coded weights.
    Multiplier(Coding, Tile),
    /// Makes a panel from coded weights.
    Decoder(Coding, Tile),
}

impl Helper {
    pub fn function(self) -> Function {
        match self {
            Helper::Micro(micro, sizes) => micro.function(sizes),
            Helper::RowScaler(scaler) => scaler.function(),
            Helper::Multiplier(coding, tile) => multiplier(coding, tile),
            Helper::Decoder(coding, tile) => decoder(coding, tile),
        }
    }
}
