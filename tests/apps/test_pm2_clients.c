/* drover with PM2's real client library and a published exporter, and its `pm2` command beside the real one.
 */
#include <limits.h>

#include "tests/harness/harness.h"

static const char *get_script_path(const char *name)
{
    char path[PATH_MAX];
    assert_non_null(realpath(format_text("tests/apps/pm2/%s", name), path));
    return format_text("%s", path);
}

/* Returns the port for tests/apps/pm2/app.js. */
static int set_up_environment(void)
{
    int port = reserve_port();
    setenv("PORT", format_text("%d", port), 1);
    setenv("NODE_PATH", get_build_path("apps/pm2/node_modules"), 1);
    /* Otherwise PM2 contacts its vendor. */
    setenv("PM2_DISCRETE_MODE", "true", 1);
    setenv("PM2_DISABLE_VERSION_CHECK", "true", 1);
    run_shell_ok("mkdir bin && ln -s %s bin/pm2", get_build_path("drover"));
    return port;
}

static void run_scenario(const char *name)
{
    pid_t pid = start_background("env PM2_HOME=%s node %s %s", get_temp_path("home"),
                                 get_script_path("client.js"), name);
    WAIT_UNTIL_WITHIN(3 * DEFAULT_TIMEOUT_MS, !is_process_alive(pid));
    struct command_result result = wait_for_exit(pid);
    if (result.status != 0)
        FAIL("%s exited with %d:\n%s", name, result.status, result.err);
    assert_false(file_exists("home/pm2.pid"));
}

static void library_starts_changes_and_deletes_apps(void **)
{
    set_up_environment();
    run_shell_ok("bin/pm2 ping");
    run_scenario("manageApps");
}

static void library_reload_replaces_each_worker_once_and_loses_no_request(void **)
{
    int port = set_up_environment();
    run_drover_ok("start %s --name web -i 4 --probation 0 --rollback-window 0", get_script_path("app.js"));
    struct traffic *traffic = traffic_start(port, (struct load_options){ .rate = 200 });
    run_scenario("reloadTwice");
    assert_no_requests_lost(traffic_finish(traffic));
}

static void bus_delivers_logs_messages_exceptions_and_process_events(void **)
{
    set_up_environment();
    run_shell_ok("bin/pm2 ping");
    run_scenario("receiveEvents");
}

static void library_triggers_action_in_each_instance(void **)
{
    set_up_environment();
    run_drover_ok("start %s --name web -i 2", get_script_path("app.js"));
    run_scenario("triggerAction");
}

static void library_stays_connected_across_upgrade_and_crash(void **)
{
    set_up_environment();
    expect_primary_crashes();
    run_drover_ok("start %s --name web", get_script_path("app.js"));
    run_scenario("surviveRestartsOfPrimary");
}

static void app_lists_and_reloads_itself_with_default_settings(void **)
{
    int port = set_up_environment();
    write_file("self.js", "const pm2 = require('pm2');\n"
                          "require('node:http').createServer((request, response) => {\n"
                          "  if (request.url === '/reload') pm2.reload('self', () => {});\n"
                          "  pm2.list((error, list) => response.end(list.map(({ name }) => name).join()));\n"
                          "}).listen(process.env.PORT, '127.0.0.1');\n");
    run_drover_ok("start self.js -i 2 --probation 0");
    assert_string_equal(http_get(port, "/reload").body, "self,self");
    WAIT_UNTIL(get_app_number("self", "restarts") == 2 && get_worker_pids("self", nullptr).count == 2);
    assert_string_equal(http_get(port, "/").body, "self,self");
    assert_false(file_exists("home/pm2.pid"));
}

/* The exporter brings version 2 of the library. */
static void published_exporter_reports_apps(void **)
{
    int port = set_up_environment(), exporter_port = reserve_port();
    write_file("listen.js",
               "const { Server } = require('node:http'), { listen } = Server.prototype;\n"
               "Server.prototype.listen = function () { return listen.call(this, %d, '127.0.0.1'); };\n",
               exporter_port);
    run_drover_ok("start %s --name web -i 2", get_script_path("app.js"));
    run_drover_ok("start %s --node-args='--require %s'",
                  get_build_path("apps/pm2/node_modules/pm2-prometheus-exporter/exporter.js"),
                  get_temp_path("listen.js"));
    assert_int_equal(http_get(port, "/").status, 200);
    const char *text = http_get(exporter_port, "/metrics").body;
    assert_true(parse_metric(text, "pm2_up{name=\"web\"}") == 2);
    assert_true(parse_metric(text, "pm2_memory{name=\"web\",instance=\"1\"}") > 1e6);
    run_drover_ok("stop web");
    assert_true(parse_metric(http_get(exporter_port, "/metrics").body, "pm2_up{name=\"web\"}") == 0);
}

static const char *run_deploy_script(const char *bin_directory)
{
    pid_t pid = start_background("env PATH=%s:\"$PATH\" PM2_HOME=%s %s", bin_directory,
                                 get_temp_path("pm2-home"), get_script_path("deploy.sh"));
    WAIT_UNTIL_WITHIN(20 * DEFAULT_TIMEOUT_MS, !is_process_alive(pid));
    return wait_for_exit(pid).out;
}

static void deploy_script_gets_same_results_as_from_real_pm2(void **)
{
    set_up_environment();
    write_file("expected", "%s", run_deploy_script(get_build_path("apps/pm2/node_modules/.bin")));
    assert_contains(read_file("expected"), "pm2 id web => 0 [ 0 ]");
    write_file("actual", "%s", run_deploy_script(get_temp_path("bin")));
    assert_string_equal(run_shell("diff expected actual").out, "");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(library_starts_changes_and_deletes_apps),
        SYSTEM_TEST(library_reload_replaces_each_worker_once_and_loses_no_request),
        SYSTEM_TEST(bus_delivers_logs_messages_exceptions_and_process_events),
        SYSTEM_TEST(library_triggers_action_in_each_instance),
        SYSTEM_TEST(library_stays_connected_across_upgrade_and_crash),
        SYSTEM_TEST(app_lists_and_reloads_itself_with_default_settings),
        SYSTEM_TEST(published_exporter_reports_apps),
        SYSTEM_TEST(deploy_script_gets_same_results_as_from_real_pm2),
    };
    return RUN_TESTS(tests, argc, argv);
}
