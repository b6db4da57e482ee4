/* Limiters: concurrency, rate and gap, entered in each of the three ways. */
#include "timeline.h"

static tl_limiter *limiter;
static struct gauge holders;
static latch entries;

static void enter_now(void) { OK(tl_limiter_enter(limiter, NULL, 0)); }
static void leave(void) { OK(tl_limiter_leave(limiter)); }

/* Exactly this many places are free. */
static void check_free_places(int count) {
    for (int i = 0; i < count; i++) enter_now();
    GIVES(tl_limiter_enter(limiter, NULL, 0), TL_TIMED_OUT);
    for (int i = 0; i < count; i++) leave();
}

CASE(concurrency_is_exact_and_a_leave_needs_an_entry) {
    limiter = NEW_LIMITER(.concurrency = 3);
    check_free_places(3);
    GIVES(tl_limiter_leave(limiter), TL_INVALID_ARGUMENT);
    check_free_places(3);
}

CASE(blocking_entry_ends_by_timeout_or_token) {
    limiter = NEW_LIMITER(.concurrency = 1);
    tl_token *token = new_token();
    GIVES(tl_limiter_enter(limiter, fired_token(), 0), TL_CANCELLED);
    ENDS(enter_async(limiter, fired_token()), TL_CANCELLED);
    enter_now();
    uint64_t before = tl_now();
    GIVES(tl_limiter_enter(limiter, token, MOMENT), TL_TIMED_OUT);
    CHECK_AT_LEAST(tl_now() - before, MOMENT);
    OK(tl_token_cancel_after(token, MOMENT));
    GIVES(tl_limiter_enter(limiter, token, TL_FOREVER), TL_CANCELLED);
    leave();
    check_free_places(1);
}

JOB_FN(enter_and_note) { return tl_job_step(job) ? note_job(arg, job) : tl_job_enter(job, limiter); }

DONE_FN(note_and_leave) {
    note_post(arg);
    leave();
}

CASE(waiters_are_admitted_in_arrival_order) {
    start_timeline(); /* In real time, a job whose thread loses its CPU lets its offer lapse. */
    limiter = NEW_LIMITER(.concurrency = 1);
    tl_scheduler *thread = new_dedicated(NULL);
    enter_now();
    for (long i = 0; i < 8; i += 2) {
        submit(thread, enter_and_note, AS_ARG(i), NULL);
        flush(thread);
        OK(tl_task_on_done(enter_async(limiter, NULL), thread, note_and_leave, AS_ARG(i + 1)));
    }
    leave();
    OK(tl_limiter_enter(limiter, NULL, PATIENCE)); /* a newcomer goes last */
    note(8);
    CHECK_NOTES(0, 1, 2, 3, 4, 5, 6, 7, 8);
    leave();
}

CASE(cancelled_head_waiter_passes_its_turn_on) {
    limiter = NEW_LIMITER(.concurrency = 1);
    tl_token *token = new_token();
    enter_now();
    tl_task *by_token = enter_async(limiter, token), *by_task = enter_async(limiter, NULL);
    tl_task *last = enter_async(limiter, NULL);
    OK(tl_token_cancel(token));
    OK(tl_task_cancel(by_task));
    ENDS(by_token, TL_CANCELLED);
    ENDS(by_task, TL_CANCELLED);
    GOES_ON(last);
    leave();
    ENDS(last, TL_OK);
    leave();
    check_free_places(1);
}

CASE(last_release_ends_the_waiters) {
    OK(tl_limiter_create(OPTIONS(tl_limiter_options, .concurrency = 1), &limiter));
    enter_now();
    tl_task *waiters[] = {enter_async(limiter, NULL), enter_async(limiter, new_token())};
    tl_limiter_release(tl_limiter_retain(limiter));
    GOES_ON(waiters[0]);
    tl_limiter_release(limiter);
    for (int i = 0; i < 2; i++) ENDS(waiters[i], TL_CANCELLED);
}

JOB_FN(enter_then_await) {
    if (tl_job_step(job) == 0) return tl_job_enter(job, limiter);
    bump(&entries);
    return tl_job_step(job) == 1 ? tl_job_await(job, tl_task_retain(arg)) : 0;
}

