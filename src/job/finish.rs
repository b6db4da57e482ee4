//! The end of a round, and of a job: giving up what it holds, counting it, and calling `done`.

use super::runnable::Owned;
use super::state::Errand;
use super::{JobKind, JobRef, Runnable, connection, foreach, periodic};
use crate::error::Status;
use crate::raw::WakeHint;
use crate::runtime::helpers;
use crate::sched::context::{self, Context, Held};
use crate::sched::thread_stats::ThreadStats;
use crate::sched::{meter, wait};
use crate::sync::limiter::Holder;
use crate::task::{Cause, Outcome, OutcomeRef};

/// Where a job is when a round ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// In its own turn.
    Scheduler(WakeHint),
    Helper,
    /// Inside some call that must not run host code. The job is registered.
    Away,
}

impl Place {
    #[inline]
    fn hint(self) -> WakeHint {
        if let Self::Scheduler(hint) = self { hint } else { WakeHint::None }
    }
}

impl JobRef {
    /// For the job's owner, when `run` may reach host code: a token's callback, or work on a scheduler that runs
    /// it inside the call. Deadlock detection then knows that the job cannot end until `run` returns.
    #[inline]
    pub(super) fn while_ending<R>(&self, run: impl FnOnce() -> R) -> R {
        let task = if let JobKind::Slot(whole) = &self.kind { whole.id() } else { self.id() };
        context::with(|cx| cx.held.push(Held::Ending(task), run))
    }

    /// From here on no stop marks the round's token. Returns whether any token's callbacks are not over.
    fn retire_token(&self, owned: &mut Owned) -> bool {
        let Some(rare) = &mut owned.rare else { return false };
        if let Some(token) = self.state.lock().token.take() {
            rare.old_tokens[1] = Some(token);
        }
        rare.old_tokens.iter().flatten().any(|token| token.is_firing())
    }

    /// Gives up all that the round holds.
    #[inline(always)]
    pub(super) fn release_round(&self, owned: &mut Owned, has_succeeded: bool) {
        self.release_item(owned);
        if self.is_exclusive || self.scheduler().has_connection {
            self.release_scheduler(has_succeeded);
        }
    }

    /// `release_round`, for a caller that may not be in the job's turn.
    #[inline(never)]
    pub(super) fn release_round_anywhere(&self, owned: &mut Owned, has_succeeded: bool) {
        self.while_ending(|| self.release_round(owned, has_succeeded));
    }

    /// Gives up the round's tokens, permits and id. It waits for the tokens' callbacks, none of which may run
    /// after it. A slot keeps the rest from one item to the next.
    #[inline(always)]
    pub(super) fn release_item(&self, owned: &mut Owned) {
        owned.awaited = None;
        if std::mem::take(&mut owned.holds_resources) {
            self.release_resources(owned);
        }
        if self.has_id() {
            self.forget_id();
        }
    }

    #[inline(never)]
    fn release_resources(&self, owned: &mut Owned) {
        self.retire_token(owned);
        if let Some(rare) = &mut owned.rare {
            for token in rare.old_tokens.iter_mut().filter_map(Option::take) {
                // A rollback's token has a timer, which must not fire it later.
                let _ = token.is_timed().then(|| token.cancel_after(crate::time::Duration::FOREVER));
                if token.is_fired() {
                    token.run_callbacks();
                }
                // A callback that waits for this job is left to do so.
                while token.running_callback().is_some_and(|callback| wait::for_callback(callback).is_ok()) {}
            }
            if let Some((limiter, offer)) = rare.entering.take() {
                limiter.decline(offer);
            }
        }
        let next_permit = || self.state.lock().rare.as_mut()?.permits.pop();
        while let Some(permit) = next_permit() {
            permit.leave(Holder::Job).expect("a job's permit is counted");
        }
    }

    /// Gives up the round's use of its connection, and ends its transaction.
    #[inline(never)]
    fn release_scheduler(&self, has_succeeded: bool) {
        let mut state = self.state.lock();
        let rare = state.rare();
        let (uses_connection, transaction) =
            (std::mem::take(&mut rare.uses_connection), rare.transaction.clone());
        rare.is_rolling_back = false;
        drop(state);
        if uses_connection {
            connection::stop_using(self.scheduler(), has_succeeded);
        }
        if let Some(transaction) = transaction {
            self.close_transaction(&transaction);
        }
    }

    /// Ends a round that another may follow. With `keeps_running`, that one begins without leaving the thread.
    pub(super) fn next_round(&self, owned: &mut Owned, keeps_running: bool) {
        owned.step = 0;
        let mut state = self.state.lock();
        let was_stalled = state.next_round(keeps_running);
        self.set_stop(&state, state.over());
        drop(state);
        if self.entry.deadline.is_linked() {
            self.scheduler().lock().clear_deadline(&self.entry.deadline);
        }
        if was_stalled {
            self.scheduler().end_job_stall(self.id());
        }
    }

    /// Counts how a round ended.
    pub(super) fn count(&self, outcome: &Outcome) {
        let scheduler = self.scheduler();
        context::with(|cx| match outcome.status() {
            Status::Ok if cx.is_home(scheduler) => cx.stats().completed.add(1),
            Status::Ok => scheduler.count_completed_elsewhere(),
            Status::Failed => {
                scheduler.note_failure(&self.name, outcome);
                meter::count(&scheduler.counters().failed, 1);
            }
            _ if self.stop_cause() == Some(Cause::Retracted) => {
                meter::count(&scheduler.counters().rejected, 1)
            }
            _ => meter::count(&scheduler.counters().cancelled, 1),
        })
    }

