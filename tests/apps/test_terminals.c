/* drover under a real sshd, tmux, zsh, fish and man. */
#include <pwd.h>

#include "tests/harness/dashboard.h"

#define TMUX "LANG=C.UTF-8 tmux -u -f /dev/null -S tmux.sock "

static int start_demo(const char *name, int worker_count)
{
    int port = reserve_port();
    run_drover_ok("start drover-demo --name %s -i %d --listen 127.0.0.1:%d", name, worker_count, port);
    return port;
}

/* Starts sshd, and returns an ssh command line that connects to it. */
static const char *start_sshd(void)
{
    int port = reserve_port();
    run_shell_ok("ssh-keygen -q -t ed25519 -N '' -f host && ssh-keygen -q -t ed25519 -N '' -f user");
    write_file("known_hosts", "[127.0.0.1]:%d %s", port, read_file("host.pub"));
    const char *config =
        write_file("sshd_config",
                   "ListenAddress 127.0.0.1:%d\nHostKey %s\nAuthorizedKeysFile %s\nStrictModes no\n"
                   "PidFile none\nPasswordAuthentication no\nSetEnv DROVER_HOME=%s\n",
                   port, get_temp_path("host"), get_temp_path("user.pub"), get_temp_path("home"));
    pid_t sshd = start_background("/usr/sbin/sshd -D -e -f %s", config);
    WAIT_UNTIL(strstr(get_process_output(sshd), "listening"));
    return format_text("timeout 20 ssh -F none -i user -o IdentitiesOnly=yes -o BatchMode=yes "
                       "-o UserKnownHostsFile=known_hosts -p %d %s@127.0.0.1",
                       port, getpwuid(geteuid())->pw_name);
}

static void apps_keep_running_after_ssh_session_ends(void **)
{
    const char *ssh = start_sshd();
    static const char *const tty_flags[] = { "-T", "-tt" };
    for (size_t i = 0; i < countof(tty_flags); i++) {
        int port = reserve_port();
        run_shell_ok("%s %s %s start %s --listen 127.0.0.1:%d", ssh, tty_flags[i], get_build_path("drover"),
                     get_build_path("drover-demo"), port);
        pid_t worker = http_get(port, "/").pid;
        assert_contains(run_shell_ok("%s %s status", ssh, get_build_path("drover")),
                        format_text(" %d ", worker));
        assert_int_equal(get_app_number(nullptr, "restarts"), 0);
        run_drover_ok("kill");
    }
}

/* Sends what a browser sends for a page at http://localhost:`origin_port`. Returns the HTTP status. */
static int post_from_origin(const struct dashboard *tunnel, int origin_port, const char *path)
{
    struct connection *connection = http_connect(tunnel->port);
    http_send(connection,
              "POST /api/v1/%s HTTP/1.1\r\nHost: localhost:%d\r\nOrigin: http://localhost:%d\r\n"
              "Authorization: Bearer %s\r\nContent-Length: 0\r\n\r\n",
              path, tunnel->port, origin_port, tunnel->token);
    int status = http_read(connection).status;
    http_close(connection);
    return status;
}

static void assert_tunnel_operates_app(struct dashboard *tunnel, int remote_port, const char *url)
{
    const char *token = strstr(url, "#token=") + strlen("#token=");
    tunnel->token = format_text("%.*s", (int)strcspn(token, "\r\n"), token);
    WAIT_UNTIL(http_get(tunnel->port, "/").status == 200);
    pid_t worker = get_serving_pid("web", 0);
    assert_int_equal(post_from_origin(tunnel, remote_port, "apps/web/restart?wait=true"), 403);
    assert_int_equal(get_serving_pid("web", 0), worker);
    assert_int_equal(post_from_origin(tunnel, tunnel->port, "apps/web/restart?wait=true"), 200);
    wait_for_replacement("web", 0, worker);
}

