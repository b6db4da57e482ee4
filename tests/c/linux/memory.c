/* Memory follows live work: it stays flat under churn, and comes back after a burst. */
#include "process.h"

enum { MILLION = 1000000 };
static tl_scheduler *scheduler;
static tl_token *long_lived;
static tl_task *never_ends;
static tl_limiter *limiter;
static latch runs;

/* A million rounds that each left even the smallest allocation behind would cost 16 MB. */
static void check_flat(void (*round)(void)) {
    long_lived = new_token();
    for (int i = 0; i < 1000; i++) round();
    long before = resident_bytes();
    REPEAT_WITHIN(TL_SECONDS(15), i, MILLION) round();
    CHECK_AT_MOST(resident_bytes() - before, 6 * MIB);
}

static void use_a_child_token(void) {
    tl_token *child = NULL;
    tl_registration *registration = NULL;
    OK(tl_token_create((const tl_token *[]){long_lived}, 1, &child));
    OK(tl_token_cancel_after(child, HOUR));
    OK(tl_token_register(long_lived, never_post, NULL, &registration));
    OK(tl_token_unregister(registration));
    tl_token_release(child);
}

CASE_FOR(NATIVE, million_children_of_one_token) { check_flat(use_a_child_token); }

static void time_out_a_call(void) {
    char request[64] = "";
    GIVES(tl_call(scheduler, never_job, request, JOB(.arg_size = sizeof request, .timeout = 1), NULL),
          TL_TIMED_OUT);
}

CASE_FOR(NATIVE | POOL | DEDICATED | LANE, million_timed_out_calls_behind_a_stuck_thread) {
    scheduler = subject();
    struct probe *holder = hold(scheduler);
    OK(tl_post(scheduler, count_post, &runs)); /* keeps the dead calls from the head of the queue */
    check_flat(time_out_a_call);
    let_go(holder);
}

static void supersede_a_job(void) {
    OK(tl_submit(scheduler, succeed, NULL, JOB(.key = 1 + random_below(8)), NULL));
}

CASE_FOR(NATIVE, million_superseded_jobs_behind_a_stuck_thread) {
    scheduler = new_dedicated(NULL);
    struct probe *holder = hold(scheduler);
    check_flat(supersede_a_job);
    let_go(holder);
}

static void start_and_abandon_waits(void) {
    tl_task *waits[4];
    OK(tl_delay(HOUR, long_lived, &waits[0]));
    OK(tl_limiter_enter_async(limiter, long_lived, &waits[1]));
    OK(tl_task_then(never_ends, TL_AFTER_ANY, scheduler, never_job, NULL, NULL, &waits[2]));
    OK(tl_when_any((tl_task *[]){never_ends, waits[0]}, 2, &waits[3]));
    for (int i = 0; i < 3; i++) OK(tl_task_cancel(waits[i]));
    for (int i = 0; i < 4; i++) GIVES(finish(waits[i]), TL_CANCELLED);
}

CASE_FOR(NATIVE, million_abandoned_waits_on_long_lived_objects) {
    scheduler = tl_default_pool();
    never_ends = delay(HOUR, NULL);
    limiter = NEW_LIMITER(.concurrency = 1);
    OK(tl_limiter_enter(limiter, NULL, 0));
    check_flat(start_and_abandon_waits);
}

static void run_a_guarded_job(void) {
    static long submitted;
    OK(tl_submit(scheduler, count_job, &runs, JOB(.token = long_lived, .timeout = HOUR), NULL));
    if (++submitted % 1000 == 0) AWAIT(&runs, submitted);
}

CASE_FOR(NATIVE, million_jobs_with_a_token_and_a_timeout) {
    scheduler = tl_default_pool();
    check_flat(run_a_guarded_job);
}

ITEM_FN(fail_or_yield) {
    if (tl_job_step(job) == 0 && tl_job_index(job) % 2) return tl_job_yield(job);
    bump(&runs);
    return tl_job_index(job) % 3 ? 0 : tl_job_fail(job, 1, "one of very many");
}

