/* Listeners, and the dispatch of connections to workers. */
#include <grp.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/stat.h>

#include "tests/harness/app_variants.h"

static void check_every_worker_receives_connections(struct test_app *app)
{
    struct pid_list workers = test_app_run(app, 4, "");
    for (int i = 0; i < workers.count; i++) {
        TEST_CASE("slot %d", i);
        WAIT_UNTIL(count_responses_from(app->port, 40, workers.pid[i]) > 0);
    }
}

static void every_worker_receives_connections(void **)
{
    for_each_test_app(check_every_worker_receives_connections);
}

static bool has_two_responses_per_worker(int port, const struct pid_list *workers)
{
    int response_counts[PID_LIST_CAPACITY] = {}, exact_count = 0;
    for (int request = 0; request < 2 * workers->count; request++) {
        pid_t pid = http_get(port, "/").pid;
        for (int i = 0; i < workers->count; i++)
            response_counts[i] += workers->pid[i] == pid;
    }
    for (int i = 0; i < workers->count; i++)
        exact_count += response_counts[i] == 2;
    return exact_count == workers->count;
}

/* A worker that the scheduler delays is skipped, which makes that round uneven, so rounds are retried.
 * Random dispatch would practically never produce an exact round. */
static void round_robin_distributes_connections_exactly(void **)
{
    struct test_app app = { "native", "round-robin", reserve_port() };
    struct pid_list workers = test_app_run(&app, 16, "");
    WAIT_UNTIL(has_two_responses_per_worker(app.port, &workers));
}

static void primary_uses_sched_batch_only_at_high_connection_rate(void **)
{
    if (sched_getscheduler(0) != SCHED_OTHER)
        skip();
    struct test_app app = { "native", "round-robin", reserve_port() };
    test_app_run(&app, 1, "");
    struct traffic *traffic =
        traffic_start(app.port, (struct load_options){ .rate = 2000, .new_connections = true });
    pid_t primary = get_primary_pid();
    WAIT_UNTIL(sched_getscheduler(primary) == SCHED_BATCH);
    run_drover_ok("scale web 2");
    assert_int_equal(sched_getscheduler(get_serving_pid("web", 1)), SCHED_OTHER);
    run_drover_ok("upgrade");
    assert_no_requests_lost(traffic_finish(traffic));
    WAIT_UNTIL(sched_getscheduler(get_primary_pid()) == SCHED_OTHER);
}

static long count_wakeups(const struct pid_list *workers)
{
    long total = 0;
    for (int i = 0; i < workers->count; i++)
        total += get_process_status_field(workers->pid[i], "voluntary_ctxt_switches");
    return total;
}

static void connection_wakes_only_one_worker(void **)
{
    constexpr int WORKER_COUNT = 16;
    constexpr int CONNECTION_COUNT = 200;
    const char *modes[] = { "reuseport", "round-robin", "shared" };
    for (size_t i = 0; i < countof(modes); i++) {
        TEST_CASE("%s", modes[i]);
        struct test_app app = { "native", modes[i], reserve_port() };
        struct pid_list workers = test_app_run(&app, WORKER_COUNT, "");
        long before = count_wakeups(&workers);
        count_responses_from(app.port, CONNECTION_COUNT, 0);
        /* Expected wakeups are the accept, the request, the close and the watchdog's pings. Waking every
         * worker would add WORKER_COUNT per connection. */
        assert_in_range(count_wakeups(&workers) - before, 0, CONNECTION_COUNT * WORKER_COUNT / 2);
        stop_primary(app.primary_pid);
    }
}

static void check_queued_connections_survive_kill(struct test_app *app)
{
    pid_t worker = test_app_run(app, 1, "").pid[0];
    kill(worker, SIGSTOP);
    struct connection *connections[20];
    for (size_t i = 0; i < countof(connections); i++)
        http_send_get(connections[i] = http_connect(app->port), "/");
    kill(worker, SIGKILL);
    for (size_t i = 0; i < countof(connections); i++) {
        assert_int_equal(http_read(connections[i]).status, 200);
        http_close(connections[i]);
    }
}

