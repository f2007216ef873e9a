#include "worker/common/block_watcher.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>

#include "common/wire.h"

/* The loop is blocked once it has left a request unread for this long, and has done nothing else. */
constexpr int BLOCK_THRESHOLD_US = 5000;
constexpr int MIN_BLOCKED_CPU_US = BLOCK_THRESHOLD_US / 4;
constexpr int RETRY_DELAY_US = 1000;
constexpr int REFUSAL_DELAY_US = 15000;
/* A loop that makes this much progress per BLOCK_THRESHOLD_US serves thousands of requests a second. It is
 * sampled less often, since each wake-up then takes CPU time from a worker. */
constexpr uint64_t HIGH_LOAD_PROGRESS = 32;
constexpr int HIGH_LOAD_DELAY_US = 20000;

static struct {
    int channel_fd;
    int stat_fd; /* /proc/PID/task/TID/stat of the loop's thread */
    clockid_t cpu_clock;
} watcher;

static bool is_loop_runnable(void)
{
    char text[128] = {};
    const char *name_end =
        pread(watcher.stat_fd, text, sizeof text - 1, 0) > 0 ? strrchr(text, ')') : nullptr;
    return name_end && strncmp(name_end, ") R", strlen(") R")) == 0;
}

/* A loop that only waits for a CPU is not blocked: its siblings wait for the same CPUs. */
static bool wait_for_block(uint64_t progress)
{
    int64_t initial_cpu_us = clock_get_usec(watcher.cpu_clock);
    usleep(BLOCK_THRESHOLD_US);
    return idle_table_get_progress() == progress &&
           (clock_get_usec(watcher.cpu_clock) - initial_cpu_us >= MIN_BLOCKED_CPU_US || !is_loop_runnable());
}

/* Returns how many connections the primary will take, or -1 if it is gone. */
static int request_quota(void)
{
    struct wire_header message = { .type = WIRE_MIGRATION_REQUEST };
    if (send(watcher.channel_fd, &message, sizeof message, MSG_NOSIGNAL) != sizeof message ||
        recv(watcher.channel_fd, &message, sizeof message, MSG_WAITALL) != sizeof message)
        return -1;
    return (int)MIN(message.value, IDLE_TABLE_BATCH_SIZE);
}

/* Migrates each connection that receives a request, until the loop's counter differs from `progress`.
 * Returns false if the primary is gone. */
static bool migrate_during_block(uint64_t progress)
{
    for (struct waiting_connections waiting = idle_table_wait(0); idle_table_get_progress() == progress;
         waiting = idle_table_wait(-1)) {
        int quota = waiting.count > 0 ? request_quota() : 0;
        if (quota < 0)
            return false;
        for (int i = 0; i < MIN(waiting.count, quota) && idle_table_get_progress() == progress; i++)
            idle_table_migrate(waiting.fds[i], watcher.channel_fd);
        /* A connection that cannot migrate stays readable. */
        usleep(waiting.count > 0 && quota == 0 ? REFUSAL_DELAY_US : RETRY_DELAY_US);
    }
    return true;
}

static void *watch_loop(void *)
{
    pthread_setname_np(pthread_self(), "drover-blocks");
    for (;;) {
        bool is_request_waiting = idle_table_wait(-1).count > 0;
        uint64_t progress = idle_table_get_progress();
        /* The loop may have read the request between those two calls. */
        if (!is_request_waiting || idle_table_wait(0).count == 0)
            usleep(BLOCK_THRESHOLD_US);
        else if (wait_for_block(progress) && !migrate_during_block(progress))
            return nullptr;
        if (idle_table_get_progress() - progress >= HIGH_LOAD_PROGRESS)
            usleep(HIGH_LOAD_DELAY_US);
    }
}

static int start_thread(void)
{
    pthread_t thread;
    pthread_attr_t attributes;
    sigset_t all_signals;
    sigfillset(&all_signals);
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    int error_code = pthread_attr_setsigmask_np(&attributes, &all_signals);
    if (error_code == 0)
        error_code = pthread_create(&thread, &attributes, watch_loop, nullptr);
    pthread_attr_destroy(&attributes);
    return -error_code;
}

int block_watcher_start(uv_loop_t *loop)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    AUTO_CLOSE int primary_fd = pair[0];
    watcher.channel_fd = pair[1];
    /* Without /proc, a loop that waits for a CPU counts as blocked. */
    watcher.stat_fd = open("/proc/thread-self/stat", O_RDONLY | O_CLOEXEC);
    int result = -pthread_getcpuclockid(pthread_self(), &watcher.cpu_clock);
    if (result == 0 && (result = idle_table_init(loop)) == 0 && (result = start_thread()) == 0)
        return take_fd(&primary_fd);
    close_if_open(&watcher.channel_fd);
    close_if_open(&watcher.stat_fd);
    return result;
}
