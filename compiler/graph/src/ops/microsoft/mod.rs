//! The operators that ONNX Runtime's optimiser and quantisers write, in terms of the standard ones.
//!
//! Those that share a name with a standard operator have the prefix `Ms`.

mod attention;
mod blocks;
mod fused;
mod group_query;
mod norm;
mod qlinear;

pub use super::recurrent::DynamicQuantizeLstm;
pub use attention::{MsAttention, MsRotaryEmbedding, MultiHeadAttention, PaddedAttention, QAttention};
pub use blocks::{GatherBlockQuantized, MatMulBnb4, MatMulNBits};
pub use fused::{
    BiasAdd, BiasGelu, BiasSplitGelu, FastGelu, FusedActivation, FusedConv, FusedGemm, FusedMatMul, MsGelu, QuickGelu,
};
pub use group_query::{CacheQuantisation, GroupQueryAttention};
pub use norm::{
    EmbedLayerNormalization, QEmbedLayerNormalization, SimplifiedLayerNormalization, SkipLayerNormalization,
    SkipSimplifiedLayerNormalization,
};
pub use qlinear::{
    DynamicQuantizeMatMul, MatMulIntegerToFloat, MsDequantizeLinear, MsQLinearConv, MsQuantizeLinear, QGemm,
    QLinearAdd, QLinearAveragePool, QLinearConcat, QLinearGlobalAveragePool, QLinearLeakyRelu, QLinearMul,
    QLinearSigmoid, QLinearSoftmax, QLinearWhere,
};
