/* The load client's thread and request schedule. */
#include "supervisor/lab/load_client.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/timerfd.h>

#include "supervisor/base/string_list.h"
#include "supervisor/lab/connection_pool.h"
#include "supervisor/lab/request.h"

constexpr int MIN_SLEEP_US = 100; /* at high rates, requests are sent in small batches */
constexpr int MAX_SLEEP_US = 10000;
constexpr int LATE_THRESHOLD_US = 10000;
constexpr int RESERVED_FD_COUNT = 128;
constexpr int MAX_TIMEOUT_MS = 3600 * 1000; /* so that a latency in microseconds fits in 32 bits */

struct load_client {
    struct load_options load;
    pthread_t thread;
    uv_loop_t loop;
    int timer_fd; /* libuv's timers have 1 ms resolution, which would distort latencies */
    uv_poll_t timer;
    uv_check_t after_io;
    struct connection_pool pools[2]; /* the second has the new connections of a mixed load */
    size_t pool_count;
    struct load_options new_connection_load;

    struct trace trace;
    size_t capacity;
    int64_t started_count;   /* requests sent or dropped; the next request's index */
    int64_t wake_us;         /* when the timer fires */
    int64_t saturated_at_us; /* when a request was last due with every connection busy */

    _Atomic int64_t stop_us, success_count, lost_count;
    atomic_bool is_aborted, is_done;
};

static void on_request_complete(struct connection_pool *pool, const struct request_sample *sample)
{
    struct load_client *client = pool->context;
    struct request_sample *stored = &client->trace.samples[client->trace.count++];
    *stored = *sample;
    stored->latency_us = MIN(clock_get_usec(CLOCK_MONOTONIC) - sample->due_us, UINT32_MAX);
    atomic_fetch_add(sample->outcome == OUTCOME_OK ? &client->success_count : &client->lost_count, 1);
}

/* Space for a sample is reserved before its request starts, so that every completion can be recorded. */
static bool reserve_sample(struct load_client *client)
{
    if ((size_t)client->started_count < client->capacity)
        return true;
    size_t capacity = MAX(client->capacity * 2, 16384);
    struct request_sample *samples = reallocarray(client->trace.samples, capacity, sizeof *samples);
    if (!samples)
        return false;
    client->trace.samples = samples;
    client->capacity = capacity;
    return true;
}

/* Returns the due time of the next request, or NEVER. */
static int64_t get_next_due_time(struct load_client *client, int64_t now_us)
{
    const struct load_options *load = &client->load;
    struct trace *trace = &client->trace;
    int64_t due_us = load->rate ? trace->started_us + client->started_count * 1000000 / load->rate : now_us;
    trace->stopped_us = MIN(trace->stopped_us, atomic_load(&client->stop_us));
    if (client->started_count >= load->max_requests || !reserve_sample(client))
        trace->stopped_us = MIN(trace->stopped_us, due_us);
    return due_us < trace->stopped_us ? due_us : NEVER;
}

/* Returns the pool for the next request, or nullptr if it must wait for a connection. */
static struct connection_pool *select_pool(struct load_client *client)
{
    for (size_t i = client->load.mixes_connections ? (size_t)client->started_count % 2 : 0;
         i < client->pool_count; i++)
        if (connection_pool_has_capacity(&client->pools[i]))
            return &client->pools[i];
    return nullptr;
}

/* Sends the requests that are due. Returns the time of the next send, or NEVER if all are sent. */
static int64_t send_due_requests(struct load_client *client, int64_t now_us)
{
    /* The loop is bounded so that responses are read even if every request fails immediately. */
    for (int attempt = 0; attempt < client->load.max_connections; attempt++) {
        int64_t due_us = get_next_due_time(client, now_us);
        if (due_us > now_us)
            return due_us;
        struct request_sample sample = { .due_us = due_us, .was_queued = due_us <= client->saturated_at_us };
        sample.is_late = !sample.was_queued && now_us - due_us > LATE_THRESHOLD_US;
        struct connection_pool *pool = select_pool(client);
        if (now_us - due_us >= client->load.timeout * 1000) {
            client->started_count++;
            sample.outcome = sample.was_queued ? OUTCOME_TIMEOUT : OUTCOME_UNSENT;
            on_request_complete(client->pools, &sample);
        } else if (pool) {
            /* Pauses are independent of the choice of pool, and never occupy most of its connections. */
            bool should_pause = client->load.send_pause && client->started_count / 2 % 2 &&
                                pool->busy_count <= pool->load->max_connections / 2;
            client->started_count++;
            connection_pool_send(pool, sample, should_pause);
        } else {
            client->saturated_at_us = client->load.rate ? now_us : 0;
            break;
        }
    }
    return select_pool(client) ? now_us : now_us + MAX_SLEEP_US;
}

