/* Path manipulation for the CLI. The caller frees each returned char *. */
#pragma once

#include "supervisor/config/text.h"

/* Resolves `path` against the absolute `directory`. Removes . and .. components, and keeps symlinks. */
char *path_make_absolute(const char *directory, const char *path);
/* Replaces a leading ~ with `home`, unless `home` is nullptr. */
char *path_expand_home(const char *path, const char *home);
char *path_get_directory(const char *path);
/* Both return a pointer into `path`. The extension excludes the dot, and is "" if there is none. */
const char *path_get_basename(const char *path);
const char *path_get_extension(const char *path);
/* Returns whether the extension of `path` is one of the space-separated `extensions`, ignoring case. */
bool path_has_extension(const char *path, const char *extensions);
bool path_is_file(const char *path);
bool path_is_directory(const char *path);
bool path_has_file(const char *directory, const char *name);
/* Whether `path` is `directory` or is below it. Both must be absolute and normalized. */
bool path_is_within(const char *path, const char *directory);
