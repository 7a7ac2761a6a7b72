//! The rules that every graph keeps, whichever pass made it.
//!
//! [`Graph`] itself rules out cycles and dangling values. ONNX operators are checked when they are expanded.

use indexmap::IndexSet;
use itertools::Itertools;
use kiln_tensor::{DType, Dim, Symbol, Tensor, TensorType};
use rustc_hash::FxHashMap;

use crate::formula::FormulaError;
use crate::{Graph, If, Kernel, Loop, NodeId, Op, Part, Type};

/// Why a graph is malformed.
#[derive(Debug, thiserror::Error, PartialEq)]
#[error("{place}: {violation}")]
pub struct VerifyError {
    /// The node, fact or output at fault, after the nodes whose subgraphs it is in.
    pub place: String,
    /// The rule that it breaks.
    pub violation: Box<Violation>,
}

/// A broken rule.
#[derive(Debug, thiserror::Error, PartialEq)]
#[allow(missing_docs)]
pub enum Violation {
    #[error("expected {expected} {what}, found {found}")]
    Count { what: &'static str, expected: usize, found: usize },
    #[error("{what} should be {expected}, but is {found}")]
    Type { what: String, expected: Type, found: Type },
    #[error("a core operator cannot omit an operand")]
    OmittedOperand,
    #[error("its condition must be one bool")]
    Condition,
    #[error("it reads capture {slot}, but there are {captures}")]
    Capture { slot: usize, captures: usize },
    #[error("stage {stage}: {cause}")]
    Formula { stage: usize, cause: FormulaError },
    #[error("stage {stage} reads ${slot}, which is neither an operand nor an earlier stage")]
    Slot { stage: usize, slot: usize },
    #[error("stage {stage} does not share its first {rows} axes with the result")]
    Rows { stage: usize, rows: usize },
    #[error("stage {stage} reads ${slot} outside its own row")]
    OtherRow { stage: usize, slot: usize },
    #[error("nothing binds the symbol {0} before it is used")]
    Unbound(Symbol),
    #[error("another value is an output of that name")]
    RepeatedOutput,
}

/// Checks a graph and those inside it.
pub fn verify(graph: &Graph) -> Result<(), VerifyError> {
    Verifier::default().graph(graph, &Captures { types: Vec::new(), are_exact: false })
}

#[derive(Default)]
struct Verifier {
    /// The symbols in scope, in the order in which they were bound.
    bound: IndexSet<Symbol>,
}

/// What the node that owns a graph captures. Under an ONNX operator, the types are only hints.
struct Captures<'g> {
    types: Vec<&'g Type>,
    are_exact: bool,
}

impl Verifier {
    fn graph(&mut self, graph: &Graph, captures: &Captures) -> Result<(), VerifyError> {
        let error = |place, violation| VerifyError { place, violation: Box::new(violation) };
        let outer_symbols = self.bound.len();
        self.bound.extend(graph.inputs().flat_map(|input| symbols(&graph[input].ty)));
        for (id, _) in graph.nodes() {
            let nested =
                |inner: VerifyError| VerifyError { place: format!("{}, {}", place(graph, id), inner.place), ..inner };
            self.subgraphs(graph, id).map_err(nested)?;
            self.node(graph, id, captures).map_err(|violation| error(place(graph, id), violation))?;
        }
        for fact in &graph.facts {
            self.expect_bound(fact.symbols()).map_err(|violation| error(format!("the fact {fact}"), violation))?;
        }
        let mut outputs = FxHashMap::default();
        for port in &graph.outputs {
            let earlier = outputs.insert(&port.info.name, port.value).filter(|_| !port.info.name.is_empty());
            if earlier.is_some_and(|earlier| earlier != port.value) {
                return Err(error(format!("output {:?}", port.info.name), Violation::RepeatedOutput));
            }
        }
        self.bound.truncate(outer_symbols);
        Ok(())
    }

