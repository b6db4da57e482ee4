/* What a gateway costs once it has warmed up: little memory, and no malloc, mmap or page fault. */
#include "process.h"
#include "watched_heap.h"

#include <stdio.h>
#include <sys/resource.h>

enum { DEVICES = 100, POLLS_EACH = 10, ROUNDS = 200 };
static tl_scheduler *device;
static tl_token *token;
static tl_limiter *limiter;
static latch runs;
static intptr_t ends[2];

static long page_faults(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_minflt + usage.ru_majflt;
}

/* Whether so many rounds in a row cost the process no allocation and no page fault. */
static bool is_free(void (*round)(void)) {
    const long calls = heap_calls, faults = page_faults();
    for (int i = 0; i < ROUNDS; i++) round();
    return heap_calls == calls && page_faults() == faults;
}

/* Warming up takes as long as it takes: a deeper queue than any before needs more blocks. */
#define CHECK_STEADY(round) EVENTUALLY(is_free(round))

static void allocate(void) { tl_arg_free(tl_arg_alloc(2048), 2048); }

static void touch_a_page(void) {
    static volatile char pages[ROUNDS + 1][65536];
    static int touched;
    pages[touched++][0]++;
}

CASE(the_watch_sees_an_allocation_and_a_page_fault) {
    allocate();
    CHECK(!is_free(allocate));
    const long calls = heap_calls;
    CHECK(!is_free(touch_a_page));
    CHECK_EQ(heap_calls, calls);
}

static void await_a_poll(void) { AWAIT(&runs, runs + 1); }

DONE_FN(ignore) {}

static tl_job_options *poll_options(void) {
    static tl_job_options options = {.size = sizeof options,
                                     .name = "read-holding",
                                     .arg_size = sizeof(latch *),
                                     .timeout = HOUR,
                                     .flags = TL_EVERY_SPREAD,
                                     .tick_done = ignore};
    options.token = token;
    return &options;
}

JOB_FN(read_value) { return count_job(*(latch **)arg, job); }

static void start_polls(tl_scheduler *scheduler, uint64_t period, latch *counter) {
    for (int i = 0; i < POLLS_EACH; i++)
        OK(tl_every(scheduler, period, read_value, (void *)&counter, poll_options(), NULL));
}

CASE_FOR(POOL | DEDICATED | LANE | LOOP, polls) {
    token = new_token();
    start_polls(subject(), TL_MS(2), &runs);
    CHECK_STEADY(await_a_poll);
}

static void call(void) {
    char request[256] = "";
    OK(tl_call(device, succeed, request,
               JOB(.name = "write", .arg_size = sizeof request, .state_size = 256, .timeout = HOUR,
                   .token = token, .priority = TL_PRIORITY_HIGH),
               NULL));
}

CASE_FOR(POOL | DEDICATED | LANE | LOOP, calls) {
    token = new_token();
    device = subject(.queue_capacity = 16);
    CHECK_STEADY(call);
}

static void call_exclusively(void) {
    OK(tl_call(device, succeed, NULL, JOB(.flags = TL_JOB_EXCLUSIVE, .timeout = HOUR), NULL));
}

CASE(calls_and_transactions_on_a_connected_device) {
    token = new_token();
    device = NEW_DEDICATED(.connect = succeed, .gap = TL_US(10));
    CHECK_STEADY(call);
    CHECK_STEADY(call_exclusively);
}

JOB_FN(write_within_the_limit) {
    if (tl_job_step(job) == 0) return tl_job_enter(job, limiter);
    return tl_job_step(job) == 1 ? tl_job_sleep(job, TL_US(10)) : 0;
}

static void post_and_submit(void) {
    static uint64_t key;
    const long before = runs;
    tl_task *task = NULL;
    OK(tl_post(device, count_post, &runs));
    OK(tl_submit(device, write_within_the_limit, &runs, JOB(.key = ++key, .done = count_done), &task));
    OK(finish(task));
    AWAIT(&runs, before + 2);
}

