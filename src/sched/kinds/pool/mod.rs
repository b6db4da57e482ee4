//! A work-stealing pool that sizes itself.

mod growth;
mod idle;
mod monitor;
mod slots;
mod worker;
mod worker_set;

use std::sync::OnceLock;

use crossbeam_utils::CachePadded;

use self::idle::{Call, Idle, MAX_THREADS};
use self::monitor::Monitor;
use self::slots::WorkerSlots;
pub(in crate::sched) use self::worker::Worker;
use self::worker_set::WorkerSet;
use super::thread::Setup;
use super::{Driver, dedicated};
use crate::error::{Error, Result};
use crate::raw::{ErasedRef, Shared, Work};
use crate::runtime::reactor::{Reactor, ReactorRef};
use crate::sched::{Config, KeepAlive, Scheduler, SchedulerRef};
use crate::sys;
use crate::sys::sync::{AtomicU8, AtomicU32, AtomicU64, Mutex, SeqCst};
use crate::time::{Duration, RealInstant};

/// The header states both.
const DEFAULT_MAX_THREADS: u32 = 256;
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(20);

/// As the host gave them: 0 is the default.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub min: u32,
    pub max: u32,
}

impl Size {
    /// `names` are those of the two parameters.
    fn resolve(self, names: [&str; 2]) -> Result<Self> {
        if let Some((name, value)) =
            names.into_iter().zip([self.min, self.max]).find(|&(_, value)| value > MAX_THREADS)
        {
            return Err(Error::invalid(format!("`{name}` is {value}, and the limit is {MAX_THREADS}")));
        }
        let min = match self {
            Self { min: 0, max: 0 } => sys::cpu_count().min(MAX_THREADS),
            Self { min: 0, max } => sys::cpu_count().min(max),
            Self { min, .. } => min,
        };
        let max = if self.max == 0 { DEFAULT_MAX_THREADS.max(min) } else { self.max };
        if min > max {
            return Err(Error::invalid(format!("`{}` ({min}) is above `{}` ({max})", names[0], names[1])));
        }
        Ok(Self { min, max })
    }
}

pub struct Pool {
    idle: CachePadded<Idle>,
    slots: WorkerSlots,
    pub(super) reactor: ReactorRef,
    /// Workers that the monitor allows only for ticks, lanes and work of these priorities.
    relief: AtomicU32,
    relief_priorities: AtomicU8,
    /// Workers whose jobs have said that they are blocking.
    declared_blocking: CachePadded<AtomicU32>,
    usable_threads: AtomicU32,
    workers: Mutex<WorkerSet>,
    monitor: Mutex<Monitor>,
    /// How soon the monitor takes its first look, in nanoseconds.
    first_period: AtomicU64,
    /// When it last went idle under the monitor's watch, on the real clock.
    idled_at: AtomicU64,
    idle_timeout: Duration,
}

fn build(config: Config, setup: Setup, size: Size, idle_timeout: Option<Duration>) -> Scheduler {
    let pool = Pool {
        idle: CachePadded::default(),
        slots: WorkerSlots::default(),
        reactor: Reactor::new(true),
        relief: AtomicU32::new(0),
        relief_priorities: AtomicU8::new(0),
        declared_blocking: CachePadded::default(),
        usable_threads: AtomicU32::new(u32::MAX),
        workers: Mutex::new(WorkerSet::new(setup, size)),
        monitor: Mutex::default(),
        first_period: AtomicU64::new(0),
        idled_at: AtomicU64::new(0),
        idle_timeout: idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT),
    };
    // Its workers take no turns, so it has no limit on them.
    let scheduler = Scheduler::new(Driver::Pool(Box::new(pool)), config, u32::MAX, None);
    scheduler.set_max_threads(if size.max == 0 { DEFAULT_MAX_THREADS } else { size.max });
    scheduler
}

pub fn create(config: Config, setup: Setup, size: Size, idle_timeout: Option<Duration>) -> Result<KeepAlive> {
    setup.spec.validate()?;
    super::launch(build(config, setup, size.resolve(["min_threads", "max_threads"])?, idle_timeout))
}

