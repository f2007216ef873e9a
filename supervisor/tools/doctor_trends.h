/* The part of `drover doctor` that reads the history. */
#pragma once

#include "supervisor/client/selection.h"

/* Appends the findings for the selected apps. A history that cannot be written or read is itself a finding,
 * unless this user merely may not read it. */
void doctor_add_trends(struct selection *selection, json_t *findings);
