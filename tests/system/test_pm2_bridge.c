/* The `pm2` command, and the sockets of PM2's client library. tests/apps/test_pm2_clients.c uses the real
 * one. */
#include <endian.h>
#include <grp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "tests/harness/harness.h"

constexpr uid_t OTHER_UID = 65533;

static struct connection *connect_socket(const char *name)
{
    return http_connect_at(format_text("unix:%s/%s", get_temp_path("home"), name), nullptr);
}

static void send_call(struct connection *connection, const char *method, const char *argument)
{
    const char *const parts[] = {
        format_text("j:{\"type\":\"call\",\"method\":\"%s\",\"args\":[%s]}", method, argument), "s:1:0"
    };
    AUTO_BUFFER struct buffer frame = {};
    buffer_puts(&frame, "\x12");
    for (size_t i = 0; i < countof(parts); i++) {
        buffer_append(&frame, &(uint32_t){ htobe32((uint32_t)strlen(parts[i])) }, sizeof(uint32_t));
        buffer_puts(&frame, parts[i]);
    }
    http_send_bytes(connection, frame.data, frame.length);
}

static bool receive_bytes(struct connection *connection, void *bytes, size_t size)
{
    assert_true(http_wait_readable(connection, DEFAULT_TIMEOUT_MS));
    return recv(connection->fd, bytes, size, MSG_WAITALL) == (ssize_t)size;
}

/* Returns both arguments of the next frame as one text, or "" if the connection has closed. */
static const char *receive_frame(struct connection *connection)
{
    const char *text = "";
    char header;
    if (!receive_bytes(connection, &header, 1))
        return text;
    for (int i = 0; i < 2; i++) {
        uint32_t length;
        assert_true(receive_bytes(connection, &length, sizeof length));
        AUTO_FREE char *argument = calloc(1, be32toh(length) + 1);
        assert_true(receive_bytes(connection, argument, be32toh(length)));
        text = format_text("%s%s ", text, argument);
    }
    return text;
}

static const char *call_method(struct connection *connection, const char *method, const char *argument)
{
    send_call(connection, method, argument);
    return receive_frame(connection);
}

/* Returns 0 if the init process has no bridge as a child. */
static pid_t find_bridge_pid(void)
{
    return (pid_t)strtol(run_shell("for pid in $(cat /proc/%d/task/*/children); do "
                                   "grep -qs -e --pm2-bridge /proc/$pid/cmdline && echo $pid; done",
                                   get_init_pid())
                             .out,
                         nullptr, 10);
}

static void start_demo(const char *flags)
{
    run_drover_ok("start drover-demo --name web --listen 127.0.0.1:%d --probation 0 %s", reserve_port(),
                  flags);
}

static void pm2_command_has_pm2_output_and_exit_statuses(void **)
{
    run_shell_ok("ln -s %s pm2", get_build_path("drover"));
    write_file("job.sh", "#!/bin/sh\nexec sleep 1000\n");
    static const struct {
        const char *arguments;
        int status;
        const char *output;
    } steps[] = {
        { "-v", 0, "7.1.4\n" },
        { "describe job", 1, "job doesn't exist" },
        { "restart job", 1, "Process or Namespace job not found" },
        { "logs job --nostream", 0, "" },
        { "frobnicate", 1, "unknown command" },
        { "ping", 0, "{ msg: 'pong' }\n" },
        { "start job.sh --min-uptime 0 --env COLOR=red", 0, "│ online │" },
        { "start job.sh", 1, "Script already launched" },
        { "jlist", 0, "\"COLOR\":\"red\"" },
        { "prettylist", 0, "status: 'online'," },
        { "show job", 0, "│ exec mode         │ fork_mode" },
        { "scale job 1", 1, "Nothing to do" },
        { "deploy production", 1, "`deploy` over SSH has no counterpart" },
        { "stop job", 0, "│ stopped │" },
        { "ls -m", 0, "status : stopped\n" },
        { "delete all", 0, "" },
        { "start job.sh --min-uptime 0", 0, "│ 0  │ job " },
    };
    for (size_t i = 0; i < countof(steps); i++) {
        TEST_CASE("pm2 %s", steps[i].arguments);
        struct command_result result = run_shell("./pm2 %s", steps[i].arguments);
        assert_contains(result.status ? result.err : result.out, steps[i].output);
        assert_int_equal(result.status, steps[i].status);
    }
}

static void pm2_runtime_runs_file_in_foreground(void **)
{
    run_shell_ok("ln -s %s pm2-runtime", get_build_path("drover"));
    write_file("apps.json", "{\"name\": \"job\", \"script\": \"echo started; exec sleep 1000\"}");
    pid_t pid = start_background("./pm2-runtime start apps.json --raw");
    WAIT_UNTIL(strstr(get_process_output(pid), "started\n"));
    stop_primary(pid);
}

static void bridge_runs_on_demand_and_sockets_survive_every_restart(void **)
{
    expect_primary_crashes();
    start_demo("");
    assert_int_equal(find_bridge_pid(), 0);
    struct connection *connection = connect_socket("rpc.sock");
    assert_contains(call_method(connection, "getMonitorData", "{}"), "\"status\":\"online\"");
    run_drover_ok("upgrade");
    kill(get_primary_pid(), SIGKILL);
    assert_contains(call_method(connection, "getMonitorData", "{}"), "\"status\":\"online\"");

    kill(find_bridge_pid(), SIGKILL);
    assert_string_equal(receive_frame(connection), "");
    connection = connect_socket("rpc.sock");
    assert_contains(call_method(connection, "ping", "{}"), "pong");
    pid_t bridge_pid = find_bridge_pid();
    http_close(connection);
    WAIT_UNTIL(!is_process_alive(bridge_pid));
    run_drover_ok("kill");
    assert_false(file_exists("home/rpc.sock"));
}