CASE_FOR(NATIVE, endless_source) {
    tl_task *task =
        foreach_on(tl_default_pool(),
                   FOREACH(.next = succeed_item, .item_size = 256, .state_size = 64, .body = fail_or_yield,
                           .item_timeout = HOUR, .token = new_token(), .flags = TL_FOREACH_KEEP_GOING));
    AWAIT(&runs, 10000);
    long before = resident_bytes();
    AWAIT(&runs, MILLION);
    CHECK_AT_MOST(resident_bytes() - before, 6 * MIB);
    OK(tl_task_cancel(task));
    ENDS(task, TL_FAILED);
}

static void use_a_short_lived_thread(int index UNUSED) {
    for (int i = 0; i < 20; i++)
        OK(tl_call(tl_default_pool(), succeed, NULL, JOB(.state_size = 40U * i), NULL));
    GIVES(tl_post(NULL, NULL, NULL), TL_INVALID_ARGUMENT);
}

CASE_FOR(NATIVE, host_threads_that_come_and_go) {
    together(4, use_a_short_lived_thread);
    long before = resident_bytes();
    REPEAT_WITHIN(TL_SECONDS(3), round, 2000) together(4, use_a_short_lived_thread);
    CHECK_AT_MOST(resident_bytes() - before, 4 * MIB);
}

static long baseline, peak;

JOB_FN(queue_a_burst) {
    for (int i = 0; i < MILLION / 2; i++) {
        OK(tl_submit(scheduler, count_job, &runs, NULL, NULL));
        OK(tl_post(scheduler, count_post, &runs));
    }
    peak = resident_bytes();
    return 0;
}

static void check_memory_comes_back(void) {
    CHECK_AT_LEAST(peak - baseline, 20 * MIB);
    EVENTUALLY(resident_bytes() - baseline < 6 * MIB);
}

CASE_FOR(NATIVE | POOL | DEDICATED | LANE, comes_back_after_a_burst_from_outside) {
    scheduler = subject();
    struct probe *holder = hold(scheduler);
    baseline = resident_bytes();
    queue_a_burst(NULL, NULL);
    let_go(holder);
    AWAIT(&runs, MILLION);
    check_memory_comes_back();
}

JOB_FN(queue_a_burst_and_block) {
    queue_a_burst(NULL, job);
    let_go(arg);
    AWAIT(&runs, MILLION);
    return 0;
}

CASE_FOR(NATIVE, comes_back_after_a_burst_that_was_stolen) {
    scheduler = fixed_pool(2);
    struct probe *holder = hold(scheduler);
    baseline = resident_bytes();
    OK(tl_call(scheduler, queue_a_burst_and_block, holder, NULL, NULL));
    check_memory_comes_back();
}

CASE_FOR(NATIVE, comes_back_after_a_burst_of_timers_while_polling_goes_on) {
    static latch polls;
    long_lived = new_token();
    every(tl_default_pool(), TL_MS(50), count_job, &polls, NULL);
    baseline = resident_bytes();
    for (int i = 0; i < MILLION / 4; i++)
        OK(tl_submit(tl_default_pool(), never_job, &runs,
                     JOB(.delay = HOUR, .token = long_lived, .done = count_done), NULL));
    peak = resident_bytes();
    OK(tl_token_cancel(long_lived));
    AWAIT(&runs, MILLION / 4);
    check_memory_comes_back();
}

/* The last few to go stay in this thread's cache, and lie all over the burst's memory. */
static void release_in_random_order(tl_task **tasks, int count, int survivors) {
    peak = resident_bytes();
    for (int left = count; left > survivors; left--) {
        tl_task **chosen = &tasks[random_below(left)];
        OK(tl_task_cancel(*chosen));
        tl_task_release(*chosen);
        *chosen = tasks[left - 1];
    }
}

