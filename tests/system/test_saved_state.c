/* Saved state: `drover save`, `resurrect` and `startup`. */
#include <sys/stat.h>

#include "tests/harness/harness.h"

#define SAVED_PATH "home/saved.jsonl"

static void write_config(const char *name, int port, const char *extra_lines)
{
    write_file(format_text("%s.ini", name), "[app %s]\ncommand = drover-demo\nlisten = 127.0.0.1:%d\n%s",
               name, port, extra_lines);
}

static int start_and_save(const char *name)
{
    int port = reserve_port();
    write_config(name, port, "");
    run_drover_ok("start %s.ini", name);
    run_drover_ok("save");
    return port;
}

static void resurrect_restores_saved_apps(void **)
{
    int port = reserve_ports(4);
    write_config("web", port,
                 format_text("[app gone]\ncommand = drover-demo\nlisten = 127.0.0.1:%d\n", port + 1));
    run_shell_ok("TOKEN=\"$(printf 'caf\\351')\" drover start web.ini");
    run_drover_ok("start drover-demo --name idle --listen 127.0.0.1:%d", port + 2);
    run_drover_ok("start drover-demo --name wide --listen 127.0.0.1:%d", port + 3);
    run_shell_ok("drover delete gone && drover stop idle && drover scale wide 3 && drover save");
    struct stat file;
    assert_int_equal(stat(get_temp_path(SAVED_PATH), &file), 0);
    assert_int_equal(file.st_mode & 0777, 0600);

    const char *saved = read_file(SAVED_PATH);
    pid_t primary = get_init_pid();
    kill(primary, SIGTERM);
    WAIT_UNTIL(!is_process_alive(primary));
    assert_string_equal(read_file(SAVED_PATH), saved);

    write_config("web", port, "workers = 2\n[app gone]\ncommand = false\n");
    run_shell_ok("cd / && drover resurrect && drover resurrect");
    assert_string_equal(run_drover_ok("names"), "web\nidle\nwide\n");
    assert_int_equal(get_worker_pids("web", "serving").count, 2);
    assert_int_equal(get_worker_pids("wide", "serving").count, 3);
    assert_string_equal(get_app_string("idle", "state"), "stopped");
    assert_contains(run_shell_ok("tr '\\0' '\\n' </proc/%d/environ", get_serving_pid("web", 0)),
                    "TOKEN=caf\351\n");
    assert_not_contains(run_drover_ok("status"), "unsaved");
}

static void status_reports_unsaved_changes(void **)
{
    assert_not_contains(run_drover_ok("start 'sleep 600' --name trial --min-uptime 0"), "unsaved");
    assert_false(json_get_bool(get_app_json("trial"), "saved"));
    start_and_save("web");
    start_and_save("other");
    static const char *const changes[] = { "scale web 2", "stop web", "restart web --max-memory 1G",
                                           "delete other" };
    for (size_t i = 0; i < countof(changes); i++) {
        TEST_CASE("drover %s", changes[i]);
        assert_not_contains(run_drover_ok("status"), "unsaved");
        run_drover_ok("%s", changes[i]);
        assert_contains(run_drover_ok("status"), "unsaved");
        assert_false(json_get_bool(json_object_get(get_status_json(), "primary"), "saved"));
        run_drover_ok("save");
    }
    run_shell_ok("drover restart web && drover upgrade");
    assert_true(json_get_bool(get_app_json("web"), "saved"));
}

static void saved_state_survives_partial_or_empty_save(void **)
{
    start_and_save("web");
    const char *saved = read_file(SAVED_PATH);
    run_drover_ok("scale web 2");
    /* RLIMIT_FSIZE terminates the command in the middle of its write. */
    assert_int_not_equal(run_shell("prlimit --core=0 --fsize=100 drover save").status, 0);
    run_shell_ok("drover delete all && drover save && drover kill && drover save");
    assert_string_equal(read_file(SAVED_PATH), saved);
    run_drover_ok("save --force");
    assert_not_contains(read_file(SAVED_PATH), "web");
    start_and_save("web");
    run_drover_ok("cleardump");
    assert_not_contains(read_file(SAVED_PATH), "web");
    assert_string_equal(get_app_string("web", "state"), "online");
}

