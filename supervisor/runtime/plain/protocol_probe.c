#include "supervisor/runtime/plain/protocol_probe.h"

#include <ctype.h>
#include <string.h>

#include "supervisor/dispatch/worker_connect.h"

constexpr msec_t PROBE_TIMEOUT_MS = 2000;

/* HTTP/1.0 needs no Host header, which Redis would log as an attack. */
static const char http_request[] = "OPTIONS / HTTP/1.0\r\nUser-Agent: drover\r\n\r\n";
/* memcached closes a connection that sends HTTP, and answers any other unknown command. */
static const char line_request[] = "drover\r\n";
/* TLS 1.2, because its ServerHello has the negotiated protocol in cleartext. */
static const char client_hello[] =
    "\x16\x03\x01\x00\x6b\x01\x00\x00\x67\x03\x03"             /* record header, message header, version */
    "drover protocol probe, no secret\x00"                     /* random, no session id */
    "\x00\x08\xc0\x2b\xc0\x2f\xc0\x2c\xc0\x30\x01\x00"         /* ECDHE with AES-GCM, no compression */
    "\x00\x36"                                                 /* the size of the extensions */
    "\x00\x0a\x00\x08\x00\x06\x00\x1d\x00\x17\x00\x18"         /* supported_groups */
    "\x00\x0b\x00\x02\x01\x00"                                 /* ec_point_formats */
    "\x00\x0d\x00\x0a\x00\x08\x04\x03\x05\x03\x08\x04\x04\x01" /* signature_algorithms */
    "\x00\x17\x00\x00"                                         /* extended_master_secret */
    "\x00\x10\x00\x0e\x00\x0c\x02h2\x08http/1.1";              /* ALPN */
static_assert(sizeof client_hello - 1 == 5 + 0x6b);
static const char http2_selection[] = "\x00\x10\x00\x05\x00\x03\x02h2";

static void start_step(struct protocol_probe *probe, enum probe_step step);

void protocol_probe_stop(struct protocol_probe *probe)
{
    if (!probe->app)
        return;
    ev_io_stop(EV_DEFAULT, &probe->watcher);
    ev_timer_stop(EV_DEFAULT, &probe->timeout_timer);
    worker_connect_finish(probe->app, probe->watcher.fd);
    close(probe->watcher.fd);
    probe->app = nullptr;
}

static void finish_probe(struct protocol_probe *probe, enum probed_protocol protocol)
{
    protocol_probe_stop(probe);
    probe->on_result(probe, protocol);
}

/* Continues after an inconclusive step. */
static void advance_probe(struct protocol_probe *probe)
{
    protocol_probe_stop(probe);
    if (probe->step == PROBE_STEP_TLS)
        finish_probe(probe, PROBED_OTHER);
    else
        start_step(probe,
                   probe->step == PROBE_STEP_HTTP && !probe->has_received ? PROBE_STEP_LINE : PROBE_STEP_TLS);
}

static void on_timeout(struct ev_loop *, ev_timer *timer, int)
{
    protocol_probe_stop(CONTAINER_OF(timer, struct protocol_probe, timeout_timer));
}

/* A TLS record and an HTTP/2 frame begin with a control character. */
static bool is_other_text_protocol(const char *bytes, size_t size)
{
    return isgraph((unsigned char)bytes[0]) && memcmp(bytes, "HTTP/", MIN(size, strlen("HTTP/"))) != 0;
}

static void on_readable(struct ev_loop *, ev_io *watcher, int)
{
    struct protocol_probe *probe = CONTAINER_OF(watcher, struct protocol_probe, watcher);
    char bytes[16384];
    ssize_t result = read(watcher->fd, bytes, sizeof bytes);
    if (result < 0 && errno == EAGAIN)
        return;
    size_t size = (size_t)MAX(result, 0);
    bool is_first_input = size > 0 && !probe->has_received;
    probe->has_received |= size > 0;
    if (probe->step == PROBE_STEP_TLS && memmem(bytes, size, http2_selection, sizeof http2_selection - 1))
        finish_probe(probe, PROBED_HTTP2);
    else if (probe->step != PROBE_STEP_TLS && is_first_input && is_other_text_protocol(bytes, size))
        finish_probe(probe, PROBED_TEXT);
    else if (probe->step == PROBE_STEP_HTTP && size > 0 &&
             health_response_parse(&probe->response, bytes, size))
        return;
    /* 400 is also how TLS servers answer plain HTTP. */
    else if (probe->response.status != 0 && probe->response.status != HTTP_STATUS_BAD_REQUEST)
        finish_probe(probe, PROBED_HTTP);
    else
        advance_probe(probe);
}

static void on_connected(struct ev_loop *loop, ev_io *watcher, int)
{
    static const struct {
        const char *bytes;
        size_t size;
    } requests[] = { [PROBE_STEP_HTTP] = { http_request, sizeof http_request - 1 },
                     [PROBE_STEP_LINE] = { line_request, sizeof line_request - 1 },
                     [PROBE_STEP_TLS] = { client_hello, sizeof client_hello - 1 } };
    auto request = requests[CONTAINER_OF(watcher, struct protocol_probe, watcher)->step];
    int fd = watcher->fd;
    send(fd, request.bytes, request.size, MSG_NOSIGNAL); /* on_readable sees any error */
    ev_io_stop(loop, watcher);
    ev_io_init(watcher, on_readable, fd, EV_READ);
    ev_io_start(loop, watcher);
}

static void start_step(struct protocol_probe *probe, enum probe_step step)
{
    int fd = -1;
    FOR_EACH (worker_listener, probe->worker->listeners)
        if (fd < 0 && worker_listener->listener == probe->listener)
            fd = worker_connect_start(worker_listener, &(struct error){});
    if (fd < 0)
        return;
    probe->app = probe->worker->app;
    probe->step = step;
    probe->has_received = false;
    health_response_init(&probe->response);
    ev_io_init(&probe->watcher, on_connected, fd, EV_WRITE);
    ev_io_start(EV_DEFAULT, &probe->watcher);
    ev_timer_init(&probe->timeout_timer, on_timeout, msec_to_seconds(PROBE_TIMEOUT_MS), 0);
    ev_timer_start(EV_DEFAULT, &probe->timeout_timer);
}

void protocol_probe_start(struct protocol_probe *probe, struct worker_listener *worker_listener)
{
    if (probe->app)
        return;
    probe->worker = worker_listener->worker;
    probe->listener = worker_listener->listener;
    start_step(probe, PROBE_STEP_HTTP);
}
