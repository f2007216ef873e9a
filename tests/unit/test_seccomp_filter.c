/* The seccomp filter of bind interception. */
#include "tests/harness/harness.h"

#include <pthread.h>
#include <stdatomic.h>

#include "supervisor/base/seccomp_filter.h"

static atomic_int filter_fd = -1;

/* The filter applies only to this thread. Returns the errno of listen(), or 0. */
static void *call_listen(void *)
{
    filter_fd = seccomp_filter_install((struct optional_traps){});
    return (void *)(intptr_t)(listen(-1, 0) < 0 ? errno : 0);
}

static void ignore_signal(int)
{
}

static void signal_does_not_interrupt_received_call(void **)
{
    pthread_t thread;
    struct trapped_call call;
    void *error_code;
    sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore_signal }, nullptr);
    assert_int_equal(pthread_create(&thread, nullptr, call_listen, nullptr), 0);
    WAIT_UNTIL(filter_fd >= 0 && seccomp_filter_receive_call(filter_fd, &call) == 1);
    assert_int_equal(call.type, CALL_LISTEN);
    pthread_kill(thread, SIGUSR1);
    /* The signal moves the thread to an uninterruptible wait, or else ends the call. */
    WAIT_UNTIL(strstr(read_file(format_text("/proc/%d/status", call.thread_id)), "State:\tD") ||
               !trapped_call_is_pending(&call));
    trapped_call_send_response(&call, 0);
    pthread_join(thread, &error_code);
    close(filter_fd);
    assert_int_equal((intptr_t)error_code, 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = { SYSTEM_TEST(signal_does_not_interrupt_received_call) };
    return RUN_TESTS(tests, argc, argv);
}
