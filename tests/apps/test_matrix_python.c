/* The deploy matrix for Python servers. */
#include "tests/harness/matrix.h"

DEFINE_MATRIX_TEST(python_http_server_loses_no_request, MATRIX_TCP, "/usr/bin/python3 stdlib_server.py")
DEFINE_MATRIX_TEST(gunicorn_sync_loses_no_request, MATRIX_TCP, "gunicorn -b 127.0.0.1:$APP_PORT apps:wsgi")
/* With its default of 2 s, gunicorn itself resets a connection that is reused just as it expires. */
DEFINE_MATRIX_TEST(gunicorn_gthread_loses_no_request, MATRIX_TCP,
                   "gunicorn --threads 8 --keep-alive 75 -b 127.0.0.1:$APP_PORT apps:wsgi")
DEFINE_MATRIX_TEST(waitress_loses_no_request, MATRIX_TCP,
                   "waitress-serve --listen 127.0.0.1:$APP_PORT apps:wsgi")
DEFINE_MATRIX_TEST(aiohttp_loses_no_request, MATRIX_TCP, "/usr/bin/python3 aiohttp_server.py")
DEFINE_MATRIX_TEST(uvicorn_loses_no_request, MATRIX_TCP, "uvicorn --port $APP_PORT --no-access-log apps:asgi")

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(python_http_server_loses_no_request),
        SYSTEM_TEST(gunicorn_sync_loses_no_request),
        SYSTEM_TEST(gunicorn_gthread_loses_no_request),
        SYSTEM_TEST(waitress_loses_no_request),
        SYSTEM_TEST(aiohttp_loses_no_request),
        SYSTEM_TEST(uvicorn_loses_no_request),
    };
    return RUN_TESTS(tests, argc, argv);
}
