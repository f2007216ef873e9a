#include "supervisor/lab/faulty_server.h"

#include <llhttp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "common/address.h"

static const char *scenario;
static int delay_ms, success_status;

static bool is_scenario(const char *name)
{
    return strcmp(scenario, name) == 0;
}

static int on_request(llhttp_t *parser)
{
    static atomic_uint request_count;
    if (is_scenario("release-resets"))
        return -1;
    if (is_scenario("release-no-response"))
        return 0;
    bool is_error =
        is_scenario("release-500") || (is_scenario("release-some-500") && request_count++ % 5 == 0);
    usleep((useconds_t)delay_ms * 1000);
    int size = dprintf((int)(intptr_t)parser->data, "HTTP/1.1 %d Drill\r\nContent-Length: 0\r\n\r\n",
                       is_error ? HTTP_STATUS_INTERNAL_SERVER_ERROR : success_status);
    return size < 0 ? -1 : 0;
}

static void *serve_connection(void *argument)
{
    static const llhttp_settings_t settings = { .on_message_complete = on_request };
    AUTO_CLOSE int fd = (int)(intptr_t)argument;
    llhttp_t parser;
    llhttp_init(&parser, HTTP_REQUEST, &settings);
    parser.data = argument;
    char bytes[4096];
    for (ssize_t size; (size = read(fd, bytes, sizeof bytes)) > 0;)
        if (llhttp_execute(&parser, bytes, (size_t)size) != HPE_OK)
            break;
    return nullptr;
}

static void start_thread(void *(*run)(void *), int fd)
{
    pthread_t thread;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the argument carries a descriptor. */
    if (pthread_create(&thread, nullptr, run, (void *)(intptr_t)fd) == 0)
        pthread_detach(thread);
    else
        close(fd);
}

static void *accept_connections(void *argument)
{
    for (int fd; (fd = accept((int)(intptr_t)argument, nullptr, nullptr)) >= 0 || errno == ECONNABORTED;)
        if (fd >= 0)
            start_thread(serve_connection, fd);
    return nullptr;
}

int faulty_server_main(int argc, char **argv)
{
    if (argc < 4)
        return EXIT_FAILURE;
    scenario = argv[0];
    delay_ms = (int)strtol(argv[1], nullptr, 10);
    success_status = (int)strtol(argv[2], nullptr, 10);
    signal(SIGPIPE, SIG_IGN);
    for (int i = 3; i < argc; i++) {
        struct address address;
        AUTO_CLOSE int fd = address_parse(argv[i], &address, &(struct error){}) == 0
                                ? socket(address.any.sa_family, SOCK_STREAM, 0)
                                : -1;
        if (fd < 0 || bind(fd, &address.any, address.length) < 0 || listen(fd, SOMAXCONN) < 0) {
            fprintf(stderr, "drill: cannot listen on %s: %s\n", argv[i], strerror(errno));
            return EXIT_FAILURE;
        }
        if (is_scenario("release-late-boot"))
            take_fd(&fd);
        else
            start_thread(accept_connections, take_fd(&fd));
    }
    while (!is_scenario("release-late-boot") && !is_scenario("release-crash"))
        pause();
    sleep(FAULTY_SERVER_CRASH_SECONDS);
    fprintf(stderr, "drill: this release fails after %d s\n", FAULTY_SERVER_CRASH_SECONDS);
    _exit(EXIT_FAILURE);
}
