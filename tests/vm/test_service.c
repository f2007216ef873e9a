/* drover.service, drover@.service and drover.socket under systemd. */
#include "tests/vm/guest.h"

static void service_serves_port_80_unprivileged_once_started(void **)
{
    clean_guest();
    pid_t primary = start_service(DEMO_APP, "");
    assert_int_equal(get_worker_pids("web", "serving").count, 2);
    assert_responding_workers(80, 2);
    assert_int_equal(get_init_pid(), primary);
    assert_int_not_equal(get_process_status_field(primary, "Uid"), 0);
    WAIT_UNTIL_IN_GUEST(strcmp(get_property("drover", "StatusText"), "web online 2/2") == 0);
    assert_not_contains(run_shell_ok("tr '\\0' ' ' </proc/%d/environ", get_serving_pid("web", 0)),
                        "/run/systemd/notify");
    assert_contains(run_shell(RUN_AS("bob") "env DROVER_HOME=/run/drover drover stop web").err,
                    "permission denied");
}

static void journal_entries_have_app_slot_and_priority(void **)
{
    clean_guest();
    start_service("[app talk]\nworkers = 2\n"
                  "command = echo out$DROVER_SLOT && echo err$DROVER_SLOT >&2 && exec sleep 1000\n",
                  "");
    WAIT_UNTIL_IN_GUEST(
        strcmp(read_journal("drover", "DROVER_APP=talk DROVER_SLOT=1 PRIORITY=6"), "out1\n") == 0);
    WAIT_UNTIL_IN_GUEST(strstr(read_journal("drover", "DROVER_APP=talk DROVER_SLOT=0 PRIORITY=3"), "err0\n"));
}

static void journal_receives_one_megabyte_line(void **)
{
    clean_guest();
    write_file("/srv/long", "#!/bin/sh\nprintf '%%01000000d\\nend\\n' 0\nexec sleep 1000\n");
    start_service("[app long]\ncommand = /srv/long\n", "");
    WAIT_UNTIL_IN_GUEST(strstr(read_journal("drover", "DROVER_APP=long"), "end\n"));
    assert_int_equal(count_occurrences(read_journal("drover", "DROVER_APP=long"), "0"), 1000000);
}

static void reload_reports_success_or_failure_and_loses_no_request(void **)
{
    clean_guest();
    start_service(DEMO_APP, "");
    pid_t first = get_serving_pid("web", 0);
    struct traffic *traffic = start_steady_traffic(80, "/");

    write_app_config(DEMO_APP "wokers = 3\n");
    assert_int_equal(run_shell("systemctl reload drover").status, 1);
    write_app_config(
        "[app web]\ncommand = echo no database >&2 && exit 3\nworkers = 2\nlisten = 127.0.0.1:80\n");
    assert_int_equal(run_shell("systemctl reload drover").status, 1);
    assert_string_equal(get_property("drover", "ActiveState"), "active");
    assert_int_equal(get_serving_pid("web", 0), first);
    WAIT_UNTIL_IN_GUEST(strstr(read_journal("drover", ""), "no database"));

    /* SIGHUP puts the unit in the `reloading` state, which a failed reload must also end. */
    write_app_config(DEMO_APP "sparse = 1\n");
    kill(get_init_pid(), SIGHUP);
    WAIT_UNTIL_IN_GUEST(strstr(read_journal("drover", ""), "sparse"));
    WAIT_UNTIL_IN_GUEST(strcmp(get_property("drover", "ActiveState"), "active") == 0);

    write_app_config(DEMO_APP "[app added]\ncommand = drover-demo\nlisten = 127.0.0.1:81\n");
    run_shell_ok("systemctl reload drover");
    assert_int_not_equal(get_serving_pid("web", 0), first);
    assert_int_equal(http_get(81, "/").status, 200);
    assert_no_requests_lost(traffic_finish(traffic));
}

