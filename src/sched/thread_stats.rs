//! What each thread is doing, published for the watchdog, the pool's monitor and snapshots.
//!
//! Only its own thread writes these atomics, so counting needs no atomic operation. They are all Relaxed
//! and pair with nothing, since readers take samples. Only `put_stamp_back` and `current_job` are ordered.

use std::sync::Arc;

use super::deadlock::Waiter;
use super::{Kind, Scheduler, SchedulerRef, meter};
use crate::raw::{Id, Shared, SpinLock};
use crate::runtime::name::Name;
use crate::runtime::{threads, timers};
use crate::sync::Priority;
use crate::sys;
use crate::sys::sync::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Mutex, Relaxed, SeqCst, global};
use crate::time::Instant;

/// A number that one thread writes and any thread reads.
#[derive(Default)]
pub struct Tally(AtomicU64);

impl Tally {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get() + amount);
    }
}

/// What sort of host code a thread is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Doing {
    Job(Priority),
    /// `on_start` or `on_stop`.
    Hook,
    /// `connect`, and whatever work that runs on its own thread.
    Connect,
}

/// The bit of a thread's `doing` for `Doing::Connect`. Nested work keeps it.
const CONNECTING: u8 = 8;

/// What `ThreadStats::show` has replaced.
#[must_use]
pub struct Shown(u8, Option<Name>);

#[derive(Default)]
#[repr(C, align(128))]
pub struct ThreadStats {
    /// Goes up whenever a post, a step or an item returns.
    pub jobs_run: Tally,
    turns: Tally,
    /// The count at which the thread next reads the clock. Others may lower it, and a race only loses that.
    pub sample_at: Tally,
    /// Jobs of `home` that succeeded here.
    pub completed: Tally,
    pub stolen: Tally,
    /// When the clock was last read, and what `jobs_run` was then.
    pub(super) stamp: Tally,
    pub(super) stamped_at: Tally,
    current: AtomicUsize,
    /// Whether `current` is a dedicated thread or a lane. Only this thread reads it.
    is_watched: AtomicBool,
    interrupted: AtomicUsize,
    home: AtomicUsize,
    doing: AtomicU8,
    pub job_name: SpinLock<Name>,
    /// For watchers: the progress that they last saw, and when they first saw it.
    sighting: SpinLock<(u64, Instant)>,
    /// Kept between searches for a deadlock, so that a wait allocates nothing.
    pub(super) search_space: SpinLock<Vec<(Shared<Waiter>, bool)>>,
    pub id: u64,
    pub os_id: u64,
    pub name: String,
}

global! {
    /// In order of id.
    static ALL: Mutex<Vec<Arc<ThreadStats>>> = Mutex::new(Vec::new());
}

impl ThreadStats {
    pub(super) fn of_this_thread() -> Arc<Self> {
        Arc::new(Self {
            id: threads::id(),
            os_id: sys::thread_id(),
            name: sys::thread_name(),
            ..Self::default()
        })
    }

    pub(super) fn list(this: &Arc<Self>) {
        let mut all = ALL.lock();
        let place = all.partition_point(|other| other.id < this.id);
        all.insert(place, this.clone());
    }

    pub(super) fn unlist(&self) {
        let mut all = ALL.lock();
        if let Ok(place) = all.binary_search_by_key(&self.id, |other| other.id) {
            all.remove(place);
        }
        if all.is_empty() {
            *all = Vec::new();
        }
    }

    /// The current job began no earlier than this. `Context::note_step` says how close it is.
    #[inline]
    pub fn stamp(&self) -> Instant {
        Instant::from_nanos(self.stamp.get())
    }

    /// For a thread that has ended a turn inside an older job. Whoever reads this stamp also sees that end.
    pub(super) fn put_stamp_back(&self, stamp: Instant) {
        self.stamp.0.store(stamp.as_nanos(), SeqCst);
    }

    /// Stays the same for as long as the thread is in one job.
    pub fn progress(&self) -> u64 {
        self.jobs_run.get() + self.turns.get()
    }

    /// The thread's progress, and a time since which it has surely made none while the process was running.
    pub fn held_since(&self) -> (u64, Instant) {
        let (progress, stamp) = (self.progress(), self.stamp());
        let is_stamp_exact = self.stamped_at.get() == self.jobs_run.get() && self.progress() == progress;
        let mut sighting = self.sighting.lock();
        if sighting.0 != progress {
            *sighting = (progress, if is_stamp_exact { stamp.max(sighting.1) } else { Instant::now() });
            // Its jobs may have turned slow since it last read the clock.
            self.sample_at.set(0);
        }
        (progress, sighting.1.max(timers::thawed_at()))
    }

