/* `drover deploy`. */
#include <sys/stat.h>

#include "tests/harness/releases.h"

#define GIT "git -C app -c user.name=test -c user.email=test@localhost "

static int count_release_directories(void)
{
    return count_occurrences(run_shell_ok("find home/releases/web -mindepth 1 -maxdepth 1 -type d"), "\n");
}

static void deploy_version(int port, const char *version)
{
    write_web_server("app", version);
    run_drover_ok("deploy web");
    assert_serves_version(port, version);
}

static void assert_deploy_fails(const char *flags, const char *message)
{
    struct command_result deploy = run_drover("deploy web %s", flags);
    assert_int_equal(deploy.status, 1);
    assert_contains(deploy.err, message);
}

static void deploy_builds_in_new_directory_without_loss(void **)
{
    int port = start_web_app("workers = 1\nbuild_command = echo compiling && printf %s $PORT > built.txt");
    struct traffic *traffic = traffic_start(port, (struct load_options){ .rate = 100 });
    write_web_server("app", "v2");
    assert_contains(run_drover_ok("deploy web --silent"), "compiling");
    assert_string_equal(http_get(port, "/read/built.txt").body, format_text("%d", port));
    assert_false(file_exists("app/built.txt"));
    run_drover_ok("save");
    deploy_version(port, "v3");
    write_web_server("app", "broken");
    assert_deploy_fails("", "broken release");
    assert_no_requests_lost(traffic_finish(traffic));

    run_shell_ok("drover kill && drover resurrect");
    assert_serves_version(port, "v3");
    run_shell_ok("drover rollback web && drover reload web && drover startOrReload app/drover.ini");
    assert_serves_version(port, "v2");
}

static void deploy_runs_release_copy_of_script_however_it_is_named(void **)
{
    static const char *const targets[] = { "app/server.js --cwd app", "\"node $PWD/app/server.js\" --cwd app",
                                           "app/ecosystem.json" };
    write_file("app/ecosystem.json", "{\"name\": \"web\", \"script\": \"server.js\"}");
    for (size_t i = 0; i < countof(targets); i++) {
        TEST_CASE("%s", targets[i]);
        int port = reserve_port();
        write_web_server("app", "v1");
        run_drover_ok("start %s --name web --env PORT=%d --probation 0", targets[i], port);
        deploy_version(port, "v2");
        assert_string_equal(get_app_string("web", "script"),
                            format_text("%s/server.js", get_current_release_directory()));
        run_drover_ok("delete web");
    }
}

static void deploy_takes_git_ref_and_archives(void **)
{
    int port = start_web_app("");
    write_web_server("app", "v2");
    run_shell_ok(GIT "init -q && " GIT "add . && " GIT "commit -qm v2");
    write_web_server("app", "broken");
    run_drover_ok("deploy web --ref HEAD");
    assert_serves_version(port, "v2");
    assert_deploy_fails("--ref missing", "git archive failed");

    write_web_server("package", "v3");
    write_file("package/é.txt", "text");
    run_shell_ok("tar czf v3.tgz package && drover deploy web --from v3.tgz");
    assert_serves_version(port, "v3");
    assert_string_equal(read_file(format_text("%s/é.txt", get_current_release_directory())), "text");
    write_web_server("package", "v4");
    run_shell_ok(
        "cd package && python3 -m zipfile -c ../v4.zip server.js && drover deploy web --from ../v4.zip");
    assert_serves_version(port, "v4");
}

static void deploy_refuses_archive_that_is_corrupt_or_leaves_release(void **)
{
    int port = start_web_app("");
    write_file("outside/existing", "original");
    write_file("archives.py",
               "import os, tarfile\n"
               "outside = os.path.abspath('outside')\n"
               "FILE, SYMLINK, LINK = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE\n"
               "for name, members in {\n"
               "    'parent': [('../../../../outside/new', FILE, '')],\n"
               "    'absolute': [(outside + '/new', FILE, '')],\n"
               "    'symlink': [('link', SYMLINK, outside), ('link/new', FILE, '')],\n"
               "    'hardlink': [('link', LINK, outside + '/existing')],\n"
               "    'indirect': [('link', SYMLINK, outside), ('copy', LINK, 'link/existing')],\n"
               "}.items():\n"
               "    with tarfile.open(name + '.tar', 'w') as archive:\n"
               "        archive.add('app/server.js', 'server.js')\n"
               "        for path, kind, target in members:\n"
               "            member = tarfile.TarInfo(path)\n"
               "            member.type, member.linkname = kind, target\n"
               "            archive.addfile(member)\n");
    run_shell_ok(
        "python3 archives.py && tar czf - -C app . | head -c 200 > truncated.tar && echo text > text.tar");
    static const char *const names[] = { "parent",   "absolute",  "symlink", "hardlink",
                                         "indirect", "truncated", "text" };
    for (size_t i = 0; i < countof(names); i++) {
        TEST_CASE("%s", names[i]);
        assert_deploy_fails(format_text("--from %s.tar", names[i]), "web is unchanged: extract");
        assert_string_equal(run_shell_ok("ls outside && cat outside/existing"), "existing\noriginal");
        assert_int_equal(count_release_directories(), 0);
    }
    assert_serves_version(port, "v1");
}

