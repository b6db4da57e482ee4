//! Whether anything has been stuck for a given time. It only reads, and waits for no job.

use crate::error::{Error, Result, Status};
use crate::runtime::name::Name;
use crate::runtime::timers;
use crate::sched::thread_stats::{self, Doing, ThreadStats};
use crate::sched::{Kind, SchedulerRef, tree};
use crate::time::{Duration, Instant};

pub fn check_health(stuck_for: Duration) -> Result {
    let schedulers: Vec<_> = tree::roots(usize::MAX).iter().flat_map(tree::with_descendants).collect();
    let now = Instant::now();
    let lasted =
        |since: Instant| Some(now - since.max(timers::thawed_at())).filter(|&time| time >= stuck_for);
    let held = |scheduler: &SchedulerRef, job: Name, since| {
        let (job, name) = (job.as_str(), &scheduler.name);
        lasted(since).map(|time| format!("job \"{job}\" has held \"{name}\" for {} ms", time.as_millis()))
    };
    let in_step = || {
        let busy: Vec<_> = thread_stats::with_all(|threads| {
            threads.filter(|thread| thread.doing() != Doing::Connect).cloned().collect()
        });
        let views = [ThreadStats::current, ThreadStats::interrupted];
        busy.iter().flat_map(|thread| views.map(|view| (thread, view))).find_map(|(thread, view)| {
            let (id, began) = thread.current_job(view)?;
            let scheduler = schedulers.iter().find(|scheduler| scheduler.id() == id)?;
            let is_exclusive =
                matches!(scheduler.kind, Kind::Dedicated | Kind::Lane) && scheduler.stands_for().is_none();
            is_exclusive.then(|| held(scheduler, *thread.job_name.lock(), began)).flatten()
        })
    };
    let of_scheduler = |scheduler: &SchedulerRef| {
        let overdue = scheduler.longest_overdue_job().and_then(|(job, since)| held(scheduler, job, since));
        let starved = || scheduler.driver.pool()?.starved_since().and_then(lasted);
        overdue.or_else(|| {
            starved()
                .map(|time| format!("\"{}\" has been starved for {} ms", scheduler.name, time.as_millis()))
        })
    };
    // The timer thread backs up every other thread's timers, so it is overdue if any are.
    let timers = || {
        let late = lasted(Some(timers::next_due()).filter(|&due| due < now)?)?;
        Some(format!("timers have been overdue for {} ms", late.as_millis()))
    };
    let trouble = in_step().or_else(|| schedulers.iter().find_map(of_scheduler)).or_else(timers);
    trouble.map_or(Ok(()), |message| Err(Error::new(Status::Stalled, message)))
}
