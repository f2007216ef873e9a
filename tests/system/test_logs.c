/* The logger, from a worker's descriptors to files, consoles and `drover logs`. */
#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "tests/harness/harness.h"

#define OUT_LOG "home/logs/app-out.log"
#define ERROR_LOG "home/logs/app-error.log"

/* Writes a worker script that runs `body` and then sleeps. In `body`, `await NAME` waits until the test
 * calls signal_script(NAME). */
static const char *write_script(const char *body)
{
    return write_file(
        "app.sh", "#!/bin/sh\nawait() { until [ -e $1 ]; do sleep 0.02; done; }\n%s\nexec sleep 600\n", body);
}

static void start_script(const char *flags, const char *body)
{
    run_drover_ok("start %s --name app --min-uptime 10ms %s", write_script(body), flags);
}

static void signal_script(const char *name)
{
    write_file(name, "\n");
}

static double get_dropped_line_count(void)
{
    return get_metric("drover_log_dropped_lines_total");
}

static void lines_of_concurrent_workers_never_interleave(void **)
{
    /* seq flushes its buffer at arbitrary offsets, not at line ends. */
    start_script("--workers 3",
                 "seq -f \"$DROVER_SLOT %g\" 30000; head -c 1000000 /dev/zero | tr '\\0' $DROVER_SLOT; echo");
    WAIT_UNTIL(atoi(run_shell("wc -l < " OUT_LOG).out) == 3 * 30001);
    for (int slot = 0; slot < 3; slot++) {
        TEST_CASE("slot %d", slot);
        run_shell_ok("seq 30000 > expected; sed -n 's/^%d //p' " OUT_LOG " | cmp - expected", slot);
        assert_string_equal(run_shell_ok("grep -x '%d*' " OUT_LOG " | wc -c", slot), "1000001\n");
    }
    assert_true(get_dropped_line_count() == 0);
}

static void bulk_output_is_unchanged_across_upgrade(void **)
{
    static const struct {
        const char *flags, *filter;
    } cases[] = { { "", "cat" }, { "--time", "cut -c 22-" } };
    /* Short lines, lines of 100 bytes, and lines that span several reads. */
    run_shell_ok("(seq 100000; seq -f %%099g 20000; for size in 40000 700000; do printf '%%0*d\\n' $size 1; "
                 "done) > input");
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i].filter);
        start_script(format_text("--log-max-size 0 %s", cases[i].flags),
                     "cat input; await go; cat input input input input; echo end");
        signal_script("go");
        run_drover_ok("upgrade");
        WAIT_UNTIL(strcmp(run_shell("tail -c 4 " OUT_LOG).out, "end\n") == 0);
        run_shell_ok("(cat input input input input input; echo end) > expected; %s " OUT_LOG
                     " | cmp - expected",
                     cases[i].filter);
        run_drover_ok("delete app");
        run_shell_ok("rm go " OUT_LOG);
    }
}

