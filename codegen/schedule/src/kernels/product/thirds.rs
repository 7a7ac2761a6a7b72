//! Which steps of a sum pair up.
//!
//! The steps are taken in runs of three vectors, but for the last run. A step of a run's first third pairs with its like in
//! the second. So whole vectors pair up, and yet the processor sees each row as one stream.

use kiln_loops::Val;

use super::sweep::Place;

/// Folds over the first step of each run, and the steps in a third of it.
pub fn fold_runs<'b>(
    steps: Val<'b>,
    lanes: usize,
    totals: &[Val<'b>],
    visit: impl Fn(Val<'b>, Val<'b>, &[Val<'b>]) -> Vec<Val<'b>>,
) -> Vec<Val<'b>> {
    let b = steps.builder();
    let whole = steps - steps % (3 * lanes);
    let totals = b.fold(0, whole, 3 * lanes, totals, |first, totals| visit(first, b.index(lanes), totals));
    visit(whole, (steps - whole) / 3, &totals)
}

/// Folds over the two steps of each pair.
pub fn fold_pairs<'b>(
    steps: Val<'b>,
    lanes: usize,
    totals: &[Val<'b>],
    visit: impl Fn([Val<'b>; 2], &[Val<'b>]) -> Vec<Val<'b>>,
) -> Vec<Val<'b>> {
    fold_runs(steps, lanes, totals, |first, third, totals| {
        steps.builder().fold(first, first + third, 1, totals, |step, totals| visit([step, step + third], totals))
    })
}

/// Folds over the thirds of each run, as vectors. The very last takes the steps that remain.
pub fn fold_thirds<'b>(
    steps: Val<'b>,
    lanes: usize,
    totals: &[Val<'b>],
    visit: impl Fn([Place<'b>; 3], &[Val<'b>]) -> Vec<Val<'b>>,
) -> Vec<Val<'b>> {
    let (b, rest) = (steps.builder(), steps % (3 * lanes));
    let totals = b.fold(0, steps - rest, 3 * lanes, totals, |at, totals| {
        visit([0, 1, 2].map(|part| (at + part * lanes, None)), totals)
    });
    let lengths = [rest / 3, rest / 3, rest - rest / 3 * 2];
    b.fold(0, lengths[2], lanes, &totals, |at, totals| {
        let place =
            |part: usize| (steps - rest + at + lengths[0] * part, Some(b.lanes_below(lanes, lengths[part] - at)));
        visit([0, 1, 2].map(place), totals)
    })
}

/// The step at each place of a panel that paired products read from end to end: one from each third of a run in turn, and
/// at the end those that remain.
pub fn interleaved(steps: usize, lanes: usize) -> impl Iterator<Item = usize> {
    let run = 3 * lanes;
    let step = move |place: usize| {
        let (first, within) = (place - place % run, place % run);
        first + within % 3 * ((steps - first).min(run) / 3) + within / 3
    };
    (0..steps).map(move |place| if place < steps / 3 * 3 { step(place) } else { place })
}

/// The two steps of each pair.
pub fn pairs(steps: usize, lanes: usize) -> impl Iterator<Item = [usize; 2]> {
    itertools::Itertools::tuples(interleaved(steps, lanes)).map(|(first, second, _)| [first, second])
}
