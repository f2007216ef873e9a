/* HAProxy's agent check: responds with one line for the app that agent-send names, or for all apps. */
#pragma once

/* Takes ownership of the non-blocking connection `fd`. */
void agent_check_serve_client(int fd);