static void reload_of_every_id_replaces_each_worker_once(void **)
{
    start_demo("-i 3");
    struct connection *connection = connect_socket("rpc.sock");
    for (int round = 1; round <= 2; round++) {
        call_method(connection, "getMonitorData", "{}");
        for (int id = 0; id < 3; id++) {
            assert_contains(call_method(connection, "reloadProcessId", format_text("{\"id\":%d}", id)),
                            format_text("\"pm_id\":%d", id));
            call_method(connection, "notifyByProcessId", "{}");
        }
        assert_int_equal(get_app_number("web", "restarts"), 3 * round);
    }
}

static void packet_reaches_app_and_its_reply_and_logs_reach_bus(void **)
{
    write_file("echo.js", "process.on('message', ({ data }) => {\n"
                          "  if (data === 'log') console.log(process.env.PM2_HOME);\n"
                          "  else process.send({ type: 'echo', data });\n"
                          "});\n"
                          "process.send('ready');\n");
    run_drover_ok("start echo.js --wait-ready");
    struct connection *bus = connect_socket("pub.sock"), *connection = connect_socket("rpc.sock");
    assert_contains(call_method(connection, "sendDataToProcessId", "{\"id\":0,\"topic\":\"a\",\"data\":7}"),
                    "\"success\":true");
    assert_contains(receive_frame(bus), "s:echo j:{\"data\":7,");
    send_call(connection, "sendDataToProcessId",
              "{\"id\":0,\"topic\":\"a\",\"data\":[7,10000000000000000000]}");
    assert_contains(receive_frame(connection), "\"success\":true");
    assert_contains(receive_frame(bus), "s:echo j:{\"data\":[7,1e19],");
    call_method(connection, "sendDataToProcessId", "{\"id\":0,\"topic\":\"a\",\"data\":\"log\"}");
    assert_contains(receive_frame(bus),
                    format_text("s:log:out j:{\"data\":\"%s\\n\"", get_temp_path("home")));
    assert_contains(call_method(connection, "sendDataToProcessId",
                                "{\"id\":0,\"topic\":\"a\",\"data\":1,\"cmd\":\"NODE_DROVER\"}"),
                    "\"error\"");
}

static void invalid_call_gets_error_and_invalid_frame_closes_connection(void **)
{
    start_demo("");
    struct connection *connection = connect_socket("rpc.sock");
    assert_contains(call_method(connection, "getReport", "{}"), "does not implement");
    assert_contains(call_method(connection, "prepare", "[]"), "prepare needs an object");
    assert_contains(call_method(connection, "deleteProcessId", "null"), "null : id unknown");
    assert_contains(call_method(connection, "sendDataToProcessId", "{\"id\":0,\"topic\":\"a\",\"data\":1}"),
                    "no open IPC channel");
    http_send_bytes(connection, "\x12\xff\xff\xff\xff", 5);
    assert_string_equal(receive_frame(connection), "");
}

static bool is_ping_answered_for_group(gid_t gid)
{
    assert_int_equal(setegid(gid), 0);
    assert_int_equal(seteuid(OTHER_UID), 0);
    struct connection *connection = connect_socket("rpc.sock");
    assert_int_equal(seteuid(0), 0);
    assert_int_equal(setegid(0), 0);
    return connection->fd >= 0 && strstr(call_method(connection, "ping", "{}"), "pong");
}

static void sockets_accept_only_users_of_control_socket(void **)
{
    if (geteuid() != 0)
        skip();
    start_demo(format_text("--control-group %s", getgrgid(1)->gr_name));
    assert_int_equal(chmod(get_temp_path(""), 0755), 0);
    assert_int_equal(chmod(get_temp_path("home"), 0711), 0);
    assert_true(is_ping_answered_for_group(1));
    assert_int_equal(connect_socket("pub.sock")->error, 0);
    assert_string_equal(run_shell_ok("stat -c %%a home/rpc.sock home/pub.sock"), "660\n660\n");
    assert_int_equal(chmod(get_temp_path("home/rpc.sock"), 0666), 0);
    assert_false(is_ping_answered_for_group(OTHER_UID));
}

static void socket_of_running_pm2_daemon_is_not_replaced(void **)
{
    run_shell_ok("mkdir -p home");
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "%s", get_temp_path("home/rpc.sock"));
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(listen(fd, 8), 0);
    const char *inode = run_shell_ok("stat -c %%i home/rpc.sock");
    start_demo("");
    wait_for_log("PM2's client library cannot connect");
    run_drover_ok("kill");
    assert_string_equal(run_shell_ok("stat -c %%i home/rpc.sock"), inode);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(pm2_command_has_pm2_output_and_exit_statuses),
        SYSTEM_TEST(pm2_runtime_runs_file_in_foreground),
        SYSTEM_TEST(bridge_runs_on_demand_and_sockets_survive_every_restart),
        SYSTEM_TEST(reload_of_every_id_replaces_each_worker_once),
        SYSTEM_TEST(packet_reaches_app_and_its_reply_and_logs_reach_bus),
        SYSTEM_TEST(invalid_call_gets_error_and_invalid_frame_closes_connection),
        SYSTEM_TEST(sockets_accept_only_users_of_control_socket),
        SYSTEM_TEST(socket_of_running_pm2_daemon_is_not_replaced),
    };
    return RUN_TESTS(tests, argc, argv);
}
