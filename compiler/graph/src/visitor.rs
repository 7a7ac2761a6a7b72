//! Visiting the nodes of a graph by operator.

use kiln_tensor::{Symbol, Tensor};

use crate::ops::{self, Operator, for_each_operator};
use crate::{Graph, If, Kernel, Loop, NodeId, OnnxOp, Op, Routine};

macro_rules! visitor {
    ($($domain:literal { $($module:ident::$name:ident $(= $onnx:literal)?,)* })*) => { pastey::paste! {
        /// Has a method for each operator, which gets its typed attributes. Each calls
        /// [`visit_fallback`](Visitor::visit_fallback) unless it is overridden.
        #[allow(unused_variables)]
        pub trait Visitor {
            /// Visits a node that no other method takes. Does nothing unless it is overridden.
            fn visit_fallback(&mut self, graph: &Graph, node: NodeId) {}

            visitor!(@method "[`Op::Input`]", visit_input default: Option<&Tensor>);
            visitor!(@method "[`Op::Capture`]", visit_capture position: usize);
            visitor!(@method "[`Op::Constant`]", visit_initializer tensor: &Tensor);
            visitor!(@method "[`Op::Kernel`]", visit_kernel kernel: &Kernel);
            visitor!(@method "[`Op::Routine`]", visit_routine routine: &Routine);
            visitor!(@method "[`Op::Size`]", visit_size symbol: &Symbol);
            visitor!(@method "[`Op::If`]", visit_core_if op: &If);
            visitor!(@method "[`Op::Loop`]", visit_core_loop op: &Loop);
            visitor!(@method "an ONNX node whose operator or attributes kiln does not know", visit_unknown op: &OnnxOp);
            $($(visitor!(@method concat!("[`ops::", stringify!($name), "`]"), [<visit_ $name:snake>] op: &ops::$name);)*)*
        }

        fn dispatch(operator: &Operator, visitor: &mut (impl Visitor + ?Sized), graph: &Graph, node: NodeId) {
            match operator {
                $($(Operator::$name(op) => visitor.[<visit_ $name:snake>](graph, node, op),)*)*
            }
        }
    }};
    (@method $what:expr, $method:ident $parameter:ident: $type:ty) => {
        #[doc = concat!("Visits ", $what, ".")]
        fn $method(&mut self, graph: &Graph, node: NodeId, $parameter: $type) {
            self.visit_fallback(graph, node)
        }
    };
}

for_each_operator!(visitor);

impl Graph {
    /// Shows every node to a visitor, each after those it reads. Subgraphs are left to the visitor.
    pub fn accept(&self, visitor: &mut (impl Visitor + ?Sized)) {
        self.nodes().for_each(|(node, _)| self.accept_node(node, visitor));
    }

    /// Calls the visitor's method for one node.
    pub fn accept_node(&self, node: NodeId, visitor: &mut (impl Visitor + ?Sized)) {
        match &self[node].op {
            Op::Input { default } => visitor.visit_input(self, node, default.as_ref()),
            Op::Capture(position) => visitor.visit_capture(self, node, *position),
            Op::Constant(tensor) => visitor.visit_initializer(self, node, tensor),
            Op::Kernel(kernel) => visitor.visit_kernel(self, node, kernel),
            Op::Routine(routine) => visitor.visit_routine(self, node, routine),
            Op::Size(symbol) => visitor.visit_size(self, node, symbol),
            Op::If(op) => visitor.visit_core_if(self, node, op),
            Op::Loop(op) => visitor.visit_core_loop(self, node, op),
            Op::Onnx(op) => match Operator::parse(op) {
                Ok(operator) => dispatch(&operator, visitor, self, node),
                Err(_) => visitor.visit_unknown(self, node, op),
            },
        }
    }
}
