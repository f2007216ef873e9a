/* Selects the part of a running worker's stderr that a failed command prints. */
#pragma once

/* Returns a suffix of `text` that holds its last entries. An entry is a line with its continuation lines,
 * such as a stack trace. The suffix ends before an entry would repeat, and has at most 20 lines unless it is
 * one entry. */
const char *stderr_find_excerpt(const char *text);
