#include "supervisor/runtime/plain/tracer_client.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>

#include "supervisor/base/clock.h"
#include "supervisor/base/log.h"
#include "supervisor/base/process_access.h"
#include "supervisor/base/procfs.h"
#include "supervisor/base/sockdiag.h"
#include "supervisor/base/spawn.h"
#include "supervisor/dispatch/listen_socket.h"
#include "supervisor/runtime/plain/plain.h"
#include "supervisor/tracer/read_probe.h"
#include "supervisor/tracer/tracer.h"

constexpr int MAX_START_COUNT = 3;
constexpr msec_t OBSERVATION_PAUSE_MS = 3000;
constexpr uint64_t SUFFICIENT_CANARY_RESPONSE_COUNT = 200;

static void record_refusal(struct tracer_client *client, const char *reason)
{
    struct app *app = client->worker->app;
    if (!app->tracing_error[0])
        log_printf(LOG_WARNING,
                   "%s[%d]: cannot be traced, so a drain cannot close keep-alive connections: %s", app->name,
                   client->worker->model.slot, reason);
    snprintf(app->tracing_error, sizeof app->tracing_error, "%s", reason);
    client->is_refused = true;
}

static struct address *get_http_address(const struct worker *worker)
{
    return &app_find_generation(worker->app, worker->model.generation)->http_address;
}

/* Connections have the address of the socket itself, which may be a private one. */
static struct address get_socket_address(const struct worker_listener *worker_listener)
{
    struct address address;
    if (!worker_listener->socket || address_from_socket(worker_listener->socket->fd, &address) < 0)
        address = *worker_listener_get_address(worker_listener);
    return address;
}

static bool is_known_http(const struct worker_listener *worker_listener)
{
    const struct worker *worker = worker_listener->worker;
    /* A health_url that is only a path has been answered over HTTP/1 on the worker's only listener. */
    const char *health_url = worker->model.config->health_url;
    struct address address = get_socket_address(worker_listener);
    return (health_url && health_url[0] == '/' && !worker->listeners->next) ||
           address_is_equal(&address, get_http_address(worker));
}

static void on_probe_result(struct protocol_probe *probe, enum probed_protocol protocol)
{
    struct tracer_client *client = CONTAINER_OF(probe, struct tracer_client, probe);
    if (protocol == PROBED_HTTP)
        *get_http_address(client->worker) = client->probed_address;
    if (protocol != PROBED_HTTP2 && tracer_client_is_running(client))
        tracer_send_message(client->channel.fd,
                            json_pack("{ss so}", "do",
                                      protocol == PROBED_TEXT ? "mark_text" : "mark_no_http2", "address",
                                      json_from_text(address_format(&client->probed_address).text)));
}

static void start_probe(struct tracer_client *client, struct worker_listener *worker_listener)
{
    if (client->probe.app)
        return;
    client->probed_address = get_socket_address(worker_listener);
    protocol_probe_start(&client->probe, worker_listener);
}

static void probe_address(struct tracer_client *client, const char *address_text)
{
    FOR_EACH (worker_listener, client->worker->listeners) {
        struct address address = get_socket_address(worker_listener);
        if (strcmp(address_format(&address).text, address_text) == 0)
            start_probe(client, worker_listener);
    }
}

/* The idle rule needs the protocol for a connection that has received several segments, and may be answered.
 */
static void check_needs_probe(void *needs_probe, const struct tcp_connection *connection)
{
    *(bool *)needs_probe |= connection->received_segment_count > 1 && connection->has_sent &&
                            connection->ms_since_send <= connection->ms_since_receive;
}

void tracer_client_prepare_shutdown(struct tracer_client *client, struct worker_listener *worker_listener)
{
    const struct address *address = worker_listener_get_address(worker_listener);
    if (is_known_http(worker_listener))
        return;
    if (address_get_port(address) == 0) {
        /* On a Unix socket, only the evidence of read_probe depends on the protocol. */
        if (read_probe_is_go_program(client->worker->pid))
            start_probe(client, worker_listener);
        return;
    }
    /* A sample suffices: the first part of the dump. */
    bool needs_probe = false;
    AUTO_CLOSE int dump_fd = sockdiag_open_dump(address);
    if (dump_fd >= 0 && sockdiag_read_dump(dump_fd, check_needs_probe, &needs_probe) >= 0 && needs_probe)
        start_probe(client, worker_listener);
}

static void add_responses(struct tracer_client *client, const json_t *words)
{
    struct worker_totals increments = {};
    for (size_t i = 0; i < sizeof increments / sizeof(uint64_t); i++)
        ((uint64_t *)&increments)[i] = (uint64_t)json_integer_value(json_array_get(words, i));
    client->totals->overdue = 0;
    worker_totals_add(client->totals, &increments);
}

