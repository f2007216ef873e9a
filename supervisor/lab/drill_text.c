/* Renders a drill's report for a terminal and as JUnit XML. */
#include <string.h>

#include "supervisor/client/table.h"
#include "supervisor/lab/drill_report.h"
#include "supervisor/lab/html_page.h"

int drill_count_failures(const json_t *report)
{
    int failure_count = 0;
    json_t *scenario;
    size_t i;
    json_array_foreach (json_object_get(report, "scenarios"), i, scenario)
        failure_count += !json_get_bool(scenario, "passed");
    return failure_count;
}

static long long sum_scenario_member(const json_t *report, const char *key)
{
    long long sum = 0;
    json_t *scenario;
    size_t i;
    json_array_foreach (json_object_get(report, "scenarios"), i, scenario)
        sum += json_get_integer(scenario, key);
    return sum;
}

void drill_describe_result(struct buffer *text, const json_t *report)
{
    int count = (int)json_array_size(json_object_get(report, "scenarios")),
        failure_count = drill_count_failures(report);
    long long lost = sum_scenario_member(report, "lost");
    buffer_printf(text, "%d of %d scenario%s %s. Lost %lld of %lld requests",
                  failure_count ? failure_count : count, count, count == 1 ? "" : "s",
                  failure_count ? "missed" : "passed", lost, sum_scenario_member(report, "sent"));
    buffer_puts(text, lost && lost == sum_scenario_member(report, "lost_in_flight")
                          ? ", all in flight at a fault."
                          : ".");
}

void drill_describe_conditions(struct buffer *text, const json_t *report)
{
    int workers = (int)json_get_integer(report, "workers"), spares = (int)json_get_integer(report, "spares");
    buffer_printf(text, "%s: %d %s worker%s",
                  json_get_bool(report, "live") ? "The live app" : "A private copy", workers,
                  get_text_member(report, "runtime"), workers == 1 ? "" : "s");
    if (spares)
        buffer_printf(text, " and %d spare", spares);
    buffer_printf(text, ", %s", get_text_member(report, "dispatch"));
    if (json_get_integer(report, "boot_us"))
        buffer_printf(text, ", up in %s", format_report_member(report, "boot_us", format_microseconds).text);
    buffer_puts(text, ". ");
    report_describe_load(text, json_object_get(report, "load"));
    buffer_puts(text, ".");
    if (json_is_integer(json_object_get(report, "seed")))
        buffer_printf(text, " In the order of --seed %d.", (int)json_get_integer(report, "seed"));
}

void drill_describe_loss_causes(struct buffer *text, const json_t *scenario)
{
    const char *cause, *separator = "";
    json_t *count;
    json_object_foreach (json_object_get(scenario, "lost_by_cause"), cause, count) {
        if (!json_integer_value(count))
            continue;
        buffer_printf(text, "%s%lld %s", separator, json_integer_value(count), cause);
        separator = ", ";
    }
}

void drill_describe_block(struct buffer *text, const json_t *scenario, const char *prefix, const char *suffix)
{
    const json_t *block = json_object_get(scenario, "block");
    if (!json_is_object(block))
        return;
    buffer_printf(text, "%s%lld other requests during the block of %s: p50 %s, p99 %s, max %s.%s", prefix,
                  json_get_integer(block, "sent"),
                  format_report_member(block, "duration_us", format_microseconds).text,
                  format_report_member(block, "p50_us", format_microseconds).text,
                  format_report_member(block, "p99_us", format_microseconds).text,
                  format_report_member(block, "max_us", format_microseconds).text, suffix);
}

struct formatted_value drill_format_loss_limit(const json_t *scenario)
{
    return json_is_null(json_object_get(scenario, "max_lost"))
               ? (struct formatted_value){ "in flight" }
               : format_report_member(scenario, "max_lost", format_count);
}

static void describe_measurements(struct buffer *text, const json_t *scenario)
{
    buffer_printf(text, "lost %lld of %lld", json_get_integer(scenario, "lost"),
                  json_get_integer(scenario, "sent"));
    if (json_get_integer(scenario, "lost")) {
        buffer_puts(text, " (");
        drill_describe_loss_causes(text, scenario);
        buffer_puts(text, ")");
    }
    if (json_is_null(json_object_get(scenario, "recovery_us")))
        buffer_puts(text, ", did not recover");
    else
        buffer_printf(text, ", recovered in %s",
                      format_report_member(scenario, "recovery_us", format_microseconds).text);
}

void drill_print_progress(const json_t *scenario)
{
    AUTO_BUFFER struct buffer measurements = {};
    describe_measurements(&measurements, scenario);
    lab_print_progress("      %s: %s\n", json_get_bool(scenario, "passed") ? "pass" : "MISS",
                       buffer_get_text(&measurements));
}

