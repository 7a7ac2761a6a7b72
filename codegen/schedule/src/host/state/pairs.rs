//! Which output feeds which input.

use std::str::FromStr;
use std::sync::Arc;

use itertools::Itertools;
use kiln_graph::{Graph, Op, Value};
use kiln_tensor::TensorType;
use rustc_hash::{FxHashMap, FxHashSet};

use super::StateError;

/// Inputs that are given their values by outputs of the run before.
///
/// It parses from `INPUT=OUTPUT`. A `*` in the first name matches any text, and stands for that text in the second.
///
/// ```
/// let cache: kiln_schedule::Feedback = "past_key_values.*=present.*".parse()?;
/// # Ok::<(), kiln_schedule::StateError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Feedback {
    input: String,
    output: String,
}

impl FromStr for Feedback {
    type Err = StateError;

    fn from_str(text: &str) -> Result<Feedback, StateError> {
        let (input, output) = text.rsplit_once('=').ok_or(StateError::Pattern)?;
        match [input, output].map(|name| name.matches('*').count()) {
            [0, 0] | [1, 1] => Ok(Feedback { input: input.into(), output: output.into() }),
            _ => Err(StateError::Pattern),
        }
    }
}

impl Feedback {
    /// The name of the output that feeds an input, if this is about that input.
    fn source_of(&self, input: &str) -> Option<String> {
        let Some((before, after)) = self.input.split_once('*') else {
            return (self.input == input).then(|| self.output.clone());
        };
        Some(self.output.replace('*', input.strip_prefix(before)?.strip_suffix(after)?))
    }
}

/// An input, and the output that feeds it.
#[derive(Clone)]
pub struct Pair {
    /// The name of the input.
    pub name: Arc<str>,
    pub output_name: Arc<str>,
    /// The input, in the graph that the pair was found in.
    pub input: Value,
    /// The output, in the same graph.
    pub output: Value,
    /// The position of the input among the graph's.
    pub position: usize,
    pub takes: TensorType,
    pub gives: TensorType,
}

impl Pair {
    pub(super) fn mismatch(&self) -> StateError {
        let Pair { name, output_name, takes, gives, .. } = self.clone();
        StateError::Mismatch { input: name, takes, output: output_name, gives }
    }
}

/// The pairs that some patterns stand for, in the order of the inputs.
pub fn resolve(graph: &Graph, feedback: &[Feedback]) -> Result<Vec<Pair>, StateError> {
    let inputs = graph.inputs().collect_vec();
    let input_names = || inputs.iter().map(|&input| &graph[input].name);
    if let Some(unused) = feedback.iter().find(|it| input_names().all(|name| it.source_of(name).is_none())) {
        return Err(StateError::NoInput { pattern: unused.input.clone(), known: listed(input_names()) });
    }
    let output_names = || graph.outputs.iter().map(|port| &port.info.name);
    let outputs: FxHashMap<&str, usize> = output_names().map(|name| &**name).zip(0..).collect();
    let (bundled_inputs, bundled_outputs) = (bundled(graph, input_names()), bundled(graph, output_names()));

    let mut pairs = Vec::new();
    for (position, (&input, name)) in inputs.iter().zip(input_names()).enumerate() {
        let sources = feedback.iter().filter_map(|feedback| feedback.source_of(name));
        let Some(source) = sources.at_most_one().map_err(|_| StateError::Repeated(name.clone()))? else { continue };
        let Some(&output_position) = outputs.get(&*source) else {
            return Err(StateError::NoOutput { input: name.clone(), output: source, known: listed(output_names()) });
        };
        let (output, output_name) = (graph.outputs[output_position].value, Arc::from(source));
        let tensor = |name: &Arc<str>, value: Value, is_bundled: bool| {
            let ty = graph[value].ty.as_tensor().filter(|_| !is_bundled);
            ty.cloned().ok_or_else(|| StateError::NotATensor(name.clone()))
        };
        let takes = tensor(name, input, bundled_inputs.contains(&position))?;
        let gives = tensor(&output_name, output, bundled_outputs.contains(&output_position))?;
        let pair = Pair { name: name.clone(), output_name, input, output, position, takes, gives };
        if pair.takes.dtype != pair.gives.dtype || pair.takes.shape.len() != pair.gives.shape.len() {
            return Err(pair.mismatch());
        }
        if let Op::Input { default: Some(initializer) } = &graph[graph.producer(input)].op
            && initializer.ty() != pair.takes
        {
            return Err(StateError::OpenInitializer(pair.name));
        }
        pairs.push(pair);
    }
    Ok(pairs)
}

/// The positions of the tensors that stand for sequences and optionals, among those with these names.
fn bundled<'g>(graph: &Graph, names: impl Iterator<Item = &'g Arc<str>>) -> FxHashSet<usize> {
    let tensors = |(first, name)| Some(first..first + graph.bundles.get::<Arc<str>>(name)?.tensor_count());
    names.enumerate().filter_map(tensors).flatten().collect()
}

fn listed<'g>(names: impl Iterator<Item = &'g Arc<str>>) -> Vec<String> {
    names.map(ToString::to_string).collect()
}
