//! Adds checked core operators to a graph.

use std::sync::Arc;

use kiln_tensor::{Dim, Shape, Tensor, TensorType};
use rustc_hash::{FxHashMap, FxHashSet};

use super::bounds::Bounds;
use super::constants::Constants;
use super::container::Container;
use super::infer::Typing;
use super::intricate::check_intricacy;
use super::known::Known;
use super::ranks::{Choices, LowerRanks};
use super::sizes::Symbols;
use super::walk::{OnUnknown, Scope};
use super::{Result, ensure};
use crate::formula::FormulaError;
use crate::limits::MAX_RANK;
use crate::{Array, Expr, Formula, Graph, Kernel, Model, Node, Op, Origin, Port, Routine, Value, ValueInfo};

/// The graph of core operators being built, with what is known of its values.
///
/// Whatever it adds gets the origins and the result's name of the node being expanded.
pub struct Builder<'m> {
    pub(super) graph: Graph,
    pub(super) scope: Scope<'m>,
    pub(super) origins: Vec<Origin>,
    pub(super) name: Arc<str>,
    /// How many nodes of subgraphs and functions have been expanded, and how many may be.
    pub(super) inlined: usize,
    pub(super) most_inlined: usize,
    /// The distinct kernels so far. Each is checked once, and shared by the nodes that apply it.
    kernels: FxHashSet<Kernel>,
    seeds: i64,
    pub(super) bounds: Bounds,
    pub(super) known: Known,
    pub(super) constants: Constants,
    pub(super) symbols: Symbols,
    pub(super) containers: FxHashMap<Value, Container>,
    pub(super) choices: Choices,
    pub(super) lower_ranks: LowerRanks,
    pub(super) typings: Vec<Typing>,
}

impl<'m> Builder<'m> {
    pub(super) fn new(model: &'m Model, on_unknown: OnUnknown) -> Builder<'m> {
        Builder {
            graph: model.graph.emptied(),
            scope: Scope::of(model, on_unknown),
            origins: Vec::new(),
            name: "".into(),
            inlined: 0,
            most_inlined: 0,
            kernels: FxHashSet::default(),
            seeds: 0,
            bounds: Bounds::default(),
            known: Known::default(),
            constants: Constants::of(model),
            symbols: Symbols::of(&model.graph),
            containers: FxHashMap::default(),
            choices: Choices::default(),
            lower_ranks: LowerRanks::default(),
            typings: Vec::new(),
        }
    }

    pub(super) fn finish(mut self, outputs: Vec<Port>) -> Graph {
        self.graph.outputs = outputs;
        self.without_containers()
    }

    /// The graph so far.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Appends a node as it is, but for its origins.
    pub fn add(&mut self, node: Node, results: impl IntoIterator<Item = ValueInfo>) -> Vec<Value> {
        let values = self.graph.add(Node { origins: self.origins.clone(), ..node }, results);
        self.constants.note(&self.graph, &values);
        values
    }

    /// A seed for random numbers that no other node has been given.
    pub fn fresh_seed(&mut self) -> i64 {
        self.seeds += 1;
        self.seeds
    }

    /// A tensor that is known at compile time.
    pub fn constant(&mut self, tensor: Tensor) -> Array {
        let ty = tensor.ty();
        self.add_array(Node::new(Op::Constant(tensor), []), ty)
    }

    /// The tensor with `element(index)` at each index.
    pub fn compute(&mut self, shape: impl Into<Shape>, element: impl FnOnce(&[Dim]) -> Expr) -> Result<Array> {
        let shape = shape.into();
        self.check_shape(&shape)?;
        let formula = Formula::new(shape, element);
        let node = self.checked(&formula)?;
        self.add_formula(&formula, node)
    }

    /// The node that computes a formula, if that is well formed.
    fn checked(&mut self, formula: &Formula) -> Result<Node> {
        let (mut kernel, operands) = Kernel::gather(0, &[], formula);
        if let Some(earlier) = self.kernels.get(&kernel) {
            kernel = earlier.clone();
        } else {
            formula.check()?;
            self.kernels.insert(kernel.clone());
        }
        Ok(Node::new(Op::Kernel(kernel), operands.into_iter().map(Value)))
    }

    /// The tensor of rank 0 with this element.
    pub fn scalar(&mut self, element: Expr) -> Result<Array> {
        self.compute([], |_| element)
    }

    /// The results of an operator written as loops.
    pub fn routine(&mut self, routine: Routine, operands: &[&Array], results: &[TensorType]) -> Result<Vec<Array>> {
        let mut types = operands.iter().map(|array| array.ty()).chain(results);
        if let Some(ty) = types.find(|ty| !ty.dtype.is_computable()) {
            return Err(FormulaError::Incomputable(ty.dtype).into());
        }
        results.iter().try_for_each(|ty| self.check_shape(&ty.shape))?;
        let node = Node::new(Op::Routine(Arc::new(routine)), operands.iter().map(|array| array.value()));
        let infos: Vec<ValueInfo> = results.iter().map(|ty| ValueInfo::new(self.name.clone(), ty.clone())).collect();
        let values = self.add(node, infos);
        Ok(values.into_iter().zip(results).map(|(value, ty)| Array::new(value.index(), ty.clone())).collect())
    }

    pub(super) fn add_array(&mut self, node: Node, ty: TensorType) -> Array {
        let values = self.add(node, [ValueInfo::new(self.name.clone(), ty.clone())]);
        Array::new(values[0].index(), ty)
    }

    /// Checks that a tensor may have this shape.
    pub fn check_shape(&mut self, shape: &Shape) -> Result<()> {
        ensure!(shape.len() <= MAX_RANK, "a tensor of rank {} has more than {MAX_RANK} axes", shape.len());
        check_intricacy(shape)?;
        let least_count = shape.iter().map(|size| size.interval().0.max(1)).fold(1, i128::saturating_mul);
        ensure!(least_count <= Dim::LIMIT.into(), "a tensor of shape {shape} has more than 2^47 elements");
        shape.iter().try_for_each(|size| self.require_at_most(0, size, "a size is negative"))
    }
}
