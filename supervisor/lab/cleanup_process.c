#include "supervisor/lab/cleanup_process.h"

#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/fdpass.h"
#include "supervisor/client/control_client.h"

/* An isolated instance's Unix sockets are in the directory, and a socket path is limited to 107 bytes. */
constexpr size_t MAX_TMPDIR_LENGTH = 64;

struct cleanup_request {
    enum { CLEANUP_TERMINATE, CLEANUP_RESUME, CLEANUP_SCALE } type;
    pid_t pid; /* its pidfd is attached to the message */
    msec_t timeout;
    int count;
    struct instance_paths paths;
    char app[NAME_MAX + 1];
};

struct cleanup_state {
    struct process_set running, stopped;
    int64_t resume_at_us;
    struct cleanup_request scale;
};

static const int fatal_signals[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE };

static struct {
    pid_t pid, parent_pid;
    int socket;
    char directory[PATH_MAX];
} cleanup_process = { .socket = -1 };

static void resume_processes(struct cleanup_state *state)
{
    process_set_signal(&state->stopped, SIGCONT);
    process_set_free(&state->stopped);
}

/* Returns false once the drill has closed its socket. */
static bool receive_request(int socket, struct cleanup_state *state)
{
    struct pollfd input = { .fd = socket, .events = POLLIN };
    int64_t remaining_us = MAX(state->resume_at_us - clock_get_usec(CLOCK_MONOTONIC), 0);
    if (poll(&input, 1, state->stopped.count ? (int)(remaining_us / 1000) : -1) == 0)
        resume_processes(state);

    struct cleanup_request request;
    struct passed_fds passed = {};
    ssize_t size = fdpass_receive(socket, &request, sizeof request, &passed);
    if (size <= 0)
        return size == -EAGAIN;
    if (request.type == CLEANUP_SCALE)
        state->scale = request;
    if (request.type == CLEANUP_RESUME)
        state->resume_at_us = clock_get_usec(CLOCK_MONOTONIC) + request.timeout * 1000;
    if (passed.count) {
        struct process_set *set = request.type == CLEANUP_RESUME ? &state->stopped : &state->running;
        process_set_add_handle(set, (struct process_handle){ request.pid, passed.fds[0] });
    }
    return true;
}

/* The primary completes the operation even if the client disconnects. */
static void restore_scale(const struct cleanup_request *request)
{
    AUTO_CLIENT struct client client = CLIENT_INIT;
    AUTO_JSON json_t *line = nullptr;
    struct error err;
    if (client_connect(&client, &request->paths, &err) == 0 &&
        client_send(&client,
                    json_pack("{ss s[s] si}", "do", "scale", "apps", request->app, "count", request->count),
                    &err) == 0)
        client_receive(&client, 2000, &line, &err);
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *)
{
    remove(path);
    return 0;
}

[[noreturn]] static void run_cleanup_process(int socket)
{
    setsid();
    for (size_t i = 0; i < countof(fatal_signals); i++)
        signal(fatal_signals[i], SIG_IGN);
    struct cleanup_state state = {};
    while (receive_request(socket, &state))
        continue;
    resume_processes(&state);
    if (state.scale.count)
        restore_scale(&state.scale);
    process_set_terminate(&state.running);
    nftw(cleanup_process.directory, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    _exit(0);
}

void cleanup_process_finish(void)
{
    /* A child also has the signal handlers between fork and exec. */
    if (cleanup_process.pid <= 0 || getpid() != cleanup_process.parent_pid)
        return;
    shutdown(cleanup_process.socket, SHUT_WR);
    TEMP_FAILURE_RETRY(waitpid(cleanup_process.pid, nullptr, 0));
    cleanup_process.pid = 0;
}

static void on_fatal_signal(int number)
{
    cleanup_process_finish();
    raise(number);
}

static int create_temp_directory(struct error *err)
{
    const char *tmpdir = getenv("TMPDIR");
    snprintf(cleanup_process.directory, sizeof cleanup_process.directory, "%s/drover-lab-XXXXXX",
             tmpdir && *tmpdir == '/' && strlen(tmpdir) <= MAX_TMPDIR_LENGTH ? tmpdir : "/tmp");
    if (!mkdtemp(cleanup_process.directory))
        return error_sys(err, "create %s", cleanup_process.directory);
    /* Workers may run as another user. */
    return chmod(cleanup_process.directory, 0711) < 0 ? error_sys(err, "chmod %s", cleanup_process.directory)
                                                      : 0;
}

int cleanup_process_start(struct error *err)
{
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) < 0)
        return error_sys(err, "create a socket pair");
    AUTO_CLOSE int parent_socket = sockets[0], child_socket = sockets[1];
    if (create_temp_directory(err) < 0)
        return -err->code;
    cleanup_process.parent_pid = getpid();
    cleanup_process.pid = fork();
    if (cleanup_process.pid == 0) {
        close(parent_socket);
        run_cleanup_process(child_socket);
    }
    if (cleanup_process.pid < 0) {
        error_sys(err, "fork");
        rmdir(cleanup_process.directory);
        return -err->code;
    }
    cleanup_process.socket = take_fd(&parent_socket);
    struct sigaction action = { .sa_handler = on_fatal_signal, .sa_flags = SA_RESETHAND }, previous_action;
    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < countof(fatal_signals); i++)
        /* Under nohup, SIGHUP stays ignored. */
        if (sigaction(fatal_signals[i], nullptr, &previous_action) == 0 &&
            (fatal_signals[i] != SIGHUP || previous_action.sa_handler != SIG_IGN))
            sigaction(fatal_signals[i], &action, nullptr);
    return 0;
}

const char *cleanup_get_temp_directory(void)
{
    return cleanup_process.directory;
}

static void send_request(const struct cleanup_request *request, const int *fd)
{
    while (fdpass_send(cleanup_process.socket, request, sizeof *request, fd, fd ? 1 : 0) == -EAGAIN)
        poll(&(struct pollfd){ .fd = cleanup_process.socket, .events = POLLOUT }, 1, -1);
}

static void send_request_per_process(struct cleanup_request *request, const struct process_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        request->pid = set->items[i].pid;
        send_request(request, &set->items[i].pidfd);
    }
}

void cleanup_register_termination(const struct process_set *set)
{
    send_request_per_process(&(struct cleanup_request){ .type = CLEANUP_TERMINATE }, set);
}

void cleanup_register_resume(const struct process_set *set, msec_t timeout)
{
    send_request_per_process(&(struct cleanup_request){ .type = CLEANUP_RESUME, .timeout = timeout }, set);
}

void cleanup_register_scale(const struct instance_paths *paths, const char *app, int count)
{
    struct cleanup_request request = { .type = CLEANUP_SCALE, .count = count, .paths = *paths };
    snprintf(request.app, sizeof request.app, "%s", app);
    send_request(&request, nullptr);
}
