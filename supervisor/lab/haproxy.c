#include "supervisor/lab/haproxy.h"

#include <fcntl.h>
#include <string.h>

#include "supervisor/lab/child_process.h"
#include "supervisor/lab/cleanup_process.h"

constexpr int BACKLOG = 4096;
constexpr int START_TIMEOUT_US = 10000000;

bool haproxy_find(const char *configured_path, char path[PATH_MAX])
{
    if (configured_path)
        return snprintf(path, PATH_MAX, "%s", configured_path) < PATH_MAX && access(path, X_OK) == 0;
    const char *search_paths[] = { getenv("PATH"), "/usr/local/sbin:/usr/sbin" };
    for (size_t i = 0; i < countof(search_paths); i++) {
        for (const char *cursor = search_paths[i]; cursor && *(cursor += strspn(cursor, ":"));
             cursor += strcspn(cursor, ":")) {
            snprintf(path, PATH_MAX, "%.*s/haproxy", (int)strcspn(cursor, ":"), cursor);
            if (access(path, X_OK) == 0)
                return true;
        }
    }
    return false;
}

static void add_server(struct buffer *config, int number, const struct address *bound)
{
    struct address address = address_get_connect_target(bound);
    const char *path = address_get_path(&address);
    buffer_printf(config, "    server replica%d %s", number, path ? "unix@" : address_format(&address).text);
    for (; path && *path; path++)
        buffer_printf(config, "\\x%02x", (unsigned char)*path);
    buffer_puts(config, "\n");
}

static int write_config(const char *path, const struct target_app *replicas, int count, int connection_count,
                        struct error *err)
{
    AUTO_BUFFER struct buffer config = {};
    buffer_printf(&config,
                  "global\n    maxconn %d\n"
                  "defaults\n    mode http\n    option redispatch\n"
                  "    timeout connect 5s\n    timeout client 1h\n    timeout server 1h\n"
                  "listen replicas\n    bind fd@" CHILD_INHERITED_FD_TEXT "\n    balance roundrobin\n",
                  MAX(2 * connection_count, 1024));
    for (int i = 0; i < count; i++)
        add_server(&config, i, &replicas[i].address);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (config.has_failed || fd < 0 || write(fd, config.data, config.length) != (ssize_t)config.length)
        return error_sys(err, "write %s", path);
    return 0;
}

static int listen_on_loopback(struct address *address, struct error *err)
{
    struct sockaddr_in any_port = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&any_port, sizeof any_port) < 0 || listen(fd, BACKLOG) < 0 ||
        address_from_socket(fd, address) < 0)
        return error_sys(err, "listen on a loopback port");
    return take_fd(&fd);
}

/* HAProxy closes a connection that ends without a request, so the read returns once it is accepting. */
static bool wait_until_accepting(const struct address *frontend)
{
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct timeval timeout = { .tv_sec = START_TIMEOUT_US / 1000000 };
    char byte;
    return setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
           connect(fd, &frontend->any, frontend->length) == 0 && shutdown(fd, SHUT_WR) == 0 &&
           read(fd, &byte, 1) >= 0;
}

pid_t haproxy_start(const char *program, const struct target_app *replicas, int count, int connection_count,
                    struct address *frontend, struct error *err)
{
    char config[PATH_MAX], log_path[PATH_MAX];
    snprintf(config, sizeof config, "%s/haproxy.cfg", cleanup_get_temp_directory());
    snprintf(log_path, sizeof log_path, "%s/haproxy.log", cleanup_get_temp_directory());
    AUTO_CLOSE int listener = listen_on_loopback(frontend, err);
    if (listener < 0 || write_config(config, replicas, count, connection_count, err) < 0)
        return -err->code;
    char *argv[] = { (char *)program, "-db", "-f", config, nullptr };
    pid_t pid =
        child_start(&(struct child_options){ argv, .log_path = log_path, .inherited_fd = listener }, err);
    close_if_open(&listener);
    if (pid < 0 || wait_until_accepting(frontend))
        return pid;
    child_terminate(pid);
    child_print_log_tail(log_path);
    return error_set(err, ECHILD, "HAProxy did not start");
}