static void restart_loses_no_request(void **)
{
    clean_guest();
    pid_t first =
        start_service(DEMO_APP "[app round-robin]\ncommand = drover-demo\nworkers = 2\n"
                               "listen = 127.0.0.1:81\ndispatch = round-robin\n"
                               "[app local]\ncommand = drover-demo\nlisten = unix:/run/drover/local.sock\n",
                      "");
    struct load_options local = { .rate = 10, .new_connections = true, .timeout = GUEST_TIMEOUT_MS };
    address_parse("unix:/run/drover/local.sock", &local.address, &(struct error){});
    struct traffic *traffic[] = { start_steady_traffic(80, "/slow?ms=200"),
                                  start_steady_traffic(81, "/slow?ms=200"), traffic_start(0, local) };
    run_shell_ok("systemctl restart drover && systemctl restart drover");
    assert_int_not_equal(get_init_pid(), first);
    for (size_t i = 0; i < countof(traffic); i++)
        assert_no_requests_lost(traffic_finish(traffic[i]));
    WAIT_UNTIL_IN_GUEST(get_number_property("drover", "NFileDescriptorStore") == 5);
    assert_responding_workers(80, 2);
}

static void restart_applies_changed_listen_addresses(void **)
{
    clean_guest();
    start_service(DEMO_APP "[app wider]\ncommand = drover-demo\nlisten = 127.0.0.1:81\n"
                           "[app removed]\ncommand = drover-demo\nlisten = 127.0.0.1:82\n",
                  "");
    struct traffic *traffic = start_steady_traffic(80, "/");
    write_app_config("[app web]\ncommand = drover-demo\nlisten = 127.0.0.1:83\n"
                     "[app wider]\ncommand = drover-demo\nlisten = 0.0.0.0:81\n"
                     "[app replacement]\ncommand = drover-demo\nlisten = 127.0.0.1:80\n");
    run_shell_ok("systemctl restart drover");
    assert_no_requests_lost(traffic_finish(traffic));
    assert_int_equal(http_get(80, "/").pid, get_serving_pid("replacement", 0));
    assert_int_equal(http_get_at("127.0.0.2:81", "/").status, 200);
    WAIT_UNTIL_IN_GUEST(http_get(82, "/").error == ECONNREFUSED);
}

static void stop_extends_timeout_while_request_is_in_flight(void **)
{
    clean_guest();
    start_service(DEMO_APP, "TimeoutStopSec=5s\nWatchdogSec=10s");
    struct traffic *traffic = start_steady_traffic(80, "/slow?ms=200");
    struct connection *slow = http_connect(80);
    assert_int_equal(http_request(slow, "/").status, 200);
    http_send_get(slow, "/slow?ms=9000");
    int64_t stopped_at = clock_get_usec(CLOCK_MONOTONIC);
    run_shell_ok("systemctl stop drover");
    assert_int_equal(http_read(slow).status, 200);
    assert_string_equal(get_property("drover", "Result"), "success");
    assert_int_equal(http_get(80, "/").error, ECONNREFUSED);
    traffic_finish(traffic);
    assert_no_requests_lost(trace_summarize_range(&traffic->trace, 0, stopped_at));
}

static void assert_unit_restarts_without_refusals(pid_t init, int signal)
{
    struct pid_list old = get_worker_pids("web", "serving");
    struct traffic *traffic = start_steady_traffic(80, "/");
    kill(init, signal);
    WAIT_UNTIL_IN_GUEST(get_number_property("drover", "NRestarts") == 1 &&
                        strcmp(get_property("drover", "ActiveState"), "active") == 0);
    struct load_summary summary = traffic_finish(traffic);
    assert_int_equal(summary.outcome_counts[OUTCOME_REFUSED], 0);
    /* Only a request that a worker was processing may be lost. */
    assert_int_equal(summary.lost_count, summary.outcome_counts[OUTCOME_RESET]);
    assert_in_range(summary.lost_count, 0, old.count);
    assert_false(is_process_alive(old.pid[0]) || is_process_alive(old.pid[1]));
    assert_responding_workers(80, 2);
}

