/* The rules of `drover doctor` that need the history: slow leaks, and regressions since a release. */
#pragma once

#include "supervisor/history/store.h"

struct trend_target {
    const json_t *app; /* from a status report */
    int64_t now_ms;
    /* The current release, and the one before it. `release_id` is 0 if there is no such pair. */
    int64_t release_id, release_time_ms, previous_release_time_ms;
};

/* Appends to `findings`, in the form of doctor_diagnose. */
[[nodiscard]] int trends_diagnose(struct history_store *store, const struct trend_target *target,
                                  json_t *findings, struct error *err);
