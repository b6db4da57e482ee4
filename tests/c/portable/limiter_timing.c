/* A limiter's gap and rate hold where its jobs really run. */
#include "timeline.h"

static tl_limiter *limiter;

/* ---- The gap ------------------------------------------------------------------------------ */

enum { METERS = 3, ROUNDS = 10 };
#define GAP TL_MS(10)

static struct gauge on_the_line;
static uint64_t last_frame_end;
static long frames;

static void use_the_line(void) {
    CHECK_EQ(gauge_enter(&on_the_line), 1);
    if (frames++ > 0) CHECK_AT_LEAST(tl_now() - last_frame_end, GAP);
    pass_time(TL_MS(5));
    last_frame_end = tl_now();
    gauge_leave(&on_the_line);
}

JOB_FN(poll_in_steps) {
    if (tl_job_step(job) == 0) return tl_job_enter(job, limiter);
    use_the_line();
    return 0;
}

JOB_FN(poll_blocking) {
    OK(tl_limiter_enter(limiter, NULL, HOUR));
    use_the_line();
    return tl_limiter_leave(limiter);
}

JOB_FN(poll_awaiting) {
    tl_task *entry = NULL;
    if (tl_job_step(job) > 0) {
        use_the_line();
        return tl_limiter_leave(limiter);
    }
    OK(tl_limiter_enter_async(limiter, NULL, &entry));
    return tl_job_await(job, entry);
}

static void check_every_frame_has_its_gap(tl_scheduler *bus, tl_job_fn poll) {
    for (int i = 0; i < METERS; i++) every(bus, TL_MS(100), poll, NULL, NULL);
    pass_time(ROUNDS * TL_MS(100) - 1);
    CHECK_EQ(frames, METERS * ROUNDS);
}

static void check_gap_alone(tl_scheduler *bus, tl_job_fn poll) {
    limiter = NEW_LIMITER(.gap = GAP);
    check_every_frame_has_its_gap(bus, poll);
}

CASE_FOR(EVERY_KIND, gap_needs_no_other_option) { check_gap_alone(timeline_device(), poll_in_steps); }
CASE_FOR(DEDICATED, gap_alone_holds_for_a_blocking_entry) {
    check_gap_alone(timeline_device(), poll_blocking);
}
CASE_FOR(DEDICATED, gap_alone_holds_for_an_awaited_entry) {
    check_gap_alone(timeline_device(), poll_awaiting);
}

CASE(gap_alone_holds_between_the_workers_of_a_pool) {
    start_timeline();
    check_gap_alone(tl_default_pool(), poll_in_steps);
}

CASE_FOR(DEDICATED, gap_still_holds_when_only_the_rate_is_set_later) {
    tl_scheduler *bus = timeline_device();
    limiter = NEW_LIMITER(.gap = GAP);
    OK(tl_limiter_set(limiter, 0, 1000));
    check_every_frame_has_its_gap(bus, poll_in_steps);
}

CASE_FOR(SERIAL, gap_holds_on_a_serial_scheduler_whatever_the_concurrency) {
    tl_scheduler *bus = timeline_device();
    limiter = NEW_LIMITER(.gap = GAP, .concurrency = METERS);
    check_every_frame_has_its_gap(bus, poll_in_steps);
}

/* ---- The rate ----------------------------------------------------------------------------- */

enum { REQUESTS = 30 };
#define INTERVAL TL_MS(100)

JOB_FN(request) { return tl_job_step(job) ? note_ms(arg, job) : tl_job_enter(job, limiter); }

static void start_requests(tl_scheduler *device, int count) {
    for (int i = 0; i < count; i++) submit(device, request, NULL, NULL);
    settle();
}

/* Any `burst` + 1 requests in a row span at least one interval. */
static void check_rate_was_kept(long count, long burst) {
    CHECK_EQ(noted, count);
    for (long i = burst; i < count; i++) CHECK_AT_LEAST(TL_MS(note_at(i) - note_at(i - burst)), INTERVAL);
}