static void damaged_saved_state_is_reported_and_kept(void **)
{
    start_and_save("web");
    run_shell_ok("drover kill && truncate -s -20 " SAVED_PATH);
    const char *damaged = read_file(SAVED_PATH);
    struct command_result result = run_drover("resurrect");
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "saved.jsonl: corrupt");
    assert_string_equal(read_file(SAVED_PATH), damaged);
    run_drover_ok("start web.ini");
    assert_contains(run_drover("save").err, "is kept as");
    assert_string_equal(run_shell_ok("cat " SAVED_PATH ".kept-*"), damaged);
    assert_not_contains(run_drover_ok("status"), "unsaved");
}

static void resurrect_starts_other_apps_when_config_is_missing(void **)
{
    start_and_save("lost");
    int port = start_and_save("web");
    run_shell_ok("drover kill && rm lost.ini");
    struct command_result result = run_drover("resurrect");
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "lost.ini");
    assert_int_equal(http_get(port, "/").status, 200);
}

static void resurrect_starts_other_apps_when_script_is_missing(void **)
{
    int port = reserve_port();
    write_file("job.sh", "#!/bin/sh\nexec sleep 600\n");
    write_config("web", port, "[app job]\ncommand = ./job.sh\nmin_uptime = 0\n");
    run_shell_ok("drover start web.ini && drover save && drover kill && rm job.sh");
    struct command_result result = run_drover("resurrect");
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "job.sh does not exist");
    assert_int_equal(http_get(port, "/").status, 200);
    assert_true(json_get_bool(get_app_json("web"), "saved"));
}

static void resurrect_gives_port_to_healthy_app_before_errored_app(void **)
{
    int port = reserve_port();
    setenv("PORT", format_text("%d", port), 1);
    write_file("web.sh", "#!/bin/sh\n[ -e down ] && exit 3\nsleep 0.5\nexec drover-demo\n");
    run_drover_ok("start ./web.sh --runtime native");
    assert_int_equal(run_drover("start drover-demo --name rival").status, 1);
    run_shell_ok("drover save && drover kill");
    assert_contains(run_drover("resurrect").err, "rival: cannot become ready");
    assert_int_equal(http_get(port, "/").pid, get_serving_pid("web", 0));
    assert_string_equal(get_app_string("rival", "state"), "errored");

    run_shell_ok("drover kill && touch down");
    assert_contains(run_drover("resurrect").err, "rival was errored");
    assert_string_equal(get_app_string("rival", "state"), "stopped");

    /* Once it is the only saved app, the errored app is started. */
    run_shell_ok(
        "drover kill && rm down && drover resurrect; drover delete web && drover save && drover kill");
    run_drover_ok("resurrect");
    assert_int_equal(http_get(port, "/").pid, get_serving_pid("rival", 0));
}

static void install_node(const char *version)
{
    run_shell_ok("rm -rf nvm && mkdir -p nvm/versions/node/%s/bin && ln -s \"$(command -v node)\" "
                 "nvm/versions/node/%s/bin",
                 version, version);
}

