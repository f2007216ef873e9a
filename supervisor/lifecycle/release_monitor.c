#include "supervisor/lifecycle/release_monitor.h"

#include <stdio.h>
#include <sys/mman.h>

#include "supervisor/base/child_process.h"
#include "supervisor/base/install_path.h"
#include "supervisor/base/json.h"
#include "supervisor/core/primary.h"

constexpr msec_t RECORD_TIMEOUT_MS = 60000;
/* The files of a degraded app may be overwritten or put back at any time. */
constexpr msec_t DEGRADED_CHECK_INTERVAL_MS = 10000;

static struct child_process recorder;
static int output_fd = -1;
/* Starts the recorder after the pass, so that one process serves all apps that changed in it. */
static ev_timer start_timer;

static json_t *build_generation(const struct app *app, int number)
{
    const struct generation *generation = app_find_generation(app, number);
    return json_pack("{so sI so sO* sb}", "key", app_build_generation_key(app, number), "started_us",
                     (json_int_t)app->release_monitor.target_epoch_us, "definition",
                     json_loads(generation->definition.json, 0, nullptr), "source",
                     generation->config_source ?: app->config_source, "may_be_overwritten",
                     app->model.is_degraded && number == app->model.stable.number);
}

static json_t *take_request(struct app *app)
{
    struct release_monitor_state *state = &app->release_monitor;
    const struct app_model *model = &app->model;
    bool has_candidate = model->rollout != ROLLOUT_NONE;
    state->checked_generation =
        has_candidate || model->is_degraded || state->rejected_generation ? model->stable.number : 0;
    json_t *request = json_pack("{ss so so* so sb sb}", "app", app->name, "stable",
                                build_generation(app, model->stable.number), "candidate",
                                has_candidate ? build_generation(app, model->candidate.number) : nullptr,
                                "rejected", app_build_generation_key(app, state->rejected_generation), "good",
                                state->good_generation == model->stable.number && !has_candidate, "check",
                                state->checked_generation != 0);
    state->rejected_generation = 0;
    state->is_requested = false;
    state->is_in_progress = true;
    return request;
}

/* `errors` is nullptr if the recorder failed. */
static void finish_requests(const json_t *errors)
{
    close_if_open(&output_fd);
    FOR_EACH (app, apps_get_first()) {
        struct release_monitor_state *state = &app->release_monitor;
        if (!state->is_in_progress)
            continue;
        state->is_in_progress = false;
        state->checked_at = clock_get_ms();
        app_mark_dirty(app);
        if (!state->checked_generation)
            continue;
        const char *error = errors ? json_get_string(errors, app->name) : "its files could not be checked";
        snprintf(state->change_description, sizeof state->change_description, "%s", error ?: "");
        app_apply_event(app, &(struct model_event){ .type = MODEL_EVENT_RELEASE_CHECKED,
                                                    .generation.number = state->checked_generation,
                                                    .is_restorable = !error });
    }
}

static void on_recorder_exit(struct child_process *, int)
{
    struct error ignored;
    AUTO_JSON json_t *errors = json_from_memfd(output_fd, RESOLVED_CONFIG_SIZE_LIMIT, &ignored);
    finish_requests(errors);
    ev_timer_start(EV_DEFAULT, &start_timer);
}

static json_t *path_to_json(const char *path)
{
    return json_from_bytes(path, strlen(path));
}

static void start_recorder(struct ev_loop *, ev_timer *, int)
{
    if (recorder.pid)
        return;
    AUTO_JSON json_t *requests = json_array();
    bool has_request = false, is_complete = true;
    FOR_EACH (app, apps_get_first()) {
        has_request |= app->release_monitor.is_requested;
        if (app->release_monitor.is_requested)
            is_complete &= json_array_append_new(requests, take_request(app)) == 0;
    }
    if (!has_request)
        return;
    AUTO_JSON json_t *input =
        json_pack("{so so sO}", "state_directory", path_to_json(primary.paths.state_directory),
                  "log_directory", path_to_json(primary.paths.log_directory), "requests", requests);
    struct error ignored;
    AUTO_CLOSE int input_fd = input && is_complete ? json_to_memfd(input, &ignored) : -1;
    output_fd = memfd_create("release-errors", MFD_CLOEXEC);
    struct path_buffer program = install_path_get("drover");
    struct spawn_options options = { .program = program.text,
                                     .argv = (char *[]){ program.text, "record-releases", nullptr },
                                     .stdio = { input_fd, output_fd, -1 } };
    recorder.on_exit = on_recorder_exit;
    if (input_fd < 0 || output_fd < 0 ||
        child_process_start(&recorder, &options, RECORD_TIMEOUT_MS, &ignored) < 0)
        finish_requests(nullptr);
}

static void request_update(struct app *app)
{
    app->release_monitor.is_requested = true;
    ev_set_cb(&start_timer, start_recorder);
    ev_timer_start(EV_DEFAULT, &start_timer);
}

msec_t release_monitor_update(struct app *app, msec_t now)
{
    struct release_monitor_state *state = &app->release_monitor;
    const struct app_model *model = &app->model;
    if (!model->is_running || model->start.stage != START_RELEASED)
        return NEVER;
    int target_generation = model_get_target_generation(model).number;
    bool has_become_good = state->good_generation != model->stable.number && !model->is_errored &&
                           !model->is_degraded && model_is_converged(model);
    if (has_become_good)
        state->good_generation = model->stable.number;
    msec_t next_check_at = model->is_degraded && !release_monitor_is_pending(app)
                               ? state->checked_at + DEGRADED_CHECK_INTERVAL_MS
                               : NEVER;
    if (has_become_good || state->target_generation != target_generation || now >= next_check_at)
        request_update(app);
    if (state->target_generation != target_generation)
        state->target_epoch_us = (int64_t)(ev_now(EV_DEFAULT) * 1e6);
    state->target_generation = target_generation;
    return release_monitor_is_pending(app) ? NEVER : next_check_at;
}

void release_monitor_record_rejection(struct app *app, int generation)
{
    app->release_monitor.rejected_generation = generation;
    request_update(app);
}

bool release_monitor_is_pending(const struct app *app)
{
    return app->release_monitor.is_requested || app->release_monitor.is_in_progress;
}
