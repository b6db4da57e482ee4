//! Limits on how many are inside at once, how often they enter, and how soon after a leave.
//!
//! A thread or a task is let in where it waits. A job is only made an *offer*, since it must still get its
//! turn on its scheduler; it enters when it confirms the offer there. So the limits hold where jobs really
//! run. An offer keeps others out for a few milliseconds only, so a stuck device does not use the limits up.

use std::sync::Arc;

use super::pending::{self, Source};
use super::{Priority, TokenRef, WaitQueue};
use crate::error::{Error, Result, Status};
use crate::raw::{List, ListNode, Object, Part, Shared, Signal, SpinGuard, SpinLock, Tag};
use crate::runtime::name::{self, Name};
use crate::runtime::{WaitList, WaitNode, timers, trampoline};
use crate::sys::sync::{AtomicUsize, Mutex, SeqCst, global};
use crate::task::{Cause, Description, Inspect, InspectTable, TaskRef};
use crate::time::{Duration, Instant, Timer};

/// An offer lapses after one to two of these. A healthy scheduler gives a job its turn sooner.
const OFFER_PERIOD: Duration = Duration::from_millis(3);
/// So many offers in a period go to schedulers that look stuck, without keeping anyone out. The bound keeps
/// one that was only slow from being flooded.
const MAX_FREE_OFFERS: u32 = 64;
/// The key of a waiter that is not a job. A job's is the serial number of its scheduler.
const NOT_A_JOB: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub struct Limits {
    pub concurrency: Option<u32>,
    /// Entries a second.
    pub rate: Option<f64>,
    pub burst: u32,
    pub gap: Duration,
}

impl Limits {
    /// A gap is a silence, which a second holder would break.
    fn max_holders(&self) -> u64 {
        self.concurrency.map_or(if self.gap > Duration::ZERO { 1 } else { u64::MAX }, u64::from)
    }
}

/// Who must leave. The host cannot return a job's permit.
#[derive(Clone, Copy)]
pub enum Holder {
    Host,
    Job,
}

/// The period in which a job was called. It is the value of that job's wake-up.
#[derive(Clone, Copy)]
pub struct Offer(pub u64);

impl Offer {
    /// Periods count from 2, so this one has always lapsed.
    const LAPSED: Self = Self(0);
}

#[derive(Clone, Copy, Default)]
struct Offers {
    count: u64,
    /// The scheduler of the last one.
    scheduler: u64,
    /// When the last one has had both its periods.
    lapse_at: Instant,
}

pub struct LimiterState {
    state: SpinLock<State>,
    users: AtomicUsize,
    name: Arc<str>,
    serial: u32,
    timer: Timer,
    listed: ListNode,
}

struct State {
    limits: Limits,
    held: [u64; 2],
    /// Entries that the rate allows, up to the burst, as of `counted_at`.
    allowance: f64,
    counted_at: Instant,
    quiet_until: Instant,
    waiters: WaitQueue,
    entries: u64,
    /// Those of this period and the last, by the period's parity.
    offers: [Offers; 2],
    period: u64,
    period_ends_at: Instant,
    /// The schedulers that have lately let offers lapse.
    stuck: [Option<u64>; 4],
    free_offers: u32,
    /// When the timer fires.
    alarm: Instant,
}

/// One use of a limiter. When the last one goes, nobody is left to leave, and the waiters are cancelled.
pub struct Limiter(pub Shared<LimiterState>);

/// A limiter, as a snapshot shows it.
pub struct Usage {
    pub name: Arc<str>,
    pub serial: u32,
    pub limits: Limits,
    pub held: u64,
    pub waiting: u64,
    pub entries: u64,
}

global! {
    static ALL: Mutex<List> = Mutex::new(List::new());
}

impl State {
    fn count_allowance(&mut self, now: Instant) {
        let earned = (now - self.counted_at).as_nanos() as f64 * self.limits.rate.unwrap_or(0.0) / 1e9;
        self.allowance = (self.allowance + earned).min(f64::from(self.limits.burst));
        self.counted_at = now;
    }

