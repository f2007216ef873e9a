/* Each way to install drover, in a copy of a bare root file system from tests/dist/setup. The user alice has
 * no privileges, and the output of `make dist` is at /mnt/dist. */
#include "tests/harness/harness.h"

#define TARBALL "/mnt/dist/drover-" DROVER_VERSION "-linux-$(uname -m).tar.gz"
#define NEXT_VERSION "999.0.0"

/* ---- The root file system */

static const char *format_root_command(const char *user, const char *command)
{
    setenv("ROOT_COMMAND", command, 1);
    AUTO_FREE char *runner = realpath("tests/dist/run-in-root", nullptr);
    return format_text("%s root %s \"$ROOT_COMMAND\" packages", runner, user);
}

#define run_as(user, ...) run_shell("%s", format_root_command(user, format_text(__VA_ARGS__)))
#define run_as_ok(user, ...) assert_succeeded(run_as(user, __VA_ARGS__))

static const char *assert_succeeded(struct command_result result)
{
    if (result.status != 0)
        FAIL("`%s` exited with %d:\n%s%s", getenv("ROOT_COMMAND"), result.status, result.out, result.err);
    return result.out;
}

static void create_root(const char *name)
{
    run_shell_ok("cp -a --reflink=auto %s root && mkdir -p packages/dist packages/deb && cp %s packages",
                 get_build_path(format_text("rootfs/%s", name)), get_fixture_path("server.js"));
    run_shell_ok("cd %s && cp -R --parents dist/npm dist/SHA256SUMS dist/*.tar.gz deb/*.deb %s",
                 get_build_path(""), get_temp_path("packages"));
    write_file("packages/server.py", "import http.server, os\n"
                                     "class Handler(http.server.BaseHTTPRequestHandler):\n"
                                     "    def do_GET(self):\n"
                                     "        body = b'%%d' %% os.getpid()\n"
                                     "        self.send_response(200)\n"
                                     "        self.send_header('Content-Length', str(len(body)))\n"
                                     "        self.end_headers()\n"
                                     "        self.wfile.write(body)\n"
                                     "address = ('127.0.0.1', int(os.environ['APP_PORT']))\n"
                                     "http.server.ThreadingHTTPServer(address, Handler).serve_forever()\n");
    run_shell_ok("chmod -R a+rX packages");
}

/* ---- Apps. `drover` is the shell command that runs the CLI. */

struct app_ports {
    int node, python;
};

static struct app_ports start_apps(const char *drover)
{
    struct app_ports ports = { reserve_port(), reserve_port() };
    run_as_ok("alice", "PORT=%d %s start /mnt/server.js --name node -i 2 --probation 0", ports.node, drover);
    run_as_ok("alice", "APP_PORT=%d %s start /mnt/server.py --name python -i 2 --probation 0", ports.python,
              drover);
    return ports;
}

static struct pid_list wait_for_two_responding_pids(int port)
{
    struct pid_list pids = { 1, { http_get(port, "/").pid } };
    assert_true(pids.pid[0] > 0);
    WAIT_UNTIL((pids.pid[1] = http_get(port, "/").pid) != pids.pid[0] && pids.pid[1] > 0);
    pids.count = 2;
    return pids;
}

static bool has_addon_loaded(pid_t pid)
{
    return strstr(run_shell("cat /proc/%d/maps", pid).out, "/node/addon.node\n");
}

static void assert_reload_is_lossless(const char *drover, const char *app, int port)
{
    TEST_CASE("reload %s", app);
    struct pid_list before = wait_for_two_responding_pids(port);
    struct traffic *traffic =
        traffic_start(port, (struct load_options){ .rate = 50, .new_connections = true });
    run_as_ok("alice", "%s reload %s", drover, app);
    assert_no_requests_lost(traffic_finish(traffic));
    struct pid_list after = wait_for_two_responding_pids(port);
    assert_false(pid_list_contains(&before, after.pid[0]) || pid_list_contains(&before, after.pid[1]));
}

static void assert_apps_reload(const char *drover, struct app_ports ports)
{
    assert_reload_is_lossless(drover, "node", ports.node);
    assert_reload_is_lossless(drover, "python", ports.python);
    pid_t worker = http_get(ports.node, "/").pid;
    WAIT_UNTIL(has_addon_loaded(worker));
}

