#include "tests/harness/dashboard.h"

struct dashboard dashboard_start(const char *flags)
{
    int port = reserve_port();
    pid_t pid = start_background("drover dashboard --listen %d %s", port, flags);
    WAIT_UNTIL(strchr(get_process_output(pid), '\n'));
    const char *output = get_process_output(pid);
    assert_contains(output, "#token=");
    const char *url = format_text("%.*s", (int)strcspn(output, "\n"), output);
    return (struct dashboard){ pid, port, url, strchr(url, '=') + 1 };
}

void dashboard_stop(const struct dashboard *dashboard)
{
    kill(dashboard->pid, SIGTERM);
    assert_int_equal(wait_for_exit(dashboard->pid).status, 0);
}

void dashboard_send_request(const struct dashboard *dashboard, struct connection *connection,
                            const char *path, const char *body)
{
    http_send(connection,
              "%s /api/v1/%s HTTP/1.1\r\nHost: 127.0.0.1:%d\r\nAuthorization: Bearer %s\r\n"
              "Content-Length: %zu\r\n\r\n%s",
              body ? "POST" : "GET", path, dashboard->port, dashboard->token, strlen(body ?: ""), body ?: "");
}

struct response dashboard_request(const struct dashboard *dashboard, const char *path, const char *body)
{
    struct connection *connection = http_connect(dashboard->port);
    dashboard_send_request(dashboard, connection, path, body);
    struct response response = http_read(connection);
    http_close(connection);
    return response;
}

json_t *dashboard_request_json(const struct dashboard *dashboard, const char *path, const char *body)
{
    struct response response = dashboard_request(dashboard, path, body);
    if (response.status != 200)
        FAIL("%s: status %d: %s", path, response.status, response.body);
    return parse_json(response.body);
}
