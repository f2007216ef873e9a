/* `drover dashboard`: access control, the JSON API and the server's limits. tests/apps has the browser tests.
 */
#include <glob.h>
#include <sys/stat.h>

#include "tests/harness/dashboard.h"
#include "tests/harness/releases.h"

static const char *const actions[] = { "reload", "restart", "stop", "start", "scale", "rollback" };

static void start_sleeping_app(const char *name, const char *flags)
{
    run_drover_ok("start 'sleep 1000' --name='%s' --min-uptime 0 --probation 0 %s", name, flags);
}

/* `headers` are lines that end in CRLF. */
static struct response send_raw_request(const struct dashboard *dashboard, const char *method,
                                        const char *path, const char *headers)
{
    struct connection *connection = http_connect(dashboard->port);
    http_send(connection, "%s %s HTTP/1.1\r\n%sContent-Length: 0\r\n\r\n", method, path, headers);
    struct response response = http_read(connection);
    http_close(connection);
    return response;
}

/* Runs an operation to its end, asserts `expected_state`, and returns its output. */
static const char *run_operation(const struct dashboard *dashboard, const char *path, const char *body,
                                 const char *expected_state)
{
    json_t *operation = dashboard_request_json(dashboard, format_text("%s?wait=true", path), body);
    TEST_CASE("%s: %s", path, json_get_string(operation, "output"));
    assert_string_equal(json_get_string(operation, "state"), expected_state);
    return json_get_string(operation, "output");
}

static void api_returns_status_apps_and_follows_the_primary(void **)
{
    struct dashboard dashboard = dashboard_start("");
    assert_string_equal(get_process_output(dashboard.pid),
                        format_text("http://127.0.0.1:%d/#token=%s\n", dashboard.port, dashboard.token));
    assert_int_equal(http_get_at(format_text("127.0.0.2:%d", dashboard.port), "/").error, ECONNREFUSED);
    assert_int_equal(dashboard_request(&dashboard, "apps", nullptr).status, 503);
    assert_true(
        json_is_null(json_object_get(dashboard_request_json(&dashboard, "status", nullptr), "primary")));

    start_sleeping_app("idle", "--no-autostart");
    assert_true(json_equal(dashboard_request_json(&dashboard, "apps", nullptr),
                           json_object_get(get_status_json(), "apps")));
    run_drover_ok("kill");
    assert_int_equal(dashboard_request(&dashboard, "apps", nullptr).status, 503);
    dashboard_stop(&dashboard);
}

static void api_refuses_requests_without_the_token(void **)
{
    start_sleeping_app("web", "");
    pid_t worker_pid = get_serving_pid("web", 0);
    struct dashboard dashboard = dashboard_start(""), other = dashboard_start("");
    const char *const headers[] = {
        "",
        "Authorization: Bearer \r\n",
        format_text("Authorization: Bearer %s\r\n", other.token),
        format_text("Authorization: Bearer %.20s\r\n", dashboard.token),
        format_text("Authorization: Bearer %s0\r\n", dashboard.token),
        format_text("Cookie: token=%s\r\n", dashboard.token),
    };
    for (size_t i = 0; i < countof(headers); i++) {
        TEST_CASE("%s", headers[i]);
        const char *all_headers = format_text("Host: localhost\r\n%s", headers[i]);
        assert_int_equal(send_raw_request(&dashboard, "GET", "/api/v1/apps", all_headers).status, 401);
        assert_int_equal(send_raw_request(&dashboard, "GET", "/api/v1/apps/web/logs", all_headers).status,
                         401);
        assert_int_equal(send_raw_request(&dashboard, "GET", "/missing", all_headers).status, 401);
        assert_int_equal(send_raw_request(&dashboard, "POST", "/api/v1/apps/web/stop", all_headers).status,
                         401);
    }
    assert_int_equal(json_array_size(dashboard_request_json(&dashboard, "operations", nullptr)), 0);
    assert_int_equal(get_serving_pid("web", 0), worker_pid);
}

