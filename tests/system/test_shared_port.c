/* Several apps on one port. */
#include "tests/harness/plain.h"

enum app_type { NODE, NODE_BY_HANDOFF, NATIVE, PLAIN };

/* Starts an app of the given `type` on 127.0.0.1:PORT, and returns its workers. */
static struct pid_list start_app(enum app_type type, const char *name, int worker_count)
{
    const char *const targets[] = {
        [NODE] = get_fixture_path("server.js"),
        [NODE_BY_HANDOFF] = format_text("%s --dispatch round-robin", get_fixture_path("server.js")),
        [NATIVE] = format_text("drover-demo --listen 127.0.0.1:%s", getenv("PORT")),
        [PLAIN] = format_text("'%s bind listen' --health-url /", get_fixture_path("plain_server")),
    };
    run_drover_ok("start %s --name %s -i %d --share-port site --probation 0", targets[type], name,
                  worker_count);
    return wait_for_serving(name, worker_count);
}

static void app_replaces_another_on_shared_port_without_loss(void **)
{
    run_unprivileged();
    int port = reserve_plain_port();
    start_app(PLAIN, "old", 2);
    struct traffic *traffic = start_new_connection_traffic(port, "/");
    const char *old_name = "old";
    for (enum app_type type = NODE; type <= PLAIN; type++) {
        TEST_CASE("app_type %d", type);
        const char *name = format_text("app%d", type);
        struct pid_list before = wait_for_serving(old_name, 2), after = start_app(type, name, 2);
        assert_all_workers_respond(port, &before);
        assert_all_workers_respond(port, &after);
        run_drover_ok("delete %s", old_name);
        assert_all_workers_respond(port, &after);
        old_name = name;
    }
    assert_no_requests_lost(traffic_finish(traffic));
    run_drover_ok("stop all");
    assert_int_equal(http_get(port, "/").error, ECONNREFUSED);
}

static void shared_port_gives_each_worker_equal_share(void **)
{
    int port = reserve_plain_port();
    pid_t single_worker = start_app(NATIVE, "one", 1).pid[0];
    start_app(NATIVE, "three", 3);
    assert_in_range(count_responses_from(port, 1000, single_worker), 130, 370);
}

static void shared_port_loses_no_request_across_reloads_and_upgrade(void **)
{
    int port = reserve_plain_port();
    start_app(NODE_BY_HANDOFF, "web", 2);
    start_app(PLAIN, "probed", 2);
    struct traffic *traffic = start_new_connection_traffic(port, "/");
    run_shell_ok("drover reload all && drover upgrade && drover reload probed && drover scale web 3");
    struct pid_list web = wait_for_serving("web", 3), probed = wait_for_serving("probed", 2);
    assert_all_workers_respond(port, &web);
    assert_all_workers_respond(port, &probed);
    run_drover_ok("stop web");
    assert_all_workers_respond(port, &probed);
    assert_no_requests_lost(traffic_finish(traffic));
}

static void other_app_serves_while_one_is_frozen_or_down(void **)
{
    int port = reserve_plain_port();
    write_file("web", "#!/bin/sh\n[ -e broken ] && exit 3\nexec drover-demo\n");
    run_drover_ok("start ./web --runtime native --share-port site --listen 127.0.0.1:%d", port);
    pid_t single_worker = get_serving_pid("web", 0), other = start_app(NODE, "other", 1).pid[0];
    kill(single_worker, SIGSTOP);
    assert_int_equal(count_responses_from(port, 40, other), 40);
    write_file("broken", "yes");
    kill(single_worker, SIGKILL);
    assert_int_equal(count_responses_from(port, 40, other), 40);
}

static void deleted_apps_leak_no_socket(void **)
{
    int port = reserve_plain_port();
    start_app(NATIVE, "resident", 1);
    const char *count_command = format_text("grep -c ':%04X 00000000:0000 0A' /proc/net/tcp", port);
    for (int round = 0; round < 10; round++) {
        TEST_CASE("round %d", round);
        start_app(NATIVE, "guest", 2);
        run_drover_ok("delete guest");
    }
    /* At most one socket per worker, plus one fallback socket per app. */
    assert_in_range(strtol(run_shell_ok("%s", count_command), nullptr, 10), 1, 5);
}

