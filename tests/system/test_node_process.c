/* A Node app's options, stop signal and IPC channel work as they do without drover. */
#include "tests/harness/harness.h"

#define LISTEN_SOURCE                                                                         \
    "const server = require('http').createServer((_, response) => response.end(getBody()))\n" \
    "  .listen(process.env.PORT, '127.0.0.1');\n"

static const char *const process_modes[] = { "-i 1", "--adopt=false" };
static int port;

/* Returns whether `node --help` lists `option`. */
static bool has_node_option(const char *option)
{
    return run_shell("node --help | grep -qE -e '%s[ ,=]'", option).status == 0;
}

static pid_t start_web(const char *command, const char *flags)
{
    port = reserve_port();
    setenv("PORT", format_text("%d", port), 1);
    return start_primary("\"%s\" --name web --runtime node --kill-timeout 1h %s", command, flags);
}

/* Asserts that the app is measured by the preload, and reports the options that it has without drover. */
static void assert_options_unchanged(const char *command, const char *expected)
{
    TEST_CASE("%s", command);
    write_file(
        "app.js",
        "const getBody = () => JSON.stringify([globalThis.isInstrumented, require('http').maxHeaderSize,\n"
        "  process.permission?.has('fs.read', '/etc/passwd'), process.execArgv, process.env.NODE_OPTIONS,\n"
        "  Object.keys(process.env).filter((name) => name.startsWith('DROVER_NODE'))]);\n"
        "if (process.env.IS_CONTROL) return process.stdout.write(getBody());\n" LISTEN_SOURCE);
    const char *control = run_shell_ok("export IS_CONTROL=1; %s", command);
    assert_contains(control, expected);
    pid_t primary = start_web(command, "-i 1");
    wait_for_serving("web", 1);
    assert_string_equal(http_get(port, "/").body, control);
    WAIT_UNTIL(get_metric("drover_requests_total") == 1);
    stop_primary(primary);
}

static void option_files_take_effect(void **)
{
    if (!has_node_option("--env-file"))
        skip();
    write_file("instrument.js", "globalThis.isInstrumented = true;");
    write_file(".env", "NODE_OPTIONS=--require ./instrument.js --max-http-header-size=65536\n");
    assert_options_unchanged("node --env-file=.env app.js", "true,65536");
    assert_options_unchanged("true && node --env-file .env app.js", "true,65536");
    assert_options_unchanged("true && exec node --env-file=.env app.js", "true,65536");
    if (!has_node_option("--experimental-config-file"))
        return;
    write_file("node.config.json", "{\"nodeOptions\": {\"max-http-header-size\": 32768}}");
    assert_options_unchanged("node --experimental-config-file=node.config.json app.js", "32768");
    assert_options_unchanged("true && node --experimental-default-config-file app.js", "32768");
}

static void launcher_can_set_node_options_from_a_file(void **)
{
    write_file("bin/dotenv", "#!/usr/bin/env node\n"
                             "process.env.NODE_OPTIONS ?"
                             "?= '--max-http-header-size=65536';\n"
                             "require('child_process').spawn('node', ['app.js'], { stdio: 'inherit' });\n");
    assert_options_unchanged("bin/dotenv", "65536");
}

static void permission_model_applies_however_it_is_enabled(void **)
{
    const char *option = has_node_option("--permission") ? "--permission" : "--experimental-permission";
    if (!has_node_option(option))
        skip();
    const char *flags = format_text("%s --allow-fs-read=%s%s", option, get_temp_path(""),
                                    has_node_option("--allow-net") ? " --allow-net" : "");
    write_file("empty.js", "\n");
    write_file(".env", "NODE_OPTIONS=%s\n", flags);
    assert_options_unchanged(format_text("node -r ./empty.js %s app.js", flags), "false");
    assert_options_unchanged(format_text("NODE_OPTIONS='%s' node app.js", flags), "false");
    assert_options_unchanged(format_text("true && node %s app.js", flags), "false");
    assert_options_unchanged("node --env-file=.env app.js", "false");
    assert_options_unchanged("true && node --env-file=.env app.js", "false");
}

