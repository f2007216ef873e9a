/* Programs that keep state in memory and in a file, with default settings. setup-stateful installs them. */
#include "tests/harness/harness.h"

/* Calls `write_once` repeatedly during three reloads, and returns the number of calls. */
static int write_during_reloads(int port, void (*write_once)(int port))
{
    pid_t reloads = start_background("sh -c 'drover reload db && drover reload db && drover reload db'");
    int write_count = 0;
    for (; is_process_alive(reloads); write_count++)
        write_once(port);
    assert_int_equal(wait_for_exit(reloads).status, 0);
    assert_int_equal(get_app_number("db", "restarts"), 3);
    assert_true(write_count > 10);
    return write_count;
}

static void post_item(int port)
{
    struct connection *connection = http_connect(port);
    http_send(
        connection,
        "POST /items HTTP/1.1\r\nHost: db\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}");
    assert_int_equal(http_read(connection).status, 201);
    http_close(connection);
    sleep_ms(10);
}

static void json_server_keeps_every_acknowledged_write(void **)
{
    int port = reserve_port();
    write_file("db.json", "{\"items\": []}");
    run_drover_ok("start %s --name db -- db.json --host 127.0.0.1 --port %d --quiet",
                  get_build_path("apps/stateful/node_modules/.bin/json-server"), port);
    int write_count = write_during_reloads(port, post_item);
    assert_int_equal(json_array_size(parse_json(http_get(port, "/items").body)), write_count);
}

static const char *run_redis_command(int port, const char *command)
{
    return run_shell_ok("%s -p %d %s", get_build_path("apps/stateful/redis/bin/redis-cli"), port, command);
}

/* Redis listens before it has loaded its data, and rejects commands until then. */
static void increment_counter(int port)
{
    const char *reply;
    WAIT_UNTIL(!strstr(reply = run_redis_command(port, "incr counter"), "LOADING"));
    assert_true(strtol(reply, nullptr, 10) > 0);
    sleep_ms(10);
}

static void redis_keeps_every_acknowledged_write(void **)
{
    int port = reserve_port();
    run_drover_ok("start %s --name db -- --bind 127.0.0.1 --port %d",
                  get_build_path("apps/stateful/redis/bin/redis-server"), port);
    int write_count = write_during_reloads(port, increment_counter);
    assert_int_equal(strtol(run_redis_command(port, "get counter"), nullptr, 10), write_count);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(json_server_keeps_every_acknowledged_write),
        SYSTEM_TEST(redis_keeps_every_acknowledged_write),
    };
    return RUN_TESTS(tests, argc, argv);
}