static void port_is_shared_only_with_matching_share_port(void **)
{
    int port = reserve_plain_port();
    const char *demo = format_text("start drover-demo --listen 127.0.0.1:%d", port);
    run_drover_ok("%s --name first", demo);
    assert_contains(run_drover("%s --name second --share-port site", demo).err,
                    "both need the same share_port");
    run_drover_ok("reload first --share-port site --probation 0");
    assert_contains(run_drover("%s --name second --share-port other", demo).err, "has that port");
    assert_contains(run_drover("%s --name second", demo).err, "the app first has that port");
    assert_contains(run_drover("%s --name second --share-port site --sticky", demo).err,
                    "share_port excludes sticky");
    run_drover_ok("%s --name second --share-port site", demo);
    assert_contains(run_drover("reload first --share-port=off --sticky").err,
                    "the app second shares that port");
}

static void reload_fails_when_address_belongs_to_another_app(void **)
{
    int port = reserve_port();
    run_drover_ok("start drover-demo --name first --listen 127.0.0.1:%d", port);
    run_drover_ok("start drover-demo --name second --listen 127.0.0.2:%d", port);
    struct command_result reload = run_drover("reload second --listen 127.0.0.1:%d", port);
    assert_int_equal(reload.status, 1);
    assert_contains(reload.err, "the app first has that port");
}

static void cluster_apps_of_one_pm2_file_share_port(void **)
{
    int port = reserve_plain_port();
    const char *app = format_text("script: '%s', exec_mode: 'cluster'", get_fixture_path("server.js"));
    write_file("apps.json", "[{ name: 'leader', %s }, { name: 'replica', %s, instances: 2 }]", app, app);
    run_drover_ok("start apps.json");
    struct pid_list leader = wait_for_serving("leader", 1), replicas = wait_for_serving("replica", 2);
    assert_all_workers_respond(port, &leader);
    assert_all_workers_respond(port, &replicas);

    write_file("other.json", "[{ name: 'unrelated', %s }, { name: 'apart', %s, port: %d }]", app, app,
               port + 1);
    assert_not_contains(run_drover_ok("import other.json"), "share_port");
    assert_contains(run_drover("start other.json --only unrelated").err, "has that port");
}

static void apps_of_different_pm2_files_do_not_share_port(void **)
{
    reserve_plain_port();
    write_file("jobs.js", "setInterval(() => {}, 1000)");
    write_file("shop.json",
               "[{ name: 'shop', script: '%s', instances: 1 }, { name: 'shop-jobs', script: 'jobs.js', "
               "instances: 1 }]",
               get_fixture_path("server.js"));
    run_shell_ok("sed s/shop/blog/g shop.json > blog.json && drover start shop.json --only shop");
    assert_contains(run_drover("start blog.json --only blog").err, "the app shop has that port");
}

static void apps_of_one_ini_file_share_address(void **)
{
    int port = reserve_port();
    const char *keys = format_text("command = drover-demo\nlisten = 127.0.0.1:%d\nshare_port = site\n", port);
    write_file("app.ini", "[app blue]\n%s[app green]\n%s", keys, keys);
    pid_t primary = start_primary("app.ini");
    struct pid_list blue = wait_for_serving("blue", 1), green = wait_for_serving("green", 1);
    assert_all_workers_respond(port, &blue);
    assert_all_workers_respond(port, &green);
    stop_primary(primary);
}

static void probe_is_not_routed_to_another_app(void **)
{
    write_file("other.js",
               "require('http').createServer((q, r) => r.writeHead(404).end()).listen(%d, '127.0.0.1')",
               reserve_plain_port());
    run_drover_ok("start other.js --share-port site");
    run_drover_ok(
        "start '%s bind listen' --name web --share-port site --dispatch shared --health-url /health",
        get_fixture_path("plain_server"));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(app_replaces_another_on_shared_port_without_loss),
        SYSTEM_TEST(shared_port_gives_each_worker_equal_share),
        SYSTEM_TEST(shared_port_loses_no_request_across_reloads_and_upgrade),
        SYSTEM_TEST(other_app_serves_while_one_is_frozen_or_down),
        SYSTEM_TEST(deleted_apps_leak_no_socket),
        SYSTEM_TEST(port_is_shared_only_with_matching_share_port),
        SYSTEM_TEST(reload_fails_when_address_belongs_to_another_app),
        SYSTEM_TEST(cluster_apps_of_one_pm2_file_share_port),
        SYSTEM_TEST(apps_of_different_pm2_files_do_not_share_port),
        SYSTEM_TEST(apps_of_one_ini_file_share_address),
        SYSTEM_TEST(probe_is_not_routed_to_another_app),
    };
    return RUN_TESTS(tests, argc, argv);
}
