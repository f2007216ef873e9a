/* The systemd fd store and socket units, tested against a mock service manager. tests/vm uses real
 * systemd. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>

#include "common/fdpass.h"
#include "supervisor/base/systemd_protocol.h"
#include "tests/harness/harness.h"

constexpr int STORE_MAX = 16;
constexpr int MIN_STORED_FD = 100;

static struct manager {
    int socket, count;
    struct {
        char name[64];
        int fd;
    } stored[STORE_MAX];
    pthread_t thread;
} manager;

static pthread_mutex_t manager_lock = PTHREAD_MUTEX_INITIALIZER;

/* Takes ownership of `fd`. */
static void store_fd(const char *name, int fd)
{
    if (manager.count < STORE_MAX) {
        snprintf(manager.stored[manager.count].name, sizeof manager.stored->name, "%s", name);
        manager.stored[manager.count++].fd = fcntl(fd, F_DUPFD_CLOEXEC, MIN_STORED_FD);
    }
    close(fd);
}

static void remove_stored_fds(const char *name)
{
    for (int i = manager.count; i-- > 0;) {
        if (strcmp(manager.stored[i].name, name) == 0) {
            close(manager.stored[i].fd);
            manager.stored[i] = manager.stored[--manager.count];
        }
    }
}

/* Processes the pending notify messages, and returns the number of stored descriptors. */
static int poll_stored_fd_count(void)
{
    char text[512];
    struct passed_fds passed;
    pthread_mutex_lock(&manager_lock);
    for (ssize_t size; (size = fdpass_receive(manager.socket, text, sizeof text - 1, &passed)) > 0;) {
        text[size] = '\0';
        const char *name = strstr(text, "FDNAME=") ? strstr(text, "FDNAME=") + strlen("FDNAME=") : "";
        if (strstr(text, "FDSTOREREMOVE=1"))
            remove_stored_fds(name);
        if (strstr(text, "FDSTORE=1") && passed.count == 1)
            store_fd(name, passed.fds[0]);
    }
    int count = manager.count;
    pthread_mutex_unlock(&manager_lock);
    return count;
}

/* The socket's queue may be limited to ten datagrams, so this thread reads it continuously. */
static void *read_messages(void *)
{
    struct pollfd input = { manager.socket, POLLIN };
    while (poll(&input, 1, -1) < 0 || !(input.revents & POLLHUP))
        poll_stored_fd_count();
    return nullptr;
}

static void close_manager(void *)
{
    shutdown(manager.socket, SHUT_RDWR);
    pthread_join(manager.thread, nullptr);
    close(manager.socket);
    while (manager.count > 0)
        close(manager.stored[--manager.count].fd);
}

static int bind_socket(const char *text, int type)
{
    struct address address;
    assert_int_equal(address_parse(text, &address, &(struct error){}), 0);
    int fd = socket(address.any.sa_family, type | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(fd, &address.any, address.length), 0);
    return fd;
}

static void open_manager(void)
{
    manager.socket = bind_socket(format_text("unix:%s", get_temp_path("manager")), SOCK_DGRAM);
    assert_int_equal(pthread_create(&manager.thread, nullptr, read_messages, nullptr), 0);
    add_test_cleanup(close_manager, nullptr);
}

/* Adds a listening socket as a socket unit would, and returns its port. Call it before any primary runs. */
static int add_socket_unit(const char *name)
{
    int port = reserve_port(), fd = bind_socket(format_text("127.0.0.1:%d", port), SOCK_STREAM);
    assert_int_equal(listen(fd, 64), 0);
    store_fd(name, fd);
    return port;
}

/* Starts a primary with the config `ini`, passing the stored descriptors in reverse, since systemd
 * guarantees no ordering. No other primary may be running. */
