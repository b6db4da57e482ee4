/* tasklane: thread pools, dedicated threads, lanes, timers and parallel foreach.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 * Generated from src/ffi by scripts/header; edit the source, not this file.
 *
 * What holds for every function, unless its own comment says otherwise:
 *
 * Threads     It may be called on any thread, inside jobs and callbacks too. Host code never runs under a
 *             library lock, nor inside the call that submits, cancels or completes. The exceptions are
 *             asked for by name: the inline scheduler, token callbacks, `wake` and `enqueue`.
 * Handles     They are reference counted. A function borrows the handles that it is given, which must be
 *             live, and retains what it needs. Retain and release never wait; releasing NULL does nothing.
 * Pointers    Each is NULL or valid for its type. Options, names, `cpus` and messages are copied before the
 *             call returns. Text is UTF-8; bytes that are not become U+FFFD. After an error, `*out` is NULL.
 * Options     Set `size` to sizeof the struct and zero the rest: a field left 0 is the default, and NULL
 *             options are all defaults. A struct of an older or newer header works, if it sets no field
 *             that this library lacks.
 * Errors      A NULL or wrong-type handle, an unknown value or flag, or an option that the call cannot
 *             honour gives TL_INVALID_ARGUMENT, and tl_last_error names the parameter. A NULL scheduler is
 *             never the default pool. A thread that cannot start, or a size of the host's that cannot be
 *             allocated, gives TL_NO_RESOURCES. In a child forked while library threads ran, calls give
 *             TL_UNSUPPORTED.
 * Callbacks   They must return: no exception, longjmp or thread exit may pass through the library.
 * Time        Durations are nanoseconds on the monotonic clock. Huge ones saturate; nothing fires early.
 */

#ifndef TASKLANE_H
#define TASKLANE_H

#include <stddef.h>
#include <stdint.h>

#define TL_US(n) ((uint64_t)(n) * 1000u)
#define TL_MS(n) ((uint64_t)(n) * 1000000u)
#define TL_SECONDS(n) ((uint64_t)(n) * 1000000000u)
#define TL_FOREVER UINT64_MAX

/**
 * A `thread_priority` is 0 for the process's own, -20 to -1 for lower, 1 to 20 for higher, or this plus
 * 1 to 99 for real time (`SCHED_FIFO` on Linux).
 */
#define TL_THREAD_PRIORITY_REALTIME 100

/**
 * `on_stall`: raise `TL_EVENT_STALL`, and `TL_EVENT_RECOVERED` when the job returns.
 */
#define TL_STALL_REPORT 0

/**
 * `on_stall`: the same, and until the job returns, queued jobs end as `TL_CANCELLED`, new ones are refused
 * with `TL_STALLED`, and ticks are skipped; on the scheduler's lanes too.
 */
#define TL_STALL_FAIL_FAST 1

/**
 * Finish queued and waiting jobs, what they submit, and continuations that follow jobs. A continuation of
 * a promise, a delay, a socket or a limiter is not yet due, and is cancelled.
 */
#define TL_SHUTDOWN_DRAIN 0

/**
 * End queued jobs, even behind a stuck one, and ask running ones to stop. Posts still run.
 */
#define TL_SHUTDOWN_CANCEL 1

/**
 * `on_offline`: queued jobs and ticks end as `TL_CANCELLED`, and new work is refused with `TL_OFFLINE`.
 *
 * A scheduler is offline from a failed `connect` until one succeeds. Before that, jobs wait for the attempt.
 * Being offline never refuses `tl_every`, a resumption or a new lane, and never ends a periodic job. Accepted
 * posts, resumptions and `done` run without a connection. After a drain or the last release, queued work gets
 * one more attempt, at once; if that fails it ends as `TL_CANCELLED`.
 */
#define TL_OFFLINE_FAIL_FAST 0

/**
 * `on_offline`: work stays queued, as for an uplink that stores and forwards.
 */
#define TL_OFFLINE_WAIT 1

/**
 * Higher priorities go first, but a level with work waiting is served after at most 16 jobs of each level
 * above it; on a pool, for each worker.
 */
#define TL_PRIORITY_LOW -1

#define TL_PRIORITY_NORMAL 0

#define TL_PRIORITY_HIGH 1

#define TL_PRIORITY_URGENT 2

/**
 * On a pool: the job gets a thread of its own, outside `max_threads`. A process can have 128 such jobs;
 * more are refused with `TL_NO_RESOURCES`.
 */
#define TL_JOB_LONG_RUNNING 1

/**
 * `tl_call` may return while the job still uses `arg`.
 */
#define TL_JOB_ARG_OUTLIVES_CALL 2

/**
 * A transaction, on a dedicated thread, a loop or a lane. From its first step to its end the job keeps its
 * share of the scheduler's concurrency, through sleeps, awaits and deferrals, though it holds no thread. So on a
 * serial scheduler nothing else runs in between, on its lanes either; on a lane over a bus, the bus's other
 * lanes go on. With `tl_every` it covers each tick.
 *
 * Work that it submits to its scheduler or that one's lanes, periodic jobs aside, runs inside it while it
 * lasts, despite capacity, a pause or a shutdown. A wait that closes a cycle through it is refused.
 *
 * Once started, it is called again after every wait, whatever the result, so that it can roll back on its own
 * thread; only a deferral ends it without another call. A stop cuts short one sleep, socket wait or limiter
 * wait, the current one or else the next, and never an await or a deferral. Steps that begin after a stop get a
 * fresh `tl_job_token`, which fires after `stall_after`; `tl_job_should_stop` stays true.
 *
 * It is a stall when one step lasts `stall_after`, or it outlives a stop by that much.
 */
#define TL_JOB_EXCLUSIVE 4

/**
 * At a full queue, the job takes the room of the oldest queued job of its priority that has this flag too.
 * That one ends as `TL_SUPERSEDED`, and the new one joins the back. Not on pools.
 */
#define TL_JOB_DROP_OLDEST 8

/**
 * The job carries on the one that submits it, as a coroutine does on another scheduler. It is never refused
 * for room, takes that job's priority in place of `TL_PRIORITY_NORMAL`, and stays in its transaction.
 */
#define TL_JOB_CONTINUES 64

/**
 * `tl_call_async` takes a `room_timeout`, and so may block.
 */
#define TL_JOB_MAY_BLOCK 128

/**
 * When a continuation runs. Timed out and superseded count as cancelled.
 */
#define TL_AFTER_SUCCESS 0

#define TL_AFTER_FAILURE 1

#define TL_AFTER_CANCEL 2

#define TL_AFTER_ANY 3

/**
 * A job flag for `tl_every`. The library picks the phase, so that polls of one period do not come due together.
 */
#define TL_EVERY_SPREAD 16

/**
 * A job flag for `tl_every`. Ticks fall on multiples of the period in UTC, plus `delay`. Within a second after
 * the wall clock is set, or the system has slept, they fall there again: with no burst, and no second tick for
 * a time that has had one, unless the clock went back by more than a period.
 */
#define TL_EVERY_ALIGNED 32

/**
 * For a time, a task, a permit or a promise.
 */
#define TL_TASK_WAITING 0

#define TL_TASK_QUEUED 1

#define TL_TASK_RUNNING 2

#define TL_TASK_SUCCEEDED 3

#define TL_TASK_FAILED 4

/**
 * Also timed out, superseded or abandoned.
 */
#define TL_TASK_CANCELLED 5

/**
 * The `events` of `tl_socket_wait`.
 */
