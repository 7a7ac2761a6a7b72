//! A graph together with the data that it runs on.

use itertools::Itertools;
use kiln::graph::Model;
use kiln::tensor::Tensor;
use kiln::testing::interpret;
use kiln::{Bindings, Values};

use crate::generate::Fill;

const HEADER: &str =
    r#"<ir_version: 12, opset_import: ["": 25, "ai.onnx.ml": 3, "ai.onnx.preview": 1, "com.microsoft": 1]>"#;

/// Where a value comes from.
#[derive(Clone, PartialEq)]
pub enum Source {
    /// An initializer.
    Constant,
    /// An input, with the name of each axis whose size is left open.
    Input(Vec<Option<String>>),
    /// A step.
    Step,
}

impl Source {
    /// An input with the static shape of a tensor.
    pub fn fixed_input(tensor: &Tensor) -> Source {
        Source::Input(vec![None; tensor.shape().len()])
    }
}

/// A tensor in a graph.
#[derive(Clone)]
pub struct Value {
    /// Its elements.
    pub tensor: Tensor,
    /// Where it comes from.
    pub source: Source,
    /// Which other elements would do as well.
    pub fill: Fill,
}

/// One node, or a few that belong together.
#[derive(Clone)]
pub struct Step {
    /// The nodes in ONNX's syntax, with each value under its [`name`].
    pub text: String,
    /// The values that it reads.
    pub operands: Vec<usize>,
    /// The values that it defines.
    pub results: Vec<usize>,
    /// Whether ONNX Runtime should give the same results.
    pub is_portable: bool,
}

/// A graph, with the elements of every value.
#[derive(Clone, Default)]
pub struct Case {
    /// The values, which the other fields refer to by position. Those that nothing refers to are ignored.
    pub values: Vec<Value>,
    /// The steps, in order.
    pub steps: Vec<Step>,
    /// What the graph gives.
    pub outputs: Vec<usize>,
    /// Whether its data may hold infinities, NaNs and the limits of types.
    pub is_extreme: bool,
}

/// The name of a value in the model.
pub fn name(value: usize) -> String {
    format!("v{value}")
}

impl Case {
    /// The graph.
    pub fn model(&self) -> kiln::Result<Model> {
        self.model_of(&self.steps, &self.outputs, |value| value.source == Source::Constant)
    }

    /// The graph with its data as constants.
    pub fn constant_model(&self) -> kiln::Result<Model> {
        self.model_of(&self.steps, &self.outputs, |_| true)
    }

    /// The data to run it on.
    pub fn inputs(&self) -> Values {
        self.named(self.leaves().filter(|&leaf| self.values[leaf].source != Source::Constant))
    }

    /// Its outputs, as they come out when each step is interpreted alone, with static shapes.
    pub fn results(&self) -> Values {
        self.named(self.outputs.iter().copied())
    }

    /// The inputs and constants that it reads.
    pub fn leaves(&self) -> impl Iterator<Item = usize> {
        leaves(&self.steps)
    }

    /// Whether ONNX defines its results, so that ONNX Runtime should agree.
    pub fn is_portable(&self) -> bool {
        let is_finite = |&result: &usize| {
            let tensor = &self.values[result].tensor;
            !tensor.dtype().is_float() || kiln::numbers(tensor).into_iter().flatten().all(f64::is_finite)
        };
        !self.is_extreme && self.steps.iter().all(|step| step.is_portable && step.results.iter().all(is_finite))
    }

    /// Computes the results of a step.
    pub fn evaluate(&mut self, step: &Step) -> kiln::Result<()> {
        let model = self.model_of(std::slice::from_ref(step), &step.results, |_| true)?;
        for (&result, datum) in step.results.iter().zip(interpret(&model, &Values::new())?.values()) {
            self.values[result].tensor = datum.as_tensor().expect("recipes give tensors").clone();
        }
        Ok(())
    }

    /// Computes every result again, after a change to the leaves.
    pub fn reevaluated(mut self) -> kiln::Result<Case> {
        self.steps.clone().iter().try_for_each(|step| self.evaluate(step))?;
        Ok(self)
    }

    /// The same graph on other data.
    pub fn with_inputs(mut self, inputs: &Values) -> kiln::Result<Case> {
        for (position, value) in self.values.iter_mut().enumerate() {
            if let Some(tensor) = inputs.get(&name(position)).and_then(|datum| datum.as_tensor()) {
                value.tensor = tensor.clone();
            }
        }
        self.reevaluated()
    }

    fn named(&self, values: impl Iterator<Item = usize>) -> Values {
        values.map(|value| (name(value), self.values[value].tensor.clone().into())).collect()
    }

    fn model_of(&self, steps: &[Step], outputs: &[usize], is_constant: fn(&Value) -> bool) -> kiln::Result<Model> {
        let declare = |leaf: usize| {
            let Value { tensor, source, .. } = &self.values[leaf];
            let size = |(axis, size): (usize, &usize)| match source {
                Source::Input(names) if let Some(name) = &names[axis] => name.clone(),
                _ => size.to_string(),
            };
            let shape = tensor.shape().iter().enumerate().map(size).join(", ");
            let shape = if shape.is_empty() { shape } else { format!("[{shape}]") };
            format!("{}{shape} {}", tensor.dtype(), name(leaf))
        };
        let inputs = leaves(steps).map(declare).join(", ");
        let outputs = outputs.iter().copied().map(name).join(", ");
        let body = steps.iter().map(|step| &step.text).join("\n");
        let model = kiln::parse(&format!("{HEADER} random ({inputs}) => ({outputs}) {{\n{body}\n}}"))?;
        let constants = leaves(steps).filter(|&leaf| is_constant(&self.values[leaf]));
        let constants = constants.map(|leaf| (name(leaf), self.values[leaf].tensor.clone())).collect();
        Bindings { constants, ..Bindings::default() }.apply(&model)
    }
}

fn leaves(steps: &[Step]) -> impl Iterator<Item = usize> {
    let operands = steps.iter().flat_map(|step| step.operands.iter().copied());
    operands.filter(|operand| !steps.iter().any(|step| step.results.contains(operand))).unique()
}
