/* Draws the axes of an SVG chart, and maps values to its coordinates. */
#pragma once

#include "supervisor/lab/report_format.h"

struct plot {
    double left, top, width, height;
    double x_max;
    double y_min, y_max;
    bool is_logarithmic;
};

/* Returns the smallest number of the form 1, 2 or 5 times a power of ten that is at least `value` and at
 * least 1. */
double plot_round_up(double value);
/* Each extends the vertical range to round numbers, and draws the grid lines and labels. */
void plot_draw_linear_axis(struct buffer *out, struct plot *plot, double max, int line_count,
                           value_formatter *format);
void plot_draw_logarithmic_axis(struct buffer *out, struct plot *plot, double min, double max,
                                value_formatter *format);
/* `label` is not escaped. */
void plot_draw_x_label(struct buffer *out, const struct plot *plot, double x, const char *label);

double plot_project_x(const struct plot *plot, double x);
double plot_project_y(const struct plot *plot, double y);
