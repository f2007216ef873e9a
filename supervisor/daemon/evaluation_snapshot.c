#include "supervisor/daemon/evaluation_snapshot.h"

#include "supervisor/base/snapshot_schema.h"
#include "supervisor/core/app.h"

struct saved_evaluation {
    struct release_evaluation state;
    json_t *previous_source;
};

#define STATE(member) FIELD(struct saved_evaluation, state.member, #member)
#define COUNTS(member) FIELD_COUNTERS(struct saved_evaluation, state.member, #member)

/* Each key is the name that its member had when it was added. */
static const struct snapshot_schema evaluation_schema = {
    .name = "evaluation",
    SCHEMA_FIELDS(STATE(generation), STATE(previous.number), STATE(previous_worker_count),
                  STATE(is_same_definition), STATE(was_previous_crashing), STATE(baseline_ends_at),
                  STATE(skips_window), STATE(ends_at), STATE(crash_count), STATE(canary_share),
                  STATE(is_inconclusive), STATE(last_request_count), STATE(last_request_at),
                  STATE(interval_started_at), STATE(slow_since), STATE(is_latency_accepted),
                  COUNTS(exited_old_responses), COUNTS(exited_new_responses),
                  COUNTS(old_responses_before_canary), COUNTS(responses_before_interval),
                  FIELD_JSON(struct saved_evaluation, previous_source, "previous_source")),
};

json_t *evaluation_serialize(const void *object)
{
    const struct app *app = object;
    const struct generation *previous = app_find_generation(app, app->model.evaluation.previous.number);
    if (!app->model.evaluation.generation || !previous)
        return json_null();
    return serialize_object(&(struct saved_evaluation){ app->model.evaluation, previous->config_source },
                            &evaluation_schema);
}

int evaluation_deserialize(void *object, const json_t *json, struct error *err)
{
    struct app *app = object;
    struct saved_evaluation saved = {};
    if (!json_is_object(json))
        return 0;
    int result = deserialize_object(&saved, &evaluation_schema, json, err);
    AUTO_JSON json_t *source = saved.previous_source;
    struct generation *previous = app_find_generation(app, saved.state.previous.number);
    int worker_count = saved.state.previous_worker_count;
    if (result < 0 || !previous)
        return result;
    if (app_reserve_slots(app, MIN(worker_count, MAX_WORKERS), &previous->definition, err) < 0)
        return -err->code;
    if (!previous->config_source)
        previous->config_source = json_incref(source);
    saved.state.previous = generation_get_ref(previous);
    saved.state.previous_worker_count = MIN(worker_count, MAX_WORKERS);
    app_apply_event(
        app, &(struct model_event){ .type = MODEL_EVENT_RESTORE_EVALUATION, .evaluation = &saved.state });
    return 0;
}
