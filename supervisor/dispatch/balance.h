/* Rebalances long-lived connections, which would otherwise stay on the worker that first accepted them. */
#pragma once

#include "supervisor/core/app.h"

/* Requests that workers with more than the mean migrate idle connections. Needs current connection counts. */
void balance_connections(struct app *app);
/* Makes the old workers give up active keep-alive connections while the app's canary has too little traffic,
 * and cancels that otherwise. */
void balance_update_canary_traffic(struct app *app);
/* Cancels migration when `app` stops. Returns whether a worker may still return a connection, for which a
 * sibling must keep running. */
bool balance_cancel_migration(struct app *app);
