/* Real, unmodified servers in Python, Go and Java. */
#include "tests/harness/plain.h"

static int prepare_servers(void)
{
    run_shell_ok("cp %s/* .", get_build_path("servers"));
    return reserve_plain_port();
}

static void assert_cluster_lifecycle(int port, int worker_count, const char *command, const char *flags)
{
    pid_t primary = start_primary("'%s' --name web -i %d --min-uptime 30s --probation 200ms %s", command,
                                  worker_count, flags);
    struct pid_list workers = wait_for_serving("web", worker_count);
    assert_all_workers_respond(port, &workers);
    assert_survives_kill(port, &workers);
    assert_reloads_without_loss(port, "/slow");
    workers = wait_for_serving("web", worker_count);
    assert_all_workers_respond(port, &workers);
    stop_primary(primary);
    for (int i = 0; i < worker_count; i++)
        assert_false(is_process_alive(workers.pid[i]));
    assert_int_equal(http_connect(port)->error, ECONNREFUSED);
}

static void gunicorn_clusters_with_bind_interception(void **)
{
    int port = prepare_servers();
    assert_cluster_lifecycle(port, 2, format_text("gunicorn -b 127.0.0.1:%d web:wsgi", port), "");
}

static void gunicorn_clusters_with_socket_activation(void **)
{
    int port = prepare_servers();
    assert_cluster_lifecycle(port, 2, "gunicorn web:wsgi",
                             format_text("--socket-activation --adopt=false --listen 127.0.0.1:%d", port));
}

/* gunicorn listens before it loads the app, so the canary's queued connections must move to another
 * worker. */
static void gunicorn_loses_no_request_when_new_release_is_broken(void **)
{
    int port = prepare_servers();
    start_primary("'gunicorn -b 127.0.0.1:%d web:wsgi' --name web -i 1 --min-uptime 30s --probation 1m",
                  port);
    struct pid_list old = wait_for_serving("web", 1);
    struct traffic *traffic = start_new_connection_traffic(port, "/");
    write_file("web.py", "raise RuntimeError('no database')\n");
    assert_int_equal(run_drover("reload web").status, 1);
    assert_no_requests_lost(traffic_finish(traffic));
    assert_all_workers_respond(port, &old);
}

static void uvicorn_clusters_with_bind_interception(void **)
{
    int port = prepare_servers();
    assert_cluster_lifecycle(
        port, 2, format_text("uvicorn --port %d --lifespan off --no-access-log web:asgi", port), "");
}

static void uvicorn_clusters_with_its_own_child_processes(void **)
{
    int port = prepare_servers();
    assert_cluster_lifecycle(
        port, 2, format_text("uvicorn --port %d --workers 2 --lifespan off --no-access-log web:asgi", port),
        "");
}

static void static_go_server_clusters_without_privileges(void **)
{
    int port = prepare_servers();
    run_unprivileged();
    assert_cluster_lifecycle(port, 4, "./web", "");
}

static void single_go_worker_reloads_without_loss(void **)
{
    assert_cluster_lifecycle(prepare_servers(), 1, "./web", "");
}

static void java_server_clusters_with_bind_interception(void **)
{
    assert_cluster_lifecycle(prepare_servers(), 2, "java -XX:TieredStopAtLevel=1 Web", "");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(gunicorn_clusters_with_bind_interception),
        SYSTEM_TEST(gunicorn_clusters_with_socket_activation),
        SYSTEM_TEST(gunicorn_loses_no_request_when_new_release_is_broken),
        SYSTEM_TEST(uvicorn_clusters_with_bind_interception),
        SYSTEM_TEST(uvicorn_clusters_with_its_own_child_processes),
        SYSTEM_TEST(static_go_server_clusters_without_privileges),
        SYSTEM_TEST(single_go_worker_reloads_without_loss),
        SYSTEM_TEST(java_server_clusters_with_bind_interception),
    };
    return RUN_TESTS(tests, argc, argv);
}
