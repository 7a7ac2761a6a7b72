//! Following one recipe, which adds a step to a graph.

use std::collections::HashMap;

use fastrand::Rng;
use indexmap::IndexMap;
use itertools::Itertools;
use kiln::tensor::{DType, Tensor};
use pest::Parser;
use pest::iterators::Pair;

use super::book::{Grammar, Rule};
use super::data::{Fill, integers};
use super::lists::{List, Names, evaluate};
use super::operand::Pattern;
use super::types::class;
use super::{Style, chance, pick};
use crate::case::{Case, Source, Step, Value, name};

/// A step in the making. Wherever a method gives nothing, the recipe does not suit the graph or its own draws.
pub struct Draft<'a> {
    case: &'a mut Case,
    random: &'a mut Rng,
    style: Style,
    /// Whether the next operand of plain data must be a result, so that the graph hangs together.
    must_link: bool,
    lists: Names<'a>,
    types: HashMap<&'a str, DType>,
    operands: HashMap<&'a str, usize>,
    /// The recipe's own names for what its nodes define, and their names in the model.
    locals: IndexMap<&'a str, String>,
    step: Step,
}

impl<'a> Draft<'a> {
    /// Adds the values of a step to a case, and gives the step. Its results have no elements yet.
    pub fn follow(recipe: &'a str, case: &'a mut Case, random: &'a mut Rng, style: Style) -> Option<Step> {
        let must_link = !case.steps.is_empty();
        let step = Step { text: String::new(), operands: Vec::new(), results: Vec::new(), is_portable: true };
        let (lists, types, operands, locals) = Default::default();
        let mut draft = Draft { case, random, style, must_link, lists, types, operands, locals, step };
        let mut parsed = Grammar::parse(Rule::recipe, recipe).unwrap_or_else(|error| panic!("{error}"));
        parsed.next()?.into_inner().try_for_each(|statement| draft.statement(statement))?;
        (!draft.must_link).then_some(draft.step)
    }

    fn statement(&mut self, statement: Pair<'a, Rule>) -> Option<()> {
        let (rule, mut parts) = (statement.as_rule(), statement.into_inner());
        match rule {
            Rule::unportable => self.step.is_portable = false,
            Rule::condition if self.list(parts.next()?)?.contains(&0) => return None,
            Rule::definition => match parts.collect_array()? {
                [name, operand] if operand.as_rule() == Rule::operand => {
                    let value = self.operand(operand)?;
                    self.operands.insert(name.as_str(), value);
                }
                [name, list] => {
                    let list = self.list(list)?;
                    self.lists.insert(name.as_str(), list);
                }
            },
            Rule::nodes => {
                let text: String = parts.map(|part| self.text(part)).collect::<Option<_>>()?;
                let is_bare = self.step.results.is_empty();
                self.step.text = if is_bare { format!("{} = {}", self.local("y"), text.trim()) } else { text };
            }
            _ => {}
        }
        Some(())
    }

    fn list(&mut self, list: Pair<Rule>) -> Option<List> {
        evaluate(list, &self.lists, self.random)
    }

    fn text(&mut self, part: Pair<'a, Rule>) -> Option<String> {
        Some(match part.as_rule() {
            Rule::verbatim => part.as_str().into(),
            Rule::local => self.local(part.into_inner().as_str()),
            Rule::operand => name(self.operand(part)?),
            Rule::name if let Some(&value) = self.operands.get(part.as_str()) => name(value),
            Rule::name if part.as_str().starts_with(char::is_uppercase) => self.dtype(part.as_str()).code().to_string(),
            rule @ (Rule::vector | Rule::run_time_vector) => {
                let tensor = Tensor::vector(&self.list(part.into_inner().next()?)?);
                name(self.leaf(tensor, Fill::Exact, rule == Rule::vector, true))
            }
            _ => self.list(part)?.iter().join(", "),
        })
    }

    fn local(&mut self, local: &'a str) -> String {
        let add = || {
            if !local.starts_with('y') {
                return format!("{local}_{}", self.case.steps.len());
            }
            self.step.results.push(self.case.values.len());
            self.case.values.push(Value { tensor: Tensor::scalar(0f32), source: Source::Step, fill: Fill::Any });
            name(self.case.values.len() - 1)
        };
        self.locals.entry(local).or_insert_with(add).clone()
    }

