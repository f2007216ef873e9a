/* A small Node app named "web" in the directory "app", for the tests of releases and deploys. */
#pragma once

#include "tests/harness/harness.h"

/* Writes `directory`/server.js. It responds with `version`, and throws at startup if that is "broken".
 * GET /write/PATH writes a file, /read/PATH returns one, /hang blocks, and /slow ends once the test's file
 * "finish" exists. */
void write_web_server(const char *directory, const char *version);
/* Writes version "v1" and a drover.ini with `settings`, starts it in the background, and returns its port. */
int start_web_app(const char *settings);
/* Waits until no old worker remains, and asserts the version that is served. */
void assert_serves_version(int port, const char *version);
json_t *get_releases(void);
const char *get_current_release_directory(void);
