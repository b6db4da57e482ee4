//! What the library does when a thread exits.
//!
//! No thread-local of ours has a destructor. On glibc, registering one takes the loader's lock, and one that
//! is first used inside a `pthread_key` destructor never runs. On Windows they also run when the process
//! exits, after other threads have been killed with their locks held.

use std::cell::Cell;

use super::sync::local;
use super::{fork, watch_thread_exit};

/// More than the library has distinct functions to register.
const MAX_FUNCTIONS: usize = 8;

/// In order of registration, and then `None`.
type Functions = [Cell<Option<fn()>>; MAX_FUNCTIONS];

local! {
    static FUNCTIONS: Functions = [const { Cell::new(None) }; MAX_FUNCTIONS];
}

/// Has `function` run when the calling thread exits, newest first. Does nothing if it is already due to run.
///
/// It does not run when the process exits, nor in a broken child. False means that it will never run: the
/// system is out of resources, or the thread is too far into its exit.
///
/// On macOS the main thread's exit never runs it, and any other thread's call of `exit` does.
pub fn at_thread_exit(function: fn()) -> bool {
    FUNCTIONS.with(|functions| {
        if functions[0].get().is_none() && !watch_thread_exit() {
            return false;
        }
        let fits =
            |slot: &&Cell<Option<fn()>>| slot.get().is_none_or(|known| std::ptr::fn_addr_eq(known, function));
        functions.iter().find(fits).map(|slot| slot.set(Some(function))).is_some()
    })
}

/// Runs the calling thread's functions now, and those that they register.
pub fn run_exit_functions() {
    // A thread that did not survive the fork may hold the locks that they take.
    if fork::in_broken_child() {
        return;
    }
    while let Some(function) = FUNCTIONS.with(|functions| functions.iter().rev().find_map(Cell::take)) {
        function();
    }
}
