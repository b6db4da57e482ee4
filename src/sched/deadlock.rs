//! Who waits for whom, and which waits could never end.
//!
//! A thread lists itself here before it sleeps, with what it holds and what it needs. Of two threads that
//! close a cycle together, the second to be listed sees the first.
//!
//! The search works on a copy of the list, under no lock. It assumes that every listed thread is stuck, and
//! then frees each one whose need does not depend on a stuck thread, until nothing changes. What the library
//! cannot see counts as able to end. A cycle is reported only if, back under the lock, all who were found
//! stuck are still waiting.

use std::ops::Deref;
use std::sync::Arc;

use super::context::{self, Context, Held};
use super::{Kind, Phase, Scheduler, SchedulerRef, tree};
use crate::error::{Error, Result, Status};
use crate::raw::{ErasedRef, Id, Object, Shared, Signal};
use crate::runtime::park::Parker;
use crate::runtime::{IntMap, WaitNode, threads};
use crate::sys::sync::{AtomicBool, Mutex, SeqCst, global};
use crate::task::{TaskRef, WaitEdge};
use crate::time::Instant;

/// A longer chain of tasks, or a search of more, is taken to be able to end, until it has shortened.
const MAX_CHAIN: u32 = 64;
const MAX_TASKS: usize = 4096;
/// A job on a lane of a lane holds four things. More than this many go on the heap.
const INLINE_HELD: usize = 6;

pub struct Waiter {
    pub(super) node: WaitNode,
    pub(super) parker: Parker,
    pub thread: u64,
    pub edge: WaitEdge,
    pub since: Instant,
    deadline: Instant,
    /// Once this has ended, the thread is about to go on.
    task: Option<TaskRef>,
    held: ([Option<Held>; INLINE_HELD], Vec<Held>),
    /// The name of the scheduler whose job it is running.
    scheduler: Option<Arc<str>>,
    /// Whether it could be the cause of a cycle.
    can_block_others: bool,
    /// Its wait is over or has been refused. Written under the lock.
    is_leaving: AtomicBool,
    /// The thread cannot act on a refusal, and waits on despite a cycle.
    insists: AtomicBool,
}

impl Object for Waiter {
    fn wake(this: Shared<Self>, _: Signal) {
        this.parker.unpark();
    }
}

global! {
    static WAITERS: Mutex<Vec<Shared<Waiter>>> = Mutex::new(Vec::new());
}

/// A waiter, for as long as it is in the list.
pub(super) struct Listed(Shared<Waiter>);

impl Waiter {
    fn new(cx: &Context, task: Option<TaskRef>, edge: WaitEdge, deadline: Instant) -> Self {
        let (mut held, mut count) = (([None; INLINE_HELD], Vec::new()), 0);
        cx.held.any(|&one| {
            match held.0.get_mut(count) {
                Some(inline) => *inline = Some(one),
                None => held.1.push(one),
            }
            count += 1;
            false
        });
        Self {
            node: WaitNode::default(),
            parker: Parker::default(),
            thread: threads::id(),
            can_block_others: cx.can_be_waited_for() || matches!(edge, WaitEdge::Thread(_)),
            edge,
            since: Instant::now(),
            deadline,
            task,
            held,
            scheduler: cx.with_current(|current| current.map(|current| current.name.clone())),
            is_leaving: AtomicBool::new(false),
            insists: AtomicBool::new(false),
        }
    }

    pub fn holds_permit_of(&self, scheduler: Id) -> bool {
        self.count_held(Held::Scheduler(scheduler)) > 0
    }

    fn count_held(&self, wanted: Held) -> usize {
        self.held.0.iter().flatten().chain(&self.held.1).filter(|&&held| held == wanted).count()
    }

    pub fn runs(&self, task: Id) -> bool {
        [Held::Task(task), Held::Done(task), Held::Ending(task)].iter().any(|&held| self.count_held(held) > 0)
    }

    fn is_going_on(&self) -> bool {
        self.is_leaving.load(SeqCst) || self.task.as_ref().is_some_and(|task| task.is_published())
    }
}

