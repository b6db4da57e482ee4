//! Windows 10 and later.

mod alarm;
mod cpus;
mod event_fd;
mod idle_port;
mod loader;
mod socket;
#[cfg(test)]
mod tests;
mod thread;
mod thread_probe;

pub use std::os::windows::io::{BorrowedSocket, RawSocket};
use std::ptr::{self, NonNull};
use std::sync::LazyLock;

pub use alarm::Alarm;
pub use cpus::{cpu_quota, parallel_cpus};
pub use event_fd::EventFd;
pub use idle_port::IdlePort;
pub use loader::{has_lost_other_threads, watch_thread_exit};
pub use socket::{find_ready, is_always_ready, is_ready};
pub use thread::{Thread, is_below, spawn, stack_taken_by_thread_locals, thread_id, thread_name};
pub use thread_probe::ThreadProbe;
use windows_sys::Win32::Media::timeBeginPeriod;
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, MEM_RESET, PAGE_READWRITE, VirtualAlloc, VirtualFree,
};
use windows_sys::Win32::System::Performance::{QueryPerformanceCounter, QueryPerformanceFrequency};

pub use super::poller::{Events, Poller};

/// Monotonic nanoseconds.
#[inline]
pub fn now() -> u64 {
    static FREQUENCY: LazyLock<u64> = LazyLock::new(|| {
        let mut frequency = 0;
        // SAFETY: writes to the local only.
        unsafe { QueryPerformanceFrequency(&mut frequency) };
        frequency as u64
    });
    let mut ticks = 0;
    // SAFETY: writes to the local only.
    unsafe { QueryPerformanceCounter(&mut ticks) };
    nanoseconds(ticks as u64, *FREQUENCY)
}

pub use now as coarse_now;

/// Nanoseconds since 1970.
pub fn utc_now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

#[inline]
fn nanoseconds(ticks: u64, frequency: u64) -> u64 {
    const SECOND: u64 = 1_000_000_000;
    match frequency {
        // The usual frequency needs no division.
        10_000_000 => ticks * 100,
        _ => ticks / frequency * SECOND + ticks % frequency * SECOND / frequency,
    }
}

/// Makes the process's timed waits end on a 1 ms tick, and not the default one of 15.6 ms.
pub fn sharpen_timers() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    // SAFETY: takes no pointers.
    ONCE.call_once(|| _ = unsafe { timeBeginPeriod(1) });
}

/// Zeroed, page-aligned memory straight from the system.
pub fn map_pages(len: usize) -> Option<NonNull<u8>> {
    // SAFETY: a new region overlaps nothing.
    NonNull::new(unsafe { VirtualAlloc(ptr::null(), len, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE) }.cast())
}

/// # Safety
/// `pages` and `_len` are those of one `map_pages` call, and the memory is not used again.
pub unsafe fn unmap_pages(pages: NonNull<u8>, _len: usize) {
    // SAFETY: the caller's promise. MEM_RELEASE frees the whole region, and requires a size of 0.
    unsafe { VirtualFree(pages.as_ptr().cast(), 0, MEM_RELEASE) };
}

/// The same on every processor that Windows 10 runs on.
pub fn page_size() -> usize {
    4096
}

/// Lets the system have the memory behind these pages, which stay usable.
///
/// # Safety
/// They are whole pages from `map_pages`, whose contents are not needed.
pub unsafe fn discard_pages(pages: NonNull<u8>, len: usize) {
    // SAFETY: the caller's promise. With MEM_RESET the protection is ignored, but must be valid.
    unsafe { VirtualAlloc(pages.as_ptr().cast(), len, MEM_RESET, PAGE_READWRITE) };
}

/// Windows has no `fork`.
pub fn on_fork(_before: extern "C" fn(), _in_child: extern "C" fn()) {}

/// Windows has no signals.
pub fn blocked_signals() -> u128 {
    0
}

/// Windows has no `pthread_cancel`.
#[inline]
pub fn uncancellable<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// For the calls that return a `BOOL` and set the last error.
fn check(succeeded: i32) -> std::io::Result<()> {
    if succeeded == 0 { Err(std::io::Error::last_os_error()) } else { Ok(()) }
}
