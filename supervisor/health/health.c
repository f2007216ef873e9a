#include "supervisor/health/health.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "supervisor/base/log.h"
#include "supervisor/config/health_limits.h"
#include "supervisor/core/app_context.h"
#include "supervisor/core/primary.h"
#include "supervisor/dispatch/bind_policy.h"
#include "supervisor/dispatch/listener.h"
#include "supervisor/dispatch/worker_connect.h"
#include "supervisor/health/health_http.h"

constexpr msec_t MIN_STARTUP_INTERVAL_MS = 10; /* doubles until the worker is healthy */
constexpr msec_t MAX_STARTUP_INTERVAL_MS = 250;
constexpr msec_t CANARY_INTERVAL_MS = 250; /* so that a probation includes several probes */

struct health {
    struct worker *worker;
    struct health_url url;
    ev_timer timer; /* starts the next probe, or times out the current one */
    ev_io socket;
    struct child_process command; /* of health_command */
    int output_fd;
    bool is_connecting;
    struct buffer request;
    struct health_response response;
    int failure_count; /* consecutive */
    msec_t startup_interval;
    char failure[256];
};

static void set_timer(struct health *health, msec_t delay)
{
    ev_timer_stop(EV_DEFAULT, &health->timer);
    ev_timer_set(&health->timer, msec_to_seconds(delay), 0);
    ev_timer_start(EV_DEFAULT, &health->timer);
}

static void watch_socket(struct health *health, int fd, int events)
{
    ev_io_stop(EV_DEFAULT, &health->socket);
    ev_io_set(&health->socket, fd, events);
    ev_io_start(EV_DEFAULT, &health->socket);
}

static void finish_connect(struct health *health)
{
    if (health->is_connecting)
        worker_connect_finish(health->worker->app, health->socket.fd);
    health->is_connecting = false;
}

static void close_connection(struct health *health)
{
    finish_connect(health);
    ev_io_stop(EV_DEFAULT, &health->socket);
    close_if_open(&health->socket.fd);
    buffer_free(&health->request);
}

static msec_t advance_interval(struct health *health)
{
    const struct worker *worker = health->worker;
    const struct app_model *model = &worker->app->model;
    msec_t interval = worker->definition->config.health_interval;
    if (!worker->is_healthy) {
        health->startup_interval =
            MIN(MAX(2 * health->startup_interval, MIN_STARTUP_INTERVAL_MS), MAX_STARTUP_INTERVAL_MS);
        return health->startup_interval;
    }
    bool is_candidate = model_is_candidate_generation(model, worker->model.generation);
    return is_candidate ? MIN(interval, CANARY_INTERVAL_MS) : interval;
}

static void record_success(struct health *health)
{
    close_connection(health);
    health->failure_count = 0;
    health->failure[0] = '\0';
    worker_report_healthy(health->worker);
    set_timer(health, advance_interval(health));
}

/* Failures are not counted before the first success: until then, ready_timeout applies. */
PRINTF_LIKE(2) static void record_failure(struct health *health, const char *format, ...)
{
    struct worker *worker = health->worker;
    char reason[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    snprintf(health->failure, sizeof health->failure, "%.100s: %s",
             worker->definition->config.health_url ?: worker->definition->config.health_command, reason);
    close_connection(health);
    set_timer(health, advance_interval(health));
    if (worker->is_healthy && ++health->failure_count % HEALTH_FAILURE_THRESHOLD == 0)
        worker_report_unhealthy(worker, STOP_REASON_HEALTH, health->failure);
}

static void complete_probe(struct health *health, const char *no_status_reason)
{
    int status = health->response.status;
    if (status == 0)
        record_failure(health, "%s", no_status_reason);
    else if (status >= 400)
        record_failure(health, "responded with status %d", status);
    else
        record_success(health);
}

static void send_request(struct health *health)
{
    finish_connect(health);
    ssize_t sent = send(health->socket.fd, health->request.data, health->request.length, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) {
        record_failure(health, "%s", strerror(errno));
        return;
    }
    buffer_consume(&health->request, (size_t)MAX(sent, 0));
    if (health->request.length == 0)
        watch_socket(health, health->socket.fd, EV_READ);
}

static void read_response(struct health *health)
{
    char bytes[8192];
    ssize_t size = recv(health->socket.fd, bytes, sizeof bytes, 0);
    if (size < 0 && errno != EAGAIN)
        complete_probe(health, strerror(errno));
    else if (size == 0)
        complete_probe(health, "closed the connection without a response");
    else if (size > 0 && !health_response_parse(&health->response, bytes, (size_t)size))
        complete_probe(health, "the response is not HTTP");
}

static void on_socket_ready(struct ev_loop *, ev_io *watcher, int events)
{
    struct health *health = CONTAINER_OF(watcher, struct health, socket);
    if (events & EV_WRITE)
        send_request(health);
    else
        read_response(health);
}

static bool has_port(const struct listener *listener, unsigned port)
{
    return !listener->endpoint.is_datagram &&
           (port == 0 || port == address_get_port(&listener->endpoint.address) ||
            port == address_get_port(&listener->bound_address));
}

static bool app_has_port(const struct app *app, unsigned port)
{
    FOR_EACH (listener, app->listeners)
        if (has_port(listener, port))
            return true;
    return false;
}

/* If the URL has no port, selects the first address in `listen`, or else the first on which the app
 * listened. */
static struct worker_listener *select_worker_listener(const struct health *health)
{
    FOR_EACH (listener, health->worker->app->listeners)
        FOR_EACH (worker_listener, health->worker->listeners)
            if (worker_listener->listener == listener && worker_listener->is_listening &&
                has_port(listener, health->url.port))
                return worker_listener;
    return nullptr;
}

/* Connects to a port for which the primary has no listener, and which the worker therefore bound itself,
 * as with adopt = false. */
static int connect_directly(const struct health *health, struct error *err)
{
    const struct health_url *url = &health->url;
    if (url->port == 0 || app_has_port(health->worker->app, url->port) ||
        !bind_policy_allows_requested_addresses())
        return error_set(err, ENOTCONN, "the worker does not listen%s", url->port ? " on that port" : "");
    char host[64];
    snprintf(host, sizeof host, "%.*s", url->host_length, url->host);
    struct address address;
    if (address_parse(host, &address, err) < 0)
        return error_set(err, ENOTCONN, "the worker does not listen on that port");
    address = address_get_connect_target(&address);
    AUTO_CLOSE int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (connect(fd, &address.any, address.length) < 0 && errno != EINPROGRESS))
        return error_sys(err, "connect");
    return take_fd(&fd);
}

