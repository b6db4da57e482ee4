//! One position of the window: a job that takes items and runs their bodies, one after another.

use std::mem::ManuallyDrop;

use super::Source;
use super::run::{Exit, Run};
use super::window::{Leaving, SCOUT_BEFORE_PAUSE, Window};
use crate::error::Result;
use crate::job::finish::Place;
use crate::job::runnable::Owned;
use crate::job::step::Pause;
use crate::job::{JobKind, JobRef, Options, Prepared, Runnable, Step};
use crate::raw::WakeHint;
use crate::raw::host::HostPointer;
use crate::raw::mem::Buffer;
use crate::sched::context::{self, Context};
use crate::sched::thread_stats::ThreadStats;
use crate::sched::{Admission, Kind, PushReason, SchedulerRef};
use crate::sys::sync::SeqCst;
use crate::task::{Cause, OutcomeRef};
use crate::time::Instant;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Scouting,
    Between,
    Pulling,
    /// It has an item from the source, and waits out a gap before the body.
    Pulled,
    Body,
    /// The item has ended, and its `item_done` waits for those of earlier ones.
    Ordering,
}

/// What a slot's owner keeps between its turns.
pub struct Slot {
    pub(super) stage: Stage,
    /// A lazy source's item.
    pub(super) buffer: Buffer,
    /// Where item 0 is, and how far each lies behind the last.
    items: HostPointer,
    pub(super) stride: usize,
    pub(super) range_end: u64,
    pub(super) began: Instant,
    pub(super) is_parallel: bool,
    /// Whether each item needs more than its body called.
    pub(super) is_elaborate: bool,
    /// Items that have ended, and that the foreach does not know of yet.
    pub(super) unreported: u64,
    /// How the round ended, if the slot was not running then or has had to wait since.
    pub(super) ended: Option<OutcomeRef>,
    /// What it is giving up its thread for.
    pub(super) wait: Option<Pause>,
}

/// Whether a second slot could run beside one that is running.
pub(super) fn is_parallel(scheduler: &SchedulerRef) -> bool {
    scheduler.with_hosts().all(|host| host.concurrency() > 1 && host.kind != Kind::Inline)
}

fn slot_options<'a>(whole: &'a JobRef) -> Options<'a> {
    let window = whole.window();
    Options {
        name: whole.name,
        state_size: window.plan.state_size,
        token: Some(&window.stop),
        ..Options::DEFAULT
    }
}

impl Slot {
    pub(super) fn prepare(whole: &JobRef) -> Result<Prepared> {
        let (plan, inside) = (&whole.window().plan, whole.inside());
        let buffer = Buffer::new(
            if matches!(plan.source, Source::Lazy(_)) { plan.item_size } else { 0 },
            "item_size",
        )?;
        let (items, stride) = match plan.source {
            Source::Indexed { items, .. } if items != HostPointer::NULL => (items, plan.item_size),
            _ => (HostPointer(buffer.as_ptr().cast()), 0),
        };
        let slot = Self {
            stage: Stage::Scouting,
            items,
            stride,
            buffer,
            range_end: 0,
            began: Instant::PAST,
            is_parallel: is_parallel(whole.scheduler()),
            is_elaborate: plan.item_timeout.is_some()
                || plan.is_adaptive
                || plan.is_ordered
                || plan.item_done.is_some()
                || plan.state_size != 0
                || whole.scheduler().is_spaced,
            unreported: 0,
            ended: None,
            wait: None,
        };
        let options = Options { inside: inside.as_ref(), ..slot_options(whole) };
        let mut prepared = Prepared::new(whole.scheduler(), &options, JobKind::Slot(whole.clone()))?;
        prepared.runnable().owned().rare().slot = Some(Box::new(slot));
        Ok(prepared)
    }

    pub(super) fn send(whole: &JobRef, scout: Prepared) {
        let scout = scout.register(whole.scheduler(), &slot_options(whole), Admission::RESUMED);
        scout.expect("the foreach keeps its scheduler open").enqueue(PushReason::Spawned);
    }

    #[inline(always)]
    pub(super) fn item(&self, index: u64) -> HostPointer {
        HostPointer(self.items.0.wrapping_byte_add(index as usize * self.stride))
    }

    /// Whether more than a glance must come between its items.
    #[inline(always)]
    pub(super) fn needs_care(&self) -> bool {
        self.is_elaborate || !self.is_parallel
    }

    #[inline(never)]
    pub(super) fn report_progress(&mut self, window: &Window) {
        if self.unreported > 0 {
            window.ended.fetch_add(std::mem::take(&mut self.unreported), SeqCst);
        }
    }
}

