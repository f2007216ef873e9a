/* Interception of a plain program's bind(2) and listen(2) calls. */
#include "tests/harness/plain.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "supervisor/base/socket_options.h"

static void python_server_shares_port_without_listen_setting(void **)
{
    int port = reserve_port();
    pid_t primary =
        start_primary("'python3 -m http.server -b 127.0.0.1 %d' -i 2 --name web --min-uptime 30s", port);
    wait_for_serving("web", 2);
    for (int slot = 0; slot < 2; slot++) {
        TEST_CASE("slot %d", slot);
        WAIT_UNTIL(http_get(port, "/").status == 200 &&
                   strstr(read_primary_log(), format_text("web:%d | 127.0.0.1", slot)));
    }
    /* Python requests a backlog of 5, which the primary overrides. */
    assert_true(get_metric("drover_accept_queue_max_connections") > 100);
    stop_primary(primary);
    assert_int_equal(http_get(port, "/").error, ECONNREFUSED);
}

static void assert_port_shared_across_kill(const char *steps)
{
    int port = reserve_plain_port();
    struct pid_list workers = run_plain_app(steps, 4, "");
    assert_all_workers_respond(port, &workers);
    assert_survives_kill(port, &workers);
}

static void workers_share_port_when_one_is_killed(void **)
{
    assert_port_shared_across_kill("bind listen");
}

static void workers_share_port_when_unprivileged_and_bound_from_thread(void **)
{
    run_unprivileged();
    assert_port_shared_across_kill("thread");
}

static void workers_share_ipv4_mapped_address(void **)
{
    int port = reserve_plain_port();
    struct pid_list workers = run_plain_app("mapped bind listen", 2, "--health-url /health");
    assert_all_workers_respond(port, &workers);
}

static void connections_queue_while_only_worker_restarts(void **)
{
    int port = reserve_plain_port();
    const char *go_path = write_file("go", "%s", "");
    pid_t first = run_plain_app("await bind listen", 1, "").pid[0];
    unlink(go_path);
    kill(first, SIGKILL);
    wait_for_workers("web", "starting", 1);
    struct connection *queued = http_connect(port);
    http_send_get(queued, "/");
    write_file("go", "%s", "");
    assert_int_equal(http_read(queued).status, 200);
}

static void server_pid_is_reported_when_behind_wrapper(void **)
{
    int port = reserve_plain_port();
    start_primary("'%s bind listen; echo over' --name web", get_fixture_path("plain_server"));
    pid_t server = wait_for_serving("web", 1).pid[0];
    assert_int_equal(http_get(port, "/").pid, server);
}

static void child_listens_on_socket_bound_by_parent(void **)
{
    int port = reserve_plain_port();
    struct pid_list workers = run_plain_app("bind fork listen", 2, "");
    assert_all_workers_respond(port, &workers);
}

static void replaced_socket_keeps_options_flags_and_epoll_registration(void **)
{
    int port = reserve_plain_port();
    run_plain_app("epoll bind listen", 1, "--probation 0");
    const char *options = "nodelay=1 keepalive=1 cloexec=1 nonblock=1";
    assert_contains(http_get(port, "/options").body, options);
    /* The first worker's socket is replaced in listen(2), and a later worker's in bind(2). */
    run_drover_ok("reload web");
    assert_contains(http_get(port, "/options").body, options);
}

static void blocking_socket_stays_blocking_without_blocking_primary(void **)
{
    int port = reserve_plain_port();
    struct pid_list workers = run_plain_app("bind listen", 2, "");
    assert_contains(http_get(port, "/options").body, "nodelay=1 keepalive=0 cloexec=1 nonblock=0");
    run_drover_ok("scale web 1");
    WAIT_UNTIL(!is_process_alive(workers.pid[1]));
    assert_int_equal(count_responses_from(port, 20, workers.pid[0]), 20);
    assert_non_null(get_status_json());
}

static void interception_ignores_client_udp_and_port_0_sockets(void **)
{
    int port = reserve_plain_port();
    pid_t worker = run_plain_app("udp any-port bind listen connect udp bind-again", 1, "").pid[0];
    assert_int_equal(http_get(port, "/").pid, worker);
    assert_int_equal(get_app_number("web", "restarts"), 0);
}

static void port_is_released_when_worker_closes_it(void **)
{
    int port = reserve_plain_port();
    pid_t worker = run_plain_app("probe bind listen", 1, "").pid[0];
    assert_int_equal(http_get(port, "/").pid, worker);
    assert_int_equal(http_connect(port + 1)->error, ECONNREFUSED);
    WAIT_UNTIL(http_connect(port + 2)->error == ECONNREFUSED);
}