static void check_no_flood_after_a_hang(uint32_t burst) {
    tl_scheduler *device = timeline_device();
    limiter = NEW_LIMITER(.rate = 10, .burst = burst);
    start_requests(device, REQUESTS);
    pass_time(TL_MS(150));
    submit(device, take_ms, AS_ARG(2000), NULL);
    pass_time(TL_SECONDS(2) + REQUESTS * INTERVAL);
    check_rate_was_kept(REQUESTS, burst);
}

CASE_FOR(EVERY_KIND, permits_do_not_pile_up_behind_a_stuck_device) { check_no_flood_after_a_hang(1); }
CASE_FOR(DEDICATED, only_the_burst_comes_together_after_a_hang) { check_no_flood_after_a_hang(3); }

CASE_FOR(EVERY_KIND, stuck_device_does_not_use_up_the_rate_of_the_others) {
    enum { HEALTHY_REQUESTS = 10 };
    tl_scheduler *stuck = timeline_device();
    limiter = NEW_LIMITER(.rate = 10);
    start_requests(stuck, REQUESTS);
    tl_token *release = hang(stuck);
    CHECK_EQ(noted, 1);
    start_requests(new_dedicated(NULL), HEALTHY_REQUESTS);
    pass_time((HEALTHY_REQUESTS + 1) * INTERVAL); /* one interval may go on finding that it is stuck */
    CHECK_EQ(noted, 1 + HEALTHY_REQUESTS);
    OK(tl_token_cancel(release));
    pass_time(REQUESTS * INTERVAL);
    check_rate_was_kept(REQUESTS + HEALTHY_REQUESTS, 1);
}

CASE_FOR(EVERY_KIND, nor_does_it_keep_out_a_caller_that_will_not_wait) {
    tl_scheduler *stuck = timeline_device();
    limiter = NEW_LIMITER(.rate = 10);
    start_requests(stuck, 2);
    tl_token *release = hang(stuck);
    pass_time(INTERVAL);
    GIVES(tl_limiter_enter(limiter, NULL, 0), TL_TIMED_OUT); /* the job's turn comes first */
    pass_time(INTERVAL);
    OK(tl_limiter_enter(limiter, NULL, 0));
    OK(tl_token_cancel(release));
    pass_time(INTERVAL);
    CHECK_NOTES(0, 300);
}

JOB_FN(hold_a_permit_for_3_ms) {
    if (tl_job_step(job) == 0) return tl_job_enter(job, limiter);
    return tl_job_step(job) == 1 ? tl_job_sleep(job, TL_MS(3)) : 0;
}

CASE_FOR(DEDICATED, nor_do_the_offers_of_a_healthy_device_keep_its_own_open) {
    tl_scheduler *stuck = timeline_device(), *healthy = new_dedicated(NULL);
    limiter = NEW_LIMITER(.concurrency = 2);
    for (int i = 0; i < 2; i++) OK(tl_limiter_enter(limiter, NULL, 0));
    submit(stuck, hold_a_permit_for_3_ms, NULL, NULL);
    tl_token *release = hang(stuck);
    for (int i = 0; i < 2; i++) OK(tl_limiter_leave(limiter));
    for (int round = 0; round < 10; round++) {
        submit(healthy, hold_a_permit_for_3_ms, NULL, NULL);
        pass_time(TL_MS(1));
        const tl_status status = tl_limiter_enter(limiter, NULL, 0);
        if (round >= 2) OK(status);
        if (status == TL_OK) OK(tl_limiter_leave(limiter));
        pass_time(TL_MS(3));
    }
    OK(tl_token_cancel(release));
    pass_time(INTERVAL);
}

CASE_FOR(DEDICATED, job_that_is_cancelled_behind_a_stuck_one_holds_up_no_other_waiter) {
    tl_scheduler *stuck = timeline_device();
    limiter = NEW_LIMITER(.concurrency = 1, .rate = 10);
    start_requests(stuck, 1);
    tl_task *admitted = submit(stuck, request, NULL, NULL);
    settle();
    tl_token *release = hang(stuck);
    start_requests(new_dedicated(NULL), 1);
    pass_time(TL_MS(150));
    OK(tl_task_cancel(admitted));
    pass_time(INTERVAL);
    check_rate_was_kept(2, 1);
    OK(tl_token_cancel(release));
    ENDS(admitted, TL_CANCELLED);
}

