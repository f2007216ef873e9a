/* Controls and inspects drover through its command line, as a user does. */
#include <math.h>

#include "supervisor/base/procfs.h"
#include "tests/harness/internal.h"

struct command_result run_drover(const char *format, ...)
{
    FORMAT_ARGUMENTS(arguments, format);
    return run_shell("exec drover %s", arguments);
}

const char *run_drover_ok(const char *format, ...)
{
    FORMAT_ARGUMENTS(arguments, format);
    return run_shell_ok("exec drover %s", arguments);
}

pid_t start_primary(const char *format, ...)
{
    FORMAT_ARGUMENTS(arguments, format);
    return start_background("drover run %s", arguments);
}

void stop_primary(pid_t pid)
{
    assert_true(is_process_alive(pid));
    kill(pid, SIGTERM);
    assert_int_equal(wait_for_exit(pid).status, 0);
}

const char *read_primary_log(void)
{
    struct buffer log = {};
    append_process_output("drover run ", false, &log);
    append_log_files("home", false, &log);
    return autofree_text(&log);
}

/* For the commands that tests poll. A sanitized CLI takes five times as long to start, and a leak check
 * doubles that, so POLLED_DROVER may name another build. The tests that use run_drover still check both. */
static struct command_result run_polled_command(const char *arguments)
{
    return run_shell("[ -x \"$POLLED_DROVER\" ] || POLLED_DROVER=drover; "
                     "ASAN_OPTIONS=$ASAN_OPTIONS:detect_leaks=0 exec \"$POLLED_DROVER\" %s",
                     arguments);
}

json_t *get_status_json(void)
{
    struct command_result result = run_polled_command("status --json");
    return result.status == 0 ? parse_json(result.out) : nullptr;
}

pid_t get_primary_pid(void)
{
    pid_t pid;
    WAIT_UNTIL((pid = (pid_t)json_get_integer(json_object_get(get_status_json(), "primary"), "pid")) > 0);
    return pid;
}

pid_t get_init_pid(void)
{
    pid_t pid;
    WAIT_UNTIL((pid = (pid_t)json_get_integer(json_object_get(get_status_json(), "primary"), "init_pid")) >
               0);
    return pid;
}

static bool has_string(const json_t *object, const char *key, const char *expected)
{
    const char *value = json_get_string(object, key);
    return !expected || (value && strcmp(value, expected) == 0);
}

json_t *get_app_json(const char *app)
{
    json_t *apps = json_object_get(get_status_json(), "apps"), *candidate;
    size_t i;
    json_array_foreach (apps, i, candidate)
        if (has_string(candidate, "name", app))
            return candidate;
    return nullptr;
}

json_int_t get_app_number(const char *app, const char *key)
{
    const json_t *value = json_object_get(get_app_json(app), key);
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

const char *get_app_string(const char *app, const char *key)
{
    const char *value = json_get_string(get_app_json(app), key);
    return value ? value : "";
}

/* A worker that is briefly descheduled is reported as stalled, so a single status query for "serving" must
 * include it. */
static bool is_in_state_or_stalled(const json_t *worker, const char *state)
{
    return has_string(worker, "state", state) ||
           (strcmp(state, "serving") == 0 && has_string(worker, "state", "stalled"));
}

static bool is_in_state(const json_t *worker, const char *state)
{
    return has_string(worker, "state", state);
}

static json_t *find_worker(const char *app, int slot, const char *state)
{
    json_t *workers = json_object_get(get_app_json(app), "workers"), *worker, *found = nullptr;
    size_t i;
    json_array_foreach (workers, i, worker)
        if (json_get_integer(worker, "slot") == slot && is_in_state_or_stalled(worker, state))
            found = worker;
    return found;
}

json_t *get_worker_json(const char *app, int slot)
{
    return find_worker(app, slot, nullptr);
}

pid_t get_serving_pid(const char *app, int slot)
{
    return (pid_t)json_get_integer(find_worker(app, slot, "serving"), "pid");
}

pid_t wait_for_replacement(const char *app, int slot, pid_t old_pid)
{
    pid_t replacement;
    WAIT_UNTIL((replacement = get_serving_pid(app, slot)) != 0 && replacement != old_pid);
    return replacement;
}

static struct pid_list list_workers(const char *app, const char *state,
                                    bool (*matches_state)(const json_t *, const char *))
{
    struct pid_list pids = {};
    json_t *workers = json_object_get(get_app_json(app), "workers"), *worker;
    size_t i;
    for (int slot = 0; slot < PID_LIST_CAPACITY; slot++)
        json_array_foreach (workers, i, worker)
            if (json_get_integer(worker, "slot") == slot && matches_state(worker, state) &&
                pids.count < PID_LIST_CAPACITY)
                pids.pid[pids.count++] = (pid_t)json_get_integer(worker, "pid");
    return pids;
}

struct pid_list get_worker_pids(const char *app, const char *state)
{
    return list_workers(app, state, is_in_state_or_stalled);
}

struct pid_list wait_for_workers(const char *app, const char *state, int count)
{
    for (msec_t start_ms = get_time_ms();;) {
        struct pid_list pids = list_workers(app, state, is_in_state);
        if (pids.count == count)
            return pids;
        const char *condition =
            format_text("%d workers %s, not %d", count, state ? state : "in all", pids.count);
        harness_poll_delay(start_ms, DEFAULT_TIMEOUT_MS, condition, __FILE__, __LINE__);
    }
}

struct pid_list wait_for_serving(const char *app, int count)
{
    return wait_for_workers(app, "serving", count);
}

bool pid_list_contains(const struct pid_list *pids, pid_t pid)
{
    for (int i = 0; i < pids->count; i++)
        if (pids->pid[i] == pid)
            return true;
    return false;
}

/* Returns whether the `size` bytes at `labels` contain each of `selector_labels`, which is {a="1",b="2"}
 * or empty. */
static bool has_labels(const char *labels, size_t size, const char *selector_labels)
{
    while (*selector_labels == '{' || *selector_labels == ',') {
        const char *end = strstr(++selector_labels, "\",");
        size_t length = end ? (size_t)(end + 1 - selector_labels) : strlen(selector_labels) - 1;
        const char *cursor = labels;
        do
            cursor = memmem(cursor + 1, size - (size_t)(cursor - labels), selector_labels, length);
        while (cursor && cursor[-1] != '{' && cursor[-1] != ',');
        if (!cursor)
            return false;
        selector_labels += length;
    }
    return true;
}

double parse_metric(const char *text, const char *selector)
{
    size_t name_length = strcspn(selector, "{");
    double sum = NAN;
    for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
        if (strncmp(line, selector, name_length) != 0 || !strchr("{ ", line[name_length]))
            continue;
        const char *labels = line + name_length, *value = memrchr(line, ' ', (size_t)(end - line));
        if (value && has_labels(labels, (size_t)(value - labels), selector + name_length))
            sum = (isnan(sum) ? 0 : sum) + strtod(value, nullptr);
    }
    return sum;
}

double get_metric(const char *format, ...)
{
    FORMAT_ARGUMENTS(selector, format);
    return parse_metric(run_polled_command("metrics").out, selector);
}

static void store_logger_pid(void *found, pid_t child)
{
    if (strcmp(read_file(format_text("/proc/%d/comm", child)), "drover-logger\n") == 0 &&
        is_process_alive(child))
        *(pid_t *)found = child;
}

pid_t wait_for_new_logger(pid_t old)
{
    pid_t primary = get_init_pid(), found = 0;
    WAIT_UNTIL((procfs_visit_children(primary, store_logger_pid, &found), found && found != old));
    return found;
}
