//! The ONNX operators. Each is a struct of its attributes that implements [`Expand`], and a line in the registry.

pub mod activation;
pub mod attention;
mod attributes;
pub mod cast;
pub mod channel_norm;
pub mod columns;
pub mod control;
pub mod conv;
pub mod conv_transpose;
pub mod cumulative;
pub mod determinant;
pub mod dropout;
pub mod einsum;
pub mod elementwise;
mod family;
pub mod fourier;
pub mod gather;
pub mod generate;
pub mod gguf;
mod heap;
pub mod interpolate;
pub mod loss;
pub mod matmul;
pub mod microsoft;
pub mod ml;
pub mod ngrams;
pub mod nonzero;
pub mod norm;
pub mod pack;
pub mod pad;
pub mod pool;
mod prelude;
pub mod quantised;
pub mod random;
pub mod ranking;
mod rearrange;
pub mod recurrent;
pub mod reduce;
mod registry;
pub mod resize;
pub mod roi_pool;
mod routines;
pub mod sample;
pub mod scatter;
pub mod sequence;
pub mod shape;
pub mod slice;
pub mod softmax;
pub mod sort;
pub mod spectrum;
pub mod suppression;
pub mod window;

use crate::OnnxOp;
use crate::expand::{Builder, Call, Expand, OpError, Result, Results};
use attributes::onnx_name;
pub use attributes::{Attributes, Field};
pub(crate) use registry::for_each_operator;

macro_rules! operator_enum {
    ($($domain:literal { $($module:ident::$name:ident $(= $onnx:literal)?,)* })*) => {
        $($(pub use $module::$name;)*)*

        /// An ONNX operator that kiln knows, with typed attributes.
        #[derive(Clone, Debug)]
        #[allow(clippy::large_enum_variant)]
        pub enum Operator {
            $($(#[doc = concat!("`", onnx_name!($name $($onnx)?), "`")] $name($name),)*)*
        }

        impl Operator {
            /// The domain and name of each.
            pub const SUPPORTED: &[(&str, &str)] = &[$($(($domain, onnx_name!($name $($onnx)?)),)*)*];

            /// Reads the attributes of a node. One that the operator does not have is an error.
            pub fn parse(op: &OnnxOp) -> Result<Operator> {
                match (op.domain.as_str(), op.op_type.as_str()) {
                    $($(($domain, onnx_name!($name $($onnx)?)) => Attributes::parse(op).map(Operator::$name),)*)*
                    _ => Err(OpError::Unsupported),
                }
            }

            /// Writes one use of the operator in core operators.
            pub fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
                let operator: &dyn Expand = match self {
                    $($(Operator::$name(op) => op,)*)*
                };
                operator.expand(b, call)
            }
        }
    };
}

for_each_operator!(operator_enum);

impl Operator {
    /// Whether kiln knows the operator with this domain and name.
    pub fn is_supported(domain: &str, op_type: &str) -> bool {
        Operator::family(domain, op_type).is_some()
    }
}
