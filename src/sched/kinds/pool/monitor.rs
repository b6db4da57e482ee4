//! While work waits and no worker can be called, finds out which workers are blocked, or held by one job.

use super::Pool;
use super::growth::{Growth, Sample};
use crate::raw::Shared;
use crate::runtime::events::{self, Kind};
use crate::runtime::timers;
use crate::sched::run_queue::mask;
use crate::sched::thread_stats::Doing;
use crate::sched::{Phase, SchedulerRef, SchedulerTimer};
use crate::sync::Priority;
use crate::sys::sync::SeqCst;
use crate::time::{Duration, Instant, RealInstant};

const MIN_PERIOD: Duration = Duration::from_millis(1);
/// The period doubles up to this while nothing is blocked.
const MAX_PERIOD: Duration = Duration::from_millis(8);
/// And up to this while the pool cannot grow.
const MAX_PERIOD_WHEN_FULL: Duration = Duration::from_millis(128);
/// Several times what a look costs for each worker, so that a very large pool leaves the timer thread mostly free.
const PERIOD_PER_THREAD: Duration = Duration::from_micros(1);
/// A worker whose jobs have taken less than this on average cannot have spent long blocked.
const QUICK_JOB: Duration = Duration::from_micros(10);
/// How many of the workers that were blocked are looked at again in one round. Each look reads a file.
const RECHECKS: usize = 16;
/// When every worker has been in one job for this long, one is added for the work that must not wait.
const HELD_TOO_LONG: Duration = Duration::from_millis(50);
/// After failing to start threads for this long, the pool takes the system to have a limit.
const FAILING_TOO_LONG: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Monitor {
    timer: Option<Shared<SchedulerTimer>>,
    growth: Growth,
    /// Zero before the first look at a backlog.
    period: Duration,
    last_look: RealInstant,
    /// Where among the blocked workers the next rechecks begin.
    recheck_from: usize,
    /// Jobs that the workers have run while it watched.
    completed: u64,
    /// Set when it raises the event, and cleared when the queue empties.
    has_reported_starvation: bool,
    starved_since: Option<Instant>,
    saw_blocked: bool,
}

/// What one look at the workers has found.
struct Survey {
    /// Asleep in the kernel without having said so.
    blocked: u32,
    /// If all that are awake have been in one job too long: the highest priority of those jobs.
    all_held_at: Option<Priority>,
}

impl Pool {
    fn first_period(&self) -> Duration {
        Duration::from_nanos(self.first_period.load(SeqCst)).max(MIN_PERIOD)
    }

    pub(super) fn watch(&self, scheduler: &SchedulerRef) {
        if self.idle.begin_watch() {
            // A pool that is often briefly full, and never blocked, is not worth a look each time.
            self.monitor.lock().look_after(scheduler, self.first_period());
        }
    }

    /// The last worker to go to sleep takes the monitor's last look, which may spare the timer thread a wake-up.
    pub(super) fn look_now_if_idle(&self, scheduler: &SchedulerRef) {
        let word = self.idle.load();
        let disarm = || self.monitor.lock().timer.as_ref().is_some_and(|own| timers::disarm(&own.timer));
        if word.awake() == 0 && word.is_watched() && disarm() {
            self.look_at_workers(scheduler);
            // Bursts that come more often than this share one idle wake-up, which costs less than moving it for each.
            let now = RealInstant::now();
            let last = RealInstant::from_nanos(self.idled_at.swap(now.as_nanos(), SeqCst));
            if now - last > MAX_PERIOD {
                timers::postpone_alarm();
            }
        }
    }

    pub(in crate::sched::kinds) fn stop_monitor(&self) {
        let monitor = std::mem::take(&mut *self.monitor.lock());
        if let Some(own) = monitor.timer {
            timers::disarm(&own.timer);
        }
        self.idle.end_watch();
    }

    /// Since when it has been unable to grow, with its workers stuck and work waiting.
    pub fn starved_since(&self) -> Option<Instant> {
        self.monitor.lock().starved_since
    }

    /// Called by whoever has disarmed or fired the monitor's timer.
    fn look_at_workers(&self, scheduler: &SchedulerRef) {
        if !self.has_work(scheduler) {
            return self.end_watch(scheduler);
        }
        let (mut monitor, now) = (self.monitor.lock(), RealInstant::now());
        let Survey { blocked, all_held_at } = self.survey(&mut monitor, now);
        monitor.saw_blocked |= blocked > 0;
        let (word, declared) = (self.idle.load(), self.declared_blocking.load(SeqCst));
        let set_aside = declared + self.relief.load(SeqCst);
        let mut workers = self.workers.lock();
        let size = workers.size;
        let sample = Sample {
            now: now.as_nanos(),
            completed: monitor.completed,
            min: size.min,
            extra: workers.extra,
            max_extra: (size.max - size.min).saturating_sub(declared),
            awake: word.awake().saturating_sub(set_aside),
            allowed: word.allowed().saturating_sub(set_aside),
            blocked,
        };
        let extra = monitor.growth.update(sample);
        self.set_allowance(&mut workers, size, extra);
        let is_limited =
            now - workers.failing_since >= FAILING_TOO_LONG && word.awake() + 1 >= workers.threads;
        let threads = if is_limited { workers.threads.max(1) } else { size.max };
        self.usable_threads.store(if is_limited { threads } else { u32::MAX }, SeqCst);
        drop(workers);

        let (is_full, quiet) = (
            is_limited || word.awake() >= size.max,
            Duration::from_nanos(monitor.growth.quiet_for(now.as_nanos())),
        );
        let runnable = if is_limited { sample.awake.saturating_sub(blocked) } else { sample.runnable() };
        let has_lasted = monitor.period != Duration::ZERO && quiet >= MIN_PERIOD * 2;
        let is_starved = is_full && has_lasted && (runnable < size.min || quiet >= Duration::from_secs(1));
        monitor.starved_since = is_starved.then(|| monitor.starved_since.unwrap_or_else(Instant::now));
        if is_starved && !std::mem::replace(&mut monitor.has_reported_starvation, true) {
            let limit = if is_limited { " that the system allows" } else { "" };
            let message = || {
                format!(
                    "all {threads} threads{limit} are taken, {} of them blocked, and work is waiting",
                    blocked + declared
                )
            };
            events::raise(Kind::Starvation, &scheduler.name, "", message);
        }
        if let Some(priority) = all_held_at.filter(|_| !is_full && word.awake() >= word.allowed()) {
            self.relieve(scheduler, priority);
        }
        let longest = match (is_full, blocked) {
            (true, _) => quiet.clamp(MAX_PERIOD, MAX_PERIOD_WHEN_FULL),
            (false, 0) => MAX_PERIOD,
            (false, _) => MIN_PERIOD,
        };
        let period = (monitor.period.max(Duration::from_nanos(self.first_period.load(SeqCst))) * 2)
            .clamp(MIN_PERIOD, longest)
            .max(PERIOD_PER_THREAD * word.awake().into());
        monitor.period = period;
        monitor.look_after(scheduler, period);
        drop(monitor);
        self.dispatch(scheduler);
    }