static void assert_apps_cluster_and_reload(const char *drover)
{
    assert_apps_reload(drover, start_apps(drover));
    run_as_ok("alice", "%s kill", drover);
}

/* ---- The tarball */

static void install_tarball(void)
{
    create_root("bare");
    run_as_ok("alice", "mkdir .local && tar -C .local --strip-components=1 -xf " TARBALL);
}

static void tarball_clusters_and_reloads_apps_after_it_is_moved(void **)
{
    create_root("bare");
    run_as_ok("alice", "(cd /mnt/dist && sha256sum --check SHA256SUMS) && tar -xf " TARBALL);
    run_as_ok("alice", "mv drover-* 'other name'");
    assert_apps_cluster_and_reload("'other name/bin/drover'");
}

static void tarball_programs_run_with_only_glibc_2_34(void **)
{
    run_shell_ok("cp -a %s root && mkdir root/dev root/proc root/tmp root/app && "
                 "tar -C root --strip-components=1 -xf %s/drover-*.tar.gz",
                 get_build_path("rootfs/glibc"), get_build_path("dist"));
    assert_contains(run_shell_ok("chroot root /lib64/ld-linux-x86-64.so.2 --version"), "version 2.34");
    const char *drover =
        write_file("drover", "#!/bin/sh\nmount --rbind /dev root/dev && mount --rbind /proc root/proc && "
                             "DROVER_HOME=/tmp/home exec chroot root /bin/drover \"$@\"\n");
    int port = reserve_port(), dashboard_port = reserve_port();
    run_shell_ok("unshare -m %s start /bin/drover-demo --name web -i 2 --probation 0 --listen 127.0.0.1:%d",
                 drover, port);
    run_shell_ok("unshare -m %s reload web && unshare -m %s upgrade", drover, drover);
    assert_int_equal(http_get(port, "/").status, 200);
    assert_contains(run_shell_ok("unshare -m %s events", drover), "upgraded to");
    start_background("unshare -m %s dashboard --listen 127.0.0.1:%d", drover, dashboard_port);
    WAIT_UNTIL(http_get(dashboard_port, "/").status == 200);
    /* Every symbol is bound at load time. */
    run_shell_ok(
        "for file in $(cd root && find lib/drover -maxdepth 1 -type f) lib/drover/node/addon.node; do "
        "chroot root /lib64/ld-linux-x86-64.so.2 --list /$file || exit; done");
    run_shell_ok("unshare -m %s kill", drover);
}

static void top_draws_without_system_terminfo(void **)
{
    install_tarball();
    start_apps("drover");
    run_shell_ok("rm -rf root/etc/terminfo root/usr/lib/terminfo root/lib/terminfo root/usr/share/terminfo");
    pid_t top = start_background(
        "%s", format_root_command("alice", "TERM=xterm-256color script -qfc 'drover top' /dev/null"));
    WAIT_UNTIL(strstr(get_process_output(top), "python"));
    assert_contains(get_process_output(top), "\033[?1049h");
}

static void deploy_extracts_each_compression_format_without_external_programs(void **)
{
    install_tarball();
    int port = reserve_port();
    run_as_ok("alice",
              "mkdir app && cp /mnt/server.js app && cd app && "
              "PORT=%d drover start server.js --name web -i 1 --probation 0",
              port);
    run_shell_ok("rm root/usr/bin/gzip root/usr/bin/tar");
    static const char *const extensions[] = { "gz", "xz" };
    for (size_t i = 0; i < countof(extensions); i++) {
        TEST_CASE("%s", extensions[i]);
        pid_t old_worker = http_get(port, "/").pid;
        run_shell_ok("cd packages && tar -caf app.tar.%s server.js server.py", extensions[i]);
        run_as_ok("alice", "drover deploy web --from /mnt/app.tar.%s", extensions[i]);
        pid_t new_worker = http_get(port, "/").pid;
        assert_true(new_worker > 0 && new_worker != old_worker);
    }
}

static void dashboard_relinks_with_another_libmicrohttpd(void **)
{
    run_shell_ok(
        "tar --strip-components=1 -xf %s/drover-*.tar.gz && cd share/doc/drover/licenses && "
        "test -s LGPL-2.1 && test -s chart.js.txt && dpkg-source -x relink/libmicrohttpd_*.dsc source && "
        "xz -dc relink/drover-dashboard.o.xz >dashboard.o && "
        "cc dashboard.o -lmicrohttpd -lm -o ../../../../lib/drover/drover-dashboard",
        get_build_path("dist"));
    int port = reserve_port();
    start_background("bin/drover dashboard --listen 127.0.0.1:%d", port);
    WAIT_UNTIL(http_get(port, "/").status == 200);
}

