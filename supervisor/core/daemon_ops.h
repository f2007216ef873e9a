/* Requests to the primary process as a whole. daemon/ implements them; lower layers call them through here.
 */
#pragma once

#include "supervisor/core/operation.h"

/* Each member implements the primary_* function of the same name. */
struct daemon_ops {
    void (*stop)(int exit_status);
    int (*configure)(const json_t *settings, struct error *err);
    void (*check_finished)(void);
    void (*upgrade)(const char *program, struct operation *operation);
};

/* Must precede any call below. `ops` is not copied. */
void daemon_ops_install(const struct daemon_ops *ops);

/* Stops every app, then exits with `exit_status`. A second call kills all workers immediately. */
void primary_stop(int exit_status);
/* Applies the "settings" object of a resolved config. On failure nothing changes. */
[[nodiscard]] int primary_configure(const json_t *settings, struct error *err);
/* Ends the event loop if a stop has completed, or stops `drover run` if all its apps have ended. */
void primary_check_finished(void);
/* Validates `program` (nullptr: the droverd now at this executable's path) and execs it, once no other
 * operation is pending. `operation` completes only on failure: success closes the control connection. */
void primary_upgrade(const char *program, struct operation *operation);