/// It starts no thread until it is given work.
pub fn default() -> &'static SchedulerRef {
    static DEFAULT: OnceLock<SchedulerRef> = OnceLock::new();
    DEFAULT.get_or_init(|| {
        Shared::new(
            build(Config::named("default".into()), Setup::default(), Size::default(), None).built_in(),
        )
    })
}

impl Pool {
    #[inline]
    fn of(scheduler: &SchedulerRef) -> &Self {
        scheduler.driver.pool().expect("it is a pool")
    }

    #[inline]
    pub(in crate::sched) fn wants_dispatch(&self) -> bool {
        self.idle.load().call() != Call::Nobody
    }

    pub(super) fn dispatch(&self, scheduler: &SchedulerRef) {
        let call = self.idle.load().call();
        if call == Call::Monitor || (call == Call::Worker && !self.wake_one(scheduler)) {
            self.watch(scheduler);
        }
    }

    /// Follows a push to a worker's own queues.
    #[inline]
    fn announce(&self, scheduler: &SchedulerRef) {
        if self.wants_dispatch() {
            self.dispatch(scheduler);
        }
    }

    /// Unlike the signals alone, this misses no push that has let go of the lock.
    fn has_work(&self, scheduler: &SchedulerRef) -> bool {
        scheduler.ready() != 0 || self.keeps_any() || scheduler.lock().may_start(0) != 0
    }

    /// Follows a change to the idle word that could leave work unattended.
    fn look_again(&self, scheduler: &SchedulerRef) {
        if self.wants_dispatch() && self.has_work(scheduler) {
            self.dispatch(scheduler);
        }
    }

    #[inline]
    pub(super) fn keeps_any(&self) -> bool {
        self.slots.any_has_work()
    }

    pub(super) fn kept(&self) -> usize {
        let slots = self.slots.all().filter(|slot| slot.has_work());
        slots.map(|slot| self.slots.edit(slot, |queues| queues.deque.len() + queues.fifo.len())).sum()
    }

    pub(super) fn kept_objects(&self) -> Vec<ErasedRef> {
        let mut objects = Vec::new();
        for slot in self.slots.all() {
            self.slots.edit(slot, |queues| {
                objects.extend(queues.deque.iter().chain(queues.fifo.iter()).filter_map(Work::cloned_object))
            });
        }
        objects
    }

    pub(super) fn is_idle(&self) -> bool {
        self.idle.load().awake() == 0
    }

    pub fn min_threads(&self) -> u32 {
        self.workers.lock().size.min
    }

    pub(super) fn threads(&self) -> u32 {
        self.workers.lock().threads
    }

    pub(super) fn usable_threads(&self) -> u32 {
        self.usable_threads.load(SeqCst)
    }

    pub(super) fn join(&self, deadline: RealInstant) -> bool {
        let threads = self.workers.lock().handles.clone();
        threads.iter().all(|thread| thread.join(deadline))
    }

    pub(super) fn set_concurrency(&self, scheduler: &SchedulerRef, min: u32, max: u32) -> Result {
        let size = Size { min, max }.resolve(["min", "max"])?;
        scheduler.wake_if_dormant()?;
        self.resize(scheduler, size);
        Ok(())
    }
}

impl SchedulerRef {
    /// Makes a scheduler for one long-running job of this pool.
    pub fn thread_of_its_own(&self) -> Result<KeepAlive> {
        let kind = self.kind.name();
        let not_a_pool = || {
            Error::invalid(format!(
                "`flags`: TL_JOB_LONG_RUNNING needs a pool, not a scheduler of kind {kind}"
            ))
        };
        let pool = self.driver.pool().ok_or_else(not_a_pool)?;
        self.wake_if_dormant()?;
        let setup = Setup::clone(&pool.workers.lock().setup);
        let (scheduler, thread) = dedicated::for_long_running(self, setup)?;
        pool.workers.lock().add_handle(thread);
        Ok(scheduler)
    }
}
