//! Stalls: a job or a hook that holds a thread too long, and a job that still waits long after its stop.
//!
//! Threads are found by sampling their counts of jobs: four times in `stall_after`, and only while the
//! scheduler has a turn or a hook in progress.

use std::sync::Arc;

use super::context::{self, Held};
use super::run_queue::mask;
use super::scheduler::STALLED;
use super::thread_stats::{self, Doing, ThreadStats};
use super::{Gates, Kind, Locked, Scheduler, SchedulerRef, meter, trace, tree};
use crate::raw::Id;
use crate::runtime::name::Name;
use crate::runtime::{IntMap, events};
use crate::task::Cause;
use crate::time::{Duration, Instant};

/// So that a tiny `stall_after` does not keep the timer thread busy.
const MIN_PERIOD: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(super) struct Stalls {
    /// Each with the thread's progress, which has stood still.
    threads: Vec<(Arc<ThreadStats>, u64, Stall)>,
    jobs: IntMap<Id, Stall>,
}

#[derive(Clone, Copy)]
struct Stall {
    since: Instant,
    job: Name,
}

impl Stall {
    fn milliseconds(&self) -> u64 {
        (Instant::now() - self.since).as_millis()
    }
}

impl Scheduler {
    pub fn is_stalled(&self) -> bool {
        self.signals() & STALLED != 0
    }

    /// Schedulers with equal settings look at the same moments, and so share the timer thread's wake-ups.
    fn next_look(&self) -> Instant {
        Instant::now().next_on_grid((self.stall_after / 4).max(MIN_PERIOD))
    }

    /// Whether it has a `stall_after` of the host's choosing, which covers its jobs.
    pub fn watches_jobs(&self) -> bool {
        matches!(self.kind, Kind::Dedicated | Kind::Lane) && self.stall_after != Duration::FOREVER
    }

    /// The job that has outlived its stop for longest, and since when.
    pub fn longest_overdue_job(&self) -> Option<(Name, Instant)> {
        let stalls = self.extra.get()?.stalls.lock();
        stalls.jobs.values().min_by_key(|stall| stall.since).map(|stall| (stall.job, stall.since))
    }
}

impl Locked<'_> {
    #[inline]
    pub(super) fn ensure_watched(&mut self) {
        if self.watch_at == Instant::NEVER && self.scheduler.stall_after != Duration::FOREVER {
            self.watch_at = self.scheduler.next_look();
            self.arm_timer();
        }
    }
}

impl SchedulerRef {
    /// Runs `on_start` or `on_stop`, where the watchdog and snapshots can see it.
    pub(super) fn run_hook<R>(&self, name: &str, hook: impl FnOnce() -> R) -> R {
        context::with(|cx| {
            let stats = cx.stats();
            cx.restart_pace(&stats);
            let mut locked = self.lock();
            locked.rare().in_hooks += 1;
            locked.ensure_watched();
            drop(locked);
            let run = || cx.held.push(Held::Scheduler(self.id()), hook);
            let outer = stats.show(&Name::new(name), Doing::Hook);
            let result = stats.showing_turn(self, run);
            stats.show_again(&outer);
            self.lock().rare().in_hooks -= 1;
            self.look_for_recovery();
            result
        })
    }

    /// The threads that are in its jobs, or in those of its lanes.
    pub fn busy_threads(&self) -> Vec<Arc<ThreadStats>> {
        let mut lanes = Vec::new();
        tree::for_each_lane(self, &mut |lane| lanes.push(lane.id()));
        let is_ours = |thread: &&Arc<ThreadStats>| {
            [thread.current(), thread.interrupted()].iter().flatten().any(|id| lanes.contains(id))
        };
        thread_stats::with_all(|threads| threads.filter(is_ours).cloned().collect())
    }

    pub(super) fn look_for_stalls(&self) {
        self.look_for_recovery();
        let mut locked = self.lock();
        let is_busy = locked.running + locked.rare.as_ref().map_or(0, |rare| rare.in_hooks) > 0;
        locked.watch_at = if is_busy { self.next_look() } else { Instant::NEVER };
        drop(locked);
        if !is_busy {
            return;
        }
        for thread in self
            .busy_threads()
            .into_iter()
            .filter(|thread| self.watches_jobs() || thread.doing() == Doing::Hook)
        {
            let (progress, since) = thread.held_since();
            if (since + self.stall_after).has_passed() {
                self.begin_thread_stall(thread, progress, since);
            } else {
                let mut locked = self.lock();
                locked.watch_at = locked
                    .watch_at
                    .min(since + self.stall_after)
                    .max(Instant::after(MIN_PERIOD).min(locked.watch_at));
            }
        }
    }

