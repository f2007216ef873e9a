#include "supervisor/base/procfs_fd.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

constexpr size_t MAX_PROCESSES = 4096;

struct link_target {
    char text[32];
};

static struct link_target read_link_target(int directory_fd, const char *path)
{
    struct link_target target;
    ssize_t size = readlinkat(directory_fd, path, target.text, sizeof target.text - 1);
    target.text[MAX(size, 0)] = '\0';
    return target;
}

static ino_t read_socket_inode(int directory_fd, const char *path)
{
    static const char prefix[] = "socket:[";
    struct link_target target = read_link_target(directory_fd, path);
    if (strncmp(target.text, prefix, sizeof prefix - 1) != 0)
        return 0;
    return strtoull(target.text + sizeof prefix - 1, nullptr, 10);
}

bool procfs_is_access_denied(pid_t pid)
{
    char byte;
    return readlink(procfs_format_path(pid, "exe").text, &byte, 1) < 0 && errno == EACCES;
}

ino_t procfs_get_socket_inode(pid_t pid, int fd)
{
    return read_socket_inode(AT_FDCWD, procfs_format_path(pid, "fd/%d", fd).text);
}

static bool protocol_name_contains(pid_t pid, int fd, const char *substring)
{
    char protocol[32] = "";
    return getxattr(procfs_format_path(pid, "fd/%d", fd).text, "system.sockprotoname", protocol,
                    sizeof protocol - 1) > 0 &&
           strstr(protocol, substring);
}

bool procfs_is_tcp_socket(pid_t pid, int fd)
{
    /* TCP, TCPv6, or MPTCP, which Go requests. */
    return protocol_name_contains(pid, fd, "TCP");
}

bool procfs_is_unix_stream_socket(pid_t pid, int fd)
{
    return protocol_name_contains(pid, fd, "UNIX-STREAM");
}

int procfs_get_umask(pid_t pid)
{
    /* The octal digits are read as a decimal number. */
    int digits = (int)procfs_read_number(pid, "status", "\nUmask:");
    return digits < 0 ? -1 : digits / 100 * 0100 + digits / 10 % 10 * 010 + digits % 10;
}

bool procfs_is_in_own_network_namespace(pid_t pid)
{
    struct stat other, own;
    return stat(procfs_format_path(pid, "ns/net").text, &other) < 0 || stat("/proc/self/ns/net", &own) < 0 ||
           other.st_ino == own.st_ino;
}

static FILE *open_fdinfo(pid_t pid, int fd)
{
    return fopen(procfs_format_path(pid, "fdinfo/%d", fd).text, "re");
}

int procfs_get_fd_flags(pid_t pid, int fd)
{
    FILE *fdinfo = open_fdinfo(pid, fd);
    if (!fdinfo)
        return -1;
    unsigned flags;
    bool is_parsed = fscanf(fdinfo, "pos: %*d flags: %o", &flags) == 1;
    fclose(fdinfo);
    return is_parsed ? (int)flags : -1;
}

void procfs_visit_epoll_entries(pid_t pid, int fd, ino_t inode,
                                void (*visit)(void *context, int epoll_fd, struct epoll_event event),
                                void *context)
{
    DIR *directory = opendir(procfs_format_path(pid, "fd").text);
    for (const char *name; (name = procfs_read_directory(&directory));) {
        int epoll_fd = (int)strtol(name, nullptr, 10);
        bool is_epoll = strcmp(read_link_target(dirfd(directory), name).text, "anon_inode:[eventpoll]") == 0;
        FILE *fdinfo = is_epoll ? open_fdinfo(pid, epoll_fd) : nullptr;
        if (!fdinfo)
            continue;
        for (char line[160]; fgets(line, sizeof line, fdinfo);) {
            int entry_fd;
            unsigned events;
            unsigned long data, entry_inode;
            int match_count = sscanf(line, "tfd: %d events: %x data: %lx pos:%*d ino:%lx", &entry_fd, &events,
                                     &data, &entry_inode);
            if (match_count == 4 && entry_fd == fd && entry_inode == inode)
                visit(context, epoll_fd, (struct epoll_event){ events, { .u64 = data } });
        }
        fclose(fdinfo);
    }
}

static void add_process(void *context, pid_t pid)
{
    struct socket_iterator *iterator = context;
    if (pid == iterator->server_pid)
        iterator->server_pid = 0;
    if (iterator->pids.length < MAX_PROCESSES * sizeof pid)
        buffer_append(&iterator->pids, &pid, sizeof pid);
}

static pid_t get_pid(const struct socket_iterator *iterator, size_t index)
{
    return ((const pid_t *)(const void *)iterator->pids.data)[index];
}

static bool has_unopened_process(const struct socket_iterator *iterator)
{
    return iterator->opened_count * sizeof(pid_t) < iterator->pids.length;
}

static bool open_next_process(struct socket_iterator *iterator)
{
    /* A server whose wrapper has exited is no longer a descendant of the leader. */
    if (!has_unopened_process(iterator) && iterator->server_pid > 0)
        add_process(iterator, iterator->server_pid);
    if (!has_unopened_process(iterator))
        return false;
    pid_t pid = get_pid(iterator, iterator->opened_count++);
    iterator->descriptors = opendir(procfs_format_path(pid, "fd").text);
    iterator->threads = opendir(procfs_format_path(pid, "task").text);
    return true;
}

void socket_iterator_init(struct socket_iterator *iterator, pid_t leader_pid, pid_t server_pid)
{
    *iterator = (struct socket_iterator){ .server_pid = server_pid };
    if (leader_pid > 0)
        add_process(iterator, leader_pid);
}

bool socket_iterator_next(struct socket_iterator *iterator, ino_t *inode)
{
    const char *name = procfs_read_directory(&iterator->descriptors);
    *inode = name ? read_socket_inode(dirfd(iterator->descriptors), name) : 0;
    if (name)
        return true;
    name = procfs_read_directory(&iterator->threads);
    if (name)
        procfs_visit_thread_children(get_pid(iterator, iterator->opened_count - 1), strtol(name, nullptr, 10),
                                     add_process, iterator);
    return name || open_next_process(iterator);
}

void socket_iterator_deinit(struct socket_iterator *iterator)
{
    procfs_close_directory(&iterator->descriptors);
    procfs_close_directory(&iterator->threads);
    buffer_free(&iterator->pids);
    *iterator = (struct socket_iterator){};
}
