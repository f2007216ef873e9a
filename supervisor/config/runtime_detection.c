#include "supervisor/config/runtime_detection.h"

#include <ctype.h>
#include <string.h>

#include "supervisor/config/elf_image.h"
#include "supervisor/config/path.h"
#include "supervisor/config/shell.h"
#include "supervisor/config/text_file.h"

#define NODE_LAUNCHERS "npm npx yarn yarnpkg pnpm pnpx corepack tsx ts-node"
#define SHELLS "sh bash dash ash zsh ksh"
/* Programs that run the command that follows their own flags. */
#define COMMAND_WRAPPERS "exec command env cross-env nice ionice nohup setsid stdbuf taskset timeout"

constexpr int MAX_RECURSION_DEPTH = 6;
constexpr int MAX_SHEBANG_LENGTH = 512;

bool is_node_program(const char *word)
{
    const char *base = path_get_basename(word);
    return is_word_in_list(base, "node nodejs") ||
           (text_starts_with(base, "node") && !base[4 + strspn(base + 4, "-.0123456789")]);
}

bool read_shebang_words(const char *path, struct string_list *words)
{
    char head[MAX_SHEBANG_LENGTH];
    text_file_read_head(path, head, sizeof head);
    char *rest = head + (text_starts_with(head, "\xef\xbb\xbf") ? 3 : 0);
    if (!text_starts_with(rest, "#!"))
        return false;
    rest += 2;
    rest[strcspn(rest, "\r\n")] = '\0';
    for (char *word; (word = strsep(&rest, " \t"));)
        if (*word)
            string_list_push(words, word);
    size_t program_index = words->count > 1 && strcmp(words->items[1], "-S") == 0 ? 2 : 1;
    if (words->count > program_index && strcmp(path_get_basename(words->items[0]), "env") == 0 &&
        words->items[program_index][0] != '-' && !shell_is_assignment(words->items[program_index]))
        while (program_index-- > 0)
            string_list_remove(words, 0);
    return words->count > 0;
}

static enum runtime detect_from_words(const struct lookup_context *lookup, char *const *words, size_t count,
                                      int depth);

static enum runtime detect_from_line(const struct lookup_context *lookup, const char *text, int depth)
{
    AUTO_SHELL_LINE struct shell_line line;
    struct error ignored;
    if (shell_parse(text, &line, &ignored) < 0 || line.last_command_end == 0)
        return RUNTIME_PLAIN;
    return detect_from_words(lookup, line.words.items + line.last_command_start,
                             line.last_command_end - line.last_command_start, depth + 1);
}

static enum runtime detect_from_shell_arguments(const struct lookup_context *lookup, char *const *words,
                                                size_t count, int depth)
{
    size_t index = 1;
    bool has_command_flag = false;
    for (; index < count && words[index][0] == '-'; index += text_ends_with(words[index], "o") ? 2 : 1)
        has_command_flag |= words[index][1] != '-' && strchr(words[index], 'c');
    if (index >= count)
        return RUNTIME_PLAIN;
    if (has_command_flag)
        return detect_from_line(lookup, words[index], depth);
    AUTO_FREE char *path = path_make_absolute(lookup->cwd, words[index]);
    AUTO_BUFFER struct buffer script = {};
    struct error ignored;
    return text_file_read(path, &script, &ignored) < 0 ? RUNTIME_PLAIN
                                                       : detect_from_line(lookup, script.data, depth);
}

static enum runtime detect_from_words(const struct lookup_context *lookup, char *const *words, size_t count,
                                      int depth)
{
    if (count == 0 || depth > MAX_RECURSION_DEPTH)
        return RUNTIME_PLAIN;
    const char *base = path_get_basename(words[0]);
    if (is_node_program(base) || is_word_in_list(base, NODE_LAUNCHERS))
        return RUNTIME_NODE;
    if (is_word_in_list(base, SHELLS))
        return detect_from_shell_arguments(lookup, words, count, depth);
    if (is_word_in_list(base, COMMAND_WRAPPERS)) {
        size_t index = 1;
        while (index < count && (words[index][0] == '-' || isdigit((unsigned char)words[index][0]) ||
                                 shell_is_assignment(words[index])))
            index++;
        return detect_from_words(lookup, words + index, count - index, depth + 1);
    }
    AUTO_FREE char *path = lookup_find_program(lookup, words[0]);
    AUTO_STRING_LIST struct string_list interpreter_argv = {};
    if (!path)
        return RUNTIME_PLAIN;
    if (!read_shebang_words(path, &interpreter_argv))
        return file_has_libdrover(path) ? RUNTIME_NATIVE : RUNTIME_PLAIN;
    string_list_push(&interpreter_argv, path);
    return detect_from_words(lookup, interpreter_argv.items, interpreter_argv.count, depth + 1);
}

enum runtime runtime_detect_from_words(const struct lookup_context *lookup, char *const *words, size_t count)
{
    return detect_from_words(lookup, words, count, 0);
}

enum runtime runtime_detect_from_line(const struct lookup_context *lookup, const char *text)
{
    return detect_from_line(lookup, text, 0);
}
