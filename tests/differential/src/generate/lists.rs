//! The arithmetic of recipes, in which every value is a list of integers.

use std::collections::HashMap;
use std::sync::LazyLock;

use fastrand::Rng;
use itertools::Itertools;
use pest::iterators::Pair;
use pest::pratt_parser::{Assoc, Op, PrattParser};

use super::book::Rule;
use super::pick;

/// A number is a list of one.
pub type List = Vec<i64>;

/// The lists that a recipe has named.
pub type Names<'r> = HashMap<&'r str, List>;

static PRECEDENCE: LazyLock<PrattParser<Rule>> = LazyLock::new(|| {
    let infix = |rule| Op::infix(rule, Assoc::Left);
    PrattParser::new()
        .op(infix(Rule::at_most) | infix(Rule::at_least) | infix(Rule::equal))
        .op(infix(Rule::draw))
        .op(infix(Rule::add) | infix(Rule::subtract))
        .op(infix(Rule::multiply) | infix(Rule::divide))
        .op(Op::prefix(Rule::negate) | Op::prefix(Rule::length))
});

/// The value of an expression or a list. There is none if it draws from an empty range.
pub fn evaluate(pair: Pair<Rule>, names: &Names, random: &mut Rng) -> Option<List> {
    match pair.as_rule() {
        Rule::number => Some(vec![pair.as_str().parse().expect("a number fits")]),
        Rule::name => Some(names.get(pair.as_str()).unwrap_or_else(|| panic!("{pair} has no value")).clone()),
        Rule::list => {
            Some(pair.into_inner().map(|item| evaluate(item, names, random)).collect::<Option<Vec<_>>>()?.concat())
        }
        Rule::call => call(pair, names, random),
        _ => {
            let mut draws = random.fork();
            PRECEDENCE
                .map_primary(|primary| evaluate(primary, names, random))
                .map_prefix(|op, list| match op.as_rule() {
                    Rule::length => Some(vec![list?.len() as i64]),
                    _ => Some(list?.iter().map(|x| -x).collect()),
                })
                .map_infix(|a, op, b| zip(&a?, &b?).map(|(a, b)| apply(op.as_rule(), a, b, &mut draws)).collect())
                .parse(pair.into_inner())
        }
    }
}

fn apply(op: Rule, a: i64, b: i64, random: &mut Rng) -> Option<i64> {
    match op {
        Rule::at_most => Some((a <= b).into()),
        Rule::at_least => Some((a >= b).into()),
        Rule::equal => Some((a == b).into()),
        Rule::draw => (a <= b).then(|| random.i64(a..=b)),
        Rule::add => Some(a + b),
        Rule::subtract => Some(a - b),
        Rule::multiply => Some(a * b),
        _ => a.checked_div(b),
    }
}

/// Pairs of items, in which a single number goes with each item of the other list.
fn zip(a: &[i64], b: &[i64]) -> impl Iterator<Item = (i64, i64)> + use<> {
    let length = if a.len() == 1 { b.len() } else { a.len() };
    (0..length).map(|at| (a[at % a.len()], b[at % b.len()])).collect_vec().into_iter()
}

fn call(pair: Pair<Rule>, names: &Names, random: &mut Rng) -> Option<List> {
    let parts = pair.into_inner().collect_vec();
    let mut list = evaluate(parts[1].clone(), names, random)?;
    let second = |random: &mut Rng| evaluate(parts[2].clone(), names, random);
    Some(match parts[0].as_str() {
        "each" => list.iter().map(|_| second(random)).collect::<Option<Vec<_>>>()?.concat(),
        "at" => second(random)?.into_iter().map(|position| list[position as usize]).collect(),
        "min" => zip(&list, &second(random)?).map(|(a, b)| a.min(b)).collect(),
        "max" => zip(&list, &second(random)?).map(|(a, b)| a.max(b)).collect(),
        "product" => vec![list.iter().product()],
        "iota" => (0..list[0]).collect(),
        "divisor" => vec![divisor(random, list[0])],
        "factors" => factors(random, list[0]),
        "ones" => ones(random, &list),
        "thin" => {
            let dropped = random.usize(..=list.len());
            ones(random, &list[dropped..])
        }
        "shuffle" => {
            random.shuffle(&mut list);
            list
        }
        "some" => {
            random.shuffle(&mut list);
            list.truncate(random.usize(1..=list.len().max(1)));
            list
        }
        other => panic!("there is no function {other}"),
    })
}

fn divisor(random: &mut Rng, number: i64) -> i64 {
    pick(random, &(1..=number.max(1)).filter(|divisor| number % divisor == 0).collect_vec())
}

fn factors(random: &mut Rng, mut rest: i64) -> List {
    let mut factors = List::new();
    for _ in 0..random.usize(..4) {
        factors.push(divisor(random, rest));
        rest /= factors[factors.len() - 1];
    }
    factors.push(rest);
    random.shuffle(&mut factors);
    factors
}

fn ones(random: &mut Rng, sizes: &[i64]) -> List {
    sizes.iter().map(|&size| if random.u8(..3) == 0 { 1 } else { size }).collect()
}
