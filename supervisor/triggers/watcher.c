#include "supervisor/triggers/watcher.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "supervisor/base/instance_paths.h"
#include "supervisor/base/log_paths.h"
#include "supervisor/base/procfs.h"
#include "supervisor/base/string_list.h"
#include "supervisor/config/app_definition.h"
#include "supervisor/triggers/job_history.h"
#include "supervisor/triggers/watch_rules.h"

constexpr size_t MAX_DIRECTORIES = 50000;
constexpr int ENTRIES_PER_ITERATION = 256;
constexpr int MAX_FINAL_READS = 256;

/* Not IN_MODIFY: a file is complete only once it is closed, and logs are modified constantly. */
constexpr uint32_t WATCHED_EVENTS =
    IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE | IN_ONLYDIR | IN_EXCL_UNLINK;

struct directory {
    struct directory *next; /* in the scan queue */
    int watch_descriptor;
    bool is_new; /* it appeared after the watch began, so each of its entries is a change */
    char path[];
};

static struct {
    struct instance_paths paths;
    struct app_definition definition;
    json_t *output_files;
    struct channel channel;
    char *unsent_change;
    ev_io inotify;

    struct directory *
        *directories; /* by ascending watch descriptor, the order in which the kernel assigns them */
    size_t directory_count;
    bool has_warned;

    /* The tree is scanned incrementally, so that the inotify queue is drained meanwhile. */
    ev_timer scan_timer;
    struct directory *scan_queue, *scanned_directory;
    DIR *scan_stream;
} watcher;

size_t watcher_parse_messages(struct channel *channel, const char *bytes, size_t size,
                              void (*on_message)(struct channel *channel, const json_t *message))
{
    const char *line = bytes;
    for (const char *end; (end = memchr(line, '\n', (size_t)(bytes + size - line))); line = end + 1) {
        AUTO_JSON json_t *message = json_loadb(line, (size_t)(end - line), 0, nullptr);
        on_message(channel, message);
    }
    return (size_t)(line - bytes);
}

/* Takes ownership of `value`. */
static void send_message(const char *key, json_t *value)
{
    AUTO_JSON json_t *message = json_pack("{so}", key, value);
    channel_send_json(&watcher.channel, message, nullptr, 0);
}

/* The primary needs only the latest change, so changes are coalesced while it is not reading. */
static void send_change(struct channel *channel)
{
    if (!watcher.unsent_change || channel->output)
        return;
    send_message("changed", json_from_text(watcher.unsent_change));
    free(watcher.unsent_change);
    watcher.unsent_change = nullptr;
}

static void record_change(const char *path)
{
    free(watcher.unsent_change);
    watcher.unsent_change = strdup(path);
}

