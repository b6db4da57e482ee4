//! A job's way into its scheduler's queue, and out of it into a step.

use super::finish::Place;
use super::state::{Awaited, Deadlines, Stage, State, Wait};
use super::step::StepEnd;
use super::{Job, JobKind, JobRef, Runnable, Step, connection, foreach};
use crate::raw::mem::recycle::LINE;
use crate::raw::{ErasedRef, Id, Ran, WakeHint, Work};
use crate::runtime::simulation;
use crate::sched::context::{self, Context, Held};
use crate::sched::thread_stats::Doing;
use crate::sched::{Class, Gates, Kind, Locked, Phase, Placement, PushReason, trace};
use crate::sync::Priority;
use crate::task::{Cause, Task};
use crate::time::clock;

/// The job whose step this thread is running.
pub(super) fn with_current<R>(read: impl FnOnce(&JobRef) -> R) -> Option<R> {
    context::with(|cx| cx.job.with(|job| job?.downcast_ref::<Task<Job>>().map(read)))
}

pub fn current_priority() -> Priority {
    with_current(|job| job.priority).unwrap_or_default()
}

impl JobRef {
    #[inline]
    pub(super) fn placement(&self, class: Class, has_started: bool) -> Placement {
        let is_unstarted = matches!(class, Class::Unstarted | Class::Tick);
        let opens = if self.is_exclusive && !has_started { Placement::OPENS_TRANSACTION } else { 0 };
        let drops = if self.drops_oldest && is_unstarted { Placement::DROPS_OLDEST } else { 0 };
        Placement {
            class,
            priority: self.priority,
            flags: opens | drops,
            bytes: usize::from(self.lines) * LINE,
            key: self.key.filter(|_| is_unstarted),
        }
    }

    /// Outside any transaction.
    #[inline]
    fn class(&self, state: &State) -> Class {
        let scheduler = self.scheduler();
        match self.kind {
            // A lane can close under a paused parent.
            JobKind::Disconnect(_) if scheduler.is_closing() => {
                Class::OwnTransaction { depth: scheduler.depth }
            }
            JobKind::Post(..) | JobKind::Connect | JobKind::Disconnect(_) => Class::Unstoppable,
            _ if state.wait_reason() == Wait::WrapUp => Class::Unstoppable,
            _ if state.has_started() => Class::Step,
            JobKind::Periodic(_) if scheduler.kind == Kind::Pool => Class::Tick,
            _ => Class::Unstarted,
        }
    }

    /// From now until its end or its next queueing, a shutdown finds the job. For its owner.
    pub(super) fn ensure_registered(&self) {
        if !self.entry.node.is_linked() {
            self.scheduler().lock().register(self.part(|job| &job.entry.node));
        }
    }

    /// Takes a queue entry that a runner has popped, or that was handed over with the same effect.
    #[inline(always)]
    pub(super) fn run_entry(self, may_hand_over: bool) -> Ran {
        let mut state = self.state.lock_inline();
        let Some(ownership) = state.take_entry() else {
            drop(state);
            self.return_unused_permit(self.is_exclusive);
            return Ran::Nothing;
        };
        let may_start = self.start_if_plain(&mut state);
        drop(state);
        Runnable::from_parts(self, ownership).run_dequeued(may_start, may_hand_over)
    }

    /// Begins the step of a job that has just left the queue, unless something must come first.
    #[inline(always)]
    fn start_if_plain(&self, state: &mut State) -> bool {
        let is_plain = state.rare.is_none() && state.token.is_none() && state.wait_reason() != Wait::Enter;
        let may_start = is_plain && (state.has_started() || self.reason_not_to_start(state).is_none());
        if may_start {
            state.start_step();
        }
        may_start
    }

    fn return_unused_permit(&self, has_permit: bool) {
        if has_permit {
            self.scheduler().end_transaction(None);
        }
    }

    /// For a worker of `pool` that would otherwise wait for the job, wherever its entry is.
    pub(super) fn run_for_waiter(&self, pool: Id) -> bool {
        let scheduler = self.scheduler();
        if scheduler.id() != pool || !matches!(self.kind, JobKind::Once) || scheduler.gates() != Gates::OPEN {
            return false;
        }
        if let Some(entry) =
            context::with(|cx| cx.take_if_recent(self.id())).and_then(ErasedRef::downcast::<Task<Job>>)
        {
            return entry.run_entry(false) == Ran::Step;
        }
        self.run_from_anywhere()
    }

    #[inline(never)]
    fn run_from_anywhere(&self) -> bool {
        let scheduler = self.scheduler();
        let mut locked = scheduler.lock();
        let mut state = self.state.lock();
        if state.stage() != Stage::Queued {
            return false;
        }
        let ownership = state.leave_queue(locked.unlink(&self.entry.node));
        let may_start = self.start_if_plain(&mut state);
        drop(state);
        locked.settle();
        Runnable::from_parts(self.clone(), ownership).run_dequeued(may_start, false) == Ran::Step
    }