static void queued_connections_are_served_when_worker_is_killed(void **)
{
    for_each_test_app_with_shared(check_queued_connections_survive_kill);
}

static void app_serves_ipv4_ipv6_and_unix_sockets_in_every_mode(void **)
{
    const char *modes[] = { "reuseport", "round-robin", "shared" };
    const char *group = getgrgid(geteuid() == 0 ? 1 : getegid())->gr_name;
    for (size_t i = 0; i < countof(modes); i++) {
        TEST_CASE("%s", modes[i]);
        int port = reserve_port();
        const char *addresses[] = { format_text("127.0.0.1:%d", port), format_text("[::1]:%d", port),
                                    get_temp_path("web.sock") };
        pid_t primary = start_primary(
            "%s -i 2 --dispatch %s --listen %s --listen '%s' --listen %s --socket-mode 0660 "
            "--socket-group %s",
            get_build_path("drover-demo"), modes[i], addresses[0], addresses[1], addresses[2], group);
        wait_for_serving(nullptr, 2);
        for (size_t j = 0; j < countof(addresses); j++) {
            TEST_CASE("%s", addresses[j]);
            assert_int_equal(http_get_at(addresses[j], "/").status, 200);
        }
        struct stat status;
        assert_int_equal(stat(addresses[2], &status), 0);
        assert_int_equal(status.st_mode & 0777, 0660);
        assert_int_equal(status.st_gid, getgrnam(group)->gr_gid);
        stop_primary(primary);
        assert_false(file_exists("web.sock"));
    }
}

static void second_primary_cannot_bind_same_port(void **)
{
    struct test_app app = { "native", "reuseport", reserve_port() };
    test_app_run(&app, 2, "");
    const char *command =
        format_text("drover run %s --listen 127.0.0.1:%d", get_build_path("drover-demo"), app.port);
    struct command_result other_home = run_shell("DROVER_HOME=%s %s", get_temp_path("other"), command);
    assert_int_equal(other_home.status, 1);
    assert_contains(other_home.err, format_text("127.0.0.1:%d: Address already in use", app.port));
    assert_int_equal(run_shell("%s", command).status, 1);
    assert_int_equal(http_get(app.port, "/").status, 200);
}

/* With TCP_DEFER_ACCEPT, a client delays its final ACK until it has data to send. */
static void half_open_connections_survive_scale_down(void **)
{
    struct test_app app = { "native", "reuseport", reserve_port() };
    test_app_run(&app, 4, "");
    struct address address;
    assert_int_equal(address_parse(format_text("127.0.0.1:%d", app.port), &address, &(struct error){}), 0);
    struct connection half_open[16] = {};
    for (size_t i = 0; i < countof(half_open); i++) {
        half_open[i].fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        setsockopt(half_open[i].fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){ 1 }, sizeof(int));
        assert_int_equal(connect(half_open[i].fd, &address.any, address.length), 0);
    }
    run_drover_ok("scale web 1");
    for (size_t i = 0; i < countof(half_open); i++) {
        assert_int_equal(http_request(&half_open[i], "/").status, 200);
        close(half_open[i].fd);
        buffer_free(&half_open[i].input);
    }
}

static long get_cpu_ticks(pid_t pid)
{
    const char *cursor = strrchr(read_file(format_text("/proc/%d/stat", pid)), ')');
    for (int field = 0; field < 12; field++)
        cursor = strchr(cursor + 1, ' ');
    char *end;
    long user_ticks = strtol(cursor, &end, 10);
    return user_ticks + strtol(end, nullptr, 10);
}

