/* Helpers for the tests that run as root, against the installed package, in the guest of `make test-vm`. */
#pragma once

#include <stdlib.h>

#include "tests/harness/harness.h"

#define DEMO_APP "[app web]\ncommand = drover-demo\nworkers = 2\nlisten = 127.0.0.1:80\n"
#define FIXTURES "/mnt/tests/fixtures/"
/* Runs a command as `user` with a minimal environment, as cron does. */
#define RUN_AS(user) "env -i PATH=/usr/bin:/bin setpriv --init-groups --reuid " user " --regid " user " "

/* Long, because the CPU is emulated. */
constexpr int GUEST_TIMEOUT_MS = 120000;
#define WAIT_UNTIL_IN_GUEST(condition) WAIT_UNTIL_WITHIN(GUEST_TIMEOUT_MS, condition)

/* Fails outside the guest, because these tests rewrite /etc and stop services. */
static inline void require_guest(void)
{
    if (!strstr(read_file("/proc/cmdline"), "systemd.run=/mnt/tests/vm/guest"))
        FAIL("this test runs only in the guest of `make test-vm`");
    unsetenv("DROVER_HOME");
}

/* Stops the units and removes the files of earlier tests. */
static inline void clean_guest(void)
{
    require_guest();
    run_shell_ok("systemctl stop 'drover*'; rm -rf /run/systemd/system/drover* /etc/drover/conf.d/* /srv/*");
}

static inline const char *get_property(const char *unit, const char *name)
{
    const char *line = run_shell_ok("systemctl show --value --property %s %s", name, unit);
    return format_text("%.*s", (int)strcspn(line, "\n"), line);
}

static inline long get_number_property(const char *unit, const char *name)
{
    return strtol(get_property(unit, name), nullptr, 10);
}

static inline void write_app_config(const char *ini)
{
    write_file("/etc/drover/conf.d/test.ini", "%s", ini);
}

static inline void set_unit_lines(const char *lines)
{
    write_file("/run/systemd/system/drover.service.d/test.conf", "[Service]\n%s\n", lines);
    run_shell_ok("systemctl daemon-reload");
}

/* Starts drover.service with the config `ini`, and `lines` in its [Service] section. Returns the primary's
 * pid. */
static inline pid_t start_service(const char *ini, const char *lines)
{
    write_app_config(ini);
    set_unit_lines(lines);
    run_shell_ok("systemctl start drover");
    pid_t pid = (pid_t)get_number_property("drover", "MainPID");
    assert_true(pid > 0);
    return pid;
}

static inline struct traffic *start_steady_traffic(int port, const char *path)
{
    struct load_options load = {
        .rate = 20, .new_connections = true, .timeout = GUEST_TIMEOUT_MS, .path = path
    };
    return traffic_start(port, load);
}

/* Returns the journal entries of the current invocation of `unit`, filtered by `matches`. */
static inline const char *read_journal(const char *unit, const char *matches)
{
    return run_shell_ok("journalctl -o cat _SYSTEMD_INVOCATION_ID=%s %s", get_property(unit, "InvocationID"),
                        matches);
}

/* Sends requests until `worker_count` distinct workers have responded with their pids. */
static inline void assert_responding_workers(int port, int worker_count)
{
    struct pid_list seen = {};
    for (int i = 0; i < 200 && seen.count < worker_count; i++) {
        struct response response = http_get(port, "/");
        assert_int_equal(response.status, 200);
        if (!pid_list_contains(&seen, response.pid))
            seen.pid[seen.count++] = response.pid;
    }
    assert_int_equal(seen.count, worker_count);
}