static void write_dependencies(void)
{
    /* Like signal-exit. */
    write_file("node_modules/fallback/index.js",
               "for (const signal of ['SIGTERM', 'SIGINT']) process.on(signal, function raiseSignal() {\n"
               "  if (process.listeners(signal).length > 1) return;\n"
               "  console.log('[fallback]');\n"
               "  process.off(signal, raiseSignal).kill(process.pid, signal);\n"
               "});\n");
    /* Like OpenTelemetry. */
    write_file("node_modules/tracer/index.js", "process.on('SIGTERM', async () => {\n"
                                               "  await require('timers/promises').setTimeout(50);\n"
                                               "  console.log('[flushed]');\n"
                                               "});\n");
}

static void auto_stop_signal_runs_the_apps_handler_and_ends_the_process(void **)
{
    static const struct {
        const char *source, *expected_output;
    } cases[] = {
        { "require('fallback'); require('tracer'); exitOn('SIGINT'); listen();", "[SIGINT]" },
        { "require('fallback'); exitOn('SIGTERM'); listen();", "[SIGTERM]" },
        { "require('fallback'); require('tracer'); listen();", "[flushed][fallback]" },
        { "require('tracer'); setInterval(() => {}, 1000);", "[flushed]" },
        /* A bundle, where every listener is the app's. */
        { "process.on('SIGTERM', () => console.log('[flushed]')); exitOn('SIGINT'); listen();",
          "[flushed][SIGINT]" },
        /* Cleanup that outlasts the quiet period is not interrupted. */
        { "process.once('SIGTERM', () => { setTimeout(exit, 800, 'late'); }); exitOn('SIGINT'); listen();",
          "[late]" },
    };
    write_dependencies();
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i].source);
        write_file(
            "app.js",
            "const exit = (label) => { console.log(`[${label}]`); process.exit(0); };\n"
            "const exitOn = (signal) => process.on(signal, exit);\n"
            "const listen = () => require('net').createServer().listen(process.env.PORT, '127.0.0.1');\n"
            "%s\nconsole.log('started');\n",
            cases[i].source);
        pid_t primary = start_web("node app.js", process_modes[i % 2]);
        WAIT_UNTIL(strstr(get_process_output(primary), "started"));
        if (strstr(cases[i].source, "listen"))
            wait_for_serving("web", 1);
        kill(primary, SIGTERM);
        write_file("output", "%s", wait_for_exit(primary).out);
        assert_string_equal(run_shell_ok("grep -oE '\\[[A-Za-z]+\\]' output | tr -d '\\n'"),
                            cases[i].expected_output);
    }
}

static void message_listener_keeps_process_alive_until_stop(void **)
{
    /* No handler calls process.exit(). */
    write_file("app.js", "process.on('message', (message) => console.log('got', message));\n"
                         "process.on('SIGINT', () => console.log('got SIGINT'));\n"
                         "process.send('ready');\n");
    for (size_t i = 0; i < countof(process_modes); i++) {
        TEST_CASE("%s", process_modes[i]);
        pid_t primary = start_web("node app.js", format_text("%s --wait-ready %s", process_modes[i],
                                                             i ? "--shutdown-with-message" : ""));
        wait_for_serving("web", 1);
        assert_contains(run_drover_ok("stack web --handles"), "Pipe");
        assert_int_equal(get_app_number("web", "restarts"), 0);
        stop_primary(primary);
        wait_for_log(i ? "got shutdown" : "got SIGINT");
    }
}

static void script_exits_without_a_message_listener_of_its_own(void **)
{
    write_file("node_modules/library/index.js", "process.on('message', () => {});");
    write_file("app.js", "require('library');\n"
                         "process.once('message', () => {});\n"
                         "process.off('message', process.listeners('message').at(-1));\n");
    assert_int_equal(wait_for_exit(start_web("node app.js", "--no-autorestart")).status, 0);
}

