//! The core operators of control flow.
//!
//! Their subgraphs read outer values through [`Op::Capture`](crate::Op::Capture), see every outer symbol, and have
//! facts of their own, which are checked only when they run.

use kiln_tensor::{Dim, Symbol};

use crate::Graph;

/// Runs one of two graphs and gives its outputs. The operand is one `bool`.
#[derive(Clone, Debug)]
pub struct If {
    /// What runs if the operand holds, and what runs otherwise. Neither has inputs.
    pub branches: [Graph; 2],
    /// The symbols it binds. Each stands alone as a dim of a result, where the branches give different sizes.
    pub sizes: Vec<Symbol>,
}

/// Runs a graph repeatedly. The operands are the first carried values.
///
/// The results are the last carried values, and then each further output of the body, stacked along a new first axis.
/// Where both the output and the result are vectors, the outputs are joined end to end instead, and may differ in length.
#[derive(Clone, Debug)]
pub struct Loop {
    /// Takes the carried values, and gives the next ones followed by the items to stack.
    pub body: Graph,
    /// The most iterations.
    pub trips: Dim,
    /// Whether the first carried value is one `bool` that must hold for an iteration to start.
    pub conditional: bool,
    /// The number of the current iteration, from 0, within the body.
    pub iteration: Symbol,
    /// The symbols it binds. Each stands alone as a dim of a result or of an input of the body, where the size is
    /// not known before the loop.
    pub sizes: Vec<Symbol>,
}
