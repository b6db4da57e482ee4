//! A job that runs once a period. The next tick is set when the last has ended, so none pile up.

mod schedule;

use self::schedule::{Reading, Schedule, first_in_phase};
use super::finish::Place;
use super::runnable::Ticker;
use super::state::{Awaited, Deadlines, Errand, Wait};
use super::{Job, JobKind, JobRef, Options, Prepared, Runnable};
use crate::error::{Error, Result, Status};
use crate::raw::mem::Recycled;
use crate::raw::{Object, Shared, Signal, SpinGuard, SpinLock};
use crate::runtime::{WaitNode, helpers, simulation};
use crate::sched::context::{self, Held};
use crate::sched::{Admission, EntryNode, Gates, Kind, PushReason, Scheduler, SchedulerRef, meter};
use crate::sync::Priority;
use crate::sys;
use crate::task::{
    Cause, Errors, Inspect, InspectTable, Outcome, OutcomeRef, Task, TaskRef, report_unobserved,
};
use crate::time::{Duration, Instant, clock};

/// A poll of an unplugged device fails for ever, so only a few failures are kept. The header states this.
const MAX_KEPT_FAILURES: usize = 16;
/// On a pool, a tick that is not urgent may be late by a fiftieth of its period, up to this.
const MAX_SLACK: Duration = Duration::from_millis(2);
/// How often an aligned job looks whether the wall clock has been set.
const ALIGNMENT_CHECK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phasing {
    AfterDelay,
    Spread,
    Aligned,
}

pub struct Periodic {
    /// Among its scheduler's periodic jobs.
    node: EntryNode,
    queue_timeout: Duration,
    timeout: Duration,
    state: SpinLock<State>,
}

#[cfg(not(loom))]
const _: () = assert!(Shared::<Periodic>::block_size(0) <= 192, "a thousand polls are to fit in 1 MiB");

struct State {
    /// From its acceptance to its end.
    ticker: Option<Ticker>,
    schedule: Schedule,
    /// Counts the host's changes to the schedule.
    changes: u32,
    /// While `has_tick`, the index of the tick that is queued or in flight, and the job's flow id.
    tick: (u64, u64),
    has_tick: bool,
    missed: u64,
    has_run: bool,
    trouble: Option<Recycled<Trouble>>,
}

/// What a poll does without for as long as its ticks succeed in time.
#[derive(Default)]
struct Trouble {
    overrun: Overrun,
    errors: Errors,
}

/// A helper's errand to report an overrun.
struct OverrunReport {
    node: WaitNode,
    periodic: Shared<Periodic>,
}

/// The report of a tick that still runs at its timeout. A helper makes it, and the tick's own waits for it.
#[derive(Default)]
enum Overrun {
    #[default]
    None,
    Reporting,
    /// The tick has ended meanwhile, and the helper goes on with it.
    Overtaken(Runnable, OutcomeRef),
}

fn read_clocks(is_aligned: bool) -> Reading {
    let since_boot = || Instant::now() - Instant::PAST;
    loop {
        let host = since_boot();
        if !is_aligned {
            return Reading { own: host, host };
        }
        // Losing the CPU between the two readings would look like a step of the wall clock.
        let own = clock::utc();
        if since_boot() - host < Duration::from_millis(1) {
            return Reading { own, host };
        }
    }
}

fn first_schedule(period: Duration, delay: Duration, phasing: Phasing) -> Schedule {
    let now = read_clocks(phasing == Phasing::Aligned);
    let first = match phasing {
        Phasing::AfterDelay => now.own + delay,
        Phasing::Aligned => first_in_phase(now.own, period, delay),
        Phasing::Spread => {
            // Multiples of the golden ratio fall evenly, however many there are.
            let fraction = simulation::next_in_sequence().wrapping_mul(0x9E37_79B9_7F4A_7C15);
            let phase = Duration::from_nanos(
                ((u128::from(fraction) * u128::from(period.as_nanos())) >> u64::BITS) as u64,
            );
            let epoch = clock::epoch() - Instant::PAST;
            epoch + first_in_phase(now.own + delay - epoch, period, phase)
        }
    };
    Schedule::new(period, first, (phasing == Phasing::Aligned).then_some(delay), now)
}

