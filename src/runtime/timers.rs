//! The timer thread. It keeps what must happen while other threads are stuck (timeouts, the watchdog, the
//! monitor, backstops), and the timers of work that has no thread of its own.
//!
//! It sleeps on an alarm that any thread can move, so neither arming nor postponing a timer wakes it.

use std::sync::Arc;

use super::{helpers, services, simulation, threads};
use crate::error::Result;
use crate::raw::{ErasedRef, Part, SpinGuard, SpinLock, Waker, mem};
use crate::sys::Alarm;
use crate::sys::sync::{AtomicBool, AtomicU64, Mutex, SeqCst, global};
use crate::time::{Duration, Instant, RealInstant, Timer, TimerQueue, clock};

/// How long freed memory is kept for the next burst: more than the second between one poll and the next.
const TRIM_AFTER: Duration = Duration::from_millis(1250);
/// Waking later than this, the thread takes the whole process to have been frozen. Load alone rarely does it.
const FREEZE: Duration = Duration::from_millis(200);

struct Timers {
    host: TimerQueue,
    /// The same type serves for the real clock's timers, with their nanoseconds as they are.
    real: TimerQueue,
    /// `None` while there is no thread.
    alarm: Option<Arc<Alarm>>,
    /// What the alarm is set to. `PAST` while the thread is awake, or about to be.
    alarm_at: RealInstant,
    /// Whether the thread has been asked to go round its loop again.
    is_nudged: bool,
    /// Whether the simulation is waiting for the due timers to be fired.
    is_rung: bool,
    is_dismissed: bool,
}

/// What real-time threads leave for the timer thread when `TIMERS` is taken.
struct Looks {
    /// Their owners are to be woken at once.
    timers: Vec<Part<Timer>>,
    alarm: Option<Arc<Alarm>>,
}

global! {
    static TIMERS: SpinLock<Timers> = SpinLock::new(Timers {
        host: TimerQueue::new(),
        real: TimerQueue::new(),
        alarm: None,
        alarm_at: RealInstant::PAST,
        is_nudged: false,
        is_rung: false,
        is_dismissed: false,
    });
}
global! {
    /// Whether the thread is there and has not been dismissed. Written under the lock.
    static IS_SERVING: AtomicBool = AtomicBool::new(false);
}
global! {
    static STARTING: Mutex<()> = Mutex::new(());
}
global! {
    static LOOKS: SpinLock<Looks> = SpinLock::new(Looks { timers: Vec::new(), alarm: None });
}
global! {
    /// Whether `LOOKS` has timers. Written under its lock.
    static HAS_LOOKS: AtomicBool = AtomicBool::new(false);
}
global! {
    static TRIM_WANTED: AtomicBool = AtomicBool::new(false);
}
global! {
    /// On the real clock.
    static TRIM_AT: AtomicU64 = AtomicU64::new(u64::MAX);
}
global! {
    static THAWED_AT: AtomicU64 = AtomicU64::new(0);
}

impl Timers {
    fn next_due(&self) -> RealInstant {
        let real = self.real.next_due().as_nanos().min(TRIM_AT.load(SeqCst));
        self.host.next_due().to_real().min(RealInstant::from_nanos(real))
    }

    fn is_idle(&self) -> bool {
        self.host.len() + self.real.len() == 0 && !services::are_needed()
    }

    fn set_alarm(&mut self, at: RealInstant) {
        if let Some(alarm) = &self.alarm {
            alarm.set(at.to_sys());
            self.alarm_at = at;
            // That may have replaced the setting of `ask_for_look`, which goes the other way round.
            if HAS_LOOKS.load(SeqCst) {
                alarm.set(RealInstant::PAST.to_sys());
            }
        }
    }

    #[inline]
    fn wake_by(&mut self, time: RealInstant) {
        if time < self.alarm_at {
            self.set_alarm(time);
        }
    }

    fn postpone_alarm(&mut self) {
        let next = self.next_due();
        if self.alarm_at != RealInstant::PAST && self.alarm_at != next {
            self.set_alarm(next);
        }
        self.note_change();
    }

    /// Follows any change to the queues.
    #[inline]
    fn note_change(&mut self) {
        if clock::is_simulated() {
            simulation::set_alarm(self.host.next_due());
        }
        if self.is_idle() && self.alarm_at != RealInstant::PAST {
            self.wake_by(RealInstant::after(services::LINGER));
        }
    }

    fn nudge(&mut self) {
        self.is_nudged = true;
        self.wake_by(RealInstant::PAST);
    }
}

/// Whatever may arm a timer where it cannot report an error calls this first.
#[inline]
pub fn start() -> Result {
    if IS_SERVING.load(SeqCst) { Ok(()) } else { start_thread() }
}

