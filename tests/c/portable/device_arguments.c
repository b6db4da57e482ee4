/* Bad options for transactions, connections, polls and tickets: the message names the field. */
#include "device.h"

static tl_scheduler *made;
static tl_task *task;

#define BAD_LANE(field, ...)                                                                                 \
    BAD(tl_lane_create(tl_default_pool(), OPTIONS(tl_lane_options, __VA_ARGS__), &made), field)
#define BAD_DEVICE(field, ...)                                                                               \
    (BAD_LANE(field, __VA_ARGS__),                                                                           \
     BAD(tl_dedicated_create(OPTIONS(tl_dedicated_options, __VA_ARGS__), &made), field))

CASE(rules_of_a_device) {
    BAD_DEVICE("on_offline", .connect = never_job, .on_offline = 2);
    BAD_DEVICE("on_offline", .connect = never_job, .on_offline = -1);
    BAD_DEVICE("backoff", .connect = never_job, .backoff = TL_SECONDS(2), .backoff_max = TL_SECONDS(1));
    BAD_DEVICE("disconnect", .disconnect = never_post);
    BAD_DEVICE("connect_timeout", .connect_timeout = HOUR);
    BAD_DEVICE("backoff", .backoff = TL_MS(1));
    BAD_DEVICE("backoff_max", .backoff_max = HOUR);
    BAD_DEVICE("on_offline", .on_offline = TL_OFFLINE_WAIT);
    BAD_LANE("gap", .gap = 1, .concurrency = 2);
    BAD(tl_scheduler_set_concurrency(NEW_LANE(tl_default_pool(), .gap = 1), 0, 2), "gap");
}

static void check_flags_are_refused(tl_scheduler *scheduler, uint32_t flags, bool by_every_too) {
    tl_job_options options = *JOB(.flags = flags, .done = never_done);
    BAD(tl_submit(scheduler, never_job, NULL, &options, &task), "flags");
    BAD(tl_call(scheduler, never_job, NULL, &options, NULL), "flags");
    BAD(tl_call_async(scheduler, never_job, NULL, &options, &task), "flags");
    BAD(tl_task_then(ended_as(TL_OK), TL_AFTER_ANY, scheduler, never_job, NULL, &options, &task), "flags");
    if (by_every_too) BAD(tl_every(scheduler, HOUR, never_job, NULL, &options, &task), "flags");
}

CASE_FOR(POOL | CUSTOM, flags_that_this_kind_cannot_honour) {
    check_flags_are_refused(subject(), TL_JOB_EXCLUSIVE, true);
    check_flags_are_refused(current_kind == POOL ? tl_default_pool() : tl_inline_scheduler(),
                            TL_JOB_EXCLUSIVE, true);
    if (current_kind == POOL) check_flags_are_refused(subject(), TL_JOB_DROP_OLDEST, true);
}

CASE(options_of_polls_elsewhere) {
    tl_scheduler *thread = new_dedicated(NULL);
    check_flags_are_refused(thread, TL_EVERY_SPREAD, false);
    check_flags_are_refused(thread, TL_EVERY_ALIGNED, false);
    check_flags_are_refused(thread, TL_EVERY_SPREAD | TL_EVERY_ALIGNED, true);
    BAD(tl_submit(thread, never_job, NULL, JOB(.tick_done = never_done), &task), "tick_done");
    BAD(tl_call(thread, never_job, NULL, JOB(.tick_done = never_done), NULL), "tick_done");
    BAD(tl_call_async(thread, never_job, NULL, JOB(.tick_done = never_done), &task), "tick_done");
}

CASE(changes_to_what_is_not_a_poll) {
    tl_task *others[] = {NULL, (tl_task *)new_token(), delay(HOUR, NULL),
                         submit(tl_default_pool(), never_job, NULL, JOB(.delay = HOUR))};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        BAD(tl_every_set_period(others[i], HOUR), "periodic");
        BAD(tl_every_trigger(others[i]), "periodic");
    }
    BAD(tl_every_set_period(every(tl_default_pool(), HOUR, succeed, NULL, NULL), 0), "period");
}

