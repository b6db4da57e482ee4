//! Chooses the mutant that is in effect, from `TASKLANE_MUTANT`.
//!
//! With the value `trace` none is, and the process prints the number of each mutant whose function it enters.

use std::ffi::CStr;
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

const UNREAD: usize = usize::MAX;
const NONE: usize = usize::MAX - 1;
const TRACE: usize = usize::MAX - 2;

// Relaxed: every thread stores the same value, and a number may be printed twice.
static CHOSEN: AtomicUsize = AtomicUsize::new(UNREAD);
static IS_PRINTED: [AtomicBool; 1 << 14] = [const { AtomicBool::new(false) }; 1 << 14];

#[inline]
pub fn is(number: usize) -> bool {
    match CHOSEN.load(Relaxed) {
        UNREAD => is_after_reading(number),
        TRACE => print(number),
        chosen => chosen == number,
    }
}

/// It allocates nothing, since some cases count or refuse allocations.
#[cold]
fn is_after_reading(number: usize) -> bool {
    // SAFETY: the name is a C string, and the value is not kept.
    let value =
        unsafe { libc::getenv(c"TASKLANE_MUTANT".as_ptr()).as_ref().map(|text| CStr::from_ptr(text)) };
    let chosen =
        value.map_or(NONE, |value| value.to_str().ok().and_then(|text| text.parse().ok()).unwrap_or(TRACE));
    CHOSEN.store(chosen, Relaxed);
    is(number)
}

#[inline(never)]
fn print(number: usize) -> bool {
    if !IS_PRINTED[number].load(Relaxed) {
        IS_PRINTED[number].store(true, Relaxed);
        let mut line = [0; 6];
        writeln!(&mut line[..], "{number:5}").expect("it has at most five digits");
        // SAFETY: the buffer has that length. Unlike `write`, this is no point of thread cancellation.
        unsafe { libc::syscall(libc::SYS_write, 1, line.as_ptr(), line.len()) };
    }
    false
}
