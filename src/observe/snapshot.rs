//! A bounded copy of what the library is doing. Times are nanoseconds before or after the copy was made.

use std::sync::Arc;

use super::waits::{self, Link};
use crate::job::connection;
use crate::job::foreach::running;
use crate::raw::{Id, Tag, mem};
use crate::runtime::name::Name;
use crate::runtime::timers;
use crate::sched::thread_stats::{self, ThreadStats};
use crate::sched::{Gates, Kind, LastFailure, Phase, SchedulerRef, Stats, deadlock, tree};
use crate::sync::Priority;
use crate::sync::limiter::{self, Usage};
use crate::task::{Activity, Description};
use crate::time::{Duration, Instant};

/// How many schedulers, limiters or foreaches are looked at.
const MOST_SEARCHED: usize = 1 << 16;
/// How many timers, or registered jobs of one scheduler, are copied under a lock that jobs need.
const MOST_COPIED: usize = 1024;
/// The longest list of schedulers, threads, limiters or foreaches.
const MOST_LISTED: usize = 256;
/// The longest list of timers, and of one scheduler's queued or waiting jobs.
const MOST_JOBS: usize = 8;

pub struct Listed<T> {
    pub items: Vec<T>,
    /// At least so many more exist.
    pub omitted: usize,
}

impl<T> Listed<T> {
    const EMPTY: Self = Self { items: Vec::new(), omitted: 0 };

    fn first(mut items: Vec<T>, most: usize) -> Self {
        let omitted = items.len().saturating_sub(most);
        items.truncate(most);
        Self { items, omitted }
    }

    fn offer(&mut self, most: usize, make: impl FnOnce() -> T) {
        if self.items.len() < most { self.items.push(make()) } else { self.omitted += 1 }
    }
}

/// A scheduler's settings and counts.
pub struct Figures {
    pub serial: u32,
    pub name: Arc<str>,
    pub kind: Kind,
    pub parent: Option<u32>,
    pub phase: &'static str,
    pub stalled: bool,
    pub min_threads: u32,
    pub capacity: usize,
    pub stall_after: Option<u64>,
    pub stats: Stats,
    pub missed_ticks: u64,
    pub oldest_wait: Option<u64>,
    /// The age of the oldest job that is running on it or on its threads; 0 if none is.
    pub oldest_run: u64,
    pub gap: Option<u64>,
    /// If it has a `connect` of its own.
    pub connection: Option<Connection>,
}

pub struct Connection {
    pub state: &'static str,
    pub is_open: bool,
    pub attempts: u64,
    pub failures: u64,
    pub disconnects: u64,
    /// While it backs off.
    pub retry_in: Option<u64>,
}

impl Connection {
    fn of(status: connection::Status) -> Self {
        Self {
            state: match status.link {
                connection::Link::Idle => "disconnected",
                connection::Link::Connecting => "connecting",
                connection::Link::Open => "connected",
                connection::Link::Breaking | connection::Link::Disconnecting => "disconnecting",
            },
            is_open: status.link == connection::Link::Open,
            attempts: status.attempts,
            failures: status.failures,
            disconnects: status.disconnects,
            retry_in: status.retry_at.map(|at| (at - Instant::now()).as_nanos()),
        }
    }
}

pub struct Scheduler {
    pub figures: Figures,
    pub first_queued: Listed<(Priority, Description)>,
    /// Jobs that are neither queued nor running.
    pub waiting: Listed<(Description, Vec<Link>)>,
    /// The exclusive jobs that have started.
    pub transactions: Listed<Description>,
    /// With its age.
    pub last_failure: Option<(u64, LastFailure)>,
}

/// What a thread is running.
pub struct Running {
    pub serial: u32,
    pub scheduler: Arc<str>,
    pub job: Name,
    pub age: u64,
}

pub struct Thread {
    pub stats: Arc<ThreadStats>,
    /// The pool or dedicated thread that it belongs to.
    pub home: Option<u32>,
    pub running: Option<Running>,
    /// For how long it has slept in a wait of the library's, and for what.
    pub wait: Option<(u64, Vec<Link>)>,
}

pub struct Foreach {
    pub serial: u32,
    pub scheduler: Arc<str>,
    pub description: Description,
}

pub struct Snapshot {
    /// Each is followed by its lanes.
    pub schedulers: Listed<Scheduler>,
    pub threads: Listed<Thread>,
    pub foreaches: Listed<Foreach>,
    pub limiters: Listed<Usage>,
    /// Each with the time until it is due.
    pub timers: Listed<(u64, Description)>,
    pub memory_held: u64,
    pub memory_limit: u64,
}