#define TL_READABLE 1

#define TL_WRITABLE 2

/**
 * `POLLPRI`: out-of-band data, or an edge on a GPIO's file. It does not end a wait for `TL_READABLE`.
 */
#define TL_URGENT_DATA 4

/**
 * A failed item does not stop the others.
 */
#define TL_FOREACH_KEEP_GOING 1

/**
 * Finds the useful window, up to `window`, from the items' latency and failures.
 */
#define TL_FOREACH_ADAPTIVE 2

/**
 * Items start in order. `item_done` is called in that order, one at a time, and an item keeps its place in
 * the window until then: a pipeline that works in parallel, writes in order and has bounded memory.
 */
#define TL_FOREACH_ORDERED 4

#define TL_STATE_STALLED 1

#define TL_STATE_OFFLINE 2

#define TL_STATE_PAUSED 4

/**
 * It has been shut down, and may still be finishing its work.
 */
#define TL_STATE_CLOSED 8

/**
 * A job has held a dedicated thread or a lane for its `stall_after`, or still waits that long after it was
 * asked to stop; or an `on_start` or `on_stop` has lasted that long.
 */
#define TL_EVENT_STALL 0

/**
 * That job has returned.
 */
#define TL_EVENT_RECOVERED 1

/**
 * A pool is at `max_threads`, they are blocked or stuck, and work is waiting. Once, until its queue empties.
 */
#define TL_EVENT_STARVATION 2

/**
 * A tick or a later `on_start` failed, or a task failed and was released without anyone having seen that.
 */
#define TL_EVENT_UNOBSERVED_FAILURE 3

#define TL_EVENT_THREAD_ADDED 4

#define TL_EVENT_THREAD_RETIRED 5

/**
 * A `connect` has failed, and then one has succeeded: once for each change.
 */
#define TL_EVENT_OFFLINE 6

#define TL_EVENT_ONLINE 7

/**
 * A snapshot for a person to read. Its layout may change.
 */
#define TL_FORMAT_TEXT 0

/**
 * The same snapshot, as one JSON object.
 */
#define TL_FORMAT_JSON 1

/**
 * Metrics in Prometheus's text format, version 0.0.4.
 */
#define TL_FORMAT_PROMETHEUS 2

/**
 * The running job. It is valid on the job's thread, until its function returns.
 */
typedef struct tl_job tl_job;

/**
 * A limit on how many are inside at once, and how often they enter.
 */
typedef struct tl_limiter tl_limiter;

/**
 * The right to end a task. It must be used exactly once.
 */
typedef struct tl_promise tl_promise;

/**
 * A callback on a token.
 */
typedef struct tl_registration tl_registration;

/**
 * A queue of jobs, and the threads that run them.
 */
typedef struct tl_scheduler tl_scheduler;

/**
 * Work that ends once, with a result.
 */
typedef struct tl_task tl_task;

/**
 * A request to stop, made once and seen by many.
 */
typedef struct tl_token tl_token;

/**
 * `TL_OK`, how accepted work ended, `TL_UNFINISHED`, or a refusal. After a refusal nothing has run,
 * `done` will not, and the caller still owns `arg`. Refusals and endings never share a status.
 */
typedef int32_t tl_status;

/**
 * Runs on a new thread before its first job; returns 0 for success. Jobs read `*state` through
 * `tl_thread_state`.
 */
typedef int32_t (*tl_thread_start_fn)(void *context, void **state);

/**
 * Runs on a thread after its last job, if its `on_start` succeeded.
 */
typedef void (*tl_thread_stop_fn)(void *context, void *state);

typedef void (*tl_fn)(void *arg);

typedef struct tl_pool_options {
    uint32_t size;
    /**
     * Up to 255 bytes are kept. Threads carry as much of it as the system allows.
     */
    const char *name;
    /**
     * How many jobs compute at once. Default: `tl_cpu_count()`, or `max_threads` if that is less.
     */
    uint32_t min_threads;
    /**
     * Threads are added, up to this many, in place of blocked ones. Default: 256, or `min_threads` if
     * that is more. At most 32,767.
     */
    uint32_t max_threads;
    /**
     * A thread above `min_threads` retires after this long without work. Default: 20 s.
     */
    uint64_t idle_timeout;
    /**
     * Jobs that may wait, for each priority. Exact when set. Default: about 4 million, and see `memory_limit`.
     */
    size_t queue_capacity;
    /**
     * Default: 8 MiB, or 1 MiB on 32-bit targets.
     */
    size_t stack_size;
    /**
     * See `TL_THREAD_PRIORITY_REALTIME`.
     */
    int32_t thread_priority;
    /**
     * The CPUs that its threads may run on. Default: those of the process.
     */
    const uint32_t *cpus;
    size_t cpu_count;
    tl_thread_start_fn on_start;
    tl_thread_stop_fn on_stop;
    /**
     * Runs once, after every job, `done` and `on_stop`: the place to free `context`.
     */
    tl_fn on_close;
    void *context;
    /**
     * Leave it 0.
     */
    size_t reserved;
} tl_pool_options;

/**
 * Returns 0 for success, or else the failure's code.
 */
typedef int32_t (*tl_job_fn)(void *arg, struct tl_job *job);

/**
 * The fields are as in `tl_pool_options`.
 */
typedef struct tl_dedicated_options {
    uint32_t size;
    const char *name;
    size_t queue_capacity;
    /**
     * One job that holds the thread this long is a stall. Default: 30 s. `TL_FOREVER`: no watchdog.
     */
    uint64_t stall_after;
    /**
     * `TL_STALL_REPORT` or `TL_STALL_FAIL_FAST`.
     */
    int32_t on_stall;
    size_t stack_size;
    int32_t thread_priority;
    const uint32_t *cpus;
    size_t cpu_count;
    tl_thread_start_fn on_start;
    tl_thread_stop_fn on_stop;
    /**
     * Runs on the thread, after `on_stop`.
     */
    tl_fn on_close;
    void *context;
    size_t reserved;
    /**
     * The rest are a device's rules, and cover the scheduler's lanes too. A job that they hold back is still
     * queued: its priority, key, timeouts and the queue's capacity all apply, and it has not started.
     *
     * Serial schedulers only. Quiet time from the return of one job's function, step or post to the call of the
     * next; a `done` needs none. The next is chosen when the gap ends, by priority across the scheduler and its
     * lanes, and equal lanes take turns.
     */
    uint64_t gap;
    /**
     * An exclusive job, with `context`, that opens the connection. It runs first, after any `on_start`, and the
     * create call does not wait for it. No job starts without a connection. What it submits is never refused as
     * offline. A lane connects after its parent, and disconnects before it.
     */
    tl_job_fn connect;
    /**
     * Runs on the scheduler, once for each `connect` that succeeded: after `tl_scheduler_disconnect`, or before
     * `on_stop` and `on_close`.
     */
    tl_fn disconnect;
    /**
     * Each attempt's `timeout`. Default: 10 s.
     */
    uint64_t connect_timeout;
    /**
     * The wait after a failed `connect` doubles from `backoff` (100 ms) to `backoff_max` (30 s), each shortened
     * at random by up to a quarter. It starts over only once a job or tick has succeeded without a disconnect
     * being asked for meanwhile.
     */
    uint64_t backoff;
    uint64_t backoff_max;
    /**
     * `TL_OFFLINE_FAIL_FAST` or `TL_OFFLINE_WAIT`.
     */
    int32_t on_offline;
    /**
     * Leave it 0.
     */
    uint32_t reserved2;
} tl_dedicated_options;