static pid_t start_service(const char *ini)
{
    const char *names = "";
    for (int i = 0; i < manager.count; i++)
        names = format_text("%s%s%s", manager.stored[i].name, i ? ":" : "", names);
    const char *line = format_text(
        "cd %s && mkdir -p home && exec env NOTIFY_SOCKET=%s FDSTORE=%d LISTEN_PID=$$ LISTEN_FDS=%d "
        "LISTEN_FDNAMES=%s drover run %s >>home/run.log 2>&1",
        get_temp_path(""), get_temp_path("manager"), STORE_MAX, manager.count, names,
        write_file("drover.ini", "%s", ini));
    pid_t pid = fork();
    if (pid == 0) {
        setsid();
        for (int i = 0; i < manager.count; i++)
            dup2(manager.stored[manager.count - 1 - i].fd, SYSTEMD_FIRST_FD + i);
        execl("/bin/sh", "sh", "-c", line, nullptr);
        _exit(127);
    }
    assert_true(pid > 0);
    return pid;
}

static void stop_service(pid_t primary)
{
    kill(primary, SIGTERM);
    WAIT_UNTIL(!is_process_alive(primary));
    poll_stored_fd_count();
}

static const char *format_app_section(const char *name, const char *host, int port)
{
    return format_text("[app %s]\ncommand = drover-demo\nworkers = 2\nlisten = %s:%d\n", name, host, port);
}

static void intercepted_socket_keeps_its_queue_across_primary_restart(void **)
{
    open_manager();
    int port = reserve_port();
    const char *ini = format_text("[app web]\ncommand = %s bind listen\nworkers = 2\nenv.PORT = %d\n",
                                  get_fixture_path("plain_server"), port);
    pid_t primary = start_service(ini);
    WAIT_UNTIL(poll_stored_fd_count() >= 2);
    stop_service(primary);
    struct connection *queued = http_connect(port);
    http_send_get(queued, "/");
    start_service(ini);
    assert_int_equal(http_read(queued).status, 200);
    struct pid_list workers = wait_for_serving("web", 2);
    for (int i = 0; i < workers.count; i++)
        WAIT_UNTIL(http_get(port, "/").pid == workers.pid[i]);
    assert_int_equal(get_app_number("web", "restarts"), 0);
    /* One socket per worker, plus the fallback socket if a connection queued while neither worker was
     * ready. */
    assert_in_range(poll_stored_fd_count(), 2, 3);
}

static void programs_that_probe_their_address_get_it_after_primary_restart(void **)
{
    open_manager();
    int port = reserve_port();
    const char *path = get_temp_path("app.sock");
    write_file("probe.js",
               "require('net').connect(%d, () => process.exit(1)).on('error', () =>\n"
               "  require('http').createServer((_, response) => response.end()).listen(%d));\n",
               port, port);
    write_file("probe.py", "assert socket(AF_UNIX).connect_ex(sys.argv[2][1:]) != 0\n"
                           "server = socket(AF_UNIX); server.bind('app.sock'); server.listen()\n");
    const char *ini =
        format_text("[app node]\ncommand = probe.js\n"
                    "[app plain]\ncommand = python3 %s 'exec(open(\"probe.py\").read())' '#%s'\n",
                    get_fixture_path("socket_server.py"), path);
    pid_t primary = start_service(ini);
    wait_for_serving("node", 1);
    wait_for_serving("plain", 1);
    stop_service(primary);
    struct connection *queued[] = { http_connect(port), http_connect_at(path, nullptr) };
    start_service(ini);
    for (size_t i = 0; i < countof(queued); i++)
        assert_int_equal(http_request(queued[i], "/").status, 200);
    assert_int_equal(get_app_number("node", "restarts") + get_app_number("plain", "restarts"), 0);
}

