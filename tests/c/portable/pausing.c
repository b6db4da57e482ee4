/* tl_scheduler_pause and tl_scheduler_resume. */
#include "device.h"

static tl_scheduler *device;

static void resume_at(long time) {
    run_until(time);
    OK(tl_scheduler_resume(device));
}

ITEM_FN(mark_item) { return mark_job("x", job); }

SIMULATED_FOR(EVERY_KIND, nothing_runs_until_the_resume) {
    device = DEVICE();
    tl_scheduler *lane = new_lane(device, NULL);
    SEND(device, "a", .sleeps = 5, URGENT);
    settle();
    track("paused", pause_of(device));
    tl_task *task = SEND(device, "x")->task;
    SEND(lane, "x");
    OK(tl_post(device, mark_post, "x"));
    OK(tl_resume(lane, mark_post, "x"));
    foreach_on(device, FOREACH(.count = 1, .body = mark_item));
    run_until(10);
    CHECK(STATE_OF(device) == TL_STATE_PAUSED && STATE_OF(lane) == TL_STATE_PAUSED);
    CHECK_EQ(tl_task_state(task), TL_TASK_QUEUED);
    resume_at(20);
    TIMELINE("a@0 a'@20 x@20 x@20 x@20 x@20 x@20");
    ENDINGS("a:OK@20 paused:OK@0 x:OK@20 x:OK@20");
    CHECK_EQ(STATE_OF(device), 0);
}

SIMULATED_FOR(EVERY_KIND, its_task_waits_for_the_step_that_is_running) {
    device = DEVICE();
    SEND(new_lane(device, NULL), "a", .holds = 10, .sleeps = 1);
    run_until(5);
    track("paused", pause_of(device));
    track("again", pause_of(device));
    run_until(20);
    ENDINGS("a:UNFINISHED paused:OK@10 again:OK@10");
}

SIMULATED(and_for_every_step_on_a_wide_pool) {
    device = fixed_pool(3);
    for (long holds = 10; holds <= 40; holds += 10) SEND(device, "a", .holds = holds);
    run_until(5);
    track("paused", pause_of(device));
    run_until(100);
    TIMELINE("a@0 a@0 a@0");
    ENDINGS("a:OK@10 a:OK@20 a:OK@30 a:UNFINISHED paused:OK@30");
}

SIMULATED_FOR(EVERY_KIND, and_for_a_transaction_on_one_of_its_lanes) {
    device = DEVICE();
    tl_scheduler *lane = new_lane(device, NULL);
    SEND(lane, "t", .sleeps = 10, EXCLUSIVE);
    SEND(lane, "u", .sleeps = 10, EXCLUSIVE);
    run_until(5);
    track("paused", pause_of(device));
    run_until(30);
    TIMELINE("t@0 t'@10");
    ENDINGS("t:OK@10 u:UNFINISHED paused:OK@10");
}

SIMULATED_FOR(EVERY_KIND, an_early_resume_cancels_its_task) {
    device = DEVICE();
    SEND(device, "a", .holds = 10);
    SEND(device, "b");
    run_until(2);
    track("paused", pause_of(device));
    resume_at(5);
    run_until(20);
    ENDINGS("a:OK@10 b:OK@10 paused:CANCELLED@5");
}

SIMULATED_FOR(EVERY_KIND, pauses_are_counted_for_each_scheduler) {
    device = DEVICE();
    tl_scheduler *lane = new_lane(device, NULL);
    OK(tl_scheduler_pause(device, NULL));
    OK(tl_scheduler_pause(device, NULL));
    GIVES(tl_scheduler_resume(lane), TL_INVALID_ARGUMENT);
    OK(tl_scheduler_pause(lane, NULL));
    SEND(lane, "lane");
    SEND(device, "parent");
    resume_at(10);
    resume_at(20);
    GIVES(tl_scheduler_resume(device), TL_INVALID_ARGUMENT);
    SEND(new_lane(device, NULL), "sibling", .job.delay = TL_MS(5));
    run_until(30);
    OK(tl_scheduler_resume(lane));
    TIMELINE("parent@20 sibling@25 lane@30");
}

SIMULATED_FOR(SERIAL, held_work_is_queued_under_the_usual_rules) {
    device = DEVICE(.queue_capacity = 2);
    pause_of(device);
    SEND(device, "old", .job.key = 1);
    SEND(device, "late", .job.timeout = TL_MS(10));
    SEND(device, "extra");
    SEND(device, "new", .job.key = 1);
    SEND(device, "urgent", URGENT);
    resume_at(20);
    TIMELINE("urgent@20 new@20");
    ENDINGS("old:SUPERSEDED@0 late:TIMED_OUT@10 extra:QUEUE_FULL new:OK@20 urgent:OK@20");
}

SIMULATED_FOR(EVERY_KIND, ticks_are_skipped_and_keep_their_phase) {
    device = DEVICE();
    SEND(device, "p", .period = 100);
    run_until(50);
    pause_of(device);
    resume_at(350);
    run_until(450);
    TIMELINE("p@0 p@400");
}

SIMULATED_FOR(POOL | WATCHED, none_of_it_is_a_stall) {
    struct seen_event *events = watch_events("device");
    device = DEVICE(.stall_after = TL_MS(10), .on_stall = TL_STALL_FAIL_FAST);
    pause_of(device);
    SEND(device, "a");
    run_until(5000);
    OK(tl_check_health(TL_MS(10)));
    resume_at(5000);
    ENDINGS("a:OK@5000");
    CHECK(events[TL_EVENT_STALL].count == 0 && events[TL_EVENT_STARVATION].count == 0);
}

