/* drover-serve, the worker of `drover serve`: its entry point, and the steps of a request. */
#include <stdio.h>
#include <string.h>

#include "worker/serve/file_reply.h"

/* A file that has changed more recently than this may still be being written. */
constexpr msec_t SETTLE_TIME_MS = 20;
/* How long a request waits for a file that keeps changing. */
constexpr msec_t SETTLE_TIMEOUT_MS = 2000;

/* A request that waits for a thread or for SETTLE_TIME_MS. */
struct pending_request {
    uv_timer_t timer; /* first, for loop_free_handle */
    uv_work_t work;
    struct drover_request *request;
    struct lookup lookup;
    bool has_changed;
};

static struct serve_options options;

static void handle_request(struct drover_request *request, void *);

static void respond_unavailable(struct drover_request *request)
{
    drover_add_header(request, "Retry-After", "1");
    drover_fail(request, 503);
}

static void retry_request(struct drover_request *request, void *)
{
    if (drover_closed(request))
        drover_fail(request, 499);
    else if (get_time_us() - request->exchange.started_at_us > SETTLE_TIMEOUT_MS * 1000)
        respond_unavailable(request);
    else
        handle_request(request, nullptr);
}

/* The location is relative, so it is also correct behind a proxy that removes a prefix. */
static void redirect_to_directory(struct drover_request *request, const struct request_path *path)
{
    AUTO_BUFFER struct buffer location = {};
    buffer_puts(&location, "./");
    request_path_encode(get_last_segment(path->text), &location);
    buffer_printf(&location, "/%s%s", *drover_query(request) ? "?" : "", drover_query(request));
    drover_add_header(request, "Cache-Control", "no-cache");
    drover_fail(request,
                location.has_failed || drover_add_header(request, "Location", location.data) < 0 ? 500 : 301);
}

static void send_response(struct drover_request *request, struct lookup *lookup)
{
    if (lookup->file.fd >= 0) {
        file_reply_send(request, lookup, retry_request);
    } else if (lookup->status == 301) {
        redirect_to_directory(request, &lookup->path);
    } else if (lookup->status == 200) {
        drover_add_header(request, "Content-Type", lookup->media_type);
        drover_add_header(request, "Access-Control-Allow-Origin", "*");
        drover_respond(request, 200, lookup->listing.data, lookup->listing.length);
    } else {
        drover_fail(request, lookup->status);
    }
    file_close(&lookup->file);
    buffer_free(&lookup->listing);
}

/* A truncation sets the size before the timestamps, so an empty file counts too. */
static bool may_be_incomplete(const struct open_file *file)
{
    if (file->fd < 0)
        return false;
    const struct timespec *changed_at = &file->status.st_ctim;
    msec_t age = clock_get_usec(CLOCK_REALTIME_COARSE) / 1000 -
                 (changed_at->tv_sec * 1000 + changed_at->tv_nsec / 1000000);
    return file->status.st_size == 0 || llabs(age) < SETTLE_TIME_MS;
}

static void check_for_change(uv_work_t *work)
{
    struct pending_request *pending = CONTAINER_OF(work, struct pending_request, work);
    pending->has_changed = file_has_changed(&pending->lookup.file);
}

static void finish_pending_request(uv_work_t *work, int)
{
    struct pending_request *pending = CONTAINER_OF(work, struct pending_request, work);
    if (pending->has_changed) {
        file_close(&pending->lookup.file);
        retry_request(pending->request, nullptr);
    } else {
        send_response(pending->request, &pending->lookup);
    }
    uv_close((uv_handle_t *)&pending->timer, loop_free_handle);
}

static void on_settle_timer(uv_timer_t *timer)
{
    struct pending_request *pending = CONTAINER_OF(timer, struct pending_request, timer);
    uv_queue_work(drover_loop(), &pending->work, check_for_change, finish_pending_request);
}

static void run_blocking_lookup(uv_work_t *work)
{
    lookup_run(&CONTAINER_OF(work, struct pending_request, work)->lookup, true);
}

static void on_lookup_done(uv_work_t *work, int)
{
    struct pending_request *pending = CONTAINER_OF(work, struct pending_request, work);
    if (may_be_incomplete(&pending->lookup.file)) {
        uv_update_time(drover_loop());
        uv_timer_start(&pending->timer, on_settle_timer, SETTLE_TIME_MS, 0);
    } else {
        finish_pending_request(work, 0);
    }
}

static void defer_request(struct drover_request *request, const struct lookup *lookup)
{
    struct pending_request *pending = malloc(sizeof *pending);
    if (!pending) {
        respond_unavailable(request);
        return;
    }
    *pending = (struct pending_request){ .request = request, .lookup = *lookup };
    uv_timer_init(drover_loop(), &pending->timer);
    uv_queue_work(drover_loop(), &pending->work, run_blocking_lookup, on_lookup_done);
}

/* Returns 0, or the status that refuses `request`, for which it adds the headers. */
static int check_access(struct drover_request *request)
{
    if (options.credentials.length > 0 &&
        !credentials_match(drover_header(request, "Authorization"), &options.credentials)) {
        drover_add_header(request, "WWW-Authenticate", "Basic realm=\"Restricted\", charset=\"UTF-8\"");
        return 401;
    }
    if (request->parser.llhttp.method != HTTP_GET && request->parser.llhttp.method != HTTP_HEAD) {
        drover_add_header(request, "Allow", "GET, HEAD");
        return 405;
    }
    return 0;
}

static void handle_request(struct drover_request *request, void *)
{
    struct lookup lookup; /* An initializer would clear PATH_MAX bytes for each request. */
    int status = check_access(request) ?: request_path_parse(drover_path(request), &lookup.path);
    if (status != 0 && status != 404) {
        drover_fail(request, status);
        return;
    }
    lookup.options = &options;
    lookup.is_path_hidden = status == 404;
    lookup.accepted_codings = parse_accept_encoding(drover_header(request, "Accept-Encoding"));
    if (lookup_run(&lookup, false) && !may_be_incomplete(&lookup.file)) {
        send_response(request, &lookup);
    } else {
        file_close(&lookup.file);
        defer_request(request, &lookup);
    }
}

static int check_root(struct error *err)
{
    struct open_file root, directory = { .fd = -1 };
    int result = file_open_directory(options.root, true, &root);
    if (result == 0 && file_open_beneath(&root, ".", true, &directory) == -ENOSYS)
        result = -ENOSYS;
    close_if_open(&root.fd);
    close_if_open(&directory.fd);
    return result < 0 ? error_set(err, -result, "cannot serve %s: %s", options.root,
                                  result == -ENOSYS ? "openat2 is not available" : strerror(-result))
                      : 0;
}

int main(int argc, char **argv)
{
    struct error err;
    struct drover_server *server = drover_http_server(handle_request, nullptr);
    /* Under drover, PWD is the app's cwd with its symlinks. */
    if (serve_options_parse(argc, argv, ipc_is_connected() ? getenv("PWD") : nullptr, &options, &err) < 0 ||
        check_root(&err) < 0) {
        fprintf(stderr, "drover-serve: %s\n", err.text);
        return EXIT_FAILURE;
    }
    unsetenv("PORT"); /* It would override the port of options.address. */
    drover_listen_default(server, options.address);
    return drover_run();
}
