/* `drover logs` with --since, --until and --grep, and the rotation and compression of the files that it
 * reads. */
#include "supervisor/base/log_format.h"
#include "tests/harness/harness.h"

#define OUT_LOG "home/logs/app-out.log"

/* Starts an app whose slot N runs each line that is written to the FIFO "commandsN". */
static void start_app(const char *flags)
{
    run_shell_ok("mkfifo commands0 commands1");
    write_file("app.sh",
               "#!/bin/sh\nwhile read -r command; do eval \"$command\"; done <> commands$DROVER_SLOT\n");
    run_drover_ok("start ./app.sh --name app --min-uptime 10ms %s", flags);
}

/* Returns a time, as an argument, that is later than every line logged so far and earlier than any other. */
static const char *get_boundary_time(void)
{
    sleep_ms(2);
    AUTO_BUFFER struct buffer date = {};
    format_date("YYYY-MM-DDTHH:mm:ss.SSSZ", clock_get_usec(CLOCK_REALTIME) / 1000, &date);
    sleep_ms(2);
    return format_text("%s", buffer_get_text(&date));
}

/* Runs `command` in `slot`, and waits until its `last_line` is logged. Returns the next boundary time. */
static const char *run_in_slot(int slot, const char *command, const char *last_line)
{
    run_shell_ok("echo '%s' > commands%d", command, slot);
    WAIT_UNTIL(run_shell("grep -qx '%s' home/logs/app-*.log", last_line).status == 0);
    return get_boundary_time();
}

static const char *log_line(const char *line)
{
    return run_in_slot(0, format_text("echo %s", line), line);
}

static const char *search_since(const char *since)
{
    return run_drover_ok("logs app --raw --since %s", since);
}

static void search_merges_workers_streams_and_rotated_files_in_time_order(void **)
{
    start_app("--workers 2 --no-merge-logs --log-max-size 1K --log-keep 9");
    const char *times[12];
    for (int i = 0; i < 12; i++) {
        /* The padding fills a file, so the next line rotates it. */
        const char *padding = i == 4 ? "seq -s, 300; " : "";
        times[i] = run_in_slot(i % 2, format_text("%secho n%d >&%d", padding, i, i % 3 ? 1 : 2),
                               format_text("n%d", i));
    }
    assert_true(file_exists("home/logs/app-out-0.log.1"));
    assert_string_equal(run_drover_ok("logs app --raw --since 1h --grep n"),
                        run_shell_ok("seq -f n%%g 0 11"));
    assert_string_equal(run_drover_ok("logs app --raw --since %s --until %s --grep n", times[2], times[7]),
                        "n3\nn4\nn5\nn6\nn7\n");
    assert_string_equal(run_drover_ok("logs app --raw --until %s", times[1]), "n0\nn1\n");
    assert_string_equal(run_drover_ok("logs app --raw --since 1h --err --lines 2"), "n6\nn9\n");
    assert_string_equal(search_since(times[11]), "");

    const json_t *line = parse_json(run_drover_ok("logs app --json --since 1h --grep n5"));
    assert_string_equal(json_get_string(line, "message"), "n5");
    assert_int_equal(json_get_integer(line, "process_id"), 1);
    AUTO_BUFFER struct buffer date = {};
    format_date("YYYY-MM-DDTHH:mm:ss.SSSZ", json_get_integer(line, "time"), &date);
    assert_true(strcmp(times[4], date.data) < 0 && strcmp(date.data, times[5]) < 0);
    assert_string_equal(run_drover_ok("logs app --since 1h --grep n5"),
                        format_text("1|app | %.19s: n5\n", date.data));
}

static void index_survives_flush_and_logrotate(void **)
{
    start_app("--log-max-size 0");
    log_line("flushed");
    run_drover_ok("flush app");
    const char *first = log_line("a");
    log_line("b");
    run_shell_ok("cp " OUT_LOG " " OUT_LOG ".1 && truncate -s 0 " OUT_LOG);
    assert_string_equal(search_since(first), "b\n");
    /* The new file has the same first line as its copy. */
    const char *second = log_line("a");
    const char *third = log_line("c");
    run_shell_ok("cd home/logs; gzip app-out.log.1; mv app-out.log.1.gz app-out.log.2.gz; mv app-out.log "
                 "app-out.log.1");
    run_drover_ok("reloadLogs");
    WAIT_UNTIL(file_exists(OUT_LOG));
    log_line("d");
    assert_string_equal(search_since("1h"), "a\nb\na\nc\nd\n");
    assert_string_equal(search_since(first), "b\na\nc\nd\n");
    assert_string_equal(search_since(second), "c\nd\n");
    assert_string_equal(search_since(third), "d\n");
    run_shell_ok(
        "cd home/logs; mv app-out.log.2.gz app-out.log-20270101.gz; mv app-out.log.1 app-out.log-20270102");
    assert_string_equal(search_since(first), "b\na\nc\nd\n");
}

