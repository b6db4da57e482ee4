/* What goes on behind a job that does not return: closing lanes, the rest of a batch, timers and sockets. */
#include "timeline.h"

static tl_scheduler *scheduler;
static latch runs, stuck, unstuck;
static intptr_t ends[2];

JOB_FN(get_stuck) {
    bump(&stuck);
    CHECK(reaches(&unstuck, 1, HOUR));
    return 0;
}

/* ---- Lanes -------------------------------------------------------------------------------- */

CASE_FOR(EVERY_KIND, empty_lane_closes_at_once) {
    scheduler = subject();
    struct probe *holder = hold(scheduler);
    OK(tl_scheduler_shutdown(new_lane(scheduler, NULL), TL_SHUTDOWN_DRAIN, PATIENCE));
    tl_scheduler *released = NULL;
    OK(tl_lane_create(scheduler, NULL, &released));
    tl_task *gone = closed(released);
    tl_scheduler_release(released);
    ENDS(gone, TL_OK);
    let_go(holder);
}

CASE_FOR(EVERY_KIND, so_does_one_whose_jobs_were_cancelled_and_its_parent_keeps_nothing_of_it) {
    scheduler = subject();
    struct probe *holder = hold(scheduler);
    for (int round = 0; round < 20; round++) {
        tl_scheduler *outer = new_lane(scheduler, NULL);
        tl_task *job = submit(round % 2 ? outer : new_lane(outer, NULL), never_job, NULL, NULL);
        bool drains = round % 4 < 2;
        if (drains) OK(tl_task_cancel(job));
        OK(tl_scheduler_shutdown(outer, drains ? TL_SHUTDOWN_DRAIN : TL_SHUTDOWN_CANCEL, PATIENCE));
        ENDS(job, TL_CANCELLED);
    }
    CHECK_EQ(stats_of(scheduler).queued, 0);
    let_go(holder);
}

/* ---- Batches ------------------------------------------------------------------------------ */

enum { BATCH = 2000 };

/* Enough quick calls come before the stuck one that the library may be taking them in batches. */
JOB_FN(stick_halfway) {
    static atomic_long calls;
    return ++calls == BATCH / 2 ? get_stuck(arg, job) : count_job(&runs, job);
}

POST_FN(post_that_sticks_halfway) { stick_halfway(arg, NULL); }
ITEM_FN(item_that_sticks_halfway) { return stick_halfway(item, job); }

static void post_a_batch(void) {
    for (int i = 0; i < BATCH; i++) OK(tl_post(scheduler, post_that_sticks_halfway, NULL));
}

static void check_the_rest_runs(void) {
    AWAIT(&runs, BATCH - 1);
    bump(&unstuck);
}

CASE(raising_a_lanes_concurrency_frees_the_posts_behind_a_stuck_one) {
    scheduler = new_lane(tl_default_pool(), NULL);
    struct probe *holder = hold(scheduler);
    post_a_batch();
    let_go(holder);
    AWAIT(&stuck, 1);
    OK(tl_scheduler_set_concurrency(scheduler, 0, 4));
    check_the_rest_runs();
}

static void check_two_threads_strand_nothing(void) {
    struct probe *holders[] = {hold(scheduler), hold(scheduler)};
    post_a_batch();
    let_go(holders[0]);
    AWAIT(&stuck, 1);
    let_go(holders[1]);
    check_the_rest_runs();
}

CASE(wide_lane_strands_no_post) {
    scheduler = NEW_LANE(tl_default_pool(), .concurrency = 2);
    check_two_threads_strand_nothing();
}

CASE(pool_strands_no_post) {
    scheduler = fixed_pool(2);
    check_two_threads_strand_nothing();
}

CASE(foreach_strands_no_index) {
    foreach_on(fixed_pool(2), FOREACH(.count = BATCH, .body = item_that_sticks_halfway));
    check_the_rest_runs();
}

CASE_FOR(EVERY_KIND, jobs_behind_a_stuck_one_can_all_be_cancelled) {
    static latch dones;
    scheduler = subject();
    tl_token *token = new_token();
    struct probe *holder = hold(scheduler);
    for (int i = 0; i < BATCH; i++)
        OK(tl_submit(scheduler, stick_halfway, &dones, JOB(.token = token, .done = count_done), NULL));
    let_go(holder);
    AWAIT(&stuck, 1);
    CHECK_EQ(stats_of(scheduler).queued, BATCH / 2);
    OK(tl_token_cancel(token));
    AWAIT(&dones, BATCH - 1);
    bump(&unstuck);
}