#[inline(always)]
fn whole_of(slot: &JobRef) -> &JobRef {
    let JobKind::Slot(whole) = &slot.kind else { unreachable!("it is a slot") };
    whole
}

#[inline(always)]
fn slot_in(owned: &mut Owned) -> &mut Option<Box<Slot>> {
    &mut owned.rare.as_mut().expect("a slot has rare fields").slot
}

/// Lends `act` the slot's own fields beside the job's.
#[inline(always)]
fn with_run<R>(job: &mut Runnable, cx: &Context, stats: &ThreadStats, act: impl FnOnce(&mut Run) -> R) -> R {
    let (job, owned) = job.split();
    let mut slot = slot_in(owned).take().expect("a slot has its fields");
    // Every step's request has been acted on by the end, so there is nothing to drop.
    let mut run = ManuallyDrop::new(Run::new(Step::new(job, owned), whole_of(job), &mut slot, cx, stats));
    let result = cx.job.set(
        Some(job.erased()),
        #[inline(always)]
        || act(&mut run),
    );
    run.end();
    // What this replaces is `None`.
    std::mem::forget(slot_in(owned).replace(slot));
    result
}

fn fields(job: &mut Runnable) -> (&JobRef, &mut Slot) {
    let (job, owned) = job.split();
    (whole_of(job), slot_in(owned).as_mut().expect("a slot has its fields"))
}

#[inline(never)]
fn leave(mut job: Runnable, leaving: Leaving, place: Place) {
    let (whole, slot) = fields(&mut job);
    slot.report_progress(whole.window());
    let whole = whole.clone();
    job.finish_silently();
    whole.remove_slot(leaving, place);
}

/// The slot's turn on its scheduler has come.
#[inline(never)]
pub(in crate::job) fn run_slot(mut job: Runnable, cx: &Context, stats: &ThreadStats, hint: WakeHint) {
    let exit = with_run(
        &mut job,
        cx,
        stats,
        #[inline(always)]
        |run| {
            let Err(exit) = run.go_on();
            if run.window.wants(SCOUT_BEFORE_PAUSE)
                && matches!(exit, Exit::Yield | Exit::Wait)
                && run.slot.stage != Stage::Pulling
            {
                run.whole.send_scout(SCOUT_BEFORE_PAUSE);
            }
            exit
        },
    );
    if matches!(exit, Exit::Yield) {
        job.pause(Pause::Yield, cx, hint)
    } else {
        end_turn(job, exit, cx, hint)
    }
}

#[inline(never)]
fn end_turn(mut job: Runnable, exit: Exit, cx: &Context, hint: WakeHint) {
    match exit {
        Exit::Yield | Exit::Wait => {
            let pause = fields(&mut job).1.wait.take().unwrap_or(Pause::Yield);
            job.pause(pause, cx, hint);
        }
        Exit::GiveWay => {
            let (slot, owned) = job.split();
            slot.release_round(owned, true);
            slot.state.lock().give_way();
            job.enqueue(if hint == WakeHint::RunNext { PushReason::Yielded } else { PushReason::Spawned });
        }
        Exit::Leave(leaving) => {
            let (slot, owned) = job.split();
            slot.release_round(owned, leaving == Leaving::Exhausted);
            leave(job, leaving, Place::Scheduler(WakeHint::None));
        }
    }
}

/// The slot's round has ended while it was not running.
pub(in crate::job) fn end_slot_round(mut job: Runnable, outcome: OutcomeRef) {
    let cause = job.stop_cause();
    let (whole, slot) = fields(&mut job);
    let plan = &whole.window().plan;
    match slot.stage {
        Stage::Scouting | Stage::Between => {
            // The foreach's own token needs no passing back, and would hide the true cause.
            if !whole.should_stop() {
                whole.ask_to_stop(cause.unwrap_or(Cause::GaveUp));
            }
            if slot.stage == Stage::Scouting {
                whole.window().note_scout_arrived();
            }
        }
        // With no host code left to run, a stuck scheduler need not hold up the end.
        stage if whole.should_stop() && plan.item_done.is_none() && !plan.is_ordered => {
            let end = |run: &mut Run| match stage {
                Stage::Pulling => run.end_source(Some(&outcome)),
                _ => _ = run.end_item(outcome),
            };
            whole.clone().while_ending(|| context::with(|cx| with_run(&mut job, cx, &cx.stats(), end)));
        }
        _ => {
            slot.ended = Some(outcome);
            let (slot, owned) = job.split();
            slot.while_ending(|| slot.release_item(owned));
            slot.next_round(owned, false);
            slot.state.lock().wrap_up();
            return job.enqueue(PushReason::Spawned);
        }
    }
    leave(job, Leaving::Unneeded, Place::Away);
}