static void server_checks_host_and_origin(void **)
{
    static const struct {
        const char *host, *origin;
        int expected_status;
    } cases[] = {
        { "localhost:8000", nullptr, 200 },
        { "[::1]:8000", "http://[::1]:8000", 200 },
        { "Ops.test", "https://ops.test", 200 },
        { "other.test", nullptr, 403 },
        { "other.test", "http://other.test", 403 },
        { "localhost.other.test", nullptr, 403 },
        { "127.0.0.1.other.test", nullptr, 403 },
        { "localhost:80@other.test", nullptr, 403 },
        { "192.0.2.1", nullptr, 403 },
        { "[::1", nullptr, 403 },
        { "localhost:8000", "http://localhost:8001", 403 },
        { "localhost:8000", "http://other.test", 403 },
        { "localhost:8000", "null", 403 },
    };
    struct dashboard dashboard = dashboard_start("--allow-host admin.test,ops.test");
    for (size_t i = 0; i < countof(cases); i++) {
        const char *headers = format_text(
            "Host: %s\r\n%sAuthorization: Bearer %s\r\n", cases[i].host,
            cases[i].origin ? format_text("Origin: %s\r\n", cases[i].origin) : "", dashboard.token);
        TEST_CASE("%s", headers);
        assert_int_equal(send_raw_request(&dashboard, "GET", "/", headers).status, cases[i].expected_status);
        assert_int_equal(send_raw_request(&dashboard, "GET", "/api/v1/operations", headers).status,
                         cases[i].expected_status);
    }
}

static void page_is_embedded_and_has_a_strict_policy(void **)
{
    struct dashboard dashboard = dashboard_start("");
    struct response page = send_raw_request(&dashboard, "GET", "/", "Host: localhost\r\n");
    assert_contains(page.body, "<title>drover</title>");
    const char *policy = get_response_header(&page, "Content-Security-Policy");
    assert_contains(policy, "default-src 'none'");
    assert_contains(policy, "frame-ancestors 'none'");
    assert_not_contains(policy, "unsafe");
    assert_contains(send_raw_request(&dashboard, "GET", "/chart.min.js", "Host: localhost\r\n").body,
                    "Chart.js");

    glob_t scripts;
    assert_int_equal(glob("supervisor/dashboard/web/*.js", 0, nullptr, &scripts), 0);
    for (size_t i = 0; i < scripts.gl_pathc; i++) {
        const char *path = strrchr(scripts.gl_pathv[i], '/');
        TEST_CASE("%s", path);
        assert_int_equal(send_raw_request(&dashboard, "GET", path, "Host: localhost\r\n").status, 200);
    }
    globfree(&scripts);
}

static void token_file_is_created_private_and_reused(void **)
{
    struct dashboard first = dashboard_start("--token-file token"),
                     second = dashboard_start("--token-file token");
    assert_string_equal(first.token, second.token);
    struct stat file;
    assert_int_equal(stat(get_temp_path("token"), &file), 0);
    assert_int_equal(file.st_mode & 0777, 0600);

    write_file("token", "\xEF\xBB\xBF"
                        "0123456789abcdef\r\n");
    run_shell_ok("chmod 600 token");
    assert_string_equal(dashboard_start("--token-file token").token, "0123456789abcdef");
    run_shell_ok("chmod 644 token && touch empty && chmod 600 empty");
    assert_contains(run_drover("dashboard --listen %d --token-file token", first.port).err, "every user");
    assert_contains(run_drover("dashboard --listen %d --token-file empty", first.port).err, "16 to 128");
    assert_contains(run_drover("dashboard --listen %d", first.port).err, "Address already in use");
}

