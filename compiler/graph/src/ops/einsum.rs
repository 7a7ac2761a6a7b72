//! Sums of products in Einstein's notation.

use indexmap::IndexMap;

use super::prelude::*;

operators! {
    /// Multiplies its operands and sums over the axes whose letters the result does not have.
    Einsum { equation: String }
}

/// The name of an axis. The order is that of a result that the equation leaves implicit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Label {
    /// One of the axes of an ellipsis, counted from its end by a negative number.
    Elided(isize),
    Letter(char),
}

/// An array with a label on each axis.
#[derive(Clone)]
struct Factor {
    array: Array,
    labels: Vec<Label>,
}

/// The labels of one term of an equation, whose ellipsis stands for `elided(number of letters)` axes.
fn labels(term: &str, elided: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let split = term.split_once("...");
    let (before, after) = split.unwrap_or((term, ""));
    ensure!(before.chars().chain(after.chars()).all(|c| c.is_ascii_alphabetic()), "the term {term:?} is malformed");
    let elided = split.map_or(0, |_| elided(before.len() + after.len())) as isize;
    let (before, after) = (before.chars().map(Label::Letter), after.chars().map(Label::Letter));
    Ok(before.chain((-elided..0).map(Label::Elided)).chain(after).collect())
}

impl Einsum {
    /// The operands with their labels, and the labels of the result.
    fn parse(&self, operands: Vec<Array>) -> Result<(Vec<Factor>, Vec<Label>)> {
        let equation = self.equation.replace(' ', "");
        let (terms, result) =
            equation.split_once("->").map_or((&*equation, None), |(terms, result)| (terms, Some(result)));
        let terms = terms.split(',').collect_vec();
        ensure!(terms.len() == operands.len(), "the equation has {} terms for {} inputs", terms.len(), operands.len());
        let factor = |(term, array): (&str, Array)| {
            let labels = labels(term, |letters| array.rank().saturating_sub(letters))?;
            ensure!(labels.len() == array.rank(), "the term {term:?} does not fit {}", array.ty());
            Ok(Factor { array, labels })
        };
        let factors: Vec<Factor> = terms.into_iter().zip(operands).map(factor).collect::<Result<_>>()?;

        let uses = factors.iter().flat_map(|factor| factor.labels.iter().copied()).counts();
        let is_elided = |label: &Label| matches!(label, Label::Elided(_));
        let result = match result {
            Some(term) => labels(term, |_| uses.keys().filter(|label| is_elided(label)).count())?,
            None => uses.keys().copied().filter(|label| is_elided(label) || uses[label] == 1).sorted().collect(),
        };
        ensure!(result.iter().all_unique(), "the result of the equation repeats a letter");
        ensure!(result.iter().all(|label| uses.contains_key(label)), "the result has a letter that no input has");
        Ok((factors, result))
    }
}

/// The product of one or two factors, summed over every label that is not in `result`.
fn contract(b: &mut Builder, factors: &[Factor], result: Vec<Label>) -> Result<Factor> {
    // The labels of the result come first, so that the rest are those to sum over.
    let mut sizes: IndexMap<Label, Dim> = result.iter().map(|&label| (label, Dim::ONE)).collect();
    for Factor { array, labels } in factors {
        for (&label, size) in labels.iter().zip(array.shape().chunks(1)) {
            let common = sizes.entry(label).or_insert(Dim::ONE);
            *common = b.common_shape([std::slice::from_ref(common), size])[0].clone();
        }
    }
    let mut readers = Vec::new();
    for Factor { array, labels } in factors {
        let shape = labels.iter().map(|label| sizes[label].clone()).collect_vec();
        let slots = labels.iter().filter_map(|label| sizes.get_index_of(label)).collect_vec();
        readers.push((b.broadcast(array, &shape)?, slots));
    }
    let sizes = sizes.into_values().collect_vec();
    let (shape, extents) = sizes.split_at(result.len());
    let array = b.compute(shape, |i| {
        Expr::sum(extents, |k| {
            let index = [i, k].concat();
            let read = |slots: &[usize]| slots.iter().map(|&slot| index[slot].clone()).collect_vec();
            let mut elements = readers.iter().map(|(array, slots)| array.at(&read(slots)));
            let first = elements.next().unwrap_or_else(|| Expr::index(1));
            elements.fold(first, |product, element| product * element)
        })
    })?;
    Ok(Factor { array, labels: result })
}

impl Expand for Einsum {
    fn expand(&self, b: &mut Builder, call: &Call) -> Result<Results> {
        let (factors, result) = self.parse(call.variadic()?)?;
        let last_use: IndexMap<Label, usize> =
            factors.iter().enumerate().flat_map(|(at, factor)| factor.labels.iter().map(move |&l| (l, at))).collect();
        // Two at a time, since one sum over all the labels would take a factor more steps.
        let mut group = vec![factors[0].clone()];
        for (position, factor) in factors.iter().enumerate().skip(1) {
            group.push(factor.clone());
            if position + 1 < factors.len() {
                let labels = group.iter().flat_map(|factor| factor.labels.iter().copied()).unique();
                let needed = labels.filter(|label| result.contains(label) || last_use[label] > position).collect();
                group = vec![contract(b, &group, needed)?];
            }
        }
        Ok(contract(b, &group, result)?.array.into())
    }
}