/**
 * The fields are as in `tl_dedicated_options`.
 */
typedef struct tl_lane_options {
    uint32_t size;
    const char *name;
    /**
     * The most jobs at once. Default: 1, a serial queue.
     */
    uint32_t concurrency;
    size_t queue_capacity;
    uint64_t stall_after;
    int32_t on_stall;
    /**
     * Runs on the parent.
     */
    tl_fn on_close;
    void *context;
    size_t reserved;
    /**
     * A lane that waits out its own gap or back-off holds nothing of its parent.
     */
    uint64_t gap;
    tl_job_fn connect;
    tl_fn disconnect;
    uint64_t connect_timeout;
    uint64_t backoff;
    uint64_t backoff_max;
    int32_t on_offline;
    uint32_t reserved2;
} tl_lane_options;

typedef struct tl_loop_options {
    uint32_t size;
    const char *name;
    size_t queue_capacity;
    /**
     * Called, on any thread and perhaps inside a submission, when the loop needs a `tl_loop_run`.
     */
    tl_fn wake;
    /**
     * Runs on a library thread, after the last `wake`.
     */
    tl_fn on_close;
    void *context;
} tl_loop_options;

typedef struct tl_custom_options {
    uint32_t size;
    const char *name;
    /**
     * The most calls of `run` outstanding at once. Default: no limit.
     */
    uint32_t concurrency;
    /**
     * Required. Called on any thread. The host must call `run(work)` exactly once, wherever and whenever
     * it likes; that runs one job.
     */
    void (*enqueue)(void *context, tl_fn run, void *work);
    /**
     * Runs on a library thread.
     */
    tl_fn on_close;
    void *context;
} tl_custom_options;

/**
 * 0 or 1, in four bytes.
 */
typedef int32_t tl_bool;

/**
 * How work ended.
 */
typedef struct tl_result {
    tl_status status;
    /**
     * The host's own code, with `TL_FAILED`.
     */
    int32_t code;
    /**
     * False: the function never ran, so a retry is safe.
     */
    tl_bool started;
    /**
     * Never NULL. It lasts as long as the result does.
     */
    const char *message;
    /**
     * Which foreach item or tick, or which input of `tl_when_all` or `tl_when_any`.
     */
    uint64_t index;
} tl_result;

/**
 * `result` is valid during the call.
 */
typedef void (*tl_done_fn)(void *arg, const struct tl_result *result);

typedef struct tl_job_options {
    uint32_t size;
    /**
     * Any of the `TL_JOB_` flags.
     */
    uint32_t flags;
    /**
     * Cut to 31 bytes, on a character boundary.
     */
    const char *name;
    /**
     * The job gets its own, shallow, copy of this many bytes at `arg`, aligned to 16. At most 1 GiB.
     */
    size_t arg_size;
    /**
     * Zeroed memory that lasts across steps: `tl_job_state`. At most 1 GiB.
     */
    size_t state_size;
    /**
     * Runs exactly once for accepted work, with the job's `arg` or its copy: straight after the job on the
     * same thread, or on a library thread if the job ended while it was not running. Waiters and
     * continuations go on after it has returned.
     */
    tl_done_fn done;
    /**
     * `done` runs here instead, unless this has closed, and nothing waits for it but `on_close`. A scheduler
     * that runs work inside the call, such as the inline one, may hold up waiters until `done` returns.
     */
    struct tl_scheduler *done_on;
    /**
     * When it fires, a job that has not started ends at once, and one that has is asked to stop.
     */
    const struct tl_token *token;
    /**
     * One of the `TL_PRIORITY_` values.
     */
    int32_t priority;
    /**
     * How long before it is queued.
     */
    uint64_t delay;
    /**
     * Not started this long after its submission: `TL_TIMED_OUT`, and it never runs.
     */
    uint64_t queue_timeout;
    /**
     * The same, and a job that has started is asked to stop.
     */
    uint64_t timeout;
    /**
     * How long `tl_submit` or `tl_call` waits at a full queue.
     */
    uint64_t room_timeout;
    /**
     * Takes the place of a queued job with the same key, which ends as `TL_SUPERSEDED`. Not on pools.
     */
    uint64_t key;
    /**
     * For `tl_every`. Is told how each tick ended, so that a host can mark a value as stale: also one that timed
     * out in the queue, or was skipped for a stall, a pause or being offline. A tick that still runs at its
     * `timeout` is reported as `TL_ABANDONED`, and again when it ends. Calls come in order, one at a time,
     * perhaps on a library thread, and return before the next tick starts or the task ends.
     */
    tl_done_fn tick_done;
    /**
     * Leave it 0.
     */
    size_t reserved;
} tl_job_options;

/**
 * For an SDK whose callback may come late, twice or never. A ticket fits its `void *`, is never 0, needs no
 * release, and stays safe to use: a value recurs only after all others, even across `tl_shutdown_all`.
 */
typedef size_t tl_ticket;

typedef struct tl_limiter_options {
    uint32_t size;
    const char *name;
    /**
     * Holders at once. Default: any number.
     */
    uint32_t concurrency;
    /**
     * Entries that may come together after a quiet time, despite `rate`. Default: 1.
     */
    uint32_t burst;
    /**
     * Entries a second. Default: any.
     */
    double rate;
    /**
     * Quiet time from a leave to the next entry, as on a serial bus. Without `concurrency`, it means one holder at a time.
     */
    uint64_t gap;
} tl_limiter_options;

/**
 * A foreach's source or body. It is a job like any other, and can take steps or defer.
 */
typedef int32_t (*tl_item_fn)(void *context, void *item, struct tl_job *job);

/**
 * A body for the indices from `begin` up to, but not including, `end`.
 */
typedef int32_t (*tl_range_fn)(void *context, uint64_t begin, uint64_t end, struct tl_job *job);

typedef void (*tl_item_done_fn)(void *context, void *item, const struct tl_result *result);

typedef struct tl_foreach_options {
    uint32_t size;
    /**
     * Any of the `TL_FOREACH_` flags.
     */
    uint32_t flags;
    const char *name;
    /**
     * Fills `item_size` zeroed bytes, or returns `tl_job_end_of_items`. It is called by one thread at a
     * time, only when a place is free, and never again after it has ended or failed.
     */
    tl_item_fn next;
    /**
     * Without `next`, the items are the `count` elements here, started in any order. NULL: indices only.
     */
    void *items;
    uint64_t count;
    size_t item_size;
    /**
     * The size of `tl_job_state`, which is zeroed for each item and each call for one.
     */
    size_t state_size;
    tl_item_fn body;
    /**
     * In place of `body`, for items so quick that a call each would show. It takes `count`, but not `next`,
     * `item_done`, `item_timeout`, `TL_FOREACH_ADAPTIVE` or `TL_FOREACH_ORDERED`. A range counts as one item,
     * with index `begin`.
     */
    tl_range_fn range_body;
    /**
     * Runs on the scheduler, once for every item that `next` gave or that started.
     */
    tl_item_done_fn item_done;
    /**
     * As a job's, with `context`.
     */
    tl_done_fn done;
    void *context;
    /**
     * The most items in flight, up to 1,048,576. Default: 32, or `tl_cpu_count()` if that is more.
     */
    uint32_t window;
    const struct tl_token *token;
    /**
     * An item's body is asked to stop this long after its start.
     */
    uint64_t item_timeout;
} tl_foreach_options;