#[cold]
fn start_thread() -> Result {
    let _starting = STARTING.lock();
    let mut timers = TIMERS.lock();
    timers.is_dismissed = false;
    if timers.alarm.is_none() {
        drop(timers);
        let alarm = Arc::new(Alarm::new()?);
        let own = alarm.clone();
        threads::spawn_dispatcher("tasklane-timer", nudge, move || serve(&own))?;
        LOOKS.lock().alarm = Some(alarm.clone());
        timers = TIMERS.lock();
        timers.alarm = Some(alarm);
        timers.alarm_at = RealInstant::PAST;
    }
    IS_SERVING.store(true, SeqCst);
    drop(timers);
    mem::on_surplus(Some(request_trim));
    services::dismiss_before_fork();
    Ok(())
}

/// Makes the thread go round its loop once more.
pub(super) fn nudge() {
    TIMERS.lock().nudge();
}

fn request_trim() {
    TRIM_WANTED.store(true, SeqCst);
    nudge();
}

/// For the simulation: has the due timers fired, and then `simulation::note_timers_fired` called.
pub(super) fn ring() {
    let mut timers = TIMERS.lock();
    timers.is_rung = true;
    timers.nudge();
    restart_if_gone(timers);
}

/// Only work that raced with the thread's leaving finds it gone. A failure leaves the timer for the next start.
#[inline]
fn restart_if_gone(timers: SpinGuard<'_, Timers>) {
    drop(timers);
    let _ = start();
}

/// Whether `is_wanted` picks the owner of any timer on the host's clock.
pub(super) fn has_any(is_wanted: fn(&ErasedRef) -> bool) -> bool {
    TIMERS.lock().host.any(is_wanted)
}

pub(super) fn dismiss_unless(is_pending: fn(&ErasedRef) -> bool) -> bool {
    let _starting = STARTING.lock();
    let mut timers = TIMERS.lock();
    if timers.alarm.is_some()
        && (services::are_needed() || timers.real.len() > 0 || timers.host.any(is_pending))
    {
        return false;
    }
    timers.is_dismissed = true;
    IS_SERVING.store(false, SeqCst);
    timers.nudge();
    // A guard that came meanwhile may have seen the thread as serving.
    if services::are_needed() && timers.alarm.is_some() {
        timers.is_dismissed = false;
        IS_SERVING.store(true, SeqCst);
    }
    timers.is_dismissed
}

/// Wakes the timer's owner at `at`, and not at any time for which the timer was armed here before.
#[inline(never)]
pub fn arm(timer: Part<Timer>, at: Instant) {
    arm_locked(TIMERS.lock(), timer, at);
}

/// `arm`, or with `NEVER` `disarm`, for an owner that sets its timer afresh whenever it is woken.
///
/// A real-time thread does not wait for the lock, whose holder may not get the CPU for a long time. It has
/// the owner woken early instead.
#[inline(never)]
pub fn set_look(timer: Part<Timer>, at: Instant) {
    let may_wait = || !threads::is_real_time() || clock::is_simulated();
    match TIMERS.try_lock().or_else(|| may_wait().then(|| TIMERS.lock())) {
        Some(timers) if at == Instant::NEVER => _ = disarm_locked(timers, &timer),
        Some(timers) => arm_locked(timers, timer, at),
        None => ask_for_look(timer),
    }
}

/// The caller's scheduler is open, so the timer thread is there.
#[cold]
fn ask_for_look(timer: Part<Timer>) {
    let mut looks = LOOKS.lock();
    if !looks.timers.iter().any(|other| other.owner().id() == timer.owner().id()) {
        looks.timers.push(timer);
    }
    HAS_LOOKS.store(true, SeqCst);
    if let Some(alarm) = &looks.alarm {
        alarm.set(RealInstant::PAST.to_sys());
    }
}

fn serve_looks() {
    if HAS_LOOKS.load(SeqCst) {
        let mut looks = LOOKS.lock();
        HAS_LOOKS.store(false, SeqCst);
        let timers = std::mem::take(&mut looks.timers);
        drop(looks);
        timers.into_iter().for_each(|timer| timer.into_waker().wake());
    }
}

#[inline]
fn arm_locked(mut timers: SpinGuard<'_, Timers>, timer: Part<Timer>, at: Instant) {
    timers.host.arm(timer, at, Duration::ZERO);
    timers.wake_by(at.to_real());
    timers.note_change();
    restart_if_gone(timers);
}

/// `arm`, on the real clock.
pub fn arm_in_real_time(timer: Part<Timer>, at: RealInstant) {
    let mut timers = TIMERS.lock();
    timers.real.arm(timer, Instant::from_nanos(at.as_nanos()), Duration::ZERO);
    timers.wake_by(at);
    restart_if_gone(timers);
}

