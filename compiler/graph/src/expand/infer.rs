//! Shape inference, which is an expansion that keeps only the types.
//!
//! Operators hold copies of their subgraphs and may expand them many times. So each subgraph is numbered first, and the
//! builder notes the types of every expansion of it that is not undone.

use std::mem;

use itertools::{Itertools, izip};
use kiln_tensor::{Dim, Shape, TensorType};
use rustc_hash::FxHashMap;

use super::walk::OnUnknown;
use super::{Builder, ExpandError};
use crate::{Details, Graph, Model, Type, Value};

/// The details of each graph while its types are inferred.
struct Numbered {
    number: usize,
    original: Details,
}

/// The type of each value in one expansion of the graph with this number; `Unknown` where there is none.
pub(super) struct Typing {
    number: usize,
    types: Vec<Type>,
}

/// The model's graph with the type of each value inferred, in subgraphs too. Where that is not possible, and in a
/// branch that cannot be taken, the declared type stays.
pub fn infer(model: &Model) -> Result<Graph, ExpandError> {
    let (mut model, mut numbers) = (model.clone(), 0..);
    for_each_graph(&mut model.graph, &mut |graph| {
        let original = mem::take(&mut graph.details);
        graph.details = Details::new(Numbered { number: numbers.next().unwrap_or_default(), original });
    });
    let mut inferred = Builder::new(&model, OnUnknown::TrustHints).infer_types()?;
    for_each_graph(&mut model.graph, &mut |graph| {
        let Some(Numbered { number, original }) = graph.details.get() else { return };
        let types = inferred.remove(number).into_iter().flatten().zip((0..).map(Value));
        graph.details = original.clone();
        for (ty, value) in types {
            // Expansion knows less of a sequence's items than its declaration may say.
            if ty.as_tensor().is_some() || graph[value].ty == Type::Unknown {
                graph.info_mut(value).ty = ty;
            }
        }
    });
    Ok(model.graph)
}

fn for_each_graph(graph: &mut Graph, visit: &mut impl FnMut(&mut Graph)) {
    visit(graph);
    graph.subgraphs_mut().for_each(|subgraph| for_each_graph(subgraph, visit));
}

impl Builder<'_> {
    /// Notes the types of a graph that is being inferred, given the new value for each of its own.
    pub(super) fn note_types(&mut self, graph: &Graph, values: &[Option<Value>]) {
        if let Some(&Numbered { number, .. }) = graph.details.get() {
            let typed = values.iter().map(|value| value.filter(|value| !self.lower_ranks.contains_key(value)));
            let types = typed.map(|value| value.map_or(Type::Unknown, |value| self.graph[value].ty.clone())).collect();
            self.typings.push(Typing { number, types });
        }
    }

    /// The types of the values of each graph, by its number.
    fn infer_types(mut self) -> Result<FxHashMap<usize, Vec<Type>>, ExpandError> {
        self.walk_model()?;
        let typings = mem::take(&mut self.typings).into_iter().map(|typing| (typing.number, typing.types));
        let common =
            |ours: Vec<Type>, _: &usize, theirs| izip!(ours, theirs).map(|(a, b)| self.common_type(a, b)).collect();
        Ok(typings.into_grouping_map().reduce(common).into_iter().collect())
    }

    /// What holds of a value that has each of these types at some time.
    fn common_type(&mut self, a: Type, b: Type) -> Type {
        match (&a, &b) {
            _ if a == b => a,
            (Type::Tensor(a), Type::Tensor(b)) if a.dtype == b.dtype && a.shape.len() == b.shape.len() => {
                let size = |(a, b): (&Dim, &Dim)| if a == b { a.clone() } else { self.fresh_symbol(false).into() };
                TensorType::new(a.dtype, izip!(a.shape.iter(), b.shape.iter()).map(size).collect::<Shape>()).into()
            }
            _ => Type::Unknown,
        }
    }
}
