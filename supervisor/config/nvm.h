/* Remaps paths into Node versions that were removed from nvm, which keeps each version in its own
 * directory. */
#pragma once

#include "supervisor/config/text.h"

/* Whether `text`, which may be nullptr, has a path that may need remapping. It accesses no file. */
bool nvm_is_named_in(const char *text);
/* If `path` no longer exists, returns the same path in the newest Node of that major version, or else of
 * any version. Otherwise returns nullptr. `warnings` may be nullptr. */
char *nvm_remap_path(const char *path, struct string_list *warnings);
/* Returns a copy of `search_path` with nvm_remap_path applied to each directory. */
char *nvm_remap_search_path(const char *search_path, struct string_list *warnings);
