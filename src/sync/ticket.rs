//! Tasks that are ended by number, for a callback that may come late, twice or never.

use super::TokenRef;
use super::pending::{self, Pending, PendingRef, Source};
use crate::error::Result;
use crate::raw::Part;
use crate::raw::host::HostPointer;
use crate::raw::mem::{self, Buffer};
use crate::runtime::{IntMap, shrink_if_sparse, timers};
use crate::sys::sync::{AtomicUsize, Mutex, SeqCst, global};
use crate::task::{Cause, Description, OutcomeRef, Task, TaskRef};
use crate::time::{Instant, Timer};

struct Ticket {
    number: usize,
    reply: Buffer,
    reply_size: usize,
    deadline: Instant,
    timer: Timer,
}

global! {
    /// Whoever takes a ticket out of here ends it.
    static OPEN: Mutex<Option<IntMap<usize, PendingRef<Ticket>>>> = Mutex::new(None);
}
global! {
    static LAST_NUMBER: AtomicUsize = AtomicUsize::new(0);
}

fn take(number: usize) -> Option<PendingRef<Ticket>> {
    let mut open = OPEN.lock();
    let open = open.as_mut()?;
    let ticket = open.remove(&number)?;
    shrink_if_sparse(open, open.len());
    timers::disarm(&ticket.source.timer);
    Some(ticket)
}

impl Source for Ticket {
    fn begin(this: Part<Self>) -> Result<bool> {
        timers::start()?;
        let task =
            this.owner().clone().downcast::<Task<Pending<Self>>>().expect("a source is part of its task");
        let mut open = OPEN.lock();
        let open = open.get_or_insert_default();
        if !mem::fallibly(|| open.try_reserve(1)) {
            return Err(mem::shortage(size_of::<Self>()));
        }
        open.insert(this.number, task);
        let deadline = this.deadline;
        timers::arm(this.map(|ticket| &ticket.timer), deadline);
        Ok(true)
    }

    fn withdraw(&self) -> bool {
        take(self.number).is_some()
    }

    fn on_wake(&self) -> Option<OutcomeRef> {
        self.withdraw().then(|| Cause::Timeout.outcome(false))
    }

    fn describe(&self) -> Description {
        Description::of("ticket")
    }

    fn argument(&self) -> HostPointer {
        HostPointer(self.reply.as_ptr().cast())
    }
}

pub fn count_open() -> usize {
    OPEN.lock().as_ref().map_or(0, IntMap::len)
}

pub fn create(reply_size: usize, deadline: Instant, token: Option<&TokenRef>) -> Result<(usize, TaskRef)> {
    let reply = Buffer::new(reply_size, "reply_size")?;
    // On a 32-bit target the count wraps, and may meet a ticket that is still open.
    let is_free =
        |number: &usize| *number != 0 && OPEN.lock().as_ref().is_none_or(|open| !open.contains_key(number));
    let number =
        std::iter::repeat_with(|| LAST_NUMBER.fetch_add(1, SeqCst)).find(is_free).unwrap_or_default();
    let task =
        pending::start(Ticket { number, reply, reply_size, deadline, timer: Timer::default() }, token)?;
    Ok((number, task))
}

/// Ends the ticket's task with what `fill` returns, which gets the reply's memory and size. Returns false if
/// the task has ended already.
pub fn complete(number: usize, fill: impl FnOnce(*mut u8, usize) -> OutcomeRef) -> bool {
    let Some(ticket) = take(number) else { return false };
    pending::end(&ticket, fill(ticket.source.reply.as_ptr(), ticket.source.reply_size));
    true
}
