/* `drover serve` and its worker, drover-serve. */
#include <sys/socket.h>

#include "tests/harness/matrix.h"
#include "tests/system/native.h"

static int start_site(const char *flags)
{
    int port = reserve_port();
    write_file("site/index.html", "home");
    run_drover_ok("serve site %d --host 127.0.0.1 --probation 0 %s", port, flags);
    return port;
}

/* `headers` are lines that end in CRLF. */
static struct response get_with_headers(int port, const char *path, const char *headers)
{
    return send_raw_request((struct server){ port },
                            format_text("GET %s HTTP/1.1\r\nHost: site\r\n%s\r\n", path, headers));
}

static const char *get_header(struct response response, const char *name)
{
    return get_response_header(&response, name) ?: "";
}

struct path_case {
    const char *path;
    int status;
    const char *body; /* or nullptr for any */
};

static void check_paths(int port, const struct path_case *cases, size_t count)
{
    struct connection *connection = http_connect(port);
    /* The first lookup of a name runs on a thread, and the second on the loop. */
    for (size_t i = 0; i < 2 * count; i++) {
        const struct path_case *expected = &cases[i % count];
        TEST_CASE("%s, pass %zu", expected->path, i / count);
        struct response response = http_request(connection, expected->path);
        assert_int_equal(response.status, expected->status);
        assert_not_contains(response.body, "secret");
        if (expected->body)
            assert_string_equal(response.body, expected->body);
    }
    http_close(connection);
}

static void only_visible_files_inside_root_are_served(void **)
{
    run_shell_ok(
        "mkdir -p site/docs site/bare site/.git site/.well-known site/..data site-private && cd site && "
        "for f in ../outside ../site-private/a .env .git/config .well-known/.key; do echo secret >$f; done; "
        "printf docs >docs/index.html; printf token >.well-known/token; printf missing >404.html; "
        "printf name >'é 日+%%?#.txt'; printf mounted >..data/a; : >empty; mkfifo fifo; "
        "ln -s ..data/a mounted; ln -s $PWD/docs absolute; ln -s ../outside up; ln -s loop loop; "
        "ln -s $PWD/../outside out; ln -s $PWD-private sibling; ln -s .. parent");
    static const struct path_case cases[] = {
        { "/", 200, "home" },
        { "/index.html?v=1", 200, "home" },
        { "//docs/./../docs/", 200, "docs" },
        { "/%C3%a9%20%E6%97%A5+%25%3F%23.txt", 200, "name" },
        { "/.well-known/token", 200, "token" },
        { "/empty", 200, "" },
        { "/mounted", 200, "mounted" },
        { "/absolute/", 200, "docs" },
        { "/absolute/nothing", 404, "missing" },
        { "/docs", 301 },
        { "/nothing", 404, "missing" },
        { "/bare/", 404, "missing" },
        { "/index.html/", 404, "missing" },
        { "/fifo", 404 },
        { "/loop", 404 },
        { "/.env", 404, "missing" },
        { "/%2eenv", 404 },
        { "/.git/config", 404 },
        { "/docs%2f..%2f.env", 404 },
        { "/.well-known/.key", 404 },
        { "/../outside", 403 },
        { "/docs/%2e%2e/%2e%2e%2foutside", 403 },
        { "/up", 403 },
        { "/out", 403 },
        { "/sibling/a", 403 },
        { "/parent/outside", 403 },
        { "/index.html%00", 400 },
        { "/%zz", 400 },
        { "/%4", 400 },
    };
    int port = start_site("");
    check_paths(port, cases, countof(cases));
    assert_non_null(get_app_json(format_text("static-page-server-%d", port)));
    assert_int_equal(http_get(port, format_text("/%05000d", 0)).status, 404);
    assert_string_equal(get_header(http_get(port, "//docs?a=b"), "Location"), "./docs/?a=b");
    struct response post = send_raw_request((struct server){ port }, "POST / HTTP/1.1\r\nHost: site\r\n\r\n");
    assert_int_equal(post.status, 405);
    assert_string_equal(get_header(post, "Allow"), "GET, HEAD");
}

