//! What keeps a scheduler open, and how it closes.
//!
//! It closes once it is shut down or has no keep-alives, and has no work, turns or close guards. Whoever
//! takes away the last of these finds that out under its lock, and tells the driver.

use std::ops::Deref;

use super::context::{self, Held};
use super::run_queue::{self, Mask, mask};
use super::{Gates, Locked, Scheduler, SchedulerRef, deadlock, meter, trace, tree, wait};
use crate::error::{Error, Result, Status};
use crate::raw::ErasedRef;
use crate::runtime::threads::{self, Role};
use crate::runtime::{helpers, services};
use crate::sys::sync::SeqCst;
use crate::task::{Cause, OutcomeRef, Promise, TaskRef, WaitEdge};
use crate::time::{Duration, Instant, RealInstant};

/// How long a call goes on ending jobs before it leaves the rest to a helper.
const SWEEP_SLICE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Open,
    Draining,
    Cancelling,
    Closed,
    /// A built-in scheduler that starts on its next use.
    Dormant,
}

/// Keeps a scheduler from closing, even in a shutdown.
pub struct CloseGuard(SchedulerRef);

impl CloseGuard {
    /// Something else keeps the scheduler from closing during this call.
    #[inline]
    pub fn new(scheduler: &SchedulerRef) -> Self {
        scheduler.add_close_guard();
        Self(scheduler.clone())
    }
}

impl Drop for CloseGuard {
    #[inline(never)]
    fn drop(&mut self) {
        self.0.remove_close_guard();
    }
}

/// Keeps a scheduler open until it is shut down.
pub struct KeepAlive(SchedulerRef);

impl KeepAlive {
    pub fn new(scheduler: &SchedulerRef) -> Self {
        scheduler.keep_alives.fetch_add(1, SeqCst);
        Self(scheduler.clone())
    }

    /// The one that a new scheduler is counted as having.
    pub(super) fn first(scheduler: SchedulerRef) -> Self {
        Self(scheduler)
    }
}

impl Drop for KeepAlive {
    fn drop(&mut self) {
        self.0.remove_keep_alive();
    }
}

/// The host's references. Each is a keep-alive that also keeps periodic jobs going.
pub struct Handle;

impl Handle {
    /// The one that a new scheduler is counted as having.
    pub fn first(keep_alive: KeepAlive) -> SchedulerRef {
        keep_alive.keep_alives.fetch_add(1, SeqCst);
        keep_alive.0.clone()
    }

    pub fn retain(scheduler: &SchedulerRef) -> SchedulerRef {
        scheduler.handles.fetch_add(1, SeqCst);
        scheduler.keep_alives.fetch_add(1, SeqCst);
        scheduler.clone()
    }

    pub fn release(scheduler: SchedulerRef) {
        if scheduler.handles.fetch_sub(1, SeqCst) == 1 {
            let threads = tree::children(&scheduler, usize::MAX)
                .into_iter()
                .filter(|child| child.stands_for().is_some());
            for member in threads.chain([scheduler.clone()]) {
                sweep(member.cancelling_periodic(Cause::Released));
            }
            scheduler.lift_pauses();
            context::with(|cx| cx.empty_bank());
        }
        scheduler.remove_keep_alive();
    }
}

macro_rules! deref_to_scheduler {
    ($($type:ty),*) => {$(
        impl Deref for $type {
            type Target = SchedulerRef;

            #[inline]
            fn deref(&self) -> &SchedulerRef {
                &self.0
            }
        }
    )*};
}

deref_to_scheduler!(CloseGuard, KeepAlive);

/// Takes the steps here for a moment, and the rest on a helper.
fn sweep(steps: impl Iterator<Item = ()> + Send + 'static) {
    sweep_by(RealInstant::NEVER, steps);
}

/// The same, and the moment is over by `limit`.
fn sweep_by(limit: RealInstant, mut steps: impl Iterator<Item = ()> + Send + 'static) {
    /// Between two readings of the clock.
    const STEPS: usize = 256;
    let slice = if threads::role() == Role::Dispatcher { Duration::ZERO } else { SWEEP_SLICE };
    let deadline = limit.min(RealInstant::after(slice));
    while steps.nth(STEPS).is_some() {
        if deadline.has_passed() {
            return helpers::run(move || steps.for_each(drop));
        }
    }
}

