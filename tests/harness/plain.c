#include "tests/harness/plain.h"

int reserve_plain_port(void)
{
    int port = reserve_ports(3);
    setenv("PORT", format_text("%d", port), 1);
    return port;
}

pid_t start_plain_app(const char *steps, int worker_count, const char *flags)
{
    return start_primary("%s --name web --workers %d %s -- %s", get_fixture_path("plain_server"),
                         worker_count, flags, steps);
}

struct pid_list run_plain_app(const char *steps, int worker_count, const char *flags)
{
    start_plain_app(steps, worker_count, flags);
    return wait_for_serving("web", worker_count);
}

static bool is_response_from(int port, pid_t worker)
{
    struct response response = http_get(port, "/");
    assert_int_equal(response.status, 200);
    return response.pid == worker || get_process_status_field(response.pid, "PPid") == worker;
}

void assert_all_workers_respond(int port, const struct pid_list *workers)
{
    for (int i = 0; i < workers->count; i++) {
        TEST_CASE("response from worker %d", workers->pid[i]);
        WAIT_UNTIL(is_response_from(port, workers->pid[i]));
    }
}

struct traffic *start_new_connection_traffic(int port, const char *path)
{
    return traffic_start(port, (struct load_options){ .rate = 200, .new_connections = true, .path = path });
}

void assert_survives_kill(int port, const struct pid_list *workers)
{
    struct traffic *traffic = start_new_connection_traffic(port, "/");
    pid_t killed_pid = workers->pid[0];
    kill(killed_pid, SIGKILL);
    wait_for_replacement("web", 0, killed_pid);
    struct load_summary summary = traffic_finish(traffic);
    assert_int_equal(summary.lost_count, summary.outcome_counts[OUTCOME_RESET]);
    assert_true(summary.outcome_counts[OUTCOME_OK] > 0);
}

void assert_reloads_without_loss(int port, const char *path)
{
    struct pid_list old_workers = get_worker_pids("web", "serving");
    struct traffic *traffic = start_new_connection_traffic(port, path);
    run_drover_ok("reload web");
    for (int i = 0; i < old_workers.count; i++)
        WAIT_UNTIL(!is_process_alive(old_workers.pid[i]));
    assert_no_requests_lost(traffic_finish(traffic));
    wait_for_serving("web", old_workers.count);
}
