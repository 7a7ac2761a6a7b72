//! Making a case that fails as small as it can be.

use itertools::Itertools;
use kiln::tensor::Tensor;

use crate::case::{Case, Source, Step};
use crate::generate::Fill;

/// A case that `fails` too, and that no single simplification keeps failing.
pub fn shrink(mut case: Case, mut fails: impl FnMut(&Case) -> bool) -> Case {
    for simplifications in [shorter, fewer_names, smaller, shorter] {
        while let Some(simpler) =
            simplifications(&case).into_iter().filter_map(|it| it.reevaluated().ok()).find(|it| fails(it))
        {
            case = simpler;
        }
    }
    case
}

/// The cases with one output only, perhaps an earlier value, and those with inputs in the place of a step.
fn shorter(case: &Case) -> Vec<Case> {
    let results = case.steps.iter().flat_map(|step| &step.results);
    let ends = results.map(|&result| Case { outputs: vec![result], ..case.clone() });
    let beginnings = case.steps.iter().enumerate().rev().map(|(position, step)| {
        let mut cut = case.clone();
        cut.steps.remove(position);
        cut.outputs.retain(|output| !step.results.contains(output));
        for &result in &step.results {
            cut.values[result].source = Source::fixed_input(&case.values[result].tensor);
        }
        cut
    });
    let size = |case: &Case| (case.steps.len(), case.outputs.len());
    let candidates = ends.chain(beginnings).filter(|it| !it.outputs.is_empty()).map(without_dead_steps);
    candidates.filter(|candidate| size(candidate) < size(case)).collect()
}

fn without_dead_steps(mut case: Case) -> Case {
    let mut needed = case.outputs.clone();
    let is_needed = |step: &Step| {
        let is_needed = step.results.iter().any(|result| needed.contains(result));
        needed.extend(step.operands.iter().filter(|_| is_needed));
        is_needed
    };
    case.steps = case.steps.into_iter().rev().filter(is_needed).collect();
    case.steps.reverse();
    case
}

/// The cases in which one more input has a static shape.
fn fewer_names(case: &Case) -> Vec<Case> {
    let fix = |leaf: usize| {
        let (mut fixed, source) = (case.clone(), Source::fixed_input(&case.values[leaf].tensor));
        let old = std::mem::replace(&mut fixed.values[leaf].source, source.clone());
        (old != source && old != Source::Constant).then_some(fixed)
    };
    case.leaves().filter_map(fix).collect()
}

/// The cases in which all axes of one size are shorter.
fn smaller(case: &Case) -> Vec<Case> {
    let leaves = case.leaves().filter(|&leaf| case.values[leaf].fill != Fill::Exact).collect_vec();
    let sizes = leaves.iter().flat_map(|&leaf| case.values[leaf].tensor.shape()).copied().sorted().dedup();
    let changes =
        sizes.filter(|&old| old > 1).flat_map(|old| [1, old / 2].into_iter().dedup().map(move |new| (old, new)));
    let change = |(old, new)| {
        let mut changed = case.clone();
        for &leaf in &leaves {
            changed.values[leaf].tensor = cropped(&case.values[leaf].tensor, old, new);
        }
        changed
    };
    changes.map(change).collect()
}

fn cropped(tensor: &Tensor, old: usize, new: usize) -> Tensor {
    let shape = tensor.shape().iter().map(|&size| if size == old { new } else { size }).collect_vec();
    let element = |index: Vec<usize>| {
        let offset = index.iter().zip(tensor.shape()).fold(0, |offset, (at, size)| offset * size + at);
        tensor.bytes()[offset * tensor.dtype().size()..][..tensor.dtype().size()].iter().copied()
    };
    let bytes = shape.iter().map(|&size| 0..size).multi_cartesian_product().flat_map(element).collect_vec();
    Tensor::from_bytes(tensor.dtype(), shape, bytes).expect("there is an element for each index")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::{Book, generate};

    #[test]
    fn only_the_step_at_fault_is_left() {
        let fails = |case: &Case| case.steps.iter().any(|step| step.text.contains("= Tanh "));
        let book = Book::default();
        let case = (0..).map(|seed| generate(&book, 0, seed)).find(|case| case.steps.len() > 3 && fails(case)).unwrap();
        let shrunk = shrink(case, fails);
        assert_eq!(shrunk.steps.len(), 1);
        assert!(fails(&shrunk) && shrunk.inputs().values().all(|input| input.as_tensor().unwrap().len() <= 1));
    }
}
