#include "worker/common/idle_table.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "common/fdpass.h"
#include "common/wire.h"

/* A connection with a higher descriptor is never published. */
constexpr int MAX_FD_COUNT = 1 << 20;

enum entry_state : uint8_t {
    ENTRY_ACQUIRED,
    ENTRY_PUBLISHED,
    ENTRY_MIGRATING, /* only while the watcher holds migration_lock */
    ENTRY_MIGRATED,
};

/* The thread that changes `state` from ENTRY_PUBLISHED owns the other members. */
struct entry {
    /* libuv updates its epoll set lazily, and aborts if that races with the watcher's changes. So the entry
     * can migrate only once `polled_iteration` has reached this value. */
    uint64_t min_polled_iteration;
    int listener_key;
    _Atomic enum entry_state state;
    bool is_watched; /* it is in `watch_fd` */
};

static struct {
    struct entry *entries; /* indexed by descriptor; a page is allocated at its first use */
    int loop_fd, watch_fd; /* the epoll sets of the loop and of the watcher */
    int eof_fd;
    uint64_t iteration;
    _Atomic uint64_t polled_iteration; /* the last one that is known to have updated `loop_fd` */
    _Atomic uint64_t progress;
    pthread_mutex_t migration_lock;
} table = { .migration_lock = PTHREAD_MUTEX_INITIALIZER };

int idle_table_init(uv_loop_t *loop)
{
    int pair[2];
    AUTO_CLOSE int watch_fd = epoll_create1(EPOLL_CLOEXEC);
    if (watch_fd < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;
    AUTO_CLOSE int eof_fd = pair[0];
    close(pair[1]);
    void *entries = mmap(nullptr, MAX_FD_COUNT * sizeof(struct entry), PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (entries == MAP_FAILED)
        return -errno;
    madvise(entries, MAX_FD_COUNT * sizeof(struct entry), MADV_NOHUGEPAGE);
    table.entries = entries;
    table.loop_fd = uv_backend_fd(loop);
    table.watch_fd = take_fd(&watch_fd);
    table.eof_fd = take_fd(&eof_fd);
    return 0;
}

static struct entry *get_entry(int fd)
{
    return table.entries && fd >= 0 && fd < MAX_FD_COUNT ? &table.entries[fd] : nullptr;
}

static int add_to_epoll(int epoll_fd, int fd)
{
    return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN, .data.fd = fd });
}

/* The counters have one writer, so they need no atomic increment. */
static void record_progress(void)
{
    atomic_store_explicit(&table.polled_iteration, table.iteration, memory_order_release);
    atomic_store_explicit(&table.progress, idle_table_get_progress() + 1, memory_order_relaxed);
}

void idle_table_record_iteration(void)
{
    record_progress();
    table.iteration++;
}

uint64_t idle_table_get_progress(void)
{
    return atomic_load_explicit(&table.progress, memory_order_relaxed);
}

void idle_table_publish(const uv_stream_t *stream, int listener_key)
{
    int fd = stream->io_watcher.fd;
    struct entry *entry = get_entry(fd);
    if (!entry || entry->state != ENTRY_ACQUIRED)
        return;
    entry->is_watched = entry->is_watched || add_to_epoll(table.watch_fd, fd) == 0;
    entry->listener_key = listener_key;
    bool is_update_pending = stream->io_watcher.events != stream->io_watcher.pevents;
    entry->min_polled_iteration = is_update_pending ? table.iteration + 1 : 0;
    atomic_store_explicit(&entry->state, ENTRY_PUBLISHED, memory_order_release);
}

bool idle_table_acquire(int fd)
{
    struct entry *entry = get_entry(fd);
    if (!entry)
        return true;
    record_progress();
    enum entry_state state = entry->state;
    while (state == ENTRY_PUBLISHED || state == ENTRY_MIGRATING) {
        if (state == ENTRY_PUBLISHED && atomic_compare_exchange_strong(&entry->state, &state, ENTRY_ACQUIRED))
            return true;
        /* The watcher holds the lock for a few system calls, none of which blocks. */
        pthread_mutex_lock(&table.migration_lock);
        state = entry->state;
        pthread_mutex_unlock(&table.migration_lock);
    }
    return state == ENTRY_ACQUIRED;
}

/* An epoll set keeps a closed descriptor for as long as another process has the same socket open. */
static void stop_watching(struct entry *entry, int fd)
{
    if (entry->is_watched)
        epoll_ctl(table.watch_fd, EPOLL_CTL_DEL, fd, nullptr);
    entry->is_watched = false;
}

void idle_table_remove(int fd)
{
    struct entry *entry = get_entry(fd);
    if (!entry)
        return;
    idle_table_acquire(fd);
    stop_watching(entry, fd);
    atomic_store_explicit(&entry->state, ENTRY_ACQUIRED, memory_order_release);
}

struct waiting_connections idle_table_wait(int timeout)
{
    struct epoll_event events[IDLE_TABLE_BATCH_SIZE];
    struct waiting_connections waiting = {};
    int event_count = epoll_wait(table.watch_fd, events, countof(events), timeout);
    for (int i = 0; i < event_count; i++)
        if (table.entries[events[i].data.fd].state == ENTRY_PUBLISHED)
            waiting.fds[waiting.count++] = events[i].data.fd;
    return waiting;
}

static bool transfer_connection(struct entry *entry, int fd, int channel_fd)
{
    struct wire_header message = { .type = WIRE_RETURN_CONNECTION,
                                   .fd_count = 1,
                                   .object_id = (uint32_t)entry->listener_key };
    if (table.polled_iteration < entry->min_polled_iteration ||
        fdpass_send(channel_fd, &message, sizeof message, &fd, 1) < 0)
        return false;
    stop_watching(entry, fd);
    epoll_ctl(table.loop_fd, EPOLL_CTL_DEL, fd, nullptr);
    /* This fails only if the app has lowered RLIMIT_NOFILE below `fd`. The loop would then read requests
     * that another worker also reads. */
    if (dup3(table.eof_fd, fd, O_CLOEXEC) < 0)
        shutdown(fd, SHUT_RDWR);
    add_to_epoll(table.loop_fd, fd);
    return true;
}

void idle_table_migrate(int fd, int channel_fd)
{
    struct entry *entry = &table.entries[fd];
    pthread_mutex_lock(&table.migration_lock);
    if (atomic_compare_exchange_strong(&entry->state, &(enum entry_state){ ENTRY_PUBLISHED },
                                       ENTRY_MIGRATING))
        entry->state = transfer_connection(entry, fd, channel_fd) ? ENTRY_MIGRATED : ENTRY_PUBLISHED;
    pthread_mutex_unlock(&table.migration_lock);
}
