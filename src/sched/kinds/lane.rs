//! A queue whose turns are entries in its parent's queue.

use super::Driver;
use crate::error::{Error, Result};
use crate::raw::Ran;
use crate::sched::permits::Requested;
use crate::sched::{
    Class, Config, KeepAlive, Kind, Locked, Next, Phase, Placement, Runner, Scheduler, SchedulerRef, Turn,
    context,
};
use crate::sync::Priority;
use crate::time::{Duration, Instant};

/// How long a lane keeps a pool's thread when others wait for one: long enough to pay for taking the turn.
const SLICE: Duration = Duration::from_micros(50);
/// Slow jobs may follow so many quick ones that the thread seldom reads the clock, so the lane reads the
/// coarse clock itself after so many.
const JOBS_BETWEEN_LOOKS: u32 = 8;
/// Ends a slice that takes no time, as on a simulated clock.
const MAX_JOBS_IN_SLICE: u32 = 1024;

pub fn create(parent: &SchedulerRef, config: Config, concurrency: u32) -> Result<KeepAlive> {
    if concurrency > 1 && config.gap.is_some() {
        return Err(Error::invalid(format!(
            "`gap` needs a serial scheduler, and `concurrency` is {concurrency}"
        )));
    }
    super::launch(Scheduler::new(Driver::Lane, config, concurrency.max(1), Some(parent.clone())))
}

/// The lane has come up in its parent's queue.
pub(in crate::sched) fn take_turn(lane: &SchedulerRef) -> Ran {
    let parent = lane.host().expect("a lane has a parent");
    context::with(|cx| {
        let (stats, is_restricted) = (cx.stats(), cx.is_restricted.take());
        let mut locked = lane.lock_leaving_inbox();
        if locked.phase == Phase::Closed {
            // A request that is left over may come before or after the one for `on_close`.
            let closes = std::mem::take(&mut locked.requested) != 0;
            drop(locked);
            if closes {
                let mut locked = parent.lock();
                locked.unlink(&lane.turn_node);
                locked.settle();
                lane.finish_closing();
            }
            return Ran::Done;
        }
        let Some(mut turn) =
            Turn::begin(Runner { scheduler: lane, cx, stats: &stats }, locked, is_restricted)
        else {
            return Ran::Nothing;
        };
        // Over the inline scheduler, the stamp is that of the job which has submitted, or older still.
        let outer_stamp = (parent.kind == Kind::Inline).then(|| stats.stamp());
        if outer_stamp.is_some() {
            cx.restart_pace(&stats);
        }
        let (ends_at, mut jobs) = (stats.stamp() + SLICE, 0);
        let share_thread = |_| {
            jobs += 1;
            let is_used_up = jobs >= MAX_JOBS_IN_SLICE
                || stats.stamp() >= ends_at
                || (jobs % JOBS_BETWEEN_LOOKS == 0 && Instant::coarse() >= ends_at);
            // With nothing ready, what is left is a batch of posts.
            let next = if lane.ready() == 0 { Priority::Normal } else { Priority::highest(lane.ready()) };
            if is_used_up || is_restricted || parent.must_give_way(next) { Next::Stop } else { Next::GoOn }
        };
        turn.run(share_thread, |_| {});
        if let Some(stamp) = outer_stamp {
            stats.put_stamp_back(stamp);
        }
        turn.end()
    })
}

pub(super) fn close(lane: &SchedulerRef) {
    if !lane.has_on_close() {
        return lane.finish_closing();
    }
    let mut locked = lane.lock();
    locked.requested = 1;
    queue_on_close(lane, locked);
}

fn queue_on_close(lane: &SchedulerRef, locked: Locked<'_>) {
    let parent = lane.host().expect("a lane has a parent").lock();
    drop(locked);
    parent.push(lane.part(|lane| &lane.turn_node), &Placement::of(Class::Lane, Priority::Normal));
}

/// A pool's worker has taken the lane out of the queue, and will not run its turn.
pub(in crate::sched) fn requeue(lane: &SchedulerRef) {
    let mut locked = lane.lock();
    if locked.phase != Phase::Closed {
        locked.requested_as = Requested::UNKNOWN;
        locked.settle();
    } else if locked.requested != 0 {
        queue_on_close(lane, locked);
    }
}
