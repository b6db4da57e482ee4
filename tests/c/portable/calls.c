/* tl_call: copied arguments, timeouts, and what a waiting thread may run. */
#include "timeline.h"

static tl_scheduler *scheduler;
static struct probe probe;
static tl_result result;
static latch gate, dones;

JOB_FN(double_it) {
    *(int *)arg *= 2;
    return *(int *)arg > 100 ? tl_job_fail(job, 34, "out of range") : 0;
}

CASE_FOR(EVERY_KIND, call_returns_the_result_and_the_argument) {
    scheduler = subject();
    int value = 21;
    OK(tl_call(scheduler, double_it, &value, NULL, &result));
    CHECK(value == 42 && result.status == TL_OK && result.started && result.message != NULL);
    OK(tl_call(scheduler, double_it, &value, JOB(.arg_size = sizeof value, .timeout = HOUR), &result));
    CHECK_EQ(value, 84);
    GIVES(tl_call(scheduler, double_it, &value, JOB(.arg_size = sizeof value), &result), TL_FAILED);
    CHECK(value == 168 && result.status == TL_FAILED && result.code == 34);
    CHECK_CONTAINS(result.message, "out of range");
}

JOB_FN(fail_otherwise) { return tl_job_fail(job, 1, "something else entirely"); }
static void call_and_fail(int index UNUSED) {
    GIVES(tl_call(scheduler, fail_otherwise, NULL, NULL, NULL), TL_FAILED);
}

CASE(message_lasts_until_the_next_call_of_the_thread) {
    scheduler = new_dedicated(NULL);
    GIVES(tl_call(scheduler, double_it, &(int){99}, NULL, &result), TL_FAILED);
    together(8, call_and_fail);
    CHECK_CONTAINS(result.message, "out of range");
}

CASE(refused_call_fills_in_the_result) {
    scheduler = new_dedicated(NULL);
    OK(tl_scheduler_shutdown(scheduler, TL_SHUTDOWN_DRAIN, PATIENCE));
    memset(&result, 0xff, sizeof result);
    GIVES(tl_call(scheduler, never_job, NULL, JOB(.done = never_done), &result), TL_CLOSED);
    CHECK(result.status == TL_CLOSED && !result.started && strlen(result.message) > 0);
}

CASE_FOR(EVERY_KIND, done_has_returned_when_the_call_does) {
    OK(tl_call(subject(), probe_job, &probe, JOB(.done = probe_done), NULL));
    CHECK(probe.dones == 1 && probe.thread != os_thread_id());
}

CASE_FOR(EVERY_KIND, call_that_times_out_in_the_queue_never_runs) {
    static struct probe borrowed;
    scheduler = subject(.queue_capacity = 1);
    struct probe *holder = hold(scheduler);
    uint64_t before = tl_now();
    GIVES(tl_call(scheduler, probe_job, &probe,
                  JOB(.timeout = MOMENT, .flags = TL_JOB_ARG_OUTLIVES_CALL, .done = probe_done), &result),
          TL_TIMED_OUT);
    CHECK(!result.started && tl_now() - before >= MOMENT);
    GIVES(tl_call(scheduler, probe_job, &borrowed, JOB(.queue_timeout = MOMENT, .done = probe_done), &result),
          TL_TIMED_OUT);
    CHECK(!result.started && tl_now() - before >= 2 * MOMENT);
    let_go(holder);
    flush(scheduler);
    NEVER_RAN(&probe, TL_TIMED_OUT);
    NEVER_RAN(&borrowed, TL_TIMED_OUT);
}

JOB_FN(write_late) {
    AWAIT(&gate, 1);
    *(int *)arg = 99;
    GIVES(tl_token_wait(tl_job_token(job), PATIENCE), TL_CANCELLED);
    return 0;
}

DONE_FN(take_late_result) {
    if (!result->started) return;
    CHECK(result->status == TL_OK && *(int *)arg == 99);
    bump(&dones);
}

/* On a loaded machine the job may not start in time, so the timeout doubles until it does. */
static tl_status call_until_started(tl_job_fn fn, void *arg, tl_job_options *options) {
    for (options->timeout = TL_MS(5);; options->timeout *= 2) {
        tl_status status = tl_call(scheduler, fn, arg, options, &result);
        if (status != TL_TIMED_OUT || result.started) return status;
    }
}

CASE_FOR(EVERY_KIND, unfinished_call_never_writes_to_the_callers_buffer) {
    scheduler = subject();
    int buffer = 1;
    GIVES(call_until_started(write_late, &buffer, JOB(.arg_size = sizeof buffer, .done = take_late_result)),
          TL_UNFINISHED);
    CHECK(result.status == TL_UNFINISHED && result.started && result.message != NULL);
    bump(&gate);
    AWAIT(&dones, 1);
    flush(scheduler);
    CHECK_EQ(buffer, 1);
}

CASE(argument_that_outlives_the_call_is_shared) {
    static int buffer;
    scheduler = new_dedicated(NULL);
    GIVES(call_until_started(write_late, &buffer, JOB(.flags = TL_JOB_ARG_OUTLIVES_CALL)), TL_UNFINISHED);
    bump(&gate);
    flush(scheduler);
    CHECK_EQ(buffer, 99);
}

JOB_FN(sleep_for_good) { return tl_job_sleep(job, HOUR); }

