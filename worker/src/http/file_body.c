#include "worker/src/http/file_body.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#include "worker/src/http/response.h"

/* Up to this size, a copy costs less than sendfile. */
constexpr off_t MAX_COPY_SIZE = 32 << 10;
/* Up to this size, the head shares a segment with the body. Above it, that measured 15% more CPU time in the
 * worker, which then transmits more of the segments itself. */
constexpr off_t MAX_COALESCED_SIZE = 256 << 10;
/* It counts against the user's pipe-user-pages-soft, by default 64 MiB. */
constexpr int PIPE_CAPACITY = 256 << 10;
/* The most that one work request loads, and that one connection sends in a loop iteration. */
constexpr off_t WINDOW_SIZE = 2 << 20;
/* The size of each read of a file that is not local. */
constexpr off_t THREAD_COPY_SIZE = 2 * HIGH_WATER_MARK;
/* How long the pages that a thread has loaded are assumed to stay in the page cache. */
constexpr uint64_t RESIDENCY_MS = 1000;

struct file_body {
    uv_work_t work;
    struct drover_request *request;
    struct open_file file;
    struct file_response response; /* `offset` advances */
    bool is_loading;

    /* The results of a work request */
    struct buffer bytes;
    bool has_changed;
};

/* ---- The ranges that were loaded recently. The kernel cannot be asked: mincore and cachestat need write
 * access to the file, and cachestat includes pages that are still being read. */

static struct loaded_range {
    dev_t device;
    ino_t inode;
    struct timespec changed_at;
    off_t offset, end;
    uint64_t expires_at;
} loaded_ranges[1021];

/* Windows overlap, so that a remainder that is small enough to copy lies within one. */
static off_t get_window_end(const struct file_body *body)
{
    off_t boundary = (body->response.offset / WINDOW_SIZE + 1) * WINDOW_SIZE;
    return MIN(body->response.end, boundary + MAX_COPY_SIZE);
}

static struct loaded_range *get_range_entry(const struct file_body *body)
{
    uint64_t hash = body->file.status.st_ino + (uint64_t)(body->response.offset / WINDOW_SIZE) * 389;
    return &loaded_ranges[hash % countof(loaded_ranges)];
}

static void record_loaded_window(const struct file_body *body)
{
    const struct stat *status = &body->file.status;
    *get_range_entry(body) = (struct loaded_range){ .device = status->st_dev,
                                                    .inode = status->st_ino,
                                                    .changed_at = status->st_ctim,
                                                    .offset = body->response.offset,
                                                    .end = get_window_end(body),
                                                    .expires_at = uv_now(runtime.loop) + RESIDENCY_MS };
}

static bool is_window_loaded(const struct file_body *body)
{
    const struct loaded_range *range = get_range_entry(body);
    const struct stat *status = &body->file.status;
    return range->inode == status->st_ino && range->device == status->st_dev &&
           range->changed_at.tv_sec == status->st_ctim.tv_sec &&
           range->changed_at.tv_nsec == status->st_ctim.tv_nsec && range->offset <= body->response.offset &&
           range->end >= get_window_end(body) && uv_now(runtime.loop) < range->expires_at;
}

/* ---- On a thread */

static int null_fd = -1;

static void open_null_device(void)
{
    null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
}

/* Unlike readahead, a sendfile to /dev/null returns only once the pages are loaded. It copies nothing. */
static bool prefetch_window(const struct file_body *body)
{
    static uv_once_t once = UV_ONCE_INIT;
    uv_once(&once, open_null_device);
    off_t offset = body->response.offset, end = get_window_end(body);
    while (offset < end && sendfile(null_fd, body->file.fd, &offset, end - offset) > 0)
        continue;
    return offset == end;
}

/* Loads the next window of a local file into the page cache. Otherwise reads into body->bytes, which stays
 * empty after an error. */
static void load_next_range(uv_work_t *work)
{
    struct file_body *body = CONTAINER_OF(work, struct file_body, work);
    body->file.is_local = body->file.is_local && prefetch_window(body);
    if (body->file.is_local)
        return;
    size_t size = MIN(body->response.end - body->response.offset, THREAD_COPY_SIZE);
    body->bytes.length = 0;
    char *destination = buffer_reserve(&body->bytes, size);
    ssize_t read_size =
        destination ? TEMP_FAILURE_RETRY(pread(body->file.fd, destination, size, body->response.offset)) : 0;
    if (read_size > 0)
        buffer_commit(&body->bytes, read_size);
    body->has_changed = body->response.on_changed && file_has_changed(&body->file);
}

/* ---- On the loop */

static void continue_body(struct drover_request *request, void *context);

static void free_body(struct file_body *body)
{
    file_close(&body->file);
    buffer_free(&body->bytes);
    free(body);
}

static void abort_body(struct file_body *body, int status)
{
    struct drover_request *request = body->request;
    struct file_response response = body->response;
    bool should_return_request = body->has_changed && !request->exchange.status;
    free_body(body);
    request->exchange.on_writable.call = nullptr;
    request->headers.length = 0;
    if (should_return_request)
        response.on_changed(request, response.context);
    else
        drover_fail(request, status);
}

static void write_head(const struct file_body *body)
{
    response_begin_stream(body->request, body->response.status, body->response.end - body->response.offset);
}

