/* The cost of many processes without a supervisor: the lower limit of the G1 rows. */
#include <spawn.h>
#include <sys/wait.h>

#include "tests/bench/bench.h"

static bool is_polling(pid_t pid)
{
    return strstr(read_file(format_text("/proc/%d/wchan", pid)), "poll");
}

double measure_bare_stop_ms(int count)
{
    AUTO_FREE pid_t *pids = calloc((size_t)count, sizeof *pids);
    char *argv[] = { (char *)get_build_path("drover-demo"), nullptr }, *variables[] = { "PORT=0", nullptr };
    for (int i = 0; i < count; i++)
        assert_int_equal(posix_spawn(&pids[i], argv[0], nullptr, nullptr, argv, variables), 0);
    for (int i = 0; i < count; i++)
        SPIN_UNTIL(is_polling(pids[i]));
    double start_time = get_time_us();
    for (int i = 0; i < count; i++)
        kill(pids[i], SIGTERM);
    for (int i = 0, status; i < count; i++) {
        assert_int_equal(waitpid(pids[i], &status, 0), pids[i]);
        assert_int_equal(status, 0);
    }
    return (get_time_us() - start_time) / 1000;
}
