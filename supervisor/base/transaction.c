#include "supervisor/base/transaction.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "supervisor/base/init_link.h"
#include "supervisor/base/raw_syscall.h"

constexpr int MAX_TRACKED_FDS = 1 << 20;
constexpr size_t MAX_SPAWNS = 8192;
constexpr size_t JOURNAL_CAPACITY = 4 << 20;
constexpr long GATE_POLL_INTERVAL_NS = 200'000'000;

enum entry_type { ENTRY_INPUT, ENTRY_OUTPUT, ENTRY_RESERVED };

struct journal_entry {
    int fd;
    enum entry_type type;
    bool is_pending;        /* input that the current primary has yet to replay */
    struct mmsghdr message; /* msg_len stays 0 unless the transfer succeeded */
    alignas(struct cmsghdr) char control[CMSG_SPACE(FDPASS_MAX * sizeof(int))];
    alignas(uint64_t) char bytes[];
};

/* The last commit, and what has happened since. */
struct epoch {
    struct commit commit;
    _Atomic size_t spawn_count, entry_count;
};

static struct shared_state {
    _Atomic uint32_t commit_count; /* a futex; its lowest bit selects the current epoch */
    struct epoch epochs[2];
    _Atomic bool is_accepting;
    pid_t spawned_pids[MAX_SPAWNS];
    _Atomic uint8_t fd_flags[MAX_TRACKED_FDS];
    alignas(struct journal_entry) char journal[JOURNAL_CAPACITY];
} *shared;

static struct {
    bool is_active;
    struct fd_state {
        struct checkpoint_record *owner;
        int next_closed_fd; /* links the deferred closes; 0 ends the list */
        bool is_closed;
    } *fds;
    int fd_end, first_closed_fd;
    size_t journal_size, recovered_entry_count;
} local;

struct checkpoint_record checkpoint_root = { .is_changed = true };
/* Owns the descriptors in the journal's input until the commit. */
static struct checkpoint_record journal_owner;

void checkpoint_mark_changed(struct checkpoint_record *record)
{
    for (; record; record = record->parent) {
        record->is_changed = true;
        if (record->queue)
            checkpoint_enqueue(record->queue, record);
    }
}

static bool is_queued(const struct checkpoint_record *record)
{
    return record->queue && (record->previous_queued || record->queue->first == record);
}

void checkpoint_enqueue(struct checkpoint_queue *queue, struct checkpoint_record *record)
{
    if (is_queued(record))
        return;
    record->queue = queue;
    record->previous_queued = queue->last;
    *(queue->last ? &queue->last->next_queued : &queue->first) = record;
    queue->last = record;
}

struct checkpoint_record *checkpoint_dequeue(struct checkpoint_record *record)
{
    if (!record || !is_queued(record))
        return record;
    struct checkpoint_record *previous = record->previous_queued, *next = record->next_queued;
    *(previous ? &previous->next_queued : &record->queue->first) = next;
    *(next ? &next->previous_queued : &record->queue->last) = previous;
    record->previous_queued = record->next_queued = nullptr;
    return record;
}

static struct epoch *get_epoch(void)
{
    return &shared->epochs[shared->commit_count & 1];
}

/* ---- Descriptors */

static bool is_tracked(int fd)
{
    return local.is_active && fd > STDERR_FILENO && fd < MAX_TRACKED_FDS;
}

struct checkpoint_record *fd_get_owner(int fd)
{
    return is_tracked(fd) ? local.fds[fd].owner : nullptr;
}

static void replace_owner(int fd, struct checkpoint_record *owner)
{
    if (local.fds[fd].owner)
        local.fds[fd].owner->owned_fd_count--;
    if (owner)
        owner->owned_fd_count++;
    local.fds[fd].owner = owner;
}

void fd_set_owner(int fd, struct checkpoint_record *owner)
{
    if (!is_tracked(fd))
        return;
    replace_owner(fd, owner);
    local.fd_end = MAX(local.fd_end, fd + 1);
    shared->fd_flags[fd] |= FD_CHECKPOINTED;
}

