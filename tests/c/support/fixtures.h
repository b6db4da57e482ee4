/* Schedulers, jobs and observers that many cases need. A handle returned by anything here, or passed
 * through keep(), is released when the case has ended. */
#ifndef TEST_FIXTURES_H
#define TEST_FIXTURES_H

#include "harness.h"

#define OPTIONS(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})
#define JOB(...) OPTIONS(tl_job_options, __VA_ARGS__)
#define FOREACH(...) OPTIONS(tl_foreach_options, __VA_ARGS__)

#define POST_FN(name) static void name(void *arg UNUSED)
#define JOB_FN(name) static int32_t name(void *arg UNUSED, tl_job *job UNUSED)
#define DONE_FN(name) static void name(void *arg UNUSED, const tl_result *result UNUSED)
#define START_FN(name) static int32_t name(void *context UNUSED, void **state UNUSED)
#define STOP_FN(name) static void name(void *context UNUSED, void *state UNUSED)
#define ITEM_FN(name) static int32_t name(void *context UNUSED, void *item UNUSED, tl_job *job UNUSED)
#define ITEM_DONE_FN(name)                                                                                   \
    static void name(void *context UNUSED, void *item UNUSED, const tl_result *result UNUSED)
#define RANGE_FN(name)                                                                                       \
    static int32_t name(void *context UNUSED, uint64_t begin UNUSED, uint64_t end UNUSED, tl_job *job UNUSED)

/* A small number, carried as a callback's argument. */
#define AS_ARG(number) ((void *)(intptr_t)(number))
#define AS_NUMBER(arg) ((long)(intptr_t)(arg))

/* ---- Handles ------------------------------------------------------------------------------ */

tl_scheduler *keep_scheduler(tl_scheduler *scheduler);
tl_task *keep_task(tl_task *task);
#define keep(handle) _Generic(handle, tl_scheduler * : keep_scheduler, tl_task * : keep_task)(handle)

tl_scheduler *new_pool(const tl_pool_options *options);
tl_scheduler *new_dedicated(const tl_dedicated_options *options);
tl_scheduler *new_lane(tl_scheduler *parent, const tl_lane_options *options);
tl_scheduler *new_loop(const tl_loop_options *options);
tl_scheduler *new_custom(const tl_custom_options *options);
tl_limiter *new_limiter(const tl_limiter_options *options);
#define NEW_POOL(...) new_pool(OPTIONS(tl_pool_options, __VA_ARGS__))
#define NEW_DEDICATED(...) new_dedicated(OPTIONS(tl_dedicated_options, __VA_ARGS__))
#define NEW_LANE(parent, ...) new_lane(parent, OPTIONS(tl_lane_options, __VA_ARGS__))
#define NEW_LOOP(...) new_loop(OPTIONS(tl_loop_options, __VA_ARGS__))
#define NEW_CUSTOM(...) new_custom(OPTIONS(tl_custom_options, __VA_ARGS__))
#define NEW_LIMITER(...) new_limiter(OPTIONS(tl_limiter_options, __VA_ARGS__))
tl_scheduler *fixed_pool(uint32_t threads);
tl_token *new_token(void);
tl_token *fired_token(void);

/* A scheduler of the kind that this run of a CASE_FOR is about, which runs one job at a time. A loop
 * is pumped, and a custom scheduler served, by a thread of the harness. */
struct subject_options {
    const char *name; /* "subject" */
    size_t queue_capacity;
    uint64_t stall_after;
    int32_t on_stall;
    tl_fn on_close;
    void *context;
};
tl_scheduler *create_subject(struct subject_options options); /* the caller releases this one */
#define subject(...) keep_scheduler(create_subject((struct subject_options){__VA_ARGS__}))

/* ---- Tasks -------------------------------------------------------------------------------- */

tl_task *submit(tl_scheduler *scheduler, tl_job_fn fn, void *arg, const tl_job_options *options);
tl_task *every(tl_scheduler *scheduler, uint64_t period, tl_job_fn fn, void *arg,
               const tl_job_options *options);
