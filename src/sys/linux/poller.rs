//! Waiting for sockets, a deadline and other threads at once, with epoll.
//!
//! The deadline is a timerfd in the set. epoll's own timeout counts whole milliseconds before Linux 5.11, and
//! on every kernel it may run late by a thousandth of its length, or by five with a positive nice value.

use std::io;
use std::os::fd::RawFd;

use super::check;
use super::descriptor::{Descriptor, pause_if_broken};
use crate::error::Result;
use crate::sys::lock::Mutex;
use crate::sys::socket::{Flags, cannot_watch, raw_socket};
use crate::sys::spec::exhausted;
use crate::sys::unix::uncancellable;

const PURPOSE: &str = "watch sockets";
const TIMER_KEY: u64 = u64::MAX - 1;
const NOTIFIER_KEY: u64 = u64::MAX;
/// Enough to spread a system call thinly. More events wait for the next call.
const MAX_EVENTS: usize = 128;

const EPOLL: Flags = Flags {
    each: [libc::EPOLLIN as u32, libc::EPOLLOUT as u32, libc::EPOLLPRI as u32],
    broken: (libc::EPOLLERR | libc::EPOLLHUP) as u32,
};

/// What one `Poller::wait` found.
pub struct Events {
    list: [libc::epoll_event; MAX_EVENTS],
    length: usize,
}

impl Events {
    pub fn new() -> Self {
        Self { list: [libc::epoll_event { events: 0, u64: 0 }; MAX_EVENTS], length: 0 }
    }

    pub fn clear(&mut self) {
        self.length = 0;
    }

    /// Each socket's key, and what it is ready for. An error or a hang-up sets every bit.
    pub fn iter(&self) -> impl Iterator<Item = (u64, u8)> {
        let sockets = self.list[..self.length].iter().filter(|event| event.u64 < TIMER_KEY);
        sockets.map(|event| (event.u64, EPOLL.readiness(event.events)))
    }

    fn has_notification(&self) -> bool {
        self.list[..self.length].iter().any(|event| event.u64 == NOTIFIER_KEY)
    }
}

/// A forked child shares it with its parent, so it must not outlive the library's threads.
pub struct Poller {
    epoll: Descriptor,
    /// Edge-triggered, so that nobody has to read it.
    notifier: Descriptor,
    /// Level-triggered and never read: it is ready from its deadline until it is set again.
    timer: Descriptor,
    timer_deadline: Mutex<Option<u64>>,
}

impl Poller {
    pub fn new() -> Result<Self> {
        let poller = Self {
            epoll: Descriptor::epoll(PURPOSE)?,
            notifier: Descriptor::eventfd(PURPOSE)?,
            timer: Descriptor::timerfd(PURPOSE)?,
            timer_deadline: Mutex::new(None),
        };
        let add = |own: &Descriptor, flags, key| {
            let added = poller.control(libc::EPOLL_CTL_ADD, own.raw(), flags as u32, key);
            added.map_err(|reason| exhausted(PURPOSE, reason))
        };
        add(&poller.notifier, libc::EPOLLIN | libc::EPOLLET, NOTIFIER_KEY)?;
        add(&poller.timer, libc::EPOLLIN, TIMER_KEY)?;
        Ok(poller)
    }

    /// Asks for one event with `key`, as soon as the socket is ready, in place of any earlier request for it.
    /// Returns false for what is always ready, such as a regular file. The two highest keys are reserved.
    ///
    /// `seen_before` guesses whether the socket has been armed, and not closed or disarmed since. A wrong
    /// guess costs a system call.
    pub fn arm(&self, socket: isize, interest: u8, key: u64, seen_before: bool) -> Result<bool> {
        debug_assert!(key < TIMER_KEY);
        let fd = self.hosts_descriptor(socket)?;
        let flags = EPOLL.of_interest(interest) | libc::EPOLLONESHOT as u32;
        let (likely, other) = match seen_before {
            true => (libc::EPOLL_CTL_MOD, libc::EPOLL_CTL_ADD),
            false => (libc::EPOLL_CTL_ADD, libc::EPOLL_CTL_MOD),
        };
        let armed = self.control(likely, fd, flags, key).or_else(|reason| match reason.raw_os_error() {
            Some(libc::ENOENT | libc::EEXIST) => self.control(other, fd, flags, key),
            _ => Err(reason),
        });
        match armed {
            Ok(()) => Ok(true),
            Err(reason) if reason.raw_os_error() == Some(libc::EPERM) => Ok(false),
            Err(reason) => Err(cannot_watch(socket, reason)),
        }
    }

    /// Withdraws the socket's request, if it has one. A `wait` that is returning may still report it.
    pub fn disarm(&self, socket: isize) {
        if let Ok(fd) = self.hosts_descriptor(socket) {
            // Fails only if the socket is not in the set.
            let _ = self.control(libc::EPOLL_CTL_DEL, fd, 0, 0);
        }
    }

    /// Waits for an event, a `notify` or `deadline`, a time of `now`. May return early.
    ///
    /// One thread at a time may block here. `Some(0)` only looks: any thread may do that at any time, and it
    /// leaves a notification for the thread that blocks.
    pub fn wait(&self, events: &mut Events, deadline: Option<u64>) {
        let blocks = deadline != Some(0);
        if blocks && std::mem::replace(&mut *self.timer_deadline.lock(), deadline) != deadline {
            self.timer.set_timer(deadline);
        }
        let (list, timeout) = (events.list.as_mut_ptr(), if blocks { -1 } else { 0 });
        // SAFETY: the list has the stated length.
        let wait = || check(unsafe { libc::epoll_wait(self.epoll.raw(), list, MAX_EVENTS as _, timeout) });
        let found = uncancellable(wait);
        if blocks {
            pause_if_broken(&found);
        }
        events.length = found.unwrap_or(0) as usize;
        if !blocks && events.has_notification() {
            self.notify();
        }
    }

    /// Ends the blocking `wait` that is under way, or else the next.
    pub fn notify(&self) {
        self.notifier.add_one();
    }

    /// The number of a socket that the host has closed may have passed to this poller.
    fn hosts_descriptor(&self, socket: isize) -> Result<RawFd> {
        let fd = raw_socket(socket)?;
        if [&self.epoll, &self.notifier, &self.timer].iter().any(|own| own.raw() == fd) {
            return Err(cannot_watch(socket, io::Error::from_raw_os_error(libc::EBADF)));
        }
        Ok(fd)
    }

    fn control(&self, operation: libc::c_int, fd: RawFd, flags: u32, key: u64) -> io::Result<()> {
        let mut event = libc::epoll_event { events: flags, u64: key };
        // SAFETY: the call reads the local only.
        check(unsafe { libc::epoll_ctl(self.epoll.raw(), operation, fd, &mut event) }).map(drop)
    }
}
