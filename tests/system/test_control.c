/* The control socket: access control, and the primary's behaviour with invalid, idle and slow clients. */
#include <grp.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "supervisor/api/requests.h"
#include "supervisor/client/control_client.h"
#include "tests/harness/harness.h"

constexpr int OWNER_UID = 65534;
constexpr int OTHER_UID = 65533;
constexpr int CLIENT_COUNT = 1000;

static int port;

static pid_t run_demo(const char *flags)
{
    port = reserve_port();
    pid_t primary = start_primary("drover-demo --name web --listen 127.0.0.1:%d %s", port, flags);
    wait_for_serving("web", 1);
    return primary;
}

static struct connection *connect_control(void)
{
    struct connection *connection = http_connect_at(get_temp_path("home/control.sock"), nullptr);
    assert_int_equal(connection->error, 0);
    return connection;
}

/* Sends `request` and returns the first line of the response, or "" if the primary closes the connection. */
static const char *send_control_request(struct connection *connection, const char *request)
{
    http_send(connection, "%s\n", request);
    AUTO_CLIENT struct client client = { .fd = dup(connection->fd) };
    AUTO_JSON json_t *line = nullptr;
    AUTO_BUFFER struct buffer text = {};
    struct error err;
    if (client_receive(&client, DEFAULT_TIMEOUT_MS, &line, &err) == 0)
        json_print(line, &text);
    return format_text("%s", buffer_get_text(&text));
}

/* Runs `drover COMMAND` as `uid`, with the setpriv flags `groups`, and returns its exit code. It forks
 * directly because the harness runs commands as nobody, who cannot change user. */
static int run_drover_as(int uid, const char *groups, const char *command)
{
    pid_t child = fork();
    if (child == 0) {
        execl("/bin/sh", "sh", "-c",
              format_text("setpriv --reuid %d %s %s %s >/dev/null 2>&1", uid, groups,
                          get_build_path("drover"), command),
              nullptr);
        _exit(127);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WEXITSTATUS(status);
}

static void control_socket_accepts_only_owner_root_and_control_group(void **)
{
    if (geteuid() != 0)
        skip();
    run_unprivileged();
    assert_int_equal(chmod(get_temp_path(""), 0755), 0);
    const char *without_group = "--regid 65533 --clear-groups", *with_group = "--regid 65533 --groups 1";
    pid_t primary = run_demo("");
    assert_int_equal(chmod(get_temp_path("home"), 0711), 0);
    assert_int_equal(run_drover_as(0, without_group, "status"), 0);
    assert_int_equal(run_drover_as(OTHER_UID, with_group, "status"), 1);
    /* The primary checks the peer's credentials, regardless of the socket file's mode. */
    assert_int_equal(chmod(get_temp_path("home/control.sock"), 0666), 0);
    assert_int_equal(run_drover_as(OTHER_UID, with_group, "kill"), 1);
    stop_primary(primary);

    run_demo(format_text("--control-group %s", getgrgid(1)->gr_name));
    assert_int_equal(run_drover_as(OTHER_UID, without_group, "stop web"), 1);
    assert_int_equal(run_drover_as(OTHER_UID, "--regid 1 --clear-groups", "status"), 0);
    assert_int_equal(run_drover_as(OTHER_UID, with_group, "scale web 2"), 0);
    assert_int_equal(get_worker_pids("web", "serving").count, 2);

    assert_int_equal(run_drover_as(0, without_group, "save"), 0);
    struct stat file;
    assert_int_equal(stat(get_temp_path("home/saved.jsonl"), &file), 0);
    assert_int_equal(file.st_uid, OWNER_UID);
    /* Root must not run another user's saved commands with root's privileges. */
    run_drover_ok("kill");
    assert_int_equal(run_drover_as(0, without_group, "resurrect"), 1);
    assert_false(file_exists("home/control.sock"));
}

static void control_socket_works_when_home_exceeds_socket_path_limit(void **)
{
    setenv("DROVER_HOME", get_temp_path(format_text("%0200d/with space/%0200d", 1, 2)), 1);
    run_drover_ok("start drover-demo --listen 127.0.0.1:%d", reserve_port());
    assert_contains(run_drover("run drover-demo --listen 127.0.0.1:%d", reserve_port()).err, "already runs");
    run_shell_ok("drover upgrade && drover save && test -S \"$DROVER_HOME/control.sock\" && drover kill");
    run_shell_ok("test ! -e \"$DROVER_HOME/control.sock\"");
}

static void invalid_requests_get_error_responses(void **)
{
    run_demo("");
    static const char *const cases[][2] = {
        { "hello", "not JSON" },
        { "[]", "does not know" },
        { "{\"do\":\"dance\"}", "does not know" },
        { "{\"do\":\"stop\",\"apps\":[7]}", "no app is named" },
        { "{\"do\":\"scale\",\"apps\":[\"web\"],\"count\":4294967297}", "cannot have" },
        { "{\"do\":\"signal\",\"apps\":[\"web\"],\"signal\":-9}", "no such signal" },
        { "{\"do\":\"inquire\",\"apps\":[\"web\"]}", "needs a topic" },
        { "{\"do\":\"refresh\"}", "renewal must be" },
        { "{\"do\":\"apply\",\"renewal\":\"reload\"}", "a plan needs" },
        { "{\"do\":\"apply\",\"renewal\":\"reload\",\"plan\":{\"source\":{},\"apps\":[{}]}}", "error" },
        { "{\"do\":\"ping\"}\n{\"do\":\"ping\"}", "one request at a time" },
        { "{\"do\":\"ping\"}", "result" },
    };
    struct connection *connection = connect_control();
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i][0]);
        assert_contains(send_control_request(connection, cases[i][0]), cases[i][1]);
    }

    AUTO_FREE char *oversized = calloc(2, MAX_CONTROL_REQUEST_BYTES);
    http_send_bytes(connection, oversized, 2 * MAX_CONTROL_REQUEST_BYTES);
    assert_string_equal(send_control_request(connection, ""), "");
    assert_string_equal(get_app_string("web", "state"), "online");
}