static bool is_same_file(const char *path_a, const char *path_b)
{
    struct stat a, b;
    return stat(path_a, &a) == 0 && stat(path_b, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static bool is_variant_of(const char *configured_path, const char *directory, const char *name)
{
    if (!log_path_is_variant(configured_path, name))
        return false;
    AUTO_FREE char *configured_directory =
        strndup(configured_path, (size_t)(basename(configured_path) - configured_path));
    return configured_directory && is_same_file(configured_directory, directory);
}

/* A reload writes logs and state, so treating them as changes would trigger the next reload. */
static bool is_output_file(const char *directory, const char *name, const char *path)
{
    for (size_t i = 0; i < json_array_size(watcher.output_files); i++)
        if (is_variant_of(json_string_value(json_array_get(watcher.output_files, i)), directory, name))
            return true;
    return is_same_file(directory, watcher.paths.log_directory) ||
           is_same_file(path, procfs_format_path(getppid(), "fd/%d", STDOUT_FILENO).text) ||
           is_same_file(path, procfs_format_path(getppid(), "fd/%d", STDERR_FILENO).text) ||
           (log_path_is_variant(JOBS_FILE_NAME, name) &&
            is_same_file(directory, watcher.paths.state_directory));
}

static struct directory *directory_new(const char *path, size_t length, bool is_new)
{
    struct directory *directory = calloc(1, sizeof *directory + length + 1);
    if (directory) {
        directory->is_new = is_new;
        memcpy(directory->path, path, length);
    }
    return directory;
}

static int compare_watch_descriptor(const void *key, const void *item)
{
    return *(const int *)key - (*(struct directory *const *)item)->watch_descriptor;
}

static struct directory **find_directory(int watch_descriptor)
{
    if (watcher.directory_count == 0)
        return nullptr;
    return bsearch(&watch_descriptor, watcher.directories, watcher.directory_count,
                   sizeof *watcher.directories, compare_watch_descriptor);
}

static void watch_directory(const char *path, size_t length)
{
    AUTO_FREE struct directory *directory = directory_new(path, length, false);
    struct directory **directories =
        reallocarray(watcher.directories, watcher.directory_count + 1, sizeof *directories);
    watcher.directories = directories ?: watcher.directories;
    if (!directory || !directories)
        return;
    errno = ENOSPC;
    directory->watch_descriptor =
        watcher.directory_count < MAX_DIRECTORIES
            ? inotify_add_watch(watcher.inotify.fd, length ? directory->path : "/", WATCHED_EVENTS)
            : -1;
    if (directory->watch_descriptor < 0) {
        if (errno == ENOSPC && !watcher.has_warned) {
            watcher.has_warned = true;
            send_message("warning", json_string("too many directories to watch: use ignore_watch, or raise "
                                                "fs.inotify.max_user_watches"));
        }
        return;
    }
    /* A renamed directory keeps its watch descriptor. */
    struct directory **existing = find_directory(directory->watch_descriptor);
    struct directory *replaced = existing ? *existing : nullptr;
    *(existing ?: &directories[watcher.directory_count++]) = directory;
    directory = replaced;
}

static void watch_and_scan_directory(const char *path, size_t length, bool is_new)
{
    struct directory *directory = directory_new(path, length, is_new);
    if (!directory)
        return;
    watch_directory(path, length);
    directory->next = watcher.scan_queue;
    watcher.scan_queue = directory;
    ev_timer_start(EV_DEFAULT, &watcher.scan_timer);
}

static bool is_configured_root(const char *path)
{
    const struct string_list *items = &watcher.definition.config.watch;
    for (size_t i = 0; i < items->count; i++)
        if (watch_get_base_length(items->items[i]) == strlen(path) && text_starts_with(items->items[i], path))
            return true;
    return false;
}

/* An inotify watch follows its directory when that is moved. If the destination is in the tree, it is added
 * again. */
static void unwatch_subtree(const char *path)
{
    size_t length = strlen(path);
    for (size_t i = 0; i < watcher.directory_count; i++) {
        const struct directory *directory = watcher.directories[i];
        if (text_starts_with(directory->path, path) &&
            (!directory->path[length] || directory->path[length] == '/'))
            inotify_rm_watch(watcher.inotify.fd, directory->watch_descriptor);
    }
}

/* `mask` is an inotify event mask. `is_change` is false during the initial scan. */
static void handle_entry(const char *directory, const char *name, uint32_t mask, bool is_change)
{
    const struct app_config *config = &watcher.definition.config;
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", directory, name) >= (int)sizeof path)
        return;
    if (mask & IN_MOVED_FROM && mask & IN_ISDIR)
        unwatch_subtree(path);
    bool is_added = mask & (IN_CREATE | IN_MOVED_TO);
    /* A symlink is followed only if `watch` names it, such as a `current` link that a deploy replaces. */
    if (is_added && (mask & IN_ISDIR || is_configured_root(path)) && watch_matches_directory(config, path) &&
        !is_same_file(path, watcher.paths.state_directory) &&
        !is_same_file(path, watcher.paths.runtime_directory))
        watch_and_scan_directory(path, strlen(path), is_change);
    if (is_change && (!(mask & IN_ISDIR) || mask & IN_MOVE) && watch_matches_file(config, path) &&
        !is_output_file(directory, name, path))
        record_change(path);
}

/* Returns false if the scan queue is empty. */
static bool open_next_directory(void)
{
    if (watcher.scan_stream)
        closedir(watcher.scan_stream);
    watcher.scan_stream = nullptr;
    free(watcher.scanned_directory);
    watcher.scanned_directory = watcher.scan_queue;
    if (!watcher.scanned_directory)
        return false;
    watcher.scan_queue = watcher.scanned_directory->next;
    watcher.scan_stream = opendir(watcher.scanned_directory->path);
    return true;
}

static bool is_directory_entry(const struct dirent *entry)
{
    struct stat status;
    if (entry->d_type != DT_UNKNOWN)
        return entry->d_type == DT_DIR;
    return fstatat(dirfd(watcher.scan_stream), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISDIR(status.st_mode);
}

/* Returns false when the scan is complete. */
static bool scan_next_entry(void)
{
    const struct dirent *entry = watcher.scan_stream ? readdir(watcher.scan_stream) : nullptr;
    if (!entry)
        return open_next_directory();
    if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
        handle_entry(watcher.scanned_directory->path, entry->d_name,
                     IN_CREATE | (is_directory_entry(entry) ? IN_ISDIR : 0),
                     watcher.scanned_directory->is_new);
    return true;
}

static void on_scan_timer(struct ev_loop *loop, ev_timer *timer, int)
{
    bool has_more = true;
    for (int i = 0; has_more && i < ENTRIES_PER_ITERATION; i++)
        has_more = scan_next_entry();
    send_change(&watcher.channel);
    if (has_more)
        ev_timer_start(loop, timer);
    else
        send_message("scanned", json_true());
}

static void watch_configured_roots(void)
{
    const struct string_list *items = &watcher.definition.config.watch;
    for (size_t i = 0; i < items->count; i++) {
        const char *item = items->items[i];
        size_t length = watch_get_base_length(item);
        /* The parent directory reports an item that is a file, or that is removed and recreated. */
        const char *slash = memrchr(item, '/', length);
        if (slash)
            watch_directory(item, (size_t)(slash - item));
        watch_and_scan_directory(item, length, false);
    }
}

static void handle_inotify_event(const struct inotify_event *event)
{
    struct directory **directory = find_directory(event->wd);
    if (event->mask & IN_Q_OVERFLOW) {
        watch_configured_roots();
        record_change("a large number of files");
    } else if (directory && event->mask & IN_IGNORED) {
        free(*directory);
        memmove(directory, directory + 1,
                (size_t)(watcher.directories + --watcher.directory_count - directory) * sizeof *directory);
    } else if (directory && event->len > 0) {
        char path[PATH_MAX]; /* a copy, because handle_entry may replace the directory */
        snprintf(path, sizeof path, "%s", (*directory)->path);
        handle_entry(path, event->name, event->mask, true);
    }
}

/* Returns false if the inotify queue was empty. */
static bool read_inotify_events(void)
{
    alignas(struct inotify_event) char bytes[4096];
    ssize_t size = read(watcher.inotify.fd, bytes, sizeof bytes);
    /* The primary announces an output file before it is created, so this applies the announcement in time. */
    channel_read_remaining(&watcher.channel);
    for (ssize_t offset = 0; offset < size;) {
        const struct inotify_event *event = (const void *)(bytes + offset);
        handle_inotify_event(event);
        offset += (ssize_t)(sizeof *event + event->len);
    }
    send_change(&watcher.channel);
    return size > 0;
}

static void on_inotify_readable(struct ev_loop *, ev_io *, int)
{
    read_inotify_events();
}

static int start_watching(const json_t *definition, struct error *err)
{
    if (instance_paths_locate(&watcher.paths, err) < 0 ||
        app_definition_from_json(definition, &watcher.definition, err) < 0)
        return -err->code;
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (fd < 0)
        return error_sys(err, "inotify");
    ev_io_init(&watcher.inotify, on_inotify_readable, fd, EV_READ);
    ev_io_start(EV_DEFAULT, &watcher.inotify);
    ev_timer_init(&watcher.scan_timer, on_scan_timer, 0, 0);
    watch_configured_roots();
    return 0;
}

static void on_message(struct channel *, const json_t *message)
{
    struct error err;
    json_t *output_files = json_object_get(message, "output_files");
    const json_t *definition = json_object_get(message, "definition");
    if (output_files) {
        json_decref(watcher.output_files);
        watcher.output_files = json_incref(output_files);
    }
    if (definition && start_watching(definition, &err) < 0)
        send_message("error", json_from_text(err.text));
}

static size_t on_data(struct channel *channel, const char *bytes, size_t size)
{
    return watcher_parse_messages(channel, bytes, size, on_message);
}

static void on_closed(struct channel *, int)
{
    ev_break(EV_DEFAULT, EVBREAK_ALL);
}

int watcher_main(int fd)
{
    static const struct channel_options options = {
        .on_data = on_data,
        .on_closed = on_closed,
        .on_flushed = send_change,
        .input_limit = WATCHER_QUEUE_LIMIT,
        .output_limit = WATCHER_QUEUE_LIMIT,
    };
    prctl(PR_SET_NAME, "drover-watcher");
    /* A watcher that is blocked on the file system would not see the end of its input. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!ev_default_loop(EVFLAG_NOENV))
        return EXIT_FAILURE;
    channel_open(&watcher.channel, &options, dup(fd));
    ev_run(EV_DEFAULT, 0);

    /* After an upgrade, the primary still reads the events that precede the new watcher's scan. */
    channel_open(&watcher.channel, &options, fd);
    for (int i = 0; i < MAX_FINAL_READS && ev_is_active(&watcher.inotify) && read_inotify_events(); i++)
        continue;
    return EXIT_SUCCESS;
}