POST_FN(pause_here) { track("paused", pause_of(device)); }

POST_FN(post_around_a_pause) {
    OK(tl_post(device, mark_post, "x"));
    OK(tl_post(device, mark_post, "x"));
    pause_here(NULL);
}

/* A runner may already have taken the later posts, as a batch or into a worker's own queue. */
SIMULATED_FOR(EVERY_KIND, a_post_can_pause_its_own_scheduler) {
    device = DEVICE();
    SEND(device, "a", .holds = 5);
    OK(tl_post(device, post_around_a_pause, NULL));
    for (int i = 0; i < 3; i++) OK(tl_post(device, mark_post, "x"));
    resume_at(20);
    TIMELINE("a@0 x@20 x@20 x@20 x@20 x@20");
    ENDINGS("a:OK@5 paused:OK@5");
}

ITEM_FN(pause_at_the_third) {
    if (bump(context) == 3) pause_here(NULL);
    return 0;
}

SIMULATED_FOR(EVERY_KIND, a_foreach_stops_between_items) {
    static latch items;
    device = DEVICE();
    tl_task *task = foreach_on(device, FOREACH(.count = 1000, .body = pause_at_the_third, .context = &items));
    run_until(10);
    CHECK_EQ(items, 3);
    resume_at(20);
    ENDS(task, TL_OK);
    CHECK_EQ(items, 1000);
}

SIMULATED(a_long_running_job_is_held_too) {
    device = fixed_pool(1);
    pause_of(device);
    SEND(device, "a", .job.flags = TL_JOB_LONG_RUNNING);
    resume_at(20);
    TIMELINE("a@20");
}

SIMULATED_FOR(DEVICES, so_is_the_next_attempt_to_connect) {
    static struct link link = {"link", .is_down = true};
    device = DEVICE(LINKED(&link));
    run_until(10);
    pause_of(device);
    CHECK_EQ(STATE_OF(device), TL_STATE_PAUSED | TL_STATE_OFFLINE);
    resume_at(1000);
    TIMELINE("+link@0 +link@1000");
}

/* ---- Closing ---- */

SIMULATED_FOR(EVERY_KIND, a_shutdown_lifts_every_pause_of_the_scheduler_and_its_lanes) {
    device = DEVICE();
    tl_scheduler *lane = new_lane(device, NULL);
    pause_of(device);
    pause_of(device);
    pause_of(lane);
    SEND(device, "a");
    SEND(lane, "b");
    run_until(10);
    OK(tl_scheduler_shutdown(device, TL_SHUTDOWN_DRAIN, PATIENCE));
    ENDINGS("a:OK@10 b:OK@10");
    CHECK_EQ(STATE_OF(device), TL_STATE_CLOSED);
    GIVES(tl_scheduler_pause(device, NULL), TL_CLOSED);
}

SIMULATED_FOR(EVERY_KIND & ~LOOP, so_does_the_last_release) {
    device = CREATE_DEVICE();
    pause_of(device);
    SEND(device, "a");
    track("closed", closed(device));
    run_until(10);
    tl_scheduler_release(device);
    ENDINGS("a:OK@10 closed:OK@10");
}

SIMULATED_FOR(DEVICES, a_disconnect_waits_for_the_resume) {
    static struct link link = {.name = "link"};
    device = DEVICE(LINKED(&link));
    settle();
    pause_of(device);
    OK(tl_scheduler_disconnect(device));
    run_until(10);
    OK(tl_scheduler_resume(device));
    settle();
    TIMELINE("+link@0 -link@10");
}

POST_FN(mark_close) { mark("close"); }

SIMULATED_FOR(EVERY_KIND, a_lane_can_close_under_a_paused_parent) {
    static struct link link = {.name = "link"};
    device = DEVICE();
    tl_scheduler *idle = NEW_LANE(device, .on_close = mark_close, LINKED(&link));
    tl_scheduler *busy = NEW_LANE(device, .on_close = mark_close);
    settle();
    pause_of(device);
    SEND(device, "held");
    SEND(busy, "queued");
    OK(tl_scheduler_shutdown(idle, TL_SHUTDOWN_DRAIN, PATIENCE));
    OK(tl_scheduler_shutdown(busy, TL_SHUTDOWN_CANCEL, PATIENCE));
    TIMELINE("+link@0 -link@0 close@0 close@0");
    ENDINGS("held:UNFINISHED queued:CANCELLED@0");
}

/* ---- On the real clock ---- */

static atomic_bool is_paused, is_over;
static latch runs;

POST_FN(post_again) {
    CHECK(!is_paused);
    bump(&runs);
    if (!is_over) OK(tl_resume(tl_current_scheduler(), post_again, NULL));
    CHECK(!is_paused);
}

static void pause_under_load(void) {
    tl_scheduler *lane = NEW_LANE(device, .concurrency = 2);
    for (int i = 0; i < 8; i++) OK(tl_post(i % 2 ? lane : device, post_again, NULL));
    REPEAT(round, 300) {
        tl_task *paused = NULL;
        AWAIT(&runs, runs + 10);
        OK(tl_scheduler_pause(device, &paused));
        OK(finish(paused));
        is_paused = true;
        spin(random_below(TL_US(100)));
        is_paused = false;
        OK(tl_scheduler_resume(device));
    }
    is_over = true;
}

CASE_FOR(EVERY_KIND, no_step_is_running_once_its_task_has_succeeded) {
    device = current_kind == POOL ? fixed_pool(4) : subject();
    pause_under_load();
}
