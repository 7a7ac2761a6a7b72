//! Attention, and the other operators with which a model mixes the tokens of a sequence.

mod causal_conv;
mod flex;
pub(crate) mod heads;
mod linear;
pub(crate) mod rotary;
mod standard;

pub use causal_conv::{CausalActivation, CausalConvWithState};
pub use flex::FlexAttention;
pub use linear::{LinearAttention, UpdateRule};
pub use rotary::RotaryEmbedding;
pub use standard::Attention;
