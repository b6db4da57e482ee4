//! A set of waits for sockets, and the poller behind it.
//!
//! A pool or a dedicated thread polls a set of its own. The waits that have no such thread share one set,
//! which the socket thread polls.
//!
//! Arming the poller costs a system call for each wait. So while no thread sleeps in the poller, a job's wait may be
//! only recorded, as *young*. A look at the sockets checks many young waits with one call. A wait is armed when it
//! has stayed unready for a few looks, or when a thread is about to sleep.

use std::sync::{Arc, OnceLock};

use super::threads::{self, Role};
use super::{IntMap, WaitList, WaitNode, services};
use crate::error::{Error, Result};
use crate::raw::mem;
use crate::raw::{ErasedRef, Object, Part, Shared, SpinLock};
use crate::sys::sync::{AtomicBool, AtomicUsize, Mutex, Relaxed, global};
use crate::sys::{self, Events, MAX_QUERIES, Poller, Query};
use crate::time::RealInstant;

/// A key in the poller is the socket's number, above so many bits that count its armings. So an event that
/// was read before a socket was closed does not reach the next one with its number.
const ARMING_BITS: u32 = 24;

/// The value of a wake-up that asks for the wait to be made again, which then fails or ends at once.
pub const WAIT_AGAIN: u64 = 1 << u8::BITS;
/// Checking a socket so often costs about as much as arming it.
const MAX_CHECKS: u8 = 6;
/// After so many waits in a row have ended young, the socket leaves the poller, which slows each write to it.
const STREAK_TO_DISARM: u8 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arming {
    /// Any error is the call's.
    Eager,
    /// The wait may be young. Its owner understands `WAIT_AGAIN`.
    Lazy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Look {
    /// For a thread that has other work, which any socket's job may outrank.
    Whole,
    /// For a thread that has run out of work, and will look again when it next does.
    UntilWork,
}

/// A socket's record stays after its waits, so that the next wait allocates nothing. Numbers are reused.
#[derive(Default)]
struct Socket {
    /// Each key is the events that the wait is for.
    waits: WaitList,
    key: u64,
    is_known_to_poller: bool,
    /// How many of the next waits are armed at once, and how many that becomes after a young one has had to be.
    skip: u8,
    penalty: u8,
    streak: u8,
}

/// A socket with one wait, which is young for as long as it is there and the socket has this key.
#[derive(Clone, Copy)]
struct Young {
    key: u64,
    interest: u8,
    checks: u8,
    /// Whether some thread is checking it now.
    is_claimed: bool,
}

#[derive(Default)]
struct Records {
    sockets: IntMap<isize, Socket>,
    young: Vec<Young>,
}

#[derive(Default)]
pub struct Sockets {
    records: Mutex<Records>,
    /// Made for the first wait. Changed under the lock of `records`.
    poller: SpinLock<Option<Arc<Poller>>>,
    /// Changed under the lock of `records`. Relaxed: others read it as a hint, or after a lock that orders it.
    waits: AtomicUsize,
    /// Relaxed: it is set and read under the lock of `records`, and a stale true only has a wait armed.
    has_listener: AtomicBool,
    /// Changed under the lock of `records`. Relaxed: a hint, which `begin_listening` makes up for.
    has_young: AtomicBool,
}

/// Waits that have ended, and whose owners have yet to be woken.
#[derive(Default)]
pub struct Ready(WaitList);

impl Ready {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty(0)
    }

    /// Returns how many there were.
    pub fn wake(&mut self) -> usize {
        std::iter::from_fn(|| self.0.pop(0)).map(|(waker, key)| waker.wake_with(key & WAIT_AGAIN)).count()
    }
}

fn socket_of(key: u64) -> isize {
    (key >> ARMING_BITS) as isize
}

impl Object for Sockets {}

global! {
    /// The sets that have a socket thread, each with whether that thread is to leave.
    static SERVED: Mutex<Vec<(Shared<Sockets>, bool)>> = Mutex::new(Vec::new());
}

impl Socket {
    fn interest(&self) -> u8 {
        self.waits.keys(0).fold(0, |all, events| all | events as u8)
    }

    /// Moves the waits for any of `events` to `ready`, and returns how many there were.
    #[inline(never)]
    fn end_waits(&mut self, events: u8, ready: &mut Ready) -> usize {
        self.waits.move_where(0, &mut ready.0, |wanted| wanted as u8 & events != 0)
    }

    fn next_key(&self, socket: isize) -> u64 {
        (socket as u64) << ARMING_BITS | ((self.key + 1) % (1 << ARMING_BITS))
    }

