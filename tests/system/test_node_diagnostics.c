/* Metrics and diagnostics of an unmodified Node app, and the isolation of a faulty worker. */
#include "tests/harness/harness.h"

static int port;

static struct pid_list start_web(const char *script, int worker_count)
{
    port = reserve_port();
    start_primary("%s --name web -i %d --listen 127.0.0.1:%d", script, worker_count, port);
    return wait_for_serving("web", worker_count);
}

static void requests_lag_heap_gc_and_pool_are_measured(void **)
{
    run_shell_ok("mkfifo fifo");
    start_web(get_fixture_path("node_app.js"), 1);
    struct connection *connection = http_connect(port);
    static const char *const paths[] = { "/", "/fail", "/allocate", "/spin", "/fill-pool" };
    for (size_t i = 0; i < countof(paths); i++) {
        TEST_CASE("%s", paths[i]);
        assert_int_not_equal(http_request(connection, paths[i]).status, 0);
    }

    WAIT_UNTIL(get_metric("drover_responses_total") == 5);
    assert_true(get_metric("drover_requests_total") == 5);
    assert_true(get_metric("drover_responses_total{code=\"5xx\"}") == 1);
    assert_true(get_metric("drover_connections_total") == 1);
    assert_true(get_metric("drover_request_duration_seconds_sum") >= 0.39);
    assert_true(get_metric("drover_request_duration_seconds_bucket{le=\"0.25\"}") <= 4);
    assert_true(get_metric("drover_loop_busy_seconds_total") >= 0.39);
    assert_true(get_metric("drover_heap_bytes") > 1e6);
    assert_true(get_metric("drover_heap_limit_bytes") > get_metric("drover_heap_bytes"));
    WAIT_UNTIL(get_metric("drover_loop_lag_seconds_sum") >= 0.25);
    WAIT_UNTIL(get_metric("drover_gc_pause_seconds_count") > 0 &&
               get_metric("drover_gc_pause_seconds_sum") > 0);
    WAIT_UNTIL(get_metric("drover_pool_recent_wait_seconds") > 0.05);
}

static void blocked_worker_provides_stack_and_profile_and_stops(void **)
{
    const char *app =
        format_text("%s --drain-timeout 100ms --kill-timeout 1h", get_fixture_path("node_app.js"));
    pid_t worker = start_web(app, 1).pid[0];
    WAIT_UNTIL(strstr(run_drover_ok("stack web"), "the loop is waiting"));
    http_send_get(http_connect(port), "/forever");
    WAIT_UNTIL(
        strstr(run_drover_ok("stack web"), format_text("at spin (%s:", get_fixture_path("node_app.js"))));

    run_drover_ok("profile web --duration 100ms --output web.cpuprofile");
    json_t *profile = json_loads(read_file("web.cpuprofile"), 0, nullptr);
    size_t sample_count = json_array_size(json_object_get(profile, "samples"));
    json_decref(profile);
    assert_true(sample_count > 0);
    assert_contains(read_file("web.cpuprofile"), "\"functionName\":\"spin\"");
    assert_int_equal(run_drover("profile web --duration 0").status, 2);
    assert_contains(run_drover("profile web --duration 10m --output absent/p").err, "absent/p: No such file");
    assert_contains(run_drover("profile web --duration 10m --output .").err, "Is a directory");

    wait_for_workers("web", "stalled", 1);
    run_drover_ok("stop web");
    assert_false(is_process_alive(worker));
}

static void stack_and_profile_work_for_every_kind_of_block(void **)
{
    static const char *const blocks[] = {
        "for (let i = 0; ; i = (i + 1) | 0);",
        "/^(a+)+$/.test(`${'a'.repeat(60)}!`);",
        "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);",
        "for (;;) await null;",
    };
    for (size_t i = 0; i < countof(blocks); i++) {
        TEST_CASE("%s", blocks[i]);
        write_file("app.mjs",
                   "import '%s';\nconst named = { async '\"é\\\\'() {\n%s } };\n"
                   "process.on('SIGUSR2', Object.values(named)[0]);\nconsole.log('armed %zu');\n",
                   get_fixture_path("server.js"), blocks[i], i);
        pid_t worker = start_web("app.mjs --drain-timeout 100ms", 1).pid[0];
        wait_for_log(format_text("armed %zu", i));
        kill(worker, SIGUSR2);
        WAIT_UNTIL(strstr(run_drover_ok("stack web"),
                          format_text("at \"é\\ (file://%s:", get_temp_path("app.mjs"))));
        run_drover_ok("profile web --duration 10ms --output p");
        assert_contains(read_file("p"), "\"nodes\":");
        kill(worker, SIGKILL);
        stop_primary(get_init_pid());
    }
}

static void large_profile_is_complete_and_worker_continues(void **)
{
    write_file("app.js",
               "require('%s');\n"
               "const name = 'é'.repeat(100000);\n"
               "setInterval(eval(`(function ${name}() { for (const end = Date.now() + 5; Date.now() < end;); "
               "})`));\n",
               get_fixture_path("server.js"));
    pid_t worker = start_web("app.js", 1).pid[0];
    WAIT_UNTIL(run_drover("profile web --duration 100ms --output p").status == 0 &&
               strlen(read_file("p")) > 100000);
    AUTO_JSON json_t *profile = json_loads(read_file("p"), 0, nullptr);
    assert_true(json_array_size(json_object_get(profile, "nodes")) > 0);
    assert_int_equal(http_get(port, "/").pid, worker);
}