static void reload_does_not_require_port_that_old_worker_closed(void **)
{
    int port = reserve_plain_port();
    pid_t old = run_plain_app("bind listen temporary-port", 1, "--probation 0 --ready-timeout 10s").pid[0];
    WAIT_UNTIL(http_connect(port + 1)->error == 0);
    write_file("go", "%s", "");
    assert_int_equal(count_responses_from(port, 1, old), 1);
    run_drover_ok("reload web");
}

static void bind_fails_when_port_is_in_use(void **)
{
    int port = reserve_plain_port();
    start_background("%s bind listen", get_fixture_path("plain_server"));
    WAIT_UNTIL(http_connect(port)->error == 0);
    start_plain_app("bind listen", 1, "");
    wait_for_log("Address already in use");
}

static void interception_ignores_other_ports_when_listen_is_set(void **)
{
    int port = reserve_plain_port();
    pid_t worker =
        run_plain_app("own-port bind listen", 1, format_text("--listen 127.0.0.1:%d", port)).pid[0];
    assert_int_equal(http_get(port, "/").pid, worker);
    assert_int_equal(http_connect(port + 1)->error, 0);
}

static void socket_shutdown_in_one_worker_does_not_affect_others(void **)
{
    int port = reserve_plain_port();
    run_plain_app("shut-on-term bind listen", 8, "--probation 0");
    for (int round = 0; round < 3; round++) {
        TEST_CASE("round %d", round);
        assert_reloads_without_loss(port, "/");
        struct pid_list workers = wait_for_serving("web", 8);
        assert_all_workers_respond(port, &workers);
    }
}

static int duplicate_listening_socket(pid_t worker)
{
    AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, worker, 0);
    for (int number = 3; number < 32; number++) {
        AUTO_CLOSE int fd = (int)syscall(SYS_pidfd_getfd, pidfd, number, 0);
        if (socket_get_option(fd, SOL_SOCKET, SO_ACCEPTCONN))
            return take_fd(&fd);
    }
    FAIL("worker %d has no listening socket", worker);
}

/* Concurrent shutdown() calls can wake the primary in another order than their sockets leave the group.
 * SHUT_WR, which only wakes the waiters of a listening socket, makes that order deterministic. */
static void shut_down_with_reversed_hangups(const struct pid_list *workers)
{
    AUTO_CLOSE int first_fd = duplicate_listening_socket(workers->pid[0]);
    AUTO_CLOSE int second_fd = duplicate_listening_socket(workers->pid[1]);
    pid_t primary = get_primary_pid();
    kill(primary, SIGSTOP);
    assert_return_code(shutdown(second_fd, SHUT_WR), errno);
    assert_return_code(shutdown(first_fd, SHUT_RDWR), errno);
    assert_return_code(shutdown(second_fd, SHUT_RDWR), errno);
    kill(primary, SIGCONT);
}

static void steering_reaches_each_worker_when_hangups_are_reordered(void **)
{
    static const char *const hosts[] = { "127.0.0.1", "[::]", "[::ffff:127.0.0.1]" };
    for (size_t i = 0; i < countof(hosts); i++) {
        TEST_CASE("host %s", hosts[i]);
        int port = reserve_plain_port();
        setenv("BIND_HOST", hosts[i], true);
        pid_t primary = start_plain_app("bind listen", 2, "");
        struct pid_list first_workers = wait_for_serving("web", 2);
        /* These workers get the last sockets of the group, which the kernel then moves. */
        run_drover_ok("scale web 4");
        shut_down_with_reversed_hangups(&first_workers);
        for (int slot = 0; slot < 2; slot++)
            wait_for_replacement("web", slot, first_workers.pid[slot]);
        run_drover_ok("scale web 3");
        struct pid_list workers = wait_for_serving("web", 3);
        assert_all_workers_respond(port, &workers);

        /* The measurement of the order leaves no trace. */
        assert_true(get_metric("drover_accept_queue_overflows_total") == 0);
        AUTO_CLOSE int fd = duplicate_listening_socket(workers.pid[2]);
        assert_int_equal(socket_get_option(fd, IPPROTO_IP, IP_MINTTL), 0);
        assert_int_equal(socket_get_option(fd, IPPROTO_IPV6, IPV6_MINHOPCOUNT), 0);
        stop_primary(primary);
    }
}

static void worker_listens_again_after_socket_shutdown(void **)
{
    static const char *const cases[] = { "bind listen shut bind listen", "bind listen pause listen" };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i]);
        int port = reserve_plain_port();
        pid_t worker = run_plain_app(cases[i], 1, "").pid[0];
        assert_int_equal(http_get(port, "/").pid, worker);
        run_drover_ok("kill");
    }
}