    /// Returns false if the socket is always ready. Only an arming changes the key, so after a refusal a young
    /// wait is still found and checked.
    fn arm(&mut self, poller: &Poller, socket: isize, interest: u8) -> Result<bool> {
        let key = self.next_key(socket);
        let armed = poller.arm(socket, interest, key, self.is_known_to_poller);
        self.is_known_to_poller = matches!(armed, Ok(true));
        if self.is_known_to_poller {
            self.key = key;
        }
        armed
    }

    fn disarm(&mut self, poller: &Poller, socket: isize) {
        if std::mem::take(&mut self.is_known_to_poller) {
            poller.disarm(socket);
        }
    }

    /// Arms a young wait, or else moves it to `ready`. Returns how many waits it has moved.
    fn arm_young(&mut self, poller: &Poller, young: Young, ready: &mut Ready) -> usize {
        self.penalty = self.penalty.saturating_mul(2) | 1;
        (self.skip, self.streak) = (self.penalty, 0);
        if matches!(self.arm(poller, socket_of(young.key), young.interest), Ok(true)) {
            return 0;
        }
        let (node, _) = self.waits.pop_node(0).expect("it has its young wait");
        ready.0.push(0, node, WAIT_AGAIN);
        1
    }

    /// Moves a young wait to `ready`, and returns how many waits it has moved.
    fn end_young(&mut self, poller: &Poller, ready: &mut Ready) -> usize {
        (self.penalty, self.streak) = (self.penalty / 2, self.streak.saturating_add(1));
        if self.streak == STREAK_TO_DISARM {
            self.disarm(poller, socket_of(self.key));
        }
        self.end_waits(u8::MAX, ready)
    }
}

/// The socket that still waits under this key.
fn find(sockets: &mut IntMap<isize, Socket>, key: u64) -> Option<&mut Socket> {
    sockets.get_mut(&socket_of(key)).filter(|record| record.key == key && !record.waits.is_empty(0))
}

