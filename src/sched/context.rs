//! The calling thread's own state: what it is running, for whom, and how fast.

use std::cell::{Cell, Ref, RefCell};
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::kinds::pool::Worker;
use super::thread_stats::ThreadStats;
use super::{Kind, PushReason, SchedulerRef, trace};
use crate::raw::host::HostPointer;
use crate::raw::{self, ErasedRef, Id, RefBank, Scoped, Stack, Work};
use crate::runtime::helpers;
use crate::runtime::spin::AdaptiveSpin;
use crate::sync::TokenRef;
use crate::sys;
use crate::sys::sync::local;
use crate::time::{Duration, Instant, clock};

/// The most jobs that run between two readings of the clock, which then costs under 0.1 ns a job.
const MAX_SAMPLE_INTERVAL: u32 = 512;
/// The interval grows while it takes less than this, and falls back to 1 when it takes over four times this.
const SAMPLE_TIME: Duration = Duration::from_micros(25);

/// Something that this thread holds while it runs host code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Held {
    /// A permit of this scheduler; or its hooks or `on_close`, without which it cannot close.
    Scheduler(Id),
    /// This task's function.
    Task(Id),
    /// This task's `done`.
    Done(Id),
    /// This task, which the thread is ending.
    Ending(Id),
}

pub struct Context {
    current: Scoped<SchedulerRef>,
    home: Scoped<SchedulerRef>,
    pub held: Stack<Held>,
    /// The job whose step is running.
    pub job: Scoped<ErasedRef>,
    /// Set while one of a pool's workers is awake.
    pub(super) worker: Scoped<Worker>,
    stats: ManuallyDrop<RefCell<Option<Arc<ThreadStats>>>>,
    /// References to a pool or a dedicated thread, of which each of its jobs needs one.
    bank: RefBank,
    /// The same, for the lane and the token of jobs that come through an inbox.
    lane_bank: RefBank,
    token_bank: RefBank,
    /// The time and the count of jobs up to which run times have been recorded.
    recorded: Cell<(Instant, u64)>,
    sample_interval: Cell<u32>,
    pub flow: Cell<u64>,
    pub thread_state: Cell<HostPointer>,
    pub thread_state_type: Cell<HostPointer>,
    /// Tells a lane that its turn is only for the work of a transaction.
    pub(super) is_restricted: Cell<bool>,
    blocking: Cell<u32>,
    /// Whether this thread has ever run a loop.
    pub(super) pumps: Cell<bool>,
    /// For waits on tasks, and for room.
    pub(super) spin: AdaptiveSpin,
    pub(super) room_spin: AdaptiveSpin,
}

local! {
    static CONTEXT: Context = Context {
        current: Scoped::new(),
        home: Scoped::new(),
        held: Stack::new(),
        job: Scoped::new(),
        worker: Scoped::new(),
        stats: ManuallyDrop::new(RefCell::new(None)),
        bank: RefBank::new(),
        lane_bank: RefBank::new(),
        token_bank: RefBank::new(),
        recorded: Cell::new((Instant::PAST, 0)),
        sample_interval: Cell::new(1),
        flow: Cell::new(0),
        thread_state: Cell::new(HostPointer::NULL),
        thread_state_type: Cell::new(HostPointer::NULL),
        is_restricted: Cell::new(false),
        blocking: Cell::new(0),
        pumps: Cell::new(false),
        spin: AdaptiveSpin::new(),
        room_spin: AdaptiveSpin::new(),
    };
}

/// In a shared library each access to a thread-local is a call, so hot paths come here once and pass it on.
#[inline(always)]
pub fn with<R>(run: impl FnOnce(&Context) -> R) -> R {
    raw::with_local(&CONTEXT, run)
}

fn on_thread_exit() {
    with(|cx| {
        cx.empty_bank();
        if let Some(stats) = cx.stats.take() {
            stats.unlist();
        }
    })
}

impl Context {
    /// The scheduler whose job is running.
    #[inline]
    pub fn with_current<R>(&self, read: impl FnOnce(Option<&SchedulerRef>) -> R) -> R {
        self.current.with(read)
    }

    pub fn is_in_turn_of(&self, scheduler: &SchedulerRef) -> bool {
        self.held.any(|&held| held == Held::Scheduler(scheduler.id()))
    }

    /// The pool or dedicated thread that this thread belongs to.
    #[inline]
    pub fn with_home<R>(&self, read: impl FnOnce(Option<&SchedulerRef>) -> R) -> R {
        self.home.with(read)
    }

    #[inline]
    pub fn is_home(&self, scheduler: &SchedulerRef) -> bool {
        self.home.with(|home| home.is_some_and(|home| home.id() == scheduler.id()))
    }

