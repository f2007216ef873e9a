#include "tests/harness/matrix.h"

#include <stdlib.h>

constexpr int WORKER_COUNT = 2;
/* Covers a drain that lasts for the default drain_timeout in each slot. */
constexpr int COMMAND_TIMEOUT_MS = 120000;

static void link_servers(void)
{
    const char *directory = get_build_path("apps/matrix");
    run_shell_ok("ln -s %s/* .", directory);
    setenv("PATH", format_text("%s/node_modules/.bin:%s:/usr/sbin", directory, getenv("PATH")), 1);
    setenv("HOME", get_temp_path(""), 1);
    setenv("DENO_NO_UPDATE_CHECK", "1", 1);
    setenv("DO_NOT_TRACK", "1", 1);
}

static void create_certificate(void)
{
    run_shell_ok("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
                 "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem && "
                 "cat key.pem >>certificate.pem");
    setenv("APP_CERTIFICATE", get_temp_path("certificate.pem"), 1);
}

int start_nginx_proxy(const char *upstream)
{
    int port = reserve_port();
    write_file("nginx.conf",
               "daemon off; master_process off; pid nginx.pid; events {}\n"
               "http {\n"
               "  access_log off; client_body_buffer_size 64k; client_body_temp_path .; proxy_temp_path .;\n"
               "  fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;\n"
               "  upstream app { server %s; keepalive 16; }\n"
               "  server {\n"
               "    listen 127.0.0.1:%d;\n"
               "    location / {\n"
               "      proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection \"\";\n"
               "      proxy_next_upstream off;\n"
               "    }\n"
               "  }\n"
               "}\n",
               upstream, port);
    start_background("nginx -p %s -c nginx.conf -e nginx-errors.txt", get_temp_path(""));
    WAIT_UNTIL(file_exists("nginx.pid"));
    return port;
}

/* Sets the server's environment, starts nginx if `transport` has it, and returns the client's command. */
static const char *prepare_transport(enum matrix_transport transport)
{
    const char *address = format_text("%d", reserve_port());
    const char *upstream = format_text("127.0.0.1:%s", address);
    if (transport == MATRIX_UNIX) {
        address = get_temp_path("app.sock");
        upstream = format_text("unix:%s", address);
    }
    setenv(transport == MATRIX_UNIX ? "APP_SOCKET" : "APP_PORT", address, 1);
    if (transport == MATRIX_GRPC)
        return "/usr/bin/python3 grpc_client.py reuse-channel";
    if (transport == MATRIX_GRPC_WITHOUT_CHANNEL_REUSE)
        return "/usr/bin/python3 grpc_client.py";
    const char *command = format_text("node client.mjs new-connection=%s", address);
    if (transport != MATRIX_TLS_WITHOUT_KEEP_ALIVE)
        command = format_text("%s keep-alive=%s", command, address);
    if (transport == MATRIX_TCP || transport == MATRIX_UNIX)
        return format_text("%s nginx=%d", command, start_nginx_proxy(upstream));
    create_certificate();
    return command;
}

static void run_deploy_step(const char *arguments)
{
    pid_t pid = start_background("drover %s", arguments);
    WAIT_UNTIL_WITHIN(COMMAND_TIMEOUT_MS, !is_process_alive(pid));
    struct command_result result = wait_for_exit(pid);
    if (result.status != 0)
        FAIL("drover %s exited with code %d: %s%s", arguments, result.status, result.out, result.err);
}

void assert_deploys_without_loss(enum matrix_transport transport, const char *command)
{
    const char *reload_setting = getenv("MATRIX_RELOADS") ?: "1";
    char *end;
    long reload_count = strtol(reload_setting, &end, 10);
    if (*end || reload_count < 1)
        FAIL("MATRIX_RELOADS is \"%s\", expected a positive integer", reload_setting);
    link_servers();
    const char *client_command = prepare_transport(transport);
    pid_t primary = start_primary("\"%s\" --name web -i %d", command, WORKER_COUNT);
    WAIT_UNTIL_WITHIN(COMMAND_TIMEOUT_MS,
                      get_worker_pids("web", "serving").count == WORKER_COUNT || !is_process_alive(primary));
    pid_t client = start_background("%s", client_command);
    WAIT_UNTIL_WITHIN(COMMAND_TIMEOUT_MS,
                      strstr(get_process_output(client), "sending") || !is_process_alive(client));
    assert_contains(get_process_output(client), "sending\n");

    for (long i = 0; i < reload_count; i++)
        run_deploy_step("reload web");
    run_deploy_step("scale web 1");
    WAIT_UNTIL_WITHIN(COMMAND_TIMEOUT_MS, get_worker_pids("web", nullptr).count == 1);
    kill(client, SIGUSR2);
    WAIT_UNTIL(strstr(get_process_output(client), "expecting refusals"));
    kill(primary, SIGTERM);
    WAIT_UNTIL_WITHIN(COMMAND_TIMEOUT_MS, !is_process_alive(primary));
    assert_int_equal(wait_for_exit(primary).status, 0);
    kill(client, SIGTERM);

    const char *output = wait_for_exit(client).out;
    json_t *summary = parse_json(output);
    json_int_t stream_count = json_integer_value(json_object_get(summary, "streams"));
    json_int_t responding_worker_count = json_integer_value(json_object_get(summary, "workers"));
    size_t lost_count = json_array_size(json_object_get(summary, "lost"));
    print_message("%s: %ld reloads, %lld requests completed, %lld of them streams, %zu lost\n", command,
                  reload_count, json_integer_value(json_object_get(summary, "completed")), stream_count,
                  lost_count);
    /* The client cannot tell why nginx responded with 502 during the stop, but nginx's log can. */
    const char *proxy_errors = run_shell("grep -Ev 'failed \\((111|2): ' nginx-errors.txt").out;
    if (lost_count > 0 || *proxy_errors)
        FAIL("requests were lost: %s%s", output, proxy_errors);
    assert_true(stream_count > 0);
    assert_true(responding_worker_count > reload_count);
}