/* ---- Timers and sockets ------------------------------------------------------------------- */

JOB_FN(sleep_then_get_stuck) { return tl_job_step(job) ? get_stuck(arg, job) : tl_job_sleep(job, TL_MS(5)); }

JOB_FN(read_then_get_stuck) {
    return tl_job_step(job) ? get_stuck(arg, job)
                            : tl_job_wait_socket(job, *(intptr_t *)arg, TL_READABLE, TL_FOREVER);
}

JOB_FN(sleep_for_ever) {
    bump(arg);
    return tl_job_sleep(job, TL_MS(1));
}

JOB_FN(echo) {
    char byte;
    if (tl_job_step(job) > 0) CHECK(os_receive(ends[0], &byte, 1) == 1 && os_send(ends[0], &byte, 1) == 1);
    bump(arg);
    return tl_job_wait_socket(job, ends[0], TL_READABLE, TL_FOREVER);
}

/* The worker that woke for a timer or a socket is the one that gets stuck, so another must take both over. */
static void check_the_others_go_on(uint32_t min_threads) {
    static latch ticks, sleeps, echoes;
    static intptr_t other_ends[3][2];
    scheduler = NEW_POOL(.min_threads = min_threads);
    os_connect(ends);
    every(new_lane(scheduler, NULL), TL_MS(2), count_job, &ticks, NULL);
    submit(scheduler, sleep_for_ever, &sleeps, NULL);
    submit(scheduler, echo, &echoes, NULL);
    for (int round = 0; round < 9; round++) {
        char byte;
        intptr_t *pair = other_ends[round / 3];
        if (round % 3 == 0) every(scheduler, HOUR, get_stuck, NULL, JOB(.delay = TL_MS(5)));
        if (round % 3 == 1) submit(new_lane(scheduler, NULL), sleep_then_get_stuck, NULL, NULL);
        if (round % 3 == 2) {
            os_connect(pair);
            tl_task *reader = submit(scheduler, read_then_get_stuck, &pair[0], NULL);
            EVENTUALLY(tl_task_state(reader) == TL_TASK_WAITING);
            CHECK_EQ(os_send(pair[1], "x", 1), 1);
        }
        AWAIT(&stuck, round + 1);
        AWAIT(&ticks, ticks + 2);
        AWAIT(&sleeps, sleeps + 2);
        CHECK_EQ(os_send(ends[1], "x", 1), 1);
        AWAIT(&echoes, round + 2);
        CHECK_EQ(os_receive(ends[1], &byte, 1), 1);
    }
    bump(&unstuck);
}

CASE(timers_and_sockets_go_on_behind_a_pools_only_worker) { check_the_others_go_on(1); }
CASE(timers_and_sockets_go_on_when_other_workers_are_idle) { check_the_others_go_on(12); }

static tl_task *own_delay, *own_socket_wait;

JOB_FN(start_waits_and_get_stuck) {
    own_delay = delay(TL_MS(5), NULL);
    OK(tl_socket_wait(ends[0], TL_READABLE, NULL, &own_socket_wait));
    return get_stuck(arg, job);
}

CASE_FOR(EVERY_KIND, delay_and_socket_wait_that_the_stuck_job_made_still_end) {
    os_connect(ends);
    submit(subject(), start_waits_and_get_stuck, NULL, JOB(.delay = TL_MS(1)));
    AWAIT(&stuck, 1);
    ENDS(own_delay, TL_OK);
    CHECK_EQ(os_send(ends[1], "x", 1), 1);
    ENDS(keep(own_socket_wait), TL_OK);
    bump(&unstuck);
}

/* After waits that have ended at once, the next is not put in the poller when it is made. */
JOB_FN(wait_quickly_then_leave_a_stuck_job) {
    enum { QUICK_WAITS = 50 };
    if (tl_job_step(job) < QUICK_WAITS) return tl_job_wait_socket(job, ends[0], TL_WRITABLE, TL_FOREVER);
    if (tl_job_step(job) > QUICK_WAITS) return 0;
    OK(tl_submit(scheduler, get_stuck, NULL, NULL, NULL));
    return tl_job_wait_socket(job, ends[0], TL_READABLE, TL_FOREVER);
}