    fn subgraphs(&mut self, graph: &Graph, id: NodeId) -> Result<(), VerifyError> {
        let node = &graph[id];
        let types = node.captures.iter().map(|&value| &graph[value].ty).collect();
        let captures = Captures { types, are_exact: !matches!(node.op, Op::Onnx(_)) };
        let outer_symbols = self.bound.len();
        if let Op::Loop(op) = &node.op {
            self.bound.insert(op.iteration.clone());
        }
        node.op.subgraphs().into_iter().try_for_each(|subgraph| self.graph(subgraph, &captures))?;
        self.bound.truncate(outer_symbols);
        Ok(())
    }

    fn node(&mut self, graph: &Graph, id: NodeId, captures: &Captures) -> Result<(), Violation> {
        let node = &graph[id];
        if let Op::Onnx(_) = node.op {
            return Ok(());
        }
        let operands = node.operands.iter().map(|operand| operand.map(|value| &graph[value].ty));
        let operands: Vec<&Type> = operands.collect::<Option<_>>().ok_or(Violation::OmittedOperand)?;
        let results = graph.results(id).map(|value| &graph[value].ty).collect_vec();
        let arity = |operand_count, result_count| {
            expect_count("operands", operand_count, operands.len())?;
            expect_count("results", result_count, results.len())
        };
        match &node.op {
            Op::Onnx(_) => {}
            Op::Input { default } => {
                arity(0, 1)?;
                default.iter().try_for_each(|default| check_default(default, results[0]))?;
            }
            Op::Capture(slot) => {
                arity(0, 1)?;
                let missing = Violation::Capture { slot: *slot, captures: captures.types.len() };
                let captured = *captures.types.get(*slot).ok_or(missing)?;
                return if captures.are_exact { expect_type("its type", captured.clone(), results[0]) } else { Ok(()) };
            }
            Op::Constant(tensor) => {
                arity(0, 1)?;
                expect_type("its type", tensor.ty(), results[0])?;
            }
            Op::Kernel(kernel) => {
                arity(kernel.operands(), 1)?;
                check_kernel(kernel, &operands)?;
                expect_type("its result", kernel.result().ty(), results[0])?;
                self.expect_bound(kernel.symbols())?;
            }
            Op::Routine(routine) => {
                let arguments = operands.len() + results.len() + routine.dims.len() + Part::PARAMS;
                expect_count("parameters of its loops", arguments, routine.function.body.params.len())?;
                self.expect_bound(routine.symbols())?;
            }
            Op::Size(_) => {
                arity(1, 0)?;
                expect_type("its operand", TensorType::new(DType::I64, []), operands[0])?;
            }
            Op::If(op) => check_if(op, &operands, results.len())?,
            Op::Loop(op) => {
                check_loop(op, &operands, results.len())?;
                self.expect_bound(op.trips.symbols())?;
            }
        }
        self.bound.extend(node.op.bound_symbols().iter().cloned());
        self.expect_bound(results.into_iter().flat_map(symbols))
    }

    fn expect_bound(&self, symbols: impl IntoIterator<Item = Symbol>) -> Result<(), Violation> {
        symbols.into_iter().find(|symbol| !self.bound.contains(symbol)).map(Violation::Unbound).map_or(Ok(()), Err)
    }
}

/// A default fits an input whose sizes are its own or symbolic.
fn check_default(default: &Tensor, declared: &Type) -> Result<(), Violation> {
    let fits = match declared {
        Type::Unknown => true,
        Type::Unranked(dtype) => *dtype == default.dtype(),
        Type::Tensor(TensorType { dtype, shape }) => {
            let size_fits = |(size, &actual): (&Dim, &usize)| size.as_usize().is_none_or(|size| size == actual);
            let sizes_fit = shape.len() == default.shape().len() && shape.iter().zip(default.shape()).all(size_fits);
            *dtype == default.dtype() && sizes_fit
        }
        Type::Sequence(_) | Type::Optional(_) | Type::Map(..) => false,
    };
    if fits { Ok(()) } else { expect_type("its initializer", declared.clone(), &default.ty().into()) }
}

