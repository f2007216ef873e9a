/* The load client's connections. Each has at most one request in flight, and reports its outcome. */
#pragma once

#include <sys/queue.h>
#include <uv.h>

#include "common/buffer.h"
#include "supervisor/lab/load_client.h"

struct connection;
TAILQ_HEAD(connection_list, connection);

struct connection_pool {
    uv_loop_t *loop;
    const struct load_options *load; /* with defaults applied */
    struct buffer request;
    bool is_head_request;
    void *context;
    /* Called exactly once per connection_pool_send, possibly before that returns. It must not send. */
    void (*on_request_complete)(struct connection_pool *pool, const struct request_sample *sample);

    struct connection_list idle, busy, closing; /* each list is ordered oldest first */
    struct connection_list paused;              /* the busy ones whose last byte is not yet sent */
    int idle_count, busy_count;
    int64_t opened_count;
    char input[64 << 10];
};

void connection_pool_init(struct connection_pool *pool);
bool connection_pool_has_capacity(const struct connection_pool *pool);
/* With `should_pause`, the last byte follows after load->send_pause. */
void connection_pool_send(struct connection_pool *pool, struct request_sample sample, bool should_pause);
/* Sends the last byte of each request whose pause has ended at `now_us`. */
void connection_pool_resume_requests(struct connection_pool *pool, int64_t now_us);
/* Fails the requests whose deadline is at or before `now_us`. */
void connection_pool_expire_requests(struct connection_pool *pool, int64_t now_us);
/* Closes every connection, without further callbacks. */
void connection_pool_close(struct connection_pool *pool);