/// `announce` gets the task before any callback can run.
pub fn start(
    scheduler: &SchedulerRef,
    period: Duration,
    phasing: Phasing,
    options: &Options,
    announce: impl FnOnce(TaskRef),
) -> Result {
    let schedule = first_schedule(period, options.delay.unwrap_or_default(), phasing);
    let state = State {
        ticker: None,
        schedule,
        changes: 0,
        tick: (0, 0),
        has_tick: false,
        missed: 0,
        has_run: false,
        trouble: None,
    };
    let periodic = Shared::try_new(Periodic {
        node: EntryNode::default(),
        queue_timeout: options.queue_timeout.unwrap_or(Duration::FOREVER),
        timeout: options.timeout.unwrap_or(Duration::FOREVER),
        state: SpinLock::new(state),
    })?;
    let mut prepared = Prepared::new(scheduler, options, JobKind::Periodic(periodic.clone()))?;
    let ticker = prepared.runnable().make_ticker();
    announce(prepared.job().into_task());
    let job = prepared.register(scheduler, options, Admission { is_new: true, ..Admission::RESUMED })?;
    periodic.state.lock().ticker = Some(ticker);
    job.scheduler().lock().register_periodic(periodic.part(|own| &own.node));
    if job.scheduler().is_released() {
        job.ask_to_stop(Cause::Released);
    } else if job.scheduler().is_shutting_down() {
        job.ask_to_stop(Cause::Drain);
    }
    // Only a first tick with no delay runs inside this call on the inline scheduler.
    if options.delay.is_none() {
        on_due(job)
    } else {
        wait_for_tick(job, &periodic)
    }
    Ok(())
}

fn periodic_of(job: &JobRef) -> &Shared<Periodic> {
    let JobKind::Periodic(periodic) = &job.kind else { unreachable!("it is a periodic job") };
    periodic
}

impl State {
    fn now(&self) -> Reading {
        read_clocks(self.schedule.is_aligned())
    }

    fn job(&self) -> Option<JobRef> {
        Some(self.ticker.as_ref()?.job().clone())
    }

    fn has_tick_done(&self) -> bool {
        self.ticker.as_ref().is_some_and(Ticker::has_tick_done)
    }

    /// The arguments of `call_tick_done`, if there is a tick to report.
    fn report(&self) -> Option<(Ticker, (u64, u64))> {
        let ticker = self.ticker.as_ref().filter(|ticker| self.has_tick && ticker.has_tick_done())?;
        Some((ticker.clone(), self.tick))
    }

    fn trouble(&mut self) -> &mut Trouble {
        self.trouble.get_or_insert_default()
    }

    #[inline(always)]
    fn miss(&mut self, job: &JobRef, ticks: u64) {
        if ticks > 0 {
            self.missed += ticks;
            meter::count(&job.scheduler().counters().missed_ticks, ticks);
        }
    }
}

/// Its timer has fired, or its schedule has changed.
pub(super) fn on_due(mut job: Runnable) {
    let (flow, periodic) = (job.owned().flow, periodic_of(&job));

    // Neither has been touched since the last tick.
    sys::prefetch_value::<Periodic>(periodic);
    sys::prefetch_value::<Scheduler>(job.scheduler());

    let mut state = periodic.state.lock();
    let now = state.now();
    let Some(tick) = job.stop_cause().is_none().then(|| state.schedule.take_tick(now)).flatten() else {
        drop(state);
        let periodic = periodic.clone();
        return wait_for_tick(job, &periodic);
    };
    state.miss(&job, tick.missed);
    state.tick = (tick.index, flow);
    state.has_tick = true;
    drop(state);
    let deadlines =
        Deadlines::after(Instant::PAST + now.host, Some(periodic.queue_timeout), Some(periodic.timeout));
    job.owned().index = tick.index;
    if job.scheduler().gates().has(Gates::PAUSED) {
        job.conclude(Cause::Paused.outcome(false), Place::Away);
    } else {
        job.enqueue_shared(PushReason::Shared, Some(deadlines));
    }
}