static void assert_primary_is_replaced_without_loss(pid_t init, int signal)
{
    struct pid_list old = wait_for_serving("web", 2);
    struct traffic *traffic = start_steady_traffic(80, "/");
    pid_t primary = get_primary_pid();
    expect_primary_crashes();
    kill(primary, signal);
    WAIT_UNTIL_IN_GUEST(!is_process_alive(primary));
    assert_memory_equal(wait_for_serving("web", 2).pid, old.pid, 2 * sizeof(pid_t));
    run_shell_ok("systemctl reload drover");
    assert_no_requests_lost(traffic_finish(traffic));
    assert_int_equal(get_number_property("drover", "NRestarts"), 0);
    assert_int_equal(get_number_property("drover", "MainPID"), init);
    WAIT_UNTIL_IN_GUEST(strcmp(get_property("drover", "StatusText"), "web online 2/2") == 0);
}

static void killed_primary_is_replaced_within_the_running_unit(void **)
{
    clean_guest();
    assert_primary_is_replaced_without_loss(start_service(DEMO_APP, ""), SIGKILL);
}

static void frozen_primary_is_replaced_within_the_running_unit(void **)
{
    clean_guest();
    assert_primary_is_replaced_without_loss(start_service(DEMO_APP, "WatchdogSec=10s"), SIGSTOP);
}

static void killed_init_process_restarts_without_refusing_connections(void **)
{
    clean_guest();
    assert_unit_restarts_without_refusals(start_service(DEMO_APP, ""), SIGKILL);
}

static void frozen_init_process_restarts_without_refusing_connections(void **)
{
    clean_guest();
    assert_unit_restarts_without_refusals(start_service(DEMO_APP, "WatchdogSec=10s"), SIGSTOP);
}

/* No periodic ping is due during the test, so every ping comes from the upgrade. */
static void watchdog_is_pinged_before_and_after_upgrade(void **)
{
    static const char ping_time_property[] = "WatchdogTimestampMonotonic";
    clean_guest();
    write_file("/srv/slow", "#!/bin/sh\n[ $1 != --resume ] || read -r _ </srv/gate\nexec droverd \"$@\"\n");
    run_shell_ok("mkfifo /srv/gate");
    pid_t primary = start_service(DEMO_APP, "WatchdogSec=1h");
    long before = get_number_property("drover", ping_time_property);
    pid_t upgrade = start_background("drover upgrade /srv/slow");
    WAIT_UNTIL_IN_GUEST(strcmp(read_file(format_text("/proc/%d/comm", primary)), "slow\n") == 0);
    WAIT_UNTIL_IN_GUEST(get_number_property("drover", ping_time_property) > before);
    long during = get_number_property("drover", ping_time_property);
    run_shell_ok("echo >/srv/gate");
    assert_int_equal(wait_for_exit(upgrade).status, 0);
    WAIT_UNTIL_IN_GUEST(get_number_property("drover", ping_time_property) > during);
    assert_int_equal(get_number_property("drover", "MainPID"), primary);
}

static void socket_unit_activates_service_and_outlives_it(void **)
{
    clean_guest();
    write_app_config(DEMO_APP);
    run_shell_ok("systemctl daemon-reload && systemctl start drover.socket");
    struct traffic *traffic = start_steady_traffic(80, "/");
    wait_for_serving("web", 2);
    run_shell_ok("systemctl reload drover && drover upgrade && systemctl restart drover");
    assert_no_requests_lost(traffic_finish(traffic));
    assert_responding_workers(80, 2);
    assert_int_equal(get_number_property("drover", "NFileDescriptorStore"), 0);
    run_shell_ok("systemctl stop drover");
    assert_int_equal(http_get(80, "/").status, 200);
}

static void service_flag_selects_template_instance(void **)
{
    clean_guest();
    write_file("/etc/drover/shop.ini", "[drover]\ncontrol_group = alice\n" DEMO_APP);
    write_file("/etc/drover/my-blog.ini", "[app blog]\ncommand = drover-demo\nlisten = 127.0.0.1:81\n");
    run_shell_ok("systemctl start drover@shop drover@my-blog && systemctl reload drover@my-blog");
    assert_contains(run_drover_ok("--service my-blog status"), "blog");
    run_shell_ok(RUN_AS("alice") "drover --service shop scale web 3");
    assert_responding_workers(80, 3);
    assert_contains(run_shell(RUN_AS("alice") "drover --service my-blog stop blog").err, "permission denied");
    assert_contains(run_drover("--service absent start drover-demo").err,
                    "systemctl start drover@absent.service");
}