CASE_FOR(NATIVE, comes_back_around_scattered_survivors) {
    enum { DELAYS = MILLION / 2, SURVIVORS = 200 };
    static tl_task *delays[DELAYS];
    memset(delays, 1, sizeof delays);
    baseline = resident_bytes();
    for (int i = 0; i < DELAYS; i++) OK(tl_delay(HOUR, NULL, &delays[i]));
    release_in_random_order(delays, DELAYS, SURVIVORS);
    check_memory_comes_back();
    /* The survivors are whole, and the pages around them can be used again. */
    for (int i = SURVIVORS; i < DELAYS; i++) OK(tl_delay(HOUR, NULL, &delays[i]));
    CHECK_AT_MOST(resident_bytes(), peak + 4 * MIB);
    release_in_random_order(delays, DELAYS, 0);
    check_memory_comes_back();
}

/* The tables that list a burst's members, and its memory, shrink although they never become empty. */
static void check_tables_shrink_around_a_survivor(tl_task *(*start)(int index)) {
    enum { BURST = 200000, SLACK_BYTES = 160 * 1024 };
    static tl_task *tasks[BURST];
    tl_task *survivor = keep(start(BURST));
    long before = bytes_held();
    for (int i = 0; i < BURST; i++) tasks[i] = start(i);
    for (int i = 0; i < BURST; i++) {
        OK(tl_task_cancel(tasks[i]));
        tl_task_release(tasks[i]);
    }
    EVENTUALLY(bytes_held() - before < SLACK_BYTES);
    OK(tl_task_cancel(survivor));
}

static tl_task *open_a_ticket(int index UNUSED) {
    tl_ticket ticket = 0;
    tl_task *task = NULL;
    OK(tl_ticket_create(0, HOUR, NULL, &ticket, &task));
    return task;
}

CASE_FOR(NATIVE, comes_back_while_one_ticket_stays_open) {
    check_tables_shrink_around_a_survivor(open_a_ticket);
}

static tl_task *queue_with_a_key(int index) {
    tl_task *task = NULL;
    OK(tl_submit(scheduler, succeed, NULL, JOB(.key = 1U + index), &task));
    return task;
}

CASE_FOR(NATIVE, comes_back_while_one_key_stays_queued) {
    scheduler = new_dedicated(NULL);
    struct probe *holder = hold(scheduler);
    check_tables_shrink_around_a_survivor(queue_with_a_key);
    let_go(holder);
}

JOB_FN(take_an_id_and_sleep) {
    if (tl_job_step(job) > 0) return 0;
    CHECK(tl_current_job() != 0);
    count_post(&runs);
    return tl_job_sleep(job, HOUR);
}

static tl_task *start_with_an_id(int index) {
    tl_task *task = NULL;
    OK(tl_submit(scheduler, take_an_id_and_sleep, NULL, NULL, &task));
    if (index % 1000 == 999) AWAIT(&runs, index + 2);
    return task;
}

CASE_FOR(NATIVE, comes_back_while_one_job_keeps_its_id) {
    scheduler = new_dedicated(NULL);
    check_tables_shrink_around_a_survivor(start_with_an_id);
}

CASE_FOR(NATIVE, idle_lane_costs_under_512_bytes) {
    enum { LANES = 50000 };
    static tl_scheduler *lanes[LANES];
    flush(tl_default_pool());
    memset(lanes, 1, sizeof lanes);
    long before = resident_bytes();
    for (int i = 0; i < LANES; i++) {
        OK(tl_lane_create(tl_default_pool(), OPTIONS(tl_lane_options, .name = "device-12345"), &lanes[i]));
        OK(tl_post(lanes[i], count_post, &runs));
        if (i % 100 == 0) AWAIT(&runs, i + 1);
    }
    EVENTUALLY((resident_bytes() - before) / LANES < 512);
    for (int i = 0; i < LANES; i++) tl_scheduler_release(lanes[i]);
}