fn wait_for_tick(job: Runnable, periodic: &Shared<Periodic>) {
    let state = periodic.state.lock();
    let now = state.now();
    wait_from(job, periodic, state, now);
}

fn wait_from(job: Runnable, periodic: &Periodic, state: SpinGuard<'_, State>, now: Reading) {
    let (schedule, changes) = (&state.schedule, state.changes);
    let mut at = Instant::PAST
        + now.host
        + if schedule.is_triggered() { Duration::ZERO } else { schedule.time_left(now) };
    if schedule.is_aligned() && !clock::is_simulated() {
        at = at.min((Instant::PAST + now.host).next_on_grid(ALIGNMENT_CHECK));
    }
    let may_be_late = job.priority <= Priority::Normal && job.scheduler().root().kind == Kind::Pool;
    let slack = if may_be_late { (schedule.period() / 50).min(MAX_SLACK).as_nanos() as u32 } else { 0 };
    drop(state);
    job.wait(Wait::Due, Awaited::Time { at, slack }, PushReason::Shared);
    // A change that came in between has not found the job waiting.
    let state = periodic.state.lock();
    if let Some(job) = (state.changes != changes).then(|| state.job()).flatten() {
        drop(state);
        job.wake_if_between_ticks();
    }
}

/// Follows a tick that is not the last.
fn go_on(job: Runnable, periodic: &Periodic, mut state: SpinGuard<'_, State>) {
    let now = state.now();
    let missed = state.schedule.skip_overrun(now);
    state.miss(&job, missed);
    wait_from(job, periodic, state, now);
}

/// A tick has ended, or a stop has come between two.
pub(super) fn end_tick(mut runnable: Runnable, outcome: OutcomeRef, place: Place) {
    let (job, owned) = runnable.split();
    job.release_round_anywhere(owned, outcome.is_ok());
    let is_skipped = !outcome.has_started()
        && [Cause::Stall, Cause::Paused, Cause::Offline].iter().any(|&cause| outcome.is_caused_by(cause));
    if !is_skipped {
        job.count(&outcome);
    }
    job.next_round(owned, false);
    owned.scratch.clear();
    let (index, periodic) = (owned.index, periodic_of(job).clone());
    let is_over = job.stop_cause().is_some();
    let mut state = periodic.state.lock();
    state.miss(job, u64::from(!outcome.has_started() && !is_over));
    state.has_run |= outcome.has_started();
    if outcome.status() == Status::Failed {
        state.trouble().errors.add(&outcome, index, MAX_KEPT_FAILURES);
    }
    let is_reported = state.has_tick_done() && state.has_tick;
    if let Some(trouble) =
        state.trouble.as_mut().filter(|trouble| matches!(trouble.overrun, Overrun::Reporting))
    {
        trouble.overrun = Overrun::Overtaken(runnable, outcome);
        return;
    }
    if is_reported && place == Place::Away {
        drop(state);
        runnable.go_to_helper(Errand::ReportTick, Some(outcome));
    } else if is_reported || is_over || outcome.status() == Status::Failed {
        drop(state);
        report_tick(runnable, outcome, place);
    } else {
        // With nothing to tell the host. A stop that has come since cuts the wait.
        state.has_tick = false;
        go_on(runnable, &periodic, state);
    }
}

fn call_tick_done(ticker: &Ticker, outcome: &Outcome, (index, flow): (u64, u64)) {
    context::with(|cx| {
        let outer_flow = cx.flow.replace(flow);
        cx.held.push(Held::Task(ticker.job().id()), || ticker.call_tick_done(&outcome.observe().at(index)));
        cx.flow.set(outer_flow);
    })
}

