#include "supervisor/tracer/tracer.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>

#include "supervisor/base/procfs.h"
#include "supervisor/tracer/drain.h"
#include "supervisor/tracer/response_report.h"

constexpr msec_t MIN_SCAN_INTERVAL_MS = 10;
constexpr msec_t OBSERVATION_SCAN_INTERVAL_MS = 100; /* before a drain */
/* Of the time that the tracer runs or waits for a CPU. A thread of the worker is stopped meanwhile. */
constexpr int64_t OBSERVATION_BUDGET_US = 300000;
/* The worker waits during a scan, so the interval is at least this multiple of the last scan's CPU time. */
constexpr int INTERVAL_PER_CPU_TIME = 16;
constexpr size_t MAX_LISTENERS = 64;

static struct traced_listener listeners[MAX_LISTENERS];
static bool is_http_reported[MAX_LISTENERS], is_probe_requested[MAX_LISTENERS];
static struct connections_options options = { .listeners = listeners,
                                              .on_write_entry = drain_handle_write_entry,
                                              .on_output = drain_handle_output,
                                              .on_write_exit = drain_handle_write_exit,
                                              .on_response = response_report_record_response,
                                              .on_close_entry = response_report_check_client,
                                              .on_close = response_report_record_close };
static bool is_idle_awaited;

static void configure(const json_t *message)
{
    options.leader_pid = (pid_t)json_get_integer(message, "leader");
    options.server_pid = (pid_t)json_get_integer(message, "server");
    size_t index;
    const json_t *item;
    json_array_foreach (json_object_get(message, "listeners"), index, item) {
        struct traced_listener listener = { .has_http = json_get_bool(item, "http") };
        AUTO_BUFFER struct buffer address = {};
        if (options.listener_count < MAX_LISTENERS &&
            json_to_bytes(json_object_get(item, "address"), &address) &&
            address_parse(buffer_get_text(&address), &listener.address, &(struct error){}) == 0)
            listeners[options.listener_count++] = listener;
    }
}

static void mark_listener_protocol(const char *address, const char *command)
{
    for (size_t i = 0; address && i < options.listener_count; i++)
        if (strcmp(address_format(&listeners[i].address).text, address) == 0) {
            listeners[i].has_http |= strcmp(command, "mark_http") == 0;
            listeners[i].has_text_protocol |= strcmp(command, "mark_text") == 0;
            listeners[i].lacks_http2 |=
                strcmp(command, "mark_text") == 0 || strcmp(command, "mark_no_http2") == 0;
        }
}

/* Returns false at end of file. */
static bool handle_messages(int channel_fd)
{
    for (;;) {
        AUTO_JSON json_t *message = tracer_receive_message(channel_fd);
        const char *command = json_get_string(message, "do");
        if (!command)
            return message != nullptr;
        if (strcmp(command, "observe") == 0)
            configure(message);
        else if (strcmp(command, "drain") == 0)
            drain_begin(json_get_integer(message, "timeout"), json_get_bool(message, "delays_successor"));
        else if (strcmp(command, "shed") == 0)
            drain_shed_connections((unsigned)json_get_integer(message, "count"));
        else if (strncmp(command, "mark_", strlen("mark_")) == 0)
            mark_listener_protocol(json_get_string(message, "address"), command);
        else if (strcmp(command, "await_idle") == 0)
            is_idle_awaited = true;
    }
}

static bool send_listener_event(int channel_fd, const char *event, const struct traced_listener *listener)
{
    return tracer_send_message(channel_fd,
                               json_pack("{ss so}", "event", event, "address",
                                         json_from_text(address_format(&listener->address).text)));
}

static void report_protocols(int channel_fd)
{
    for (size_t i = 0; i < options.listener_count; i++) {
        if (listeners[i].has_http && !is_http_reported[i])
            is_http_reported[i] = send_listener_event(channel_fd, "http", &listeners[i]);
        if (listeners[i].needs_probe && !is_probe_requested[i])
            is_probe_requested[i] = send_listener_event(channel_fd, "protocol_unknown", &listeners[i]);
    }
}

