/* TL_JOB_CONTINUES. */
#include "device.h"

#define CONTINUES .job.flags = TL_JOB_CONTINUES

static tl_scheduler *device;

JOB_FN(send_each_sort) {
    SEND(device, "low", CONTINUES, .job.priority = TL_PRIORITY_LOW);
    SEND(device, "plain");
    SEND(device, "high", .job.priority = TL_PRIORITY_HIGH);
    SEND(device, "continued", CONTINUES);
    return 0;
}

SIMULATED_FOR(DEVICES, it_takes_the_submitters_priority_in_place_of_the_normal_one) {
    device = DEVICE();
    submit(device, send_each_sort, NULL, JOB(.priority = TL_PRIORITY_URGENT));
    TIMELINE("continued high plain low");
}

SIMULATED_FOR(DEVICES, it_needs_no_room) {
    device = DEVICE(.queue_capacity = 1);
    SEND(device, "busy", .holds = 10);
    settle();
    SEND(device, "queued");
    SEND(device, "plain");
    SEND(device, "continued", CONTINUES);
    run_until(10);
    ENDINGS("busy:OK queued:OK plain:QUEUE_FULL continued:OK");
}

JOB_FN(continue_on_the_device) {
    SEND(device, "continued", CONTINUES);
    return 0;
}

SIMULATED_FOR(DEVICES, a_transaction_elsewhere_does_not_get_it_past_a_shutdown) {
    device = DEVICE();
    SEND(device, "busy", .holds = 10);
    settle();
    begin_shutdown(device, TL_SHUTDOWN_DRAIN);
    submit(new_dedicated(NULL), continue_on_the_device, NULL, JOB(.flags = TL_JOB_EXCLUSIVE));
    run_until(10);
    ENDINGS("busy:OK continued:CLOSED");
}
