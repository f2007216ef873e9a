/* The guest reboots between these two tests. tests/vm/guest selects them by their name prefixes. */
#include "tests/vm/guest.h"

static void before_reboot_service_and_startup_unit_serve(void **)
{
    clean_guest();
    write_app_config(DEMO_APP);
    run_shell_ok("systemctl enable --now drover && drover startup -u alice");
    run_shell_ok(RUN_AS(
        "alice") "sh -c 'cd /home/alice && drover start drover-demo --name mine --listen 127.0.0.1:8080 && "
                 "drover scale mine 3 && drover save'");
    assert_responding_workers(80, 2);
    assert_responding_workers(8080, 3);
}

static void after_reboot_service_and_startup_unit_restore_apps(void **)
{
    require_guest();
    WAIT_UNTIL_IN_GUEST(get_worker_pids("web", "serving").count == 2);
    assert_responding_workers(80, 2);
    setenv("DROVER_HOME", "/home/alice/.local/state/drover", 1);
    WAIT_UNTIL_IN_GUEST(get_worker_pids("mine", "serving").count == 3);
    assert_responding_workers(8080, 3);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(before_reboot_service_and_startup_unit_serve),
        SYSTEM_TEST(after_reboot_service_and_startup_unit_restore_apps),
    };
    return RUN_TESTS(tests, argc, argv);
}