/**
 * Counts are since the scheduler was made, and leave out the work of its lanes.
 */
typedef struct tl_stats {
    /**
     * The caller sets this to sizeof the struct.
     */
    uint32_t size;
    /**
     * Its own threads; 0 for the kinds that have none.
     */
    uint32_t threads;
    uint32_t busy_threads;
    uint32_t max_concurrency;
    uint64_t queued;
    /**
     * Posts, jobs and ticks that succeeded. A foreach counts as one job.
     */
    uint64_t completed;
    uint64_t failed;
    /**
     * Also timed out, or superseded.
     */
    uint64_t cancelled;
    /**
     * Submissions that it refused.
     */
    uint64_t rejected;
    /**
     * Times that one of a pool's workers took work from another.
     */
    uint64_t stolen;
    uint64_t stalls;
    /**
     * Any of the `TL_STATE_` flags. A lane is also offline or paused while a scheduler above it is.
     */
    uint32_t state;
    uint32_t reserved;
} tl_stats;

/**
 * Its texts are UTF-8, never NULL, and valid during the handler's call.
 */
typedef struct tl_event {
    /**
     * One of the `TL_EVENT_` values.
     */
    int32_t kind;
    const char *scheduler_name;
    const char *job_name;
    const char *message;
} tl_event;

/**
 * Takes the next piece of the output: whole UTF-8 characters with no NUL, valid during the call. It is
 * called on the caller's thread, under no lock, and may use the library.
 */
typedef void (*tl_write_fn)(void *context, const char *bytes, size_t length);

typedef struct tl_config {
    uint32_t size;
    /**
     * For all the memory that the library holds, stacks aside. At the limit, new work is refused with
     * `TL_NO_RESOURCES`. The last eighth is kept for queues that are nearly empty, and accepted work may
     * go past the limit. A queue with the default capacity is also full at an eighth of the limit, so one
     * hung device cannot take it all. At least 64 KiB; `SIZE_MAX` is no limit. Default: half of the least
     * of the machine's memory, the container's limit and the process's.
     */
    size_t memory_limit;
    /**
     * For the default pool and the library's own threads, as in `tl_pool_options`. By default, the stacks
     * of the library's own threads are no larger than the largest of any pool or dedicated thread so far,
     * or than 256 KiB if that is more.
     */
    size_t stack_size;
    /**
     * For the same threads, as in `tl_pool_options`.
     */
    const uint32_t *cpus;
    size_t cpu_count;
    /**
     * Only for the threads that run no host code. See `TL_THREAD_PRIORITY_REALTIME`.
     */
    int32_t thread_priority;
    /**
     * Leave it 0.
     */
    uint32_t reserved;
} tl_config;

#define TL_OK 0

/**
 * Ending: the host's function returned a code other than 0.
 */
#define TL_FAILED 1

/**
 * Ending: by a token, a shutdown, a stall or a lost connection. The message says which.
 */
#define TL_CANCELLED 2

/**
 * Ending: the job is over, and `started` says whether it ever ran.
 */
#define TL_TIMED_OUT 3

/**
 * Ending: a newer job with the same key took its place in the queue, or one with `TL_JOB_DROP_OLDEST` its room.
 */
#define TL_SUPERSEDED 4

/**
 * The wait is over and the work is not: it may still take effect.
 */
#define TL_UNFINISHED 5

/**
 * Refusal: the queue is at its capacity for this priority.
 */
#define TL_QUEUE_FULL 6

/**
 * Refusal: a job is stuck on a scheduler with `TL_STALL_FAIL_FAST`.
 */
#define TL_STALLED 7

/**
 * Refusal: the scheduler has been shut down.
 */
#define TL_CLOSED 8

/**
 * Refusal: the wait could never end. The message names the cycle.
 */
#define TL_WOULD_DEADLOCK 9

/**
 * Refusal: the message names the parameter.
 */
#define TL_INVALID_ARGUMENT 10

/**
 * Refusal: no memory, no thread, or a stated limit on either.
 */
#define TL_NO_RESOURCES 11

/**
 * Refusal: this platform, these privileges or this forked child cannot do it.
 */
#define TL_UNSUPPORTED 12

/**
 * Not returned by this version, which aborts the process if it finds its own state broken.
 */
#define TL_INTERNAL 13

/**
 * Refusal: the scheduler's last `connect` has failed. The message has that failure.
 */
#define TL_OFFLINE 14

/**
 * Ending, with `started` true: the job was still going at its timeout, and may still take effect.
 */
#define TL_ABANDONED 15

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The library's version, as static text: "major.minor.patch".
 */
const char *tl_version(void);

/**
 * The name of the constant, as static text. Never NULL.
 */
const char *tl_status_name(tl_status status);

/**
 * Why this thread's last failing call failed. Never NULL; valid until its next failing call.
 */
const char *tl_last_error(void);

/**
 * The least of the online CPUs, the process's affinity and its container's quota rounded up; never 0.
 * The environment variable `TASKLANE_CPU_COUNT` overrides it. Each call asks the system again.
 */
uint32_t tl_cpu_count(void);

/**
 * Shuts down every scheduler in `TL_SHUTDOWN_CANCEL` mode, and cancels every delay, ticket, socket wait and
 * limiter wait. Loops that belong to the calling thread are pumped. Token timers stay armed, and fire
 * only once the library is in use again.
 *
 * `TL_OK`: no library thread is left, no callback will run, and the library can be used again. Handles
 * must still be released. `TL_UNFINISHED`: `tl_last_error` names what is stuck; the shutdown goes on,
 * the default pool stays closed, and the call may be repeated. `TL_WOULD_DEADLOCK`: called from a job or
 * on a library thread, with a timeout other than 0.
 */
tl_status tl_shutdown_all(uint64_t timeout);

/**
 * Uninitialised memory for a job's argument, aligned to 64 bytes, or NULL if there is none. Up to 1 KiB it
 * is recycled between threads, which makes it several times quicker than `malloc` for that use.
 */
void *tl_arg_alloc(size_t size);

/**
 * Frees memory from `tl_arg_alloc`, on any thread. `size` is the one that was asked for. NULL does nothing.
 */
void tl_arg_free(void *memory, size_t size);

/**
 * Makes a work-stealing pool, and waits for its first `on_start`. The caller owns `*out`.
 *
 * `TL_FAILED`: `on_start` failed, and neither `on_stop` nor `on_close` runs. `TL_UNSUPPORTED`: the system
 * refused the priority or the CPUs. `TL_NO_RESOURCES`: no thread could be started.
 */
tl_status tl_pool_create(const struct tl_pool_options *options, struct tl_scheduler **out);

/**
 * Makes one thread that runs every job, in order and never inline. Otherwise as `tl_pool_create`.
 */
tl_status tl_dedicated_create(const struct tl_dedicated_options *options, struct tl_scheduler **out);

/**
 * Makes a queue that runs at most `concurrency` jobs at once on its parent's threads, taking turns with
 * the parent's other work. It keeps the parent alive, and closes with it. Lanes nest up to 64 deep. The
 * caller owns `*out`. `TL_CLOSED`: the parent has been shut down.
 */
tl_status tl_lane_create(struct tl_scheduler *parent,
                         const struct tl_lane_options *options,
                         struct tl_scheduler **out);

/**
 * Makes a serial queue that one of the host's own threads pumps with `tl_loop_run`. The caller owns `*out`.
 */
tl_status tl_loop_create(const struct tl_loop_options *options, struct tl_scheduler **out);