    #[inline]
    pub fn stats(&self) -> Ref<'_, Arc<ThreadStats>> {
        Ref::filter_map(self.stats.borrow(), Option::as_ref).unwrap_or_else(|none| {
            drop(none);
            self.make_stats()
        })
    }

    #[cold]
    fn make_stats(&self) -> Ref<'_, Arc<ThreadStats>> {
        let stats = ThreadStats::of_this_thread();
        if sys::at_thread_exit(on_thread_exit) {
            ThreadStats::list(&stats);
        }
        self.stats.replace(Some(stats));
        self.stats()
    }

    /// A reference for a job to keep.
    #[inline(always)]
    pub fn share(&self, scheduler: &SchedulerRef) -> SchedulerRef {
        if !self.bank.holds(scheduler.erased()) && scheduler.driver.reactor().is_some() {
            self.open_bank(scheduler);
        }
        self.bank_for(scheduler).withdraw(scheduler)
    }

    #[inline(always)]
    fn bank_for(&self, scheduler: &SchedulerRef) -> &RefBank {
        if self.lane_bank.holds(scheduler.erased()) { &self.lane_bank } else { &self.bank }
    }

    /// A thread of the library's keeps the stock for its own scheduler.
    #[inline(never)]
    fn open_bank(&self, scheduler: &SchedulerRef) {
        let is_for_another = self.home.with(|home| home.is_some_and(|home| home.id() != scheduler.id()));
        if !cfg!(loom) && !is_for_another && sys::at_thread_exit(on_thread_exit) {
            self.bank.switch_to(scheduler.erased());
        }
    }

    #[inline(always)]
    pub fn share_token(&self, token: &TokenRef) -> TokenRef {
        self.token_bank.withdraw(token)
    }

    /// For a thread that makes or drops many jobs with this scheduler and token, while another does the opposite.
    pub(super) fn stock_up_on(&self, scheduler: &SchedulerRef, token: Option<&TokenRef>) {
        let lane = (scheduler.kind == Kind::Lane).then(|| scheduler.erased());
        for (bank, object) in [(&self.lane_bank, lane), (&self.token_bank, token.map(TokenRef::erased))] {
            if let Some(object) = object.filter(|object| !bank.holds(object)) {
                if !cfg!(loom) && sys::at_thread_exit(on_thread_exit) {
                    bank.switch_to(object);
                }
            }
        }
    }

    /// Undoes `share` and `share_token`, on any thread.
    #[inline(always)]
    pub fn unshare(&self, scheduler: SchedulerRef, token: Option<TokenRef>) {
        self.bank_for(&scheduler).deposit(scheduler.erase());
        if let Some(token) = token {
            self.token_bank.deposit(token.erase());
        }
    }

    /// Lets the memory of a scheduler and a token that this thread has finished with be freed.
    pub fn empty_bank(&self) {
        self.bank.empty();
        self.lane_bank.empty();
        self.token_bank.empty();
    }

    /// Gives the work back unless this is a worker, and has room for it.
    #[inline(always)]
    pub fn keep_locally(&self, work: Work, reason: PushReason) -> Option<Work> {
        self.worker.with(
            #[inline(always)]
            |worker| match worker {
                Some(worker) => worker.keep(work, reason),
                None => Some(work),
            },
        )
    }

    /// Whether this worker may run a job inside a wait, as far as its stack goes.
    pub fn has_stack_to_spare(&self) -> bool {
        self.worker
            .with(|worker| worker.is_some_and(|own| std::ptr::from_ref(&worker).addr() > own.stack_floor))
    }

    /// Removes an object's entry, if it is among this worker's newest.
    #[inline]
    pub fn take_if_recent(&self, object: Id) -> Option<ErasedRef> {
        self.worker.with(|worker| worker?.take_if_recent(object))
    }

    #[inline]
    pub fn holds_nothing(&self) -> bool {
        self.held.is_empty()
    }

    /// Whether the thread is in no job, `done` or hook. It may be in a token's callback.
    pub fn is_outside_jobs(&self) -> bool {
        !self.held.any(|held| !matches!(held, Held::Ending(_)))
    }

    /// Whether a scheduler may depend on this thread's going on.
    #[inline]
    pub fn can_be_waited_for(&self) -> bool {
        !self.holds_nothing() || self.pumps.get()
    }

    /// Runs jobs of `scheduler`.
    #[inline]
    pub(super) fn as_scheduler<R>(&self, scheduler: &SchedulerRef, run: impl FnOnce() -> R) -> R {
        let outer_flow = self.flow.get();
        let result =
            self.current.set(Some(scheduler), || self.held.push(Held::Scheduler(scheduler.id()), run));
        self.flow.set(outer_flow);
        result
    }

    /// The same, and other threads can see that this one is busy with it.
    #[inline]
    pub(super) fn take_turn<R>(
        &self,
        scheduler: &SchedulerRef,
        stats: &ThreadStats,
        run: impl FnOnce() -> R,
    ) -> R {
        let result =
            stats.showing_turn(scheduler, || self.job.set(None, || self.as_scheduler(scheduler, run)));
        if trace::is_on() {
            trace::turn_ended(scheduler);
        }
        result
    }

    /// Serves as one of the threads of `scheduler`.
    pub(super) fn at_home(&self, scheduler: &SchedulerRef, serve: impl FnOnce()) {
        self.stats().move_in(scheduler.id());
        self.open_bank(scheduler);
        self.home.set(Some(scheduler), serve);
        self.stats().move_out(scheduler);
    }

    /// Notes that a post, a step or an item has returned. `stats` is this thread's own.
    ///
    /// The clock is read after each slow job, but only once in a run of quick ones. Returns true if it
    /// was read, which is the moment to look at the stamp and share the thread with others.
    #[inline(always)]
    pub fn note_step(&self, stats: &ThreadStats) -> bool {
        let jobs_run = stats.jobs_run.get() + 1;
        stats.jobs_run.set(jobs_run);
        jobs_run >= stats.sample_at.get() && self.sample(stats)
    }

    /// The same, for a `done` that has run on `scheduler`.
    pub fn note_step_of(&self, scheduler: &SchedulerRef) {
        if scheduler.kind != Kind::Inline {
            self.note_step(&self.stats());
        }
        scheduler.count_completed_elsewhere();
    }

    #[inline(never)]
    fn sample(&self, stats: &ThreadStats) -> bool {
        let (now, interval) = (Instant::now(), self.sample_interval.get());
        let ((since, first), jobs_run) = (self.recorded.get(), stats.jobs_run.get());
        // The histogram is shared, and the quickest jobs would have its cache line moved too often.
        if interval < MAX_SAMPLE_INTERVAL || now - since >= SAMPLE_TIME {
            self.recorded.set((now, jobs_run));
            self.with_current(|current| {
                current.map(|current| {
                    current
                        .timings()
                        .run_time
                        .record((now - since).as_nanos(), jobs_run.saturating_sub(first))
                })
            });
        }
        let interval = match now - stats.stamp() {
            elapsed if elapsed > SAMPLE_TIME * 4 || clock::is_simulated() => 1,
            elapsed if elapsed < SAMPLE_TIME => MAX_SAMPLE_INTERVAL.min(interval * 2),
            _ => interval,
        };
        self.set_pace(stats, now, interval);
        true
    }

    fn set_pace(&self, stats: &ThreadStats, now: Instant, interval: u32) {
        stats.stamp.set(now.as_nanos());
        stats.stamped_at.set(stats.jobs_run.get());
        stats.sample_at.set(stats.jobs_run.get() + u64::from(interval));
        self.sample_interval.set(interval);
    }

    /// Whether the latest jobs have taken no more than a few microseconds each.
    #[inline]
    pub fn is_quick(&self) -> bool {
        self.sample_interval.get() >= 8
    }

    /// About how many of the latest jobs it takes to fill 25 to 100 microseconds, up to 512.
    #[inline]
    pub fn sample_interval(&self) -> usize {
        self.sample_interval.get() as usize
    }

    /// Called after a short pause, which must not make the jobs around it seem slow.
    pub(super) fn skip_pause(&self, stats: &ThreadStats) {
        self.set_pace(stats, Instant::now(), self.sample_interval.get());
        self.recorded.set((stats.stamp(), stats.jobs_run.get()));
    }

    /// Called after the thread has been idle, or with the host.
    pub fn restart_pace(&self, stats: &ThreadStats) {
        self.set_pace(stats, Instant::now(), 1);
        self.recorded.set((stats.stamp(), stats.jobs_run.get()));
    }

    #[inline]
    pub fn count_completed(&self, scheduler: &SchedulerRef, stats: &ThreadStats) {
        if self.is_home(scheduler) { stats.completed.add(1) } else { scheduler.count_completed_elsewhere() }
    }

    pub fn begin_blocking(&self) {
        if self.blocking.replace(self.blocking.get().saturating_add(1)) == 0 {
            self.tell_pool(true);
        }
    }

    pub fn end_blocking(&self) {
        if self.blocking.replace(self.blocking.get().saturating_sub(1)) == 1 {
            self.tell_pool(false);
        }
    }

    /// Makes up for a job that began blocking and did not say that it had ended.
    #[inline]
    pub(super) fn end_all_blocking(&self) {
        if self.blocking.get() != 0 {
            self.blocking.set(1);
            self.end_blocking();
        }
    }

    fn tell_pool(&self, is_blocking: bool) {
        self.worker.with(|worker| worker.map(|worker| worker.declare_blocking(is_blocking)));
    }

    /// A pool or the helpers replace this thread for as long as `sleep` lasts.
    pub(super) fn blocking<R>(&self, sleep: impl FnOnce() -> R) -> R {
        self.begin_blocking();
        let result = helpers::while_waiting(sleep);
        self.end_blocking();
        result
    }
}
