/* Reference counts, what keeps what alive, what is copied, and options of other sizes. */
#include "timeline.h"

#include <stddef.h>

static struct probe probe;
static latch closes, runs;

CASE(basics) {
    CHECK_RANGE(tl_version()[0], '0', '9');
    CHECK_AT_LEAST(tl_cpu_count(), 1);
    static const tl_status statuses[] = {
        TL_OK,          TL_FAILED,   TL_CANCELLED, TL_TIMED_OUT,      TL_SUPERSEDED,       TL_UNFINISHED,
        TL_QUEUE_FULL,  TL_STALLED,  TL_CLOSED,    TL_WOULD_DEADLOCK, TL_INVALID_ARGUMENT, TL_NO_RESOURCES,
        TL_UNSUPPORTED, TL_INTERNAL, -12345};
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        for (size_t j = 0; j < i; j++)
            CHECK(strcmp(tl_status_name(statuses[i]), tl_status_name(statuses[j])) != 0);
    uint64_t before = tl_now();
    os_sleep(TL_MS(2));
    CHECK_AT_LEAST(tl_now() - before, TL_MS(2));
}

CASE(null_is_retained_and_released_harmlessly) {
    CHECK(!tl_scheduler_retain(NULL) && !tl_task_retain(NULL) && !tl_limiter_retain(NULL));
    tl_token_retain(NULL);
    tl_scheduler_release(NULL);
    tl_task_release(NULL);
    tl_token_release(NULL);
    tl_limiter_release(NULL);
}

static struct {
    tl_scheduler *scheduler;
    tl_task *task;
    tl_token *token;
    tl_limiter *limiter;
} shared;

static void retain_and_release(int index UNUSED) {
    REPEAT(round, 20000) {
        CHECK(tl_scheduler_retain(shared.scheduler) == shared.scheduler);
        CHECK(tl_task_retain(shared.task) == shared.task);
        CHECK(tl_limiter_retain(shared.limiter) == shared.limiter);
        tl_token_retain(shared.token);
        tl_task_release(shared.task);
        tl_scheduler_release(shared.scheduler);
        tl_token_release(shared.token);
        tl_limiter_release(shared.limiter);
    }
}

CASE(counts_balance_across_threads) {
    shared.scheduler = NEW_DEDICATED(.on_close = count_post, .context = &closes);
    shared.task = ended_as(TL_FAILED);
    shared.token = new_token();
    shared.limiter = new_limiter(NULL);
    together(4, retain_and_release);
    flush(shared.scheduler);
    CHECK_EQ(closes, 0);
    CHECK_CONTAINS(result_of(shared.task)->message, "broken");
    OK(tl_token_cancel(shared.token));
    OK(tl_limiter_enter(shared.limiter, NULL, 0));
    OK(tl_limiter_leave(shared.limiter));
}

CASE_FOR(EVERY_KIND, releasing_a_task_does_not_cancel_it) {
    tl_scheduler *scheduler = subject();
    struct probe *holder = hold(scheduler);
    tl_task *task = NULL;
    OK(tl_submit(scheduler, probe_job, &probe, JOB(.done = probe_done), &task));
    tl_task_release(task);
    let_go(holder);
    AWAIT(&probe.dones, 1);
    OK(probe.result.status);
    CHECK(!probe.saw_stop);
}

static tl_scheduler *unkept_subject(void) {
    return create_subject((struct subject_options){.on_close = count_post, .context = &closes});
}

CASE_FOR(EVERY_KIND & ~LOOP, last_release_does_not_block_and_closes_after_the_work) {
    tl_scheduler *scheduler = unkept_subject();
    struct probe *holder = hold(scheduler);
    tl_task *queued = submit(scheduler, succeed, NULL, NULL), *end = closed(scheduler);
    tl_task *ticks = every(scheduler, HOUR, never_job, NULL, JOB(.delay = HOUR));
    OK(tl_post(scheduler, count_post, &runs));
    tl_scheduler_release(scheduler);
    GOES_ON(end);
    let_go(holder);
    ENDS(end, TL_OK);
    CHECK_EQ(closes, 1);
    CHECK_EQ(runs, 1);
    CHECK(!holder->saw_stop);
    OK(tl_task_wait(queued, 0));
    GIVES(tl_task_wait(ticks, 0), TL_CANCELLED);
}

