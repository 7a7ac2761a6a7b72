//! Leaving no temporary file behind after Ctrl-C.

use std::ffi::c_int;
use std::{io, mem, ptr, thread};

use kiln::formats::Janitor;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// From now on, a signal that asks the process to end has its scratch folders removed first.
pub fn clear_up_on_signals() -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !is_ignored(signal)))?;
    let janitor = Janitor::start();
    let watch = move || {
        if let Some(signal) = signals.forever().next() {
            janitor.clear_up();
            // A shell ends its loop only if the command died of the signal.
            _ = emulate_default_handler(signal);
        }
    };
    thread::Builder::new().spawn(watch).map(drop)
}

/// Whether the parent had a signal ignored, as `nohup` does.
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`. With no new action, the call only fills in the current one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
