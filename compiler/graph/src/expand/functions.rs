//! The functions that a model defines, and how large it is once they are inlined.

use rustc_hash::FxHashMap;

use super::{ExpandError, OpError};
use crate::limits::{Excess, MAX_DEPTH, MAX_NODES};
use crate::{Function, Graph, Model, Node, OnnxOp, Op};

/// The functions of a model, by domain, name and overload.
pub(super) struct Functions<'m>(FxHashMap<(&'m str, &'m str, &'m str), &'m Function>);

/// The number of nodes that a call of each function stands for.
type Sizes = FxHashMap<*const Function, usize>;

impl<'m> Functions<'m> {
    pub(super) fn of(model: &'m Model) -> Functions<'m> {
        Functions(model.functions.iter().map(|f| (f.key(), f)).collect())
    }

    pub(super) fn get(&self, op: &OnnxOp) -> Option<&'m Function> {
        let by_name: &FxHashMap<(&str, &str, &str), &'m Function> = &self.0;
        by_name.get(&(&*op.domain, &*op.op_type, &*op.overload)).copied()
    }

    /// The number of nodes in a graph and its subgraphs with every call inlined, unless that is too many.
    ///
    /// Functions that each call the next twice are refused before any is inlined.
    pub(super) fn count_nodes(&self, graph: &Graph) -> Result<usize, ExpandError> {
        let mut sizes = Sizes::default();
        graph.nodes().try_fold(0, |earlier: usize, (id, node)| {
            let count = Some(earlier.saturating_add(self.size(node, 0, &mut sizes)));
            count.filter(|&count| count <= MAX_NODES).ok_or_else(|| OpError::from(Excess::Nodes).at(graph.origin(id)))
        })
    }

    /// What recurs or nests too deeply counts for nothing, since expansion refuses it.
    fn size(&self, node: &Node, depth: usize, sizes: &mut Sizes) -> usize {
        if depth == MAX_DEPTH {
            return 0;
        }
        let size_of = |graph: &Graph, sizes: &mut Sizes| {
            graph.nodes().map(|(_, node)| self.size(node, depth + 1, sizes)).fold(0, usize::saturating_add)
        };
        let own = node.op.subgraphs().into_iter().map(|graph| size_of(graph, sizes)).fold(1, usize::saturating_add);
        let Op::Onnx(op) = &node.op else { return own };
        let Some(function) = self.get(op) else { return own };
        let key = std::ptr::from_ref(function);
        if !sizes.contains_key(&key) {
            sizes.insert(key, 0);
            let size = size_of(&function.body, sizes);
            sizes.insert(key, size);
        }
        own.saturating_add(sizes[&key])
    }
}
