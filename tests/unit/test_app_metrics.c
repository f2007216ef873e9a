/* Tests of merging app-defined metrics from workers' reports. */

#include "supervisor/metrics/app_metrics.h"
#include "supervisor/metrics/series.h"
#include "tests/harness/harness.h"

static struct app web, api;
static struct worker workers[3]; /* two of web, and one of api */

static int set_up(void **)
{
    web = (struct app){ .name = "web", .next = &api, .model.workers = &workers[0].model };
    api = (struct app){ .name = "a\"pi", .model.workers = &workers[2].model };
    workers[0] = (struct worker){ .app = &web, .id = 1, .model.next = &workers[1].model };
    workers[1] = (struct worker){ .app = &web, .id = 2 };
    workers[2] = (struct worker){ .app = &api, .id = 3 };
    return 0;
}

static int tear_down(void **)
{
    for (size_t i = 0; i < countof(workers); i++)
        app_metrics_remove_worker(&workers[i]);
    app_metrics_free(&web);
    app_metrics_free(&api);
    return series_get_first_family() ? -1 : 0;
}

/* Single quotes stand for double ones. */
static void send_report(int worker_index, const char *text)
{
    AUTO_FREE char *json = strdup(text);
    for (char *cursor = json; (cursor = strchr(cursor, '\''));)
        *cursor = '"';
    app_metrics_receive_report(&workers[worker_index], json, strlen(json));
}

static const char *format_family(const char *name, const char *type, const char *aggregator,
                                 const char *values)
{
    return format_text("[{'help':'Help.','name':'%s','type':'%s','values':[%s],'aggregator':'%s'}]", name,
                       type, values, aggregator);
}

static void send_value(int worker_index, const char *type, const char *aggregator, const char *value)
{
    send_report(worker_index,
                format_family("m", type, aggregator, format_text("{'value':%s,'labels':{}}", value)));
}

static const char *scrape_metrics(void)
{
    AUTO_BUFFER struct buffer text = {};
    app_metrics_print(&web, &text);
    return format_text("%s", buffer_get_text(&text));
}

static void assert_scrape_has_line(const char *line)
{
    assert_contains(scrape_metrics(), format_text("\n%s\n", line));
}

static void counter_sums_workers_and_persists_after_exit(void **)
{
    send_value(0, "counter", "sum", "5");
    send_value(1, "counter", "sum", "7");
    send_value(0, "counter", "sum", "6");
    assert_string_equal(scrape_metrics(), "# HELP m Help.\n# TYPE m counter\nm{app=\"web\"} 13\n");
    app_metrics_remove_worker(&workers[0]);
    app_metrics_remove_worker(&workers[1]);
    assert_scrape_has_line("m{app=\"web\"} 13");
    send_value(0, "counter", "sum", "1");
    assert_scrape_has_line("m{app=\"web\"} 14");
}

static void counter_never_decreases_on_reset_or_invalid_value(void **)
{
    send_value(0, "counter", "sum", "10");
    send_value(0, "counter", "sum", "2");
    assert_scrape_has_line("m{app=\"web\"} 12");
    send_report(0, "[]");
    assert_scrape_has_line("m{app=\"web\"} 12");
    send_value(1, "counter", "sum", "-4");
    send_value(1, "counter", "sum", "null");
    send_value(1, "counter", "sum", "1e999");
    assert_scrape_has_line("m{app=\"web\"} 12");
    assert_int_equal(app_metrics_get_dropped_count(&web), 3);
}