static void start_probe(struct health *health)
{
    struct error err;
    struct worker_listener *worker_listener = select_worker_listener(health);
    int fd = worker_listener ? worker_connect_start(worker_listener, &err) : connect_directly(health, &err);
    if (fd < 0) {
        /* Checking for a worker listener costs the worker nothing, so the interval does not grow. */
        if (fd == -ENOTCONN)
            health->startup_interval = MIN_STARTUP_INTERVAL_MS;
        record_failure(health, "%s", err.text);
        return;
    }
    health->is_connecting = worker_listener != nullptr;
    watch_socket(health, fd, EV_WRITE);
    set_timer(health, health_get_timeout(&health->worker->definition->config));

    char host[24] = "localhost";
    if (worker_listener && address_get_port(worker_listener_get_address(worker_listener)) != 0)
        snprintf(host, sizeof host, "localhost:%u",
                 address_get_port(worker_listener_get_address(worker_listener)));
    health_format_request(&health->url, host, &health->request);
    health_response_init(&health->response);
    if (health->request.has_failed)
        record_failure(health, "the primary is out of memory");
}

static void on_command_exit(struct child_process *command, int status)
{
    struct health *health = CONTAINER_OF(command, struct health, command);
    char output[80] = {};
    if (pread(health->output_fd, output, sizeof output - 1, 0) > 0)
        output[strcspn(output, "\r\n")] = '\0';
    close_if_open(&health->output_fd);
    if (status == 0)
        record_success(health);
    else if (command->has_timed_out)
        record_failure(health, "timed out after %g s",
                       msec_to_seconds(health_get_timeout(&health->worker->definition->config)));
    else if (WIFSIGNALED(status))
        record_failure(health, "was killed by signal %d", WTERMSIG(status));
    else
        record_failure(health, "exited with code %d%s%s", WEXITSTATUS(status), *output ? ": " : "", output);
}

static void start_command(struct health *health)
{
    const struct app_definition *definition = health->worker->definition;
    struct error err;
    health->output_fd = memfd_create("health-output", MFD_CLOEXEC);
    struct hook_command command = { .text = definition->config.health_command,
                                    .definition = definition,
                                    .worker = health->worker,
                                    .output_fd = health->output_fd,
                                    .timeout = health_get_timeout(&definition->config) };
    health->command.on_exit = on_command_exit;
    if (hook_command_start(&health->command, &command, &err) == 0)
        return;
    close_if_open(&health->output_fd);
    record_failure(health, "%s", err.text);
}

static void on_timer(struct ev_loop *, ev_timer *timer, int)
{
    struct health *health = CONTAINER_OF(timer, struct health, timer);
    if (health->worker->definition->config.health_command) {
        start_command(health);
        return;
    }
    if (health->socket.fd < 0) {
        start_probe(health);
        return;
    }
    char reason[48];
    snprintf(reason, sizeof reason, "no response within %g s",
             msec_to_seconds(health_get_timeout(&health->worker->definition->config)));
    complete_probe(health, reason);
}

void health_start_probes(struct worker *worker)
{
    const struct app_config *config = &worker->definition->config;
    if (!app_config_has_health_check(config) || worker->health || worker_model_is_stopping(&worker->model))
        return;
    struct health *health = worker->health = calloc(1, sizeof *health);
    if (!health) {
        log_printf(LOG_ERR, "%s[%d]: no memory for health probes", worker->app->name, worker->model.slot);
        return;
    }
    health->worker = worker;
    if (config->health_url)
        health->url = health_split_url(config->health_url);
    ev_init(&health->socket, on_socket_ready);
    ev_init(&health->timer, on_timer);
    health->socket.fd = health->output_fd = -1;
    set_timer(health, MIN_STARTUP_INTERVAL_MS);
}

void health_stop_probes(struct worker *worker)
{
    struct health *health = worker->health;
    if (!health)
        return;
    close_connection(health);
    ev_timer_stop(EV_DEFAULT, &health->timer);
    child_process_abandon(&health->command);
    close_if_open(&health->output_fd);
    free(health);
    worker->health = nullptr;
}

const char *health_get_setting_key(const struct worker *worker)
{
    return worker->definition->config.health_command ? "health_command" : "health_url";
}

const char *health_get_failure(const struct worker *worker)
{
    return worker->health && worker->health->failure[0] ? worker->health->failure : nullptr;
}
