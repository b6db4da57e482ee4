//! Giving work to a scheduler.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::mem::{ManuallyDrop, transmute};

use super::boundary::{
    self, bind, borrow, borrow_optional, borrow_options, check_flags, job_name, required, sized, starting,
    status, unknown,
};
use super::{
    TL_EVERY_ALIGNED, TL_EVERY_SPREAD, tl_done_fn, tl_fn, tl_job_fn, tl_result, tl_scheduler, tl_status,
    tl_task, tl_token,
};
use crate::error::{Error, Result};
use crate::job::{self, JobSpec, Options, Prepared, Start, When, call, resume};
use crate::raw::host::{DoneFn, JobFn, JobFunctions, Report};
use crate::runtime::name::Name;
use crate::sched::{Admission, SchedulerRef, context};
use crate::sync::Priority;
use crate::sys::sync::local;
use crate::task::OutcomeRef;
use crate::time::Duration;

/// Higher priorities go first, but a level with work waiting is served after at most 16 jobs of each level
/// above it; on a pool, for each worker.
pub const TL_PRIORITY_LOW: i32 = -1;
pub const TL_PRIORITY_NORMAL: i32 = 0;
pub const TL_PRIORITY_HIGH: i32 = 1;
pub const TL_PRIORITY_URGENT: i32 = 2;

/// On a pool: the job gets a thread of its own, outside `max_threads`. A process can have 128 such jobs;
/// more are refused with `TL_NO_RESOURCES`.
pub const TL_JOB_LONG_RUNNING: u32 = 1;
/// `tl_call` may return while the job still uses `arg`.
pub const TL_JOB_ARG_OUTLIVES_CALL: u32 = 2;
/// A transaction, on a dedicated thread, a loop or a lane. From its first step to its end the job keeps its
/// share of the scheduler's concurrency, through sleeps, awaits and deferrals, though it holds no thread. So on a
/// serial scheduler nothing else runs in between, on its lanes either; on a lane over a bus, the bus's other
/// lanes go on. With `tl_every` it covers each tick.
///
/// Work that it submits to its scheduler or that one's lanes, periodic jobs aside, runs inside it while it
/// lasts, despite capacity, a pause or a shutdown. A wait that closes a cycle through it is refused.
///
/// Once started, it is called again after every wait, whatever the result, so that it can roll back on its own
/// thread; only a deferral ends it without another call. A stop cuts short one sleep, socket wait or limiter
/// wait, the current one or else the next, and never an await or a deferral. Steps that begin after a stop get a
/// fresh `tl_job_token`, which fires after `stall_after`; `tl_job_should_stop` stays true.
///
/// It is a stall when one step lasts `stall_after`, or it outlives a stop by that much.
pub const TL_JOB_EXCLUSIVE: u32 = 4;
/// At a full queue, the job takes the room of the oldest queued job of its priority that has this flag too.
/// That one ends as `TL_SUPERSEDED`, and the new one joins the back. Not on pools.
pub const TL_JOB_DROP_OLDEST: u32 = 8;
/// The job carries on the one that submits it, as a coroutine does on another scheduler. It is never refused
/// for room, takes that job's priority in place of `TL_PRIORITY_NORMAL`, and stays in its transaction.
pub const TL_JOB_CONTINUES: u32 = 64;
/// `tl_call_async` takes a `room_timeout`, and so may block.
pub const TL_JOB_MAY_BLOCK: u32 = 128;

