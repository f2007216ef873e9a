#include "supervisor/tracer/tracee.h"

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "supervisor/base/procfs.h"

constexpr size_t THREAD_BUCKET_COUNT = 1024;
constexpr size_t STOP_BATCH_SIZE = 256;
constexpr int MAX_RUNNING_SAMPLES = 100;
constexpr int SYSTEM_CALL_STOP_SIGNAL = SIGTRAP | 0x80;
constexpr long TRACE_OPTIONS = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK |
                               PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC;

static const struct tracee_observer *installed_observer;
static struct traced_thread *thread_buckets[THREAD_BUCKET_COUNT];
static size_t deferred_count;

void tracee_install_observer(const struct tracee_observer *observer)
{
    installed_observer = observer;
}

static struct traced_thread **get_bucket(pid_t thread_id)
{
    return &thread_buckets[(size_t)thread_id % THREAD_BUCKET_COUNT];
}

static struct traced_thread *find_thread(pid_t thread_id)
{
    FOR_EACH (thread, *get_bucket(thread_id))
        if (thread->thread_id == thread_id)
            return thread;
    return nullptr;
}

static struct traced_thread *add_thread(pid_t thread_id, pid_t pid)
{
    struct traced_thread *thread = malloc(sizeof *thread);
    if (!thread)
        exit(EXIT_FAILURE); /* The kernel detaches and resumes every thread. */
    *thread = (struct traced_thread){
        .thread_id = thread_id, .pid = pid, .call.number = -1, .next = *get_bucket(thread_id)
    };
    return *get_bucket(thread_id) = thread;
}

static void finish_call(struct traced_thread *thread, int64_t result)
{
    if (thread->is_in_call)
        installed_observer->on_exit(thread, result);
    thread->is_in_call = false;
}

static void end_deferral(struct traced_thread *thread)
{
    if (!thread->is_interrupt_deferred)
        return;
    thread->is_interrupt_deferred = false;
    deferred_count--;
    installed_observer->on_gap();
}

static void remove_thread(pid_t thread_id)
{
    struct traced_thread *thread = find_thread(thread_id);
    if (!thread)
        return;
    finish_call(thread, -ESRCH);
    end_deferral(thread);
    LIST_UNLINK(*get_bucket(thread_id), thread);
    free(thread);
}

/* ---- Attaching */

static bool interrupt_unless_writing(struct traced_thread *thread)
{
    system_call_read_blocked(thread->thread_id, &thread->call);
    if (system_call_is_write(&thread->call)) {
        thread->running_sample_count = 0;
        return false;
    }
    /* /proc shows no call for a thread that is running, as a writer is whenever its client has made room. */
    if (thread->is_interrupt_deferred && thread->call.number < 0 &&
        ++thread->running_sample_count < MAX_RUNNING_SAMPLES)
        return false;
    ptrace(PTRACE_INTERRUPT, thread->thread_id, 0, 0);
    return true;
}

/* Returns 1 if the thread is newly traced, 0 if there is nothing to do, or a negative errno. */
static int attach_thread(pid_t thread_id, pid_t pid)
{
    if (find_thread(thread_id))
        return 0;
    if (ptrace(PTRACE_SEIZE, thread_id, 0, TRACE_OPTIONS) < 0) {
        int code = errno;
        /* EPERM is also the error for a thread that is attached automatically, and for a zombie. */
        bool is_expected = procfs_read_number(thread_id, "status", "\nTracerPid:") == getpid() ||
                           procfs_read_number(thread_id, "status", "\nVmSize:") < 0;
        return is_expected ? 0 : -code;
    }
    struct traced_thread *thread = add_thread(thread_id, pid);
    thread->is_interrupt_deferred = !interrupt_unless_writing(thread);
    deferred_count += thread->is_interrupt_deferred;
    return 1;
}

