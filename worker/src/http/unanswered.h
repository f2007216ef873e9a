/* Counts the requests that get no response: the last members of struct worker_totals. */
#pragma once

#include "worker/src/http/http.h"

/* For struct protocol: counts the request of `connection` if it has become unanswered, and returns whether it
 * is overdue. */
bool unanswered_check_connection(struct drover_connection *connection);
/* Call it when `request` has lost its connection. */
void unanswered_record_disconnect(struct drover_request *request);