/// When a continuation runs. Timed out and superseded count as cancelled.
pub const TL_AFTER_SUCCESS: i32 = 0;
pub const TL_AFTER_FAILURE: i32 = 1;
pub const TL_AFTER_CANCEL: i32 = 2;
pub const TL_AFTER_ANY: i32 = 3;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct tl_job_options {
    pub size: u32,
    /// Any of the `TL_JOB_` flags.
    pub flags: u32,
    /// Cut to 31 bytes, on a character boundary.
    pub name: *const c_char,
    /// The job gets its own, shallow, copy of this many bytes at `arg`, aligned to 16. At most 1 GiB.
    pub arg_size: usize,
    /// Zeroed memory that lasts across steps: `tl_job_state`. At most 1 GiB.
    pub state_size: usize,
    /// Runs exactly once for accepted work, with the job's `arg` or its copy: straight after the job on the
    /// same thread, or on a library thread if the job ended while it was not running. Waiters and
    /// continuations go on after it has returned.
    pub done: tl_done_fn,
    /// `done` runs here instead, unless this has closed, and nothing waits for it but `on_close`. A scheduler
    /// that runs work inside the call, such as the inline one, may hold up waiters until `done` returns.
    pub done_on: *mut tl_scheduler,
    /// When it fires, a job that has not started ends at once, and one that has is asked to stop.
    pub token: *const tl_token,
    /// One of the `TL_PRIORITY_` values.
    pub priority: i32,
    /// How long before it is queued.
    pub delay: u64,
    /// Not started this long after its submission: `TL_TIMED_OUT`, and it never runs.
    pub queue_timeout: u64,
    /// The same, and a job that has started is asked to stop.
    pub timeout: u64,
    /// How long `tl_submit` or `tl_call` waits at a full queue.
    pub room_timeout: u64,
    /// Takes the place of a queued job with the same key, which ends as `TL_SUPERSEDED`. Not on pools.
    pub key: u64,
    /// For `tl_every`. Is told how each tick ended, so that a host can mark a value as stale: also one that timed
    /// out in the queue, or was skipped for a stall, a pause or being offline. A tick that still runs at its
    /// `timeout` is reported as `TL_ABANDONED`, and again when it ends. Calls come in order, one at a time,
    /// perhaps on a library thread, and return before the next tick starts or the task ends.
    pub tick_done: tl_done_fn,
    /// Leave it 0.
    pub reserved: usize,
}

sized!(tl_job_options: size flags name arg_size state_size done done_on token priority delay queue_timeout timeout room_timeout key tick_done reserved);

local! {
    /// Keeps the message of this thread's last `tl_call`.
    static LAST_CALL: ManuallyDrop<Cell<Option<OutcomeRef>>> = ManuallyDrop::new(Cell::new(None));
}

pub(super) fn done_fn(done: tl_done_fn) -> Option<DoneFn> {
    // SAFETY: the two differ only in what a pointer points to, and `tl_result` is laid out as `Report`.
    unsafe { transmute::<tl_done_fn, Option<DoneFn>>(done) }
}

pub(super) fn job_fn(function: tl_job_fn) -> Option<JobFn> {
    // SAFETY: the two differ only in what a pointer points to.
    unsafe { transmute::<tl_job_fn, Option<JobFn>>(function) }
}

/// The function that is given the options. Some options are for only some functions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Via {
    Submit,
    Call,
    CallAsync,
    Then,
    Every,
}

// SAFETY: its fields are integers, pointers and optional function pointers.
const NO_OPTIONS: tl_job_options = unsafe { std::mem::zeroed() };

impl tl_job_options {
    /// Whether `check` could find a fault.
    #[inline(always)]
    fn needs_check(&self, via: Via, arg: *mut c_void) -> bool {
        let rare =
            self.flags as usize | self.reserved | self.done_on.addr() | usize::from(self.tick_done.is_some());
        rare != 0
            || (self.arg_size != 0 && arg.is_null())
            || (via != Via::Submit && (self.room_timeout != 0 || (self.timeout != 0 && self.arg_size == 0)))
    }

