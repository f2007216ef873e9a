/* Receives the connections that worker/node/migration.js offers. The worker keeps each one until the reply,
 * because Node does not report whether a descriptor was sent. */
#include "supervisor/runtime/node/node.h"

#include <sys/pidfd.h>
#include <sys/stat.h>

#include "supervisor/base/process_access.h"
#include "supervisor/dispatch/migration.h"

bool node_receive_offer(struct node_peer *peer, const json_t *message, int fd)
{
    struct worker *worker = peer->node->worker;
    peer->last_offer_id = json_get_integer(message, "id");
    bool is_accepted =
        fd >= 0 && peer->is_server && (peer->last_offer_id == 0 || !migration_should_refuse(worker));
    if (is_accepted)
        migration_receive(worker, (int)json_get_integer(message, "key"), fd, MIGRATION_REQUESTED);
    else
        close_if_open(&fd);
    return is_accepted;
}

int node_copy_offered_fd(const struct node_peer *peer, const json_t *message)
{
    AUTO_CLOSE int pidfd = pidfd_open(peer->pid, 0);
    AUTO_CLOSE int fd = pidfd < 0 ? -1 : process_copy_fd(pidfd, (int)json_get_integer(message, "fd"));
    struct stat status;
    bool is_same_socket = fd >= 0 && fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) &&
                          status.st_ino == (ino_t)json_get_integer(message, "inode");
    return is_same_socket ? take_fd(&fd) : -1;
}
