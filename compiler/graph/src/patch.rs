//! A replacement for one node, written before anything changes.

use kiln_tensor::Tensor;

use crate::{Array, Attribute, Formula, Graph, Node, NodeId, OnnxOp, Op, Rewriter, Type, Value, ValueInfo};

/// New nodes that compute the result of an old one. They may read one another, and any value before the old node.
pub struct Patch<'g> {
    graph: &'g Graph,
    /// Their results are numbered on from the graph's own values.
    nodes: Vec<(Node, Type)>,
}

impl Patch<'_> {
    /// Adds an ONNX node with one result. `name` is such as `Mul` or `acme.nn.Mix`; an operand may be `None`.
    pub fn op(&mut self, name: &str, operands: impl IntoIterator<Item: Into<Option<Value>>>) -> Value {
        self.op_with(name, operands, [] as [(&str, Attribute); 0])
    }

    /// Like [`Patch::op`], with attributes.
    pub fn op_with(
        &mut self,
        name: &str,
        operands: impl IntoIterator<Item: Into<Option<Value>>>,
        attributes: impl IntoIterator<Item = (impl Into<String>, Attribute)>,
    ) -> Value {
        let attributes = attributes.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let mut node = Node::new(Op::Onnx(Box::new(OnnxOp { attributes, ..OnnxOp::named(name) })), []);
        node.operands.extend(operands.into_iter().map(Into::into));
        while node.operands.pop_if(|operand| operand.is_none()).is_some() {}
        self.add(node, Type::Unknown)
    }

    /// Adds a constant.
    pub fn constant(&mut self, tensor: Tensor) -> Value {
        let ty = tensor.ty().into();
        self.add(Node::new(Op::Constant(tensor), []), ty)
    }

    /// Adds a formula, at the level of core operators.
    pub fn compute(&mut self, formula: Formula) -> Array {
        let ty = formula.ty();
        Array::new(self.add(Node::compute(formula), ty.clone().into()).index(), ty)
    }

    fn add(&mut self, node: Node, ty: Type) -> Value {
        self.nodes.push((node, ty));
        Value(self.graph.value_count() + self.nodes.len() - 1)
    }

    /// Writes the nodes, and lets `result` stand for `replaced`.
    fn apply(self, rewriter: &mut Rewriter, replaced: Value, result: Value) {
        let (graph, id) = (self.graph, self.graph.producer(replaced));
        let (first_own, first_new) = (graph.value_count(), rewriter.new.value_count());
        let place = |rewriter: &Rewriter, value: Value| match value.0.checked_sub(first_own) {
            Some(position) => Value(first_new + position),
            None => rewriter.successor(value),
        };
        for ((mut node, ty), own) in self.nodes.into_iter().zip((first_own..).map(Value)) {
            node.operands.iter_mut().flatten().for_each(|operand| *operand = place(rewriter, *operand));
            node.origins = graph[id].origins.clone();
            let mut info = graph[replaced].clone();
            if own == result {
                node.name = graph[id].name.clone();
                info.ty = if ty == Type::Unknown { info.ty } else { ty };
            } else {
                info = ValueInfo::new(format!("{}_{}", info.name, node.op.name().to_lowercase()), ty);
            }
            rewriter.new.add(node, [info]);
        }
        rewriter.forward(id, [place(rewriter, result)]);
    }
}

impl Graph {
    /// A copy in which `rule` may replace each node that has one result, by giving the value that stands for that.
    ///
    /// The rule sees this graph throughout, and what it wrote into the patch is dropped if it gives `None`. New nodes
    /// get the origins of the old one. Nodes that lose their last reader stay until dead code is removed.
    pub fn patched(&self, mut rule: impl FnMut(NodeId, &mut Patch) -> Option<Value>) -> Graph {
        let mut rewriter = Rewriter::new(self);
        for (id, _) in self.nodes() {
            let mut patch = Patch { graph: self, nodes: Vec::new() };
            match self.sole_result(id).and_then(|replaced| Some((replaced, rule(id, &mut patch)?))) {
                Some((replaced, result)) if result != replaced => patch.apply(&mut rewriter, replaced, result),
                _ => rewriter.keep(id),
            }
        }
        rewriter.finish()
    }
}