    fn dtype(&mut self, class_name: &'a str) -> DType {
        *self.types.entry(class_name).or_insert_with(|| pick(self.random, &class(class_name)))
    }

    fn operand(&mut self, operand: Pair<'a, Rule>) -> Option<usize> {
        let mut parts = operand.into_inner();
        let class_name = parts.next()?.as_str();
        let pattern = Pattern::new(parts.next()?, &self.lists, self.random)?;
        let (mut fill, mut is_constant, mut is_fixed, mut elements) = (Fill::Any, false, false, None);
        let is_data = parts.peek().is_none();
        if is_data && let Some(value) = self.existing(class_name, &pattern) {
            return Some(value);
        } else if is_data && self.must_link {
            return None;
        }

        let shape = pattern.draw(&mut self.lists, self.random, self.style.sizes())?;
        for part in parts {
            match part.as_rule() {
                Rule::constant => is_constant = true,
                Rule::fixed => is_fixed = true,
                Rule::weight => fill = Fill::Weight,
                Rule::positive => fill = Fill::Positive,
                Rule::exact => (fill, elements) = (Fill::Exact, Some(self.list(part.into_inner().next()?)?)),
                _ => {
                    let [low, high] = part.into_inner().map(|bound| self.list(bound)).collect_array()?;
                    let (low, high) = (low?[0], high?[0]);
                    fill = (low <= high).then_some(Fill::Between(low, high))?;
                }
            }
        }
        let is_first = self.case.values.is_empty() && is_data;
        if !self.style.elements(is_first).contains(&shape.iter().product()) {
            return None;
        }
        let dtype = self.dtype(class_name);
        let tensor = match elements {
            Some(elements) => integers(dtype, &shape, &elements),
            None => fill.tensor(self.random, dtype, &shape, self.case.is_extreme),
        };
        Some(self.leaf(tensor, fill, is_constant, is_fixed || fill == Fill::Exact))
    }

    /// Perhaps a value of the graph that fits, most often the latest.
    fn existing(&mut self, class_name: &'a str, pattern: &Pattern<'a>) -> Option<usize> {
        let types = self.types.get(class_name).map_or_else(|| class(class_name), |&dtype| vec![dtype]);
        let fits = |position: usize| {
            let Value { tensor, source, fill } = &self.case.values[position];
            let is_usable = *fill == Fill::Any && (*source == Source::Step || !self.must_link);
            let is_defined = !self.step.results.contains(&position);
            (is_usable && is_defined && types.contains(&tensor.dtype())).then_some(())?;
            Some((position, pattern.fit(tensor.shape(), self.random)?))
        };
        let mut fitting = (0..self.case.values.len()).filter_map(fits).collect_vec();
        if !self.must_link && chance(self.random, 50) {
            return None;
        } else if !self.must_link || chance(self.random, 20) {
            self.random.shuffle(&mut fitting);
        }
        let (value, sizes) = fitting.pop()?;
        self.lists.extend(sizes);
        self.types.insert(class_name, self.case.values[value].tensor.dtype());
        self.step.operands.push(value);
        self.must_link = false;
        Some(value)
    }

    /// Adds an input or a constant.
    fn leaf(&mut self, tensor: Tensor, fill: Fill, is_constant: bool, is_fixed: bool) -> usize {
        let position = self.case.values.len();
        let constant_percent = match fill {
            Fill::Any if self.step.operands.is_empty() => 3,
            Fill::Any => 25,
            Fill::Weight => 85,
            _ => 60,
        };
        let source = if is_constant || chance(self.random, constant_percent) {
            Source::Constant
        } else {
            // Most axes of one size share a name. The others meet them in broadcasts that stay open until the run.
            let name = |(axis, size)| match self.random.u8(..10) {
                _ if !self.style.is_dynamic || is_fixed => None,
                0..5 => Some(format!("n{size}")),
                5 => Some(format!("m{position}_{axis}")),
                _ => None,
            };
            Source::Input(tensor.shape().iter().enumerate().map(name).collect())
        };
        self.case.values.push(Value { tensor, source, fill });
        self.step.operands.push(position);
        position
    }
}
