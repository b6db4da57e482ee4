/* Priority holds through lanes, limiters and a job's later steps. */
#include "timeline.h"

enum { METERS = 20, POLL_MS = 20 };
static const int32_t levels[] = {TL_PRIORITY_LOW, TL_PRIORITY_NORMAL, TL_PRIORITY_HIGH, TL_PRIORITY_URGENT};
#define AS_URGENT JOB(.priority = TL_PRIORITY_URGENT)

static tl_scheduler *bus;
static tl_limiter *limiter;

static tl_scheduler *lanes_deep(int depth) {
    return depth == 0 ? bus : new_lane(lanes_deep(depth - 1), NULL);
}

/* Gives each device a lane this deep and a few polls, which start now. Returns the last device. */
static tl_scheduler *start_polls(int depth) {
    tl_scheduler *device = NULL;
    for (int i = 0; i < METERS; i++) {
        device = lanes_deep(depth);
        for (int poll = 0; poll < 3; poll++) submit(device, take_ms, AS_ARG(POLL_MS), NULL);
    }
    return device;
}

/* ---- Lanes -------------------------------------------------------------------------------- */

CASE_FOR(EVERY_KIND, urgent_job_waits_only_for_the_poll_in_progress) {
    bus = timeline_device();
    for (int depth = 0; depth <= 3; depth++) {
        uint64_t began = tl_now();
        tl_scheduler *device = start_polls(depth);
        pass_time(TL_MS(50));
        OK(tl_call(device, succeed, NULL, AS_URGENT, NULL));
        CHECK_EQ(tl_now() - began, TL_MS(60));
        pass_time(TL_SECONDS(2));
    }
}

CASE_FOR(EVERY_KIND, so_does_an_urgent_delayed_job_tick_or_continuation) {
    bus = timeline_device();
    tl_scheduler *device = start_polls(2);
    submit(device, note_ms, NULL, JOB(.priority = TL_PRIORITY_URGENT, .delay = TL_MS(30)));
    every(device, HOUR, note_ms, NULL, JOB(.priority = TL_PRIORITY_URGENT, .delay = TL_MS(70)));
    OK(tl_task_then(delay(TL_MS(110), NULL), TL_AFTER_SUCCESS, device, note_ms, NULL, AS_URGENT, NULL));
    pass_time(TL_SECONDS(2));
    CHECK_NOTES(40, 80, 120);
}

CASE_FOR(EVERY_KIND, jobs_of_all_lanes_run_in_order_of_priority) {
    bus = timeline_device();
    tl_scheduler *devices[] = {lanes_deep(0), lanes_deep(1), lanes_deep(1), lanes_deep(3)};
    tl_token *release = hang(bus);
    for (int level = 0; level < 4; level++)
        for (int i = 0; i < 3; i++)
            submit(devices[(level + i) % 4], note_job, AS_ARG(level), JOB(.priority = levels[level]));
    OK(tl_token_cancel(release));
    CHECK_NOTES(3, 3, 3, 2, 2, 2, 1, 1, 1, 0, 0, 0);
}

CASE_FOR(EVERY_KIND, lane_drops_back_when_its_urgent_job_is_cancelled) {
    bus = timeline_device();
    tl_scheduler *first = lanes_deep(2), *second = lanes_deep(2);
    tl_token *release = hang(bus);
    submit(first, note_job, AS_ARG(2), JOB(.priority = TL_PRIORITY_LOW));
    tl_task *withdrawn = submit(first, never_job, NULL, AS_URGENT);
    submit(second, note_job, AS_ARG(1), NULL);
    OK(tl_task_cancel(withdrawn));
    OK(tl_token_cancel(release));
    CHECK_NOTES(1, 2);
}

enum { EACH_LEVEL = 100 };

/* The notes are levels, of which each has EACH_LEVEL. */
static void check_no_level_starved(void) {
    long served[4] = {0}, passed_over[4][4] = {{0}};
    AWAIT(&noted, 4 * EACH_LEVEL);
    CHECK_EQ(note_at(0), 3);
    for (int i = 0; i < 4 * EACH_LEVEL; i++) {
        long level = note_at(i);
        served[level]++;
        memset(passed_over[level], 0, sizeof passed_over[level]);
        for (int lower = 0; lower < level; lower++)
            if (served[lower] < EACH_LEVEL) CHECK_AT_MOST(++passed_over[lower][level], 16);
    }
}

