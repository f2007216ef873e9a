/* Reserves ports across concurrent test programs, by binding an abstract Unix socket named after each
 * port. */
#include <netinet/in.h>
#include <sys/un.h>

#include "tests/harness/internal.h"

constexpr int FIRST_PORT = 12000;
constexpr int PORT_COUNT = 20000;

static void release_port_lock(void *lock_fd)
{
    close((int)(intptr_t)lock_fd);
}

static bool is_port_unused(int port, int type)
{
    AUTO_CLOSE int fd = socket(AF_INET, type | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };
    return bind(fd, (struct sockaddr *)&address, sizeof address) == 0;
}

static bool try_reserve_port(int port)
{
    AUTO_CLOSE int lock_fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct sockaddr_un name = { .sun_family = AF_UNIX };
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "drover-test-port-%d", port);
    if (bind(lock_fd, (struct sockaddr *)&name, sizeof name) < 0 || !is_port_unused(port, SOCK_STREAM) ||
        !is_port_unused(port, SOCK_DGRAM))
        return false;
    add_test_cleanup(release_port_lock, (void *)(intptr_t)take_fd(&lock_fd));
    return true;
}

int reserve_ports(int count)
{
    static unsigned cursor;
    if (!cursor)
        cursor = (unsigned)getpid() * 211;
    for (int attempt = 0, consecutive_count = 0; attempt < PORT_COUNT; attempt++) {
        int port = FIRST_PORT + (int)(cursor++ % PORT_COUNT);
        consecutive_count = port != FIRST_PORT && try_reserve_port(port) ? consecutive_count + 1 : 0;
        if (consecutive_count == count)
            return port - count + 1;
    }
    FAIL("cannot reserve %d consecutive ports", count);
}

int reserve_port(void)
{
    return reserve_ports(1);
}
