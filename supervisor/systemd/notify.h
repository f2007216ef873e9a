/* Reports the primary's state to systemd. Without NOTIFY_SOCKET, nothing is sent. */
#pragma once

/* Whether a service manager has set NOTIFY_SOCKET. */
bool service_is_managed(void);
/* Extends the timeout of a stop periodically, if the unit has a watchdog. */
void service_start_timeout_extension(void);

void service_notify_ready(void);
void service_notify_reloading(void);
void service_notify_stopping(void);
/* Sends a summary of all apps, if it differs from the previous one. */
void service_notify_status(void);
