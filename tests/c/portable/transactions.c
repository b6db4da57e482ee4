/* TL_JOB_EXCLUSIVE, tl_current_job and tl_resume_job. */
#include "device.h"

static tl_scheduler *device, *lane;
static tl_limiter *limiter;
static intptr_t sockets[2];

static tl_task *begin(tl_job_fn fn, void *arg) {
    tl_task *task = submit(device, fn, arg, JOB(.flags = TL_JOB_EXCLUSIVE, .name = "transaction"));
    settle();
    return track("t", task);
}

/* ---- Every way to give up the thread for 10 ms ---- */

static int32_t by_sleep(tl_job *job) { return tl_job_sleep(job, TL_MS(10)); }
static int32_t by_socket(tl_job *job) { return tl_job_wait_socket(job, sockets[0], TL_READABLE, TL_MS(10)); }
static int32_t by_await(tl_job *job) { return tl_job_await(job, tl_task_retain(delay(TL_MS(10), NULL))); }

JOB_FN(leave_limiter) { return tl_limiter_leave(arg); }

static int32_t by_limiter(tl_job *job) {
    limiter = NEW_LIMITER(.concurrency = 1);
    OK(tl_limiter_enter(limiter, NULL, 0));
    submit(tl_default_pool(), leave_limiter, limiter, JOB(.delay = TL_MS(10)));
    return tl_job_enter(job, limiter);
}

JOB_FN(keep_promise) {
    mark("t'");
    tl_promise_complete(arg, 0, NULL);
    return 0;
}

/* A deferral is a job's last step, so the promise makes the second mark. */
static int32_t by_deferral(tl_job *job) {
    tl_promise *promise = NULL;
    OK(tl_job_defer(job, &promise));
    submit(tl_default_pool(), keep_promise, promise, JOB(.delay = TL_MS(10)));
    return 0;
}

static struct wait {
    int32_t (*begin)(tl_job *job);
    bool is_cut_short;
} waits[] = {
    {by_sleep, true}, {by_socket, true}, {by_limiter, true}, {by_await, false}, {by_deferral, false}};
#define EACH_WAIT(wait) for (struct wait *wait = waits; wait < waits + COUNT_OF(waits); wait++)

JOB_FN(wait_once) {
    mark(tl_job_step(job) ? "t'" : "t");
    CHECK(tl_current_scheduler() == device);
    return tl_job_step(job) ? 0 : ((struct wait *)arg)->begin(job);
}

SIMULATED_FOR(SERIAL, nothing_else_runs_during_any_wait) {
    os_connect(sockets);
    device = DEVICE();
    lane = new_lane(device, NULL);
    EACH_WAIT(wait) {
        restart_clock();
        begin(wait_once, wait);
        SEND(device, "other", URGENT);
        SEND(lane, "other", URGENT);
        OK(tl_post(device, mark_post, "other"));
        OK(tl_resume(lane, mark_post, "other"));
        run_until(20);
        TIMELINE("t@0 t'@10 other@10 other@10 other@10 other@10");
    }
}

SIMULATED_FOR(SERIAL, without_the_flag_other_jobs_run_in_between) {
    device = DEVICE();
    SEND(device, "a", .sleeps = 10);
    SEND(device, "b");
    run_until(20);
    TIMELINE("a@0 b@0 a'@10");
}

SIMULATED_FOR(SERIAL, a_started_job_takes_no_step_inside_it) {
    device = DEVICE();
    SEND(device, "a", .sleeps = 5);
    SEND(device, "t", .sleeps = 10, EXCLUSIVE);
    SEND(device, "u", .sleeps = 10, EXCLUSIVE, .job.delay = TL_MS(7));
    run_until(30);
    TIMELINE("a@0 t@0 t'@10 a'@10 u@10 u'@20");
}

SIMULATED_FOR(SERIAL, other_lanes_of_a_bus_go_on) {
    tl_scheduler *bus = DEVICE(), *first = new_lane(bus, NULL), *second = new_lane(bus, NULL);
    SEND(first, "t", .sleeps = 10, EXCLUSIVE);
    SEND(first, "same");
    run_until(2);
    SEND(second, "u", .sleeps = 4, EXCLUSIVE);
    run_until(3);
    SEND(bus, "bus");
    run_until(20);
    TIMELINE("t@0 u@2 bus@3 u'@6 t'@10 same@10");
}

