#include "supervisor/base/stop_targets.h"

#include <fnmatch.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "supervisor/base/procfs.h"
#include "supervisor/base/string_list.h"

/* The programs that abort their work, restart or wait for idle clients on SIGTERM. docs/stopping.md lists
 * them. */
static const struct graceful_signal {
    const char *title_pattern; /* for the result of read_title */
    int signal;
} graceful_signals[] = {
    { "nginx", SIGQUIT },
    { "nginx: master process*", SIGQUIT },
    { "php-fpm: master process*", SIGQUIT },
    { "haproxy", SIGUSR1 },
    { "apache2", SIGWINCH },
    { "httpd", SIGWINCH },
    { "unicorn master*", SIGQUIT },
    { "unicorn_rails master*", SIGQUIT },
    { "resque-[0-9]*: *", SIGQUIT },
    { "starman master*", SIGQUIT },
    { "postgres", SIGINT },
    { "uwsgi", SIGINT },
    { "uwsgi_python*", SIGINT },
    { "uWSGI master", SIGINT },
};

static const char shell_names[] = "sh ash bash dash ksh mksh zsh";

struct process_title {
    char text[256];
};

/* Returns argv[0] of `pid`, without the directory of its first word. */
static struct process_title read_title(pid_t pid)
{
    struct process_title title;
    procfs_read_file(pid, "cmdline", title.text, sizeof title.text);
    const char *slash = memrchr(title.text, '/', strcspn(title.text, " "));
    if (slash)
        memmove(title.text, slash + 1, strlen(slash));
    return title;
}

struct signal_masks {
    uint64_t caught, blocked, ignored;
};

static uint64_t parse_mask(const char *status, const char *label)
{
    const char *line = strstr(status, label);
    return line ? strtoull(line + strlen(label), nullptr, 16) : 0;
}

static struct signal_masks read_signal_masks(pid_t pid)
{
    char status[4096];
    procfs_read_file(pid, "status", status, sizeof status);
    return (struct signal_masks){ parse_mask(status, "\nSigCgt:"), parse_mask(status, "\nSigBlk:"),
                                  parse_mask(status, "\nSigIgn:") };
}

static bool is_signal_in_mask(uint64_t mask, int signal)
{
    return mask >> (signal - 1) & 1;
}

/* A blocked signal is assumed to be read with signalfd. */
static bool has_signal_handler(struct signal_masks masks, int signal)
{
    return is_signal_in_mask(masks.caught | masks.blocked, signal);
}

static int find_graceful_signal(pid_t pid, const struct process_title *title)
{
    /* The handler distinguishes a program from another of the same name, such as BusyBox's httpd. */
    for (size_t i = 0; i < countof(graceful_signals); i++)
        if (fnmatch(graceful_signals[i].title_pattern, title->text, 0) == 0 &&
            has_signal_handler(read_signal_masks(pid), graceful_signals[i].signal))
            return graceful_signals[i].signal;
    return SIGTERM;
}

int stop_signal_select(pid_t pid, int configured_signal)
{
    if (configured_signal > 0)
        return configured_signal;
    struct process_title title = read_title(pid);
    return find_graceful_signal(pid, &title);
}

/* Returns the inode of the pipe that is the stdin of `pid`, or 0. */
static ino_t get_stdin_pipe(pid_t pid)
{
    struct stat status;
    return stat(procfs_format_path(pid, "fd/0").text, &status) == 0 && S_ISFIFO(status.st_mode)
               ? status.st_ino
               : 0;
}

struct wrapper {
    struct stop_targets *targets;
    pid_t pid;
    bool has_trap;
};

static void add_wrapped_process(void *context, pid_t child)
{
    const struct wrapper *wrapper = context;
    struct stop_targets *targets = wrapper->targets;
    /* A later stage of a pipeline, such as tee, must keep reading until the end of its input. */
    ino_t stdin_pipe = get_stdin_pipe(child);
    bool is_pipeline_reader = stdin_pipe && stdin_pipe != get_stdin_pipe(wrapper->pid);
    /* A trap usually forwards the signal to a background command, for which a second signal may mean
     * "abort". A shell starts such a command with SIGQUIT ignored. */
    bool is_forwarded = wrapper->has_trap && is_signal_in_mask(read_signal_masks(child).ignored, SIGQUIT);
    if (!is_pipeline_reader && !is_forwarded && targets->count < MAX_STOP_TARGETS)
        targets->items[targets->count++].pid = child;
}

void stop_targets_find(struct stop_targets *targets, pid_t root_pid, int configured_signal)
{
    *targets = (struct stop_targets){ .items[0].pid = root_pid, .count = 1, .main_pid = root_pid };
    for (size_t i = 0; i < targets->count; i++) {
        pid_t pid = targets->items[i].pid;
        struct process_title title = read_title(pid);
        struct signal_masks masks = read_signal_masks(pid);
        int signal = configured_signal > 0 ? configured_signal : find_graceful_signal(pid, &title);
        targets->items[i].signal = signal;
        bool is_shell = is_word_in_list(title.text, shell_names);
        /* A shell catches SIGINT and blocks signals for its own purposes, so only SIGTERM shows a trap. */
        bool has_handler =
            is_shell ? is_signal_in_mask(masks.caught, signal) && is_signal_in_mask(masks.caught, SIGTERM)
                     : has_signal_handler(masks, signal);
        targets->handler_count += has_handler;
        if (has_handler && i > 0) {
            targets->awaited_count++;
            targets->main_pid = pid;
        }
        if (is_shell || !has_handler)
            procfs_visit_children(pid, add_wrapped_process, &(struct wrapper){ targets, pid, has_handler });
    }
}

void stop_targets_send_signals(const struct stop_targets *targets)
{
    for (size_t i = 0; i < targets->count; i++)
        kill(targets->items[i].pid, targets->items[i].signal);
}
