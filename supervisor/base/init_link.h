/* The link between the init process and the primary: a shared mapping, and a socket for calls.
 *
 * The two share one descriptor table (CLONE_FILES), so a descriptor number is valid in both. The init process
 * is the parent of every process that the primary spawns. Both always run the same program, so none of this
 * is a stored format. In a program without an init process, each function acts in the calling process. */
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "common/error.h"

/* A child's change of state, or with `pid` 0 a signal to the init process. */
struct init_notification {
    pid_t pid;
    int value; /* the wait status, or the signal number */
};

constexpr size_t INIT_NOTIFICATION_CAPACITY = 2048;

/* Two passes of spawns can wait for the CPU at once. */
constexpr int SPAWN_SOCKET_COUNT = 32;

struct init_link {
    pid_t init_pid;
    int call_fds[2];     /* the ends of the primary and of the init process */
    int signal_fd;       /* of the init process */
    int fd_directory_fd; /* its /proc/self/fd, so that a recovery needs no free descriptor to list it */

    /* See spawn_fds.h. */
    struct spawn_socket {
        int fd;                  /* 0 if there is none */
        _Atomic pid_t child_pid; /* has yet to receive from `fd`; 0 if it is free, -1 during the spawn */
    } spawn_sockets[SPAWN_SOCKET_COUNT];

    /* A ring buffer. An entry is released once the checkpoint includes its effects. */
    struct init_notification notifications[INIT_NOTIFICATION_CAPACITY];
    _Atomic uint64_t written_count, released_count;

    /* Written by the primary */
    _Atomic int64_t heartbeat_us; /* CLOCK_MONOTONIC, in its last loop iteration */
    _Atomic bool is_exiting;      /* its exit is not a crash */
    _Atomic int upgrade_fd;       /* the snapshot for upgrade_program, or 0 */
    char upgrade_program[PATH_MAX];
    int control_fd, log_fd; /* for the init process to report on while no primary runs; 0 if unset */
    pid_t helper_pids[256]; /* of the running instances of struct child_process; 0 is a free entry */

    /* Written by the init process, for the next primary */
    pid_t crashed_pid; /* 0 for the first primary */
    int crash_status;  /* as from waitpid */
    bool was_frozen;
    int upgrade_error; /* the errno of a failed exec */
    int fault_count;   /* consecutive primaries that failed soon after their start */
};

/* nullptr without an init process. */
extern struct init_link *init_link;

/* Called by the init process, before it starts a primary. */
[[nodiscard]] int init_link_create(struct error *err);
bool init_link_owns_fd(int fd);
/* Returns the pid of the workers' parent. */
pid_t init_get_pid(void);

/* Makes the init process run `function`, and returns its result, with its errno. The function must not
 * allocate memory or keep state. `argument` is copied in both directions. This serves the system calls that
 * only the workers' ancestor, or only the main process of a service, may make. */
constexpr size_t INIT_CALL_SIZE_LIMIT = 8192;
long init_call(long (*function)(void *argument), void *argument, size_t size);
/* Called by the init process when call_fds[1] is readable. */
void init_serve_call(void);
