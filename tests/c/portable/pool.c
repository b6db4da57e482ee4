/* The pool: stealing, growth, retirement, nested waits and long-running jobs. */
#include "timeline.h"

static tl_scheduler *pool;
static latch started, gate, runs;
static struct gauge running;

POST_FN(block_at_the_gate) {
    gauge_enter(&running);
    if (arg) tl_blocking_begin();
    bump(&started);
    AWAIT(&gate, 1);
    if (arg) tl_blocking_end();
    gauge_leave(&running);
    bump(&runs);
}

static void post_blockers(long count, bool hinted) {
    for (long i = 0; i < count; i++) OK(tl_post(pool, block_at_the_gate, AS_ARG(hinted)));
}

static void open_the_gate(long count) {
    bump(&gate);
    AWAIT(&runs, count);
}

CASE(defaults) {
    CHECK_EQ(stats_of(new_pool(NULL)).max_concurrency, tl_cpu_count() > 256 ? tl_cpu_count() : 256);
    CHECK_EQ(stats_of(NEW_POOL(.min_threads = 300)).max_concurrency, 300);
    CHECK(tl_default_pool() == tl_default_pool());
}

CASE(jobs_from_outside_start_in_order_on_one_worker) {
    pool = fixed_pool(1);
    struct probe *holder = hold(pool);
    for (long i = 0; i < 1000; i++) OK(tl_post(pool, note_post, AS_ARG(i)));
    let_go(holder);
    AWAIT(&noted, 1000);
    for (long i = 0; i < 1000; i++) CHECK_EQ(note_at(i), i);
}

POST_FN(spawn_tree) {
    for (int i = 0; AS_NUMBER(arg) > 1 && i < 2; i++)
        OK(tl_post(pool, spawn_tree, AS_ARG((AS_NUMBER(arg) + i) / 2)));
    if (AS_NUMBER(arg) == 1) bump(&runs);
}

CASE(every_job_of_a_tree_runs_once) {
    pool = fixed_pool(4);
    OK(tl_post(pool, spawn_tree, AS_ARG(scaled(1000000))));
    OK(tl_scheduler_shutdown(pool, TL_SHUTDOWN_DRAIN, PATIENCE));
    CHECK_EQ(runs, scaled(1000000));
}

JOB_FN(post_and_block_until_it_has_run) {
    long target = runs + 1;
    OK(tl_post(pool, count_post, &runs));
    EVENTUALLY(runs == target);
    return 0;
}

CASE(job_posted_by_a_blocked_worker_is_stolen) {
    pool = fixed_pool(2);
    REPEAT(round, 300) OK(tl_call(pool, post_and_block_until_it_has_run, NULL, NULL, NULL));
    CHECK_AT_LEAST(stats_of(pool).stolen, 1);
}

POST_FN(meet_three_others) { AWAIT(&started, (bump(&started) + 3) / 4 * 4); }

CASE(burst_wakes_enough_workers) {
    pool = fixed_pool(4);
    REPEAT(round, 5000) {
        for (int i = 0; i < 4; i++) OK(tl_post(pool, meet_three_others, NULL));
        AWAIT(&started, 4 * (round + 1));
        spin(random_below(UINT64_C(64) << random_below(12)));
    }
}

static void check_blocked_workers_are_replaced(bool hinted) {
    long count = scaled(200);
    pool = tl_default_pool();
    post_blockers(count, hinted);
    AWAIT(&started, count);
    CHECK_AT_LEAST(stats_of(pool).busy_threads, count);
    open_the_gate(count);
}

CASE(blocked_workers_are_replaced_with_no_hint) { check_blocked_workers_are_replaced(false); }
CASE(blocked_workers_are_replaced_with_a_hint) { check_blocked_workers_are_replaced(true); }

JOB_FN(nest_and_unbalance_hints) {
    tl_blocking_end();
    tl_blocking_begin();
    tl_blocking_begin();
    tl_blocking_end();
    return 0;
}

