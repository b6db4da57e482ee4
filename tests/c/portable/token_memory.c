/* A token that lives for months keeps nothing of the children and the jobs that have used it. */
#include "fixtures.h"

/* Each round that left one block behind would add up to 128 KiB. */
enum { ROUNDS = 2048, SLACK_BYTES = 32 * 1024 };

static tl_token *long_lived;

static void check_flat(void (*round)(void)) {
    long_lived = new_token();
    round();
    const long before = bytes_held();
    for (int i = 0; i < ROUNDS; i++) round();
    CHECK_AT_MOST(bytes_held() - before, SLACK_BYTES);
}

static tl_token *timed_child(void) {
    tl_token *child = NULL;
    OK(tl_token_create((const tl_token *[]){long_lived}, 1, &child));
    OK(tl_token_cancel_after(child, HOUR));
    return child;
}

static void release_a_child(void) { tl_token_release(timed_child()); }

CASE(a_child_with_a_timer_goes_at_its_release) { check_flat(release_a_child); }

POST_FN(nothing) {}

static void release_a_child_that_has_had_a_callback(void) {
    tl_token *child = timed_child();
    tl_registration *registration = NULL;
    OK(tl_token_register(child, nothing, NULL, &registration));
    OK(tl_token_unregister(registration));
    tl_token_release(child);
}

CASE(so_does_one_that_has_had_a_callback) { check_flat(release_a_child_that_has_had_a_callback); }

JOB_FN(release_the_token) {
    tl_token_release(arg);
    return 0;
}

static void let_a_job_outlive_its_token(void) {
    tl_token *child = timed_child();
    OK(tl_submit(tl_inline_scheduler(), release_the_token, child, JOB(.token = child), NULL));
}

CASE(a_child_goes_with_the_last_job_that_has_it) { check_flat(let_a_job_outlive_its_token); }
