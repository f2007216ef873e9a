/* The ports that the primary holds between workers. */
#include "tests/harness/plain.h"

static void assert_port_survives_crash_and_reload(int port)
{
    for (int round = 0; round < 2; round++) {
        TEST_CASE("round %d", round);
        pid_t first = wait_for_serving("web", 1).pid[0];
        kill(first, SIGKILL);
        pid_t second = wait_for_replacement("web", 0, first);
        assert_int_equal(http_get(port, "/").pid, second);
        run_drover_ok("reload web");
        assert_int_equal(http_get(port, "/").pid, wait_for_replacement("web", 0, second));
    }
}

static void node_app_that_probes_its_port_gets_it_again(void **)
{
    static const char *const flags[] = { "", "-i 1" };
    write_file(
        "app.js",
        "const port = +process.env.PORT;\n"
        "const server = require('http').createServer((_, response) => response.end(`${process.pid}`));\n"
        "require('net').connect(port, 'localhost', () => server.listen(0))\n"
        "  .on('error', ({ code }) => server.listen(code === 'ECONNREFUSED' ? port : 0));\n");
    for (size_t i = 0; i < countof(flags); i++) {
        TEST_CASE("flags '%s'", flags[i]);
        int port = reserve_plain_port();
        pid_t primary = start_primary("app.js --name web --probation 0 %s", flags[i]);
        assert_port_survives_crash_and_reload(port);
        stop_primary(primary);
    }
}

static void node_worker_that_probes_after_its_sibling_listens_gets_the_same_port(void **)
{
    write_file("app.js",
               "const net = require('net'), port = +process.env.PORT;\n"
               "const listen = (port) => require('http').createServer((_, response) => "
               "response.end(`${process.pid}`)).listen(port);\n"
               "const wait = `until [ -e listening ]; do sleep 0.01; done`;\n"
               "if (process.env.NODE_APP_INSTANCE === '1') require('child_process').execSync(wait);\n"
               "net.connect(port, 'localhost', () => listen(0)).on('error', () => listen(port));\n");
    int port = reserve_plain_port();
    start_primary("app.js --name web -i 2");
    WAIT_UNTIL(http_get(port, "/").status == 200);
    write_file("listening", "\n");
    pid_t late_worker = wait_for_serving("web", 2).pid[1];
    WAIT_UNTIL(http_get(port, "/").pid == late_worker);
}

static void plain_program_that_probes_its_port_gets_it_again(void **)
{
    int port = reserve_plain_port();
    start_primary("python3 --name web -i 1 --probation 0 -- %s "
                  "'is_free = socket().connect_ex((\"127.0.0.1\", PORT)) != 0' "
                  "'server = create_server((\"127.0.0.1\", PORT if is_free else 0))' "
                  "'create_connection((\"127.0.0.1\", PORT)).close()'",
                  get_fixture_path("socket_server.py"));
    assert_port_survives_crash_and_reload(port);
}

#define PROBE_AND_LISTEN                                           \
    "'is_free = socket().connect_ex((\"127.0.0.1\", PORT)) != 0' " \
    "'server = create_server((\"127.0.0.1\", PORT if is_free else 0))' "
#define AWAIT_GO_UNLESS_SLOT_0 \
    "'while os.environ[\"DROVER_SLOT\"] != \"0\" and not os.path.exists(\"go\"): time.sleep(0.05)' "

/* The health probe keeps a worker starting until it listens on PORT. */
static void start_python_server(const char *flags, const char *statements)
{
    start_primary("python3 --name web --min-uptime 50ms --health-url / %s -- %s %s", flags,
                  get_fixture_path("socket_server.py"), statements);
}

static void plain_worker_that_probes_after_its_sibling_listens_gets_the_same_port(void **)
{
    int port = reserve_plain_port();
    start_python_server("-i 2", AWAIT_GO_UNLESS_SLOT_0 PROBE_AND_LISTEN);
    wait_for_serving("web", 1);
    write_file("go", "\n");
    struct pid_list workers = wait_for_serving("web", 2);
    assert_all_workers_respond(port, &workers);
}

static void plain_program_that_probes_its_listen_address_gets_it(void **)
{
    int port = reserve_plain_port();
    start_python_server(format_text("--listen 127.0.0.1:%d", port), PROBE_AND_LISTEN);
    pid_t worker = wait_for_serving("web", 1).pid[0];
    assert_int_equal(http_get(port, "/").pid, worker);
    assert_int_equal(get_app_number("web", "restarts"), 1);
}

