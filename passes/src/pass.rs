//! What a pass is, and the two ways to make one from a function.

use std::error::Error;
use std::fmt;

use kiln_graph::expand::ExpandError;
use kiln_graph::{Graph, Model, Origin, VerifyError};
use kiln_tensor::repr;

/// Why a pipeline stopped, or could not be put together.
#[derive(Debug, thiserror::Error)]
pub enum PassError {
    /// No pass is registered under a name.
    #[error("there is no pass named {name:?}; there are {}", repr(known))]
    #[allow(missing_docs)]
    Unknown { name: String, known: Vec<String> },
    /// A node has no meaning, or none that kiln knows.
    #[error(transparent)]
    Expand(#[from] ExpandError),
    /// A pass is at fault: it left a graph that the verifier rejects.
    #[error("the pass {pass:?} left an invalid graph: {cause}")]
    #[allow(missing_docs)]
    Invalid { pass: String, cause: VerifyError },
    /// A user's pass refused the model.
    #[error(transparent)]
    Custom(#[from] Box<dyn Error + Send + Sync>),
}

/// A change to a model that keeps what it computes.
pub trait Pass: Send + Sync {
    /// What pipelines and the command line call it.
    fn name(&self) -> &str;

    /// What it does, in one line.
    fn description(&self) -> &str;

    /// Changes the model.
    fn run(&self, model: &mut Model) -> Result<(), PassError>;

    /// What it would decline to do to a model, and why. It says nothing unless this is overridden.
    fn explain(&self, _model: &Model) -> Vec<Remark> {
        Vec::new()
    }
}

/// What a pass has to say of a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remark {
    /// The source node.
    pub node: Origin,
    /// What the pass declines to do, and why.
    pub message: String,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.node, self.message)
    }
}

/// A pass that rewrites each graph of a model by itself, inner ones first.
#[derive(Clone, Copy)]
pub struct GraphPass {
    /// See [`Pass::name`].
    pub name: &'static str,
    /// See [`Pass::description`].
    pub description: &'static str,
    /// Rewrites one graph, without looking into its subgraphs.
    pub rewrite: fn(&Graph) -> Graph,
}

impl Pass for GraphPass {
    fn name(&self) -> &str {
        self.name
    }

    fn description(&self) -> &str {
        self.description
    }

    fn run(&self, model: &mut Model) -> Result<(), PassError> {
        rewrite_all(&mut model.graph, &self.rewrite);
        Ok(())
    }
}

/// A pass that needs the whole model, or that can fail.
#[derive(Clone, Copy)]
pub struct ModelPass {
    /// See [`Pass::name`].
    pub name: &'static str,
    /// See [`Pass::description`].
    pub description: &'static str,
    /// Changes the model.
    pub rewrite: fn(&mut Model) -> Result<(), PassError>,
}

impl Pass for ModelPass {
    fn name(&self) -> &str {
        self.name
    }

    fn description(&self) -> &str {
        self.description
    }

    fn run(&self, model: &mut Model) -> Result<(), PassError> {
        (self.rewrite)(model)
    }
}

/// Rewrites the subgraphs of `graph` at every depth, and then `graph` itself.
pub(crate) fn rewrite_all(graph: &mut Graph, rewrite: &impl Fn(&Graph) -> Graph) {
    graph.subgraphs_mut().for_each(|subgraph| rewrite_all(subgraph, rewrite));
    *graph = rewrite(graph);
}
