/* Reads the library's own count of its memory. */
#include "fixtures.h"

enum { START_BYTES = 1 << 14 };

static void keep_the_start(void *context, const char *bytes, size_t length) {
    char *start = context;
    const size_t used = strlen(start), room = START_BYTES - 1 - used;
    memcpy(start + used, bytes, length < room ? length : room);
}

long bytes_held(void) {
    static const char key[] = "\"memory_held_bytes\":";
    char start[START_BYTES] = "";
    OK(tl_dump(TL_FORMAT_JSON, keep_the_start, start));
    CHECK_CONTAINS(start, key);
    return strtol(strstr(start, key) + strlen(key), NULL, 10);
}