static void gauge_uses_aggregator_and_is_removed_on_worker_exit(void **)
{
    static const char *const cases[][2] = {
        { "sum", "5.5" }, { "min", "1.5" }, { "max", "4" }, { "average", "2.75" }, { "first", "4" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("aggregator %s", cases[i][0]);
        send_value(0, "gauge", cases[i][0], "4");
        send_value(1, "gauge", cases[i][0], "1.5");
        assert_scrape_has_line(format_text("m{app=\"web\"} %s", cases[i][1]));
        send_value(0, "gauge", cases[i][0], "null");
        assert_scrape_has_line("m{app=\"web\"} 1.5");
        app_metrics_remove_worker(&workers[1]);
        assert_scrape_has_line("m{app=\"web\"} NaN");
        app_metrics_remove_worker(&workers[0]);
        assert_string_equal(scrape_metrics(), "");
        assert_null(series_get_first_family());
    }
    send_value(0, "gauge", "omit", "4");
    assert_string_equal(scrape_metrics(), "");
}

static const char *format_distribution(const char *type, const char *first, double sum, int count)
{
    return format_family(
        "t", type, "sum",
        format_text("%s,{'value':%g,'metricName':'t_sum'},{'value':%d,'metricName':'t_count'}", first, sum,
                    count));
}

static const char *format_histogram(double sum, int count)
{
    return format_distribution("histogram",
                               format_text("{'labels':{'le':0.5},'value':1,'metricName':'t_bucket'},"
                                           "{'labels':{'le':'+Inf'},'value':%d,'metricName':'t_bucket'}",
                                           count),
                               sum, count);
}

static void merge_sums_histograms_and_takes_maximum_of_quantiles(void **)
{
    send_report(0, format_histogram(3, 2));
    send_report(1, format_histogram(4, 3));
    send_report(1, format_histogram(1, 4)); /* after a negative observation */
    assert_string_equal(scrape_metrics(),
                        "# HELP t Help.\n# TYPE t histogram\n"
                        "t_bucket{app=\"web\",le=\"0.5\"} 2\nt_bucket{app=\"web\",le=\"+Inf\"} 6\n"
                        "t_sum{app=\"web\"} 4\nt_count{app=\"web\"} 6\n");
    send_report(0, format_histogram(0.25, 1)); /* after a reset */
    assert_scrape_has_line("t_sum{app=\"web\"} 4.25");

    app_metrics_remove_worker(&workers[0]);
    app_metrics_remove_worker(&workers[1]);
    send_report(0, format_distribution("summary", "{'labels':{'quantile':0.9},'value':2}", 1, 1));
    send_report(1, format_distribution("summary", "{'labels':{'quantile':0.9},'value':3}", 1, 1));
    assert_scrape_has_line("t{app=\"web\",quantile=\"0.9\"} 3");
    assert_scrape_has_line("t_count{app=\"web\"} 2");
    assert_not_contains(scrape_metrics(), "bucket");
}

/* `buckets` is a list of BOUND:COUNT pairs. */
static void send_buckets(int worker_index, const char *buckets)
{
    const char *values = "";
    char bound[16], count[16];
    for (int length; sscanf(buckets, " %15[^:]:%15s%n", bound, count, &length) == 2; buckets += length)
        values = format_text("%s%s{'labels':{'a':',le=','le':'%s','z':1},'value':%s,'metricName':'t_bucket'}",
                             values, *values ? "," : "", bound, count);
    send_report(worker_index, format_family("t", "histogram", "sum", values));
}

static const char *scrape_buckets(void)
{
    const char *buckets = "";
    char bound[16], count[16];
    for (const char *line = scrape_metrics(); (line = strstr(line, "\",le=\"")); line++)
        if (sscanf(line, "\",le=\"%15[^\"]\",z=\"1\"} %15s", bound, count) == 2)
            buckets = format_text("%s%s%s:%s", buckets, *buckets ? " " : "", bound, count);
    return buckets;
}

static void buckets_stay_sorted_and_cumulative_when_bounds_change(void **)
{
    send_buckets(0, "0.1:10 1:12 +Inf:13");
    send_buckets(1, "0.05:0 0.1:1 0.5:2 2:3 +Inf:3");
    assert_string_equal(scrape_buckets(), "0.05:0 0.1:11 0.5:12 1:14 2:15 +Inf:16");
    send_buckets(0, "0.1:20 1:23 +Inf:24");
    assert_string_equal(scrape_buckets(), "0.05:0 0.1:21 0.5:22 1:25 2:26 +Inf:27");
    app_metrics_remove_worker(&workers[0]);
    assert_string_equal(scrape_buckets(), "0.05:0 0.1:21 0.5:22 2:26 +Inf:27");

    /* A rollback. */
    app_metrics_remove_worker(&workers[1]);
    assert_string_equal(scrape_buckets(), "0.05:0 0.1:21 0.5:22 2:26 +Inf:27");
    send_buckets(0, "0.1:1 1:1 +Inf:1");
    assert_string_equal(scrape_buckets(), "0.1:22 1:26 +Inf:28");
}

static void labels_are_sorted_escaped_and_renamed_on_conflict(void **)
{
    send_report(0, format_family("m", "counter", "sum",
                                 "{'value':1,'labels':{'z':200,'app':'x','a':'\\'}\\n\\\\\\u00e9'}}"));
    send_report(
        1, format_family("m", "counter", "sum",
                         " { 'labels' : { 'a' : '\\'}\\n\\\\\xc3\xa9', 'e': '', 'app':'x', 'z' : '200' } , "
                         "'value' : 2 } "));
    assert_scrape_has_line("m{app=\"web\",a=\"\\\"}\\n\\\\\xc3\xa9\",exported_app=\"x\",z=\"200\"} 3");
}

static void family_is_declared_once_when_apps_share_its_name(void **)
{
    send_value(0, "counter", "sum", "1");
    send_value(2, "counter", "sum", "2");
    assert_string_equal(scrape_metrics(),
                        "# HELP m Help.\n# TYPE m counter\nm{app=\"web\"} 1\nm{app=\"a\\\"pi\"} 2\n");
    send_value(2, "gauge", "sum", "9");
    assert_int_equal(app_metrics_get_dropped_count(&api), 1);
    assert_scrape_has_line("# TYPE m counter");
}

static void invalid_series_is_dropped_and_counted(void **)
{
    const char *const reports[] = {
        format_family("bad name", "gauge", "sum", "{'value':1}"),
        format_family("drover_requests_total", "counter", "sum", "{'value':1}"),
        format_family("t_count", "gauge", "sum", "{'value':1}"),
        format_family("m", "gauge", "sum", "{'value':1,'metricName':'other'}"),
        format_family("m", "gauge", "sum", "{'value':1,'labels':{'a-b':1}}"),
        format_family("m", "gauge", "sum", "{'value':1,'labels':{'__name__':'x'}}"),
        format_family("m", "gauge", "sum", "{'value':1,'labels':{'a':1,'a':2}}"),
        format_family("m", "gauge", "sum", "{'value':1,'labels':{'a':'\xff'}}"),
        format_family("m", "gauge", "sum", "{'value':1,'labels':{'a':{}}}"),
        format_family("m", "gauge", "sum", format_text("{'value':1,'labels':{'a':'%5000s'}}", "")),
        format_family("t", "histogram", "sum", "{'value':1,'metricName':'t_bucket','labels':{'le':'soon'}}"),
        format_family("t", "histogram", "sum",
                      "{'value':0,'metricName':'t_count'},{'value':9,'metricName':'t_count'}"),
        "{}",
        "",
    };
    send_report(0, format_histogram(1, 1));
    const char *before = scrape_metrics();
    for (size_t i = 0; i < countof(reports); i++) {
        TEST_CASE("report %zu: %.100s", i, reports[i]);
        send_report(1, reports[i]);
        assert_string_equal(scrape_metrics(), before);
        assert_int_equal(app_metrics_get_dropped_count(&web), i + 1);
    }
}

static void truncated_report_leaves_metrics_unchanged(void **)
{
    send_report(0, format_histogram(1, 1));
    const char *before = scrape_metrics(), *next = format_histogram(5, 5);
    for (int length = 0; next[length]; length++) {
        TEST_CASE("length %d", length);
        send_report(0, format_text("%.*s", length, next));
        assert_string_equal(scrape_metrics(), before);
    }
    send_report(0, next);
    assert_scrape_has_line("t_count{app=\"web\"} 5");
}

static void totals_and_samples_survive_serialization(void **state)
{
    send_report(0, format_histogram(1.5, 4));
    app_metrics_remove_worker(&workers[0]);
    send_report(0, format_histogram(1, 2));
    send_value(1, "gauge", "max", "null");
    const char *before = scrape_metrics();
    AUTO_JSON json_t *serialized = app_metrics_serialize(&web);
    AUTO_FREE char *text = json_dumps(serialized, 0);
    AUTO_JSON json_t *parsed = json_loads(text, JSON_ALLOW_NUL, nullptr);
    assert_int_equal(tear_down(state), 0);
    app_metrics_deserialize(&web, parsed);
    assert_string_equal(scrape_metrics(), before);
    send_report(0, format_histogram(1, 3));
    assert_scrape_has_line("t_count{app=\"web\"} 7");
}

static void send_series_range(int first, int count)
{
    AUTO_BUFFER struct buffer json = {};
    buffer_puts(&json, "[{\"name\":\"m\",\"type\":\"counter\",\"values\":[");
    for (int i = first; i < first + count; i++)
        buffer_printf(&json, "%s{\"value\":1,\"labels\":{\"id\":%d}}", i > first ? "," : "", i);
    buffer_puts(&json, "]}]");
    app_metrics_receive_report(&workers[0], json.data, json.length);
}

static void long_report_is_parsed_incrementally_and_applied_atomically(void **)
{
    send_series_range(0, 20000);
    ev_run(EV_DEFAULT, EVRUN_NOWAIT);
    assert_string_equal(scrape_metrics(), "");
    ev_run(EV_DEFAULT, 0);
    assert_true(parse_metric(scrape_metrics(), "m") == 20000);

    send_series_range(0, 20001);
    send_series_range(0, 20002);
    app_metrics_remove_worker(&workers[0]);
    assert_true(parse_metric(scrape_metrics(), "m") == 20002);
}

static void series_limit_evicts_series_of_exited_workers_first(void **)
{
    send_series_range(0, SERIES_LIMIT + 10);
    ev_run(EV_DEFAULT, 0);
    assert_int_equal(app_metrics_get_dropped_count(&web), 10);
    app_metrics_remove_worker(&workers[0]);
    send_series_range(SERIES_LIMIT, 3);
    assert_int_equal(app_metrics_get_dropped_count(&web), 10);
    assert_int_equal(count_occurrences(scrape_metrics(), "m{"), 3);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(counter_sums_workers_and_persists_after_exit),
        TEST(counter_never_decreases_on_reset_or_invalid_value),
        TEST(gauge_uses_aggregator_and_is_removed_on_worker_exit),
        TEST(merge_sums_histograms_and_takes_maximum_of_quantiles),
        TEST(buckets_stay_sorted_and_cumulative_when_bounds_change),
        TEST(labels_are_sorted_escaped_and_renamed_on_conflict),
        TEST(family_is_declared_once_when_apps_share_its_name),
        TEST(invalid_series_is_dropped_and_counted),
        TEST(truncated_report_leaves_metrics_unchanged),
        TEST(totals_and_samples_survive_serialization),
        TEST(long_report_is_parsed_incrementally_and_applied_atomically),
        TEST(series_limit_evicts_series_of_exited_workers_first),
    };
    return RUN_TESTS(tests, argc, argv);
}
