/* The deploy matrix for Unix sockets and TLS 1.3. */
#include "tests/harness/matrix.h"

DEFINE_MATRIX_TEST(go_on_unix_socket_loses_no_request, MATRIX_UNIX, "./go-server")
DEFINE_MATRIX_TEST(node_on_unix_socket_loses_no_request, MATRIX_UNIX, "node node-server.mjs")
DEFINE_MATRIX_TEST(uvicorn_on_unix_socket_loses_no_request, MATRIX_UNIX,
                   "uvicorn --uds $APP_SOCKET --no-access-log apps:asgi")
DEFINE_MATRIX_TEST(go_with_tls_loses_no_request, MATRIX_TLS_WITHOUT_KEEP_ALIVE, "./go-server")
DEFINE_MATRIX_TEST(go_with_tls_and_shutdown_loses_no_request, MATRIX_TLS, "./go-server graceful")
DEFINE_MATRIX_TEST(node_with_tls_loses_no_request, MATRIX_TLS, "node node-server.mjs")

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(go_on_unix_socket_loses_no_request),
        SYSTEM_TEST(node_on_unix_socket_loses_no_request),
        SYSTEM_TEST(uvicorn_on_unix_socket_loses_no_request),
        SYSTEM_TEST(go_with_tls_loses_no_request),
        SYSTEM_TEST(go_with_tls_and_shutdown_loses_no_request),
        SYSTEM_TEST(node_with_tls_loses_no_request),
    };
    return RUN_TESTS(tests, argc, argv);
}
