//! All that differs by operating system.
//!
//! `os` is `linux`, `macos` or `windows`, and each exports the same names. The first two share `unix`.

#![cfg_attr(loom, allow(dead_code, unused_imports, reason = "the models have their own threads and clock"))]

#[cfg(any(target_os = "macos", loom))]
mod alarm;
mod atomic;
mod cpus;
mod exit;
pub mod fork;
#[cfg(any(not(target_os = "linux"), loom))]
mod futex;
pub mod hooks;
pub mod limits;
mod lock;
#[cfg(not(target_os = "linux"))]
mod poller;
mod prefetch;
mod probe;
pub mod sanitizer;
pub mod settings;
mod signals;
mod socket;
mod spec;
#[cfg_attr(loom, path = "model/mod.rs")]
pub mod sync;
#[cfg(test)]
pub mod tests;
#[cfg(unix)]
mod unix;

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod os;

#[cfg(any(target_os = "macos", loom))]
pub use alarm::Alarm;
pub use cpus::cpu_count;
pub use exit::{at_thread_exit, run_exit_functions};
#[cfg(any(not(target_os = "linux"), loom))]
pub use futex::Futex;
#[cfg(not(any(target_os = "macos", loom)))]
pub use os::Alarm;
#[cfg(all(target_os = "linux", not(loom)))]
pub use os::Futex;
pub use os::{
    EventFd, Events, Poller, discard_pages, find_ready, is_ready, map_pages, page_size, sharpen_timers,
    thread_id, thread_name, uncancellable, unmap_pages, utc_now,
};
pub use prefetch::{prefetch, prefetch_value};
pub use signals::{SignalMask, note_first_user};
pub use socket::{MAX_QUERIES, Query, READABLE, URGENT, WRITABLE};
pub use spec::ThreadSpec;
#[cfg(loom)]
pub use sync::world::{Probe, Thread, coarse_now, is_below, now, parallel_cpus, spawn, watch_thread_exit};
#[cfg(not(loom))]
pub use {
    os::{Thread, coarse_now, is_below, now, parallel_cpus, spawn, watch_thread_exit},
    probe::Probe,
};

/// Sleeps for at least `duration`, whatever signals come. It is no cancellation point.
pub fn sleep(duration: std::time::Duration) {
    uncancellable(|| std::thread::sleep(duration));
}

/// The longest start of `text` that has at most `max` bytes.
pub fn cut(text: &str, max: usize) -> &str {
    (0..=max.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}
