#include "tests/fuzz/fake_primary.h"

#include <ctype.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>

#include "common/fdpass.h"
#include "supervisor/api/http_server.h"
#include "supervisor/api/scrape.h"
#include "supervisor/api/session.h"
#include "supervisor/api/status_report.h"
#include "supervisor/core/daemon_ops.h"
#include "supervisor/core/events.h"
#include "supervisor/core/primary.h"
#include "supervisor/core/runtime_ops.h"
#include "supervisor/daemon/upgrade.h"
#include "supervisor/dispatch/connection_queue.h"
#include "supervisor/dispatch/listener.h"
#include "supervisor/lifecycle/app_commands.h"
#include "supervisor/lifecycle/supervision.h"
#include "supervisor/lifecycle/watchdog.h"
#include "supervisor/recorder/spool.h"
#include "supervisor/triggers/triggers.h"

/* Above the kernel's maximum pid, so no real process has it. */
constexpr pid_t FIRST_PID = 1 << 23;
constexpr int MAX_CHILDREN = 12;
constexpr int MAX_CLIENTS = 16;
constexpr int CHECKED_FD_COUNT = 256;
constexpr int MAX_ITERATIONS = 1000;

static struct {
    ev_child *watcher;
    int ipc_fd; /* the child's end, or -1 */
} children[MAX_CHILDREN];
static int clients[MAX_CLIENTS];
static size_t child_count, client_count;

/* There is no logger process or instance directory. */
STUB(worker_log_open, 0);
STUB(worker_log_register_process, 0);
STUB(worker_log_register_seccomp_fd, 0);
STUB(logger_replace_file, 0);
STUB(node_open_join_socket, 0);
STUB(control_start, 0);
STUB(endpoints_configure, 0);
STUB(malloc_trim, 0);

WRAP(json_t *, worker_log_serialize, const struct worker *worker)
{
    return worker->log ? __real_worker_log_serialize(worker) : json_object();
}

/* Thousands of slots that all fail to spawn add no coverage, and would take most of a run's time. */
WRAP(int, app_reserve_slots, struct app *app, int count, const struct app_definition *definition,
     struct error *err)
{
    return count > MAX_CHILDREN && count <= MAX_WORKERS
               ? error_no_memory(err)
               : __real_app_reserve_slots(app, count, definition, err);
}

WRAP(pid_t, spawn_process, const struct spawn_options *spawn, struct error *err)
{
    if (child_count == MAX_CHILDREN)
        return error_set(err, EAGAIN, "fork: too many processes");
    children[child_count].ipc_fd = spawn->inherited_fds.count ? dup(spawn->inherited_fds.fds[0]) : -1;
    return FIRST_PID + (pid_t)child_count++;
}

WRAP(void, ev_child_start, struct ev_loop *loop, ev_child *watcher)
{
    __real_ev_child_start(loop, watcher);
    if (watcher->pid >= FIRST_PID && watcher->pid < FIRST_PID + (pid_t)child_count)
        children[watcher->pid - FIRST_PID].watcher = watcher;
}

static void simulate_child_exit(size_t index, int status)
{
    ev_child *watcher = children[index].watcher;
    children[index].watcher = nullptr;
    close_if_open(&children[index].ipc_fd);
    if (!watcher)
        return;
    watcher->rstatus = status;
    ev_invoke(EV_DEFAULT, watcher, EV_CHILD);
}

/* The primary must outlive every input, with unchanged settings. */
static void ignore_stop(int)
{
}

static int ignore_configure(const json_t *, struct error *)
{
    return 0;
}

static void ignore_check_finished(void)
{
}

void fake_primary_set_up(void)
{
    signal(SIGPIPE, SIG_IGN);
    primary.fd_limit = 1024;
    REQUIRE(primary_definition_from_json(nullptr, &primary.settings, &(struct error){}) == 0);
    REQUIRE(ev_default_loop(EVBACKEND_EPOLL | EVFLAG_NOENV));
    static const struct daemon_ops ops = {
        .stop = ignore_stop,
        .configure = ignore_configure,
        .check_finished = ignore_check_finished,
        .upgrade = upgrade_start,
    };
    daemon_ops_install(&ops);
    REQUIRE(spool_start(&(struct error){}) == 0);
    triggers_start();
    supervision_start();
    watchdog_start();
}

void fake_primary_run_loop(void)
{
    ev_run(EV_DEFAULT, EVRUN_NOWAIT);
    ev_run(EV_DEFAULT, EVRUN_NOWAIT);
}

void fake_primary_start_app(const char *runtime, unsigned variant)
{
    static const char *const variants[][2] = {
        { "dispatch", "reuseport" }, { "dispatch", "round-robin" }, { "dispatch", "shared" },
        { "sticky", "true" },        { "listen", "127.0.0.1:80" },  { "spares", "1" },
    };
    const char *const *setting = variants[variant % countof(variants)];
    AUTO_JSON json_t *resolved_config =
        json_pack("{s{} s[{ss ss ss ss s[ss] s{ss ss ss ss ss}}]}", "source", "apps", "name", "a", "program",
                  "/node", "script", "/a.js", "directory", "/", "argv", "node", "a.js", "settings", "runtime",
                  runtime, "cwd", "/", "workers", "2", "probation", "0s", setting[0], setting[1]);
    struct operation *operation = operation_new(nullptr, nullptr);
    apps_apply_config(resolved_config, UPDATE_RELOAD, true, operation);
    operation_submit(operation);
    fake_primary_run_loop();
}

