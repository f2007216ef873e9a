/* Tests locating and locking a primary's directories, and parsing its saved apps. */
#include <pwd.h>

#include "supervisor/base/instance_paths.h"
#include "supervisor/client/saved_apps.h"
#include "tests/harness/harness.h"

static struct instance_paths locate_paths(void)
{
    struct instance_paths paths;
    struct error err;
    assert_int_equal(instance_paths_locate(&paths, &err), 0);
    return paths;
}

static void default_paths_ignore_login_environment_variables(void **)
{
    unsetenv("DROVER_HOME");
    setenv("HOME", "/elsewhere", 1);
    setenv("XDG_STATE_HOME", "/state", 1);
    setenv("XDG_RUNTIME_DIR", "/run/user/1", 1);
    setenv("RUNTIME_DIRECTORY", "/run/ci-runner", 1);
    const struct passwd *user = getpwuid(geteuid());
    assert_string_equal(locate_paths().runtime_directory,
                        format_text("%s/.local/state/drover", user ? user->pw_dir : "/elsewhere"));
}

static void service_paths_use_run_lib_and_log_directories(void **)
{
    struct instance_paths service;
    struct error err;
    assert_false(instance_paths_locate_service(&service));
    unsetenv("DROVER_HOME");
    setenv("RUNTIME_DIRECTORY", "/run/drover", 1);
    assert_string_equal(locate_paths().state_directory, "/var/lib/drover");
    assert_int_equal(instance_paths_select_service("shop", &err), 0);
    assert_string_equal(locate_paths().runtime_directory, "/run/drover-shop");
    assert_string_equal(locate_paths().log_directory, "/var/log/drover-shop");
    assert_int_equal(instance_paths_select_service("../x", &err), -EINVAL);
}

static void instance_lock_fails_while_already_held(void **)
{
    struct instance_paths paths = locate_paths();
    struct error err;
    int lock = instance_paths_lock(&paths, &err);
    assert_true(lock >= 0);
    assert_int_equal(instance_paths_lock(&paths, &err), -EWOULDBLOCK);
    assert_contains(err.text, format_text("pid %d", getpid()));
    close(lock);
    AUTO_CLOSE int second_lock = instance_paths_lock(&paths, &err);
    assert_true(second_lock >= 0);
}

static const char format_1[] =
    "{\"version\":1,\"digests\":{\"a\":\"1-1-0\",\"b\":\"2-0-3\"}}\n"
    "{\"name\":\"a\",\"running\":true,\"digest\":\"1-1-0\",\"source\":{\"file\":\"/srv/a.ini\"}}\n"
    "{\"name\":\"b\",\"running\":false,\"count\":3,\"digest\":\"2-0-3\",\"source\":{}}\n";

static void saved_apps_parser_rejects_every_truncation(void **)
{
    struct error err;
    for (size_t size = 0; size < strlen(format_1) - 1; size++) {
        AUTO_JSON json_t *apps = nullptr;
        assert_int_equal(saved_apps_parse(format_1, size, &apps, &err), -EBADMSG);
    }
    AUTO_JSON json_t *apps = nullptr;
    assert_int_equal(saved_apps_parse(format_1, strlen(format_1), &apps, &err), 0);
    assert_int_equal(json_get_integer(json_array_get(apps, 1), "count"), 3);
    assert_int_equal(saved_apps_parse("{\"version\":2}", 13, &apps, &err), -EPROTO);

    struct instance_paths paths = locate_paths();
    assert_int_equal(instance_paths_create(&paths, &err), 0);
    assert_int_equal(saved_apps_write(&paths, apps, geteuid(), &err), 0);
    assert_string_equal(read_file("home/saved.jsonl"), format_1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(default_paths_ignore_login_environment_variables),
        SYSTEM_TEST(service_paths_use_run_lib_and_log_directories),
        SYSTEM_TEST(instance_lock_fails_while_already_held),
        SYSTEM_TEST(saved_apps_parser_rejects_every_truncation),
    };
    return RUN_TESTS(tests, argc, argv);
}