    fn open_offers(&self) -> u64 {
        self.offers[0].count + self.offers[1].count
    }

    /// Whether one more could enter after `ahead` others. If not, when to look again: `NEVER` if one of
    /// those must enter or leave first.
    #[inline]
    fn has_room(&mut self, ahead: u64) -> std::result::Result<(), Instant> {
        let Limits { rate, gap, burst, .. } = self.limits;
        if self.held[0] + self.held[1] + ahead >= self.limits.max_holders()
            || (rate.is_some() && ahead >= burst.into())
        {
            return Err(Instant::NEVER);
        }
        if rate.is_none() && gap == Duration::ZERO {
            return Ok(());
        }
        let now = Instant::now();
        self.count_allowance(now);
        let seconds = rate.map_or(0.0, |rate| ((ahead + 1) as f64 - self.allowance).max(0.0) / rate);
        // To the nearest nanosecond. An entry that is a fraction early leaves that much debt in the allowance.
        let wait = Duration::from_nanos((seconds * 1e9 + 0.5) as u64);
        Some((now + wait).max(self.quiet_until)).filter(|&time| time > now).map_or(Ok(()), Err)
    }

    /// Follows `has_room`.
    #[inline]
    fn let_in(&mut self, holder: Holder) {
        self.allowance -= if self.limits.rate.is_some() { 1.0 } else { 0.0 };
        self.held[holder as usize] += 1;
        self.entries += 1;
    }

    fn make_offer(&mut self, scheduler: u64) -> Offer {
        if self.free_offers < MAX_FREE_OFFERS && self.stuck.contains(&Some(scheduler)) {
            self.free_offers += 1;
            return Offer::LAPSED;
        }
        let offers = &mut self.offers[self.period as usize % 2];
        let lapse_at = Instant::after(OFFER_PERIOD + OFFER_PERIOD);
        *offers = Offers { count: offers.count + 1, scheduler, lapse_at };
        Offer(self.period)
    }

    /// Returns whether the offer had not lapsed.
    fn close_offer(&mut self, offer: Offer) -> bool {
        let is_open = offer.0 + 1 >= self.period;
        self.offers[offer.0 as usize % 2].count -= u64::from(is_open);
        is_open
    }

    /// Whether the next period could begin without cutting an offer short.
    fn may_end_period(&self) -> bool {
        let older = &self.offers[(self.period + 1) as usize % 2];
        older.count == 0 || older.lapse_at.has_passed()
    }

    fn begin_next_period(&mut self) {
        self.period += 1;
        self.period_ends_at = Instant::NEVER;
        self.free_offers = 0;
        let lapsed = std::mem::take(&mut self.offers[self.period as usize % 2]);
        if lapsed.count > 0 && !self.stuck.contains(&Some(lapsed.scheduler)) {
            self.stuck.rotate_right(1);
            self.stuck[0] = Some(lapsed.scheduler);
        }
    }
}

impl Shared<LimiterState> {
    /// Calls every waiter that the limits allow.
    fn call_waiters(&self, mut state: SpinGuard<'_, State>) {
        let (mut called, mut alarm) = (WaitList::new(), Instant::NEVER);
        while !state.waiters.is_empty() {
            let ahead = state.open_offers();
            if let Err(time) = state.has_room(ahead) {
                if ahead > 0 && state.period_ends_at == Instant::NEVER {
                    state.period_ends_at = Instant::after(OFFER_PERIOD);
                }
                alarm = time;
                break;
            }
            let Some((node, key)) = state.waiters.pop() else { break };
            if key == NOT_A_JOB {
                state.let_in(Holder::Host);
                called.push(0, node, 0);
            } else {
                called.push(0, node, state.make_offer(key).0);
            }
        }
        if state.waiters.is_empty() {
            state.period_ends_at = Instant::NEVER;
        }
        let alarm = alarm.min(state.period_ends_at);
        match std::mem::replace(&mut state.alarm, alarm) {
            earlier if earlier == alarm => {}
            _ if alarm == Instant::NEVER => drop(timers::disarm(&self.timer)),
            _ => timers::arm(self.part(|limiter| &limiter.timer), alarm),
        }
        drop(state);
        while let Some((waker, offer)) = called.pop(0) {
            trampoline::run(move || waker.wake_with(offer));
        }
    }

