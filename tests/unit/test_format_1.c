/* Format 1 as commit 80eca4b wrote it (tests/fixtures/format-1): the snapshot, saved apps and job history. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "supervisor/core/worker.h"
#include "supervisor/daemon/daemon.h"
#include "supervisor/daemon/snapshot.h"
#include "tests/harness/harness.h"

/* Every descriptor in the fixture is below FIXTURE_FD_LIMIT. The listening socket is for injected values. */
constexpr int FIXTURE_FD_LIMIT = 128;
constexpr int LISTENING_FD = 127;

static json_t *load_snapshot(void)
{
    return parse_json(read_file(get_fixture_path("format-1/snapshot.json")));
}

/* `path` is a list of object keys and array indexes, separated by slashes. */
static json_t *get_by_path(json_t *json, const char *path)
{
    AUTO_FREE char *copy = strdup(path);
    for (char *rest = copy, *key; *path && (key = strsep(&rest, "/"));)
        json = json_is_array(json) ? json_array_get(json, strtoul(key, nullptr, 10))
                                   : json_object_get(json, key);
    return json;
}

static void move_fd(int fd, int target_fd)
{
    if (fd < 0 || dup2(fd, target_fd) < 0 || close(fd) < 0)
        _exit(EXIT_FAILURE);
}

/* Puts a stats page at each descriptor that a native worker names, and a socket at all others. */
static void create_inherited_fds(json_t *snapshot)
{
    closefrom(STDERR_FILENO + 1);
    for (int fd = STDERR_FILENO + 1; fd < FIXTURE_FD_LIMIT; fd++)
        dup2(STDERR_FILENO, fd);
    for (int fd = STDERR_FILENO + 1, pair[2]; fd < LISTENING_FD; fd++)
        move_fd(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) < 0 ? -1 : pair[0], fd);
    move_fd(socket(AF_UNIX, SOCK_STREAM, 0), LISTENING_FD);
    if (bind(LISTENING_FD, &(struct sockaddr){ AF_UNIX }, sizeof(sa_family_t)) < 0 ||
        listen(LISTENING_FD, 1) < 0)
        _exit(EXIT_FAILURE);
    size_t index;
    json_t *worker;
    json_array_foreach (get_by_path(snapshot, "apps/0/workers"), index, worker) {
        int page_fd = memfd_create("page", 0);
        move_fd(ftruncate(page_fd, 4096) < 0 ? -1 : page_fd,
                (int)json_integer_value(get_by_path(worker, "link/page")));
    }
}

/* The in-memory values of the enums of the app "stubborn", which a round trip alone would not verify. */
static json_t *describe_enums(void)
{
    const struct app *app = app_find("stubborn");
    json_t *restart_counts = json_array();
    for (int reason = 0; reason < RESTART_REASON_COUNT; reason++)
        json_array_append_new(restart_counts,
                              json_integer((json_int_t)app->slot_histories[0].restart_counts[reason]));
    return json_pack("{si si si so}", "phase", app->model.workers->phase, "stop_reason",
                     app->model.workers->stop_reason, "replace_reason", app->model.workers->replace_reason,
                     "restart_counts", restart_counts);
}

/* Returns {"snapshot", "enums"} or {"error"}. It restores in a child process that never runs the loop, so
 * nothing signals the pids in the fixture. */
static json_t *restore_and_serialize(json_t *snapshot)
{
    const char *result_path = get_temp_path("result.json");
    pid_t pid = fork();
    if (pid == 0) {
        struct error err;
        create_inherited_fds(snapshot);
        json_t *result =
            daemon_init(&err) < 0 || snapshot_deserialize(snapshot, &err) < 0
                ? json_pack("{ss}", "error", err.text)
                : json_pack("{so so}", "snapshot", snapshot_serialize(), "enums", describe_enums());
        _exit(json_dump_file(result, result_path, 0) < 0);
    }
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
    return parse_json(read_file("result.json"));
}

/* Format 1 reads a missing key as 0, false or null. */
static bool is_default_value(const json_t *json)
{
    return json_is_null(json) || json_is_false(json) ||
           (json_is_integer(json) && json_integer_value(json) == 0);
}

static void assert_values_preserved(const char *path, json_t *expected, const json_t *actual)
{
    /* A restore requests the old logger to exit. upgrade.c handles "old_program". */
    static const char *const changing_paths[] = { "/logger/retiring", "/old_program" };
    for (size_t i = 0; i < countof(changing_paths); i++)
        if (strcmp(path, changing_paths[i]) == 0)
            return;
    const char *key;
    size_t index;
    json_t *value;
    json_object_foreach (expected, key, value)
        assert_values_preserved(format_text("%s/%s", path, key), value, json_object_get(actual, key));
    json_array_foreach (expected, index, value)
        assert_values_preserved(format_text("%s/%zu", path, index), value, json_array_get(actual, index));

    TEST_CASE("%s", path);
    if (strstr(path, "/left_ms"))
        assert_in_range(json_integer_value(actual), json_integer_value(expected) - DEFAULT_TIMEOUT_MS,
                        json_integer_value(expected));
    else if (json_is_array(expected))
        assert_int_equal(json_array_size(actual), json_array_size(expected));
    else if (!json_is_object(expected) && (actual || !is_default_value(expected)) &&
             !json_equal(expected, actual))
        FAIL("expected %s, got %s", json_dumps(expected, JSON_ENCODE_ANY),
             json_dumps(actual, JSON_ENCODE_ANY) ?: "no value");
}