static void index_continues_after_restart_and_covers_deleted_app(void **)
{
    start_app("");
    const char *first = log_line("a");
    log_line("b");
    run_drover_ok("kill");
    run_drover_ok("start ./app.sh --name app --min-uptime 10ms");
    log_line("c");
    assert_string_equal(search_since(first), "b\nc\n");
    run_drover_ok("start 'sleep 600' --name other --min-uptime 10ms");
    run_drover_ok("delete app");
    assert_string_equal(search_since(first), "b\nc\n");
    assert_string_equal(run_drover_ok("logs app other --raw --nostream"), "a\nb\nc\n");
    assert_string_equal(run_drover_ok("logs --raw --nostream --grep '^[ac]$'"), "a\nc\n");
    assert_string_equal(run_drover_ok("logs " OUT_LOG " --raw --since %s", first), "b\nc\n");
    assert_int_equal(run_drover("logs unknown --since 1h").status, 1);
    run_drover_ok("kill");
    assert_string_equal(search_since(first), "b\nc\n");
}

static void unindexed_lines_use_their_timestamps_or_the_file_time(void **)
{
    write_file(OUT_LOG ".1", "undated\n");
    write_file(OUT_LOG, "2026-03-02T10:00:00: a\n  continued\n2026-03-02 11:00:00.500 +00:00: b\n"
                        "{\"message\":\"c\",\"timestamp\":\"2026-03-02T13:00:00.000+01:00\"}\n");
    setenv("TZ", "UTC", 1);
    run_shell_ok("touch -d 2026-03-01 " OUT_LOG ".1; touch -d 2026-03-03 " OUT_LOG);
    start_app("");
    log_line("indexed");
    assert_string_equal(run_drover_ok("logs app --raw --since 2026-03-02 --until '2026-03-02 10:30'"),
                        "2026-03-02T10:00:00: a\n  continued\n");
    assert_string_equal(run_shell_ok("drover logs app --raw --since '2026-03-02 11:30' | cut -c -14"),
                        "{\"message\":\"c\"\nindexed\n");
    struct command_result undated = run_drover("logs app --raw --until 2026-02-01");
    assert_string_equal(undated.out, "undated\n");
    assert_contains(undated.err, "not indexed");
}

static void grep_filters_followed_log_without_gap_or_duplicate(void **)
{
    start_app("--log-max-size 20K --log-keep 50");
    run_in_slot(0, "seq 10000", "10000");
    start_background("drover logs app --raw --since 1h -f --grep '7$' > followed");
    run_shell_ok("echo 'seq 10001 50000' > commands0");
    WAIT_UNTIL(run_shell("seq 7 10 50000 | cmp - followed").status == 0);
    pid_t reader = start_background("drover logs app --raw --grep '7$' --lines 1");
    WAIT_UNTIL(strcmp(get_process_output(reader), "49997\n") == 0);
    run_shell_ok("echo 'seq 9' > commands0");
    WAIT_UNTIL(strcmp(get_process_output(reader), "49997\n7\n") == 0);
}

