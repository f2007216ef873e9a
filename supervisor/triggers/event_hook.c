#include "supervisor/triggers/event_hook.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "supervisor/base/child_process.h"
#include "supervisor/base/snapshot_schema.h"
#include "supervisor/core/events.h"
#include "supervisor/core/primary.h"
#include "supervisor/logger/logger.h"

constexpr size_t MAX_RUNNING_COMMANDS = 4;
constexpr size_t MAX_QUEUED_EVENTS = 64;
constexpr msec_t COMMAND_TIMEOUT_MS = 30000;
constexpr msec_t STOP_TIMEOUT_MS = 5000;
constexpr useconds_t STOP_POLL_INTERVAL_US = 2000;

static struct event_hook {
    struct child_process commands[MAX_RUNNING_COMMANDS];
    json_t *queued_events;
    uint64_t skipped_count;
} hook;

/* The event is passed only in the environment, so the shell never interprets it as code. */
static int prepare_environment(void *event, struct error *err)
{
    static const struct {
        const char *name, *key;
    } variables[] = {
        { "DROVER_EVENT", "kind" }, { "DROVER_APP", "app" },   { "DROVER_SLOT", "slot" },
        { "DROVER_TEXT", "text" },  { "DROVER_TIME", "time" },
    };
    for (size_t i = 0; i < countof(variables); i++) {
        const json_t *value = json_object_get(event, variables[i].key);
        char number[24] = "";
        if (json_is_integer(value))
            snprintf(number, sizeof number, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
        if (setenv(variables[i].name, json_is_string(value) ? json_string_value(value) : number, 1) < 0)
            return error_no_memory(err);
    }
    AUTO_FREE char *json = json_dumps(event, JSON_COMPACT);
    if (!json || setenv("DROVER_JSON", json, 1) < 0)
        return error_no_memory(err);
    unsetenv("NOTIFY_SOCKET");
    return 0;
}

static void start_queued_commands(void);

static void on_command_exit(struct child_process *, int status)
{
    if (WIFEXITED(status) && WEXITSTATUS(status) != 0)
        log_printf(LOG_WARNING, "on_event exited with code %d", WEXITSTATUS(status));
    start_queued_commands();
}

static void on_command_timeout(struct child_process *)
{
    log_printf(LOG_WARNING, "on_event took too long, and is killed");
}

static struct child_process *init_command(size_t index)
{
    hook.commands[index] =
        (struct child_process){ .on_exit = on_command_exit, .on_timeout = on_command_timeout };
    return &hook.commands[index];
}

static void start_command(size_t index, json_t *event)
{
    struct error err;
    struct spawn_options options = {
        .program = "/bin/sh",
        .argv = (char *[]){ "sh", "-c", primary.settings.config.on_event, nullptr },
        .stdio = { -1, logger_get_pipe_fd(), logger_get_pipe_fd() },
        .prepare = prepare_environment,
        .context = event,
    };
    if (child_process_start(init_command(index), &options, COMMAND_TIMEOUT_MS, &err) < 0)
        log_printf(LOG_WARNING, "on_event: %s", err.text);
}

static void start_queued_commands(void)
{
    if (!primary.settings.config.on_event)
        json_array_clear(hook.queued_events);
    for (size_t i = 0; i < MAX_RUNNING_COMMANDS; i++) {
        while (!hook.commands[i].pid && json_array_size(hook.queued_events) > 0) {
            start_command(i, json_array_get(hook.queued_events, 0));
            json_array_remove(hook.queued_events, 0);
        }
    }
    if (hook.skipped_count > 0 && json_array_size(hook.queued_events) == 0) {
        log_printf(LOG_WARNING, "the on_event queue was full, and missed %" PRIu64 " events",
                   hook.skipped_count);
        hook.skipped_count = 0;
    }
}

void event_hook_enqueue(const json_t *event)
{
    if (!primary.settings.config.on_event)
        return;
    if (!hook.queued_events)
        hook.queued_events = json_array();
    if (json_array_size(hook.queued_events) >= MAX_QUEUED_EVENTS ||
        json_array_append(hook.queued_events, (json_t *)event) < 0)
        hook.skipped_count++;
    start_queued_commands();
}

static void on_event(struct event_subscriber *, const json_t *event)
{
    event_hook_enqueue(event);
}

static struct event_subscriber subscriber = { .on_event = on_event };

void event_hook_start(void)
{
    events_subscribe(&subscriber);
}

/* Returns whether any command is still running. An exit can start a queued command at any index. */
static bool poll_commands(void)
{
    bool is_any_running = false;
    for (size_t i = 0; i < MAX_RUNNING_COMMANDS; i++)
        child_process_poll_exit(&hook.commands[i]);
    for (size_t i = 0; i < MAX_RUNNING_COMMANDS; i++)
        is_any_running |= hook.commands[i].pid != 0;
    return is_any_running;
}

void event_hook_stop(void)
{
    events_unsubscribe(&subscriber);
    int64_t deadline_us = clock_get_usec(CLOCK_MONOTONIC) + STOP_TIMEOUT_MS * 1000;
    while (poll_commands() && clock_get_usec(CLOCK_MONOTONIC) < deadline_us)
        usleep(STOP_POLL_INTERVAL_US);
    for (size_t i = 0; i < MAX_RUNNING_COMMANDS; i++)
        child_process_expire(&hook.commands[i]);
    json_decrefp(&hook.queued_events);
}

struct saved_command {
    pid_t pid;
    msec_t remaining_ms;
};

static const struct snapshot_schema command_schema = {
    SCHEMA_FIELDS(FIELD(struct saved_command, pid, "pid"),
                  FIELD(struct saved_command, remaining_ms, "left_ms")),
};

static json_t *serialize_commands(const void *)
{
    json_t *commands = json_array();
    for (struct child_process *command = hook.commands; command < hook.commands + MAX_RUNNING_COMMANDS;
         command++) {
        if (!child_process_is_running(command))
            continue;
        struct saved_command saved = { command->pid, child_process_get_remaining_ms(command) };
        serialize_append(commands, serialize_object(&saved, &command_schema));
    }
    return commands;
}

static int deserialize_commands(void *, const json_t *commands, struct error *err)
{
    for (size_t i = 0; i < MIN(json_array_size(commands), MAX_RUNNING_COMMANDS); i++) {
        struct saved_command saved;
        if (deserialize_object(&saved, &command_schema, json_array_get(commands, i), err) < 0)
            return -err->code;
        if (saved.pid > 1) /* kill(-1) and kill(0) would signal unrelated processes. */
            child_process_attach(init_command(i), saved.pid, saved.remaining_ms);
        ev_feed_signal_event(EV_DEFAULT, SIGCHLD); /* The command may have exited during the exec. */
    }
    return 0;
}

static const struct snapshot_schema hook_schema = {
    SCHEMA_FIELDS(FIELD_CUSTOM("running", serialize_commands, deserialize_commands),
                  FIELD_JSON(struct event_hook, queued_events, "waiting"),
                  FIELD(struct event_hook, skipped_count, "skipped")),
};

json_t *event_hook_serialize(void)
{
    return serialize_object(&hook, &hook_schema);
}

int event_hook_deserialize(const json_t *state, struct error *err)
{
    return deserialize_object(&hook, &hook_schema, state, err);
}
