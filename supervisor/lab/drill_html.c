/* Renders a drill's HTML report: a summary table, and a timeline per scenario. */
#include <string.h>

#include "supervisor/lab/drill_report.h"
#include "supervisor/lab/html_page.h"
#include "supervisor/lab/plot.h"

constexpr int CHART_WIDTH = 500;
constexpr int CHART_HEIGHT = 196;
constexpr int LEFT = 46;
constexpr int RIGHT = 12;
constexpr int TOP = 18;
constexpr int BOTTOM = 176;
constexpr int LETTER_WIDTH = 6;

static struct plot make_panel(const json_t *scenario, double top, double bottom)
{
    return (struct plot){ LEFT, top, CHART_WIDTH - LEFT - RIGHT, bottom - top,
                          .x_max = MAX(get_number_member(scenario, "load_us"), 1) };
}

static struct formatted_value format_per_second(int64_t count)
{
    struct formatted_value formatted;
    snprintf(formatted.text, sizeof formatted.text, "%.40s/s", format_count(count).text);
    return formatted;
}

static void draw_requests(struct buffer *out, const json_t *scenario)
{
    const json_t *steps = json_object_get(scenario, "timeline");
    struct plot plot = make_panel(scenario, TOP, 74);
    double count = (double)json_array_size(steps), scale = 1e6 * count / plot.x_max,
           width = plot.width / count;
    /* The axis clips the burst that follows a response gap, which would otherwise flatten the other bars. */
    plot_draw_linear_axis(out, &plot, get_number_member(scenario, "sent") * 1e6 / plot.x_max * 1.25, 3,
                          format_per_second);
    static const char *const series_keys[] = { "answered", "lost" };
    for (size_t series = 0; series < countof(series_keys); series++) {
        buffer_printf(out, "<path class=\"bar %s\" d=\"", series_keys[series]);
        for (size_t i = 0; i < json_array_size(steps); i++) {
            double value = get_number_member(json_array_get(steps, i), series_keys[series]) * scale,
                   floor = plot_project_y(&plot, 0);
            if (value > 0)
                buffer_printf(out, "M%.1f %.1fv-%.1fh%.1fV%.1fz", plot.left + width * (double)i, floor,
                              MAX(floor - plot_project_y(&plot, value), 3), width - 0.8, floor);
        }
        buffer_puts(out, "\"/>");
    }
}

static void draw_latency_line(struct buffer *out, const struct plot *plot, const json_t *steps,
                              const char *key, const char *class)
{
    bool is_connected = false;
    buffer_printf(out, "<path class=\"line %s\" d=\"", class);
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *value = json_object_get(json_array_get(steps, i), key);
        double x = plot->x_max * ((double)i + 0.5) / (double)json_array_size(steps);
        if (json_is_integer(value))
            buffer_printf(out, is_connected ? "L%.1f %.1f" : "M%.1f %.1fh0", plot_project_x(plot, x),
                          plot_project_y(plot, json_number_value(value)));
        is_connected = json_is_integer(value);
    }
    buffer_puts(out, "\"/>");
}

static void draw_latency(struct buffer *out, const json_t *scenario)
{
    const json_t *steps = json_object_get(scenario, "timeline");
    double min = get_number_member(scenario, "slowest_us"), max = min;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        double median = get_number_member(json_array_get(steps, i), "p50_us");
        min = median > 0 ? MIN(min, median) : min;
    }
    struct plot plot = make_panel(scenario, 92, BOTTOM);
    plot_draw_logarithmic_axis(out, &plot, min, MAX(max, min * 20), format_microseconds);
    draw_latency_line(out, &plot, steps, "p50_us", "quiet");
    draw_latency_line(out, &plot, steps, "p99_us", "c2");

    double step = plot_round_up(plot.x_max / 8);
    for (int i = 0; i * step <= plot.x_max; i++) {
        char label[32];
        snprintf(label, sizeof label, "%gs", i * step / 1e6);
        plot_draw_x_label(out, &plot, i * step, label);
    }
}

static void draw_faults(struct buffer *out, const json_t *scenario)
{
    const json_t *markers = json_object_get(scenario, "marks");
    struct plot plot = make_panel(scenario, TOP, BOTTOM);
    double recovered = get_number_member(scenario, "recovered_at_us"), next_free_x = 0;
    double from = plot_project_x(&plot, get_number_member(json_array_get(markers, 0), "at_us"));
    if (json_array_size(markers))
        buffer_printf(out, "<path class=\"band\" d=\"M%.1f %dH%.1fV%dH%.1fz\"/>", from, TOP,
                      plot_project_x(&plot, recovered > 0 ? recovered : plot.x_max), BOTTOM, from);
    for (size_t i = 0; i < json_array_size(markers); i++) {
        const char *text = get_text_member(json_array_get(markers, i), "text");
        double x = plot_project_x(&plot, get_number_member(json_array_get(markers, i), "at_us"));
        double half_width = (double)strlen(text) * LETTER_WIDTH / 2,
               centre = MIN(x, CHART_WIDTH - half_width);
        buffer_printf(out, "<path class=\"mark\" d=\"M%.1f %dV%d\"/>", x, TOP - 3, BOTTOM);
        if (centre - half_width < next_free_x)
            continue;
        buffer_printf(out, "<text class=\"mark\" x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">", centre,
                      TOP - 7);
        markup_append_text(out, text);
        buffer_puts(out, "</text>");
        next_free_x = centre + half_width;
    }
}

