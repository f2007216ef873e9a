/* The resolver's timeout, with a real child process and a clock that the test advances. */
#include <sys/syscall.h>

#include "supervisor/base/install_path.h"
#include "supervisor/core/primary.h"
#include "supervisor/lifecycle/app_commands.h"
#include "tests/harness/harness.h"

static time_t clock_offset_seconds;
static const char *failure_message;

/* Replaces the C library's function, for libev too. */
[[gnu::visibility("default")]] int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    now->tv_sec += clock_offset_seconds;
    return result;
}

/* Replaces the function of base/, so that the resolver runs the test's script. */
struct path_buffer install_path_get(const char *name)
{
    struct path_buffer path;
    snprintf(path.text, sizeof path.text, "%s", get_temp_path(name));
    return path;
}

/* Without it, the linker would take both functions from base/. */
int install_path_export(void)
{
    return 0;
}

static void on_done(void *, const char *failure)
{
    failure_message = format_text("%s", failure ?: "success");
}

static void reload_error_names_timeout_when_resolver_does_not_exit(void **)
{
    static const struct operation_observer observer = { .on_done = on_done };
    write_file("drover", "#!/bin/sh\n: > $0.started\nexec sleep 600\n");
    primary.config_source = parse_json("{\"file\": \"app.ini\"}");
    struct ev_loop *loop = ev_default_loop(0);
    struct operation *operation = operation_new(&observer, nullptr);
    apps_resolve_and_apply(nullptr, 0, UPDATE_RELOAD, nullptr, operation);
    operation_submit(operation);
    WAIT_UNTIL(file_exists("drover.started"));
    ev_run(loop, EVRUN_NOWAIT);
    assert_null(failure_message);
    clock_offset_seconds = 61;
    /* Not WAIT_UNTIL, which would reap the resolver before libev does. */
    ev_run(loop, 0);
    assert_non_null(failure_message);
    assert_contains(failure_message, "timed out after 60 s");
    assert_contains(failure_message, "nothing was changed");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = { SYSTEM_TEST(reload_error_names_timeout_when_resolver_does_not_exit) };
    return RUN_TESTS(tests, argc, argv);
}