CASE(call_that_times_out_asleep_is_over_and_started) {
    scheduler = new_dedicated(NULL);
    tl_status status;
    /* TL_UNFINISHED is right too, if the timeout passed before the function had returned. */
    EVENTUALLY((status = call_until_started(sleep_for_good, NULL, JOB())) != TL_UNFINISHED);
    GIVES(status, TL_TIMED_OUT);
}

CASE(null_argument_needs_no_copy_for_a_timeout) {
    OK(tl_call(new_dedicated(NULL), succeed, NULL, JOB(.timeout = HOUR), NULL));
}

CASE_FOR(EVERY_KIND, nothing_else_makes_a_call_return_while_its_job_runs) {
    static struct caller caller = {.probe = {.holds = true, .obeys = true}};
    tl_token *token = new_token();
    scheduler = subject(.stall_after = TL_MS(2), .on_stall = TL_STALL_REPORT);
    call_from_thread(&caller, scheduler, JOB(.token = token));
    AWAIT(&caller.probe.runs, 1);
    OK(tl_token_cancel(token));
    GIVES(tl_scheduler_shutdown(scheduler, TL_SHUTDOWN_CANCEL, 0), TL_UNFINISHED);
    GIVES(tl_shutdown_all(TL_MS(1)), TL_UNFINISHED);
    STAYS(&caller.returned, 0);
    let_go(&caller.probe);
    GIVES(outcome_of(&caller), TL_CANCELLED);
}

JOB_FN(outlast_the_queue_timeout) {
    pass_time(2 * HOUR);
    return tl_job_should_stop(job);
}

CASE(queue_timeout_leaves_a_started_job_alone) {
    start_timeline();
    OK(tl_call(new_dedicated(NULL), outlast_the_queue_timeout, NULL, JOB(.queue_timeout = HOUR), NULL));
}

static _Thread_local bool holding_host_mutex;
static latch unrelated_runs;

POST_FN(unrelated) {
    CHECK(!holding_host_mutex);
    bump(&unrelated_runs);
}

JOB_FN(wait_holding_a_mutex) {
    tl_task *task = NULL;
    OK(tl_post(scheduler, unrelated, NULL));
    OK(tl_submit(scheduler, succeed, NULL, JOB(.delay = AS_NUMBER(arg) % 2 ? TL_MS(1) : 0), &task));
    OK(tl_post(scheduler, unrelated, NULL));
    holding_host_mutex = true;
    OK(tl_task_wait(task, TL_FOREVER));
    flush(scheduler);
    holding_host_mutex = false;
    tl_task_release(task);
    return count_job(&dones, job);
}

CASE(waiting_thread_runs_no_unrelated_job) {
    scheduler = NEW_POOL(.min_threads = 1);
    for (long i = 0; i < 100; i++) OK(tl_submit(scheduler, wait_holding_a_mutex, AS_ARG(i), NULL, NULL));
    wait_holding_a_mutex(AS_ARG(1), NULL);
    AWAIT(&dones, 101);
    AWAIT(&unrelated_runs, 202);
}

JOB_FN(wait_with_a_timeout) {
    probe.holds = true;
    GOES_ON(START(scheduler, &probe));
    let_go(&probe);
    ENDS(probe.task, TL_OK);
    CHECK(probe.thread != os_thread_id());
    return 0;
}

CASE(worker_that_waits_with_a_timeout_does_not_run_the_job) {
    scheduler = NEW_POOL(.min_threads = 1);
    OK(tl_call(scheduler, wait_with_a_timeout, NULL, NULL, NULL));
}

JOB_FN(call_probe_on) {
    tl_scheduler *own = tl_current_scheduler();
    tl_flow_id_set(3);
    OK(tl_call(arg, probe_job, &probe, NULL, NULL));
    CHECK(tl_current_scheduler() == own && probe.scheduler == arg && probe.flow == 3);
    return probe.thread == os_thread_id();
}

CASE(worker_never_runs_the_job_of_another_scheduler) {
    OK(tl_call(fixed_pool(1), call_probe_on, fixed_pool(1), NULL, NULL));
    OK(tl_call(fixed_pool(1), call_probe_on, new_dedicated(NULL), NULL, NULL));
}

static void call_back_and_forth(int index) {
    REPEAT(round, 20000) {
        int value = index;
        OK(tl_call(scheduler, double_it, &value, round % 2 ? NULL : JOB(.arg_size = sizeof value), NULL));
        CHECK_EQ(value, 2 * index);
        /* Pauses of every length catch the scheduler on its way to sleep. */
        spin(random_below(UINT64_C(64) << random_below(12)));
    }
}

CASE_FOR(EVERY_KIND, no_wake_up_is_lost) {
    scheduler = subject();
    call_back_and_forth(7);
    together(3, call_back_and_forth);
}

CASE(timeout_stops_a_job_that_runs_inside_the_call) {
    GIVES(tl_call(tl_inline_scheduler(), give_up_when_stopped, NULL, JOB(.timeout = MOMENT), NULL),
          TL_TIMED_OUT);
}

JOB_FN(call_own_thread_with_a_done) {
    return tl_call(tl_current_scheduler(), never_job, NULL, JOB(.done = never_done, .done_on = arg), NULL) !=
           TL_WOULD_DEADLOCK;
}

CASE_FOR(DEDICATED | LANE, call_that_is_taken_back_sends_no_done) {
    tl_scheduler *device = timeline_device();
    OK(tl_call(device, call_own_thread_with_a_done, new_dedicated(NULL), NULL, NULL));
    settle();
}
