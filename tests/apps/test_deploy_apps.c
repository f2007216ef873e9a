/* Deploys, breaks and rolls back a Next.js app and a Flask app under load. */
#include "tests/harness/releases.h"

constexpr int MAX_FAILURES_OF_BROKEN_RELEASE = 15;
constexpr msec_t BUILD_TIMEOUT_MS = 300000;

static void copy_app(const char *name)
{
    run_shell_ok("cp -a %s app", get_build_path(format_text("apps/deploy/%s", name)));
}

/* A production build takes longer than run_drover waits. */
static struct command_result run_deploy(void)
{
    pid_t pid = start_background("drover deploy web");
    WAIT_UNTIL_WITHIN(BUILD_TIMEOUT_MS, !is_process_alive(pid));
    return wait_for_exit(pid);
}

static void assert_deploy_succeeds(void)
{
    struct command_result deploy = run_deploy();
    if (deploy.status != 0)
        FAIL("drover deploy exited with code %d:\n%s%s", deploy.status, deploy.out, deploy.err);
}

static void write_next_page(const char *expression)
{
    write_file("app/pages/index.js",
               "export function getServerSideProps({ res }) { res.end(%s); return { props: {} }; }\n"
               "export default function Page() { return null; }\n",
               expression);
}

static void next_app_is_deployed_broken_and_rolled_back(void **)
{
    int port = reserve_port();
    copy_app("next");
    write_next_page("'v1'");
    write_file("app/drover.ini",
               "[app web]\ncommand = npm start\nworkers = 2\nbuild_command = npm run build\nenv.PORT = %d\n"
               "env.NEXT_TELEMETRY_DISABLED = 1\nenv.npm_config_update_notifier = false\nautostart = false\n",
               port);
    run_drover_ok("start app/drover.ini");
    assert_deploy_succeeds();
    WAIT_UNTIL(http_get(port, "/").status == 200);

    struct traffic *traffic = traffic_start(port, (struct load_options){ .rate = 20 });
    write_next_page("'v2'");
    assert_deploy_succeeds();
    assert_serves_version(port, "v2");
    assert_no_requests_lost(traffic_finish(traffic));

    traffic = traffic_start(port, (struct load_options){ .rate = 40, .new_connections = true });
    write_next_page("res.missing.property");
    struct command_result deploy = run_deploy();
    assert_int_equal(deploy.status, 1);
    assert_contains(deploy.err, "rolled back");
    assert_serves_version(port, "v2");
    struct load_summary summary = traffic_finish(traffic);
    assert_int_equal(summary.lost_count, summary.outcome_counts[OUTCOME_BAD_STATUS]);

    traffic = traffic_start(port, (struct load_options){ .rate = 20 });
    run_drover_ok("rollback web");
    assert_serves_version(port, "v1");
    assert_no_requests_lost(traffic_finish(traffic));
}

static void write_flask_version(const char *version, const char *column)
{
    run_shell_ok("sed -i 's/^VERSION = .*/VERSION = \"%s\"/; s/^COLUMN = .*/COLUMN = \"%s\"/' app/app.py",
                 version, column);
}

static long count_visits(void)
{
    return strtol(run_shell_ok("python3 -c \"import sqlite3; print(sqlite3.connect('app/visits.db')"
                               ".execute('SELECT count(*) FROM visits').fetchone()[0])\""),
                  nullptr, 10);
}

static void flask_app_is_migrated_broken_and_rolled_back(void **)
{
    int port = reserve_port();
    copy_app("flask");
    write_file("app/drover.ini",
               "[app web]\ncommand = /usr/bin/gunicorn --preload --bind 127.0.0.1:%d app:app\nworkers = 2\n"
               "pre_deploy = python3 migrate.py\n",
               port);
    run_drover_ok("start app/drover.ini");
    WAIT_UNTIL(http_get(port, "/").status == 200);
    assert_contains(run_deploy().err, "visits.db");
    write_file("app/drover.ini", "%sshared_paths = visits.db\n", read_file("app/drover.ini"));

    long initial_count = count_visits();
    struct traffic *traffic =
        traffic_start(port, (struct load_options){ .rate = 50, .new_connections = true });
    write_file("app/migrations/2.sql", "ALTER TABLE visits ADD COLUMN referrer TEXT;\n");
    write_flask_version("v2", "referrer");
    assert_deploy_succeeds();
    write_flask_version("v3", "referrer");
    assert_deploy_succeeds();
    write_file("app/migrations/3.sql", "ALTER TABLE missing ADD COLUMN agent TEXT;\n");
    assert_contains(run_deploy().err, "no such table: missing");
    run_drover_ok("rollback web");
    struct load_summary summary = traffic_finish(traffic);
    assert_no_requests_lost(summary);
    assert_int_equal(count_visits() - initial_count, summary.outcome_counts[OUTCOME_OK]);
    assert_serves_version(port, "v2");

    /* The code needs a column that no migration adds, so it boots and responds only with 500. */
    traffic = traffic_start(port, (struct load_options){ .rate = 50, .new_connections = true });
    run_shell_ok("rm app/migrations/3.sql");
    write_flask_version("v4", "agent");
    struct command_result deploy = run_deploy();
    assert_int_equal(deploy.status, 1);
    assert_contains(deploy.err, "responded with 5xx to");
    assert_serves_version(port, "v2");
    summary = traffic_finish(traffic);
    assert_int_equal(summary.lost_count, summary.outcome_counts[OUTCOME_BAD_STATUS]);
    assert_in_range(summary.lost_count, 1, MAX_FAILURES_OF_BROKEN_RELEASE);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(next_app_is_deployed_broken_and_rolled_back),
        SYSTEM_TEST(flask_app_is_migrated_broken_and_rolled_back),
    };
    return RUN_TESTS(tests, argc, argv);
}
