/* Releases everything that the other modules hold for an app. */
#pragma once

#include "supervisor/core/app.h"

/* `app` must have no workers. */
void app_free(struct app *app);
