/* Activates the Python virtual environment that belongs to a command. */
#pragma once

#include "supervisor/config/environment.h"

/* Sets VIRTUAL_ENV and PATH in lookup->env if `command` names a Python script with a .venv beside it or in
 * the working directory, or a program of the latter. Does nothing if VIRTUAL_ENV is already set. */
void python_venv_activate(const struct lookup_context *lookup, const char *command);
