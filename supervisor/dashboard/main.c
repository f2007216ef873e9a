/* The entry point of drover-dashboard, which `drover dashboard` executes. */
#include <signal.h>

#include "common/address.h"
#include "supervisor/base/terminal.h"
#include "supervisor/cli/program.h"
#include "supervisor/config/text.h"
#include "supervisor/dashboard/server.h"

/* Unlike an app's `listen`, a port without a host means loopback. */
static int parse_listen_flag(const char *text, struct address *address, struct error *err)
{
    const char *port = text + (*text == ':');
    bool has_host = port[strspn(port, "0123456789")] != '\0';
    AUTO_FREE char *full_text = has_host ? text_copy(text) : text_printf("127.0.0.1:%s", port);
    if (address_parse(full_text, address, err) < 0)
        return error_set(err, EUSAGE, "--listen: %s", err->text);
    if (address->any.sa_family == AF_UNIX)
        return error_set(err, EUSAGE, "--listen: %s is a Unix socket, and a browser needs a TCP address",
                         text);
    return 0;
}

/* Returns the listening socket, and sets `address` to its bound address. */
static int open_listener(struct address *address, struct error *err)
{
    AUTO_CLOSE int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(fd, &address->any, address->length) < 0 || listen(fd, SOMAXCONN) < 0 ||
        address_from_socket(fd, address) < 0)
        return error_sys(err, "listen on %s", address_format(address).text);
    return take_fd(&fd);
}

static int run_dashboard(const struct command *command, const struct invocation *invocation, char **,
                         struct error *err)
{
    if (strcmp(command->name, "dashboard") != 0)
        return error_set(err, ENOSYS, "%s is not a drover-dashboard command", command->name);
    struct address address;
    if (parse_listen_flag(invocation_get_flag(invocation, "listen") ?: "9610", &address, err) < 0)
        return -err->code;
    struct access_policy policy = { .allowed_hosts = invocation_get_flag(invocation, "allow-host"),
                                    .is_loopback_only = address_is_loopback(&address),
                                    .is_read_only = invocation_get_flag(invocation, "read-only") };
    if (access_init_token(&policy, invocation_get_flag(invocation, "token-file"), err) < 0)
        return -err->code;

    /* The signals are blocked before any thread is created, so that only sigwait receives them. */
    sigset_t stop_signals;
    sigemptyset(&stop_signals);
    sigaddset(&stop_signals, SIGINT);
    sigaddset(&stop_signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop_signals, nullptr);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);

    int listener_fd = open_listener(&address, err);
    struct MHD_Daemon *server = listener_fd < 0 ? nullptr : server_start(listener_fd, &policy, err);
    if (!server)
        return -err->code;
    if (!policy.is_loopback_only)
        terminal_printf(stderr,
                        "drover: %s is not a loopback address, and the token is sent unencrypted: use an SSH "
                        "tunnel or a TLS proxy\n",
                        address_format(&address).text);
    struct address target = address_get_connect_target(&address);
    printf("http://%s/#token=%s\n", address_format(&target).text, policy.token);
    fflush(stdout);
    sigwait(&stop_signals, &(int){ 0 });
    server_stop(server);
    return 0;
}

int main(int argc, char **argv)
{
    return program_main(argc, argv, run_dashboard);
}
