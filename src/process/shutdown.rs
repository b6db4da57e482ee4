//! Closing everything, and ending every library thread.

use std::fmt;

use crate::error::{Error, Result, Status};
use crate::raw::{ErasedRef, Tag, mem};
use crate::runtime::threads::{self, Role};
use crate::runtime::{helpers, services, sockets, timers};
use crate::sched::kinds::{inline, pool};
use crate::sched::{Phase, SchedulerRef, context, thread_stats, tree, wait};
use crate::sync::limiter;
use crate::task::{Cause, TaskRef};
use crate::time::{Duration, Instant, RealInstant};

/// How many schedulers of each sort a message names.
const MOST_NAMED: usize = 16;

/// A list of these takes a 16th of the memory reserve.
const MAX_TIMERS_WITHOUT_MEMORY: usize = 1024;

/// The pause between two rounds doubles up to this.
const MAX_PAUSE: Duration = Duration::from_millis(16);

pub(super) fn is_in_library_code() -> bool {
    threads::role() != Role::Host || !context::with(|cx| cx.holds_nothing())
}

pub fn shut_down_all(deadline: Instant) -> Result {
    let waits = deadline != Instant::PAST;
    if waits && is_in_library_code() {
        return Err(Error::new(
            Status::WouldDeadlock,
            "tl_shutdown_all would wait for the job or callback that calls it",
        ));
    }
    let (mut pause, real_deadline) = (MAX_PAUSE / 128, deadline.as_real_timeout());
    let mut rounds = wait::Rounds::until(deadline);
    // Work that is ending can start more, so each round cancels whatever there is by then.
    loop {
        let roots = tree::roots(usize::MAX);
        roots.iter().for_each(|root| root.begin_shutdown(Phase::Cancelling, deadline));
        cancel_waits(&roots);
        pause = (pause * 2).min(MAX_PAUSE);
        for root in roots.iter().filter(|_| waits) {
            root.driver.pump_if_own(root, Instant::PAST, None)?;
        }
        if let Some(root) = roots.first() {
            // A loop that this thread has just pumped may have more to run, which is no deadlock.
            rounds.wait(&root.closed(), pause)?;
        } else if helpers::are_only_watched() && !real_deadline.has_passed() {
            // A simulated wait would use up the whole timeout before the watch's real timer had fired.
            crate::sys::sleep(pause.to_std());
        } else if !services::dismiss_unless(|owner| owner.tag() != Tag::Token) {
            rounds.wait(&TaskRef::never(), pause)?;
        } else if threads::join_all(real_deadline.min(RealInstant::after(pause))) {
            break;
        } else if !real_deadline.has_passed() {
            continue;
        }
        if deadline.has_passed() || (roots.is_empty() && real_deadline.has_passed()) {
            return Err(Error::new(Status::Unfinished, what_is_stuck()));
        }
    }
    pool::default().make_dormant();
    inline::get().make_dormant();
    context::with(|cx| cx.empty_bank());
    mem::recycle::flush_after_burst();
    mem::trim();
    Ok(())
}

/// Ends the waits that belong to no scheduler.
fn cancel_waits(roots: &[SchedulerRef]) {
    limiter::cancel_all(Cause::Shutdown);
    let sockets =
        roots.iter().filter_map(|root| Some(root.reactor()?.sockets.clone())).chain(sockets::served());
    // A list of every timer may not fit in the reserve. Later rounds then take the rest.
    let most = if mem::check_system().is_ok() { usize::MAX } else { MAX_TIMERS_WITHOUT_MEMORY };
    let timed = timers::pending(most).1.into_iter().map(|(_, owner)| owner);
    let is_plain_wait = |owner: &ErasedRef| owner.tag() == Tag::Task && !owner.describe().is_work;
    sockets
        .flat_map(|sockets| sockets.waiters())
        .chain(timed)
        .filter(is_plain_wait)
        .for_each(|wait| wait.cancel(Cause::Shutdown));
}

/// Names the schedulers that are in a job, and then the others that have not closed.
fn what_is_stuck() -> String {
    let (mut busy, mut open) = (Names::default(), Names::default());
    for scheduler in tree::roots(usize::MAX).iter().flat_map(tree::with_descendants) {
        let is_in_it =
            |thread: &&std::sync::Arc<thread_stats::ThreadStats>| thread.current() == Some(scheduler.id());
        let job = thread_stats::with_all(|mut threads| {
            (&mut threads).find(is_in_it).map(|thread| *thread.job_name.lock())
        });
        match job {
            Some(job) if !job.is_empty() => {
                busy.add(format_args!("\"{}\" (in job \"{}\")", scheduler.name, job.as_str()))
            }
            Some(_) => busy.add(format_args!("\"{}\" (in a job)", scheduler.name)),
            None => open.add(format_args!("\"{}\"", scheduler.name)),
        }
    }
    match busy.count + open.count {
        0 => "a library thread is still in a callback, or on its way out".into(),
        count => format!("{count} not closed yet:{}{}", busy.text, open.text),
    }
}

#[derive(Default)]
struct Names {
    text: String,
    count: usize,
}

impl Names {
    fn add(&mut self, name: fmt::Arguments) {
        self.count += 1;
        if self.count <= MOST_NAMED {
            self.text += &format!(" {name}");
        }
    }
}