CASE(unbalanced_hints_do_no_harm) {
    nest_and_unbalance_hints(NULL, NULL);
    pool = NEW_POOL(.min_threads = 1, .max_threads = 3);
    for (int i = 0; i < 100; i++) OK(tl_call(pool, nest_and_unbalance_hints, NULL, NULL, NULL));
    OK(tl_call(new_dedicated(NULL), nest_and_unbalance_hints, NULL, NULL, NULL));
    post_blockers(4, true);
    AWAIT(&started, 3);
    STAYS(&started, 3);
    open_the_gate(4);
}

CASE(growth_stops_at_max_threads_with_one_starvation_event) {
    struct seen_event *events = watch_events("small");
    pool = NEW_POOL(.name = "small", .min_threads = 1, .max_threads = 5);
    post_blockers(20, false);
    AWAIT(&started, 5);
    AWAIT(&events[TL_EVENT_STARVATION].count, 1);
    AWAIT(&events[TL_EVENT_THREAD_ADDED].count, 1);
    CHECK(!reaches(&events[TL_EVENT_STARVATION].count, 2, TL_MS(300)));
    CHECK_EQ(stats_of(pool).threads, 5);
    open_the_gate(20);
    CHECK_EQ(running.peak, 5);
}

CASE(blocked_pool_with_no_work_waiting_neither_grows_nor_starves) {
    struct seen_event *events = watch_events("small");
    pool = NEW_POOL(.name = "small", .min_threads = 2, .max_threads = 8);
    struct probe *holders[] = {hold(pool), hold(pool)};
    uint32_t threads = stats_of(pool).threads;
    CHECK(!reaches(&events[TL_EVENT_STARVATION].count, 1, TL_MS(100)));
    CHECK_AT_MOST(stats_of(pool).threads, threads + 1);
    for (int i = 0; i < 2; i++) let_go(holders[i]);
}

static void grow_to(int threads) {
    for (int i = 0; i < threads; i++) submit(pool, take_ms, AS_ARG(1), NULL);
    pass_time(TL_MS(1));
    CHECK_AT_LEAST(stats_of(pool).threads, threads);
}

CASE(surplus_threads_retire_down_to_min_threads) {
    struct seen_event *events = watch_events("elastic");
    start_timeline();
    pool = NEW_POOL(.name = "elastic", .min_threads = 2, .idle_timeout = HOUR);
    for (int round = 0; round < 3; round++) {
        grow_to(12);
        pass_time(DAY);
        CHECK_EQ(stats_of(pool).threads, 2);
    }
    CHECK_AT_LEAST(events[TL_EVENT_THREAD_RETIRED].count, 3 * 10);
}

CASE(surplus_threads_retire_under_a_trickle_of_work) {
    pool = NEW_POOL(.min_threads = 1, .idle_timeout = TL_MS(100));
    post_blockers(12, false);
    AWAIT(&started, 12);
    open_the_gate(12);
    EVENTUALLY((flush(pool), stats_of(pool).threads <= 3));
}

CASE(surplus_threads_stay_until_idle_timeout) {
    start_timeline();
    pool = NEW_POOL(.min_threads = 1, .idle_timeout = HOUR);
    grow_to(6);
    pass_time(HOUR - TL_SECONDS(1));
    CHECK_AT_LEAST(stats_of(pool).threads, 6);
}

CASE(retirement_racing_new_work_loses_nothing) {
    pool = NEW_POOL(.min_threads = 1, .max_threads = 2, .idle_timeout = TL_US(200));
    REPEAT(round, 300) {
        OK(tl_call(pool, post_and_block_until_it_has_run, NULL, NULL, NULL));
        spin(random_below(TL_US(1500)));
    }
}

POST_FN(compute) {
    spin(TL_US(AS_NUMBER(arg)));
    bump(&runs);
}

static void compete_for_the_cpu(int index UNUSED) {
    while (runs < 2012) spin(TL_US(100));
}

