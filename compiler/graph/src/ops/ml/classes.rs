//! The labels of classes.

use crate::ops::prelude::*;
use crate::ops::reduce::Search;
use crate::{Attribute, Graph, Op, Value};

operators! {
    /// Pairs scores with their classes. The scores stay a matrix, whose columns [`class_table`] names.
    ZipMap { classlabels_int64s: Vec<i64> = Vec::new(), classlabels_strings: Vec<String> = Vec::new() }
}

/// What a classifier gives for each class: its integer label, or the position of its string.
pub(super) struct Labels(Vec<i64>);

impl Labels {
    pub(super) fn new(integers: &[i64], strings: &[String]) -> Result<Labels> {
        ensure!(integers.is_empty() != strings.is_empty(), "it needs either integer or string labels");
        Ok(Labels(integers.iter().copied().chain(0..strings.len() as i64).collect()))
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    /// For each row, the label of the first column with the greatest merit.
    pub(super) fn of_best(&self, b: &mut Builder, merits: &Array) -> Result<Array> {
        let count = b.require_equal(&merits.shape()[1], self.count(), "the scores and the labels differ in number")?;
        let best = Search { axis: 1, keepdims: false, select_last_index: false }.position(b, ReduceOp::Max, merits)?;
        let labels = b.constant(Tensor::vector(&self.0));
        b.map([&best], |[best]| Expr::lookup(best, &count, |class| labels.at(&[class])))
    }
}

impl Expand for ZipMap {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let scores = super::samples(b, &call.input(0)?, DType::F32)?;
        let labels = Labels::new(&self.classlabels_int64s, &self.classlabels_strings)?;
        b.require_equal(&scores.shape()[1], labels.count(), "the scores and the labels differ in number")?;
        Ok(scores.into())
    }
}

/// The classes that a value of an ONNX graph stands for once compiled: the strings that its elements count through,
/// or the keys of the columns of a [`ZipMap`].
pub fn class_table(graph: &Graph, mut value: Value) -> Option<Vec<String>> {
    loop {
        let id = graph.producer(value);
        let Op::Onnx(op) = &graph[id].op else { return None };
        let operand = graph[id].inputs().next();
        let attribute = |name: &str| op.attributes.get(name).and_then(texts).filter(|texts| !texts.is_empty());
        match (op.domain.as_str(), op.op_type.as_str()) {
            ("", "Identity" | "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze") => value = operand?,
            ("ai.onnx.ml", "ZipMap") => return attribute("classlabels_strings").or(attribute("classlabels_int64s")),
            ("ai.onnx.ml", "ArrayFeatureExtractor") => {
                return Some(graph.constant(operand?)?.to_strings()?.into_iter().map(text).collect());
            }
            ("ai.onnx.ml", _) if graph.results(id).next() == Some(value) => return attribute("classlabels_strings"),
            _ => return None,
        }
    }
}

fn texts(attribute: &Attribute) -> Option<Vec<String>> {
    match attribute {
        Attribute::Strings(strings) => Some(strings.iter().map(|bytes| text(bytes)).collect()),
        Attribute::Ints(integers) => Some(integers.iter().map(i64::to_string).collect()),
        _ => None,
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
