/* One scrape of all metrics. It requests the workers' own metrics, waits briefly, and uses the previous
 * report of a worker that does not respond. Concurrent scrapes share one result. */
#pragma once

#include "common/buffer.h"

/* Calls `on_done` exactly once with Prometheus text, within a bounded time and possibly before it returns.
 * text->has_failed is set if allocation failed. */
void scrape_start(void (*on_done)(void *context, const struct buffer *text), void *context);
