/* The sockets that a Node app can listen on, and the ways in which it can be started. */
#include "tests/harness/harness.h"

static const char *const modes[] = { "reuseport", "round-robin", "shared" };

/* Listens on every socket type at once, and prints the resulting ports. */
static const char all_sockets_app[] =
    "import cluster from 'node:cluster'; import dgram from 'node:dgram'; import http from 'node:http';\n"
    "import net from 'node:net'; import { once } from 'node:events'; import url from 'node:url';\n"
    "if (process.argv[1] !== url.fileURLToPath(import.meta.url)) throw new Error('not the entry point');\n"
    "const port = Number(process.argv[2]);\n"
    "const web = () => http.createServer((_, response) => response.end(`${process.pid}`));\n"
    "const udp = dgram.createSocket('udp4', (_, from) => udp.send(`${process.pid}`, from.port));\n"
    "const raw = net.createServer((socket) => socket.end('greeting'));\n"
    "const all = [web().listen(port), web().listen(0, '127.0.0.1'), web().listen('web.sock'),\n"
    "  raw.listen(port + 1, '127.0.0.1'), udp.bind(port, '127.0.0.1')];\n"
    "await Promise.all(all.map((server) => once(server, 'listening')));\n"
    "const [twice] = await once(web().listen(port), 'error');\n"
    "console.log(`any port ${all[1].address().port}, named ${all[0].address().port}, ${twice.code}`);\n"
    "process.send(cluster.isWorker && 'ready');\n";

static void wait_for_response_from_each(const char *address, struct pid_list workers)
{
    for (int i = 0; i < workers.count; i++) {
        TEST_CASE("%s, slot %d", address, i);
        WAIT_UNTIL(http_get_at(address, "/").pid == workers.pid[i]);
    }
}

static void every_socket_type_is_shared_in_every_mode(void **)
{
    write_file("app.mjs", "%s", all_sockets_app);
    for (size_t i = 0; i < countof(modes); i++) {
        TEST_CASE("%s", modes[i]);
        int port = reserve_ports(2);
        pid_t primary = start_primary("app.mjs -i 2 --wait-ready --dispatch %s -- %d", modes[i], port);
        struct pid_list workers = wait_for_serving(nullptr, 2);
        WAIT_UNTIL(count_occurrences(get_process_output(primary), "any port ") == 2);
        int any_port = (int)strtol(strstr(get_process_output(primary), "any port ") + 9, nullptr, 10);
        const char *line = format_text("any port %d, named %d, EADDRINUSE", any_port, port);
        assert_int_equal(count_occurrences(get_process_output(primary), line), 2);

        /* The kernel chooses which worker accepts from a shared socket, so not every worker need respond. */
        if (strcmp(modes[i], "shared") != 0) {
            wait_for_response_from_each(format_text("127.0.0.1:%d", port), workers);
            wait_for_response_from_each(format_text("127.0.0.1:%d", any_port), workers);
        }
        assert_true(pid_list_contains(&workers, http_get(port, "/").pid));
        assert_true(pid_list_contains(&workers, http_get(any_port, "/").pid));
        assert_true(pid_list_contains(&workers, http_get_at(get_temp_path("web.sock"), "/").pid));
        assert_string_equal(http_read_to_end(http_connect(port + 1)), "greeting");
        const char *echo = run_shell_ok("timeout 20 bash -c 'exec 5<>/dev/udp/127.0.0.1/%d; echo >&5; "
                                        "dd status=none count=1 <&5'",
                                        port);
        assert_true(pid_list_contains(&workers, (pid_t)strtol(echo, nullptr, 10)));
        stop_primary(primary);
    }
}

static int reserve_env_port(void)
{
    int port = reserve_port();
    setenv("PORT", format_text("%d", port), 1);
    return port;
}

static void worker_gets_no_traffic_before_ready(void **)
{
    int port = reserve_env_port();
    start_primary("%s -i 1 --wait-ready -- ready", get_fixture_path("node_app.js"));
    wait_for_log("listening in");
    struct connection *early = http_connect(port);
    http_send_get(early, "/facts");
    assert_false(http_wait_readable(early, 200));
    kill(wait_for_workers(nullptr, "starting", 1).pid[0], SIGUSR2);
    assert_contains(http_read(early).body, "worker=true instance=0 options=undefined listeners=0");
}