static void bulk_output_is_dropped_while_its_file_stalls(void **)
{
    run_shell_ok("mkfifo stalled; seq -f %%099g 40000 > input");
    AUTO_CLOSE int reader = open(get_temp_path("stalled"), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    start_script("--out-file stalled", "cat input; touch finished");
    WAIT_UNTIL(file_exists("finished") && get_dropped_line_count() > 0);
}

static void raw_output_is_logged_when_worker_crashes(void **)
{
    write_file("crash.js", "const fs = require('fs');\n"
                           "fs.writeSync(1, 'raw, with no end');\n"
                           "throw new Error('fatal failure');\n");
    struct command_result started = run_drover("start crash.js --name app --no-autorestart --min-uptime 20s");
    assert_int_equal(started.status, 1);
    assert_contains(started.err, "Error: fatal failure");
    WAIT_UNTIL(strstr(read_file(OUT_LOG), "raw, with no end\n") &&
               strstr(read_file(ERROR_LOG), "Error: fatal failure"));
}

static void heavy_output_is_rotated_by_default_in_constant_memory(void **)
{
    start_script("", "await go; yes $(printf %099d 0) | head -c 80000000; echo end");
    pid_t logger = wait_for_new_logger(0);
    pid_t reader = start_background("drover logs app --raw");
    kill(reader, SIGSTOP);
    [[maybe_unused]] long before = get_process_status_field(logger, "VmHWM");
    signal_script("go");
    WAIT_UNTIL(strcmp(run_shell("tail -n 1 " OUT_LOG).out, "end\n") == 0);
    assert_string_equal(run_shell_ok("cd home/logs; stat -c %%s app-out.log.*"),
                        "10485700\n10485700\n10485700\n10485700\n10485700\n");
    assert_int_equal(atol(run_shell_ok("stat -c %%s " OUT_LOG)), 80000004 - 7 * 10485700);
#ifndef __SANITIZE_ADDRESS__
    assert_in_range(get_process_status_field(logger, "VmHWM"), before, before + 2048);
#endif
}

static void oversized_line_is_split_and_short_lines_stay_intact(void **)
{
    start_script("--log-max-size 0 --log-date-format '[>]'",
                 "await go; head -c 5000000 /dev/zero; yes '' | head -n 300001; printf end; exec >&-");
    [[maybe_unused]] pid_t logger = wait_for_new_logger(0);
    [[maybe_unused]] long before = get_process_status_field(logger, "RssAnon");
    signal_script("go");
    WAIT_UNTIL(strcmp(run_shell("tail -n 1 " OUT_LOG).out, ">: end\n") == 0);
    assert_string_equal(
        run_shell_ok("for n in 1 2; do sed -n ${n}p " OUT_LOG " | wc -c; done; grep -acx '>: ' " OUT_LOG),
        "4194308\n805700\n300000\n");
#ifndef __SANITIZE_ADDRESS__
    WAIT_UNTIL(get_process_status_field(logger, "RssAnon") < before + 512);
#endif
}

static void log_settings_control_timestamps_json_and_paths(void **)
{
    start_script(
        "--workers 2 --no-merge-logs -o deep/o.log -e /dev/null -l all.log --log-date-format '[at] YYYY'",
        "echo out $DROVER_SLOT; echo err >&2");
    const char *year = run_shell_ok("printf %%s $(date +%%Y)");
    WAIT_UNTIL(strcmp(read_file("deep/o-1.log"), format_text("at %s: out 1\n", year)) == 0);
    WAIT_UNTIL(strstr(read_file("all-0.log"), ": out 0\n") && strstr(read_file("all-0.log"), ": err\n"));
    assert_false(file_exists("home/logs/app-error-0.log"));

    run_drover_ok("start 'echo quote \\\"hi\\\"; exec sleep 600' --name j --log-type json --min-uptime 10ms");
    WAIT_UNTIL(*read_file("home/logs/j-out.log"));
    AUTO_JSON json_t *line = json_loads(read_file("home/logs/j-out.log"), 0, nullptr);
    assert_string_equal(json_get_string(line, "message"), "quote \"hi\"");
    assert_string_equal(json_get_string(line, "app_name"), "j");
}

static void log_files_reopen_on_sigusr2_and_after_removal(void **)
{
    start_script("-o logs/o.log", "echo one; await a; echo two; await b; echo three");
    WAIT_UNTIL(*read_file("logs/o.log"));
    run_shell_ok("mv logs/o.log moved");
    kill(get_primary_pid(), SIGUSR2);
    WAIT_UNTIL(file_exists("logs/o.log"));
    signal_script("a");
    WAIT_UNTIL(strcmp(read_file("logs/o.log"), "two\n") == 0);
    assert_string_equal(read_file("moved"), "one\n");
    run_shell_ok("rm -r logs");
    signal_script("b");
    WAIT_UNTIL(strcmp(read_file("logs/o.log"), "three\n") == 0);
}

static void unwritable_lines_are_counted_as_dropped(void **)
{
    run_shell_ok("mkfifo unopened");
    start_script("-o /dev/full -e unopened", "seq 100000; seq 500 >&2; touch through");
    WAIT_UNTIL(file_exists("through") && get_dropped_line_count() == 100500);
    assert_contains(run_drover_ok("events"), "/dev/full: No space left on device");
}

static void logging_resumes_on_new_line_when_space_is_available(void **)
{
    start_script("", "await a; yes 123456789 | head -n 1000; await b; echo back");
    pid_t logger = wait_for_new_logger(0);
    assert_int_equal(prlimit(logger, RLIMIT_FSIZE, &(struct rlimit){ 5005, RLIM_INFINITY }, nullptr), 0);
    signal_script("a");
    WAIT_UNTIL(get_dropped_line_count() == 500);
    assert_int_equal(prlimit(logger, RLIMIT_FSIZE, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY }, nullptr),
                     0);
    signal_script("b");
    wait_for_log("again; 500 lines were dropped");
    assert_contains(read_file(OUT_LOG), "123456789\n12345\nback\n");
}

