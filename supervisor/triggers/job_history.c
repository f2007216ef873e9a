#include "supervisor/triggers/job_history.h"

#include <ev.h>
#include <stdio.h>
#include <string.h>

#include "supervisor/core/primary.h"
#include "supervisor/logger/logger.h"

constexpr int JOBS_VERSION = 1;
constexpr size_t MAX_FILE_SIZE = 16 << 20;

static struct {
    json_t *records;
    char *path;       /* nullptr if the file must not be overwritten */
    char *load_error; /* logged when the first job appears, since it is irrelevant until then */
    ev_timer save_timer;
} history;

void job_history_load(void)
{
    if (asprintf(&history.path, "%s/" JOBS_FILE_NAME, primary.paths.state_directory) < 0) {
        history.path = nullptr;
        return;
    }
    struct error err;
    AUTO_BUFFER struct buffer text = {};
    int result = buffer_read_file(&text, history.path, MAX_FILE_SIZE, &err);
    if (result == -ENOENT)
        return;
    AUTO_JSON json_t *file = json_loads(buffer_get_text(&text), 0, nullptr);
    json_t *records = json_object_get(file, "jobs");
    if (json_get_integer(file, "version") == JOBS_VERSION && json_is_object(records)) {
        history.records = json_incref(records);
        return;
    }
    if (result == 0)
        error_set(&err, EINVAL, "%s is damaged, or from a later release", history.path);
    history.load_error = strdup(err.text);
    free(history.path);
    history.path = nullptr;
}

json_t *job_history_get_record(const char *app_name)
{
    if (history.load_error)
        log_printf(LOG_WARNING, "%s: the file is left unchanged, and the job history is not saved",
                   history.load_error);
    free(history.load_error);
    history.load_error = nullptr;
    if (!history.records)
        history.records = json_object();
    if (!json_is_object(json_object_get(history.records, app_name)))
        json_object_set_new(history.records, app_name, json_object());
    return json_object_get(history.records, app_name);
}

void job_history_remove_record(const char *app_name)
{
    if (json_object_del(history.records, app_name) == 0)
        job_history_schedule_save();
}

static void save_history(void)
{
    AUTO_JSON json_t *file = json_pack("{si sO}", "version", JOBS_VERSION, "jobs", history.records);
    AUTO_BUFFER struct buffer text = {};
    json_print(file, &text);
    buffer_puts(&text, "\n");
    if (history.path && file && !text.has_failed)
        logger_replace_file(history.path, text.data, true);
}

static void on_save_timer(struct ev_loop *, ev_timer *, int)
{
    save_history();
}

static bool is_save_scheduled(void)
{
    return ev_is_active(&history.save_timer) || ev_is_pending(&history.save_timer);
}

void job_history_schedule_save(void)
{
    if (is_save_scheduled())
        return;
    ev_timer_init(&history.save_timer, on_save_timer, 0, 0);
    ev_timer_start(EV_DEFAULT, &history.save_timer);
}

void job_history_flush(void)
{
    if (!is_save_scheduled())
        return;
    ev_timer_stop(EV_DEFAULT, &history.save_timer);
    save_history();
}