CASE(jobs_keep_a_released_limiter_alive) {
    tl_promise *promise = NULL;
    tl_scheduler *thread = new_dedicated(NULL);
    OK(tl_limiter_create(OPTIONS(tl_limiter_options, .concurrency = 1), &limiter));
    tl_task *holder = submit(thread, enter_then_await, promised(&promise), NULL);
    tl_task *waiter = submit(thread, enter_and_note, NULL, NULL);
    AWAIT(&entries, 1);
    flush(thread);
    tl_limiter_release(limiter);
    GOES_ON(waiter);
    tl_promise_complete(promise, 0, NULL);
    ENDS(holder, TL_OK);
    ENDS(waiter, TL_OK);
}

enum ending {
    RETURNS,
    FAILS,
    GIVES_UP,
    LEAVES_EARLY,
    AWAITS_A_FAILURE,
    DEFERS,
    ENTERS_AGAIN,
    SLEEPS,
    ENDINGS
};

JOB_FN(enter_then_end) {
    tl_promise *promise = NULL;
    if (tl_job_step(job) == 0) return tl_job_enter(job, limiter);
    if (tl_job_step(job) > 1) return 0;
    bump(&entries);
    switch (AS_NUMBER(arg)) {
    case FAILS:
        return 1;
    case GIVES_UP:
        return tl_job_give_up(job);
    case LEAVES_EARLY:
        OK(tl_job_leave(job, limiter));
        GIVES(tl_job_leave(job, limiter), TL_INVALID_ARGUMENT);
        check_free_places(2);
        return 0;
    case AWAITS_A_FAILURE:
        return tl_job_await(job, tl_task_retain(ended_as(TL_FAILED)));
    case DEFERS:
        OK(tl_job_defer(job, &promise));
        tl_promise_cancel(promise);
        return 0;
    case ENTERS_AGAIN:
        return tl_job_enter(job, limiter);
    case SLEEPS:
        return tl_job_sleep(job, HOUR);
    default:
        return 0;
    }
}

CASE(permit_of_a_job_comes_back_on_every_path) {
    limiter = NEW_LIMITER(.concurrency = 2);
    for (long ending = 0; ending < ENDINGS; ending++) {
        tl_task *task = submit(tl_default_pool(), enter_then_end, AS_ARG(ending), NULL);
        AWAIT(&entries, ending + 1);
        if (ending == SLEEPS) OK(tl_task_cancel(task));
        CHECK(tl_task_wait(task, PATIENCE) != TL_UNFINISHED);
        check_free_places(2);
    }
    ENDS(submit(tl_default_pool(), enter_then_end, AS_ARG(SLEEPS), JOB(.timeout = MOMENT)), TL_TIMED_OUT);
    check_free_places(2);
    tl_scheduler *thread = new_dedicated(NULL);
    entries = 0;
    submit(thread, enter_then_end, AS_ARG(SLEEPS), NULL);
    AWAIT(&entries, 1);
    OK(tl_scheduler_shutdown(thread, TL_SHUTDOWN_CANCEL, PATIENCE));
    check_free_places(2);
}

ITEM_FN(enter_then_fail) { return enter_then_end(AS_ARG(FAILS), job); }

CASE(permits_of_ticks_and_items_come_back) {
    limiter = NEW_LIMITER(.concurrency = 2);
    tl_task *ticks = every(tl_default_pool(), TL_MS(1), enter_then_end, AS_ARG(RETURNS), NULL);
    AWAIT(&entries, 5);
    OK(tl_task_cancel(ticks));
    ENDS(ticks, TL_CANCELLED);
    ENDS(foreach_on(tl_default_pool(), FOREACH(.count = 100, .body = enter_then_fail)), TL_FAILED);
    ENDS(foreach_on(tl_default_pool(),
                    FOREACH(.count = 100, .body = enter_then_fail, .flags = TL_FOREACH_KEEP_GOING)),
         TL_FAILED);
    check_free_places(2);
}

CASE(host_cannot_leave_for_a_job) {
    limiter = NEW_LIMITER(.concurrency = 1);
    tl_task *task = submit(tl_default_pool(), enter_then_end, AS_ARG(SLEEPS), NULL);
    AWAIT(&entries, 1);
    GIVES(tl_limiter_leave(limiter), TL_INVALID_ARGUMENT);
    OK(tl_task_cancel(task));
    ENDS(task, TL_CANCELLED);
    check_free_places(1);
}