    /// After this nothing but its handle reaches the job.
    #[inline(always)]
    fn mark_ended(&self) {
        let was_stalled = self.state.lock_inline().end();
        if was_stalled {
            self.scheduler().end_job_stall(self.id());
        }
        if let Some(link) = &self.token {
            link.detach();
        }
    }

    /// Lets the scheduler close.
    #[inline(always)]
    fn leave_scheduler(&self) {
        if self.entry.node.is_linked() || self.entry.deadline.is_linked() || self.key.is_some() {
            self.scheduler().forget(&self.entry, self.key);
        }
    }
}

impl Runnable {
    /// `conclude`, for a round whose step has just returned.
    #[inline(always)]
    pub(super) fn conclude_in_turn(
        mut self,
        outcome: OutcomeRef,
        hint: WakeHint,
        cx: &Context,
        stats: &ThreadStats,
    ) {
        if !matches!(self.kind, JobKind::Once) || !outcome.is_ok() {
            return self.conclude(outcome, Place::Scheduler(hint));
        }
        let (job, owned) = self.split();
        job.release_round(owned, true);
        cx.count_completed(job.scheduler(), stats);
        self.finish_on(cx, outcome, Place::Scheduler(hint));
    }

    /// Ends the round.
    pub(super) fn conclude(mut self, outcome: OutcomeRef, place: Place) {
        if place == Place::Away {
            self.ensure_registered();
            let (job, owned) = self.split();
            if job.retire_token(owned) {
                return self.go_to_helper(Errand::Conclude, Some(outcome));
            }
        }
        match self.kind {
            JobKind::Once | JobKind::Post(..) | JobKind::Foreach(_) => {
                let (job, owned) = self.split();
                job.release_round_anywhere(owned, outcome.is_ok());
                job.count(&outcome);
                self.finish(outcome, place);
            }
            JobKind::Periodic(_) => periodic::end_tick(self, outcome, place),
            JobKind::Slot(_) => foreach::end_slot_round(self, outcome),
            JobKind::Connect | JobKind::Disconnect(_) => connection::end_job(self, outcome, place),
        }
    }

    /// `outcome` is kept in `Owned::decided` meanwhile.
    pub(super) fn go_to_helper(mut self, errand: Errand, outcome: Option<OutcomeRef>) {
        self.owned().decided = outcome;
        let (job, ownership) = self.into_parts();
        job.state.lock().leave_on_errand(ownership, errand);
        let node = job.part(|job| &job.wait_node);
        // A wait for a token's callbacks must not stand behind other jobs' `done`.
        if errand == Errand::Conclude {
            helpers::wake(node)
        } else {
            helpers::wake_through(job.scheduler().mailbox(), node)
        }
    }

    pub(super) fn run_errand(mut self, errand: Errand) {
        match (errand, self.owned().decided.take()) {
            (Errand::Conclude, Some(outcome)) => self.conclude(outcome, Place::Helper),
            (Errand::ReportTick, Some(outcome)) => periodic::report_tick(self, outcome, Place::Helper),
            _ => context::with(|cx| self.publish(cx, true, Place::Helper)),
        }
    }

    /// Ends the job's task. Its last round has been released.
    #[inline(never)]
    pub(super) fn finish(self, outcome: OutcomeRef, place: Place) {
        context::with(|cx| self.finish_on(cx, outcome, place));
    }

    #[inline(always)]
    fn finish_on(mut self, cx: &Context, outcome: OutcomeRef, place: Place) {
        self.mark_ended();
        self.cell.settle(outcome);
        let has_done = self.has_done() && self.stop_cause() != Some(Cause::Retracted);
        let (job, owned) = self.split();
        let delivery = owned.rare.as_mut().and_then(|rare| rare.delivery.take());
        let calls_done = match delivery {
            Some(delivery) if has_done => !job.while_ending(|| delivery.send_for(job, owned.flow)),
            _ => has_done,
        };
        if calls_done && place == Place::Away {
            self.call_done_later(cx);
        } else {
            self.publish(cx, calls_done, place);
        }
    }

    /// An async body most often ends its job in one of the job's own resumptions. Its `done` then follows
    /// that step on the same thread, which saves waking a helper for each job.
    #[inline(never)]
    fn call_done_later(self, cx: &Context) {
        let Some(step) = self.running_resumption(cx) else {
            return self.go_to_helper(Errand::CallDone, None);
        };
        let (job, ownership) = self.into_parts();
        job.state.lock().leave_on_errand(ownership, Errand::CallDone);
        assert!(step.cell.watch(job.into_part(|job| &job.wait_node)), "a step that is running has not ended");
    }

    #[inline(always)]
    fn publish(mut self, cx: &Context, calls_done: bool, place: Place) {
        let flow = self.owned().flow;
        if let Some(outcome) = calls_done.then(|| self.cell.outcome()).flatten() {
            let outer_flow = cx.flow.replace(flow);
            cx.held.push(Held::Done(self.id()), || self.call_done(outcome.observe()));
            cx.flow.set(outer_flow);
        }
        self.cell.publish(place.hint());
        self.leave_scheduler();
    }

    /// Ends a slot, which has no task that anyone watches.
    pub(super) fn finish_silently(mut self) {
        let (job, owned) = self.split();
        job.release_round_anywhere(owned, false);
        self.mark_ended();
        self.leave_scheduler();
    }
}