    #[inline(never)]
    fn check(&self, via: Via, arg: *mut c_void) -> Result {
        const PHASES: u32 = TL_EVERY_SPREAD | TL_EVERY_ALIGNED;
        const OF_JOBS: u32 = TL_JOB_LONG_RUNNING
            | TL_JOB_ARG_OUTLIVES_CALL
            | TL_JOB_EXCLUSIVE
            | TL_JOB_DROP_OLDEST
            | TL_JOB_CONTINUES
            | TL_JOB_MAY_BLOCK;
        check_flags(self.flags, OF_JOBS | PHASES)?;
        let may_return_early =
            matches!(via, Via::Call | Via::CallAsync) && !matches!(self.timeout, 0 | u64::MAX);
        let may_block = matches!(via, Via::Submit | Via::Call)
            || (via == Via::CallAsync && self.flags & TL_JOB_MAY_BLOCK != 0);
        let fault = if self.reserved != 0 {
            "`reserved` is not 0"
        } else if self.arg_size != 0 && arg.is_null() {
            "`arg` is NULL, and `arg_size` is not 0"
        } else if !self.done_on.is_null() && self.done.is_none() {
            "`done_on` is set, and `done` is not"
        } else if self.room_timeout != 0 && !may_block {
            "`room_timeout` is for tl_submit and tl_call, and for tl_call_async with TL_JOB_MAY_BLOCK"
        } else if via != Via::Every && self.flags & PHASES != 0 {
            "`flags`: TL_EVERY_SPREAD and TL_EVERY_ALIGNED are for tl_every alone"
        } else if via != Via::Every && self.tick_done.is_some() {
            "`tick_done` is for tl_every alone"
        } else if self.flags & PHASES == PHASES {
            "`flags` has both TL_EVERY_SPREAD and TL_EVERY_ALIGNED"
        } else if may_return_early
            && !arg.is_null()
            && self.arg_size == 0
            && self.flags & TL_JOB_ARG_OUTLIVES_CALL == 0
        {
            "with a `timeout`, `arg` needs `arg_size` or TL_JOB_ARG_OUTLIVES_CALL"
        } else {
            return Ok(());
        };
        Err(Error::invalid(fault))
    }
}

/// Checks and converts what all submissions share. `submit` also gets the options as the host gave them.
///
/// # Safety
/// The header's conditions.
#[inline(always)]
pub(super) unsafe fn with_options<R>(
    via: Via,
    scheduler: *mut tl_scheduler,
    function: tl_job_fn,
    arg: *mut c_void,
    options: *const tl_job_options,
    submit: impl FnOnce(&SchedulerRef, &Options, &tl_job_options) -> Result<R>,
) -> Result<R> {
    // SAFETY: the caller's promise.
    let (scheduler, function) =
        unsafe { (borrow(scheduler, "scheduler")?, required(job_fn(function), "fn")?) };
    let mut copy = None;
    // SAFETY: as above.
    let raw = if options.is_null() { &NO_OPTIONS } else { unsafe { borrow_options(options, &mut copy) }? };
    // SAFETY: as above.
    let (done_on, token) =
        unsafe { (borrow_optional(raw.done_on, "done_on")?, borrow_optional(raw.token, "token")?) };
    if raw.needs_check(via, arg) {
        raw.check(via, arg)?;
    }
    let priority = usize::try_from(raw.priority.wrapping_sub(TL_PRIORITY_LOW)).ok();
    let Some(&priority) = priority.and_then(|rank| Priority::LOWEST_FIRST.get(rank)) else {
        return Err(unknown("priority", raw.priority));
    };
    // Nothing that calls comes between these reads and their stores, so none of them is spilled.
    let mut options = Options {
        // SAFETY: as above.
        spec: unsafe {
            let functions = JobFunctions::new(Some(function), done_fn(raw.done), arg);
            JobSpec::new(functions, done_fn(raw.tick_done), raw.arg_size)
        },
        name: Name::NONE,
        state_size: raw.state_size,
        done_on: done_on.as_deref(),
        token: token.as_deref().map(|token| &token.0),
        priority,
        delay: Duration::from_option(raw.delay),
        queue_timeout: Duration::from_option(raw.queue_timeout),
        timeout: Duration::from_option(raw.timeout),
        room_timeout: Duration::from_option(raw.room_timeout),
        key: raw.key.try_into().ok(),
        is_long_running: raw.flags & TL_JOB_LONG_RUNNING != 0,
        is_exclusive: raw.flags & TL_JOB_EXCLUSIVE != 0,
        drops_oldest: raw.flags & TL_JOB_DROP_OLDEST != 0,
        continues: raw.flags & TL_JOB_CONTINUES != 0,
        inside: None,
    };
    if !raw.name.is_null() {
        // SAFETY: as above.
        options.name = unsafe { job_name(raw.name) };
    }
    let inside = if via == Via::Every { None } else { options.transaction_on(&scheduler) };
    options.inherit(inside.as_ref());
    submit(&scheduler, &options, raw)
}

