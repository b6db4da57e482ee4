//! Where the flight recorder hears of jobs. Every hook but `fetched` is called under no spin lock.
//!
//! Reading the clock is most of the cost, so work that a thread already holds when a post ends is dated
//! from that end.
//! The atomics here are Relaxed and pair with nothing: they are hints, and the ring has its own locks.

use std::cell::Cell;

use super::ring::{self, Kind, Ring};
use super::{Gates, Locked, Phase, SchedulerRef, context, meter, tree};
use crate::error::{Error, Result};
use crate::raw::host::Callback;
use crate::raw::{Id, Work};
use crate::runtime::name::Name;
use crate::sys::sync::{AtomicU64, Mutex, Relaxed, global, local};
use crate::time::{Duration, Instant};

const DEFAULT_BYTES: usize = 4 << 20;
/// How often a busy scheduler's counters are recorded.
const SAMPLE_PERIOD: u64 = Duration::from_millis(1).as_nanos();
const SAMPLERS: usize = 256;
/// In `POST_ENDED`: the thread has fetched work and begun none of it.
const FETCHED: u64 = 1;

global! {
    /// When the trace began; 0 while there is none.
    static STARTED: AtomicU64 = AtomicU64::new(0);
}
global! {
    /// Held while a trace starts or stops.
    static SWITCH: Mutex<()> = Mutex::new(());
}
global! {
    /// When the next sample is due, by serial number. The lowest bit says that the last one found a queue.
    static SAMPLE_AT: [AtomicU64; SAMPLERS] = [const { AtomicU64::new(0) }; SAMPLERS];
}
global! {
    /// Counted under a scheduler's lock, so it orders the marks of that scheduler's states.
    static STATES_READ: AtomicU64 = AtomicU64::new(0);
}
local! {
    /// When this thread's last post ended, if it has run and fetched nothing since, and is in the same turn.
    static POST_ENDED: Cell<u64> = Cell::new(0);
}

