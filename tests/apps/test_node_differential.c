/* Runs each program in tests/apps/differential/ without drover and under it, and compares what it observes.
 * The reference for a single-instance app is `node PROGRAM`, and for an app with workers it is node:cluster.
 */
#include "tests/harness/harness.h"

constexpr int PORT_COUNT = 32;

/* Waits for the program behind `pid` to finish, ends its process group, and returns its observations. */
static const char *collect_observations(pid_t pid)
{
    WAIT_UNTIL(!is_process_alive(pid) || strstr(get_process_output(pid), "observed end"));
    assert_contains(get_process_output(pid), "observed end");
    const char *observations = "";
    for (const char *line = get_process_output(pid); (line = strstr(line, "observed ")); line++)
        observations = format_text("%s%.*s\n", observations, (int)strcspn(line, "\n"), line);
    kill(-pid, SIGTERM);
    wait_for_exit(pid);
    run_shell_ok("rm -f app.sock");
    return observations;
}

static void assert_same_lines(const char *expected, const char *actual)
{
    write_file("expected", "%s", expected);
    write_file("actual", "%s", actual);
    struct command_result difference = run_shell("diff expected actual");
    if (difference.status != 0)
        FAIL("< without drover, > under drover:\n%s", difference.out);
}

static void compare_runs(const char *program, bool is_cluster)
{
    TEST_CASE("%s, %s", program, is_cluster ? "cluster" : "single instance");
    AUTO_FREE char *directory = realpath("tests/apps/differential", nullptr);
    const char *path = format_text("%s/%s", directory, program);
    setenv("PORT", format_text("%d", reserve_ports(PORT_COUNT)), 1);
    const char *launcher = is_cluster ? format_text("%s/cluster-primary.js", directory) : "";
    const char *expected = collect_observations(start_background("node %s %s", launcher, path));
    pid_t primary = start_primary("%s --no-autorestart %s", path, is_cluster ? "-i 1" : "");
    assert_same_lines(expected, collect_observations(primary));
}

static void compare_in_both_modes(const char *program)
{
    compare_runs(program, false);
    compare_runs(program, true);
}

static void net_behaves_as_without_drover(void **)
{
    compare_in_both_modes("net.js");
}

static void http_behaves_as_without_drover(void **)
{
    run_shell_ok(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost "
        "-keyout key.pem -out cert.pem");
    compare_in_both_modes("http.js");
}

static void dgram_behaves_as_without_drover(void **)
{
    compare_in_both_modes("dgram.js");
}

static void process_behaves_as_without_drover(void **)
{
    compare_in_both_modes("process.js");
}

static void worker_disconnects_as_without_drover(void **)
{
    compare_runs("disconnect.js", true);
}

static void children_behave_as_without_drover(void **)
{
    compare_runs("children.js", false);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(net_behaves_as_without_drover),     SYSTEM_TEST(http_behaves_as_without_drover),
        SYSTEM_TEST(dgram_behaves_as_without_drover),   SYSTEM_TEST(process_behaves_as_without_drover),
        SYSTEM_TEST(children_behave_as_without_drover), SYSTEM_TEST(worker_disconnects_as_without_drover),
    };
    return RUN_TESTS(tests, argc, argv);
}
