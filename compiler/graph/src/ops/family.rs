//! The families that operators are grouped in.

use super::attributes::onnx_name;
use super::{Operator, for_each_operator};

macro_rules! families {
    ($($domain:literal { $($module:ident::$name:ident $(= $onnx:literal)?,)* })*) => {
        impl Operator {
            /// The module that defines the operator with this domain and name, such as `pool`, if kiln knows it.
            pub fn family(domain: &str, op_type: &str) -> Option<&'static str> {
                match (domain, op_type) {
                    $($(($domain, onnx_name!($name $($onnx)?)) => Some(stringify!($module)),)*)*
                    _ => None,
                }
            }
        }
    };
}

for_each_operator!(families);