    /// Uses up a queue entry, and queues the job afresh in the shared queue.
    pub(super) fn requeue(&self) {
        let ownership = self.state.lock().take_entry();
        if let Some(ownership) = ownership {
            Runnable::from_parts(self.clone(), ownership).enqueue(PushReason::Shared);
        }
    }
}

impl Runnable {
    /// Queues a job that has been accepted, unless it has been stopped meanwhile.
    #[inline(never)]
    pub(super) fn enqueue(mut self, reason: PushReason) {
        if self.scheduler().kind == Kind::Pool {
            let Some(back) = context::with(|cx| self.enqueue_locally(cx, reason, false)) else { return };
            self = back;
        }
        self.enqueue_shared(reason, None);
    }

    /// With `deadlines`, this also starts the round's timeouts.
    #[inline(never)]
    pub(super) fn enqueue_shared(mut self, reason: PushReason, deadlines: Option<Deadlines>) {
        let scheduler = self.scheduler().clone();
        scheduler.look_for_recovery_if_failing();
        let mut locked = scheduler.lock();
        if deadlines.is_some() {
            locked.prefetch();
        }
        if let Some(deadlines) = deadlines.filter(|&deadlines| deadlines != Deadlines::NONE) {
            locked.set_deadline(self.share().into_part(|job| &job.entry.deadline), deadlines.start_by);
        }
        self.enqueue_locked(locked, reason, deadlines);
    }

    /// On one of a pool's workers: keeps the job without the shared queue, or gives it back.
    #[inline(always)]
    pub(super) fn enqueue_locally(self, cx: &Context, reason: PushReason, is_new: bool) -> Option<Self> {
        if !self.scheduler().may_keep_locally(cx, self.priority, is_new) {
            return Some(self);
        }
        let (job, ownership) = self.into_parts();
        let mut state = job.state.lock_inline();
        if job.interruption(&state).is_some() {
            drop(state);
            return Some(Self::from_parts(job, ownership));
        }
        state.queue(ownership);
        drop(state);
        trace::job_submitted(job.scheduler(), job.id());
        let back = cx.keep_locally(Work::object(job.erase()), reason)?;
        Self::take_back(back)
    }

    /// Returns `None` if a stop has taken the job meanwhile.
    #[cold]
    pub(super) fn take_back(entry: Work) -> Option<Self> {
        let job = entry
            .unpack()
            .ok()
            .and_then(ErasedRef::downcast::<Task<Job>>)
            .expect("it is the job that was offered");
        let ownership = job.state.lock().take_entry()?;
        Some(Self::from_parts(job, ownership))
    }

    pub(super) fn enqueue_locked(
        self,
        mut locked: Locked<'_>,
        reason: PushReason,
        deadlines: Option<Deadlines>,
    ) {
        let (job, ownership) = self.into_parts();
        let mut state = job.state.lock();
        if let Some(deadlines) = deadlines {
            state.deadlines = deadlines;
        }
        let inside = state.rare.as_ref().and_then(|rare| rare.inside.as_ref()?.class_on(job.scheduler()));
        state.is_queued_inside = inside.is_some();
        let class = inside.unwrap_or_else(|| job.class(&state));
        if !state.has_started() && inside.is_none() {
            let failing = locked.gates().cause_of_failing().filter(|_| class != Class::Unstoppable);
            if let Some(cause) = failing.or((locked.phase() == Phase::Cancelling).then_some(Cause::Shutdown))
            {
                job.signal(&mut state, cause);
            }
        }
        let (interruption, has_started) = (job.interruption(&state), state.has_started());
        if let Some(cause) = interruption {
            drop(state);
            locked.register(job.part(|job| &job.entry.node));
            locked.settle();
            return Self::from_parts(job, ownership).conclude(cause.outcome(has_started), Place::Away);
        }
        // Every stop takes the scheduler's lock first, so none can come before the push.
        state.queue(ownership);
        drop(state);
        let mut placement = job.placement(class, has_started);
        placement.flags |= if reason == PushReason::PutBack { Placement::GOES_FIRST } else { 0 };
        locked.push(job.into_part(|job| &job.entry.node), &placement);
    }

    /// With `may_hand_over`, the thread will next look for work itself.
    #[inline(never)]
    fn run_dequeued(self, has_begun: bool, may_hand_over: bool) -> Ran {
        let Some(runnable) = (if has_begun { Some(self) } else { self.claim_with_care() }) else {
            return Ran::Nothing;
        };
        context::with(
            #[inline(always)]
            |cx| runnable.execute(cx, may_hand_over),
        );
        Ran::Step
    }

