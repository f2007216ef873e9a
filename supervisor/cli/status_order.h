/* The order of the status table's rows, which --sort selects. */
#pragma once

#include "supervisor/base/json.h"

struct status_row {
    const json_t *app;
    json_t *worker;    /* nullptr for an app without workers; has no pid for an empty slot */
    bool is_first_row; /* of its app, before sorting */
};

struct status_order {
    const struct sort_field *field; /* nullptr: the order of the report */
    bool is_descending;
};

/* Parses FIELD, FIELD:asc or FIELD:desc. Returns -EUSAGE for any other `text`. */
[[nodiscard]] int status_order_parse(const char *text, struct status_order *order, struct error *err);
/* Rows with equal values are sorted by id. */
void status_order_sort_rows(struct status_order order, struct status_row *rows, size_t count);
/* Returns nullptr if the row has no id. */
const json_t *status_row_get_id(const struct status_row *row);
