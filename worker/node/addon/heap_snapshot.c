/* Stores a heap snapshot in an anonymous file, which is outside the worker's RSS and needs no directory. */
#include <malloc.h>
#include <sys/mman.h>
#include <time.h>

#include "worker/node/addon/addon.h"

/* The primary has just stopped sending connections. The requests in progress get this long to finish. */
constexpr msec_t DRAIN_DELAY_MS = 250;

int heap_snapshot_create(void)
{
    AUTO_CLOSE int fd = memfd_create("heap-snapshot", MFD_CLOEXEC);
    nanosleep(&(struct timespec){ .tv_nsec = DRAIN_DELAY_MS * 1000000 }, nullptr);
    bool is_written = fd >= 0 && main_thread_write_heap_snapshot(fd);
    /* V8's graph of the heap is about as large as the heap, and malloc would keep that memory. */
    malloc_trim(0);
    return is_written ? take_fd(&fd) : -1;
}