/**
 * Makes a scheduler whose jobs the host's own executor runs. The caller owns `*out`.
 */
tl_status tl_custom_create(const struct tl_custom_options *options, struct tl_scheduler **out);

/**
 * A pool with default options, which starts its threads when it is first given work. The handle is always
 * the same, needs no release, and cannot be shut down except by `tl_shutdown_all`.
 */
struct tl_scheduler *tl_default_pool(void);

/**
 * Runs each job inside the call that submits it, or that ends the task it follows; after a timer or a
 * socket, on a library thread. More than 16 calls deep, it runs when the enclosing job has returned.
 * The handle is like that of `tl_default_pool`.
 */
struct tl_scheduler *tl_inline_scheduler(void);

/**
 * The scheduler of the job that this thread is running, or NULL. Borrowed until the job returns.
 */
struct tl_scheduler *tl_current_scheduler(void);

/**
 * Waits up to `timeout` for work, then runs what was queued by then on the calling thread, which thereby
 * becomes the loop's own. If work remains, it calls `wake` before it returns. `ran` may be NULL.
 *
 * `TL_OK`: also when nothing came. `TL_CLOSED`: the loop has closed. `TL_WOULD_DEADLOCK`: called inside
 * one of its jobs. `TL_INVALID_ARGUMENT`: another thread is running it.
 */
tl_status tl_loop_run(struct tl_scheduler *loop, uint64_t timeout, size_t *ran);

/**
 * A descriptor that is readable while work is queued; on Windows, an event `HANDLE`. It is made on first
 * use (`TL_NO_RESOURCES` if it cannot be), belongs to the loop, and lasts until the loop's last release.
 * Only poll it.
 */
tl_status tl_loop_fd(struct tl_scheduler *loop, intptr_t *fd);

/**
 * Closes the scheduler and its lanes to new work, ends their periodic and not yet due jobs as
 * `TL_CANCELLED`, and waits up to `timeout` for the rest. On a loop's own thread, outside a job, it pumps
 * the loop. The handle must still be released.
 *
 * `TL_OK`: `on_close` has returned and the threads are joined. `TL_UNFINISHED`: the shutdown goes on; the
 * call may be repeated, also with the stronger mode. `TL_WOULD_DEADLOCK`: it would wait for the caller. If
 * that is because the caller is one of its jobs, nothing has changed; a timeout of 0 works there.
 */
tl_status tl_scheduler_shutdown(struct tl_scheduler *scheduler, int32_t mode, uint64_t timeout);

/**
 * A task that succeeds after the scheduler's `on_close`. The caller owns `*out`, which does not keep the
 * scheduler open.
 */
tl_status tl_scheduler_closed(struct tl_scheduler *scheduler, struct tl_task **out);

/**
 * Whether this thread is running a job of the scheduler, or of one of its lanes.
 */
tl_bool tl_scheduler_is_current(const struct tl_scheduler *scheduler);

/**
 * Sets a pool's `min_threads` and `max_threads`, or the `concurrency` of a lane or a custom scheduler to
 * `max`. 0 is the default. Jobs that are running finish first. Other kinds give `TL_INVALID_ARGUMENT`.
 */
tl_status tl_scheduler_set_concurrency(struct tl_scheduler *scheduler, uint32_t min, uint32_t max);

/**
 * Returns the same handle, with one more reference.
 */
struct tl_scheduler *tl_scheduler_retain(struct tl_scheduler *scheduler);

/**
 * Never waits. The last release ends the scheduler's periodic jobs, and shuts it down in the background
 * once its other work and its lanes are gone.
 */
void tl_scheduler_release(struct tl_scheduler *scheduler);

/**
 * What `on_start` gave this thread, or NULL.
 */
void *tl_thread_state(void);

/**
 * For a binding's `on_start`: a name for the type of this thread's state, which the library neither copies nor
 * reads. Unlike a header's own thread-local, all of a process's modules share it.
 */
void tl_thread_state_set_type(const char *name);

/**
 * What `tl_thread_state_set_type` gave this thread, or NULL.
 */
const char *tl_thread_state_type(void);

/**
 * An optional hint that this job is about to block, so that its pool need not wait to notice. Calls
 * nest, and the job's end makes up for a missing `tl_blocking_end`. Elsewhere it does nothing.
 */
void tl_blocking_begin(void);

/**
 * Follows `tl_blocking_begin`, on the same thread.
 */
void tl_blocking_end(void);

/**
 * Says that the connection is broken: that of the nearest scheduler with `connect`, this one or above. It works
 * on any thread, does not wait, and does nothing while there is no connection. Jobs that have started are asked
 * to stop. When they have ended `disconnect` runs, and then `connect`: at once if a job has succeeded on this
 * connection, and otherwise as after a failed attempt. A queued job that one of them awaits is cancelled.
 */
tl_status tl_scheduler_disconnect(struct tl_scheduler *scheduler);

/**
 * Nothing more runs, on its lanes either, but the rest of exclusive jobs that have started. Work stays queued,
 * ticks are skipped, and none of this is a stall. `*out` succeeds when no step is running and those jobs have
 * ended, and is cancelled by a resume before then; `out` may be NULL. Pauses are counted. A scheduler's shutdown
 * or last release lifts its own, and a lane can close under a paused or offline parent. `TL_CLOSED`: it has been
 * shut down. `TL_INVALID_ARGUMENT`: it is the default pool or the inline scheduler.
 */
tl_status tl_scheduler_pause(struct tl_scheduler *scheduler,
                             struct tl_task **out);

/**
 * Undoes one pause. `TL_INVALID_ARGUMENT`: there is none.
 */
tl_status tl_scheduler_resume(struct tl_scheduler *scheduler);

/**
 * Queues `fn(arg)`, the cheapest kind of work: it has no result, flow id or options. Once accepted it runs
 * exactly once, whatever the shutdown mode. Refusals: `TL_QUEUE_FULL`, `TL_STALLED`, `TL_OFFLINE`,
 * `TL_CLOSED`.
 */
tl_status tl_post(struct tl_scheduler *scheduler, tl_fn fn, void *arg);

/**
 * A post that continues work already begun, such as a coroutine. No queue is too full and no stall
 * refuses it. It gets `TL_CLOSED` only after the scheduler's last job, deferred ones included, has ended.
 */
tl_status tl_resume(struct tl_scheduler *scheduler, tl_fn fn, void *arg);

/**
 * `tl_resume` as a step of the job that `tl_current_job` named: inside its transaction, with its priority, name
 * and flow id. Deadlock detection takes that job to be running meanwhile. If the step ends the job, the job's
 * `done` follows the step on its thread. Once the job has ended, this is `tl_resume`.
 */
tl_status tl_resume_job(struct tl_scheduler *scheduler,
                        uint64_t job,
                        tl_fn fn,
                        void *arg);

/**
 * Queues a job. If `out` is not NULL the caller owns `*out`, which is set before any callback runs. A token
 * that has already fired is no refusal: the job ends as `TL_CANCELLED`. Refusals: those of `tl_post`,
 * `TL_NO_RESOURCES`, and `TL_WOULD_DEADLOCK` for a `room_timeout` at a queue that waits for the caller.
 */
tl_status tl_submit(struct tl_scheduler *scheduler,
                    tl_job_fn fn,
                    void *arg,
                    const struct tl_job_options *options,
                    struct tl_task **out);

