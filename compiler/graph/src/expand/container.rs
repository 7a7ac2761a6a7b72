//! Sequences and optionals, which exist only while a model is expanded.
//!
//! Each is a value that stands for some tensors. Those are what crosses the edge of a branch, a loop or the model, in
//! the order that [`Bundle`] states.

use itertools::Itertools;
use kiln_tensor::{DType, Dim, Symbol, TensorType};
use rustc_hash::FxHashSet;

use super::sequence::{Items, Packed, Sequence};
use super::{Builder, MAX_RANK, Result, ensure, invalid};
use crate::{Array, Bundle, Expr, Graph, Node, Op, Port, Rewriter, Type, Value, ValueInfo};

/// What a value that is no tensor stands for.
#[derive(Clone)]
pub(super) enum Container {
    Sequence(Sequence),
    /// The content is there even when it is not present, but then means nothing.
    Optional {
        content: Value,
        present: Array,
    },
}

/// What it takes to put a value together from its tensors.
#[derive(Clone, PartialEq)]
pub(super) struct Form {
    sequence: Option<Items>,
    pub(super) optional: bool,
}

impl Form {
    /// The form of a value that has either.
    pub(super) fn join(&self, other: &Form) -> Result<Form> {
        ensure!(self.bundle() == other.bundle(), "one value is {} and the other {}", self.name(), other.name());
        let sequence = self.sequence.as_ref().zip(other.sequence.as_ref()).map(|(a, b)| a.join(b));
        Ok(Form { sequence, optional: self.optional })
    }

    pub(super) fn forget_sizes(&mut self, symbols: &FxHashSet<Symbol>) {
        self.sequence.iter_mut().for_each(|items| items.forget_sizes(symbols));
    }

    fn bundle(&self) -> Bundle {
        Bundle { sequence: self.sequence.is_some(), optional: self.optional }
    }

    fn name(&self) -> &'static str {
        match (self.optional, &self.sequence) {
            (false, None) => "a tensor",
            (false, Some(_)) => "a sequence",
            (true, None) => "an optional tensor",
            (true, Some(_)) => "an optional sequence",
        }
    }
}