static void spa_falls_back_to_root_asset_then_homepage(void **)
{
    run_shell_ok("mkdir -p site/assets && printf script >site/app.js && echo secret >site/.env && "
                 "printf shell >site/shell.html");
    setenv("PM2_SERVE_HOMEPAGE", "/shell.html", 1);
    setenv("PORT", "1", 1);
    static const struct path_case cases[] = {
        { "/", 200, "shell" },       { "/users/42", 200, "shell" },  { "/users/42/app.js", 200, "script" },
        { "/assets", 200, "shell" }, { "/app.js/x/", 200, "shell" }, { "/users/.env", 404 },
    };
    int port = start_site("--spa");
    check_paths(port, cases, countof(cases));
    assert_string_equal(get_header(http_get(port, "/users/a.png"), "Content-Type"),
                        "text/html; charset=utf-8");
    assert_string_equal(get_header(http_get(port, "/app.js"), "Content-Type"),
                        "text/javascript; charset=utf-8");
}

static void listing_escapes_names_and_omits_dot_files(void **)
{
    write_file("site/<d>/\"><b>&é", "x");
    write_file("site/<d>/javascript:a/file", "x");
    write_file("site/<d>/.secret", "x");
    int port = start_site("--ftp");
    assert_string_equal(http_get(port, "/").body, "home");
    assert_string_equal(get_header(http_get(port, "/%3Cd%3E"), "Location"), "./%3Cd%3E/");
    const char *page = http_get(port, "/%3Cd%3E/").body;
    assert_contains(page, "<a href=\"./%22%3E%3Cb%3E%26%C3%A9\">&#34;&#62;&#60;b&#62;&#38;é</a>");
    assert_contains(page, "<a href=\"./javascript%3Aa/\">");
    assert_not_contains(page, "<d>");
    assert_not_contains(page, "secret");
}

static void conditions_and_ranges_select_status_and_bytes(void **)
{
    write_file("site/a.WASM", "0123456789");
    int port = start_site("");
    struct response whole = http_get(port, "/a.WASM");
    assert_string_equal(get_header(whole, "Content-Type"), "application/wasm");
    assert_string_equal(get_header(whole, "Access-Control-Allow-Origin"), "*");
    const char *etag = get_header(whole, "ETag"), *date = get_header(whole, "Last-Modified");
    const struct {
        const char *headers;
        int status;
        const char *body, *content_range;
    } cases[] = {
        { format_text("If-None-Match: \"a,b\", W/%s", etag), 304, "" },
        { "If-None-Match: *", 304, "" },
        { format_text("If-Modified-Since: %s", date), 304, "" },
        { format_text("If-None-Match: \"old\"\r\nIf-Modified-Since: %s", date), 200, "0123456789" },
        { "If-Modified-Since: Fri, 01 Jan 2100 00:00:00 GMT", 200, "0123456789" },
        { format_text("If-Match: %s", etag), 200, "0123456789" },
        { format_text("If-Match: W/%s", etag), 412 },
        { "If-Unmodified-Since: Sunday, 06-Nov-94 08:49:37 GMT", 412 },
        { "If-Unmodified-Since: Sun Nov  6 08:49:37 1994", 412 },
        { "If-Unmodified-Since: yesterday", 200, "0123456789" },
        { "Range: bytes=2-4", 206, "234", "bytes 2-4/10" },
        { "Range: bytes=7-", 206, "789", "bytes 7-9/10" },
        { "Range: bytes=-2", 206, "89", "bytes 8-9/10" },
        { "Range: bytes=-20", 206, "0123456789", "bytes 0-9/10" },
        { "Range: bytes=9-99999999999999999999999", 206, "9", "bytes 9-9/10" },
        { "Range: bytes=10-", 416, nullptr, "bytes */10" },
        { "Range: bytes=-0", 416, nullptr, "bytes */10" },
        { "Range: bytes=4-2", 200, "0123456789" },
        { "Range: bytes=0-1,4-5", 200, "0123456789" },
        { format_text("Range: bytes=0-0\r\nIf-Range: %s", etag), 206, "0", "bytes 0-0/10" },
        { format_text("Range: bytes=0-0\r\nIf-Range: %s", date), 206, "0", "bytes 0-0/10" },
        { format_text("Range: bytes=0-0\r\nIf-Range: W/%s", etag), 200, "0123456789" },
        { "Range: bytes=20-\r\nIf-Range: \"old\"", 200, "0123456789" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i].headers);
        struct response response = get_with_headers(port, "/a.WASM", format_text("%s\r\n", cases[i].headers));
        assert_int_equal(response.status, cases[i].status);
        assert_string_equal(get_header(response, "ETag"), etag);
        assert_string_equal(get_header(response, "Content-Range"), cases[i].content_range ?: "");
        if (cases[i].body)
            assert_string_equal(response.body, cases[i].body);
    }
    struct connection *connection = http_connect(port);
    http_send(connection, "HEAD /a.WASM HTTP/1.1\r\nHost: site\r\nConnection: close\r\n\r\n");
    const char *head = http_read_to_end(connection);
    assert_contains(head, "Content-Length: 10\r\n");
    assert_string_equal(strstr(head, "\r\n\r\n"), "\r\n\r\n");
}

