/* Reloads real processes under load to each kind of bad release, and to good ones. Prints the figures. */
#include "tests/harness/release.h"

constexpr int MAX_FAILURES_OF_BROKEN_RELEASE = 15;
constexpr msec_t RESTORE_TIMEOUT_MS = 70000;

struct variant {
    const char *runtime;
    bool is_pooled;
    int rate;
};

static const struct variant variants[] = {
    { "node", true, 200 }, { "node", false, 200 }, { "plain", true, 200 }, { "plain", false, 200 },
    { "node", true, 10 },  { "node", false, 10 },  { "plain", true, 10 },  { "plain", false, 10 },
};

static const char *describe_variant(const struct variant *variant)
{
    return format_text("%-5s %-6s %3d/s", variant->runtime, variant->is_pooled ? "pooled" : "new",
                       variant->rate);
}

static int count_restorations(void)
{
    return count_occurrences(run_drover_ok("events web"), "restored the previous release");
}

static void check_bad_release(const struct variant *variant, const char *fault)
{
    TEST_CASE("%s", describe_variant(variant));
    int port = start_release_app(variant->runtime, "none", "-i 2 --drain-timeout 3s");
    struct traffic *traffic = start_release_traffic(port, variant->rate, variant->is_pooled);
    traffic_wait(traffic, 2 * variant->rate);
    int initial_count = count_restorations();
    msec_t started_at = get_time_ms();
    bool has_passed_canary = reload_with_fault(fault, "").status == 0;
    if (has_passed_canary)
        WAIT_UNTIL_WITHIN(RESTORE_TIMEOUT_MS, count_restorations() > initial_count);
    msec_t duration = get_time_ms() - started_at;
    wait_for_workers("web", nullptr, 2);
    struct load_summary summary = traffic_finish(traffic);
    print_message("%s %-17s rolled back in the %-6s after %4.1f s, %4lld of %4lld requests failed\n",
                  describe_variant(variant), fault, has_passed_canary ? "window" : "canary",
                  (double)duration / 1000, (long long)summary.lost_count, (long long)summary.sent_count);
    assert_contains(http_get(port, "/").body, "none");
    if (strcmp(fault, "errors") == 0)
        assert_in_range(summary.lost_count, 1, MAX_FAILURES_OF_BROKEN_RELEASE);
    run_drover_ok("delete web");
}

#define BAD_RELEASE_TEST(name, fault)                  \
    static void name(void **)                          \
    {                                                  \
        for (size_t i = 0; i < countof(variants); i++) \
            check_bad_release(&variants[i], fault);    \
    }

BAD_RELEASE_TEST(release_is_rolled_back_when_it_cannot_boot, "no-boot")
BAD_RELEASE_TEST(release_is_rolled_back_when_its_boot_fails_late, "late-boot-failure")
BAD_RELEASE_TEST(release_is_rolled_back_when_all_responses_are_500, "errors")
BAD_RELEASE_TEST(release_is_rolled_back_when_a_fifth_of_responses_are_500, "some-errors")
BAD_RELEASE_TEST(release_is_rolled_back_when_it_never_responds, "no-response")
BAD_RELEASE_TEST(release_is_rolled_back_when_it_resets_connections, "resets")
BAD_RELEASE_TEST(release_is_rolled_back_when_it_crashes_after_5_seconds, "late-crash")
BAD_RELEASE_TEST(release_is_rolled_back_when_it_is_20_times_slower, "slow")

/* Returns how many of `count` releases were rejected, by the canary or before the next reload. */
static int count_rejections(const struct variant *variant, const char *fault, int count)
{
    TEST_CASE("%s", describe_variant(variant));
    int port = start_release_app(variant->runtime, fault, "-i 2");
    WAIT_UNTIL(http_get(port, "/").status == 200);
    struct traffic *traffic = start_release_traffic(port, variant->rate, variant->is_pooled);
    int initial_count = count_occurrences(get_rollback_events(), "\n");
    msec_t started_at = get_time_ms();
    for (int i = 0; i < count; i++)
        reload_with_fault(fault, "");
    msec_t duration = get_time_ms() - started_at;
    traffic_finish(traffic);
    int rejected_count = count_occurrences(get_rollback_events(), "\n") - initial_count;
    print_message("%s %-12s %d of %d good releases rejected, %.1f s for each reload\n",
                  describe_variant(variant), fault, rejected_count, count, (double)duration / 1000 / count);
    run_drover_ok("delete web");
    return rejected_count;
}

static void good_release_is_accepted_with_usual_errors(void **)
{
    for (size_t i = 0; i < countof(variants); i++)
        assert_int_equal(count_rejections(&variants[i], "usual-errors", 12), 0);
}

static void good_release_is_accepted_with_slow_boot(void **)
{
    for (size_t i = 0; i < countof(variants) && variants[i].rate == variants[0].rate; i++)
        assert_int_equal(count_rejections(&variants[i], "slow-boot", 1), 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(release_is_rolled_back_when_it_cannot_boot),
        SYSTEM_TEST(release_is_rolled_back_when_its_boot_fails_late),
        SYSTEM_TEST(release_is_rolled_back_when_all_responses_are_500),
        SYSTEM_TEST(release_is_rolled_back_when_a_fifth_of_responses_are_500),
        SYSTEM_TEST(release_is_rolled_back_when_it_never_responds),
        SYSTEM_TEST(release_is_rolled_back_when_it_resets_connections),
        SYSTEM_TEST(release_is_rolled_back_when_it_crashes_after_5_seconds),
        SYSTEM_TEST(release_is_rolled_back_when_it_is_20_times_slower),
        SYSTEM_TEST(good_release_is_accepted_with_usual_errors),
        SYSTEM_TEST(good_release_is_accepted_with_slow_boot),
    };
    return RUN_TESTS(tests, argc, argv);
}
