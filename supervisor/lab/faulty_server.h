/* An HTTP server with one defect, which a drill deploys in place of the app. It runs as
 * `drover-tools --faulty-server SCENARIO DELAY_MS STATUS ADDRESS...`. SCENARIO names the defect, and any
 * other response has STATUS and takes DELAY_MS. */
#pragma once

constexpr char FAULTY_SERVER_FLAG[] = "--faulty-server";
constexpr int FAULTY_SERVER_CRASH_SECONDS = 5;

/* `argv` begins with SCENARIO. */
int faulty_server_main(int argc, char **argv);