static void control_socket_responds_with_many_idle_and_slow_clients(void **)
{
    /* With round-robin dispatch, each connection needs an iteration of the primary's event loop. */
    pid_t primary = run_demo("--dispatch round-robin");
    assert_int_equal(prlimit(get_primary_pid(), RLIMIT_NOFILE, &(struct rlimit){ 256, 256 }, nullptr), 0);
    int before = count_process_fds(primary);
    struct traffic *traffic =
        traffic_start(port, (struct load_options){ .rate = 100, .new_connections = true });

    AUTO_CLIENT struct client early_client = CLIENT_INIT;
    struct error err;
    assert_int_equal(client_connect(&early_client, nullptr, &err), 0);
    static const char *const requests[] = { "", "{\"do\":", "{\"do\":\"status\"}\n",
                                            "{\"do\":\"events\",\"follow\":true}\n" };
    for (size_t i = 0; i < CLIENT_COUNT; i++)
        http_send(connect_control(), "%s", requests[i % countof(requests)]);
    assert_int_equal(
        client_request(&early_client, json_pack("{ss}", "do", "ping"), nullptr, nullptr, nullptr, &err), 0);
    run_drover_ok("scale web 2");
    assert_no_requests_lost(traffic_finish(traffic));
    assert_in_range(count_process_fds(primary), before, before + 48);
    stop_primary(primary);
}

static void control_socket_responds_when_primary_is_out_of_descriptors(void **)
{
    pid_t primary = run_demo("");
    /* Idle clients fill every gap in the descriptor table, so the lowered limit leaves no free descriptor. */
    for (int i = 0; i < 32; i++)
        assert_contains(send_control_request(connect_control(), "{\"do\":\"ping\"}"), "result");
    rlim_t count = (rlim_t)count_process_fds(primary);
    assert_int_equal(prlimit(get_primary_pid(), RLIMIT_NOFILE, &(struct rlimit){ count, count }, nullptr), 0);
    for (int i = 0; i < 5; i++) {
        connect_control();
        assert_string_equal(get_app_string("web", "state"), "online");
    }
    run_drover_ok("kill");
    assert_int_equal(wait_for_exit(primary).status, 0);
}

static void operation_continues_when_client_disconnects(void **)
{
    run_demo("--probation 200ms");
    pid_t old = get_serving_pid("web", 0);
    static const char *const requests[] = {
        "{\"do\":\"refresh\",\"apps\":[\"web\"],\"renewal\":\"reload\"}",
        "{\"do\":\"inquire\",\"apps\":[\"web\"],\"topic\":\"stack\"}",
        "{\"do\":\"metrics\"}",
        "{\"do\":\"events\",\"follow\":true}",
    };
    for (size_t i = 0; i < countof(requests); i++) {
        struct connection *connection = connect_control();
        http_send(connection, "%s\n", requests[i]);
        http_close(connection);
    }
    WAIT_UNTIL(!is_process_alive(old));
    wait_for_serving("web", 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(control_socket_accepts_only_owner_root_and_control_group),
        SYSTEM_TEST(control_socket_works_when_home_exceeds_socket_path_limit),
        SYSTEM_TEST(invalid_requests_get_error_responses),
        SYSTEM_TEST(control_socket_responds_with_many_idle_and_slow_clients),
        SYSTEM_TEST(control_socket_responds_when_primary_is_out_of_descriptors),
        SYSTEM_TEST(operation_continues_when_client_disconnects),
    };
    return RUN_TESTS(tests, argc, argv);
}