CASE(wait_for_a_socket_that_was_quick_ends_behind_a_stuck_worker) {
    os_connect(ends);
    scheduler = fixed_pool(1);
    tl_task *task = submit(scheduler, wait_quickly_then_leave_a_stuck_job, NULL, NULL);
    AWAIT(&stuck, 1);
    CHECK_EQ(tl_task_state(task), TL_TASK_WAITING);
    CHECK_EQ(os_send(ends[1], "x", 1), 1);
    EVENTUALLY(tl_task_state(task) != TL_TASK_WAITING);
    bump(&unstuck);
    ENDS(task, TL_OK);
}

CASE_FOR(EVERY_KIND, socket_that_the_stuck_thread_waits_for_still_serves_another_scheduler) {
    static latch echoes;
    os_connect(ends);
    scheduler = subject();
    tl_task *behind = submit(scheduler, read_then_get_stuck, &ends[0], NULL);
    EVENTUALLY(tl_task_state(behind) == TL_TASK_WAITING);
    struct probe *holder = hold(scheduler);
    submit(new_dedicated(NULL), echo, &echoes, NULL);
    CHECK_EQ(os_send(ends[1], "x", 1), 1);
    AWAIT(&echoes, 2);
    bump(&unstuck);
    let_go(holder);
}

CASE_FOR(EVERY_KIND, timeouts_end_work_that_was_not_yet_due) {
    scheduler = subject();
    struct probe *holder = hold(scheduler);
    ENDS(submit(scheduler, never_job, NULL, JOB(.delay = TL_MS(1), .timeout = TL_MS(5))), TL_TIMED_OUT);
    ENDS(submit(scheduler, never_job, NULL, JOB(.delay = HOUR, .queue_timeout = TL_MS(5))), TL_TIMED_OUT);
    uint64_t before = stats_of(scheduler).cancelled;
    tl_task *poll =
        every(scheduler, TL_MS(4), never_job, NULL, JOB(.delay = TL_MS(1), .queue_timeout = TL_MS(1)));
    EVENTUALLY(stats_of(scheduler).cancelled >= before + 3);
    OK(tl_task_cancel(poll));
    ENDS(poll, TL_CANCELLED);
    let_go(holder);
}

JOB_FN(sleep_an_hour) { return tl_job_sleep(job, HOUR); }

CASE_FOR(EVERY_KIND, timeouts_end_jobs_that_sleep_or_wait_for_a_socket) {
    os_connect(ends);
    scheduler = timeline_device();
    tl_task *sleeper = submit(scheduler, sleep_an_hour, NULL, JOB(.timeout = TL_SECONDS(1)));
    tl_task *reader = submit(scheduler, read_then_get_stuck, &ends[0], JOB(.timeout = TL_SECONDS(2)));
    settle();
    tl_token *release = hang(scheduler);
    ENDS(sleeper, TL_TIMED_OUT);
    CHECK_EQ(elapsed(), TL_SECONDS(1));
    ENDS(reader, TL_TIMED_OUT);
    CHECK_EQ(elapsed(), TL_SECONDS(2));
    OK(tl_token_cancel(release));
}

CASE_FOR(EVERY_KIND, a_drain_keeps_a_step_that_is_queued) {
    scheduler = timeline_device();
    SEND(scheduler, "steps", .sleeps = 5);
    SEND(scheduler, "busy", .holds = 20);
    run_until(10);
    begin_shutdown(scheduler, TL_SHUTDOWN_DRAIN);
    run_until(20);
    ENDINGS("steps:OK@20 busy:OK@20");
}

static tl_token *own_token;

JOB_FN(share_the_token_and_nap) {
    if (tl_job_step(job) > 0) return tl_job_give_up(job);
    OK(tl_token_create((const tl_token *[]){tl_job_token(job)}, 1, &own_token));
    return tl_job_sleep(job, TL_MS(5));
}

CASE_FOR(DEVICES, a_disconnect_stops_a_step_that_is_queued) {
    static struct link link;
    scheduler = timeline_device(LINKED(&link));
    submit(scheduler, share_the_token_and_nap, NULL, NULL);
    SEND(scheduler, "busy", .holds = 20);
    run_until(10);
    OK(tl_scheduler_disconnect(scheduler));
    GIVES(tl_token_wait(own_token, TL_MS(1)), TL_CANCELLED);
    tl_token_release(own_token);
    run_until(20);
}
