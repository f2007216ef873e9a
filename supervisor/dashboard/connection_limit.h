/* Bounds the number of connections without refusing new ones: at the limit, the oldest connection of the
 * lowest priority is closed. Only the server's thread may call these functions once it has started. */
#pragma once

#include <microhttpd.h>

enum connection_priority {
    CONNECTION_ANONYMOUS,  /* it has sent no valid token */
    CONNECTION_AUTHORIZED, /* idle, or reading a response */
    CONNECTION_BUSY,       /* its request is being handled; it is never closed */
};

/* Returns the value for MHD_OPTION_CONNECTION_LIMIT. */
unsigned connection_limit_init(void);
/* The callback for MHD_OPTION_NOTIFY_CONNECTION. */
void connection_limit_on_change(void *context, struct MHD_Connection *connection, void **state,
                                enum MHD_ConnectionNotificationCode code);
void connection_limit_set_priority(struct MHD_Connection *connection, enum connection_priority priority);
