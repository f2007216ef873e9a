/* Fuzzes the parsers of short texts: setting values, cron patterns, command lines, .env files, notify
 * messages and responses to health probes. */
#include <string.h>

#include "supervisor/base/cron.h"
#include "supervisor/config/dotenv.h"
#include "supervisor/config/settings.h"
#include "supervisor/config/shell.h"
#include "supervisor/config/text_file.h"
#include "supervisor/health/health_http.h"
#include "supervisor/runtime/plain/notify_socket.h"
#include "tests/fuzz/fuzz.h"

void fuzz_set_up(void)
{
    /* A POSIX rule, which needs no zoneinfo file, with a DST offset of half an hour. */
    setenv("TZ", "<+1030>-10:30<+11>-11,M10.1.0,M4.1.0", 1);
}

static void check_setting(const struct setting *setting, const char *text)
{
    union {
        struct app_config app;
        struct primary_config primary;
    } config = {};
    struct error err;
    check_result(setting_apply(setting, &config, text, &err), &err);
    if (setting->type->free_value)
        setting->type->free_value((char *)&config + setting->offset);
}

static void check_values(const char *text)
{
    for (size_t i = 0; i < setting_count; i++) {
        size_t first_index = 0;
        while (setting_table[first_index].type != setting_table[i].type)
            first_index++;
        if (first_index == i)
            check_setting(&setting_table[i], text);
    }
    struct error err;
    struct address address, reparsed;
    if (!check_result(address_parse(text, &address, &err), &err))
        return;
    REQUIRE(address_parse(address_format(&address).text, &reparsed, &err) == 0);
    REQUIRE(address_is_equal(&address, &reparsed));
}

static void check_cron(const char *text)
{
    static const time_t before_dst_start = 1696087000, before_dst_end = 1712414000;
    struct cron cron;
    struct error err;
    if (!check_result(cron_parse(text, &cron, &err), &err))
        return;
    time_t after = strlen(text) % 2 ? before_dst_start : before_dst_end;
    time_t next = cron_get_next_match(&cron, nullptr, after);
    REQUIRE(next > after);
    REQUIRE(cron_get_next_match(&cron, nullptr, next - 1) == next);
}

static void check_command(const char *text)
{
    AUTO_SHELL_LINE struct shell_line line = {}, reparsed = {};
    AUTO_BUFFER struct buffer quoted = {};
    struct error err;
    if (check_result(shell_parse(text, &line, &err), &err)) {
        REQUIRE(line.last_command_start <= line.last_command_end &&
                line.last_command_end <= line.words.count);
        REQUIRE(line.exec_offset <= (long)strlen(text));
    }
    shell_append_word(&quoted, "echo");
    shell_append_word(&quoted, text);
    REQUIRE(shell_parse(quoted.data, &reparsed, &err) == 0 && !reparsed.needs_shell);
    REQUIRE(reparsed.words.count == 2 && strcmp(reparsed.words.items[1], text) == 0);
}

static void check_env_file(const char *bytes, size_t size)
{
    AUTO_BUFFER struct buffer text = {};
    AUTO_STRING_LIST struct string_list variables = {};
    struct error err;
    buffer_append(&text, bytes, size);
    if (!check_result(text_normalize(&text, &err), &err))
        return;
    AUTO_FREE char *exact_size_copy = strdup(buffer_get_text(&text));
    check_result(dotenv_parse(exact_size_copy, "/.env", &variables, &err), &err);
    for (size_t i = 0; i < variables.count; i++)
        REQUIRE(strchr(variables.items[i], '=') > variables.items[i]);
}

static void check_plain_runtime_input(const char *bytes, size_t size, const char *text)
{
    REQUIRE(notify_message_parse(bytes, size).watchdog_timeout >= SETTING_AUTO);
    struct health_response response;
    health_response_init(&response);
    if (health_response_parse(&response, bytes, size / 2))
        health_response_parse(&response, bytes + size / 2, size - size / 2);
    health_split_url(text);
}

/* The first byte selects the parser for the remaining bytes. */
void fuzz_run_input(const char *bytes, size_t size)
{
    if (size == 0)
        return;
    AUTO_FREE char *text = strndup(bytes + 1, size - 1);
    if (*bytes == 'v')
        check_values(text);
    else if (*bytes == 'c')
        check_cron(text);
    else if (*bytes == 's')
        check_command(text);
    else if (*bytes == 'p')
        check_plain_runtime_input(bytes + 1, size - 1, text);
    else
        check_env_file(bytes + 1, size - 1);
}