/// A state's name in the trace, and whether a scheduler is in it of itself, not by its parent's.
type State = (&'static str, fn(&Locked) -> bool);

pub const STATES: [State; 5] = [
    ("paused", |locked| locked.own_gates.has(Gates::PAUSED)),
    ("offline", |locked| locked.own_gates.has(Gates::OFFLINE)),
    ("disconnected", |locked| locked.own_gates.has(Gates::DISCONNECTED)),
    ("stalled", |locked| locked.is_stalled),
    ("in transaction", |locked| locked.has_transactions),
];

/// From the lowest bit: one for each of `STATES`, then `UNCHANGED`, then the count of `STATES_READ`.
#[derive(Clone, Copy)]
pub struct States(pub u64);

impl States {
    const UNCHANGED: u64 = 1 << STATES.len();

    pub fn has(self, index: usize) -> bool {
        self.0 & (1 << index) != 0
    }

    /// Whether they have held since the scheduler's last mark, which may have been written over.
    pub fn is_unchanged(self) -> bool {
        self.0 & Self::UNCHANGED != 0
    }
}

/// 0 is the default size.
pub fn start(max_bytes: usize) -> Result {
    if (1..ring::MIN_BYTES).contains(&max_bytes) {
        let least = ring::MIN_BYTES;
        return Err(Error::invalid(format!("`max_bytes` is {max_bytes}, and the least is {least}")));
    }
    let _switch = SWITCH.lock();
    if is_on() {
        return Err(Error::invalid("a trace is already running"));
    }
    ring::open(if max_bytes == 0 { DEFAULT_BYTES } else { max_bytes })?;
    SAMPLE_AT.iter().for_each(|due| due.store(0, Relaxed));
    STARTED.store(now().max(1), Relaxed);
    mark_every_scheduler();
    Ok(())
}

/// Also returns when the trace began.
pub fn stop() -> Result<(Ring, u64)> {
    let _switch = SWITCH.lock();
    if is_on() {
        mark_every_scheduler();
    }
    let started = STARTED.swap(0, Relaxed);
    Ok((ring::close().ok_or_else(|| Error::invalid("no trace is running"))?, started))
}

#[inline]
pub fn is_on() -> bool {
    STARTED.load(Relaxed) != 0
}

#[inline]
fn mark(scheduler: &SchedulerRef, kind: Kind, number: u64, time: u64) {
    context::with(|cx| ring::write(&cx.stats(), scheduler, kind, number, time, None));
}

/// The ring keeps times as plain nanoseconds.
fn now() -> u64 {
    Instant::now().as_nanos()
}

#[cold]
fn submitted(scheduler: &SchedulerRef, kind: Kind, id: u64) {
    let time = now();
    mark(scheduler, kind, id, time);
    sample_if_due(scheduler, time, 1);
}

/// The post is about to be queued.
pub fn post_submitted(scheduler: &SchedulerRef, id: u64) {
    submitted(scheduler, Kind::PostSubmitted, id);
}

/// A step of the job is about to be queued.
#[inline]
pub fn job_submitted(scheduler: &SchedulerRef, job: Id) {
    if is_on() {
        submitted(scheduler, Kind::JobSubmitted, job.0 as u64);
    }
}

/// The same, for a job that was queued at that time, under its scheduler's lock.
#[inline]
pub fn job_submitted_at(submission: Option<(SchedulerRef, Id, Instant)>) {
    if let Some((scheduler, job, time)) = submission {
        mark(&scheduler, Kind::JobSubmitted, job.0 as u64, time.as_nanos());
        sample_if_due(&scheduler, time.as_nanos(), 0);
    }
}

/// The post was not queued after all, so no run of an equal post is its run.
#[cold]
pub fn post_refused(scheduler: &SchedulerRef, id: u64) {
    if is_on() {
        mark(scheduler, Kind::PostRefused, id, now());
    }
}

/// This thread has taken work from a queue or from another thread.
#[inline]
pub fn fetched() {
    if is_on() {
        POST_ENDED.with(|ended| ended.set(FETCHED));
    }
}

/// Returns the time to pass to `ran`.
#[cold]
pub fn begin(scheduler: &SchedulerRef) -> u64 {
    let ended = POST_ENDED.with(Cell::take);
    if ended == FETCHED {
        sample_if_emptied(scheduler);
    }
    let follows = ended > STARTED.load(Relaxed).max(FETCHED) && scheduler.kind != super::Kind::Inline;
    let now = if follows { ended } else { self::now() };
    sample_if_due(scheduler, now, 0);
    now
}

/// One step of a job has run on this thread since `begun`. Returns the time.
#[cold]
pub fn ran(scheduler: &SchedulerRef, id: u64, name: &Name, begun: u64) -> u64 {
    let now = self::now();
    context::with(|cx| ring::write(&cx.stats(), scheduler, Kind::Ran, id, begun, Some((name, now))));
    if scheduler.is_spaced {
        for (host, gap) in scheduler.with_hosts().filter_map(|host| Some((host, host.gap()?))) {
            mark(host, Kind::GapBegan, gap.as_nanos(), now);
        }
    }
    now
}

#[cold]
pub fn run_post(scheduler: &SchedulerRef, post: Callback) {
    let (id, begun) = (Work::post(post).id(), begin(scheduler));
    post.call();
    let now = ran(scheduler, id, &Name::NONE, begun);
    // After an inline post, the thread goes back to the host.
    if scheduler.kind != super::Kind::Inline {
        POST_ENDED.with(|ended| ended.set(now));
    }
}

#[cold]
pub fn turn_ended(scheduler: &SchedulerRef) {
    POST_ENDED.with(Cell::take);
    sample_if_emptied(scheduler);
}

/// The scheduler may have entered or left one of `STATES`.
#[inline]
pub fn state_changed(scheduler: &SchedulerRef) {
    if is_on() {
        mark_states(scheduler, 0);
    }
}

/// The scheduler is about to enter or leave one of `STATES`. Without this mark, a state that began before the
/// oldest mark would show only its end.
#[inline]
pub fn state_will_change(scheduler: &SchedulerRef) {
    if is_on() {
        mark_states(scheduler, States::UNCHANGED);
    }
}

/// Gives the tracks of states and losses their first and last values.
fn mark_every_scheduler() {
    for scheduler in tree::roots(usize::MAX).iter().flat_map(tree::with_descendants) {
        mark_states(&scheduler, States::UNCHANGED);
        mark_losses(&scheduler, now());
    }
}

/// A scheduler that has closed is in no state.
#[cold]
fn mark_states(scheduler: &SchedulerRef, unchanged: u64) {
    let locked = scheduler.lock();
    let is_in = |&index: &usize| locked.phase != Phase::Closed && STATES[index].1(&locked);
    let states: u64 = (0..STATES.len()).filter(is_in).map(|index| 1 << index).sum();
    let (count, time) = (STATES_READ.fetch_add(1, Relaxed), now());
    drop(locked);
    if states != 0 || unchanged == 0 {
        mark(scheduler, Kind::States, count << (STATES.len() + 1) | unchanged | states, time);
    }
}

/// These counts have a track only once they have left 0.
fn mark_losses(scheduler: &SchedulerRef, time: u64) {
    let cancelled = scheduler.extra.get().map_or(0, |extra| meter::read(&extra.counters.cancelled));
    for (kind, count) in [(Kind::Cancelled, cancelled), (Kind::MissedTicks, scheduler.missed_ticks())] {
        if count != 0 {
            mark(scheduler, kind, count, time);
        }
    }
}

/// Ends the tracks of a scheduler that has closed.
pub(super) fn closed(scheduler: &SchedulerRef) {
    if is_on() {
        mark_losses(scheduler, now());
        if scheduler.gates() != Gates::OPEN {
            mark_states(scheduler, 0);
        }
    }
}

/// A pool has gained or lost a thread.
pub fn resized(pool: &SchedulerRef) {
    if is_on() {
        sample(pool, 0);
    }
}

#[inline]
fn sampler(scheduler: &SchedulerRef) -> &'static AtomicU64 {
    &SAMPLE_AT[scheduler.serial as usize % SAMPLERS]
}

#[inline]
fn sample_if_due(scheduler: &SchedulerRef, now: u64, arriving: u64) {
    if now >= sampler(scheduler).load(Relaxed) && scheduler.kind != super::Kind::Inline {
        sample(scheduler, arriving);
    }
}

/// A queue that has emptied since its last sample may get no other for a long time.
fn sample_if_emptied(scheduler: &SchedulerRef) {
    if sampler(scheduler).load(Relaxed) & 1 != 0 && scheduler.ready() == 0 && !scheduler.has_taken_work() {
        sample(scheduler, 0);
    }
}

#[inline(never)]
fn sample(scheduler: &SchedulerRef, arriving: u64) {
    let (queued, now) = (scheduler.queued() as u64 + arriving, self::now());
    sampler(scheduler).store((now + SAMPLE_PERIOD) & !1 | u64::from(queued != 0), Relaxed);
    mark(scheduler, Kind::Queued, queued, now);
    mark_losses(scheduler, now);
    if scheduler.kind == super::Kind::Pool {
        mark(scheduler, Kind::Threads, scheduler.driver.threads().into(), now);
    }
}
