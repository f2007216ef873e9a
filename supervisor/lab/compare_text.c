/* Prints a comparison's report to a terminal. */
#include "supervisor/client/table.h"
#include "supervisor/lab/compare.h"

const json_t *compare_get_statistics(const json_t *topology, enum measurement measurement)
{
    return json_object_get(json_object_get(topology, "figures"), measurement_descriptors[measurement].key);
}

bool compare_has_block_measurements(const json_t *report)
{
    return compare_get_statistics(json_array_get(json_object_get(report, "setups"), 0),
                                  MEASUREMENT_BLOCK_P50) != nullptr;
}

void compare_describe_conditions(struct buffer *text, const json_t *report)
{
    buffer_printf(text,
                  "Medians of %d rounds of %s, with %s workers. Throughput is at full speed. Latency and the "
                  "crash are at: ",
                  (int)json_get_integer(report, "rounds"),
                  format_report_member(report, "duration_us", format_microseconds).text,
                  get_text_member(report, "runtime"));
    report_describe_load(text, json_object_get(report, "load"));
    buffer_puts(text, ".");
}

/* The measurements are split over several tables, because with their ranges they exceed a terminal's width.
 */
static void print_table(const json_t *report, enum measurement first, enum measurement end)
{
    struct column columns[2 * MEASUREMENT_COUNT + 1] = { { "topology" } };
    struct table table = { columns, 1 };
    for (enum measurement measurement = first; measurement < end; measurement++) {
        columns[table.column_count++] = (struct column){ measurement_descriptors[measurement].title, true };
        columns[table.column_count++] = (struct column){ "", .drop_priority = (int)measurement + 1 };
    }
    const json_t *recommended = json_object_get(json_object_get(report, "recommendation"), "name");
    json_t *topology;
    size_t i;
    json_array_foreach (json_object_get(report, "setups"), i, topology) {
        enum text_style colour =
            json_equal(recommended, json_object_get(topology, "name")) ? STYLE_GREEN : STYLE_NONE;
        table_add_cell(&table, colour, "%s", get_text_member(topology, "name"));
        for (enum measurement measurement = first; measurement < end; measurement++) {
            const json_t *statistics = compare_get_statistics(topology, measurement);
            value_formatter *format = measurement_descriptors[measurement].format;
            table_add_cell(&table, colour, "%s", format_report_member(statistics, "median", format).text);
            table_add_cell(&table, STYLE_DIM, "%s-%s", format_report_member(statistics, "min", format).text,
                           format_report_member(statistics, "max", format).text);
        }
    }
    table_print(&table);
    terminal_printf(stdout, "\n");
}

static void print_messages(const json_t *messages)
{
    for (size_t i = 0; i < json_array_size(messages); i++)
        terminal_printf(stdout, "%s\n%s", json_string_value(json_array_get(messages, i)),
                        i + 1 == json_array_size(messages) ? "\n" : "");
}

void compare_print(const json_t *report)
{
    AUTO_BUFFER struct buffer conditions = {};
    compare_describe_conditions(&conditions, report);
    lab_print_progress("\n");
    terminal_printf(stdout, "%s\n\n", buffer_get_text(&conditions));
    print_table(report, MEASUREMENT_THROUGHPUT, MEASUREMENT_P50);
    print_table(report, MEASUREMENT_P50, MEASUREMENT_CRASH_LOST);
    print_table(report, MEASUREMENT_CRASH_LOST, MEASUREMENT_BLOCK_P50);
    if (compare_has_block_measurements(report))
        print_table(report, MEASUREMENT_BLOCK_P50, MEASUREMENT_COUNT);

    json_t *topology;
    size_t i;
    json_array_foreach (json_object_get(report, "setups"), i, topology)
        if (json_is_integer(json_object_get(topology, "projected_per_second")))
            terminal_printf(stdout, "Projection for %s: up to %s requests a second.\n",
                            get_text_member(topology, "name"),
                            format_report_member(topology, "projected_per_second", format_count).text);
    print_messages(json_object_get(report, "notes"));
    print_messages(json_object_get(report, "verdicts"));
    const json_t *recommended = json_object_get(report, "recommendation");
    terminal_print_styled(stdout, STYLE_GREEN, "Recommended: %s (%s).\n",
                          get_text_member(recommended, "name"), get_text_member(recommended, "settings"));
    terminal_printf(stdout, "%s\n", get_text_member(recommended, "why"));
}