/// Depth first, oldest first.
pub fn all_schedulers() -> Vec<SchedulerRef> {
    let (mut all, mut pending) = (Vec::new(), tree::roots(MOST_SEARCHED));
    pending.reverse();
    while let Some(scheduler) = pending.pop() {
        let room = MOST_SEARCHED.saturating_sub(all.len() + pending.len() + 1);
        pending.extend(tree::children(&scheduler, room).into_iter().rev());
        all.push(scheduler);
    }
    all
}

/// If there are more than `most`, those that have waiters are chosen first.
pub fn limiters(most: usize) -> Listed<Usage> {
    let mut items = limiter::usage(MOST_SEARCHED);
    let omitted = items.len().saturating_sub(most);
    let mut spare = most.saturating_sub(items.iter().filter(|usage| usage.waiting > 0).count());
    items.retain(|usage| usage.waiting > 0 || spare.checked_sub(1).map(|left| spare = left).is_some());
    items.truncate(most);
    Listed { items, omitted }
}

/// Every thread that is running a job, sleeps in a wait, or belongs to a scheduler; the idle ones last.
pub fn threads(schedulers: &[SchedulerRef]) -> Vec<Thread> {
    let find =
        |id: Id| schedulers.iter().take_while(|_| id != Id::default()).find(|scheduler| scheduler.id() == id);
    let (waiters, mut threads, mut active) = (deadlock::waiters(), Vec::new(), 0);
    for stats in thread_stats::with_all(|all| all.cloned().collect::<Vec<_>>()) {
        let (current, job) = (stats.current_job(ThreadStats::current), *stats.job_name.lock());
        let waiter = waiters.iter().rfind(|waiter| waiter.thread == stats.id);
        let (now, home) = (Instant::now(), find(stats.home()).map(|home| home.serial));
        let running =
            current.and_then(|(id, began)| find(id).zip(Some(began))).map(|(scheduler, began)| Running {
                serial: scheduler.serial,
                scheduler: scheduler.name.clone(),
                job,
                age: (now - began).as_nanos(),
            });
        let wait = waiter.map(|waiter| ((now - waiter.since).as_nanos(), waits::chain(waiter.edge.clone())));
        let is_active = running.is_some() || wait.is_some();
        if is_active || home.is_some() {
            let place = if is_active { active } else { threads.len() };
            threads.insert(place, Thread { stats, home, running, wait });
            active += usize::from(is_active);
        }
    }
    threads
}

impl Figures {
    pub fn of(scheduler: &SchedulerRef, threads: &[Thread]) -> Self {
        let (stats, serial) = (scheduler.stats(), scheduler.serial);
        let (mut youngest_run, mut oldest_run) = (None, 0);
        for thread in threads {
            if let Some(run) =
                thread.running.as_ref().filter(|run| run.serial == serial || thread.home == Some(serial))
            {
                youngest_run = Some(run.age.min(youngest_run.unwrap_or(u64::MAX)));
                oldest_run = run.age.max(oldest_run);
            }
        }
        // What threads have taken for later carries no time. It has waited since any of them last began a job.
        let taken_wait = youngest_run.filter(|_| scheduler.has_taken_work());
        let shared_wait = scheduler.oldest_wait().map(Duration::as_nanos);
        Self {
            serial: scheduler.serial,
            name: scheduler.name.clone(),
            kind: scheduler.kind,
            parent: scheduler.parent.as_ref().map(|parent| parent.serial),
            phase: match scheduler.phase() {
                Phase::Open | Phase::Dormant => "open",
                Phase::Draining => "draining",
                Phase::Cancelling => "cancelling",
                Phase::Closed => "closed",
            },
            stalled: scheduler.is_stalled(),
            min_threads: scheduler.driver.pool().map_or(0, |pool| pool.min_threads()),
            capacity: scheduler.capacity(),
            stall_after: scheduler.watches_jobs().then(|| scheduler.stall_after.as_nanos()),
            stats,
            missed_ticks: scheduler.missed_ticks(),
            oldest_wait: shared_wait.max(taken_wait).filter(|_| stats.queued > 0),
            oldest_run,
            gap: scheduler.gap().map(Duration::as_nanos),
            connection: connection::status(scheduler).map(Connection::of),
        }
    }
}

/// Says which schedulers to list: if not all fit, then those in trouble, the busy, and those with a queue.
fn choose(all: &[SchedulerRef]) -> Vec<bool> {
    let busy: Vec<_> =
        thread_stats::with_all(|threads| threads.filter_map(|thread| thread.current()).collect());
    let tests: [&dyn Fn(&SchedulerRef) -> bool; 6] = [
        &|scheduler| scheduler.is_stalled(),
        &|scheduler| scheduler.kind == Kind::Pool,
        &|scheduler| scheduler.gates().has(Gates::OFFLINE | Gates::PAUSED),
        &|scheduler| busy.contains(&scheduler.id()),
        &|scheduler| scheduler.ready() != 0,
        &|_| true,
    ];
    let (mut chosen, mut room) = (vec![false; all.len()], MOST_LISTED);
    for test in tests {
        for (scheduler, chosen) in all.iter().zip(&mut chosen) {
            if room > 0 && !*chosen && test(scheduler) {
                (*chosen, room) = (true, room - 1);
            }
        }
    }
    chosen
}

