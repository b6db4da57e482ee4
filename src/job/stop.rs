//! Asking a job to stop: by a token, a timeout, a shutdown, a stall, a broken connection or a newer job.

use super::finish::Place;
use super::state::{Awaited, Deadlines, Stage, State, Wait};
use super::{JobKind, JobRef, Runnable};
use crate::runtime::threads::{self, Role};
use crate::runtime::timers;
use crate::sched::{Locked, Phase};
use crate::sync::TokenRef;
use crate::sys::sync::{Acquire, Release};
use crate::task::{Cause, OutcomeRef};
use crate::time::{Duration, Instant};

impl JobRef {
    #[inline(always)]
    pub(super) fn stop_cause(&self) -> Option<Cause> {
        // Acquire pairs with `set_stop`.
        Cause::decode(self.stop.load(Acquire))
    }

    pub(super) fn set_stop(&self, _locked: &State, cause: Option<Cause>) {
        // Release pairs with `stop_cause`.
        self.stop.store(Cause::encode(cause), Release);
    }

    /// The stop that ends the round without another call of the function, if one has come.
    #[inline(always)]
    pub(super) fn interruption(&self, state: &State) -> Option<Cause> {
        self.stop_cause().filter(|_| state.is_interruptible(self.is_exclusive))
    }

    /// Records the request, and marks the job's token. Whoever holds that next runs its callbacks.
    pub(super) fn signal(&self, state: &mut State, cause: Cause) {
        let is_first = self.stop_cause().is_none();
        state.note_stop(cause, is_first, self.scheduler().stall_after);
        if is_first {
            // In this order, so that a callback sees the stop, and `should_stop` waits for the mark.
            self.set_stop(state, Some(cause));
            if let Some(token) = &state.token {
                token.mark();
            }
        }
    }

    /// A token's watchers are woken one by one, and a running job need not be registered, so neither a
    /// token's nor a shutdown's request is waited for.
    #[inline(always)]
    fn unannounced_cause(&self) -> Option<Cause> {
        if self.token.as_ref().is_some_and(|link| link.token.is_fired()) {
            return Some(Cause::Token);
        }
        self.scheduler().is_in(Phase::Cancelling).then_some(Cause::Shutdown)
    }

    fn applies(&self, state: &State, cause: Cause) -> bool {
        cause != Cause::Shutdown || !self.is_sheltered(state)
    }

    /// For a job that has not ended.
    #[inline]
    pub(super) fn should_stop(&self) -> bool {
        let Some(cause) = self.stop_cause().or_else(|| self.unannounced_cause()) else { return false };
        let mut state = self.state.lock();
        if self.applies(&state, cause) {
            self.signal(&mut state, cause);
        }
        self.stop_cause().is_some()
    }

    #[inline(always)]
    pub(super) fn reason_not_to_start(&self, state: &State) -> Option<Cause> {
        match self.unannounced_cause() {
            Some(cause) if self.applies(state, cause) => Some(cause),
            _ => state.deadlines.start_by.has_unexpectedly_passed().then_some(Cause::Timeout),
        }
    }

    /// Starts a round's `timeout` now, for a job that is running.
    pub(super) fn start_timeout(&self, timeout: Duration) {
        let mut locked = self.scheduler().lock();
        let mut state = self.state.lock();
        if self.stop_cause().is_none() {
            state.deadlines = Deadlines::after(Instant::now(), None, Some(timeout));
            locked.set_deadline(self.part(|job| &job.entry.deadline), state.deadlines.finish_by);
        }
    }

    pub(super) fn ask_to_stop(&self, cause: Cause) {
        self.stop_if(cause, |_| true);
    }

    /// Returns whether `is_wanted` agreed, under the lock.
    pub(super) fn stop_if(&self, cause: Cause, is_wanted: impl FnOnce(&State) -> bool) -> bool {
        let mut locked = self.scheduler().lock();
        let mut state = self.state.lock();
        if state.stage() == Stage::Ended || self.kind.is_unstoppable() || !is_wanted(&state) {
            return false;
        }
        let is_first = self.stop_cause().is_none();
        self.signal(&mut state, cause);
        let token = state.token.as_deref().cloned();
        let late_report = match &self.kind {
            JobKind::Periodic(periodic)
                if is_first && cause == Cause::Timeout && !state.is_interruptible(self.is_exclusive) =>
            {
                periodic.note_overrun().then_some(periodic)
            }
            _ => None,
        };
        let tell_others = || {
            late_report.map(super::periodic::report_overrun);
            self.run_callbacks_of(token);
        };
        self.arm_stall_deadline(&mut locked, &state);
        // A cancelling shutdown ends a queued job even between two steps.
        let is_evicted = cause == Cause::Shutdown && self.may_be_evicted(&state);
        if state.stage() == Stage::Queued && (is_evicted || state.is_interruptible(self.is_exclusive)) {
            let ownership = state.leave_queue(locked.register(self.part(|job| &job.entry.node)));
            let outcome = self.stop_cause().unwrap_or(cause).outcome(state.has_started());
            drop(state);
            self.while_ending(|| {
                locked.settle();
                tell_others();
            });
            Runnable::from_parts(self.clone(), ownership).conclude(outcome, Place::Away);
            return true;
        }
        drop(locked);
        if state.stage() == Stage::Waiting {
            self.cut_wait(state, tell_others);
        } else {
            drop(state);
            tell_others();
        }
        true
    }

    fn may_be_evicted(&self, state: &State) -> bool {
        !self.is_exclusive && state.wait_reason() != Wait::WrapUp
    }

