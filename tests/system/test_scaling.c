/* Spares, connection balancing, recycling and autoscaling. */
#include "tests/harness/app_variants.h"

static void check_spare_serves_slot(struct test_app *app)
{
    app->primary_pid = start_primary(
        "%s --name web --runtime %s --dispatch %s --spares 1 --probation 0 --listen 127.0.0.1:%d",
        test_app_get_gated_program(app), app->runtime, app->dispatch, app->port);
    pid_t worker = wait_for_serving("web", 1).pid[0], spare = wait_for_workers("web", "spare", 1).pid[0];
    assert_int_equal(count_responses_from(app->port, 10, worker), 10);
    assert_contains(run_shell_ok("tr '\\0' ' ' < /proc/%d/environ", spare), "NODE_APP_INSTANCE=1 ");

    write_file("gate", "closed");
    kill(worker, SIGKILL);
    WAIT_UNTIL(!is_process_alive(worker));
    struct connection *keep_alive = http_connect(app->port);
    assert_int_equal(http_request(keep_alive, "/").pid, spare);

    run_shell_ok("rm gate");
    WAIT_UNTIL((worker = get_serving_pid("web", 0)));
    assert_int_equal(count_responses_from(app->port, 10, worker), 10);
    WAIT_UNTIL(http_request(keep_alive, "/").pid == worker);
    run_drover_ok("reload web");
    assert_int_not_equal(wait_for_workers("web", "spare", 1).pid[0], spare);
}

static void spare_serves_until_slot_respawns(void **)
{
    for_each_test_app(check_spare_serves_slot);
}

static json_int_t get_max_connection_count(int worker_count)
{
    json_int_t max_count = 0;
    for (int slot = 0; slot < worker_count; slot++)
        max_count = MAX(max_count, json_get_integer(get_worker_json("web", slot), "connections"));
    return max_count;
}

static void check_connections_rebalance(struct test_app *app)
{
    test_app_run(app, 1, "");
    struct traffic *traffic =
        traffic_start(app->port, (struct load_options){ .rate = 640, .max_connections = 64 });
    WAIT_UNTIL(get_max_connection_count(1) == 64);
    run_drover_ok("scale web 4");
    WAIT_UNTIL(get_max_connection_count(4) <= 20);
    assert_no_requests_lost(traffic_finish(traffic));
}

static void keep_alive_connections_rebalance_after_scale_up(void **)
{
    for_each_test_app(check_connections_rebalance);
}

static void check_recycling(struct test_app *app)
{
    test_app_run(app, 2, "--max-requests 50");
    struct traffic *keep_alive_traffic = traffic_start(app->port, (struct load_options){ .rate = 300 });
    struct traffic *new_connection_traffic =
        traffic_start(app->port, (struct load_options){ .rate = 300, .new_connections = true });
    while (get_app_number("web", "restarts") < 4) {
        assert_in_range(get_worker_pids("web", "starting").count, 0, 1);
        traffic_wait(new_connection_traffic, 10);
    }
    assert_no_requests_lost(traffic_finish(keep_alive_traffic));
    assert_no_requests_lost(traffic_finish(new_connection_traffic));
}

static void workers_recycle_one_at_a_time_without_loss(void **)
{
    for_each_test_app(check_recycling);
}

static void max_memory_counts_descendants_and_max_uptime_recycles(void **)
{
    write_file(
        "app.ini",
        "[app fat]\ncommand = python3 -c 'import time; x = b\"x\" * 60000000; time.sleep(600)' & wait\n"
        "max_memory = 50M\nmin_uptime = 0\n"
        "[app old]\ncommand = sleep 600\nmax_uptime = 500ms\nmin_uptime = 0\n");
    start_primary("app.ini");
    WAIT_UNTIL(get_status_json() && get_metric("drover_restarts_total{app=\"fat\",cause=\"memory\"}") >= 1);
    WAIT_UNTIL(get_metric("drover_restarts_total{app=\"old\",cause=\"uptime\"}") >= 1);
}

static void worker_range_autoscales_with_load(void **)
{
    int port = reserve_port();
    start_primary("%s --name web --workers 1..2 --listen 127.0.0.1:%d", get_build_path("drover-demo"), port);
    pid_t first = wait_for_serving("web", 1).pid[0];
    struct traffic *heavy =
        traffic_start(port, (struct load_options){ .max_connections = 4, .path = "/block?ms=10" });
    wait_for_serving("web", 2);
    assert_no_requests_lost(traffic_finish(heavy));
    struct traffic *light = traffic_start(port, (struct load_options){ .rate = 50 });
    assert_int_equal(wait_for_workers("web", nullptr, 1).pid[0], first);
    assert_no_requests_lost(traffic_finish(light));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(spare_serves_until_slot_respawns),
        SYSTEM_TEST(keep_alive_connections_rebalance_after_scale_up),
        SYSTEM_TEST(workers_recycle_one_at_a_time_without_loss),
        SYSTEM_TEST(max_memory_counts_descendants_and_max_uptime_recycles),
        SYSTEM_TEST(worker_range_autoscales_with_load),
    };
    return RUN_TESTS(tests, argc, argv);
}