static void compressed_variant_follows_quality_values_unless_stale(void **)
{
    run_shell_ok(
        "mkdir site && cd site && printf none >a.css && printf br >a.css.br && printf gzip >a.css.gz && "
        "touch -d @1000.5 a.css a.css.gz && touch -d @1000 a.css.br");
    static const char *const cases[][2] = {
        { "gzip, deflate, br", "br" },
        { "GZIP", "gzip" },
        { "br;q=0.5, gzip ; q=0.51", "gzip" },
        { "br;q=0, *", "gzip" },
        { "*;q=0.1", "br" },
        { "gzip;q=0.000", "none" },
        { "brx, deflate", "none" },
        { "br;q=0.5, identity", "none" },
    };
    int port = start_site("");
    const char *identity_etag = get_header(http_get(port, "/a.css"), "ETag");
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s", cases[i][0]);
        struct response response =
            get_with_headers(port, "/a.css", format_text("Accept-Encoding: %s\r\n", cases[i][0]));
        bool is_identity = strcmp(cases[i][1], "none") == 0;
        assert_string_equal(response.body, cases[i][1]);
        assert_string_equal(get_header(response, "Content-Encoding"), is_identity ? "" : cases[i][1]);
        assert_string_equal(get_header(response, "Content-Type"), "text/css; charset=utf-8");
        assert_string_equal(get_header(response, "Vary"), "Accept-Encoding");
        assert_int_equal(strcmp(get_header(response, "ETag"), identity_etag) == 0, is_identity);
    }
    write_file("site/a.css", "edited");
    assert_string_equal(get_with_headers(port, "/a.css", "Accept-Encoding: br, gzip\r\n").body, "edited");
}

static void password_is_required_and_never_shown(void **)
{
    int port = start_site("--name web --basic-auth-username ann --basic-auth-password hunter:é2");
    assert_contains(get_header(http_get(port, "/"), "WWW-Authenticate"), "Basic ");
    static const char *const cases[][2] = { { "ann:hunter:é2", "200" },
                                            { "ann:hunter:é", "401" },
                                            { "ann:hunter:é2x", "401" },
                                            { "bob:hunter:é2", "401" } };
    for (size_t i = 0; i < countof(cases); i++)
        assert_string_equal(
            run_shell_ok("curl -s -o /dev/null -w '%%{http_code}' -u %s 127.0.0.1:%d", cases[i][0], port),
            cases[i][1]);
    assert_int_equal(http_get(port, "/nothing").status, 401);
    static const char *const commands[] = { "status --json", "describe web", "describe web --json",
                                            "jlist",         "events",       "releases web --json" };
    for (size_t i = 0; i < countof(commands); i++) {
        TEST_CASE("%s", commands[i]);
        assert_not_contains(run_drover_ok("%s", commands[i]), "hunter");
    }
    assert_not_contains(run_shell_ok("cat /proc/%d/cmdline /proc/%d/cmdline /proc/%d/cmdline | tr -d '\\0'",
                                     get_serving_pid("web", 0), get_primary_pid(), get_init_pid()),
                        "hunter");
    const char *process_list = run_shell_ok("ln -s %s pm2 && ./pm2 jlist", get_build_path("drover"));
    assert_contains(process_list, "PM2_SERVE_BASIC_AUTH_USERNAME");
    assert_not_contains(process_list, "hunter");
    assert_not_contains(read_primary_log(), "hunter");
}

