/* The files that `make install` installs, after the checkout is deleted. tests/vm tests the Debian
 * packages. */
#include "tests/harness/harness.h"

static void use_installed_prefix(void)
{
    const char *prefix = get_build_path("apps/installed");
    setenv("PATH", format_text("%s/bin:%s", prefix, getenv("PATH")), 1);
    setenv("PKG_CONFIG_PATH", format_text("%s/lib/pkgconfig", prefix), 1);
    assert_string_equal(run_shell_ok("command -v drover"), format_text("%s/bin/drover\n", prefix));
}

static void installed_drover_clusters_reloads_and_upgrades_node_app(void **)
{
    use_installed_prefix();
    int port = reserve_port();
    run_drover_ok("start %s --name web --workers 2 --listen 127.0.0.1:%d", get_fixture_path("server.js"),
                  port);
    run_drover_ok("reload web");
    run_drover_ok("upgrade");
    struct pid_list workers = wait_for_serving("web", 2);
    for (int i = 0; i < workers.count; i++)
        WAIT_UNTIL(http_get(port, "/").pid == workers.pid[i]);
    /* Only the preload script counts requests, so this shows that it was installed. */
    WAIT_UNTIL(get_metric("drover_requests_total") >= 2);
}

static void documented_c_example_builds_with_pkg_config(void **)
{
    use_installed_prefix();
    run_shell_ok("sed '1,/^```c/d; /^```/,$d' %s >hello.c",
                 get_build_path("apps/installed/share/doc/drover/docs/libdrover.md"));
    run_shell_ok(
        "cc hello.c $(pkg-config --cflags --libs libdrover) -o shared && "
        "cc hello.c $(pkg-config --static --cflags --libs drover | sed 's/-ldrover/-l:libdrover.a/') -o "
        "static");
    static const char *const programs[] = { "shared", "static" };
    for (size_t i = 0; i < countof(programs); i++) {
        int port = reserve_port();
        run_drover_ok("start ./%s --workers 2 --listen 127.0.0.1:%d", programs[i], port);
        assert_string_equal(get_app_string(programs[i], "runtime"), "native");
        assert_string_equal(http_get(port, "/").body, "hello\n");
    }
}

static void uninstall_removes_all_files_from_destdir(void **)
{
    AUTO_FREE char *checkout = get_current_dir_name();
    const char *make =
        format_text("env -u MAKEFLAGS make -s -C %s -o all BUILD=%s PREFIX=/opt/drover DESTDIR='%s'",
                    checkout, get_build_path(""), get_temp_path("staging dir"));
    run_shell_ok("umask 077 && %s install", make);
    assert_contains(read_file("staging dir/opt/drover/lib/systemd/system/drover.service"),
                    "ExecStart=/opt/drover/bin/drover run");
    assert_string_equal(run_shell_ok("find 'staging dir/opt' ! -perm -444"), "");
    run_shell_ok("%s uninstall", make);
    assert_string_equal(run_shell_ok("find 'staging dir' ! -type d"), "");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(installed_drover_clusters_reloads_and_upgrades_node_app),
        SYSTEM_TEST(documented_c_example_builds_with_pkg_config),
        SYSTEM_TEST(uninstall_removes_all_files_from_destdir),
    };
    return RUN_TESTS(tests, argc, argv);
}
