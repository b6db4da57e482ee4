/* Every malloc and mmap in the process fails, the C library's own too. New work is refused, and accepted work
 * still runs, stops and ends. */
#include "process.h"
#include "watched_heap.h"

enum { MANY = 20000, LANES = 2000 };
static latch runs, dones, closings;

/* The closing tl_shutdown_all runs without memory too, unless a case says otherwise. */
POST_FN(give_memory_back) { heap_refuses = false; }

static void take_memory_away(void) {
    at_end(give_memory_back, NULL);
    heap_refuses = true;
}

CASE(from_the_first_call_on) {
    tl_scheduler *scheduler = NULL;
    tl_token *token = NULL;
    tl_task *task = NULL;
    take_memory_away();
    GIVES(tl_submit(tl_default_pool(), never_job, NULL, JOB(.done = never_done), NULL), TL_NO_RESOURCES);
    CHECK_CONTAINS(tl_last_error(), "memory");
    GIVES(tl_post(tl_default_pool(), never_post, NULL), TL_NO_RESOURCES);
    GIVES(tl_dedicated_create(NULL, &scheduler), TL_NO_RESOURCES);
    GIVES(tl_pool_create(NULL, &scheduler), TL_NO_RESOURCES);
    GIVES(tl_token_create(NULL, 0, &token), TL_NO_RESOURCES);
    GIVES(tl_delay(1, NULL, &task), TL_NO_RESOURCES);
    GIVES(tl_trace_start(0), TL_NO_RESOURCES);
    CHECK(tl_arg_alloc(1) == NULL);

    /* What those calls left in the reserve does not keep the library from recovering. */
    heap_refuses = false;
    OK(tl_call(tl_default_pool(), succeed, NULL, JOB(.delay = 1), NULL));
    flush(new_dedicated(NULL));
}

JOB_FN(nap_and_fail) {
    if (tl_job_step(job) == 0) return tl_job_sleep(job, TL_US(100));
    bump(&runs);
    return tl_job_fail(job, 7, "each failure has a message of its own");
}

DONE_FN(count_failure) {
    /* The first failures are whole. The rest find no room in the reserve for their code and message. */
    GIVES(result->status, TL_FAILED);
    if (dones == 0 || result->code != TL_NO_RESOURCES) CHECK_EQ(result->code, 7);
    bump(&dones);
}

/* Far more jobs than the reserve could hold anything for. Their tasks, and so their results, are kept. */
CASE_FOR(EVERY_KIND, a_long_queue_runs) {
    tl_scheduler *scheduler = subject();
    struct probe *holder = hold(scheduler);
    for (int i = 0; i < MANY; i++)
        submit(scheduler, nap_and_fail, NULL, JOB(.done = count_failure, .timeout = HOUR));
    take_memory_away();
    let_go(holder);
    AWAIT(&dones, MANY);
    CHECK_EQ(runs, MANY);
}

CASE_FOR(EVERY_KIND, a_long_queue_is_cancelled) {
    tl_scheduler *scheduler = subject(.on_close = count_post, .context = &closings);
    tl_token *token = new_token();
    struct probe *holder = hold(scheduler);
    for (int i = 0; i < MANY; i++)
        OK(tl_submit(scheduler, never_job, &dones, JOB(.done = count_done, .token = i % 2 ? token : NULL),
                     NULL));
    take_memory_away();
    OK(tl_token_cancel(token));
    AWAIT(&dones, MANY / 2);
    GIVES(tl_scheduler_shutdown(scheduler, TL_SHUTDOWN_CANCEL, 0), TL_UNFINISHED);
    AWAIT(&dones, MANY);
    let_go(holder);
    AWAIT(&closings, 1);
}

CASE(a_race_never_names_the_wrong_winner) {
    static tl_task *races[MANY];
    tl_promise *promise = NULL;
    tl_task *runners[] = {delay(HOUR, NULL), promised(&promise)};
    for (int i = 0; i < MANY; i++) OK(tl_when_any(runners, 2, &races[i]));
    take_memory_away();
    tl_promise_complete(promise, 0, NULL);
    for (int i = 0; i < MANY; i++) {
        const tl_result *result = result_of(races[i]);
        if (i == 0 || result->code != TL_NO_RESOURCES) CHECK(result->status == TL_OK && result->index == 1);
    }
    for (int i = 0; i < MANY; i++) tl_task_release(races[i]);
}

