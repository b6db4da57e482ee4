/* The watchdog of dedicated threads and lanes. */
#include "timeline.h"

#define STALL_AFTER TL_MS(40)

static tl_scheduler *scheduler;
static struct probe probe, queued;
static latch runs;

CASE_FOR(WATCHED, stall_raises_one_event_and_recovery_another) {
    struct seen_event *events = watch_events("device");
    struct seen_event *stall = &events[TL_EVENT_STALL], *recovery = &events[TL_EVENT_RECOVERED];
    scheduler = timeline_device(.stall_after = STALL_AFTER);
    tl_token *release = hang(scheduler);
    START(scheduler, &queued);
    pass_time(2 * STALL_AFTER);
    CHECK_EQ(stall->count, 1);
    CHECK_AT_LEAST(stall->at - timeline_start, STALL_AFTER);
    CHECK_CONTAINS(stall->job_name, "holder");

    /* It only reports: work is still accepted, and none starts beside the stuck job. */
    START(scheduler, &probe);
    pass_time(4 * STALL_AFTER);
    CHECK(stall->count == 1 && recovery->count == 0 && queued.runs == 0 && probe.runs == 0);
    CHECK_EQ(stats_of(scheduler).stalls, 1);
    OK(tl_token_cancel(release));
    ENDS(queued.task, TL_OK);
    ENDS(probe.task, TL_OK);
    pass_time(STALL_AFTER);
    CHECK_EQ(recovery->count, 1);
}

CASE_FOR(WATCHED, stall_is_noticed_each_time_and_after_a_long_idle) {
    scheduler = timeline_device(.stall_after = STALL_AFTER);
    for (int i = 1; i <= 3; i++) {
        pass_time(HOUR);
        ENDS(submit(scheduler, take_ms, AS_ARG(1000), NULL), TL_OK);
        CHECK_EQ(stats_of(scheduler).stalls, i);
    }
}

static latch stuck, unstuck;

POST_FN(stuck_post) {
    bump(&stuck);
    AWAIT(&unstuck, 1);
}

/* A thread that loses its CPU for a short `stall_after` has stalled too. That would cancel a job, but no
 * post. */
static void get_stuck(tl_scheduler *where) {
    OK(tl_resume(where, stuck_post, NULL));
    AWAIT(&stuck, 1);
}

CASE_FOR(WATCHED, stall_is_reported_on_another_thread_and_does_not_stop_the_job) {
    struct seen_event *stall = &watch_events("subject")[TL_EVENT_STALL];
    struct probe *holder = hold(subject(.stall_after = TL_MS(5)));
    AWAIT(&stall->count, 1);
    CHECK(stall->thread != holder->thread);
    let_go(holder);
    ENDS(holder->task, TL_OK);
    CHECK(!holder->saw_stop);
}

CASE_FOR(WATCHED, post_can_stall_too) {
    struct seen_event *events = watch_events("subject");
    OK(tl_post(subject(.stall_after = TL_MS(5)), stuck_post, NULL));
    AWAIT(&events[TL_EVENT_STALL].count, 1);
    bump(&unstuck);
    AWAIT(&events[TL_EVENT_RECOVERED].count, 1);
}

JOB_FN(work_in_short_steps) {
    pass_time(STALL_AFTER - 1);
    return tl_job_step(job) < 100 ? tl_job_yield(job) : 0;
}

ITEM_FN(short_item) { return tl_sleep(STALL_AFTER - 1); }
JOB_FN(sleep_past_the_limit) { return tl_job_step(job) ? 0 : tl_job_sleep(job, 3 * STALL_AFTER); }

CASE_FOR(WATCHED, busy_scheduler_is_not_stalled) {
    scheduler = timeline_device(.stall_after = STALL_AFTER);
    ENDS(submit(scheduler, work_in_short_steps, NULL, NULL), TL_OK);
    ENDS(foreach_on(scheduler, FOREACH(.count = 100, .body = short_item)), TL_OK);
    CHECK_EQ(stats_of(scheduler).stalls, 0);
}

CASE_FOR(WATCHED, sleeping_job_and_idle_scheduler_are_not_stalled) {
    scheduler = timeline_device(.stall_after = STALL_AFTER);
    ENDS(submit(scheduler, sleep_past_the_limit, NULL, NULL), TL_OK);
    pass_time(HOUR);
    CHECK_EQ(stats_of(scheduler).stalls, 0);
}

JOB_FN(note_tick) { return count_job(&runs, job); }

CASE_FOR(WATCHED, fail_fast_cancels_the_queue_and_refuses_until_the_job_returns) {
    static latch posts;
    static struct caller caller;
    scheduler = subject(.stall_after = TL_SECONDS(1), .on_stall = TL_STALL_FAIL_FAST);
    struct probe *holder = hold(scheduler);
    OK(tl_post(scheduler, count_post, &posts));
    START(scheduler, &queued, .priority = TL_PRIORITY_URGENT);
    tl_task *ticks = every(scheduler, TL_MS(1), note_tick, NULL, NULL);
    call_from_thread(&caller, scheduler, JOB());

    NEVER_RAN(&queued, TL_CANCELLED);
    CHECK_CONTAINS(queued.message, "stall");
    tl_status status = outcome_of(&caller);
    CHECK(status == TL_CANCELLED || status == TL_STALLED);
    GIVES(tl_post(scheduler, never_post, NULL), TL_STALLED);
    GIVES(tl_submit(scheduler, never_job, NULL, JOB(.done = never_done), NULL), TL_STALLED);
    GIVES(tl_call(scheduler, never_job, NULL, JOB(.room_timeout = HOUR), NULL), TL_STALLED);
    CHECK_CONTAINS(tl_last_error(), "subject");
    OK(tl_resume(scheduler, count_post, &posts));
    GOES_ON(ticks);
    CHECK(runs == 0 && posts == 0);

    let_go(holder);
    ENDS(holder->task, TL_OK);
    AWAIT(&posts, 2);
    flush(scheduler);
    AWAIT(&runs, 3);
}