static void api_shows_no_environment_value(void **)
{
    setenv("INHERITED", "secret-inherited", 1);
    write_file("variables", "FROM_FILE=secret-file\n");
    run_drover_ok("start \"A=secret-plain B='x secret-quoted' sleep 1000\" --name direct --min-uptime 0 "
                  "--env C=secret-flag --env-file variables");
    run_drover_ok("start 'export D=\"x \\\" secret-shell\" && sleep 1000' --name shell --min-uptime 0");
    struct dashboard dashboard = dashboard_start("");
    static const char *const paths[] = { "status",      "apps",       "events",
                                         "apps/direct", "apps/shell", "apps/direct/releases" };
    for (size_t i = 0; i < countof(paths); i++) {
        TEST_CASE("%s", paths[i]);
        struct response response = dashboard_request(&dashboard, paths[i], nullptr);
        assert_int_equal(response.status, 200);
        assert_not_contains(response.body, "secret-");
    }
    json_t *settings =
        json_object_get(dashboard_request_json(&dashboard, "apps/direct", nullptr), "settings");
    assert_string_equal(json_get_string(settings, "command"), "A=*** B=*** sleep 1000");
}

static void operations_change_the_app_and_report_their_result(void **)
{
    write_file("app/server", "#!/bin/sh\nexec sleep 1000\n");
    run_drover_ok("start app/server --cwd app --name web -i 1 --min-uptime 200ms --probation 0");
    struct dashboard dashboard = dashboard_start("");
    pid_t old_pid = get_serving_pid("web", 0);
    struct response response = dashboard_request(&dashboard, "apps/web/reload", "");
    assert_int_equal(response.status, 202);
    const char *path = format_text("operations/%lld", json_get_integer(parse_json(response.body), "id"));
    assert_contains(run_operation(&dashboard, path, nullptr, "succeeded"), "web: reloaded");
    assert_int_not_equal(get_serving_pid("web", 0), old_pid);

    run_operation(&dashboard, "apps/web/scale", "{\"workers\": 2}", "succeeded");
    assert_int_equal(get_app_number("web", "serving"), 2);
    assert_int_equal(dashboard_request(&dashboard, "apps/web/start", "").status, 409);
    run_operation(&dashboard, "apps/web/stop", "", "succeeded");
    assert_string_equal(get_app_string("web", "state"), "stopped");
    run_operation(&dashboard, "apps/web/start", "", "succeeded");
    old_pid = get_serving_pid("web", 0);
    run_operation(&dashboard, "apps/web/restart", "", "succeeded");
    assert_int_not_equal(get_serving_pid("web", 0), old_pid);

    write_file("app/server", "#!/bin/sh\necho missing module >&2\nexit 1\n");
    assert_contains(run_operation(&dashboard, "apps/web/reload", "", "failed"), "missing module");
    assert_int_equal(json_array_size(dashboard_request_json(&dashboard, "operations", nullptr)), 6);
    dashboard_stop(&dashboard);
}

static void rollback_restores_the_requested_release(void **)
{
    write_file("app/server", "#!/bin/sh\nexec sleep 1000\n");
    run_drover_ok("start app/server --cwd app --name web --min-uptime 0 --probation 0 --kill-timeout 3s");
    run_drover_ok("reload web --kill-timeout 4s");
    struct dashboard dashboard = dashboard_start("");
    assert_int_equal(json_array_size(dashboard_request_json(&dashboard, "apps/web/releases", nullptr)), 2);
    assert_contains(run_operation(&dashboard, "apps/web/rollback", "{\"release\": 9}", "failed"),
                    "no release");
    run_operation(&dashboard, "apps/web/rollback", "{\"release\": 1}", "succeeded");
    assert_contains(dashboard_request(&dashboard, "apps/web", nullptr).body, "\"kill_timeout\":\"3s\"");
}

