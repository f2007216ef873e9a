#include "supervisor/lab/plot.h"

#include <math.h>

double plot_round_up(double value)
{
    double power = pow(10, floor(log10(MAX(value, 1))));
    return power * (value <= power ? 1 : value <= 2 * power ? 2 : value <= 5 * power ? 5 : 10);
}

double plot_project_x(const struct plot *plot, double x)
{
    return plot->left + plot->width * MIN(x / plot->x_max, 1);
}

double plot_project_y(const struct plot *plot, double y)
{
    y = MIN(MAX(y, plot->y_min), plot->y_max);
    double fraction =
        plot->is_logarithmic ? log(y / plot->y_min) / log(plot->y_max / plot->y_min) : y / plot->y_max;
    return plot->top + plot->height * (1 - fraction);
}

static void draw_grid_line(struct buffer *out, const struct plot *plot, double value, value_formatter *format)
{
    double y = plot_project_y(plot, value);
    buffer_printf(out, "<path class=\"grid\" d=\"M%.1f %.1fh%.1f\"/>", plot->left, y, plot->width);
    buffer_printf(out, "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"end\">%s</text>", plot->left - 6, y + 3.5,
                  value > 0 ? format(llround(value)).text : "0");
}

void plot_draw_linear_axis(struct buffer *out, struct plot *plot, double max, int line_count,
                           value_formatter *format)
{
    double step = plot_round_up(max / line_count);
    int step_count = MAX((int)ceil(max / step), 1);
    plot->y_max = step_count * step;
    for (int i = 0; i <= step_count; i++)
        draw_grid_line(out, plot, i * step, format);
}

void plot_draw_logarithmic_axis(struct buffer *out, struct plot *plot, double min, double max,
                                value_formatter *format)
{
    int low = (int)floor(log10(MAX(min, 1))), high = MAX((int)ceil(log10(MAX(max, 1))), low + 1);
    plot->is_logarithmic = true;
    plot->y_min = pow(10, low);
    plot->y_max = pow(10, high);
    for (int power = low; power <= high; power++)
        draw_grid_line(out, plot, pow(10, power), format);
}

void plot_draw_x_label(struct buffer *out, const struct plot *plot, double x, const char *label)
{
    buffer_printf(out, "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"middle\">%s</text>",
                  plot_project_x(plot, x), plot->top + plot->height + 15, label);
}
