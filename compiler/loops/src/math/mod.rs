//! Elementary functions and narrow float conversions, written once for every back end.
//!
//! The functions take `F32` or `F64` values with any number of lanes. They are within a few units in the last place,
//! whether or not the target fuses multiply-adds, and treat NaN, infinities, zeros and denormals as C does.
//! Only [`fmod`], [`sin`], [`cos`] and [`tan`] have control flow.

mod coefficients;
mod erf;
mod exponential;
mod float;
mod hyperbolic;
mod logarithm;
mod narrow;
mod pair;
mod power;
mod remainder;
mod trigonometric;

pub use erf::erf;
pub use exponential::{exp, expm1, sigmoid};
pub use hyperbolic::{acosh, asinh, atanh, cosh, sinh, tanh};
pub use logarithm::{log, log1p};
pub use narrow::{Rounding, narrow, narrow_to_e8m0, widen};
pub use power::pow;
pub use remainder::fmod;
pub use trigonometric::{acos, asin, atan, cos, sin, tan};
