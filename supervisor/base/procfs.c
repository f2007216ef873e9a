#include "supervisor/base/procfs.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

/* These bound the time that a fork bomb, or a thread per connection, can block the primary's loop. */
constexpr size_t MAX_TREE_SIZE = 1024;
constexpr size_t MAX_THREADS = 256;
constexpr size_t MAX_CHILDREN_FILE_SIZE = 1 << 20;
constexpr int MAX_ANCESTOR_DEPTH = 32;

/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum stat_field {
    STAT_PPID = 4,
    STAT_CUTIME = 16,
    STAT_CSTIME,
    STAT_THREADS = 20,
    STAT_STARTTIME = 22,
    STAT_END
};

struct process_stat {
    char state;
    uint64_t fields[STAT_END];
};

struct procfs_path procfs_format_path(pid_t pid, const char *format, ...)
{
    struct procfs_path path;
    size_t prefix_length = (size_t)snprintf(path.text, sizeof path.text, "/proc/%d/", pid);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text + prefix_length, sizeof path.text - prefix_length, format, arguments);
    va_end(arguments);
    return path;
}

void procfs_close_directory(DIR **directory)
{
    if (*directory)
        closedir(*directory);
    *directory = nullptr;
}

const char *procfs_read_directory(DIR **directory)
{
    for (const struct dirent *entry; *directory && (entry = readdir(*directory));)
        if (entry->d_name[0] != '.')
            return entry->d_name;
    procfs_close_directory(directory);
    return nullptr;
}

bool procfs_read_file(pid_t pid, const char *name, char *text, size_t size)
{
    AUTO_CLOSE int fd = open(procfs_format_path(pid, "%s", name).text, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);
    text[MAX(length, 0)] = '\0';
    return length > 0;
}

int64_t procfs_read_number(pid_t pid, const char *name, const char *label)
{
    char text[4096];
    procfs_read_file(pid, name, text, sizeof text);
    const char *line = strstr(text, label);
    return line ? strtoll(line + strlen(label), nullptr, 10) : -1;
}

int64_t procfs_read_soft_limit(pid_t pid, const char *label)
{
    return procfs_read_number(pid, "limits", label);
}

pid_t procfs_get_thread_pid(pid_t thread_id)
{
    return (pid_t)procfs_read_number(thread_id, "status", "\nTgid:");
}

bool procfs_is_in_session(pid_t pid, pid_t leader)
{
    for (int depth = 0; pid > 1 && depth < MAX_ANCESTOR_DEPTH; depth++) {
        if (pid == leader || getsid(pid) == leader)
            return true;
        pid = (pid_t)procfs_read_number(pid, "status", "\nPPid:");
    }
    return false;
}

static bool read_stat(pid_t pid, const char *name, struct process_stat *stat)
{
    char text[1024];
    procfs_read_file(pid, name, text, sizeof text);
    char *cursor = strrchr(text, ')'); /* The process name before it may contain any character. */
    if (!cursor || strlen(cursor) < 3)
        return false;
    stat->state = cursor[2];
    cursor += 3;
    for (int field = STAT_PPID; field < STAT_END; field++)
        stat->fields[field] = strtoull(cursor, &cursor, 10);
    return true;
}

bool procfs_is_stopped(pid_t pid)
{
    struct process_stat stat;
    return read_stat(pid, "stat", &stat) && stat.state == 'T';
}

/* A zombie main thread may have other threads that still run. */
uint64_t procfs_get_start_time(pid_t pid)
{
    struct process_stat stat;
    return read_stat(pid, "stat", &stat) && (stat.state != 'Z' || stat.fields[STAT_THREADS] > 1)
               ? stat.fields[STAT_STARTTIME]
               : 0;
}

static uint64_t convert_ticks_to_us(uint64_t ticks)
{
    return ticks * 1000000 / (uint64_t)sysconf(_SC_CLK_TCK);
}

bool procfs_get_usage(pid_t pid, struct process_usage *usage)
{
    char text[128];
    clockid_t clock;
    struct timespec cpu_time;
    /* The CPU clock is exact, whereas the stat file counts in ticks of 10 ms. */
    if (pid <= 0 || clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &cpu_time) < 0 ||
        !procfs_read_file(pid, "statm", text, sizeof text))
        return false;
    usage->cpu_us = (uint64_t)cpu_time.tv_sec * 1000000 + (uint64_t)cpu_time.tv_nsec / 1000;
    usage->rss_bytes = strtoull(text + strcspn(text, " "), nullptr, 10) * (uint64_t)getpagesize();
    return true;
}

void procfs_visit_thread_children(pid_t pid, long thread_id, void (*visit)(void *context, pid_t child),
                                  void *context)
{
    AUTO_BUFFER struct buffer text = {};
    if (buffer_read_file(&text, procfs_format_path(pid, "task/%ld/children", thread_id).text,
                         MAX_CHILDREN_FILE_SIZE, &(struct error){}) < 0)
        return;
    char *cursor = text.data;
    for (long child; cursor && (child = strtol(cursor, &cursor, 10)) > 0;)
        visit(context, (pid_t)child);
}

