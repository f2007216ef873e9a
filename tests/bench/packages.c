/* The S rows for the programs of `make dist`, which tests/bench/setup installs with npm. */
#include "tests/bench/bench.h"

void S10_S8_npm_package(void **)
{
    const char *program = get_build_path("npm/bin/drover");
    /* start_drover finds the program on PATH. */
    setenv("PATH", format_text("%s:%s", get_build_path("npm/bin"), getenv("PATH")), 1);
    const char *script = get_fixture_path("server.js");
    struct server pm2 = start_pm2(4, script, ""),
                  drover = start_drover(4, format_text("%s --dispatch round-robin", script));
    assert_contains(run_shell_ok("readlink /proc/%d/exe", drover.primary), "/node_modules/");
    struct series pm2_size, total_size, primary_size, pm2_time, drover_time;
    for (int round = 0; round < ROUND_COUNT; round++) {
        record_sample(&pm2_size, round, get_rss_mb(pm2.primary));
        record_sample(&total_size, round, get_supervisor_rss_mb(&drover));
        record_sample(&primary_size, round, get_rss_mb(get_event_loop_pid(&drover)));
    }
    FOR_EACH_ROUND (round) {
        record_sample(&pm2_time, round, measure_pm2_list_ms(&pm2));
        record_sample(&drover_time, round, measure_status_ms(&drover, program));
    }
    report_row((struct row){ "S8", "RSS of all supervisor processes, installed from npm, MB", "PM2",
                             &pm2_size, &total_size, RATIO_AT_MOST, 0.1 });
    report_row((struct row){ "S8", "The primary's RSS, installed from npm, MB", .drover = &primary_size,
                             VALUE_AT_MOST, 3.4 });
    report_row((struct row){ "S10", "`status`, installed from npm, ms", "`pm2 ls`", &pm2_time, &drover_time,
                             TIMES_FASTER, 100 });
}
