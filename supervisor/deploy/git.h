/* Runs git. */
#pragma once

#include "common/error.h"

/* Runs `git -C directory ARGUMENTS`, of which there are at most 8, followed by nullptr. Returns a descriptor
 * of its output, at offset 0, or a negative errno with git's message in `err`. */
[[nodiscard]] int git_run(const char *directory, const char *const *arguments, struct error *err);

/* Returns the commit id of `ref`, or of the working tree `directory` if `ref` is nullptr. That has the suffix
 * "-dirty" if a tracked file in `directory` is modified. Returns nullptr if git does not track `directory`.
 * The caller frees the result. */
char *git_get_commit(const char *directory, const char *ref);