static void check_binaries_rejects_newer_symbols_and_other_libraries(void **)
{
    static const struct {
        const char *call, *flags, *message;
    } cases[] = {
        { "rand()", "", nullptr },
        { "arc4random()", "", "GLIBC_2.36" },
        { "arc4random()", "-shared -fPIC", "GLIBC_2.36" },
        { "rand()", "-Wl,--no-as-needed -lz", "libz.so.1" },
    };
    AUTO_FREE char *checker = realpath("packaging/check-binaries", nullptr);
    for (size_t i = 0; i < countof(cases); i++) {
        TEST_CASE("%s %s", cases[i].call, cases[i].flags);
        write_file("files/main.c", "#include <stdlib.h>\nint main(void) { return %s; }\n", cases[i].call);
        run_shell_ok("cc files/main.c %s -o files/program", cases[i].flags);
        struct command_result result = run_shell("%s files", checker);
        assert_int_equal(result.status, cases[i].message ? 1 : 0);
        assert_contains(result.err, cases[i].message ?: "");
    }
}

static void tarball_provides_pm2_only_through_documented_link(void **)
{
    install_tarball();
    assert_string_equal(run_as_ok("alice", "find .local -name pm2"), "");
    const char *link_command =
        run_shell_ok("grep '^command -v pm2' root/home/alice/.local/share/doc/drover/docs/install.md");
    write_file("root/usr/local/bin/pm2", "#!/bin/sh\necho real PM2\n");
    run_as_ok("alice", "%s", link_command);
    assert_string_equal(run_as_ok("alice", "pm2"), "real PM2\n");
    run_shell_ok("rm root/usr/local/bin/pm2");
    run_as_ok("alice", "%s", link_command);
    assert_string_equal(run_as_ok("alice", "pm2 jlist"), "[]\n");
}

/* ---- npm */

static void publish_packages(const char *paths)
{
    run_shell_ok(
        "for package in %s; do npm publish --userconfig npmrc --cache npm-cache $package || exit; done",
        paths);
}

/* The registry has no uplink. Its pm2 is a stand-in that has PM2's package name and command. */
static void create_root_with_registry(void)
{
    create_root("bare");
    int port = reserve_port();
    write_file("registry.yaml", "storage: ./storage\nmax_body_size: 100mb\nweb: { enable: false }\n"
                                "log: { type: stdout, level: warn }\n"
                                "packages: { '**': { access: $all, publish: $all } }\n");
    start_background("%s --config registry.yaml --listen 127.0.0.1:%d",
                     get_build_path("rootfs/registry/node_modules/.bin/verdaccio"), port);
    write_file("npmrc",
               "registry=http://127.0.0.1:%d/\n//127.0.0.1:%d/:_authToken=unused\n"
               "audit=false\nfund=false\nupdate-notifier=false\nprefix=${HOME}/.local\n",
               port, port);
    run_shell_ok("install -m 644 npmrc root/home/alice/.npmrc");
    write_file("pm2/package.json",
               "{ \"name\": \"pm2\", \"version\": \"7.1.4\", \"bin\": { \"pm2\": \"bin/pm2\" } }");
    write_file("pm2/bin/pm2", "#!/bin/sh\necho real PM2\n");
    WAIT_UNTIL_WITHIN(3 * DEFAULT_TIMEOUT_MS, http_get(port, "/-/ping").status == 200);
    publish_packages("./packages/dist/npm/*.tgz ./pm2");
}

static void publish_next_version(void)
{
    run_shell_ok(
        "for file in packages/dist/npm/*.tgz; do directory=next/${file##*/}.d && mkdir -p $directory && "
        "tar -C $directory --strip-components=1 -xf $file && "
        "sed -i 's/\"" DROVER_VERSION "\"/\"" NEXT_VERSION "\"/' $directory/package.json || exit; done");
    publish_packages("./next/*");
}

static void assert_is_elf_file(const char *path)
{
    assert_string_equal(run_as_ok("alice", "head -c 4 %s", path), "\177ELF");
}