static void print_table(const json_t *scenarios)
{
    static const struct column columns[] = {
        { "scenario" },          { "result" },
        { "sent", true, 5 },     { "lost", true },
        { "limit", true, 3 },    { "detect", true },
        { "recover", true },     { "limit", true, 4 },
        { "gap", true },         { "p99 before", true, 1 },
        { "during", true, 1 },   { "after", true, 2 },
        { "migrated", true, 2 },
    };
    struct table table = { columns, countof(columns) };
    json_t *scenario;
    size_t i;
    json_array_foreach (scenarios, i, scenario) {
        bool passed = json_get_bool(scenario, "passed");
        const json_t *p99 = json_object_get(scenario, "p99_us");
        table_add_cell(&table, STYLE_NONE, "%s", get_text_member(scenario, "name"));
        table_add_cell(&table, passed ? STYLE_GREEN : STYLE_RED, "%s", passed ? "pass" : "MISS");
        table_add_cell(&table, STYLE_NONE, "%s", format_report_member(scenario, "sent", format_count).text);
        table_add_cell(&table, STYLE_NONE, "%s", format_report_member(scenario, "lost", format_count).text);
        table_add_cell(&table, STYLE_DIM, "%s", drill_format_loss_limit(scenario).text);
        table_add_cell(&table, STYLE_NONE, "%s",
                       format_report_member(scenario, "detect_us", format_microseconds).text);
        table_add_cell(&table, STYLE_NONE, "%s",
                       format_report_member(scenario, "recovery_us", format_microseconds).text);
        table_add_cell(&table, STYLE_DIM, "%s",
                       format_report_member(scenario, "max_recovery_us", format_microseconds).text);
        table_add_cell(&table, STYLE_NONE, "%s",
                       format_report_member(scenario, "silence_us", format_microseconds).text);
        table_add_cell(&table, STYLE_NONE, "%s",
                       format_report_member(p99, "before", format_microseconds).text);
        table_add_cell(&table, STYLE_NONE, "%s",
                       format_report_member(p99, "during", format_microseconds).text);
        table_add_cell(&table, STYLE_NONE, "%s",
                       format_report_member(p99, "after", format_microseconds).text);
        table_add_cell(&table, STYLE_NONE, "%s",
                       format_report_member(scenario, "migrations", format_count).text);
    }
    table_print(&table);
}

static void add_lines(struct buffer *text, const json_t *scenario, const char *key, const char *prefix)
{
    const json_t *messages = json_object_get(scenario, key);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const char *line = json_string_value(json_array_get(messages, i));
        for (size_t length; *line; line += length + (line[length] == '\n')) {
            length = strcspn(line, "\n");
            buffer_printf(text, "%s%.*s\n", prefix, (int)length, line);
        }
    }
}

void drill_print(const json_t *report)
{
    const json_t *scenarios = json_object_get(report, "scenarios");
    lab_print_progress("\n");
    print_table(scenarios);
    json_t *scenario;
    size_t i;
    json_array_foreach (scenarios, i, scenario) {
        AUTO_BUFFER struct buffer text = {};
        drill_describe_block(&text, scenario, "  ", "\n");
        add_lines(&text, scenario, "misses", "  ");
        add_lines(&text, scenario, "advice", "  Advice: ");
        add_lines(&text, scenario, "notes", "  ");
        terminal_print_styled(stdout, STYLE_BOLD, "%s%s: ", i ? "" : "\n", get_text_member(scenario, "name"));
        terminal_printf(stdout, "%s\n%s", get_text_member(scenario, "how"), buffer_get_text(&text));
    }
    AUTO_BUFFER struct buffer result = {};
    drill_describe_result(&result, report);
    terminal_print_styled(stdout, drill_count_failures(report) ? STYLE_RED : STYLE_GREEN, "\n%s\n",
                          buffer_get_text(&result));
}

static void render_testcase(struct buffer *out, const json_t *report, const json_t *scenario)
{
    AUTO_BUFFER struct buffer failure = {}, output = {};
    buffer_puts(out, "    <testcase classname=\"drill.");
    markup_append_text(out, get_text_member(report, "app"));
    buffer_printf(out, "\" name=\"%s\" time=\"%.3f\">\n", get_text_member(scenario, "name"),
                  get_number_member(scenario, "load_us") / 1e6);
    if (!json_get_bool(scenario, "passed")) {
        add_lines(&failure, scenario, "misses", "");
        add_lines(&failure, scenario, "advice", "Advice: ");
        buffer_puts(out, "      <failure message=\"");
        markup_append_text(out, json_string_value(json_array_get(json_object_get(scenario, "misses"), 0)));
        buffer_puts(out, "\">");
        markup_append_text(out, buffer_get_text(&failure));
        buffer_puts(out, "</failure>\n");
    }
    buffer_printf(&output, "%s\n", get_text_member(scenario, "how"));
    describe_measurements(&output, scenario);
    buffer_puts(&output, "\n");
    drill_describe_block(&output, scenario, "", "\n");
    add_lines(&output, scenario, "notes", "");
    add_lines(&output, scenario, "events", "");
    buffer_puts(out, "      <system-out>");
    markup_append_text(out, buffer_get_text(&output));
    buffer_puts(out, "</system-out>\n    </testcase>\n");
}

void drill_render_junit(const json_t *report, struct buffer *out)
{
    const json_t *scenarios = json_object_get(report, "scenarios");
    buffer_puts(
        out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"drover drill ");
    markup_append_text(out, get_text_member(report, "app"));
    buffer_printf(out, "\" tests=\"%zu\" failures=\"%d\" errors=\"0\" time=\"%.3f\">\n",
                  json_array_size(scenarios), drill_count_failures(report),
                  (double)sum_scenario_member(report, "load_us") / 1e6);
    for (size_t i = 0; i < json_array_size(scenarios); i++)
        render_testcase(out, report, json_array_get(scenarios, i));
    buffer_puts(out, "  </testsuite>\n</testsuites>\n");
}
