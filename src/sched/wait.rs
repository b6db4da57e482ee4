//! Blocking a thread until a task is published. Every wait in the library comes through here.

use super::context::{self, Context, Held};
use super::deadlock::Listed;
use super::kinds::custom;
use super::{Kind, thread_stats, tree};
use crate::error::{Error, Result, Status};
use crate::runtime::park::Parker;
use crate::runtime::simulation::{self, ControllerWait};
use crate::runtime::spin::Spun;
use crate::runtime::{events, trampoline};
use crate::sync::{RunningCallback, TokenRef, delay};
use crate::task::combine::{Until, combine};
use crate::task::{Cause, TaskRef, WaitEdge};
use crate::time::{Duration, Instant, RealInstant, clock};

/// Long enough to see a sleeping thread wake and answer.
const SPIN: Duration = Duration::from_micros(60);
/// How soon, and then at least how often, a waiter looks for a cycle that has closed without anyone starting
/// to wait.
const FIRST_RECHECK: Duration = Duration::from_millis(20);
const MAX_RECHECK: Duration = Duration::from_secs(1);

/// Returns whether the task ended by the deadline. A deadline of `PAST` only looks.
#[inline]
pub fn for_task(task: &TaskRef, deadline: Instant) -> Result<bool> {
    if task.is_published() { Ok(true) } else { for_task_or_refuse(task, deadline, || true) }
}

/// `may_refuse` is asked when the wait could never end. If it says no, the wait goes on.
pub fn for_task_or_refuse(task: &TaskRef, deadline: Instant, may_refuse: impl Fn() -> bool) -> Result<bool> {
    context::with(|cx| {
        if !cx.holds_nothing() {
            let is_own = |held: &Held| matches!(*held, Held::Done(id) | Held::Ending(id) if id == task.id());
            if task.outcome().is_some() && cx.held.any(is_own) {
                return Ok(true);
            }
            let pool = cx.with_current(|current| {
                current.filter(|own| own.kind == Kind::Pool && cx.is_home(own)).map(|own| own.id())
            });
            if let Some(pool) = pool.filter(|_| deadline == Instant::NEVER && cx.has_stack_to_spare()) {
                if task.erased().run_for_waiter(pool) && task.is_published() {
                    return Ok(true);
                }
            }
        }
        block(cx, task, || WaitEdge::Task(task.clone()), deadline, &may_refuse)
    })
}

/// Waits for a task of the library's own, which depends on `edge`.
pub fn for_event(event: &TaskRef, edge: WaitEdge, deadline: Instant) -> Result<bool> {
    context::with(|cx| block(cx, event, || edge, deadline, &|| true))
}

/// As `for_event`, for a wait that cannot be given up. Whoever else closes a cycle with it is refused.
pub fn insist_on_event(event: &TaskRef, edge: WaitEdge) {
    context::with(|cx| block(cx, event, || edge, Instant::NEVER, &|| false)).expect("it is never refused");
}

/// As `for_event`, and the wait also ends when `token` fires.
pub fn for_event_or_token(
    event: &TaskRef,
    token: Option<&TokenRef>,
    edge: WaitEdge,
    deadline: Instant,
) -> Result {
    let Some(token) = token else { return for_event(event, edge, deadline).map(drop) };
    let fired = delay::until_fired(token)?;
    let waited = combine(Until::First, vec![event.clone(), fired.clone()])
        .and_then(|either| for_event(&either, edge, deadline));
    fired.erased().cancel(Cause::Request);
    waited.map(drop)
}

pub fn sleep_until(deadline: Instant) -> Result {
    context::with(|cx| sleep(cx, &TaskRef::never(), WaitEdge::Nothing, deadline, &|| true)).map(drop)
}

/// Waits until no event handler from before `generation` is running. That is rare enough to poll for.
pub fn for_older_handlers(generation: u64) -> Result {
    while let Some(thread) = events::thread_in_older_handler(generation) {
        for_event(&TaskRef::never(), WaitEdge::Thread(thread), Instant::after(Duration::from_millis(1)))?;
    }
    Ok(())
}

/// Waits for a token's callback to return.
pub fn for_callback(callback: RunningCallback) -> Result {
    for_event(&callback.returned, WaitEdge::Thread(callback.thread), Instant::NEVER).map(drop)
}

#[inline(never)]
fn block(
    cx: &Context,
    task: &TaskRef,
    edge: impl FnOnce() -> WaitEdge,
    deadline: Instant,
    may_refuse: &dyn Fn() -> bool,
) -> Result<bool> {
    if task.is_published() || deadline == Instant::PAST {
        return Ok(task.is_published());
    }
    trampoline::flush();
    // A short timeout may be overrun by the spin, but by less than a sleep would overrun it.
    if cx.spin.spin(SPIN, || task.is_published()) != Spun::InVain || task.is_published() {
        return Ok(true);
    }
    sleep(cx, task, edge(), deadline, may_refuse)
}

/// Parks on behalf of one wait of the host's.
pub(super) struct Parking(Option<ControllerWait>);