CASE_FOR(EVERY_KIND & ~LOOP, waiting_jobs_keep_their_scheduler_alive) {
    tl_scheduler *scheduler = unkept_subject();
    tl_promise *promise = NULL;
    tl_task *follower = NULL, *delayed = submit(scheduler, succeed, NULL, JOB(.delay = MOMENT));
    OK(tl_task_then(promised(&promise), TL_AFTER_SUCCESS, scheduler, succeed, NULL, NULL, &follower));
    tl_scheduler_release(scheduler);
    ENDS(delayed, TL_OK);
    STAYS(&closes, 0);
    tl_promise_complete(promise, 0, NULL);
    OK(finish(follower));
    AWAIT(&closes, 1);
}

CASE_FOR(EVERY_KIND & ~LOOP, lane_keeps_its_parent_alive) {
    tl_scheduler *parent = unkept_subject(), *lane = NULL;
    OK(tl_lane_create(parent, NULL, &lane));
    tl_scheduler_release(parent);
    STAYS(&closes, 0);
    flush(lane);
    tl_scheduler_release(lane);
    AWAIT(&closes, 1);
}

CASE_FOR(EVERY_KIND & ~LOOP, done_on_keeps_its_scheduler_alive) {
    tl_scheduler *scheduler = unkept_subject();
    probe.holds = true;
    START(tl_default_pool(), &probe, .done_on = scheduler);
    tl_scheduler_release(scheduler);
    STAYS(&closes, 0);
    let_go(&probe);
    AWAIT(&closes, 1);
    CHECK_EQ(probe.dones, 1);
    CHECK(probe.done_scheduler == scheduler);
}

ITEM_FN(sleep_once) { return tl_job_step(job) == 0 ? tl_job_sleep(job, TL_MS(2)) : count_job(&runs, job); }

CASE_FOR(EVERY_KIND & ~LOOP, foreach_keeps_its_scheduler_alive) {
    tl_scheduler *scheduler = unkept_subject();
    tl_task *task = foreach_on(scheduler, FOREACH(.count = 10, .window = 2, .body = sleep_once));
    tl_scheduler_release(scheduler);
    ENDS(task, TL_OK);
    CHECK_EQ(runs, 10);
    AWAIT(&closes, 1);
}

ITEM_FN(sleep_for_good) { return tl_job_sleep(job, HOUR); }

CASE(work_keeps_its_token_alive) {
    tl_token *parent = new_token(), *child = NULL;
    OK(tl_token_create((const tl_token *[]){parent}, 1, &child));
    tl_task *users[] = {
        submit(tl_default_pool(), never_job, NULL, JOB(.token = child, .delay = HOUR)),
        every(tl_default_pool(), HOUR, succeed, NULL, JOB(.token = child)),
        foreach_on(tl_default_pool(), FOREACH(.count = 3, .body = sleep_for_good, .token = child)),
        delay(HOUR, child),
    };
    tl_token_release(child);
    OK(tl_token_cancel(parent));
    for (size_t i = 0; i < COUNT_OF(users); i++) ENDS(users[i], TL_CANCELLED);
}

CASE(borrowed_schedulers_cannot_be_released) {
    for (int i = 0; i < 100; i++) {
        tl_scheduler_release(tl_default_pool());
        tl_scheduler_release(tl_inline_scheduler());
    }
    flush(tl_default_pool());
    flush(tl_inline_scheduler());
}

CASE(null_options_mean_the_defaults) {
    flush(new_pool(NULL));
    flush(new_dedicated(NULL));
    flush(new_lane(tl_default_pool(), NULL));
    OK(tl_loop_run(new_loop(NULL), 0, NULL));
    tl_limiter *unlimited = new_limiter(NULL);
    for (int i = 0; i < 1000; i++) OK(tl_limiter_enter(unlimited, NULL, 0));
    for (int i = 0; i < 1000; i++) OK(tl_limiter_leave(unlimited));
}

