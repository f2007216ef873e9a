#include "supervisor/daemon/commit_loop.h"

#include "supervisor/base/channel.h"
#include "supervisor/base/checkpoint.h"
#include "supervisor/base/init_link.h"
#include "supervisor/base/spawn.h"
#include "supervisor/daemon/modules.h"

static ev_prepare before_sleep;
static bool is_commit_due;

void commit_loop_flush(void)
{
    do
        checkpoint_commit(modules_write_records);
    while (channels_flush_staged());
}

static void on_before_sleep(struct ev_loop *, ev_prepare *, int)
{
    is_commit_due = true;
    spawn_free_finished_children();
}

/* A prepare watcher would not do: events that other watchers feed can run after it. */
static void invoke_and_commit(struct ev_loop *loop)
{
    do {
        ev_invoke_pending(loop);
        if (is_commit_due)
            commit_loop_flush();
    } while (ev_pending_count(loop) > 0);
    if (is_commit_due)
        init_link->heartbeat_us = clock_get_usec(CLOCK_MONOTONIC);
    is_commit_due = false;
}

void commit_loop_start(void)
{
    transaction_begin();
    ev_prepare_init(&before_sleep, on_before_sleep);
    ev_prepare_start(EV_DEFAULT, &before_sleep);
    ev_set_invoke_pending_cb(EV_DEFAULT, invoke_and_commit);
}

void commit_loop_stop(void)
{
    init_link->is_exiting = true;
    transaction_end();
    channels_flush_staged();
}