static void operations_select_one_app_by_its_exact_name(void **)
{
    start_sleeping_app("web", "");
    start_sleeping_app("--watch <b>.*", "");
    struct dashboard dashboard = dashboard_start("");
    static const char *const other_targets[] = { "all", "default", "0", "%2Fweb%2F", "web%00", "--help" };
    for (size_t i = 0; i < countof(other_targets); i++) {
        TEST_CASE("%s", other_targets[i]);
        assert_int_equal(
            dashboard_request(&dashboard, format_text("apps/%s/stop", other_targets[i]), "").status, 404);
    }
    run_operation(&dashboard, "apps/--watch%20%3Cb%3E.*/stop", "", "succeeded");
    assert_string_equal(get_app_string("--watch <b>.*", "state"), "stopped");
    assert_string_equal(get_app_string("web", "state"), "online");
}

static void read_only_dashboard_refuses_every_operation(void **)
{
    start_sleeping_app("web", "");
    struct dashboard dashboard = dashboard_start("--read-only");
    assert_true(json_get_bool(dashboard_request_json(&dashboard, "status", nullptr), "read_only"));
    for (size_t i = 0; i < countof(actions); i++) {
        TEST_CASE("%s", actions[i]);
        assert_int_equal(dashboard_request(&dashboard, format_text("apps/web/%s", actions[i]), "").status,
                         403);
        assert_int_equal(
            dashboard_request(&dashboard, format_text("apps/web/%s", actions[i]), nullptr).status, 405);
    }
}

static void api_names_the_cause_of_an_invalid_request(void **)
{
    const struct {
        const char *path, *body;
        int expected_status;
        const char *expected_error;
    } cases[] = {
        { "apps/web/scale", "", 400, "workers is required" },
        { "apps/web/scale", "{\"workers\": 0}", 400, "from 1 to" },
        { "apps/web/scale", "{\"workers\": 1.5}", 400, "integer" },
        { "apps/web/scale", "workers=2", 400, "JSON object" },
        { "apps/web/rollback", "{\"id\": 2}", 400, "unknown parameter 'id'" },
        { "apps/web/stop?wait=later", "", 400, "true or false" },
        { "apps/web/stop", format_text("%5000s", "{}"), 413, "4096 bytes" },
        { "apps/web/logs?lines=99999999999999999999", nullptr, 400, "lines" },
        { "apps/web/logs?stream=help", nullptr, 400, "out or err" },
        { "apps/web/logs?grep=%ff", nullptr, 400, "UTF-8" },
        { "apps/web/logs?grep=(", nullptr, 400, "regular expression" },
        { "apps/web/series?since=soon", nullptr, 400, "since must be" },
        { "apps/web/series?since=1h&until=2h", nullptr, 400, "earlier" },
        { "apps/missing", nullptr, 404, "no app is named 'missing'" },
        { "operations/1", nullptr, 404, "does not exist" },
        { "missing", nullptr, 404, "does not exist" },
    };
    start_sleeping_app("web", "");
    struct dashboard dashboard = dashboard_start("");
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i].path);
        struct response response = dashboard_request(&dashboard, cases[i].path, cases[i].body);
        assert_int_equal(response.status, cases[i].expected_status);
        assert_contains(json_get_string(parse_json(response.body), "error"), cases[i].expected_error);
    }
    assert_int_equal(json_array_size(dashboard_request_json(&dashboard, "operations", nullptr)), 0);
}

static void api_returns_logs_and_events(void **)
{
    write_file("server", "#!/bin/sh\nprintf 'first <b>\\377\\n'\necho second >&2\nexec sleep 1000\n");
    run_drover_ok("start ./server --name web -i 1 --min-uptime 0");
    run_drover_ok("scale web 2");
    struct dashboard dashboard = dashboard_start("");
    WAIT_UNTIL(json_array_size(dashboard_request_json(&dashboard, "apps/web/logs", nullptr)) == 4);
    struct response response = dashboard_request(&dashboard, "apps/web/logs?stream=out", nullptr);
    assert_contains(response.body, "first <b>");
    assert_not_contains(response.body, "second");

    json_t *lines = dashboard_request_json(&dashboard, "apps/web/logs?grep=%5Es.%2Bd&lines=1", nullptr);
    assert_int_equal(json_array_size(lines), 1);
    assert_string_equal(json_get_string(json_array_get(lines, 0), "message"), "second");
    assert_true(json_get_integer(json_array_get(lines, 0), "time") >= get_app_number("web", "created"));
    assert_int_equal(json_array_size(dashboard_request_json(&dashboard, "apps/web/logs?until=1h", nullptr)),
                     0);

    json_t *events = dashboard_request_json(&dashboard, "apps/web/events?limit=1", nullptr);
    assert_int_equal(json_array_size(events), 1);
    assert_string_equal(json_get_string(json_array_get(events, 0), "kind"), "scale");
    events = dashboard_request_json(&dashboard, "events?kinds=crash,start", nullptr);
    assert_int_equal(json_array_size(events), 1);
    assert_string_equal(json_get_string(json_array_get(events, 0), "kind"), "start");
    dashboard_stop(&dashboard);
}

