/* Matches log lines against the pattern of --grep. */
#pragma once

#include <regex.h>

#include "common/error.h"

/* A zeroed filter matches every line. */
struct line_filter {
    const char *substring; /* the pattern, if it needs no regex; borrowed */
    bool has_regex;
    regex_t regex;
};

/* `pattern` is a POSIX extended regular expression, in which \d is a digit. Returns -EUSAGE if it is invalid.
 */
[[nodiscard]] int line_filter_init(struct line_filter *filter, const char *pattern, bool ignores_case,
                                   struct error *err);
/* A line matches as it is stored, or as it is displayed: without color codes and a trailing CR. */
bool line_filter_matches(const struct line_filter *filter, const char *line, size_t size);
void line_filter_deinit(struct line_filter *filter);
