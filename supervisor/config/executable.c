#include "supervisor/config/executable.h"

#include <elf.h>
#include <string.h>

#include "supervisor/base/install_path.h"
#include "supervisor/config/file_server.h"
#include "supervisor/config/package.h"
#include "supervisor/config/path.h"
#include "supervisor/config/python_venv.h"
#include "supervisor/config/runtime_detection.h"
#include "supervisor/config/shell.h"
#include "supervisor/config/text_file.h"

constexpr int MAX_RECURSION_DEPTH = 8;

static const struct language {
    const char *extensions;
    const char *programs; /* interpreters, in order of preference */
    const char *flag;
} languages[] = {
    { "js cjs mjs", "node nodejs" },
    { "ts cts mts tsx", "tsx bun ts-node node" },
    { "py", "python3 python" },
    { "sh bash", "bash sh" },
    { "rb", "ruby" },
    { "php", "php" },
    { "pl", "perl" },
    { "jar", "java", "-jar" },
};

static const struct language *find_language(const char *path)
{
    for (size_t i = 0; i < countof(languages); i++)
        if (path_has_extension(path, languages[i].extensions))
            return &languages[i];
    return nullptr;
}

/* Ignores a version suffix, as in python3.11. */
static bool is_interpreter(const char *word)
{
    const char *base = path_get_basename(word);
    size_t length = strcspn(base, "0123456789");
    AUTO_FREE char *stem = exit_if_null(strndup(base, length));
    if (base[length + strspn(base + length, "0123456789.")])
        return false;
    for (size_t i = 0; i < countof(languages); i++)
        if (is_word_in_list(stem, languages[i].programs))
            return true;
    return false;
}

char *executable_get_default_name(const char *path)
{
    const char *base = path_get_basename(path);
    return exit_if_null(
        strndup(base, strlen(base) - (find_language(base) ? strlen(path_get_extension(base)) + 1 : 0)));
}

/* Resolves symlinks in the directory part only, because a program's behaviour may depend on its basename. */
static char *resolve_directory_symlinks(const char *path)
{
    AUTO_FREE char *directory = path_get_directory(path);
    AUTO_FREE char *real_path = realpath(directory, nullptr);
    return path_make_absolute(real_path ? real_path : directory, path_get_basename(path));
}

static char *resolve_script_symlinks(const char *path)
{
    AUTO_FREE char *real_path = realpath(path, nullptr);
    bool is_same_type = real_path && (find_language(path) ? find_language(path) == find_language(real_path)
                                                          : strcmp(path_get_basename(path),
                                                                   path_get_basename(real_path)) == 0);
    return is_same_type ? text_copy(real_path) : resolve_directory_symlinks(path);
}

/* Returns the index of the script in an interpreter's command line, or 0 if there is none. */
static size_t find_script_index(char *const *words, size_t count)
{
    static const char flags_with_file_argument[] = "-r --require --import --loader --experimental-loader";
    for (size_t i = 1; is_interpreter(words[0]) && i < count && !is_word_in_list(words[i], "-c -e -m"); i++)
        if (words[i][0] != '-' && find_language(words[i]) &&
            !is_word_in_list(words[i - 1], flags_with_file_argument))
            return i;
    return 0;
}

static void set_default_name(struct executable *exec, char *const *words, size_t count)
{
    while (count > 1 && (is_word_in_list(words[0], "exec env") || shell_is_assignment(words[0])))
        words++, count--;
    if (!exec->default_name)
        exec->default_name =
            count > 0 ? executable_get_default_name(words[find_script_index(words, count)]) : text_copy("sh");
}

static int add_interpreter_args(struct executable *exec, struct string_list *words, struct error *err)
{
    AUTO_SHELL_LINE struct shell_line line;
    if (shell_parse(exec->interpreter_args ? exec->interpreter_args : "", &line, err) < 0)
        return error_wrap(err, "interpreter_args");
    string_list_extend(words, &line.words, 0);
    exec->interpreter_args = nullptr;
    return 0;
}

static int resolve_binary(struct executable *exec, const char *path, const struct string_list *words,
                          struct error *err)
{
    if (access(path, X_OK) < 0)
        return error_set(err, EACCES, "%s is not executable; run chmod +x on it", path);
    /* A symlink in PATH or to an interpreter is kept: a package manager may remove its current target. */
    bool is_from_search_path =
        strcmp(words->items[0], FILE_SERVER_PROGRAM) == 0 ||
        (!strchr(words->items[0], '/') && !path_has_file(exec->lookup->cwd, words->items[0]));
    AUTO_FREE char *link_path = resolve_directory_symlinks(path);
    exec->program = is_from_search_path || is_interpreter(path) ? nullptr : realpath(path, nullptr);
    if (!exec->program)
        exec->program = text_copy(link_path);
    string_list_push(&exec->argv, is_from_search_path ? words->items[0] : link_path);
    if (exec->has_source_maps && is_node_program(path))
        string_list_push(&exec->argv, "--enable-source-maps");
    if (is_interpreter(path) && add_interpreter_args(exec, &exec->argv, err) < 0)
        return -err->code;

