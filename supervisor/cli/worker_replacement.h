/* Replaces individual workers that the user selected by id. */
#pragma once

#include "supervisor/client/selection.h"

/* Both functions return once each selected slot has a new worker, or its replacement has failed. */
[[nodiscard]] int replace_workers(struct selection *selection, struct error *err);
/* Call after a delete, which moves the workers with the highest ids into the freed slots. */
[[nodiscard]] int wait_for_replacements(struct selection *selection, struct error *err);
