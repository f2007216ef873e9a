#include "supervisor/logger/compression_queue.h"

#include <ev.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/buffer.h"
#include "supervisor/base/log_rotation.h"
#include "supervisor/base/spawn.h"

struct request {
    struct request *next;
    char path[];
};

static struct {
    struct request *first; /* in progress; the others wait */
    ev_child child;
    void (*on_failure)(const char *text);
} queue;

static void finish_first_request(const char *failure_reason)
{
    struct request *request = queue.first;
    if (failure_reason) {
        AUTO_BUFFER struct buffer text = {};
        buffer_printf(&text, "cannot compress the rotated copies of %s: %s", request->path, failure_reason);
        queue.on_failure(buffer_get_text(&text));
    }
    queue.first = request->next;
    free(request);
}

/* The next logger repeats an interrupted compression, and must not run beside it. */
static int set_parent_death_signal(void *, struct error *err)
{
    return prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ? error_sys(err, "set the parent death signal") : 0;
}

static void start_first_request(void)
{
    struct path_buffer program = install_path_get("drover-tools");
    while (queue.first) {
        struct error err;
        struct spawn_options options = {
            .program = program.text,
            .argv = (char *[]){ "drover-tools", COMPRESS_LOGS_COMMAND, queue.first->path, nullptr },
            .stdio = { -1, -1, -1 },
            .prepare = set_parent_death_signal,
        };
        pid_t pid = spawn_process(&options, &err);
        if (pid > 0) {
            ev_child_set(&queue.child, pid, 0);
            ev_child_start(EV_DEFAULT, &queue.child);
            return;
        }
        finish_first_request(err.text);
    }
}

static void on_child_exited(struct ev_loop *loop, ev_child *child, int)
{
    ev_child_stop(loop, child);
    int status = child->rstatus;
    finish_first_request(status == 0                  ? nullptr
                         : WIFSIGNALED(status)        ? strsignal(WTERMSIG(status))
                         : WEXITSTATUS(status) == 127 ? "drover-tools cannot be executed"
                                                      : strerror(WEXITSTATUS(status)));
    start_first_request();
}

void compression_queue_init(void (*on_failure)(const char *text))
{
    queue.on_failure = on_failure;
    ev_init(&queue.child, on_child_exited);
}

void compression_queue_add(const char *path)
{
    FOR_EACH (waiting, queue.first ? queue.first->next : nullptr)
        if (strcmp(waiting->path, path) == 0)
            return;
    size_t path_size = strlen(path) + 1;
    struct request *request = malloc(sizeof *request + path_size);
    if (!request)
        return;
    request->next = nullptr;
    memcpy(request->path, path, path_size);
    LIST_ADD_LAST(queue.first, request);
    if (queue.first == request)
        start_first_request();
}