static void deploy_stops_until_written_file_is_shared(void **)
{
    int port = start_web_app("keep_releases = 1");
    run_shell_ok(GIT "init -q && " GIT "add .");
    http_get(port, "/write/uploads/first.txt");
    assert_deploy_fails("", "uploads/first.txt");
    write_file("app/drover.ini", "%sshared_paths = uploads\n", read_file("app/drover.ini"));
    deploy_version(port, "v2");
    http_get(port, "/write/uploads/first.txt");
    assert_string_equal(read_file("app/uploads/first.txt"), "v1v2");

    http_get(port, "/write/state.json");
    assert_deploy_fails("", "state.json");
    run_shell_ok("sed -i 's/= uploads/= uploads, state.json/' app/drover.ini");
    deploy_version(port, "v3");
    deploy_version(port, "v4");
    assert_string_equal(http_get(port, "/read/state.json").body, "v2");
    assert_string_equal(http_get(port, "/read/uploads/first.txt").body, "v1v2");
}

static void pruning_spares_releases_that_are_in_use_or_hold_written_files(void **)
{
    int port = start_web_app("workers = 1\nkeep_releases = 1");
    deploy_version(port, "v2");
    const char *busy_directory = get_current_release_directory();
    struct connection *connection = http_connect(port);
    assert_string_equal(http_request(connection, "/").body, "v2");
    http_send_get(connection, "/slow");
    run_drover_ok("deploy web");
    assert_true(file_exists(busy_directory));
    write_file("finish", "%s", "");
    assert_string_equal(http_read(connection).body, "v2");
    wait_for_workers("web", nullptr, 1);

    write_file(format_text("%s/late.txt", busy_directory), "data");
    assert_contains(run_drover("deploy web").err, "late.txt");
    run_shell_ok("rm %s/late.txt", busy_directory);
    const char *last_directory = get_current_release_directory();
    deploy_version(port, "v3");
    assert_false(file_exists(busy_directory));
    assert_int_equal(count_release_directories(), 1 + file_exists(last_directory));
}

/* The build writes its pid to "building", and waits until "gate" exists. */
static const char *get_gated_build_settings(void)
{
    return format_text("workers = 1\nbuild_command = cd %s && echo $$ >> building && sh wait-for-gate",
                       get_temp_path(""));
}

static void write_gate_script(void)
{
    write_file("wait-for-gate", "until [ -e gate ]; do sleep 0.02; done; exit $(cat gate)\n");
}

static void killed_or_failed_deploy_leaves_running_release(void **)
{
    write_gate_script();
    int port = start_web_app(get_gated_build_settings());
    pid_t worker_pid = wait_for_serving("web", 1).pid[0];
    struct traffic *traffic = traffic_start(port, (struct load_options){ .rate = 50 });
    write_web_server("app", "v2");

    /* The extraction blocks on a FIFO. */
    run_shell_ok("mkfifo stream.tar");
    pid_t deploy_pid = start_background("drover deploy web --from stream.tar");
    WAIT_UNTIL(count_release_directories() == 1);
    kill(deploy_pid, SIGKILL);

    deploy_pid = start_background("drover deploy web");
    WAIT_UNTIL(*read_file("building"));
    kill(deploy_pid, SIGKILL);
    WAIT_UNTIL(!is_process_alive((pid_t)strtol(read_file("building"), nullptr, 10)));

    write_file("gate", "3");
    assert_deploy_fails("", "build_command exited with code 3");
    assert_int_equal(wait_for_workers("web", nullptr, 1).pid[0], worker_pid);
    assert_int_equal(json_array_size(get_releases()), 1);

    /* The primary completes a rollout by itself. */
    write_file("gate", "0");
    run_shell_ok("sed -i 's/probation = 0/probation = 1s/' app/drover.ini");
    deploy_pid = start_background("drover deploy web");
    WAIT_UNTIL(strcmp(get_app_string("web", "state"), "reloading") == 0);
    kill(deploy_pid, SIGKILL);
    run_shell_ok("sed -i 's/probation = 1s/probation = 0/' app/drover.ini");
    deploy_version(port, "v3");
    assert_int_equal(count_release_directories(), 2);
    assert_no_requests_lost(traffic_finish(traffic));
}

