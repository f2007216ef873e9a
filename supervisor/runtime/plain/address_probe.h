/* Refuses a plain worker's connect() to an address that the primary holds for it; see held_address.h.
 *
 * A seccomp filter cannot be removed, and a trapped connect() costs a round trip to the primary. So TCP
 * connections are trapped only in the successors of a worker that may have probed its port. A worker without
 * the trap can be misled by its probe: by a faster sibling, or by a `listen` address. That is detected
 * afterwards, so that the worker can be started again. */
#pragma once

#include "supervisor/base/seccomp_filter.h"
#include "supervisor/dispatch/listener.h"

struct address_probe {
    bool is_tcp_trapped;
    bool has_probed;
    int private_listen_count; /* TCP sockets that it has listened on, and that the primary does not hold */
    int64_t failure_count_at_spawn; /* of all TCP connection attempts in the network namespace */
    struct buffer refusals;         /* of struct refusal */
};

/* Call it before the fork. Sets probe->is_tcp_trapped. */
void address_probe_start(struct address_probe *probe, const struct worker *worker);
void address_probe_deinit(struct address_probe *probe);
/* Returns the result of the trapped connect(). */
int address_probe_handle_connect(struct address_probe *probe, const struct worker *worker,
                                 const struct trapped_call *call);
/* Updates is_probed of the listener, on which the worker now listens. */
void address_probe_record_listening(const struct address_probe *probe,
                                    const struct worker_listener *worker_listener);
/* Records `call`, a listen() on a socket that is left to the program. */
void address_probe_record_private_listen(struct address_probe *probe, struct worker *worker,
                                         const struct trapped_call *call);
/* Whether `worker` seems to have found its port in use, and to listen on another one instead. */
bool address_probe_has_misled(const struct address_probe *probe, const struct worker *worker);