CASE_FOR(EVERY_KIND, no_lane_waits_for_more_than_16_jobs_of_each_level_above) {
    bus = timeline_device();
    tl_token *release = hang(bus);
    for (int level = 0; level < 4; level++) {
        tl_scheduler *device = lanes_deep(1 + level % 2);
        for (int i = 0; i < EACH_LEVEL; i++)
            submit(device, note_job, AS_ARG(level), JOB(.priority = levels[level]));
    }
    OK(tl_token_cancel(release));
    check_no_level_starved();
}

/* ---- Later steps -------------------------------------------------------------------------- */

JOB_FN(wait_in_every_way) {
    tl_task *timer = NULL;
    note_ms(NULL, job);
    switch (tl_job_step(job)) {
    case 0:
        return tl_job_yield(job);
    case 1:
        return tl_job_sleep(job, TL_MS(5));
    case 2:
        OK(tl_delay(TL_MS(5), NULL, &timer));
        return tl_job_await(job, timer);
    case 3:
        return tl_job_wait_socket(job, *(intptr_t *)arg, TL_READABLE, TL_MS(5));
    case 4:
        return tl_job_enter(job, limiter);
    default:
        return 0;
    }
}

CASE_FOR(EVERY_KIND, later_steps_of_an_urgent_job_are_urgent) {
    intptr_t ends[2];
    os_connect(ends);
    bus = timeline_device();
    limiter = NEW_LIMITER(.concurrency = 1);
    OK(tl_limiter_enter(limiter, NULL, 0));
    tl_scheduler *device = start_polls(2);
    pass_time(TL_MS(10));
    tl_task *task = submit(device, wait_in_every_way, &ends[0], AS_URGENT);
    pass_time(TL_MS(80));
    OK(tl_limiter_leave(limiter));
    ENDS(task, TL_OK);
    CHECK_NOTES(20, 20, 40, 60, 80, 100);
}

JOB_FN(sleep_then_note) { return tl_job_step(job) ? note_job(arg, job) : tl_job_sleep(job, TL_MS(5)); }

CASE_FOR(EVERY_KIND, later_steps_of_a_low_job_stay_low) {
    bus = timeline_device();
    submit(lanes_deep(1), sleep_then_note, AS_ARG(2), JOB(.priority = TL_PRIORITY_LOW));
    settle();
    tl_token *release = hang(bus);
    pass_time(TL_MS(10));
    submit(lanes_deep(1), note_job, AS_ARG(1), NULL);
    OK(tl_token_cancel(release));
    CHECK_NOTES(1, 2);
}

/* ---- Limiters ----------------------------------------------------------------------------- */

JOB_FN(enter_then_note) { return tl_job_step(job) ? note_job(arg, job) : tl_job_enter(job, limiter); }

JOB_FN(enter_blocking_then_note) {
    OK(tl_limiter_enter(limiter, NULL, HOUR));
    note_job(arg, job);
    return tl_limiter_leave(limiter);
}

static void check_admission_by_priority(tl_job_fn enter) {
    start_timeline();
    limiter = NEW_LIMITER(.concurrency = 1);
    OK(tl_limiter_enter(limiter, NULL, 0));
    for (int i = 0; i < 8; i++) {
        submit(tl_default_pool(), enter, AS_ARG(i), JOB(.priority = levels[i % 4]));
        settle();
    }
    OK(tl_limiter_leave(limiter));
    CHECK_NOTES(3, 7, 2, 6, 1, 5, 0, 4);
}

CASE(limiter_admits_by_priority_and_then_by_arrival) { check_admission_by_priority(enter_then_note); }
CASE(blocking_entry_has_the_priority_of_its_job) { check_admission_by_priority(enter_blocking_then_note); }

CASE(no_waiter_at_a_limiter_is_passed_by_more_than_16_of_each_level_above) {
    start_timeline();
    bus = new_dedicated(NULL);
    limiter = NEW_LIMITER(.concurrency = 1);
    OK(tl_limiter_enter(limiter, NULL, 0));
    for (int i = 0; i < 4 * EACH_LEVEL; i++)
        submit(bus, enter_then_note, AS_ARG(i % 4), JOB(.priority = levels[i % 4]));
    settle();
    OK(tl_limiter_leave(limiter));
    check_no_level_starved();
}

JOB_FN(enter_then_take_ms) { return tl_job_step(job) ? take_ms(arg, job) : tl_job_enter(job, limiter); }

