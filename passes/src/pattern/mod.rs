//! Patterns of ONNX operators, and rewriting by them.
//!
//! ```
//! use kiln_passes::pattern::{any, op};
//!
//! let text = "m (float[4] a) => (y) { s = Sigmoid (a)  y = Mul (s, a) }";
//! let graph = kiln_grammar::parse(text, None)?.graph;
//!
//! let swish = any("x") * op("Sigmoid", [any("x")]);
//! let graph = swish.rewrite(&graph, |found, patch| Some(patch.op("Swish", [found["x"]])));
//! assert_eq!(graph[graph.producer(graph.outputs[0].value)].op.name(), "Swish");
//! # Ok::<(), kiln_grammar::SyntaxError>(())
//! ```

mod search;

use std::ops;
use std::sync::Arc;

use kiln_graph::ops::{Attributes, Field};
use kiln_graph::{Graph, OnnxOp, Patch, Value};

pub use search::Match;

/// A description of a value by the operators that compute it. `+`, `-`, `*` and `/` make patterns of `Add`, `Sub`, `Mul`
/// and `Div`. Cheap to clone.
#[derive(Clone)]
pub struct Pattern(Arc<Form>);

type AttributeTest = dyn Fn(&OnnxOp) -> bool + Send + Sync;
type ValueTest = dyn Fn(&Graph, Value) -> bool + Send + Sync;

enum Form {
    Anything,
    Omitted,
    Op { name: String, operands: Vec<Pattern>, accepts: Box<AttributeTest> },
    Named(Pattern, &'static str),
    Tested(Pattern, Box<ValueTest>),
    Either([Pattern; 2]),
}

impl From<Form> for Pattern {
    fn from(form: Form) -> Pattern {
        Pattern(Arc::new(form))
    }
}

/// Any value, under a name.
pub fn any(name: &'static str) -> Pattern {
    Pattern::from(Form::Anything).named(name)
}

/// An initializer that the caller cannot override, or the result of a `Constant` node.
pub fn constant() -> Pattern {
    Pattern::from(Form::Anything).such_that(|graph, value| graph.literal(value).is_some())
}

/// A constant of rank 0 that equals this number. One of a higher rank could change a shape by broadcasting.
pub fn number(number: f64) -> Pattern {
    Pattern::from(Form::Anything).such_that(move |graph, value| {
        let scalar = graph.literal(value).filter(|tensor| tensor.shape().is_empty());
        scalar.and_then(|scalar| scalar.to_f64s()).is_some_and(|elements| elements == [number])
    })
}

/// The first result of a node with these operands and no attributes. `name` is such as `Mul` or `acme.nn.Mix`.
///
/// The two operands of a commutative operator match in either order.
pub fn op(name: &str, operands: impl IntoIterator<Item = Pattern>) -> Pattern {
    node(name, operands, Box::new(|op| op.attributes.is_empty()))
}

/// Like [`op`], for a node whose attributes read as an `A`, such as [`Gemm`](kiln_graph::ops::Gemm), that passes a test.
pub fn op_with<A: Field>(
    name: &str,
    operands: impl IntoIterator<Item = Pattern>,
    test: impl Fn(&A) -> bool + Send + Sync + 'static,
) -> Pattern {
    node(name, operands, Box::new(move |op| Attributes::parse(op).is_ok_and(|attributes| test(&attributes))))
}

fn node(name: &str, operands: impl IntoIterator<Item = Pattern>, accepts: Box<AttributeTest>) -> Pattern {
    Form::Op { name: name.into(), operands: operands.into_iter().collect(), accepts }.into()
}

impl Pattern {
    /// Gives the value a name in the [`Match`]. Wherever one name occurs, it stands for one value.
    pub fn named(self, name: &'static str) -> Pattern {
        Form::Named(self, name).into()
    }

    /// This pattern, or else the other.
    pub fn or(self, other: Pattern) -> Pattern {
        Form::Either([self, other]).into()
    }

    /// An operand that the node may also omit.
    pub fn optional(self) -> Pattern {
        self.or(Form::Omitted.into())
    }

    /// Only a value that passes a test.
    pub fn such_that(self, test: impl Fn(&Graph, Value) -> bool + Send + Sync + 'static) -> Pattern {
        Form::Tested(self, Box::new(test)).into()
    }

    /// Only a value whose node has one reader and gives no output, so that it goes when that reader does.
    pub fn unshared(self) -> Pattern {
        self.such_that(|graph, value| {
            let node = graph.producer(value);
            graph.users(node).nth(1).is_none() && graph.outputs.iter().all(|port| graph.producer(port.value) != node)
        })
    }

    /// The first way in which a value fits.
    pub fn find<'g>(&self, graph: &'g Graph, value: Value) -> Option<Match<'g>> {
        self.search(Some(value), Match::new(graph)).into_iter().next()
    }

    /// A copy of a graph in which `rule` may replace each value that fits; see [`Graph::patched`].
    pub fn rewrite(&self, graph: &Graph, mut rule: impl FnMut(&Match, &mut Patch) -> Option<Value>) -> Graph {
        graph.patched(|id, patch| rule(&self.find(graph, graph.sole_result(id)?)?, patch))
    }
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident),*) => {$(
        impl ops::$operator for Pattern {
            type Output = Pattern;

            fn $method(self, other: Pattern) -> Pattern {
                op(stringify!($operator), [self, other])
            }
        }
    )*};
}

arithmetic!(Add add, Sub sub, Mul mul, Div div);
