/* Renders a comparison's HTML report: scaling curves and a table. */
#include <string.h>

#include "supervisor/lab/compare.h"
#include "supervisor/lab/html_page.h"
#include "supervisor/lab/plot.h"

constexpr int CHART_WIDTH = 500;
constexpr int CHART_HEIGHT = 236;
constexpr int LEFT = 50;
constexpr int TOP = 10;
constexpr int BOTTOM = 202;
constexpr int SERIES_OFFSET = 5;

static const struct chart {
    enum measurement measurement;
    const char *title;
} charts[] = {
    { MEASUREMENT_THROUGHPUT, "Requests a second" },
    { MEASUREMENT_P99, "p99 latency, at one rate for all" },
    { MEASUREMENT_CPU, "CPU per request, all processes" },
    { MEASUREMENT_MEMORY, "Memory (PSS), all processes" },
    { MEASUREMENT_BLOCK_P99, "p99 of the other requests while one blocks a worker" },
};

static struct formatted_value format_megabytes(int64_t count)
{
    return format_bytes(count << 20);
}

/* Memory is plotted in MiB, so that the grid lines fall on round numbers. */
static double get_chart_value(const json_t *topology, enum measurement measurement, const char *key)
{
    return get_number_member(compare_get_statistics(topology, measurement), key) /
           (measurement == MEASUREMENT_MEMORY ? 1 << 20 : 1);
}

static bool has_topology_type(const json_t *topology, enum topology_type type)
{
    return strcmp(get_text_member(topology, "layout"), topology_type_names[type]) == 0;
}

static bool contains_topology_type(const json_t *topologies, enum topology_type type)
{
    for (size_t i = 0; i < json_array_size(topologies); i++)
        if (has_topology_type(json_array_get(topologies, i), type))
            return true;
    return false;
}

/* The axis has a margin of half a worker at each end. Each series is offset, so that range bars do not
 * overlap. */
static double get_point_x(const struct plot *plot, const json_t *topology)
{
    double x = plot_project_x(plot, get_number_member(topology, "workers") - 0.5);
    for (enum topology_type type = TOPOLOGY_REUSEPORT; type < TOPOLOGY_TYPE_COUNT; type++)
        if (has_topology_type(topology, type))
            x += (type - 2.5) * SERIES_OFFSET;
    return x;
}

static void draw_point(struct buffer *out, const struct plot *plot, const json_t *topology,
                       enum measurement measurement)
{
    double x = get_point_x(plot, topology);
    buffer_printf(out, "<path class=\"line\" d=\"M%.1f %.1fV%.1f\"/>", x,
                  plot_project_y(plot, get_chart_value(topology, measurement, "min")),
                  plot_project_y(plot, get_chart_value(topology, measurement, "max")));
    buffer_printf(out,
                  "<circle class=\"dot\" cx=\"%.1f\" cy=\"%.1f\" r=\"3.4\"><title>%s: %s</title></circle>", x,
                  plot_project_y(plot, get_chart_value(topology, measurement, "median")),
                  get_text_member(topology, "name"),
                  format_report_member(compare_get_statistics(topology, measurement), "median",
                                       measurement_descriptors[measurement].format)
                      .text);
}

