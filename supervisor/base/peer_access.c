#include "supervisor/base/peer_access.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "common/util.h"

static bool has_group(int fd, gid_t gid)
{
    socklen_t size = 0;
    getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
    AUTO_FREE gid_t *groups = size ? malloc(size) : nullptr;
    if (!groups || getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size) < 0)
        return false;
    for (size_t i = 0; i < size / sizeof *groups; i++)
        if (groups[i] == gid)
            return true;
    return false;
}

bool peer_is_authorized(int fd, gid_t control_gid)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return false;
    return peer.uid == 0 || peer.uid == geteuid() ||
           (control_gid != (gid_t)-1 && (peer.gid == control_gid || has_group(fd, control_gid)));
}

int peer_access_set_socket_mode(const char *path, gid_t control_gid)
{
    mode_t mode = 0600;
    if (control_gid != (gid_t)-1)
        mode = chown(path, (uid_t)-1, control_gid) == 0 ? 0660 : 0666;
    return chmod(path, mode);
}