JOB_FN(request_by_name) { return tl_job_step(job) ? mark_job(arg, job) : tl_job_enter(job, limiter); }

/* Three devices hang through their offers, and come back in order: two before the host leaves, one after. */
CASE(jobs_that_were_called_in_vain_keep_their_turns) {
    static char *const names[] = {"a", "b", "c"};
    tl_scheduler *devices[3];
    tl_token *releases[3];
    start_timeline();
    limiter = NEW_LIMITER(.concurrency = 1);
    OK(tl_limiter_enter(limiter, NULL, 0));
    for (int i = 0; i < 3; i++) {
        submit(devices[i] = new_dedicated(NULL), request_by_name, names[i], NULL);
        releases[i] = hang(devices[i]);
    }
    OK(tl_limiter_leave(limiter));
    pass_time(INTERVAL);
    OK(tl_limiter_enter(limiter, NULL, 0));
    for (int i = 0; i < 2; i++) {
        OK(tl_token_cancel(releases[i]));
        settle();
    }

    releases[0] = hang(devices[0]);
    OK(tl_limiter_leave(limiter));
    OK(tl_token_cancel(releases[2]));
    settle();
    OK(tl_token_cancel(releases[0]));
    settle();
    TIMELINE("a b c");
}

/* ---- A job that waits for its own permit -------------------------------------------------- */

JOB_FN(enter_this_often) { return (long)tl_job_step(job) < AS_NUMBER(arg) ? tl_job_enter(job, limiter) : 0; }

static void check_refused_as_a_deadlock(tl_task *task) {
    ENDS(task, TL_FAILED);
    GIVES(result_of(task)->code, TL_WOULD_DEADLOCK);
    CHECK_CONTAINS(result_of(task)->message, "rs485");
}

CASE_FOR(EVERY_KIND, job_that_holds_every_permit_cannot_enter_again) {
    tl_scheduler *device = timeline_device();
    for (long permits = 1; permits <= 3; permits++) {
        limiter = NEW_LIMITER(.name = "rs485", .concurrency = (uint32_t)permits);
        check_refused_as_a_deadlock(submit(device, enter_this_often, AS_ARG(permits + 1), NULL));
        ENDS(submit(device, enter_this_often, AS_ARG(permits), NULL), TL_OK);
    }
    limiter = NEW_LIMITER(.name = "rs485", .gap = GAP);
    check_refused_as_a_deadlock(submit(device, enter_this_often, AS_ARG(2), NULL));
}

JOB_FN(enter_then_enter_blocking) {
    if (tl_job_step(job) == 0) return tl_job_enter(job, limiter);
    GIVES(tl_limiter_enter(limiter, NULL, TL_FOREVER), TL_WOULD_DEADLOCK);
    CHECK_CONTAINS(tl_last_error(), "rs485");
    return 0;
}

CASE_FOR(DEDICATED, nor_can_it_block_for_a_permit) {
    tl_scheduler *device = timeline_device();
    limiter = NEW_LIMITER(.name = "rs485", .concurrency = 1);
    ENDS(submit(device, enter_then_enter_blocking, NULL, NULL), TL_OK);
}

CASE_FOR(DEDICATED, it_may_wait_for_a_permit_that_another_holds_or_for_the_rate) {
    tl_scheduler *device = timeline_device();
    limiter = NEW_LIMITER(.concurrency = 2, .rate = 10);
    OK(tl_limiter_enter(limiter, NULL, 0));
    tl_task *task = submit(device, enter_this_often, AS_ARG(2), NULL);
    GIVES(tl_task_wait(task, HOUR), TL_UNFINISHED);
    OK(tl_limiter_leave(limiter));
    ENDS(task, TL_OK);
}