fn first_queued(scheduler: &SchedulerRef, queued: u64) -> Listed<(Priority, Description)> {
    let mut items = Vec::new();
    for (priority, entry) in scheduler.first_queued(8 * MOST_JOBS) {
        let description = entry.as_ref().map_or(Description::of("post"), |entry| entry.describe());
        let is_job = entry.is_some_and(|entry| entry.tag() == Tag::Task);
        let has_ended = is_job && description.activity != Activity::Queued;
        if !has_ended && items.len() < MOST_JOBS {
            items.push((priority, description));
        }
    }
    Listed { omitted: (queued as usize).saturating_sub(items.len()), items }
}

/// The `most` timers that are due first, each with the time until then. The library's own are left out.
pub fn timers(schedulers: &[SchedulerRef], most: usize) -> Listed<(u64, Description)> {
    let reactors = schedulers
        .iter()
        .filter_map(|scheduler| scheduler.driver.reactor())
        .map(|reactor| reactor.pending(MOST_COPIED));
    let deadlines = schedulers.iter().map(|scheduler| scheduler.pending_deadlines(MOST_COPIED));
    let (mut count, mut items, now) = (0, Vec::new(), Instant::now());
    for (armed, first) in reactors.chain(deadlines).chain([timers::pending(MOST_COPIED)]) {
        let copied = first.len();
        let shown = first.into_iter().map(|(due, owner)| ((due - now).as_nanos(), owner.describe()));
        let shown: Vec<_> = shown.filter(|(_, owner)| owner.kind != "internal").collect();
        count += armed - copied + shown.len();
        items.extend(shown.into_iter().take(most));
        items.sort_unstable_by_key(|(due_in, _)| *due_in);
        items.truncate(most);
    }
    Listed { omitted: count - items.len(), items }
}

fn waiting(scheduler: &SchedulerRef) -> Listed<(Description, Vec<Link>)> {
    let mut waiting = Listed::EMPTY;
    for job in scheduler.registered(MOST_COPIED) {
        let description = job.describe();
        if description.activity == Activity::Waiting && description.progress.is_none() {
            waiting.offer(MOST_JOBS, || (description, waits::chain_from(&job)));
        }
    }
    waiting
}

fn foreaches() -> Listed<Foreach> {
    let mut listed = Listed::EMPTY;
    for whole in running::oldest(MOST_SEARCHED) {
        let scheduler = whole.scheduler();
        listed.offer(MOST_LISTED, || Foreach {
            serial: scheduler.serial,
            scheduler: scheduler.name.clone(),
            description: whole.erased().describe(),
        });
    }
    listed
}

/// Of all foreaches.
pub fn items_in_flight() -> usize {
    let progress =
        running::oldest(MOST_SEARCHED).into_iter().filter_map(|whole| whole.erased().describe().progress);
    progress.map(|progress| progress.in_flight as usize).sum()
}

impl Snapshot {
    pub fn take() -> Self {
        let all = all_schedulers();
        let (threads, mut items) = (threads(&all), Vec::new());
        for (scheduler, _) in all.iter().zip(choose(&all)).filter(|(_, is_chosen)| *is_chosen) {
            let figures = Figures::of(scheduler, &threads);
            let first_queued = first_queued(scheduler, figures.stats.queued);
            let open = scheduler.open_transactions(MOST_COPIED).iter().map(|job| job.describe()).collect();
            items.push(Scheduler {
                figures,
                first_queued,
                waiting: waiting(scheduler),
                transactions: Listed::first(open, MOST_JOBS),
                last_failure: scheduler
                    .last_failure()
                    .map(|failure| ((Instant::now() - failure.at).as_nanos(), failure)),
            });
        }
        Self {
            schedulers: Listed { omitted: all.len() - items.len(), items },
            threads: Listed::first(threads, MOST_LISTED),
            foreaches: foreaches(),
            memory_held: mem::held() as u64,
            memory_limit: mem::limit() as u64,
            limiters: limiters(MOST_LISTED),
            timers: timers(&all, MOST_JOBS),
        }
    }
}

pub fn priority_name(priority: Priority) -> &'static str {
    match priority {
        Priority::Low => "low",
        Priority::Normal => "normal",
        Priority::High => "high",
        Priority::Urgent => "urgent",
    }
}
