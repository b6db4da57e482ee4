/* A device is stuck when its job runs another scheduler's job, and that one hangs. */
#include "device.h"

static tl_scheduler *device;
static struct seen_event *events;

JOB_FN(hang_briefly) { return tl_sleep(TL_MS(500)); }

static void start_device(void) {
    events = watch_events("device");
    device = DEVICE(.stall_after = TL_MS(300));
}

static void check_that_the_device_is_stuck(void) {
    run_until(200);
    OK(tl_check_health(TL_MS(201)));
    GIVES(tl_check_health(TL_MS(100)), TL_STALLED);
    CHECK_CONTAINS(tl_last_error(), "device");
    CHECK_EQ(events[TL_EVENT_STALL].count, 0);
    run_until(400);
    CHECK_EQ(events[TL_EVENT_STALL].count, 1);
    run_until(500);
    OK(tl_check_health(1));
    CHECK_EQ(events[TL_EVENT_RECOVERED].count, 1);
}

static void enqueue_on_the_device(void *context UNUSED, tl_fn run, void *work) {
    OK(tl_post(device, run, work));
}

SIMULATED_FOR(WATCHED, in_a_job_of_a_custom_scheduler) {
    start_device();
    submit(NEW_CUSTOM(.enqueue = enqueue_on_the_device), hang_briefly, NULL, NULL);
    check_that_the_device_is_stuck();
}

/* With an argument, the job that hangs is on a lane of the loop. */
JOB_FN(pump_a_loop) {
    tl_scheduler *loop = new_loop(NULL);
    submit(arg ? NEW_LANE(loop, .name = "lane of the device's loop") : loop, hang_briefly, NULL, NULL);
    OK(tl_loop_run(loop, 0, NULL));
    begin_shutdown(loop, TL_SHUTDOWN_DRAIN);
    GIVES(tl_loop_run(loop, 0, NULL), TL_CLOSED);
    return 0;
}

SIMULATED_FOR(WATCHED, in_a_job_of_a_loop) {
    start_device();
    submit(device, pump_a_loop, NULL, NULL);
    check_that_the_device_is_stuck();
}

SIMULATED_FOR(WATCHED, in_a_job_of_a_lane_on_a_loop) {
    start_device();
    submit(device, pump_a_loop, AS_ARG(1), NULL);
    check_that_the_device_is_stuck();
}

static void check_that_only_the_watchdog_sees(tl_job_fn connect) {
    events = watch_events("device");
    submit(DEVICE(.name = "device", .connect = connect, .stall_after = TL_MS(100)), succeed, NULL, NULL);
    run_until(200);
    OK(tl_check_health(TL_MS(100)));
    AWAIT(&events[TL_EVENT_STALL].count, 1);
    run_until(500);
    AWAIT(&events[TL_EVENT_RECOVERED].count, 1);
}

SIMULATED_FOR(WATCHED, in_a_loop_of_its_connect_is_a_stall_and_still_healthy) {
    check_that_only_the_watchdog_sees(pump_a_loop);
}

JOB_FN(hang_in_line) { return tl_submit(tl_inline_scheduler(), hang_briefly, NULL, NULL, NULL); }

SIMULATED_FOR(WATCHED, in_an_inline_job_of_its_connect_is_a_stall_and_still_healthy) {
    check_that_only_the_watchdog_sees(hang_in_line);
}
