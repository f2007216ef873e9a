/* S16: the time of `logs --since` in a large log. */
#include "supervisor/base/log_index.h"
#include "tests/bench/bench.h"

constexpr int64_t BYTES_PER_ENTRY = 4096;
constexpr int RECENT_LINE_COUNT = 1000;
constexpr msec_t HOUR_MS = 3600000;
constexpr int RUNS_PER_ROUND = 21;

/* Creates the log of `app`: `old_size` sparse bytes, indexed up to an hour ago, and then the recent lines. */
static void create_log(const char *app, int64_t old_size)
{
    const char *name = format_text("%s-out.log", app);
    long long size =
        atoll(run_shell_ok("mkdir -p home/logs; cd home/logs; truncate -s %lld %s && seq -f %%099g %d >> %s "
                           "&& stat -c %%s %s",
                           (long long)old_size, name, RECENT_LINE_COUNT, name, name));
    FILE *index = fopen(get_temp_path(format_text("home/logs/" LOG_INDEX_NAME_FORMAT, name)), "we");
    if (!index)
        FAIL("cannot create the index of %s", name);
    struct log_head head = {};
    struct log_index_header header = { LOG_INDEX_MAGIC, sizeof head.bytes,
                                       hash_bytes(HASH_OFFSET_BASIS, head.bytes, sizeof head.bytes) };
    fwrite(&header, sizeof header, 1, index);
    int64_t now_ms = clock_get_usec(CLOCK_REALTIME) / 1000;
    for (int64_t offset = BYTES_PER_ENTRY; offset <= old_size; offset += BYTES_PER_ENTRY)
        fwrite(&(struct log_index_entry){ offset, now_ms - HOUR_MS - (old_size - offset) / BYTES_PER_ENTRY },
               sizeof(struct log_index_entry), 1, index);
    fwrite(&(struct log_index_entry){ size, now_ms }, sizeof(struct log_index_entry), 1, index);
    assert_int_equal(fclose(index), 0);
    assert_int_equal(count_occurrences(run_drover_ok("logs %s --since 5m", app), "\n"), RECENT_LINE_COUNT);
}

static double measure_search_ms(const char *app)
{
    return measure_median_runtime_ms(
        RUNS_PER_ROUND, format_text("DROVER_HOME=%s", get_temp_path("home")),
        (char *[]){ (char *)get_build_path("drover"), "logs", (char *)app, "--since", "5m", nullptr });
}

void S16_log_search(void **)
{
    create_log("small", INT64_C(5) << 20);
    create_log("large", INT64_C(5) << 30);
    struct series small_ms, large_ms;
    FOR_EACH_ROUND (round) {
        record_sample(&small_ms, round, measure_search_ms("small"));
        record_sample(&large_ms, round, measure_search_ms("large"));
    }
    report_row((struct row){ "S16", "`logs --since 5m` in 5 GB of logs, ms", "5 MB:", &small_ms, &large_ms,
                             RATIO_AT_MOST, 2 });
}
