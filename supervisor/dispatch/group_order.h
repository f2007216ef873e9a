/* Measures the order of the sockets in a SO_REUSEPORT group, which the kernel does not expose.
 *
 * A worker's shutdown() removes its socket from the group, and reports the hangup only afterwards. The order
 * that reuseport_group.c infers is therefore wrong if another socket left or joined in between. So one SYN is
 * steered to each index, with a TTL that makes the socket drop it. No program sees that SYN, and the drop
 * counters show which socket received it. A shutdown() during a measurement causes another one. */
#pragma once

#include "supervisor/dispatch/listener.h"

/* If listener->order_check.is_due, corrects the indexes and the steering of the group. An inconclusive
 * measurement is retried with exponential backoff. */
void group_order_verify(struct listener *listener);