int fake_primary_connect(void (*serve)(int fd))
{
    int fds[2];
    if (client_count == MAX_CLIENTS)
        return -1;
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    serve(fds[0]);
    return clients[client_count++] = fds[1];
}

static int attached_fd;

static void store_attached_fd(int fd)
{
    attached_fd = fd;
}

void fake_primary_send(int fd, struct byte_span bytes, const char *terminator, bool attach_fd)
{
    AUTO_BUFFER struct buffer message = {};
    buffer_append(&message, bytes.bytes, bytes.size);
    buffer_puts(&message, terminator);
    attach_fd = attach_fd && fake_primary_connect(store_attached_fd) >= 0;
    fdpass_send(fd, buffer_get_text(&message), message.length, &attached_fd, attach_fd);
    if (attach_fd)
        close(attached_fd);
    fake_primary_run_loop();
    static char response[65536];
    while (recv(fd, response, sizeof response, MSG_DONTWAIT) > 0)
        continue;
}

static void queue_connection(int fd)
{
    struct app *app = apps_get_first();
    if (app && app->listeners && !app->listeners->endpoint.is_datagram)
        connection_queue_push(app->listeners, (struct queued_connection){ .fd = fd });
    else
        close(fd);
}

static void on_diagnostic_done(void *, struct worker *, const char *)
{
}

static void on_scraped(void *, const struct buffer *text)
{
    REQUIRE(!text->has_failed);
}

static void run_step(const char *runtime, char opcode, unsigned argument)
{
    struct app *app = apps_get_first();
    if (opcode == 'c') {
        fake_primary_connect(queue_connection);
    } else if (opcode == 'r') {
        fake_primary_start_app(runtime, argument);
    } else if (opcode == 'x' && child_count > 0) {
        simulate_child_exit(argument % child_count, SIGKILL);
    } else if (opcode == 'm') {
        scrape_start(on_scraped, nullptr);
    } else if (opcode == 'i' && app) {
        FOR_EACH (model, app->model.workers)
            diagnostic_request_start(worker_from_model(model), argument % 3, 0, on_diagnostic_done, nullptr);
    }
    fake_primary_run_loop();
}

void fake_primary_run_ipc_steps(const char *runtime, struct byte_span input, char separator,
                                const char *terminator)
{
    struct byte_span step;
    if (!byte_span_next_token(&input, separator, &step) || step.size == 0)
        return;
    fake_primary_start_app(runtime, (unsigned char)step.bytes[0]);
    while (byte_span_next_token(&input, separator, &step)) {
        int opcode = step.size ? (unsigned char)step.bytes[0] : 0;
        /* a and b are the initial workers, and y and z the first two replacements. */
        const char *sender_opcodes = "abyz",
                   *sender = opcode ? strchr(sender_opcodes, tolower(opcode)) : nullptr;
        if (sender && (size_t)(sender - sender_opcodes) < child_count)
            fake_primary_send(children[sender - sender_opcodes].ipc_fd,
                              (struct byte_span){ step.bytes + 1, step.size - 1 }, terminator,
                              isupper(opcode));
        else
            run_step(runtime, (char)opcode, step.size > 1 ? (unsigned char)step.bytes[1] : 0);
    }
    AUTO_JSON json_t *status = status_report_build((struct report_options){ .include_detail = true });
    REQUIRE(status);
}

static void delete_apps_and_clients(void)
{
    while (client_count > 0)
        close(clients[--client_count]);
    for (int iteration = 0; iteration == 0 || apps_get_first() || operations_count_pending() > 0;
         iteration++) {
        REQUIRE(iteration < MAX_ITERATIONS);
        struct operation *operation = operation_new(nullptr, nullptr);
        FOR_EACH (app, apps_get_first())
            app_delete(app, operation);
        operation_submit(operation);
        fake_primary_run_loop();
        for (size_t i = 0; i < child_count; i++)
            simulate_child_exit(i, SIGKILL);
        fake_primary_run_loop();
        if (iteration > 2)
            usleep(2000);
    }
    sessions_close_all();
    http_server_close_clients();
    /* Later inputs would parse this one's events, and libFuzzer would search for a leak whenever they grew.
     */
    events_stop();
    child_count = 0;
}

static int count_open_descriptors(void)
{
    struct pollfd poll_fds[CHECKED_FD_COUNT];
    for (int fd = 0; fd < CHECKED_FD_COUNT; fd++)
        poll_fds[fd] = (struct pollfd){ .fd = fd };
    poll(poll_fds, CHECKED_FD_COUNT, 0);
    int count = 0;
    for (int fd = 0; fd < CHECKED_FD_COUNT; fd++)
        count += poll_fds[fd].revents != POLLNVAL;
    return count;
}

/* A module may open a descriptor on first use and keep it, so the count must grow twice to be a leak. */
void fake_primary_run_input(void (*run_steps)(struct byte_span input), const char *bytes, size_t size)
{
    for (int attempt = 0;; attempt++) {
        int initial_count = count_open_descriptors();
        run_steps((struct byte_span){ bytes, size });
        delete_apps_and_clients();
        if (count_open_descriptors() <= initial_count)
            return;
        REQUIRE(attempt == 0);
    }
}
