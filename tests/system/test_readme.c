/* Runs the README's commands, changing only their ports, time limits and `git pull`. */
#include "tests/harness/harness.h"

static const char *repository_root;

static const char *get_readme_block(int block_number)
{
    return run_shell_ok(
        "awk '/^```sh/ { inside = ++blocks == %d; next } /^```/ { inside = 0 } inside' %s/README.md",
        block_number, repository_root);
}

static void make_run_starts_one_worker_per_cpu(void **)
{
    assert_contains(get_readme_block(1), "make deps run ");
    assert_contains(get_readme_block(1), "make deps test ");
    assert_contains(read_file(format_text("%s/.ci/run", repository_root)), "\nmake deps test\n");

    int port = reserve_port();
    const char *recipe =
        run_shell_ok("env -u MAKEFLAGS make -s -C %s -n -o all run BUILD=%s | sed 's/:8080/:%d/'",
                     repository_root, get_build_path(""), port);
    assert_contains(recipe, format_text("127.0.0.1:%d", port));
    pid_t primary = start_background("%s", recipe);
    WAIT_UNTIL(http_get(port, "/").status == 200);
    wait_for_serving(nullptr, (int)get_app_number(nullptr, "count"));
    assert_in_range(get_app_number(nullptr, "count"), 1, strtol(run_shell_ok("nproc"), nullptr, 10));
    stop_primary(primary);
}

static void readme_app_commands_succeed(void **)
{
    int port = reserve_ports(2);
    setenv("PORT", format_text("%d", port), 1);
    run_shell_ok("cp %s server.js", get_fixture_path("server.js"));
    write_file("commands", "%s", get_readme_block(2));
    /* Like a pull, this overwrites the file in place. */
    run_shell_ok("sed -i 's/^git pull /echo >> server.js /' commands");
    run_shell_ok("sed -i 's/ 8000\"/ %d\" --min-uptime 20s/; s/ --yes/& --max-recovery "
                 "20s/; s|^drover kill|curl "
                 "-fs 127.0.0.1:%d 127.0.0.1:%d\\n&|' commands",
                 port + 1, port, port + 1);
    const char *output = run_shell_ok("sh -e commands");
    assert_contains(output, "kill-worker");
    assert_contains(output, "Directory listing");
    assert_int_equal(http_get(port, "/").error, ECONNREFUSED);
}

static void readme_lists_every_page_and_links_resolve(void **)
{
    assert_string_equal(
        run_shell_ok("cd %s && for page in docs/*.md; do grep -qF \"($page)\" README.md || echo $page; done",
                     repository_root),
        "");
    assert_string_equal(
        run_shell_ok("cd %s && for page in README.md docs/*.md; do grep -o '](\\([^)#:]*\\)[)#]' $page | "
                     "sed 's/^..//; s/.$//' | while read -r link; do "
                     "[ -e \"$(dirname $page)/$link\" ] || echo $page $link; done; done",
                     repository_root),
        "");
}

int main(int argc, char **argv)
{
    AUTO_FREE char *directory = get_current_dir_name();
    repository_root = directory;
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(make_run_starts_one_worker_per_cpu),
        SYSTEM_TEST(readme_app_commands_succeed),
        SYSTEM_TEST(readme_lists_every_page_and_links_resolve),
    };
    return RUN_TESTS(tests, argc, argv);
}