static void schedule_wakeup(struct load_client *client, int64_t time_us, int64_t now_us)
{
    time_us = MIN(MAX(time_us, now_us + MIN_SLEEP_US), now_us + MAX_SLEEP_US);
    if (client->wake_us > now_us && client->wake_us <= time_us)
        return;
    client->wake_us = time_us;
    struct itimerspec expiry = { .it_value = { time_us / 1000000, time_us % 1000000 * 1000 } };
    timerfd_settime(client->timer_fd, TFD_TIMER_ABSTIME, &expiry, nullptr);
}

/* Sending runs after the poll phase, so that it sees every connection that became idle or was closed. */
static void on_io_complete(uv_check_t *check)
{
    struct load_client *client = CONTAINER_OF(check, struct load_client, after_io);
    int64_t now_us = clock_get_usec(CLOCK_MONOTONIC);
    for (size_t i = 0; i < client->pool_count; i++) {
        connection_pool_expire_requests(&client->pools[i], now_us);
        connection_pool_resume_requests(&client->pools[i], now_us);
    }
    int64_t next_us = send_due_requests(client, now_us);
    if ((next_us != NEVER || client->pools[0].busy_count || client->pools[1].busy_count) &&
        !atomic_load(&client->is_aborted)) {
        schedule_wakeup(client, next_us, now_us);
        return;
    }
    for (size_t i = 0; i < client->pool_count; i++)
        connection_pool_close(&client->pools[i]);
    uv_close((uv_handle_t *)&client->timer, nullptr);
    uv_close((uv_handle_t *)&client->after_io, nullptr);
}

/* The timer only wakes the loop. It is cleared when on_io_complete arms it again. */
static void on_timer(uv_poll_t *, int, int)
{
}

static void *run_thread(void *context)
{
    struct load_client *client = context;
    struct trace *trace = &client->trace;
    uv_loop_configure(&client->loop, UV_METRICS_IDLE_TIME);
    uv_poll_init(&client->loop, &client->timer, client->timer_fd);
    uv_poll_start(&client->timer, UV_READABLE, on_timer);
    uv_check_init(&client->loop, &client->after_io);
    uv_check_start(&client->after_io, on_io_complete);
    /* The start time is taken here, so that the thread's startup delay does not count as the app's
     * latency. */
    trace->started_us = clock_get_usec(CLOCK_MONOTONIC);
    trace->stopped_us = trace->started_us + client->load.duration * 1000;
    on_io_complete(&client->after_io);
    uv_run(&client->loop, UV_RUN_DEFAULT);

    /* A request may have been sent just after the recorded stop time. */
    for (size_t i = 0; i < trace->count; i++)
        trace->stopped_us = MAX(trace->stopped_us, trace->samples[i].due_us + 1);
    trace->idle_us = (int64_t)uv_metrics_idle_time(&client->loop) / 1000;
    trace->connection_count = client->pools[0].opened_count + client->pools[1].opened_count;
    trace->cpu_us = clock_get_usec(CLOCK_THREAD_CPUTIME_ID);
    atomic_store(&client->is_done, true);
    return nullptr;
}

static int validate_load_options(struct load_options *load, struct error *err)
{
    if (load->rate < 0 || load->rate > LOAD_MAX_RATE)
        return error_set(err, EINVAL, "the rate must be at most %d requests a second", LOAD_MAX_RATE);
    if (load->max_connections < 0 || load->max_connections > LOAD_MAX_CONNECTIONS)
        return error_set(err, EINVAL, "the client opens at most %d connections", LOAD_MAX_CONNECTIONS);
    if (load->timeout < 0 || load->timeout > MAX_TIMEOUT_MS)
        return error_set(err, EINVAL, "the request timeout must be at most an hour");
    struct rlimit fd_limit = {};
    getrlimit(RLIMIT_NOFILE, &fd_limit);
    int available_fds = MAX((int)MIN(fd_limit.rlim_cur, INT32_MAX) - RESERVED_FD_COUNT, 1);
    if (load->max_connections > available_fds)
        return error_set(err, EMFILE, "%d connections need a higher `ulimit -n`", load->max_connections);

    if (!load->max_connections)
        load->max_connections =
            MIN(load->rate && load->new_connections ? 8192 : LOAD_DEFAULT_CONNECTIONS, available_fds);
    if (!load->timeout)
        load->timeout = 5000;
    if (!load->duration)
        load->duration = 600000;
    if (!load->max_requests || load->max_requests > LOAD_MAX_REQUESTS)
        load->max_requests = LOAD_MAX_REQUESTS;
    load->address = address_get_connect_target(&load->address);
    if (!address_is_loopback(&load->address))
        load->source_count = 1;
    return request_check_address(&load->address, err);
}

