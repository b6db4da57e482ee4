//! Ids of jobs, by which a coroutine or an async method resumes as a step of its own job.

use super::{JobKind, JobRef, Options, Prepared, run};
use crate::error::Result;
use crate::raw::host::Callback;
use crate::raw::{Id, SpinLock};
use crate::runtime::{IntMap, shrink_if_sparse};
use crate::sched::context::{self, Context, Held};
use crate::sched::{Admission, SchedulerRef};
use crate::sys::sync::{Relaxed, global};

struct Ids {
    last: u64,
    /// Each job with its flow id, until its round ends.
    jobs: Option<IntMap<u64, (JobRef, u64)>>,
}

global! {
    static IDS: SpinLock<Ids> = SpinLock::new(Ids { last: 0, jobs: None });
}

impl JobRef {
    /// Whether this round has taken an id. For the job's owner.
    #[inline(always)]
    pub(super) fn has_id(&self) -> bool {
        // Relaxed, here and in the two stores below: the job's lock orders one owner before the next.
        self.has_id.load(Relaxed)
    }

    /// Ends the round's id. For the job's owner.
    #[inline(never)]
    pub(super) fn forget_id(&self) {
        self.has_id.store(false, Relaxed);
        let id = std::mem::take(&mut self.state.lock().rare().id);
        let mut ids = IDS.lock();
        let Some(jobs) = &mut ids.jobs else { return };
        let _job = jobs.remove(&id);
        shrink_if_sparse(jobs, jobs.len());
    }

    /// The resumption that this thread is running as a step of this job.
    pub(super) fn running_resumption(&self, cx: &Context) -> Option<JobRef> {
        let resumption = run::with_current(|job| matches!(job.kind, JobKind::Post(..)).then(|| job.clone()))?;
        resumption.filter(|_| cx.held.any(|&held| held == Held::Task(self.id())))
    }
}

/// The id of the job that this thread is running, or 0.
pub fn current_id() -> u64 {
    run::with_current(|job| if let JobKind::Post(_, id) = job.kind { id } else { id_of(job) }).unwrap_or(0)
}

fn id_of(job: &JobRef) -> u64 {
    job.has_id.store(true, Relaxed);
    let mut state = job.state.lock();
    let (own, mut ids) = (&mut state.rare().id, IDS.lock());
    if *own == 0 {
        ids.last += 1;
        *own = ids.last;
    }
    // The caller has a reference too, so an earlier one that this replaces is not the last.
    ids.jobs.get_or_insert_default().insert(*own, (job.clone(), context::with(|cx| cx.flow.get())));
    *own
}

/// The task that a step of the job with this id keeps from ending, as deadlock detection knows it.
pub(super) fn task_of(id: u64) -> Option<Id> {
    let ids = IDS.lock();
    let (job, _) = ids.jobs.as_ref()?.get(&id)?;
    Some(if let JobKind::Slot(whole) = &job.kind { whole.id() } else { job.id() })
}

pub fn resume_job(scheduler: &SchedulerRef, id: u64, callback: Callback) -> Result {
    let found = IDS.lock().jobs.as_ref().and_then(|jobs| jobs.get(&id).cloned());
    let Some((job, flow)) = found else { return super::post(scheduler, callback, Admission::RESUMED) };
    let inside = job.inside();
    let options =
        Options { name: job.name, priority: job.priority, inside: inside.as_ref(), ..Options::DEFAULT };
    let mut step = Prepared::accepted(scheduler, &options, JobKind::Post(callback, id));
    step.runnable().owned().flow = flow;
    step.queue(scheduler, Admission::RESUMED)
}