static void npm_global_install_links_binary_and_clusters_apps(void **)
{
    create_root_with_registry();
    run_as_ok("alice", "npm install --global --ignore-scripts drover");
    assert_is_elf_file(".local/bin/drover");
    assert_string_equal(run_as_ok("alice", "ls .local/bin"), "drover\n");
    assert_apps_cluster_and_reload("drover");
}

static void npm_project_install_links_binary_and_clusters_apps(void **)
{
    create_root_with_registry();
    static const char *const commands[] = { "install --install-strategy=nested drover", "install drover",
                                            "ci --ignore-scripts" };
    for (size_t i = 0; i < countof(commands); i++) {
        TEST_CASE("npm %s", commands[i]);
        run_as_ok("alice", "rm -rf node_modules %s && npm %s", i == 1 ? "package-lock.json" : "",
                  commands[i]);
        assert_is_elf_file("node_modules/.bin/drover");
        assert_string_equal(run_as_ok("alice", "ls node_modules/.bin"), "drover\n");
        assert_not_contains(read_file("root/home/alice/package-lock.json"), "hasInstallScript");
    }
    assert_apps_cluster_and_reload("npx --no drover");
}

static void npx_clusters_apps_without_installation(void **)
{
    create_root_with_registry();
    assert_apps_cluster_and_reload("npx --yes drover");
}

static void npm_installs_platform_tarball_without_registry(void **)
{
    create_root("bare");
    run_as_ok("alice", "npm install --global --offline --prefix .local /mnt/dist/npm/drover-linux-*.tgz");
    assert_is_elf_file(".local/bin/drover");
    assert_apps_cluster_and_reload("drover");
}

static void assert_node_worker_respawns_with_addon(int port)
{
    struct pid_list before = wait_for_two_responding_pids(port);
    kill(before.pid[0], SIGKILL);
    pid_t worker;
    WAIT_UNTIL((worker = http_get(port, "/").pid) > 0 && !pid_list_contains(&before, worker));
    WAIT_UNTIL(has_addon_loaded(worker));
}

/* Runs the unit's ExecStart with a shell, whose quoting is the same except for $$. */
static void start_unit(const char *unit)
{
    write_file("packages/unit.service", "%s", unit);
    run_shell_ok("sed -n 's/\\$\\$/$/g; s/^Environment=/export /p; s/^ExecStart=/exec /p' "
                 "packages/unit.service >packages/start");
    start_background("%s", format_root_command("alice", "exec sh /mnt/start"));
}

static void primary_and_unit_work_after_npm_replaces_and_moves_files(void **)
{
    create_root_with_registry();
    run_as_ok("alice", "npm install --global drover");
    struct app_ports ports = start_apps("drover");
    const char *unit = run_as_ok("alice", "drover startup --print");
    run_as_ok("root", "mkdir -p /run/systemd/system /etc/systemd/system/multi-user.target.wants && "
                      "touch /etc/systemd/system/multi-user.target.wants/drover-alice.service");

    publish_next_version();
    run_as_ok("alice", "npm install --global drover@" NEXT_VERSION);
    const char *print_executable =
        "readlink /proc/$(drover status --json | node -p 'JSON.parse(fs.readFileSync(0)).primary.pid')/exe";
    assert_contains(run_as_ok("alice", "%s", print_executable), "(deleted)");
    assert_node_worker_respawns_with_addon(ports.node);
    assert_apps_reload("drover", ports);
    /* The primary runs drover-tools to import these. */
    assert_contains(run_as_ok("alice", "drover crashes node"), "SIGKILL");
    run_as_ok("alice", "drover upgrade");
    assert_not_contains(run_as_ok("alice", "%s", print_executable), "(deleted)");

    /* A version manager gives each version of Node its own prefix. */
    run_as_ok("alice", "npm install --global --prefix other drover && npm uninstall --global drover && "
                       "other/bin/drover upgrade");
    assert_node_worker_respawns_with_addon(ports.node);
    assert_apps_reload("other/bin/drover", ports);

    run_as_ok("alice", "other/bin/drover save && other/bin/drover kill");
    start_unit(unit);
    WAIT_UNTIL(http_get(ports.node, "/").status == 200 && http_get(ports.python, "/").status == 200);
}