CASE_FOR(EVERY_KIND, urgent_job_is_next_through_the_limiter_of_a_bus) {
    bus = timeline_device();
    limiter = NEW_LIMITER(.concurrency = 1, .gap = TL_MS(2));
    OK(tl_limiter_enter(limiter, NULL, 0));
    for (int i = 0; i < METERS; i++) submit(lanes_deep(1), enter_then_take_ms, AS_ARG(POLL_MS), NULL);
    settle();
    OK(tl_limiter_leave(limiter));
    pass_time(TL_MS(50)); /* the polls start at 2, 24 and 46 ms */
    OK(tl_call(lanes_deep(1), enter_then_take_ms, AS_ARG(0), AS_URGENT, NULL));
    CHECK_EQ(elapsed(), TL_MS(68));
}

/* ---- Quick work that turns slow ----------------------------------------------------------- */

enum { QUICK = 20000, SLOW = 200 };

/* Enough quick calls come first that the library may have begun to take them in batches. The argument
 * chooses one of two counts. */
POST_FN(turn_slow) {
    static atomic_long calls[2];
    if (++calls[AS_NUMBER(arg)] > QUICK) pass_time(TL_MS(POLL_MS));
}

ITEM_FN(item_that_turns_slow) {
    turn_slow(NULL);
    return 0;
}

static void check_urgent_job_waits_for_one_slow_call(tl_scheduler *scheduler) {
    pass_time(TL_MS(50));
    OK(tl_call(scheduler, succeed, NULL, AS_URGENT, NULL));
    CHECK_EQ(elapsed(), TL_MS(60));
}

static void post_work_that_turns_slow(tl_scheduler *scheduler) {
    tl_token *release = hang(scheduler);
    for (int i = 0; i < QUICK + SLOW; i++) OK(tl_post(scheduler, turn_slow, NULL));
    OK(tl_token_cancel(release));
}

CASE_FOR(EVERY_KIND, posts_that_turn_slow_give_way) {
    bus = timeline_device();
    post_work_that_turns_slow(bus);
    check_urgent_job_waits_for_one_slow_call(bus);
}

CASE_FOR(EVERY_KIND, posts_of_a_lane_that_turn_slow_give_way_to_another_lane) {
    bus = timeline_device();
    post_work_that_turns_slow(lanes_deep(2));
    check_urgent_job_waits_for_one_slow_call(lanes_deep(1));
}

CASE_FOR(EVERY_KIND, items_that_turn_slow_give_way) {
    bus = timeline_device();
    foreach_on(bus, FOREACH(.count = UINT64_C(1) << 40, .body = item_that_turns_slow));
    check_urgent_job_waits_for_one_slow_call(bus);
}

CASE(items_that_turn_slow_give_way_on_a_wide_lane) {
    start_timeline();
    bus = NEW_LANE(tl_default_pool(), .concurrency = 2);
    foreach_on(bus, FOREACH(.count = UINT64_C(1) << 40, .body = item_that_turns_slow));
    check_urgent_job_waits_for_one_slow_call(bus);
}

CASE(lanes_that_turn_slow_give_way_on_a_wide_lane) {
    start_timeline();
    bus = NEW_LANE(tl_default_pool(), .concurrency = 2);
    tl_scheduler *lanes[] = {lanes_deep(1), lanes_deep(1)};
    tl_token *release = new_token();
    for (int k = 0; k < 2; k++) {
        submit(lanes[k], hang_until_fired, release, NULL);
        for (int i = 0; i < QUICK + SLOW; i++) OK(tl_post(lanes[k], turn_slow, AS_ARG(k)));
    }
    OK(tl_token_cancel(release));
    check_urgent_job_waits_for_one_slow_call(bus);
}

/* A transaction on a lane of the bus sleeps, and its next step meets a job of high priority there. */
static tl_scheduler *start_a_transaction_on_a_busy_bus(void) {
    bus = timeline_device();
    tl_scheduler *slave = new_lane(bus, NULL);
    SEND(slave, "t", EXCLUSIVE, .sleeps = 5);
    run_until(1);
    SEND(bus, "busy", .holds = 10);
    settle();
    SEND(bus, "high", .job.priority = TL_PRIORITY_HIGH);
    return slave;
}

CASE_FOR(DEVICES, transaction_keeps_its_own_priority_while_nothing_waits_for_it) {
    start_a_transaction_on_a_busy_bus();
    run_until(11);
    TIMELINE("t busy high t'");
}

CASE_FOR(DEVICES, transaction_takes_the_priority_of_a_job_that_waits_for_it) {
    SEND(start_a_transaction_on_a_busy_bus(), "urgent", URGENT);
    run_until(11);
    TIMELINE("t busy t' urgent high");
}
