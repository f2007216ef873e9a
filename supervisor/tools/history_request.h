/* What the commands that read the history share: the connection, the apps and time range, and the store. */
#pragma once

#include "supervisor/client/selection.h"
#include "supervisor/config/invocation.h"
#include "supervisor/history/query.h"

struct history_request {
    struct selection selection;
    json_t *names; /* app names as keys; empty selects all apps */
    struct history_filter filter;
    struct history_store store;
};

/* Usage: AUTO_HISTORY_REQUEST struct history_request request = HISTORY_REQUEST_INIT; */
#define AUTO_HISTORY_REQUEST __attribute__((cleanup(history_request_close)))
#define HISTORY_REQUEST_INIT { .selection = SELECTION_INIT }

/* Parses the arguments, --since and --until, and connects to the primary if one is running. */
[[nodiscard]] int history_request_parse(struct history_request *request, const struct invocation *invocation,
                                        struct error *err);
/* Has the primary, if there is one, write its pending records. If it cannot, prints a warning. */
void history_flush(struct client *client);
[[nodiscard]] int history_request_open_store(struct history_request *request, struct error *err);
void history_request_close(struct history_request *request);

bool history_request_selects_app(const struct history_request *request, const json_t *row);
/* Removes the rows of other apps from the array `rows`. */
void history_request_filter_rows(const struct history_request *request, json_t *rows);