static void app_restarts_when_nvm_removed_its_node(void **)
{
    int port = reserve_port();
    write_file("web.js",
               "require('http').createServer((_, r) => r.end(process.env.PATH)).listen(%d, '127.0.0.1')",
               port);
    write_file(
        "ecosystem.config.js",
        "module.exports = { script: 'web.js', instances: 1, drover: { probation: '0', min_uptime: '20s' } }");
    install_node("v20.5.0");
    run_shell_ok("PATH=%s %s start && drover save", get_temp_path("nvm/versions/node/v20.5.0/bin"),
                 get_build_path("drover"));
    assert_contains(http_get(port, "/").body, "/v20.5.0/");

    install_node("v20.9.0");
    pid_t crashed = get_serving_pid("web", 0);
    kill(crashed, SIGKILL);
    wait_for_replacement("web", 0, crashed);
    assert_contains(http_get(port, "/").body, "/v20.9.0/");
    wait_for_log("v20.5.0/bin is gone");

    install_node("v20.11.1");
    assert_contains(run_shell_ok("drover reload web 2>&1"), "v20.5.0/bin is gone");
    assert_contains(http_get(port, "/").body, "/v20.11.1/");

    run_drover_ok("kill");
    install_node("v22.1.0");
    run_drover_ok("resurrect");
    assert_contains(http_get(port, "/").body, "/v22.1.0/");
}

static void resurrect_no_daemon_runs_as_primary(void **)
{
    int port = start_and_save("web");
    assert_contains(run_drover("resurrect --no-daemon").err, "already runs");
    run_drover_ok("kill");
    pid_t service = start_background("drover resurrect --no-daemon");
    wait_for_serving("web", 1);
    assert_int_equal(get_init_pid(), service);
    assert_int_equal(http_get(port, "/").status, 200);
    stop_primary(service);
}

static void stale_lock_file_never_kills_unrelated_process(void **)
{
    start_and_save("web");
    pid_t primary = get_init_pid(), worker = get_serving_pid("web", 0),
          unrelated_process = start_background("sleep 600");
    kill(primary, SIGKILL);
    WAIT_UNTIL(!is_process_alive(primary) && !is_process_alive(worker));
    assert_true(file_exists("home/control.sock"));
    write_file("home/primary.lock", "%d\n", unrelated_process);
    assert_contains(run_drover("status").err, "no primary is running");
    run_shell_ok("drover kill && drover resurrect && drover stop all && drover kill");
    assert_true(is_process_alive(unrelated_process));
}

/* tests/vm installs the unit under real systemd. */
static void startup_escapes_home_in_unit(void **)
{
    setenv("DROVER_HOME", "/srv/100%h \"a\"\nUser=root", 1);
    const char *unit = run_drover_ok("startup systemd --print -u nobody --hp /nonexistent");
    assert_contains(unit,
                    "\nUser=nobody\nEnvironment=\"DROVER_HOME=/srv/100%%h \\x22a\\x22\\x0aUser=root\"\n");
    assert_contains(unit,
                    format_text("\nExecStart=\"%s\" resurrect --no-daemon\n", get_build_path("drover")));
    assert_contains(run_drover("startup --print -u no-such-user").err, "no user named 'no-such-user'");
    assert_contains(run_drover_ok("startup --print --service-name apps"), "\nAlias=apps.service\n");
    assert_int_equal(run_drover("startup --print --service-name 'a b'").status, 2);
    assert_contains(run_drover("startup --print launchd").err, "only for systemd");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(resurrect_restores_saved_apps),
        SYSTEM_TEST(status_reports_unsaved_changes),
        SYSTEM_TEST(saved_state_survives_partial_or_empty_save),
        SYSTEM_TEST(damaged_saved_state_is_reported_and_kept),
        SYSTEM_TEST(resurrect_starts_other_apps_when_config_is_missing),
        SYSTEM_TEST(resurrect_starts_other_apps_when_script_is_missing),
        SYSTEM_TEST(resurrect_gives_port_to_healthy_app_before_errored_app),
        SYSTEM_TEST(app_restarts_when_nvm_removed_its_node),
        SYSTEM_TEST(resurrect_no_daemon_runs_as_primary),
        SYSTEM_TEST(stale_lock_file_never_kills_unrelated_process),
        SYSTEM_TEST(startup_escapes_home_in_unit),
    };
    return RUN_TESTS(tests, argc, argv);
}