static void npm_pm2_package_never_replaces_real_pm2(void **)
{
    create_root_with_registry();
    run_as_ok("alice", "npm install --global pm2 drover");
    assert_contains(run_as("alice", "npm install --global drover-pm2").err, "EEXIST");
    assert_string_equal(run_as_ok("alice", "pm2"), "real PM2\n");
    run_as_ok("alice", "npm uninstall --global pm2 && npm install --global --ignore-scripts drover-pm2");
    assert_string_equal(run_as_ok("alice", "pm2 jlist"), "[]\n");

    run_as_ok("alice", "npm install pm2 drover && npm install drover-pm2");
    assert_string_equal(run_as_ok("alice", "node_modules/.bin/pm2"), "real PM2\n");
    assert_string_equal(run_as_ok("alice", "npm ci --silent && node_modules/.bin/pm2"), "real PM2\n");
    run_as_ok("alice", "npm uninstall pm2 && npm ci");
    assert_string_equal(run_as_ok("alice", "node_modules/.bin/pm2 jlist"), "[]\n");
}

static void npm_pm2_tarball_needs_no_registry_and_reports_missing_drover(void **)
{
    create_root("bare");
    const char *install = "npm install --global --offline --prefix .local /mnt/dist/npm";
    run_as_ok("alice", "%s/drover-pm2-*.tgz", install);
    struct command_result result = run_as("alice", "pm2 jlist");
    assert_int_equal(result.status, 127);
    assert_contains(result.err, "drover is not installed");
    run_as_ok("alice", "%s/drover-linux-*.tgz", install);
    assert_apps_cluster_and_reload("pm2");
}

/* ---- The Debian packages and a clone */

static void deb_clusters_apps_and_pm2_package_never_replaces_real_pm2(void **)
{
    create_root("bare");
    run_as_ok("root", "apt-get -qq update");
    run_as_ok("root", "apt-get -qq install /mnt/deb/drover_*.deb");
    assert_int_not_equal(run_as("alice", "command -v pm2").status, 0);
    assert_apps_cluster_and_reload("drover");

    write_file("root/usr/lib/node_modules/pm2/bin/pm2", "#!/bin/sh\necho real PM2\n");
    run_as_ok("root", "ln -s ../lib/node_modules/pm2/bin/pm2 /usr/bin");
    const char *install = "dpkg --install /mnt/deb/drover-pm2_*.deb";
    assert_contains(run_as("root", "%s", install).err, "/usr/bin/pm2 is another program");
    assert_string_equal(run_as_ok("root", "pm2"), "real PM2\n");
    run_as_ok("root", "rm /usr/bin/pm2 && %s && %s", install, install);
    assert_string_equal(run_as_ok("alice", "pm2 jlist"), "[]\n");
}

static void clone_installation_clusters_and_reloads_apps(void **)
{
    create_root("clone");
    assert_apps_cluster_and_reload("drover");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(tarball_clusters_and_reloads_apps_after_it_is_moved),
        SYSTEM_TEST(tarball_programs_run_with_only_glibc_2_34),
        SYSTEM_TEST(top_draws_without_system_terminfo),
        SYSTEM_TEST(deploy_extracts_each_compression_format_without_external_programs),
        SYSTEM_TEST(dashboard_relinks_with_another_libmicrohttpd),
        SYSTEM_TEST(check_binaries_rejects_newer_symbols_and_other_libraries),
        SYSTEM_TEST(tarball_provides_pm2_only_through_documented_link),
        SYSTEM_TEST(npm_global_install_links_binary_and_clusters_apps),
        SYSTEM_TEST(npm_project_install_links_binary_and_clusters_apps),
        SYSTEM_TEST(npx_clusters_apps_without_installation),
        SYSTEM_TEST(npm_installs_platform_tarball_without_registry),
        SYSTEM_TEST(primary_and_unit_work_after_npm_replaces_and_moves_files),
        SYSTEM_TEST(npm_pm2_package_never_replaces_real_pm2),
        SYSTEM_TEST(npm_pm2_tarball_needs_no_registry_and_reports_missing_drover),
        SYSTEM_TEST(deb_clusters_apps_and_pm2_package_never_replaces_real_pm2),
        SYSTEM_TEST(clone_installation_clusters_and_reloads_apps),
    };
    return RUN_TESTS(tests, argc, argv);
}
