//! A job's waits, in which it holds no thread: for a time, a socket, a permit or a task.

use std::sync::OnceLock;

use super::finish::Place;
use super::state::{Awaited, Stage, State, Wait};
use super::step::Pause;
use super::{JobKind, JobRef, Runnable, periodic};
use crate::error::{Error, Result};
use crate::raw::{Signal, SpinGuard, WakeHint};
use crate::runtime::sockets::{Arming, Sockets, WAIT_AGAIN};
use crate::sched::context::Context;
use crate::sched::{Phase, PushReason, deadlock};
use crate::sync::limiter::Offer;
use crate::sys;
use crate::task::{Cause, OutcomeRef, TaskRef};
use crate::time::{Duration, Instant};

/// How a wait has ended.
pub(super) enum WaitEnd {
    /// With the value of the wake-up.
    Came(u64),
    TimedOut,
    /// By a stop.
    Cut,
    Failed(Error),
}

/// What `tl_job_awaited` gives after a wait that had no task, with no allocation.
fn task_for(end: &WaitEnd) -> TaskRef {
    static TASKS: [OnceLock<TaskRef>; 3] = [const { OnceLock::new() }; 3];
    let (index, outcome) = match end {
        WaitEnd::TimedOut => (0, Cause::Timeout.outcome(false)),
        WaitEnd::Cut => (1, Cause::Cut.outcome(false)),
        _ => (2, OutcomeRef::success()),
    };
    if cfg!(loom) {
        TaskRef::ended(outcome)
    } else {
        TASKS[index].get_or_init(|| TaskRef::ended(outcome)).clone()
    }
}

impl JobRef {
    fn sockets(&self) -> &Sockets {
        self.scheduler().reactor().map_or(Sockets::shared(), |reactor| &reactor.sockets)
    }

    fn arm_timer(&self, at: Instant, slack: u32) {
        self.scheduler().arm_wake_up(self.part(|job| &job.timer), at, Duration::from_nanos(slack.into()));
    }

    /// Returns false if the socket is always ready.
    fn watch_socket(&self, socket: isize, events: u8) -> Result<bool> {
        let node = self.part(|job| &job.wait_node);
        match self.scheduler().reactor() {
            Some(reactor) => reactor.add_socket(socket, events, node, Arming::Lazy),
            None => Sockets::add_to_shared(socket, events, node),
        }
    }

    /// Under the lock: links the job to what it waits for. Returns how the wait has ended, if it has already.
    #[inline]
    fn link(&self, awaited: &Awaited) -> Option<WaitEnd> {
        match *awaited {
            Awaited::Task(ref task) => {
                return (!task.watch(self.part(|job| &job.wait_node))).then_some(WaitEnd::Came(0));
            }
            Awaited::Time { at, slack } => self.arm_timer(at, slack),
            Awaited::Limiter { ref limiter, has_returned } => {
                limiter.join(
                    self.part(|job| &job.wait_node),
                    self.priority,
                    has_returned,
                    self.scheduler().bottleneck().serial,
                );
            }
            Awaited::Socket { socket, events, until: Instant::PAST } => {
                let looked = sys::is_ready(socket as isize, events);
                return Some(looked.map_or_else(WaitEnd::Failed, |is_ready| {
                    if is_ready { WaitEnd::Came(0) } else { WaitEnd::TimedOut }
                }));
            }
            Awaited::Socket { socket, events, until } => match self.watch_socket(socket as isize, events) {
                Ok(true) if until == Instant::NEVER => {}
                Ok(true) => self.arm_timer(until, 0),
                Ok(false) => return Some(WaitEnd::Came(0)),
                Err(error) => return Some(WaitEnd::Failed(error)),
            },
            Awaited::Nothing => return Some(WaitEnd::Came(0)),
        }
        None
    }

    /// Under the lock: undoes `link`. Returns false if the wake-up is on its way.
    pub(super) fn unlink(&self, awaited: &Awaited) -> bool {
        let is_unlinked = match awaited {
            Awaited::Task(task) => task.unwatch(&self.wait_node),
            Awaited::Limiter { limiter, .. } => limiter.withdraw(&self.wait_node),
            Awaited::Socket { socket, .. } => self.sockets().remove(*socket as isize, &self.wait_node),
            // A timer's wake-up that comes too late finds that the wait is over.
            Awaited::Time { .. } | Awaited::Nothing => true,
        };
        self.scheduler().disarm_wake_up(&self.timer);
        is_unlinked
    }