static void api_returns_the_history_of_a_crash_without_a_primary(void **)
{
    start_sleeping_app("web", "");
    struct dashboard dashboard = dashboard_start("");
    kill(get_serving_pid("web", 0), SIGSEGV);
    WAIT_UNTIL(json_array_size(dashboard_request_json(&dashboard, "events?since=1h&kinds=crash", nullptr)) ==
               1);
    run_drover_ok("kill");
    WAIT_UNTIL(strstr(dashboard_request(&dashboard, "apps/web/crashes", nullptr).body, "SIGSEGV"));
    assert_int_equal(json_array_size(dashboard_request_json(&dashboard, "apps/other/crashes", nullptr)), 0);
    json_t *series = dashboard_request_json(&dashboard, "apps/web/series?since=30d&kinds=crash", nullptr);
    const json_t *markers = json_object_get(series, "events");
    assert_int_equal(json_array_size(markers), 1);
    assert_contains(json_get_string(json_array_get(markers, 0), "text"), "SIGSEGV");
    assert_true(json_get_integer(series, "step") >= 3600 * 1000);
    dashboard_stop(&dashboard);
}

static void server_responds_while_slow_clients_exceed_its_connection_limit(void **)
{
    struct dashboard dashboard = dashboard_start("");
    struct connection *authorized = http_connect(dashboard.port), *oldest = http_connect(dashboard.port);
    dashboard_send_request(&dashboard, authorized, "operations", nullptr);
    assert_int_equal(http_read(authorized).status, 200);
    for (int i = 0; i < 800; i++)
        http_send(http_connect(dashboard.port), "GET /style.css HTTP/1.1\r\nHost: localhost\r\n%s",
                  i % 2 ? "\r\n" : "");
    assert_int_equal(dashboard_request(&dashboard, "status", nullptr).status, 200);
    assert_string_equal(http_read_to_end(oldest), "");
    dashboard_send_request(&dashboard, authorized, "operations", nullptr);
    assert_int_equal(http_read(authorized).status, 200);
    dashboard_stop(&dashboard);
}

static void server_responds_and_stops_while_the_primary_is_paused(void **)
{
    start_sleeping_app("web", "");
    pid_t primary_pid = get_primary_pid();
    struct dashboard dashboard = dashboard_start("");
    kill(primary_pid, SIGSTOP);
    for (int i = 0; i < 20; i++)
        dashboard_send_request(&dashboard, http_connect(dashboard.port), "apps", nullptr);
    WAIT_UNTIL(get_process_status_field(dashboard.pid, "Threads") > 20);
    assert_int_equal(dashboard_request(&dashboard, "operations", nullptr).status, 200);
    dashboard_stop(&dashboard);
    kill(primary_pid, SIGCONT);
}

static void dashboard_runs_as_a_supervised_app(void **)
{
    struct dashboard dashboard = { .port = reserve_port() };
    run_drover_ok("start 'drover dashboard --listen %d --token-file token' --name dashboard --probation 0",
                  dashboard.port);
    const char *contents = read_file("token");
    dashboard.token = format_text("%.*s", (int)strcspn(contents, "\n"), contents);
    assert_int_equal(json_array_size(dashboard_request_json(&dashboard, "apps", nullptr)), 1);
    run_drover_ok("reload dashboard");
    assert_int_equal(json_array_size(dashboard_request_json(&dashboard, "apps", nullptr)), 1);
}

