//! Every scheduler that has not closed, as a tree. The lists hold the references that keep them alive.

use super::{Admission, CloseGuard, Kind, Phase, Request, SchedulerRef, context};
use crate::error::{Error, Result};
use crate::raw::{List, SpinLock};
use crate::runtime::services::ServiceGuard;
use crate::runtime::trampoline;
use crate::sys::sync::{Mutex, global};
use crate::time::Instant;

/// The header states this.
const MAX_LANE_DEPTH: u8 = 64;

global! {
    static ROOTS: SpinLock<List> = SpinLock::new(List::new());
}
global! {
    /// Held while a built-in scheduler starts or goes dormant.
    static WAKING: Mutex<()> = Mutex::new(());
}

fn siblings(scheduler: &SchedulerRef) -> &SpinLock<List> {
    scheduler.parent.as_ref().map_or(&ROOTS, |parent| &parent.extra().children)
}

fn list(scheduler: &SchedulerRef) {
    siblings(scheduler).lock().push(scheduler.part(|scheduler| &scheduler.tree_node));
}

/// Lists a new scheduler. From now until `disown` it keeps its parent from closing.
///
/// The guard that this returns keeps a shutdown from closing it before it is ready.
pub(super) fn adopt(scheduler: &SchedulerRef) -> Result<CloseGuard> {
    if scheduler.depth > MAX_LANE_DEPTH {
        return Err(Error::invalid(format!(
            "`parent` is too deep: lanes nest up to {MAX_LANE_DEPTH} levels"
        )));
    }
    if let Some(parent) = &scheduler.parent {
        // A stalled, offline or full parent can still have lanes.
        let is_in_drain = parent.is_in(Phase::Draining) && context::with(|cx| parent.is_draining_with(cx));
        let is_new = parent.is_shutting_down() && !is_in_drain;
        let mut locked = parent.admit(&Request::plain(Admission { is_new, ..Admission::RESUMED }))?;
        locked.prepare_for_job(false)?;
        parent.add_close_guard();
    } else {
        let services = ServiceGuard::new()?;
        scheduler.extra().lifecycle.lock().services = Some(services);
    }
    let unready = CloseGuard::new(scheduler);
    list(scheduler);
    // The parent may have changed without seeing it.
    scheduler.inherit_gates();
    // A pause may have seen it before that, and taken it to be still running.
    scheduler.note_idle_if_paused();
    if let Some(phase) =
        scheduler.parent.as_ref().map(|parent| parent.phase()).filter(|&phase| phase != Phase::Open)
    {
        scheduler.begin_shutdown(phase, Instant::PAST);
    }
    Ok(unready)
}

/// Returns the parent, whose close guard the caller then removes.
pub(super) fn disown(scheduler: &SchedulerRef) -> Option<&SchedulerRef> {
    let listed = siblings(scheduler).lock().remove(&scheduler.tree_node);
    listed.and(scheduler.parent.as_ref())
}

fn members(list: &SpinLock<List>, most: usize) -> Vec<SchedulerRef> {
    list.lock().owners().take(most).filter_map(|member| member.downcast()).collect()
}

pub fn roots(most: usize) -> Vec<SchedulerRef> {
    members(&ROOTS, most)
}

/// Its lanes, and the threads of its long-running jobs.
pub fn children(scheduler: &SchedulerRef, most: usize) -> Vec<SchedulerRef> {
    scheduler.extra.get().map_or_else(Vec::new, |extra| members(&extra.children, most))
}

/// The scheduler and all below it, parents first.
pub fn with_descendants(scheduler: &SchedulerRef) -> Vec<SchedulerRef> {
    let mut tree = vec![scheduler.clone()];
    let mut next = 0;
    while let Some(member) = tree.get(next) {
        tree.extend(children(member, usize::MAX));
        next += 1;
    }
    tree
}

/// Visits the scheduler, and then each that runs on its threads, parents first.
pub fn for_each_lane(scheduler: &SchedulerRef, visit: &mut dyn FnMut(&SchedulerRef)) {
    visit(scheduler);
    for lane in children(scheduler, usize::MAX).iter().filter(|child| child.kind == Kind::Lane) {
        for_each_lane(lane, visit);
    }
}

impl SchedulerRef {
    #[cold]
    pub fn wake_if_dormant(&self) -> Result {
        if !self.is_in(Phase::Dormant) {
            return Ok(());
        }
        // The wait for the first thread would run what has been put off, which may come here again.
        trampoline::flush();
        let _waking = WAKING.lock();
        if self.is_in(Phase::Dormant) {
            self.driver.prepare();
            let services = ServiceGuard::new()?;
            self.driver.start(self)?;
            self.extra().lifecycle.lock().services = Some(services);
            list(self);
            self.lock().set_phase(Phase::Open);
        }
        Ok(())
    }

    /// Lets a built-in scheduler that has closed be used again.
    pub fn make_dormant(&self) {
        let _waking = WAKING.lock();
        if std::mem::take(&mut self.extra().lifecycle.lock().has_closed) {
            self.lock().set_phase(Phase::Dormant);
        }
    }
}
