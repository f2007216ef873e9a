/* Decides the order in which apps start and stop: depends_on, pre_deploy and essential. */
#pragma once

#include "supervisor/model/model_event.h"

enum dependency_status model_get_dependency_status(const struct app_model *model, msec_t now);
/* Whether a start waits for pre_deploy, and the next attempt is due. */
bool model_is_pre_deploy_due(const struct app_model *model, msec_t now);
/* Whether a start has succeeded, possibly after it reported a failure, and its post_deploy has not run. */
bool model_is_post_deploy_due(const struct app_model *model);
/* Whether a new generation with `config` must wait for dependencies or pre_deploy before it is applied. An
 * app with no worker to preserve is started at once, and waits in a start_stage instead. */
bool model_must_defer_update(const struct app_model *model, const struct app_config *config);
/* Whether the app is essential and has given up, so that the primary must exit. */
bool model_has_essential_failure(const struct app_model *model);

/* Whether `peer` is starting, and has not failed in an attempt that began after `last_ready_at`: the latest
 * time at which an app of its file first became ready. Apps that all fail thus do not excuse each other. */
bool model_is_start_progressing(const struct app_model *peer, msec_t last_ready_at, msec_t now);

/* For model/ only. */
void model_begin_start(struct app_model *model, const struct model_event *event, bool is_restart);
struct action model_on_dependencies_sampled(struct app_model *model, const struct model_event *event,
                                            msec_t now);
struct action model_on_post_deploy_started(struct app_model *model, const struct model_event *event,
                                           msec_t now);
struct action model_on_peers_sampled(struct app_model *model, const struct model_event *event, msec_t now);
struct action model_on_pre_deploy_finished(struct app_model *model, const struct model_event *event,
                                           msec_t now);
