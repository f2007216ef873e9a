/* Interprets the path of a trapped call as the worker would, and matches it with the app's Unix listeners. */
#pragma once

#include "supervisor/base/seccomp_filter.h"
#include "supervisor/dispatch/listener.h"

/* Returns the listener whose public or private file is `path`, or nullptr. `directory_fd` is a descriptor of
 * the trapped process, or AT_FDCWD. */
struct listener *socket_path_find_listener(const struct worker *worker, const struct trapped_call *call,
                                           int directory_fd, const char *path);
/* Whether the Unix `address` of a trapped bind() is a server's, which the primary can bind instead. If so,
 * replaces it with the absolute address. */
bool socket_path_resolve_server_address(const struct worker *worker, const struct trapped_call *call,
                                        struct address *address);
/* Makes the removal of a listener's file succeed without effect. Returns the result of the call. */
int socket_path_handle_unlink(const struct worker *worker, const struct trapped_call *call);
