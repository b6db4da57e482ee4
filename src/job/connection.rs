//! A scheduler's connection: opening it, backing off, and closing it when it breaks.
//!
//! ```text
//! Idle --> Connecting --> Open --> Breaking --> Disconnecting --> Idle
//!   ^-------- failed
//! ```
//!
//! Each job that has started, and each connection of a lane that is not `Idle`, is a *user*. A connection
//! that is `Breaking` waits for its users to go.

use std::sync::Arc;

use super::finish::Place;
use super::{JobKind, JobRef, JobSpec, Options, Prepared, Runnable};
use crate::error::{Error, Result};
use crate::raw::host::{Bound, Callback, JobFn};
use crate::raw::{Shared, SpinGuard, SpinLock};
use crate::runtime::name::Name;
use crate::runtime::{events, simulation};
use crate::sched::{Admission, Connector, Gates, Phase, SchedulerRef, SchedulerTimer, trace, tree};
use crate::task::{Cause, OutcomeRef};
use crate::time::{Duration, Instant};

/// Most stopped jobs end sooner than this, and so cost no search. It is well under the default back-off.
const STRANDED_CHECK: Duration = Duration::from_millis(20);

pub struct Settings {
    pub connect: Bound<JobFn>,
    pub disconnect: Option<Callback>,
    pub connect_timeout: Duration,
    pub backoff: Duration,
    pub backoff_max: Duration,
    pub fails_fast: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Link {
    #[default]
    Idle,
    Connecting,
    Open,
    Breaking,
    Disconnecting,
}

/// A connection, as a snapshot shows it.
#[derive(Clone, Default)]
pub struct Status {
    pub link: Link,
    pub is_offline: bool,
    /// While it backs off.
    pub retry_at: Option<Instant>,
    pub attempts: u64,
    pub failures: u64,
    pub disconnects: u64,
    pub last_failure: Option<String>,
}

struct State {
    status: Status,
    users: usize,
    /// The `connect` or `disconnect` that is queued or in flight.
    job: Option<JobRef>,
    /// The next wait, before its shortening.
    backoff: Duration,
    /// Whether to connect again at once: a job has succeeded on this connection, or its parent's has broken.
    skips_backoff: bool,
    /// Whether a closing scheduler is owed one more attempt.
    is_hurried: bool,
    /// The serials of the schedulers that were closing when this attempt began. It is their work's last.
    last_for: Vec<u32>,
    /// Whether it is being closed because its scheduler has nothing left to do.
    is_for_closing: bool,
    is_retired: bool,
    random: fastrand::Rng,
    timer: Option<Shared<SchedulerTimer>>,
}

pub struct Connection {
    settings: Settings,
    /// A lane's is locked before its parent's, and after a scheduler or a job.
    state: SpinLock<State>,
}

pub fn new(settings: Settings) -> Arc<dyn Connector> {
    let state = State {
        status: Status::default(),
        users: 0,
        job: None,
        backoff: settings.backoff,
        skips_backoff: false,
        is_hurried: false,
        last_for: Vec::new(),
        is_for_closing: false,
        is_retired: false,
        random: fastrand::Rng::with_seed(simulation::seed()),
        timer: None,
    };
    Arc::new(Connection { settings, state: SpinLock::new(state) })
}

/// A connection, and the scheduler that has it.
#[derive(Clone, Copy)]
struct Device<'a>(&'a SchedulerRef, &'a Connection);

fn own(scheduler: &SchedulerRef) -> Option<Device<'_>> {
    scheduler.connector()?.as_any().downcast_ref().map(|connection| Device(scheduler, connection))
}

fn nearest(scheduler: &SchedulerRef) -> Option<Device<'_>> {
    scheduler.with_hosts().find_map(own)
}

pub fn status(scheduler: &SchedulerRef) -> Option<Status> {
    own(scheduler).map(|device| device.lock().status.clone())
}

pub(super) fn connect_timeout(scheduler: &SchedulerRef) -> Duration {
    own(scheduler).map_or(Duration::FOREVER, |device| device.1.settings.connect_timeout)
}

/// Counts a user of the connection that the scheduler's jobs need, unless that is not open.
pub(super) fn try_use(scheduler: &SchedulerRef) -> bool {
    nearest(scheduler).is_none_or(|device| {
        let mut state = device.lock();
        let is_open = state.status.link == Link::Open;
        state.users += usize::from(is_open);
        is_open
    })
}

