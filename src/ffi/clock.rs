//! The library's clock.

use super::boundary::status;
use super::{tl_bool, tl_status};
use crate::process;
use crate::sched::wait;
use crate::time::{Duration, Instant, clock};

/// Nanoseconds on the monotonic clock that all timeouts use.
#[unsafe(no_mangle)]
pub extern "C" fn tl_now() -> u64 {
    Instant::now().as_nanos()
}

/// Nanoseconds since 1970 in UTC, on the clock that `TL_EVERY_ALIGNED` uses. Each simulation begins at
/// midnight on 1 January 2030.
#[unsafe(no_mangle)]
pub extern "C" fn tl_utc_now() -> i64 {
    clock::utc().as_nanos().try_into().unwrap_or(i64::MAX)
}

/// Blocks this thread for `duration`, on the library's clock. A pool's worker is replaced meanwhile.
#[unsafe(no_mangle)]
pub extern "C" fn tl_sleep(duration: u64) -> tl_status {
    status(|| wait::sleep_until(Instant::after(Duration::from_nanos(duration))))
}

/// For a host's own tests. While on, `tl_now`, UTC and every delay, timeout, tick, rate, gap, back-off and
/// stall are simulated. The clock moves only when the thread that turned it on waits inside the library and no
/// library thread can run; then it jumps to the next deadline. So that thread's `tl_sleep` returns when all
/// that was due by then has run, and a mock SDK takes time with `tl_sleep`, or hangs with `tl_token_wait`.
/// Unpumped loops, sockets and other host threads do not hold the clock. Nothing is late, what is random
/// repeats, and `tl_now` never goes back.
///
/// After 10 real seconds with no progress, that thread's wait gives `TL_WOULD_DEADLOCK` and names what is
/// running; so does a wait with no timeout after 60 real seconds. As `tl_shutdown_all` does, a change ends
/// the library's idle threads and cancels every socket wait and limiter wait. `TL_INVALID_ARGUMENT`: a scheduler
/// that the host made is open, the default pool has work, a timer is armed, or the caller is a job or a callback.
#[unsafe(no_mangle)]
pub extern "C" fn tl_clock_simulate(on: tl_bool) -> tl_status {
    status(|| process::simulate(on != 0))
}
