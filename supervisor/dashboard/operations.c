#include "supervisor/dashboard/operations.h"

#include <pthread.h>

#include "supervisor/config/text.h"
#include "supervisor/dashboard/cli_process.h"
#include "supervisor/dashboard/threads.h"

constexpr int MAX_RUNNING_COUNT = 16;
constexpr int MAX_KEPT_COUNT = 64;
constexpr size_t MAX_OUTPUT_SIZE = 32 << 10;

struct operation {
    struct operation *next;
    int id, waiter_count;
    char *app_name;
    const char *action;
    struct string_list arguments;
    struct buffer output;
    int64_t started_epoch_ms, ended_epoch_ms;
    bool has_succeeded;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t operation_ended = PTHREAD_COND_INITIALIZER;
static struct operation *operations; /* newest first */
static int last_id, running_count;

static void free_operation(struct operation *operation)
{
    free(operation->app_name);
    string_list_free(&operation->arguments);
    buffer_free(&operation->output);
    free(operation);
}

static void remove_old_operations(void)
{
    for (struct operation **link = &operations, *operation; (operation = *link);) {
        if (operation->id > last_id - MAX_KEPT_COUNT || !operation->ended_epoch_ms ||
            operation->waiter_count) {
            link = &operation->next;
        } else {
            *link = operation->next;
            free_operation(operation);
        }
    }
}

/* The result is at the end of the output, so the beginning is discarded. */
static void append_output(void *context, const char *bytes, size_t size)
{
    struct buffer *output = &((struct operation *)context)->output;
    pthread_mutex_lock(&mutex);
    buffer_append(output, bytes, size);
    if (output->length > MAX_OUTPUT_SIZE)
        buffer_consume(output, output->length - MAX_OUTPUT_SIZE);
    pthread_mutex_unlock(&mutex);
}

static void run_operation(void *context)
{
    struct operation *operation = context;
    struct error err;
    int exit_code = cli_run_operation(&operation->arguments, append_output, operation, &err);
    if (exit_code < 0)
        append_output(operation, err.text, strlen(err.text));
    pthread_mutex_lock(&mutex);
    operation->has_succeeded = exit_code == 0;
    operation->ended_epoch_ms = clock_get_usec(CLOCK_REALTIME) / 1000;
    running_count--;
    pthread_cond_broadcast(&operation_ended);
    pthread_mutex_unlock(&mutex);
}

int operation_start(const char *app_name, const char *action, const struct string_list *arguments,
                    struct error *err)
{
    struct operation *operation = exit_if_null(malloc(sizeof *operation));
    *operation = (struct operation){ .app_name = text_copy(app_name),
                                     .action = action,
                                     .started_epoch_ms = clock_get_usec(CLOCK_REALTIME) / 1000 };
    string_list_extend(&operation->arguments, arguments, 0);
    pthread_mutex_lock(&mutex);
    int result = running_count < MAX_RUNNING_COUNT
                     ? threads_start(run_operation, operation, err)
                     : error_set(err, EBUSY, "%d operations are already running", MAX_RUNNING_COUNT);
    if (result < 0) {
        free_operation(operation);
    } else {
        result = operation->id = ++last_id;
        operation->next = operations;
        operations = operation;
        running_count++;
        remove_old_operations();
    }
    pthread_mutex_unlock(&mutex);
    return result;
}

static json_t *build_json(const struct operation *operation)
{
    const char *state = !operation->ended_epoch_ms ? "running"
                        : operation->has_succeeded ? "succeeded"
                                                   : "failed";
    return json_pack("{si so ss ss so sI so}", "id", operation->id, "app",
                     json_from_text(operation->app_name), "action", operation->action, "state", state,
                     "output", json_from_text(buffer_get_text(&operation->output)), "started",
                     (json_int_t)operation->started_epoch_ms, "ended",
                     operation->ended_epoch_ms ? json_integer(operation->ended_epoch_ms) : json_null());
}

json_t *operation_get_json(int id, bool should_wait)
{
    pthread_mutex_lock(&mutex);
    struct operation *operation = operations;
    while (operation && operation->id != id)
        operation = operation->next;
    json_t *json = nullptr;
    if (operation) {
        operation->waiter_count++;
        while (should_wait && !operation->ended_epoch_ms)
            pthread_cond_wait(&operation_ended, &mutex);
        operation->waiter_count--;
        json = build_json(operation);
    }
    pthread_mutex_unlock(&mutex);
    return json;
}

json_t *operations_get_json(void)
{
    json_t *array = json_array();
    pthread_mutex_lock(&mutex);
    FOR_EACH (operation, operations)
        json_array_append_new(array, build_json(operation));
    pthread_mutex_unlock(&mutex);
    return array;
}