/// What is left to do, under no lock, for a scheduler that has nothing else to do.
pub(super) enum Closing {
    Disconnect(SchedulerRef),
    Close(SchedulerRef),
}

impl Closing {
    pub fn go_on(self) {
        match self {
            Self::Disconnect(scheduler) => {
                scheduler.connector().map_or((), |own| own.disconnect_for_closing(&scheduler))
            }
            Self::Close(scheduler) => scheduler.driver.close(&scheduler),
        }
    }
}

impl Locked<'_> {
    pub(super) fn set_phase(&mut self, phase: Phase) {
        self.phase = phase;
        self.scheduler.phase.store(phase as u8, SeqCst);
    }

    /// Its lists are empty.
    #[inline]
    pub(super) fn begin_closing_if_finished(&mut self) -> Option<Closing> {
        let scheduler = self.scheduler;
        if !scheduler.is_closing()
            || !scheduler.driver.is_idle(self)
            || scheduler.close_guards.load(SeqCst) != 0
        {
            return None;
        }
        // A transaction on a scheduler above may still submit here, despite the shutdown.
        if scheduler.with_hosts().skip(1).any(|host| host.is_shutting_down() && host.lock().has_transactions)
        {
            return None;
        }
        if scheduler.connector().is_some_and(|connector| connector.is_open()) {
            return Some(Closing::Disconnect(scheduler.clone()));
        }
        self.set_phase(Phase::Closed);
        Some(Closing::Close(scheduler.clone()))
    }
}

impl Scheduler {
    #[inline]
    pub fn phase(&self) -> Phase {
        const PHASES: [Phase; 5] =
            [Phase::Open, Phase::Draining, Phase::Cancelling, Phase::Closed, Phase::Dormant];
        PHASES[usize::from(self.phase.load(SeqCst)).min(PHASES.len() - 1)]
    }

    #[inline]
    pub fn is_in(&self, phase: Phase) -> bool {
        self.phase.load(SeqCst) == phase as u8
    }

    /// Whether it will close as soon as its work and its lanes are gone.
    #[inline]
    pub fn is_closing(&self) -> bool {
        match self.phase() {
            Phase::Open => self.keep_alives.load(SeqCst) == 0,
            Phase::Draining | Phase::Cancelling => true,
            Phase::Closed | Phase::Dormant => false,
        }
    }

    pub fn is_shutting_down(&self) -> bool {
        matches!(self.phase(), Phase::Draining | Phase::Cancelling)
    }

    pub fn has_on_close(&self) -> bool {
        self.extra.get().is_some_and(|extra| extra.on_close.is_some())
    }

    pub(super) fn add_close_guard(&self) {
        self.close_guards.fetch_add(1, SeqCst);
    }
}

impl SchedulerRef {
    pub fn is_released(&self) -> bool {
        self.stands_for().unwrap_or(self).handles.load(SeqCst) == 0
    }

    fn remove_close_guard(&self) {
        if self.close_guards.fetch_sub(1, SeqCst) == 1 {
            self.close_if_finished();
        }
    }

    fn remove_keep_alive(&self) {
        if self.keep_alives.fetch_sub(1, SeqCst) == 1 {
            // Only now, since an attempt that fails ends the queued work only if the scheduler is closing.
            self.hurry_connections(|| self.take_attempt_of_release());
            self.close_if_finished();
        }
    }

    /// Its own callbacks can retain and release it again and again, which must not do away with the back-off.
    fn take_attempt_of_release(&self) -> bool {
        !std::mem::replace(&mut self.extra().lifecycle.lock().has_hurried_for_release, true)
    }

    pub(super) fn close_if_finished(&self) {
        if self.is_closing() {
            self.lock().settle();
        }
    }

    /// Runs `on_close`, and lets those who wait for the closing go on.
    pub(super) fn finish_closing(&self) {
        if let Some(on_close) = self.extra.get().and_then(|extra| extra.on_close) {
            context::with(|cx| cx.held.push(Held::Scheduler(self.id()), || on_close.call()));
        }
        if let Some(pool) = self.stands_for() {
            let (own, pools) = (self.counters(), pool.counters());
            for (from, to) in [
                (&self.completed, &pool.completed),
                (&own.failed, &pools.failed),
                (&own.cancelled, &pools.cancelled),
            ] {
                meter::count(to, meter::read(from));
            }
        }
        self.announce_closed();
    }