CASE(burst_is_admitted_at_once_and_no_more) {
    static const uint32_t bursts[] = {0, 1, 5};
    for (size_t i = 0; i < COUNT_OF(bursts); i++) {
        limiter = NEW_LIMITER(.rate = 0.001, .burst = bursts[i]);
        check_free_places(bursts[i] ? (int)bursts[i] : 1);
        GIVES(tl_limiter_enter(limiter, NULL, MOMENT), TL_TIMED_OUT); /* a leave gives no entry back */
    }
}

CASE(rate_is_never_exceeded_and_idleness_saves_only_the_burst) {
    start_timeline();
    limiter = NEW_LIMITER(.rate = 1000, .burst = 4);
    pass_time(HOUR);
    uint64_t before = tl_now();
    tl_task *waiters[50];
    for (size_t i = 0; i < COUNT_OF(waiters); i++) waiters[i] = enter_async(limiter, NULL);
    for (size_t i = 0; i < COUNT_OF(waiters); i++) {
        ENDS(waiters[i], TL_OK);
        CHECK_EQ(tl_now() - before, i < 4 ? 0 : TL_MS(i - 3));
        leave();
    }
}

CASE(gap_runs_from_a_leave_to_the_next_entry) {
    start_timeline();
    limiter = NEW_LIMITER(.concurrency = 1, .gap = TL_MS(5));
    enter_now();
    for (int i = 0; i < 6; i++) {
        tl_task *waiting = i % 2 ? enter_async(limiter, NULL) : NULL;
        pass_time(TL_MS(6));
        uint64_t left = tl_now();
        leave();
        OK(waiting ? tl_task_wait(waiting, PATIENCE) : tl_limiter_enter(limiter, NULL, PATIENCE));
        CHECK_EQ(tl_now() - left, TL_MS(5));
    }
    leave();
}

CASE(concurrency_changes_while_in_use) {
    limiter = NEW_LIMITER(.concurrency = 1);
    enter_now();
    tl_task *waiters[] = {enter_async(limiter, NULL), enter_async(limiter, NULL), enter_async(limiter, NULL)};
    OK(tl_limiter_set(limiter, 2, 0));
    ENDS(waiters[0], TL_OK);
    OK(tl_limiter_set(limiter, 1, 0));
    leave();
    GOES_ON(waiters[1]);
    leave();
    ENDS(waiters[1], TL_OK);
    OK(tl_limiter_set(limiter, 0, 0));
    ENDS(waiters[2], TL_OK);
    leave();
    leave();
}

CASE(rate_changes_while_in_use) {
    limiter = NEW_LIMITER(.rate = 0.001);
    enter_now();
    tl_task *waiter = enter_async(limiter, NULL);
    GOES_ON(waiter);
    OK(tl_limiter_set(limiter, 0, 1000));
    ENDS(waiter, TL_OK);
    OK(tl_limiter_set(limiter, 0, 1e-300));
    tl_limiter_enter(limiter, NULL, 0); /* uses up what was saved at the old rate */
    waiter = enter_async(limiter, NULL);
    GOES_ON(waiter);
    OK(tl_limiter_set(limiter, 0, 0));
    ENDS(waiter, TL_OK);
}

static void use_the_permit(void) {
    CHECK_AT_MOST(gauge_enter(&holders), 3);
    spin(random_below(TL_US(5)));
    gauge_leave(&holders);
}

JOB_FN(enter_and_use) {
    if (tl_job_step(job) == 0) return tl_job_enter(job, limiter);
    use_the_permit();
    return 0;
}

static void enter_in_every_way(int index) {
    REPEAT(round, 10000) {
        tl_task *task = NULL;
        uint64_t timeout = random_below(TL_US(50));
        if (index % 3 == 1) OK(tl_limiter_enter_async(limiter, NULL, &task));
        if (index % 3 == 2) OK(tl_submit(tl_default_pool(), enter_and_use, NULL, NULL, &task));
        if (task && tl_task_wait(task, timeout) == TL_UNFINISHED) OK(tl_task_cancel(task));
        tl_status status = task ? finish(task) : tl_limiter_enter(limiter, NULL, timeout);
        CHECK(status == TL_OK || status == (task ? TL_CANCELLED : TL_TIMED_OUT));
        if (status != TL_OK || index % 3 == 2) continue;
        use_the_permit();
        leave();
    }
}

CASE(permits_are_conserved_under_cancellation_and_timeouts) {
    limiter = NEW_LIMITER(.concurrency = 3);
    together(9, enter_in_every_way);
    check_free_places(3);
}