tl_task *foreach_on(tl_scheduler *scheduler, const tl_foreach_options *options);
tl_task *delay(uint64_t duration, const tl_token *token);
tl_task *promised(tl_promise **promise);
tl_task *closed(tl_scheduler *scheduler);
tl_task *enter_async(tl_limiter *limiter, const tl_token *token);
/* A task that has already ended as TL_OK, TL_FAILED (code 7, "broken"), TL_CANCELLED or TL_TIMED_OUT. */
tl_task *ended_as(tl_status status);
/* Waits for the task and releases it. */
tl_status finish(tl_task *task);
const tl_result *result_of(tl_task *task);
tl_stats stats_of(const tl_scheduler *scheduler);

/* ---- Bad arguments ------------------------------------------------------------------------ */

/* Makes the last error one that lacks this name, so that a stale message cannot pass. */
void spoil_last_error(const char *name);
/* The call gives TL_INVALID_ARGUMENT, and a message with this name in it. */
#define BAD(call, name)                                                                                      \
    (spoil_last_error(name), check_status(HERE, #call, call, TL_INVALID_ARGUMENT),                           \
     check_contains(HERE, tl_last_error(), name))

/* ---- Ready-made callbacks ----------------------------------------------------------------- */

int32_t succeed(void *arg, tl_job *job);
int32_t return_arg(void *code, tl_job *job);
int32_t give_up_when_stopped(void *arg, tl_job *job);
int32_t succeed_item(void *context, void *item, tl_job *job);
/* These bump the latch that is their argument. */
void count_post(void *counter);
int32_t count_job(void *counter, tl_job *job);
void count_done(void *counter, const tl_result *result);
/* These fail the case. */
void never_post(void *arg);
int32_t never_job(void *arg, tl_job *job);
void never_done(void *arg, const tl_result *result);

/* Waits until a serial scheduler has run all that was queued at normal priority. */
void flush(tl_scheduler *scheduler);
/* What the library counts against its memory limit. */
long bytes_held(void);

/* ---- Probes: jobs that record what happened to them --------------------------------------- */

struct probe {
    /* What the job does. */
    bool holds;          /* keeps its thread until let_go */
    bool waits_for_stop; /* keeps its thread until asked to stop */
    bool obeys;          /* gives up if it was asked to stop */
    int32_t code;
    /* What it saw. */
    latch runs, released, dones;
    uint64_t thread, done_thread, ran_at, flow;
    tl_scheduler *scheduler, *done_scheduler;
    bool saw_stop;
    tl_result result;
    char message[256];
    tl_task *task; /* set by START and hold */
};
int32_t probe_job(void *probe, tl_job *job);
void probe_done(void *probe, const tl_result *result); /* fails the case if it comes twice */
#define START(scheduler, probe, ...)                                                                         \
    ((probe)->task = submit(scheduler, probe_job, probe, JOB(.done = probe_done, __VA_ARGS__)))
/* Occupies one thread of the scheduler, as a hung SDK call does, until let_go. */
struct probe *hold(tl_scheduler *scheduler);
void let_go(struct probe *probe);
/* The probe's `done` comes with this status, and its function never ran. */
void check_never_ran(const char *where, struct probe *probe, tl_status status);
#define NEVER_RAN(probe, status) check_never_ran(HERE, probe, status)

/* A host thread that waits in tl_call for a probe. */
struct caller {
    struct probe probe;
    tl_scheduler *scheduler;
    tl_job_options options;
    tl_status status;
    latch returned;
    struct os_thread *thread;
};
void call_from_thread(struct caller *caller, tl_scheduler *scheduler, const tl_job_options *options);
tl_status outcome_of(struct caller *caller);

/* ---- Order and events --------------------------------------------------------------------- */

extern latch noted;
void note(long number);
long note_at(long position);
void note_post(void *number);
int32_t note_job(void *number, tl_job *job);
void check_notes(const char *where, const long *expected, size_t count);
#define CHECK_NOTES(...) check_notes(HERE, (long[]){__VA_ARGS__}, COUNT_OF(((long[]){__VA_ARGS__})))

struct seen_event {
    latch count;
    /* Of the first such event. */
    uint64_t thread, at;
    char job_name[64], message[256];
};
/* Records the events of the scheduler with this name. Returns an array indexed by TL_EVENT_ kind. */
struct seen_event *watch_events(const char *scheduler_name);

#endif
