/* Decides which calls besides bind() and listen() are trapped in a plain worker. A filter cannot be changed
 * later, and each trapped call costs a round trip to the primary, so a worker gets only those it may need. */
#pragma once

#include "supervisor/base/seccomp_filter.h"
#include "supervisor/core/worker.h"

/* Leaves tcp_connect unset, which address_probe.h decides. */
struct optional_traps trap_policy_select(const struct worker *worker);