impl Sockets {
    /// The set for waits that have no thread of their own.
    pub fn shared() -> &'static Shared<Self> {
        static SHARED: OnceLock<Shared<Sockets>> = OnceLock::new();
        SHARED.get_or_init(|| Shared::new(Self::default()))
    }

    #[inline]
    pub fn has_waits(&self) -> bool {
        self.waits.load(Relaxed) != 0
    }

    pub fn poller(&self) -> Option<Arc<Poller>> {
        self.poller.lock().clone()
    }

    /// Under the lock of `records`.
    fn ensure_poller(&self) -> Result<Arc<Poller>> {
        if let Some(poller) = self.poller() {
            return Ok(poller);
        }
        let poller = Arc::new(Poller::new()?);
        Ok(self.poller.lock().insert(poller).clone())
    }

    /// Under the lock of `records`.
    fn note_ended(&self, count: usize) {
        self.waits.store(self.waits.load(Relaxed) - count, Relaxed);
    }

    /// Wakes the node's owner when `socket` has any of `events`. Returns false if it is always ready.
    pub fn add(&self, socket: isize, events: u8, node: Part<WaitNode>, arming: Arming) -> Result<bool> {
        if !(0..1 << (u64::BITS - ARMING_BITS - 1)).contains(&(socket as i64)) {
            return Err(Error::invalid(format!("`socket` {socket} is not a socket")));
        }
        let Records { sockets, young } = &mut *self.records.lock();
        // The first wait for a number is armed, which makes the poller and tries the number.
        let record = sockets.entry(socket).or_insert_with(|| Socket { skip: 1, ..Socket::default() });
        let is_quick = record.skip == 0 && record.waits.is_empty(0);
        record.skip = record.skip.saturating_sub(1);
        let armed = if is_quick
            && arming == Arming::Lazy
            && young.len() < MAX_QUERIES
            && !self.has_listener.load(Relaxed)
        {
            record.key = record.next_key(socket);
            young.push(Young { key: record.key, interest: events, checks: 0, is_claimed: false });
            self.has_young.store(true, Relaxed);
            Ok(true)
        } else {
            self.ensure_poller().and_then(|poller| record.arm(&poller, socket, record.interest() | events))
        };
        if matches!(armed, Ok(true)) {
            record.waits.push(0, node, events.into());
            self.waits.store(self.waits.load(Relaxed) + 1, Relaxed);
        } else if record.key == 0 && record.waits.is_empty(0) {
            sockets.remove(&socket);
        } else {
            // A new record would repeat keys that an event or a check under way may still carry.
            record.skip = record.skip.max(1);
        }
        armed
    }

    /// `add`, to the shared set.
    pub fn add_to_shared(socket: isize, events: u8, node: Part<WaitNode>) -> Result<bool> {
        let (shared, own) = (Self::shared(), node.clone());
        let added = shared.add(socket, events, node, Arming::Eager);
        let served = if matches!(added, Ok(true)) { Self::serve_on_own_thread(shared) } else { Ok(()) };
        let result = if served.is_err() && shared.remove(socket, &own) { served.and(added) } else { added };
        if !matches!(result, Ok(true)) {
            // Without a thread, nothing else would close the poller.
            let served = SERVED.lock();
            let _ = served.iter().any(|(other, _)| other.id() == shared.id()) || shared.close_if_unused();
        }
        result
    }

    /// Returns false if the node is not waiting: its wake-up is under way, or over.
    pub fn remove(&self, socket: isize, node: &WaitNode) -> bool {
        let mut records = self.records.lock();
        let (Some(record), Some(poller)) = (records.sockets.get_mut(&socket), self.poller()) else {
            return false;
        };
        let Some(_owner) = record.waits.remove(node) else { return false };
        self.note_ended(1);
        // With other waits left, an event that only this one wanted wakes nobody, and arms the socket afresh.
        if record.waits.is_empty(0) {
            record.disarm(&poller, socket);
        }
        drop(records);
        if !self.has_waits() && !services::are_needed() {
            poller.notify();
        }
        true
    }

    /// Moves the waits that the events are for to `ready`.
    pub fn collect(&self, poller: &Poller, events: &Events, ready: &mut Ready) {
        let (mut records, mut count) = (self.records.lock(), 0);
        for (key, happened) in events.iter() {
            let Some(record) = find(&mut records.sockets, key) else { continue };
            count += record.end_waits(happened, ready);
            let rest = record.interest();
            if rest != 0 && !matches!(record.arm(poller, socket_of(key), rest), Ok(true)) {
                // The host has closed the socket, and its next read or write will say so.
                count += record.end_waits(u8::MAX, ready);
            }
        }
        self.note_ended(count);
    }

    /// Checks the oldest young waits that no other thread is checking, up to one in `share` of them all, and
    /// moves those that have ended to `ready`. Returns whether most had.
    fn check_young(
        &self,
        share: usize,
        poller: &Poller,
        queries: &mut Vec<Query>,
        ready: &mut Ready,
    ) -> bool {
        let mut records = self.records.lock();
        let most = records.young.len() / share;
        queries.clear();
        for young in records.young.iter_mut().filter(|young| !young.is_claimed).take(most) {
            young.is_claimed = true;
            let Young { key, interest, .. } = *young;
            queries.push(Query { key, socket: socket_of(key), interest, is_ready: None });
        }
        drop(records);
        if queries.is_empty() {
            return false;
        }
        sys::find_ready(queries);

        // Other threads may have removed young waits meanwhile, and added others behind these.
        let Records { sockets, young } = &mut *self.records.lock();
        let (mut answers, mut ended) = (&queries[..], 0);
        young.retain_mut(|young| {
            let Some(record) = find(sockets, young.key) else { return false };
            let is_its = |query: &Query| query.key == young.key;
            let Some(at) = young.is_claimed.then(|| answers.iter().position(is_its)).flatten() else {
                return true;
            };
            let is_ready = answers[at].is_ready;
            answers = &answers[at + 1..];
            (young.is_claimed, young.checks) = (false, young.checks + 1);
            ended += match is_ready {
                Some(false) if young.checks < MAX_CHECKS => return true,
                Some(true) => record.end_young(poller, ready),
                _ => record.arm_young(poller, *young, ready),
            };
            false
        });
        self.note_ended(ended);
        self.has_young.store(!young.is_empty(), Relaxed);
        2 * ended > queries.len()
    }

    /// Moves waits that have ended to `ready`, without waiting. `events` and `queries` are room to work in.
    pub fn look(
        &self,
        look: Look,
        poller: &Poller,
        events: &mut Events,
        queries: &mut Vec<Query>,
        ready: &mut Ready,
    ) {
        /// The oldest young waits are the likeliest to have ended. Two workers that run out of work together
        /// each take a share, where one would otherwise find nothing, and arm the rest in order to sleep.
        const FIRST_SHARE: usize = 4;
        if look == Look::Whole || !self.check_young(FIRST_SHARE, poller, queries, ready) {
            self.check_young(1, poller, queries, ready);
        }
        if self.has_armed_waits() {
            poller.wait(events, Some(0));
            self.collect(poller, events, ready);
        }
    }

    fn has_armed_waits(&self) -> bool {
        let records = self.records.lock();
        self.waits.load(Relaxed) > records.young.len()
    }

    pub fn has_young_waits(&self) -> bool {
        self.has_young.load(Relaxed)
    }

    /// For a thread that will sleep in the poller: until `end_listening`, every wait is armed. Those that cannot
    /// be go to `ready`.
    pub fn begin_listening(&self, poller: &Poller, ready: &mut Ready) {
        let Records { sockets, young } = &mut *self.records.lock();
        self.has_listener.store(true, Relaxed);
        self.has_young.store(false, Relaxed);
        for young in young.drain(..) {
            self.note_ended(
                find(sockets, young.key).map_or(0, |record| record.arm_young(poller, young, ready)),
            );
        }
    }

    /// Comes before the next thread can begin.
    pub fn end_listening(&self) {
        self.has_listener.store(false, Relaxed);
    }

    pub fn waiters(&self) -> Vec<ErasedRef> {
        self.records
            .lock()
            .sockets
            .values()
            .flat_map(|record| record.waits.iter(0))
            .map(|(owner, _)| owner)
            .collect()
    }

    /// Frees the poller and the records, unless something waits.
    pub fn close_if_unused(&self) -> bool {
        let mut records = self.records.lock();
        if !self.has_waits() {
            *records = Records::default();
            let _poller = self.poller.lock().take();
        }
        !self.has_waits()
    }

    /// Sees that a socket thread polls the set for as long as it has waits.
    pub fn serve_on_own_thread(this: &Shared<Self>) -> Result {
        let mut served = SERVED.lock();
        if let Some((_, is_dismissed)) = served.iter_mut().find(|(other, _)| other.id() == this.id()) {
            *is_dismissed = false;
            return Ok(());
        }
        let own = this.clone();
        threads::spawn_service("tasklane-io", Role::Dispatcher, move || serve(&own))?;
        served.push((this.clone(), false));
        services::dismiss_before_fork();
        Ok(())
    }
}

