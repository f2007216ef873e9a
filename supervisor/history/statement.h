/* Runs SQL on a history store, with parameters and rows as JSON. For use within this directory. */
#pragma once

#include <sqlite3.h>

#include "supervisor/history/store.h"

#define AUTO_STATEMENT __attribute__((cleanup(statement_finalize)))
void statement_finalize(sqlite3_stmt **statement);

/* Sets `err` from the last SQLite call. The code is EBADMSG for a corrupt file. */
int statement_set_error(struct history_store *store, struct error *err);

/* A parameter :NAME is bound to the member NAME of `parameters`, which may be nullptr and must outlive the
 * execution. It is NULL if there is no such member. If *statement is not nullptr, it is reset and reused. */
[[nodiscard]] int statement_prepare(struct history_store *store, const char *sql, const json_t *parameters,
                                    sqlite3_stmt **statement, struct error *err);
/* Returns 1 for a row, 0 at the end, or a negative errno. */
[[nodiscard]] int statement_step(struct history_store *store, sqlite3_stmt *statement, struct error *err);

/* Each prepares and executes one statement. */
[[nodiscard]] int statement_run(struct history_store *store, const char *sql, const json_t *parameters,
                                struct error *err);
/* Sets *value to the first column of the first row, or to 0. */
[[nodiscard]] int statement_get_integer(struct history_store *store, const char *sql,
                                        const json_t *parameters, int64_t *value, struct error *err);
/* Sets *rows to a new array with an object for each row, keyed by column name. */
[[nodiscard]] int statement_get_rows(struct history_store *store, const char *sql, const json_t *parameters,
                                     json_t **rows, struct error *err);
/* Executes several statements that have no parameters. */
[[nodiscard]] int statement_run_script(struct history_store *store, const char *sql, struct error *err);

/* The value columns of `samples`, in order, each wrapped in the macro for its kind. */
/* clang-format off */
#define SAMPLE_COLUMNS(COUNTER, PEAK, GAUGE) \
    COUNTER(requests) COUNTER(errors) COUNTER(cpu_us) PEAK(lag_us) \
    GAUGE(rss_bytes) GAUGE(heap_bytes) GAUGE(connections) \
    COUNTER(b0) COUNTER(b1) COUNTER(b2) COUNTER(b3) COUNTER(b4) COUNTER(b5) COUNTER(b6) COUNTER(b7) \
    COUNTER(b8) COUNTER(b9) COUNTER(b10) COUNTER(b11) COUNTER(b12) COUNTER(b13) COUNTER(b14) COUNTER(b15)
/* clang-format on */
#define SQL_SUM(column) ", sum(" #column ")"
#define SQL_MAX(column) ", max(" #column ")"
/* Summarizes rows of `samples` over time: interval_count, then the value columns. */
#define SAMPLE_AGGREGATES "sum(interval_count)" SAMPLE_COLUMNS(SQL_SUM, SQL_MAX, SQL_MAX)
