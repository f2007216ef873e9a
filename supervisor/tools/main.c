/* The entry point of drover-tools. */
#include <string.h>

#include "supervisor/base/log_rotation.h"
#include "supervisor/base/pm2_bridge_protocol.h"
#include "supervisor/bridge/bridge.h"
#include "supervisor/cli/pm2_cli.h"
#include "supervisor/lab/faulty_server.h"
#include "supervisor/tools/tools.h"

static int run_tool(const struct command *command, const struct invocation *invocation, char **,
                    struct error *err)
{
    static const struct command tools[] = {
        { "compare", .run = tool_run_compare }, { "deploy", .run = tool_run_deploy },
        { "doctor", .run = tool_run_doctor },   { "drill", .run = tool_run_drill },
        { "logs", .run = tool_run_logs },       { "crashes", .run = tool_run_crashes },
        { "events", .run = tool_run_events },   { "record-history", .run = tool_run_record_history },
        { "stalls", .run = tool_run_stalls },   { "top", .run = tool_run_top },
    };
    for (size_t i = 0; i < countof(tools); i++)
        if (strcmp(tools[i].name, command->name) == 0)
            return tools[i].run(invocation, err);
    return error_set(err, ENOSYS, "%s is not a drover-tools command", command->name);
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], FAULTY_SERVER_FLAG) == 0)
        return faulty_server_main(argc - 2, argv + 2);
    if (argc == 3 && strcmp(argv[1], COMPRESS_LOGS_COMMAND) == 0)
        return compress_logs_main(argv[2]);
    if (argc == 2 && strcmp(argv[1], PM2_BRIDGE_FLAG) == 0)
        return bridge_main();
    return pm2_or_drover_main(argc, argv, run_tool);
}
