/* `drover profile` and `drover heap`. The worker stores the result and returns it in small chunks, so the
 * primary never buffers much of it. The invoking user writes the file, regardless of the worker's user. */
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#include "supervisor/base/string_list.h"
#include "supervisor/base/terminal.h"
#include "supervisor/cli/command.h"
#include "supervisor/client/format.h"
#include "supervisor/client/selection.h"
#include "supervisor/config/settings.h"

constexpr msec_t DEFAULT_DURATION_MS = 5000;
constexpr msec_t MAX_DURATION_MS = 600000;
constexpr msec_t HEAP_TIMEOUT_MS = 600000;
constexpr uint64_t MAX_RESULT_SIZE = 16ULL << 30;

struct result_type {
    const char *topic, *name, *extension;
    const char *ranking_key; /* the worker with the highest value is the default target */
    const char *alternative; /* for an app that is not Node */
    mode_t file_mode;
};

static const struct result_type cpu_profile = {
    "profile", "profile", "cpuprofile", "utilisation", "use `perf record -p PID`", 0666,
};
/* A heap holds the app's secrets. */
static const struct result_type heap_snapshot = {
    "heap", "heap snapshot", "heapsnapshot", "rss_bytes", "use its runtime's heap profiler", 0600,
};

struct profile_target {
    const struct result_type *type;
    struct selection selection;
    const char *app_name, *path;
    json_int_t slot, pid;
    char default_path[NAME_MAX + 1];
};

static int select_worker(const json_t *apps, struct profile_target *target, struct error *err)
{
    if (json_array_size(apps) != 1)
        return error_set(err, EUSAGE, "name one app, or the id of one worker");
    const json_t *app = json_array_get(apps, 0), *worker, *selected = nullptr;
    const char *key = target->type->ranking_key;
    target->app_name = json_get_string(app, "name");
    if (strcmp(json_get_string(app, "runtime"), "node") != 0)
        return error_set(err, EINVAL, "%s is not a Node app: %s", target->app_name,
                         target->type->alternative);
    size_t i;
    json_array_foreach (json_object_get(app, "workers"), i, worker)
        if (json_get_integer(worker, "pid") > 0 &&
            targets_has_slot(app, (int)json_get_integer(worker, "slot")) &&
            (!selected || get_number_member(worker, key) > get_number_member(selected, key)))
            selected = worker;
    if (!selected)
        return error_set(err, ESRCH, "%s has no running worker", target->app_name);
    target->slot = json_get_integer(selected, "slot");
    target->pid = json_get_integer(selected, "pid");
    return 0;
}

/* Replaces the contents of `text` with the worker's response. A nonzero `duration` takes the result, and
 * gives "size BYTES". With zero, the topic "profile" gives the next chunk of either result, as "OFFSET TEXT".
 */
static int send_request(struct profile_target *target, const char *topic, msec_t duration,
                        struct buffer *text, struct error *err)
{
    AUTO_JSON json_t *responses = nullptr;
    json_t *request = json_pack("{ss s[s] ss sI sI}", "do", "inquire", "apps", target->app_name, "topic",
                                topic, "duration", (json_int_t)duration, "slot", target->slot);
    if (client_request(&target->selection.client, request, nullptr, nullptr, &responses, err) < 0)
        return -err->code;
    buffer_consume(text, text->length);
    size_t i;
    const json_t *response;
    json_array_foreach (responses, i, response)
        if (json_get_integer(response, "pid") == target->pid)
            buffer_puts(text, get_text_member(response, "text"));
    if (text->has_failed)
        return error_no_memory(err);
    if (text->length == 0)
        return error_set(err, ETIMEDOUT,
                         "worker %d returned no %s: it has exited, is blocked outside JavaScript, or runs "
                         "without this version of drover's addon",
                         (int)target->pid, target->type->name);
    return 0;
}

static int report_concurrent_profile(struct error *err)
{
    return error_set(err, EBUSY, "another client is profiling this worker: try again");
}

static int copy_chunks(struct profile_target *target, size_t size, FILE *file, struct error *err)
{
    AUTO_BUFFER struct buffer text = {};
    for (size_t offset = 0; offset < size;) {
        char *chunk;
        if (send_request(target, cpu_profile.topic, 0, &text, err) < 0)
            return -err->code;
        if (strtoull(text.data, &chunk, 10) != offset || chunk[0] != ' ' || !chunk[1])
            return report_concurrent_profile(err);
        if (fputs(chunk + 1, file) < 0)
            return error_sys(err, "%s", target->path);
        offset += strlen(chunk + 1);
    }
    return fflush(file) == 0 ? 0 : error_sys(err, "%s", target->path);
}

