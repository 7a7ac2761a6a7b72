//! The limits on what kiln expands and computes at compile time. Each is far above what real models need.

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 16;
/// The most nodes in a model, with its subgraphs, once its functions are inlined.
pub const MAX_NODES: usize = 1 << 20;
/// How deeply functions and subgraphs may nest.
pub const MAX_DEPTH: usize = 64;
/// The most entries in a list that is taken apart at compile time, such as a shape or a list of axes.
pub const MAX_ENTRIES: usize = 1 << 16;
/// The most terms in the number of a tensor's elements, multiplied out.
pub const MAX_TERMS: usize = 1 << 10;
/// The most atoms, at every depth, in one size.
pub const MAX_ATOMS: usize = 1 << 14;

/// How many nodes of subgraphs and functions may be expanded for a model of `nodes` nodes. A subgraph is expanded again
/// whenever an assumption about it fails, which multiplies at each level of nesting.
pub fn most_expansions(nodes: usize) -> usize {
    nodes.saturating_mul(256).saturating_add(1 << 16).min(2 * MAX_NODES)
}

/// A limit that a model passes.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Excess {
    #[error("with its subgraphs and its functions inlined, the model has more than {MAX_NODES} nodes")]
    Nodes,
    #[error("functions and subgraphs nest more than {MAX_DEPTH} deep")]
    Depth,
    #[error("the function {0:?} calls itself")]
    Recursion(String),
    #[error("settling the shapes in nested subgraphs takes more than {0} expansions of their nodes")]
    Expansions(usize),
    #[error("{length} entries are given for {what}, which is more than {MAX_ENTRIES}")]
    Entries { what: String, length: usize },
    #[error("a shape is too intricate: its number of elements multiplies out to more than {MAX_TERMS} terms")]
    Terms,
    #[error("a shape is too intricate: one of its sizes has more than {MAX_ATOMS} parts")]
    Atoms,
    #[error("{0} must be known at compile time, but takes more memory or time to compute than folding is allowed")]
    Folding(String),
}