impl Listed {
    pub fn new(cx: &Context, task: Option<TaskRef>, edge: WaitEdge, deadline: Instant) -> Self {
        Self::of(Waiter::new(cx, task, edge, deadline))
    }

    fn of(waiter: Waiter) -> Self {
        let waiter = Shared::new(waiter);
        WAITERS.lock().push(waiter.clone());
        Self(waiter)
    }

    /// The error, if the wait could never end. The waiter then counts as leaving.
    pub fn find_cycle(&self, cx: &Context) -> Option<Error> {
        // A snapshot names waiters by their stats, which this also makes.
        let stats = cx.stats();
        if matches!(self.edge, WaitEdge::Nothing) {
            return None;
        }
        let mut copy = std::mem::take(&mut *stats.search_space.lock());
        let cycle = loop {
            let (now, waiters) = (Instant::now(), WAITERS.lock());
            if !waiters.iter().any(|waiter| waiter.can_block_others) {
                break None;
            }
            let is_stuck = |waiter: &Shared<Waiter>| {
                !waiter.is_going_on() && (waiter.id() == self.id() || waiter.deadline > now)
            };
            copy.extend(waiters.iter().map(|waiter| (waiter.clone(), is_stuck(waiter))));
            drop(waiters);
            let own =
                copy.iter().rposition(|(waiter, _)| waiter.id() == self.id()).expect("a waiter stays listed");
            let Some(cycle) = (Search { waiters: &mut copy, tasks: IntMap::default() }).cycle_from(own)
            else {
                break None;
            };
            let list = WAITERS.lock();
            if !copy.iter().any(|(waiter, is_stuck)| *is_stuck && waiter.is_going_on()) {
                self.is_leaving.store(true, SeqCst);
                break Some(cycle);
            }
            drop(list);
            copy.clear();
        };
        copy.clear();
        *stats.search_space.lock() = copy;
        cycle
    }

    /// The thread cannot act on a refusal, and waits on.
    pub fn insist(&self) {
        let _list = WAITERS.lock();
        self.insists.store(true, SeqCst);
        self.is_leaving.store(false, SeqCst);
    }
}

impl Deref for Listed {
    type Target = Shared<Waiter>;

    fn deref(&self) -> &Shared<Waiter> {
        &self.0
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let mut waiters = WAITERS.lock();
        self.is_leaving.store(true, SeqCst);
        let own = waiters.iter().rposition(|waiter| waiter.id() == self.id()).expect("a waiter stays listed");
        waiters.remove(own);
        if waiters.is_empty() && waiters.capacity() > 64 {
            *waiters = Vec::new();
        }
    }
}

/// Refuses, before anything is begun, a wait that could never end.
pub fn check(edge: WaitEdge) -> Result {
    context::with(|cx| Listed::new(cx, None, edge, Instant::NEVER).find_cycle(cx).map_or(Ok(()), Err))
}

/// The same for a job that is about to await `task`, and so to give up its thread.
pub fn check_await(job: Id, task: &TaskRef) -> Result {
    context::with(|cx| {
        let mut waiter = Waiter::new(cx, Some(task.clone()), WaitEdge::Task(task.clone()), Instant::NEVER);
        waiter.thread = u64::MAX;
        waiter.held = (std::array::from_fn(|index| (index == 0).then_some(Held::Task(job))), Vec::new());
        Listed::of(waiter).find_cycle(cx).map_or(Ok(()), Err)
    })
}

/// The same for a shutdown, but only if the caller is inside the scheduler: ending jobs may free others.
pub(super) fn check_shutdown(scheduler: &SchedulerRef) -> Result {
    context::with(|cx| {
        let holds = |member: &SchedulerRef| cx.held.any(|&held| held == Held::Scheduler(member.id()));
        let is_inside = !cx.holds_nothing()
            && (tree::with_descendants(scheduler).iter().any(holds)
                || (scheduler.has_on_close() && scheduler.with_hosts().any(holds)));
        if is_inside { check(WaitEdge::Closing(scheduler.erased().clone())) } else { Ok(()) }
    })
}

