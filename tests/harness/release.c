#include "tests/harness/release.h"

int start_release_app(const char *runtime, const char *fault, const char *flags)
{
    int port = reserve_port();
    bool is_node = strcmp(runtime, "node") == 0;
    const char *name = is_node ? "release.js" : "release.py";
    run_shell_ok("mkdir -p app && cp %s app/", get_fixture_path(name));
    run_drover_ok("start '%s%s' --cwd app --name web --env PORT=%d --env FAULT=%s %s",
                  is_node ? "" : "/usr/bin/python3 ", name, port, fault, flags);
    return port;
}

struct command_result reload_with_fault(const char *fault, const char *flags)
{
    static int release_number;
    return run_drover("reload web --env FAULT=%s --env RELEASE=%d %s", fault, ++release_number, flags);
}

struct traffic *start_release_traffic(int port, int rate, bool is_pooled)
{
    return traffic_start(port, (struct load_options){ .rate = rate,
                                                      .new_connections = !is_pooled,
                                                      .max_connections = is_pooled ? 8 : 0,
                                                      .timeout = 2000 });
}

const char *get_rollback_events(void)
{
    return run_shell("drover events web | grep rollback").out;
}