static void handles_list_server_and_only_app_timers(void **)
{
    static const char *const modes[] = { "--adopt=true", "--adopt=false" };
    write_file("app.js", "require('%s'); setInterval(() => {}, 1e6);", get_fixture_path("server.js"));
    for (size_t i = 0; i < countof(modes); i++) {
        TEST_CASE("%s", modes[i]);
        start_web(format_text("app.js %s", modes[i]), 1);
        const char *handles;
        WAIT_UNTIL(strstr(handles = run_drover("stack web --handles").out, "Timeout"));
        assert_contains(handles, format_text("listening on 127.0.0.1:%d\n", port));
        assert_contains(handles, "\n1 Timeout");
        stop_primary(get_init_pid());
    }
}

static void metrics_work_without_addon(void **)
{
    start_web(format_text("'node --no-addons %s'", get_fixture_path("node_app.js")), 1);
    assert_int_equal(http_get(port, "/allocate").status, 200);
    WAIT_UNTIL(get_metric("drover_requests_total") == 1);
    WAIT_UNTIL(get_metric("drover_gc_pause_seconds_count") > 0);
    wait_for_log("Stacks and profiles");
    http_request(http_connect(port), "/");
    wait_for_log("Migration of connections from a blocked worker");
    assert_int_equal(count_occurrences(read_primary_log(), "disabled in this worker"), 2);
}

/* Writes faulty.js, which runs `handler_code` on SIGUSR2. There, write(text) writes directly to the IPC
 * channel, descriptor 3. */
static void write_faulty_app(const char *handler_code)
{
    write_file("faulty.js",
               "require('%s');\n"
               "const fs = require('fs');\n"
               "const write = (text) => { try { fs.writeSync(3, text); } catch {} };\n"
               "process.on('SIGUSR2', () => { console.log('misbehaving'); %s });\n",
               get_fixture_path("server.js"), handler_code);
}

static void ipc_misuse_affects_only_that_worker(void **)
{
    static const struct {
        const char *handler_code, *expected_log;
    } cases[] = {
        { "write('{\"cmd\":\"NODE_DROVER\",\"relay\":\"\\\\\"}\\n');", "sent a malformed message" },
        { "write('{\"cmd\":\"NODE_CLUSTER\",]\\n');", "sent a malformed message" },
        { "for (;;) write('{\"cmd\":\"NODE_DROVER\",\"settled\":\"1010\"}\\n'.repeat(100));", "misbehaving" },
        { "for (;;) write(JSON.stringify({ cmd: 'NODE_CLUSTER', act: 'queryServer', port: 70000,"
          " data: 'x'.repeat(3000) }) + '\\n');",
          "stopped reading" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i].handler_code);
        write_faulty_app(cases[i].handler_code);
        struct pid_list workers = start_web("faulty.js --drain-timeout 100ms", 2);
        pid_t primary = get_init_pid();
        kill(workers.pid[0], SIGUSR2);
        WAIT_UNTIL(strstr(get_process_output(primary), cases[i].expected_log));
        for (int request = 0; request < 10; request++)
            assert_int_equal(http_get(port, "/").status, 200);
        assert_int_equal(get_serving_pid("web", 1), workers.pid[1]);
        kill(workers.pid[0], SIGKILL);
        stop_primary(primary);
    }
}

static void sibling_serves_when_worker_is_out_of_descriptors(void **)
{
    write_faulty_app(
        "try { for (;;) fs.openSync('/dev/null'); } catch { console.log('no descriptor is left'); }");
    struct pid_list workers = start_web("faulty.js --dispatch round-robin --nofile 64", 2);
    kill(workers.pid[0], SIGUSR2);
    wait_for_log("no descriptor is left");
    for (int request = 0; request < 10; request++)
        assert_int_equal(http_get(port, "/").pid, workers.pid[1]);
}

static void adapter_message_reaches_every_sibling_but_not_sender(void **)
{
    write_faulty_app(
        "process.send({ source: '_sio_adapter', bytes: Buffer.from('hi'), text: '\\ud800\\n' });");
    run_shell_ok("echo \"process.on('message', (m) => console.log(process.pid, 'got', m.bytes ?? m.type));\" "
                 ">>faulty.js");
    struct pid_list workers = start_web("faulty.js", 3);
    kill(workers.pid[0], SIGUSR2);
    wait_for_log(format_text("%d got <Buffer 68 69>", workers.pid[1]));
    wait_for_log(format_text("%d got <Buffer 68 69>", workers.pid[2]));
    assert_not_contains(read_primary_log(), format_text("%d got", workers.pid[0]));

    /* Type 3 is the Socket.IO adapter's message for a worker that has exited. */
    kill(workers.pid[0], SIGKILL);
    wait_for_log(format_text("%d got 3", workers.pid[1]));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(requests_lag_heap_gc_and_pool_are_measured),
        SYSTEM_TEST(blocked_worker_provides_stack_and_profile_and_stops),
        SYSTEM_TEST(stack_and_profile_work_for_every_kind_of_block),
        SYSTEM_TEST(large_profile_is_complete_and_worker_continues),
        SYSTEM_TEST(handles_list_server_and_only_app_timers),
        SYSTEM_TEST(metrics_work_without_addon),
        SYSTEM_TEST(ipc_misuse_affects_only_that_worker),
        SYSTEM_TEST(sibling_serves_when_worker_is_out_of_descriptors),
        SYSTEM_TEST(adapter_message_reaches_every_sibling_but_not_sender),
    };
    return RUN_TESTS(tests, argc, argv);
}
