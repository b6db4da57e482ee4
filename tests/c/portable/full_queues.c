/* Who gets into a full queue, and in what order. queue_policy.c has the capacity itself. */
#include "timeline.h"

#define BOUNDED (SERIAL | POOL)

static tl_scheduler *device;
static tl_token *release;
static latch runs;

static void hang_and_fill(void) {
    device = timeline_device(.queue_capacity = 1);
    release = hang(device);
    submit(device, succeed, NULL, NULL);
}

struct waiter {
    long number;
    tl_job_options options;
};

JOB_FN(submit_when_there_is_room) {
    struct waiter *waiter = arg;
    return tl_submit(device, note_job, AS_ARG(waiter->number), &waiter->options, NULL);
}

/* A new thread begins to wait for room for a job that notes `number`. Its task fails with any refusal. */
static tl_task *wait_for_room(long number, const tl_job_options *options) {
    struct waiter waiter = {number, *options};
    tl_task *task =
        submit(new_dedicated(NULL), submit_when_there_is_room, &waiter, JOB(.arg_size = sizeof waiter));
    settle();
    return task;
}

CASE_FOR(BOUNDED, waiters_are_served_in_order_of_arrival) {
    hang_and_fill();
    for (long i = 0; i < 12; i++) wait_for_room(i, JOB(.room_timeout = HOUR));
    OK(tl_token_cancel(release));
    CHECK_NOTES(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11);
}

CASE_FOR(BOUNDED, waiter_that_leaves_passes_its_turn_on) {
    hang_and_fill();
    tl_token *token = new_token();
    tl_task *impatient = wait_for_room(-1, JOB(.room_timeout = TL_SECONDS(1)));
    wait_for_room(1, JOB(.room_timeout = HOUR));
    wait_for_room(-1, JOB(.room_timeout = HOUR, .token = token));
    wait_for_room(2, JOB(.room_timeout = HOUR));
    OK(tl_token_cancel(token));
    ENDS(impatient, TL_FAILED);
    GIVES(result_of(impatient)->code, TL_QUEUE_FULL);
    CHECK_EQ(elapsed(), TL_SECONDS(1));
    OK(tl_token_cancel(release));
    CHECK_NOTES(1, 2);
}

CASE_FOR(BOUNDED, newcomer_does_not_take_the_room_that_was_freed_for_a_waiter) {
    device = timeline_device(.queue_capacity = 1);
    release = hang(device);
    tl_task *queued = submit(device, never_job, NULL, NULL);
    for (long i = 0; i < 2; i++) wait_for_room(i, JOB(.room_timeout = HOUR));
    OK(tl_task_cancel(queued));
    GIVES(tl_post(device, never_post, NULL), TL_QUEUE_FULL);
    GIVES(tl_submit(device, never_job, NULL, NULL, NULL), TL_QUEUE_FULL);
    OK(tl_token_cancel(release));
    OK(tl_submit(device, note_job, AS_ARG(2), JOB(.room_timeout = HOUR), NULL));
    CHECK_NOTES(0, 1, 2);
}

CASE_FOR(BOUNDED, urgent_waiter_does_not_wait_behind_normal_ones) {
    hang_and_fill();
    tl_task *queued = submit(device, never_job, NULL, JOB(.priority = TL_PRIORITY_URGENT));
    for (long i = 1; i <= 3; i++) wait_for_room(i, JOB(.room_timeout = HOUR));
    tl_task *urgent = wait_for_room(0, JOB(.room_timeout = HOUR, .priority = TL_PRIORITY_URGENT));
    OK(tl_task_cancel(queued));
    ENDS(urgent, TL_OK);
    OK(tl_token_cancel(release));
    CHECK_NOTES(0, 1, 2, 3);
}

CASE_FOR(BOUNDED, delayed_job_is_refused_while_its_queue_is_full) {
    hang_and_fill();
    const tl_job_options *refused = JOB(.delay = TL_MS(1), .done = never_done);
    GIVES(tl_submit(device, never_job, NULL, refused, NULL), TL_QUEUE_FULL);
    CHECK_CONTAINS(tl_last_error(), "device");
    GIVES(tl_call(device, never_job, NULL, refused, NULL), TL_QUEUE_FULL);
    submit(device, note_job, AS_ARG(1), JOB(.delay = TL_MS(1), .priority = TL_PRIORITY_HIGH));
    wait_for_room(2, JOB(.delay = TL_MS(2), .room_timeout = HOUR));
    OK(tl_token_cancel(release));
    pass_time(TL_MS(2));
    CHECK_NOTES(1, 2);
}