static void grep_accepts_extended_patterns_and_rejects_invalid_arguments(void **)
{
    write_file(OUT_LOG, "GET /a 500\n\033[31mERROR\033[0m x\r\nget /d 2\n\xc3\x89"
                        "chec\n");
    static const char *const cases[][2] = {
        { "' 5\\d\\d$'", "GET /a 500\n" },
        { "'/[^a] [\\d]$'", "get /d 2\n" },
        { "'^ERROR x$'", "\033[31mERROR\033[0m x\r\n" },
        { "get -i", "GET /a 500\nget /d 2\n" },
        { "'absent|get'", "get /d 2\n" },
        { "\xc3\xa9"
          "chec -i",
          "\xc3\x89"
          "chec\n" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("--grep %s", cases[i][0]);
        assert_string_equal(run_drover_ok("logs app --raw --nostream --grep %s", cases[i][0]), cases[i][1]);
    }
    static const char *const invalid_flags[] = { "--grep '('", "--since soon", "--since 1m --until 1h",
                                                 "--until 1h -f" };
    for (size_t i = 0; i < countof(invalid_flags); i++) {
        TEST_CASE("%s", invalid_flags[i]);
        assert_int_equal(run_drover("logs app %s", invalid_flags[i]).status, 2);
    }
}

static void corrupt_index_or_compressed_file_loses_no_other_line(void **)
{
    start_app("");
    log_line("a");
    run_drover_ok("kill");
    run_shell_ok("cd home/logs; yes | head -c 100 > .app-out.log.index; seq 9999 | gzip | head -c 500 > "
                 "app-out.log.1.gz");
    struct command_result result = run_drover("logs app --raw --since 1h");
    assert_contains(result.out, "\na\n");
    assert_contains(result.err, "corrupt");
    assert_int_equal(result.status, 1);
}

static void rotated_files_are_compressed_and_remain_readable(void **)
{
    start_app("--log-max-size 20K --log-keep 50 --log-compress");
    log_line("0");
    pid_t follower = start_background("drover logs app --raw > followed");
    WAIT_UNTIL(*read_file("followed"));
    kill(follower, SIGSTOP);
    const char *middle = run_in_slot(0, "seq 25000", "25000");
    run_in_slot(0, "seq 25001 50000", "50000");
    WAIT_UNTIL(strcmp(run_shell_ok("ls home/logs | grep app-out | grep -v '[0-9].gz$'"), "app-out.log\n") ==
               0);
    run_shell_ok("seq 0 50000 > expected; (zcat $(ls -rv " OUT_LOG ".*.gz); cat " OUT_LOG
                 ") | cmp - expected");
    assert_string_equal(run_shell_ok("stat -c %%a " OUT_LOG ".1.gz"), run_shell_ok("stat -c %%a " OUT_LOG));
    kill(follower, SIGCONT);
    WAIT_UNTIL(run_shell("cmp followed expected").status == 0);
    assert_string_equal(search_since(middle), run_shell_ok("seq 25001 50000"));
    assert_string_equal(run_drover_ok("logs app --raw --nostream --lines 9000"),
                        run_shell_ok("seq 41001 50000"));
    run_drover_ok("flush app");
    assert_string_equal(run_shell_ok("ls -A home/logs | grep app-out"), "app-out.log\n");
}

static void compression_resumes_at_start_and_respects_log_keep(void **)
{
    write_file(OUT_LOG ".2", "oldest\n");
    write_file(OUT_LOG ".1", "old\n");
    write_file(OUT_LOG ".gz.new", "interrupted");
    start_app("--log-max-size 1K --log-keep 2 --log-compress");
    WAIT_UNTIL(!file_exists(OUT_LOG ".1"));
    assert_string_equal(run_shell_ok("zcat " OUT_LOG ".*"), "old\noldest\n");
    run_in_slot(0, "seq 300", "300");
    WAIT_UNTIL(!file_exists(OUT_LOG ".1"));
    assert_string_equal(run_shell_ok("cd home/logs; echo app-out.log.*; zcat app-out.log.2.gz"),
                        "app-out.log.1.gz app-out.log.2.gz\nold\n");
}

static void daily_rotation_occurs_at_first_line_of_a_new_day(void **)
{
    /* It is noon in this zone, so the date does not change during the test. */
    setenv("TZ", format_text("TEST%+d", (int)(time(nullptr) / 3600 % 24) - 12), 1);
    write_file(OUT_LOG, "yesterday\n");
    run_shell_ok("touch -d yesterday " OUT_LOG);
    start_app("--log-rotate-daily");
    assert_false(file_exists(OUT_LOG ".1"));
    log_line("a");
    log_line("b");
    assert_string_equal(run_shell_ok("cd home/logs; grep '' app-out*"),
                        "app-out.log:a\napp-out.log:b\napp-out.log.1:yesterday\n");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(search_merges_workers_streams_and_rotated_files_in_time_order),
        SYSTEM_TEST(index_survives_flush_and_logrotate),
        SYSTEM_TEST(index_continues_after_restart_and_covers_deleted_app),
        SYSTEM_TEST(unindexed_lines_use_their_timestamps_or_the_file_time),
        SYSTEM_TEST(grep_filters_followed_log_without_gap_or_duplicate),
        SYSTEM_TEST(grep_accepts_extended_patterns_and_rejects_invalid_arguments),
        SYSTEM_TEST(corrupt_index_or_compressed_file_loses_no_other_line),
        SYSTEM_TEST(rotated_files_are_compressed_and_remain_readable),
        SYSTEM_TEST(compression_resumes_at_start_and_respects_log_keep),
        SYSTEM_TEST(daily_rotation_occurs_at_first_line_of_a_new_day),
    };
    return RUN_TESTS(tests, argc, argv);
}
