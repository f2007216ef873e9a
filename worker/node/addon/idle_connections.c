/* Exports the idle table (worker/common/idle_table.h) to JavaScript. Node reads a connection without calling
 * JavaScript first, so the stream's allocation callback is wrapped to acquire it. */
#include <string.h>

#include "worker/common/block_watcher.h"
#include "worker/node/addon/addon.h"

/* Node uses one allocation callback for all of its streams. */
static uv_alloc_cb node_allocate;

static void on_allocate(uv_handle_t *handle, size_t size, uv_buf_t *buffer)
{
    idle_table_acquire(((uv_stream_t *)handle)->io_watcher.fd);
    node_allocate(handle, size, buffer);
}

static void on_prepare(uv_prepare_t *)
{
    idle_table_record_iteration();
}

/* Returns -1 if the first argument is missing or not a number. */
static int get_fd_argument(napi_env env, napi_call call)
{
    napi_value value = nullptr;
    int32_t fd = -1;
    napi_get_cb_info(env, call, &(size_t){ 1 }, &value, nullptr, nullptr);
    napi_get_value_int32(env, value, &fd);
    return fd;
}

napi_value idle_connections_start_watcher(napi_env env, napi_call)
{
    static uv_prepare_t prepare;
    napi_value result = nullptr;
    int fd = block_watcher_start(uv_default_loop());
    if (fd < 0) {
        napi_throw_error(env, nullptr, strerror(-fd));
        return nullptr;
    }
    uv_prepare_init(uv_default_loop(), &prepare);
    uv_prepare_start(&prepare, on_prepare);
    uv_unref((uv_handle_t *)&prepare);
    napi_create_int32(env, fd, &result);
    return result;
}

static void publish_connection(const uv_loop_t *loop, unsigned fd, int listener_key)
{
    if (fd >= loop->nwatchers || !loop->watchers[fd])
        return;
    uv_stream_t *stream = CONTAINER_OF(loop->watchers[fd], uv_stream_t, io_watcher);
    if (!node_allocate)
        node_allocate = stream->alloc_cb;
    if (node_allocate && stream->alloc_cb == node_allocate)
        stream->alloc_cb = on_allocate;
    if (stream->alloc_cb == on_allocate)
        idle_table_publish(stream, listener_key);
}

napi_value idle_connections_publish(napi_env env, napi_call call)
{
    napi_value values[2] = {};
    int32_t *pairs = nullptr, length = 0;
    size_t capacity = 0;
    napi_get_cb_info(env, call, &(size_t){ countof(values) }, values, nullptr, nullptr);
    napi_get_typedarray_info(env, values[0], nullptr, &capacity, (void **)&pairs, nullptr, nullptr);
    napi_get_value_int32(env, values[1], &length);
    for (size_t i = 0; i + 1 < MIN((size_t)length, capacity); i += 2)
        publish_connection(uv_default_loop(), (unsigned)pairs[i], pairs[i + 1]);
    return nullptr;
}

napi_value idle_connections_acquire(napi_env env, napi_call call)
{
    napi_value result = nullptr;
    napi_get_boolean(env, idle_table_acquire(get_fd_argument(env, call)), &result);
    return result;
}

napi_value idle_connections_remove(napi_env env, napi_call call)
{
    idle_table_remove(get_fd_argument(env, call));
    return nullptr;
}