/* On a busy machine, waiting for a CPU would use up the budget before the responses suffice for a verdict. */
static bool may_pause_observation(const struct tracer_client *client, const json_t *message)
{
    const struct worker_model *worker = &client->worker->model;
    const struct app_model *model = &client->worker->app->model;
    bool needs_responses = model_is_canary(model, worker)
                               ? worker->responses.total < SUFFICIENT_CANARY_RESPONSE_COUNT
                               : clock_get_ms() < model->evaluation.baseline_ends_at;
    return client->is_observing && (!needs_responses || json_get_bool(message, "by_cpu_time"));
}

static void handle_event(struct tracer_client *client, const char *event, const json_t *message)
{
    const char *reason = json_get_string(message, "reason"), *address = json_get_string(message, "address");
    if (strcmp(event, "idle") == 0) {
        client->is_awaiting_idle = false;
        client->has_reported_idle = true;
    } else if (strcmp(event, "responses") == 0) {
        add_responses(client, json_object_get(message, "totals"));
    } else if (strcmp(event, "budget_exhausted") == 0 && may_pause_observation(client, message)) {
        client->observation_resumes_at = clock_get_ms() + OBSERVATION_PAUSE_MS;
        tracer_client_stop(client);
    } else if (strcmp(event, "stalled") == 0) {
        worker_report_drain_stalled(client->worker);
    } else if (strcmp(event, "progressed") == 0) {
        worker_report_drain_progressed(client->worker);
    } else if (strcmp(event, "attached") == 0) {
        client->worker->app->tracing_error[0] = '\0';
    } else if (strcmp(event, "refused") == 0 && reason) {
        record_refusal(client, reason);
    } else if (strcmp(event, "protocol_unknown") == 0 && address) {
        probe_address(client, address);
    } else if (strcmp(event, "http") == 0 && address) {
        address_parse(address, get_http_address(client->worker), &(struct error){});
    }
}

static void on_readable(struct ev_loop *, ev_io *channel, int)
{
    struct tracer_client *client = CONTAINER_OF(channel, struct tracer_client, channel);
    AUTO_JSON json_t *message = tracer_receive_message(channel->fd);
    const char *event = json_get_string(message, "event");
    if (event)
        handle_event(client, event, message);
    if (message)
        return;
    client->observation_resumes_at = clock_get_ms() + OBSERVATION_PAUSE_MS;
    worker_report_drain_progressed(client->worker); /* Without a tracer, there is no evidence of a stall. */
    if (!client->is_refused)
        log_printf(LOG_WARNING, "%s[%d]: its tracer exited unexpectedly", client->worker->app->name,
                   client->worker->model.slot);
    if (!client->is_refused && client->start_count >= MAX_START_COUNT)
        record_refusal(client, "the tracer was killed repeatedly, as by a seccomp filter");
    tracer_client_stop(client);
}

void tracer_client_init(struct tracer_client *client, struct worker *worker, struct worker_totals *totals)
{
    *client = (struct tracer_client){
        .worker = worker, .totals = totals, .pidfd = -1, .probe = { .on_result = on_probe_result }
    };
    ev_init(&client->channel, on_readable);
    client->channel.fd = -1;
}

/* The exception covers the descendants of the init process, and survives an exec. It fails without Yama. */
SHARED_MEMORY_SAFE static int allow_tracing(const void *)
{
    RAW_SYSCALL(prctl, PR_SET_PTRACER, RAW_SYSCALL(getppid));
    return 0;
}

void tracer_client_prepare_spawn(struct spawn_options *spawn)
{
    spawn_add_step(spawn, allow_tracing, nullptr, 0, "allow tracing");
}

static void watch_channel(struct tracer_client *client, int fd)
{
    ev_io_set(&client->channel, fd, EV_READ);
    ev_io_start(EV_DEFAULT, &client->channel);
}

static json_t *build_observe_message(const struct worker *worker)
{
    json_t *listeners = json_array();
    FOR_EACH (worker_listener, worker->listeners) {
        struct address address = get_socket_address(worker_listener);
        struct address_text formatted = address_format(&address);
        json_array_append_new(listeners, json_pack("{so sb}", "address",
                                                   json_from_bytes(formatted.text, strlen(formatted.text)),
                                                   "http", is_known_http(worker_listener)));
    }
    return json_pack("{ss si si so}", "do", "observe", "leader", worker->is_reaped ? 0 : worker->leader_pid,
                     "server", worker->pid, "listeners", listeners);
}

static json_t *build_drain_message(const struct worker *worker)
{
    const struct app_model *model = &worker->app->model;
    bool delays_successor =
        model->is_running && (!model->allows_overlap || worker->model.stop_reason == STOP_REASON_RESTART);
    return json_pack("{ss sI sb}", "do", "drain", "timeout", (json_int_t)worker->model.config->drain_timeout,
                     "delays_successor", delays_successor);
}

