/* Inspects another process's descriptors through /proc. A `pid` parameter also accepts a thread id. */
#pragma once

#include <sys/epoll.h>

#include "supervisor/base/procfs.h"

/* Whether this process may not inspect `pid`, as when `pid` is not dumpable. */
bool procfs_is_access_denied(pid_t pid);

/* Returns the inode of the socket `fd`, or 0 if `fd` is not a socket. */
ino_t procfs_get_socket_inode(pid_t pid, int fd);
/* Whether `fd` is a TCP or MPTCP socket, over IPv4 or IPv6. */
bool procfs_is_tcp_socket(pid_t pid, int fd);
bool procfs_is_unix_stream_socket(pid_t pid, int fd);
/* Returns the umask of `pid`, or -1. */
int procfs_get_umask(pid_t pid);
/* Whether `pid` is in this process's network namespace. True if either namespace cannot be read. */
bool procfs_is_in_own_network_namespace(pid_t pid);
/* Returns the open flags of `fd`, including O_CLOEXEC, or -1. */
int procfs_get_fd_flags(pid_t pid, int fd);

/* Calls `visit` for each epoll set of the process that contains the file `inode`, registered as `fd`. */
void procfs_visit_epoll_entries(pid_t pid, int fd, ino_t inode,
                                void (*visit)(void *context, int epoll_fd, struct epoll_event event),
                                void *context);

/* Iterates over the descriptors of a process tree, a few microseconds per step. A zeroed one is finished. */
struct socket_iterator {
    struct buffer pids;  /* of pid_t, in order of discovery */
    size_t opened_count; /* how many of `pids` have been opened */
    pid_t server_pid;    /* 0 once it is in `pids` */
    DIR *descriptors, *threads;
};

/* Covers `leader_pid`, `server_pid` and their descendants. `leader_pid` is 0 if the leader has been reaped.
 */
void socket_iterator_init(struct socket_iterator *iterator, pid_t leader_pid, pid_t server_pid);
/* Returns false at the end. Sets *inode to 0 unless this step found a socket. */
bool socket_iterator_next(struct socket_iterator *iterator, ino_t *inode);
void socket_iterator_deinit(struct socket_iterator *iterator);