static void disconnect_exits_worker_with_code_0(void **)
{
    write_file("app.js", "const getBody = () => '';\n" LISTEN_SOURCE
                         "server.on('listening', () => process.disconnect());\n");
    assert_int_equal(wait_for_exit(start_web("node app.js", "-i 1 --no-autorestart")).status, 0);
    assert_int_equal(wait_for_exit(start_web("node app.js", "--no-autorestart")).status, 0);
    assert_not_contains(read_primary_log(), "SIGTERM");
}

static void app_serves_after_disconnect_in_fork_mode(void **)
{
    write_file("app.js",
               "const getBody = () => `${process.pid} connected=${process.connected}`;\n" LISTEN_SOURCE
               "process.on('disconnect', () => console.log('got disconnect'));\n"
               "server.on('listening', () => process.disconnect());\n");
    pid_t primary = start_web("node app.js", "--adopt=false");
    pid_t worker = wait_for_serving("web", 1).pid[0];
    wait_for_log("got disconnect");
    assert_string_equal(http_get(port, "/").body, format_text("%d connected=false", worker));
    WAIT_UNTIL(get_metric("drover_requests_total") == 1);
    stop_primary(primary);
    assert_int_equal(count_occurrences(read_primary_log(), "got disconnect"), 1);
}

static void relay_preserves_values_that_json_cannot_represent(void **)
{
    write_file(
        "app.js",
        "const createValues = () => [new Uint8Array([1, 2, 3]).subarray(1), new ArrayBuffer(2),\n"
        "  { nested: [new Float64Array([0.5]), Buffer.from('x'), new Date(0), new Map([[1, 2n]])] }];\n"
        "const data = { values: createValues(), document: { toJSON: () => 'json' } };\n"
        "setInterval(() => process.send({ source: '_sio_adapter', data }), 50);\n"
        "process.once('message', (message) => console.log('equal:',\n"
        "  require('util').isDeepStrictEqual(message.data, { values: createValues(), document: 'json' "
        "})));\n");
    start_web("node app.js", "-i 2");
    wait_for_log("equal:");
    assert_contains(read_primary_log(), "equal: true");
}

static void openmetrics_counter_has_one_name_with_suffix(void **)
{
    write_file("node_modules/prom-client/lib/registry.js",
               "module.exports = class {\n"
               "  contentType = 'application/openmetrics-text; version=1.0.0';\n"
               "  registerMetric() {}\n"
               "  getMetricsAsJSON = () => [\n"
               "    { name: 'orders', type: 'counter', values: [{ value: 3 }] },\n"
               "    { name: 'visits_total', type: 'counter', values: [{ value: 4 }] },\n"
               "    { name: 'budget', type: 'gauge', values: [{ value: -Infinity }] }];\n"
               "};\n");
    write_file("app.js", "globalThis.registry = new (require('prom-client/lib/registry'))();\n"
                         "registry.registerMetric();\nsetInterval(() => {}, 1000);\n");
    start_web("node app.js", "");
    WAIT_UNTIL(get_status_json() && get_metric("orders_total") == 3);
    assert_true(get_metric("visits_total") == 4);
    assert_contains(run_drover_ok("metrics"), "budget{app=\"web\"} -Inf");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(option_files_take_effect),
        SYSTEM_TEST(launcher_can_set_node_options_from_a_file),
        SYSTEM_TEST(permission_model_applies_however_it_is_enabled),
        SYSTEM_TEST(auto_stop_signal_runs_the_apps_handler_and_ends_the_process),
        SYSTEM_TEST(message_listener_keeps_process_alive_until_stop),
        SYSTEM_TEST(script_exits_without_a_message_listener_of_its_own),
        SYSTEM_TEST(disconnect_exits_worker_with_code_0),
        SYSTEM_TEST(app_serves_after_disconnect_in_fork_mode),
        SYSTEM_TEST(relay_preserves_values_that_json_cannot_represent),
        SYSTEM_TEST(openmetrics_counter_has_one_name_with_suffix),
    };
    return RUN_TESTS(tests, argc, argv);
}