/// Moves a timer later, to `NEVER` if need be, and spares the thread the wake-up that it would have made.
///
/// Returns false, having done nothing, if the lock is taken: a real-time thread must not wait for that.
pub fn try_postpone(timer: Part<Timer>, at: Instant) -> bool {
    let timers = if clock::is_simulated() { Some(TIMERS.lock()) } else { TIMERS.try_lock() };
    let Some(mut timers) = timers else { return false };
    if at == Instant::NEVER {
        drop(timers.host.disarm(&timer));
    } else {
        timers.host.arm(timer, at, Duration::ZERO);
    }
    timers.postpone_alarm();
    true
}

/// Follows a `disarm`, which leaves the thread to wake for nothing. This spares it that, for a system call.
pub fn postpone_alarm() {
    if let Some(mut timers) = TIMERS.try_lock() {
        timers.postpone_alarm();
    }
}

/// Returns false if the timer was not armed here, or is already firing.
#[inline(never)]
pub fn disarm(timer: &Timer) -> bool {
    disarm_locked(TIMERS.lock(), timer)
}

#[inline]
fn disarm_locked(mut timers: SpinGuard<'_, Timers>, timer: &Timer) -> bool {
    let owner = timers.host.disarm(timer).or_else(|| timers.real.disarm(timer));
    timers.note_change();
    drop(timers);
    owner.is_some()
}

/// How many timers are armed on the host's clock, and the due times and owners of the first `most`.
pub fn pending(most: usize) -> (usize, Vec<(Instant, ErasedRef)>) {
    let mut timers = TIMERS.lock();
    (timers.host.len(), timers.host.first(most))
}

/// When the first timer on the host's clock is due.
pub fn next_due() -> Instant {
    TIMERS.lock().host.next_due()
}

/// When the process last came out of a freeze, such as a debugger's. Time before that makes no stall.
pub fn thawed_at() -> Instant {
    Instant::from_nanos(THAWED_AT.load(SeqCst))
}

fn fire_due(include_host: bool) {
    let (now, real_now) = (Instant::now(), Instant::from_nanos(RealInstant::now().as_nanos()));
    let next = || -> Option<(Waker, Instant)> {
        let mut timers = TIMERS.lock();
        timers.real.pop_due(real_now).or_else(|| include_host.then(|| timers.host.pop_due(now))?)
    };
    while let Some((waker, due)) = next() {
        waker.wake_with(due.as_nanos());
    }
}

fn trim_if_due() {
    let now = RealInstant::now();
    if TRIM_WANTED.swap(false, SeqCst) {
        TRIM_AT.fetch_min((now + TRIM_AFTER).as_nanos(), SeqCst);
    }
    if TRIM_AT.load(SeqCst) <= now.as_nanos() {
        TRIM_AT.store(u64::MAX, SeqCst);
        helpers::run(mem::trim);
    }
}

fn serve(alarm: &Alarm) {
    // Until then the alarm is not in `TIMERS`.
    drop(STARTING.lock());
    let mut leave_at = RealInstant::NEVER;
    loop {
        let mut timers = TIMERS.lock();
        let planned = std::mem::replace(&mut timers.alarm_at, RealInstant::PAST);
        timers.is_nudged = false;
        let is_rung = std::mem::take(&mut timers.is_rung);
        let first = timers.host.next_due().to_real();
        drop(timers);
        if planned != RealInstant::PAST && first != RealInstant::PAST && (first + FREEZE).has_passed() {
            THAWED_AT.store(Instant::now().as_nanos(), SeqCst);
        }
        fire_due(is_rung || !clock::is_simulated());
        serve_looks();
        trim_if_due();
        threads::serve_restarts();
        mem::recycle::flush_after_burst();

        let mut timers = TIMERS.lock();
        timers.note_change();
        leave_at = if timers.is_idle() {
            leave_at.min(RealInstant::after(services::LINGER))
        } else {
            RealInstant::NEVER
        };
        let leaves = !timers.is_rung && (timers.is_dismissed || (leave_at.has_passed() && may_leave()));
        let sleeps = !leaves && !timers.is_nudged && !TRIM_WANTED.load(SeqCst);
        if leaves {
            timers.alarm = None;
            LOOKS.lock().alarm = None;
        } else if sleeps {
            let next = timers.next_due().min(leave_at);
            timers.set_alarm(next);
        }
        drop(timers);
        if is_rung {
            simulation::note_timers_fired();
        }
        if leaves {
            break;
        } else if sleeps {
            alarm.wait();
        }
    }
    let starting = STARTING.lock();
    if !IS_SERVING.load(SeqCst) {
        mem::on_surplus(None);
    }
    drop(starting);
    mem::trim();
}

/// Under the lock. First the flag and then the guards, where `ServiceGuard::new` goes the other way: one of
/// the two sees the other.
fn may_leave() -> bool {
    IS_SERVING.store(false, SeqCst);
    let is_needed = services::are_needed();
    IS_SERVING.store(is_needed, SeqCst);
    !is_needed
}
