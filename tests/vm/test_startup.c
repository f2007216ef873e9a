/* `drover startup`, the user unit, and the rule that no command starts a second primary beside a unit's. */
#include "tests/vm/guest.h"

#define START_WEB "drover start drover-demo --name web -i 2 --listen 127.0.0.1:8080"

static void startup_unit_takes_over_running_primary(void **)
{
    clean_guest();
    run_shell_ok(RUN_AS("alice") "env GREETING=hello " START_WEB);
    struct command_result unprivileged = run_shell(RUN_AS("alice") "drover startup");
    assert_int_equal(unprivileged.status, 1);
    assert_contains(unprivileged.err, "sudo /usr/lib/drover/drover startup --user alice");

    run_shell_ok("/usr/lib/drover/drover startup --user alice");
    assert_responding_workers(8080, 2);
    pid_t worker = http_get(8080, "/").pid;
    assert_contains(read_file(format_text("/proc/%d/cgroup", worker)), "drover-alice.service");
    run_shell_ok("grep -qz ^GREETING=hello /proc/%d/environ", worker);
    const json_t *status = parse_json(run_shell_ok(RUN_AS("alice") "drover status --json"));
    assert_int_equal(json_get_integer(json_object_get(status, "primary"), "init_pid"),
                     strtol(get_property("drover-alice", "MainPID"), nullptr, 10));
    run_drover_ok("startup systemd -u alice --service-name legacy");
    assert_string_equal(get_property("legacy", "Id"), "drover-alice.service");
    assert_true(is_process_alive(worker));

    struct traffic *traffic = start_steady_traffic(8080, "/");
    run_shell_ok("systemctl reload drover-alice && systemctl restart drover-alice");
    assert_no_requests_lost(traffic_finish(traffic));

    run_shell_ok(RUN_AS("alice") "drover kill");
    assert_contains(run_shell(RUN_AS("alice") START_WEB).err, "sudo systemctl start drover-alice.service");
    assert_int_equal(http_get(8080, "/").error, ECONNREFUSED);

    run_drover_ok("unstartup -u alice");
    run_shell_ok("! find /etc/systemd -name 'drover-alice*' -o -name 'legacy*' | grep .");
    run_shell_ok(RUN_AS("alice") "drover resurrect");
    assert_responding_workers(8080, 2);
    run_shell_ok(RUN_AS("alice") "sh -c 'drover kill && drover cleardump'");
}

static void startup_creates_unit_for_home_with_special_characters(void **)
{
    clean_guest();
    setenv("DROVER_HOME", "/srv/100%h \"of\" $HOME\\é\nUser=bob", 1);
    run_shell_ok("drover startup && " START_WEB);
    assert_contains(read_file(format_text("/proc/%d/cgroup", get_primary_pid())), "/drover-root-");
    assert_contains(run_drover("startup -u bob").err, "belongs to user 0");
    run_drover_ok("unstartup");
    assert_int_equal(http_get(8080, "/").error, ECONNREFUSED);
}

static void start_as_root_fails_when_service_is_enabled(void **)
{
    clean_guest();
    run_shell_ok("systemctl enable drover");
    struct command_result outcome = run_shell(START_WEB);
    run_shell_ok("systemctl disable drover");
    assert_contains(outcome.err, "systemctl start drover.service");
    assert_int_equal(run_drover("ping").status, 1);
}

static void user_unit_works_without_root(void **)
{
    clean_guest();
    run_shell_ok("loginctl enable-linger bob && systemctl start user@$(id -u bob)");
    const char *systemctl = RUN_AS("bob") "env XDG_RUNTIME_DIR=/run/user/$(id -u bob) systemctl --user";
    run_shell_ok("%s enable --now drover && " RUN_AS("bob") START_WEB " && " RUN_AS("bob") "drover save",
                 systemctl);
    struct traffic *traffic = start_steady_traffic(8080, "/");
    run_shell_ok("%s reload drover && %s restart drover", systemctl, systemctl);
    assert_no_requests_lost(traffic_finish(traffic));
    run_shell_ok("%s stop drover", systemctl);
    assert_contains(run_shell(RUN_AS("bob") START_WEB).err, "systemctl --user start drover.service");
    run_shell_ok("%s disable drover && loginctl disable-linger bob", systemctl);
}

/* Copies the installed programs to where npm puts them under /srv/`prefix`, and returns the path of drover,
 * quoted for the shell. */
static const char *copy_to_npm_prefix(const char *prefix)
{
    const char *directory = format_text("'/srv/%s/lib/node_modules/@drover/linux-x64/lib'", prefix);
    run_shell_ok("mkdir -p %s && cp -RL /usr/lib/drover %s", directory, directory);
    return format_text("%s/drover/drover", directory);
}

static void assert_unit_runs_from_prefix(const char *prefix)
{
    assert_contains(run_shell_ok("readlink /proc/%s/exe", get_property("drover-alice", "MainPID")),
                    format_text("/srv/%s/", prefix));
    WAIT_UNTIL_IN_GUEST(http_get(8080, "/").status == 200);
}

static void startup_unit_from_npm_follows_upgrade_to_another_prefix(void **)
{
    static const char old_prefix[] = "node 100% $old", new_prefix[] = "new";
    clean_guest();
    run_shell_ok("%s startup --user alice", copy_to_npm_prefix(old_prefix));
    run_shell_ok(RUN_AS("alice") "sh -c '" START_WEB " && drover save'");
    assert_unit_runs_from_prefix(old_prefix);
    run_shell_ok("systemctl reload drover-alice");

    run_shell_ok(RUN_AS("alice") "%s upgrade", copy_to_npm_prefix(new_prefix));
    run_shell_ok("rm -r '/srv/%s' && systemctl reload drover-alice && systemctl restart drover-alice",
                 old_prefix);
    assert_unit_runs_from_prefix(new_prefix);

    run_drover_ok("unstartup -u alice");
    run_shell_ok(RUN_AS("alice") "drover cleardump && rm /home/alice/.local/state/drover/drover");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(startup_unit_takes_over_running_primary),
        SYSTEM_TEST(startup_creates_unit_for_home_with_special_characters),
        SYSTEM_TEST(start_as_root_fails_when_service_is_enabled),
        SYSTEM_TEST(user_unit_works_without_root),
        SYSTEM_TEST(startup_unit_from_npm_follows_upgrade_to_another_prefix),
    };
    return RUN_TESTS(tests, argc, argv);
}
