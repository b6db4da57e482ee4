/* Ending a job can run host code on the same thread. Until that returns the job cannot end, and deadlock
 * detection must know it. */
#include "timeline.h"

static tl_scheduler *device, *waiter;
static tl_task *ending;
static latch refusals;

JOB_FN(wait_for_the_ending_job) { return tl_task_wait(ending, TL_FOREVER) == TL_WOULD_DEADLOCK; }

/* Occupies `waiter` with a wait for the job. */
static tl_task *await_from_another_thread(void) {
    waiter = NEW_DEDICATED(.stall_after = TL_FOREVER);
    tl_task *waiting = submit(waiter, wait_for_the_ending_job, NULL, NULL);
    settle();
    return waiting;
}

POST_FN(call_the_waiter) {
    GIVES(tl_call(waiter, never_job, NULL, NULL, NULL), TL_WOULD_DEADLOCK);
    CHECK_CONTAINS(tl_last_error(), "could never end"); /* and not the simulation's giving up */
    bump(&refusals);
}

DONE_FN(call_the_waiter_from_done) { call_the_waiter(NULL); }

static void cancel_and_expect_a_refusal(void) {
    tl_task *waiting = await_from_another_thread();
    OK(tl_task_cancel(ending));
    CHECK_EQ(refusals, 1);
    ENDS(ending, TL_CANCELLED);
    ENDS(waiting, TL_OK);
}

static void run_at_once(void *context UNUSED, tl_fn run, void *work) { run(work); }

static void end_with_done_on(tl_scheduler *target) {
    ending = submit(device, never_job, NULL,
                    JOB(.delay = DAY, .done = call_the_waiter_from_done, .done_on = target));
    cancel_and_expect_a_refusal();
}

CASE(done_on_the_inline_scheduler) {
    start_timeline();
    device = new_dedicated(NULL);
    end_with_done_on(tl_inline_scheduler());
}

CASE(done_on_an_executor_that_runs_at_once) {
    start_timeline();
    device = new_dedicated(NULL);
    end_with_done_on(NEW_CUSTOM(.enqueue = run_at_once));
}

static latch dones;

DONE_FN(wait_for_own_task) {
    GIVES(tl_task_wait(ending, TL_FOREVER), result->status);
    bump(&dones);
}

CASE(such_a_done_may_wait_for_its_own_task) {
    const tl_job_options options = *JOB(.done = wait_for_own_task, .done_on = tl_inline_scheduler());
    device = new_dedicated(NULL);
    struct probe *holder = hold(device);
    ending = submit(device, never_job, NULL, &options);
    OK(tl_task_cancel(ending));
    CHECK_EQ(dones, 1);
    ending = submit(device, succeed, NULL, &options);
    let_go(holder);
    AWAIT(&dones, 2);
}

static tl_registration *registration;

/* Its argument says whether the sleep ends at once, which leaves the job queued behind a hung one. */
JOB_FN(register_and_sleep) {
    OK(tl_token_register(tl_job_token(job), call_the_waiter, NULL, &registration));
    return tl_job_sleep(job, arg ? TL_MS(1) : DAY);
}

CASE(token_callback_of_a_sleeping_job) {
    start_timeline();
    ending = submit(new_dedicated(NULL), register_and_sleep, NULL, NULL);
    cancel_and_expect_a_refusal();
    tl_token_unregister(registration);
}

static tl_token *queue_between_two_steps(void) {
    start_timeline();
    device = NEW_DEDICATED(.stall_after = TL_FOREVER);
    ending = submit(device, register_and_sleep, AS_ARG(true), NULL);
    tl_token *release = hang(device);
    pass_time(TL_MS(2));
    return release;
}

CASE(token_callback_of_a_job_that_is_queued_between_two_steps) {
    tl_token *release = queue_between_two_steps();
    cancel_and_expect_a_refusal();
    tl_token_unregister(registration);
    OK(tl_token_cancel(release));
}

