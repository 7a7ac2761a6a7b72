//! Memory between guard pages.

use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::Mutex;

/// Fills memory that has not been written: NaN in every float type.
const POISON: u8 = 0xff;
/// The length of a guard, which is a multiple of every page size. A stray access may be a whole row away.
const GUARD: usize = 1 << 20;

/// Where an allocation lies between its guards. It can touch only one, so a program is run with each.
#[derive(Clone, Copy, Debug)]
pub enum Placement {
    /// Against the first.
    Front,
    /// Against the second.
    Back,
    /// One byte before the second, so that no element is aligned.
    Unaligned,
}

/// The start and length of the mapping of each allocation.
static MAPPINGS: Mutex<BTreeMap<usize, (usize, usize)>> = Mutex::new(BTreeMap::new());

/// The address of `size` poisoned bytes, which is a multiple of `alignment`, if the system has them.
pub fn allocate(size: usize, alignment: usize, placement: Placement) -> Option<usize> {
    // SAFETY: this asks for a constant.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let skew = usize::from(matches!(placement, Placement::Unaligned) && alignment == 1);
    let room = (size + skew).next_multiple_of(page.max(alignment));
    let length = room + 2 * GUARD + alignment;
    // SAFETY: this makes a new mapping.
    let mapping = unsafe { libc::mmap(null_mut(), length, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANON, -1, 0) };
    if mapping == libc::MAP_FAILED {
        return None;
    }
    let start = (mapping as usize + GUARD).next_multiple_of(alignment);
    // SAFETY: the room is inside the mapping, which nothing else uses yet.
    unsafe {
        assert_eq!(libc::mprotect(start as _, room, libc::PROT_READ | libc::PROT_WRITE), 0);
        std::ptr::write_bytes(start as *mut u8, POISON, room);
    }
    let address = match placement {
        Placement::Front => start,
        _ => (start + room - size - skew) / alignment * alignment,
    };
    MAPPINGS.lock().unwrap().insert(address, (mapping as usize, length));
    Some(address)
}

/// Unmaps an allocation, and gives whether there was one at this address.
pub fn release(address: usize) -> bool {
    let Some((mapping, length)) = MAPPINGS.lock().unwrap().remove(&address) else { return false };
    // SAFETY: `allocate` made the mapping, and its owner is done with it.
    unsafe { libc::munmap(mapping as _, length) == 0 }
}