pub fn waiters() -> Vec<Shared<Waiter>> {
    WAITERS.lock().clone()
}

/// The stuck waiter in the way, and the name of what it holds.
#[derive(Clone)]
struct Obstacle {
    waiter: usize,
    name: Arc<str>,
}

struct Search<'a> {
    /// Each with whether it may be stuck.
    waiters: &'a mut [(Shared<Waiter>, bool)],
    /// Tasks looked at in this round. Each reference keeps its task's address, the key, from being reused.
    tasks: IntMap<Id, (ErasedRef, Option<Obstacle>)>,
}

fn as_scheduler(object: &ErasedRef) -> &SchedulerRef {
    object.downcast_ref::<Scheduler>().expect("these edges lead to schedulers")
}

impl Search<'_> {
    fn obstacle_of(&mut self, index: usize) -> Option<Obstacle> {
        let waiter = self.waiters[index].0.clone();
        self.obstacle(&waiter.edge, 0)
    }

    fn cycle_from(mut self, own: usize) -> Option<Error> {
        // Most waits are cleared by this first look.
        self.obstacle_of(own)?;
        let mut obstacles = vec![None; self.waiters.len()];
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            self.tasks.clear();
            for index in (0..obstacles.len()).rev() {
                if self.waiters[index].1 {
                    obstacles[index] = self.obstacle_of(index);
                    self.waiters[index].1 = obstacles[index].is_some();
                    has_changed |= !self.waiters[index].1;
                }
            }
            obstacles[own].as_ref()?;
        }

        let (mut names, mut seen, mut at) = (Vec::new(), vec![false; obstacles.len()], own);
        while let Some(obstacle) = obstacles[at].as_ref().filter(|_| !seen[at]) {
            names.push(format!("\"{}\"", obstacle.name));
            seen[at] = true;
            at = obstacle.waiter;
        }
        // A thread that only waits behind a cycle can go on once a member has looked again and been refused.
        let next = |&member: &usize| {
            obstacles[member].as_ref().map(|obstacle| obstacle.waiter).filter(|&to| to != at)
        };
        if at != own
            && std::iter::successors(Some(at), next)
                .any(|member| !self.waiters[member].0.insists.load(SeqCst))
        {
            return None;
        }
        let cycle = format!("{} -> {}", names.last()?, names.join(" -> "));
        Some(Error::new(Status::WouldDeadlock, format!("this wait could never end: {cycle}")))
    }

    fn stuck(&self) -> impl Iterator<Item = (usize, &Waiter)> {
        self.waiters
            .iter()
            .enumerate()
            .filter(|(_, (_, is_stuck))| *is_stuck)
            .map(|(index, (waiter, _))| (index, &**waiter))
    }

    fn obstacle(&mut self, edge: &WaitEdge, depth: u32) -> Option<Obstacle> {
        match edge {
            _ if depth > MAX_CHAIN => None,
            WaitEdge::Nothing | WaitEdge::Report(_) => None,
            WaitEdge::Thread(thread) => {
                self.thread(*thread).map(|waiter| Obstacle { waiter, name: "a callback".into() })
            }
            WaitEdge::Turn(scheduler) => self.turn(as_scheduler(scheduler), depth),
            WaitEdge::TurnInside(scheduler) => self.thread_for(as_scheduler(scheduler)),
            WaitEdge::Closing(scheduler) => self.closing(as_scheduler(scheduler), depth),
            WaitEdge::Pausing(scheduler) => self.pausing(as_scheduler(scheduler), depth),
            WaitEdge::Task(task) if task.is_published() => None,
            WaitEdge::Task(task) => self.task(task.erased(), depth),
            WaitEdge::All(edges) => edges.iter().find_map(|edge| self.obstacle(edge, depth)),
            WaitEdge::OneOf(edges) => {
                edges.iter().map(|edge| self.obstacle(edge, depth)).collect::<Option<Vec<_>>>()?.pop()
            }
        }
    }

    fn thread(&self, thread: u64) -> Option<usize> {
        self.stuck().find(|(_, waiter)| waiter.thread == thread).map(|(index, _)| index)
    }

    /// What keeps the scheduler from having a thread for a job.
    fn thread_for(&self, scheduler: &SchedulerRef) -> Option<Obstacle> {
        let waiter = scheduler.with_hosts().find_map(|level| {
            if let Some(thread) = level.driver.thread() {
                return self.thread(thread).filter(|_| !level.is_in(Phase::Closed));
            }
            // An executor that runs a turn inside `enqueue` can stack several permits on one thread.
            let permits = |(index, waiter): (usize, &Waiter)| {
                std::iter::repeat_n(index, waiter.count_held(Held::Scheduler(level.id())))
            };
            self.stuck()
                .flat_map(permits)
                .nth(level.driver.usable_threads().min(level.concurrency()) as usize - 1)
        })?;
        Some(Obstacle { waiter, name: scheduler.name.clone() })
    }

    fn turn(&mut self, scheduler: &SchedulerRef, depth: u32) -> Option<Obstacle> {
        self.thread_for(scheduler).or_else(|| {
            let transactions = scheduler.with_hosts().filter_map(SchedulerRef::blocking_transactions);
            let all_stuck = |open: Vec<ErasedRef>| {
                open.iter().map(|one| self.task(one, depth + 1)).collect::<Option<Vec<_>>>()?.pop()
            };
            let waiter = transactions.filter_map(all_stuck).next()?.waiter;
            Some(Obstacle { waiter, name: scheduler.name.clone() })
        })
    }

    fn pausing(&mut self, scheduler: &SchedulerRef, depth: u32) -> Option<Obstacle> {
        let members = tree::with_descendants(scheduler);
        let is_inside = |waiter: &Waiter| {
            members.iter().any(|member| waiter.count_held(Held::Scheduler(member.id())) > 0)
        };
        if let Some((waiter, _)) =
            self.stuck().find(|(_, waiter)| waiter.can_block_others && is_inside(waiter))
        {
            return Some(Obstacle { waiter, name: scheduler.name.clone() });
        }
        members
            .iter()
            .flat_map(|member| member.open_transactions(MAX_TASKS))
            .find_map(|one| self.task(&one, depth + 1))
    }

    fn closing(&mut self, scheduler: &SchedulerRef, depth: u32) -> Option<Obstacle> {
        if let Some(obstacle) = self.pausing(scheduler, depth) {
            return Some(obstacle);
        }
        tree::with_descendants(scheduler).iter().find_map(|member| {
            let needs_turn = member.has_queued_work() || (member.kind == Kind::Lane && member.has_on_close());
            needs_turn.then(|| self.turn(member, depth)).flatten().or_else(|| {
                member.registered(MAX_TASKS).iter().find_map(|job| match job.needs() {
                    WaitEdge::Report(scheduler) => self.turn(as_scheduler(&scheduler), depth),
                    _ => self.task(job, depth + 1),
                })
            })
        })
    }

    fn task(&mut self, task: &ErasedRef, depth: u32) -> Option<Obstacle> {
        if let Some((index, waiter)) = self.stuck().find(|(_, waiter)| waiter.runs(task.id())) {
            return Some(Obstacle {
                waiter: index,
                name: waiter.scheduler.clone().unwrap_or_else(|| "a task".into()),
            });
        }
        if let Some((_, known)) = self.tasks.get(&task.id()) {
            return known.clone();
        }
        let edge = task.needs();
        if matches!(edge, WaitEdge::Nothing | WaitEdge::Turn(_) | WaitEdge::TurnInside(_)) {
            return self.obstacle(&edge, depth + 1);
        }
        if self.tasks.len() >= MAX_TASKS {
            return None;
        }
        self.tasks.insert(task.id(), (task.clone(), None));
        let obstacle = self.obstacle(&edge, depth + 1);
        self.tasks.insert(task.id(), (task.clone(), obstacle.clone()));
        obstacle
    }
}
