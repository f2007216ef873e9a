#include "supervisor/config/python_venv.h"

#include "supervisor/config/path.h"
#include "supervisor/config/shell.h"

/* Returns nullptr if `directory` has no .venv with `program`. */
static char *find_venv_with_program(const char *directory, const char *program)
{
    AUTO_FREE char *relative_path = text_printf(".venv/bin/%s", program);
    return path_has_file(directory, relative_path) ? path_make_absolute(directory, ".venv") : nullptr;
}

static char *find_script_venv(const struct lookup_context *lookup, const char *word)
{
    AUTO_FREE char *script = path_has_extension(word, "py") ? lookup_find_file(lookup, word) : nullptr;
    if (!script)
        return nullptr;
    AUTO_FREE char *directory = path_get_directory(script);
    return find_venv_with_program(directory, "python") ?: find_venv_with_program(lookup->cwd, "python");
}

static char *find_venv(const struct lookup_context *lookup, const struct shell_line *line)
{
    char *venv = nullptr;
    for (size_t i = 0; i < line->words.count && !venv; i++)
        venv = find_script_venv(lookup, line->words.items[i]);
    if (venv || line->last_command_start >= line->words.count)
        return venv;
    const char *program = line->words.items[line->last_command_start];
    return strchr(program, '/') ? nullptr : find_venv_with_program(lookup->cwd, program);
}

void python_venv_activate(const struct lookup_context *lookup, const char *command)
{
    AUTO_SHELL_LINE struct shell_line line = {};
    struct error ignored;
    if (environment_get(lookup->env, "VIRTUAL_ENV") || shell_parse(command, &line, &ignored) < 0)
        return;
    /* A program that is given by its path, such as another environment's python, is the user's choice. */
    const char *first_word = line.words.count > 0 ? line.words.items[0] : "";
    if (strchr(first_word, '/') && !path_has_extension(first_word, "py"))
        return;
    AUTO_FREE char *venv = find_venv(lookup, &line);
    if (!venv)
        return;
    AUTO_FREE char *bin_directory = path_make_absolute(venv, "bin");
    environment_set(lookup->env, "VIRTUAL_ENV", venv);
    environment_prepend_path(lookup->env, bin_directory);
}