static void start_fails_when_ready_is_never_sent(void **)
{
    reserve_env_port();
    struct command_result start =
        run_drover("start %s --wait-ready --ready-timeout 300ms", get_fixture_path("node_app.js"));
    assert_int_equal(start.status, 1);
    assert_contains(start.err, "ready");
}

static void server_shares_port_behind_npm_and_migration_script(void **)
{
    int port = reserve_env_port();
    write_file("migrate.js", "const probe = require('net').createServer().listen(0, () => probe.close());");
    write_file("package.json", "{\"scripts\": {\"start\": \"node migrate.js && node %s ready sigint\"}}",
               get_fixture_path("node_app.js"));
    setenv("NODE_OPTIONS", "--no-warnings", 1);
    setenv("npm_config_update_notifier", "false", 1);
    pid_t primary = start_primary("'npm start' -i 2 --wait-ready");
    WAIT_UNTIL(count_occurrences(read_primary_log(), "listening in") == 2);
    struct pid_list workers = wait_for_workers(nullptr, "starting", 2);
    for (int i = 0; i < workers.count; i++) {
        assert_contains(read_primary_log(), format_text("listening in %d", workers.pid[i]));
        kill(workers.pid[i], SIGUSR2);
    }
    wait_for_serving(nullptr, 2);
    wait_for_response_from_each(format_text("127.0.0.1:%d", port), workers);
    assert_contains(http_get(port, "/facts").body, "options=--no-warnings ");
    stop_primary(primary);
    assert_int_equal(count_occurrences(read_primary_log(), "got SIGINT"), 2);
}

static void app_is_cluster_primary_in_fork_mode(void **)
{
    int port = reserve_ports(2);
    write_file(
        "app.js",
        "const cluster = require('cluster');\n"
        "const web = () => require('http').createServer((_, response) => response.end(`${process.pid}`));\n"
        "if (cluster.isWorker) web().listen(%d, () => process.send('up'));\n"
        "else cluster.fork().on('message', () => {\n"
        "  console.log('port', web().listen(%d, () => process.send('ready')).address().port);\n"
        "  web().listen(%d).on('error', ({ code }) => console.log(code));\n"
        "});\n",
        port + 1, port, port);
    start_primary("app.js --name web --adopt=false --wait-ready --probation 0");
    pid_t old = wait_for_serving("web", 1).pid[0];
    wait_for_log(format_text("port %d", port));
    wait_for_log("EADDRINUSE");
    assert_int_equal(get_process_status_field(http_get(port + 1, "/").pid, "PPid"), old);

    struct connection *keep_alive = http_connect(port);
    assert_int_equal(http_request(keep_alive, "/").pid, old);
    run_drover_ok("reload web");
    WAIT_UNTIL(!is_process_alive(old));
    assert_int_equal(http_request(keep_alive, "/").pid, get_serving_pid("web", 0));
    assert_int_equal(get_process_status_field(http_get(port + 1, "/").pid, "PPid"),
                     get_serving_pid("web", 0));
}

static void server_is_killed_when_wrapper_exits(void **)
{
    int port = reserve_env_port();
    write_file("app.js", "require('%s'); process.on('SIGTERM', () => {});", get_fixture_path("server.js"));
    start_primary("'node app.js; echo over' --name web --listen 127.0.0.1:%d --kill-timeout 100ms", port);
    pid_t first = wait_for_serving("web", 1).pid[0];
    assert_int_equal(http_get(port, "/").pid, first);
    kill((pid_t)get_process_status_field(first, "PPid"), SIGKILL);
    wait_for_replacement("web", 0, first);
    assert_false(is_process_alive(first));

    pid_t second = http_get(port, "/").pid;
    run_drover_ok("stop web");
    assert_false(is_process_alive(second));
}

static void script_exits_when_its_work_is_done(void **)
{
    write_file("job.js", "process.send({ big: 'x'.repeat(5 << 20) }, "
                         "() => console.log('sent'));");
    pid_t primary = start_primary("job.js --no-autorestart");
    wait_for_log("sent");
    WAIT_UNTIL(!is_process_alive(primary) || strcmp(get_app_string(nullptr, "state"), "stopped") == 0);
    wait_for_log("over the limit of 4 MiB");
}