    /// What `scheduler` gives, and when the thread's job began: after a run of quick jobs that may be early, by
    /// at most that run. `scheduler` is `current` or `interrupted`.
    ///
    /// `None` too if the thread changes its turn meanwhile, since the stamp may then be another job's.
    pub fn current_job(&self, scheduler: fn(&Self) -> Option<Id>) -> Option<(Id, Instant)> {
        let turns = self.turns.get();
        let job = (scheduler(self)?, Instant::from_nanos(self.stamp.0.load(SeqCst)));
        self.sample_at.set(0);
        (self.turns.get() == turns && scheduler(self) == Some(job.0)).then_some(job)
    }

    /// The innermost scheduler whose work the thread is running.
    #[inline]
    pub fn current(&self) -> Option<Id> {
        Some(Id(self.current.load(Relaxed))).filter(|&id| id != Id::default())
    }

    /// The innermost dedicated thread or lane whose job is running another scheduler's work, such as a loop's.
    /// That job is stuck if the work is.
    pub fn interrupted(&self) -> Option<Id> {
        Some(Id(self.interrupted.load(Relaxed))).filter(|&id| id != Id::default())
    }

    /// Shows that the thread is busy with `scheduler` for as long as `run` lasts.
    #[inline]
    pub(super) fn showing_turn<R>(&self, scheduler: &SchedulerRef, run: impl FnOnce() -> R) -> R {
        let (outer, was_watched) = (self.current.load(Relaxed), self.is_watched.load(Relaxed));
        let outer_interrupted = self.interrupted.load(Relaxed);
        self.turns.add(1);
        if was_watched && scheduler.host().is_none_or(|host| host.id().0 != outer) {
            self.interrupted.store(outer, Relaxed);
        }
        self.current.store(scheduler.id().0, Relaxed);
        self.is_watched.store(matches!(scheduler.kind, Kind::Dedicated | Kind::Lane), Relaxed);
        let result = run();
        self.current.store(outer, Relaxed);
        self.is_watched.store(was_watched, Relaxed);
        self.interrupted.store(outer_interrupted, Relaxed);
        // A stall that was found after the turn's last job must end too.
        self.turns.add(1);
        result
    }

    #[inline]
    pub fn doing(&self) -> Doing {
        match self.doing.load(Relaxed) {
            4 => Doing::Hook,
            CONNECTING.. => Doing::Connect,
            code => Doing::Job(Priority::highest(1 << ((code ^ Priority::Normal as u8) % 4))),
        }
    }

    /// Shows the name and the sort of the host code that is about to run. `show_again` undoes it.
    #[inline(always)]
    pub fn show(&self, name: &Name, doing: Doing) -> Shown {
        let code = match doing {
            Doing::Job(priority) => priority as u8 ^ Priority::Normal as u8,
            Doing::Hook => 4,
            Doing::Connect => CONNECTING,
        };
        let outer_code = self.doing.load(Relaxed);
        self.doing.store(code | outer_code & CONNECTING, Relaxed);
        if name.is_empty() {
            Shown(outer_code, None)
        } else {
            Shown(outer_code, Some(self.replace_name(name)))
        }
    }

    #[inline(always)]
    pub fn show_again(&self, Shown(code, name): &Shown) {
        if let Some(name) = name {
            self.replace_name(name);
        }
        self.doing.store(*code, Relaxed);
    }

    #[inline(never)]
    fn replace_name(&self, name: &Name) -> Name {
        std::mem::replace(&mut *self.job_name.lock(), *name)
    }

    /// The pool or dedicated thread that this thread belongs to.
    pub fn home(&self) -> Id {
        Id(self.home.load(Relaxed))
    }

    pub(super) fn move_in(&self, home: Id) {
        self.home.store(home.0, Relaxed);
    }

    /// Leaves this thread's counts with its scheduler.
    pub(super) fn move_out(&self, home: &Scheduler) {
        let counters = home.counters();
        let _readers = ALL.lock();
        meter::count(&home.completed, self.completed.get());
        meter::count(&counters.stolen, self.stolen.get());
        self.home.store(0, Relaxed);
    }
}

/// No thread leaves its home while `read` runs.
pub fn with_all<R>(read: impl FnOnce(&mut dyn Iterator<Item = &Arc<ThreadStats>>) -> R) -> R {
    read(&mut ALL.lock().iter())
}