/* The file is opened only once the worker has the result, and is removed if it is left incomplete. */
static int save_result(struct profile_target *target, msec_t duration, struct error *err)
{
    AUTO_BUFFER struct buffer text = {};
    if (send_request(target, target->type->topic, duration, &text, err) < 0)
        return -err->code;
    if (!text_starts_with(text.data, "size "))
        return report_concurrent_profile(err);
    size_t size = strtoull(text.data + strlen("size "), nullptr, 10);
    if (size > MAX_RESULT_SIZE)
        return error_set(err, EFBIG, "the %s exceeds %d GiB", target->type->name,
                         (int)(MAX_RESULT_SIZE >> 30));

    AUTO_CLOSE int fd = open(target->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, target->type->file_mode);
    FILE *file = fd >= 0 ? fdopen(fd, "w") : nullptr;
    if (!file)
        return error_sys(err, "%s", target->path);
    take_fd(&fd);
    int result = copy_chunks(target, size, file, err);
    if (fclose(file) != 0 && result == 0)
        result = error_sys(err, "%s", target->path);
    struct stat status;
    if (result < 0 && lstat(target->path, &status) == 0 && S_ISREG(status.st_mode))
        unlink(target->path);
    if (result == 0)
        terminal_print_progress("Saved %s", target->path);
    return result;
}

/* Checks `path` before the recording, which can take minutes, without modifying an existing file. */
static int check_writable(const char *path, struct error *err)
{
    struct stat file;
    bool exists = stat(path, &file) == 0;
    if (exists && S_ISDIR(file.st_mode))
        return error_set(err, EISDIR, "%s: %s", path, strerror(EISDIR));
    AUTO_FREE char *copy = strdup(path);
    if (!copy)
        return error_no_memory(err);
    return access(exists ? path : dirname(copy), W_OK) == 0 ? 0 : error_sys(err, "%s", path);
}

static int open_target(struct profile_target *target, const struct invocation *invocation, struct error *err)
{
    if (selection_open(&target->selection, BRIEF_REPORT, invocation->argv, invocation->argc, err) < 0 ||
        selection_require_primary(&target->selection, err) < 0 ||
        select_worker(target->selection.apps, target, err) < 0)
        return -err->code;
    snprintf(target->default_path, sizeof target->default_path, "%.200s-%d-%lld.%s", target->app_name,
             (int)target->pid, (long long)time(nullptr), target->type->extension);
    target->path = invocation_get_flag(invocation, "output") ?: target->default_path;
    return check_writable(target->path, err);
}

static void close_target(struct profile_target *target)
{
    selection_close(&target->selection);
}

static int run_profile(const struct invocation *invocation, struct error *err)
{
    msec_t duration = DEFAULT_DURATION_MS;
    const char *duration_text = invocation_get_flag(invocation, "duration");
    if (duration_text &&
        (parse_duration(duration_text, &duration, err) < 0 || duration <= 0 || duration > MAX_DURATION_MS))
        return error_set(err, EUSAGE, "--duration takes a time of up to 10m, such as 30s");
    [[gnu::cleanup(close_target)]] struct profile_target target = { &cpu_profile, SELECTION_INIT };
    if (open_target(&target, invocation, err) < 0)
        return -err->code;
    terminal_print_progress("Profiling %s[%d], pid %d, for %g s", target.app_name, (int)target.slot,
                            (int)target.pid, (double)duration / 1000);
    return save_result(&target, duration, err);
}

static int run_heap(const struct invocation *invocation, struct error *err)
{
    [[gnu::cleanup(close_target)]] struct profile_target target = { &heap_snapshot, SELECTION_INIT };
    AUTO_BUFFER struct buffer text = {};
    /* A worker from an earlier release ignores the request, and would get no connections until the timeout.
     */
    if (open_target(&target, invocation, err) < 0 ||
        send_request(&target, heap_snapshot.topic, 0, &text, err) < 0)
        return -err->code;
    if (strcmp(buffer_get_text(&text), "ready") != 0)
        return report_concurrent_profile(err);
    terminal_print_progress("Taking a heap snapshot of %s[%d], pid %d", target.app_name, (int)target.slot,
                            (int)target.pid);
    if (json_get_integer(json_array_get(target.selection.apps, 0), "serving") < 2)
        terminal_print_progress("No other worker serves this app, so its requests wait meanwhile.");
    return save_result(&target, HEAP_TIMEOUT_MS, err);
}

const struct command command_heap = {
    .name = "heap",
    .usage = "APP",
    .help = "Save a heap snapshot of a Node worker.",
    .description =
        "Uses the app's worker with the most memory, or the worker with the given id. Its loop is blocked "
        "meanwhile, so its connections go to the other workers. It needs free memory of several times its "
        "heap. Chrome's developer tools open the .heapsnapshot file.",
    .min_args = 1,
    .max_args = 1,
    .flags =
        (const struct command_flag[]){
            { "output", 'o', "FILE", "Where to save it. Default APP-PID-TIME.heapsnapshot." },
            {},
        },
    .run = run_heap,
};

const struct command command_profile = {
    .name = "profile",
    .usage = "APP",
    .help = "Save a CPU profile of a Node worker.",
    .description =
        "Profiles the app's busiest worker, or the worker with the given id, with no restart and no "
        "debugger port. Chrome's developer tools and VS Code open the .cpuprofile file.",
    .min_args = 1,
    .max_args = 1,
    .flags =
        (const struct command_flag[]){
            { "duration", 'd', "DURATION", "How long to record. Default 5s." },
            { "output", 'o', "FILE", "Where to save it. Default APP-PID-TIME.cpuprofile." },
            {},
        },
    .run = run_profile,
};