static void program_is_supervised_when_it_never_listens(void **)
{
    pid_t primary = start_primary("'sleep 1000' --name web -i 2 --min-uptime 50ms");
    struct pid_list workers = wait_for_serving("web", 2);
    kill(workers.pid[0], SIGKILL);
    WAIT_UNTIL(get_app_number("web", "restarts") == 1);
    wait_for_serving("web", 2);
    stop_primary(primary);
    assert_false(is_process_alive(workers.pid[1]));
}

static void worker_has_no_seccomp_filter_when_adopt_is_false(void **)
{
    run_unprivileged();
    int port = reserve_plain_port();
    pid_t worker = run_plain_app("bind listen", 1,
                                 format_text("--adopt=false --health-url http://127.0.0.1:%d/health", port))
                       .pid[0];
    assert_int_equal(http_get(port, "/").pid, worker);
    assert_int_equal(get_process_status_field(worker, "Seccomp_filters"),
                     get_process_status_field(getpid(), "Seccomp_filters"));
    assert_int_equal(get_process_status_field(worker, "NoNewPrivs"),
                     get_process_status_field(getpid(), "NoNewPrivs"));
}

/* Runs one primary as a worker of another. The outer seccomp filter makes the kernel refuse the inner one.
 * The outer primary does not intercept PORT, because its `listen` names another port. */
static void start_nested_primary(int worker_count)
{
    start_primary(
        "--name outer --runtime plain --listen 127.0.0.1:%d --ready-timeout 1m 'env PORT=%s DROVER_HOME=%s "
        "drover run %s -i %d --min-uptime 50ms -- bind listen'",
        reserve_port(), getenv("PORT"), get_temp_path("inner"), get_fixture_path("plain_server"),
        worker_count);
}

static void single_worker_runs_when_filter_is_refused(void **)
{
    int port = reserve_plain_port();
    start_nested_primary(1);
    wait_for_log("is ready");
    WAIT_UNTIL(http_get(port, "/").status == 200);
    assert_not_contains(read_primary_log(), "socket_activation");
}

static void log_suggests_socket_activation_when_filter_is_refused(void **)
{
    reserve_plain_port();
    start_nested_primary(2);
    wait_for_log("socket_activation");
}

/* Makes pidfd_getfd fail with EPERM, as Docker's default seccomp profile does. The filter cannot be
 * removed, so its test must run last. */
static void forbid_pidfd_getfd(void)
{
    struct sock_filter instructions[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pidfd_getfd, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                           &(struct sock_fprog){ countof(instructions), instructions }),
                     0);
}

static void workers_share_port_when_pidfd_getfd_is_forbidden(void **)
{
    forbid_pidfd_getfd();
    assert_port_shared_across_kill("any-port bind listen");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(python_server_shares_port_without_listen_setting),
        SYSTEM_TEST(workers_share_port_when_one_is_killed),
        SYSTEM_TEST(workers_share_port_when_unprivileged_and_bound_from_thread),
        SYSTEM_TEST(workers_share_ipv4_mapped_address),
        SYSTEM_TEST(connections_queue_while_only_worker_restarts),
        SYSTEM_TEST(server_pid_is_reported_when_behind_wrapper),
        SYSTEM_TEST(child_listens_on_socket_bound_by_parent),
        SYSTEM_TEST(replaced_socket_keeps_options_flags_and_epoll_registration),
        SYSTEM_TEST(blocking_socket_stays_blocking_without_blocking_primary),
        SYSTEM_TEST(interception_ignores_client_udp_and_port_0_sockets),
        SYSTEM_TEST(port_is_released_when_worker_closes_it),
        SYSTEM_TEST(reload_does_not_require_port_that_old_worker_closed),
        SYSTEM_TEST(bind_fails_when_port_is_in_use),
        SYSTEM_TEST(interception_ignores_other_ports_when_listen_is_set),
        SYSTEM_TEST(socket_shutdown_in_one_worker_does_not_affect_others),
        SYSTEM_TEST(steering_reaches_each_worker_when_hangups_are_reordered),
        SYSTEM_TEST(worker_listens_again_after_socket_shutdown),
        SYSTEM_TEST(program_is_supervised_when_it_never_listens),
        SYSTEM_TEST(worker_has_no_seccomp_filter_when_adopt_is_false),
        SYSTEM_TEST(single_worker_runs_when_filter_is_refused),
        SYSTEM_TEST(log_suggests_socket_activation_when_filter_is_refused),
        SYSTEM_TEST(workers_share_port_when_pidfd_getfd_is_forbidden),
    };
    return RUN_TESTS(tests, argc, argv);
}