SIMULATED(on_a_wide_lane_it_keeps_one_share) {
    device = NEW_LANE(tl_default_pool(), .concurrency = 2);
    SEND(device, "t", .sleeps = 20, EXCLUSIVE);
    run_until(1);
    SEND(device, "a", .holds = 2);
    SEND(device, "u", .sleeps = 10, EXCLUSIVE);
    SEND(device, "b");
    run_until(30);
    TIMELINE("t@0 a@1 u@3 u'@13 b@13 t'@20");
}

SIMULATED(it_holds_no_thread) {
    tl_scheduler *pool = fixed_pool(1);
    tl_task *tasks[50];
    for (size_t i = 0; i < COUNT_OF(tasks); i++)
        tasks[i] = SEND(new_lane(pool, NULL), "t", .sleeps = 10, EXCLUSIVE)->task;
    run_until(10);
    for (size_t i = 0; i < COUNT_OF(tasks); i++) OK(tl_task_wait(tasks[i], 0));
}

SIMULATED_FOR(SERIAL, it_covers_each_tick_and_not_the_time_between) {
    device = DEVICE();
    SEND(device, "p", .period = 100, .sleeps = 10, EXCLUSIVE);
    SEND(device, "a", .job.delay = TL_MS(5));
    SEND(device, "b", .job.delay = TL_MS(50));
    SEND(device, "c", .job.delay = TL_MS(105));
    run_until(150);
    TIMELINE("p@0 p'@10 a@10 b@50 p@100 p'@110 c@110");
}

SIMULATED_FOR(SERIAL, one_that_never_starts_holds_nothing) {
    device = DEVICE();
    SEND(device, "a", .holds = 10);
    SEND(device, "t", .sleeps = 10, EXCLUSIVE, .job.queue_timeout = TL_MS(5));
    SEND(device, "u", .sleeps = 10, EXCLUSIVE, .job.token = fired_token());
    SEND(device, "b");
    run_until(20);
    TIMELINE("a@0 b@10");
    ENDINGS("a:OK@10 t:TIMED_OUT@5 u:CANCELLED@0 b:OK@10");
}

/* ---- Work inside it ---- */

ITEM_FN(mark_item) { return mark_job("in", job); }

JOB_FN(await_a_grandchild) {
    return tl_job_step(job) ? 0 : tl_job_await(job, tl_task_retain(submit(device, mark_job, "in", NULL)));
}

JOB_FN(submit_every_kind_of_work) {
    if (tl_job_step(job) == 0) return by_await(job);
    if (tl_job_step(job) == 2) return mark_job("end", job);
    tl_task *parts[6], *all = NULL;
    OK(tl_post(device, mark_post, "in"));
    OK(tl_resume(device, mark_post, "in"));
    parts[0] = submit(device, mark_job, "in", NULL);
    parts[1] = submit(lane, mark_job, "in", NULL);
    parts[2] = foreach_on(device, FOREACH(.count = 1, .body = mark_item));
    parts[3] = submit(device, await_a_grandchild, NULL, JOB(.flags = TL_JOB_EXCLUSIVE));
    OK(tl_task_then(parts[0], TL_AFTER_SUCCESS, device, mark_job, "in", NULL, &parts[4]));
    keep(parts[4]);
    parts[5] = submit(device, mark_job, "late", JOB(.delay = TL_MS(5)));
    OK(tl_when_all(parts, COUNT_OF(parts), &all));
    return tl_job_await(job, all);
}

/* The queue is full, and the case adds its own obstacle before the transaction submits at 10 ms. */
static void start_with_a_full_queue(void) {
    device = DEVICE(.queue_capacity = 1);
    lane = new_lane(device, NULL);
    begin(submit_every_kind_of_work, NULL);
    SEND(device, "out");
}
#define ALL_INSIDE "in@10 in@10 in@10 in@10 in@10 in@10 in@10 late@15 end@15"

SIMULATED_FOR(SERIAL, its_own_work_runs_inside_it_despite_capacity) {
    start_with_a_full_queue();
    run_until(20);
    TIMELINE(ALL_INSIDE " out@15");
}

