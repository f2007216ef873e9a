/* The deploy matrix for JavaScript, Ruby and PHP servers. */
#include "tests/harness/matrix.h"

DEFINE_MATRIX_TEST(node_loses_no_request, MATRIX_TCP, "node node-server.mjs")
DEFINE_MATRIX_TEST(bun_loses_no_request, MATRIX_TCP, "bun fetch-server.mjs")
DEFINE_MATRIX_TEST(deno_loses_no_request, MATRIX_TCP, "deno run --allow-net --allow-env fetch-server.mjs")
DEFINE_MATRIX_TEST(puma_loses_no_request, MATRIX_TCP, "puma -q -b tcp://127.0.0.1:$APP_PORT")
DEFINE_MATRIX_TEST(php_loses_no_request, MATRIX_TCP, "php -q -S 127.0.0.1:$APP_PORT index.php")

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(node_loses_no_request), SYSTEM_TEST(bun_loses_no_request),
        SYSTEM_TEST(deno_loses_no_request), SYSTEM_TEST(puma_loses_no_request),
        SYSTEM_TEST(php_loses_no_request),
    };
    return RUN_TESTS(tests, argc, argv);
}
