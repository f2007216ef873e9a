/* Runs the watcher thread's jobs on Node's main thread, from the event loop or from a V8 interrupt. */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "worker/node/addon/addon.h"

constexpr int FRAME_LIMIT = 32;
constexpr size_t NAME_SIZE = 200;
constexpr size_t SCRIPT_SIZE = 1024;

/* The profiler functions are JavaScript, which an interrupt would run in the middle of the app's code, as
 * a debugger does. So the event loop gets this long to run them first. A stack capture needs no
 * JavaScript. */
constexpr msec_t LOOP_TIMEOUT_MS = 500;

struct job {
    bool (*run)(struct job *job);
    napi_ref function;
    struct buffer *text;
    int argument;
    bool succeeded;
};

static struct {
    napi_env env;
    struct v8_isolate *isolate;
    napi_threadsafe loop;
    napi_ref start_profile, stop_profile, write_heap_snapshot;
    char preload_directory[SCRIPT_SIZE];

    _Atomic(struct job *) job;
    sem_t job_done;
    pthread_mutex_t lock; /* held to set `has_exited`, and to use `isolate` or `loop` from the watcher */
    bool has_exited;
} node = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* The event loop and an interrupt may both call this for one job. Only the first runs it. */
static void run_pending_job(void)
{
    struct job *job = node.has_exited ? nullptr : atomic_exchange(&node.job, nullptr);
    if (!job)
        return;
    napi_scope scope;
    if (napi_open_handle_scope(node.env, &scope) == 0) {
        job->succeeded = job->run(job);
        napi_close_handle_scope(node.env, scope);
    }
    sem_post(&node.job_done);
}

static void on_loop(napi_env, napi_value, void *, void *)
{
    run_pending_job();
}

static void on_interrupt(struct v8_isolate *, void *)
{
    run_pending_job();
}

static void on_cleanup(void *)
{
    pthread_mutex_lock(&node.lock);
    node.has_exited = true;
    pthread_mutex_unlock(&node.lock);
}

static void wake_main_thread(bool use_interrupt)
{
    pthread_mutex_lock(&node.lock);
    if (!node.has_exited && use_interrupt)
        v8_request_interrupt(node.isolate, on_interrupt, nullptr);
    else if (!node.has_exited)
        napi_call_threadsafe_function(node.loop, nullptr, false);
    pthread_mutex_unlock(&node.lock);
}

static bool run_on_main_thread(struct job job, msec_t loop_timeout)
{
    int64_t deadline_us = clock_get_usec(CLOCK_MONOTONIC) + loop_timeout * 1000;
    struct timespec deadline = { deadline_us / 1000000, deadline_us % 1000000 * 1000 };
    atomic_store(&node.job, &job);
    wake_main_thread(false);
    if (sem_clockwait(&node.job_done, CLOCK_MONOTONIC, &deadline) < 0) {
        wake_main_thread(true);
        while (sem_wait(&node.job_done) < 0)
            continue;
    }
    return job.succeeded;
}

