/* Routes that stream bodies of any size in constant memory. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#include "worker/demo/demo.h"

/* Returns `size` zeroed bytes; or nullptr, after responding with 503. */
static void *allocate_state(struct drover_request *request, size_t size)
{
    void *state = calloc(1, size);
    if (!state)
        drover_fail(request, 503);
    return state;
}

void handle_file(struct drover_request *request, void *)
{
    const char *path = getenv("DEMO_FILE");
    drover_send_file(request, path ? path : "/etc/os-release");
}

struct rows {
    long sent, count;
};

static void write_rows(struct drover_request *request, void *context)
{
    struct rows *rows = context;
    while (rows->sent < rows->count && !drover_closed(request)) {
        char row[96];
        rows->sent++;
        int length = snprintf(row, sizeof row, "{\"id\":%ld,\"name\":\"customer %ld\",\"balance\":%ld}\n",
                              rows->sent, rows->sent, rows->sent % 1000);
        if (!drover_write(request, row, length) && !drover_closed(request))
            return;
    }
    drover_end(request);
    free(rows);
}

void handle_rows(struct drover_request *request, void *)
{
    struct rows *rows = allocate_state(request, sizeof *rows);
    if (!rows)
        return;
    rows->count = demo_get_number(request, "count", 200000, INT_MAX);
    drover_add_header(request, "Content-Type", "application/x-ndjson");
    drover_stream(request, 200, DROVER_UNKNOWN_LENGTH, write_rows, rows);
}

struct events {
    uv_timer_t timer;
    struct drover_request *request;
    bool is_writable;
};

static void send_event(uv_timer_t *timer)
{
    struct events *events = (struct events *)timer;
    char event[32];
    if (events->is_writable)
        events->is_writable =
            drover_write(events->request, event, snprintf(event, sizeof event, "data: %d\n\n", getpid()));
}

static void resume_events(struct drover_request *request, void *context)
{
    struct events *events = context;
    events->is_writable = true;
    if (!drover_closed(request))
        return;
    drover_end(request);
    uv_close((uv_handle_t *)&events->timer, demo_free_handle);
}

void handle_events(struct drover_request *request, void *)
{
    struct events *events = allocate_state(request, sizeof *events);
    if (!events)
        return;
    events->request = request;
    uv_timer_init(drover_loop(), &events->timer);
    uv_timer_start(&events->timer, send_event, 1, 100);
    drover_add_header(request, "Content-Type", "text/event-stream");
    drover_never_ends(request);
    drover_stream(request, 200, DROVER_UNKNOWN_LENGTH, resume_events, events);
}

struct upload {
    uint64_t bytes, lines;
};

static void count_upload(struct drover_request *request, const char *bytes, size_t size, void *context)
{
    struct upload *upload = context;
    upload->bytes += size;
    for (const char *cursor = bytes; (cursor = memchr(cursor, '\n', bytes + size - cursor)); cursor++)
        upload->lines++;
    if (size > 0)
        return;
    demo_respond_printf(request, "%" PRIu64 " bytes, %" PRIu64 " lines\n", upload->bytes, upload->lines);
    free(upload);
}

void handle_upload(struct drover_request *request, void *)
{
    struct upload *upload = allocate_state(request, sizeof *upload);
    if (upload)
        drover_receive(request, UINT64_C(16) << 30, count_upload, upload);
}
