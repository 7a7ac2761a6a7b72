//! Finds the first few elements of a row in sorted order, with a bitonic network that works a vector at a time.

use kiln_loops::Scalar;

use super::heap::exceeds;
use super::prelude::*;
use super::routines::{BinaryOp, Buffer, Frame, LANES, Val, int64s, routine};

/// An element's place in the order and its position in the row, as `int64` words that compare like digits.
type Entry<'b> = Vec<Val<'b>>;

/// The bits of a word that hold the position, where one word is enough.
const POSITION_BITS: i64 = 32;
/// The least room for candidates besides the best so far. With less, sorting would interrupt the search too often.
const LEAST_SPARE: usize = 2 * LANES;

/// The positions of the greatest or least `k` along the last axis, in order, with ties by position.
pub(crate) fn rank(b: &mut Builder, x: &Array, k: &Dim, largest: bool) -> Result<Array> {
    let (last, length) = (x.rank() - 1, &x.shape()[x.rank() - 1]);
    let rows: Dim = x.shape()[..last].iter().product();
    let words = if x.dtype().size() < 8 { 1 } else { 2 };
    if words == 1 {
        b.require_at_most(length, 1_i64 << POSITION_BITS, "an axis to sort has more than 2^32 elements")?;
    }
    let room = (k + k.maximum(LEAST_SPARE)).round_up(LANES).minimum(length);
    let [best] = routine(b, "rank", [x], [int64s(replaced(x.shape(), last, k))], |f, [x], [best]| {
        // A whole vector may be written at the end of the list.
        let list = List { f, words: (0..words).map(|_| f.scratch(DType::I64, &room + 2 * LANES)).collect() };
        f.each_shared(rows, length + &room * 16, |row| {
            let [length, k, room] = [length, k, &room].map(|size| f.size(size));
            let search = Search { list: &list, row: x.skip(row * length), length, largest };
            f.code().when(k.gt(0) & k.le(length), || {
                search.run(k, room);
                f.each(k, |place| best.set(row * k + place, list.position(place)));
            });
        });
    })?;
    Ok(best)
}

/// The search of one row.
struct Search<'l, 'b> {
    list: &'l List<'l, 'b>,
    row: Buffer<'b>,
    length: Val<'b>,
    largest: bool,
}

impl<'b> Search<'_, 'b> {
    /// Leaves the best `k` first in the list. Whenever it holds `room` candidates it is sorted and cut back to `k`, and
    /// most of the row loses to the last of those a vector at a time.
    fn run(&self, k: Val<'b>, room: Val<'b>) {
        let (list, code) = (self.list, self.list.f.code());
        code.for_range(0, room, LANES, |start| list.set(start, &self.entries(self.read(start).0, start)));
        code.repeat(&[room, room], |carried| {
            let (next, count) = (carried[0], carried[1]);
            list.sort(count);
            let bar = self.row.get(list.position(k - 1));
            let scan = |carried: &[Val<'b>]| {
                let (next, count) = (carried[0] + LANES, self.admit(carried[0], bar, carried[1]));
                (next.lt(self.length) & count.lt(room), vec![next, count])
            };
            let state = code.branch(next.lt(self.length), || code.repeat(&[next, k], scan), || vec![next, k]);
            (state[1].gt(k), state)
        });
    }

    /// Appends those of a vector of elements that beat `bar` to a list of `count`, and gives its new length.
    fn admit(&self, start: Val<'b>, bar: Val<'b>, count: Val<'b>) -> Val<'b> {
        let (elements, inside) = self.read(start);
        let enters = inside & if self.largest { exceeds(elements, bar) } else { exceeds(bar, elements) };
        let append = || {
            let (entries, steps) = (self.entries(elements, start), enters.cast(Scalar::I64));
            (0..LANES).fold(count, |count, lane| {
                self.list.set(count, &entries.iter().map(|&word| word.shuffle(word, [lane])).collect());
                count + steps.shuffle(steps, [lane])
            })
        };
        self.list.f.then_or(enters.reduce(BinaryOp::Or), append, count)
    }

    /// A vector of elements, and which of its lanes lie in the row.
    fn read(&self, start: Val<'b>) -> (Val<'b>, Val<'b>) {
        let inside = start.builder().lanes_below(LANES, self.length - start);
        (self.row.get_lanes(start, LANES, Some(inside)), inside)
    }

    fn entries(&self, elements: Val<'b>, start: Val<'b>) -> Entry<'b> {
        let keys = if self.largest { !key(elements) } else { key(elements) };
        let positions = start.builder().lane_index(Scalar::I64.x(LANES)) + start;
        if self.list.words.len() == 1 { vec![keys << POSITION_BITS | positions] } else { vec![keys, positions] }
    }
}