    size_t script_index = exec->script ? 0 : find_script_index(words->items, words->count);
    for (size_t i = 1; i < words->count; i++) {
        const char *word = words->items[i];
        AUTO_FREE char *script_path =
            i == script_index ? path_make_absolute(exec->lookup->cwd, word) : nullptr;
        if (script_path && path_is_file(script_path))
            exec->script = resolve_script_symlinks(script_path);
        else if (script_path && i == 1)
            string_list_pushf(exec->lookup->warnings, "%s does not exist", script_path);
        bool is_behind_symlink = script_path && exec->script && strcmp(script_path, exec->script) != 0;
        string_list_push(&exec->argv, is_behind_symlink ? exec->script : word);
    }
    if (!exec->script)
        exec->script = text_copy(link_path);
    return 0;
}

static int add_language_interpreter(struct executable *exec, const struct language *language,
                                    const char *path, struct string_list *words, struct error *err)
{
    AUTO_FREE char *programs = text_copy(language->programs);
    for (char *rest = programs, *program; (program = strsep(&rest, " "));) {
        AUTO_FREE char *local_path = text_printf("node_modules/.bin/%s", program);
        bool is_local = path_has_file(exec->lookup->cwd, local_path);
        AUTO_FREE char *found_path = is_local ? nullptr : lookup_find_program(exec->lookup, program);
        if (is_local || found_path) {
            string_list_push(words, is_local ? local_path : program);
            return 0;
        }
    }
    return error_set(err, ENOENT, "%s needs %s, which is not in PATH", path, programs);
}

static int add_configured_interpreter(const struct lookup_context *lookup, const char *interpreter,
                                      struct string_list *words, struct error *err)
{
    AUTO_FREE char *found_path = lookup_find_program(lookup, interpreter);
    AUTO_SHELL_LINE struct shell_line line = {};
    if (!found_path && shell_parse(interpreter, &line, err) < 0)
        return error_wrap(err, "interpreter");
    if (line.words.count == 0)
        string_list_push(words, interpreter);
    string_list_extend(words, &line.words, 0);
    return 0;
}

/* Appends the interpreter's argv to `words`, or nothing if `path` is directly executable. */
static int select_interpreter(struct executable *exec, const char *path, struct string_list *words,
                              struct error *err)
{
    char head[64];
    size_t size = text_file_read_head(path, head, sizeof head);
    const char *configured = exec->interpreter;
    exec->interpreter = nullptr;
    bool is_direct = configured && strcmp(configured, "none") == 0, is_executable = access(path, X_OK) == 0;
    /* A version manager's shim script counts as the interpreter of the same name. */
    bool is_binary = text_starts_with(head, ELFMAG) || (is_executable && text_starts_with(head, "#!") &&
                                                        is_interpreter(path) && !find_language(path));
    AUTO_STRING_LIST struct string_list shebang = {};
    if (configured && is_node_program(configured) && read_shebang_words(path, &shebang) &&
        is_node_program(shebang.items[0]))
        is_binary = false; /* A script such as ts-node is no shim of the configured node. */
    if (configured && !is_direct && !(is_binary && is_interpreter(configured)))
        return add_configured_interpreter(exec->lookup, configured, words, err);
    if (is_binary || read_shebang_words(path, words))
        return 0;

    const struct language *language = find_language(path);
    if (!language && (strlen(head) < size || access(path, R_OK) < 0))
        return 0;
    if (!language && *path_get_extension(path) && !is_executable)
        return error_set(err, ENOEXEC, "%s is not executable and has no #! line; name its interpreter", path);
    /* A shell runs an executable text file as a shell script, and PM2 runs any file as JavaScript. */
    if (!language)
        language = find_language(is_executable && (is_direct || !exec->is_from_pm2_file) ? "a.sh" : "a.js");
    if (add_language_interpreter(exec, language, path, words, err) < 0)
        return -err->code;
    if (language->flag)
        string_list_push(words, language->flag);
    return 0;
}

/* If `is_user_supplied`, `word` may name a file in the working directory without a leading ./ */
static char *locate_program(const struct lookup_context *lookup, const char *word, bool is_user_supplied)
{
    if (strcmp(word, FILE_SERVER_PROGRAM) == 0)
        return text_copy(install_path_get(word).text);
    AUTO_FREE char *local_path = is_user_supplied ? lookup_find_file(lookup, word) : nullptr;
    if (local_path && (strchr(word, '/') || find_language(local_path) || access(local_path, X_OK) == 0))
        return text_copy(local_path);
    char *program = lookup_find_program(lookup, word);
    return program || !local_path ? program : text_copy(local_path);
}

static int report_missing_program(const struct executable *exec, const char *word, struct error *err)
{
    AUTO_FREE char *path = path_make_absolute(exec->lookup->cwd, word);
    if (path_is_directory(path))
        return error_set(err, EISDIR, "%s is a directory; name the script or program in it", path);
    if (strchr(word, '/') || find_language(word))
        error_set(err, ENOENT, "%s does not exist", path);
    else
        error_set(err, ENOENT, "%s is not in PATH%s%s", word, exec->script ? "" : " or in ",
                  exec->script ? "" : exec->lookup->cwd);
    return exec->script ? error_wrap(err, "the interpreter of %s", exec->script) : -ENOENT;
}