/* Fills `thread_ids`, oldest first, and returns their count. */
static size_t list_threads(pid_t pid, pid_t thread_ids[MAX_THREADS])
{
    DIR *directory = opendir(procfs_format_path(pid, "task").text);
    size_t count = 0;
    for (const char *name; count < MAX_THREADS && (name = procfs_read_directory(&directory));)
        thread_ids[count++] = (pid_t)strtol(name, nullptr, 10);
    procfs_close_directory(&directory);
    return count;
}

void procfs_visit_children(pid_t pid, void (*visit)(void *context, pid_t child), void *context)
{
    pid_t thread_ids[MAX_THREADS];
    for (size_t i = 0, count = list_threads(pid, thread_ids); i < count; i++)
        procfs_visit_thread_children(pid, thread_ids[i], visit, context);
}

static void count_child(void *count, pid_t)
{
    ++*(int *)count;
}

int procfs_count_children(pid_t pid)
{
    int count = 0;
    procfs_visit_children(pid, count_child, &count);
    return count;
}

struct process_tree {
    pid_t pids[MAX_TREE_SIZE];
    size_t count;
};

static void add_to_tree(void *context, pid_t pid)
{
    struct process_tree *tree = context;
    if (tree->count < MAX_TREE_SIZE)
        tree->pids[tree->count++] = pid;
}

bool procfs_get_tree_usage(pid_t pid, struct process_usage *usage)
{
    struct process_tree tree;
    struct process_usage total = {}, own_usage;
    struct process_stat stat;
    tree.count = 0;
    add_to_tree(&tree, pid);
    for (size_t i = 0; i < tree.count; i++) {
        if (!procfs_get_usage(tree.pids[i], &own_usage) || !read_stat(tree.pids[i], "stat", &stat)) {
            if (i == 0)
                return false;
            continue;
        }
        /* cutime and cstime cover the children that the process has reaped. */
        total.cpu_us +=
            own_usage.cpu_us + convert_ticks_to_us(stat.fields[STAT_CUTIME] + stat.fields[STAT_CSTIME]);
        total.rss_bytes += own_usage.rss_bytes;
        if (stat.fields[STAT_THREADS] == 1)
            procfs_visit_thread_children(tree.pids[i], tree.pids[i], add_to_tree, &tree);
        else
            procfs_visit_children(tree.pids[i], add_to_tree, &tree);
    }
    *usage = total;
    return true;
}

static bool has_thread_in_state(pid_t pid, const char *states)
{
    pid_t thread_ids[MAX_THREADS];
    char name[32];
    struct process_stat stat;
    for (size_t i = 0, count = list_threads(pid, thread_ids); i < count; i++) {
        snprintf(name, sizeof name, "task/%d/stat", thread_ids[i]);
        if (read_stat(pid, name, &stat) && strchr(states, stat.state))
            return true;
    }
    return false;
}

bool procfs_is_tree_busy(pid_t pid)
{
    struct process_tree tree = { { pid }, 1 };
    for (size_t i = 0; i < tree.count; i++) {
        if (has_thread_in_state(tree.pids[i], i == 0 ? "RDZ" : "RD"))
            return true;
        procfs_visit_children(tree.pids[i], add_to_tree, &tree);
    }
    return false;
}

bool procfs_get_descriptor_usage(pid_t pid, struct descriptor_usage *usage)
{
    int64_t limit = procfs_read_soft_limit(pid, "Max open files");
    struct procfs_path path = procfs_format_path(pid, "fd");
    struct stat status;
    if (limit < 0 || stat(path.text, &status) < 0)
        return false;
    *usage = (struct descriptor_usage){ (uint64_t)status.st_size, (uint64_t)limit };
    if (usage->open_count > 0) /* Linux 6.2 and later report the count as the directory's size. */
        return true;

    DIR *directory = opendir(path.text);
    if (!directory)
        return false;
    while (procfs_read_directory(&directory))
        usage->open_count++;
    return true;
}

static const char *get_state_description(char state)
{
    switch (state) {
    case 'R':
        return "running on a CPU, or waiting for one";
    case 'S':
        return "asleep";
    case 'D':
        return "in an uninterruptible wait, usually for a disk or a network file system";
    case 'T':
        return "stopped by a signal";
    case 't':
        return "stopped by a debugger";
    default:
        return "exiting";
    }
}

void procfs_describe_state(pid_t pid, struct buffer *text)
{
    struct process_stat stat;
    char wait_channel[128];
    if (!read_stat(pid, "stat", &stat)) {
        buffer_printf(text, "process %d is gone", pid);
        return;
    }
    buffer_printf(text, "process %d is %s", pid, get_state_description(stat.state));
    if (strchr("SD", stat.state) && procfs_read_file(pid, "wchan", wait_channel, sizeof wait_channel) &&
        wait_channel[0] != '0')
        buffer_printf(text, ", in the kernel's %s", wait_channel);
}
