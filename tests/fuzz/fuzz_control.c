/* Fuzzes the control socket, with one line per client, and the admin endpoint. */
#include "supervisor/api/http_server.h"
#include "supervisor/api/session.h"
#include "tests/fuzz/fake_primary.h"

void fuzz_set_up(void)
{
    fake_primary_set_up();
}

static void on_fd_closed(void)
{
}

static void serve_control(int fd)
{
    session_open(fd, on_fd_closed);
}

static void run_steps(struct byte_span input)
{
    struct byte_span line;
    fake_primary_start_app("plain", 4);
    if (input.size > 0 && input.bytes[0] != '{')
        fake_primary_send(fake_primary_connect(http_server_serve_client), input, "", false);
    else
        for (int fd;
             byte_span_next_token(&input, '\n', &line) && (fd = fake_primary_connect(serve_control)) >= 0;)
            fake_primary_send(fd, line, "\n", false);
}

void fuzz_run_input(const char *bytes, size_t size)
{
    fake_primary_run_input(run_steps, bytes, size);
}
