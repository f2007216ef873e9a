/* Reads the accept queue of a listening Unix socket through the kernel's sock_diag interface. */
#pragma once

/* Returns the number of connections that wait at `fd`, or -1. */
int unix_backlog_get_length(int fd);
