/* The S rows on the supervisor's own cost. */
#include <fcntl.h>
#include <sys/stat.h>

#include "tests/bench/bench.h"

static const char *read_command_line(pid_t pid)
{
    return run_shell_ok("tr '\\0' ' ' < /proc/%d/cmdline", pid);
}

static pid_t find_logger_pid(const struct server *server)
{
    struct pid_list children = get_children(server->primary);
    for (int i = 0; i < children.count; i++)
        if (strstr(read_command_line(children.pid[i]), "--logger"))
            return children.pid[i];
    FAIL("the primary has no logger");
}

double get_supervisor_rss_mb(const struct server *server)
{
    double total = get_rss_mb(server->primary);
    struct pid_list children = get_children(server->primary);
    for (int i = 0; i < children.count; i++)
        if (!strstr(read_command_line(children.pid[i]), "server.js"))
            total += get_rss_mb(children.pid[i]);
    return total;
}

void S8_primary_size(void **)
{
    struct series pm2, nginx, supervisord, four, total, loaded, logger, init, hundred;
    for (int round = 0; round < ROUND_COUNT; round++) {
        const struct server servers[] = {
            start_pm2(4, get_fixture_path("server.js"), ""),
            start_nginx(4),
            start_supervisord(
                "[program:web]\ncommand = sleep 600\nnumprocs = 4\nprocess_name = %(process_num)s"),
            start_drover(4, format_text("%s --dispatch round-robin", get_fixture_path("server.js"))),
            start_drover(100, get_build_path("drover-demo")),
        };
        struct series *sizes[] = { &pm2, &nginx, &supervisord, &four, &hundred };
        for (size_t i = 0; i < countof(servers); i++)
            record_sample(sizes[i], round, get_rss_mb(get_event_loop_pid(&servers[i])));
        record_sample(&total, round, get_supervisor_rss_mb(&servers[3]));
        run_wrk(servers[3].port, "/log", "-H 'Connection: close'");
        record_sample(&loaded, round, get_rss_mb(get_event_loop_pid(&servers[3])));
        record_sample(&init, round, get_rss_mb(servers[3].primary));
        record_sample(&logger, round, get_rss_mb(find_logger_pid(&servers[3])));
        for (size_t i = 0; i < countof(servers); i++)
            stop_server(&servers[i]);
    }
    report_row((struct row){ "S8", "RSS of all supervisor processes with 4 workers, MB", "PM2", &pm2, &total,
                             RATIO_AT_MOST, 0.1, .is_headline = true });
    const char *measure = "The primary's RSS with 4 workers, MB";
    report_row((struct row){ "S8", measure, "PM2", &pm2, &four, VALUE_AT_MOST, 3.4 });
    report_row((struct row){ "S8", measure, "nginx", &nginx, &four, NO_TARGET });
    report_row((struct row){ "S8", measure, "supervisord", &supervisord, &four, NO_TARGET });
    report_row((struct row){ "S8", "The primary's after a flood of connections and logs", .drover = &loaded,
                             VALUE_AT_MOST, 3.4 });
    report_row((struct row){ "S8", "The logger's, after that flood", .drover = &logger, VALUE_AT_MOST, 3.4 });
    report_row(
        (struct row){ "S8", "The init process's, after that flood", .drover = &init, VALUE_AT_MOST, 3.4 });
    report_row((struct row){ "S8", "The primary's with 100 workers", .drover = &hundred, VALUE_AT_MOST, 5 });
}

double measure_pm2_list_ms(const struct server *pm2)
{
    return measure_median_runtime_ms(
        3, format_text("PM2_HOME=%s", pm2->home),
        (char *[]){ (char *)get_build_path("peers/node_modules/.bin/pm2"), "ls", nullptr });
}

double measure_status_ms(const struct server *drover, const char *program)
{
    return measure_median_runtime_ms(101, format_text("DROVER_HOME=%s", drover->home),
                                     (char *[]){ (char *)program, "status", nullptr });
}

void S10_status(void **)
{
    struct server pm2 = start_pm2(2, get_fixture_path("server.js"), ""),
                  drover = start_drover(2, get_fixture_path("server.js"));
    struct series time[2];
    FOR_EACH_ROUND (round) {
        record_sample(&time[0], round, measure_pm2_list_ms(&pm2));
        record_sample(&time[1], round, measure_status_ms(&drover, get_build_path("drover")));
    }
    report_row((struct row){ "S10", "`status`, ms", "`pm2 ls`", &time[0], &time[1], TIMES_FASTER, 100 });
}

constexpr int LOG_LINES = 3000000;
constexpr int LINE_SIZE = 100;

static bool ends_with_last_line(int fd)
{
    char tail[8] = "";
    off_t size = lseek(fd, 0, SEEK_END);
    return size >= (off_t)LOG_LINES * LINE_SIZE && pread(fd, tail, 4, size - 4) == 4 &&
           strcmp(tail, "end\n") == 0;
}

