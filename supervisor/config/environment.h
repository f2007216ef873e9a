/* Builds an app's environment, and looks up programs in its PATH. */
#pragma once

#include "supervisor/base/json.h"
#include "supervisor/config/text.h"

/* The directories and environment in which a command is looked up. */
struct lookup_context {
    const char *cwd;
    const char *fallback_directory; /* tried after cwd: the config file's directory or the caller's */
    json_t *env;                    /* maps NAME to NAME=VALUE; both are bytes, and need not be UTF-8 */
    struct string_list *warnings;
};

/* Returns an environment with the NAME=VALUE `variables`, except those set by the caller's supervisor. */
json_t *environment_inherit(const struct string_list *variables);
void environment_assign(json_t *env, const char *assignment);
void environment_set(json_t *env, const char *name, const char *value);
/* Returns nullptr if `name` is unset. */
const char *environment_get(const json_t *env, const char *name);
/* Removes the variables that match `pattern`, an item of filter_env. */
void environment_filter(json_t *env, const char *pattern);
void environment_to_list(const json_t *env, struct string_list *variables);
void environment_prepend_path(json_t *env, const char *directory);
/* Replaces PATH entries of Node versions that nvm has removed, and sets a default PATH if there is none. */
void environment_repair_path(json_t *env, struct string_list *warnings);

/* Each returns an absolute path, or nullptr. A `word` with a slash is resolved against the directories of
 * `lookup`; any other is searched in PATH. */
char *lookup_find_program(const struct lookup_context *lookup, const char *word);
char *lookup_find_file(const struct lookup_context *lookup, const char *path);
