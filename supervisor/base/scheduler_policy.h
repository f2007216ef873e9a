/* Switches the primary to SCHED_BATCH while the connection rate is high. A primary that wakes for each
 * connection preempts the workers that receive them. SCHED_BATCH preempts nothing: on a busy machine
 * connections accumulate and are handed off in batches, and with a free core there is no delay. */
#pragma once

void scheduler_record_connection(void);
/* If so, a child must restore SCHED_OTHER, since the policy is inherited across fork and exec. */
bool scheduler_is_batch_enabled(void);