/**
 * Submits a job, waits for it, and returns its status or a refusal. `result` may be NULL; it is filled on
 * every path, and its message lasts until this thread's next call.
 *
 * With `arg_size` the job works on a copy, which is copied back only if the job ends before the call
 * returns; a `done` must not write to it. When `timeout` passes the call returns at once: `TL_TIMED_OUT`
 * if the job is over, `TL_UNFINISHED` if it is still going, and then its late result goes to `done`. So
 * with `timeout`, an `arg` other than NULL needs `arg_size` or `TL_JOB_ARG_OUTLIVES_CALL`. For borrowed
 * memory use `queue_timeout`. `TL_WOULD_DEADLOCK`: the job could never start, and does not.
 */
tl_status tl_call(struct tl_scheduler *scheduler,
                  tl_job_fn fn,
                  void *arg,
                  const struct tl_job_options *options,
                  struct tl_result *result);

/**
 * `tl_call` without the blocking. `*out` ends as the job does, or at `timeout` even if the job is stuck: as
 * `TL_ABANDONED`, and the job's own result then goes to `done`. Cancelling `*out` cancels the job. `arg` follows
 * `tl_call`'s rule, but is never written back: `tl_task_arg` is the job's copy if the job ended in time, and
 * otherwise NULL. `room_timeout` is invalid without `TL_JOB_MAY_BLOCK`. `out` is as for `tl_submit`.
 */
tl_status tl_call_async(struct tl_scheduler *scheduler,
                        tl_job_fn fn,
                        void *arg,
                        const struct tl_job_options *options,
                        struct tl_task **out);

/**
 * Submits a job that is queued when `task` has ended as `when` says, and then after its `delay`. It reads
 * `task` through `tl_job_awaited`. Otherwise it does not run: a failure or a cancellation passes down
 * unchanged, and an unmatched success ends it as `TL_CANCELLED`. The caller keeps its reference to `task`.
 * `out` is as for `tl_submit`.
 */
tl_status tl_task_then(struct tl_task *task,
                       int32_t when,
                       struct tl_scheduler *scheduler,
                       tl_job_fn fn,
                       void *arg,
                       const struct tl_job_options *options,
                       struct tl_task **out);

/**
 * Runs a job once each `period`, first after `delay`, and keeps to that phase. At most one tick is queued
 * or in flight; missed ones are skipped, and show as a jump in `tl_job_index`. Timeouts, steps and state
 * are for each tick. A failed tick is counted and goes to `tick_done`, or else raises
 * `TL_EVENT_UNOBSERVED_FAILURE`, and ticking goes on. On a pool, a tick of normal or low priority may be late
 * by a fiftieth of its period, up to 2 ms, to share a wake-up with others.
 *
 * The task ends as `TL_CANCELLED`, after any tick in flight, when it is cancelled or its scheduler is shut
 * down or released. Then `done` runs. The task's errors count the failed ticks, and list the first 16.
 * `out` is as for `tl_submit`.
 */
tl_status tl_every(struct tl_scheduler *scheduler,
                   uint64_t period,
                   tl_job_fn fn,
                   void *arg,
                   const struct tl_job_options *options,
                   struct tl_task **out);

/**
 * The next tick is due one new period after the last was, or now if that has passed. Ticks never overlap.
 * `TL_CLOSED`: the periodic job has ended.
 */
tl_status tl_every_set_period(struct tl_task *periodic, uint64_t period);

/**
 * One extra tick, as soon as none is queued or in flight. The phase stays. `TL_CLOSED`: the periodic job has ended.
 */
tl_status tl_every_trigger(struct tl_task *periodic);

/**
 * Whether a token, a timeout, `tl_task_cancel` or a shutdown has asked the job to stop. A job that
 * returns 0 anyway has succeeded.
 */
tl_bool tl_job_should_stop(const struct tl_job *job);

/**
 * A token that fires when `tl_job_should_stop` turns true. A callback on it is the way to break a blocked
 * call, by shutting its socket. Borrowed until the job, tick or item ends. No callback runs after that:
 * the end waits for any that is running.
 */
const struct tl_token *tl_job_token(struct tl_job *job);

/**
 * The index of a foreach's item, or the number of a periodic job's tick; otherwise 0.
 */
uint64_t tl_job_index(const struct tl_job *job);

/**
 * The job's `state_size` bytes, aligned to 16 and zeroed before its first step. NULL if there are none.
 */
void *tl_job_state(struct tl_job *job);

/**
 * `return tl_job_fail(...)` ends the job as `TL_FAILED`. `message` may be NULL; up to 64 KiB are copied.
 *
 * This and the functions below record a request in the job, which is acted on when its function returns.
 * Returning a code other than 0 wins over any request. A bad argument makes the job fail with the code
 * `TL_INVALID_ARGUMENT`.
 */
int32_t tl_job_fail(struct tl_job *job, int32_t code, const char *message);

/**
 * Ends the job as `TL_CANCELLED`, or as `TL_TIMED_OUT` if that is why it was asked to stop.
 */
int32_t tl_job_give_up(struct tl_job *job);

/**
 * For a foreach's `next`: there is no item this time, and no more will come.
 */
int32_t tl_job_end_of_items(struct tl_job *job);

/**
 * Gives up the thread. The function is called again, on its scheduler, with `tl_job_step` one higher,
 * also if the job has been asked to stop.
 */
int32_t tl_job_yield(struct tl_job *job);

/**
 * As `tl_job_yield`, after `duration`. A stop meanwhile ends the job at once, without another call.
 */
int32_t tl_job_sleep(struct tl_job *job, uint64_t duration);

/**
 * As `tl_job_sleep`, until the socket is ready for any of `events` or `timeout` has passed; 0 only looks. The
 * next step learns which from the result of `tl_job_awaited`: `TL_OK` or `TL_TIMED_OUT`. The socket is as for
 * `tl_socket_wait`.
 */
int32_t tl_job_wait_socket(struct tl_job *job, intptr_t socket, uint32_t events, uint64_t timeout);

/**
 * As `tl_job_yield`, after `task` has succeeded; any other result becomes the job's. It consumes the
 * caller's reference to `task`. The job stays until the task ends, even if it is asked to stop, since that
 * work may be writing to its memory: give the task `tl_job_token`.
 */
int32_t tl_job_await(struct tl_job *job, struct tl_task *task);

/**
 * As `tl_job_await`, but the job goes on whatever the task's result.
 */
int32_t tl_job_await_settled(struct tl_job *job, struct tl_task *task);

/**
 * As `tl_job_sleep`, until the limiter lets the job in. The permit is held until `tl_job_leave`, or until
 * the job, tick or item ends. A job that holds every permit itself fails with the code `TL_WOULD_DEADLOCK`.
 */
int32_t tl_job_enter(struct tl_job *job, struct tl_limiter *limiter);

/**
 * Returns the job's permit early. `TL_INVALID_ARGUMENT`: it holds none of this limiter's.
 */
tl_status tl_job_leave(struct tl_job *job, struct tl_limiter *limiter);

/**
 * How many times the job, tick or item has given up its thread. It stays at `UINT32_MAX`, and never wraps.
 */
uint32_t tl_job_step(const struct tl_job *job);

/**
 * The task that this step has awaited or followed, or NULL. Borrowed until the function returns.
 */
struct tl_task *tl_job_awaited(const struct tl_job *job);

/**
 * After its function returns, the job stays in flight, on no thread, and ends with this promise. The host
 * must consume `*out` whatever the function returns; a code that it returns wins over the promise's. A step
 * defers at most once, and asks for no next step as well.
 */
