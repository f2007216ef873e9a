/* The deploy matrix for gRPC. */
#include "tests/harness/matrix.h"

DEFINE_MATRIX_TEST(grpc_loses_no_request, MATRIX_GRPC_WITHOUT_CHANNEL_REUSE,
                   "/usr/bin/python3 grpc_server.py")
DEFINE_MATRIX_TEST(grpc_with_channel_reuse_loses_no_request, MATRIX_GRPC, "/usr/bin/python3 grpc_server.py")
DEFINE_MATRIX_TEST(grpc_with_shutdown_loses_no_request, MATRIX_GRPC,
                   "/usr/bin/python3 grpc_server.py graceful")

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(grpc_loses_no_request),
        SYSTEM_TEST(grpc_with_channel_reuse_loses_no_request),
        SYSTEM_TEST(grpc_with_shutdown_loses_no_request),
    };
    return RUN_TESTS(tests, argc, argv);
}
