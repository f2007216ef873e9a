#include "supervisor/dashboard/threads.h"

#include <pthread.h>

#include "supervisor/config/text.h"

struct task {
    void (*run)(void *context);
    void *context;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t thread_exited = PTHREAD_COND_INITIALIZER;
static int running_count;
static bool is_stopping;

static void *run_task(void *context)
{
    struct task task = *(struct task *)context;
    free(context);
    task.run(task.context);
    pthread_mutex_lock(&mutex);
    running_count--;
    pthread_cond_signal(&thread_exited);
    pthread_mutex_unlock(&mutex);
    return nullptr;
}

int threads_start(void (*run)(void *context), void *context, struct error *err)
{
    struct task *task = exit_if_null(malloc(sizeof *task));
    *task = (struct task){ run, context };
    pthread_t thread;
    pthread_mutex_lock(&mutex);
    int code = is_stopping ? ECANCELED : pthread_create(&thread, nullptr, run_task, task);
    running_count += code == 0;
    pthread_mutex_unlock(&mutex);
    if (code == 0)
        return -pthread_detach(thread);
    free(task);
    errno = code;
    return error_sys(err, "start a thread");
}

void threads_wait_for_all(void)
{
    pthread_mutex_lock(&mutex);
    is_stopping = true;
    while (running_count > 0)
        pthread_cond_wait(&thread_exited, &mutex);
    pthread_mutex_unlock(&mutex);
}
