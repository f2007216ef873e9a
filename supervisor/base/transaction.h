/* Makes each loop iteration of the primary a transaction, so that after a crash the next primary can resume
 * from the last commit. Until the commit:
 *
 *   - a descriptor that the checkpoint names stays open (droverd is linked with --wrap=close);
 *   - a spawned process waits before its exec, and is killed after a crash;
 *   - the bytes that channels send and receive are in a journal. The kernel itself writes the journal, in
 *     sendmmsg and recvmmsg, so no instant lies between a transfer and its record.
 *
 * Client connections change too often for the checkpoint. Flags on their descriptors track them instead.
 * All this state is in memory that is shared with the init process. */
#pragma once

#include "common/error.h"
#include "common/fdpass.h"

/* One independently written part of the checkpoint; see checkpoint.h. A zeroed record is unwritten. */
struct checkpoint_record {
    struct checkpoint_record *parent;
    int64_t id;
    uint64_t fingerprint;
    bool is_changed; /* this record, or one below it */
    int owned_fd_count;
    /* Optional: the record is in `queue` while it may differ from its last write. */
    struct checkpoint_queue *queue;
    struct checkpoint_record *next_queued, *previous_queued;
};

/* Lets a commit visit only some of a parent's many children, oldest entry first. A zeroed queue is empty. */
struct checkpoint_queue {
    struct checkpoint_record *first, *last;
};

/* Stands for the snapshot itself. Every record is below it. */
extern struct checkpoint_record checkpoint_root;

void checkpoint_mark_changed(struct checkpoint_record *record);
/* Adds `record` to `queue`, unless it is there. From now on, checkpoint_mark_changed does the same. */
void checkpoint_enqueue(struct checkpoint_queue *queue, struct checkpoint_record *record);
/* Removes `record`, which may be nullptr, from its queue if it is in it. Returns `record`. */
struct checkpoint_record *checkpoint_dequeue(struct checkpoint_record *record);

enum fd_flag : uint8_t {
    FD_CHECKPOINTED = 1 << 0, /* a record names it */
    FD_CONNECTION = 1 << 1,   /* a client's connection that waits for a worker */
    FD_MIGRATED = 1 << 2,
    FD_SENT = 1 << 3,      /* it was passed on a channel */
    FD_LISTENING = 1 << 4, /* a listener's socket */
    FD_SESSION = 1 << 5,   /* a connection to the control socket */
};

/* What a commit publishes. */
struct commit {
    int log_fd; /* the checkpoint, or 0 if there is none */
    size_t log_size;
    uint64_t notification_count;
    bool is_published; /* false before the first commit */
};

/* ---- For the init process */

[[nodiscard]] int transaction_create(struct error *err);
/* Kills the processes that were spawned after the last commit. */
void transaction_kill_spawned(void);

/* ---- Commits. Outside transaction_begin and transaction_end, every effect is immediate. */

void transaction_begin(void);
void transaction_end(void);
bool transaction_is_active(void);
struct commit transaction_get_commit(void);
/* Publishes `commit` atomically, then releases the deferred effects. */
void transaction_commit(struct commit commit);

/* ---- Processes */

/* Holds a spawned child until the next commit. */
struct commit_gate {
    _Atomic uint32_t *commit_count; /* nullptr outside a transaction */
    uint32_t initial_count;
    pid_t *pid_record; /* for CLONE_PARENT_SETTID */
};

/* Called before each spawn. */
struct commit_gate transaction_add_spawn(void);
/* Called first in a child that has a copy of the memory, so that its own calls take effect at once. */
void transaction_detach(void);
/* Called by the child before its exec. SHARED_MEMORY_SAFE. Returns false if the init process has died. */
bool transaction_wait_for_commit(const struct commit_gate *gate);
bool transaction_has_spawned(void);

/* ---- Descriptors. Closing one clears its owner and flags. */

struct checkpoint_record *fd_get_owner(int fd);
/* From now on, closing `fd` is deferred, and marks `owner` as changed. */
void fd_set_owner(int fd, struct checkpoint_record *owner);
void fds_replace_owner(const struct checkpoint_record *old_owner, struct checkpoint_record *new_owner);
uint8_t fd_get_flags(int fd);
void fd_set_flags(int fd, uint8_t flags);
/* Like accept4, and sets FD_CONNECTION. */
int transaction_accept(int listening_fd, int flags);
/* Whether the last primary crashed in transaction_accept, so that a connection may lack its flag. */
bool transaction_was_accepting(void);

/* ---- The journal. It records only descriptors that have an owner. */

/* Like fdpass_send and fdpass_receive. Sending sets FD_SENT. Receiving first replays the input that the last
 * primary received after its last commit. */
ssize_t journal_send(int socket, const void *bytes, size_t size, const int *fds, size_t fd_count);
ssize_t journal_receive(int socket, void *bytes, size_t size, struct passed_fds *passed);
/* Returns `size` zeroed bytes for a system call on `fd` to write its result to, or nullptr. */
void *journal_reserve(int fd, size_t size);

/* Called first in a recovery. Without `should_replay`, the input in the journal is discarded. */
void journal_begin_recovery(bool should_replay);
/* These describe what the last primary did after its last commit. */
size_t journal_get_sent_size(int socket);
bool journal_has_input(int socket);
/* Returns the last memory from journal_reserve for `fd`, or nullptr. */
const void *journal_find_reserved(int fd);
