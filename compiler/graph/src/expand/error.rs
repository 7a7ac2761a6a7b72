//! Why a model does not expand.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use kiln_tensor::{TensorError, repr};

use crate::formula::FormulaError;
use crate::limits::Excess;
use crate::{Origin, Type};

/// The result of expanding one operator.
pub type Result<T, E = OpError> = std::result::Result<T, E>;

/// Why a model cannot be written in core operators.
#[derive(Debug, thiserror::Error)]
pub enum ExpandError {
    /// It uses operators that kiln does not know.
    #[error("unsupported operator{}: {}", if .0.len() == 1 { "" } else { "s" }, .0.iter().format("; "))]
    Unsupported(Vec<Unsupported>),
    /// An operand that decides an axis or a rank is known only at run time.
    #[error("{origin}: {what} must be known at compile time, but {}", dependence(.inputs))]
    NeedsConstant {
        /// The node that reads it.
        origin: Origin,
        /// What the operand is to that node.
        what: String,
        /// The inputs of the graph whose values it depends on.
        inputs: Vec<Arc<str>>,
    },
    /// A node is at fault.
    #[error("{origin}: {cause}")]
    Node {
        /// The node.
        origin: Origin,
        /// What is wrong with it.
        cause: Box<OpError>,
    },
}

impl ExpandError {
    /// Whether it tells of operands that do not fit an operator.
    pub(super) fn is_misfit(&self) -> bool {
        matches!(self, ExpandError::Node { cause, .. } if cause.is_misfit())
    }
}

fn dependence(inputs: &[Arc<str>]) -> String {
    match inputs {
        [] => "depends on a size that is known only at run time".into(),
        [input] => format!("depends on the input {input:?}"),
        _ => format!("depends on the inputs {}", repr(inputs)),
    }
}

/// An operator that kiln does not know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsupported {
    /// Its domain.
    pub domain: String,
    /// The first node that uses it.
    pub first: Origin,
    /// The number of nodes that use it.
    pub count: usize,
}

impl Unsupported {
    /// Its name, after its domain unless that is the default one.
    pub fn name(&self) -> String {
        let dot = if self.domain.is_empty() { "" } else { "." };
        format!("{}{dot}{}", self.domain, self.first.op_type)
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} at {}", self.name(), self.first)?;
        if self.count > 1 { write!(f, " and {} more", self.count - 1) } else { Ok(()) }
    }
}

/// What is wrong with a node.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum OpError {
    #[error("the operator is not supported")]
    Unsupported,
    #[error("the attribute {0:?} is missing")]
    MissingAttribute(&'static str),
    #[error("the attribute {0:?} is not supported")]
    UnreadAttribute(String),
    #[error("the model leaves out the value of the attribute {0:?}")]
    OmittedAttribute(&'static str),
    #[error("the attribute {name:?} must be {expected}, not {found}")]
    BadAttribute { name: &'static str, expected: String, found: String },
    #[error("input {0} is missing")]
    MissingOperand(usize),
    #[error("input {position} must be a tensor of known rank, not {found}")]
    NotATensor { position: usize, found: Type },
    #[error("{what} must be known at compile time")]
    NeedsConstant { what: String, inputs: Vec<Arc<str>> },
    /// The operands or attributes break a rule of the operator.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Limit(#[from] Excess),
    #[error(transparent)]
    Formula(#[from] FormulaError),
    #[error(transparent)]
    Tensor(#[from] TensorError),
    /// A node of its function or subgraph is at fault.
    #[error(transparent)]
    Inside(#[from] ExpandError),
}

impl OpError {
    /// The error with the node that it is about.
    pub fn at(self, origin: Origin) -> ExpandError {
        match self {
            OpError::NeedsConstant { what, inputs } => ExpandError::NeedsConstant { origin, what, inputs },
            OpError::Inside(inner @ ExpandError::NeedsConstant { .. }) => inner,
            cause => ExpandError::Node { origin, cause: Box::new(cause) },
        }
    }

    /// Whether it tells of operands that do not fit an operator.
    pub(super) fn is_misfit(&self) -> bool {
        matches!(self, OpError::Invalid(_)) || matches!(self, OpError::Inside(inner) if inner.is_misfit())
    }

    /// Whether it tells of something that kiln does not know, rather than of a fault in the model.
    pub(super) fn is_ignorance(&self) -> bool {
        match self {
            OpError::Inside(ExpandError::Node { cause, .. }) => cause.is_ignorance(),
            OpError::Formula(error) => matches!(error, FormulaError::Incomputable(_)),
            OpError::NotATensor { found, .. } => matches!(found, Type::Unknown | Type::Unranked(_)),
            OpError::Unsupported
            | OpError::Limit(Excess::Folding(_))
            | OpError::OmittedAttribute(_)
            | OpError::UnreadAttribute(_)
            | OpError::NeedsConstant { .. }
            | OpError::Inside(_) => true,
            _ => false,
        }
    }
}

/// An [`OpError::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => { $crate::expand::OpError::Invalid(format!($($message)*)) };
}

/// Returns an [`OpError::Invalid`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::expand::invalid!($($message)*));
        }
    };
}

pub(crate) use {ensure, invalid};
