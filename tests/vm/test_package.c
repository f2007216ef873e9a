/* The Debian packages, on a host without the source checkout. */
#include "tests/vm/guest.h"

static void c_program_builds_with_pkg_config(void **)
{
    clean_guest();
    run_shell_ok("sed '1,/^```c/d; /^```/,$d' /mnt/docs/libdrover.md >hello.c && "
                 "cc hello.c $(pkg-config --cflags --libs libdrover) -o /srv/hello");
    start_service("[app web]\ncommand = /srv/hello\nworkers = 2\nlisten = 127.0.0.1:80\n", "");
    assert_string_equal(http_get(80, "/").body, "hello\n");
    assert_string_equal(get_app_string("web", "runtime"), "native");
}

static void package_upgrade_keeps_primaries_and_workers_under_load(void **)
{
    static const char *const units[] = { "drover", "drover@shop", "drover-alice" };
    clean_guest();
    run_shell_ok(
        "dpkg-deb -R /mnt/packages/drover_*.deb next && sed -i '/^Version/s/$/+1/' next/DEBIAN/control && "
        "dpkg-deb -Znone -b next next.deb");
    start_service("[app web]\ncommand = " FIXTURES "server.js\nworkers = 2\nlisten = 127.0.0.1:80\n", "");
    write_file("/etc/drover/shop.ini", "[app shop]\ncommand = drover-demo\nlisten = 127.0.0.1:81\n");
    run_shell_ok("systemctl start drover@shop && drover startup -u alice");
    assert_responding_workers(80, 2);
    long primaries[countof(units)];
    for (size_t i = 0; i < countof(units); i++)
        primaries[i] = get_number_property(units[i], "MainPID");
    pid_t worker = get_serving_pid("web", 0);
    struct traffic *new_connection_traffic = start_steady_traffic(80, "/"),
                   *keep_alive_traffic = traffic_start(81, (struct load_options){ .rate = 20 });

    assert_string_equal(run_shell("dpkg --install next.deb").err, "");
    for (size_t i = 0; i < countof(units); i++) {
        assert_int_equal(get_number_property(units[i], "MainPID"), primaries[i]);
        assert_string_equal(run_shell_ok("readlink /proc/%ld/exe", primaries[i]),
                            "/usr/lib/drover/droverd\n");
    }
    assert_int_equal(get_serving_pid("web", 0), worker);
    run_shell_ok("systemctl restart drover && drover unstartup -u alice");
    assert_no_requests_lost(traffic_finish(new_connection_traffic));
    assert_no_requests_lost(traffic_finish(keep_alive_traffic));
}

static void package_removal_stops_services(void **)
{
    clean_guest();
    start_service(DEMO_APP, "");
    write_file("/etc/drover/shop.ini", "[app shop]\ncommand = drover-demo\nlisten = 127.0.0.1:81\n");
    run_shell_ok("systemctl start drover@shop && dpkg --remove drover");
    int errors[] = { http_get(80, "/").error, http_get(81, "/").error };
    run_shell_ok("dpkg --install /mnt/packages/drover_*.deb");
    assert_int_equal(errors[0], ECONNREFUSED);
    assert_int_equal(errors[1], ECONNREFUSED);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(c_program_builds_with_pkg_config),
        SYSTEM_TEST(package_upgrade_keeps_primaries_and_workers_under_load),
        SYSTEM_TEST(package_removal_stops_services),
    };
    return RUN_TESTS(tests, argc, argv);
}