static void deploy_runs_pre_deploy_once_and_is_cancelled_if_killed_during_it(void **)
{
    write_gate_script();
    write_file("gate", "0");
    int port = start_web_app(format_text(
        "workers = 1\npre_deploy = date +%%N > generated && cd %s && echo >> runs && sh wait-for-gate",
        get_temp_path("")));
    deploy_version(port, "v2");
    deploy_version(port, "v3");
    run_drover_ok("rollback web");
    assert_string_equal(read_file("runs"), "\n\n\n");

    run_shell_ok("rm gate");
    pid_t deploy_pid = start_background("drover deploy web");
    WAIT_UNTIL(strlen(read_file("runs")) == 4);
    kill(deploy_pid, SIGKILL);
    wait_for_exit(deploy_pid);
    run_drover_ok("ping");
    write_file("gate", "0");
    wait_for_log("a deploy is cancelled");
    assert_serves_version(port, "v2");
}

static void concurrent_deploys_are_serialized(void **)
{
    write_gate_script();
    int port = start_web_app(get_gated_build_settings());
    write_web_server("second", "v3");
    pid_t first_pid = start_background("drover deploy web");
    WAIT_UNTIL(*read_file("building"));
    pid_t second_pid = start_background("drover deploy web --from second");
    WAIT_UNTIL(strstr(get_process_output(second_pid), "waiting for another deploy"));
    assert_int_equal(count_occurrences(read_file("building"), "\n"), 1);
    write_file("gate", "0");
    assert_int_equal(wait_for_exit(first_pid).status, 0);
    assert_int_equal(wait_for_exit(second_pid).status, 0);
    assert_serves_version(port, "v3");
}

static void deploy_builds_and_runs_as_app_user(void **)
{
    if (geteuid() != 0)
        skip();
    assert_int_equal(chmod(get_temp_path(""), 0755), 0);
    write_file("app/run", "#!/bin/sh\nexec sleep 1000\n");
    run_drover_ok("start ./run --cwd app --name web --user nobody --min-uptime 100ms --probation 0 "
                  "--shared-paths uploads "
                  "--build-command 'id -un > uploads/user && touch built'");
    run_drover_ok("deploy web");
    assert_string_equal(read_file("app/uploads/user"), "nobody\n");
    assert_contains(get_current_release_directory(), "/app.releases/web/");
}

static void app_stays_saved_and_is_resurrected_after_deploy(void **)
{
    int port = start_web_app("");
    run_drover_ok("save");
    deploy_version(port, "v2");
    assert_not_contains(run_drover_ok("status"), "unsaved");
    write_web_server("app", "broken");
    run_shell_ok("drover kill && drover resurrect");
    assert_serves_version(port, "v2");
    assert_not_contains(run_drover_ok("status"), "unsaved");
    run_drover_ok("reload web --env WORD=hello");
    assert_contains(run_drover_ok("status"), "unsaved");
}

static const char *get_newest_commit(void)
{
    return json_get_string(json_array_get(get_releases(), 0), "commit") ?: "none";
}

static const char *commit_version(const char *version)
{
    write_web_server("app", version);
    run_shell_ok(GIT "init -q && " GIT "add . && " GIT "commit -qm %s", version);
    return run_shell_ok(GIT "log -1 --pretty=format:%%H");
}

static void releases_show_git_commit_of_working_tree_and_ref(void **)
{
    start_web_app("");
    assert_string_equal(get_newest_commit(), "none");
    const char *first_commit = commit_version("v2");
    run_drover_ok("reload web");
    assert_string_equal(get_newest_commit(), first_commit);
    const char *second_commit = commit_version("v3");
    write_web_server("app", "v4");
    run_drover_ok("deploy web");
    assert_contains(run_drover_ok("releases web"), format_text(" %.7s-dirty ", second_commit));
    run_shell_ok("drover deploy web --ref HEAD~ && drover reload web --kill-timeout 7s");
    assert_string_equal(get_newest_commit(), first_commit);
    write_web_server("app/untracked", "v5");
    run_drover_ok("deploy web --from app/untracked");
    assert_string_equal(get_newest_commit(), "none");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(deploy_builds_in_new_directory_without_loss),
        SYSTEM_TEST(deploy_runs_release_copy_of_script_however_it_is_named),
        SYSTEM_TEST(deploy_takes_git_ref_and_archives),
        SYSTEM_TEST(deploy_refuses_archive_that_is_corrupt_or_leaves_release),
        SYSTEM_TEST(deploy_stops_until_written_file_is_shared),
        SYSTEM_TEST(pruning_spares_releases_that_are_in_use_or_hold_written_files),
        SYSTEM_TEST(killed_or_failed_deploy_leaves_running_release),
        SYSTEM_TEST(deploy_runs_pre_deploy_once_and_is_cancelled_if_killed_during_it),
        SYSTEM_TEST(concurrent_deploys_are_serialized),
        SYSTEM_TEST(deploy_builds_and_runs_as_app_user),
        SYSTEM_TEST(app_stays_saved_and_is_resurrected_after_deploy),
        SYSTEM_TEST(releases_show_git_commit_of_working_tree_and_ref),
    };
    return RUN_TESTS(tests, argc, argv);
}