/* A cluster's curve starts at the single process. */
static void draw_curve(struct buffer *out, const struct plot *plot, const json_t *topologies,
                       enum topology_type type, enum measurement measurement)
{
    AUTO_BUFFER struct buffer measured = {}, projected = {};
    buffer_printf(out, "<g class=\"c%d\">", type - TOPOLOGY_REUSEPORT);
    json_t *topology;
    size_t i;
    json_array_foreach ((json_t *)topologies, i, topology) {
        if (!has_topology_type(topology, type) && (i > 0 || type == TOPOLOGY_REPLICAS))
            continue;
        double x = get_point_x(plot, topology),
               y = plot_project_y(plot, get_chart_value(topology, measurement, "median"));
        double projection =
            measurement == MEASUREMENT_THROUGHPUT ? get_number_member(topology, "projected_per_second") : 0;
        buffer_printf(&measured, "%c%.1f %.1f", measured.length ? 'L' : 'M', x, y);
        y = projection > 0 ? plot_project_y(plot, projection) : y;
        buffer_printf(&projected, "%c%.1f %.1f", projection > 0 && projected.length ? 'L' : 'M', x, y);
        if (projection > 0)
            buffer_printf(out, "<circle class=\"hollow\" cx=\"%.1f\" cy=\"%.1f\" r=\"3\"/>", x, y);
        if (i > 0)
            draw_point(out, plot, topology, measurement);
    }
    buffer_printf(out, "<path class=\"line\" d=\"%s\"/><path class=\"line projected\" d=\"%s\"/></g>",
                  buffer_get_text(&measured), buffer_get_text(&projected));
}

static void draw_workers_axis(struct buffer *out, const struct plot *plot, const json_t *report)
{
    const json_t *topologies = json_object_get(report, "setups");
    double cores = get_number_member(report, "cores"), edge = plot_project_x(plot, cores),
           right = plot->left + plot->width;
    if (cores < plot->x_max)
        buffer_printf(
            out,
            "<path class=\"band\" d=\"M%.1f %dH%.1fV%dH%.1fz\"/><text class=\"mark\" x=\"%.1f\" y=\"%d\" "
            "text-anchor=\"end\">more workers than cores</text>",
            edge, TOP, right, BOTTOM, edge, right, CHART_HEIGHT - 4);
    for (size_t i = 0; i < json_array_size(topologies); i++) {
        json_int_t workers = json_get_integer(json_array_get(topologies, i), "workers");
        if (i == 0 || workers != json_get_integer(json_array_get(topologies, i - 1), "workers"))
            plot_draw_x_label(out, plot, (double)workers - 0.5, format_count(workers).text);
    }
    buffer_printf(out, "<text x=\"%d\" y=\"%d\">workers or replicas</text>", LEFT, CHART_HEIGHT - 4);
}

static void render_chart(struct buffer *out, const json_t *report, const struct chart *chart)
{
    const json_t *topologies = json_object_get(report, "setups");
    enum measurement measurement = chart->measurement;
    struct plot plot = { LEFT, TOP, CHART_WIDTH - LEFT - 4, BOTTOM - TOP, .x_max = 1 };
    double max = 0, min = get_chart_value(json_array_get(topologies, 0), measurement, "min");
    for (size_t i = 0; i < json_array_size(topologies); i++) {
        const json_t *topology = json_array_get(topologies, i);
        plot.x_max = get_number_member(topology, "workers");
        min = MIN(min, get_chart_value(topology, measurement, "min"));
        max = MAX(max, get_chart_value(topology, measurement, "max"));
        if (measurement == MEASUREMENT_THROUGHPUT)
            max = MAX(max, get_number_member(topology, "projected_per_second"));
    }
    buffer_printf(out, "<section><h2>%s</h2><svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">",
                  chart->title, CHART_WIDTH, CHART_HEIGHT, chart->title);
    if (measurement == MEASUREMENT_P99 || measurement == MEASUREMENT_BLOCK_P99)
        plot_draw_logarithmic_axis(out, &plot, min, max, format_microseconds);
    else
        plot_draw_linear_axis(out, &plot, max, 6,
                              measurement == MEASUREMENT_MEMORY
                                  ? format_megabytes
                                  : measurement_descriptors[measurement].format);
    draw_workers_axis(out, &plot, report);
    for (enum topology_type type = TOPOLOGY_REUSEPORT; type < TOPOLOGY_TYPE_COUNT; type++)
        draw_curve(out, &plot, topologies, type, measurement);
    buffer_puts(out, "<g class=\"quiet\">");
    draw_point(out, &plot, json_array_get(topologies, 0), measurement);
    buffer_puts(out, "</g></svg></section>\n");
}