static void unread_stdout_blocks_neither_workers_nor_other_logs(void **)
{
    run_shell_ok("mkfifo unread");
    AUTO_CLOSE int unread_fd = open(get_temp_path("unread"), O_RDWR | O_CLOEXEC);
    pid_t primary =
        start_primary("%s --name app -o copy.log > unread", write_script("seq 500000; touch through"));
    WAIT_UNTIL(file_exists("through") && get_dropped_line_count() > 400000);
    WAIT_UNTIL(run_shell("seq 500000 | cmp - copy.log").status == 0);
    wait_for_log("dropping log lines for stdout");
    stop_primary(primary);
}

static void slow_reader_applies_backpressure_without_loss(void **)
{
    run_shell_ok("mkfifo slow");
    AUTO_CLOSE int slow_fd = open(get_temp_path("slow"), O_RDWR | O_CLOEXEC);
    start_script("-o slow", "await go; seq -f %099g 20000");
    signal_script("go");
    char block[65536];
    for (ssize_t total = 0; total < 2000000; total += read(slow_fd, block, sizeof block)) {
        sleep_ms(50);
        assert_int_equal(poll(&(struct pollfd){ slow_fd, POLLIN }, 1, DEFAULT_TIMEOUT_MS), 1);
    }
    assert_true(get_dropped_line_count() == 0);
}

static void run_labels_each_stream_and_flushes_before_exit(void **)
{
    pid_t primary =
        start_primary("%s --name app --workers 2",
                      write_script("trap 'printf bye; exit' TERM; echo out; echo err >&2; await never"));
    WAIT_UNTIL(count_occurrences(get_process_output(primary), " | err\n") == 2);
    WAIT_UNTIL(get_status_json());
    pid_t logger = wait_for_new_logger(0);
    kill(logger, SIGINT);
    kill(logger, SIGHUP);
    kill(primary, SIGTERM);
    struct command_result run = wait_for_exit(primary);
    assert_int_equal(get_process_status_field(logger, "PPid"), -1);
    assert_contains(run.out, "app:0 | out\n");
    assert_contains(run.out, "app:1 | bye\n");
    assert_int_equal(count_occurrences(run.out, "\n"), 4);
    assert_contains(run.err, "app:1 | err\n");
    assert_contains(run.err, "drover | app");
    assert_not_contains(run.err, "logger");
    assert_false(file_exists(OUT_LOG));
}

static void killed_logger_is_replaced_without_loss(void **)
{
    start_script("", "echo 0; await go; seq 50000");
    pid_t worker = wait_for_serving("app", 1).pid[0], logger = wait_for_new_logger(0);
    WAIT_UNTIL(*read_file(OUT_LOG));
    kill(logger, SIGKILL);
    signal_script("go");
    WAIT_UNTIL(run_shell("seq 0 50000 | cmp - " OUT_LOG).status == 0);
    assert_int_equal(get_serving_pid("app", 0), worker);
    wait_for_log("the logger ended unexpectedly");
}

static void stopped_logger_is_replaced_without_loss(void **)
{
    start_script("", "echo 0; printf 1; await go; echo; seq 2 50000");
    pid_t worker = wait_for_serving("app", 1).pid[0], logger = wait_for_new_logger(0);
    WAIT_UNTIL(*read_file(OUT_LOG));
    kill(logger, SIGSTOP);
    signal_script("go");
    WAIT_UNTIL(run_shell("seq 0 50000 | cmp - " OUT_LOG).status == 0);
    WAIT_UNTIL(!is_process_alive(logger));
    assert_int_equal(get_serving_pid("app", 0), worker);
    wait_for_log("the logger is replaced: a signal has stopped it");
}

static void upgrade_replaces_logger_without_losing_or_splitting_lines(void **)
{
    start_script("--log-max-size 0",
                 "printf half >&2; n=0; await begin\n"
                 "until [ -e go ]; do seq ${n}0000 ${n}9999 | sed 's/^/x/'; n=$((n + 1)); done\n"
                 "echo \" and half $n\" >&2");
    signal_script("begin");
    WAIT_UNTIL(*run_shell("head -c 1 " OUT_LOG).out);
    for (int i = 0; i < 3; i++) {
        TEST_CASE("upgrade %d", i);
        pid_t old = wait_for_new_logger(0);
        run_drover_ok("upgrade");
        wait_for_new_logger(old);
    }
    signal_script("go");
    WAIT_UNTIL(*read_file(ERROR_LOG));
    int round_count = 0;
    assert_int_equal(sscanf(read_file(ERROR_LOG), "half and half %d\n", &round_count), 1);
    run_shell_ok("seq 0 %d | sed 's/^/x/' > expected", round_count * 10000 - 1);
    WAIT_UNTIL(run_shell("cmp expected " OUT_LOG).status == 0);
    assert_not_contains(read_primary_log(), "unexpectedly");
}