/// For a job that `try_use` has turned away. Whoever broke the connection may not have closed the gate yet, and
/// until then the job would be dequeued again and again.
pub(super) fn close_gate(scheduler: &SchedulerRef) {
    if let Some(device) = nearest(scheduler) {
        device.show_gates();
    }
}

pub(super) fn is_open_for(scheduler: &SchedulerRef) -> bool {
    nearest(scheduler).is_none_or(|device| device.lock().status.link == Link::Open)
}

/// Undoes `try_use`.
pub(super) fn stop_using(scheduler: &SchedulerRef, has_succeeded: bool) {
    let Some(device) = nearest(scheduler) else { return };
    for device in device.0.with_hosts().filter_map(own).filter(|_| has_succeeded) {
        let mut state = device.lock();
        if state.status.link == Link::Open {
            state.skips_backoff = true;
            state.backoff = device.1.settings.backoff;
        }
    }
    let mut state = device.lock();
    state.users -= 1;
    device.advance(state);
}

pub fn disconnect(scheduler: &SchedulerRef) -> Result {
    let none = || {
        Error::invalid(format!(
            "the `scheduler` \"{}\" has no `connect`, nor has one above it",
            scheduler.name
        ))
    };
    nearest(scheduler).map(Device::break_link).ok_or_else(none)
}

/// A `connect` or a `disconnect` has ended.
pub(super) fn end_job(mut runnable: Runnable, outcome: OutcomeRef, place: Place) {
    let (job, owned) = runnable.split();
    job.ensure_registered();
    outcome.observe();
    let device = own(job.scheduler()).expect("the job is its connection's");
    let _own = device.lock().job.take();
    // Before the transaction ends, so that the jobs which have waited for it keep their order.
    match job.kind {
        JobKind::Connect if outcome.is_ok() => device.note_connected(),
        JobKind::Connect => device.note_failed(job, &outcome),
        _ => device.note_disconnected(),
    }
    job.release_round_anywhere(owned, false);
    runnable.finish(outcome, place);
}

