/* Inspects the connections of stalled workers, which cannot report them. That shows whether a plain worker
 * still accepts, however long its queue stays, and whether killing a hung worker could lose a request. */
#pragma once

#include "supervisor/core/worker.h"

/* Includes `worker` in the next scan, which updates liveness.accepted_at and model.has_waiting_clients.
 * Returns whether it has been scanned during its current stall. */
bool stall_scan_request(struct worker *worker);
/* Runs one time slice of a scan, if one is requested and due. */
void stall_scan_advance(void);
