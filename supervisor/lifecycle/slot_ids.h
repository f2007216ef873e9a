/* Gives a resurrected app the slot ids that it was saved with, since log file names and scripts use them. */
#pragma once

#include "supervisor/core/app.h"

/* Call just after the slots of the new `app` are allocated. A slot gets its element of `saved_ids`, which may
 * be nullptr, unless that id is in use. Other slots, now and later, get ids from `next_id` upwards. */
void slot_ids_restore(struct app *app, const json_t *saved_ids, json_int_t next_id);
