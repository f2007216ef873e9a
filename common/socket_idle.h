/* Reads from the kernel how long a connection has been idle. */
#pragma once

#include "common/util.h"

struct socket_idle_state {
    msec_t idle_time; /* since data was last sent or received */
    bool has_sent_data;
};

/* The kernel records neither value for a Unix socket, so that gives an idle_time of 0 and has_sent_data. */
struct socket_idle_state socket_get_idle_state(int fd);
