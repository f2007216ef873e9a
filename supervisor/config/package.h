/* Resolves package.json scripts to their commands, so that no package manager stays resident beside each
 * worker. */
#pragma once

#include "supervisor/config/environment.h"

/* If `words` is `npm start`, `npm run NAME` or the yarn or pnpm equivalent, sets the variables that the
 * package manager would and returns the script's command line. Returns nullptr for any other command, and
 * if the package manager would do more than run the script. */
char *package_resolve_script(const struct lookup_context *lookup, const struct string_list *words);
/* Returns a new reference to the package.json of `directory`, or nullptr if it cannot be read. */
json_t *package_read(const char *directory);