static void invalid_options_fail_with_their_cause(void **)
{
    assert_contains(run_drover("serve nowhere").err, "\"nowhere\" is not a directory");
    assert_contains(run_drover("serve . 80a").err, "\"80a\" is not a number");
    static const char *const cases[][2] = {
        { "PM2_SERVE_BASIC_AUTH_USERNAME=ann", "needs --basic-auth-password" },
        { "PM2_SERVE_BASIC_AUTH=true", "needs --basic-auth-username" },
        { "PM2_SERVE_SPA=maybe", "must be true or false" },
        { "PM2_SERVE_HOMEPAGE=../a", "must name a file" },
        { "PM2_SERVE_PATH=nowhere", "cannot serve nowhere" },
    };
    for (size_t i = 0; i < countof(cases); i++) {
        struct command_result result = run_shell("%s PM2_SERVE_HOST=127.0.0.1 PM2_SERVE_PORT=%d drover-serve",
                                                 cases[i][0], reserve_port());
        assert_int_equal(result.status, 1);
        assert_contains(result.err, cases[i][1]);
    }
}

static void swapped_root_is_served_at_once_despite_equal_size_and_mtime(void **)
{
    int port = reserve_port();
    run_shell_ok(
        "mkdir 0 1 && printf 0 >0/index.html && printf 1 >1/index.html && touch -d @1 ?/index.html && "
        "ln -s 0 current && cd current && drover serve . %d --host 127.0.0.1",
        port);
    const char *etag = get_header(http_get(port, "/"), "ETag");
    for (int i = 1; i <= 6; i++) {
        run_shell_ok("ln -s %d next && mv -T next current", i % 2);
        struct response response = get_with_headers(port, "/", format_text("If-None-Match: %s\r\n", etag));
        assert_string_equal(response.body, i % 2 ? "1" : "0");
        etag = get_header(response, "ETag");
    }
    write_file("0/index.html", "2");
    assert_string_equal(get_with_headers(port, "/", format_text("If-None-Match: %s\r\n", etag)).body, "2");
}

/* The file exceeds the sockets' buffers, so the server has not read its end when this returns. */
static struct connection *begin_large_download(int port)
{
    struct connection *connection = http_connect(port);
    int buffer_size = 64 << 10;
    setsockopt(connection->fd, SOL_SOCKET, SO_RCVBUF, &buffer_size, sizeof buffer_size);
    http_send_get(connection, "/large");
    assert_true(http_wait_readable(connection, DEFAULT_TIMEOUT_MS));
    return connection;
}

static void download_survives_rename_and_is_aborted_by_overwrite(void **)
{
    constexpr size_t FILE_SIZE = 12 << 20;
    int port = start_site("");
    run_shell_ok("truncate -s %zu site/large next && printf x >>next", FILE_SIZE);
    struct connection *connection = begin_large_download(port);
    run_shell_ok("mv next site/large");
    assert_int_equal(http_read(connection).body_size, FILE_SIZE);

    connection = begin_large_download(port);
    run_shell_ok("printf y | dd of=site/large bs=1 seek=%zu conv=notrunc", FILE_SIZE);
    assert_int_equal(http_read(connection).error, ENODATA);
    http_close(begin_large_download(port));
    run_shell_ok("seq 20000 >site/numbers && curl -fsS 127.0.0.1:%d/numbers | cmp - site/numbers", port);
    assert_string_equal(http_get(port, "/").body, "home");
}

