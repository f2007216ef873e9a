/* Fuzzes the bridge for PM2's clients, with a fake primary and fake commands. The input is first sent as raw
 * frames. Then each line is a step: "+" or "-" ends the oldest command with a success or a failure, "m"
 * precedes an app's message for the bus, and any other line is the body of a request. */
#include <endian.h>
#include <string.h>

#include "supervisor/base/instance_paths.h"
#include "supervisor/bridge/app_file.h"
#include "supervisor/bridge/bus_events.h"
#include "supervisor/bridge/command_process.h"
#include "supervisor/bridge/frame.h"
#include "supervisor/bridge/operations.h"
#include "supervisor/bridge/rpc.h"
#include "tests/fuzz/fuzz.h"

/* More than the bridge's limit of running operations. */
constexpr size_t MAX_PENDING_COUNT = 128;

static const char REPORT[] =
    "{\"apps\":[{\"name\":\"a\",\"count\":3,\"slots\":[{\"id\":0},{\"id\":1},{\"id\":2}],"
    "\"workers\":[{\"slot\":0,\"pid\":9,\"state\":\"serving\"}]},{\"name\":\"3\",\"count\":1,\"slots\":[{"
    "\"id\":3}]}]}";

/* Each entry has either a command or a timer. */
static struct pending_work {
    struct command_process *command;
    ev_timer *timer;
} pending[MAX_PENDING_COUNT];
static size_t pending_count, response_count, kill_count;
static json_t *report;

STUB(getpwuid, 0);
STUB(ev_now_update, 0);
STUB(ev_default_loop, 0);

WRAP(int, client_request_once, const struct instance_paths *, json_t *request, json_t **result,
     struct error *)
{
    AUTO_JSON json_t *owned = request;
    const char *name = json_get_string(request, "do");
    REQUIRE(name);
    kill_count += strcmp(name, "kill") == 0;
    *result = strcmp(name, "status") == 0 ? json_incref(report) : json_integer(1);
    return 0;
}

WRAP(int, app_file_write, const char *path, const json_t *app, struct error *)
{
    REQUIRE(json_is_object(app) && !strchr(strstr(path, "/pm2-apps/") + strlen("/pm2-apps/"), '/'));
    return 0;
}

static void add_pending_work(struct pending_work work)
{
    REQUIRE(pending_count < MAX_PENDING_COUNT);
    pending[pending_count++] = work;
}

WRAP(int, command_process_start, struct command_process *command, const struct string_list *argv,
     const json_t *, const char *, struct error *)
{
    REQUIRE(argv->count > 2 && argv->items[2][0] != '-');
    add_pending_work((struct pending_work){ .command = command });
    return 0;
}

WRAP(void, ev_timer_start, struct ev_loop *, ev_timer *timer)
{
    timer->active = 1;
    add_pending_work((struct pending_work){ .timer = timer });
}

/* A response has the layout of a request. */
WRAP(bool, channel_send, struct channel *, const void *bytes, size_t size, const int *, size_t)
{
    AUTO_JSON json_t *body = nullptr;
    AUTO_JSON json_t *id = nullptr;
    REQUIRE(frame_decode_request(bytes, size, &body, &id) == (ssize_t)size);
    REQUIRE(!body || json_is_array(json_object_get(body, "args")) || json_get_string(body, "error"));
    response_count++;
    return true;
}

static void finish_oldest_work(const char *failure)
{
    if (pending_count == 0)
        return;
    struct pending_work work = pending[0];
    memmove(pending, pending + 1, --pending_count * sizeof *pending);
    if (work.command) {
        work.command->on_done(work.command, failure);
        return;
    }
    work.timer->active = 0;
    ev_cb(work.timer)(nullptr, work.timer, EV_TIMER);
}

static void finish_all_work(void)
{
    while (pending_count > 0)
        finish_oldest_work(nullptr);
    REQUIRE(!operations_are_running());
}

static void check_event(const char *, json_t *payload)
{
    REQUIRE(json_object_get(payload, "process"));
    json_decref(payload);
}

static void send_request(struct peer *peer, struct byte_span body)
{
    AUTO_BUFFER struct buffer frame = {};
    buffer_puts(&frame, "\x12");
    buffer_append(&frame, &(uint32_t){ htobe32((uint32_t)body.size + 2) }, sizeof(uint32_t));
    buffer_puts(&frame, "j:");
    buffer_append(&frame, body.bytes, body.size);
    buffer_append(&frame, "\0\0\0\3s:1", 7);
    REQUIRE(rpc_handle_input(peer, frame.data, frame.length - 1) == 0);
    REQUIRE(rpc_handle_input(peer, frame.data, frame.length) == (ssize_t)frame.length);
}

void fuzz_set_up(void)
{
    report = json_loads(REPORT, 0, nullptr);
    REQUIRE(report && setenv("DROVER_HOME", fuzz_get_directory(), 1) == 0);
}

void fuzz_run_input(const char *bytes, size_t size)
{
    struct peer peer = {};
    REQUIRE(rpc_handle_input(&peer, bytes, size) <= (ssize_t)size);
    operations_detach_peer(&peer);
    finish_all_work();

    size_t request_count = response_count = kill_count = 0;
    for (struct byte_span remaining = { bytes, size }, line; byte_span_next_token(&remaining, '\n', &line);) {
        char type = line.size ? line.bytes[0] : '+';
        if (type == '+' || type == '-') {
            finish_oldest_work(type == '-' ? "failure" : nullptr);
        } else if (type == 'm') {
            AUTO_JSON json_t *message =
                json_pack("{so}", "message", json_from_sized_text(line.bytes + 1, line.size - 1));
            bus_events_publish_message(message, check_event);
        } else {
            send_request(&peer, line);
            request_count++;
        }
    }
    finish_all_work();
    REQUIRE(response_count + kill_count == request_count);
    operations_detach_peer(&peer);
}