static const char *copy_name(napi_value string, char *destination, size_t size)
{
    bool has_name =
        napi_get_value_string_utf8(node.env, string, destination, size, nullptr) == 0 && destination[0];
    return has_name ? destination : "<anonymous>";
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool describe_stack(struct job *job)
{
    struct v8_trace *trace = v8_get_current_trace(node.isolate, FRAME_LIMIT, V8_TRACE_OVERVIEW);
    bool has_app_frame = false;
    for (int i = 0; i < v8_get_frame_count(trace); i++) {
        struct v8_frame *frame = v8_get_frame(trace, node.isolate, (uint32_t)i);
        char name_buffer[NAME_SIZE], script_buffer[SCRIPT_SIZE];
        const char *script = copy_name(v8_get_script_name(frame), script_buffer, sizeof script_buffer);
        if (starts_with(script, node.preload_directory))
            continue;
        has_app_frame |= !starts_with(script, "node:");
        struct v8_location location = v8_get_location(frame);
        buffer_printf(job->text, "%sat %s (%s:%d:%d)", job->text->length ? "\n" : "",
                      copy_name(v8_get_function_name(frame), name_buffer, sizeof name_buffer), script,
                      location.line + 1, location.column + 1);
    }
    if (!has_app_frame) {
        buffer_free(job->text);
        buffer_puts(job->text, "no code of the app is running: the loop is waiting");
    }
    return !job->text->has_failed;
}

/* job->function returns a string on success, and any other value on failure. */
static bool call_function(struct job *job)
{
    napi_value function, argument, result;
    size_t length;
    if (napi_get_reference_value(node.env, job->function, &function) != 0 ||
        napi_create_int32(node.env, job->argument, &argument) != 0 ||
        napi_call_function(node.env, function, function, 1, &argument, &result) != 0) {
        napi_get_and_clear_last_exception(node.env, &result);
        return false;
    }
    if (napi_get_value_string_utf8(node.env, result, nullptr, 0, &length) != 0)
        return false;
    char *destination = buffer_reserve(job->text, length + 1);
    if (!destination || napi_get_value_string_utf8(node.env, result, destination, length + 1, &length) != 0)
        return false;
    buffer_commit(job->text, length);
    return true;
}

bool main_thread_capture_stack(struct buffer *text)
{
    return run_on_main_thread((struct job){ describe_stack, nullptr, text }, 0);
}

bool main_thread_start_profile(void)
{
    AUTO_BUFFER struct buffer ignored_result = {};
    return run_on_main_thread((struct job){ call_function, node.start_profile, &ignored_result },
                              LOOP_TIMEOUT_MS);
}

bool main_thread_stop_profile(struct buffer *profile)
{
    return run_on_main_thread((struct job){ call_function, node.stop_profile, profile }, LOOP_TIMEOUT_MS);
}

bool main_thread_write_heap_snapshot(int fd)
{
    AUTO_BUFFER struct buffer ignored_result = {};
    return run_on_main_thread((struct job){ call_function, node.write_heap_snapshot, &ignored_result, fd },
                              LOOP_TIMEOUT_MS);
}

napi_value main_thread_start_watcher(napi_env env, napi_call call)
{
    enum {
        JOIN_SOCKET_PATH,
        PRELOAD_DIRECTORY,
        START_PROFILE,
        STOP_PROFILE,
        WRITE_HEAP_SNAPSHOT,
        ARGUMENT_COUNT
    };
    napi_value arguments[ARGUMENT_COUNT];
    char join_socket_path[64];
    node.env = env;
    node.isolate = v8_get_current_isolate();
    sem_init(&node.job_done, 0, 0);
    /* The cleanup hook is added last, so that it runs before Node frees `loop`. */
    bool has_failed =
        napi_get_cb_info(env, call, &(size_t){ ARGUMENT_COUNT }, arguments, nullptr, nullptr) ||
        napi_get_value_string_utf8(env, arguments[JOIN_SOCKET_PATH], join_socket_path,
                                   sizeof join_socket_path, nullptr) ||
        napi_get_value_string_utf8(env, arguments[PRELOAD_DIRECTORY], node.preload_directory, SCRIPT_SIZE,
                                   nullptr) ||
        napi_create_reference(env, arguments[START_PROFILE], 1, &node.start_profile) ||
        napi_create_reference(env, arguments[STOP_PROFILE], 1, &node.stop_profile) ||
        napi_create_reference(env, arguments[WRITE_HEAP_SNAPSHOT], 1, &node.write_heap_snapshot) ||
        napi_create_threadsafe_function(env, nullptr, nullptr, arguments[JOIN_SOCKET_PATH], 0, 1, nullptr,
                                        nullptr, nullptr, on_loop, &node.loop) ||
        napi_unref_threadsafe_function(env, node.loop) || napi_add_env_cleanup_hook(env, on_cleanup, nullptr);
    int result = has_failed ? -EINVAL : watcher_start(join_socket_path);
    if (result < 0)
        napi_throw_error(env, nullptr, strerror(-result));
    return nullptr;
}