static double measure_logging_ms(const struct server *server, const char *flags)
{
    run_shell_ok("rm -f out.log go && mkfifo go && sync");
    assert_int_equal(run_server_command(server, "start ./log_writer.sh --name log_writer -o %s %s",
                                        get_temp_path("out.log"), flags)
                         .status,
                     0);
    WAIT_UNTIL(file_exists("out.log"));
    AUTO_CLOSE int log = open(get_temp_path("out.log"), O_RDONLY | O_CLOEXEC);
    int go = open(get_temp_path("go"), O_WRONLY | O_CLOEXEC);
    double start_time = get_time_us();
    close(go);
    SPIN_UNTIL(ends_with_last_line(log));
    double elapsed_us = get_time_us() - start_time;
    run_server_command(server, "delete log_writer");
    return elapsed_us / 1000;
}

void S11_logs(void **)
{
    run_shell_ok("yes $(printf %%0%dd 0) | head -n %d > lines && echo end >> lines", LINE_SIZE - 1,
                 LOG_LINES);
    write_file("log_writer.sh", "#!/bin/sh\necho ready\nread -r _ < go\ncat lines\nexec sleep 600\n");
    const struct server pm2 = start_pm2_daemon(), drover = start_drover_daemon();
    struct series plain[2], timestamped[2], cat;
    FOR_EACH_ROUND (round) {
        record_sample(&plain[0], round, measure_logging_ms(&pm2, ""));
        record_sample(&plain[1], round, measure_logging_ms(&drover, "--log-max-size 0 --min-uptime 0"));
        record_sample(&timestamped[0], round, round < 0 ? 0 : measure_logging_ms(&pm2, "--time"));
        record_sample(&timestamped[1], round,
                      measure_logging_ms(&drover, "--log-max-size 0 --min-uptime 0 --time"));
        run_shell_ok("rm out.log && sync");
        double start_time = get_time_us();
        run_shell_ok("cat lines | cat > out.log");
        record_sample(&cat, round, (get_time_us() - start_time) / 1000);
    }
    const char *measure = "3 million log lines of 100 bytes to a file, ms";
    report_row((struct row){ "S11", measure, "PM2", &plain[0], &plain[1], NO_TARGET });
    report_row((struct row){ "S11", measure, "a pipe to `cat`", &cat, &plain[1], RATIO_AT_MOST, 1.15 });
    report_row((struct row){ "S11", "The same with timestamps", "PM2", &timestamped[0], &timestamped[1],
                             TIMES_FASTER, 5 });
}

/* Resumes at `next_index`, since reading /proc for all 100 processes on every poll would slow their start. */
static bool are_all_sleeping(pid_t primary, int *sleeping_count, int *next_index)
{
    struct pid_list children = get_children(primary);
    for (; *next_index < children.count; ++*next_index) {
        const char *name = read_file(format_text("/proc/%d/comm", children.pid[*next_index]));
        if (strcmp(name, "sleep\n") != 0)
            return false;
        ++*sleeping_count;
    }
    return *sleeping_count == 100;
}

void S12_start_and_stop(void **)
{
    const struct server servers[] = { start_pm2_daemon(), start_drover_daemon() };
    struct series start[2], stop[2];
    FOR_EACH_ROUND (round) {
        for (int i = 0; i < 2; i++) {
            int initial_child_count = get_children(servers[i].primary).count, sleeping_count = 0,
                next_index = initial_child_count;
            double start_time = get_time_us();
            pid_t cli = start_background("%s start /bin/sleep --name sleepers -i 100 -- 600", servers[i].cli);
            SPIN_UNTIL(are_all_sleeping(servers[i].primary, &sleeping_count, &next_index));
            record_sample(&start[i], round, (get_time_us() - start_time) / 1000);
            assert_int_equal(wait_for_exit(cli).status, 0);

            start_time = get_time_us();
            cli = start_background("%s delete sleepers", servers[i].cli);
            SPIN_UNTIL(get_children(servers[i].primary).count <= initial_child_count);
            record_sample(&stop[i], round, (get_time_us() - start_time) / 1000);
            assert_int_equal(wait_for_exit(cli).status, 0);
        }
    }
    report_row((struct row){ "S12", "100 processes of `sleep`: ms until all run", "PM2", &start[0], &start[1],
                             TIMES_FASTER, 6 });
    report_row((struct row){ "S12", "And until all are gone", "PM2", &stop[0], &stop[1], TIMES_FASTER, 60 });
}

void S13_idle_cost(void **)
{
    const struct server servers[] = { start_pm2(16, get_fixture_path("server.js"), ""),
                                      start_drover(16, get_fixture_path("server.js")) };
    struct series cost[2];
    FOR_EACH_ROUND (round) {
        double start_time = get_time_us(),
               before[] = { get_supervisor_cpu_us(&servers[0]), get_supervisor_cpu_us(&servers[1]) };
        sleep_ms(4000);
        for (int i = 0; i < 2; i++)
            record_sample(&cost[i], round,
                          100 * (get_supervisor_cpu_us(&servers[i]) - before[i]) /
                              (get_time_us() - start_time));
    }
    report_row((struct row){ "S13", "The idle primary and init process with 16 Node workers, % of a core",
                             "PM2", &cost[0], &cost[1], VALUE_AT_MOST, 0.1 });
}