static int spawn_tracer(struct tracer_client *client, struct error *err)
{
    int fds[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds) < 0)
        return error_sys(err, "create its channel");
    AUTO_CLOSE int primary_end = fds[0];
    AUTO_CLOSE int tracer_end = fds[1];
    if (!tracer_send_message(primary_end, build_observe_message(client->worker)) ||
        (!client->is_observing && !tracer_send_message(primary_end, build_drain_message(client->worker))))
        return error_no_memory(err);
    static_assert(FIRST_INHERITED_FD == 3);
    struct spawn_options options = { .program = "/proc/self/exe",
                                     .argv = (char *[]){ "droverd", "--tracer", "3", nullptr },
                                     .stdio = { -1, -1, -1 },
                                     .inherited_fds = { { tracer_end }, 1 } };
    pid_t pid = spawn_process(&options, err);
    if (pid < 0)
        return pid;
    client->pidfd = pidfd_open(pid, 0);
    watch_channel(client, take_fd(&primary_end));
    return 0;
}

static void start_tracer(struct tracer_client *client)
{
    struct error err;
    if (spawn_tracer(client, &err) == 0)
        return;
    log_printf(LOG_WARNING, "%s[%d]: start its tracer: %s", client->worker->app->name,
               client->worker->model.slot, err.text);
    client->is_observing = false;
    client->observation_resumes_at = clock_get_ms() + OBSERVATION_PAUSE_MS;
}

void tracer_client_start_drain(struct tracer_client *client)
{
    if (client->is_observing && !tracer_send_message(client->channel.fd, build_drain_message(client->worker)))
        tracer_client_stop(client);
    client->is_observing = false;
    if (tracer_client_is_running(client) || client->is_refused || client->start_count >= MAX_START_COUNT)
        return;
    client->start_count++;
    start_tracer(client);
}

void tracer_client_set_observing(struct tracer_client *client, bool should_observe)
{
    if (!should_observe && client->is_observing)
        tracer_client_stop(client);
    if (!should_observe || tracer_client_is_running(client) || client->is_refused ||
        clock_get_ms() < client->observation_resumes_at)
        return;
    client->is_observing = true;
    start_tracer(client);
}

void tracer_client_shed_connections(struct tracer_client *client, unsigned count)
{
    if (client->is_observing)
        tracer_send_message(client->channel.fd, json_pack("{ss si}", "do", "shed", "count", (int)count));
}

bool tracer_client_is_running(const struct tracer_client *client)
{
    return client->channel.fd >= 0;
}

bool tracer_client_poll_idle(struct tracer_client *client)
{
    const struct address *http_address = get_http_address(client->worker);
    if (http_address->length > 0 && !client->is_http_address_sent)
        client->is_http_address_sent = tracer_send_message(
            client->channel.fd, json_pack("{ss so}", "do", "mark_http", "address",
                                          json_from_text(address_format(http_address).text)));
    if (client->has_reported_idle) {
        client->has_reported_idle = false;
        return true;
    }
    if (!client->is_awaiting_idle)
        client->is_awaiting_idle =
            tracer_send_message(client->channel.fd, json_pack("{ss}", "do", "await_idle"));
    return false;
}

void tracer_client_stop(struct tracer_client *client)
{
    /* End of file would not end a tracer that is stopped, and the worker would wait for it. */
    if (client->pidfd >= 0)
        pidfd_send_signal(client->pidfd, SIGKILL, nullptr, 0);
    ev_io_stop(EV_DEFAULT, &client->channel);
    close_if_open(&client->channel.fd);
    close_if_open(&client->pidfd);
    protocol_probe_stop(&client->probe);
    client->is_awaiting_idle = client->has_reported_idle = client->is_observing = false;
    client->totals->overdue = 0;
}

json_t *tracer_client_describe_error(const struct worker *worker)
{
    /* pidfd_getfd makes the permission check of ptrace before it looks up the descriptor. */
    AUTO_CLOSE int pidfd = pidfd_open(worker->pid, 0);
    if (pidfd >= 0 && process_copy_fd(pidfd, INT_MAX) < 0 && errno != EBADF && errno != ESRCH)
        return json_sprintf("pidfd_getfd of process %d: %s", worker->pid, strerror(errno));
    bool is_observed = plain_get_runtime(worker)->tracer.is_observing;
    int64_t debugger_pid = procfs_read_number(worker->pid, "status", "\nTracerPid:");
    if (debugger_pid > 0 && !is_observed)
        return json_sprintf("process %d is already traced by process %d", worker->pid, (int)debugger_pid);
    return json_from_text(worker->app->tracing_error[0] ? worker->app->tracing_error : nullptr);
}

static int on_client_restored(void *object, void *, struct error *)
{
    struct tracer_client *client = object;
    if (tracer_client_is_running(client))
        watch_channel(client, client->channel.fd);
    return 0;
}

const struct snapshot_schema tracer_client_schema = {
    .name = "tracer",
    SCHEMA_FIELDS(FIELD_FD(struct tracer_client, channel.fd, "channel"),
                  FIELD_FD(struct tracer_client, pidfd, "pidfd"),
                  FIELD(struct tracer_client, is_observing, "observing")),
    .on_restored = on_client_restored,
};