    /// Does what must come between a job's dequeue and its step. Returns `None` if the step must not run now.
    #[inline(never)]
    fn claim_with_care(mut self) -> Option<Self> {
        let (job, owned) = self.split();
        let mut state = job.state.lock();
        let (is_first_step, scheduler) = (!state.has_started(), job.scheduler());
        let opens_transaction = job.is_exclusive && is_first_step;
        let is_inside = state
            .rare
            .as_ref()
            .is_some_and(|rare| rare.inside.as_ref().is_some_and(|own| own.class_on(scheduler).is_some()));
        if let Some(cause) = is_first_step.then(|| job.reason_not_to_start(&state)).flatten() {
            job.signal(&mut state, cause);
        }
        let needs_connection =
            is_first_step && scheduler.has_connection && !is_inside && !matches!(job.kind, JobKind::Connect);
        let is_interrupted = job.interruption(&state).is_some();
        // Its transaction has ended, or its connection has broken, since it was queued.
        let is_early = (state.is_queued_inside && !is_inside)
            || (needs_connection && !is_interrupted && !connection::try_use(scheduler));
        if is_interrupted || is_early {
            drop(state);
            if needs_connection && !is_interrupted {
                connection::close_gate(scheduler);
            }
            let job = job.clone();
            // This ends a job that is interrupted.
            self.enqueue_shared(PushReason::PutBack, None);
            job.return_unused_permit(opens_transaction);
            return None;
        }
        if state.wait_reason() == Wait::Enter && owned.rare().entering.is_some() {
            drop(state);
            return self.confirm_offer();
        }
        state.start_step();
        let has_token = state.token.is_some();
        if let Some(rare) = &mut state.rare {
            rare.uses_connection |= needs_connection;
        }
        if opens_transaction {
            job.open_transaction(&mut state);
        } else if job.is_exclusive
            && job.stop_cause().is_some()
            && !std::mem::replace(&mut state.rare().is_rolling_back, true)
        {
            if let Some(fired) = state.token.take() {
                owned.rare().old_tokens[0] = Some(fired);
            }
        }
        let uses_connection = state.rare.as_ref().is_some_and(|rare| rare.uses_connection);
        drop(state);
        if opens_transaction {
            job.register_transaction();
        }
        if has_token || uses_connection || job.is_exclusive {
            // A stop that swept the scheduler while the job was in no list has missed it.
            job.ensure_registered();
            if uses_connection && !connection::is_open_for(scheduler) {
                job.ask_to_stop(Cause::Disconnected);
            } else if scheduler.is_in(Phase::Cancelling) {
                job.while_ending(|| job.cancel(Cause::Shutdown));
            }
        }
        if is_first_step && matches!(job.kind, JobKind::Connect) {
            self.start_timeout(connection::connect_timeout(self.scheduler()));
        }
        Some(self)
    }

    /// The job has been offered a permit, and its turn has come.
    fn confirm_offer(mut self) -> Option<Self> {
        let (job, owned) = self.split();
        let (limiter, offer) = owned.rare().entering.take().expect("it has an offer");
        if !limiter.confirm(offer, job.priority, job.scheduler().bottleneck().serial) {
            self.wait(Wait::Enter, Awaited::Limiter { limiter, has_returned: true }, PushReason::Shared);
            return None;
        }
        job.state.lock().rare().permits.push(limiter);
        self.claim_with_care()
    }

    #[inline(always)]
    fn execute(mut self, cx: &Context, may_hand_over: bool) {
        let (outer_flow, stats) = (cx.flow.replace(self.owned().flow), cx.stats());
        let (task, doing) = match &self.kind {
            JobKind::Once => (self.id(), Doing::Job(self.priority)),
            JobKind::Slot(whole) => (whole.id(), Doing::Job(self.priority)),
            JobKind::Connect => (self.id(), Doing::Connect),
            JobKind::Post(_, id) => {
                (super::resume::task_of(*id).unwrap_or(self.id()), Doing::Job(self.priority))
            }
            _ => (self.id(), Doing::Job(self.priority)),
        };
        let hint = if may_hand_over { WakeHint::RunNext } else { WakeHint::None };
        let outer = stats.show(&self.name, doing);
        cx.held.push(
            Held::Task(task),
            #[inline(always)]
            || {
                if matches!(self.kind, JobKind::Slot(_)) {
                    return foreach::run_slot(self, cx, &stats, hint);
                }
                let end = self.run_step(cx);
                if self.scheduler().kind != Kind::Inline {
                    cx.note_step(&stats);
                }
                match end {
                    StepEnd::Ended(outcome) => self.conclude_in_turn(outcome, hint, cx, &stats),
                    StepEnd::Paused(pause) => self.pause(pause, cx, hint),
                }
            },
        );
        stats.show_again(&outer);
        cx.flow.set(outer_flow);
    }

    #[inline(always)]
    fn run_step(&mut self, cx: &Context) -> StepEnd {
        let (job, owned) = self.split();
        let mut step = Step::new(job, owned);
        if clock::is_simulated()
            && !matches!(job.kind, JobKind::Periodic(_) | JobKind::Connect | JobKind::Disconnect(_))
        {
            simulation::note_progress();
        }
        let code = cx.job.set(Some(job.erased()), || {
            step.call(|handle| match (job.call_function(handle), &job.kind) {
                (Some(code), _) => code,
                (None, JobKind::Post(callback, _) | JobKind::Disconnect(callback)) => {
                    callback.call();
                    0
                }
                (None, _) => 0,
            })
        });
        step.end(code)
    }
}