/// Queues `fn(arg)`, the cheapest kind of work: it has no result, flow id or options. Once accepted it runs
/// exactly once, whatever the shutdown mode. Refusals: `TL_QUEUE_FULL`, `TL_STALLED`, `TL_OFFLINE`,
/// `TL_CLOSED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tl_post(scheduler: *mut tl_scheduler, r#fn: tl_fn, arg: *mut c_void) -> tl_status {
    // SAFETY: the header's conditions.
    status(|| unsafe {
        job::post(&*borrow(scheduler, "scheduler")?, required(bind(r#fn, arg), "fn")?, Admission::NEW)
    })
}

/// A post that continues work already begun, such as a coroutine. No queue is too full and no stall
/// refuses it. It gets `TL_CLOSED` only after the scheduler's last job, deferred ones included, has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tl_resume(scheduler: *mut tl_scheduler, r#fn: tl_fn, arg: *mut c_void) -> tl_status {
    // SAFETY: the header's conditions.
    status(|| unsafe {
        job::post(&*borrow(scheduler, "scheduler")?, required(bind(r#fn, arg), "fn")?, Admission::RESUMED)
    })
}

/// `tl_resume` as a step of the job that `tl_current_job` named: inside its transaction, with its priority, name
/// and flow id. Deadlock detection takes that job to be running meanwhile. If the step ends the job, the job's
/// `done` follows the step on its thread. Once the job has ended, this is `tl_resume`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tl_resume_job(
    scheduler: *mut tl_scheduler,
    job: u64,
    r#fn: tl_fn,
    arg: *mut c_void,
) -> tl_status {
    // SAFETY: the header's conditions.
    status(|| unsafe {
        resume::resume_job(&*borrow(scheduler, "scheduler")?, job, required(bind(r#fn, arg), "fn")?)
    })
}

/// Queues a job. If `out` is not NULL the caller owns `*out`, which is set before any callback runs. A token
/// that has already fired is no refusal: the job ends as `TL_CANCELLED`. Refusals: those of `tl_post`,
/// `TL_NO_RESOURCES`, and `TL_WOULD_DEADLOCK` for a `room_timeout` at a queue that waits for the caller.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tl_submit(
    scheduler: *mut tl_scheduler,
    r#fn: tl_job_fn,
    arg: *mut c_void,
    options: *const tl_job_options,
    out: *mut *mut tl_task,
) -> tl_status {
    // SAFETY: the header's conditions.
    unsafe {
        starting(out, |handout| {
            with_options(
                Via::Submit,
                scheduler,
                r#fn,
                arg,
                options,
                #[inline(always)]
                |scheduler, options, _| {
                    context::with(|cx| {
                        let mut job = Prepared::once(cx, scheduler, options)?;
                        handout.give(|| job.job().into_task());
                        job.submit(cx, scheduler, options, Start::Submitted, options.time_zero())
                    })
                },
            )
        })
    }
}

/// Submits a job, waits for it, and returns its status or a refusal. `result` may be NULL; it is filled on
/// every path, and its message lasts until this thread's next call.
///
/// With `arg_size` the job works on a copy, which is copied back only if the job ends before the call
/// returns; a `done` must not write to it. When `timeout` passes the call returns at once: `TL_TIMED_OUT`
/// if the job is over, `TL_UNFINISHED` if it is still going, and then its late result goes to `done`. So
/// with `timeout`, an `arg` other than NULL needs `arg_size` or `TL_JOB_ARG_OUTLIVES_CALL`. For borrowed
/// memory use `queue_timeout`. `TL_WOULD_DEADLOCK`: the job could never start, and does not.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tl_call(
    scheduler: *mut tl_scheduler,
    r#fn: tl_job_fn,
    arg: *mut c_void,
    options: *const tl_job_options,
    result: *mut tl_result,
) -> tl_status {
    let call = |scheduler: &SchedulerRef, options: &Options, raw: &tl_job_options| {
        let arg_size = raw.arg_size;
        let (job, outcome) = call::call(scheduler, options)?;
        if arg_size != 0 && outcome.has_started() {
            // SAFETY: the header's conditions; the job's function has run for the last time.
            unsafe { arg.copy_from_nonoverlapping(job.argument().0, arg_size) };
        }
        Ok(outcome)
    };
    // SAFETY: the header's conditions.
    let report =
        match boundary::guard(|| unsafe { with_options(Via::Call, scheduler, r#fn, arg, options, call) }) {
            Ok(outcome) if outcome.is_ok() && outcome.report.index == 0 => OutcomeRef::success().report,
            Ok(outcome) => {
                boundary::status_of(&outcome);
                let report = outcome.report;
                if crate::sys::at_thread_exit(|| LAST_CALL.with(|last| last.set(None))) {
                    LAST_CALL.with(|last| last.set(Some(outcome)));
                    report
                } else {
                    Report { message: OutcomeRef::success().report.message, ..report }
                }
            }
            Err(status) => Report::of_error(status, boundary::last_error()),
        };
    // SAFETY: the header's conditions; the two types are laid out alike.
    if let Some(result) = unsafe { result.cast::<Report>().as_mut() } {
        *result = report;
    }
    report.status as tl_status
}

/// `tl_call` without the blocking. `*out` ends as the job does, or at `timeout` even if the job is stuck: as
/// `TL_ABANDONED`, and the job's own result then goes to `done`. Cancelling `*out` cancels the job. `arg` follows
/// `tl_call`'s rule, but is never written back: `tl_task_arg` is the job's copy if the job ended in time, and
/// otherwise NULL. `room_timeout` is invalid without `TL_JOB_MAY_BLOCK`. `out` is as for `tl_submit`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tl_call_async(
    scheduler: *mut tl_scheduler,
    r#fn: tl_job_fn,
    arg: *mut c_void,
    options: *const tl_job_options,
    out: *mut *mut tl_task,
) -> tl_status {
    // SAFETY: the header's conditions.
    unsafe {
        starting(out, |handout| {
            with_options(Via::CallAsync, scheduler, r#fn, arg, options, |scheduler, options, _| {
                call::call_async(scheduler, options, |task| handout.give(|| task))
            })
        })
    }
}

/// Submits a job that is queued when `task` has ended as `when` says, and then after its `delay`. It reads
/// `task` through `tl_job_awaited`. Otherwise it does not run: a failure or a cancellation passes down
/// unchanged, and an unmatched success ends it as `TL_CANCELLED`. The caller keeps its reference to `task`.
/// `out` is as for `tl_submit`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tl_task_then(
    task: *mut tl_task,
    when: i32,
    scheduler: *mut tl_scheduler,
    r#fn: tl_job_fn,
    arg: *mut c_void,
    options: *const tl_job_options,
    out: *mut *mut tl_task,
) -> tl_status {
    // SAFETY: the header's conditions.
    unsafe {
        starting(out, |handout| {
            let task = borrow(task, "task")?;
            let when = match when {
                TL_AFTER_SUCCESS => When::Success,
                TL_AFTER_FAILURE => When::Failure,
                TL_AFTER_CANCEL => When::Cancel,
                TL_AFTER_ANY => When::Any,
                other => return Err(unknown("when", other)),
            };
            with_options(Via::Then, scheduler, r#fn, arg, options, |scheduler, options, _| {
                context::with(|cx| {
                    let mut job = Prepared::once(cx, scheduler, options)?;
                    handout.give(|| job.job().into_task());
                    job.submit(cx, scheduler, options, Start::After(&task, when), options.time_zero())
                })
            })
        })
    }
}
