//! What differs from one operating system to the next.
//!
//! The rest of the host program calls POSIX's functions by name. Where a system lacks one, the module gets a private
//! function of that name.

use kiln_loops::Scalar::{I32, I64, Ptr, U8};
use kiln_loops::{Builder, Function, Linkage, Scalar, System, Val};

const CORES: &str = "host.cores";
const NOW: &str = "host.now";
const NANOSECONDS: i64 = 1_000_000_000;

/// The number of cores that this thread may run on.
pub fn cores(b: &Builder) -> Val<'_> {
    b.call(CORES, &[], I64).max(1)
}

/// The monotonic clock, in nanoseconds. It stands still where there is none.
pub fn now(b: &Builder) -> Val<'_> {
    b.call(NOW, &[], I64)
}

/// The functions that a program needs on a system.
pub fn functions(system: System) -> Vec<Function> {
    match system {
        System::Linux => linux(),
        System::MacOs => mac_os(),
        System::Windows => windows(),
        System::Web => without_libc(),
        System::Freestanding => [without_libc(), vec![define("free", [Ptr], |_, _| None)]].concat(),
    }
}

fn define<const N: usize>(
    name: &str,
    params: [Scalar; N],
    body: impl for<'b> FnOnce(&'b Builder, [Val<'b>; N]) -> Option<Val<'b>>,
) -> Function {
    Builder::function(name, Linkage::Internal, |b| body(b, params.map(|ty| b.param(ty))))
}

fn linux() -> Vec<Function> {
    const MASK_BYTES: usize = 1024;
    const CLOCK_MONOTONIC: i64 = 1;
    let cores = define(CORES, [], |b, []| {
        let mask = b.alloca(MASK_BYTES);
        let error = b.call("sched_getaffinity", &[b.int(I32, 0), b.index(MASK_BYTES), mask], I32);
        let count = b.fold(0, error.eq(0).select(b.index(8 * MASK_BYTES), 0), 1, &[b.index(0)], |core, count| {
            vec![count[0] + ((mask.offset(core / 8).load(U8).cast(I64) >> (core % 8)) & 1)]
        });
        Some(count[0])
    });
    let now = define(NOW, [], |b, []| {
        let time = b.alloca(16);
        b.call("clock_gettime", &[b.int(I32, CLOCK_MONOTONIC), time], I32);
        Some(time.load(I64) * NANOSECONDS + time.offset(8).load(I64))
    });
    vec![cores, now]
}

fn mac_os() -> Vec<Function> {
    const SC_NPROCESSORS_ONLN: i64 = 58;
    const CLOCK_UPTIME_RAW: i64 = 8;
    vec![
        define(CORES, [], |b, []| Some(b.call("sysconf", &[b.int(I32, SC_NPROCESSORS_ONLN)], I64))),
        define(NOW, [], |b, []| Some(b.call("clock_gettime_nsec_np", &[b.int(I32, CLOCK_UPTIME_RAW)], I64))),
    ]
}

fn windows() -> Vec<Function> {
    const ALL_PROCESSOR_GROUPS: i64 = 0xffff;
    const INFINITE: i64 = -1;
    fn succeed<'b>(name: &str, args: &[Val<'b>]) -> Option<Val<'b>> {
        let b = args[0].builder();
        b.call_void(name, args);
        Some(b.int(I32, 0))
    }

    vec![
        define(CORES, [], |b, []| {
            Some(b.call("GetActiveProcessorCount", &[b.int(Scalar::U16, ALL_PROCESSOR_GROUPS)], I32).cast(I64))
        }),
        define(NOW, [], |b, []| {
            let [ticks, rate] = ["QueryPerformanceCounter", "QueryPerformanceFrequency"].map(|query| {
                let answer = b.alloca(8);
                b.call_void(query, &[answer]);
                answer.load(I64)
            });
            Some(ticks / rate * NANOSECONDS + ticks % rate * NANOSECONDS / rate)
        }),
        define("aligned_alloc", [I64, I64], |b, [alignment, size]| {
            Some(b.call("_aligned_malloc", &[size, alignment], Ptr))
        }),
        define("free", [Ptr], |b, [memory]| {
            b.call_void("_aligned_free", &[memory]);
            None
        }),
        define("getpid", [], |b, []| Some(b.call("GetCurrentProcessId", &[], I32))),
        define("sched_yield", [], |b, []| Some(b.call("SwitchToThread", &[], I32))),
        define("pthread_create", [Ptr; 4], |b, [thread, attributes, start, argument]| {
            let args = [attributes, b.index(0), start, argument, b.int(I32, 0), b.int(Ptr, 0)];
            let handle = b.call("CreateThread", &args, Ptr);
            thread.store(handle);
            Some(handle.eq(0).cast(I32))
        }),
        define("pthread_join", [Ptr; 2], |b, [handle, _]| {
            b.call_void("WaitForSingleObject", &[handle, b.int(I32, INFINITE)]);
            succeed("CloseHandle", &[handle])
        }),
        define("pthread_mutex_init", [Ptr; 2], |_, [lock, _]| succeed("InitializeSRWLock", &[lock])),
        define("pthread_mutex_lock", [Ptr], |_, args| succeed("AcquireSRWLockExclusive", &args)),
        define("pthread_mutex_unlock", [Ptr], |_, args| succeed("ReleaseSRWLockExclusive", &args)),
        define("pthread_mutex_destroy", [Ptr], |b, _| Some(b.int(I32, 0))),
        define("pthread_cond_init", [Ptr; 2], |_, [condition, _]| succeed("InitializeConditionVariable", &[condition])),
        define("pthread_cond_wait", [Ptr; 2], |b, [condition, lock]| {
            succeed("SleepConditionVariableSRW", &[condition, lock, b.int(I32, INFINITE), b.int(I32, 0)])
        }),
        define("pthread_cond_broadcast", [Ptr], |_, args| succeed("WakeAllConditionVariable", &args)),
        define("pthread_cond_destroy", [Ptr], |b, _| Some(b.int(I32, 0))),
    ]
}

fn without_libc() -> Vec<Function> {
    /// Visits the offset and the length of each of the runs that make up `bytes`.
    fn for_each_run<'b>(bytes: Val<'b>, visit: impl Fn(Val<'b>, usize)) {
        const RUN: usize = 16;
        let (b, whole) = (bytes.builder(), bytes & -(RUN as i64));
        b.for_range(0, whole, RUN, |at| visit(at, RUN));
        b.for_range(whole, bytes, 1, |at| visit(at, 1));
    }

    vec![
        define(NOW, [], |b, []| Some(b.index(0))),
        define("memcpy", [Ptr, Ptr, I64], |_, [to, from, bytes]| {
            for_each_run(bytes, |at, length| to.offset(at).store(from.offset(at).load(U8.x(length))));
            Some(to)
        }),
        define("memset", [Ptr, I32, I64], |_, [to, byte, bytes]| {
            for_each_run(bytes, |at, length| to.offset(at).store(byte.cast(U8).splat(length)));
            Some(to)
        }),
    ]
}
