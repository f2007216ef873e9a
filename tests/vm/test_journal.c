/* journald's rate limit, which counts all the entries of a unit together. */
#include "tests/vm/guest.h"

#define LIMIT_FILE "/run/systemd/journald.conf.d/test.conf"

/* journald multiplies the burst by up to 6, depending on free disk space. */
constexpr int BURST = 20;
constexpr int LINE_COUNT = 300;

static void restore_rate_limit(void *)
{
    run_shell("rm -f " LIMIT_FILE " && systemctl restart systemd-journald");
}

/* Lowers the default limit, which an emulated CPU would take minutes to reach. Then checks that it applies to
 * a unit that does not override it. */
static void lower_rate_limit(void)
{
    write_file(LIMIT_FILE, "[Journal]\nRateLimitIntervalSec=1h\nRateLimitBurst=%d\n", BURST);
    add_test_cleanup(restore_rate_limit, nullptr);
    run_shell_ok("systemctl restart systemd-journald && systemd-run --unit drover-control --collect "
                 "sh -c 'seq -f line%%g %d && echo \"<3>finished\" && exec sleep 1000'",
                 LINE_COUNT);
    WAIT_UNTIL_IN_GUEST(strstr(read_journal("drover-control", ""), "finished\n"));
    assert_in_range(count_occurrences(read_journal("drover-control", ""), "line"), 1, LINE_COUNT - 1);
    run_shell_ok("systemctl stop drover-control");
}

/* Returns the config of two apps. `noisy` exceeds the limit at the priority of stdout and at those of
 * events. `quiet` writes one line when /srv/continue exists. */
static const char *write_apps(void)
{
    write_file(
        "/srv/noisy",
        "#!/bin/sh\nfor priority in 3 4 5 6; do seq -f \"<$priority>line%%g\" %d; done\nexec sleep 1000\n",
        LINE_COUNT);
    write_file("/srv/quiet", "#!/bin/sh\nuntil [ -e /srv/continue ]; do sleep 1; done\necho quiet line\n"
                             "exec sleep 1000\n");
    return "[app noisy]\ncommand = /srv/noisy\n[app quiet]\ncommand = /srv/quiet\n";
}

static void noisy_app_suppresses_no_line_or_event(void **)
{
    static const char *const units[] = { "drover", "drover@logs" };
    require_guest();
    lower_rate_limit();
    for (size_t i = 0; i < countof(units); i++) {
        const char *unit = units[i];
        TEST_CASE("unit %s", unit);
        clean_guest();
        write_app_config(write_apps());
        run_shell_ok("cp /etc/drover/conf.d/test.ini /etc/drover/logs.ini && systemctl daemon-reload && "
                     "systemctl start %s && rm /etc/drover/logs.ini",
                     unit);
        WAIT_UNTIL_IN_GUEST(count_occurrences(read_journal(unit, "DROVER_APP=noisy"), "line") ==
                            4 * LINE_COUNT);
        write_file("/srv/continue", "\n");
        WAIT_UNTIL_IN_GUEST(strstr(read_journal(unit, "DROVER_APP=quiet"), "quiet line\n"));
        run_shell_ok("drover %s sendSignal SIGKILL quiet", i == 0 ? "" : "--service logs");
        WAIT_UNTIL_IN_GUEST(strstr(read_journal(unit, ""), "SIGKILL"));
    }
    clean_guest();
}

static void startup_unit_has_rate_limit_of_service(void **)
{
    clean_guest();
    run_drover_ok("startup -u alice");
    const char *command = "systemctl show -p LogRateLimitIntervalUSec -p LogRateLimitBurst";
    const char *limit = run_shell_ok("%s drover-alice", command);
    run_drover_ok("unstartup -u alice");
    assert_contains(limit, "LogRateLimitIntervalUSec=1s\n");
    assert_string_equal(limit, run_shell_ok("%s drover", command));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(noisy_app_suppresses_no_line_or_event),
        SYSTEM_TEST(startup_unit_has_rate_limit_of_service),
    };
    return RUN_TESTS(tests, argc, argv);
}