static const char *get_result_badge(const json_t *scenario)
{
    return json_get_bool(scenario, "passed") ? "<span class=\"pass\">pass</span>"
                                             : "<span class=\"miss\">MISS</span>";
}

static void render_card(struct buffer *out, const json_t *scenario)
{
    const char *title = get_text_member(scenario, "title");
    buffer_printf(out, "<section id=\"%s\"><h2>%s %s</h2>\n", get_text_member(scenario, "name"), title,
                  get_result_badge(scenario));
    buffer_printf(
        out, "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s: requests and latency over time\">",
        CHART_WIDTH, CHART_HEIGHT, title);
    draw_requests(out, scenario);
    draw_latency(out, scenario);
    draw_faults(out, scenario);
    buffer_puts(out, "</svg>\n<p class=\"note\">");
    markup_append_text(out, get_text_member(scenario, "how"));
    if (json_get_integer(scenario, "slow"))
        buffer_printf(out, " Requests that took over 100ms: %lld.", json_get_integer(scenario, "slow"));
    buffer_puts(out, "</p>\n");
    drill_describe_block(out, scenario, "<p>", "</p>\n");
    page_append_paragraphs(out, json_object_get(scenario, "misses"), "miss");
    page_append_paragraphs(out, json_object_get(scenario, "advice"), "advice");
    page_append_paragraphs(out, json_object_get(scenario, "notes"), "note");
    if (json_array_size(json_object_get(scenario, "events"))) {
        buffer_puts(out, "<details><summary>The primary's events</summary>\n");
        page_append_paragraphs(out, json_object_get(scenario, "events"), "soft");
        buffer_puts(out, "</details>");
    }
    buffer_puts(out, "</section>\n");
}

static void render_row(struct buffer *out, const json_t *scenario)
{
    const json_t *p99 = json_object_get(scenario, "p99_us");
    buffer_printf(out, "<tr><td><a href=\"#%s\">%s</a><td>%s<td>%lld<td>", get_text_member(scenario, "name"),
                  get_text_member(scenario, "title"), get_result_badge(scenario),
                  json_get_integer(scenario, "sent"));
    if (json_get_integer(scenario, "lost"))
        drill_describe_loss_causes(out, scenario);
    else
        buffer_puts(out, "0");
    buffer_printf(out, "<td class=\"soft\">%s", drill_format_loss_limit(scenario).text);
    buffer_printf(out, "<td>%s<td>%s<td class=\"soft\">%s<td>%s",
                  format_report_member(scenario, "detect_us", format_microseconds).text,
                  format_report_member(scenario, "recovery_us", format_microseconds).text,
                  format_report_member(scenario, "max_recovery_us", format_microseconds).text,
                  format_report_member(scenario, "silence_us", format_microseconds).text);
    buffer_printf(out, "<td>%s<td>%s<td>%s<td>%s\n",
                  format_report_member(p99, "before", format_microseconds).text,
                  format_report_member(p99, "during", format_microseconds).text,
                  format_report_member(p99, "after", format_microseconds).text,
                  format_report_member(scenario, "migrations", format_count).text);
}

void drill_render_html(const json_t *report, struct buffer *out)
{
    const json_t *scenarios = json_object_get(report, "scenarios");
    AUTO_BUFFER struct buffer conditions = {};
    drill_describe_conditions(&conditions, report);
    page_begin(out, "drill", report);
    buffer_printf(out, "<p class=\"lead %s\">", drill_count_failures(report) ? "miss" : "pass");
    drill_describe_result(out, report);
    buffer_puts(out, "</p>\n<p class=\"soft\">");
    markup_append_text(out, buffer_get_text(&conditions));
    buffer_puts(
        out,
        "</p>\n<section class=\"wide\"><table>\n<tr><th>Scenario<th>Result<th>Sent<th>Lost<th>Limit"
        "<th>Detected<th>Recovered<th>Limit<th>Longest gap<th>p99 before<th>during<th>after<th>Migrated\n");
    for (size_t i = 0; i < json_array_size(scenarios); i++)
        render_row(out, json_array_get(scenarios, i));
    buffer_puts(out,
                "</table></section>\n<div class=\"legend\"><span><i class=\"answered\"></i>succeeded</span>"
                "<span><i class=\"lost\"></i>lost</span><span><i class=\"c2\"></i>p99 latency</span>"
                "<span><i class=\"quiet\"></i>median latency</span>"
                "<span><i class=\"fault\"></i>from the fault to recovery</span></div>\n"
                "<div class=\"cards\">\n");
    for (size_t i = 0; i < json_array_size(scenarios); i++)
        render_card(out, json_array_get(scenarios, i));
    buffer_puts(out, "</div>\n");
    page_end(out, report);
}