CASE(null_out_means_that_no_handle_is_wanted) {
    tl_scheduler *pool = tl_default_pool();
    const tl_job_options *options = JOB(.done = count_done);
    OK(tl_submit(pool, count_job, &runs, options, NULL));
    OK(tl_task_then(ended_as(TL_OK), TL_AFTER_ANY, pool, count_job, &runs, options, NULL));
    OK(tl_foreach(pool, FOREACH(.count = 3, .body = succeed_item, .done = count_done, .context = &runs),
                  NULL));
    OK(tl_every(pool, HOUR, count_job, &runs, NULL, NULL));
    AWAIT(&runs, 6);
}

JOB_FN(check_out_is_set) {
    CHECK(*(tl_task **)arg != NULL);
    tl_task_cancel(*(tl_task **)arg);
    return count_job(&runs, job);
}

ITEM_FN(check_out_is_set_for_item) { return check_out_is_set(context, job); }

CASE(out_is_set_before_any_callback) {
    tl_scheduler *schedulers[] = {tl_inline_scheduler(), tl_default_pool()};
    tl_task *before = ended_as(TL_OK);
    REPEAT(round, 2000) {
        tl_scheduler *on = schedulers[round % 2];
        tl_task *out[4] = {NULL};
        OK(tl_submit(on, check_out_is_set, &out[0], NULL, &out[0]));
        OK(tl_task_then(before, TL_AFTER_ANY, on, check_out_is_set, &out[1], NULL, &out[1]));
        OK(tl_every(tl_default_pool(), HOUR, check_out_is_set, &out[2], NULL, &out[2]));
        OK(tl_foreach(tl_default_pool(),
                      FOREACH(.count = 1, .body = check_out_is_set_for_item, .context = &out[3]), &out[3]));
        AWAIT(&runs, 4 * (round + 1));
        for (int i = 0; i < 4; i++) CHECK(finish(out[i]) != TL_UNFINISHED);
    }
}

JOB_FN(fail_with_a_local_message) {
    static char message[32];
    strcpy(message, "register 40001");
    int32_t code = tl_job_fail(job, 3, message);
    memset(message, 'x', sizeof message - 1);
    return code;
}

DONE_FN(count_as_a_run) { bump(&runs); }

CASE(options_names_and_messages_are_copied) {
    char name[] = "plc", job_name[] = "poll", message[] = "no carrier";
    struct seen_event *events = watch_events("plc");
    start_timeline(); /* In real time, the thread could stall before the job has begun. */
    tl_scheduler *thread = NEW_DEDICATED(.name = name, .stall_after = TL_MS(5));
    tl_job_options options = *JOB(.name = job_name, .done = count_as_a_run, .delay = TL_MS(5));
    tl_task *poll = submit(thread, take_ms, AS_ARG(10), &options);
    name[0] = job_name[0] = '?';
    memset(&options, 0xff, sizeof options);
    ENDS(poll, TL_OK);
    CHECK_EQ(runs, 1);
    AWAIT(&events[TL_EVENT_STALL].count, 1);
    CHECK_CONTAINS(events[TL_EVENT_STALL].job_name, "poll");

    tl_promise *promise = NULL;
    tl_task *task = promised(&promise);
    tl_promise_complete(promise, 1, message);
    message[0] = '?';
    CHECK_CONTAINS(result_of(task)->message, "no carrier");
    task = submit(thread, fail_with_a_local_message, NULL, NULL);
    ENDS(task, TL_FAILED);
    CHECK_CONTAINS(result_of(task)->message, "register 40001");
}

static void check_job_name(const char *given, const char *shown) {
    struct seen_event *event = &watch_events("named")[TL_EVENT_UNOBSERVED_FAILURE];
    OK(tl_submit(NEW_DEDICATED(.name = "named"), return_arg, AS_ARG(1), JOB(.name = given), NULL));
    AWAIT(&event->count, 1);
    CHECK_CONTAINS(event->job_name, shown);
    CHECK_EQ(strlen(event->job_name), strlen(shown));
}

CASE(job_name_is_cut_to_31_bytes) {
    check_job_name("0123456789012345678901234567890123456789", "0123456789012345678901234567890");
}

