/* What a pool's worker submits to its own pool keeps every rule, though the worker may keep it for itself. */
#include "timeline.h"

static tl_scheduler *pool;
static tl_token *token;

JOB_FN(submit_and_hold) {
    SEND(pool, "timed", .job.timeout = TL_MS(10));
    SEND(pool, "token", .job.token = token);
    SEND(pool, "delayed", .job.delay = TL_MS(200));
    return tl_sleep(TL_MS(100));
}

SIMULATED(timeouts_tokens_and_delays_hold_while_the_worker_is_stuck) {
    pool = fixed_pool(1);
    token = new_token();
    submit(pool, submit_and_hold, NULL, NULL);
    run_until(20);
    OK(tl_token_cancel(token));
    run_until(200);
    ENDINGS("timed:TIMED_OUT@10 token:CANCELLED@20 delayed:OK@200");
}

JOB_FN(submit_after_the_shutdown) {
    OK(tl_sleep(TL_MS(10)));
    GIVES(tl_post(pool, never_post, NULL), TL_CLOSED);
    GIVES(tl_submit(pool, never_job, NULL, NULL, NULL), TL_CLOSED);
    return mark_job("refused", job);
}

SIMULATED(a_cancelling_shutdown_refuses_it) {
    pool = fixed_pool(1);
    submit(pool, submit_after_the_shutdown, NULL, NULL);
    settle();
    OK(tl_scheduler_shutdown(pool, TL_SHUTDOWN_CANCEL, HOUR));
    TIMELINE("refused@10");
}

JOB_FN(yield_to_a_stuck_job) {
    CHECK_EQ(tl_job_step(job), 0);
    SEND(pool, "stuck", .holds = 100);
    return tl_job_yield(job);
}

SIMULATED(a_cancelling_shutdown_ends_a_step_that_a_stuck_worker_keeps) {
    pool = fixed_pool(1);
    tl_task *yielded = submit(pool, yield_to_a_stuck_job, NULL, NULL);
    run_until(10);
    begin_shutdown(pool, TL_SHUTDOWN_CANCEL);
    GIVES(tl_task_wait(yielded, TL_MS(1)), TL_CANCELLED);
    run_until(100);
}

JOB_FN(pause_and_wait_for_a_child) {
    pause_of(pool);
    return tl_task_wait(SEND(pool, "child")->task, TL_FOREVER);
}

SIMULATED(a_wait_does_not_run_it_during_a_pause) {
    pool = fixed_pool(2);
    submit(pool, pause_and_wait_for_a_child, NULL, NULL);
    run_until(10);
    OK(tl_scheduler_resume(pool));
    TIMELINE("child@10");
}

static tl_promise *promise;
static tl_task *follower;

JOB_FN(keep_the_promise_and_wait) {
    tl_promise_complete(promise, 0, NULL);
    return tl_task_wait(follower, PATIENCE);
}

SIMULATED(another_worker_runs_what_it_has_woken_in_the_middle_of_a_job) {
    pool = fixed_pool(2);
    OK(tl_task_then(promised(&promise), TL_AFTER_SUCCESS, pool, mark_job, "follower", NULL, &follower));
    keep(follower);
    submit(pool, keep_the_promise_and_wait, NULL, NULL);
    TIMELINE("follower@0");
}
