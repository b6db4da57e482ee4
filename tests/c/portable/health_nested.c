/* tl_check_health, while a dedicated thread is stuck in a job of another scheduler. */
#include "device.h"

static tl_scheduler *device;

POST_FN(hang_briefly) { OK(tl_sleep(TL_MS(500))); }

static void check_that_the_device_is_named(void) {
    run_until(200);
    OK(tl_check_health(TL_MS(201)));
    GIVES(tl_check_health(TL_MS(100)), TL_STALLED);
    CHECK_CONTAINS(tl_last_error(), "device");
    run_until(500);
    OK(tl_check_health(1));
}

static void enqueue_on_the_device(void *context, tl_fn run, void *work) { OK(tl_post(context, run, work)); }

SIMULATED(a_custom_schedulers_job_holds_the_dedicated_thread_that_runs_it) {
    device = NEW_DEDICATED(.name = "device");
    tl_custom_options options = {.size = sizeof options, .enqueue = enqueue_on_the_device, .context = device};
    tl_scheduler *custom;
    OK(tl_custom_create(&options, &custom));
    OK(tl_post(custom, hang_briefly, NULL));
    check_that_the_device_is_named();
    tl_scheduler_release(custom);
}

POST_FN(pump_a_loop) {
    tl_scheduler *loop;
    OK(tl_loop_create(NULL, &loop));
    OK(tl_post(loop, hang_briefly, NULL));
    OK(tl_loop_run(loop, 0, NULL));
    tl_scheduler_release(loop);
}

SIMULATED(a_loops_job_holds_the_dedicated_thread_that_pumps_it) {
    device = NEW_DEDICATED(.name = "device");
    OK(tl_post(device, pump_a_loop, NULL));
    check_that_the_device_is_named();
}