static void logger_stops_workers_when_primary_is_killed(void **)
{
    write_file("bind.py", "import socket\nsocket.socket().bind(('127.0.0.1', 0))\nprint('bound')\n");
    start_script("--kill-timeout 20s",
                 "trap 'python3 bind.py; exit' TERM; sleep 600 & echo $! > child; wait");
    run_drover_ok("start \"trap '' TERM; touch ignorer; exec sleep 600\" --name ignorer --kill-timeout 200ms "
                  "--min-uptime 10ms");
    WAIT_UNTIL(*read_file("child") && file_exists("ignorer"));
    pid_t term_ignorer = wait_for_serving("ignorer", 1).pid[0], child = atoi(read_file("child"));
    /* A replacement logger must also receive the list of workers to stop. */
    pid_t logger = wait_for_new_logger(0);
    kill(logger, SIGKILL);
    logger = wait_for_new_logger(logger);
    kill(get_init_pid(), SIGKILL);
    WAIT_UNTIL(!is_process_alive(logger));
    WAIT_UNTIL(!is_process_alive(term_ignorer) && !is_process_alive(child));
    assert_string_equal(read_file(OUT_LOG), "bound\n");
    assert_contains(read_primary_log(), "the primary has died");
}

static void orphaned_worker_finishes_request_while_new_primary_starts(void **)
{
    int port = reserve_port();
    run_drover_ok("start %s --name app --listen 127.0.0.1:%d", get_build_path("drover-demo"), port);
    pid_t worker = wait_for_serving("app", 1).pid[0], logger = wait_for_new_logger(0),
          primary = get_init_pid();
    struct connection *connection = http_connect(port);
    assert_int_equal(http_request(connection, "/").status, 200);
    http_send_get(connection, "/slow?ms=500");
    kill(primary, SIGKILL);
    WAIT_UNTIL(!is_process_alive(primary));
    start_script("", "");
    assert_int_equal(http_read(connection).status, 200);
    http_close(connection);
    WAIT_UNTIL(!is_process_alive(worker) && !is_process_alive(logger));
}

static void pid_file_tracks_current_worker_of_slot(void **)
{
    start_script("--workers 2 --pid-file run/app.pid", "");
    run_drover_ok("reload app");
    WAIT_UNTIL(get_serving_pid("app", 0) && atoi(read_file("run/app.pid")) == get_serving_pid("app", 0));
    WAIT_UNTIL(get_serving_pid("app", 1) && atoi(read_file("run/app-1.pid")) == get_serving_pid("app", 1));
    run_drover_ok("stop app");
    WAIT_UNTIL(!*run_shell_ok("ls run"));
}

static void logs_command_accepts_pm2_flags(void **)
{
    start_script("", "seq 20; printf '\\033[31mred\\033[2J\\0.\\n' >&2");
    WAIT_UNTIL(*read_file(ERROR_LOG) && strstr(read_file(OUT_LOG), "20\n") &&
               *read_file("home/logs/drover.log"));
    const char *all = run_drover_ok("logs --nostream");
    assert_contains(all, "\napp    | 6\n");
    assert_not_contains(all, "| 5\n");
    assert_contains(all, "\napp    | red\\x1b[2J\\x00.\n");
    assert_contains(all, "drover | ");
    assert_string_equal(run_drover_ok("logs app --nostream --raw --out --lines 2"), "19\n20\n");
    assert_string_equal(run_drover_ok("logs 0 --nostream --raw --out --lines 1 --timestamp '[HH]'"),
                        "HH: 20\n");
    assert_string_equal(run_drover_ok("log app --nostream --json --err"),
                        "{\"message\":\"\\u001B[31mred\\u001B[2J\xef\xbf\xbd.\",\"type\":\"err\","
                        "\"app_name\":\"app\"}\n");
    assert_int_equal(run_drover("logs --lines many").status, 2);
    assert_int_equal(run_drover("logs nobody --nostream").status, 1);
    run_shell_ok("drover logs | head -n 1");

    run_drover_ok("kill");
    assert_string_equal(run_drover_ok("logs app --nostream --raw --out --lines 1"), "20\n");
}

