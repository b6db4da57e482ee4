//! The timers and sockets of one pool or dedicated thread, so that the thread that will run a job is the one
//! that sleeps until it is due.
//!
//! One idle thread at a time is the *listener*: it sleeps until the next timer or socket, and then runs what
//! comes. Nobody is woken to listen in its place. Instead a *backstop* on the timer thread delivers whatever
//! is left waiting for too long. The listener postpones the backstop, so it fires only behind a busy thread.
//!
//! A thread runs no host code while it delivers. Its pool takes it to be searching, and would call no other.

use std::sync::Arc;

use super::park::Parker;
use super::sockets::{Arming, Look, Ready, Sockets};
use super::{WaitNode, helpers, timers};
use crate::error::Result;
use crate::raw::{ErasedRef, Id, Object, Part, Shared, Signal, SpinLock};
use crate::sys::sync::{AtomicU64, Relaxed};
use crate::sys::{Events, Poller, Query};
use crate::time::{Duration, Instant, Timer, TimerQueue, clock};

/// How late the backstop lets an event be. With a tick's slack and the start of a thread, it stays in 10 ms.
const BACKSTOP: Duration = Duration::from_millis(5);
/// How often a thread that is busy with jobs looks at the sockets. A look costs about 0.2% of this.
const BUSY_POLL_PERIOD: Duration = Duration::from_micros(200);
/// How long a listener may need from its due time until it has postponed the backstop again.
const WAKING: Duration = Duration::from_micros(750);
/// After a socket has ended a sleep this soon, one will probably do so again.
const DENSE_SLEEP: Duration = Duration::from_micros(1250);

fn backstop_after(time: Instant) -> Instant {
    if clock::is_simulated() { time } else { time + BACKSTOP }
}

struct Listener {
    parker: Parker,
    wakes_at: Instant,
    polls: bool,
}

struct State {
    timers: TimerQueue,
    listener: Option<Listener>,
    backstop_at: Instant,
    /// Whether the backstop has been set to look soon, and has not been postponed since.
    is_covered: bool,
    /// The parker of a thread that has left work to the backstop. No other thread postpones it meanwhile.
    covered_for: Option<Id>,
    /// Whose `wake` the backstop calls, so that it finds a thread for any work that is waiting.
    client: Option<Part<Timer>>,
}

pub struct Reactor {
    state: SpinLock<State>,
    /// When the first timer is due. Relaxed: a hint for busy threads, which the backstop makes up for.
    next_due: AtomicU64,
    pub sockets: Shared<Sockets>,
    /// Whether it has several threads, so that a socket's job could run while one of them is stuck.
    is_pool: bool,
    backstop: Timer,
}

/// One thread's side of a reactor.
pub struct Listening {
    events: Events,
    queries: Vec<Query>,
    ready: Ready,
    woke_at: Instant,
    /// Whether its last sleep was so short that the next probably is too.
    is_dense: bool,
    poll_at: Instant,
}

impl Listening {
    pub fn new() -> Self {
        Self {
            events: Events::new(),
            queries: Vec::new(),
            ready: Ready::default(),
            woke_at: Instant::PAST,
            is_dense: false,
            poll_at: Instant::PAST,
        }
    }

    fn note_waking(&mut self, now: Instant) {
        self.woke_at = now;
        self.poll_at = now + BUSY_POLL_PERIOD;
    }
}

pub type ReactorRef = Shared<Reactor>;

impl Reactor {
    pub fn new(is_pool: bool) -> ReactorRef {
        let state = State {
            timers: TimerQueue::new(),
            listener: None,
            backstop_at: Instant::NEVER,
            is_covered: false,
            covered_for: None,
            client: None,
        };
        Shared::new(Self {
            state: SpinLock::new(state),
            next_due: AtomicU64::new(u64::MAX),
            sockets: Shared::new(Sockets::default()),
            is_pool,
            backstop: Timer::default(),
        })
    }

    /// `client` is woken as if by that timer.
    pub fn set_client(&self, client: Part<Timer>) {
        self.state.lock().client = Some(client);
    }

    #[inline]
    pub fn next_due(&self) -> Instant {
        Instant::from_nanos(self.next_due.load(Relaxed))
    }

    fn show_next_due(&self, state: &State) {
        self.next_due.store(state.timers.next_due().as_nanos(), Relaxed);
    }

