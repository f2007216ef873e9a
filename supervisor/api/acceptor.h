/* Accepts connections on a listening socket. When accept fails for lack of descriptors or memory, it backs
 * off, because the socket stays readable and the loop would spin. */
#pragma once

#include <ev.h>

#include "common/util.h"

struct acceptor_options {
    void (*on_accept)(int fd); /* takes ownership of the non-blocking `fd` */
    /* Optional. Called on EMFILE or ENFILE; returns true if it closed a descriptor, to retry at once. */
    bool (*release_descriptor)(void);
    int batch_size; /* the maximum number of connections per loop iteration */
    msec_t backoff_ms;
};

struct acceptor {
    const struct acceptor_options *options;
    ev_io watcher; /* watcher.fd is the listening socket */
    ev_timer backoff_timer;
};

/* Takes ownership of the non-blocking `fd`. `options` must outlive the acceptor. */
void acceptor_open(struct acceptor *acceptor, const struct acceptor_options *options, int fd);
/* Closes the socket and sets watcher.fd to -1. */
void acceptor_close(struct acceptor *acceptor);
