/* Applies the model to the sockets: which process accepts from each one, and where the kernel sends
 * connections. */
#pragma once

#include "supervisor/dispatch/listener.h"

/* Call it after model_update_eligibility. Returns false if the steering is stale for lack of descriptors
 * or memory; the caller must then retry, and must not start drains. */
bool dispatch_update(struct app *app);

/* Makes a stopping `app` refuse new connections. Returns whether any may still have to reach a worker. */
bool dispatch_begin_shutdown(struct app *app);
/* Closes the sockets that the workers of a stopping `app` no longer need, so that clients are refused
 * rather than queued. */
void dispatch_close_unused_sockets(struct app *app);
/* Reverses dispatch_begin_shutdown when `app` is started before its stop has ended. */
void dispatch_cancel_shutdown(struct app *app);

json_t *dispatch_serialize_listeners(const struct app *app);
[[nodiscard]] int dispatch_deserialize_listeners(struct app *app, const json_t *state, struct error *err);
json_t *dispatch_serialize_worker(const struct worker *worker);
[[nodiscard]] int dispatch_deserialize_worker(struct worker *worker, const json_t *state, struct error *err);
/* For the checkpoint: writes the listeners and sockets that have changed; detects changes to worker
 * listeners. */
void dispatch_write_records(struct app *app);
uint64_t dispatch_get_worker_fingerprint(const struct worker *worker);