static json_t *assert_round_trip(json_t *snapshot)
{
    json_t *result = restore_and_serialize(snapshot);
    if (json_get_string(result, "error"))
        FAIL("%s", json_get_string(result, "error"));
    assert_values_preserved("", snapshot, json_object_get(result, "snapshot"));
    return result;
}

static void snapshot_keeps_every_value_of_the_fixture(void **)
{
    assert_round_trip(load_snapshot());
}

/* 80eca4b omits these integers when they are 0, as most are in the fixture. */
static const struct {
    const char *path, *keys;
} omitted_integers[] = {
    { "", "foreground settings.config.move_ports clock_paused" },
    { "apps/0", "herd.degraded supervision.deleting supervision.persist supervision.errored "
                "supervision.sweep_listeners" },
    { "apps/0/slots/0/slot", "resting" },
    { "apps/0/slots/0/ledger", "retired_cpu_us stalls restarts_at_reset" },
    { "apps/0/listeners/0", "endpoint.ordinal endpoint.mode sealed diverted_at barred" },
    { "apps/1/listeners/0", "foreign" },
    { "apps/2/listeners/0", "endpoint.datagram" },
    { "apps/0/workers/0",
      "member.worn member.lagging member.lost hands_back handoffs.shedding status healthy tree_cpu_us "
      "pulse.pinged_at pulse.lagging_since pulse.stall_counted pulse.stall_logged" },
    { "apps/4/workers/0", "reaped" },
    { "apps/0/workers/0/link/fields", "unsettled missed ephemeral_ports listen_failed has_metrics" },
    { "apps/1/workers/0/link/fields", "unsettled draining hand_back outside_signal warned relayed" },
    { "apps/1/workers/0/link/peers/0/fields", "skipping has_metrics" },
    { "apps/2/workers/0/link/adoption/claims/0", "settling" },
    { "logger", "dropped last_ticket" },
    { "events/hook", "skipped" },
};

/* Queues that are empty in the fixture, in the encoding of 80eca4b. */
static const struct {
    const char *path, *members;
} queued_values[] = {
    { "", "{\"service\": [{\"fd\": 127, \"name\": \"stored/0.1\"}]}" },
    { "apps/0", "{\"relays\": [[110, 111]]}" },
    { "apps/1/listeners/0", "{\"waiting\": [112]}" },
    { "apps/1/workers/0/dispatch", "{\"handoffs\": [{\"seat_key\": 1, \"moved\": 1, \"fd\": 113}]}" },
    { "apps/1/workers/0/link", "{\"earlier\": [0, 7]}" },
    { "apps/0/workers/0/link/channel", "{\"input\": {\"hex\": \"ff00\"}, \"input_fds\": [114], \"output\": "
                                       "[{\"bytes\": \"text\", \"fds\": [115]}]}" },
    { "apps/2/workers/0/link/notify", "{\"watched\": true}" },
    { "apps/2/triggers", "{\"changed\": true}" },
};

static void snapshot_keeps_values_that_are_zero_or_empty_in_the_fixture(void **)
{
    json_t *snapshot = load_snapshot();
    for (size_t i = 0; i < countof(omitted_integers); i++) {
        TEST_CASE("%s", omitted_integers[i].path);
        AUTO_FREE char *keys = strdup(omitted_integers[i].keys);
        for (char *rest = keys, *key; (key = strsep(&rest, " "));)
            assert_int_equal(
                json_object_set_new(get_by_path(snapshot, omitted_integers[i].path), key, json_integer(1)),
                0);
    }
    for (size_t i = 0; i < countof(queued_values); i++) {
        TEST_CASE("%s", queued_values[i].path);
        assert_int_equal(json_object_update(get_by_path(snapshot, queued_values[i].path),
                                            parse_json(queued_values[i].members)),
                         0);
    }
    assert_round_trip(snapshot);
}

