/* Waits for urgent data, and for descriptors that are not sockets. Each is made as a task and in a job. */
#include "fixtures.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

/* Pools and dedicated threads poll for themselves, and a loop leaves it to the library. */
#define POLLERS (POOL | DEDICATED | LOOP)

static tl_scheduler *scheduler;

struct wait {
    int descriptor;
    uint32_t events;
};

JOB_FN(wait_once) {
    const struct wait *wait = arg;
    if (tl_job_step(job) == 0) return tl_job_wait_socket(job, wait->descriptor, wait->events, TL_FOREVER);
    return result_of(tl_job_awaited(job))->status;
}

struct waits {
    tl_task *task, *job;
};

static struct waits wait_for(int descriptor, uint32_t events) {
    struct wait wait = {descriptor, events};
    tl_task *task = NULL;
    OK(tl_socket_wait(descriptor, events, NULL, &task));
    return (struct waits){keep(task), submit(scheduler, wait_once, &wait, JOB(.arg_size = sizeof wait))};
}

static void check_ready(struct waits waits) {
    ENDS(waits.task, TL_OK);
    ENDS(waits.job, TL_OK);
}

static void check_not_ready(struct waits waits) {
    GOES_ON(waits.task);
    GOES_ON(waits.job);
}

CASE_FOR(POLLERS, urgent_data_ends_only_the_waits_for_it) {
    intptr_t ends[2];
    char byte;
    scheduler = subject();
    os_connect(ends);
    int socket = (int)ends[0];
    struct waits readable = wait_for(socket, TL_READABLE), urgent = wait_for(socket, TL_URGENT_DATA);
    check_not_ready(urgent);
    CHECK_EQ(send((int)ends[1], "!", 1, MSG_OOB), 1);
    check_ready(urgent);
    check_ready(wait_for(socket, TL_READABLE | TL_URGENT_DATA));
    check_not_ready(readable);

    CHECK_EQ(recv(socket, &byte, 1, MSG_OOB), 1);
    urgent = wait_for(socket, TL_URGENT_DATA);
    CHECK_EQ(os_send(ends[1], "x", 1), 1);
    check_ready(readable);
    check_not_ready(urgent);
}

CASE_FOR(POLLERS, regular_file_and_dev_null_are_always_ready) {
    scheduler = subject();
    FILE *file = tmpfile();
    CHECK(file != NULL);
    int descriptors[] = {fileno(file), open("/dev/null", O_RDWR)};
    for (size_t i = 0; i < COUNT_OF(descriptors); i++) {
        check_ready(wait_for(descriptors[i], TL_READABLE));
        check_ready(wait_for(descriptors[i], TL_WRITABLE));
        check_ready(wait_for(descriptors[i], TL_READABLE | TL_WRITABLE));
    }
    CHECK(fclose(file) == 0 && close(descriptors[1]) == 0);
}

/* The first pipe stays open and readable under another number, so epoll still reports it. */
CASE_FOR(POLLERS, number_that_now_means_another_pipe_is_waited_for_afresh) {
    int first[2], second[2];
    scheduler = subject();
    CHECK(pipe(first) == 0 && pipe(second) == 0);
    int number = dup(first[0]);
    struct waits waits = wait_for(number, TL_READABLE);
    check_not_ready(waits);
    CHECK_EQ(write(first[1], "x", 1), 1);
    check_ready(waits);

    CHECK_EQ(dup2(second[0], number), number);
    waits = wait_for(number, TL_READABLE);
    CHECK_EQ(write(first[1], "x", 1), 1);
    check_not_ready(waits);
    CHECK_EQ(close(second[1]), 0);
    check_ready(waits);
}

CASE_FOR(POLLERS, closed_descriptor_is_an_invalid_argument) {
    tl_task *task = NULL;
    struct wait wait = {1 << 20, TL_READABLE};
    GIVES(tl_socket_wait(wait.descriptor, wait.events, NULL, &task), TL_INVALID_ARGUMENT);
    task = submit(subject(), wait_once, &wait, NULL);
    ENDS(task, TL_FAILED);
    GIVES(result_of(task)->code, TL_INVALID_ARGUMENT);
}

enum { QUICK_WAITS = 50 };
static int quick[2], replacement;
static bool is_contested;
static tl_task *second_waiter;

/* After waits that have ended at once, the next is not put in the poller when it is made. */
JOB_FN(wait_quickly_then_replace) {
    if (tl_job_step(job) > QUICK_WAITS) return result_of(tl_job_awaited(job))->status;
    if (tl_job_step(job) < QUICK_WAITS) return tl_job_wait_socket(job, quick[1], TL_WRITABLE, TL_FOREVER);
    CHECK(replacement < 0 ? close(quick[1]) == 0 : dup2(replacement, quick[1]) == quick[1]);
    struct wait wait = {quick[1], *(const uint32_t *)arg};
    if (is_contested) second_waiter = submit(scheduler, wait_once, &wait, JOB(.arg_size = sizeof wait));
    return tl_job_wait_socket(job, wait.descriptor, wait.events, TL_FOREVER);
}

static tl_task *wait_for_replacement(int descriptor, uint32_t events) {
    /* A high number stays closed. A pool's monitor would take the lowest free one as it reads /proc. */
    enum { HIGH_NUMBER = 200 };
    CHECK(pipe(quick) == 0);
    quick[1] = fcntl(quick[1], F_DUPFD, HIGH_NUMBER);
    CHECK(quick[1] >= HIGH_NUMBER);
    replacement = descriptor;
    return submit(scheduler, wait_quickly_then_replace, &events, JOB(.arg_size = sizeof events));
}

CASE_FOR(POLLERS, descriptor_that_was_quick_may_turn_silent_or_into_a_file_or_be_closed) {
    scheduler = subject();
    int silent[2];
    CHECK(pipe(silent) == 0);
    tl_task *task = wait_for_replacement(silent[0], TL_READABLE);
    GOES_ON(task);
    CHECK_EQ(write(silent[1], "x", 1), 1);
    ENDS(task, TL_OK);
    ENDS(wait_for_replacement(open("/dev/null", O_RDWR), TL_URGENT_DATA), TL_OK);
    task = wait_for_replacement(-1, TL_READABLE);
    ENDS(task, TL_FAILED);
    GIVES(result_of(task)->code, TL_INVALID_ARGUMENT);
}

CASE_FOR(POLLERS, second_wait_that_the_poller_refuses_does_not_strand_the_first) {
    scheduler = subject();
    is_contested = true;
    ENDS(wait_for_replacement(open("/dev/null", O_RDWR), TL_READABLE), TL_OK);
    ENDS(second_waiter, TL_OK);
    ENDS(wait_for_replacement(-1, TL_READABLE), TL_FAILED);
    ENDS(second_waiter, TL_FAILED);
}
