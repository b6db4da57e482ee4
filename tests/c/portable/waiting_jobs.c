/* Jobs that are queued, between two steps or following a task when something else happens. */
#include "timeline.h"

static struct probe probe;
static latch steps;

static tl_task *follow(tl_task *task, tl_scheduler *scheduler, tl_job_fn fn, void *arg,
                       const tl_job_options *options) {
    tl_task *continuation;
    OK(tl_task_then(task, TL_AFTER_SUCCESS, scheduler, fn, arg, options, &continuation));
    return keep(continuation);
}

JOB_FN(await_settled) {
    bump(&steps);
    return tl_job_step(job) ? 0 : tl_job_await_settled(job, tl_task_retain(arg));
}

CASE(stop_of_an_awaiting_job_spares_what_it_awaits) {
    tl_scheduler *thread = new_dedicated(NULL);
    tl_task *awaited = delay(HOUR, NULL);
    tl_task *task = submit(thread, await_settled, awaited, NULL);
    flush(thread);
    OK(tl_task_cancel(task));
    GOES_ON(awaited);
    OK(tl_task_cancel(awaited));
    ENDS(task, TL_OK);
    CHECK_EQ(steps, 2);
}

CASE_FOR(SERIAL, stop_leaves_a_job_that_is_queued_for_its_next_step) {
    tl_scheduler *scheduler = subject();
    tl_promise *promise;
    tl_task *task = submit(scheduler, await_settled, promised(&promise), NULL);
    struct probe *holder = hold(scheduler);
    tl_promise_complete(promise, 0, NULL);
    OK(tl_task_cancel(task));
    GOES_ON(task);
    let_go(holder);
    ENDS(task, TL_OK);
    CHECK_EQ(steps, 2);
}

CASE(delay_of_a_continuation_counts_from_the_end_of_what_it_follows) {
    tl_promise *promise;
    tl_task *task =
        follow(promised(&promise), tl_default_pool(), probe_job, &probe, JOB(.delay = MOMENT * 2));
    GOES_ON(task);
    uint64_t ended_at = tl_now();
    tl_promise_complete(promise, 0, NULL);
    ENDS(task, TL_OK);
    CHECK_AT_LEAST(probe.ran_at - ended_at, MOMENT * 2);
}

CASE_FOR(WATCHED, fail_fast_ends_a_continuation_that_comes_due) {
    tl_scheduler *scheduler = timeline_device(.stall_after = TL_MS(50), .on_stall = TL_STALL_FAIL_FAST);
    tl_promise *promise;
    tl_task *event = promised(&promise);
    tl_task *continuation = follow(event, scheduler, never_job, NULL, NULL);
    tl_token *release = hang(scheduler);
    pass_time(TL_MS(100));
    GIVES(tl_post(scheduler, never_post, NULL), TL_STALLED);
    tl_promise_complete(promise, 0, NULL);
    ENDS(continuation, TL_CANCELLED);
    CHECK_CONTAINS(result_of(continuation)->message, "stall");
    OK(tl_token_cancel(release));
}

CASE_FOR(SERIAL, cancelled_job_leaves_no_place_for_the_next_with_its_key) {
    tl_scheduler *scheduler = subject();
    struct probe *holder = hold(scheduler);
    OK(tl_task_cancel(submit(scheduler, never_job, NULL, JOB(.key = 1))));
    submit(scheduler, note_job, AS_ARG(1), NULL);
    submit(scheduler, note_job, AS_ARG(2), JOB(.key = 1));
    let_go(holder);
    CHECK_NOTES(1, 2);
}

static tl_scheduler *callers_thread;

JOB_FN(await_a_job_behind_the_caller) {
    if (tl_job_step(job)) return 0;
    START(callers_thread, &probe);
    return await_settled(probe.task, job);
}

static latch returned;

JOB_FN(call_the_other_thread) {
    OK(tl_call(arg, await_a_job_behind_the_caller, NULL, NULL, NULL));
    bump(&returned);
    return 0;
}

/* The job may be using the caller's memory, so the call cannot be refused any more. */
CASE(call_outlasts_a_cycle_that_closes_after_its_job_has_started) {
    callers_thread = new_dedicated(NULL);
    tl_task *caller = submit(callers_thread, call_the_other_thread, new_dedicated(NULL), NULL);
    AWAIT(&steps, 1);
    CHECK(!reaches(&returned, 1, MOMENT * 8)); /* the caller looks for a cycle several times */
    OK(tl_task_cancel(probe.task));
    AWAIT(&returned, 1);
    ENDS(caller, TL_OK);
}

JOB_FN(wait_for_argument) {
    bump(&steps);
    return tl_task_wait(arg, PATIENCE);
}

/* The thread that ran the job is still inside it, running the inline continuation. */
CASE(job_that_has_ended_closes_no_cycle) {
    tl_promise *promise;
    struct probe *holder = hold(new_dedicated(NULL));
    tl_task *both;
    OK(tl_when_all((tl_task *[]){holder->task, promised(&promise)}, 2, &both));
    tl_task *waiter = submit(new_dedicated(NULL), wait_for_argument, keep(both), NULL);
    tl_task *continuation = follow(holder->task, tl_inline_scheduler(), wait_for_argument, waiter, NULL);
    let_go(holder);
    AWAIT(&steps, 2);
    GOES_ON(continuation);
    tl_promise_complete(promise, 0, NULL);
    ENDS(continuation, TL_OK);
}

JOB_FN(call_own_scheduler) { return tl_call(tl_current_scheduler(), never_job, NULL, NULL, NULL); }

CASE(call_that_is_taken_back_counts_as_rejected) {
    tl_scheduler *thread = new_dedicated(NULL);
    tl_result result;
    GIVES(tl_call(thread, call_own_scheduler, NULL, NULL, &result), TL_FAILED);
    GIVES(result.code, TL_WOULD_DEADLOCK);
    EVENTUALLY(stats_of(thread).rejected == 1);
    CHECK_EQ(stats_of(thread).cancelled, 0);
}

enum { WATCHERS = 200 };
static tl_promise *watched_promise;
static tl_task *watched;
static latch told;

static void make_watched(void) {
    told = 0;
    OK(tl_promise_create(&watched_promise, &watched));
}

static void add_watchers(void) {
    for (int i = 0; i < WATCHERS; i++) OK(tl_task_on_done(watched, tl_inline_scheduler(), count_done, &told));
}

static void tell_watchers(void) {
    tl_promise_complete(watched_promise, 0, NULL);
    CHECK_EQ(told, 2 * WATCHERS);
    tl_task_release(watched);
}

CASE(watchers_added_by_two_threads_at_once_are_all_told) {
    run_race(2000, (struct race){make_watched, add_watchers, add_watchers, tell_watchers});
}

CASE(inline_continuation_of_an_ended_task_runs_inside_the_call) {
    static struct probe continuation;
    OK(tl_task_then(ended_as(TL_OK), TL_AFTER_ANY, tl_inline_scheduler(), probe_job, &continuation, NULL,
                    NULL));
    CHECK_EQ(continuation.thread, os_thread_id());
}