    fn begin_thread_stall(&self, thread: Arc<ThreadStats>, progress: u64, since: Instant) {
        // It may have left meanwhile, and gone back to an older job that had run one of these inline.
        if !self.busy_threads().iter().any(|busy| Arc::ptr_eq(busy, &thread)) || thread.progress() != progress
        {
            return;
        }
        let (stall, is_hook) = (Stall { since, job: *thread.job_name.lock() }, thread.doing() == Doing::Hook);
        let mut stalls = self.extra().stalls.lock();
        if stalls.threads.iter().any(|(known, ..)| Arc::ptr_eq(known, &thread)) {
            return;
        }
        stalls.threads.push((thread, progress, stall));
        drop(stalls);
        let what = if is_hook { stall.job.as_str() } else { "a job" };
        self.announce_stall(stall, || {
            format!("{what} has held \"{}\" for {} ms", self.name, stall.milliseconds())
        });
    }

    /// For a job that was asked to stop at `since`, and has not.
    pub fn begin_job_stall(&self, id: Id, job: Name, since: Instant) {
        let stall = Stall { since, job };
        self.extra().stalls.lock().jobs.insert(id, stall);
        let message = || {
            format!(
                "a job of \"{}\" has not ended {} ms after it was asked to stop",
                self.name,
                stall.milliseconds()
            )
        };
        self.announce_stall(stall, message);
    }

    pub fn end_job_stall(&self, id: Id) {
        let stall = self.extra().stalls.lock().jobs.remove(&id);
        stall.into_iter().for_each(|stall| self.announce_recovery(stall));
    }

    fn announce_stall(&self, stall: Stall, message: impl FnOnce() -> String) {
        meter::count(&self.counters().stalls, 1);
        self.show_stalled();
        events::raise(events::Kind::Stall, &self.name, stall.job.as_str(), message);
        if self.fails_fast {
            tree::for_each_lane(self, &mut |member| {
                member.evict(mask::UNSTARTED | mask::STEPS, Cause::Stall)
            });
        }
    }

    fn announce_recovery(&self, stall: Stall) {
        self.show_stalled();
        let message =
            || format!("the job that held \"{}\" returned after {} ms", self.name, stall.milliseconds());
        events::raise(events::Kind::Recovered, &self.name, stall.job.as_str(), message);
    }

    /// Called by whoever would act on a stall, so that it is over as soon as its job has returned.
    #[cold]
    pub(super) fn look_for_recovery(&self) {
        let next_over = || {
            let threads = &mut self.extra().stalls.lock().threads;
            let index = threads.iter().position(|(thread, progress, _)| thread.progress() != *progress)?;
            Some(threads.swap_remove(index).2)
        };
        while let Some(stall) = self.is_stalled().then(next_over).flatten() {
            self.announce_recovery(stall);
        }
        // Another thread may have found the recovery, and not shown it yet.
        if self.is_stalled() && !self.has_stalls() {
            self.show_stalled();
        }
    }

    fn has_stalls(&self) -> bool {
        let stalls = self.extra().stalls.lock();
        !stalls.threads.is_empty() || !stalls.jobs.is_empty()
    }

    /// Makes the signal and the gate agree with the lists, which other threads may be changing.
    fn show_stalled(&self) {
        trace::state_will_change(self);
        loop {
            let is_stalled = self.has_stalls();
            let mut locked = self.lock();
            locked.is_stalled |= is_stalled;
            locked.settle();
            if self.fails_fast {
                self.set_gates(
                    Gates::FAILING_STALLED,
                    if is_stalled { Gates::FAILING_STALLED } else { Gates::OPEN },
                );
            }
            // The signal outlasts the gate, so that whoever meets the gate looks for the recovery.
            let mut locked = self.lock();
            locked.is_stalled = is_stalled;
            locked.settle();
            if self.has_stalls() == is_stalled {
                return trace::state_changed(self);
            }
        }
    }
}