    /// Undoes `tree::adopt` for a scheduler that could not start. Its `on_close` does not run.
    pub(super) fn abandon(&self) {
        self.lock().set_phase(Phase::Closed);
        self.announce_closed();
    }

    fn retire_timers(&self) {
        let mut locked = self.lock();
        locked.watch_at = Instant::NEVER;
        let gap_timer = locked.rare.as_mut().and_then(|rare| rare.gap_timer.take());
        locked.arm_timer();
        drop(locked);
        if let Some(gap) = gap_timer {
            self.disarm_wake_up(&gap.timer);
        }
        if let Some(connector) = self.connector() {
            connector.retire(self);
        }
        self.driver.retire();
    }

    fn announce_closed(&self) {
        self.retire_timers();
        self.look_for_recovery();
        trace::closed(self);
        let mut lifecycle = self.extra().lifecycle.lock();
        let parent = tree::disown(self);
        lifecycle.has_closed = true;
        let (closed, services) = (lifecycle.closed.take(), lifecycle.services.take());
        drop(lifecycle);
        drop(services);
        if let Some(closed) = closed {
            closed.end(OutcomeRef::success());
        }
        if let Some(parent) = parent {
            parent.remove_close_guard();
        }
    }

    /// A task that ends after `on_close`.
    pub fn closed(&self) -> TaskRef {
        let mut lifecycle = self.extra().lifecycle.lock();
        if lifecycle.has_closed {
            return TaskRef::ended(OutcomeRef::success());
        }
        lifecycle
            .closed
            .get_or_insert_with(|| Promise::needing(WaitEdge::Closing(self.erased().clone())).0)
            .task()
    }

    /// Each step hands `act` one job that `next` has found under the lock. There are as many as `count` says
    /// at the first step.
    fn steps<N, A>(
        &self,
        count: fn(&Locked) -> usize,
        mut next: N,
        act: A,
    ) -> impl Iterator<Item = ()> + Send + use<N, A>
    where
        N: FnMut(&mut Locked) -> Option<ErasedRef> + Send,
        A: Fn(ErasedRef) + Send,
    {
        let (this, mut left) = (self.clone(), None);
        std::iter::from_fn(move || {
            let mut locked = this.lock();
            let left = left.get_or_insert_with(|| count(&locked));
            *left = left.checked_sub(1)?;
            let job = next(&mut locked)?;
            locked.settle();
            act(job);
            Some(())
        })
    }

    fn cancelling_periodic(&self, cause: Cause) -> impl Iterator<Item = ()> + Send + use<> {
        let next = |locked: &mut Locked| locked.queue.rotate(run_queue::PERIODIC);
        self.steps(|locked| locked.queue.periodic(), next, move |periodic| periodic.cancel(cause))
    }

    fn cancelling_registered(&self, cause: Cause) -> impl Iterator<Item = ()> + Send + use<> {
        let next = |locked: &mut Locked| locked.queue.rotate(run_queue::REGISTERED);
        self.steps(|locked| locked.queue.registered(), next, move |job| job.cancel(cause))
    }

    /// Ending a job can queue a step of one that awaits it, which must not take the place of a job that was
    /// counted. So the steps are counted afterwards.
    fn evicting(&self, lists: Mask, cause: Cause) -> impl Iterator<Item = ()> + Send + use<> {
        self.evicting_in_one_pass(lists & !mask::STEPS, cause)
            .chain(self.evicting_in_one_pass(lists & mask::STEPS, cause))
    }

    fn evicting_in_one_pass(&self, lists: Mask, cause: Cause) -> impl Iterator<Item = ()> + Send + use<> {
        let next = move |locked: &mut Locked| {
            let is_over = match cause {
                Cause::Stall => !locked.gates.has(Gates::FAILING_STALLED),
                Cause::Offline => !locked.gates.has(Gates::OFFLINE),
                _ => false,
            };
            if is_over { None } else { locked.queue.evict_one(lists) }
        };
        self.steps(|locked| locked.queue.len(), next, move |job| job.reject(cause))
    }

    /// Ends the jobs that are queued in these lists.
    pub(super) fn evict(&self, lists: Mask, cause: Cause) {
        sweep(self.evicting(lists, cause));
    }