impl<'a> Device<'a> {
    fn lock(self) -> SpinGuard<'a, State> {
        self.1.state.lock()
    }

    fn try_use_parent(self) -> bool {
        self.0.host().is_none_or(try_use)
    }

    fn is_parent_open(self) -> bool {
        self.0.host().is_none_or(is_open_for)
    }

    fn for_each_below(self, act: impl Fn(Device)) {
        tree::for_each_lane(self.0, &mut |lane| {
            own(lane).filter(|_| lane.id() != self.0.id()).map_or((), &act)
        });
    }

    /// Makes the scheduler's gates agree with the state. Of two calls that race, the later reads the later state.
    fn show_gates(self) {
        let offline =
            if self.1.settings.fails_fast { Gates::OFFLINE | Gates::FAILING_OFFLINE } else { Gates::OFFLINE };
        trace::state_will_change(self.0);
        let (mut locked, state) = (self.0.lock(), self.lock());
        let gates = match (state.status.link, state.status.is_offline) {
            (Link::Open, _) => Gates::OPEN,
            (_, true) => Gates::DISCONNECTED | offline,
            (_, false) => Gates::DISCONNECTED,
        };
        locked.set_own_gates(Gates::DISCONNECTED | Gates::OFFLINE | Gates::FAILING_OFFLINE, gates);
        drop((state, locked));
        trace::state_changed(self.0);
        self.0.pass_gates_down();
    }

    /// Starts whichever job the state calls for.
    fn advance(self, mut state: SpinGuard<'_, State>) {
        let (scheduler, settings) = (self.0, &self.1.settings);
        let is_due =
            state.status.retry_at.is_none() && !state.is_retired && scheduler.phase() < Phase::Cancelling;
        let (options, kind) = match (state.status.link, settings.disconnect) {
            (Link::Idle, _) if is_due && self.try_use_parent() => {
                state.status.link = Link::Connecting;
                state.status.attempts += 1;
                state.is_hurried = false;
                let spec = JobSpec::without_copy(settings.connect.into());
                (
                    Options { spec, name: Name::new("connect"), is_exclusive: true, ..Options::DEFAULT },
                    JobKind::Connect,
                )
            }
            (Link::Breaking, callback) if state.users == 0 => {
                state.status.link = Link::Disconnecting;
                let Some(callback) = callback else {
                    drop(state);
                    return self.note_disconnected();
                };
                (Options { name: Name::new("disconnect"), ..Options::DEFAULT }, JobKind::Disconnect(callback))
            }
            _ => return,
        };
        drop(state);
        if matches!(kind, JobKind::Connect) {
            self.note_who_is_closing();
        }
        let mut job = Prepared::accepted(scheduler, &options, kind);
        job.runnable().owned().flow = 0;
        self.lock().job = Some(job.job());
        if job.queue(scheduler, Admission::RESUMED).is_err() {
            // Only an attempt can find the scheduler closed.
            let _job = self.lock().job.take();
            self.become_idle(self.lock(), false);
        }
    }

    /// Follows the start of an attempt, so a scheduler that this misses asks for another through `hurry`.
    fn note_who_is_closing(self) {
        let mut closing = Vec::new();
        tree::for_each_lane(self.0, &mut |member| {
            closing.extend(member.is_closing().then_some(member.serial))
        });
        let _earlier = std::mem::replace(&mut self.lock().last_for, closing);
    }

    fn arm_timer(self, state: &mut State, at: Instant) {
        let timer = state.timer.get_or_insert_with(|| SchedulerTimer::new(self.0, "backoff", on_timer));
        self.0.arm_wake_up(timer.part(|own| &own.timer), at, Duration::ZERO);
    }

    fn become_idle(self, mut state: SpinGuard<'_, State>, backs_off: bool) {
        state.status.link = Link::Idle;
        if backs_off && !state.is_retired {
            let (longest, cut) = (state.backoff, state.backoff.as_nanos() / 4);
            let retry_at = Instant::after(longest - Duration::from_nanos(state.random.u64(..=cut)));
            state.backoff = (longest * 2).min(self.1.settings.backoff_max);
            state.status.retry_at = Some(retry_at);
            self.arm_timer(&mut state, retry_at);
        }
        drop(state);
        if let Some(parent) = self.0.host() {
            stop_using(parent, false);
        }
    }

    fn note_connected(self) {
        let mut state = self.lock();
        state.status.link = Link::Open;
        state.skips_backoff = false;
        state.is_hurried = false;
        let was_offline = std::mem::take(&mut state.status.is_offline);
        drop(state);
        self.show_gates();
        if was_offline {
            events::raise(events::Kind::Online, &self.0.name, "connect", || {
                format!("\"{}\" is online", self.0.name)
            });
        }
        if self.is_parent_open() {
            self.for_each_below(|lane| lane.advance(lane.lock()))
        } else {
            self.follow_parent()
        }
    }

    fn note_failed(self, job: &JobRef, outcome: &OutcomeRef) {
        let scheduler = self.0;
        // Its scheduler is closing, or its parent's connection has broken: the device has not failed.
        if matches!(job.stop_cause(), Some(Cause::Shutdown | Cause::Drain | Cause::Disconnected)) {
            self.become_idle(self.lock(), job.stop_cause() != Some(Cause::Disconnected));
            return self.advance(self.lock());
        }
        scheduler.note_failure(&job.name, outcome);
        let message = outcome.message().to_string_lossy().into_owned();
        let mut state = self.lock();
        let (was_offline, is_hurried) =
            (std::mem::replace(&mut state.status.is_offline, true), state.is_hurried);
        let last_for = std::mem::take(&mut state.last_for);
        state.status.failures += 1;
        state.status.last_failure = Some(message.clone());
        self.become_idle(state, !is_hurried);
        self.show_gates();
        if !was_offline {
            events::raise(events::Kind::Offline, &scheduler.name, "connect", || {
                format!("\"{}\" is offline: {message}", scheduler.name)
            });
        }
        // The lanes come in the same order as when the list was made.
        let mut rest = &last_for[..];
        let mut was_closing = |serial| {
            rest.iter().position(|&other| other == serial).inspect(|&found| rest = &rest[found..]).is_some()
        };
        tree::for_each_lane(scheduler, &mut |member| {
            if self.1.settings.fails_fast || (member.is_closing() && was_closing(member.serial)) {
                member.evict_unstarted(Cause::Offline);
            }
        });
        self.advance(self.lock());
    }

    fn note_disconnected(self) {
        // A drain does not wait out a back-off for as long as connecting succeeds.
        let mut is_draining = false;
        tree::for_each_lane(self.0, &mut |member| {
            is_draining |= member.is_closing() && member.has_unstarted()
        });
        let mut state = self.lock();
        state.status.disconnects += 1;
        // A scheduler that is closing connects again only for work that comes after all.
        let backs_off = std::mem::take(&mut state.is_for_closing)
            || !(state.skips_backoff || state.is_hurried || is_draining);
        self.become_idle(state, backs_off);
        self.show_gates();
        self.advance(self.lock());
    }

    fn break_link(self) {
        let mut state = self.lock();
        if state.status.link != Link::Open {
            return;
        }
        state.status.link = Link::Breaking;
        // Nothing disconnects until every job has been told.
        state.users += 1;
        drop(state);
        self.show_gates();
        self.for_each_below(|lane| lane.follow_parent());
        tree::for_each_lane(self.0, &mut |member| member.cancel_started(Cause::Disconnected));
        let mut state = self.lock();
        state.users -= 1;
        self.advance_breaking(state);
    }

    /// For as long as users remain, looks again for jobs that they would wait for in vain.
    fn advance_breaking(self, mut state: SpinGuard<'_, State>) {
        if state.status.link == Link::Breaking && state.users > 0 {
            self.arm_timer(&mut state, Instant::after(STRANDED_CHECK));
        }
        self.advance(state);
    }

    /// The connection that this one runs over has broken.
    fn follow_parent(self) {
        let mut state = self.lock();
        state.skips_backoff |= state.status.link == Link::Open;
        let attempt = state.job.clone().filter(|_| state.status.link == Link::Connecting);
        drop(state);
        attempt.map_or_else(|| self.break_link(), |attempt| attempt.ask_to_stop(Cause::Disconnected));
    }

    fn end_backoff(self, mut state: SpinGuard<'_, State>) {
        // A connection that is breaking uses the same timer, and must keep it.
        let was_backing_off = state.status.retry_at.take().is_some();
        if let Some(own) = state.timer.as_ref().filter(|_| was_backing_off) {
            self.0.disarm_wake_up(&own.timer);
        }
        self.advance(state);
    }
}