int tracee_attach_process(pid_t pid)
{
    int total_count = 0;
    /* A thread that is not attached yet can start another. */
    for (int previous_count = -1; total_count > previous_count;) {
        previous_count = total_count;
        DIR *directory = opendir(procfs_format_path(pid, "task").text);
        for (const char *name; (name = procfs_read_directory(&directory));) {
            int result = attach_thread((pid_t)strtol(name, nullptr, 10), pid);
            if (result < 0) {
                procfs_close_directory(&directory);
                return result;
            }
            total_count += result;
        }
    }
    return total_count;
}

void tracee_retry_deferred_threads(void)
{
    for (size_t i = 0; deferred_count > 0 && i < THREAD_BUCKET_COUNT; i++)
        FOR_EACH (thread, thread_buckets[i])
            if (thread->is_interrupt_deferred && interrupt_unless_writing(thread))
                end_deferral(thread);
}

/* ---- Stops */

static void handle_system_call_stop(struct traced_thread *thread)
{
    struct __ptrace_syscall_info info = {};
    if (ptrace(PTRACE_GET_SYSCALL_INFO, thread->thread_id, sizeof info, &info) < 0)
        return;
    if (info.op == PTRACE_SYSCALL_INFO_EXIT) {
        finish_call(thread, info.exit.rval);
    } else if (info.op == PTRACE_SYSCALL_INFO_ENTRY) {
        system_call_from_entry(&info, &thread->call);
        thread->is_in_call = true;
        thread->connection = nullptr;
        installed_observer->on_entry(thread);
    }
}

/* The thread that calls exec takes the id of the thread group leader, whose exit is never reported. */
static void handle_exec(struct traced_thread *thread)
{
    unsigned long former_id;
    finish_call(thread, -ESRCH);
    if (ptrace(PTRACE_GETEVENTMSG, thread->thread_id, 0, &former_id) == 0 &&
        (pid_t)former_id != thread->thread_id)
        remove_thread((pid_t)former_id);
}

static void handle_stop(pid_t thread_id, int status)
{
    struct traced_thread *thread = find_thread(thread_id);
    if (!thread)
        thread = add_thread(thread_id, procfs_get_thread_pid(thread_id));
    end_deferral(thread);
    int signal = WSTOPSIG(status), event = status >> 16, delivered_signal = 0;
    bool is_group_stop = event == PTRACE_EVENT_STOP && signal != SIGTRAP;
    if (signal == SYSTEM_CALL_STOP_SIGNAL) {
        handle_system_call_stop(thread);
    } else if (event == PTRACE_EVENT_EXEC) {
        handle_exec(thread);
    } else if (event == PTRACE_EVENT_STOP && !is_group_stop && !thread->has_stopped) {
        system_call_hide_interruption(thread_id, &thread->call, 0);
    } else if (event == 0) {
        delivered_signal = signal;
        system_call_hide_interruption(thread_id, &thread->call, signal);
    }
    thread->has_stopped = true;
    ptrace(is_group_stop ? PTRACE_LISTEN : PTRACE_SYSCALL, thread_id, 0, (long)delivered_signal);
}

/* waitpid searches the threads in a fixed order. Collecting a batch before any thread is resumed keeps a busy
 * one from starving the rest. */
void tracee_handle_stops(void)
{
    struct {
        pid_t thread_id;
        int status;
    } events[STOP_BATCH_SIZE];
    size_t count = 0;
    while (count < STOP_BATCH_SIZE &&
           (events[count].thread_id = waitpid(-1, &events[count].status, __WALL | WNOHANG)) > 0)
        count++;
    /* The result of a call precedes the calls that it may have caused in other threads. */
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < count; i++) {
            pid_t thread_id = events[i].thread_id;
            const struct traced_thread *thread = find_thread(thread_id);
            if (thread_id == 0 || (pass == 0 && !(thread && thread->is_in_call)))
                continue;
            events[i].thread_id = 0;
            if (WIFSTOPPED(events[i].status))
                handle_stop(thread_id, events[i].status);
            else
                remove_thread(thread_id);
        }
    if (count == STOP_BATCH_SIZE)
        raise(SIGCHLD);
}