void fds_replace_owner(const struct checkpoint_record *old_owner, struct checkpoint_record *new_owner)
{
    for (int fd = 0; fd < local.fd_end && old_owner->owned_fd_count > 0; fd++)
        if (local.fds[fd].owner == old_owner)
            replace_owner(fd, new_owner);
}

uint8_t fd_get_flags(int fd)
{
    return is_tracked(fd) ? shared->fd_flags[fd] : 0;
}

void fd_set_flags(int fd, uint8_t flags)
{
    if (is_tracked(fd))
        shared->fd_flags[fd] = flags;
}

int transaction_accept(int listening_fd, int flags)
{
    if (local.is_active)
        shared->is_accepting = true;
    int fd = accept4(listening_fd, nullptr, nullptr, flags);
    fd_set_flags(fd, FD_CONNECTION);
    if (local.is_active)
        shared->is_accepting = false;
    return fd;
}

bool transaction_was_accepting(void)
{
    return shared->is_accepting;
}

/* The address of a listening socket may be bound again before the commit, so only its number is kept. */
static void release_address(int fd)
{
    int is_listening = 0;
    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &(socklen_t){ sizeof is_listening });
    if (is_listening || fd_get_flags(fd) & FD_LISTENING)
        dup3(init_link->fd_directory_fd, fd, O_CLOEXEC);
}

static int close_now(int fd)
{
    if (is_tracked(fd) && shared->fd_flags[fd])
        shared->fd_flags[fd] = 0;
    return (int)syscall(SYS_close, fd);
}

int __wrap_close(int fd);
int __wrap_close(int fd)
{
    if (!fd_get_owner(fd))
        return close_now(fd);
    struct fd_state *state = &local.fds[fd];
    if (state->is_closed)
        return 0;
    checkpoint_mark_changed(state->owner);
    /* The owner may be freed before the commit. */
    replace_owner(fd, &checkpoint_root);
    release_address(fd);
    state->is_closed = true;
    state->next_closed_fd = local.first_closed_fd;
    local.first_closed_fd = fd;
    return 0;
}

static void close_deferred_fds(void)
{
    for (int fd; (fd = local.first_closed_fd);) {
        local.first_closed_fd = local.fds[fd].next_closed_fd;
        replace_owner(fd, nullptr);
        local.fds[fd] = (struct fd_state){};
        close_now(fd);
    }
}

/* ---- The journal */

static struct journal_entry *get_entry(size_t offset)
{
    return (struct journal_entry *)(void *)(shared->journal + offset);
}

static size_t get_entry_size(const struct journal_entry *entry)
{
    return roundup(sizeof *entry + (entry->type == ENTRY_OUTPUT ? 0 : entry->message.msg_len),
                   alignof(struct journal_entry));
}

#define FOR_EACH_ENTRY(entry, count)                              \
    for (size_t offset_ = 0, index_ = 0; index_ < (count);        \
         offset_ += get_entry_size(get_entry(offset_)), index_++) \
        for (struct journal_entry * (entry) = get_entry(offset_); (entry); (entry) = nullptr)

static struct passed_fds get_entry_fds(const struct journal_entry *entry)
{
    struct passed_fds passed = { .is_truncated = entry->message.msg_hdr.msg_flags & MSG_CTRUNC };
    const struct cmsghdr *header = (const struct cmsghdr *)(const void *)entry->control;
    if (entry->message.msg_len > 0 && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        passed.count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(passed.fds, entry->control + CMSG_LEN(0), passed.count * sizeof(int));
    }
    return passed;
}

/* Returns nullptr if `fd` has no owner, or the journal is full. */
static struct journal_entry *open_entry(int fd, enum entry_type type, size_t capacity)
{
    if (!fd_get_owner(fd) ||
        local.journal_size + 2 * sizeof(struct journal_entry) + capacity > JOURNAL_CAPACITY)
        return nullptr;
    struct journal_entry *entry = get_entry(local.journal_size);
    *entry = (struct journal_entry){ .fd = fd, .type = type };
    get_epoch()->entry_count++;
    return entry;
}