static void render_legend(struct buffer *out, const json_t *report)
{
    const json_t *topologies = json_object_get(report, "setups");
    buffer_puts(out, "<div class=\"legend\"><span><i class=\"quiet\"></i>single process</span>");
    for (enum topology_type type = TOPOLOGY_REUSEPORT; type < TOPOLOGY_TYPE_COUNT; type++)
        if (contains_topology_type(topologies, type))
            buffer_printf(out, "<span><i class=\"c%d\"></i>%s%s</span>", type - TOPOLOGY_REUSEPORT,
                          topology_type_names[type],
                          type == TOPOLOGY_REPLICAS ? " behind HAProxy" : " cluster");
    buffer_puts(out, "<span>Vertical bars show the range over all rounds.");
    if (get_number_member(json_array_get(topologies, json_array_size(topologies) - 1),
                          "projected_per_second") > 0)
        buffer_puts(out, " Dashed lines are projections.");
    buffer_puts(out, "</span></div>\n");
}

static void render_table(struct buffer *out, const json_t *report, enum measurement first,
                         enum measurement end)
{
    const json_t *recommended = json_object_get(json_object_get(report, "recommendation"), "name");
    buffer_puts(out, "<section class=\"wide\"><table>\n<tr><th>topology");
    for (enum measurement measurement = first; measurement < end; measurement++)
        buffer_printf(out, "<th>%s", measurement_descriptors[measurement].title);
    json_t *topology;
    size_t i;
    json_array_foreach (json_object_get(report, "setups"), i, topology) {
        buffer_printf(out, "\n<tr%s><td>%s",
                      json_equal(recommended, json_object_get(topology, "name")) ? " class=\"pass\"" : "",
                      get_text_member(topology, "name"));
        if (first == MEASUREMENT_THROUGHPUT && get_number_member(topology, "projected_per_second") > 0)
            buffer_printf(out, "<small class=\"below\">projection: up to %s req/s</small>",
                          format_report_member(topology, "projected_per_second", format_count).text);
        for (enum measurement measurement = first; measurement < end; measurement++) {
            const json_t *statistics = compare_get_statistics(topology, measurement);
            value_formatter *format = measurement_descriptors[measurement].format;
            buffer_printf(out, "<td>%s<small class=\"below\">%s–%s</small>",
                          format_report_member(statistics, "median", format).text,
                          format_report_member(statistics, "min", format).text,
                          format_report_member(statistics, "max", format).text);
        }
    }
    buffer_puts(out, "\n</table></section>\n");
}

void compare_render_html(const json_t *report, struct buffer *out)
{
    const json_t *recommended = json_object_get(report, "recommendation");
    AUTO_BUFFER struct buffer conditions = {};
    compare_describe_conditions(&conditions, report);
    page_begin(out, "compare", report);
    buffer_printf(out, "<p class=\"lead pass\">Recommended: %s <small>%s</small></p>\n<p>%s</p>\n",
                  get_text_member(recommended, "name"), get_text_member(recommended, "settings"),
                  get_text_member(recommended, "why"));
    page_append_paragraphs(out, json_object_get(report, "verdicts"), "advice");
    page_append_paragraphs(out, json_object_get(report, "notes"), "note");
    render_legend(out, report);
    buffer_puts(out, "<div class=\"cards\">\n");
    for (size_t i = 0; i < countof(charts); i++)
        if (charts[i].measurement < MEASUREMENT_BLOCK_P50 || compare_has_block_measurements(report))
            render_chart(out, report, &charts[i]);
    buffer_puts(out, "</div>\n");
    render_table(out, report, MEASUREMENT_THROUGHPUT, MEASUREMENT_BLOCK_P50);
    if (compare_has_block_measurements(report))
        render_table(out, report, MEASUREMENT_BLOCK_P50, MEASUREMENT_COUNT);
    buffer_puts(out, "<p class=\"note\">");
    markup_append_text(out, buffer_get_text(&conditions));
    buffer_puts(out,
                " Balance is the busiest worker against the mean. The crash is SIGKILL to one worker.</p>\n");
    page_end(out, report);
}
