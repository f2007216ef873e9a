/* Resumes supervision after a crash of the primary: restores the checkpoint as an upgrade restores its
 * snapshot, and sorts out the descriptors that the checkpoint does not name. */
#pragma once

/* Runs the primary, and returns its exit status. */
int recovery_run(void);
