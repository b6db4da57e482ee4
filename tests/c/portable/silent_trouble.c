/* Hangs and failures that no caller is there to see show in events and in the dump. */
#include "timeline.h"

#include <stdio.h>

#define STALL_AFTER TL_SECONDS(1)

static tl_scheduler *scheduler;
static struct seen_event *stall, *recovery;

static char dumped[1 << 16];

static void append(void *context, const char *bytes, size_t length) {
    size_t *used = context;
    CHECK(*used + length < sizeof dumped);
    memcpy(dumped + *used, bytes, length);
    *used += length;
    dumped[*used] = '\0';
}

static const char *dump(int32_t format) {
    size_t used = 0;
    OK(tl_dump(format, append, &used));
    return dumped;
}

/* The JSON from this field of the scheduler named "device" on. */
static const char *field_of_device(const char *key) {
    const char *device = strstr(dump(TL_FORMAT_JSON), "\"name\":\"device\"");
    CHECK_CONTAINS(device, key);
    return strstr(device, key) + strlen(key);
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* ---- Stalls ------------------------------------------------------------------------------- */

static void watch_for_stalls(void) {
    struct seen_event *events = watch_events("device");
    stall = &events[TL_EVENT_STALL];
    recovery = &events[TL_EVENT_RECOVERED];
}

static void check_stalled_in(const char *culprit) {
    CHECK_EQ(stall->count, 1);
    CHECK(strstr(stall->job_name, culprit) || strstr(stall->message, culprit));
    CHECK(starts_with(field_of_device("\"stalled\":"), "true"));
    CHECK_CONTAINS(dumped, culprit);
    CHECK_CONTAINS(dump(TL_FORMAT_TEXT), culprit);
}

/* It looks at the dump itself, since the case's own thread is waiting for it. */
static void hang_in(const char *hook) {
    pass_time(STALL_AFTER - 1);
    CHECK_EQ(stall->count, 0);
    pass_time(TL_SECONDS(60));
    check_stalled_in(hook);
}

START_FN(hang_in_on_start) {
    hang_in("on_start");
    return 0;
}

STOP_FN(hang_in_on_stop) { hang_in("on_stop"); }

CASE(hang_in_on_start_is_a_stall) {
    watch_for_stalls();
    start_timeline();
    scheduler = NEW_DEDICATED(.name = "device", .stall_after = STALL_AFTER, .on_start = hang_in_on_start);
    AWAIT(&recovery->count, 1);
    flush(scheduler);
    CHECK_EQ(stats_of(scheduler).stalls, 1);
}

CASE(hang_in_on_stop_is_a_stall) {
    watch_for_stalls();
    start_timeline();
    scheduler = NEW_DEDICATED(.name = "device", .stall_after = STALL_AFTER, .on_stop = hang_in_on_stop);
    OK(tl_scheduler_shutdown(scheduler, TL_SHUTDOWN_DRAIN, DAY));
    CHECK_EQ(stall->count, 1);
}

CASE(so_is_one_after_the_last_release) {
    watch_for_stalls();
    start_timeline();
    OK(tl_dedicated_create(OPTIONS(tl_dedicated_options, .name = "device", .stall_after = STALL_AFTER,
                                   .on_stop = hang_in_on_stop),
                           &scheduler));
    tl_scheduler_release(scheduler);
    pass_time(DAY);
    CHECK_EQ(stall->count, 1);
}

CASE(hangs_in_the_hooks_of_a_pool_are_stalls_too) {
    watch_for_stalls();
    start_timeline();
    scheduler = NEW_POOL(.name = "device", .max_threads = 1, .on_start = hang_in_on_start,
                         .on_stop = hang_in_on_stop);
    settle();
    stall->count = 0;
    OK(tl_scheduler_shutdown(scheduler, TL_SHUTDOWN_DRAIN, DAY));
    CHECK_EQ(stall->count, 1);
}

static tl_promise *lost;

JOB_FN(lose_the_promise) { return tl_job_defer(job, &lost); }
JOB_FN(await_a_lost_promise) {
    return tl_job_step(job) ? 0 : tl_job_await(job, tl_task_retain(promised(&lost)));
}

static void start_watched_device(void) {
    watch_for_stalls();
    scheduler = timeline_device(.stall_after = STALL_AFTER);
}

/* The job "read tank" has just been asked to stop. */
static void check_it_stalls_until_the_promise_is_kept(void) {
    pass_time(STALL_AFTER - 1);
    CHECK_EQ(stall->count, 0);
    pass_time(STALL_AFTER + 1);
    check_stalled_in("read tank");
    char length[32];
    snprintf(length, sizeof length, " %ld ms after", (long)(STALL_AFTER / TL_MS(1)));
    CHECK_CONTAINS(stall->message, length);
    pass_time(HOUR);
    CHECK(stall->count == 1 && recovery->count == 0);
    tl_promise_complete(lost, 0, NULL);
    settle();
    CHECK_EQ(recovery->count, 1);
}

CASE_FOR(WATCHED, deferred_job_is_a_stall_only_long_after_it_was_asked_to_stop) {
    start_watched_device();
    tl_task *task = submit(scheduler, lose_the_promise, NULL, JOB(.name = "read tank"));
    pass_time(HOUR);
    OK(tl_task_cancel(task));
    check_it_stalls_until_the_promise_is_kept();
    CHECK(starts_with(field_of_device("\"stalled\":"), "false"));
}

CASE_FOR(WATCHED, so_is_an_awaiting_job_that_outlives_its_timeout) {
    start_watched_device();
    submit(scheduler, await_a_lost_promise, NULL, JOB(.name = "read tank", .timeout = HOUR));
    pass_time(HOUR);
    check_it_stalls_until_the_promise_is_kept();
}

JOB_FN(lose_the_promise_after_the_timeout) {
    pass_time(TL_MS(2));
    return lose_the_promise(arg, job);
}

CASE_FOR(WATCHED, so_is_one_that_begins_to_wait_after_its_stop) {
    start_watched_device();
    submit(scheduler, lose_the_promise_after_the_timeout, NULL,
           JOB(.name = "read tank", .timeout = TL_MS(1)));
    pass_time(TL_MS(1));
    check_it_stalls_until_the_promise_is_kept();
}

CASE_FOR(WATCHED, so_is_a_tick_that_outlives_its_timeout) {
    start_watched_device();
    every(scheduler, DAY, lose_the_promise, NULL, JOB(.name = "read tank", .timeout = TL_MS(50)));
    pass_time(TL_MS(50));
    check_it_stalls_until_the_promise_is_kept();
}

CASE_FOR(WATCHED, so_is_a_job_that_holds_up_a_shutdown) {
    start_watched_device();
    submit(scheduler, lose_the_promise, NULL, JOB(.name = "read tank"));
    settle();
    GIVES(tl_scheduler_shutdown(scheduler, TL_SHUTDOWN_CANCEL, 0), TL_UNFINISHED);
    check_it_stalls_until_the_promise_is_kept();
}

CASE_FOR(WATCHED, job_that_ends_soon_after_its_stop_is_no_stall) {
    start_watched_device();
    submit(scheduler, lose_the_promise, NULL, JOB(.timeout = HOUR));
    pass_time(HOUR + STALL_AFTER - 1);
    tl_promise_cancel(lost);
    pass_time(HOUR);
    CHECK_EQ(stall->count, 0);
}

/* ---- Failures ----------------------------------------------------------------------------- */

JOB_FN(fail_with_message) { return tl_job_fail(job, 110, arg); }

static void check_last_failure_is(const char *message) {
    CHECK_CONTAINS(dump(TL_FORMAT_TEXT), message);
    const char *value = field_of_device("\"last_failure\":");
    const char *found = strstr(value, message), *next_scheduler = strstr(value, "\"last_failure\":");
    CHECK_CONTAINS(value, message);
    CHECK(!next_scheduler || found < next_scheduler);
}

CASE_FOR(EVERY_KIND, last_failure_that_nobody_saw_shows_in_the_dump) {
    tl_task *task = NULL;
    scheduler = timeline_device();
    flush(scheduler);
    CHECK(starts_with(field_of_device("\"last_failure\":"), "null"));

    OK(tl_submit(scheduler, fail_with_message, "no handle", NULL, NULL));
    settle();
    check_last_failure_is("no handle");

    OK(tl_submit(scheduler, fail_with_message, "never looked at", NULL, &task));
    settle();
    tl_task_release(task);
    settle();
    check_last_failure_is("never looked at");
    CHECK(!strstr(dumped, "no handle"));

    every(scheduler, HOUR, fail_with_message, "failed tick", NULL);
    settle();
    flush(scheduler);
    check_last_failure_is("failed tick");
}

CASE_FOR(DEDICATED, each_scheduler_has_its_own_last_failure) {
    scheduler = timeline_device();
    OK(tl_submit(scheduler, fail_with_message, "of the first", NULL, NULL));
    settle();
    OK(tl_submit(new_dedicated(NULL), fail_with_message, "of the second", NULL, NULL));
    settle();
    check_last_failure_is("of the first");
    CHECK_CONTAINS(dumped, "of the second");
}

CASE_FOR(POOL | DEDICATED, periodic_job_counts_every_failure_and_keeps_the_first_16) {
    enum { TICKS = 100, KEPT = 16 };
    tl_task *poll = every(timeline_device(), TL_SECONDS(1), fail_with_message, "no answer", NULL);
    pass_time(TL_SECONDS(TICKS) - 1);
    OK(tl_task_cancel(poll));
    ENDS(poll, TL_CANCELLED);
    CHECK_EQ(tl_task_error_count(poll), TICKS);
    for (uint64_t i = 0; i < KEPT; i++) {
        const tl_result *error = tl_task_error(poll, i);
        CHECK(error && error->index == i && error->code == 110);
        CHECK_CONTAINS(error->message, "no answer");
    }
    CHECK(tl_task_error(poll, KEPT) == NULL);
}

CASE(waiters_of_a_limiter_show_in_the_dump) {
    start_timeline();
    tl_limiter *limiter = NEW_LIMITER(.concurrency = 1);
    for (int i = 0; i < 4; i++) enter_async(limiter, NULL);
    CHECK_CONTAINS(strstr(dump(TL_FORMAT_JSON), "\"limiters\""), "\"waiting\":3");
}