    /// Its wait node has been woken.
    #[inline]
    pub(super) fn on_wait_ended(self, signal: Signal) {
        let mut state = self.state.lock();
        if let Some((ownership, errand)) = state.arrive_on_helper() {
            drop(state);
            return Runnable::from_parts(self, ownership).run_errand(errand);
        }
        self.scheduler().disarm_wake_up(&self.timer);
        let (ownership, wait, awaited) = state.end_wait();
        drop(state);
        let reason = match (signal.hint, &awaited) {
            (WakeHint::RunNext, _) => PushReason::RunNext,
            (_, Awaited::Task(_)) => PushReason::Spawned,
            _ => PushReason::Due,
        };
        Runnable::from_parts(self, ownership).resume(wait, awaited, WaitEnd::Came(signal.value), reason);
    }

    /// Its timer has fired, perhaps for a wait that is over.
    pub(super) fn on_timer(self, due: Instant) {
        let mut state = self.state.lock();
        let end = match *state.awaited() {
            Awaited::Time { at, .. } if at == due => WaitEnd::Came(0),
            Awaited::Socket { until, .. } if until == due && self.unlink(state.awaited()) => {
                WaitEnd::TimedOut
            }
            _ => return,
        };
        self.scheduler().disarm_wake_up(&self.timer);
        let (ownership, wait, awaited) = state.end_wait();
        drop(state);
        Runnable::from_parts(self, ownership).resume(wait, awaited, end, PushReason::Due);
    }

    /// Ends a periodic job's wait for its next tick, if it is in that wait.
    pub(super) fn wake_if_between_ticks(&self) {
        let state = self.state.lock();
        if let (Stage::Waiting, Wait::Due, &Awaited::Time { at, .. }) =
            (state.stage(), state.wait_reason(), state.awaited())
        {
            drop(state);
            self.clone().on_timer(at);
        }
    }

    /// Under the lock, for a job that is waiting and has been asked to stop.
    pub(super) fn cut_wait(&self, mut state: SpinGuard<'_, State>, before_resuming: impl FnOnce()) {
        let ended =
            (state.can_cut_wait(self.is_exclusive) && self.unlink(state.awaited())).then(|| state.cut_wait());
        drop(state);
        let Some((ownership, wait, awaited)) = ended else { return before_resuming() };
        self.while_ending(before_resuming);
        let runnable = Runnable::from_parts(self.clone(), ownership);
        runnable.resume(wait, awaited, WaitEnd::Cut, PushReason::Spawned);
    }
}

impl Runnable {
    /// Gives up the thread after a step that asked for another.
    #[inline]
    pub(super) fn pause(mut self, pause: Pause, cx: &Context, hint: WakeHint) {
        let owned = self.owned();
        owned.flow = cx.flow.get();
        owned.step = owned.step.saturating_add(1);
        let reason = if hint == WakeHint::RunNext { PushReason::Yielded } else { PushReason::Spawned };
        if matches!(pause, Pause::Yield) { self.enqueue(reason) } else { self.pause_to_wait(pause, reason) }
    }

    #[inline(never)]
    fn pause_to_wait(self, mut pause: Pause, reason: PushReason) {
        if let Pause::Task(Wait::Await | Wait::AwaitSettled, task) = &mut pause {
            if (self.is_exclusive || self.is_inside) && !task.is_published() {
                if let Err(cycle) = deadlock::check_await(self.id(), task) {
                    *task = TaskRef::ended(self.failure_of(&cycle));
                }
            }
        }
        let (wait, awaited) = pause.into_wait().expect("a yield does not come here");
        self.wait(wait, awaited, reason);
    }