tl_status tl_job_defer(struct tl_job *job, struct tl_promise **out);

/**
 * For coroutines and async methods: an id, never reused, of the job that this thread is running; or 0.
 */
uint64_t tl_current_job(void);

/**
 * This thread's correlation id. A task, a continuation and a foreach's item start with the value that
 * their submitter had, and keep it across steps. A post starts with 0.
 */
uint64_t tl_flow_id(void);

/**
 * Sets this thread's correlation id; in a job, until the job ends.
 */
void tl_flow_id_set(uint64_t id);

/**
 * Waits up to `timeout`, and returns the task's own status once it has ended and its `done` has returned.
 * Otherwise `TL_UNFINISHED`, or `TL_WOULD_DEADLOCK` at once if it could never end; a timeout of 0 only looks.
 *
 * The thread runs no unrelated job meanwhile. A pool's worker that waits `TL_FOREVER` may run the awaited
 * job itself; otherwise it is replaced for as long as it waits.
 */
tl_status tl_task_wait(struct tl_task *task, uint64_t timeout);

/**
 * One of the `TL_TASK_` values, or -1 for a bad handle.
 */
int32_t tl_task_state(const struct tl_task *task);

/**
 * NULL until the task ends, which is before its `done` starts. Valid for as long as the handle is.
 */
const struct tl_result *tl_task_result(const struct tl_task *task);

/**
 * A job's `arg`, or its copy, which is valid for as long as the handle is; a foreach's `context`; a
 * ticket's reply; else NULL.
 */
void *tl_task_arg(const struct tl_task *task);

/**
 * How many items, inputs or ticks failed; 1 for any other task that failed; 0 until the task ends.
 */
uint64_t tl_task_error_count(const struct tl_task *task);

/**
 * The `i`th failure, with its `index`, or NULL. The first 1,024 are kept, for as long as the handle is.
 */
const struct tl_result *tl_task_error(const struct tl_task *task, uint64_t i);

/**
 * Does what the task's token would, and does not wait. Callbacks on the job's own token run inside this
 * call. A combination ends alone, leaving its inputs be. It has no effect on a task that has ended, nor
 * on that of a promise or of `tl_scheduler_closed`.
 */
tl_status tl_task_cancel(struct tl_task *task);

/**
 * Returns the same handle, with one more reference.
 */
struct tl_task *tl_task_retain(struct tl_task *task);

/**
 * Does not cancel the task. A failure that nobody has seen then raises `TL_EVENT_UNOBSERVED_FAILURE`.
 */
void tl_task_release(struct tl_task *task);

/**
 * Calls `fn` exactly once with the task's result: on `scheduler`, or on a library thread if that closes
 * first. `TL_CLOSED`: it already has.
 */
tl_status tl_task_on_done(struct tl_task *task, struct tl_scheduler *scheduler, tl_done_fn fn, void *arg);

/**
 * A task that ends when all of `tasks` have; with none, it has succeeded. A failure outranks a
 * cancellation: the first gives the result, and all are listed as errors. The caller keeps its references
 * and owns `*out`.
 */
tl_status tl_when_all(struct tl_task *const *tasks, size_t count, struct tl_task **out);

/**
 * A task that ends with the result and index of the first of `tasks` to end. `count` must not be 0. The
 * caller keeps its references and owns `*out`.
 */
tl_status tl_when_any(struct tl_task *const *tasks, size_t count, struct tl_task **out);

/**
 * A task that succeeds after `duration`, never earlier, or is cancelled when `token` fires. `token` may be
 * NULL. The caller owns `*out`.
 */
tl_status tl_delay(uint64_t duration, const struct tl_token *token, struct tl_task **out);

/**
 * A task that succeeds when `socket` is ready for any of `events`, or has an error or a hang-up; or is
 * cancelled when `token` fires. Reading and writing stay with the host, which should not block in them.
 * A socket can have any number of waits, and must stay open until all have ended. On Unix it can be any
 * descriptor that can be polled. The caller owns `*out`.
 */
tl_status tl_socket_wait(intptr_t socket,
                         uint32_t events,
                         const struct tl_token *token,
                         struct tl_task **out);

/**
 * Makes a task that the host ends by hand. The caller owns both handles, and must consume the promise.
 */
tl_status tl_promise_create(struct tl_promise **promise, struct tl_task **task);

/**
 * Ends the promise's task with success if `code` is 0, and otherwise as `TL_FAILED` with a copy of
 * `message`, which may be NULL. It consumes the promise, works on any thread, and runs no job or `done`
 * inside the call, unless that is on the inline scheduler.
 */
void tl_promise_complete(struct tl_promise *promise, int32_t code, const char *message);

/**
 * As `tl_promise_complete`, with `TL_CANCELLED`. A job that has deferred ends as by `tl_job_give_up`.
 */
void tl_promise_cancel(struct tl_promise *promise);

/**
 * As `tl_promise_complete`, with the `status`, `code`, `started` and `message` of `*result`, whose `message` may
 * be NULL. A status other than `TL_OK` or an ending fails the task with the code `TL_INVALID_ARGUMENT`.
 */
void tl_promise_end(struct tl_promise *promise,
                    const struct tl_result *result);

/**
 * For coroutines: tells deadlock detection that the promise cannot be consumed before `task` has ended and
 * `scheduler` has run a job. Either may be NULL, and each call replaces the last. The caller keeps all three.
 */
void tl_promise_depend(struct tl_promise *promise, struct tl_task *task, struct tl_scheduler *scheduler);

/**
 * For coroutines: calls `fn(arg)` at once, and clears what `tl_promise_depend` said. Until `fn` returns, deadlock
 * detection takes the promise to need this thread. `fn` may consume the promise; otherwise the caller keeps it.
 */
tl_status tl_promise_run(struct tl_promise *promise,
                         tl_fn fn,
                         void *arg);

/**
 * `*out` ends with the first `tl_ticket_complete`, or as `TL_TIMED_OUT`, or as `TL_CANCELLED` by `token`, which
 * may be NULL. `tl_task_arg` gives its `reply_size` bytes, zeroed at first. `timeout` must not be 0. The caller
 * owns `*out`.
 */
tl_status tl_ticket_create(size_t reply_size,
                           uint64_t timeout,
                           const struct tl_token *token,
                           tl_ticket *ticket,
                           struct tl_task **out);

/**
 * Works on any thread, and copies `size` bytes. A code other than 0, or more than `reply_size` bytes, fails the
 * task. `TL_CLOSED`: the task has already ended, and nothing was touched.
 */
tl_status tl_ticket_complete(tl_ticket ticket,
                             int32_t code,
                             const void *reply,
                             size_t size);

/**
 * Makes a token that fires when it is cancelled or any of the `count` parents is. The caller owns `*out`.
 * A released child leaves nothing behind in its parents.
 */
tl_status tl_token_create(const struct tl_token *const *parents, size_t count, struct tl_token **out);

/**
 * Fires the token. Its callbacks run once, newest first, inside the first such call.
 */
tl_status tl_token_cancel(struct tl_token *token);

/**
 * Fires the token after `delay`, in place of any earlier such request; `TL_FOREVER` only disarms. The
 * callbacks then run on a library thread whose blocking delays no other timer.
 */
tl_status tl_token_cancel_after(struct tl_token *token, uint64_t delay);

/**
 * Whether the token has fired. NULL has not.
 */
tl_bool tl_token_is_cancelled(const struct tl_token *token);

