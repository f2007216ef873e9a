/* Collects benchmark results, compares them with their targets, and formats them as Markdown rows. */
#include <math.h>

#include "tests/bench/bench.h"

static struct buffer table, headline_table;
static int met_count, missed_count;

void record_sample(struct series *series, int round, double value)
{
    if (round >= 0)
        series->values[round] = value;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

void sort_values(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_doubles);
}

double compute_median(double *values, size_t count)
{
    sort_values(values, count);
    return values[count / 2];
}

static const char *format_value(double value)
{
    return format_text("%.*f",
                       value >= 100 || value == floor(value) ? 0
                       : value >= 10                         ? 1
                       : value >= 0.1                        ? 2
                                                             : 3,
                       value);
}

/* Returns "median (min-max)". Sorts `series`. */
static const char *format_summary(struct series *series, const char *unit)
{
    const char *median = format_value(compute_median(series->values, ROUND_COUNT));
    double min = series->values[0], max = series->values[ROUND_COUNT - 1];
    return min == max ? format_text("%s%s", median, unit)
                      : format_text("%s%s (%s–%s)", median, unit, format_value(min), format_value(max));
}

void report_row(struct row row)
{
    struct series drover = *row.drover, peer = row.peer ? *row.peer : (struct series){ {} }, ratio;
    bool has_ratio = row.peer && row.target_type != WORST_AT_MOST;
    for (int round = 0; round < ROUND_COUNT; round++) {
        double a = drover.values[round], b = peer.values[round];
        ratio.values[round] = row.target_type == TIMES_FASTER ? b / a : a / b;
        has_ratio &= isfinite(ratio.values[round]);
    }
    const char *drover_text = format_summary(&drover, ""),
               *ratio_text = has_ratio ? format_summary(&ratio, "×") : "";
    const char *peer_text = row.peer ? format_text("%s %s", row.peer_name, format_summary(&peer, "")) : "";

    static const char *const target_prefixes[] = { [NO_TARGET] = "",       [RATIO_AT_LEAST] = "≥ ",
                                                   [RATIO_AT_MOST] = "≤ ", [TIMES_FASTER] = "≥ ",
                                                   [VALUE_AT_MOST] = "≤ ", [WORST_AT_MOST] = "always ≤ " };
    bool is_ratio_target = row.target_type != VALUE_AT_MOST && row.target_type != WORST_AT_MOST;
    double compared_value =
        is_ratio_target ? ratio.values[ROUND_COUNT / 2]
                        : drover.values[row.target_type == WORST_AT_MOST ? ROUND_COUNT - 1 : ROUND_COUNT / 2];
    bool is_met = row.target_type == RATIO_AT_LEAST || row.target_type == TIMES_FASTER
                      ? compared_value >= row.target
                      : compared_value <= row.target;
    const char *verdict = "";
    if (row.target_type != NO_TARGET) {
        *(is_met ? &met_count : &missed_count) += 1;
        verdict = format_text("%s%g%s: %s", target_prefixes[row.target_type], row.target,
                              is_ratio_target ? "×" : "", is_met ? "met" : "**missed**");
    }
    const char *line = format_text("| %s (%s) | %s | %s | %s | %s | %s |\n", get_row_name(row.id), row.id,
                                   row.measure, peer_text, drover_text, ratio_text, verdict);
    print_message("%s", line);
    buffer_puts(&table, line);
    if (row.is_headline)
        buffer_puts(&headline_table, line);
}

void print_table(void)
{
    static const char header[] =
        "| Benchmark | Measure | Peer | drover | Ratio | Target |\n|---|---|---|---|---|---|\n";
    printf("\nMain results:\n\n%s%s", header, buffer_get_text(&headline_table));
    printf("\nAll results:\n\n%s%s\n%d met, %d missed\n", header, buffer_get_text(&table), met_count,
           missed_count);
    buffer_free(&headline_table);
    buffer_free(&table);
}