static int32_t await_arg(void *task, tl_job *job) {
    return tl_job_step(job) == 0 ? tl_job_await(job, tl_task_retain(task)) : count_job(&runs, job);
}

CASE_FOR(POOL | DEDICATED | LANE, many_waiting_jobs_wake_at_once) {
    tl_scheduler *scheduler = subject();
    tl_promise *promise = NULL;
    tl_task *awaited = promised(&promise);
    for (int i = 0; i < MANY; i++) {
        OK(tl_submit(scheduler, await_arg, awaited, NULL, NULL));
        OK(tl_task_on_done(awaited, scheduler, count_done, &dones));
    }
    flush(scheduler);
    struct probe *holder = hold(scheduler);
    take_memory_away();
    tl_promise_complete(promise, 0, NULL);
    let_go(holder);
    AWAIT(&runs, MANY);
    AWAIT(&dones, MANY);
}

static void open_lanes(int count) {
    tl_scheduler *lane = NULL;
    for (int i = 0; i < MANY; i++) {
        if (i < count) lane = NEW_LANE(tl_default_pool(), .on_close = count_post, .context = &closings);
        OK(tl_every(lane, HOUR, succeed, &dones, JOB(.done = count_done), NULL));
        OK(tl_task_on_done(delay(HOUR, NULL), tl_inline_scheduler(), count_done, &dones));
    }
}

static void check_all_shuts_down(int lanes) {
    OK(tl_shutdown_all(PATIENCE));
    CHECK_EQ(closings, lanes);
    CHECK_EQ(dones, 2 * MANY);
}

CASE(many_timers_and_lanes_shut_down) {
    open_lanes(LANES);
    take_memory_away();
    check_all_shuts_down(LANES);
}

/* The library has then asked again and again. */
POST_FN(give_memory_back_later) {
    EVENTUALLY(heap_refuses);
    const long calls = heap_calls;
    EVENTUALLY(heap_calls > calls + 100);
    heap_refuses = false;
}

CASE(a_list_too_long_for_the_reserve_waits_for_memory) {
    open_lanes(MANY);
    struct os_thread *giver = os_thread_start(give_memory_back_later, NULL);
    take_memory_away();
    check_all_shuts_down(MANY);
    os_thread_join(giver);
}

CASE_FOR(POOL | DEDICATED | LANE, polls_go_on) {
    every(subject(), TL_US(100), nap_and_fail, NULL, JOB(.timeout = HOUR));
    take_memory_away();
    AWAIT(&runs, runs + 1000);
}

JOB_FN(fail_at_length) {
    static char message[100000];
    memset(message, 'x', sizeof message - 1);
    return tl_job_fail(job, 7, message);
}

CASE(the_longest_message) {
    tl_scheduler *thread = new_dedicated(NULL);
    struct probe *holder = hold(thread);
    tl_task *task = submit(thread, fail_at_length, NULL, NULL);
    take_memory_away();
    let_go(holder);
    ENDS(task, TL_FAILED);
    CHECK_EQ(result_of(task)->code, 7);
    CHECK_EQ(strlen(result_of(task)->message), 256);
}

static void discard(void *context UNUSED, const char *text UNUSED, size_t length UNUSED) {}

CASE(diagnostics_work_or_are_refused) {
    OK(tl_trace_start(0));
    open_lanes(LANES);
    take_memory_away();
    const tl_status statuses[] = {
        tl_dump(TL_FORMAT_TEXT, discard, NULL), tl_dump(TL_FORMAT_JSON, discard, NULL),
        tl_dump(TL_FORMAT_PROMETHEUS, discard, NULL), tl_trace_stop(discard, NULL), tl_check_health(HOUR)};
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        if (statuses[i] != TL_NO_RESOURCES) OK(statuses[i]);
}
