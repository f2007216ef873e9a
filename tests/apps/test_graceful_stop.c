/* Real queue consumers and servers finish their work when they are stopped with default settings. */
#include "tests/harness/harness.h"

static void celery_task_finishes_during_reload(void **)
{
    static const char *const suffixes[] = { "", "; echo exited" };
    int port = reserve_port();
    write_file("tasks.py",
               "import os, time, celery\n"
               "app = celery.Celery('tasks', broker='redis://127.0.0.1:%d')\n"
               "@app.task\n"
               "def work():\n"
               "    open('started', 'w').close()\n"
               "    while not os.path.exists('release'):\n"
               "        time.sleep(0.05)\n"
               "    open('finished', 'w').close()\n",
               port);
    setenv("C_FORCE_ROOT", "1", 1);
    setenv("PYTHONUNBUFFERED", "1", 1);
    run_drover_ok("start 'redis-server --port %d --bind 127.0.0.1' --name broker", port);
    for (size_t i = 0; i < countof(suffixes); i++) {
        TEST_CASE("command suffix \"%s\"", suffixes[i]);
        run_shell_ok("rm -f started release finished");
        run_drover_ok("start '/usr/bin/python3 -m celery -A tasks worker -c 1 --without-mingle "
                      "--without-gossip%s' --name consumer "
                      "--kill-timeout 200ms --log-file consumer%zu.log",
                      suffixes[i], i);
        run_shell_ok("/usr/bin/python3 -m celery -A tasks call tasks.work");
        WAIT_UNTIL(file_exists("started"));
        pid_t reload = start_background("drover reload consumer");
        WAIT_UNTIL(strstr(read_file(format_text("consumer%zu.log", i)), "Warm shutdown"));
        sleep_ms(500); /* beyond kill_timeout */
        write_file("release", "\n");
        assert_int_equal(wait_for_exit(reload).status, 0);
        assert_true(file_exists("finished"));
        run_drover_ok("delete consumer");
    }
    assert_not_contains(run_drover_ok("events"), "SIGKILL");
}

static void write_nginx_config(int port, const char *location)
{
    write_file("nginx.conf",
               "master_process off; pid nginx.pid; events {}\n"
               "http { access_log off; server { listen 127.0.0.1:%d; location / { %s } } }\n",
               port, location);
}

/* The drain times out first, so only the stop signal decides whether the response completes. */
static void php_fpm_finishes_request_after_stop_signal(void **)
{
    int fpm_port = reserve_port(), port = reserve_port();
    write_file("index.php", "<?php touch('started');\n"
                            "while (!file_exists('release')) usleep(20000);\necho 'finished';\n");
    write_file("fpm.conf",
               "[global]\nerror_log = %s\nprocess_control_timeout = 20s\n"
               "[www]\nuser = %d\nlisten = 127.0.0.1:%d\npm = static\npm.max_children = 1\n",
               get_temp_path("fpm.log"), getuid(), fpm_port);
    write_nginx_config(port,
                       format_text("include /etc/nginx/fastcgi_params; fastcgi_param SCRIPT_FILENAME %s; "
                                   "fastcgi_pass 127.0.0.1:%d;",
                                   get_temp_path("index.php"), fpm_port));
    run_drover_ok("start \"$(ls /usr/sbin/php-fpm* | head -1) -R -F -y $PWD/fpm.conf\" --name php "
                  "--drain-timeout 100ms");
    run_drover_ok("start \"nginx -p $PWD -e stderr -c nginx.conf -g 'daemon off;'\" --name proxy");
    struct connection *connection = http_connect(port);
    http_send_get(connection, "/");
    WAIT_UNTIL(file_exists("started"));
    pid_t stop = start_background("drover stop php");
    WAIT_UNTIL(strstr(read_file("fpm.log"), "Finishing"));
    write_file("release", "\n");
    assert_string_equal(http_read(connection).body, "finished");
    assert_int_equal(wait_for_exit(stop).status, 0);
}

static void nginx_is_not_respawned_when_it_daemonizes(void **)
{
    write_nginx_config(reserve_port(), "return 200;");
    struct command_result start = run_drover("start \"nginx -p $PWD -e stderr -c nginx.conf\" --name proxy");
    assert_int_equal(start.status, 1);
    assert_contains(start.err, "it daemonizes");
    WAIT_UNTIL(strcmp(get_app_string("proxy", "state"), "errored") == 0);
    assert_int_equal(count_occurrences(run_drover_ok("events"), "it daemonizes"), 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        SYSTEM_TEST(celery_task_finishes_during_reload),
        SYSTEM_TEST(php_fpm_finishes_request_after_stop_signal),
        SYSTEM_TEST(nginx_is_not_respawned_when_it_daemonizes),
    };
    return RUN_TESTS(tests, argc, argv);
}
