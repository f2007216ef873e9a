/* Tests of formatting, writing and following log files. */
#include <fcntl.h>
#include <sys/stat.h>

#include "supervisor/base/log_format.h"
#include "supervisor/base/log_paths.h"
#include "supervisor/client/log_follower.h"
#include "supervisor/logger/protocol.h"
#include "supervisor/logger/sink.h"
#include "tests/harness/harness.h"

#define TEST_EPOCH_MS INT64_C(1799046306007) /* 2027-01-04 07:05:06.007 UTC */
constexpr int NOBODY = 65534;

static const char *received_lines;

static const char *format_with_style(struct line_style style, const char *lines, size_t size)
{
    setenv("TZ", "<-0330>3:30", 1);
    tzset();
    AUTO_BUFFER struct buffer out = {};
    format_lines(&style, TEST_EPOCH_MS, lines, size ? size : strlen(lines), &out);
    return format_text("%s", buffer_get_text(&out));
}

static void date_format_supports_dayjs_tokens(void **)
{
    static const char *const cases[][2] = {
        { DEFAULT_DATE_FORMAT, "2027-01-04T03:35:06" },
        { "YYYY-MM-DD HH:mm:ss.SSS Z", "2027-01-04 03:35:06.007 -03:30" },
        { "ddd D MMM YY, h:m:s A ZZ", "Mon 4 Jan 27, 3:35:6 AM -0330" },
        { "[Day] DD %n [", "Day 04 %n [" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("format %s", cases[i][0]);
        assert_string_equal(
            format_with_style((struct line_style){ .app = "web", .date_format = cases[i][0] }, "a\n\n", 0),
            format_text("%s: a\n%s: \n", cases[i][1], cases[i][1]));
    }
}

static void json_layout_escapes_invalid_bytes(void **)
{
    struct line_style style = { LOG_LAYOUT_JSON, "w\"b", 1, 7, true };
    assert_string_equal(format_with_style(style, "a\"\t\0\xff\xc3\xa9\n", 8),
                        "{\"message\":\"a\\\"\\t\xef\xbf\xbd\xef\xbf\xbd\xc3\xa9\",\"timestamp\":"
                        "\"2027-01-04T03:35:06.007-03:30\",\"type\":\"err\",\"process_id\":7,\"slot\":1,"
                        "\"app_name\":\"w\\\"b\"}\n");
}

static void json_layout_round_trips_every_byte_pair(void **)
{
    for (int pair = 0; pair < 1 << 16; pair++) {
        const char line[] = { (char)(pair >> 8), (char)pair, '\n' };
        if (memchr(line, '\n', 2))
            continue;
        AUTO_BUFFER struct buffer out = {};
        format_lines(&(struct line_style){ LOG_LAYOUT_JSON, "web", .date_format = "" }, 0, line, sizeof line,
                     &out);
        AUTO_JSON json_t *entry = json_loads(out.data, 0, nullptr), *expected = json_from_sized_text(line, 2);
        if (!json_equal(json_object_get(entry, "message"), expected))
            FAIL("%04x: %s", pair, out.data);
    }
}

static void terminal_output_strips_or_escapes_control_sequences(void **)
{
    struct line_style style = { .app = "web", .slot = 2, .has_prefix = true, .is_terminal = true };
    assert_string_equal(format_with_style(style, "\033[1;31mred\033[0m \033]0;title\a\033[2J\r\n", 0),
                        "web:2 | red \\x1b]0;title\\x07\\x1b[2J\n");
}

static void journal_entry_has_app_slot_and_priority_fields(void **)
{
    static const char lines[] = "DROVER_APP=other\n<4>careful\n";
    struct batch batch = {};
    format_lines(&(struct line_style){ LOG_LAYOUT_JOURNAL, "web", 3, .is_error = true }, 0, lines,
                 strlen(lines), &batch.bytes);
    format_lines(&(struct line_style){ LOG_LAYOUT_JOURNAL }, 0, "<5>own\n", 7, &batch.bytes);
    struct address address;
    AUTO_CLOSE int journal = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    assert_int_equal(address_parse(get_temp_path("journal"), &address, &(struct error){}), 0);
    assert_int_equal(bind(journal, &address.any, address.length), 0);
    output_write_batch(&(struct output){ OUTPUT_JOURNAL, address.local.sun_path }, &batch);
    buffer_free(&batch.bytes);
    static const char *const entries[] = {
        "SYSLOG_IDENTIFIER=web\nDROVER_APP=web\nDROVER_SLOT=3\nPRIORITY=3\nMESSAGE=DROVER_APP=other\n",
        "SYSLOG_IDENTIFIER=web\nDROVER_APP=web\nDROVER_SLOT=3\nPRIORITY=4\nMESSAGE=careful\n",
        "SYSLOG_IDENTIFIER=drover\nPRIORITY=5\nMESSAGE=own\n",
    };
    for (size_t i = 0; i < countof(entries); i++) {
        TEST_CASE("entry %zu", i);
        char entry[256] = "";
        recv(journal, entry, sizeof entry - 1, 0);
        assert_string_equal(entry, entries[i]);
    }
}

static enum log_layout get_console_layout(const char *journal_stream)
{
    struct line_style style = { .app = "web" };
    setenv("JOURNAL_STREAM", journal_stream, 1);
    sink_release(sink_acquire(CONSOLE_OUT, (struct output_options){}, &style));
    return style.layout;
}

static void console_uses_journal_only_when_stdout_matches_journal_stream(void **)
{
    struct stat out;
    assert_int_equal(fstat(STDOUT_FILENO, &out), 0);
    assert_int_equal(get_console_layout(format_text("%ju:%ju", (uintmax_t)out.st_dev, (uintmax_t)out.st_ino)),
                     LOG_LAYOUT_JOURNAL);
    assert_int_equal(
        get_console_layout(format_text("%ju:%ju", (uintmax_t)out.st_dev, (uintmax_t)out.st_ino + 1)),
        LOG_LAYOUT_TEXT);
}

/* Returns 0, or the errno of the failed write. */
static int write_output(enum output_type type, const char *name, const char *text,
                        struct output_options options)
{
    struct output output = { type, (char *)get_temp_path(name), -1 };
    struct batch batch = { .bytes = { (char *)text, strlen(text) }, .options = options };
    output_write_batch(&output, &batch);
    output_write_batch(&output, &(struct batch){ .should_close = true });
    return batch.error_number;
}

static int append_to_log(const char *name, const char *text)
{
    return write_output(OUTPUT_FILE, name, text, (struct output_options){ .max_size = 8, .keep_count = 3 });
}

static void rotation_splits_at_line_boundaries_and_limits_file_count(void **)
{
    assert_int_equal(append_to_log("new/a.log", "lost\none\ntwo\nlonger than a file\nx\n"), 0);
    assert_int_equal(append_to_log("new/a.log", "y\nthe end\n"), 0);
    assert_string_equal(run_shell_ok("cd new && grep '' *"),
                        "a.log:the end\na.log.1:x\na.log.1:y\n"
                        "a.log.2:longer than a file\na.log.3:one\na.log.3:two\n");
}

static void daily_rotation_splits_a_batch_at_local_midnight(void **)
{
    setenv("TZ", "<-0330>3:30", 1);
    tzset();
    const int64_t midnight_ms = INT64_C(1799033400000); /* 2027-01-04 03:30 UTC */
    struct log_index_entry entries[] = { { 2, midnight_ms - 9 }, { 4, midnight_ms - 1 }, { 6, midnight_ms } };
    struct output output = { OUTPUT_FILE, (char *)get_temp_path("a.log"), -1 };
    output_write_batch(&output, &(struct batch){ .bytes = { (char *)"1\n2\n3\n", 6 },
                                                 .options = { .keep_count = 3, .rotates_daily = true },
                                                 .index_entries = { (char *)entries, sizeof entries } });
    output_write_batch(&output, &(struct batch){ .should_close = true });
    assert_string_equal(run_shell_ok("grep '' a.log*"), "a.log:3\na.log.1:1\na.log.1:2\n");
}

static void root_follows_user_link_only_when_user_has_write_access(void **)
{
    if (geteuid() != 0)
        skip();
    write_file("secret/file", "root's\n");
    run_shell_ok(
        "chmod 755 . && mkdir user user/shared && cd user && ln -s ../secret/file file.log && "
        "ln -s ../secret directory && ln -s shared logs && chown -hR %d:%d . && ln ../secret/file hard.log",
        NOBODY, NOBODY);
    assert_int_equal(append_to_log("user/file.log", "x\n"), EACCES);
    assert_int_equal(append_to_log("user/directory/new.log", "x\n"), EACCES);
    assert_int_equal(append_to_log("user/hard.log", "x\n"), EMLINK);
    assert_int_equal(write_output(OUTPUT_STORE, "user/file.log", "1\n", (struct output_options){}), EACCES);
    assert_int_equal(write_output(OUTPUT_STORE, "user/file.log", "", (struct output_options){}), EACCES);
    assert_string_equal(run_shell_ok("cd secret && grep -H '' *"), "file:root's\n");

    assert_int_equal(append_to_log("user/shared/a.log", "x\n"), 0);
    assert_int_equal(append_to_log("user/logs/a.log", "y\n"), 0);
    assert_string_equal(read_file("user/shared/a.log"), "x\ny\n");
    assert_int_equal(append_to_log("secret/own.log", "x\n"), 0);
}

static void on_line(struct log_follower *, const char *line, size_t size)
{
    received_lines = format_text("%s%.*s,", received_lines, (int)size, line);
}

static struct log_follower start_follower(const char *name, size_t count)
{
    struct log_follower follower = { get_temp_path(name), on_line };
    struct error err;
    received_lines = "";
    assert_int_equal(log_follower_start(&follower, count, &err), 0);
    return follower;
}

static const char *read_last_lines(const char *name, size_t count)
{
    struct log_follower follower = start_follower(name, count);
    log_follower_stop(&follower);
    return received_lines;
}

static void follower_reads_last_lines_from_rotated_files(void **)
{
    write_file("a.log.1", "1\n2\n");
    write_file("a.log", "\n3\n4");
    assert_string_equal(read_last_lines("a.log", 0), "");
    assert_string_equal(read_last_lines("a.log", 2), "3,4,");
    assert_string_equal(read_last_lines("a.log", 4), "2,,3,4,");
    assert_string_equal(read_last_lines("a.log", 99), "1,2,,3,4,");
    assert_string_equal(read_last_lines("absent.log", 9), "");

    run_shell_ok("truncate -s 5G huge.log && printf '\\n1\\n2\\n' >> huge.log");
    assert_string_equal(read_last_lines("huge.log", 15), "1,2,");
}

static const char *read_new_lines(struct log_follower *follower)
{
    received_lines = "";
    while (log_follower_poll(follower))
        continue;
    return received_lines;
}

static void follower_loses_no_lines_across_multiple_rotations(void **)
{
    struct log_follower follower = start_follower("a.log", 9);
    append_to_log("a.log", "1\n");
    assert_string_equal(read_new_lines(&follower), "1,");
    append_to_log("a.log", "2\n333333\n444444\n555555\n");
    assert_string_equal(read_new_lines(&follower), "2,333333,444444,555555,");
    run_shell_ok("echo 6 > a.log");
    assert_string_equal(read_new_lines(&follower), "6,");
    run_shell_ok("mv a.log dated && touch a.log");
    assert_string_equal(read_new_lines(&follower), "");
    run_shell_ok("echo 7 >> dated && echo 8 >> a.log");
    assert_string_equal(read_new_lines(&follower), "7,8,");
    log_follower_stop(&follower);
}

static void log_paths_have_name_stream_and_id(void **)
{
    struct log_path_settings settings = {
        "my:api v1", { [LOG_FILE_ERROR] = "/dev/null", [LOG_FILE_COMBINED] = "/l.d/all" }
    };
    struct log_paths files;
    log_paths_build(&settings, "/logs", 4, &files);
    assert_string_equal(files.paths[LOG_FILE_OUT], "/logs/my:api v1-out-4.log");
    assert_string_equal(files.paths[LOG_FILE_ERROR], "/dev/null");
    assert_string_equal(files.paths[LOG_FILE_COMBINED], "/l.d/all-4");
    assert_true(log_path_is_variant("/l/out.log", "out-12.log.3"));
    assert_true(log_path_is_variant("/l/out.log", "out.log.3.gz"));
    assert_true(log_path_is_variant("/l/out.log", ".out-12.log.index.3"));
    assert_false(log_path_is_variant("/l/out.log", "out.logger.js"));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(date_format_supports_dayjs_tokens),
        SYSTEM_TEST(json_layout_escapes_invalid_bytes),
        SYSTEM_TEST(json_layout_round_trips_every_byte_pair),
        SYSTEM_TEST(terminal_output_strips_or_escapes_control_sequences),
        SYSTEM_TEST(journal_entry_has_app_slot_and_priority_fields),
        SYSTEM_TEST(console_uses_journal_only_when_stdout_matches_journal_stream),
        SYSTEM_TEST(rotation_splits_at_line_boundaries_and_limits_file_count),
        SYSTEM_TEST(daily_rotation_splits_a_batch_at_local_midnight),
        SYSTEM_TEST(root_follows_user_link_only_when_user_has_write_access),
        SYSTEM_TEST(follower_reads_last_lines_from_rotated_files),
        SYSTEM_TEST(follower_loses_no_lines_across_multiple_rotations),
        SYSTEM_TEST(log_paths_have_name_stream_and_id),
    };
    return RUN_TESTS(tests, argc, argv);
}