CASE(fail_fast_ends_a_wait_for_room) {
    scheduler = NEW_DEDICATED(.queue_capacity = 1, .stall_after = TL_MS(300), .on_stall = TL_STALL_FAIL_FAST);
    get_stuck(scheduler);
    tl_status status = tl_post(scheduler, count_post, &runs);
    CHECK(status == TL_OK || status == TL_STALLED);
    GIVES(tl_submit(scheduler, never_job, NULL, JOB(.room_timeout = PATIENCE), NULL), TL_STALLED);
    bump(&unstuck);
}

CASE(stalled_lane_leaves_its_siblings_alone) {
    scheduler = NEW_LANE(tl_default_pool(), .stall_after = TL_MS(5), .on_stall = TL_STALL_FAIL_FAST);
    tl_scheduler *sibling = NEW_LANE(tl_default_pool(), .stall_after = HOUR, .on_stall = TL_STALL_FAIL_FAST);
    get_stuck(scheduler);
    EVENTUALLY(tl_post(scheduler, count_post, &runs) == TL_STALLED);
    flush(sibling);
    bump(&unstuck);
}

CASE(stuck_lane_job_also_stalls_the_dedicated_thread_under_it) {
    scheduler = NEW_DEDICATED(.stall_after = TL_MS(5), .on_stall = TL_STALL_FAIL_FAST);
    get_stuck(new_lane(scheduler, NULL));
    EVENTUALLY(tl_post(scheduler, count_post, &runs) == TL_STALLED);
    bump(&unstuck);
}

CASE(lane_that_waits_for_a_stuck_parent_is_not_itself_stalled) {
    scheduler = new_dedicated(NULL);
    tl_scheduler *lane = NEW_LANE(scheduler, .stall_after = TL_MS(2));
    struct probe *holder = hold(scheduler);
    GOES_ON(START(lane, &probe));
    CHECK_EQ(stats_of(lane).stalls, 0);
    let_go(holder);
}

CASE(wide_lane_reports_a_stuck_job_among_moving_ones) {
    scheduler = NEW_LANE(tl_default_pool(), .concurrency = 2, .stall_after = STALL_AFTER);
    struct probe *holder = hold(scheduler);
    EVENTUALLY((flush(scheduler), stats_of(scheduler).stalls > 0));
    let_go(holder);
}

POST_FN(be_stuck_briefly) { os_sleep(random_below(TL_MS(3))); }

CASE_FOR(WATCHED, recovery_racing_the_watchdog_never_leaves_it_refusing) {
    scheduler = subject(.stall_after = TL_MS(1), .on_stall = TL_STALL_FAIL_FAST);
    REPEAT(round, 200) {
        OK(tl_resume(scheduler, be_stuck_briefly, NULL));
        EVENTUALLY(tl_call(scheduler, succeed, NULL, NULL, NULL) == TL_OK);
    }
}

CASE_FOR(WATCHED, fail_fast_covers_the_lanes_of_the_stuck_scheduler) {
    scheduler = subject(.stall_after = TL_MS(5), .on_stall = TL_STALL_FAIL_FAST);
    tl_scheduler *lane = new_lane(scheduler, NULL);
    get_stuck(scheduler);
    tl_status status = tl_call(lane, never_job, NULL, NULL, NULL);
    CHECK(status == TL_CANCELLED || status == TL_STALLED);
    GIVES(tl_post(lane, never_post, NULL), TL_STALLED);
    bump(&unstuck);
    EVENTUALLY(tl_call(lane, succeed, NULL, NULL, NULL) == TL_OK);
}

CASE_FOR(WATCHED, transaction_that_holds_its_thread_past_its_stop_is_one_stall) {
    tl_scheduler *device = timeline_device(.stall_after = TL_MS(20));
    SEND(device, "t", EXCLUSIVE, .holds = 100, .job.timeout = TL_MS(10));
    run_until(100);
    CHECK_EQ(stats_of(device).stalls, 1);
}

JOB_FN(await_an_hour) { return tl_job_step(job) ? 0 : tl_job_await(job, tl_task_retain(delay(HOUR, NULL))); }

CASE_FOR(WATCHED, job_that_waits_past_its_stop_is_a_stall_beside_another) {
    tl_scheduler *device = timeline_device(.stall_after = TL_MS(20));
    submit(device, await_an_hour, NULL, JOB(.timeout = TL_MS(30)));
    SEND(device, "busy", .holds = 100);
    run_until(100);
    CHECK_EQ(stats_of(device).stalls, 2);
}