fn check_kernel(kernel: &Kernel, operands: &[&Type]) -> Result<(), Violation> {
    let mut slots = operands.iter().copied().cloned().collect_vec();
    let rows = kernel.rows();
    let shared = kernel.result().shape().get(..rows);
    for (stage, formula) in kernel.stages().iter().enumerate() {
        formula.check().map_err(|cause| Violation::Formula { stage, cause })?;
        if shared.is_none() || formula.shape().get(..rows) != shared {
            return Err(Violation::Rows { stage, rows });
        }
        let own_row = &formula.index()[..rows];
        for (array, index) in formula.body().loads() {
            let slot = array.id();
            let actual = slots.get(slot).ok_or(Violation::Slot { stage, slot })?;
            expect_type(format_args!("${slot} in stage {stage}"), array.ty().clone(), actual)?;
            if slot >= operands.len() && !index.starts_with(own_row) {
                return Err(Violation::OtherRow { stage, slot });
            }
        }
        slots.push(formula.ty().into());
    }
    Ok(())
}

fn check_if(op: &If, operands: &[&Type], results: usize) -> Result<(), Violation> {
    expect_count("operands", 1, operands.len())?;
    expect_condition(operands)?;
    op.branches.iter().try_for_each(|branch| {
        expect_count("inputs of a branch", 0, branch.inputs().count())?;
        expect_count("outputs of a branch", results, branch.outputs.len())
    })
}

fn check_loop(op: &Loop, operands: &[&Type], results: usize) -> Result<(), Violation> {
    expect_count("inputs of the body", operands.len(), op.body.inputs().count())?;
    expect_count("outputs of the body", results.max(operands.len()), op.body.outputs.len())?;
    expect_count("results", op.body.outputs.len(), results)?;
    if op.conditional { expect_condition(operands) } else { Ok(()) }
}

fn expect_condition(operands: &[&Type]) -> Result<(), Violation> {
    let condition = operands.first().and_then(|ty| ty.as_tensor());
    condition.filter(|ty| ty.dtype == DType::Bool && ty.shape.count() == 1).map(drop).ok_or(Violation::Condition)
}

fn expect_count(what: &'static str, expected: usize, found: usize) -> Result<(), Violation> {
    if expected == found { Ok(()) } else { Err(Violation::Count { what, expected, found }) }
}

fn expect_type(what: impl ToString, expected: impl Into<Type>, found: &Type) -> Result<(), Violation> {
    match expected.into() {
        expected if expected == *found => Ok(()),
        expected => Err(Violation::Type { what: what.to_string(), expected, found: found.clone() }),
    }
}

fn symbols(ty: &Type) -> Vec<Symbol> {
    match ty {
        Type::Tensor(tensor) => tensor.shape.iter().flat_map(Dim::symbols).collect(),
        Type::Sequence(item) | Type::Optional(item) | Type::Map(_, item) => symbols(item),
        Type::Unknown | Type::Unranked(_) => Vec::new(),
    }
}

/// A node by its name or its first result's, and by the source node that it came from.
fn place(graph: &Graph, id: NodeId) -> String {
    let node = &graph[id];
    let mut names = std::iter::once(&node.name).chain(graph.results(id).map(|value| &graph[value].name));
    let name = names.find(|name| !name.is_empty());
    let own = match name {
        Some(name) => format!("node {name:?} ({})", node.op.name()),
        None => format!("node number {} ({})", id.index(), node.op.name()),
    };
    match node.origins.first() {
        Some(origin) if name.is_none_or(|name| *name == origin.name) && *origin.op_type == *node.op.name() => {
            origin.to_string()
        }
        Some(origin) => format!("{own} from {origin}"),
        None => own,
    }
}