static void snapshot_maps_stored_ordinals_to_the_enumerators_of_80eca4b(void **)
{
    static const enum worker_phase phases[] = { PHASE_STARTING, PHASE_READY, PHASE_DRAINING, PHASE_SIGNALLED,
                                                PHASE_KILLED };
    static const enum stop_reason reasons[] = {
        STOP_REASON_NONE,    STOP_REASON_CRASH,   STOP_REASON_NOT_READY, STOP_REASON_HANG,
        STOP_REASON_HEALTH,  STOP_REASON_MEMORY,  STOP_REASON_REQUESTS,  STOP_REASON_UPTIME,
        STOP_REASON_RELOAD,  STOP_REASON_RESTART, STOP_REASON_ROLLBACK,  STOP_REASON_SCALE,
        STOP_REASON_TIMEOUT, STOP_REASON_STOP,
    };
    json_t *snapshot = load_snapshot(), *worker = get_by_path(snapshot, "apps/4/workers/0");
    json_t *restart_counts = parse_json("[100, 101, 102, 103, 104, 105, 106, 107, 108, 109]");
    json_object_set(get_by_path(snapshot, "apps/4/slots/0"), "restarts", restart_counts);
    for (size_t ordinal = 0; ordinal < countof(reasons); ordinal++) {
        TEST_CASE("ordinal %zu", ordinal);
        size_t phase_ordinal = ordinal % countof(phases), replace_ordinal = countof(reasons) - 1 - ordinal;
        json_object_set_new(worker, "member.phase", json_integer((json_int_t)phase_ordinal));
        json_object_set_new(worker, "member.cause", json_integer((json_int_t)ordinal));
        json_object_set_new(worker, "member.worn", json_integer((json_int_t)replace_ordinal));
        json_t *enums = json_object_get(assert_round_trip(snapshot), "enums");
        assert_int_equal(json_get_integer(enums, "phase"), phases[phase_ordinal]);
        assert_int_equal(json_get_integer(enums, "stop_reason"), reasons[ordinal]);
        assert_int_equal(json_get_integer(enums, "replace_reason"), reasons[replace_ordinal]);
        if (ordinal < json_array_size(restart_counts))
            assert_int_equal(json_integer_value(
                                 json_array_get(json_object_get(enums, "restart_counts"), reasons[ordinal])),
                             100 + ordinal);
    }
}

static void snapshot_restore_fails_on_unknown_enum_value(void **)
{
    json_t *snapshot = load_snapshot();
    json_object_set_new(get_by_path(snapshot, "apps/4/workers/0"), "member.phase", json_integer(99));
    assert_contains(json_get_string(restore_and_serialize(snapshot), "error") ?: "",
                    "\"member.phase\": unknown enum value 99");
}

static void resurrect_restores_saved_apps_and_job_history_of_the_fixture(void **)
{
    const char *root = run_shell_ok("printf %%s \"$PWD\"");
    write_file("home/jobs.json", "%s", read_file(get_fixture_path("format-1/jobs.json")));
    run_shell_ok(
        "chmod 700 home && sed 's|/tmp/drover-format-1|%s|g' %s | tee expected.jsonl > home/saved.jsonl",
        root, get_fixture_path("format-1/saved.jsonl"));
    run_shell_ok("printf '[app %%s]\\ncommand = sleep 600\\nmin_uptime = 10ms\\n' native node plain stubborn "
                 "job > apps.ini && "
                 "echo 'schedule = @yearly' >> apps.ini");
    run_drover_ok("resurrect");
    wait_for_serving("node", 3);
    assert_string_equal(get_app_string("job", "state"), "stopped");
    json_t *record = get_by_path(parse_json(read_file(get_fixture_path("format-1/jobs.json"))), "jobs/job");
    json_t *job = json_object_get(get_app_json("job"), "job");
    assert_true(json_equal(json_object_get(job, "runs"), json_object_get(record, "runs")));
    assert_true(json_equal(json_object_get(job, "last_run"), json_object_get(record, "last_run")));

    /* A digest covers the source, whose paths differ from the fixture's. The key "ids" is newer than it. */
    run_shell_ok("rm home/saved.jsonl && drover save");
    const char *filter = "sed -E 's/\"[0-9a-f]{16}-/\"DIGEST-/g; s/,\"ids\":[[][0-9,]*]//'";
    assert_string_equal(run_shell_ok("%s home/saved.jsonl", filter),
                        run_shell_ok("%s expected.jsonl", filter));
}

int main(int argc, char **argv)
{
    /* A restored watch spawns /proc/self/exe, which is this program. */
    if (argc > 1 && strcmp(argv[1], "--watcher") == 0)
        return EXIT_SUCCESS;
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(snapshot_keeps_every_value_of_the_fixture),
        SYSTEM_TEST(snapshot_keeps_values_that_are_zero_or_empty_in_the_fixture),
        SYSTEM_TEST(snapshot_maps_stored_ordinals_to_the_enumerators_of_80eca4b),
        SYSTEM_TEST(snapshot_restore_fails_on_unknown_enum_value),
        SYSTEM_TEST(resurrect_restores_saved_apps_and_job_history_of_the_fixture),
    };
    return RUN_TESTS(tests, argc, argv);
}
