#include "supervisor/core/events.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "supervisor/base/checkpoint.h"
#include "supervisor/base/json.h"
#include "supervisor/base/log.h"
#include "supervisor/base/snapshot_schema.h"

constexpr size_t MAX_HISTORY_EVENTS = 256;
constexpr size_t MAX_HISTORY_BYTES = 96 << 10;
constexpr size_t MAX_TEXT_SIZE = 8192;

static const struct {
    const char *name;
    int priority;
} event_types[EVENT_TYPE_COUNT] = {
    [EVENT_START] = { "start", LOG_INFO },
    [EVENT_STOP] = { "stop", LOG_INFO },
    [EVENT_EXIT] = { "exit", LOG_NOTICE },
    [EVENT_CRASH] = { "crash", LOG_ERR },
    [EVENT_ERRORED] = { "errored", LOG_ERR },
    [EVENT_RELOAD] = { "reload", LOG_INFO },
    [EVENT_RESTART] = { "restart", LOG_INFO },
    [EVENT_ROLLBACK] = { "rollback", LOG_ERR },
    [EVENT_STALL] = { "stall", LOG_WARNING },
    [EVENT_HANG] = { "hang", LOG_ERR },
    [EVENT_RECYCLE] = { "recycle", LOG_NOTICE },
    [EVENT_SCALE] = { "scale", LOG_INFO },
    [EVENT_JOB] = { "job", LOG_INFO },
    [EVENT_UPGRADE] = { "upgrade", LOG_NOTICE },
    [EVENT_LOG_LOSS] = { "log_loss", LOG_WARNING },
    [EVENT_HISTORY] = { "history", LOG_WARNING },
    [EVENT_KILL] = { "kill", LOG_WARNING },
};

/* An event is kept as JSON text, which is a fraction of the parsed form's size. */
struct event_record {
    struct event_record *next;
    struct checkpoint_record record;
    char text[];
};

static struct event_history {
    struct event_record *oldest;
    size_t count, bytes;
    int64_t last_seq;
    struct event_subscriber *subscribers;
} history;

static void remove_oldest_event(void)
{
    struct event_record *oldest = history.oldest;
    history.oldest = oldest->next;
    history.count--;
    history.bytes -= strlen(oldest->text);
    checkpoint_remove_record(&oldest->record);
    free(oldest);
}

static void add_to_history(const json_t *event)
{
    size_t size = json_dumpb(event, nullptr, 0, JSON_COMPACT);
    struct event_record *record = size ? calloc(1, sizeof *record + size + 1) : nullptr;
    if (!record)
        return;
    json_dumpb(event, record->text, size, JSON_COMPACT);
    LIST_ADD_LAST(history.oldest, record);
    history.count++;
    history.bytes += size;
    while (history.oldest != record &&
           (history.count > MAX_HISTORY_EVENTS || history.bytes > MAX_HISTORY_BYTES))
        remove_oldest_event();
}

void event_emit(enum event_type type, const struct app *app, int slot, const char *format, ...)
{
    char text[MAX_TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    if (app && slot != NO_SLOT)
        log_printf(event_types[type].priority, "%s[%d]: %s", app->name, slot, text);
    else if (app)
        log_printf(event_types[type].priority, "%s: %s", app->name, text);
    else
        log_printf(event_types[type].priority, "%s", text);

    AUTO_JSON json_t *event =
        json_pack("{sI sI ss so so so}", "seq", (json_int_t)++history.last_seq, "time",
                  (json_int_t)(clock_get_usec(CLOCK_REALTIME) / 1000), "kind", event_types[type].name, "app",
                  json_from_text(app ? app->name : nullptr), "slot",
                  slot == NO_SLOT ? json_null() : json_integer(slot), "text", json_from_text(text));
    if (!event)
        return;
    add_to_history(event);
    checkpoint_mark_changed(app ? (struct checkpoint_record *)&app->record : &checkpoint_root);
    /* A subscriber may unsubscribe from within its callback. */
    for (struct event_subscriber *subscriber = history.subscribers, *next; subscriber; subscriber = next) {
        next = subscriber->next;
        subscriber->on_event(subscriber, event);
    }
}

json_t *events_get_history(void)
{
    json_t *events = json_array();
    FOR_EACH (record, history.oldest)
        json_array_append_new(events, json_loads(record->text, 0, nullptr));
    return events;
}

void events_subscribe(struct event_subscriber *subscriber)
{
    subscriber->next = history.subscribers;
    history.subscribers = subscriber;
}

void events_unsubscribe(struct event_subscriber *subscriber)
{
    LIST_UNLINK(history.subscribers, subscriber);
}

void events_stop(void)
{
    while (history.oldest)
        remove_oldest_event();
}

static json_t *serialize_history(const void *)
{
    return events_get_history();
}

static int deserialize_history(void *, const json_t *events, struct error *)
{
    size_t index;
    const json_t *event;
    json_array_foreach (events, index, event)
        add_to_history(event);
    return 0;
}

static const struct snapshot_schema history_schema = {
    .name = "events",
    SCHEMA_FIELDS(FIELD(struct event_history, last_seq, "last_seq"),
                  FIELD_CUSTOM("history", serialize_history, deserialize_history, .skips_checkpoint = true)),
};

json_t *events_serialize(void)
{
    return serialize_object(&history, &history_schema);
}

void events_write_records(struct checkpoint_record *parent)
{
    FOR_EACH (event, history.oldest)
        if (checkpoint_open_record(&event->record, parent, 0))
            checkpoint_write_record("history", json_loads(event->text, 0, nullptr));
}

int events_deserialize(const json_t *state, struct error *err)
{
    return deserialize_object(&history, &history_schema, state, err);
}