CASE_FOR(DEDICATED | LANE, posts_keys_limiters_and_sleeps) {
    limiter = NEW_LIMITER(.concurrency = 1);
    device = subject();
    CHECK_STEADY(post_and_submit);
}

enum { KEYS = 800 };

POST_FN(queue_keys_behind_itself) {
    static uint64_t key;
    for (int i = 0; i < KEYS; i++) OK(tl_submit(device, count_job, &runs, JOB(.key = ++key), NULL));
}

static void queue_many_keys(void) {
    const long before = runs;
    OK(tl_post(device, queue_keys_behind_itself, NULL));
    AWAIT(&runs, before + KEYS);
}

CASE_FOR(DEDICATED, bursts_of_keys) {
    device = subject();
    CHECK_STEADY(queue_many_keys);
}

JOB_FN(echo) {
    char byte;
    if (os_receive(ends[1], &byte, 1) == 1) CHECK_EQ(os_send(ends[1], &byte, 1), 1);
    return tl_job_wait_socket(job, ends[1], TL_READABLE, HOUR);
}

static void exchange(void) {
    char byte = 0;
    CHECK(os_send(ends[0], &byte, 1) == 1 && os_receive(ends[0], &byte, 1) == 1);
}

CASE_FOR(POOL | DEDICATED | LANE, socket_waits_of_a_job) {
    os_connect(ends);
    os_set_nonblocking(ends[1]);
    OK(tl_submit(subject(), echo, NULL, NULL, NULL));
    CHECK_STEADY(exchange);
}

static void wait_for_a_socket(void) {
    char byte = 0;
    tl_task *readable = NULL;
    OK(tl_socket_wait(ends[1], TL_READABLE, token, &readable));
    CHECK_EQ(os_send(ends[0], &byte, 1), 1);
    OK(finish(readable));
    CHECK_EQ(os_receive(ends[1], &byte, 1), 1);
}

CASE(socket_waits_of_a_host_thread) {
    token = new_token();
    os_connect(ends);
    CHECK_STEADY(wait_for_a_socket);
}

/* Each poll has a name, an argument, a token, a timeout and `tick_done`, and each device also takes calls. */
static void check_fleet_fits(tl_scheduler *(*create)(const char *name), long limit) {
    static tl_scheduler *devices[DEVICES];
    static latch polls[DEVICES];
    const long before = heap_bytes;
    OK(tl_configure(OPTIONS(tl_config, .memory_limit = (size_t)limit)));
    token = new_token();
    for (int i = 0; i < DEVICES; i++) {
        char name[32];
        snprintf(name, sizeof name, "device-%d", i);
        devices[i] = create(name);
        start_polls(devices[i], TL_MS(100), &polls[i]);
    }
    for (long round = 1; round <= 10; round++) {
        for (int i = 0; i < DEVICES; i++) {
            AWAIT(&polls[i], round * POLLS_EACH);
            device = devices[i];
            call();
        }
    }
    const long bytes = heap_bytes - before;
    printf("%ld KiB from malloc and mmap\n", bytes / 1024);
    /* Slabs that are partly unused, and malloc's own words, do not count against the limit. */
    CHECK_AT_MOST(bytes, limit + limit / 5);
}

static tl_scheduler *create_lane(const char *name) {
    static tl_scheduler *pool;
    if (!pool) pool = fixed_pool(4);
    return NEW_LANE(pool, .name = name);
}

static tl_scheduler *create_thread(const char *name) {
    return NEW_DEDICATED(.name = name, .stack_size = 65536);
}

CASE(hundred_lanes_with_a_thousand_polls_fit_in_1_mib) { check_fleet_fits(create_lane, MIB); }
CASE(hundred_threads_with_a_thousand_polls_fit_in_1280_kib) {
    check_fleet_fits(create_thread, MIB + MIB / 4);
}