/// An `int64` that is ordered as [`exceeds`] orders the element, and that needs no more bits than it.
fn key(x: Val) -> Val {
    let signed = Scalar::integer(x.scalar().size().max(4), true);
    let greatest = i64::MAX >> (64 - 8 * signed.size());
    let key = match x.scalar() {
        Scalar::F32 | Scalar::F64 => {
            let magnitude = x.abs().bitcast(signed);
            x.eq(x).select(x.lt(0).select(-magnitude, magnitude), greatest)
        }
        Scalar::U32 | Scalar::U64 => x.bitcast(signed) ^ !greatest,
        _ => x,
    };
    key.cast(Scalar::I64)
}

/// Entries in scratch memory, with a buffer for each word.
struct List<'f, 'b> {
    f: &'f Frame<'b>,
    words: Vec<Buffer<'b>>,
}

impl<'b> List<'_, 'b> {
    fn get(&self, start: Val<'b>) -> Entry<'b> {
        self.words.iter().map(|word| word.get_lanes(start, LANES, None)).collect()
    }

    fn set(&self, start: Val<'b>, entries: &Entry<'b>) {
        self.words.iter().zip(entries).for_each(|(word, &value)| word.set(start, value));
    }

    fn position(&self, place: Val<'b>) -> Val<'b> {
        match self.words[..] {
            [packed] => packed.get(place) & ((1_i64 << POSITION_BITS) - 1),
            _ => self.words[1].get(place),
        }
    }

    /// Sorts the first `count` entries, by merging runs of doubling length. Every exchange puts the lesser entry first,
    /// so those with entries past the end can be left out.
    fn sort(&self, count: Val<'b>) {
        let code = self.f.code();
        self.set(count, &vec![code.int(Scalar::I64.x(LANES), i64::MAX); self.words.len()]);
        let each_vector = |change: fn(Entry<'b>) -> Entry<'b>| {
            code.for_range(0, count, LANES, |start| self.set(start, &change(self.get(start))));
        };
        each_vector(|entries| {
            let runs = (0..LANES.ilog2()).map(|level| 1 << level);
            runs.fold(entries, |entries, run| finish_merge(exchange_lanes(entries, 2 * run - 1), run))
        });
        let merge = |carried: &[Val<'b>]| {
            let run = carried[0];
            self.exchange_vectors(run, count, true);
            code.repeat(&[run / 2], |carried| {
                let distance = carried[0];
                code.when(distance.ge(LANES), || self.exchange_vectors(distance, count, false));
                (distance.gt(LANES), vec![distance / 2])
            });
            each_vector(|entries| finish_merge(entries, LANES));
            ((run * 2).lt(count), vec![run * 2])
        };
        code.when(count.gt(LANES), || drop(code.repeat(&[code.index(LANES)], merge)));
    }

    /// Orders each entry in the second half of a block of `2 * half` with its like, or its mirror image, in the first.
    fn exchange_vectors(&self, half: Val<'b>, count: Val<'b>, mirrored: bool) {
        let flipped_bits = if mirrored { half * 2 - LANES } else { half };
        let facing = |entries: Entry<'b>| if mirrored { swap_lanes(&entries, LANES - 1) } else { entries };
        self.f.code().repeat(&[half], |carried| {
            let (upper, lower) = (carried[0], carried[0] ^ flipped_bits);
            let [lesser, greater] = in_order(&self.get(lower), &facing(self.get(upper)));
            self.set(lower, &lesser);
            self.set(upper, &facing(greater));
            let next = (upper + LANES) | half;
            (next.lt(count), vec![next])
        });
    }
}

/// Sorts each block of `size` lanes, which rises and then falls or the other way round.
fn finish_merge(entries: Entry, size: usize) -> Entry {
    (0..size.ilog2()).rev().fold(entries, |entries, level| exchange_lanes(entries, 1 << level))
}

/// Orders each pair of lanes whose numbers differ in these bits.
fn exchange_lanes(entries: Entry, bits: usize) -> Entry {
    let [lesser, greater] = in_order(&entries, &swap_lanes(&entries, bits));
    let picks = (0..LANES).map(|lane| if lane < lane ^ bits { lane } else { LANES + lane });
    lesser.into_iter().zip(greater).map(|(lesser, greater)| lesser.shuffle(greater, picks.clone())).collect()
}

fn swap_lanes<'b>(entries: &Entry<'b>, bits: usize) -> Entry<'b> {
    entries.iter().map(|&word| word.shuffle(word, (0..LANES).map(|lane| lane ^ bits))).collect()
}

/// The lesser and the greater in each lane.
fn in_order<'b>(a: &Entry<'b>, b: &Entry<'b>) -> [Entry<'b>; 2] {
    let ties = a.get(1).map(|&position| a[0].eq(b[0]) & position.lt(b[1]));
    let keeps = ties.into_iter().fold(a[0].lt(b[0]), |less, tie| less | tie);
    [(a, b), (b, a)].map(|(kept, other)| kept.iter().zip(other).map(|(&x, &y)| keeps.select(x, y)).collect())
}
