//! The conditions that hold back or refuse the work of a scheduler and of all its lanes.

use std::ops::BitOr;

use super::run_queue::mask;
use super::{Locked, SchedulerRef, tree};
use crate::sys::sync::{Relaxed, SeqCst};
use crate::task::Cause;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Gates(pub(super) u8);

impl Gates {
    pub const OPEN: Self = Self(0);
    pub const PAUSED: Self = Self(1);
    /// No job starts.
    pub const DISCONNECTED: Self = Self(2);
    /// The last `connect` has failed.
    pub const OFFLINE: Self = Self(4);
    /// These two refuse new work, and end what is queued.
    pub const FAILING_OFFLINE: Self = Self(8);
    pub const FAILING_STALLED: Self = Self(16);

    /// Whether it has any of them.
    #[inline]
    pub fn has(self, gates: Self) -> bool {
        self.0 & gates.0 != 0
    }
}

impl BitOr for Gates {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A scheduler's connection, as the scheduler sees it. Only `is_open` is called under a lock.
pub trait Connector: Send + Sync {
    /// The scheduler has started, or the connection of one that it runs on has been made.
    fn try_connecting(&self, scheduler: &SchedulerRef);

    /// The scheduler has been shut down or released, so it may not need the attempt that is under way.
    fn wind_down(&self, scheduler: &SchedulerRef);

    /// Work that needs this connection is all that keeps some scheduler from closing.
    fn hurry(&self, scheduler: &SchedulerRef);

    /// Whether `disconnect` is still to run.
    fn is_open(&self) -> bool;

    /// The scheduler has nothing else left to do.
    fn disconnect_for_closing(&self, scheduler: &SchedulerRef);

    /// The scheduler has closed.
    fn retire(&self, scheduler: &SchedulerRef);

    /// The message of the last `connect` that failed.
    fn last_failure(&self) -> Option<String>;

    fn as_any(&self) -> &dyn std::any::Any;
}

impl Locked<'_> {
    /// As `set_gates`. The change takes effect in `pass_gates_down`.
    pub fn set_own_gates(&mut self, which: Gates, to: Gates) {
        self.own_gates = Gates(self.own_gates.0 & !which.0 | to.0);
    }
}

impl SchedulerRef {
    #[inline]
    pub fn gates(&self) -> Gates {
        // Relaxed: each caller has taken the scheduler's lock just before, or looks again under it.
        Gates(self.gates.load(Relaxed))
    }

    /// Sets those of its own gates that are in `which` as `to` has them.
    pub fn set_gates(&self, which: Gates, to: Gates) {
        self.lock().set_own_gates(which, to);
        self.pass_gates_down();
    }

    /// Children are listed only after their parent has changed, so one that is missed inherits the change itself.
    /// The threads of a pool's long-running jobs are among its children.
    pub fn pass_gates_down(&self) {
        self.inherit_gates();
        tree::children(self, usize::MAX).iter().for_each(Self::pass_gates_down);
    }

    /// A parent comes before its lanes, so of two changes that race, the later one is seen by all.
    pub(super) fn inherit_gates(&self) {
        let mut locked = self.lock();
        let inherited = self.parent.as_ref().map_or(Gates::OPEN, |parent| Gates(parent.gates.load(SeqCst)));
        locked.gates = locked.own_gates | inherited;
        self.gates.store(locked.gates.0, SeqCst);
        locked.settle();
    }

    /// Ends the jobs that wait for a connection.
    pub fn evict_unstarted(&self, cause: Cause) {
        self.evict(mask::UNSTARTED, cause);
    }

    pub fn has_unstarted(&self) -> bool {
        self.lock().queue.occupied() & mask::UNSTARTED != 0
    }
}
