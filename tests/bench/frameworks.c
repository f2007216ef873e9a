/* The F rows: the Fastify and Next.js apps of tests/apps/node, beside PM2. */
#include "tests/bench/bench.h"

constexpr int WORKER_COUNT = 2;

struct framework {
    const char *row_id, *name, *script, *arguments, *path;
};

static const struct framework fastify = { "F1", "Fastify", "fastify.mjs", "", "/" };
static const struct framework next = { "F2", "Next.js API route", "node_modules/next/dist/bin/next",
                                       "start -H 127.0.0.1", "/api/pid" };

static void wait_for_both_workers(const struct server *server, const char *path)
{
    pid_t first_pid, second_pid;
    WAIT_UNTIL((first_pid = http_get(server->port, path).pid) != 0);
    WAIT_UNTIL((second_pid = http_get(server->port, path).pid) != 0 && second_pid != first_pid);
}

static void compare_framework(const struct framework *framework, bool uses_keep_alive)
{
    enum { PM2, DROVER, SERVER_COUNT };
    const char *directory = get_build_path("apps/node");
    setenv("NODE_ENV", "production", true);
    setenv("NEXT_TELEMETRY_DISABLED", "1", true);
    const struct server servers[SERVER_COUNT] = {
        start_pm2_daemon(),
        start_drover(WORKER_COUNT, format_text("'node %s %s' --cwd %s", framework->script,
                                               framework->arguments, directory)),
    };
    run_shell_ok("cd %s && %s start %s --name web -i %d %s%s", directory, servers[PM2].cli, framework->script,
                 WORKER_COUNT, *framework->arguments ? "-- " : "", framework->arguments);
    for (int i = 0; i < SERVER_COUNT; i++)
        wait_for_both_workers(&servers[i], framework->path);

    struct series rate[SERVER_COUNT];
    measure_request_rates(servers, SERVER_COUNT, framework->path,
                          uses_keep_alive ? "" : "-H 'Connection: close'", rate);
    report_row((struct row){ framework->row_id,
                             format_text("%s, %s a second", framework->name,
                                         uses_keep_alive ? "keep-alive requests" : "new connections"),
                             "PM2", &rate[PM2], &rate[DROVER], NO_TARGET,
                             .is_headline = framework == &fastify });
}

void F1_fastify_keep_alive(void **)
{
    compare_framework(&fastify, true);
}

void F1_fastify_new_connections(void **)
{
    compare_framework(&fastify, false);
}

void F2_next_keep_alive(void **)
{
    compare_framework(&next, true);
}

void F2_next_new_connections(void **)
{
    compare_framework(&next, false);
}
