//! The shapes that a recipe allows for an operand.

use std::iter::repeat_with;
use std::ops::RangeInclusive;

use fastrand::Rng;
use itertools::Itertools;
use pest::iterators::Pair;

use super::book::Rule;
use super::lists::{List, Names, evaluate};
use super::{chance, pick};

/// A shape in which some runs of axes are still to be named.
pub struct Pattern<'r>(Vec<Run<'r>>);

enum Run<'r> {
    Known(List),
    Open(Variable<'r>),
}

struct Variable<'r> {
    name: &'r str,
    /// How many axes it stands for.
    ranks: RangeInclusive<usize>,
    may_be_empty: bool,
    sizes: Option<RangeInclusive<i64>>,
}

impl<'r> Pattern<'r> {
    /// The pattern of some axes, in which the names that have lists stand for those.
    pub fn new(axes: Pair<'r, Rule>, names: &Names, random: &mut Rng) -> Option<Pattern<'r>> {
        let run = |axis: Pair<'r, Rule>| {
            if axis.as_rule() != Rule::variable {
                return evaluate(axis, names, random).map(Run::Known);
            }
            let mut variable = Variable { name: "", ranks: 1..=1, may_be_empty: false, sizes: None };
            for part in axis.into_inner() {
                let mut range = || {
                    let [low, high] =
                        part.clone().into_inner().map(|it| evaluate(it, names, random)).collect_array()?;
                    Some((low?[0], high?[0]))
                };
                match part.as_rule() {
                    Rule::several => variable.ranks = 0..=5,
                    Rule::name => variable.name = part.as_str(),
                    Rule::may_be_empty => variable.may_be_empty = true,
                    Rule::rank => variable.ranks = range().map(|(low, high)| low as usize..=high as usize)?,
                    _ => variable.sizes = Some(range().map(|(low, high)| low..=high)?),
                }
            }
            Some(names.get(variable.name).cloned().map_or(Run::Open(variable), Run::Known))
        };
        axes.into_inner().map(run).collect::<Option<_>>().map(Pattern)
    }

    /// Lists for the open names that make it this shape, if a random way to divide the axes works.
    pub fn fit(&self, shape: &[usize], random: &mut Rng) -> Option<Names<'r>> {
        let ways = self.0.iter().map(Run::ranks).multi_cartesian_product();
        let ways = ways.filter(|ranks| ranks.iter().sum::<usize>() == shape.len()).collect_vec();
        let (mut sizes, mut names) = (shape.iter().map(|&size| size as i64), Names::new());
        for (run, rank) in self.0.iter().zip(random.choice(ways)?) {
            let own = sizes.by_ref().take(rank).collect_vec();
            match run {
                Run::Known(known) if *known == own => {}
                Run::Open(variable) if own.iter().all(|size| variable.allows(size)) => {
                    names.insert(variable.name, own);
                }
                _ => return None,
            }
        }
        Some(names)
    }

    /// A random shape, for which the open names get lists. An axis without a range has one of the `usual` sizes.
    pub fn draw(&self, names: &mut Names<'r>, random: &mut Rng, usual: &[i64]) -> Option<Vec<usize>> {
        let mut shape = List::new();
        for run in &self.0 {
            shape.extend(match run {
                Run::Known(known) => known.iter(),
                Run::Open(variable) => {
                    names.entry(variable.name).or_insert_with(|| variable.draw(random, usual)).iter()
                }
            });
        }
        shape.into_iter().map(|size| size.try_into().ok()).collect()
    }
}

impl Run<'_> {
    fn ranks(&self) -> RangeInclusive<usize> {
        match self {
            Run::Known(known) => known.len()..=known.len(),
            Run::Open(variable) => variable.ranks.clone(),
        }
    }
}

impl Variable<'_> {
    fn allows(&self, size: &i64) -> bool {
        self.sizes.as_ref().map_or(*size > 0 || self.may_be_empty, |sizes| sizes.contains(size))
    }

    fn draw(&self, random: &mut Rng, usual: &[i64]) -> List {
        let rank = pick(random, &[0, 1, 1, 1, 2, 2, 2, 3, 3, 4]).clamp(*self.ranks.start(), *self.ranks.end());
        let size = || match &self.sizes {
            Some(sizes) => random.i64(sizes.clone()),
            None if self.may_be_empty && chance(random, 2) => 0,
            None => pick(random, usual),
        };
        repeat_with(size).take(rank).collect()
    }
}
