/* Tests cron pattern parsing and matching, and the cron timer under clock changes. */
#include "supervisor/triggers/cron_timer.h"
#include "tests/harness/harness.h"

/* POSIX TZ rules rather than zone names, so that no time zone database is needed. */
#define NEW_YORK "EST5EDT,M3.2.0,M11.1.0"
#define LORD_HOWE "<+1030>-10:30<+11>-11,M10.1.0,M4.1.0"
#define HAVANA "CST5CDT,M3.2.0/0,M11.1.0/1"

static time_t parse_utc(const char *text)
{
    struct tm time = {};
    assert_non_null(strptime(text, "%F %T", &time));
    return timegm(&time);
}

static struct cron parse_or_fail(const char *pattern)
{
    struct cron cron;
    struct error err;
    if (cron_parse(pattern, &cron, &err) < 0)
        FAIL("%s: %s", pattern, err.text);
    return cron;
}

static void cron_finds_next_match_across_zones_and_dst(void **)
{
    static const char *const cases[][4] = {
        /* pattern, zone, after, next: both in UTC */
        { "0 2 * * *", "UTC0", "2027-01-01 01:59:59", "2027-01-01 02:00:00" },
        { "0 2 * * *", "UTC0", "2027-01-01 02:00:00", "2027-01-02 02:00:00" },
        { " */15\t* * * * * ", "UTC0", "2027-01-01 00:00:46", "2027-01-01 00:01:00" },
        { "5/20 9-17 * * mon-FRI", "UTC0", "2027-01-01 17:45:00", "2027-01-04 09:05:00" },
        { "0 0 * * 7", "UTC0", "2027-01-01 00:00:00", "2027-01-03 00:00:00" },
        { "0 0 * * sat-sun", "UTC0", "2027-01-02 00:00:00", "2027-01-03 00:00:00" },
        { "0 0 13 * fri", "UTC0", "2027-01-08 00:00:00", "2027-01-13 00:00:00" },
        { "0 0 */2 * fri", "UTC0", "2027-01-01 00:00:00", "2027-01-15 00:00:00" },
        { "0 0 L * ?", "UTC0", "2028-02-01 00:00:00", "2028-02-29 00:00:00" },
        { "0 0 29 February *", "UTC0", "2096-03-01 00:00:00", "2104-02-29 00:00:00" },
        { "@yearly", NEW_YORK, "2027-07-01 00:00:00", "2028-01-01 05:00:00" },
        { "0 * 1 jul *", NEW_YORK, "2027-01-01 00:00:00", "2027-07-01 04:00:00" },
        /* A time that daylight saving skips matches once, at the end of the gap. */
        { "15,30 2 * * *", NEW_YORK, "2027-03-14 05:00:00", "2027-03-14 07:00:00" },
        { "15,30 2 * * *", NEW_YORK, "2027-03-14 07:00:00", "2027-03-15 06:15:00" },
        { "15 2 * * *", LORD_HOWE, "2027-10-02 12:00:00", "2027-10-02 15:30:00" },
        { "@daily", HAVANA, "2027-03-13 12:00:00", "2027-03-14 05:00:00" },
        /* A repeated time matches once, even if `after` is in the repeated hour. */
        { "30 1 * * *", NEW_YORK, "2027-11-07 04:00:00", "2027-11-07 05:30:00" },
        { "30 1 * * *", NEW_YORK, "2027-11-07 05:30:00", "2027-11-08 06:30:00" },
        { "30 1 * * *", NEW_YORK, "2027-11-07 06:10:00", "2027-11-08 06:30:00" },
        /* An hourly pattern keeps its interval across both transitions. */
        { "30 * * * *", NEW_YORK, "2027-11-07 05:30:00", "2027-11-07 06:30:00" },
        { "30 * * * *", NEW_YORK, "2027-03-14 06:30:00", "2027-03-14 07:30:00" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        struct cron cron = parse_or_fail(cases[i][0]);
        time_t next = cron_get_next_match(&cron, cases[i][1], parse_utc(cases[i][2]));
        if (next != parse_utc(cases[i][3]))
            FAIL("%s after %s is %ld s from %s", cases[i][0], cases[i][2], next - parse_utc(cases[i][3]),
                 cases[i][3]);
    }
}

static void cron_match_count_is_exact_over_year_with_dst(void **)
{
    static const char *const zones[] = { NEW_YORK, HAVANA };
    time_t from = parse_utc("2027-01-01 12:10:00"), until = parse_utc("2028-01-01 12:10:00");
    for (size_t i = 0; i < countof(zones); i++) {
        for (int hour = 0; hour < 4; hour++) {
            struct cron daily = parse_or_fail(format_text("30 %d * * *", hour));
            int match_count = cron_count_matches(&daily, zones[i], from, until, 10000);
            if (match_count != 365)
                FAIL("%d:30 in %s matches %d times, expected 365", hour, zones[i], match_count);
        }
        struct cron hourly = parse_or_fail("@hourly");
        int hourly_count = cron_count_matches(&hourly, zones[i], from, until, 10000);
        if (hourly_count != 365 * 24)
            FAIL("@hourly in %s matches %d times, expected %d", zones[i], hourly_count, 365 * 24);
        assert_int_equal(cron_count_matches(&hourly, zones[i], from, until, 7), 7);
    }
}

static void cron_restores_process_time_zone_after_call(void **)
{
    struct cron cron = parse_or_fail("@daily");
    setenv("TZ", "JST-9", 1);
    cron_get_next_match(&cron, NEW_YORK, 0);
    assert_string_equal(getenv("TZ"), "JST-9");
    assert_int_equal(cron_get_next_match(&cron, nullptr, parse_utc("2027-01-01 00:00:00")),
                     parse_utc("2027-01-01 15:00:00"));
}

static void cron_parse_reports_cause_for_invalid_pattern(void **)
{
    const char *const cases[][2] = {
        { "", "not a cron pattern" },
        { "* * * *", "not a cron pattern" },
        { "* * * * * * *", "not a cron pattern" },
        { "60 * * * *", "valid minute" },
        { "* 5-2 * * *", "valid hour" },
        { "*/0 * * * *", "valid minute" },
        { "* * 0 * *", "valid day" },
        { "* * * ja *", "valid month" },
        { "* * * * 8", "valid weekday" },
        { "1, * * * *", "valid minute" },
        { "1- * * * *", "valid minute" },
        { "99999999999999999999 * * * *", "valid minute" },
        { "0 0 30 2 *", "never comes" },
        { format_text("%2000d", 1), "at most" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        struct cron cron;
        struct error err;
        int result = cron_parse(cases[i][0], &cron, &err);
        if (result != -EINVAL)
            FAIL("\"%s\" returned %d, expected -EINVAL", cases[i][0], result);
        assert_contains(err.text, cases[i][1]);
    }
}

static struct cron_timer make_timer(const char *pattern, const char *due)
{
    return (struct cron_timer){ .time_zone = "UTC0",
                                .cron = parse_or_fail(pattern),
                                .due_time = parse_utc(due),
                                .checked_at = parse_utc(due) - 1 };
}

static void cron_timer_counts_missed_matches_when_clock_jumps_forward(void **)
{
    struct cron_timer timer = make_timer("0 2 * * *", "2027-01-01 02:00:00");
    assert_int_equal(cron_timer_advance(&timer, parse_utc("2027-01-01 01:59:59")), 0);
    assert_int_equal(cron_timer_advance(&timer, parse_utc("2027-01-04 03:00:00")), 4);
    assert_int_equal(timer.due_time, parse_utc("2027-01-05 02:00:00"));
}

static void cron_timer_reschedules_without_repeat_when_clock_jumps_back(void **)
{
    struct cron_timer timer = make_timer("0 2 * * *", "2027-01-01 02:00:00");
    assert_int_equal(cron_timer_advance(&timer, parse_utc("2027-01-01 02:00:00")), 1);
    assert_int_equal(cron_timer_advance(&timer, parse_utc("2027-01-01 01:30:00")), 0);
    assert_int_equal(cron_timer_advance(&timer, parse_utc("2027-01-01 02:00:00")), 0);
    assert_int_equal(cron_timer_advance(&timer, parse_utc("2026-06-01 00:00:00")), 0);
    assert_int_equal(timer.due_time, parse_utc("2026-06-01 02:00:00"));

    timer = make_timer("* * * * *", "2027-01-01 02:00:00");
    assert_int_equal(cron_timer_advance(&timer, parse_utc("2027-01-01 01:30:00")), 0);
    assert_int_equal(timer.due_time, parse_utc("2027-01-01 01:31:00"));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(cron_finds_next_match_across_zones_and_dst),
        SYSTEM_TEST(cron_match_count_is_exact_over_year_with_dst),
        SYSTEM_TEST(cron_restores_process_time_zone_after_call),
        SYSTEM_TEST(cron_parse_reports_cause_for_invalid_pattern),
        SYSTEM_TEST(cron_timer_counts_missed_matches_when_clock_jumps_forward),
        SYSTEM_TEST(cron_timer_reschedules_without_repeat_when_clock_jumps_back),
    };
    return RUN_TESTS(tests, argc, argv);
}
