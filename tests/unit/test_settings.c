/* Tests the settings table: key lookup, defaults and value parsing. */
#include "supervisor/base/resource_limits.h"
#include "supervisor/config/settings.h"
#include "tests/harness/harness.h"

static void free_config(void *config)
{
    settings_deinit(SCOPE_APP, config);
    free(config);
}

static struct app_config *create_default_config(void)
{
    struct app_config *config = malloc(sizeof *config);
    assert_int_equal(settings_init(SCOPE_APP, config, &(struct error){}), 0);
    add_test_cleanup(free_config, config);
    return config;
}

static const struct app_config *create_config_with(const char *key, const char *text)
{
    struct app_config *config = create_default_config();
    struct error err;
    if (setting_apply(setting_find(key), config, text, &err) < 0)
        FAIL("%s", err.text);
    return config;
}

static void setting_keys_aliases_and_short_flags_are_unique(void **)
{
    for (const struct setting *setting = setting_table; setting < setting_table + setting_count; setting++) {
        char *words =
            (char *)format_text("%s %s", setting->key, setting->aliases ? setting->aliases : setting->key);
        for (const char *word; (word = strsep(&words, " "));)
            if (setting_find(word) != setting)
                FAIL("%s does not resolve to %s", word, setting->key);
        if (setting->short_flag && setting_find_by_letter(setting->short_flag) != setting)
            FAIL("-%c does not resolve to %s", setting->short_flag, setting->key);
    }
}

static void setting_lookup_accepts_variants_and_suggests_for_typos(void **)
{
    assert_string_equal(setting_find("Drain-Timeout")->key, "drain_timeout");
    assert_string_equal(setting_find("maxMemoryRestart")->key, "max_memory");
    assert_string_equal(setting_find("ENV.Path")->key, "env");
    assert_null(setting_find("drain"));
    assert_null(setting_find(""));
    assert_string_equal(setting_suggest_key("wokers"), "workers");
    assert_string_equal(setting_suggest_key("lsiten"), "listen");
    assert_string_equal(setting_suggest_key("drain"), "drain_timeout");
    assert_null(setting_suggest_key("cxx"));
    assert_null(setting_suggest_key("something_else_entirely"));
}

static void settings_init_sets_defaults_for_every_type(void **)
{
    const struct app_config *config = create_default_config();
    assert_true(config->workers.min == 1 && config->workers.max == 1);
    assert_true(config->adopt && config->autorestart && config->merge_logs && !config->treekill);
    assert_true(config->hang_timeout == SETTING_AUTO && config->batch == SETTING_AUTO);
    assert_true(config->umask == SETTING_AUTO && config->stop_signal == SETTING_AUTO);
    assert_int_equal(config->dispatch, DISPATCH_REUSEPORT);
    assert_int_equal(config->overlap, TOGGLE_AUTO);
    assert_int_equal(config->drain_timeout, 30000);
    assert_int_equal(config->log_max_size, 10 << 20);
    assert_string_equal(config->instance_var, "NODE_APP_INSTANCE");
}

static void setting_apply_parses_common_value_formats(void **)
{
    assert_int_equal(create_config_with("probation", "1.5s")->probation, 1500);
    assert_int_equal(create_config_with("max_uptime", "2h 30 min")->max_uptime, 9000000);
    assert_int_equal(create_config_with("hang_timeout", "off")->hang_timeout, 0);
    assert_int_equal(create_config_with("max_memory", "1.5g")->max_memory, 1536 << 20);
    assert_int_equal(create_config_with("max_memory", "500 MB")->max_memory, 500 << 20);
    assert_int_equal(create_config_with("stop_signal", "usr2")->stop_signal, SIGUSR2);
    assert_int_equal(create_config_with("stop_signal", "3")->stop_signal, SIGQUIT);
    assert_int_equal(create_config_with("umask", "027")->umask, 027);
    assert_int_equal(create_config_with("dispatch", "Round_Robin")->dispatch, DISPATCH_ROUND_ROBIN);
    assert_int_equal(create_config_with("overlap", "no")->overlap, TOGGLE_OFF);
    assert_true(create_config_with("cpu_affinity", "auto")->pin_workers);
    const struct int_list *cpus = &create_config_with("cpu_affinity", "0, 2-3")->cpu_affinity;
    assert_int_equal(cpus->count, 3);
    assert_memory_equal(cpus->items, ((int[]){ 0, 2, 3 }), 3 * sizeof(int));
}

static void worker_count_resolves_relative_to_cpu_count(void **)
{
    struct resource_limits limits;
    resource_limits_read("", &limits);
    assert_int_equal(create_config_with("workers", "auto")->workers.min, limits.cpu_count);
    assert_int_equal(create_config_with("workers", "-1")->workers.max, MAX(limits.cpu_count - 1, 1));
    assert_int_equal(create_config_with("workers", "-4000")->workers.min, 1);
    assert_int_equal(create_config_with("workers", "4000..auto")->workers.max, 4000);
    const struct worker_range *range = &create_config_with("workers", "2 .. 8")->workers;
    assert_true(range->min == 2 && range->max == 8);
}

static void setting_apply_reports_key_and_cause_for_invalid_value(void **)
{
    static const char *const cases[][3] = {
        { "drain_timeout", "30", "needs a unit" },
        { "drain_timeout", "-1s", "not a duration" },
        { "drain_timeout", "1,5s", "not a duration" },
        { "drain_timeout", "99999999999999999d", "not a duration" },
        { "health_interval", "0", "at least 10ms" },
        { "max_memory", "512", "only 512 bytes" },
        { "max_memory", "1X", "not a size" },
        { "workers", "8..2", "ends below" },
        { "workers", "0..2", "start at 1" },
        { "workers", "4097", "up to 4096" },
        { "workers", "2 3", "MIN..MAX" },
        { "workers", "1.5", "MIN..MAX" },
        { "sticky", "maybe", "neither true nor false" },
        { "dispatch", "rr", "reuseport, round-robin or shared" },
        { "umask", "8", "octal" },
        { "nice", "20", "from -20 to 19" },
        { "stop_signal", "0", "not a signal" },
        { "cpu_affinity", "3-1", "list of CPUs" },
        { "name", "a/b", "no slash" },
        { "name", "a\x1b[m", "control character" },
        { "name", "all", "reserved" },
        { "health_url", "https://a/", "neither a /path" },
        { "health_url", "/a\r\nHost: b", "control character" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        struct error err = {};
        if (setting_apply(setting_find(cases[i][0]), create_default_config(), cases[i][1], &err) == 0)
            FAIL("%s = %s was accepted", cases[i][0], cases[i][1]);
        assert_contains(err.text, cases[i][0]);
        assert_contains(err.text, cases[i][2]);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(setting_keys_aliases_and_short_flags_are_unique),
        SYSTEM_TEST(setting_lookup_accepts_variants_and_suggests_for_typos),
        SYSTEM_TEST(settings_init_sets_defaults_for_every_type),
        SYSTEM_TEST(setting_apply_parses_common_value_formats),
        SYSTEM_TEST(worker_count_resolves_relative_to_cpu_count),
        SYSTEM_TEST(setting_apply_reports_key_and_cause_for_invalid_value),
    };
    return RUN_TESTS(tests, argc, argv);
}