static void files_of_boundary_sizes_arrive_intact_directly_and_through_nginx(void **)
{
    int port = start_site("-i 2 --name web"),
        proxy_port = start_nginx_proxy(format_text("127.0.0.1:%d", port));
    run_shell_ok("cd site && for size in 1 32768 32769 65537 2097152 2129920 2129921 2129922 5000000; do "
                 "head -c $size /dev/urandom >$size; done && sync 5000000 && "
                 "dd if=5000000 iflag=nocache count=0");
    const int ports[] = { port, proxy_port };
    for (size_t i = 0; i < countof(ports); i++) {
        run_shell_ok(
            "cd site && curl -fsS $(printf '127.0.0.1:%d/%%s ' [0-9]*) >../all && cat [0-9]* | cmp - ../all",
            ports[i]);
        run_shell_ok("curl -fsS -r 2097000-4300000 127.0.0.1:%d/5000000 >part && "
                     "tail -c +2097001 site/5000000 | head -c 2203001 | cmp - part",
                     ports[i]);
    }
    struct connection *pipelined = http_connect(port);
    for (int i = 0; i < 4; i++)
        http_send_get(pipelined, i % 2 ? "/" : "/65537");
    for (int i = 0; i < 4; i++)
        assert_int_equal(http_read(pipelined).body_size, i % 2 ? strlen("home") : 65537);

    struct traffic *traffic = traffic_start(proxy_port, (struct load_options){ .rate = 200 });
    run_drover_ok("reload web");
    assert_no_requests_lost(traffic_finish(traffic));
}

static void loop_responds_while_storage_blocks(void **)
{
    run_shell_ok("cc -D_GNU_SOURCE -shared -fPIC '%s' -o slow.so && mkdir site && echo small >site/small && "
                 "seq 100000 >site/large",
                 get_fixture_path("preload/slow_storage.c"));
    setenv("ASAN_OPTIONS", format_text("%s:verify_asan_link_order=0", getenv("ASAN_OPTIONS") ?: ""), 1);
    static const char *const variables[] = { "", "NETWORK_MOUNT=1" }, *const paths[] = { "/large", "/small",
                                                                                         "/large" };
    for (size_t i = 0; i < countof(variables); i++) {
        struct server server = { reserve_port() };
        server.pid =
            start_background("env %s LD_PRELOAD=./slow.so PM2_SERVE_HOST=127.0.0.1 drover-serve site %d",
                             variables[i], server.port);
        WAIT_UNTIL(http_get(server.port, "/").status == 404);
        TEST_CASE("%s", variables[i]);
        run_shell_ok("rm -f waiting && touch blocked");
        struct connection *connections[countof(paths)];
        for (size_t j = 0; j < countof(paths); j++)
            http_send_get(connections[j] = http_connect(server.port), paths[j]);
        WAIT_UNTIL(count_occurrences(read_file("waiting"), "read") == countof(paths));
        http_close(connections[0]);
        assert_int_equal(http_get(server.port, "/").status, 404);
        run_shell_ok("rm blocked");
        for (size_t j = 1; j < countof(paths); j++) {
            assert_string_equal(http_read(connections[j]).body, read_file(format_text("site%s", paths[j])));
            http_close(connections[j]);
        }
        stop_standalone(server);
    }
}