/* `result` is that of sendmmsg or recvmmsg. Returns the number of bytes, or a negative errno. */
static ssize_t close_entry(const struct journal_entry *entry, int result)
{
    if (result < 0 || entry->message.msg_len == 0)
        get_epoch()->entry_count--;
    else
        local.journal_size += get_entry_size(entry);
    return result < 0 ? -errno : (ssize_t)entry->message.msg_len;
}

static void apply_entry_to_fds(const struct journal_entry *entry)
{
    struct passed_fds passed = get_entry_fds(entry);
    for (size_t i = 0; i < passed.count; i++)
        if (entry->type == ENTRY_INPUT)
            fd_set_owner(passed.fds[i], &journal_owner);
        else
            fd_set_flags(passed.fds[i], fd_get_flags(passed.fds[i]) | FD_SENT);
}

ssize_t journal_send(int socket, const void *bytes, size_t size, const int *fds, size_t fd_count)
{
    struct journal_entry *entry = fd_count <= FDPASS_MAX ? open_entry(socket, ENTRY_OUTPUT, 0) : nullptr;
    if (!entry)
        return fdpass_send(socket, bytes, size, fds, fd_count);
    entry->message.msg_hdr =
        (struct msghdr){ .msg_iov = &(struct iovec){ (void *)bytes, size }, .msg_iovlen = 1 };
    fdpass_attach_fds(&entry->message.msg_hdr, entry->control, fds, fd_count);
    ssize_t result = close_entry(entry, sendmmsg(socket, &entry->message, 1, MSG_DONTWAIT | MSG_NOSIGNAL));
    apply_entry_to_fds(entry);
    /* The numbers may be reused before the commit, so a recovery must not flag them again. */
    atomic_signal_fence(memory_order_seq_cst);
    memset(entry->control, 0, sizeof(struct cmsghdr));
    return result;
}

static struct journal_entry *find_pending_input(int socket)
{
    FOR_EACH_ENTRY(entry, local.recovered_entry_count)
    if (entry->fd == socket && entry->is_pending)
        return entry;
    return nullptr;
}

ssize_t journal_receive(int socket, void *bytes, size_t size, struct passed_fds *passed)
{
    struct journal_entry *entry = find_pending_input(socket);
    if (entry) {
        entry->is_pending = false;
    } else if ((entry = open_entry(socket, ENTRY_INPUT, size))) {
        entry->message.msg_hdr = (struct msghdr){ .msg_iov = &(struct iovec){ entry->bytes, size },
                                                  .msg_iovlen = 1,
                                                  .msg_control = entry->control,
                                                  .msg_controllen = sizeof entry->control };
        int result = recvmmsg(socket, &entry->message, 1, MSG_DONTWAIT | MSG_CMSG_CLOEXEC, nullptr);
        ssize_t received_size = close_entry(entry, result);
        if (received_size <= 0) {
            *passed = (struct passed_fds){};
            return received_size;
        }
        apply_entry_to_fds(entry);
    } else {
        return fdpass_receive(socket, bytes, size, passed);
    }
    *passed = get_entry_fds(entry);
    memcpy(bytes, entry->bytes, entry->message.msg_len);
    return entry->message.msg_len;
}

void *journal_reserve(int fd, size_t size)
{
    struct journal_entry *entry = open_entry(fd, ENTRY_RESERVED, size);
    if (!entry)
        return nullptr;
    memset(entry->bytes, 0, size);
    entry->message.msg_len = (unsigned)size;
    close_entry(entry, 0);
    return entry->bytes;
}

void journal_begin_recovery(bool should_replay)
{
    local.recovered_entry_count = get_epoch()->entry_count;
    FOR_EACH_ENTRY(entry, local.recovered_entry_count)
    {
        entry->is_pending = should_replay && entry->type == ENTRY_INPUT && entry->message.msg_len > 0;
        apply_entry_to_fds(entry);
        if (entry->type == ENTRY_OUTPUT)
            memset(entry->control, 0, sizeof(struct cmsghdr));
        local.journal_size += get_entry_size(entry);
    }
}

