/* Reads and copies the options that a program can set on a listening socket. */
#pragma once

/* Returns the value of an integer option, or 0 if it cannot be read. */
int socket_get_option(int fd, int level, int name);

/* Gives `target_fd` the options and the socket filter of `source_fd`, except for its interface and the
 * options that the primary depends on: SO_REUSEADDR, SO_REUSEPORT, IPV6_V6ONLY and TCP_NODELAY. */
void socket_copy_options(int source_fd, int target_fd);
/* Whether `fd` has state that the kernel does not reveal: a TCP-MD5 or TCP-AO key, or an eBPF filter. */
bool socket_has_unreadable_options(int fd);

/* Restricts `fd` to an interface. Does nothing if `interface_index` is 0. Returns 0 or a negative errno. */
int socket_restrict_to_interface(int fd, int interface_index);
