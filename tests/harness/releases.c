#include "tests/harness/releases.h"

void write_web_server(const char *directory, const char *version)
{
    write_file(
        format_text("%s/server.js", directory),
        "const fs = require('fs'), version = '%s';\n"
        "if (version === 'broken') throw new Error('broken release');\n"
        "require('http').createServer(({ url }, response) => {\n"
        "  if (url === '/hang') Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);\n"
        "  if (url === '/slow') return setInterval(() => fs.existsSync('%s') && response.end(version), 20);\n"
        "  if (url.startsWith('/write/')) {\n"
        "    fs.mkdirSync(require('path').dirname(url.slice(7)), { recursive: true });\n"
        "    fs.appendFileSync(url.slice(7), version);\n"
        "  }\n"
        "  response.end(url.startsWith('/read/') ? fs.readFileSync(url.slice(6)) : version);\n"
        "}).listen(process.env.PORT, '127.0.0.1');\n",
        version, get_temp_path("finish"));
}

int start_web_app(const char *settings)
{
    int port = reserve_port();
    write_web_server("app", "v1");
    write_file("app/drover.ini", "[app web]\ncommand = server.js\nenv.PORT = %d\nprobation = 0\n%s\n", port,
               settings);
    run_drover_ok("start app/drover.ini");
    return port;
}

void assert_serves_version(int port, const char *version)
{
    wait_for_workers("web", nullptr, (int)get_app_number("web", "count"));
    struct response response = http_get(port, "/");
    assert_int_equal(response.status, 200);
    assert_string_equal(response.body, version);
}

json_t *get_releases(void)
{
    return parse_json(run_drover_ok("releases web --json"));
}

const char *get_current_release_directory(void)
{
    json_t *releases = get_releases(), *release;
    size_t i;
    json_array_foreach (releases, i, release)
        if (json_get_bool(release, "current"))
            return json_get_string(release, "directory");
    FAIL("no release is current");
}
