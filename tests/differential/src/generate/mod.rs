//! Random valid graphs, made by following the recipes of `recipes.txt`.

mod book;
mod data;
mod draft;
mod lists;
mod operand;
mod types;

use std::collections::HashMap;
use std::ops::RangeInclusive;

use fastrand::Rng;
use itertools::Itertools;
use kiln::Values;

pub use self::book::Book;
pub use self::data::Fill;
use self::draft::Draft;
use crate::case::{Case, Source, Step, Value, name};

/// How many times a recipe is tried before another takes its place.
const TRIES: usize = 6;
/// How many recipes are tried before a graph ends early.
const MOST_ATTEMPTS: usize = 1000;

/// What all the steps of one graph have in common.
#[derive(Clone, Copy)]
struct Style {
    /// Whether it has enough work for threads and for the fast kernels.
    is_large: bool,
    /// Whether its inputs leave some sizes open.
    is_dynamic: bool,
}

impl Style {
    /// Sizes on both sides of each vector width.
    fn sizes(self) -> &'static [i64] {
        match self.is_large {
            true => &[1, 2, 3, 7, 14, 16, 24, 33, 48, 50, 64, 65, 100, 130, 257],
            false => &[1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 16, 17, 31, 33],
        }
    }

    /// How many elements a value may have.
    fn elements(self, is_first: bool) -> RangeInclusive<usize> {
        if self.is_large { if is_first { 2_000..=60_000 } else { 0..=200_000 } } else { 0..=4_000 }
    }
}

/// The graph of a seed. If kiln refuses one of its steps, it ends with that one, for the reference to refuse again.
pub fn generate(book: &Book, large_percent: u8, seed: u64) -> Case {
    let random = &mut Rng::with_seed(seed);
    let style = Style { is_large: chance(random, large_percent), is_dynamic: chance(random, 40) };
    let mut case = Case { is_extreme: chance(random, 25), ..Case::default() };
    let length = pick(random, &[1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 7]);
    for attempt in 0.. {
        // There may be no recipe that can go on from the values so far.
        if case.steps.len() == length || attempt >= MOST_ATTEMPTS && !case.steps.is_empty() {
            break;
        }
        let first_new = case.values.len();
        let Some(step) = propose(book.choose(random, style.is_large), &mut case, random, style) else { continue };
        let is_refused = case.evaluate(&step).is_err();
        if case.values[first_new..].iter().any(|value| !style.elements(false).contains(&value.tensor.len())) {
            case.values.truncate(first_new);
            continue;
        }
        case.steps.push(step);
        if is_refused {
            break;
        }
    }
    let is_read = |result: &usize| case.steps.iter().any(|step| step.operands.contains(result));
    for (position, step) in case.steps.iter().enumerate() {
        let (read, unread): (Vec<usize>, Vec<usize>) = step.results.iter().partition(|result| is_read(result));
        let is_needed = read.is_empty() || position + 1 == case.steps.len();
        case.outputs.extend(unread.into_iter().filter(|_| is_needed || random.bool()));
        case.outputs.extend(read.into_iter().filter(|_| chance(random, 8)));
    }
    case
}

fn propose(recipe: &str, case: &mut Case, random: &mut Rng, style: Style) -> Option<Step> {
    let first_new = case.values.len();
    (0..TRIES).find_map(|_| {
        let step = Draft::follow(&book::decide(random, recipe), case, random, style);
        if step.is_none() {
            case.values.truncate(first_new);
        }
        step
    })
}

/// New data with other sizes for the open axes, if there are any. The graph may well refuse them.
pub fn resized_inputs(case: &Case, seed: u64) -> Option<Values> {
    let (random, mut sizes) = (&mut Rng::with_seed(!seed), HashMap::new());
    let mut inputs = case.inputs();
    for leaf in case.leaves() {
        let Value { tensor, source: Source::Input(names), fill } = &case.values[leaf] else { continue };
        let resize = |(name, &size): (&Option<String>, &usize)| match name {
            Some(name) => *sizes.entry(name.clone()).or_insert_with(|| {
                let smaller = random.usize(..=size);
                pick(random, &[size, size, size, 1, smaller, smaller, size + 1])
            }),
            None => size,
        };
        let shape = names.iter().zip(tensor.shape()).map(resize).collect_vec();
        if shape != tensor.shape() {
            inputs[&name(leaf)] = fill.tensor(random, tensor.dtype(), &shape, case.is_extreme).into();
        }
    }
    let is_changed = |(new, old): (&kiln::tensor::Datum, &kiln::tensor::Datum)| new != old;
    inputs.values().zip(case.inputs().values()).any(is_changed).then_some(inputs)
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn chance(random: &mut Rng, percent: u8) -> bool {
    random.u8(..100) < percent
}
