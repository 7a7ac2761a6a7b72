//! Shares memory between buffers that are never live at once.
//!
//! Buffers take turns in *slots*, and a slot is as large as the largest of its buffers. That holds for any values of
//! the symbols, so estimates decide only how good a plan is, never whether it is right.

use indexmap::IndexSet;
use itertools::Itertools;
use kiln_tensor::Dim;

/// A buffer may take a slot up to this many doublings larger than itself.
const SPARE_DOUBLINGS: usize = 3;

/// A buffer to place. It is live from the step `born` to the step `dies`, both included.
pub struct Lifetime {
    pub bytes: Dim,
    pub born: usize,
    pub dies: usize,
}

/// Memory that buffers take turns in.
#[derive(Default)]
pub struct Slot {
    /// The distinct sizes of its buffers.
    pub sizes: IndexSet<Dim>,
    /// The greatest of their estimates.
    pub estimate: u64,
}

/// The slots, and the slot of each buffer.
pub fn assign(buffers: &[Lifetime]) -> (Vec<Slot>, Vec<usize>) {
    let mut slots: Vec<Slot> = Vec::new();
    let mut slot_of = vec![0; buffers.len()];
    let mut free = FreeSlots::default();
    let mut deaths = (0..buffers.len()).sorted_by_key(|&buffer| buffers[buffer].dies).peekable();
    for (index, buffer) in buffers.iter().enumerate().sorted_by_key(|(_, buffer)| buffer.born) {
        while let Some(dead) = deaths.next_if(|&other| buffers[other].dies < buffer.born) {
            free.give(slot_of[dead], slots[slot_of[dead]].estimate);
        }
        let estimate = buffer.bytes.estimate().max(0) as u64;
        slot_of[index] = free.take(estimate).unwrap_or_else(|| {
            slots.push(Slot::default());
            slots.len() - 1
        });
        let slot = &mut slots[slot_of[index]];
        slot.sizes.insert(buffer.bytes.clone());
        slot.estimate = slot.estimate.max(estimate);
    }
    (slots, slot_of)
}

/// A stack of `(time, slot)` for each power of two.
struct FreeSlots {
    classes: Vec<Vec<(usize, usize)>>,
    time: usize,
}

impl Default for FreeSlots {
    fn default() -> FreeSlots {
        FreeSlots { classes: vec![Vec::new(); class(u64::MAX) + SPARE_DOUBLINGS + 1], time: 0 }
    }
}

impl FreeSlots {
    fn give(&mut self, slot: usize, bytes: u64) {
        self.time += 1;
        self.classes[class(bytes)].push((self.time, slot));
    }

    /// Of the slots of about the right size the last freed, which is likeliest to be in cache; or else the largest
    /// of the smaller ones, which then grows least.
    fn take(&mut self, bytes: u64) -> Option<usize> {
        let wanted = class(bytes);
        let is_stocked = |&class: &usize| !self.classes[class].is_empty();
        let similar = (wanted..=wanted + SPARE_DOUBLINGS).filter(is_stocked);
        let chosen =
            similar.max_by_key(|&class| self.classes[class].last()).or_else(|| (0..wanted).rfind(is_stocked))?;
        self.classes[chosen].pop().map(|(_, slot)| slot)
    }
}

fn class(bytes: u64) -> usize {
    bytes.max(64).ilog2() as usize
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn slots_of(buffers: &[(i64, usize, usize)]) -> Vec<usize> {
        assign(&buffers.iter().map(|&(bytes, born, dies)| Lifetime { bytes: bytes.into(), born, dies }).collect_vec()).1
    }

    #[test]
    fn a_chain_alternates_between_two_slots() {
        let chain = (0..100_000).map(|step| (4096, step, step + 1)).collect_vec();
        assert!(slots_of(&chain).into_iter().eq((0..100_000).map(|step| step % 2)));
    }

    #[test]
    fn the_last_freed_slot_is_reused() {
        assert_eq!(slots_of(&[(4096, 0, 1), (8192, 0, 3), (4096, 0, 2), (4096, 4, 5)]), [0, 1, 2, 1]);
    }

    #[test]
    fn a_small_buffer_leaves_a_large_slot_to_large_ones() {
        assert_eq!(slots_of(&[(1 << 20, 0, 1), (256, 2, 9), (1 << 20, 3, 4)]), [0, 1, 0]);
    }

    #[test]
    fn a_shared_slot_keeps_every_symbolic_size() {
        let sizes = [Dim::symbol("n") * 4, Dim::symbol("m") * 8];
        let buffers = [0, 1].map(|step| Lifetime { bytes: sizes[step].clone(), born: step, dies: step });
        let (slots, _) = assign(&buffers);
        assert_eq!(slots.len(), 1);
        assert!(slots[0].sizes.iter().eq(&sizes));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn buffers_that_are_live_together_never_share(
            spans in prop::collection::vec((0..24u32, 0..30usize, 0..10usize), 0..40),
        ) {
            let buffers = spans.iter().map(|&(bits, born, span)| (1 << bits, born, born + span)).collect_vec();
            let slots = slots_of(&buffers);
            for (a, first) in buffers.iter().enumerate() {
                for (b, second) in buffers[..a].iter().enumerate() {
                    prop_assert!(slots[a] != slots[b] || first.2 < second.1 || second.2 < first.1);
                }
            }
        }
    }
}
