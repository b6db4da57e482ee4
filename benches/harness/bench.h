/* Shared harness for the C and C++ benchmarks; see ../peers/WORKLOADS.md. Linux only.
 * Include it from exactly one translation unit per executable. */
#ifndef BENCH_H
#define BENCH_H

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    WORKERS = 2,
    POST_JOBS = 1000000,
    TASK_JOBS = 100000,
    TREE_DEPTH = 20,
    TREE_LEAVES = 1 << TREE_DEPTH,
    TREE_JOBS = 2 * TREE_LEAVES - 1,
    DEDICATED_JOBS = 1000000,
    CALLS = 100000,
    IDLE_CALLS = 300,
    STRANDS = 64,
    STRAND_JOBS = 1000000,
    SYNC_ITEMS = 2000000,
    RANGE_ITEMS = 10000000,
    ASYNC_ITEMS = 200000,
    ASYNC_WINDOW = 64,
    TIMERS = 200000,
    TIMER_MS = 10000,
    PENDING_DELAYS = 1000000,
    PENDING_MS = 60000,
    LATE_TIMERS = 10000,
    LATE_MS = 200,
    CANCEL_PAIRS = 1000000,
    CHAIN_LINKS = 200000,
    BLOCKING_JOBS = 200,
    BLOCKING_CAP_MS = 15000,
    BURST_JOBS = 10000,
    TRICKLE_JOBS = 1000,
};

#define BENCH_ALIGNED __attribute__((aligned(128)))
#define BENCH_OPAQUE __attribute__((noinline, unused))

/* ---- Clocks, memory, checks ---- */