impl Parking {
    pub fn begin(deadline: Instant) -> Self {
        Self(simulation::is_controller().then(|| ControllerWait::begin(deadline)))
    }

    /// Fails if the clock is simulated, and the simulation has got nowhere.
    pub fn park(&mut self, cx: &Context, parker: &Parker, until: Instant) -> Result {
        cx.blocking(|| match &mut self.0 {
            Some(wait) => wait.park(parker, until).then_some(()).ok_or_else(no_progress),
            None => {
                parker.park(until);
                Ok(())
            }
        })
    }
}

/// One wait of the host's that is made of many short ones.
pub struct Rounds {
    deadline: Instant,
    began: RealInstant,
    count: u32,
}

impl Rounds {
    pub fn until(deadline: Instant) -> Self {
        Self { deadline, began: RealInstant::now(), count: 0 }
    }

    /// Waits for `event` for about `pause`.
    pub fn wait(&mut self, event: &TaskRef, pause: Duration) -> Result {
        self.count += 1;
        // Simulated rounds grow without limit, so that a week of them takes no real time.
        let pause =
            if clock::is_simulated() { pause * (1 << self.count.saturating_sub(16).min(20)) } else { pause };
        for_event(event, WaitEdge::Nothing, self.deadline.min(Instant::after(pause)))?;
        let is_futile = simulation::is_controller()
            && self.deadline == Instant::NEVER
            && (self.began + clock::PATIENCE).has_passed();
        if is_futile { Err(no_progress()) } else { Ok(()) }
    }
}

/// What each busy thread is doing, and whether there are any and all their jobs have names.
fn busy_jobs() -> (Vec<String>, bool) {
    let waiting = super::deadlock::waiters();
    let schedulers: Vec<_> = tree::roots(usize::MAX).iter().flat_map(tree::with_descendants).collect();
    let (mut states, mut are_named) = (Vec::new(), true);
    for thread in thread_stats::with_all(|threads| threads.cloned().collect::<Vec<_>>()) {
        let Some(scheduler) = schedulers.iter().find(|scheduler| Some(scheduler.id()) == thread.current())
        else {
            continue;
        };
        let is_waiting = waiting.iter().any(|waiter| waiter.thread == thread.id);
        let (job, state) =
            (*thread.job_name.lock(), if is_waiting { "waits in the library" } else { "is running" });
        states.push(format!("job \"{}\" of \"{}\" {state}", job.as_str(), scheduler.name));
        are_named &= !job.is_empty();
    }
    are_named &= !states.is_empty();
    (states, are_named)
}

#[cold]
fn no_progress() -> Error {
    /// A job that keeps yielding has no name, and perhaps no thread, between two steps.
    const MAX_LOOKS: u32 = 100;
    let (mut states, mut are_named) = busy_jobs();
    for _ in 1..MAX_LOOKS {
        if are_named {
            break;
        }
        crate::sys::sleep(Duration::from_millis(1).to_std());
        (states, are_named) = busy_jobs();
    }
    let cause = if states.is_empty() {
        "no job is running, and nothing that is due ends this wait".into()
    } else {
        states.join("; ")
    };
    let seconds = clock::PATIENCE.as_millis() / 1000;
    Error::new(
        Status::WouldDeadlock,
        format!("simulated time has made no progress for {seconds} real seconds: {cause}"),
    )
}

#[cold]
fn sleep(
    cx: &Context,
    task: &TaskRef,
    edge: WaitEdge,
    deadline: Instant,
    may_refuse: &dyn Fn() -> bool,
) -> Result<bool> {
    custom::hand_over_unsent_turns();
    let rechecks =
        !matches!(edge, WaitEdge::Nothing) && (cx.can_be_waited_for() || matches!(edge, WaitEdge::Thread(_)));
    let waiter = Listed::new(cx, Some(task.clone()), edge, deadline);
    let mut cycle = waiter.find_cycle(cx);
    if !task.watch(waiter.part(|waiter| &waiter.node)) {
        return Ok(true);
    }
    let (mut parking, mut period) = (Parking::begin(deadline), FIRST_RECHECK);
    let mut recheck_at = if rechecks { Instant::after(period) } else { Instant::NEVER };
    let refusal = loop {
        if let Some(cycle) = cycle.take() {
            if may_refuse() {
                break Some(cycle);
            }
            waiter.insist();
        }
        let parked = parking.park(cx, &waiter.parker, deadline.min(recheck_at));
        if task.is_published() {
            break None;
        }
        if let Some(error) = parked.err().filter(|_| may_refuse() || deadline != Instant::NEVER) {
            break Some(error);
        }
        if deadline.has_passed() && parking.0.as_ref().is_none_or(ControllerWait::was_woken) {
            break None;
        }
        if recheck_at.has_passed() {
            // A simulated week must not take a wake-up for each of its seconds.
            period = if clock::is_simulated() { period * 2 } else { MAX_RECHECK.min(period * 2) };
            recheck_at = Instant::after(period);
            cycle = waiter.find_cycle(cx);
        }
    };
    task.unwatch(&waiter.node);
    refusal.map_or_else(|| Ok(task.is_published()), Err)
}
