/* The table of settings. INI keys, flags, help, completions and the reference page are generated from it. */
#pragma once

#include "supervisor/config/config.h"

enum setting_scope {
    SCOPE_APP,     /* [app NAME]: a field of struct app_config */
    SCOPE_PRIMARY, /* [drover]: a field of struct primary_config */
    SCOPE_FLAG,    /* a flag with no key */
};

/* How a flag receives its value. */
enum setting_arity {
    ARITY_REQUIRED, /* --key VALUE or --key=VALUE */
    ARITY_NONE,     /* --key is "true" and --no-key is "false"; --key=VALUE works too */
    ARITY_OPTIONAL, /* like ARITY_NONE, but after the target a next non-flag argument is the value */
};

struct setting_type {
    const char *value_name; /* the value's placeholder in help */
    enum setting_arity arity;
    const char *const *choices; /* nullptr-terminated, or nullptr */
    bool is_repeatable;         /* each value is appended to a list */
    const char *separators;     /* delimit list items in one value; `parse` receives one item */
    bool is_path;               /* a relative value is resolved against the file's directory */
    int64_t min, max;           /* range of a numeric value */
    int (*parse)(const struct setting_type *type, const char *text, void *field, struct error *err);
    void (*free_value)(void *field);
};

struct setting {
    const char *key; /* with underscores; the flag uses dashes */
    char short_flag;
    const char *aliases; /* space-separated alternative keys, including PM2's; with underscores */
    const struct setting_type *type;
    enum setting_scope scope;
    size_t offset;
    const char *default_value; /* in the syntax of a configuration file; nullptr if unset */
    const char *flag_unit;     /* the unit of a bare number in the flag, as in PM2 */
    const char *section;       /* heading in help and docs; rows of one section are adjacent */
    const char *help;          /* nullptr: hidden, and accepted only for PM2 compatibility */
};

extern const struct setting setting_table[];
extern const size_t setting_count;

/* Finds a setting by key or alias, ignoring case and treating dashes as underscores. "env.NAME" finds env.
 * Returns nullptr if there is no match. */
const struct setting *setting_find(const char *name);
const struct setting *setting_find_by_letter(char letter);
/* Returns the key of which `name` is probably a misspelling, or nullptr. */
const char *setting_suggest_key(const char *name);
/* Returns the Damerau-Levenshtein distance of `a` and `b`, ignoring case and treating dashes as
 * underscores. */
size_t compute_edit_distance(const char *a, const char *b);

/* Parses `text` into `config`, which is the struct of the setting's scope. Defaults, files and flags all
 * use this function, so they are validated identically. */
[[nodiscard]] int setting_apply(const struct setting *setting, void *config, const char *text,
                                struct error *err);
/* Sets `config`, the struct of `scope`, to the defaults. Call settings_deinit even after a failure. */
[[nodiscard]] int settings_init(enum setting_scope scope, void *config, struct error *err);
void settings_deinit(enum setting_scope scope, void *config);

/* Parsers shared with command flags: "1.5s", "2h30m", "off"; "512M", "1.5GB"; "TERM", "SIGUSR2", "9". */
[[nodiscard]] int parse_duration(const char *text, msec_t *duration, struct error *err);
[[nodiscard]] int parse_size(const char *text, int64_t *bytes, struct error *err);
[[nodiscard]] int parse_signal(const char *text, int *signal, struct error *err);
[[nodiscard]] int parse_bool(const char *text, bool *value, struct error *err);
/* Accepts N, auto, max, 0 (same as auto), -N or MIN..MAX. */
[[nodiscard]] int parse_workers(const char *text, struct worker_range *workers, struct error *err);