fn on_timer(scheduler: &SchedulerRef) {
    let device = own(scheduler).expect("the timer is its connection's");
    let state = device.lock();
    if state.status.link == Link::Breaking {
        drop(state);
        super::stranded::cancel(scheduler);
        return device.advance_breaking(device.lock());
    }
    // The wake-up may be left over from a back-off that was cut short.
    if state.status.retry_at.is_some_and(Instant::has_passed) {
        device.end_backoff(state);
    }
}

impl Connector for Connection {
    fn try_connecting(&self, scheduler: &SchedulerRef) {
        trace::state_changed(scheduler);
        Device(scheduler, self).advance(self.state.lock());
    }

    fn wind_down(&self, scheduler: &SchedulerRef) {
        let Some(job) = self.state.lock().job.clone() else { return };
        if matches!(job.kind, JobKind::Disconnect(_)) {
            // It is queued afresh, to pass a pause.
            let mut locked = scheduler.lock();
            let was_queued = job.entry.node.is_linked() && locked.register(job.part(|job| &job.entry.node));
            locked.settle();
            return if was_queued {
                job.requeue()
            };
        }
        let mut is_needed = false;
        tree::for_each_lane(scheduler, &mut |member| {
            is_needed |= !member.is_closing() || member.has_unstarted()
        });
        if scheduler.is_in(Phase::Cancelling) {
            job.ask_to_stop(Cause::Shutdown);
        } else if !is_needed && scheduler.gates().has(Gates::PAUSED) {
            job.stop_if(Cause::Drain, |state| !state.has_started());
        }
    }

    fn hurry(&self, scheduler: &SchedulerRef) {
        let mut state = self.state.lock();
        state.is_hurried |= state.status.link != Link::Open;
        Device(scheduler, self).end_backoff(state);
    }

    fn is_open(&self) -> bool {
        matches!(self.state.lock().status.link, Link::Open | Link::Breaking | Link::Disconnecting)
    }

    fn disconnect_for_closing(&self, scheduler: &SchedulerRef) {
        self.state.lock().is_for_closing = true;
        Device(scheduler, self).break_link();
    }

    fn retire(&self, scheduler: &SchedulerRef) {
        let mut state = self.state.lock();
        state.is_retired = true;
        let timer = state.timer.take();
        drop(state);
        if let Some(own) = timer {
            scheduler.disarm_wake_up(&own.timer);
        }
    }

    fn last_failure(&self) -> Option<String> {
        let status = &self.state.lock().status;
        status.last_failure.clone().filter(|_| status.is_offline)
    }

    fn as_any(&self) -> &dyn std::any::Any {
        self
    }
}
