/* The public functions for files, which use libuv's threads wherever the disk may be needed. */
#include <string.h>

#include "worker/src/http/file_body.h"

struct file_read {
    uv_work_t work;
    int result;

    /* For drover_read_file */
    struct buffer bytes;
    size_t limit;
    drover_file_handler *handler;
    void *context;

    /* For drover_send_file */
    struct drover_request *request;
    struct open_file opened;

    char path[];
};

static struct file_read *file_new(const char *path)
{
    struct file_read *file = calloc(1, sizeof *file + strlen(path) + 1);
    if (!file)
        return nullptr;
    memcpy(file->path, path, strlen(path) + 1);
    file->opened.fd = -1;
    file->work.data = file;
    return file;
}

static void file_free(struct file_read *file)
{
    file_close(&file->opened);
    buffer_free(&file->bytes);
    free(file);
}

static void read_whole_file(uv_work_t *work)
{
    struct file_read *file = work->data;
    struct error err;
    file->result = buffer_read_file(&file->bytes, file->path, file->limit, &err);
}

static void on_file_read(uv_work_t *work, int)
{
    struct file_read *file = work->data;
    if (file->result < 0)
        buffer_free(&file->bytes);
    file->handler(file->result, buffer_get_text(&file->bytes), file->bytes.length, file->context);
    file_free(file);
}

int drover_read_file(const char *path, size_t limit, drover_file_handler *handler, void *context)
{
    struct file_read *file = file_new(path);
    if (!file)
        return -ENOMEM;
    file->limit = limit;
    file->handler = handler;
    file->context = context;
    return uv_queue_work(drover_loop(), &file->work, read_whole_file, on_file_read);
}

static void open_on_thread(uv_work_t *work)
{
    struct file_read *file = work->data;
    file->result = file_open(file->path, true, &file->opened);
}

static void on_file_opened(uv_work_t *work, int)
{
    struct file_read *file = work->data;
    if (file->result < 0 || !S_ISREG(file->opened.status.st_mode))
        drover_fail(file->request, file_get_error_status(file->result ?: -ENOENT));
    else
        file_body_send(file->request, &file->opened,
                       (struct file_response){ .status = 200, .end = file->opened.status.st_size });
    file_free(file);
}

static void open_and_send(struct drover_request *request, void *context)
{
    struct file_read *file = context;
    request->exchange.on_writable.call = nullptr;
    file->result = drover_closed(request) ? -EAGAIN : file_open(file->path, false, &file->opened);
    if (file->result == -EAGAIN)
        uv_queue_work(drover_loop(), &file->work, open_on_thread, on_file_opened);
    else
        on_file_opened(&file->work, 0);
}

void drover_send_file(struct drover_request *request, const char *path)
{
    struct file_read *file = file_new(path);
    if (!file) {
        drover_fail(request, 503);
        return;
    }
    request_mark_owned_by_app(request);
    drover_on_abort(request, nullptr, nullptr);
    file->request = request;
    /* The request stays valid until the caller has returned. */
    request_await_writable(request, open_and_send, file);
}
