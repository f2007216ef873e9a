#include "supervisor/systemd/socket_activation.h"

#include <fcntl.h>
#include <string.h>

#include "supervisor/base/snapshot_schema.h"
#include "supervisor/base/string_list.h"
#include "supervisor/base/systemd_protocol.h"
#include "supervisor/core/primary.h"

static struct passed_socket_list {
    struct passed_socket *first;
} passed_sockets;

struct passed_socket *passed_sockets_get_first(void)
{
    return passed_sockets.first;
}

bool passed_socket_is_stored(const struct passed_socket *passed)
{
    return text_starts_with(passed->name, STORED_SOCKET_PREFIX);
}

bool passed_socket_matches_port(const struct passed_socket *passed, const struct address *address)
{
    unsigned port = address_get_port(address);
    return address_is_equal(address, &passed->address) ||
           (port != 0 && port == address_get_port(&passed->address));
}

int passed_socket_take_fd(struct passed_socket *passed)
{
    int fd = passed->fd;
    LIST_UNLINK(passed_sockets.first, passed);
    free(passed->name);
    free(passed);
    return fd;
}

int socket_activation_find_socket(const char *app_name, const struct address *address,
                                  bool (*is_in_use)(int fd))
{
    int fd_by_name = -1;
    FOR_EACH (passed, passed_sockets.first) {
        if (passed_socket_is_stored(passed) || is_in_use(passed->fd))
            continue;
        if (passed_socket_matches_port(passed, address))
            return passed->fd;
        if (fd_by_name < 0 && address_get_port(address) != 0 && strcmp(passed->name, app_name) == 0)
            fd_by_name = passed->fd;
    }
    return fd_by_name;
}

static int get_socket_option(int fd, int option)
{
    int value = 0;
    getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){ sizeof value });
    return value;
}

/* Takes ownership of `fd`. */
static void add_passed_socket(int fd, const char *name)
{
    bool is_listening = get_socket_option(fd, SO_TYPE) == SOCK_STREAM && get_socket_option(fd, SO_ACCEPTCONN);
    struct passed_socket *passed = is_listening ? calloc(1, sizeof *passed) : nullptr;
    if (!passed || !(passed->name = strdup(name))) {
        free(passed);
        close(fd);
        return;
    }
    passed->fd = fd;
    address_from_socket(fd, &passed->address);
    fcntl(fd, F_SETFL, O_NONBLOCK);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    LIST_ADD_LAST(passed_sockets.first, passed);
}

void socket_activation_start(void)
{
    long long count = getenv("LISTEN_PID") ? systemd_get_env_number("LISTEN_FDS", "LISTEN_PID") : 0;
    AUTO_FREE char *names = strdup(getenv("LISTEN_FDNAMES") ?: "");
    char *remaining_names = names;
    for (int i = 0; i < MIN(count, primary.fd_limit); i++)
        add_passed_socket(SYSTEMD_FIRST_FD + i, strsep(&remaining_names, ":") ?: "");
    unsetenv("LISTEN_PID");
    unsetenv("LISTEN_FDS");
    unsetenv("LISTEN_FDNAMES");
}

static const struct snapshot_schema passed_socket_schema = {
    .name = "passed socket",
    SCHEMA_FIELDS(FIELD_FD(struct passed_socket, fd, "fd"), FIELD_STRING(struct passed_socket, name, "name")),
};

json_t *socket_activation_serialize(void)
{
    static const struct snapshot_field list =
        FIELD_LIST(struct passed_socket_list, first, "", &passed_socket_schema);
    return serialize_field(&passed_sockets, &list);
}

int socket_activation_deserialize(const json_t *state, struct error *err)
{
    for (size_t i = 0; i < json_array_size(state); i++) {
        struct passed_socket saved = {};
        if (deserialize_object(&saved, &passed_socket_schema, json_array_get(state, i), err) < 0)
            return -err->code;
        if (saved.fd >= 0 && saved.name)
            add_passed_socket(saved.fd, saved.name);
        free(saved.name);
    }
    return 0;
}