/// Tells the host how the tick has ended, and then sets the next one or ends the job.
pub(super) fn report_tick(job: Runnable, outcome: OutcomeRef, place: Place) {
    let periodic = periodic_of(&job).clone();
    let mut state = periodic.state.lock();
    let report = state.report();
    state.has_tick = false;
    drop(state);
    match report {
        Some((ticker, tick)) => call_tick_done(&ticker, &outcome, tick),
        None if outcome.status() == Status::Failed => report_unobserved(&outcome),
        None => {}
    }
    let over = job.state.lock().over();
    let mut state = periodic.state.lock();
    let Some(cause) = over else { return go_on(job, &periodic, state) };
    let (_ticker, has_run) = (state.ticker.take(), state.has_run);
    let errors =
        state.trouble.as_mut().map(|trouble| std::mem::take(&mut trouble.errors)).unwrap_or_default();
    drop(state);
    // Its registration keeps the scheduler open from here on.
    job.ensure_registered();
    job.scheduler().lock().unlink(&periodic.node);
    job.finish(cause.outcome(has_run).with_errors(errors), place);
}

/// Follows `Periodic::note_overrun`, under no lock.
pub(super) fn report_overrun(periodic: &Shared<Periodic>) {
    let job = periodic.state.lock().job().expect("a job does not end before its reports");
    let report = Shared::new(OverrunReport { node: WaitNode::default(), periodic: periodic.clone() });
    helpers::wake_through(job.scheduler().mailbox(), report.into_part(|report| &report.node));
}

impl Periodic {
    pub(super) fn missed(&self) -> u64 {
        self.state.lock().missed
    }

    /// Under the job's lock, at the timeout of a tick that goes on. Returns whether that is to be reported.
    pub(super) fn note_overrun(&self) -> bool {
        let mut state = self.state.lock();
        if state.has_tick_done() {
            state.trouble().overrun = Overrun::Reporting;
        }
        state.has_tick_done()
    }
}

fn change(task: &TaskRef, change: impl FnOnce(&mut Schedule, Reading)) -> Result {
    let job =
        task.erased().downcast_ref::<Task<Job>>().filter(|job| matches!(job.kind, JobKind::Periodic(_)));
    let job = job.ok_or_else(|| Error::invalid("`periodic` is not the task of a tl_every"))?.clone();
    let mut state = periodic_of(&job).state.lock();
    if state.ticker.is_none() {
        drop(state);
        return Err(Error::new(Status::Closed, "the `periodic` job has ended"));
    }
    let now = state.now();
    change(&mut state.schedule, now);
    state.changes = state.changes.wrapping_add(1);
    drop(state);
    job.wake_if_between_ticks();
    Ok(())
}

pub fn set_period(task: &TaskRef, period: Duration) -> Result {
    change(task, |schedule, now| schedule.set_period(period, now))
}

pub fn trigger(task: &TaskRef) -> Result {
    change(task, |schedule, _| schedule.trigger())
}

impl Object for Periodic {
    const INTERFACE: &'static dyn std::any::Any = &InspectTable::of::<Self>();
}

impl Object for OverrunReport {
    fn wake(errand: Shared<Self>, _: Signal) {
        let this = &errand.periodic;
        let report = this.state.lock().report();
        if let Some((ticker, tick)) = report {
            call_tick_done(&ticker, &Cause::Abandoned.outcome(true), tick);
        }
        let overrun = std::mem::take(&mut this.state.lock().trouble().overrun);
        if let Overrun::Overtaken(job, outcome) = overrun {
            report_tick(job, outcome, Place::Helper);
        }
    }
}

impl Inspect for Periodic {
    fn cancel(this: &Shared<Self>, cause: Cause) {
        let job = this.state.lock().job();
        if let Some(job) = job {
            job.cancel(cause);
        }
    }
}
