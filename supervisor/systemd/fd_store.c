#include "supervisor/systemd/fd_store.h"

#include <ev.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "supervisor/base/systemd_protocol.h"
#include "supervisor/core/primary.h"
#include "supervisor/systemd/notify.h"
#include "supervisor/systemd/socket_activation.h"

/* Without this timeout, a stored socket that no app claims would queue connections indefinitely. */
constexpr msec_t CLAIM_TIMEOUT_MS = 60000;

/* stored/GROUP_INDEX.INODE */
struct stored_name {
    char text[64];
};

static bool format_stored_name(int fd, int group_index, struct stored_name *name)
{
    struct stat status;
    if (!service_is_managed() || fstat(fd, &status) < 0)
        return false;
    snprintf(name->text, sizeof name->text, STORED_SOCKET_PREFIX "%d.%llu", group_index,
             (unsigned long long)status.st_ino);
    return true;
}

static void remove_by_name(const char *name)
{
    systemd_notify(-1, "FDSTOREREMOVE=1\nFDNAME=%s", name);
}

void fd_store_add_socket(int fd, int group_index)
{
    struct stored_name name;
    if (format_stored_name(fd, group_index, &name))
        systemd_notify(fd, "FDSTORE=1\nFDNAME=%s", name.text);
}

void fd_store_remove_socket(int fd, int group_index)
{
    struct stored_name name;
    if (!fd_store_is_retaining() && format_stored_name(fd, group_index, &name))
        remove_by_name(name.text);
}

/* systemd sets FDSTORE from version 254 on; drover's units set it for earlier versions. */
bool fd_store_is_retaining(void)
{
    return primary.is_stopping && service_is_managed() && getenv("FDSTORE");
}

int fd_store_take_socket(const struct address *address, int *group_index)
{
    FOR_EACH (passed, passed_sockets_get_first()) {
        if (passed_socket_is_stored(passed) && address_is_equal(&passed->address, address)) {
            *group_index = (int)strtol(passed->name + strlen(STORED_SOCKET_PREFIX), nullptr, 10);
            return passed_socket_take_fd(passed);
        }
    }
    return -1;
}

static struct passed_socket *find_unclaimed(const struct address *address)
{
    FOR_EACH (passed, passed_sockets_get_first())
        if (passed_socket_is_stored(passed) && (!address || passed_socket_matches_port(passed, address)))
            return passed;
    return nullptr;
}

bool fd_store_has_port(const struct address *address)
{
    return find_unclaimed(address) != nullptr;
}

bool fd_store_close_unclaimed(const struct address *address)
{
    bool has_closed = false;
    for (struct passed_socket *passed; (passed = find_unclaimed(address)); has_closed = true) {
        remove_by_name(passed->name);
        /* systemd closes its copy asynchronously; the shutdown frees the port now. */
        shutdown(passed->fd, SHUT_RDWR);
        close(passed_socket_take_fd(passed));
    }
    return has_closed;
}

static void on_claim_timeout(struct ev_loop *, ev_timer *, int)
{
    fd_store_close_unclaimed(nullptr);
}

void fd_store_start_timeout(void)
{
    static ev_timer timer;
    ev_timer_init(&timer, on_claim_timeout, msec_to_seconds(CLAIM_TIMEOUT_MS), 0);
    ev_timer_start(EV_DEFAULT, &timer);
}
