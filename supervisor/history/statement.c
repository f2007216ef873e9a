#include "supervisor/history/statement.h"

#include <string.h>

void statement_finalize(sqlite3_stmt **statement)
{
    sqlite3_finalize(*statement);
}

int statement_set_error(struct history_store *store, struct error *err)
{
    int code = sqlite3_errcode(store->database), system_code = sqlite3_system_errno(store->database);
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        return error_set(err, EBADMSG, "%s is corrupt: %s", store->path, sqlite3_errmsg(store->database));
    if ((code == SQLITE_IOERR || code == SQLITE_CANTOPEN) && system_code)
        return error_set(err, system_code, "%s: %s", store->path, strerror(system_code));
    return error_set(err,
                     code == SQLITE_FULL       ? ENOSPC
                     : code == SQLITE_BUSY     ? EBUSY
                     : code == SQLITE_READONLY ? EROFS
                                               : EIO,
                     "%s: %s", store->path, sqlite3_errmsg(store->database));
}

static void bind_parameters(sqlite3_stmt *statement, const json_t *parameters)
{
    sqlite3_reset(statement);
    for (int i = 1; i <= sqlite3_bind_parameter_count(statement); i++) {
        const json_t *value = json_object_get(parameters, sqlite3_bind_parameter_name(statement, i) + 1);
        if (json_is_string(value))
            sqlite3_bind_text(statement, i, json_string_value(value), -1, SQLITE_STATIC);
        else if (json_is_integer(value))
            sqlite3_bind_int64(statement, i, json_integer_value(value));
        else if (json_is_boolean(value))
            sqlite3_bind_int(statement, i, json_is_true(value));
        else
            sqlite3_bind_null(statement, i);
    }
}

int statement_prepare(struct history_store *store, const char *sql, const json_t *parameters,
                      sqlite3_stmt **statement, struct error *err)
{
    if (!*statement && sqlite3_prepare_v2(store->database, sql, -1, statement, nullptr) != SQLITE_OK)
        return statement_set_error(store, err);
    bind_parameters(*statement, parameters);
    return 0;
}

int statement_step(struct history_store *store, sqlite3_stmt *statement, struct error *err)
{
    int result = sqlite3_step(statement);
    return result == SQLITE_ROW ? 1 : result == SQLITE_DONE ? 0 : statement_set_error(store, err);
}

int statement_get_integer(struct history_store *store, const char *sql, const json_t *parameters,
                          int64_t *value, struct error *err)
{
    AUTO_STATEMENT sqlite3_stmt *statement = nullptr;
    *value = 0;
    if (statement_prepare(store, sql, parameters, &statement, err) < 0)
        return -err->code;
    int result = statement_step(store, statement, err);
    if (result > 0)
        *value = sqlite3_column_int64(statement, 0);
    return MIN(result, 0);
}

int statement_run(struct history_store *store, const char *sql, const json_t *parameters, struct error *err)
{
    return statement_get_integer(store, sql, parameters, &(int64_t){}, err);
}

static json_t *convert_column(sqlite3_stmt *statement, int column)
{
    if (sqlite3_column_type(statement, column) == SQLITE_INTEGER)
        return json_integer(sqlite3_column_int64(statement, column));
    return json_from_text((const char *)sqlite3_column_text(statement, column));
}

int statement_get_rows(struct history_store *store, const char *sql, const json_t *parameters, json_t **rows,
                       struct error *err)
{
    AUTO_STATEMENT sqlite3_stmt *statement = nullptr;
    AUTO_JSON json_t *list = json_array();
    if (statement_prepare(store, sql, parameters, &statement, err) < 0)
        return -err->code;
    int result;
    while ((result = statement_step(store, statement, err)) > 0) {
        json_t *row = json_object();
        if (json_array_append_new(list, row) < 0)
            return error_no_memory(err);
        for (int i = 0; i < sqlite3_column_count(statement); i++)
            if (json_object_set_new(row, sqlite3_column_name(statement, i), convert_column(statement, i)) < 0)
                return error_no_memory(err);
    }
    if (result == 0)
        *rows = json_incref(list);
    return result;
}

int statement_run_script(struct history_store *store, const char *sql, struct error *err)
{
    return sqlite3_exec(store->database, sql, nullptr, nullptr, nullptr) == SQLITE_OK
               ? 0
               : statement_set_error(store, err);
}