static void logs_command_names_writer_only_when_file_has_one(void **)
{
    write_file("apps.ini",
               "[app merged]\n%1$s[app apart]\n%1$smerge_logs = false\n"
               "[app a]\n%1$sout_file = both.log\n[app b]\n%1$sout_file = both.log\n",
               "command = echo slot $DROVER_SLOT; exec sleep 600\nworkers = 2\nmin_uptime = 10ms\n");
    run_drover_ok("start apps.ini");
    WAIT_UNTIL(count_occurrences(run_drover_ok("logs --nostream --out --raw"), "slot ") == 8);
    const char *by_id =
        run_drover_ok("logs %lld --nostream", json_get_integer(get_worker_json("merged", 1), "id"));
    assert_contains(by_id, "\nmerged | slot 0\n");
    assert_contains(by_id, "\nmerged | slot 1\n");
    assert_not_contains(run_drover_ok("logs merged --nostream --json"), "process_id");

    json_int_t id = json_get_integer(get_worker_json("apart", 1), "id");
    assert_contains(run_drover_ok("logs apart --nostream"), format_text("\n%lld|apart | slot 1\n", id));
    assert_contains(run_drover_ok("logs apart --nostream --json"),
                    format_text("slot 1\",\"type\":\"out\",\"process_id\":%lld,", id));

    assert_int_equal(count_occurrences(run_drover_ok("logs b --nostream"), "\nboth.log | slot "), 4);
    assert_not_contains(run_drover_ok("logs b --nostream --json"), "app_name");
}

static void logs_json_escapes_control_characters_and_invalid_bytes(void **)
{
    write_file("line", "\"a\\\t\033[2J\177\xc2\x9b\xe2\x80\xae\xc3\xa9\xff\n");
    start_script("", "cat line");
    WAIT_UNTIL(*read_file("home/logs/app-out.log"));
    const char *output = run_drover_ok("logs app --out --nostream --json --timestamp 'YYYY\"'");
    assert_contains(output, "\"\\\"a\\\\\\t\\u001B[2J\\u007F\\u009B\\u202E\xc3\xa9\xef\xbf\xbd\"");
    assert_string_equal(json_get_string(parse_json(output), "app_name"), "app");
}

static void logs_follow_continues_across_rotation_and_flush(void **)
{
    start_script("--log-max-size 20K --log-keep 50", "echo 0; await a; seq 50000; await b; echo flushed");
    start_background("drover logs app -f --raw > seen");
    WAIT_UNTIL(*read_file("seen"));
    signal_script("a");
    WAIT_UNTIL(run_shell("seq 0 50000 | cmp - seen").status == 0);
    run_drover_ok("flush app");
    run_drover_ok("flush nobody");
    assert_string_equal(run_shell_ok("cat " OUT_LOG "*"), "");
    signal_script("b");
    WAIT_UNTIL(strstr(read_file("seen"), "\n50000\nflushed\n"));
    assert_string_equal(read_file(OUT_LOG), "flushed\n");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(lines_of_concurrent_workers_never_interleave),
        SYSTEM_TEST(bulk_output_is_unchanged_across_upgrade),
        SYSTEM_TEST(bulk_output_is_dropped_while_its_file_stalls),
        SYSTEM_TEST(raw_output_is_logged_when_worker_crashes),
        SYSTEM_TEST(heavy_output_is_rotated_by_default_in_constant_memory),
        SYSTEM_TEST(oversized_line_is_split_and_short_lines_stay_intact),
        SYSTEM_TEST(log_settings_control_timestamps_json_and_paths),
        SYSTEM_TEST(log_files_reopen_on_sigusr2_and_after_removal),
        SYSTEM_TEST(unwritable_lines_are_counted_as_dropped),
        SYSTEM_TEST(logging_resumes_on_new_line_when_space_is_available),
        SYSTEM_TEST(unread_stdout_blocks_neither_workers_nor_other_logs),
        SYSTEM_TEST(slow_reader_applies_backpressure_without_loss),
        SYSTEM_TEST(run_labels_each_stream_and_flushes_before_exit),
        SYSTEM_TEST(killed_logger_is_replaced_without_loss),
        SYSTEM_TEST(stopped_logger_is_replaced_without_loss),
        SYSTEM_TEST(upgrade_replaces_logger_without_losing_or_splitting_lines),
        SYSTEM_TEST(logger_stops_workers_when_primary_is_killed),
        SYSTEM_TEST(orphaned_worker_finishes_request_while_new_primary_starts),
        SYSTEM_TEST(pid_file_tracks_current_worker_of_slot),
        SYSTEM_TEST(logs_command_accepts_pm2_flags),
        SYSTEM_TEST(logs_command_names_writer_only_when_file_has_one),
        SYSTEM_TEST(logs_json_escapes_control_characters_and_invalid_bytes),
        SYSTEM_TEST(logs_follow_continues_across_rotation_and_flush),
    };
    return RUN_TESTS(tests, argc, argv);
}