CASE(token_callback_of_a_job_that_a_shutdown_evicts) {
    tl_token *release = queue_between_two_steps();
    tl_task *waiting = await_from_another_thread();
    tl_status status = tl_scheduler_shutdown(device, TL_SHUTDOWN_CANCEL, 0);
    CHECK(status == TL_UNFINISHED && refusals == 1);
    ENDS(waiting, TL_OK);
    tl_token_unregister(registration);
    OK(tl_token_cancel(release));
}

JOB_FN(enter_and_sleep) { return tl_job_step(job) ? tl_job_sleep(job, DAY) : tl_job_enter(job, arg); }

JOB_FN(enter_and_call_the_waiter) {
    if (tl_job_step(job) == 0) return tl_job_enter(job, arg);
    call_the_waiter(NULL);
    return 0;
}

CASE(inline_job_that_gets_the_permit_of_a_cancelled_one) {
    start_timeline();
    tl_limiter *limiter = NEW_LIMITER(.concurrency = 1);
    ending = submit(new_dedicated(NULL), enter_and_sleep, limiter, NULL);
    settle();
    submit(tl_inline_scheduler(), enter_and_call_the_waiter, limiter, NULL);
    cancel_and_expect_a_refusal();
}

ITEM_FN(enter_and_sleep_as_an_item) { return enter_and_sleep(context, job); }
ITEM_DONE_FN(ignore_item) {}

static void cancel_an_item_that_has_the_permit(tl_foreach_options *options) {
    start_timeline();
    options->context = NEW_LIMITER(.concurrency = 1);
    ending = foreach_on(new_dedicated(NULL), options);
    settle();
    submit(tl_inline_scheduler(), enter_and_call_the_waiter, options->context, NULL);
    cancel_and_expect_a_refusal();
}

CASE(or_that_of_a_cancelled_item) {
    cancel_an_item_that_has_the_permit(FOREACH(.count = 1, .body = enter_and_sleep_as_an_item));
}

CASE(or_that_of_a_cancelled_item_with_a_report) {
    cancel_an_item_that_has_the_permit(
        FOREACH(.count = 1, .body = enter_and_sleep_as_an_item, .item_done = ignore_item));
}

CASE(or_that_of_a_cancelled_source) {
    cancel_an_item_that_has_the_permit(
        FOREACH(.next = enter_and_sleep_as_an_item, .item_size = 1, .window = 1, .body = succeed_item));
}

static tl_promise *connected;

JOB_FN(enter_and_defer) { return tl_job_step(job) ? tl_job_defer(job, &connected) : tl_job_enter(job, arg); }

CASE(or_that_of_a_connect) {
    start_timeline();
    tl_limiter *limiter = NEW_LIMITER(.concurrency = 1);
    waiter = NEW_DEDICATED(.connect = enter_and_defer, .context = limiter);
    tl_task *first = submit(waiter, succeed, NULL, NULL);
    settle();
    submit(tl_inline_scheduler(), enter_and_call_the_waiter, limiter, NULL);
    tl_promise_complete(connected, 0, NULL);
    CHECK_EQ(refusals, 1);
    ENDS(first, TL_OK);
}

POST_FN(drain_a_loop) {
    tl_scheduler *loop = new_loop(NULL);
    OK(tl_post(loop, count_post, &dones));
    OK(tl_scheduler_shutdown(loop, TL_SHUTDOWN_DRAIN, HOUR));
}

JOB_FN(register_a_drain_and_sleep) {
    OK(tl_token_register(tl_job_token(job), drain_a_loop, NULL, &registration));
    return tl_job_sleep(job, DAY);
}

CASE(token_callback_is_outside_any_job_and_so_its_shutdown_pumps_a_loop) {
    start_timeline();
    ending = submit(new_dedicated(NULL), register_a_drain_and_sleep, NULL, NULL);
    settle();
    OK(tl_task_cancel(ending));
    CHECK_EQ(dones, 1);
    tl_token_unregister(registration);
}
