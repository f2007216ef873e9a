/* A fully resolved app: everything that the primary needs to start a worker without file system access.
 *
 * Only the CLI reads files. It resolves a config source (the command line, working directory and
 * environment) into a resolved config:
 * {"source": SOURCE, "settings": {KEY: TEXT}, "apps": [DEFINITION], "warnings": [TEXT]}.
 * To reload, the primary runs `drover resolve` with the source on stdin, and reads a new resolved config
 * or {"error": TEXT} from its stdout. The primary uses two keys of a source: "file", the absolute path of
 * the INI or PM2 file if there is one, and "env", the caller's variables, into which --update-env merges. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "supervisor/config/config.h"

struct app_definition {
    /* `runtime` is never RUNTIME_AUTO here, and paths are absolute. `cwd` keeps its symlinks. */
    struct app_config config;
    char *program;           /* absolute path passed to exec */
    struct string_list argv; /* including argv[0] */
    char *script;            /* absolute path of the script or program, for reports */
    char *real_cwd;          /* cwd with symlinks resolved, so that a respawn runs the same release */
    struct string_list env;  /* complete, except for per-worker variables */
    bool should_switch_user;
    uid_t uid;
    gid_t gid;
    struct int_list groups;
    gid_t socket_gid; /* or (gid_t)-1 */
    bool is_from_pm2_file;
    char *json; /* the serialized form, which the upgrade snapshot stores */
};

struct primary_definition {
    struct primary_config config;
    gid_t control_gid; /* or (gid_t)-1 */
    char *json;
};

/* Parses one element of a resolved config's "apps". */
[[nodiscard]] int app_definition_from_json(const json_t *json, struct app_definition *definition,
                                           struct error *err);
void app_definition_deinit(struct app_definition *definition);
/* Clears config.is_single_instance. On failure `definition` is unchanged. */
[[nodiscard]] int app_definition_convert_to_cluster(struct app_definition *definition, struct error *err);
/* Returns the value of the environment variable `name`, or nullptr. */
const char *app_definition_getenv(const struct app_definition *definition, const char *name);

/* Parses a resolved config's "settings". A nullptr `json` gives the defaults. */
[[nodiscard]] int primary_definition_from_json(const json_t *json, struct primary_definition *definition,
                                               struct error *err);
void primary_definition_deinit(struct primary_definition *definition);

/* Merges `env` into the "env" of `source`. Both are arrays of NAME=VALUE, and `env` takes precedence. The
 * old array is not modified, so `source` may be a shallow copy. */
[[nodiscard]] int config_source_merge_environment(json_t *source, const json_t *env, struct error *err);

/* Decodes an array of json_from_bytes values, such as a source's "env", and appends them to `list`. */
[[nodiscard]] int string_list_from_json(const json_t *json, struct string_list *list, struct error *err);