static void stored_sockets_follow_changed_app_and_host_across_restart(void **)
{
    open_manager();
    int port = reserve_ports(2);
    pid_t primary = start_service(format_text("%s%s", format_app_section("old", "127.0.0.1", port),
                                              format_app_section("wide", "0.0.0.0", port + 1)));
    WAIT_UNTIL(poll_stored_fd_count() == 4);
    stop_service(primary);
    struct connection *queued = http_connect(port);
    http_send_get(queued, "/");
    start_service(format_text("%s%s", format_app_section("new", "127.0.0.1", port),
                              format_app_section("wide", "127.0.0.1", port + 1)));
    assert_int_equal(http_read(queued).status, 200);
    wait_for_serving("wide", 2);
    assert_int_equal(http_get(port + 1, "/").status, 200);
    assert_int_equal(http_get_at(format_text("127.0.0.2:%d", port + 1), "/").error, ECONNREFUSED);

    run_drover_ok("stop new");
    WAIT_UNTIL(poll_stored_fd_count() == 2);
    assert_int_equal(http_get(port, "/").error, ECONNREFUSED);
}

static void assert_response_from_app(const char *name, int port)
{
    struct pid_list workers = wait_for_serving(name, 2);
    assert_true(pid_list_contains(&workers, http_get(port, "/").pid));
}

static void unit_socket_is_matched_by_port_then_by_name(void **)
{
    open_manager();
    int unmatched_port = add_socket_unit("other"), named_port = add_socket_unit("web"),
        configured_port = reserve_port();
    int matched_port = add_socket_unit("drover.socket"), overridden_port = add_socket_unit("api");
    struct connection *early = http_connect(named_port);
    http_send_get(early, "/");
    start_service(format_text("%s%s", format_app_section("web", "127.0.0.1", configured_port),
                              format_app_section("api", "127.0.0.1", matched_port)));
    assert_int_equal(http_read(early).status, 200);
    struct connection *ignored[] = { http_connect(unmatched_port), http_connect(overridden_port) };
    for (size_t i = 0; i < countof(ignored); i++)
        http_send_get(ignored[i], "/");

    static const char *const commands[] = { "true", "drover upgrade", "drover reload web --probation 0",
                                            "drover stop web && drover start web" };
    for (size_t i = 0; i < countof(commands); i++) {
        TEST_CASE("after `%s`", commands[i]);
        run_shell_ok("%s", commands[i]);
        assert_response_from_app("web", named_port);
        assert_response_from_app("api", matched_port);
        assert_int_equal(http_get(configured_port, "/").error, ECONNREFUSED);
    }
    assert_false(http_wait_readable(ignored[0], 0) || http_wait_readable(ignored[1], 0));
    /* systemd already owns a unit's socket, so the primary does not store it again. */
    assert_int_equal(poll_stored_fd_count(), 4);
}

static void shared_port_loses_no_request_across_primary_restart(void **)
{
    int port = reserve_port();
    open_manager();
    const char *ini = format_text("%sshare_port = site\n%sshare_port = site\n",
                                  format_app_section("blue", "127.0.0.1", port),
                                  format_app_section("green", "127.0.0.1", port));
    pid_t primary = start_service(ini);
    wait_for_serving("blue", 2);
    wait_for_serving("green", 2);
    struct traffic *traffic =
        traffic_start(port, (struct load_options){ .rate = 200, .new_connections = true });
    for (int round = 0; round < 3; round++) {
        TEST_CASE("round %d", round);
        stop_service(primary);
        primary = start_service(ini);
        struct pid_list blue = wait_for_serving("blue", 2), green = wait_for_serving("green", 2);
        for (int i = 0; i < 2; i++) {
            WAIT_UNTIL(http_get(port, "/").pid == blue.pid[i]);
            WAIT_UNTIL(http_get(port, "/").pid == green.pid[i]);
        }
        if (round % 2)
            run_drover_ok("delete blue");
    }
    assert_no_requests_lost(traffic_finish(traffic));
    run_drover_ok("stop all");
    WAIT_UNTIL(poll_stored_fd_count() == 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(intercepted_socket_keeps_its_queue_across_primary_restart),
        SYSTEM_TEST(programs_that_probe_their_address_get_it_after_primary_restart),
        SYSTEM_TEST(stored_sockets_follow_changed_app_and_host_across_restart),
        SYSTEM_TEST(unit_socket_is_matched_by_port_then_by_name),
        SYSTEM_TEST(shared_port_loses_no_request_across_primary_restart),
    };
    return RUN_TESTS(tests, argc, argv);
}