    /// `reason` is for a wait that is over at once.
    pub(super) fn wait(self, wait: Wait, awaited: Awaited, reason: PushReason) {
        self.ensure_registered();
        let limiter =
            if let Awaited::Limiter { limiter, .. } = &awaited { Some(limiter.clone()) } else { None };
        let (job, ownership) = self.into_parts();
        let mut state = job.state.lock();
        // A shutdown that swept the scheduler while the job was in no list, or not yet waiting, has missed it.
        let missed = match job.scheduler().phase() {
            Phase::Cancelling => Some(Cause::Shutdown),
            Phase::Draining if wait == Wait::Due => Some(Cause::Drain),
            _ => None,
        };
        if let Some(cause) = missed.filter(|_| !job.is_sheltered(&state)) {
            job.signal(&mut state, cause);
        }
        state.wait(ownership, wait, awaited);
        let is_stopped = job.stop_cause().is_some();
        let end = if is_stopped && state.can_cut_wait(job.is_exclusive) {
            Some(WaitEnd::Cut)
        } else {
            job.link(state.awaited())
        };
        let Some(end) = end else {
            drop(state);
            if is_stopped {
                job.run_token_callbacks();
                job.watch_for_stall();
            } else if matches!(wait, Wait::Follow(_)) && job.scheduler().is_in(Phase::Draining) {
                // The drain's sweep may be over.
                job.cancel(Cause::Drain);
            }
            return limiter.map_or((), |limiter| limiter.make_offers());
        };
        let (ownership, wait, awaited) =
            if matches!(end, WaitEnd::Cut) { state.cut_wait() } else { state.end_wait() };
        drop(state);
        Runnable::from_parts(job, ownership).resume(wait, awaited, end, reason);
    }

    #[inline]
    fn resume(mut self, wait: Wait, awaited: Awaited, end: WaitEnd, reason: PushReason) {
        let is_first_step = matches!(wait, Wait::Follow(_) | Wait::Due);
        // Once it has started, an exclusive job gets another step however a wait ends, to roll back in.
        let goes_on = self.is_exclusive && !is_first_step;
        let task = match (awaited, end) {
            (_, WaitEnd::Cut) if !goes_on => {
                let outcome = self.stop_cause().unwrap_or(Cause::GaveUp).outcome(!is_first_step);
                return self.conclude(outcome, Place::Away);
            }
            (_, WaitEnd::Failed(error)) if !goes_on => {
                let failure = self.failure_of(&error);
                return self.conclude(failure, Place::Away);
            }
            (_, WaitEnd::Failed(error)) => Some(TaskRef::ended(self.failure_of(&error))),
            (awaited @ Awaited::Socket { .. }, WaitEnd::Came(WAIT_AGAIN)) => {
                return self.wait(wait, awaited, reason);
            }
            (Awaited::Task(task), _) => return self.resume_after_task(wait, task, reason),
            (Awaited::Limiter { limiter, .. }, WaitEnd::Came(offer)) => {
                self.owned().rare().entering = Some((limiter, Offer(offer)));
                None
            }
            (Awaited::Time { .. }, _) if wait == Wait::Due && matches!(self.kind, JobKind::Periodic(_)) => {
                return periodic::on_due(self);
            }
            (Awaited::Time { .. }, WaitEnd::Came(_)) => None,
            (_, end) => Some(task_for(&end)),
        };
        if task.is_some() {
            self.owned().awaited = task;
        }
        self.enqueue(reason);
    }

    #[inline]
    fn resume_after_task(mut self, wait: Wait, task: TaskRef, reason: PushReason) {
        let outcome = task.outcome().expect("a published task has an outcome");
        let passed_on =
            |has_started| task.outcome_ref().expect("it has an outcome").with_started(has_started);
        let end = match wait {
            Wait::Follow(when) if when.matches(outcome.status()) => None,
            Wait::Follow(_) if outcome.is_ok() => Some(Cause::Unmatched.outcome(false)),
            Wait::Follow(_) => Some(passed_on(false)),
            Wait::Deferred => Some(self.owned().decided.take().unwrap_or_else(|| {
                // Cancelling a job's own promise is how it gives up.
                let stop = (outcome.is_caused_by(Cause::Promise) && self.should_stop())
                    .then(|| self.stop_cause())
                    .flatten();
                stop.map_or_else(|| passed_on(true), |cause| cause.outcome(true))
            })),
            Wait::Await if !outcome.is_ok() && !self.is_exclusive => Some(passed_on(true)),
            _ => None,
        };
        if let Some(outcome) = end {
            drop(task);
            return self.conclude(outcome, Place::Away);
        }
        outcome.observe();
        let owned = self.owned();
        owned.awaited = Some(task).filter(|_| wait != Wait::WrapUp);
        match owned.rare.as_mut().and_then(|rare| rare.delay.take()) {
            Some(delay) => {
                self.wait(Wait::Due, Awaited::Time { at: Instant::after(delay), slack: 0 }, reason)
            }
            None => self.enqueue(reason),
        }
    }
}
