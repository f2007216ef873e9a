/* Implements systemd's stable protocols: sd_notify, passed sockets and the journal. Linking libsystemd
 * would add six libraries and 40% more memory to the primary and the logger. */
#pragma once

#include "common/util.h"

constexpr int SYSTEMD_FIRST_FD = 3;

/* Sends KEY=VALUE lines to NOTIFY_SOCKET, if that is set, with `fd` unless it is -1. */
PRINTF_LIKE(2) void systemd_notify(int fd, const char *format, ...);
/* Returns the value of `variable`, such as LISTEN_FDS or WATCHDOG_USEC; 0 if it is unset, or if
 * `pid_variable` contains another process's pid. */
int64_t systemd_get_env_number(const char *variable, const char *pid_variable);

/* Sends one entry of KEY=VALUE lines to the journal at `path`. Returns 0 or a negative errno. */
int systemd_journal_send(const char *path, const char *entry, size_t size);
#define SYSTEMD_JOURNAL_SOCKET "/run/systemd/journal/socket"
