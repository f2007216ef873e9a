/* Functions shared between the harness's own files. */
#pragma once

#include "tests/harness/harness.h"

const char *vformat_text(const char *format, va_list arguments);

/* Declares `name` as the string formatted from the enclosing function's `format` and variadic arguments. */
#define FORMAT_ARGUMENTS(name, format)                         \
    va_list arguments_;                                        \
    va_start(arguments_, format);                              \
    const char *const name = vformat_text(format, arguments_); \
    va_end(arguments_)

/* Takes the text of `buffer`, leaving it empty. The text is freed when the test ends. */
const char *autofree_text(struct buffer *buffer);

/* Prints the label of the TEST_CASE that a failure interrupted, if any, and clears it. */
void report_failed_case(void);

void create_test_directory(void);
void remove_test_directory(void);
/* Appends every *.log file under the directory `name` to `text`, each after its path if `with_titles`. */
void append_log_files(const char *name, bool with_titles, struct buffer *text);
/* In a forked child, switches to the user that run_unprivileged selected. */
void switch_to_test_user(void);

/* Reaps the children and orphans that have exited. */
void reap_processes(void);
void kill_all_processes(void);
/* Appends the output of each background program whose command starts with `prefix`. */
void append_process_output(const char *prefix, bool with_titles, struct buffer *text);
/* Searches captured stderr. When combined with ASan, UBSan writes only its summary to log_path, and the
 * report to stderr. */
bool has_sanitizer_report(const char *text);