static void unmodified_programs_share_port_through_bind_interception(void **)
{
    clean_guest();
    start_service("[app web]\ncommand = /mnt/build/tests/fixtures/plain_server bind listen\nenv.PORT = "
                  "80\nworkers = 2\n"
                  "[app files]\ncommand = python3 -m http.server -b 127.0.0.1 81\nworkers = 2\ncwd = /srv\n"
                  "listen = 127.0.0.1:81\n",
                  "");
    WAIT_UNTIL_IN_GUEST(json_array_size(json_object_get(get_app_json("web"), "listeners")) == 1);
    struct pid_list web = wait_for_serving("web", 2);
    assert_responding_workers(80, 2);
    kill(web.pid[0], SIGKILL);
    WAIT_UNTIL_IN_GUEST(!is_process_alive(web.pid[0]));
    struct traffic *traffic = start_steady_traffic(80, "/slow?ms=100");
    struct traffic *python = traffic_start(
        81, (struct load_options){ .rate = 3, .new_connections = true, .timeout = GUEST_TIMEOUT_MS });
    run_shell_ok("systemctl reload drover && systemctl restart drover");
    assert_no_requests_lost(traffic_finish(traffic));
    assert_no_requests_lost(traffic_finish(python));
    wait_for_serving("files", 2);
    assert_responding_workers(80, 2);
}

static void root_service_runs_apps_as_other_users(void **)
{
    clean_guest();
    start_service(DEMO_APP "user = alice\n", "User=root\nAmbientCapabilities=\nCapabilityBoundingSet=~");
    struct traffic *traffic = start_steady_traffic(80, "/");
    run_shell_ok("systemctl restart drover");
    assert_no_requests_lost(traffic_finish(traffic));
    pid_t worker = http_get(80, "/").pid;
    assert_string_equal(run_shell_ok("ps -o user= -p %d", worker), "alice\n");
    assert_contains(read_file(format_text("/proc/%d/status", worker)), "CapEff:\t0000000000000000");
}

static void start_fails_when_config_is_invalid(void **)
{
    clean_guest();
    write_app_config(DEMO_APP "wokers = 3\n");
    assert_int_equal(run_shell("systemctl daemon-reload && systemctl start drover").status, 1);
    WAIT_UNTIL_IN_GUEST(strstr(run_shell_ok("journalctl -u drover -n 20"), "did you mean \"workers\""));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(service_serves_port_80_unprivileged_once_started),
        SYSTEM_TEST(journal_entries_have_app_slot_and_priority),
        SYSTEM_TEST(journal_receives_one_megabyte_line),
        SYSTEM_TEST(reload_reports_success_or_failure_and_loses_no_request),
        SYSTEM_TEST(restart_loses_no_request),
        SYSTEM_TEST(restart_applies_changed_listen_addresses),
        SYSTEM_TEST(stop_extends_timeout_while_request_is_in_flight),
        SYSTEM_TEST(killed_primary_is_replaced_within_the_running_unit),
        SYSTEM_TEST(frozen_primary_is_replaced_within_the_running_unit),
        SYSTEM_TEST(killed_init_process_restarts_without_refusing_connections),
        SYSTEM_TEST(frozen_init_process_restarts_without_refusing_connections),
        SYSTEM_TEST(watchdog_is_pinged_before_and_after_upgrade),
        SYSTEM_TEST(socket_unit_activates_service_and_outlives_it),
        SYSTEM_TEST(service_flag_selects_template_instance),
        SYSTEM_TEST(unmodified_programs_share_port_through_bind_interception),
        SYSTEM_TEST(root_service_runs_apps_as_other_users),
        SYSTEM_TEST(start_fails_when_config_is_invalid),
    };
    return RUN_TESTS(tests, argc, argv);
}
