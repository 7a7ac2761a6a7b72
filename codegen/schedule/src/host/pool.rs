//! The threads that share the parts of a launch.
//!
//! The caller publishes a launch by setting [`UNCLAIMED`], runs part 0, and then claims parts like any worker. So a
//! launch ends even if no worker ever wakes. A thread reads the launch only after claiming a part of it, and the
//! launch cannot end before that part has.
//!
//! The child of a fork has none of the workers. It finds that out when they take no part of a launch, and
//! starts its own.

use kiln_loops::{Builder, Function, Linkage, Op, Scalar, System, Val};

use super::launch;
use super::layout::{
    FAILED, LAUNCH, MUTEX, PARALLEL_FOR, PARALLEL_USER, PARTS, PROCESS, SLEEPING, STOPPING, THREADS, UNCLAIMED,
    UNFINISHED, WAKE, WORKER_COUNT, WORKERS,
};
use super::memory::{ALIGNMENT, round_up};
use super::system::now;

const START: &str = "host.start";
const DISPATCH: &str = "host.dispatch";
const RUN_PART: &str = "host.run_part";
const WORK: &str = "host.work";

/// A waiting thread looks at the clock after this many polls.
const POLLS: i64 = 128;
/// After this many nanoseconds it lets others have its core, in case there are more threads than cores.
const YIELD_AFTER: i64 = 50_000;
/// After this many an idle worker sleeps.
const SLEEP_AFTER: i64 = 1_000_000;

/// The pool's functions.
pub fn functions(system: System) -> Vec<Function> {
    if system.has_threads() { vec![start_function(), dispatch_function(), run_part(), work()] } else { Vec::new() }
}

/// Runs all parts of a launch, and gives whether an index was out of range.
pub fn dispatch<'b>(context: Val<'b>, record: Val<'b>, parts: Val<'b>) -> Val<'b> {
    context.builder().call(DISPATCH, &[context, record, parts], Scalar::Bool)
}

/// Starts workers until the context has `threads`, or as many as the system allows.
pub fn start<'b>(context: Val<'b>, threads: Val<'b>) {
    context.builder().call_void(START, &[context, threads]);
}

/// `(context, threads)`. What a parent's workers left of the pool, perhaps a lock that is held, is set up anew.
fn start_function() -> Function {
    Builder::function(START, Linkage::Internal, |b| {
        let (context, threads, null) = (b.param(Scalar::Ptr), b.param(Scalar::I64), b.int(Scalar::Ptr, 0));
        b.call_void("free", &[WORKERS.get(context)]);
        PROCESS.set(context, process(b));
        SLEEPING.set(context, b.index(0));
        libc(b, "pthread_mutex_init", &[MUTEX.of(context), null]);
        libc(b, "pthread_cond_init", &[WAKE.of(context), null]);
        let workers = b.call(
            "aligned_alloc",
            &[b.index(ALIGNMENT), round_up(threads * Scalar::Ptr.size(), ALIGNMENT)],
            Scalar::Ptr,
        );
        WORKERS.set(context, workers);
        let started = b.fold(1, workers.ne(0).select(threads, 1), 1, &[b.index(0)], |_, started| {
            let worker = workers.element(Scalar::Ptr, started[0]);
            let error = libc(b, "pthread_create", &[worker, null, b.address(WORK), context]);
            vec![started[0] + error.eq(0).cast(Scalar::I64)]
        })[0];
        WORKER_COUNT.set(context, started);
        THREADS.set(context, started + 1);
        None
    })
}

fn is_inherited(context: Val) -> Val {
    PROCESS.get(context).ne(process(context.builder()))
}

fn process(b: &Builder) -> Val<'_> {
    libc(b, "getpid", &[]).cast(Scalar::I64)
}

/// Ends and joins the workers, if [`start`] made any.
pub fn stop(context: Val) {
    let b = context.builder();
    let workers = WORKERS.get(context);
    let join = || {
        STOPPING.set_atomic(context, b.index(1));
        wake_sleepers(context);
        b.for_range(0, WORKER_COUNT.get(context), 1, |worker| {
            libc(b, "pthread_join", &[workers.element(Scalar::Ptr, worker).load(Scalar::Ptr), b.int(Scalar::Ptr, 0)]);
        });
        libc(b, "pthread_cond_destroy", &[WAKE.of(context)]);
        libc(b, "pthread_mutex_destroy", &[MUTEX.of(context)]);
    };
    b.when(workers.ne(0), || {
        b.when(!is_inherited(context), join);
        b.call_void("free", &[workers]);
    });
}