static void report_progress(int channel_fd, bool is_stalled)
{
    static bool was_stalled;
    if (is_stalled != was_stalled &&
        tracer_send_message(channel_fd, json_pack("{ss}", "event", is_stalled ? "stalled" : "progressed")))
        was_stalled = is_stalled;
}

static int64_t get_runnable_time_us(void)
{
    /* The second field is the time on a run queue, in nanoseconds. */
    int64_t wait_ns = procfs_read_number(getpid(), "schedstat", " ");
    return clock_get_usec(CLOCK_THREAD_CPUTIME_ID) + MAX(wait_ns, 0) / 1000;
}

static void report_exhausted_budget(int channel_fd)
{
    if (!drain_has_begun() && get_runnable_time_us() > OBSERVATION_BUDGET_US)
        tracer_send_message(channel_fd,
                            json_pack("{ss sb}", "event", "budget_exhausted", "by_cpu_time",
                                      clock_get_usec(CLOCK_THREAD_CPUTIME_ID) > OBSERVATION_BUDGET_US));
}

static int scan_worker(int channel_fd, struct error *err)
{
    int result = drain_has_begun() ? drain_check_idle(err) : response_report_scan(err);
    tracee_retry_deferred_threads();
    static bool is_attach_reported;
    if (result >= 0 && !is_attach_reported)
        is_attach_reported = tracer_send_message(channel_fd, json_pack("{ss}", "event", "attached"));
    report_protocols(channel_fd);
    report_exhausted_budget(channel_fd);
    report_progress(channel_fd, result == 0 && drain_is_stalled());
    if (result <= 0 || !is_idle_awaited)
        return MIN(result, 0);
    result = drain_close_idle_connections(err);
    if (result > 0)
        is_idle_awaited = !tracer_send_message(channel_fd, json_pack("{ss}", "event", "idle"));
    return MIN(result, 0);
}

/* Returning detaches: the kernel resumes every tracee when its tracer exits. */
int tracer_main(int channel_fd)
{
    prctl(PR_SET_NAME, "drover-tracer");
    connections_init(&options);
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_signal, nullptr);
    AUTO_CLOSE int signal_fd = signalfd(-1, &child_signal, SFD_NONBLOCK | SFD_CLOEXEC);
    if (signal_fd < 0 || !handle_messages(channel_fd))
        return EXIT_FAILURE;

    struct error err;
    for (msec_t next_scan_at = 0;;) {
        if (tracer_get_time_ms() >= next_scan_at) {
            int64_t cpu_start_us = clock_get_usec(CLOCK_THREAD_CPUTIME_ID);
            if (scan_worker(channel_fd, &err) < 0)
                break;
            msec_t cpu_ms = (clock_get_usec(CLOCK_THREAD_CPUTIME_ID) - cpu_start_us) / 1000;
            next_scan_at = tracer_get_time_ms() +
                           MAX(drain_has_begun() ? MIN_SCAN_INTERVAL_MS : OBSERVATION_SCAN_INTERVAL_MS,
                               INTERVAL_PER_CPU_TIME * cpu_ms);
        }
        response_report_send(channel_fd);
        struct pollfd fds[] = { { channel_fd, POLLIN }, { signal_fd, POLLIN } };
        poll(fds, countof(fds), (int)MAX(next_scan_at - tracer_get_time_ms(), 0));
        bool was_draining = drain_has_begun();
        if (fds[0].revents && !handle_messages(channel_fd))
            return EXIT_SUCCESS;
        if (drain_has_begun() && !was_draining)
            next_scan_at = 0;
        struct signalfd_siginfo info;
        if (fds[1].revents && read(signal_fd, &info, sizeof info) > 0)
            tracee_handle_stops();
    }
    tracer_send_message(channel_fd,
                        json_pack("{ss so}", "event", "refused", "reason", json_from_text(err.text)));
    return EXIT_FAILURE;
}
