//! The part of the C library that host programs use, as seen by a process that cannot start threads.

use std::sync::LazyLock;
use std::time::Instant;

use super::Fault;
use super::memory::{Memory, Origin, POISON};

const EAGAIN: u64 = 11;

pub fn call(memory: &mut Memory, name: &str, args: &[u64]) -> Result<u64, Fault> {
    let mut allocate = |size: u64, pattern| memory.allocate(size as usize, pattern, Origin::Heap).unwrap_or(0);
    Ok(match (name, args) {
        ("malloc", &[size]) | ("aligned_alloc", &[_, size]) => allocate(size, POISON),
        ("calloc", &[count, size]) => allocate(count.saturating_mul(size), 0),
        ("free", [0]) => 0,
        ("free", &[pointer]) => memory.free(pointer, Origin::Heap).map(|()| 0)?,
        ("memcpy" | "memmove", &[to, from, len]) => {
            let bytes = memory.read(from, len as usize)?.to_vec();
            memory.write(to, &bytes)?;
            to
        }
        ("memset", &[to, byte, len]) => {
            memory.writable(to, len as usize)?.fill(byte as u8);
            to
        }
        ("pthread_create", [_, _, _, _]) => EAGAIN,
        ("sched_getaffinity", &[_, size, mask]) => {
            memory.writable(mask, size as usize)?.fill(0);
            memory.write(mask, &[1]).map(|()| 0)?
        }
        ("clock_gettime", &[_, time]) => {
            static START: LazyLock<Instant> = LazyLock::new(Instant::now);
            let elapsed = START.elapsed();
            memory.write(time, bytemuck::bytes_of(&[elapsed.as_secs(), elapsed.subsec_nanos().into()])).map(|()| 0)?
        }
        ("sysconf", [_]) | ("getpid", []) => 1,
        ("sched_yield", []) | ("madvise", [_, _, _]) => 0,
        _ if name.starts_with("pthread_mutex_") || name.starts_with("pthread_cond_") => 0,
        _ => return Err(Fault::UnknownFunction { name: name.into(), arity: args.len() }),
    })
}
