/* What `drover start` waits for, and the environment of a new worker. */
#include "tests/harness/harness.h"

static void start_waits_when_startup_exceeds_min_uptime(void **)
{
    const char *busy_loop = "for (const end = Date.now() + 500; Date.now() < end;);";
    int port = reserve_port();
    write_file("slow.js", "%s require('http').createServer((q, r) => r.end()).listen(%d);", busy_loop, port);
    run_drover_ok("start slow.js --min-uptime 100ms");
    assert_int_equal(http_get(port, "/").status, 200);

    write_file("bad.js", "%s throw new Error('no database');", busy_loop);
    struct command_result failed = run_drover("start bad.js --min-uptime 100ms");
    assert_int_equal(failed.status, 1);
    assert_contains(failed.err, "no database");
}

static void start_waits_when_startup_alternates_cpu_and_sleep(void **)
{
    write_file("bad.js", "const used = () => process.cpuUsage().user + process.cpuUsage().system;\n"
                         "for (let step = 0; step < 20; step++) {\n"
                         "  for (const end = used() + 15000; used() < end;);\n"
                         "  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);\n"
                         "}\n"
                         "throw new Error('no database');");
    struct command_result failed = run_drover("start bad.js --min-uptime 100ms --stable-uptime 30s");
    assert_int_equal(failed.status, 1);
    assert_contains(failed.err, "no database");
}

static void start_succeeds_when_program_is_always_cpu_bound(void **)
{
    run_drover_ok(
        "start 'while :; do :; done' --name sums --nice 19 --min-uptime 50ms --stable-uptime 200ms");
    assert_string_equal(get_app_string("sums", "state"), "online");
}

static void start_names_other_app_when_port_is_taken(void **)
{
    int port = reserve_port();
    write_file("quiet.js",
               "require('net').createServer().on('error', () => process.exit()).listen(%d, '127.0.0.1');",
               port);
    run_drover_ok("start quiet.js --name first");
    struct command_result second = run_drover("start quiet.js --name second");
    assert_int_equal(second.status, 1);
    assert_contains(second.err,
                    format_text("could not listen on 127.0.0.1:%d: the app first has that port", port));
    assert_not_contains(second.err, "autorestart");
}

static void worker_environment_has_its_own_log_paths(void **)
{
    write_file("paths.sh", "#!/bin/sh\necho \"$pm_out_log_path $pm_err_log_path\"\nexec sleep 600\n");
    run_drover_ok("start ./paths.sh -i 2 --no-merge-logs -e errors.log --min-uptime 10ms");
    const char *out_path = get_temp_path("home/logs/paths-out-1.log");
    WAIT_UNTIL(*read_file(out_path));
    assert_string_equal(read_file(out_path), format_text("%s %s\n", out_path, get_temp_path("errors-1.log")));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(start_waits_when_startup_exceeds_min_uptime),
        SYSTEM_TEST(start_waits_when_startup_alternates_cpu_and_sleep),
        SYSTEM_TEST(start_succeeds_when_program_is_always_cpu_bound),
        SYSTEM_TEST(start_names_other_app_when_port_is_taken),
        SYSTEM_TEST(worker_environment_has_its_own_log_paths),
    };
    return RUN_TESTS(tests, argc, argv);
}