static void primary_neither_spins_nor_drops_connections_when_out_of_descriptors(void **)
{
    run_unprivileged();
    int port = reserve_port();
    pid_t primary =
        start_background("prlimit --nofile=64 drover run %s --name web --dispatch round-robin --sticky "
                         "--listen 127.0.0.1:%d",
                         get_build_path("drover-demo"), port);
    pid_t worker = wait_for_serving("web", 1).pid[0];
    kill(worker, SIGSTOP);
    struct connection *connections[200];
    for (size_t i = 0; i < countof(connections); i++)
        http_send_get(connections[i] = http_connect(port), "/");
    WAIT_UNTIL(strstr(get_process_output(primary), "Too many open files"));
    pid_t loop_pid = get_primary_pid();
    long before = get_cpu_ticks(loop_pid);
    sleep_ms(500);
    assert_in_range(get_cpu_ticks(loop_pid) - before, 0, 10);
    run_drover_ok("status");

    kill(worker, SIGCONT);
    for (size_t i = 0; i < countof(connections); i++) {
        assert_int_equal(http_read(connections[i]).status, 200);
        http_close(connections[i]);
    }
    assert_int_equal(count_occurrences(get_process_output(primary), "wait in the queue"), 1);
}

static void check_sticky_slots_are_stable(struct test_app *app)
{
    constexpr int CLIENT_COUNT = 24;
    const char *address = format_text("127.0.0.1:%d", app->port);
    struct pid_list workers = test_app_run(app, 3, "--sticky --probation 0");
    static int slots[CLIENT_COUNT];
    static bool has_slots;
    for (int round = 0; round < 3; round++) {
        TEST_CASE("round %d", round);
        int used_slot_mask = 0;
        for (int client = 0; client < CLIENT_COUNT; client++) {
            TEST_CASE("client 127.0.0.%d", client + 1);
            struct connection *connection = http_connect_at(address, format_text("127.0.0.%d", client + 1));
            pid_t pid = http_request(connection, "/").pid;
            http_close(connection);
            int slot = 0;
            while (slot < workers.count && workers.pid[slot] != pid)
                slot++;
            /* The BPF program and the primary hash alike, so the slots of the first variant apply to all
             * variants. */
            if (has_slots)
                assert_int_equal(slot, slots[client]);
            slots[client] = slot;
            used_slot_mask |= 1 << slot;
        }
        has_slots = true;
        assert_int_equal(used_slot_mask, 7);
        if (round == 1)
            run_drover_ok("reload web");
        workers = wait_for_serving("web", 3);
    }
}

static void sticky_client_keeps_its_slot_across_reload(void **)
{
    for_each_test_app(check_sticky_slots_are_stable);
}

static void port_per_worker_gives_each_slot_its_own_port(void **)
{
    struct test_app app = { "native", "reuseport", reserve_ports(3) };
    test_app_run(&app, 2, "--port-per-worker --probation 0");
    run_drover_ok("scale web 3");
    run_drover_ok("reload web");
    struct pid_list workers = wait_for_serving("web", 3);
    for (int slot = 0; slot < 3; slot++) {
        TEST_CASE("slot %d", slot);
        assert_int_equal(count_responses_from(app.port + slot, 5, workers.pid[slot]), 5);
    }
    run_drover_ok("scale web 1");
    assert_int_equal(http_get(app.port + 1, "/").error, ECONNREFUSED);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(every_worker_receives_connections),
        SYSTEM_TEST(round_robin_distributes_connections_exactly),
        SYSTEM_TEST(primary_uses_sched_batch_only_at_high_connection_rate),
        SYSTEM_TEST(connection_wakes_only_one_worker),
        SYSTEM_TEST(queued_connections_are_served_when_worker_is_killed),
        SYSTEM_TEST(app_serves_ipv4_ipv6_and_unix_sockets_in_every_mode),
        SYSTEM_TEST(second_primary_cannot_bind_same_port),
        SYSTEM_TEST(half_open_connections_survive_scale_down),
        SYSTEM_TEST(primary_neither_spins_nor_drops_connections_when_out_of_descriptors),
        SYSTEM_TEST(sticky_client_keeps_its_slot_across_reload),
        SYSTEM_TEST(port_per_worker_gives_each_slot_its_own_port),
    };
    return RUN_TESTS(tests, argc, argv);
}