CASE(pausing_and_disconnecting) {
    tl_scheduler *others[] = {NULL, (tl_scheduler *)new_token(), tl_default_pool(), tl_inline_scheduler()};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        BAD(tl_scheduler_pause(others[i], &task), "scheduler");
        BAD(tl_scheduler_resume(others[i]), "scheduler");
        BAD(tl_scheduler_disconnect(others[i]), "scheduler");
    }
    BAD(tl_scheduler_resume(new_dedicated(NULL)), "pause");
    BAD(tl_scheduler_disconnect(new_lane(new_dedicated(NULL), NULL)), "connect");
    BAD(tl_resume_job(NULL, 1, never_post, NULL), "scheduler");
    BAD(tl_resume_job(tl_default_pool(), 1, NULL, NULL), "fn");
}

CASE(asynchronous_calls) {
    tl_scheduler *pool = tl_default_pool();
    BAD(tl_call_async(NULL, never_job, NULL, NULL, &task), "scheduler");
    BAD(tl_call_async(pool, NULL, NULL, NULL, &task), "fn");
    BAD(tl_call_async(pool, never_job, &task, JOB(.timeout = HOUR), &task), "arg_size");
}

CASE(an_asynchronous_call_waits_for_room_only_if_it_may_block) {
    tl_scheduler *thread = NEW_DEDICATED(.queue_capacity = 1);
    struct probe *holder = hold(thread);
    OK(tl_submit(thread, succeed, NULL, NULL, NULL));
    BAD(tl_call_async(thread, never_job, NULL, JOB(.room_timeout = MOMENT), &task), "room_timeout");
    uint64_t before = tl_now();
    GIVES(
        tl_call_async(thread, never_job, NULL, JOB(.flags = TL_JOB_MAY_BLOCK, .room_timeout = MOMENT), &task),
        TL_QUEUE_FULL);
    CHECK_AT_LEAST(tl_now() - before, MOMENT);
    let_go(holder);
}

CASE(tickets) {
    tl_ticket ticket = 0;
    BAD(tl_ticket_create(1, 0, NULL, &ticket, &task), "timeout");
    BAD(tl_ticket_create(1, HOUR, (tl_token *)tl_default_pool(), &ticket, &task), "token");
    BAD(tl_ticket_create(1, HOUR, NULL, NULL, &task), "ticket");
    BAD(tl_ticket_create(1, HOUR, NULL, &ticket, NULL), "out");
    GIVES(tl_ticket_create(SIZE_MAX, HOUR, NULL, &ticket, &task), TL_NO_RESOURCES);
    CHECK(ticket == 0 && task == NULL);
    OK(tl_ticket_create(1, HOUR, NULL, &ticket, &task));
    BAD(tl_ticket_complete(ticket, 0, NULL, 1), "reply");
    GIVES(tl_task_wait(keep(task), 0), TL_UNFINISHED);
}

RANGE_FN(never_range) { return never_job(NULL, job); }

CASE(ordered_ranges) {
    BAD(tl_foreach(tl_default_pool(),
                   FOREACH(.flags = TL_FOREACH_ORDERED, .count = 1, .range_body = never_range), &task),
        "TL_FOREACH_ORDERED");
}

CASE(a_pool_refuses_each_option_that_needs_an_order_whatever_comes_with_it) {
    tl_scheduler *pool = fixed_pool(1);
    for (unsigned set = 1; set < 16; set++) {
        const uint32_t flags = (set & 2 ? TL_JOB_DROP_OLDEST : 0) | (set & 4 ? TL_JOB_EXCLUSIVE : 0) |
                               (set & 8 ? TL_JOB_LONG_RUNNING : 0);
        if (flags != TL_JOB_LONG_RUNNING || set & 1)
            BAD(tl_submit(pool, never_job, NULL, JOB(.flags = flags, .key = set & 1), NULL), " needs a ");
    }
}
