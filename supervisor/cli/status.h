/* Prints the status table of apps and workers. */
#pragma once

#include "supervisor/base/terminal.h"
#include "supervisor/client/selection.h"

void status_print(const struct selection *selection);
/* Fetches a new report and prints it, unless --silent was given. For commands that start apps. */
void status_refresh_and_print(struct selection *selection);
/* Makes status_refresh_and_print do nothing, for a caller that prints another table. */
void status_disable_refresh(void);
/* Returns the style for an app or worker `state`. */
enum text_style status_get_style(const char *state);
/* Returns true if `worker` is running and reports loop and request metrics, which plain workers do not. */
bool status_has_loop_metrics(const json_t *app, const json_t *worker);
