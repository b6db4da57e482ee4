/* A gateway under strain: endless failures, a limit on threads, a frozen process and huge backlogs. */
#include "process.h"
#include "timeline.h"

#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>

static latch runs, gate;

/* ---- Memory ------------------------------------------------------------------------------- */

JOB_FN(fail_to_poll) {
    bump(&runs);
    return tl_job_fail(job, 110, "read: Connection timed out");
}

CASE_FOR(NATIVE, polls_that_fail_for_ever_stop_growing) {
    enum { POLLS = 300, EARLY_TICKS = 50, TICKS = 500 };
    start_timeline();
    tl_scheduler *line = new_dedicated(NULL);
    for (int i = 0; i < POLLS; i++) every(line, TL_SECONDS(1), fail_to_poll, NULL, NULL);
    pass_time(TL_SECONDS(EARLY_TICKS) - 1);
    long before = resident_bytes();
    pass_time(TL_SECONDS(TICKS - EARLY_TICKS));
    CHECK_EQ(runs, POLLS * TICKS);
    CHECK_AT_MOST(resident_bytes() - before, 2 * MIB);
}

CASE_FOR(NATIVE, lanes_that_come_and_go_behind_a_stuck_parent_leave_nothing) {
    tl_scheduler *parent = new_dedicated(NULL);
    struct probe *holder = hold(parent);
    long before = resident_bytes();
    for (int i = 0; i < 30000; i++) {
        tl_scheduler *lane = NULL;
        OK(tl_lane_create(parent, NULL, &lane));
        OK(tl_submit(lane, never_job, NULL, NULL, NULL));
        OK(tl_scheduler_shutdown(lane, TL_SHUTDOWN_CANCEL, PATIENCE));
        tl_scheduler_release(lane);
    }
    CHECK_AT_MOST(resident_bytes() - before, 4 * MIB);
    let_go(holder);
}

/* ---- A limit on threads below max_threads ------------------------------------------------- */

enum { THREAD_LIMIT = 12, JOBS = 3 * THREAD_LIMIT };

static void *do_nothing(void *arg) { return arg; }

static void limit_threads(void) {
    pthread_t thread;
    drop_privileges();
    CHECK(setrlimit(RLIMIT_NPROC, &(struct rlimit){THREAD_LIMIT, THREAD_LIMIT}) == 0);
    if (pthread_create(&thread, NULL, do_nothing, NULL) != 0) skip("this user has too many threads already");
    CHECK(pthread_join(thread, NULL) == 0);
}

/* Returns once the pool has raised starvation. */
static tl_scheduler *starve_a_pool(tl_fn block) {
    limit_threads();
    struct seen_event *starvation = &watch_events("limited")[TL_EVENT_STARVATION];
    tl_scheduler *pool = NEW_POOL(.name = "limited", .min_threads = 1), *lane = new_lane(pool, NULL);
    for (int i = 0; i < JOBS; i++) OK(tl_post(pool, block, lane));
    EVENTUALLY(starvation->count > 0 || stats_of(pool).threads > THREAD_LIMIT);
    if (starvation->count == 0) skip("the limit on threads does not bind this user");
    STAYS(&starvation->count, 1);
    return pool;
}

POST_FN(block_at_the_gate) {
    CHECK(reaches(&gate, 1, HOUR));
    bump(&runs);
}

CASE_FOR(NATIVE, thread_limit_raises_starvation_and_timeouts_still_end_queued_jobs) {
    static struct probe queued;
    START(starve_a_pool(block_at_the_gate), &queued, .timeout = TL_MS(1));
    NEVER_RAN(&queued, TL_TIMED_OUT);
    bump(&gate);
    AWAIT(&runs, JOBS);
}

POST_FN(call_the_lane) {
    CHECK(reaches(&gate, 1, HOUR));
    tl_status status = tl_call(arg, succeed, NULL, NULL, NULL);
    CHECK(status == TL_OK || status == TL_WOULD_DEADLOCK);
    bump(&runs);
}

CASE_FOR(NATIVE, waits_that_a_pool_at_the_thread_limit_can_never_serve_do_not_hang) {
    starve_a_pool(call_the_lane);
    bump(&gate);
    AWAIT(&runs, JOBS);
}

/* ---- A frozen process --------------------------------------------------------------------- */

#define STALL_AFTER TL_MS(900)
#define FREEZE TL_SECONDS(1)

static void freeze_in_the_middle_of_a_job(void) {
    tl_scheduler *device = subject(.stall_after = STALL_AFTER, .on_stall = TL_STALL_FAIL_FAST);
    uint64_t began = os_now();
    struct probe *holder = hold(device);
    tl_task *queued = submit(device, succeed, NULL, NULL);
    os_sleep(STALL_AFTER / 2);
    CHECK(raise(SIGSTOP) == 0);
    os_sleep(STALL_AFTER / 6);
    bool stalled = stats_of(device).stalls > 0 || tl_task_state(queued) != TL_TASK_QUEUED;
    /* On a loaded machine the job may really have lasted that long. */
    if (os_now() - began - FREEZE < STALL_AFTER) CHECK(!stalled);
    ENDS(queued, TL_CANCELLED); /* the watchdog still works */
    let_go(holder);
}