SIMULATED_FOR(SERIAL, and_despite_a_pause) {
    start_with_a_full_queue();
    track("paused", pause_of(device));
    run_until(20);
    TIMELINE(ALL_INSIDE);
    ENDINGS("t:OK@15 out:UNFINISHED paused:OK@15");
}

SIMULATED_FOR(SERIAL, and_despite_a_drain) {
    start_with_a_full_queue();
    begin_shutdown(device, TL_SHUTDOWN_DRAIN);
    run_until(20);
    TIMELINE(ALL_INSIDE " out@15");
    OK(tl_task_wait(closed(device), 0));
}

SIMULATED_FOR(SERIAL, and_despite_a_cancelling_shutdown) {
    start_with_a_full_queue();
    begin_shutdown(device, TL_SHUTDOWN_CANCEL);
    run_until(20);
    TIMELINE(ALL_INSIDE);
    ENDINGS("t:OK@15 out:CANCELLED@0");
    OK(tl_task_wait(closed(device), 0));
}

JOB_FN(await_work_on_the_lane) {
    if (tl_job_step(job) == 0) return by_sleep(job);
    if (tl_job_step(job) == 2) return mark_job("end", job);
    return tl_job_await(job, tl_task_retain(submit(lane, mark_job, "in", NULL)));
}

SIMULATED_FOR(SERIAL, and_despite_other_work_that_waits_on_the_same_lane) {
    lane = device = DEVICE();
    for (int depth = 0; depth < 2; depth++) {
        restart_clock();
        lane = new_lane(lane, NULL);
        begin(await_work_on_the_lane, NULL);
        SEND(lane, "out");
        run_until(20);
        TIMELINE("in@10 end@10 out@10");
    }
}

JOB_FN(leave_work_on_the_lane) {
    if (tl_job_step(job)) return mark_job("end", job);
    submit(lane, mark_job, "in", NULL);
    return by_sleep(job);
}

SIMULATED_FOR(SERIAL, but_not_inside_the_transaction_of_a_lane_on_its_way) {
    device = DEVICE();
    tl_scheduler *held = lane = new_lane(device, NULL);
    for (int depth = 0; depth < 2; depth++, lane = new_lane(lane, NULL)) {
        restart_clock();
        SEND(held, "other", .sleeps = 20, EXCLUSIVE);
        settle();
        begin(leave_work_on_the_lane, NULL);
        run_until(30);
        TIMELINE("other@0 end@10 other'@20 in@20");
    }
}

POST_FN(hold_for_10_ms) { OK(tl_sleep(TL_MS(10))); }

JOB_FN(yield_behind_a_post) {
    if (tl_job_step(job)) return mark_job(tl_job_should_stop(job) ? "rollback" : "commit", job);
    OK(tl_post(device, hold_for_10_ms, NULL));
    return tl_job_yield(job);
}

SIMULATED_FOR(SERIAL, a_cancelling_shutdown_leaves_it_its_queued_step) {
    device = DEVICE();
    begin(yield_behind_a_post, NULL);
    begin_shutdown(device, TL_SHUTDOWN_CANCEL);
    run_until(20);
    TIMELINE("rollback@10");
}

JOB_FN(start_a_poll) {
    if (tl_job_step(job)) return mark_job("end", job);
    SEND(device, "p", .period = 100);
    return by_sleep(job);
}

SIMULATED_FOR(SERIAL, a_periodic_job_that_it_starts_stays_outside) {
    device = DEVICE();
    begin(start_a_poll, NULL);
    run_until(150);
    TIMELINE("end@10 p@10 p@100");
}

JOB_FN(leave_work_behind) {
    SEND(device, "left", .job.delay = TL_MS(5));
    return 0;
}

SIMULATED_FOR(SERIAL, work_that_outlasts_it_stays_out_of_the_next_one) {
    device = DEVICE();
    begin(leave_work_behind, NULL);
    SEND(device, "u", .sleeps = 10, EXCLUSIVE);
    run_until(20);
    TIMELINE("u@0 u'@10 left@10");
}

/* ---- Rolling back ---- */

JOB_FN(roll_back_after_await) {
    if (tl_job_step(job) == 0) return tl_job_await(job, tl_task_retain(arg));
    CHECK(tl_job_awaited(job) == arg && tl_current_scheduler() == device);
    return 99;
}