CASE_FOR(BOUNDED, job_is_refused_while_the_queue_of_its_done_on_is_full) {
    hang_and_fill();
    tl_scheduler *other = new_dedicated(NULL);
    const tl_job_options *refused = JOB(.done = never_done, .done_on = device);
    GIVES(tl_submit(other, never_job, NULL, refused, NULL), TL_QUEUE_FULL);
    CHECK_CONTAINS(tl_last_error(), "device");
    GIVES(tl_call(other, never_job, NULL, refused, NULL), TL_QUEUE_FULL);
    OK(tl_token_cancel(release));
    settle();
    submit(other, succeed, &runs, JOB(.done = count_done, .done_on = device));
    AWAIT(&runs, 1);
}

enum { CAPACITY = 10 };

/* Readings keep coming for a stuck device. Each reaches its queue before the next is submitted. */
static void check_backlog_is_bounded(tl_scheduler *scheduler, tl_job_fn fn, const tl_job_options *options) {
    long accepted = 0;
    release = hang(device);
    for (int i = 0; i < 10 * CAPACITY; i++) {
        accepted += tl_submit(scheduler, fn, &runs, options, NULL) == TL_OK;
        pass_time(TL_MS(1));
    }
    CHECK_EQ(accepted, CAPACITY);
    OK(tl_token_cancel(release));
    AWAIT(&runs, CAPACITY);
}

CASE_FOR(BOUNDED, delayed_jobs_do_not_pile_up_behind_a_stuck_one) {
    device = timeline_device(.queue_capacity = CAPACITY);
    check_backlog_is_bounded(device, count_job, JOB(.delay = TL_MS(1)));
}

CASE_FOR(BOUNDED, results_do_not_pile_up_behind_a_stuck_job) {
    device = timeline_device(.queue_capacity = CAPACITY);
    check_backlog_is_bounded(new_dedicated(NULL), succeed, JOB(.done = count_done, .done_on = device));
}

CASE_FOR(BOUNDED, accepted_delayed_jobs_all_run_though_they_overfill_the_queue) {
    device = timeline_device(.queue_capacity = 1);
    release = hang(device);
    long accepted = 0;
    for (int i = 0; i < 5; i++)
        accepted += tl_submit(device, count_job, &runs, JOB(.delay = TL_MS(1)), NULL) == TL_OK;
    CHECK_EQ(accepted, 5);
    pass_time(TL_MS(1));
    OK(tl_token_cancel(release));
    AWAIT(&runs, 5);
}

CASE_FOR(BOUNDED, the_refusal_names_the_capacity) {
    hang_and_fill();
    GIVES(tl_post(device, never_post, NULL), TL_QUEUE_FULL);
    CHECK_CONTAINS(tl_last_error(), "is full, at 1 jobs");
    OK(tl_token_cancel(release));
}

CASE_FOR(BOUNDED, a_continuation_and_a_foreach_need_no_room) {
    tl_task *follower = NULL;
    hang_and_fill();
    OK(tl_task_then(delay(TL_MS(1), NULL), TL_AFTER_ANY, device, succeed, NULL, NULL, &follower));
    tl_task *items = foreach_on(device, FOREACH(.count = 3, .body = succeed_item));
    pass_time(TL_MS(2));
    OK(tl_token_cancel(release));
    ENDS(keep(follower), TL_OK);
    ENDS(items, TL_OK);
}

static tl_status send_done_to_the_device(tl_job_options options) {
    options.size = sizeof options, options.done = count_done, options.done_on = device;
    return tl_submit(tl_default_pool(), succeed, &runs, &options, NULL);
}

CASE_FOR(BOUNDED, a_done_waits_for_room_until_its_timeout_or_its_token) {
    tl_token *token = new_token();
    hang_and_fill();
    GIVES(send_done_to_the_device((tl_job_options){.room_timeout = TL_MS(10)}), TL_QUEUE_FULL);
    CHECK_EQ(elapsed(), TL_MS(10));
    OK(tl_token_cancel_after(token, TL_MS(10)));
    OK(send_done_to_the_device((tl_job_options){.room_timeout = HOUR, .token = token}));
    CHECK_EQ(elapsed(), TL_MS(20));
    OK(tl_token_cancel(release));
    settle();
    CHECK_EQ(runs, 1);
}

CASE_FOR(BOUNDED, a_done_needs_no_room_on_a_scheduler_that_has_closed) {
    device = timeline_device(.queue_capacity = 1);
    OK(tl_scheduler_shutdown(device, TL_SHUTDOWN_DRAIN, HOUR));
    OK(send_done_to_the_device((tl_job_options){0}));
    settle();
    CHECK_EQ(runs, 1);
}