CASE_FOR(NATIVE, cpu_bound_work_does_not_grow_the_pool_on_a_loaded_machine) {
    pool = NEW_POOL(.min_threads = 2);
    for (int i = 0; i < 12; i++) OK(tl_post(pool, compute, AS_ARG(100000)));
    for (int i = 0; i < 2000; i++) OK(tl_post(pool, compute, AS_ARG(50)));
    together(4, compete_for_the_cpu);
    CHECK_EQ(stats_of(pool).threads, 2);
}

static struct os_monitor *mutex;

POST_FN(work_under_one_mutex) {
    gauge_enter(&running);
    bump(&started);
    AWAIT(&gate, 1);
    os_lock(mutex);
    os_sleep(TL_MS(4)); /* long enough that a late wake-up does not look like a hang */
    os_unlock(mutex);
    gauge_leave(&running);
    bump(&runs);
    if (gate == 1) OK(tl_post(pool, work_under_one_mutex, NULL));
}

CASE_FOR(NATIVE, threads_that_add_no_throughput_are_parked_again) {
    mutex = os_monitor_create();
    pool = NEW_POOL(.min_threads = 2, .max_threads = 48);
    for (int i = 0; i < 96; i++) OK(tl_post(pool, work_under_one_mutex, NULL));
    AWAIT(&started, 48);
    bump(&gate);
    /* Work is queued throughout, and every worker but one is blocked. */
    EVENTUALLY(peak_over(&running, &runs, 50) <= 16);
    bump(&gate);
    OK(tl_scheduler_shutdown(pool, TL_SHUTDOWN_DRAIN, PATIENCE));
    os_monitor_destroy(mutex);
}

JOB_FN(fork_and_join) {
    long width = AS_NUMBER(arg);
    tl_task *halves[2];
    if (width == 1) return count_job(&runs, job);
    for (int i = 0; i < 2; i++) OK(tl_submit(pool, fork_and_join, AS_ARG((width + i) / 2), NULL, &halves[i]));
    for (int i = 0; i < 2; i++) {
        OK(tl_task_wait(halves[i], TL_FOREVER));
        tl_task_release(halves[i]);
    }
    return 0;
}

CASE(fork_join_a_million_tasks_wide) {
    pool = tl_default_pool();
    OK(tl_call(pool, fork_and_join, AS_ARG(scaled(1000000)), NULL, NULL));
    CHECK_EQ(runs, scaled(1000000));
}

CASE(fork_join_on_a_pool_that_cannot_grow) {
    for (uint32_t threads = 1; threads <= 3; threads++) {
        pool = fixed_pool(threads);
        ENDS(submit(pool, fork_and_join, AS_ARG(scaled(50000)), NULL), TL_OK);
    }
}

static tl_task *behind[1001];

JOB_FN(wait_for_one_behind) {
    AWAIT(&gate, 1);
    OK(tl_task_wait(behind[AS_NUMBER(arg)], TL_FOREVER));
    return count_job(&runs, job);
}

CASE(thousand_jobs_each_wait_for_one_queued_behind_them) {
    pool = NEW_POOL(.max_threads = 8);
    for (long i = 0; i < 1000; i++) OK(tl_submit(pool, wait_for_one_behind, AS_ARG(i), NULL, NULL));
    for (long i = 0; i < 1000; i++) behind[i] = submit(pool, succeed, NULL, NULL);
    open_the_gate(1000);
}

CASE(thousand_jobs_each_wait_for_the_next) {
    pool = tl_default_pool();
    for (long i = 0; i < 1000; i++) behind[i] = submit(pool, wait_for_one_behind, AS_ARG(i + 1), NULL);
    behind[1000] = submit(pool, succeed, NULL, NULL);
    open_the_gate(1000);
}

JOB_FN(wait_for_a_lane_on_the_same_pool) { return tl_call(arg, succeed, NULL, NULL, NULL); }

