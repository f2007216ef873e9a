/* The name of each row id. The id selects benchmarks, as in `make bench ROWS='S4*'`. */
#include "tests/bench/bench.h"

static const struct {
    const char *id, *name;
} row_names[] = {
    { "L1", "Reload with keep-alive" },
    { "L2", "Reload with new connections" },
    { "L3", "Reload at a high rate" },
    { "L4", "Broken release" },
    { "L5", "Worker crash" },
    { "L6", "New connections beside a block" },
    { "L7", "Supervisor upgrade" },
    { "L11", "Supervisor crash" },
    { "S1", "Connection rate" },
    { "S2", "Round-robin dispatch" },
    { "S3", "Keep-alive throughput" },
    { "S4", "Native throughput" },
    { "S5", "Native pipelining" },
    { "S6", "Idle connection memory" },
    { "S7", "Respawn time" },
    { "S8", "Supervisor memory" },
    { "S9", "Worker memory" },
    { "S10", "Command latency" },
    { "S11", "Log throughput" },
    { "S12", "Start and stop time" },
    { "S13", "Idle CPU" },
    { "S14", "Connection balance" },
    { "S15", "Latency beside a blocked loop" },
    { "S16", "Queries of a large history or log" },
    { "S17", "Static files" },
    { "S18", "Idle CPU with history" },
    { "F1", "Fastify" },
    { "F2", "Next.js" },
    { "T1", "Long computations" },
    { "T2", "Job queue limit" },
    { "T3", "File reads beside jobs" },
    { "G1", "Many workers" },
    { "G2", "Many apps" },
    { "G3", "Large bodies in Node" },
    { "G4", "TLS handshakes" },
    { "G5", "Many metric series" },
    { "G6", "Large logs" },
    { "G7", "Large config file" },
    { "G8", "Large native bodies" },
    { "G9", "Idle control clients" },
};

const char *get_row_name(const char *id)
{
    for (size_t i = 0; i < countof(row_names); i++)
        if (strcmp(row_names[i].id, id) == 0)
            return row_names[i].name;
    FAIL("row %s has no entry in row_names", id);
}