    /// Returns false if the node was not waiting. Every waiter wants the same, so no other can be called.
    fn withdraw(&self, node: &WaitNode) -> bool {
        let mut state = self.state.lock();
        let was_waiting = state.waiters.remove(node);
        if state.waiters.is_empty() {
            self.call_waiters(state);
        }
        was_waiting
    }

    fn cancel_waiters(&self, cause: Cause) {
        let waiters: Vec<_> = self.state.lock().waiters.owners().collect();
        waiters.iter().rev().for_each(|waiter| waiter.cancel(cause));
    }
}

impl Object for LimiterState {
    const TAG: Tag = Tag::Limiter;
    const INTERFACE: &'static dyn std::any::Any = &InspectTable::of::<Self>();

    fn wake(this: Shared<Self>, _: Signal) {
        let mut state = this.state.lock();
        // Forgetting the alarm makes `call_waiters` set or clear it afresh.
        state.alarm = Instant::PAST;
        if state.period_ends_at.has_passed() {
            state.begin_next_period();
        }
        this.call_waiters(state);
    }
}

impl Inspect for LimiterState {
    fn describe(this: &Shared<Self>) -> Description {
        Description { name: Name::new(&this.name), ..Description::of("limiter") }
    }
}

impl Limiter {
    pub fn new(name: Arc<str>, limits: Limits) -> Result<Self> {
        let state = SpinLock::new(State {
            limits,
            held: [0; 2],
            allowance: f64::from(limits.burst),
            counted_at: Instant::now(),
            quiet_until: Instant::PAST,
            waiters: WaitQueue::default(),
            entries: 0,
            offers: Default::default(),
            period: 2,
            period_ends_at: Instant::NEVER,
            stuck: [None; 4],
            free_offers: 0,
            alarm: Instant::NEVER,
        });
        let (users, serial) = (AtomicUsize::new(1), name::next_serial());
        let this = Shared::try_new(LimiterState {
            state,
            users,
            name,
            serial,
            timer: Timer::default(),
            listed: ListNode::default(),
        })?;
        ALL.lock().push(this.part(|limiter| &limiter.listed));
        Ok(Self(this))
    }

    /// For the host. Enters now, if nobody is ahead and the limits allow it.
    #[inline]
    pub fn try_enter(&self) -> bool {
        let mut state = self.0.state.lock();
        if !state.waiters.is_empty() {
            return false;
        }
        // The timer ends periods only while somebody waits.
        while state.open_offers() > 0 && state.may_end_period() {
            state.begin_next_period();
        }
        let ahead = state.open_offers();
        let may_enter = state.has_room(ahead).is_ok();
        if may_enter {
            state.let_in(Holder::Host);
        }
        may_enter
    }

    /// For the host: a task that succeeds when a permit is taken.
    pub fn enter(&self, priority: Priority, token: Option<&TokenRef>) -> Result<TaskRef> {
        pending::start(HostWait { node: WaitNode::default(), limiter: self.0.clone(), priority }, token)
    }

    /// Refuses a wait by one who holds `own` permits, if it could end only by that one's leaving.
    pub fn check_reentry(&self, own: usize) -> Result {
        if own == 0 || (own as u64) < self.0.state.lock().limits.max_holders() {
            return Ok(());
        }
        let message =
            format!("this wait could never end: the job itself holds the last permit of \"{}\"", self.0.name);
        Err(Error::new(Status::WouldDeadlock, message))
    }

    /// Adds a job to the waiters. This wakes nobody, so the caller then calls `make_offers`.
    pub fn join(&self, node: Part<WaitNode>, priority: Priority, has_returned: bool, scheduler: u32) {
        self.0.state.lock().waiters.push(node, priority, has_returned, scheduler.into());
    }

    pub fn make_offers(&self) {
        self.0.call_waiters(self.0.state.lock());
    }