/* The commands of docs/dashboard.md, with a local port that differs from the dashboard's. */
static void dashboard_works_through_ssh_tunnel(void **)
{
    const char *ssh = start_sshd();
    int port = reserve_port();
    run_drover_ok("start 'sleep 1000' --name web");
    struct dashboard tunnel = { .port = reserve_port() };
    tunnel.pid = start_background("%s -tt -L %d:127.0.0.1:%d %s dashboard --listen %d", ssh, tunnel.port,
                                  port, get_build_path("drover"), port);
    WAIT_UNTIL(strstr(get_process_output(tunnel.pid), "#token="));
    assert_tunnel_operates_app(&tunnel, port, get_process_output(tunnel.pid));
    kill(tunnel.pid, SIGTERM);
    WAIT_UNTIL(http_get(port, "/").error == ECONNREFUSED);

    run_drover_ok("start 'drover dashboard --listen %d --token-file token' --name dashboard", port);
    tunnel.port = reserve_port();
    start_background("%s -N -L %d:127.0.0.1:%d", ssh, tunnel.port, port);
    assert_tunnel_operates_app(&tunnel, port, format_text("#token=%s", read_file("token")));
}

static const char *capture_screen(void)
{
    return run_shell_ok(TMUX "capture-pane -p");
}

static void top_shows_traffic_and_events_at_any_size(void **)
{
    int port = start_demo("web", 2);
    run_shell_ok(TMUX "new-session -d -x 80 -y 24 'drover top; echo ended $?; sleep 600'");
    WAIT_UNTIL(count_occurrences(capture_screen(), "serving") == 2);
    WAIT_UNTIL(http_get(port, "/").status == 200 && strstr(capture_screen(), "█"));
    kill(get_serving_pid("web", 1), SIGKILL);
    WAIT_UNTIL(strstr(capture_screen(), "crash"));

    start_demo("many", 30);
    WAIT_UNTIL(strstr(capture_screen(), "more"));
    assert_not_contains(capture_screen(), " 29 ");
    run_shell_ok(TMUX "send-keys NPage NPage");
    WAIT_UNTIL(strstr(capture_screen(), " 29 "));
    run_shell_ok(TMUX "resize-window -x 160 -y 50");
    WAIT_UNTIL(count_occurrences(capture_screen(), "serving") == 32);
    run_shell_ok(TMUX "resize-window -x 10 -y 3");
    run_drover_ok("upgrade");
    run_shell_ok(TMUX "resize-window -x 80 -y 24");
    run_drover_ok("kill");
    WAIT_UNTIL(strstr(capture_screen(), "no primary is running"));
    run_shell_ok(TMUX "send-keys q");
    WAIT_UNTIL(strstr(capture_screen(), "ended 0"));
}

static void zsh_completes_commands_flags_and_apps(void **)
{
    start_demo("storefront", 1);
    write_file(".zshrc",
               "autoload compinit; compinit -u -D; source <(drover completions zsh); PS1='ready> '\n");
    run_shell_ok("ZDOTDIR=$PWD " TMUX "new-session -d -x 120 -y 24 zsh");
    WAIT_UNTIL(strstr(capture_screen(), "ready>"));
    run_shell_ok(TMUX "send-keys 'drover relo' Tab ' storef' Tab '--dispa' Tab ro Tab");
    WAIT_UNTIL(strstr(capture_screen(), "drover reload storefront --dispatch=round-robin"));
}

static void fish_completes_commands_flags_and_apps(void **)
{
    start_demo("storefront", 1);
    setenv("HOME", get_temp_path(""), 1);
    struct command_result outcome =
        run_shell("fish -c 'drover completions fish | source; complete -C \"drover resu\"; "
                  "complete -C \"drover stop st\"; complete -C \"drover start x --dispatch ro\"'");
    assert_string_equal(outcome.err, "");
    assert_contains(outcome.out, "resurrect\t");
    assert_contains(outcome.out, "storefront");
    assert_contains(outcome.out, "round-robin");
}

static void man_renders_every_page_without_warnings(void **)
{
    struct command_result outcome =
        run_shell("drover manual . && for page in *.1; do LANG=C.UTF-8 man --warnings -l $page; done");
    assert_string_equal(outcome.err, "");
    assert_contains(outcome.out, "--drain-timeout");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(apps_keep_running_after_ssh_session_ends),
        SYSTEM_TEST(dashboard_works_through_ssh_tunnel),
        SYSTEM_TEST(top_shows_traffic_and_events_at_any_size),
        SYSTEM_TEST(zsh_completes_commands_flags_and_apps),
        SYSTEM_TEST(fish_completes_commands_flags_and_apps),
        SYSTEM_TEST(man_renders_every_page_without_warnings),
    };
    return RUN_TESTS(tests, argc, argv);
}