    /// Returns false if the timer was not armed here, or is already firing.
    pub fn disarm(&self, timer: &Timer) -> bool {
        let mut state = self.state.lock();
        let owner = state.timers.disarm(timer);
        self.show_next_due(&state);
        drop(state);
        owner.is_some()
    }

    pub fn lacks_listener(&self) -> bool {
        let state = self.state.lock();
        state.listener.is_none() && (state.timers.len() > 0 || self.sockets.has_waits())
    }

    pub fn is_listener(&self, parker: &Parker) -> bool {
        self.state.lock().listener.as_ref().is_some_and(|listener| listener.parker.id() == parker.id())
    }

    /// How many timers are armed, and the due times and owners of the first `most`.
    pub fn pending(&self, most: usize) -> (usize, Vec<(Instant, ErasedRef)>) {
        let mut state = self.state.lock();
        (state.timers.len(), state.timers.first(most))
    }

    /// Wakes the owners of the timers that are due, and returns how many there were.
    fn fire_due(&self, now: Instant) -> usize {
        let mut fired = 0;
        while self.next_due() <= now {
            let mut state = self.state.lock();
            let due = state.timers.pop_due(now);

            state.timers.prefetch_first(now);

            self.show_next_due(&state);
            drop(state);
            let Some((waker, due)) = due else { break };
            waker.wake_with(due.as_nanos());
            fired += 1;
        }
        fired
    }

    /// Looks at the sockets without waiting, unless a listener is there for them.
    fn poll_sockets(&self, look: Look, Listening { events, queries, ready, .. }: &mut Listening) {
        let is_wanted = self.sockets.has_waits() && self.state.lock().listener.is_none();
        if let Some(poller) = is_wanted.then(|| self.sockets.poller()).flatten() {
            self.sockets.look(look, &poller, events, queries, ready);
        }
    }

    /// For a thread between two jobs, which last read the clock at `now`.
    #[inline]
    pub fn needs_look(&self, listening: &Listening, now: Instant) -> bool {
        now >= self.next_due() || (now >= listening.poll_at && self.sockets.has_waits())
    }

    /// For a thread that would otherwise stay in one job.
    pub fn has_work_for_busy_thread(&self, now: Instant) -> bool {
        now >= self.next_due() || self.sockets.has_waits()
    }

    /// Follows `needs_look`.
    #[cold]
    pub fn look(&self, listening: &mut Listening, now: Instant) {
        helpers::as_dispatcher(|| {
            self.fire_due(now);
            if now >= listening.poll_at {
                listening.poll_at = now + BUSY_POLL_PERIOD;
                self.poll_sockets(Look::Whole, listening);
                listening.ready.wake();
            }
        });
    }
}

impl ReactorRef {
    /// Has the backstop fire no later than `time`.
    fn hasten_backstop(&self, state: &mut State, time: Instant) {
        if time < state.backstop_at {
            state.backstop_at = time;
            timers::set_look(self.part(|reactor| &reactor.backstop), time);
        }
    }

    /// Has the backstop look soon, whatever the timers.
    fn cover(&self, state: &mut State) {
        if self.is_pool && !std::mem::replace(&mut state.is_covered, true) {
            self.hasten_backstop(state, backstop_after(Instant::now()));
        }
    }

    /// `cover`, for a thread that calls no other for the work that it has seen.
    pub fn cover_for(&self, parker: &Parker) {
        let mut state = self.state.lock();
        state.covered_for = Some(parker.id());
        self.cover(&mut state);
    }

    /// The timer fires at `at`, or up to `slack` later if that saves a wake-up.
    pub fn arm(&self, timer: Part<Timer>, at: Instant, slack: Duration) {
        let slack = if clock::is_simulated() { Duration::ZERO } else { slack };
        let mut state = self.state.lock();
        state.timers.arm(timer, at, slack);
        self.show_next_due(&state);
        self.hasten_backstop(&mut state, backstop_after(at));
        let late = state.listener.as_mut().filter(|listener| listener.wakes_at > at + slack);
        if let Some(listener) = late {
            listener.wakes_at = Instant::PAST;
            let parker = listener.parker.clone();
            drop(state);
            parker.unpark();
        }
    }

    /// As `Sockets::add`.
    pub fn add_socket(
        &self,
        socket: isize,
        events: u8,
        node: Part<WaitNode>,
        arming: Arming,
    ) -> Result<bool> {
        let arming = if clock::is_simulated() { Arming::Eager } else { arming };
        let waits = self.sockets.add(socket, events, node, arming)?;
        let mut state = self.state.lock();
        match &state.listener {
            Some(listener) if listener.polls => {}
            Some(listener) => listener.parker.unpark(),
            None if !clock::is_simulated() => self.cover(&mut state),
            None => {}
        }
        Ok(waits)
    }