static void plain_worker_is_not_respawned_when_its_sibling_has_a_private_port_too(void **)
{
    int port = reserve_plain_port();
    start_python_server("-i 2",
                        "'socket().connect_ex((\"127.0.0.1\", PORT + 1))' "
                        "'private = create_server((\"127.0.0.1\", 0))' "
                        "'open(\"private\" + os.environ[\"DROVER_SLOT\"], \"w\")' " AWAIT_GO_UNLESS_SLOT_0
                        "'server = create_server((\"127.0.0.1\", PORT))'");
    wait_for_serving("web", 1);
    WAIT_UNTIL(file_exists("private1"));
    /* Long enough for slot 1 to be sampled as idle. */
    sleep_ms(300);
    write_file("go", "\n");
    struct pid_list workers = wait_for_serving("web", 2);
    assert_all_workers_respond(port, &workers);
    assert_int_equal(get_app_number("web", "restarts"), 0);
}

static void port_refuses_connections_when_app_is_not_respawned(void **)
{
    for (int is_configured = 0; is_configured < 2; is_configured++) {
        TEST_CASE("is_configured %d", is_configured);
        int port = reserve_plain_port();
        run_drover_ok("start %s --name web --no-autorestart %s -- bind listen",
                      get_fixture_path("plain_server"),
                      is_configured ? format_text("--listen 127.0.0.1:%d", port) : "");
        kill(wait_for_serving("web", 1).pid[0], SIGKILL);
        WAIT_UNTIL(http_connect(port)->error == ECONNREFUSED);
        run_drover_ok("restart web");
        assert_int_equal(http_get(port, "/").status, 200);
        run_drover_ok("delete web");
    }
    run_drover_ok("kill");
}

static void port_refuses_connections_when_respawned_worker_chooses_another(void **)
{
    int port = reserve_plain_port();
    start_primary("python3 --name web -- %s 'server = create_server((\"127.0.0.1\", PORT + "
                  "os.path.exists(\"moved\")))'",
                  get_fixture_path("socket_server.py"));
    pid_t first = wait_for_serving("web", 1).pid[0];
    write_file("moved", "%s", "");
    kill(first, SIGKILL);
    wait_for_replacement("web", 0, first);
    /* The port is kept for 10 s, since the worker may be about to request it. */
    struct connection *queued = http_connect(port);
    assert_int_equal(queued->error, 0);
    assert_true(http_wait_readable(queued, 2 * DEFAULT_TIMEOUT_MS));
    WAIT_UNTIL(http_connect(port)->error == ECONNREFUSED);
    assert_int_equal(http_get(port + 1, "/").status, 200);
}

static void log_names_io_uring_when_listener_is_made_through_it(void **)
{
    int port = reserve_plain_port();
    if (run_shell("%s check", get_fixture_path("io_uring_server")).status != 0)
        skip();
    pid_t primary = start_primary("%s --name web", get_fixture_path("io_uring_server"));
    wait_for_log(format_text("127.0.0.1:%d. drover cannot intercept a bind through io_uring", port));
    stop_primary(primary);
    start_primary("%s --name web --listen 127.0.0.1:%d", get_fixture_path("io_uring_server"), port);
    wait_for_log("it uses io_uring, and exited without calling listen()");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(node_app_that_probes_its_port_gets_it_again),
        SYSTEM_TEST(node_worker_that_probes_after_its_sibling_listens_gets_the_same_port),
        SYSTEM_TEST(plain_program_that_probes_its_port_gets_it_again),
        SYSTEM_TEST(plain_worker_that_probes_after_its_sibling_listens_gets_the_same_port),
        SYSTEM_TEST(plain_program_that_probes_its_listen_address_gets_it),
        SYSTEM_TEST(plain_worker_is_not_respawned_when_its_sibling_has_a_private_port_too),
        SYSTEM_TEST(port_refuses_connections_when_app_is_not_respawned),
        SYSTEM_TEST(port_refuses_connections_when_respawned_worker_chooses_another),
        SYSTEM_TEST(log_names_io_uring_when_listener_is_made_through_it),
    };
    return RUN_TESTS(tests, argc, argv);
}
