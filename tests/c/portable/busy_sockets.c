/* Socket waits on a pool whose workers are kept busy by other sockets, so that most waits are never armed. */
#include "fixtures.h"

enum { PAIRS = 32, BOUNCES = 20 };

static tl_scheduler *pool;
static latch bounced, stop, last_waits;

static void send_byte(intptr_t socket) { CHECK_EQ(os_send(socket, "x", 1), 1); }

JOB_FN(bounce_until_stopped) {
    intptr_t socket = *(intptr_t *)arg;
    char byte;
    if (tl_job_step(job) > 0) {
        /* The socket does not block, so this fails after a false wake-up. */
        CHECK_EQ(os_receive(socket, &byte, 1), 1);
        /* Read before the send, so that the peer stops too and waits for no answer. */
        bool stops = stop != 0;
        send_byte(socket);
        if (stops) return 0;
    }
    if (tl_job_step(job) == BOUNCES) bump(&bounced);
    return tl_job_wait_socket(job, socket, TL_READABLE, TL_FOREVER);
}

struct reader {
    intptr_t socket;
    uint64_t quick_waits, timeout;
};

/* A socket whose waits have ended quickly does not have its next wait armed at once. Gives that wait's
 * status. */
JOB_FN(read_after_quick_waits) {
    const struct reader *reader = arg;
    if (tl_job_step(job) > reader->quick_waits) return result_of(tl_job_awaited(job))->status;
    if (tl_job_step(job) < reader->quick_waits)
        return tl_job_wait_socket(job, reader->socket, TL_WRITABLE, TL_FOREVER);
    bump(&last_waits);
    return tl_job_wait_socket(job, reader->socket, TL_READABLE, reader->timeout);
}

static tl_task *start_reader(intptr_t socket, uint64_t quick_waits, uint64_t timeout) {
    struct reader reader = {socket, quick_waits, timeout};
    long before = last_waits;
    tl_task *task = submit(pool, read_after_quick_waits, &reader, JOB(.arg_size = sizeof reader));
    AWAIT(&last_waits, before + 1);
    return task;
}

/* Each call closes its connection, so the next one's sockets get the same numbers. */
static void end_a_wait_in_each_way(void) {
    intptr_t ends[2];
    os_connect(ends);
    tl_task *cancelled = start_reader(ends[0], 3, TL_FOREVER);
    OK(tl_task_cancel(cancelled));
    ENDS(cancelled, TL_CANCELLED);

    tl_task *timed_out = start_reader(ends[0], 3, 1 + random_below(TL_US(300)));
    ENDS(timed_out, TL_FAILED);
    GIVES(result_of(timed_out)->code, TL_TIMED_OUT);

    tl_task *first = start_reader(ends[0], 3, TL_FOREVER);
    tl_task *second = random_below(2) ? start_reader(ends[0], 0, TL_FOREVER) : first;
    send_byte(ends[1]);
    ENDS(first, TL_OK);
    ENDS(second, TL_OK);
    for (int i = 0; i < 2; i++) os_close(ends[i]);
}

CASE(quiet_cancelled_and_timed_out_waits_end_rightly_among_busy_sockets) {
    static intptr_t pairs[PAIRS][2];
    tl_task *bouncers[2 * PAIRS];
    intptr_t quiet[2];
    pool = fixed_pool(2);
    for (size_t i = 0; i < COUNT_OF(bouncers); i++) {
        intptr_t *socket = &pairs[i / 2][i % 2];
        if (i % 2 == 0) os_connect(socket);
        os_set_nonblocking(*socket);
        if (i % 2 == 0) send_byte(*socket);
        bouncers[i] = submit(pool, bounce_until_stopped, socket, NULL);
    }
    os_connect(quiet);
    tl_task *patient = start_reader(quiet[0], 3, TL_FOREVER);
    REPEAT_WITHIN(TL_MS(300), round, 20) end_a_wait_in_each_way();

    AWAIT(&bounced, 2 * PAIRS);
    EVENTUALLY(tl_task_state(patient) == TL_TASK_WAITING);
    send_byte(quiet[1]);
    ENDS(patient, TL_OK);
    bump(&stop);
    for (size_t i = 0; i < COUNT_OF(bouncers); i++) ENDS(bouncers[i], TL_OK);
}
