//! Spinning before a sleep, only while it has lately paid.

use std::cell::Cell;

use crate::raw::spin_lock::{has_second_cpu, pause};
use crate::sys::sync::spin_loop;
use crate::time::{Duration, RealInstant, clock};

/// In rounds of `pause`: some 8 microseconds, which is about half the cost of a sleep and a wake-up.
pub const LONG_PAUSE: u32 = 400;

/// Lets another CPU have a run of operations, rather than take its cache line for each.
#[inline]
pub fn stay_away(rounds: u32) {
    if has_second_cpu() {
        pause(rounds);
    }
}

/// How long a consumer that has caught up stays off a queue, so that its producer can fill the next batch.
pub struct BatchPause(Cell<u32>, AdaptiveSpin);

impl BatchPause {
    /// About one transfer of a cache line between distant CPUs.
    const MIN: u32 = 12;
    /// Some 30 microseconds, which only entries that are dear to make reach.
    const MAX: u32 = 4 * LONG_PAUSE;
    /// A batch of this many needs no longer pause, and one of twice as many needs none. Found by measuring.
    const AMPLE: usize = 768;

    pub const fn new() -> Self {
        Self(Cell::new(Self::MIN), AdaptiveSpin::new())
    }

    /// The queue has run dry, so the producer had finished before the last pause did.
    #[inline]
    pub fn reset(&self) {
        self.0.set(Self::MIN);
    }

    /// For a consumer that gets one entry after another, which may be because its own looks slow the producer.
    /// Now and then it pauses, for as long as `queued` keeps growing. Returns whether it has paused.
    #[inline]
    pub fn try_pausing(&self, queued: impl Fn() -> usize) -> bool {
        /// More than threads that each wait for an answer are likely to bring.
        const BATCH: usize = 12;
        /// The first pause: time for a producer of jobs to add a few.
        const FIRST: u32 = 32;
        if !self.1.is_worthwhile() {
            return false;
        }
        let (mut batch, mut gain, mut rounds) = (1, 0, FIRST);
        while rounds <= 2 * LONG_PAUSE {
            pause(rounds);
            let (before, last_gain) = (std::mem::replace(&mut batch, queued()), gain);
            gain = batch.saturating_sub(before);
            // Each pause is twice the last, so this producer has finished, and may be waiting for the batch.
            if gain <= last_gain {
                break;
            }
            rounds *= 2;
        }
        self.1.record(batch >= BATCH);
        self.0.set(if batch >= BATCH { rounds.min(LONG_PAUSE) } else { Self::MIN });
        true
    }

    /// `batch` is how many entries the last pause brought.
    pub fn pause(&self, batch: usize) {
        // Only a producer that adds an entry every few rounds is slowed enough by us to be worth a wait.
        let rounds = match self.0.get() {
            rounds if batch * 16 < rounds as usize || batch >= 2 * Self::AMPLE => rounds / 2,
            rounds if batch < Self::AMPLE => rounds * 2,
            rounds => rounds,
        };
        self.0.set(rounds.clamp(Self::MIN, Self::MAX));
        if batch < 2 * Self::AMPLE {
            stay_away(self.0.get());
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spun {
    /// Ready within a microsecond or two.
    Briefly,
    Long,
    InVain,
}

/// One thread's record of its spins. Each failure doubles the number of waits that go straight to sleep.
pub struct AdaptiveSpin {
    skip: Cell<u16>,
    penalty: Cell<u16>,
}

impl AdaptiveSpin {
    /// On a machine where spinning never pays, it then costs under 1% of a wake-up for each wait.
    const MAX_SKIPPED: u16 = 511;
    /// Looks between two readings of the clock: a microsecond or two.
    const LOOKS: u32 = 64;

    pub const fn new() -> Self {
        Self { skip: Cell::new(0), penalty: Cell::new(0) }
    }

    /// Whether to spin this time. If so, the caller then calls `record`.
    #[inline]
    pub fn is_worthwhile(&self) -> bool {
        let skip = self.skip.replace(self.skip.get().saturating_sub(1));
        skip == 0 && has_second_cpu() && !clock::is_simulated()
    }

    #[inline]
    pub fn record(&self, has_paid: bool) {
        // Halving, so that one lucky spin on a loaded machine does not buy a run of vain ones.
        let penalty = if has_paid {
            self.penalty.get() / 2
        } else {
            (self.penalty.get() * 2 + 1).min(Self::MAX_SKIPPED)
        };
        self.penalty.set(penalty);
        self.skip.set(if has_paid { 0 } else { penalty - 1 });
    }

    /// Polls `ready` for up to `budget`.
    #[inline]
    pub fn spin(&self, budget: Duration, mut ready: impl FnMut() -> bool) -> Spun {
        if !self.is_worthwhile() {
            return Spun::InVain;
        }
        let mut deadline = None;
        loop {
            for _ in 0..Self::LOOKS {
                if ready() {
                    self.record(true);
                    return if deadline.is_none() { Spun::Briefly } else { Spun::Long };
                }
                spin_loop();
            }
            if cfg!(loom) || deadline.get_or_insert_with(|| RealInstant::after(budget)).has_passed() {
                self.record(false);
                return Spun::InVain;
            }
        }
    }
}