/* `size` is the result of a read at the current offset. */
static void send_bytes(struct file_body *body, const char *bytes, ssize_t size)
{
    if (size <= 0 || body->has_changed) {
        abort_body(body, 500); /* The file was truncated or modified, or cannot be read. */
    } else if (body->response.offset + size == body->response.end) {
        drover_respond(body->request, body->response.status, bytes, size);
        free_body(body);
    } else {
        write_head(body);
        body->response.offset += size;
        drover_write(body->request, bytes, size);
        request_await_writable(body->request, continue_body, body);
    }
}

/* With RWF_NOWAIT in `flags`, returns false unless all `size` bytes were read and sent. */
static bool copy_range(struct file_body *body, off_t size, int flags)
{
    static char bytes[MAX_COPY_SIZE];
    ssize_t read_size =
        preadv2(body->file.fd, &(struct iovec){ bytes, size }, 1, body->response.offset, flags);
    if (read_size != size && (flags & RWF_NOWAIT))
        return false;
    body->has_changed = body->response.on_changed && file_has_changed(&body->file);
    send_bytes(body, bytes, read_size);
    return true;
}

/* Like sendfile up to `end`, but checks for a change once the response's last pages are in a pipe, where a
 * truncation no longer affects them. */
static off_t splice_if_unchanged(struct file_body *body, int socket_fd, off_t end)
{
    static int pipe_fds[2] = { -1, -1 }; /* empty between calls */
    if (pipe_fds[0] < 0 && pipe2(pipe_fds, O_CLOEXEC | O_NONBLOCK) == 0)
        fcntl(pipe_fds[0], F_SETPIPE_SZ, PIPE_CAPACITY);
    off_t offset = body->response.offset;
    for (ssize_t size; offset < end; offset += size) {
        size = splice(body->file.fd, &(off_t){ offset }, pipe_fds[1], nullptr, end - offset, 0);
        if (size <= 0)
            break;
        body->has_changed = offset + size == body->response.end && file_has_changed(&body->file);
        unsigned flags = offset + size < end ? SPLICE_F_MORE : 0;
        ssize_t sent = body->has_changed ? 0 : splice(pipe_fds[0], nullptr, socket_fd, nullptr, size, flags);
        if (sent == size)
            continue;
        sent = MAX(sent, 0);
        if (splice(pipe_fds[0], nullptr, null_fd, nullptr, size - sent, 0) != size - sent) {
            close_if_open(&pipe_fds[0]);
            close_if_open(&pipe_fds[1]);
        }
        return offset + sent - body->response.offset;
    }
    return offset - body->response.offset;
}

/* Sends as much up to `end` as the socket accepts at once. Ignores errors, which the next read or write
 * reports. */
static void send_without_copy(struct file_body *body, off_t end)
{
    struct file_response *response = &body->response;
    struct drover_connection *connection = body->request->exchange.connection;
    if (!connection_begin_direct_write(connection, end - response->offset <= MAX_COALESCED_SIZE))
        return;
    off_t sent = response->on_changed ? splice_if_unchanged(body, connection->fd, end)
                                      : sendfile(connection->fd, body->file.fd, &(off_t){ response->offset },
                                                 end - response->offset);
    response->offset += MAX(sent, 0);
    body->request->exchange.unsent_size -= MAX(sent, 0);
}

static void send_loaded_window(struct file_body *body)
{
    struct file_response *response = &body->response;
    if (response->end - response->offset <= MAX_COPY_SIZE) {
        copy_range(body, response->end - response->offset, 0);
        return;
    }
    off_t end = get_window_end(body);
    write_head(body);
    send_without_copy(body, end);
    if (body->has_changed) {
        abort_body(body, 500);
    } else if (response->offset == response->end) {
        drover_end(body->request);
        free_body(body);
    } else if (response->offset < end) {
        /* If the socket is full, the buffered write of these bytes waits for it to become writable. */
        copy_range(body, MIN(end - response->offset, 4096), 0);
    } else {
        request_await_writable(body->request, continue_body, body);
    }
}

static void on_range_loaded(uv_work_t *work, int)
{
    struct file_body *body = CONTAINER_OF(work, struct file_body, work);
    body->is_loading = false;
    if (drover_closed(body->request)) {
        abort_body(body, 499);
    } else if (body->file.is_local) {
        record_loaded_window(body);
        send_loaded_window(body);
    } else {
        send_bytes(body, body->bytes.data, (ssize_t)body->bytes.length);
    }
}

static void continue_body(struct drover_request *request, void *context)
{
    struct file_body *body = context;
    off_t remaining_size = body->response.end - body->response.offset;
    if (body->is_loading)
        return;
    if (drover_closed(request)) {
        abort_body(body, 499);
    } else if (body->file.is_local && is_window_loaded(body)) {
        send_loaded_window(body);
    } else if (!body->file.is_local || remaining_size > MAX_COPY_SIZE ||
               !copy_range(body, remaining_size, RWF_NOWAIT)) {
        body->is_loading = true;
        uv_queue_work(runtime.loop, &body->work, load_next_range, on_range_loaded);
    }
}

void file_body_send(struct drover_request *request, struct open_file *file, struct file_response response)
{
    if (response.offset == response.end || request->parser.llhttp.method == HTTP_HEAD) {
        file_close(file);
        response_begin_stream(request, response.status, response.end - response.offset);
        drover_end(request);
        return;
    }
    struct file_body *body = malloc(sizeof *body);
    if (!body) {
        file_close(file);
        drover_fail(request, 503);
        return;
    }
    *body = (struct file_body){ .request = request, .file = *file, .response = response };
    file->fd = -1;
    continue_body(request, body);
}