    fn end_watch(&self, scheduler: &SchedulerRef) {
        let mut monitor = self.monitor.lock();
        let first_period =
            if monitor.saw_blocked { Duration::ZERO } else { MAX_PERIOD.min(self.first_period() * 2) };
        self.first_period.store(first_period.as_nanos(), SeqCst);
        *monitor =
            Monitor { timer: monitor.timer.take(), last_look: monitor.last_look, ..Monitor::default() };
        drop(monitor);
        let mut workers = self.workers.lock();
        self.trim_allowance(&mut workers);
        workers.failing_since = RealInstant::NEVER;
        self.usable_threads.store(u32::MAX, SeqCst);
        drop(workers);
        self.idle.end_watch();
        self.look_again(scheduler);
    }

    /// Allows one more worker, if a tick, a lane or work above `running` is waiting.
    fn relieve(&self, scheduler: &SchedulerRef, running: Priority) {
        let higher = Priority::ALL & !(2 * running.bit() - 1);
        let (locked, kept) = (scheduler.lock(), if self.keeps_any() { Priority::Normal.bit() } else { 0 });
        let ready = locked.may_start(0);
        let must_not_wait =
            ready & (mask::LANES | mask::TICKS) != 0 || (locked.queue.priorities(ready) | kept) & higher != 0;
        drop(locked);
        if must_not_wait {
            self.relief_priorities.store(higher, SeqCst);
            self.idle.change_allowance(1);
            self.relief.fetch_add(1, SeqCst);
        }
    }

    fn survey(&self, monitor: &mut Monitor, now: RealInstant) -> Survey {
        let elapsed = now - std::mem::replace(&mut monitor.last_look, now);
        let rechecks = monitor.recheck_from..monitor.recheck_from + RECHECKS;
        let (mut blocked, mut were_blocked, mut are_all_held, mut highest) = (0, 0, true, None);
        for slot in self.slots.all() {
            let mut occupant = slot.occupant.lock();
            let Some(occupant) = occupant.as_mut() else { continue };
            let (stats, is_awake) = (&occupant.stats, slot.is_awake.load(SeqCst));
            let jobs = stats.jobs_run.get() - std::mem::replace(&mut occupant.jobs_run, stats.jobs_run.get());
            monitor.completed += jobs;
            if occupant.sighting.0 != stats.progress() {
                occupant.sighting = (stats.progress(), now);
            }
            let (is_in_job, is_declared) =
                (is_awake && stats.current().is_some(), slot.declared_blocking.load(SeqCst));
            if is_awake && !is_declared {
                are_all_held &= is_in_job && now - occupant.sighting.1 >= HELD_TOO_LONG;
                highest = highest.max(Some(if let Doing::Job(priority) = stats.doing() {
                    priority
                } else {
                    Priority::Normal
                }));
            }
            if !is_in_job || is_declared || QUICK_JOB * jobs > elapsed {
                occupant.is_blocked = false;
                continue;
            }
            // Its jobs may have turned slow since it last read the clock, and it must notice that to take turns.
            stats.sample_at.set(0);
            let is_due = !occupant.is_blocked || rechecks.contains(&were_blocked);
            were_blocked += usize::from(occupant.is_blocked);
            if is_due {
                occupant.is_blocked = occupant.probe.is_blocked();
            }
            blocked += u32::from(occupant.is_blocked);
        }
        monitor.recheck_from = if rechecks.end < were_blocked { rechecks.end } else { 0 };
        Survey { blocked, all_held_at: highest.filter(|_| are_all_held) }
    }
}

impl Monitor {
    fn look_after(&mut self, scheduler: &SchedulerRef, period: Duration) {
        // `stop_monitor` comes after this phase, so a timer that is made before it does not outlive the pool.
        if scheduler.is_in(Phase::Closed) {
            return;
        }
        let look = |scheduler: &SchedulerRef| Pool::of(scheduler).look_at_workers(scheduler);
        let own = self.timer.get_or_insert_with(|| SchedulerTimer::new(scheduler, "monitor", look));
        timers::arm_in_real_time(own.part(|own| &own.timer), RealInstant::after(period));
    }
}
