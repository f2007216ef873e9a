/* Decides whether a command on some of an app's slots is allowed, and whether it affects the whole app. */
#pragma once

#include "supervisor/model/app_model.h"

struct slot_selection {
    bool contains[MAX_WORKERS]; /* by slot */
};

enum slot_verdict {
    SLOT_VERDICT_APPLY,
    SLOT_VERDICT_STOP_APP,           /* no running slot would remain */
    SLOT_VERDICT_DELETE_APP,         /* no serving slot would remain */
    SLOT_VERDICT_REJECT_RELOADING,   /* a rollout refills every slot */
    SLOT_VERDICT_REJECT_DEGRADED,    /* a replacement worker might not start */
    SLOT_VERDICT_REJECT_SPARE,       /* only spares are selected */
    SLOT_VERDICT_REJECT_RENUMBERING, /* a remaining worker would get another port or increment_var value */
};

enum slot_verdict slot_policy_check_stop(const struct app_model *model,
                                         const struct slot_selection *selection);
enum slot_verdict slot_policy_check_delete(const struct app_model *model,
                                           const struct slot_selection *selection);
enum slot_verdict slot_policy_check_replace(const struct app_model *model);

/* The number of serving slots that are not selected. */
int slot_selection_count_remaining(const struct slot_selection *selection, const struct app_model *model);