static inline int64_t clock_ns(clockid_t clock) {
    struct timespec t = {0, 0};
    clock_gettime(clock, &t);
    return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

static inline int64_t now_ns(void) { return clock_ns(CLOCK_MONOTONIC); }
static inline double ns_per(int64_t start, long n) { return (double)(now_ns() - start) / (double)n; }

static inline void sleep_us(long us) {
    struct timespec t = {us / 1000000, us % 1000000 * 1000};
    while (nanosleep(&t, &t) != 0 && errno == EINTR) {
    }
}

static inline void check(int ok, const char *what) {
    if (ok) return;
    fprintf(stderr, "check failed: %s\n", what);
    _exit(1);
}

static inline double rss_kib(void) {
    char line[256];
    long kib = -1;
    FILE *f = fopen("/proc/self/smaps_rollup", "r");
    check(f != NULL, "open smaps_rollup");
    while (fgets(line, sizeof line, f) && sscanf(line, "Rss: %ld", &kib) != 1) {
    }
    fclose(f);
    return (double)kib;
}

static inline int compare_i64(const void *a, const void *b) {
    int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

static inline double percentile(int64_t *values, long n, double p) {
    qsort(values, n, sizeof *values, compare_i64);
    return (double)values[(long)((double)n * p / 100)];
}

/* ---- Job bodies ---- */

enum { MAX_SLOTS = 2048 };
static struct BENCH_ALIGNED slot { long count, sum; } slots[MAX_SLOTS];
static struct BENCH_ALIGNED { long next; } lanes[STRANDS];
static int slots_used;
static __thread struct slot *my_slot;

/* Counts one job in the calling thread's own cache line. */
static inline void hit(long value) {
    if (!my_slot) {
        int index = __atomic_fetch_add(&slots_used, 1, __ATOMIC_RELAXED);
        check(index < MAX_SLOTS, "too many threads");
        my_slot = &slots[index];
    }
    my_slot->sum += value;
    __atomic_store_n(&my_slot->count, my_slot->count + 1, __ATOMIC_RELEASE);
}

/* Job `id` is number id / STRANDS of lane id % STRANDS; each lane must run in order. */
static inline void ordered_hit(long id) {
    check(lanes[id % STRANDS].next++ == id / STRANDS, "FIFO order");
    hit(1);
}

static unsigned char *marks;
static BENCH_OPAQUE void mark(long i) { marks[i]++; }

static inline long sum_below(long n) { return n * (n - 1) / 2; }

static inline long hits(void) {
    long count = 0;
    for (int i = 0, n = __atomic_load_n(&slots_used, __ATOMIC_RELAXED); i < n; i++)
        count += __atomic_load_n(&slots[i].count, __ATOMIC_ACQUIRE);
    return count;
}

/* Polls until `count` jobs ran, then checks their count and sum. */
static inline void await_hits(long count, long sum) {
    int64_t deadline = now_ns() + INT64_C(30000000000);
    while (hits() < count && now_ns() < deadline) sleep_us(200);
    for (int i = 0, n = __atomic_load_n(&slots_used, __ATOMIC_RELAXED); i < n; i++) sum -= slots[i].sum;
    check(hits() == count && sum == 0, "job count and sum");
}

/* ---- Workloads that need only a small adapter from the peer ---- */

typedef void (*job_fn)(void);
typedef void (*post_fn)(job_fn);

/* `submit(id)` posts ordered_hit(id) to the dedicated thread. */
static void (*producer_submit)(long);
static long producer_jobs;

static inline void *producer_main(void *lane) {
    for (long i = 0; i < producer_jobs; i++) producer_submit(i * STRANDS + (long)lane);
    return NULL;
}

static inline double run_producers(long producers, void (*submit)(long)) {
    pthread_t threads[STRANDS];
    producer_submit = submit;
    producer_jobs = DEDICATED_JOBS / producers;
    int64_t start = now_ns();
    for (long p = 1; p < producers; p++)
        check(pthread_create(&threads[p], NULL, producer_main, (void *)p) == 0, "pthread_create");
    producer_main(NULL);
    for (long p = 1; p < producers; p++) pthread_join(threads[p], NULL);
    await_hits(DEDICATED_JOBS, DEDICATED_JOBS);
    return ns_per(start, DEDICATED_JOBS);
}

static inline double run_dedicated_post(long producers, void (*submit)(long)) {
    double result = run_producers(producers, submit);
    int ran_on = 0;
    for (int i = 0; i < slots_used; i++) ran_on += slots[i].count != 0;
    check(ran_on == 1, "one thread ran every job");
    return result;
}

/* `call(x)` computes x + 1 on the dedicated thread and blocks for the result. */
static inline double run_call(long (*call)(long)) {
    int64_t start = now_ns();
    long i = 0;
    while (i < CALLS && now_ns() - start < 500000000)
        for (long end = i + 1000; i < end; i++) check(call(i) == i + 1, "call result");
    return ns_per(start, i);
}

static inline double run_call_idle(long (*call)(long)) {
    int64_t latency[IDLE_CALLS];
    for (long i = 0; i < IDLE_CALLS; i++) {
        sleep_us(2000);
        int64_t start = now_ns();
        check(call(i) == i + 1, "call result");
        latency[i] = now_ns() - start;
    }
    return percentile(latency, IDLE_CALLS, 50);
}

/* `loop()` calls mark(i) for every i below RANGE_ITEMS. */
static inline double run_range(void (*loop)(void)) {
    if (!marks) marks = (unsigned char *)malloc(RANGE_ITEMS);
    memset(marks, 0, RANGE_ITEMS);
    int64_t start = now_ns();
    loop();
    double result = ns_per(start, RANGE_ITEMS);
    for (long i = 0; i < RANGE_ITEMS; i++) check(marks[i] == 1, "each index once");
    return result;
}

/* timer_late: call late_arm(i) just before arming timer i and late_fire(i) in its callback. */
static int64_t lateness[LATE_TIMERS];
static inline void late_arm(long i) { lateness[i] = now_ns() + LATE_MS * INT64_C(1000000); }

static inline void late_fire(long i) {
    lateness[i] = llabs(now_ns() - lateness[i]);
    hit(i);
}

static inline double late_result(void) {
    if (hits() < LATE_TIMERS) sleep_us((LATE_MS + 50) * 1000L); /* do not poll while they fire */
    await_hits(LATE_TIMERS, sum_below(LATE_TIMERS));
    return percentile(lateness, LATE_TIMERS, 99) / 1e3;
}

static inline double bytes_per_delay(double kib_before) {
    return (rss_kib() - kib_before) * 1024 / (double)PENDING_DELAYS;
}

static long finished;

static inline void blocking_job(void) {
    sleep_us(100000);
    __atomic_fetch_add(&finished, 1, __ATOMIC_RELAXED);
}

static inline double run_blocking(post_fn post) {
    int64_t start = now_ns();
    for (int i = 0; i < BLOCKING_JOBS; i++) post(blocking_job);
    while (__atomic_load_n(&finished, __ATOMIC_RELAXED) < BLOCKING_JOBS) {
        if (ns_per(start, 1000000) >= (double)BLOCKING_CAP_MS) return BLOCKING_CAP_MS;
        sleep_us(1000);
    }
    return ns_per(start, 1000000);
}

static inline void hit_one(void) { hit(1); }

static inline double run_footprint(post_fn post) {
    post(hit_one);
    await_hits(1, 1);
    return rss_kib();
}

static clockid_t thread_clocks[MAX_SLOTS];
static int thread_clock_count;
static int64_t burst_end_cpu;

static inline void list_thread_clocks(void) {
    DIR *dir = opendir("/proc/self/task");
    check(dir != NULL, "open /proc/self/task");
    thread_clock_count = 0;
    for (struct dirent *e; (e = readdir(dir)) && thread_clock_count < MAX_SLOTS;) {
        int tid = atoi(e->d_name); /* Linux's encoding of a thread's CPU clock follows */
        if (tid > 0) thread_clocks[thread_clock_count++] = ~tid * 8 + 6;
    }
    closedir(dir);
}

/* The process clock lags by up to a tick for threads that are running on other cores;
 * reading each thread's own clock first brings it up to date. */
static inline int64_t cpu_ns(void) {
    for (int i = 0; i < thread_clock_count; i++) clock_ns(thread_clocks[i]);
    return clock_ns(CLOCK_PROCESS_CPUTIME_ID);
}

static inline void burst_job(void) {
    if (__atomic_add_fetch(&finished, 1, __ATOMIC_RELAXED) == BURST_JOBS)
        __atomic_store_n(&burst_end_cpu, cpu_ns(), __ATOMIC_RELEASE);
}

static inline double run_idle_cpu(post_fn post) {
    list_thread_clocks();
    burst_end_cpu = 0;
    for (int i = 0; i < BURST_JOBS; i++) post(burst_job);
    sleep_us(1000000);
    int64_t from = __atomic_load_n(&burst_end_cpu, __ATOMIC_ACQUIRE);
    check(from != 0, "burst finished");
    return (double)(cpu_ns() - from) / 1e3;
}

static inline double run_trickle_cpu(post_fn post) {
    list_thread_clocks();
    int64_t from = cpu_ns();
    for (int i = 0; i < TRICKLE_JOBS; i++) {
        post(hit_one);
        sleep_us(1000);
    }
    await_hits(TRICKLE_JOBS, TRICKLE_JOBS);
    return (double)(cpu_ns() - from) / 1e3 / (double)TRICKLE_JOBS;
}

/* ---- Command line ---- */

struct workload {
    const char *name;
    double (*pass)(void);
};

/* A table entry named after its function. */
#define WORKLOAD(pass)                                                                                       \
    { #pass, pass }

/* The N of `WORKLOAD:N`, or 0; and the same as text, or "". */
static long parameter;
static const char *variant = "";

static inline void reset_hits(void) {
    memset(slots, 0, slots_used * sizeof *slots);
    memset(lanes, 0, sizeof lanes);
    finished = 0;
}

static inline double run_pass(const struct workload *w) {
    reset_hits();
    return w->pass();
}

/* `table` ends with a null name. Never returns: pools are left to the operating system. */
static inline int bench_main(int argc, char **argv, const struct workload *table) {
    static const struct {
        const char *name, *unit;
        int warm;
    } special[] = {
        {"delay_bytes", "bytes", 0}, {"footprint", "KiB", 0},  {"blocking", "ms", 0},
        {"blocking_hint", "ms", 0},  {"timer_late", "us", 1},  {"idle_cpu", "us", 1},
        {"trickle_cpu", "us", 1},    {"unbalanced", "ms", 1},  {"mixed", "us", 0},
        {"latency", "us", 0},        {"timeline", "jobs", 0},  {"poll_cpu", "us", 0},
        {"poll_devices", "us", 0},   {"poll_period", "us", 0}, {"poll_blocking", "us", 0},
        {"poll_threads", "us", 0},   {"tick_cpu", "us", 0},    {"tick_late", "us", 0},
        {"realtime_late", "us", 0},
    };
    int repeat = argc == 3 && strcmp(argv[2], "--repeat") == 0;
    if (argc != 2 + repeat) {
        fprintf(stderr, "usage: %s WORKLOAD[:N] [--repeat]\n", argv[0]);
        _exit(2);
    }
    size_t length = strcspn(argv[1], ":");
    if (argv[1][length]) variant = argv[1] + length + 1;
    parameter = strtol(variant, NULL, 10);
    while (table->name && (strlen(table->name) != length || strncmp(table->name, argv[1], length) != 0))
        table++;
    if (!table->name) _exit(3);

    const char *unit = "ns";
    int warm = 1;
    for (size_t i = 0; i < sizeof special / sizeof *special; i++) {
        if (strcmp(special[i].name, table->name) != 0) continue;
        unit = special[i].unit;
        warm = special[i].warm;
    }
    if (getenv("BENCH_NO_WARM_UP")) warm = 0;
    for (int64_t start = now_ns(); warm && now_ns() - start < 200000000;) run_pass(table);
    do {
        printf("%s %.2f %s\n", argv[1], run_pass(table), unit);
        fflush(stdout);
    } while (repeat && getchar() == '\n');
    _exit(0);
}

#endif