/* Evaluates `expression` with the exports of the page's event_summary.js, and with `events` and `crashes`. */
static const char *evaluate_event_summary(const struct dashboard *dashboard, const char *expression)
{
    write_file("event_summary.mjs", "%s",
               send_raw_request(dashboard, "GET", "/event_summary.js", "Host: localhost\r\n").body);
    write_file("main.mjs",
               "import { buildMarkers, countCrashes } from './event_summary.mjs';\n"
               "const events = %s, crashes = %s;\nprocess.stdout.write(String(%s));\n",
               dashboard_request(dashboard, "apps/web/events", nullptr).body,
               dashboard_request(dashboard, "crashes?since=1h", nullptr).body, expression);
    return run_shell_ok("node main.mjs");
}

static void page_marks_manual_rollback_and_counts_canary_crash(void **)
{
    start_web_app("workers = 1");
    run_shell_ok("drover reload web --kill-timeout 7s && drover rollback web && drover reload web");
    write_web_server("app", "broken");
    assert_int_equal(run_drover("reload web").status, 1);
    struct dashboard dashboard = dashboard_start("");
    WAIT_UNTIL(strstr(run_drover_ok("crashes web"), "broken release"));
    assert_string_equal(evaluate_event_summary(&dashboard, "[buildMarkers(events).map(({ label }) => label), "
                                                           "countCrashes(events, crashes)]"),
                        "Rollback,Deploy,Rollback,Deploy,Deploy,1");
    dashboard_stop(&dashboard);
}

static void api_returns_the_runs_of_a_deleted_job(void **)
{
    write_file("job.sh", "#!/bin/sh\nexit 3\n");
    run_shell_ok("drover start job.sh --name job --schedule '0 0 1 1 *' && drover runJob job");
    wait_for_log("run failed");
    run_shell_ok("drover delete job && drover crashes");
    struct dashboard dashboard = dashboard_start("");
    WAIT_UNTIL(strstr(dashboard_request(&dashboard, "apps/job/runs", nullptr).body, "exited with code 3"));
    assert_int_equal(json_array_size(dashboard_request_json(&dashboard, "apps/other/runs", nullptr)), 0);
    dashboard_stop(&dashboard);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(api_returns_status_apps_and_follows_the_primary),
        SYSTEM_TEST(api_refuses_requests_without_the_token),
        SYSTEM_TEST(server_checks_host_and_origin),
        SYSTEM_TEST(page_is_embedded_and_has_a_strict_policy),
        SYSTEM_TEST(token_file_is_created_private_and_reused),
        SYSTEM_TEST(api_shows_no_environment_value),
        SYSTEM_TEST(operations_change_the_app_and_report_their_result),
        SYSTEM_TEST(rollback_restores_the_requested_release),
        SYSTEM_TEST(operations_select_one_app_by_its_exact_name),
        SYSTEM_TEST(read_only_dashboard_refuses_every_operation),
        SYSTEM_TEST(api_names_the_cause_of_an_invalid_request),
        SYSTEM_TEST(api_returns_logs_and_events),
        SYSTEM_TEST(api_returns_the_history_of_a_crash_without_a_primary),
        SYSTEM_TEST(server_responds_while_slow_clients_exceed_its_connection_limit),
        SYSTEM_TEST(server_responds_and_stops_while_the_primary_is_paused),
        SYSTEM_TEST(dashboard_runs_as_a_supervised_app),
        SYSTEM_TEST(page_marks_manual_rollback_and_counts_canary_crash),
        SYSTEM_TEST(api_returns_the_runs_of_a_deleted_job),
    };
    return RUN_TESTS(tests, argc, argv);
}
