/* The limits of on_event, tested with real commands and a fake loop clock. */
#include <ev.h>
#include <fcntl.h>
#include <sys/syscall.h>

#include "supervisor/core/primary.h"
#include "supervisor/triggers/event_hook.h"
#include "tests/harness/harness.h"

static time_t loop_seconds = 1000;
static bool is_in_loop;
static int original_stderr_fd;

/* Overrides the C library's function, for libev too. */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (!is_in_loop || clock != CLOCK_MONOTONIC)
        return (int)syscall(SYS_clock_gettime, clock, now);
    *now = (struct timespec){ loop_seconds };
    return 0;
}

/* Runs one loop iteration and returns the primary's log so far, which is stderr when there is no logger. */
static const char *run_loop_once(void)
{
    AUTO_CLOSE int log_fd = open(get_temp_path("log"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    dup2(log_fd, STDERR_FILENO);
    is_in_loop = true;
    ev_run(ev_default_loop(0), EVRUN_NOWAIT);
    is_in_loop = false;
    dup2(original_stderr_fd, STDERR_FILENO);
    return read_file("log");
}

static void enqueue_events(const char *command, int count)
{
    primary.settings.config.on_event = (char *)format_text("cd %s; %s", get_temp_path(""), command);
    run_loop_once();
    for (int i = 1; i <= count; i++) {
        AUTO_JSON json_t *event = json_pack("{si}", "slot", i);
        event_hook_enqueue(event);
    }
}

static bool is_idle(void)
{
    run_loop_once();
    AUTO_JSON json_t *state = event_hook_serialize();
    return json_array_size(json_object_get(state, "running")) == 0;
}

/* Not WAIT_UNTIL, which would reap the commands before the loop could. */
static void wait_for_commands(void)
{
    for (msec_t start_ms = get_time_ms(); !is_idle(); sleep_ms(1))
        assert_true(get_time_ms() - start_ms < DEFAULT_TIMEOUT_MS);
}

static void event_hook_kills_command_and_children_after_30_seconds(void **)
{
    enqueue_events("trap '' TERM; sleep 600 & echo $! > child; wait", 1);
    WAIT_UNTIL(*read_file("child"));
    pid_t child = atoi(read_file("child"));
    loop_seconds += 29;
    assert_string_equal(run_loop_once(), "");
    assert_true(is_process_alive(child));
    loop_seconds += 2;
    assert_contains(run_loop_once(), "on_event took too long");
    wait_for_commands();
    WAIT_UNTIL(!is_process_alive(child));
}

static void event_hook_skips_and_counts_events_when_queue_is_full(void **)
{
    enqueue_events("touch received-$DROVER_SLOT", 100);
    wait_for_commands();
    assert_contains(run_loop_once(), "missed 32 events");
    for (int i = 1; i <= 100; i++) {
        TEST_CASE("event %d", i);
        assert_int_equal(file_exists(format_text("received-%d", i)), i <= 4 + 64);
    }

    enqueue_events("touch again", 1);
    wait_for_commands();
    assert_true(file_exists("again"));
    assert_int_equal(count_occurrences(run_loop_once(), "missed"), 1);
}

int main(int argc, char **argv)
{
    original_stderr_fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(event_hook_kills_command_and_children_after_30_seconds),
        SYSTEM_TEST(event_hook_skips_and_counts_events_when_queue_is_full),
    };
    return RUN_TESTS(tests, argc, argv);
}