SIMULATED_FOR(SERIAL, it_is_called_again_whatever_it_awaited) {
    static const tl_status statuses[] = {TL_OK, TL_FAILED, TL_CANCELLED, TL_TIMED_OUT};
    device = DEVICE();
    for (size_t i = 0; i < COUNT_OF(statuses); i++) {
        tl_task *task = begin(roll_back_after_await, ended_as(statuses[i]));
        ENDS(task, TL_FAILED);
        CHECK_EQ(result_of(task)->code, 99);
    }
}

SIMULATED_FOR(SERIAL, a_stop_cuts_short_a_wait_but_no_await_or_deferral) {
    os_connect(sockets);
    device = DEVICE();
    EACH_WAIT(wait) {
        restart_clock();
        tl_task *task = begin(wait_once, wait);
        run_until(4);
        OK(tl_task_cancel(task));
        run_until(20);
        TIMELINE(wait->is_cut_short ? "t@0 t'@4" : "t@0 t'@10");
        ENDS(task, TL_OK);
    }
}

/* Holds its thread for 2 ms, then waits three times. */
JOB_FN(wait_three_times) {
    uint32_t step = tl_job_step(job);
    mark("%u", step);
    if (step == 0) OK(tl_sleep(TL_MS(2)));
    if (step == 3) return tl_job_give_up(job);
    return step == 0 ? ((struct wait *)arg)->begin(job) : by_sleep(job);
}

SIMULATED_FOR(SERIAL, it_cuts_short_only_one_wait_the_current_or_else_the_next) {
    static const struct {
        struct wait first;
        long stop_at;
        const char *timeline;
    } rows[] = {{{by_sleep, true}, 5, "0@0 1@5 2@15 3@25"},
                {{by_sleep, true}, 1, "0@0 1@2 2@12 3@22"},
                {{by_socket, true}, 1, "0@0 1@2 2@12 3@22"},
                {{by_limiter, true}, 1, "0@0 1@2 2@12 3@22"},
                {{by_await, false}, 5, "0@0 1@12 2@12 3@22"}};
    os_connect(sockets);
    device = DEVICE();
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        restart_clock();
        tl_task *task = begin(wait_three_times, (void *)&rows[i].first);
        run_until(rows[i].stop_at);
        OK(tl_task_cancel(task));
        run_until(20);
        OK(tl_task_cancel(task));
        ENDS(task, TL_CANCELLED);
        TIMELINE(rows[i].timeline);
    }
}

SIMULATED_FOR(SERIAL, a_timeout_is_a_stop_too) {
    device = DEVICE();
    SEND(device, "t", .sleeps = 100, .then_holds = 3, EXCLUSIVE, .job.timeout = TL_MS(5));
    SEND(device, "a");
    run_until(20);
    TIMELINE("t@0 t'@5 a@8");
    ENDINGS("t:TIMED_OUT@8 a:OK@8");
}

JOB_FN(hang_in_the_rollback) {
    if (tl_job_step(job) == 0) {
        GIVES(tl_token_wait(tl_job_token(job), HOUR), TL_CANCELLED);
        CHECK(tl_token_is_cancelled(tl_job_token(job)));
        return tl_job_yield(job);
    }
    CHECK(tl_job_should_stop(job) && !tl_token_is_cancelled(tl_job_token(job)));
    mark("rollback");
    GIVES(tl_token_wait(tl_job_token(job), HOUR), TL_CANCELLED);
    CHECK(tl_job_should_stop(job));
    return tl_job_give_up(job);
}

SIMULATED_FOR(WATCHED, steps_after_a_stop_get_a_token_that_fires_after_stall_after) {
    device = DEVICE(.stall_after = TL_MS(50));
    tl_task *task = begin(hang_in_the_rollback, NULL);
    run_until(5);
    OK(tl_task_cancel(task));
    run_until(100);
    TIMELINE("rollback@5");
    ENDINGS("t:CANCELLED@55");
}

/* ---- Stalls ---- */

SIMULATED_FOR(WATCHED, a_long_step_is_a_stall_and_a_long_sleep_is_not) {
    device = DEVICE(.stall_after = TL_MS(50), .on_stall = TL_STALL_FAIL_FAST);
    SEND(device, "t", .holds = 40, .sleeps = 500, .then_holds = 100, EXCLUSIVE);
    SEND(device, "a");
    run_until(700);
    ENDINGS("t:OK@640 a:CANCELLED@590");
    CHECK_EQ(stats_of(device).stalls, 1);
}