static void pm2_files_and_dumps_start_static_sites(void **)
{
    int port = reserve_ports(3);
    write_file("site/index.html", "home");
    write_file("apps.json",
               "{ apps: [{ script: 'serve', env: { PM2_SERVE_PATH: 'site', PM2_SERVE_PORT: %d, "
               "PM2_SERVE_HOST: '127.0.0.1', PM2_SERVE_SPA: 'true' } }],\n"
               "  static: [{ path: 'site', port: %d, host: '127.0.0.1', "
               "basic_auth: { username: 'a', password: 'b' } }] }",
               port, port + 1);
    write_file("dump.pm2",
               "[{ name: 'dumped', pm_exec_path: '/gone/node_modules/pm2/lib/API/Serve.js', pm_cwd: '%s', "
               "exec_interpreter: 'node', exec_mode: 'fork_mode', env: { PM2_SERVE_PATH: 'site', "
               "PM2_SERVE_HOST: '127.0.0.1', PM2_SERVE_PORT: %d } }]",
               get_temp_path(""), port + 2);
    assert_not_contains(run_drover("start apps.json").err, "ignored");
    run_drover_ok("start dump.pm2");
    assert_string_equal(http_get(port, "/route").body, "home");
    assert_non_null(get_app_json("serve"));
    assert_non_null(get_app_json(format_text("static-page-server-%d", port + 1)));
    assert_int_equal(http_get(port + 1, "/").status, 401);
    assert_string_equal(get_with_headers(port + 1, "/", "Authorization: basic YTpi\r\n").body, "home");
    assert_string_equal(http_get(port + 2, "/").body, "home");
}

static void saved_site_resurrects_after_programs_have_moved(void **)
{
    int port = reserve_port();
    write_file("site/index.html", "home");
    run_shell_ok("mkdir old && cp %1$s %1$sd %1$s-tools %1$s-serve old", get_build_path("drover"));
    run_shell_ok("cd site && ../old/drover serve --port %d --host 127.0.0.1 --spa --name web && cd .. && "
                 "old/drover save && old/drover kill && mv old new && new/drover resurrect",
                 port);
    assert_string_equal(http_get(port, "/route").body, "home");

    run_drover_ok("upgrade %s", get_build_path("droverd"));
    run_shell_ok("rm -r new");
    pid_t old_pid = get_serving_pid("web", 0);
    kill(old_pid, SIGKILL);
    wait_for_replacement("web", 0, old_pid);
    assert_string_equal(http_get(port, "/route").body, "home");
}

static void deploy_and_rollback_apply_to_absolute_root_in_cwd(void **)
{
    int port = reserve_port();
    write_file("app/site/index.html", "1");
    run_shell_ok("cd app && drover serve \"$PWD/site\" %d --name web --host 127.0.0.1 --probation 0 && "
                 "drover deploy web",
                 port);
    write_file("app/site/index.html", "2");
    assert_string_equal(http_get(port, "/").body, "1");
    run_drover_ok("deploy web");
    assert_string_equal(http_get(port, "/").body, "2");
    run_drover_ok("rollback web");
    assert_string_equal(http_get(port, "/").body, "1");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(only_visible_files_inside_root_are_served),
        SYSTEM_TEST(spa_falls_back_to_root_asset_then_homepage),
        SYSTEM_TEST(listing_escapes_names_and_omits_dot_files),
        SYSTEM_TEST(conditions_and_ranges_select_status_and_bytes),
        SYSTEM_TEST(compressed_variant_follows_quality_values_unless_stale),
        SYSTEM_TEST(password_is_required_and_never_shown),
        SYSTEM_TEST(invalid_options_fail_with_their_cause),
        SYSTEM_TEST(swapped_root_is_served_at_once_despite_equal_size_and_mtime),
        SYSTEM_TEST(download_survives_rename_and_is_aborted_by_overwrite),
        SYSTEM_TEST(files_of_boundary_sizes_arrive_intact_directly_and_through_nginx),
        SYSTEM_TEST(loop_responds_while_storage_blocks),
        SYSTEM_TEST(pm2_files_and_dumps_start_static_sites),
        SYSTEM_TEST(saved_site_resurrects_after_programs_have_moved),
        SYSTEM_TEST(deploy_and_rollback_apply_to_absolute_root_in_cwd),
    };
    return RUN_TESTS(tests, argc, argv);
}
