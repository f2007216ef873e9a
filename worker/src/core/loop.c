#include "worker/src/core/loop.h"

#include <sys/resource.h>

static void (*init_callback)(void);

void loop_set_init_callback(void (*callback)(void))
{
    init_callback = callback;
}

bool loop_is_internal_handle(const uv_handle_t *handle)
{
    return handle->data == &runtime;
}

void loop_mark_internal_handle(void *handle)
{
    uv_handle_set_data(handle, &runtime);
}

void loop_free_handle(uv_handle_t *handle)
{
    free(handle);
}

void loop_start_timer(uv_timer_t *timer, uv_timer_cb callback, msec_t delay, msec_t repeat)
{
    if (!timer->loop) {
        uv_timer_init(drover_loop(), timer);
        loop_mark_internal_handle(timer);
    }
    uv_update_time(timer->loop);
    uv_timer_start(timer, callback, MAX(delay, 0), repeat);
}

void loop_start_idle(uv_idle_t *idle, uv_idle_cb callback)
{
    if (!idle->loop) {
        uv_idle_init(drover_loop(), idle);
        loop_mark_internal_handle(idle);
    }
    uv_idle_start(idle, callback);
}

static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < limit.rlim_max) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

uv_loop_t *drover_loop(void)
{
    if (runtime.loop)
        return runtime.loop;
    raise_descriptor_limit();
    runtime.loop = uv_default_loop();
    if (!runtime.loop) {
        runtime_log("cannot create the event loop: too few descriptors or too little memory");
        exit(EXIT_FAILURE);
    }
    signal(SIGPIPE, SIG_IGN);
    init_callback();
    return runtime.loop;
}
