/* One client connection of the control socket. It has at most one open request. */
#pragma once

#include <jansson.h>

struct session;

/* The first two steal the reference to `value`; nullptr sends an out-of-memory error. The last two end the
 * request. */
void session_send_progress(struct session *session, json_t *value);
void session_send_result(struct session *session, json_t *value);
void session_send_error(struct session *session, const char *text);

/* Call before responding asynchronously. Sends an error and returns false if too many requests are open.
 * With `is_stream`, for a request that never ends, the limit is lower, so that event subscribers cannot
 * starve commands. */
[[nodiscard]] bool session_defer_response(struct session *session, bool is_stream);
/* If the client disconnects before the response, `on_cancel` is called and `session` becomes invalid. */
void session_set_cancel_callback(struct session *session, void (*on_cancel)(void *context), void *context);

/* Takes ownership of `fd`. At the session limit, closes the oldest idle session. `on_fd_closed` is called
 * after the new session's descriptor is closed. */
void session_open(int fd, void (*on_fd_closed)(void));
/* Returns false if every session has an open request. */
bool sessions_close_oldest_idle(void);
void sessions_close_all(void);
/* Fails the request on `fd`, a session of a primary that has crashed. */
void session_report_crash(int fd);