    /// Returns false if the job's wake-up is under way. This wakes nobody.
    pub fn withdraw(&self, node: &WaitNode) -> bool {
        self.0.withdraw(node)
    }

    /// For a job whose turn has come. Returns whether it has entered; if not, it joins again.
    pub fn confirm(&self, offer: Offer, priority: Priority, scheduler: u32) -> bool {
        let mut state = self.0.state.lock();
        let is_its_turn = state.close_offer(offer) || !state.waiters.has_returned(priority);
        state.stuck = state.stuck.map(|stuck| stuck.filter(|&stuck| stuck != u64::from(scheduler)));
        let has_entered = is_its_turn && state.has_room(0).is_ok();
        if has_entered {
            state.let_in(Holder::Job);
            self.0.call_waiters(state);
        }
        has_entered
    }

    /// For a job that has ended before its turn.
    pub fn decline(&self, offer: Offer) {
        let mut state = self.0.state.lock();
        state.close_offer(offer);
        self.0.call_waiters(state);
    }

    #[inline]
    pub fn leave(&self, holder: Holder) -> Result {
        let mut state = self.0.state.lock();
        if state.held[holder as usize] == 0 {
            drop(state);
            return Err(Error::invalid(format!("`limiter` \"{}\" has no entry to leave", self.0.name)));
        }
        state.held[holder as usize] -= 1;
        if state.limits.gap > Duration::ZERO {
            state.quiet_until = Instant::after(state.limits.gap);
        }
        if !state.waiters.is_empty() {
            // A waiter that is let in may release the caller's handle.
            self.0.clone().call_waiters(state);
        }
        Ok(())
    }

    pub fn set(&self, concurrency: Option<u32>, rate: Option<f64>) {
        let mut state = self.0.state.lock();
        state.count_allowance(Instant::now());
        state.limits.concurrency = concurrency;
        state.limits.rate = rate;
        self.0.clone().call_waiters(state);
    }
}

impl std::ops::Deref for Limiter {
    type Target = Shared<LimiterState>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Clone for Limiter {
    #[inline]
    fn clone(&self) -> Self {
        self.0.users.fetch_add(1, SeqCst);
        Self(self.0.clone())
    }
}

impl Drop for Limiter {
    #[inline(never)]
    fn drop(&mut self) {
        if self.0.users.fetch_sub(1, SeqCst) == 1 {
            let _listed = ALL.lock().remove(&self.0.listed);
            self.0.cancel_waiters(Cause::Released);
        }
    }
}

struct HostWait {
    node: WaitNode,
    limiter: Shared<LimiterState>,
    priority: Priority,
}

impl Source for HostWait {
    fn begin(this: Part<Self>) -> Result<bool> {
        let (limiter, priority) = (this.limiter.clone(), this.priority);
        let mut state = limiter.state.lock();
        if state.limits.rate.is_some() || state.limits.gap > Duration::ZERO {
            drop(state);
            timers::start()?;
            state = limiter.state.lock();
        }
        state.waiters.push(this.map(|wait| &wait.node), priority, false, NOT_A_JOB);
        limiter.call_waiters(state);
        Ok(true)
    }

    fn withdraw(&self) -> bool {
        self.limiter.withdraw(&self.node)
    }

    fn describe(&self) -> Description {
        LimiterState::describe(&self.limiter)
    }
}

fn all(most: usize) -> Vec<Shared<LimiterState>> {
    ALL.lock().owners().take(most).filter_map(|limiter| limiter.downcast()).collect()
}

pub fn cancel_all(cause: Cause) {
    all(usize::MAX).iter().for_each(|limiter| limiter.cancel_waiters(cause));
}

/// The `most` oldest limiters that are in use.
pub fn usage(most: usize) -> Vec<Usage> {
    let read = |limiter: Shared<LimiterState>| {
        let state = limiter.state.lock();
        let (limits, waiting, entries) = (state.limits, state.waiters.len() as u64, state.entries);
        Usage {
            name: limiter.name.clone(),
            serial: limiter.serial,
            limits,
            held: state.held.iter().sum(),
            waiting,
            entries,
        }
    };
    all(most).into_iter().map(read).collect()
}
