/* The app's own metrics. Each is a tree: a series with one more label is a child of the series without it. */
#pragma once

#include "worker/src/core/ipc_channel.h"

ipc_handler metrics_on_collect;

/* Sends the app's metrics to the primary, if there are any. */
void metrics_send_report(void);
