/* The deploy matrix: a real server from tests/apps/matrix, with no setting but the worker count, goes through
 * reloads, a scale-down and a stop under load. MATRIX_RELOADS sets the number of reloads, 1 by default. */
#pragma once

#include "tests/harness/harness.h"

enum matrix_transport {
    MATRIX_TCP,  /* direct and behind nginx; the server listens on $APP_PORT */
    MATRIX_UNIX, /* likewise, on $APP_SOCKET */
    MATRIX_TLS,  /* direct; the server has its key and certificate in $APP_CERTIFICATE */
    MATRIX_TLS_WITHOUT_KEEP_ALIVE,
    MATRIX_GRPC, /* without TLS, on long-lived channels */
    MATRIX_GRPC_WITHOUT_CHANNEL_REUSE,
};

/* Fails the test if a request is lost or a response body differs. The shell expands variables in `command`.
 */
void assert_deploys_without_loss(enum matrix_transport transport, const char *command);

#define DEFINE_MATRIX_TEST(name, transport, command)     \
    static void name(void **)                            \
    {                                                    \
        assert_deploys_without_loss(transport, command); \
    }

/* Starts nginx, and returns its port. It keeps connections to `upstream` alive, and never retries a request.
 */
int start_nginx_proxy(const char *upstream);
