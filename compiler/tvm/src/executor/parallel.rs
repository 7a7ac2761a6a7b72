//! Parallel launches. Tasks may wait for each other, so each has a thread to itself.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::{Condvar, Mutex};
use std::{ptr, thread};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::host::{FAILURE, Host, fail, lock};
use crate::{Result, TvmError};

/// What kernels have on the threads of TVM's own pool.
const STACK_SIZE: usize = 8 << 20;
const MOST_TASKS: usize = 1024;

/// `FTVMParallelLambda`.
type Task = unsafe extern "C" fn(i32, *const Environment, *mut c_void) -> i32;

/// `TVMParallelGroupEnv`.
#[repr(C)]
pub struct Environment {
    team: *const Team,
    tasks: i32,
}

/// The threads of an executor, which runs on one of them. With one thread there is no pool, and 0 means one a core.
pub fn pool(threads: usize) -> Result<Option<ThreadPool>> {
    let threads = if threads == 0 { thread::available_parallelism().map_or(1, Into::into) } else { threads };
    let builder = ThreadPoolBuilder::new().num_threads(threads.min(MOST_TASKS)).stack_size(STACK_SIZE);
    (threads > 1).then(|| builder.build()).transpose().map_err(|cause| TvmError::Threads(cause.to_string()))
}

/// Runs `work` so that its launches use `pool`.
pub fn with_pool<T: Send>(pool: Option<&ThreadPool>, work: impl FnOnce() -> T + Send) -> T {
    match pool {
        Some(pool) => pool.install(|| with_idle_threads(pool.current_num_threads(), work)),
        None => work(),
    }
}

thread_local! {
    /// How many threads a launch from this one can have at once. Inside a task, the others are taken.
    static IDLE_THREADS: Cell<usize> = const { Cell::new(1) };
}

fn with_idle_threads<T>(count: usize, work: impl FnOnce() -> T) -> T {
    let outer = IDLE_THREADS.replace(count);
    let result = work();
    IDLE_THREADS.set(outer);
    result
}

/// `TVMBackendParallelLaunch`. If `requested` is 0, the host chooses the number of tasks.
pub unsafe extern "C" fn launch(task: Task, data: *mut c_void, requested: i32) -> i32 {
    let Some(host) = Host::current() else { return FAILURE };
    let idle = IDLE_THREADS.get();
    let tasks = match usize::try_from(requested) {
        Ok(0) => idle,
        Ok(tasks @ ..=MOST_TASKS) => tasks,
        _ => return fail(format_args!("it launches {requested} tasks, and the limit is {MOST_TASKS}")),
    };
    let progress = Mutex::new(Progress { running: tasks, waiting: 0, round: 0, status: 0 });
    let team = Team { host, task, data, tasks, progress, released: Condvar::new() };
    with_idle_threads(1, || match tasks {
        1 => team.work(0),
        _ if tasks <= idle => {
            drop(rayon::broadcast(|thread| (thread.index() < tasks).then(|| team.work(thread.index()))))
        }
        _ => team.work_on_new_threads(),
    });
    lock(&team.progress).status
}

/// `TVMBackendParallelBarrier`.
pub unsafe extern "C" fn barrier(_task: i32, environment: *const Environment) -> i32 {
    // SAFETY: a task passes the environment that it was given, which lives as long as the task and its team.
    unsafe { &*(*environment).team }.wait()
}

/// The tasks of one launch.
struct Team {
    host: Host,
    task: Task,
    data: *mut c_void,
    tasks: usize,
    progress: Mutex<Progress>,
    released: Condvar,
}

// SAFETY: `data` is only handed to the tasks, which the library wrote to share it.
unsafe impl Sync for Team {}

struct Progress {
    running: usize,
    /// How many of the running tasks are at the barrier.
    waiting: usize,
    /// How often the barrier has opened.
    round: u64,
    /// That of the first task to fail.
    status: i32,
}

impl Team {
    fn work(&self, task: usize) {
        let environment = Environment { team: ptr::from_ref(self), tasks: self.tasks as i32 };
        // SAFETY: the library asked for this function to be called so.
        self.leave(self.host.serve(|| unsafe { (self.task)(task as i32, &environment, self.data) }));
    }

    fn work_on_new_threads(&self) {
        thread::scope(|scope| {
            for task in 0..self.tasks {
                let builder = thread::Builder::new().stack_size(STACK_SIZE);
                if let Err(cause) = builder.spawn_scoped(scope, move || self.work(task)) {
                    self.leave(fail(TvmError::Threads(cause.to_string())));
                }
            }
        });
    }

    /// Waits for every task that still runs. So a task that fails before the barrier does not hold up the rest.
    fn wait(&self) -> i32 {
        let mut progress = lock(&self.progress);
        let round = progress.round;
        progress.waiting += 1;
        self.open_if_complete(&mut progress);
        self.released.wait_while(progress, |progress| progress.round == round).map_or(FAILURE, |open| open.status)
    }

    fn leave(&self, status: i32) {
        let mut progress = lock(&self.progress);
        progress.running -= 1;
        if progress.status == 0 {
            progress.status = status;
        }
        self.open_if_complete(&mut progress);
    }

    fn open_if_complete(&self, progress: &mut Progress) {
        if progress.waiting > 0 && progress.waiting == progress.running {
            (progress.waiting, progress.round) = (0, progress.round + 1);
            self.released.notify_all();
        }
    }
}