fn serve(sockets: &Shared<Sockets>) {
    let (mut events, mut ready, mut leave_at) = (Events::new(), Ready::default(), RealInstant::NEVER);
    loop {
        let stays = sockets.has_waits() || (services::are_needed() && sockets.id() == Sockets::shared().id());
        leave_at =
            if stays { RealInstant::NEVER } else { leave_at.min(RealInstant::after(services::LINGER)) };
        let mut served = SERVED.lock();
        let own = served
            .iter()
            .position(|(other, _)| other.id() == sockets.id())
            .expect("its thread unlists a set");
        let poller = sockets.poller();
        if (served[own].1 || leave_at.has_passed() || poller.is_none()) && sockets.close_if_unused() {
            served.swap_remove(own);
            return;
        }
        drop(served);
        if let Some(poller) = poller {
            mem::recycle::flush_after_burst();
            poller.wait(&mut events, leave_at.to_sys());
            sockets.collect(&poller, &events, &mut ready);
            ready.wake();
        }
    }
}

/// The sets that have a socket thread.
pub fn served() -> Vec<Shared<Sockets>> {
    SERVED.lock().iter().map(|(sockets, _)| sockets.clone()).collect()
}

/// Makes each socket thread work out again whether it is needed.
pub(super) fn nudge() {
    served().iter().filter_map(|sockets| sockets.poller()).for_each(|poller| poller.notify());
}

pub(super) fn dismiss_if_idle() -> bool {
    let mut served = SERVED.lock();
    let are_idle = !served.iter().any(|(sockets, _)| sockets.has_waits());
    served.iter_mut().for_each(|(_, is_dismissed)| *is_dismissed = are_idle);
    drop(served);
    if are_idle {
        nudge();
    }
    are_idle
}

#[cfg(all(test, target_os = "linux", not(loom)))]
mod tests {
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::sys::tests::{DEADLINE, reuse_number};

    impl Object for WaitNode {}

    #[test]
    fn an_old_event_does_not_reach_a_later_socket_although_a_file_had_the_number_between() {
        let (sockets, node) = (Sockets::default(), Shared::new(WaitNode::default()));
        let (mut hung_up, silent) = (UnixStream::pair().unwrap().0, UnixStream::pair().unwrap());
        let number = hung_up.as_raw_fd() as isize;
        let add = || sockets.add(number, sys::READABLE, node.part(|node| node), Arming::Eager).unwrap();

        assert!(add());
        let (poller, mut events, mut ready) = (sockets.poller().unwrap(), Events::new(), Ready::default());
        poller.wait(&mut events, Some(sys::now() + DEADLINE.as_nanos() as u64));
        assert_eq!(events.iter().count(), 1);
        assert!(sockets.remove(number, &node));
        let file = std::fs::File::open(std::env::current_exe().unwrap()).unwrap();
        reuse_number(&mut hung_up, &file);
        assert!(!add());
        reuse_number(&mut hung_up, &silent.0);
        assert!(add());
        sockets.collect(&poller, &events, &mut ready);
        assert!(ready.is_empty());
        assert!(sockets.remove(number, &node));
    }
}
