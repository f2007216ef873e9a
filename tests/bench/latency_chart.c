/* Writes docs/latency.svg: latency by percentile, with one curve for each server. */
#include "supervisor/lab/plot.h"
#include "tests/bench/bench.h"

constexpr int CHART_WIDTH = 720;
constexpr int CHART_HEIGHT = 360;
constexpr int LEGEND_Y = 48;
constexpr int LEGEND_ENTRY_WIDTH = 170;

static const double percentiles[CHART_PERCENTILE_COUNT] = { 50, 75, 90, 95, 99, 99.9 };

/* The chart has no background. These colours and the text's have a contrast above 3:1 on white and on black.
 */
static const struct {
    const char *colour, *dash_array;
} curve_styles[] = { { "#d9622b", "7 4" }, { "#2f81f7", "none" }, { "#2a9d6a", "2 4" } };

void record_latency_percentiles(struct latency_curve *curve, int round, const struct trace *trace)
{
    AUTO_FREE double *latencies_us = calloc(trace->count, sizeof *latencies_us);
    assert_non_null(latencies_us);
    for (size_t i = 0; i < trace->count; i++)
        latencies_us[i] = trace->samples[i].latency_us;
    sort_values(latencies_us, trace->count);
    for (size_t i = 0; i < CHART_PERCENTILE_COUNT; i++)
        record_sample(&curve->latency_us[i], round,
                      latencies_us[(size_t)((double)(trace->count - 1) * percentiles[i] / 100 + 0.5)]);
}

static double get_median_us(const struct latency_curve *curve, size_t percentile_index)
{
    struct series series = curve->latency_us[percentile_index];
    return compute_median(series.values, ROUND_COUNT);
}

static void draw_curve(struct buffer *out, const struct plot *plot, const struct latency_curve *curve,
                       size_t index)
{
    const char *colour = curve_styles[index].colour;
    double legend_x = plot->left + (double)index * LEGEND_ENTRY_WIDTH;
    AUTO_BUFFER struct buffer path = {};
    for (size_t i = 0; i < CHART_PERCENTILE_COUNT; i++) {
        double x = plot_project_x(plot, (double)i + 0.5), y = plot_project_y(plot, get_median_us(curve, i));
        buffer_printf(&path, "%c%.1f %.1f", i ? 'L' : 'M', x, y);
        buffer_printf(out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3.5\" fill=\"%s\"/>", x, y, colour);
    }
    buffer_printf(out,
                  "\n<path d=\"%sM%.1f %dh28\" fill=\"none\" stroke=\"%s\" stroke-width=\"2.5\" "
                  "stroke-dasharray=\"%s\"/>\n",
                  buffer_get_text(&path), legend_x, LEGEND_Y - 4, colour, curve_styles[index].dash_array);
    buffer_printf(out, "<text x=\"%.1f\" y=\"%d\">%s</text>\n", legend_x + 36, LEGEND_Y, curve->name);
}

void write_latency_chart(const char *title, const struct latency_curve *curves, size_t count)
{
    assert_in_range(count, 1, countof(curve_styles));
    double min_us = get_median_us(curves, 0), max_us = min_us;
    for (size_t i = 0; i < count; i++) {
        min_us = MIN(min_us, get_median_us(&curves[i], 0));
        max_us = MAX(max_us, get_median_us(&curves[i], CHART_PERCENTILE_COUNT - 1));
    }
    AUTO_BUFFER struct buffer out = {};
    struct plot plot = { 64, 68, CHART_WIDTH - 80, CHART_HEIGHT - 112, .x_max = CHART_PERCENTILE_COUNT };
    buffer_printf(
        &out,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%1$d\" height=\"%2$d\" viewBox=\"0 0 %1$d %2$d\" "
        "role=\"img\" font-family=\"sans-serif\" font-size=\"13\" fill=\"#767d86\">\n<title>%3$s</title>\n"
        "<style>.grid { stroke: #767d86; stroke-opacity: 0.35; }</style>\n"
        "<text x=\"64\" y=\"22\" font-size=\"15\" font-weight=\"bold\">%3$s</text>\n"
        "<text x=\"64\" y=\"%4$d\">Percentile. The latency axis is logarithmic; lower is better.</text>\n",
        CHART_WIDTH, CHART_HEIGHT, title, CHART_HEIGHT - 6);
    plot_draw_logarithmic_axis(&out, &plot, min_us, max_us, format_microseconds);
    for (size_t i = 0; i < CHART_PERCENTILE_COUNT; i++)
        plot_draw_x_label(&out, &plot, (double)i + 0.5, format_text("p%g", percentiles[i]));
    for (size_t i = 0; i < count; i++)
        draw_curve(&out, &plot, &curves[i], i);
    char directory[PATH_MAX];
    assert_non_null(realpath("docs", directory));
    write_file(format_text("%s/latency.svg", directory), "%s</svg>\n", buffer_get_text(&out));
}