static void preload_is_inactive_in_threads_and_children(void **)
{
    write_file("app.js",
               "const threads = require('worker_threads');\n"
               "const who = threads.isMainThread ? process.argv[2] : 'thread';\n"
               "if (who) console.log(who, require('cluster').isWorker, process.env.NODE_OPTIONS,\n"
               "  require('diagnostics_channel').hasSubscribers('http.server.request.start'));\n"
               "else new threads.Worker(__filename), require('child_process').fork(__filename, ['child']);\n"
               "if (!who) setInterval(() => {}, 1000);\n");
    start_primary("app.js");
    wait_for_log("thread false undefined false");
    wait_for_log("child false undefined false");
}

static void app_runs_with_warning_when_preload_is_dropped(void **)
{
    int port = reserve_env_port();
    start_primary("'true && NODE_OPTIONS= node %s' --runtime node", get_fixture_path("server.js"));
    WAIT_UNTIL(http_get(port, "/").status == 200);
    run_drover("scale server 2");
    wait_for_log("no Node process has joined drover");
}

/* Uses a copy of drover in a directory whose name needs quoting, with a preload that is edited to depend
 * on a missing Node internal. */
static void app_runs_with_warning_when_preload_is_broken(void **)
{
    const char *directory = get_temp_path("a \"b\" c");
    run_shell_ok("mkdir '%s' && cp -r '%s' '%s' '%s' '%s'", directory, get_build_path("drover"),
                 get_build_path("droverd"), get_build_path("node"), directory);
    run_shell_ok("sed -i s/cluster._getServer\\;/cluster._gone\\;/ '%s/node/servers.js'", directory);
    for (size_t i = 0; i < 2; i++) {
        TEST_CASE("%s", modes[i]);
        int port = reserve_env_port();
        pid_t primary = start_background("'%s/drover' run %s -i 1 --dispatch %s --listen 127.0.0.1:%d",
                                         directory, get_fixture_path("server.js"), modes[i], port);
        pid_t worker = wait_for_serving(nullptr, 1).pid[0];
        for (int request = 0; request < 40; request++)
            assert_int_equal(http_get(port, "/").pid, worker);
        stop_primary(primary);
        assert_contains(get_process_output(primary), "cluster._getServer is missing");
        assert_contains(get_process_output(primary), "the preload is not running");
    }
}

static void unrelated_process_cannot_join_worker(void **)
{
    int port = reserve_env_port();
    start_primary("%s --listen 127.0.0.1:%d", get_fixture_path("server.js"), port);
    pid_t worker = wait_for_serving(nullptr, 1).pid[0];
    run_shell_ok("node -e \"require('net').connect('/proc/%d/fd/10').resume()\"", worker);
    wait_for_log("is not part of this worker");
    assert_int_equal(http_get(port, "/").pid, worker);
}

static void worker_of_another_user_joins_and_is_profiled(void **)
{
    if (geteuid() != 0)
        skip();
    int port = reserve_env_port();
    run_shell_ok("chmod 755 . && cp -r '%s' '%s' '%s' '%s' .", get_build_path("drover"),
                 get_build_path("droverd"), get_build_path("node"), get_fixture_path("server.js"));
    start_background("./drover run 'true && node server.js' --name web --user nobody --listen 127.0.0.1:%d",
                     port);
    pid_t worker = wait_for_serving("web", 1).pid[0];
    assert_int_not_equal(get_process_status_field(worker, "Uid"), 0);
    assert_int_equal(http_get(port, "/").pid, worker);
    WAIT_UNTIL(run_drover("profile web --duration 20ms --output web.cpuprofile").status == 0);
    assert_contains(read_file("web.cpuprofile"), "\"nodes\":");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(every_socket_type_is_shared_in_every_mode),
        SYSTEM_TEST(worker_gets_no_traffic_before_ready),
        SYSTEM_TEST(start_fails_when_ready_is_never_sent),
        SYSTEM_TEST(server_shares_port_behind_npm_and_migration_script),
        SYSTEM_TEST(app_is_cluster_primary_in_fork_mode),
        SYSTEM_TEST(server_is_killed_when_wrapper_exits),
        SYSTEM_TEST(script_exits_when_its_work_is_done),
        SYSTEM_TEST(preload_is_inactive_in_threads_and_children),
        SYSTEM_TEST(app_runs_with_warning_when_preload_is_dropped),
        SYSTEM_TEST(app_runs_with_warning_when_preload_is_broken),
        SYSTEM_TEST(unrelated_process_cannot_join_worker),
        SYSTEM_TEST(worker_of_another_user_joins_and_is_profiled),
    };
    return RUN_TESTS(tests, argc, argv);
}
