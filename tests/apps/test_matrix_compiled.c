/* The deploy matrix for Go and Java servers. */
#include "tests/harness/matrix.h"

DEFINE_MATRIX_TEST(go_loses_no_request, MATRIX_TCP, "./go-server")
DEFINE_MATRIX_TEST(go_with_shutdown_loses_no_request, MATRIX_TCP, "./go-server graceful")
DEFINE_MATRIX_TEST(jdk_http_server_loses_no_request, MATRIX_TCP, "java JdkServer")
DEFINE_MATRIX_TEST(jetty_loses_no_request, MATRIX_TCP, "java -cp '.:*' JettyServer")

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(go_loses_no_request),
        SYSTEM_TEST(go_with_shutdown_loses_no_request),
        SYSTEM_TEST(jdk_http_server_loses_no_request),
        SYSTEM_TEST(jetty_loses_no_request),
    };
    return RUN_TESTS(tests, argc, argv);
}