    /// The sender has taken the job's entry out of the queue, and has registered the job.
    pub(super) fn reject(&self, cause: Cause) {
        let mut state = self.state.lock();
        let Some(ownership) = state.take_entry() else { return };
        self.signal(&mut state, cause);
        let outcome = self.stop_cause().unwrap_or(cause).outcome(state.has_started());
        drop(state);
        self.while_ending(|| self.run_token_callbacks());
        Runnable::from_parts(self.clone(), ownership).conclude(outcome, Place::Away);
    }

    pub(super) fn run_token_callbacks(&self) {
        let token = self.state.lock().token.as_deref().cloned();
        self.run_callbacks_of(token);
    }

    fn run_callbacks_of(&self, token: Option<TokenRef>) {
        let Some(token) = token.filter(TokenRef::is_firing) else { return };
        // Only a token and `tl_task_cancel` promise callbacks inside the call, and a shutdown has always run
        // them there. Any other stop comes from a call that must return at once, or from another device's job.
        let is_awaited = matches!(
            self.stop_cause(),
            Some(Cause::Token | Cause::Request | Cause::Shutdown | Cause::GaveUp)
        );
        if is_awaited && threads::role() != Role::Dispatcher {
            token.run_callbacks()
        } else {
            token.run_callbacks_on_helper()
        }
    }

    /// A job that has been asked to stop, and may go on without holding a thread, is a stall in the end.
    fn arm_stall_deadline(&self, locked: &mut Locked, state: &State) {
        let waits_on = state.stage() == Stage::Waiting && !state.can_cut_wait(self.is_exclusive);
        let may_stall = state.has_started() && self.stop_cause().is_some() && (self.is_exclusive || waits_on);
        if may_stall && !state.is_stalled() && state.deadlines.finish_by != Instant::NEVER {
            locked.set_deadline(self.part(|job| &job.entry.deadline), state.deadlines.finish_by);
        }
    }

    pub(super) fn watch_for_stall(&self) {
        let mut locked = self.scheduler().lock();
        let state = self.state.lock();
        if state.stage() != Stage::Ended {
            self.arm_stall_deadline(&mut locked, &state);
        }
    }

    /// Acts on whichever deadline has passed. The call may be early, or left over from an earlier round.
    pub(super) fn expire(&self) {
        let deadline = |state: &State| {
            if state.has_started() { state.deadlines.finish_by } else { state.deadlines.start_by }
        };
        if self.stop_if(Cause::Timeout, |state| self.stop_cause().is_none() && deadline(state).has_passed()) {
            return;
        }
        let scheduler = self.scheduler();
        let mut locked = scheduler.lock();
        let mut state = self.state.lock();
        let is_stopped = self.stop_cause().is_some();
        if state.stage() == Stage::Ended
            || deadline(&state) == Instant::NEVER
            || (is_stopped && !state.has_started())
        {
            return;
        }
        let due = if is_stopped {
            deadline(&state).max(timers::thawed_at() + scheduler.stall_after)
        } else {
            deadline(&state)
        };
        if !is_stopped || !due.has_passed() {
            return locked.set_deadline(self.part(|job| &job.entry.deadline), due);
        }
        drop(locked);
        // A step that holds its thread this long is a stall already.
        let is_known = state.is_stalled() || (state.stage() == Stage::Running && scheduler.is_stalled());
        if is_known || !(self.is_exclusive || state.stage() == Stage::Waiting) {
            return;
        }
        state.note_stalled();
        drop(state);
        let stopped_at = Instant::from_nanos(due.as_nanos() - scheduler.stall_after.as_nanos());
        scheduler.begin_job_stall(self.id(), self.name, stopped_at);
        if !self.state.lock().is_stalled() {
            // Its round has ended meanwhile.
            scheduler.end_job_stall(self.id());
        }
    }

    /// A request from the host, a shutdown or a connection, some of which apply only to some jobs.
    pub(super) fn cancel(&self, cause: Cause) {
        // Such a continuation is not yet due, whereas one that follows a job is part of the work to be drained.
        let follows_outside_event = cause == Cause::Drain
            && {
                let awaited = self.state.lock().awaited().clone();
                matches!(awaited, Awaited::Task(task) if task.outcome().is_none() && !task.erased().describe().is_work)
            };
        let is_periodic = matches!(self.kind, JobKind::Periodic(_));
        self.stop_if(cause, |state| match cause {
            Cause::Drain | Cause::Shutdown if self.is_sheltered(state) => false,
            Cause::Drain if matches!(state.wait_reason(), Wait::Follow(_)) => follows_outside_event,
            Cause::Drain => is_periodic || state.wait_reason() == Wait::Due,
            Cause::Released => is_periodic,
            Cause::Disconnected => state.rare.as_ref().is_some_and(|rare| rare.uses_connection),
            _ => true,
        });
    }

    /// For a caller whose timeout has passed: how the job has ended, or is certain to, without running again.
    pub(super) fn certain_end(&self) -> Option<OutcomeRef> {
        let state = self.state.lock();
        self.cell
            .outcome_ref()
            .or_else(|| self.interruption(&state).map(|cause| cause.outcome(state.has_started())))
    }

    /// Takes back a job that has not started, as if it had been refused.
    pub(super) fn retract(&self) -> bool {
        self.stop_if(Cause::Retracted, |state| {
            !state.has_started()
                && matches!(state.stage(), Stage::Queued | Stage::Waiting)
                && self.stop_cause().is_none()
        })
    }
}
