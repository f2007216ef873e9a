#include "supervisor/base/systemd_protocol.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "common/address.h"
#include "common/buffer.h"
#include "common/fdpass.h"
#include "supervisor/base/init_link.h"

/* The maximum wait for a service manager or journal whose receive queue is full. */
constexpr int SEND_TIMEOUT_MS = 1000;

static int parse_socket_path(const char *path, struct address *address)
{
    AUTO_BUFFER struct buffer text = {};
    buffer_printf(&text, "unix:%s", path);
    return address_parse(buffer_get_text(&text), address, &(struct error){});
}

static int send_datagram(const struct address *address, const char *bytes, size_t size, int fd)
{
    int result;
    AUTO_CLOSE int socket_fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (socket_fd < 0 || connect(socket_fd, &address->any, address->length) < 0)
        return -errno;
    while ((result = (int)fdpass_send(socket_fd, bytes, size, &fd, fd >= 0)) == -EAGAIN)
        if (poll(&(struct pollfd){ socket_fd, POLLOUT }, 1, SEND_TIMEOUT_MS) == 0)
            break;
    return MIN(result, 0);
}

struct notify_request {
    int fd;
    struct address address;
    char text[512];
};

static long send_notify_request(void *argument)
{
    const struct notify_request *request = argument;
    return send_datagram(&request->address, request->text, strlen(request->text), request->fd);
}

/* systemd accepts messages only from a service's main process, which is the init process. */
void systemd_notify(int fd, const char *format, ...)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct notify_request request = { .fd = fd };
    if (!path || parse_socket_path(path, &request.address) < 0)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(request.text, sizeof request.text, format, arguments);
    va_end(arguments);
    init_call(send_notify_request, &request, sizeof request);
}

int64_t systemd_get_env_number(const char *variable, const char *pid_variable)
{
    const char *value = getenv(variable), *pid = getenv(pid_variable);
    return value && (!pid || strtol(pid, nullptr, 10) == init_get_pid()) ? MAX(strtoll(value, nullptr, 10), 0)
                                                                         : 0;
}

int systemd_journal_send(const char *path, const char *entry, size_t size)
{
    struct address address;
    int result = parse_socket_path(path, &address);
    if (result >= 0)
        result = send_datagram(&address, entry, size, -1);
    if (result != -EMSGSIZE && result != -ENOBUFS)
        return result;
    /* An entry that is too large for a datagram is passed in a sealed memfd. */
    AUTO_CLOSE int memfd = memfd_create("entry", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memfd < 0 || write(memfd, entry, size) != (ssize_t)size ||
        fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE | F_SEAL_SEAL) < 0)
        return -EIO;
    return send_datagram(&address, "", 0, memfd);
}