JOB_FN(await_argument) { return tl_job_step(job) ? 0 : tl_job_await(job, tl_task_retain(arg)); }

SIMULATED_FOR(WATCHED, outliving_a_stop_is_a_stall) {
    struct seen_event *events = watch_events("device");
    device = DEVICE(.stall_after = TL_MS(50), .on_stall = TL_STALL_FAIL_FAST);
    tl_task *task = begin(await_argument, delay(TL_MS(300), NULL));
    SEND(device, "a");
    run_until(100);
    OK(tl_task_cancel(task));
    run_until(200);
    CHECK_EQ(STATE_OF(device), TL_STATE_STALLED);
    SEND(device, "b");
    run_until(400);
    SEND(device, "c");
    ENDINGS("t:OK@300 a:CANCELLED@150 b:STALLED c:OK@400");
    CHECK(events[TL_EVENT_STALL].count == 1 && events[TL_EVENT_RECOVERED].count == 1);
    CHECK_CONTAINS(events[TL_EVENT_STALL].job_name, "transaction");
}

/* ---- Coroutines ---- */

static struct coroutine {
    uint64_t id;
    tl_promise *promise;
} coroutine;

JOB_FN(suspend) {
    coroutine.id = tl_current_job();
    return tl_job_defer(job, &coroutine.promise);
}

POST_FN(go_on) {
    CHECK(tl_current_job() == coroutine.id && tl_current_scheduler() == device);
    CHECK_EQ(tl_flow_id(), 42);
    mark("resumed");
}

POST_FN(go_on_and_submit) {
    go_on(NULL);
    SEND(device, "in");
}

SIMULATED_FOR(SERIAL, a_resumption_of_the_job_runs_inside_it) {
    device = DEVICE();
    tl_flow_id_set(42);
    begin(suspend, NULL);
    tl_flow_id_set(7);
    OK(tl_resume(device, mark_post, "plain"));
    OK(tl_resume_job(device, coroutine.id + 1000000, mark_post, "stranger"));
    run_until(5);
    OK(tl_resume_job(device, coroutine.id, go_on_and_submit, NULL));
    run_until(10);
    tl_promise_complete(coroutine.promise, 0, NULL);
    TIMELINE("resumed@5 in@5 plain@10 stranger@10");
}

SIMULATED_FOR(EVERY_KIND, a_resumption_has_the_priority_of_its_job) {
    device = DEVICE();
    tl_flow_id_set(42);
    submit(device, suspend, NULL, JOB(.priority = TL_PRIORITY_URGENT));
    SEND(device, "a", .holds = 10);
    settle();
    SEND(device, "b", .job.priority = TL_PRIORITY_HIGH);
    OK(tl_resume_job(device, coroutine.id, go_on, NULL));
    run_until(20);
    TIMELINE("a@0 resumed@10 b@10");
    tl_promise_complete(coroutine.promise, 0, NULL);
}

static _Thread_local bool has_left_last_step;

POST_FN(end_the_job) {
    tl_promise_complete(coroutine.promise, 0, NULL);
    mark("ended");
    has_left_last_step = true;
}

DONE_FN(follow_last_step) {
    CHECK(result->status == TL_OK && has_left_last_step && tl_flow_id() == 42);
    has_left_last_step = false;
    mark("done");
}

SIMULATED_FOR(EVERY_KIND, done_follows_the_resumption_that_ends_the_job_on_its_thread) {
    device = DEVICE();
    tl_flow_id_set(42);
    submit(device, suspend, NULL, JOB(.done = follow_last_step));
    settle();
    OK(tl_resume_job(device, coroutine.id, end_the_job, NULL));
    settle();
    TIMELINE("ended@0 done@0");
}

POST_FN(go_on_as_a_post) {
    CHECK(tl_flow_id() == 0 && tl_current_job() != coroutine.id);
    mark("post");
}

