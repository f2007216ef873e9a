/* Reads the descriptors and memory of a worker's processes. Yama's ptrace_scope 1 permits that only to their
 * ancestors, so after EPERM the init process makes the call. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Like pidfd_getfd. */
int process_copy_fd(int pidfd, int fd);
/* Like process_vm_readv, for at most PATH_MAX bytes. */
ssize_t process_read_memory(pid_t pid, uint64_t address, void *bytes, size_t size);