CASE_FOR(NATIVE | DEDICATED | LANE, time_for_which_the_process_was_frozen_is_no_stall) {
    int child = start_child(freeze_in_the_middle_of_a_job), wait_status = 0;
    CHECK(waitpid(child, &wait_status, WUNTRACED) == child && WIFSTOPPED(wait_status));
    os_sleep(FREEZE);
    CHECK(kill(child, SIGCONT) == 0);
    join_child(child);
}

/* ---- Huge backlogs ------------------------------------------------------------------------ */

/* These compare one thread's CPU time with another stretch of CPU time, which load does not change. */
enum { BACKLOG = 200000 };

static uint64_t read_clock(clockid_t clock) {
    struct timespec time;
    CHECK(clock_gettime(clock, &time) == 0);
    return TL_SECONDS(time.tv_sec) + (uint64_t)time.tv_nsec;
}

static uint64_t own_cpu_time(void) { return read_clock(CLOCK_THREAD_CPUTIME_ID); }

static void check_caller_does_not_end_the_backlog(tl_status (*shut_down)(tl_scheduler *)) {
    tl_scheduler *device = subject();
    struct probe *holder = hold(device);
    uint64_t began = own_cpu_time();
    for (int i = 0; i < BACKLOG; i++) OK(tl_submit(device, never_job, &runs, JOB(.done = count_done), NULL));
    uint64_t submitted = own_cpu_time();
    GIVES(shut_down(device), TL_UNFINISHED);
    CHECK_AT_MOST(own_cpu_time() - submitted, (submitted - began) / 4);
    AWAIT(&runs, BACKLOG);
    let_go(holder);
}

static tl_status shut_down_one(tl_scheduler *device) {
    return tl_scheduler_shutdown(device, TL_SHUTDOWN_CANCEL, TL_US(100));
}
static tl_status shut_down_all(tl_scheduler *device UNUSED) { return tl_shutdown_all(TL_US(100)); }

CASE_FOR(NATIVE | POOL | DEDICATED | LANE, shutdown_keeps_its_timeout_however_much_is_queued) {
    check_caller_does_not_end_the_backlog(shut_down_one);
}

CASE_FOR(NATIVE | DEDICATED, so_does_shutdown_all) { check_caller_does_not_end_the_backlog(shut_down_all); }

static clockid_t searcher_clock;

/* Each wait has the library search the whole graph for a deadlock. */
JOB_FN(wait_again_and_again) {
    CHECK(pthread_getcpuclockid(pthread_self(), &searcher_clock) == 0);
    while (!gate) {
        bump(&runs);
        GIVES(tl_task_wait(arg, TL_MS(2)), TL_UNFINISHED);
    }
    return 0;
}

/* The most CPU time that the searcher used during any one call of 1 ms, over two of its waits. */
static uint64_t longest_hold_up(tl_scheduler *stuck) {
    uint64_t longest = 0;
    for (long until = runs + 2; runs < until;) {
        uint64_t before = read_clock(searcher_clock);
        GIVES(tl_call(stuck, never_job, NULL, JOB(.timeout = TL_MS(1)), NULL), TL_TIMED_OUT);
        uint64_t used = read_clock(searcher_clock) - before;
        if (used > longest) longest = used;
    }
    return longest;
}

CASE_FOR(NATIVE, search_for_a_deadlock_holds_up_no_other_threads_timeout) {
    static tl_task *followers[BACKLOG];
    tl_promise *promise = NULL;
    tl_task *first = promised(&promise), *all = NULL;
    tl_scheduler *stuck = new_dedicated(NULL);
    struct probe *holder = hold(stuck);
    uint64_t began = own_cpu_time();
    for (int i = 0; i < BACKLOG; i++)
        OK(tl_task_then(first, TL_AFTER_SUCCESS, tl_default_pool(), never_job, NULL, NULL, &followers[i]));
    uint64_t to_build = own_cpu_time() - began;
    OK(tl_when_all(followers, BACKLOG, &all));
    tl_task *searcher = submit(new_dedicated(NULL), wait_again_and_again, keep(all), NULL);
    AWAIT(&runs, 1);
    /* The caller may also lose its CPU for a while, so the best try counts. */
    EVENTUALLY(longest_hold_up(stuck) < to_build / 4);
    bump(&gate);
    ENDS(searcher, TL_OK);
    tl_promise_cancel(promise);
    for (int i = 0; i < BACKLOG; i++) tl_task_release(followers[i]);
    let_go(holder);
}