/* Twelve characters of three bytes each. */
CASE(job_name_is_cut_on_a_character_boundary) {
    check_job_name("读取温度读取温度读取温度", "读取温度读取温度读取");
}

CASE(shorter_options_leave_the_rest_default) {
    /* Exactly as long as it says, so that a sanitizer sees any read beyond. */
    uint32_t *bare = zeroed(sizeof(tl_job_options));
    bare = realloc(bare, sizeof *bare);
    at_end(free, bare);
    *bare = sizeof *bare;
    tl_scheduler *pool = new_pool((void *)bare);
    flush(new_dedicated((void *)bare));
    flush(new_lane(pool, (void *)bare));
    OK(tl_loop_run(new_loop((void *)bare), 0, NULL));
    new_limiter((void *)bare);
    OK(tl_call(pool, succeed, NULL, (void *)bare, NULL));

    tl_job_options options = {.size = offsetof(tl_job_options, done), .done = never_done};
    OK(tl_call(pool, succeed, NULL, &options, NULL));

    tl_stats stats = {.size = offsetof(tl_stats, completed), .completed = 12345};
    OK(tl_scheduler_stats(pool, &stats));
    CHECK_EQ(stats.completed, 12345);
}

/* Tries the call with 16 extra bytes after the struct: all zero, then with the last one set. */
#define CHECK_LONGER(type, call, ...)                                                                        \
    do {                                                                                                     \
        struct {                                                                                             \
            type known;                                                                                      \
            char extra[16];                                                                                  \
        } longer = {.known = {.size = sizeof longer, __VA_ARGS__}};                                          \
        const type *options = &longer.known;                                                                 \
        OK(call);                                                                                            \
        longer.extra[15] = 1;                                                                                \
        GIVES(call, TL_INVALID_ARGUMENT);                                                                    \
        CHECK_CONTAINS(tl_last_error(), "size");                                                             \
    } while (0)

static tl_status release_made(tl_status status, tl_scheduler **made) {
    if (status == TL_OK) tl_scheduler_release(*made);
    return status;
}

static void run_at_once(void *context UNUSED, tl_fn run, void *work) { run(work); }

CASE(longer_options_are_accepted_if_the_rest_is_zero) {
    tl_scheduler *made = NULL, *pool = tl_default_pool();
    CHECK_LONGER(tl_pool_options, release_made(tl_pool_create(options, &made), &made));
    CHECK_LONGER(tl_dedicated_options, release_made(tl_dedicated_create(options, &made), &made));
    CHECK_LONGER(tl_lane_options, release_made(tl_lane_create(pool, options, &made), &made));
    CHECK_LONGER(tl_loop_options, release_made(tl_loop_create(options, &made), &made));
    CHECK_LONGER(tl_custom_options, release_made(tl_custom_create(options, &made), &made),
                 .enqueue = run_at_once);
    CHECK_LONGER(tl_job_options, tl_call(pool, succeed, NULL, options, NULL));
    CHECK_LONGER(tl_foreach_options, tl_foreach(pool, options, NULL), .body = succeed_item);
}

static void *blocks[512];
static size_t block_size(size_t i) { return i == 0 ? 1 << 20 : i * 9; }

static void free_blocks(int index UNUSED) {
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        const unsigned char *bytes = blocks[i];
        CHECK(bytes[0] == (i & 255) && bytes[block_size(i) - 1] == (i & 255));
        tl_arg_free(blocks[i], block_size(i));
    }
}

CASE(argument_memory_is_aligned_distinct_and_freed_from_any_thread) {
    REPEAT(round, 20) {
        for (size_t i = 0; i < COUNT_OF(blocks); i++) {
            blocks[i] = tl_arg_alloc(block_size(i));
            CHECK(blocks[i] != NULL && (uintptr_t)blocks[i] % 64 == 0);
            memset(blocks[i], (int)(i & 255), block_size(i));
        }
        together(1, free_blocks);
    }
    CHECK(tl_arg_alloc(SIZE_MAX) == NULL);
    tl_arg_free(tl_arg_alloc(0), 0);
    tl_arg_free(NULL, 64);
}
