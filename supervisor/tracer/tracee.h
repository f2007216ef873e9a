/* Traces the system calls of processes with ptrace. Signals and group-stops pass through, and new threads and
 * children are traced too. No call is skipped or emulated, so the tracer may exit at any time. */
#pragma once

#include <sys/types.h>

#include "supervisor/tracer/system_call.h"

struct traced_thread {
    pid_t thread_id, pid;
    struct system_call call;
    bool is_in_call;
    /* For the observer: what `call` operates on. `connection` is reset to nullptr before on_entry. */
    struct traced_connection *connection;
    const struct descriptor_use *use;

    /* Private */
    struct traced_thread *next;
    bool is_interrupt_deferred, has_stopped;
    int running_sample_count; /* consecutive, while the interrupt is deferred */
};

/* The thread is stopped during each callback, unless it has exited. */
struct tracee_observer {
    void (*on_entry)(struct traced_thread *thread);
    /* `result` is the return value or a negative errno, and -ESRCH if the thread exited during the call. */
    void (*on_exit)(struct traced_thread *thread, int64_t result);
    /* A thread that was unobserved, while others were observed, will be observed from now on. */
    void (*on_gap)(void);
};

/* Must precede the other functions. `observer` is not copied. */
void tracee_install_observer(const struct tracee_observer *observer);
/* Attaches to every thread of `pid` that is not traced yet. Returns how many those were, or a negative errno.
 */
int tracee_attach_process(pid_t pid);
/* Handles and resumes the threads that are stopped. Does not block. Call it after each SIGCHLD. */
void tracee_handle_stops(void);
/* An interrupt would cut a blocked write short, so such a thread is not observed until the write returns.
 * This retries those threads. */
void tracee_retry_deferred_threads(void);