static int start_thread(struct load_client *client, struct error *err)
{
    int error_code = -uv_loop_init(&client->loop);
    if (error_code)
        return error_set(err, error_code, "start the client's loop: %s", strerror(error_code));

    /* The thread blocks all signals, so that the caller receives them and SIGPIPE becomes EPIPE. */
    sigset_t all_signals, previous_mask;
    sigfillset(&all_signals);
    pthread_sigmask(SIG_SETMASK, &all_signals, &previous_mask);
    error_code = pthread_create(&client->thread, nullptr, run_thread, client);
    pthread_sigmask(SIG_SETMASK, &previous_mask, nullptr);
    if (!error_code)
        return 0;
    uv_loop_close(&client->loop);
    return error_set(err, error_code, "start the client's thread: %s", strerror(error_code));
}

static int add_pool(struct load_client *client, struct load_options *load, struct error *err)
{
    struct connection_pool *pool = &client->pools[client->pool_count++];
    if (validate_load_options(load, err) < 0 || request_format(load, &pool->request, err) < 0)
        return -err->code;
    pool->loop = &client->loop;
    pool->load = load;
    pool->is_head_request = text_starts_with(pool->request.data, "HEAD ");
    pool->context = client;
    pool->on_request_complete = on_request_complete;
    connection_pool_init(pool);
    return 0;
}

static int init_client(struct load_client *client, struct error *err)
{
    client->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (client->timer_fd < 0)
        return error_sys(err, "create the client's timer");
    client->new_connection_load = client->load;
    client->new_connection_load.new_connections = true;
    client->new_connection_load.max_connections = 0;
    if (add_pool(client, &client->load, err) < 0 ||
        (client->load.mixes_connections && add_pool(client, &client->new_connection_load, err) < 0))
        return -err->code;
    atomic_store(&client->stop_us, NEVER);
    return start_thread(client, err);
}

static void client_free(struct load_client *client)
{
    close_if_open(&client->timer_fd);
    for (size_t i = 0; i < client->pool_count; i++)
        buffer_free(&client->pools[i].request);
    free(client);
}

int load_start(const struct load_options *load, struct load_client **client, struct error *err)
{
    struct load_client *new_client = calloc(1, sizeof *new_client);
    if (!new_client)
        return error_no_memory(err);
    new_client->load = *load;
    if (init_client(new_client, err) < 0) {
        client_free(new_client);
        return -err->code;
    }
    *client = new_client;
    return 0;
}

int64_t load_get_success_count(const struct load_client *client)
{
    return atomic_load(&client->success_count);
}

int64_t load_get_lost_count(const struct load_client *client)
{
    return atomic_load(&client->lost_count);
}

bool load_is_done(const struct load_client *client)
{
    return atomic_load(&client->is_done);
}

static void join_client(struct load_client *client, struct trace *trace)
{
    pthread_join(client->thread, nullptr);
    uv_loop_close(&client->loop);
    *trace = client->trace;
    client_free(client);
}

void load_stop(struct load_client *client)
{
    if (atomic_load(&client->stop_us) == NEVER)
        atomic_store(&client->stop_us, clock_get_usec(CLOCK_MONOTONIC));
}

void load_finish(struct load_client *client, struct trace *trace)
{
    load_stop(client);
    join_client(client, trace);
}

void load_abort(struct load_client *client)
{
    if (!client)
        return;
    struct trace trace;
    atomic_store(&client->is_aborted, true);
    join_client(client, &trace);
    trace_deinit(&trace);
}

int load_run(const struct load_options *load, struct trace *trace, struct error *err)
{
    struct load_client *client = nullptr;
    if (load_start(load, &client, err) < 0 || !client)
        return -err->code;
    join_client(client, trace);
    return 0;
}