    /// Sends `cancel` to each job that has started and is in a list.
    pub fn cancel_started(&self, cause: Cause) {
        let steps = self.lock().queue.owners(mask::STEPS | mask::TRANSACTION);
        steps.iter().for_each(|job| job.cancel(cause));
        sweep(self.cancelling_registered(cause));
    }

    /// Ends the jobs that its phase calls for. A job that it misses, by moving meanwhile, looks at the phase.
    fn ending_jobs(&self) -> impl Iterator<Item = ()> + Send + use<> {
        let is_cancelling = self.is_in(Phase::Cancelling);
        let cause = if is_cancelling { Cause::Shutdown } else { Cause::Drain };
        let mut others = self.open_transactions(usize::MAX);
        others.extend(is_cancelling.then(|| self.driver.kept_objects()).into_iter().flatten());
        (self.cancelling_periodic(cause))
            .chain(others.into_iter().map(move |job| job.cancel(cause)))
            .chain(self.cancelling_registered(cause))
            .chain(self.evicting(if is_cancelling { mask::UNSTARTED | mask::STEPS } else { 0 }, cause))
    }

    /// For the jobs that a transaction has sheltered from a shutdown, once it has ended.
    pub fn end_jobs_again(&self) {
        if self.is_shutting_down() {
            sweep(self.ending_jobs());
        }
    }

    /// Gives the work of a scheduler that is closing one more attempt at each connection that it needs.
    fn hurry_connections(&self, is_owed: impl FnOnce() -> bool) {
        if let Some(connector) = self.connector() {
            connector.wind_down(self);
        }
        if self.has_connection && !self.is_in(Phase::Cancelling) && self.has_unstarted() && is_owed() {
            self.with_hosts().for_each(|host| host.connector().map_or((), |connector| connector.hurry(host)));
        }
    }

    /// `phase` is `Draining` or `Cancelling`. The whole tree stops taking work before any job is ended.
    /// `deadline` is that of the caller's wait, or `PAST` if it makes none.
    pub fn begin_shutdown(&self, phase: Phase, deadline: Instant) {
        let limit = if deadline == Instant::PAST { RealInstant::NEVER } else { deadline.as_real_timeout() };
        let mut changed = Vec::new();
        self.raise_phase(phase, &mut changed);
        sweep_by(
            limit,
            changed.into_iter().flat_map(|member| {
                let steps = member.ending_jobs();
                steps.chain(std::iter::once_with(move || {
                    member.lift_pauses();
                    member.hurry_connections(|| true);
                }))
            }),
        );
    }

    /// The guards keep a tree whole until all of it has been told.
    fn raise_phase(&self, phase: Phase, changed: &mut Vec<CloseGuard>) {
        let mut locked = self.lock();
        if locked.phase >= phase {
            return;
        }
        locked.set_phase(phase);
        let guard = CloseGuard::new(self);
        locked.settle();
        changed.push(guard);
        tree::children(self, usize::MAX).iter().for_each(|child| child.raise_phase(phase, changed));
    }

    pub fn shut_down(&self, phase: Phase, deadline: Instant) -> Result {
        let this = self.clone();
        context::with(|cx| {
            let real_deadline = deadline.as_real_timeout();
            if deadline != Instant::PAST {
                deadlock::check_shutdown(&this)?;
            }
            this.begin_shutdown(phase, deadline);
            let (closed, root) = (this.closed(), this.root());
            let must_pump = || {
                cx.is_outside_jobs()
                    && !closed.is_published()
                    && !deadline.has_passed()
                    && !root.is_in(Phase::Closed)
            };
            while must_pump() && root.driver.pump_if_own(root, deadline, Some(&closed))? {}
            // A thread that has pumped until the deadline waits no more, and so is in no cycle.
            let deadline =
                if cx.is_outside_jobs() && deadline.has_passed() { Instant::PAST } else { deadline };
            if !wait::for_task(&closed, deadline)? || !this.driver.join(real_deadline) {
                return Err(Error::new(Status::Unfinished, format!("\"{}\" has not closed yet", this.name)));
            }
            // After the last scheduler the host may fork, or end its main thread, at once.
            if threads::role() == Role::Host && cx.holds_nothing() && services::dismiss_if_idle() {
                threads::join_all(real_deadline.min(RealInstant::after(SWEEP_SLICE)));
            }
            Ok(())
        })
    }
}
