/* Three hosts, each a network namespace, behind HAProxy with conf/haproxy.cfg. The test runs in its own
 * namespace, so it does not modify the real network. */
#include <limits.h>
#include <sched.h>

#include "tests/harness/harness.h"

constexpr int HOST_COUNT = 3;
constexpr int PROXY_PORT = 80;

struct host {
    int number;
    pid_t namespace, primary;
};

static struct host create_host(int number)
{
    pid_t namespace_pid = start_background("unshare --net sh -c 'echo ready && exec sleep 1000'");
    WAIT_UNTIL(*get_process_output(namespace_pid));
    run_shell_ok(
        "ip link add host%1$d type veth peer name eth0 netns %2$d && ip link set host%1$d master lan up && "
        "nsenter -n -t %2$d sh -c 'ip address add 192.0.2.%1$d/24 dev eth0 && ip link set eth0 up'",
        number, namespace_pid);
    write_file(format_text("%d.ini", number),
               "[drover]\nagent = 192.0.2.%1$d:9616\nshutdown_delay = 3s\n"
               "[app web]\ncommand = %2$s\nworkers = 2\nlisten = 192.0.2.%1$d:3000\n",
               number, get_build_path("drover-demo"));
    return (struct host){ number, namespace_pid };
}

static void start_host_primary(struct host *host)
{
    setenv("DROVER_HOME", get_temp_path(format_text("home/%d", host->number)), 1);
    host->primary = start_background("nsenter -n -t %d drover run %d.ini", host->namespace, host->number);
    wait_for_serving("web", 2);
}

static void wait_until_in_rotation(const struct host *host)
{
    WAIT_UNTIL(get_process_status_field(http_get(PROXY_PORT, "/").pid, "PPid") == host->primary);
}

static void rolling_host_restart_loses_no_request_behind_haproxy(void **)
{
    char config[PATH_MAX];
    assert_non_null(realpath("conf/haproxy.cfg", config));
    if (geteuid() != 0 || unshare(CLONE_NEWNET) < 0)
        skip();
    run_shell_ok(
        "ip link set lo up && ip link add lan up type bridge && ip address add 192.0.2.100/24 dev lan");
    struct host hosts[HOST_COUNT];
    for (int i = 0; i < HOST_COUNT; i++) {
        hosts[i] = create_host(i + 1);
        start_host_primary(&hosts[i]);
    }
    /* Disables retries, which would hide a refused connection. */
    run_shell_ok("haproxy -c -f %1$s && sed 's/retries 2/retries 0/; /redispatch/d' %1$s >haproxy.cfg",
                 config);
    start_background("haproxy -db -f haproxy.cfg");
    wait_until_in_rotation(&hosts[HOST_COUNT - 1]);

    struct traffic *new_connection_traffic =
        traffic_start(PROXY_PORT, (struct load_options){ .rate = 300, .new_connections = true });
    struct traffic *keep_alive_traffic = traffic_start(
        PROXY_PORT, (struct load_options){ .rate = 300, .method = "POST", .path = "/slow?ms=50" });
    for (int i = 0; i < HOST_COUNT; i++) {
        stop_primary(hosts[i].primary);
        traffic_wait(new_connection_traffic, 300);
        start_host_primary(&hosts[i]);
        wait_until_in_rotation(&hosts[i]);
    }
    assert_no_requests_lost(traffic_finish(new_connection_traffic));
    assert_no_requests_lost(traffic_finish(keep_alive_traffic));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = { SYSTEM_TEST(rolling_host_restart_loses_no_request_behind_haproxy) };
    return RUN_TESTS(tests, argc, argv);
}