/// `(context, record, parts) -> whether an index was out of range`
fn dispatch_function() -> Function {
    Builder::function(DISPATCH, Linkage::Internal, |b| {
        let [context, record, parts] = [Scalar::Ptr, Scalar::Ptr, Scalar::I64].map(|ty| b.param(ty));
        FAILED.set(context, b.index(0));
        UNFINISHED.set(context, parts - 1);
        LAUNCH.set(context, record);
        PARTS.set(context, parts);
        let parallel_for = PARALLEL_FOR.get(context);
        let with_callers_threads = || {
            let args = [parallel_for, PARALLEL_USER.get(context), b.address(RUN_PART), context, parts];
            b.effect(Op::Call(kiln_loops::Callee::Indirect), &args, &[]);
        };
        b.either(parallel_for.ne(0), with_callers_threads, || {
            UNCLAIMED.set_atomic(context, parts - 1);
            b.when(SLEEPING.get_atomic(context).ne(0), || b.when(!is_inherited(context), || wake_sleepers(context)));
            b.call_void(RUN_PART, &[context, b.index(0)]);
            // Asking for the process is a system call, which workers that keep up are spared.
            b.when(UNCLAIMED.get_atomic(context).eq(parts - 1), || {
                b.when(is_inherited(context), || start(context, THREADS.get(context)));
            });
            claim_parts(context);
            spin_until(b, i64::MAX, || UNFINISHED.get_atomic(context).eq(0));
        });
        Some(FAILED.get_atomic(context).ne(0))
    })
}

/// `(context, part)`, which is also the task that the caller's parallel-for runs.
fn run_part() -> Function {
    Builder::function(RUN_PART, Linkage::Internal, |b| {
        let (context, part) = (b.param(Scalar::Ptr), b.param(Scalar::I64));
        let failed = launch::call_kernel(context, LAUNCH.get(context), part, PARTS.get(context));
        b.when(failed, || FAILED.set_atomic(context, b.index(1)));
        None
    })
}

/// `(context) -> null`: the life of a worker.
fn work() -> Function {
    Builder::function(WORK, Linkage::Internal, |b| {
        let context = b.param(Scalar::Ptr);
        let is_needed = || UNCLAIMED.get_atomic(context).gt(0) | STOPPING.get_atomic(context).ne(0);
        // A worker that wakes spins again, even if the part that it was woken for is gone: more will follow.
        let sleep = || {
            libc(b, "pthread_mutex_lock", &[MUTEX.of(context)]);
            SLEEPING.set_atomic(context, b.index(1));
            b.when(!is_needed(), || _ = libc(b, "pthread_cond_wait", &[WAKE.of(context), MUTEX.of(context)]));
            libc(b, "pthread_mutex_unlock", &[MUTEX.of(context)]);
        };
        b.repeat(&[], |_| {
            b.either(spin_until(b, SLEEP_AFTER, is_needed), || claim_parts(context), sleep);
            (STOPPING.get_atomic(context).eq(0), Vec::new())
        });
        Some(b.int(Scalar::Ptr, 0))
    })
}

/// Runs parts until none is left to take.
fn claim_parts(context: Val) {
    let b = context.builder();
    b.repeat(&[], |_| {
        // Looking first keeps the cache line shared when there is nothing to take.
        let is_open = UNCLAIMED.get_atomic(context).gt(0);
        let left = b.branch(is_open, || vec![UNCLAIMED.decrement(context)], || vec![b.index(0)])[0];
        b.when(left.gt(0), || {
            b.call_void(RUN_PART, &[context, PARTS.get(context) - left]);
            UNFINISHED.decrement(context);
        });
        (left.gt(0), Vec::new())
    });
}

fn wake_sleepers(context: Val) {
    let b = context.builder();
    libc(b, "pthread_mutex_lock", &[MUTEX.of(context)]);
    SLEEPING.set_atomic(context, b.index(0));
    libc(b, "pthread_cond_broadcast", &[WAKE.of(context)]);
    libc(b, "pthread_mutex_unlock", &[MUTEX.of(context)]);
}

/// Waits until `is_done` or for about `patience` nanoseconds, and gives whether it is done.
fn spin_until<'b>(b: &'b Builder, patience: i64, is_done: impl Fn() -> Val<'b>) -> Val<'b> {
    let poll = || {
        b.repeat(&[b.index(POLLS), b.int(Scalar::Bool, 0)], |state| {
            let done = is_done();
            b.when(!done, || drop(b.effect(Op::Pause, &[], &[])));
            (!done & state[0].gt(1), vec![state[0] - 1, done])
        })[1]
    };
    let keep_polling = || {
        let start = now(b);
        b.repeat(&[b.int(Scalar::Bool, 0)], |_| {
            let waited = now(b) - start;
            b.when(waited.gt(YIELD_AFTER), || _ = libc(b, "sched_yield", &[]));
            let done = poll();
            (!done & waited.lt(patience), vec![done])
        })
    };
    let done = poll();
    b.branch(done, || vec![done], keep_polling)[0]
}

/// Calls a function of the C library that gives an `int`.
fn libc<'b>(b: &'b Builder, name: &str, args: &[Val<'b>]) -> Val<'b> {
    b.call(name, args, Scalar::I32)
}