CASE(wait_that_a_full_pool_can_never_serve_does_not_hang) {
    pool = fixed_pool(1);
    tl_task *task = submit(pool, wait_for_a_lane_on_the_same_pool, new_lane(pool, NULL), NULL);
    tl_status status = tl_task_wait(task, PATIENCE);
    CHECK(status == TL_OK || (status == TL_FAILED && result_of(task)->code == TL_WOULD_DEADLOCK));
}

JOB_FN(wait_inside_the_library) {
    bump(&started);
    return tl_token_wait(arg, TL_FOREVER) != TL_CANCELLED;
}

CASE(waits_inside_the_library_count_as_blocking) {
    tl_token *token = new_token();
    pool = NEW_POOL(.min_threads = 1);
    for (int i = 0; i < 20; i++) submit(pool, wait_inside_the_library, token, NULL);
    AWAIT(&started, 20);
    OK(tl_token_cancel(token));
}

CASE(concurrency_changes_on_a_live_pool) {
    pool = fixed_pool(2);
    post_blockers(10, false);
    AWAIT(&started, 2);
    OK(tl_scheduler_set_concurrency(pool, 2, 6));
    AWAIT(&started, 6);
    STAYS(&started, 6);
    CHECK_EQ(stats_of(pool).max_concurrency, 6);
    OK(tl_scheduler_set_concurrency(pool, 1, 1));
    open_the_gate(10);
    EVENTUALLY(stats_of(pool).threads == 1);
    started = gate = runs = 0;
    post_blockers(3, true);
    AWAIT(&started, 1);
    STAYS(&started, 1);
    open_the_gate(3);
}

CASE(long_running_job_has_a_thread_outside_the_count) {
    static struct probe probe = {.holds = true}, ordinary;
    pool = fixed_pool(1);
    START(pool, &probe, .flags = TL_JOB_LONG_RUNNING);
    AWAIT(&probe.runs, 1);
    ENDS(START(pool, &ordinary), TL_OK);
    CHECK(probe.scheduler == pool && probe.thread != ordinary.thread);
    struct probe *holder = hold(pool);
    OK(tl_call(pool, succeed, NULL, JOB(.flags = TL_JOB_LONG_RUNNING), NULL));
    let_go(holder);
    GIVES(tl_scheduler_shutdown(pool, TL_SHUTDOWN_CANCEL, MOMENT), TL_UNFINISHED);
    let_go(&probe);
    OK(tl_scheduler_shutdown(pool, TL_SHUTDOWN_CANCEL, PATIENCE));
    CHECK(probe.saw_stop && probe.dones == 1);
}

JOB_FN(sleep_between_steps) { return tl_job_step(job) < 3 ? tl_job_sleep(job, TL_MS(1)) : 0; }

CASE(long_running_job_takes_steps_while_the_pool_is_stuck) {
    pool = fixed_pool(1);
    struct probe *holder = hold(pool);
    ENDS(submit(pool, sleep_between_steps, NULL, JOB(.flags = TL_JOB_LONG_RUNNING, .delay = TL_MS(1))),
         TL_OK);
    let_go(holder);
}

POST_FN(post_three) {
    for (long i = 1; i <= 3; i++) OK(tl_post(pool, note_post, AS_ARG(i)));
}

CASE(worker_takes_its_own_posts_newest_first) {
    pool = fixed_pool(1);
    OK(tl_post(pool, post_three, NULL));
    CHECK_NOTES(3, 2, 1);
}

static latch was_rescued;

JOB_FN(block_until_rescued) {
    AWAIT(&was_rescued, 1);
    return 0;
}

CASE_FOR(NATIVE, blocked_worker_is_replaced_while_submissions_never_pause) {
    tl_scheduler *busy_pool = NEW_POOL(.min_threads = 1);
    submit(busy_pool, block_until_rescued, NULL, NULL);
    for (; !was_rescued; spin(TL_US(50))) OK(tl_post(busy_pool, count_post, &was_rescued));
}