static int resolve_words(struct executable *exec, const struct string_list *words, int depth,
                         struct error *err)
{
    if (depth > MAX_RECURSION_DEPTH)
        return error_set(err, ELOOP, "%s is run by a chain of scripts that never ends", words->items[0]);
    AUTO_FREE char *path = locate_program(exec->lookup, words->items[0], depth == 0);
    AUTO_STRING_LIST struct string_list interpreter_argv = {};
    if (!path)
        return report_missing_program(exec, words->items[0], err);
    if (select_interpreter(exec, path, &interpreter_argv, err) < 0)
        return -err->code;
    if (interpreter_argv.count == 0)
        return resolve_binary(exec, path, words, err);

    /* java's own flags go before -jar. */
    bool is_jar = strcmp(interpreter_argv.items[interpreter_argv.count - 1], "-jar") == 0;
    if (is_jar)
        string_list_remove(&interpreter_argv, interpreter_argv.count - 1);
    if (add_interpreter_args(exec, &interpreter_argv, err) < 0)
        return -err->code;
    if (is_jar)
        string_list_push(&interpreter_argv, "-jar");
    AUTO_FREE char *script = resolve_script_symlinks(path);
    string_list_push(&interpreter_argv, script);
    string_list_extend(&interpreter_argv, words, 1);
    if (!exec->script)
        exec->script = text_copy(script);
    return resolve_words(exec, &interpreter_argv, depth + 1, err);
}

static void resolve_shell_command(struct executable *exec, const char *text, const struct shell_line *line)
{
    const char *last_command = line->exec_offset >= 0 ? line->words.items[line->last_command_start] : nullptr;
    AUTO_FREE char *found_path = last_command ? lookup_find_program(exec->lookup, last_command) : nullptr;
    exec->program = text_copy("/bin/sh");
    exec->script = text_copy("/bin/sh");
    string_list_push(&exec->argv, "sh");
    string_list_push(&exec->argv, "-c");
    /* A command that is not found may be a shell function from a sourced file, which exec cannot run. */
    if (found_path || (last_command && strchr(last_command, '/')))
        string_list_pushf(&exec->argv, "%.*sexec %s", (int)line->exec_offset, text, text + line->exec_offset);
    else
        string_list_push(&exec->argv, text);
}

static int resolve_line(struct executable *exec, const char *text, int depth, struct error *err)
{
    AUTO_SHELL_LINE struct shell_line line;
    if (shell_parse(text, &line, err) < 0)
        return error_wrap(err, "command");
    set_default_name(exec, line.words.items + line.last_command_start,
                     line.last_command_end - line.last_command_start);
    if (line.needs_shell) {
        resolve_shell_command(exec, text, &line);
        return 0;
    }
    if (line.last_command_end == 0)
        return error_set(err, EINVAL, "the command names no program");
    for (size_t i = 0; i < line.last_command_start; i++) {
        environment_assign(exec->lookup->env, line.words.items[0]);
        string_list_remove(&line.words, 0);
    }
    AUTO_FREE char *script = package_resolve_script(exec->lookup, &line.words);
    if (!script)
        return resolve_words(exec, &line.words, MIN(depth, 1), err);
    if (depth == MAX_RECURSION_DEPTH)
        return error_set(err, ELOOP, "its scripts run each other without end: %s", script);
    exec->interpreter = nullptr;
    int result = resolve_line(exec, script, depth + 1, err);
    return result < 0 && depth == 0 ? error_wrap(err, "package.json") : result;
}

/* Prepends the configured Node's directory to PATH, so that the app's children run the same Node. */
static void prepend_configured_node(const struct executable *exec)
{
    const char *configured = exec->interpreter;
    bool is_path = configured && strchr(configured, '/') && is_node_program(configured);
    AUTO_FREE char *node = is_path ? lookup_find_program(exec->lookup, configured) : nullptr;
    AUTO_FREE char *directory = node ? path_get_directory(node) : nullptr;
    if (directory)
        environment_prepend_path(exec->lookup->env, directory);
}

int executable_resolve(struct executable *exec, const char *command, struct error *err)
{
    prepend_configured_node(exec);
    if (!exec->interpreter || !strchr(exec->interpreter, '/'))
        python_venv_activate(exec->lookup, command);
    if (resolve_line(exec, command, 0, err) < 0)
        return -err->code;
    if (exec->interpreter_args)
        string_list_pushf(exec->lookup->warnings, "interpreter_args is ignored: no interpreter runs %s",
                          command);
    if (exec->interpreter && !is_word_in_list(path_get_basename(exec->interpreter), "none sh bash node"))
        string_list_pushf(exec->lookup->warnings, "interpreter is ignored: sh runs %s", command);
    return 0;
}

void executable_deinit(struct executable *exec)
{
    free(exec->program);
    free(exec->script);
    free(exec->default_name);
    string_list_free(&exec->argv);
}
