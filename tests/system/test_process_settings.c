/* The settings that configure a worker's process, on every runtime. */
#include "tests/harness/plain.h"

#include <sched.h>
#include <sys/resource.h>

constexpr int NOBODY_UID = 65534;

static void require_root(void)
{
    if (geteuid() != 0)
        skip();
}

static cpu_set_t get_affinity(pid_t pid)
{
    cpu_set_t set;
    assert_int_equal(sched_getaffinity(pid, sizeof set, &set), 0);
    return set;
}

static void process_limits_apply_to_every_runtime(void **)
{
    const char *const programs[] = { "'sleep 1000' --min-uptime 10ms", get_fixture_path("server.js"),
                                     get_build_path("drover-demo") };
    int cpu = sched_getcpu();
    for (size_t i = 0; i < countof(programs); i++) {
        TEST_CASE("%s", programs[i]);
        reserve_plain_port();
        pid_t primary = start_primary(
            "%s --name web --umask 027 --nofile 777 --nice 19 --cpu-affinity %d --threadpool-size 7",
            programs[i], cpu);
        pid_t worker = wait_for_serving("web", 1).pid[0];
        /* A short min_uptime can elapse before the exec. */
        WAIT_UNTIL(run_shell("grep -qz ^UV_THREADPOOL_SIZE=7 /proc/%d/environ", worker).status == 0);
        assert_contains(read_file(format_text("/proc/%d/status", worker)), "Umask:\t0027");
        struct rlimit file_limit;
        assert_int_equal(prlimit(worker, RLIMIT_NOFILE, nullptr, &file_limit), 0);
        assert_int_equal(file_limit.rlim_cur, 777);
        assert_int_equal(getpriority(PRIO_PROCESS, (id_t)worker), 19);
        cpu_set_t cpus = get_affinity(worker);
        assert_true(CPU_COUNT(&cpus) == 1 && CPU_ISSET(cpu, &cpus));
        stop_primary(primary);
    }
}

static void cpu_affinity_auto_gives_each_slot_its_own_cpu(void **)
{
    reserve_plain_port();
    struct pid_list workers = run_plain_app("bind listen", 2, "--cpu-affinity auto");
    cpu_set_t test_cpus = get_affinity(0), first = get_affinity(workers.pid[0]),
              second = get_affinity(workers.pid[1]);
    assert_true(CPU_COUNT(&first) == 1 && CPU_COUNT(&second) == 1);
    assert_int_equal(CPU_EQUAL(&first, &second), CPU_COUNT(&test_cpus) == 1);
}

static void stop_signal_is_configurable(void **)
{
    write_file("web",
               "#!/bin/sh\ntrap 'echo got USR2; exit' USR2\necho armed\nwhile :; do sleep 0.02; done\n");
    pid_t primary = start_primary("./web --stop-signal SIGUSR2");
    wait_for_log("armed");
    stop_primary(primary);
    assert_contains(read_primary_log(), "got USR2");
}

static void interpreter_is_selected_from_shebang_or_extension(void **)
{
    write_file("by-extension.py", "print('sum', 20 + 1)\n");
    write_file("by-extension.sh", "echo sum $((20 + 2))\n");
    run_shell_ok("chmod -x %s", write_file("by-shebang.py", "#!/usr/bin/env sh\necho sum $((20 + 3))\n"));
    static const char *const scripts[] = { "by-extension.py", "by-extension.sh", "by-shebang.py" };
    for (size_t i = 0; i < countof(scripts); i++) {
        TEST_CASE("%s", scripts[i]);
        assert_contains(run_drover_ok("run %s --autorestart=false", scripts[i]),
                        format_text("sum %zu", 21 + i));
    }
}

/* Copies plain_server to where the user nobody can run it, and returns the arguments that run it with
 * `steps`. */
static const char *prepare_nobody_target(const char *steps)
{
    run_shell_ok("chmod 755 . && cp %s .", get_fixture_path("plain_server"));
    return format_text("'./plain_server %s' --name web --user nobody --group daemon", steps);
}

static void workers_of_another_user_share_port(void **)
{
    require_root();
    int port = reserve_plain_port();
    start_primary("%s -i 2 --wait-ready --probation 0", prepare_nobody_target("bind listen ready"));
    struct pid_list workers = wait_for_serving("web", 2);
    assert_int_equal(get_process_status_field(workers.pid[0], "Uid"), NOBODY_UID);
    assert_int_equal(get_process_status_field(workers.pid[0], "Gid"), 1);
    assert_not_contains(read_file(format_text("/proc/%d/status", workers.pid[0])), "Groups:\t0 ");
    assert_all_workers_respond(port, &workers);
    assert_reloads_without_loss(port, "/slow?ms=20");
}

/* Starts the primary in a new network namespace, where port 80 is both free and privileged. */
static pid_t run_on_port_80(const char *arguments)
{
    require_root();
    if (run_shell("unshare --net true").status != 0)
        skip();
    setenv("PORT", "80", 1);
    return start_background("unshare --net drover run %s", arguments);
}

static void privileged_port_is_denied_to_another_user(void **)
{
    pid_t primary = run_on_port_80(prepare_nobody_target("bind listen"));
    WAIT_UNTIL(strstr(get_process_output(primary), "Permission denied"));
    assert_not_contains(get_process_output(primary), "is ready");
}

static void privileged_port_is_bound_when_listen_names_it(void **)
{
    run_on_port_80(format_text("%s --listen 127.0.0.1:80", prepare_nobody_target("bind listen")));
    wait_for_serving("web", 1);
}

static void socket_path_is_denied_when_user_cannot_write_it(void **)
{
    require_root();
    write_file("web.js", "require('http').createServer().listen('%s')\n", get_temp_path("web.sock"));
    run_shell_ok("chmod 755 . && cp -r %s %s %s .", get_build_path("drover"), get_build_path("droverd"),
                 get_build_path("node"));
    pid_t primary = start_background("./drover run web.js --user nobody");
    WAIT_UNTIL(strstr(get_process_output(primary), "EACCES"));
    assert_contains(get_process_output(primary), "web.sock");
    assert_false(file_exists("web.sock"));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(process_limits_apply_to_every_runtime),
        SYSTEM_TEST(cpu_affinity_auto_gives_each_slot_its_own_cpu),
        SYSTEM_TEST(stop_signal_is_configurable),
        SYSTEM_TEST(interpreter_is_selected_from_shebang_or_extension),
        SYSTEM_TEST(workers_of_another_user_share_port),
        SYSTEM_TEST(privileged_port_is_denied_to_another_user),
        SYSTEM_TEST(privileged_port_is_bound_when_listen_names_it),
        SYSTEM_TEST(socket_path_is_denied_when_user_cannot_write_it),
    };
    return RUN_TESTS(tests, argc, argv);
}