/**
 * Waits up to `timeout` for the token to fire. Returns `TL_CANCELLED` or `TL_UNFINISHED`.
 */
tl_status tl_token_wait(const struct tl_token *token, uint64_t timeout);

/**
 * Has `fn(arg)` called when the token fires; inside this call, if it already has. `*out` is set first. Each
 * registration keeps the token alive, and needs one `tl_token_unregister`, fired or not.
 */
tl_status tl_token_register(const struct tl_token *token, tl_fn fn, void *arg, struct tl_registration **out);

/**
 * Frees the registration, waiting for its callback if that is running. `TL_OK`: it never ran, and will not.
 * `TL_CANCELLED`: it ran and has returned. `TL_WOULD_DEADLOCK`: it is still running, on this thread or on
 * one that waits for this one.
 */
tl_status tl_token_unregister(struct tl_registration *registration);

/**
 * Adds a reference.
 */
void tl_token_retain(const struct tl_token *token);

/**
 * Does not fire the token. Jobs, children and registrations keep it, and its timer, alive.
 */
void tl_token_release(const struct tl_token *token);

/**
 * Makes a limiter, which admits by priority, as a queue does, and then in order of arrival. A wait
 * inside a job has that job's priority. The caller owns `*out`.
 */
tl_status tl_limiter_create(const struct tl_limiter_options *options, struct tl_limiter **out);

/**
 * Waits up to `timeout` for a permit. `token` may be NULL. Only after `TL_OK` must the caller leave;
 * `TL_TIMED_OUT` and `TL_CANCELLED` have taken nothing. `TL_WOULD_DEADLOCK`: the calling job holds every permit.
 */
tl_status tl_limiter_enter(struct tl_limiter *limiter,
                           const struct tl_token *token,
                           uint64_t timeout);

/**
 * A task that succeeds when a permit has been taken, after which the host must leave. If it is cancelled
 * it has taken nothing. `token` may be NULL. The caller owns `*out`.
 */
tl_status tl_limiter_enter_async(struct tl_limiter *limiter,
                                 const struct tl_token *token,
                                 struct tl_task **out);

/**
 * Returns a permit from either function above, on any thread. `TL_INVALID_ARGUMENT`: none is out.
 */
tl_status tl_limiter_leave(struct tl_limiter *limiter);

/**
 * Changes both limits; 0 is none. Permits that are out stay valid.
 */
tl_status tl_limiter_set(struct tl_limiter *limiter, uint32_t concurrency, double rate);

/**
 * Returns the same handle, with one more reference.
 */
struct tl_limiter *tl_limiter_retain(struct tl_limiter *limiter);

/**
 * Jobs that wait for it or hold a permit keep it alive. After them, the last release ends its other
 * waiters as `TL_CANCELLED`.
 */
void tl_limiter_release(struct tl_limiter *limiter);

/**
 * Runs `body` for each item, with at most `window` in flight and no place idle behind a slow one. An item
 * that awaits or defers is in flight, and holds no thread. Memory follows the window, however long the
 * source. `out` and the refusals are as for `tl_submit`.
 *
 * On the first failure, or the token, no more items are taken, those in flight are asked to stop, and the
 * task ends after they all have. Its result is the first failure, which outranks a cancellation, and
 * `tl_task_error` lists them. An item that times out, or gives up unasked, has failed: the list has its
 * own status, and the result is `TL_FAILED` with that status as the code.
 */
tl_status tl_foreach(struct tl_scheduler *scheduler,
                     const struct tl_foreach_options *options,
                     struct tl_task **out);

/**
 * Fills as much of `*stats` as its `size` covers. It stops no thread, so the figures are of slightly
 * different moments.
 */
tl_status tl_scheduler_stats(const struct tl_scheduler *scheduler, struct tl_stats *stats);

/**
 * Sets the one handler, or with NULL removes it. It is called on a library thread, one event at a time,
 * under no lock. Each kind may come in a burst of 512 and then 50 times a second; a later message says how
 * many were dropped. This call waits for the old handler to return, unless it is made from there.
 * `TL_WOULD_DEADLOCK`: the handler has been replaced, but the old one is waiting for the caller.
 */
tl_status tl_set_event_handler(void (*handler)(void *context, const struct tl_event *event), void *context);

/**
 * For a hardware or systemd watchdog. `TL_STALLED` if one job has held a dedicated thread or a lane, a pool has
 * been starved, or timers have been overdue, for `stuck_for`; `tl_last_error` names which. Being offline,
 * connecting or paused never counts. It waits for no job.
 */
tl_status tl_check_health(uint64_t stuck_for);

/**
 * Writes what every scheduler, thread, limiter and timer is doing, in one of the `TL_FORMAT_` formats. It
 * waits for no job and stops no thread, so the figures are of slightly different moments. Each list has a
 * limit, and says how many it left out. Not for a signal handler.
 */
tl_status tl_dump(int32_t format, tl_write_fn write, void *context);

/**
 * Starts to record every submission and run, in a ring of at most `max_bytes` that keeps the latest: from
 * 4096 bytes to 1 GiB, or 0 for 4 MiB. TL_INVALID_ARGUMENT if a trace is running.
 */
tl_status tl_trace_start(size_t max_bytes);

/**
 * Ends the trace, writes it in Chrome's JSON format, and frees it. A NULL `write` discards it.
 * TL_INVALID_ARGUMENT if no trace is running; TL_NO_RESOURCES, with nothing written, if there is no
 * memory to sort it in.
 */
tl_status tl_trace_stop(tl_write_fn write, void *context);

/**
 * Nanoseconds on the monotonic clock that all timeouts use.
 */
uint64_t tl_now(void);

/**
 * Nanoseconds since 1970 in UTC, on the clock that `TL_EVERY_ALIGNED` uses. Each simulation begins at
 * midnight on 1 January 2030.
 */
int64_t tl_utc_now(void);

/**
 * Blocks this thread for `duration`, on the library's clock. A pool's worker is replaced meanwhile.
 */
tl_status tl_sleep(uint64_t duration);

/**
 * For a host's own tests. While on, `tl_now`, UTC and every delay, timeout, tick, rate, gap, back-off and
 * stall are simulated. The clock moves only when the thread that turned it on waits inside the library and no
 * library thread can run; then it jumps to the next deadline. So that thread's `tl_sleep` returns when all
 * that was due by then has run, and a mock SDK takes time with `tl_sleep`, or hangs with `tl_token_wait`.
 * Unpumped loops, sockets and other host threads do not hold the clock. Nothing is late, what is random
 * repeats, and `tl_now` never goes back.
 *
 * After 10 real seconds with no progress, that thread's wait gives `TL_WOULD_DEADLOCK` and names what is
 * running; so does a wait with no timeout after 60 real seconds. As `tl_shutdown_all` does, a change ends
 * the library's idle threads and cancels every socket wait and limiter wait. `TL_INVALID_ARGUMENT`: a scheduler
 * that the host made is open, the default pool has work, a timer is armed, or the caller is a job or a callback.
 */
tl_status tl_clock_simulate(tl_bool on);

/**
 * Optional. Replaces every setting; NULL restores the defaults, by the system's limits as they are now.
 *
 * `TL_INVALID_ARGUMENT`: a library thread is running. Call it first, or after `tl_shutdown_all`.
 * `TL_UNSUPPORTED`: the system refused the priority or the CPUs. After an error, nothing has changed.
 */
tl_status tl_configure(const struct tl_config *config);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TASKLANE_H */