SIMULATED_FOR(SERIAL, after_the_job_has_ended_it_is_a_plain_resumption) {
    device = DEVICE();
    tl_flow_id_set(42);
    begin(suspend, NULL);
    tl_promise_complete(coroutine.promise, 0, NULL);
    SEND(device, "u", .sleeps = 10, EXCLUSIVE);
    settle();
    OK(tl_resume_job(device, coroutine.id, go_on_as_a_post, NULL));
    OK(tl_resume_job(device, 0, go_on_as_a_post, NULL));
    run_until(20);
    TIMELINE("u@0 u'@10 post@10 post@10");
    OK(tl_scheduler_shutdown(device, TL_SHUTDOWN_DRAIN, PATIENCE));
    GIVES(tl_resume_job(device, coroutine.id, never_post, NULL), TL_CLOSED);
}

JOB_FN(record_id) {
    uint64_t *id = arg;
    if (tl_job_step(job) == 0) *id = tl_current_job();
    flush(tl_inline_scheduler());
    CHECK(*id != 0 && *id == tl_current_job());
    return tl_job_step(job) < 2 ? tl_job_yield(job) : 0;
}

CASE_FOR(EVERY_KIND, an_id_lasts_across_steps_and_is_never_reused) {
    static uint64_t ids[200];
    device = subject();
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        OK(tl_call(device, record_id, &ids[i], NULL, NULL));
        for (size_t earlier = 0; earlier < i; earlier++) CHECK(ids[earlier] != ids[i]);
    }
    CHECK_EQ(tl_current_job(), 0);
}

/* ---- On the real clock ---- */

static long bank; /* plain, so that ThreadSanitizer sees whether the library orders the steps */

JOB_FN(select_wait_and_read) {
    if (tl_job_step(job) == 0) bank = AS_NUMBER(arg);
    CHECK_EQ(bank, AS_NUMBER(arg));
    if (tl_job_step(job) == 0) return tl_job_yield(job);
    if (tl_job_step(job) == 1) return tl_job_sleep(job, TL_US(20));
    if (tl_job_step(job) > 2) return 0;
    tl_task *elsewhere = NULL;
    OK(tl_submit(tl_default_pool(), succeed, NULL, NULL, &elsewhere));
    return tl_job_await(job, elsewhere);
}

POST_FN(select_another_bank) { bank = -1; }

static void read_own_bank(int index) {
    REPEAT(round, 200) {
        OK(tl_post(index % 2 ? lane : device, select_another_bank, NULL));
        OK(tl_call(device, select_wait_and_read, AS_ARG(index), JOB(.flags = TL_JOB_EXCLUSIVE), NULL));
    }
}

CASE_FOR(SERIAL, contending_threads_each_read_the_bank_that_they_selected) {
    device = subject();
    lane = new_lane(device, NULL);
    together(4, read_own_bank);
}

/* ---- Shutdowns and stops that meet a transaction half way ---- */

JOB_FN(leave_a_delayed_job_behind) {
    if (tl_job_step(job) == 0) SEND(device, "delayed", .job.delay = HOUR);
    return tl_job_step(job) ? 0 : by_sleep(job);
}

SIMULATED_FOR(SERIAL, a_drain_cancels_what_it_had_sheltered_once_it_ends) {
    device = DEVICE();
    begin(leave_a_delayed_job_behind, NULL);
    begin_shutdown(device, TL_SHUTDOWN_DRAIN);
    run_until(20);
    ENDINGS("delayed:CANCELLED@10 t:OK@10");
}

POST_FN(sleep_20_ms) { OK(tl_sleep(TL_MS(20))); }

JOB_FN(hold_up_the_token) {
    tl_registration *registration = NULL;
    OK(tl_token_register(tl_job_token(job), sleep_20_ms, NULL, &registration));
    OK(tl_sleep(TL_MS(50)));
    return tl_token_unregister(registration) != TL_CANCELLED;
}

/* The token wakes its newest watcher first, so the transaction is dequeued before it has been told. */
SIMULATED_FOR(DEVICES, one_that_is_found_cancelled_at_its_turn_frees_the_scheduler) {
    tl_token *token = new_token();
    device = DEVICE();
    SEND(device, "busy", .holds = 10);
    SEND(device, "t", EXCLUSIVE, .job.token = token);
    SEND(device, "next");
    submit(new_dedicated(NULL), hold_up_the_token, NULL, JOB(.token = token));
    settle();
    OK(tl_token_cancel(token));
    run_until(50);
    ENDINGS("busy:OK@10 t:CANCELLED@10 next:OK@10");
}