impl Builder<'_> {
    /// The tensor that a value is.
    pub fn as_tensor(&self, value: Value) -> Result<Array> {
        self.require_fixed_rank(value)?;
        let found = &self.graph[value].ty;
        self.graph.array(value).ok_or_else(|| invalid!("a tensor of known rank is needed, not {found}"))
    }

    /// The sequence that a value is.
    pub fn as_sequence(&self, value: Value) -> Result<Sequence> {
        match self.containers.get(&value) {
            Some(Container::Sequence(sequence)) => Ok(sequence.clone()),
            _ => Err(invalid!("a sequence is needed, not {}", self.graph[value].ty)),
        }
    }

    /// A value that stands for a sequence.
    pub fn sequence(&mut self, sequence: Sequence) -> Value {
        let item = sequence.uniform_shape().map(|shape| TensorType::new(sequence.dtype(), shape).into());
        let ty = Type::Sequence(item.unwrap_or(Type::Unranked(sequence.dtype())).into());
        self.container(Container::Sequence(sequence), ty)
    }

    /// An optional that holds a value, or that holds nothing of its type.
    pub fn optional(&mut self, content: Value, present: bool) -> Result<Value> {
        ensure!(!self.is_optional(content), "an optional cannot hold another");
        let present = self.scalar(Expr::int(DType::Bool, present.into()))?;
        Ok(self.optional_if(content, present))
    }

    /// A value of a type, for an optional that holds nothing.
    pub fn placeholder(&mut self, ty: &Type) -> Result<Value> {
        if let Some((dtype, _)) = item_type(ty) {
            return Ok(self.sequence(Sequence::Listed(dtype, Vec::new())));
        }
        let (dtype, shape) = match ty {
            Type::Tensor(ty) => (ty.dtype, ty.shape.iter().map(|size| size.as_i64().unwrap_or(0).into()).collect()),
            Type::Unranked(dtype) => (*dtype, vec![Dim::ZERO]),
            _ => return Err(invalid!("an optional cannot hold {ty}")),
        };
        Ok(self.compute(shape, |_| Expr::int(dtype, 0))?.value())
    }

    /// Whether an optional holds something. Any other value does.
    pub fn presence(&self, value: Value) -> Expr {
        match self.containers.get(&value) {
            Some(Container::Optional { present, .. }) => present.at(&[]),
            _ => Expr::int(DType::Bool, 1),
        }
    }

    /// A value as an optional, or as what is not one. Taking from an optional that holds nothing fails the run.
    pub fn coerce(&mut self, value: Value, optional: bool) -> Result<Value> {
        match (self.containers.get(&value), optional) {
            (Some(&Container::Optional { content, .. }), false) => {
                let present = self.size(&self.presence(value))?;
                self.require_equal(present, 1, "the optional holds nothing").map(|_| content)
            }
            (None | Some(Container::Sequence(_)), true) => self.optional(value, true),
            _ => Ok(value),
        }
    }

    pub(super) fn is_optional(&self, value: Value) -> bool {
        matches!(self.containers.get(&value), Some(Container::Optional { .. }))
    }

    /// The form of each value, and all their tensors.
    pub(super) fn flatten_all(&mut self, values: &[Value]) -> Result<(Vec<Form>, Vec<Array>)> {
        let mut arrays = Vec::new();
        let forms = values.iter().map(|&value| self.flatten(value, &mut arrays)).try_collect()?;
        Ok((forms, arrays))
    }

    /// Undoes [`Builder::flatten_all`].
    pub(super) fn assemble_all(&mut self, forms: &[Form], mut arrays: &[Array]) -> Vec<Value> {
        let assemble = |form: &Form| {
            let own;
            (own, arrays) = arrays.split_at(form.bundle().tensor_count());
            let packed =
                |items: &Items| Packed { elements: own[0].clone(), shapes: own[1].clone(), items: items.clone() };
            let sequence = form.sequence.as_ref().map(|items| self.sequence(Sequence::Packed(packed(items))));
            let content = sequence.unwrap_or(own[0].value());
            if form.optional { self.optional_if(content, own[own.len() - 1].clone()) } else { content }
        };
        forms.iter().map(assemble).collect()
    }

    /// The inputs of the graph for an input of the model, if that is a sequence or an optional of tensors.
    pub(super) fn container_input(&mut self, info: &ValueInfo) -> Option<Value> {
        let (content, optional) =
            if let Type::Optional(content) = &info.ty { (&**content, true) } else { (&info.ty, false) };
        let mut any_size = || Dim::from(self.fresh_symbol(false));
        let (sequence, mut types) = match (content, item_type(content)) {
            (_, Some((dtype, items))) => {
                let shapes = TensorType::new(DType::I64, [any_size(), MAX_RANK.into()]);
                (Some(items), vec![TensorType::new(dtype, [any_size()]), shapes])
            }
            // The sizes of what is not there say nothing of other inputs.
            (Type::Tensor(ty), _) if optional => {
                let sizes = ty.shape.iter().map(|size| size.as_i64().map_or_else(&mut any_size, Dim::from));
                (None, vec![TensorType::new(ty.dtype, sizes.collect_vec())])
            }
            _ => return None,
        };
        types.extend(optional.then(|| TensorType::new(DType::Bool, [])));
        let form = Form { sequence, optional };
        let names = self.declare(&info.name, form.bundle());
        let input = |(name, ty): (String, TensorType)| {
            let values = self.add(Node::new(Op::Input { default: None }, []), [ValueInfo::new(name, ty.clone())]);
            Array::new(values[0].index(), ty)
        };
        let arrays = names.into_iter().zip(types).map(input).collect_vec();
        self.assemble_all(&[form], &arrays).pop()
    }

    /// The outputs of the graph for an output of the model.
    pub(super) fn output_ports(&mut self, port: &Port, value: Value) -> Result<Vec<Port>> {
        let value = match port.info.ty {
            Type::Unknown => value,
            ref declared => self.coerce(value, matches!(declared, Type::Optional(_)))?,
        };
        if !self.containers.contains_key(&value) {
            return Ok(vec![Port { value, ..port.clone() }]);
        }
        let mut arrays = Vec::new();
        let form = self.flatten(value, &mut arrays)?;
        let names = self.declare(&port.info.name, form.bundle());
        let port = |(array, name): (&Array, String)| Port {
            value: array.value(),
            info: ValueInfo::new(name, array.ty().clone()),
        };
        Ok(arrays.iter().zip(names).map(port).collect())
    }

    /// The graph without the values that stand for containers.
    pub(super) fn without_containers(self) -> Graph {
        if self.containers.is_empty() {
            return self.graph;
        }
        let mut rewriter = Rewriter::new(&self.graph);
        for (id, _) in self.graph.nodes() {
            if !self.graph.results(id).any(|value| self.containers.contains_key(&value)) {
                rewriter.keep(id);
            }
        }
        rewriter.finish()
    }

    /// Records that an input or output is a bundle, and gives the names of its tensors.
    fn declare(&mut self, name: &str, bundle: Bundle) -> Vec<String> {
        self.graph.bundles.insert(name.into(), bundle);
        let suffixes = [("", true), (".shapes", bundle.sequence), (".present", bundle.optional)];
        suffixes.into_iter().filter(|&(_, applies)| applies).map(|(suffix, _)| format!("{name}{suffix}")).collect()
    }

    fn flatten(&mut self, value: Value, arrays: &mut Vec<Array>) -> Result<Form> {
        match self.containers.get(&value).cloned() {
            None => {
                arrays.push(self.as_tensor(value)?);
                Ok(Form { sequence: None, optional: false })
            }
            Some(Container::Sequence(sequence)) => {
                let Packed { elements, shapes, items } = sequence.pack(self)?;
                arrays.extend([elements, shapes]);
                Ok(Form { sequence: Some(items), optional: false })
            }
            Some(Container::Optional { content, present }) => {
                let form = self.flatten(content, arrays)?;
                arrays.push(present);
                Ok(Form { optional: true, ..form })
            }
        }
    }

    fn optional_if(&mut self, content: Value, present: Array) -> Value {
        let ty = Type::Optional(self.graph[content].ty.clone().into());
        self.container(Container::Optional { content, present }, ty)
    }

    fn container(&mut self, container: Container, ty: Type) -> Value {
        let value = self.add(Node::new(Op::Onnx(Box::default()), []), [ValueInfo::new(self.name.clone(), ty)])[0];
        self.containers.insert(value, container);
        value
    }
}

/// What a declared type says of the items, if it is a sequence of tensors. Only their rank is believed.
fn item_type(ty: &Type) -> Option<(DType, Items)> {
    let Type::Sequence(item) = ty else { return None };
    match &**item {
        Type::Tensor(item) => Some((item.dtype, Items::Ranked(vec![None; item.shape.len()]))),
        Type::Unranked(dtype) => Some((*dtype, Items::Unranked)),
        _ => None,
    }
}
