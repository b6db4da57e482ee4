//! `Poller` on Windows and macOS, through the `polling` crate. `linux/poller.rs` describes the interface.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use polling::Event;

use super::lock::Mutex;
use super::os::{is_always_ready, is_ready, now};
use super::socket::{ALL_READY, READABLE, URGENT, WRITABLE, borrow_socket, cannot_watch, raw_socket};
use super::spec::{exhausted, refused};
use super::uncancellable;
use crate::error::Result;

/// Enough to spread a system call thinly. More events wait for the next call.
const MAX_EVENTS: NonZeroUsize = NonZeroUsize::new(128).unwrap();
/// `kevent` on macOS refuses a timeout of over 68 years, or in older versions 3, and then reports no events.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Events {
    inner: polling::Events,
    found: Vec<(u64, u8)>,
}

impl Events {
    pub fn new() -> Self {
        Self {
            inner: polling::Events::with_capacity(MAX_EVENTS),
            found: Vec::with_capacity(MAX_EVENTS.get()),
        }
    }

    pub fn clear(&mut self) {
        self.found.clear();
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, u8)> {
        self.found.iter().copied()
    }
}

/// The armed sockets. The inner poller knows each request by a number, since its keys may have only 32 bits.
#[derive(Default)]
struct Requests {
    last_number: usize,
    numbers: BTreeMap<isize, usize>,
    /// The socket and the key for each number.
    keys: BTreeMap<usize, (isize, u64)>,
}

impl Requests {
    fn insert(&mut self, socket: isize, key: u64) -> usize {
        // The inner poller keeps `usize::MAX` for itself.
        let after = |number: &usize| Some((number + 1) % usize::MAX);
        let mut candidates = std::iter::successors(after(&self.last_number), after);
        self.last_number = candidates.find(|number| !self.keys.contains_key(number)).unwrap_or_default();
        self.numbers.insert(socket, self.last_number);
        self.keys.insert(self.last_number, (socket, key));
        self.last_number
    }

    fn remove(&mut self, socket: isize) {
        if let Some(number) = self.numbers.remove(&socket) {
            self.keys.remove(&number);
        }
    }
}

fn readiness(event: &Event) -> u8 {
    if event.is_interrupt() || event.is_err() == Some(true) {
        return ALL_READY;
    }
    let bit = |is_set, bit| if is_set { bit } else { 0 };
    bit(event.readable, READABLE) | bit(event.writable, WRITABLE) | bit(event.is_priority(), URGENT)
}

pub struct Poller {
    inner: polling::Poller,
    requests: Mutex<Requests>,
    /// Held during a wait, so that a look cannot slip between a blocking wait's check of `notified` and its sleep.
    waiting: Mutex<()>,
    /// Outlasts a look, which consumes the inner poller's notification.
    notified: AtomicBool,
    #[cfg(windows)]
    idle_port: super::os::IdlePort,
}

/// A withdrawn request keeps a handle until a wait takes its completion from the port.
#[cfg(windows)]
impl Drop for Poller {
    fn drop(&mut self) {
        let mut events = polling::Events::with_capacity(MAX_EVENTS);
        // A notification queues behind those completions. The first wait may end at an older one.
        for _ in 0..2 {
            if self.inner.notify().is_ok() {
                let _ = self.inner.wait(&mut events, Some(Duration::from_millis(100)));
            }
        }
    }
}

impl Poller {
    pub fn new() -> Result<Self> {
        let inner =
            uncancellable(polling::Poller::new).map_err(|reason| exhausted("watch sockets", reason))?;
        Ok(Self {
            inner,
            requests: Mutex::default(),
            waiting: Mutex::new(()),
            notified: AtomicBool::new(false),
            #[cfg(windows)]
            idle_port: super::os::IdlePort::new().map_err(|reason| exhausted("watch sockets", reason))?,
        })
    }

    /// The inner poller's record of a socket may be of an earlier one with its number, so it is always replaced.
    pub fn arm(&self, socket: isize, interest: u8, key: u64, _seen_before: bool) -> Result<bool> {
        let raw = raw_socket(socket)?;
        // The inner poller may not find a bad socket before its next wait.
        is_ready(socket, interest)?;
        if is_always_ready(raw) {
            return Ok(false);
        }
        let mut event = Event::new(0, interest & READABLE != 0, interest & WRITABLE != 0);
        if interest & URGENT != 0 {
            if cfg!(target_os = "macos") {
                return Err(refused("events", "TL_URGENT", "macOS cannot wait for urgent data"));
            }
            event = event.with_priority().with_interrupt();
        }
        let mut requests = self.requests.lock();
        self.remove(&mut requests, socket);
        event.key = requests.insert(socket, key);
        // SAFETY: the poller passes the number to the system and never touches the socket's data or closes it,
        // so closing a socket before it is deleted harms no memory. On Windows it can hang `wait`.
        let added = uncancellable(|| unsafe { self.inner.add(raw, event) });
        drop(requests);
        // On Windows the inner poller can leave the request in a queue that a wait has only just drained.
        if cfg!(windows) && self.waiting.try_lock().is_none() {
            self.interrupt();
        }
        added.map(|()| true).map_err(|reason| cannot_watch(socket, reason))
    }

    pub fn disarm(&self, socket: isize) {
        self.remove(&mut self.requests.lock(), socket);
    }

    fn remove(&self, requests: &mut Requests, socket: isize) {
        requests.remove(socket);
        // SAFETY: as in `arm`.
        if let Ok(socket) = unsafe { borrow_socket(socket) } {
            // After a failure, an event under the request's old number is dropped.
            let _ = uncancellable(|| self.inner.delete(socket));
        }
    }

    pub fn wait(&self, events: &mut Events, deadline: Option<u64>) {
        events.inner.clear();
        events.found.clear();
        let blocks = deadline != Some(0);
        let Some(_waiting) = (if blocks { Some(self.waiting.lock()) } else { self.waiting.try_lock() })
        else {
            return;
        };
        let timeout = match self.notified.load(SeqCst) {
            true => Some(Duration::ZERO),
            false => deadline.map(|deadline| Duration::from_nanos(deadline.saturating_sub(now()))),
        };
        let timeout = timeout.map(|timeout| timeout.min(LONGEST_WAIT));
        let waited = uncancellable(|| self.inner.wait(&mut events.inner, timeout));
        #[cfg(windows)]
        self.idle_port.take_this_thread();
        let mut requests = self.requests.lock();
        let translate = |event: Event| Some((requests.keys.get(&event.key)?.1, readiness(&event)));
        events.found.extend(events.inner.iter().filter_map(translate));
        // The host may now close these sockets, and on Windows the inner poller hangs if it still has one then.
        for event in events.inner.iter() {
            if let Some(&(socket, _)) = requests.keys.get(&event.key) {
                self.remove(&mut requests, socket);
            }
        }
        drop(requests);
        if blocks {
            self.notified.store(false, SeqCst);
            // `wait` retries after a signal. Any other failure lasts, and must not make the caller's loop spin.
            if waited.is_err() {
                super::sleep(Duration::from_millis(10));
            }
        }
    }

    pub fn notify(&self) {
        self.notified.store(true, SeqCst);
        self.interrupt();
    }

    fn interrupt(&self) {
        // It fails only if the system cannot queue the notification, and there is no other way to wake the wait.
        let _ = uncancellable(|| self.inner.notify());
    }
}
