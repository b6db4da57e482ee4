//! Jobs that cannot start on a broken connection, while a job that must end first is waiting for them.
//!
//! A broken connection is closed only when its started jobs have ended, and no job starts until it has been
//! opened again. A started job that waits for a queued one, by however long a chain, would therefore wait
//! for ever. The queued job is cancelled instead. The chain may pass through a job that is queued elsewhere, and
//! on through whatever holds that one back.

use super::state::Stage;
use super::{Job, JobKind, JobRef, connection, foreach};
use crate::raw::Shared;
use crate::runtime::IntMap;
use crate::sched::deadlock::{self, Waiter};
use crate::sched::{Scheduler, SchedulerRef, tree};
use crate::task::{Cause, Task, WaitEdge};

/// `device` is the scheduler whose connection has broken.
pub(super) fn cancel(device: &SchedulerRef) {
    let mut search = Search { waiters: deadlock::waiters(), pending: Vec::new() };
    // Each reference keeps its object's address, the key, from being reused.
    let mut seen = IntMap::default();
    seen.insert(device.id(), device.erased().clone());
    search.add_users(device);
    while let Some(edge) = search.pending.pop() {
        match edge {
            WaitEdge::All(edges) | WaitEdge::OneOf(edges) => search.pending.extend(edges),
            WaitEdge::Task(task)
                if !task.is_published() && seen.insert(task.id(), task.erased().clone()).is_none() =>
            {
                let blocked = search.waiters.iter().filter(|waiter| waiter.runs(task.id()));
                search.pending.extend(blocked.map(|waiter| waiter.edge.clone()));
                search.pending.push(task.erased().needs());
                if let Some(job) = task.erased().downcast_ref::<Task<Job>>() {
                    if matches!(job.kind, JobKind::Foreach(_)) {
                        search.pending.push(foreach::needs_of_slots(job));
                    }
                    cancel_if_held_back(job, device);
                }
            }
            WaitEdge::Turn(scheduler) => {
                let scheduler = scheduler.downcast_ref::<Scheduler>().expect("a turn is on a scheduler");
                for level in scheduler.with_hosts() {
                    if seen.insert(level.id(), level.erased().clone()).is_none() {
                        search.add_obstacles(level);
                    }
                }
            }
            _ => {}
        }
    }
}

struct Search {
    waiters: Vec<Shared<Waiter>>,
    /// What must happen before the connection can close.
    pending: Vec<WaitEdge>,
}

impl Search {
    fn needs_of_blocked_threads(&self, scheduler: &SchedulerRef) -> Vec<WaitEdge> {
        let blocked = self.waiters.iter().filter(|waiter| waiter.holds_permit_of(scheduler.id()));
        blocked.map(|waiter| waiter.edge.clone()).collect()
    }

    fn add_users(&mut self, device: &SchedulerRef) {
        tree::for_each_lane(device, &mut |member| {
            let jobs =
                member.registered(usize::MAX).into_iter().filter_map(|job| job.downcast::<Task<Job>>());
            let users =
                jobs.filter(|job| job.state.lock().rare.as_ref().is_some_and(|rare| rare.uses_connection));
            self.pending.extend(users.map(|job| WaitEdge::Task(job.into_task())));
            self.pending.extend(self.needs_of_blocked_threads(member));
        });
    }

    /// What keeps every job from starting on this scheduler: its own broken connection, or those who hold all
    /// its permits.
    fn add_obstacles(&mut self, scheduler: &SchedulerRef) {
        if connection::status(scheduler).is_some_and(|status| status.link == connection::Link::Breaking) {
            return self.add_users(scheduler);
        }
        let (blocked, open) =
            (self.needs_of_blocked_threads(scheduler), scheduler.open_transactions(usize::MAX));
        if blocked.len() + open.len() >= scheduler.concurrency() as usize {
            self.pending
                .extend(blocked.into_iter().chain(open.iter().map(|transaction| transaction.needs())));
        }
    }
}

fn cancel_if_held_back(job: &JobRef, device: &SchedulerRef) {
    let is_in_transaction = job.inside().is_some_and(|inside| inside.class_on(job.scheduler()).is_some());
    if is_in_transaction || !job.scheduler().is_within(device) {
        return;
    }
    job.stop_if(Cause::Disconnected, |state| match job.kind {
        JobKind::Once => !state.has_started() && state.stage() == Stage::Queued,
        JobKind::Foreach(_) => true,
        _ => false,
    });
}
