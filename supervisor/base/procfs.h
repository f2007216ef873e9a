/* Reads a process's state, resource usage and relatives from /proc. See procfs_fd.h for its descriptors. */
#pragma once

#include <dirent.h>
#include <sys/types.h>

#include "common/buffer.h"

struct procfs_path {
    char text[96];
};

struct process_usage {
    uint64_t cpu_us, rss_bytes;
};

struct descriptor_usage {
    uint64_t open_count, limit;
};

/* Returns /proc/PID/ followed by the formatted name. */
PRINTF_LIKE(2) struct procfs_path procfs_format_path(pid_t pid, const char *format, ...);
/* Returns the next entry of a directory with numeric names, such as fd or task. At the end, or if *directory
 * is nullptr, closes it, sets it to nullptr and returns nullptr. */
const char *procfs_read_directory(DIR **directory);
void procfs_close_directory(DIR **directory);

/* Reads the start of /proc/PID/NAME as a string. Sets `text` to "" and returns false if that fails. */
bool procfs_read_file(pid_t pid, const char *name, char *text, size_t size);
/* Returns the number after `label` in the first page of /proc/PID/NAME, or -1. Start `label` with a line
 * feed, which cannot occur unescaped in a process name. */
int64_t procfs_read_number(pid_t pid, const char *name, const char *label);
/* Returns the soft limit in the row of /proc/PID/limits named `label`, such as "Max open files": 0 if it is
 * unlimited, or -1 if the process is gone. Unlike prlimit, this works on another user's process. */
int64_t procfs_read_soft_limit(pid_t pid, const char *label);

/* Returns the process that contains `thread_id`, or -1. */
pid_t procfs_get_thread_pid(pid_t thread_id);
/* Whether `pid` or one of its ancestors is `leader` or is in the session of `leader`. */
bool procfs_is_in_session(pid_t pid, pid_t leader);

/* Returns false if the process is gone. */
bool procfs_get_usage(pid_t pid, struct process_usage *usage);
/* The same, summed over the process and all its descendants. */
bool procfs_get_tree_usage(pid_t pid, struct process_usage *usage);
/* Returns false if the process is gone or access is denied. */
bool procfs_get_descriptor_usage(pid_t pid, struct descriptor_usage *usage);
/* Whether the process is exiting, or a thread of it or of a descendant is runnable or waits for the disk. */
bool procfs_is_tree_busy(pid_t pid);

/* Whether a signal has stopped the process. */
bool procfs_is_stopped(pid_t pid);
/* Returns the start time in clock ticks since boot, or 0 if the process is gone or a zombie. With the pid, it
 * identifies a process within one boot. */
uint64_t procfs_get_start_time(pid_t pid);

/* Calls `visit` for each child of one thread. */
void procfs_visit_thread_children(pid_t pid, long thread_id, void (*visit)(void *context, pid_t child),
                                  void *context);
/* The same for each of the process's first 256 threads. */
void procfs_visit_children(pid_t pid, void (*visit)(void *context, pid_t child), void *context);
int procfs_count_children(pid_t pid);
/* Appends a description of the process's scheduler state and wait channel to `text`. */
void procfs_describe_state(pid_t pid, struct buffer *text);