    /// Parks until `limit`, as the listener if there is none. Returns whether there is anything to `deliver`.
    pub fn sleep(&self, parker: &Parker, limit: Instant, listening: &mut Listening) -> bool {
        let has_waits = self.sockets.has_waits();
        if has_waits && self.sockets.has_young_waits() {
            self.poll_sockets(Look::UntilWork, listening);
        }
        let mut state = self.state.lock();
        state.covered_for.take_if(|id| *id == parker.id());
        if state.listener.is_some() && listening.ready.is_empty() {
            drop(state);
            parker.park(limit);
            return false;
        }
        let (due, now) = (state.timers.plan_wake_up(), Instant::now());
        if !listening.ready.is_empty() || (due <= now && !has_waits && !clock::is_simulated()) {
            listening.note_waking(now);
            return true;
        }
        let poller = self.sockets.poller();
        state.listener =
            Some(Listener { parker: parker.clone(), wakes_at: due.min(limit), polls: poller.is_some() });
        // Postponing costs a system call, so a backstop that will outlast this sleep stays where it is.
        let likely_end = if listening.is_dense { due.min(now + DENSE_SLEEP) } else { due };
        let is_in_the_way = state.backstop_at <= likely_end + WAKING && state.backstop_at != Instant::NEVER;
        if is_in_the_way
            && state.covered_for.is_none()
            && timers::try_postpone(self.part(|reactor| &reactor.backstop), backstop_after(due))
        {
            state.backstop_at = backstop_after(due);
            state.is_covered = false;
        }
        drop(state);

        match &poller {
            Some(poller) => self.park_in(poller, parker, due.min(limit), listening),
            None => parker.park(due.min(limit)),
        }

        let (mut state, woke_at, has_events) =
            (self.state.lock(), Instant::now(), !listening.ready.is_empty());
        state.listener = None;
        listening.is_dense = has_events && woke_at - now < DENSE_SLEEP && !clock::is_simulated();
        listening.note_waking(woke_at);
        if self.sockets.has_waits() && !clock::is_simulated() {
            self.cover(&mut state);
        }
        has_events || state.timers.next_due() <= woke_at
    }

    fn park_in(&self, poller: &Arc<Poller>, parker: &Parker, deadline: Instant, listening: &mut Listening) {
        let Listening { events, ready, .. } = listening;
        self.sockets.begin_listening(poller, ready);
        events.clear();
        if ready.is_empty() {
            parker.park_polling(deadline, Some((poller, events)));
        }
        self.sockets.end_listening();
        if events.iter().next().is_some() {
            self.sockets.collect(poller, events, ready);
        }
    }

    /// Follows `sleep`. Returns how many waits have ended. The backstop sees to any that are left unserved.
    pub fn deliver(&self, listening: &mut Listening) -> usize {
        let count = helpers::as_dispatcher(|| listening.ready.wake() + self.fire_due(listening.woke_at));
        if count > 1 {
            self.cover(&mut self.state.lock());
        }
        count
    }

    /// Its threads have gone. Socket waits that were handed out go on, with a socket thread.
    pub fn retire(&self) {
        let mut state = self.state.lock();
        let _client = state.client.take();
        state.backstop_at = Instant::NEVER;
        state.is_covered = false;
        timers::disarm(&self.backstop);
        drop(state);
        while !self.sockets.close_if_unused() && Sockets::serve_on_own_thread(&self.sockets).is_err() {
            crate::sys::sync::sleep(BACKSTOP.to_std());
        }
    }
}

impl Object for Reactor {
    fn wake(this: ReactorRef, _: Signal) {
        this.fire_due(Instant::now());
        if this.is_pool {
            let mut listening = Listening::new();
            this.poll_sockets(Look::Whole, &mut listening);
            listening.ready.wake();
        }
        let mut state = this.state.lock();
        state.backstop_at = Instant::NEVER;
        state.is_covered = false;
        state.covered_for = None;
        let next = state.timers.next_due();
        this.hasten_backstop(&mut state, backstop_after(next));
        if this.sockets.has_waits() && state.listener.is_none() && !clock::is_simulated() {
            this.cover(&mut state);
        }
        let client = state.client.clone();
        drop(state);
        if let Some(client) = client {
            client.into_waker().wake();
        }
    }
}
