/* Attributes a SIGKILL to the kernel's OOM killer, by its count of kills. The count is the machine's, and
 * includes kills at a cgroup's limit. */
#pragma once

/* Forgets the kills before the previous call. */
void oom_counter_refresh(void);
/* Returns whether there was a recent kill that no earlier call has claimed. */
bool oom_counter_claim_kill(void);