size_t journal_get_sent_size(int socket)
{
    size_t size = 0;
    FOR_EACH_ENTRY(entry, local.recovered_entry_count)
    size += entry->fd == socket && entry->type == ENTRY_OUTPUT ? entry->message.msg_len : 0;
    return size;
}

bool journal_has_input(int socket)
{
    return find_pending_input(socket) != nullptr;
}

const void *journal_find_reserved(int fd)
{
    const void *found = nullptr;
    FOR_EACH_ENTRY(entry, local.recovered_entry_count)
    if (entry->fd == fd && entry->type == ENTRY_RESERVED && entry->message.msg_len > 0)
        found = entry->bytes;
    return found;
}

static void release_journal_fds(size_t entry_count)
{
    FOR_EACH_ENTRY(entry, entry_count)
    {
        struct passed_fds passed = get_entry_fds(entry);
        for (size_t i = 0; i < passed.count; i++)
            if (fd_get_owner(passed.fds[i]) == &journal_owner)
                replace_owner(passed.fds[i], nullptr);
    }
}

/* ---- Processes */

struct commit_gate transaction_add_spawn(void)
{
    if (!local.is_active || get_epoch()->spawn_count >= MAX_SPAWNS)
        return (struct commit_gate){};
    pid_t *pid_record = &shared->spawned_pids[get_epoch()->spawn_count];
    *pid_record = 0;
    get_epoch()->spawn_count++;
    return (struct commit_gate){ &shared->commit_count, shared->commit_count, pid_record };
}

void transaction_detach(void)
{
    local = (typeof(local)){};
}

SHARED_MEMORY_SAFE bool transaction_wait_for_commit(const struct commit_gate *gate)
{
    static const struct timespec timeout = { .tv_nsec = GATE_POLL_INTERVAL_NS };
    while (gate->commit_count && *gate->commit_count == gate->initial_count) {
        if (RAW_SYSCALL(getppid) != init_link->init_pid)
            return false;
        RAW_SYSCALL(futex, (long)gate->commit_count, FUTEX_WAIT, gate->initial_count, (long)&timeout);
    }
    return true;
}

bool transaction_has_spawned(void)
{
    return get_epoch()->spawn_count > 0;
}

void transaction_kill_spawned(void)
{
    for (size_t i = 0; i < get_epoch()->spawn_count; i++)
        if (shared->spawned_pids[i] > 0)
            kill(shared->spawned_pids[i], SIGKILL);
    get_epoch()->spawn_count = 0;
}

/* ---- Commits */

int transaction_create(struct error *err)
{
    /* Only the pages that are used take memory. */
    int flags = MAP_ANONYMOUS | MAP_NORESERVE;
    shared = mmap(nullptr, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | flags, -1, 0);
    size_t fds_size = MAX_TRACKED_FDS * sizeof *local.fds;
    local.fds = mmap(nullptr, fds_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | flags, -1, 0);
    if (shared == MAP_FAILED || local.fds == MAP_FAILED)
        return error_sys(err, "map the journal");
    madvise(local.fds, fds_size, MADV_NOHUGEPAGE);
    return 0;
}

void transaction_begin(void)
{
    local.is_active = true;
}

void transaction_end(void)
{
    transaction_commit((struct commit){});
    local.is_active = false;
}

bool transaction_is_active(void)
{
    return local.is_active;
}

struct commit transaction_get_commit(void)
{
    return get_epoch()->commit;
}

void transaction_commit(struct commit commit)
{
    const struct epoch *previous = get_epoch();
    struct epoch *next = &shared->epochs[(shared->commit_count + 1) & 1];
    next->commit = commit;
    next->spawn_count = next->entry_count = 0;
    shared->commit_count++;
    if (previous->spawn_count > 0)
        syscall(SYS_futex, &shared->commit_count, FUTEX_WAKE, INT_MAX);
    release_journal_fds(previous->entry_count);
    close_deferred_fds();
    local.journal_size = local.recovered_entry_count = 0;
}
