#include "supervisor/config/shell.h"

#include <ctype.h>
#include <string.h>

#define IDENTIFIER_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
/* Keywords that precede a command, keywords that end one, and built-in commands. */
#define OPENING_KEYWORDS "if then else elif while until do ! { time"
#define CLOSING_KEYWORDS "fi done esac } wait exit"
#define BUILTINS                                                                                     \
    "for case function . : [[ alias break cd command continue eval exec export local read readonly " \
    "return set shift source trap type ulimit umask unset"

struct scanner {
    const char *text, *cursor;
    struct shell_line *line;
    bool is_in_command;      /* the command name has been scanned */
    bool is_in_last_command; /* and it is the last command so far */
    bool is_piped;           /* the next command reads from a pipe */
    bool must_keep_shell;    /* the shell has work left after the last command */
};

bool shell_is_assignment(const char *word)
{
    size_t length = strspn(word, IDENTIFIER_CHARACTERS);
    return length > 0 && !isdigit((unsigned char)word[0]) && word[length] == '=';
}

static const char *find_substitution_end(const char *cursor)
{
    if (*cursor == '`')
        return strchr(cursor + 1, '`');
    char open = cursor[1], close = open == '(' ? ')' : '}';
    for (int depth = 0; *cursor; cursor++) {
        depth += (*cursor == open) - (*cursor == close);
        if (*cursor == close && depth == 0)
            return cursor;
    }
    return nullptr;
}

/* Scans one character, escape sequence or substitution. */
static void scan_word_part(struct scanner *scanner, bool is_quoted, struct buffer *word)
{
    const char *start = scanner->cursor, *last = start;
    if (*start == '\\' && start[1] && (!is_quoted || strchr("$`\"\\\n", start[1]))) {
        last = ++start;
        start += *last == '\n';
    } else if (*start == '`' || text_starts_with(start, "$(") || text_starts_with(start, "${")) {
        last = find_substitution_end(start);
        last = last ? last : strchr(start, '\0') - 1;
        scanner->line->needs_shell = true;
    } else if (strchr(is_quoted ? "$" : "$*?[", *start)) {
        scanner->line->needs_shell = true;
    }
    buffer_append(word, start, last + 1 - start);
    scanner->cursor = last + 1;
}

static int scan_word(struct scanner *scanner, struct buffer *word, struct error *err)
{
    scanner->line->needs_shell |= *scanner->cursor == '~';
    while (!strchr(" \t\n;&|<>()", *scanner->cursor)) {
        char quote = *scanner->cursor;
        if (quote != '\'' && quote != '"') {
            scanner->line->needs_shell |= text_starts_with(scanner->cursor, "=~");
            scan_word_part(scanner, false, word);
            continue;
        }
        for (scanner->cursor++; *scanner->cursor != quote;) {
            if (!*scanner->cursor)
                return error_set(err, EINVAL, "its %c quote is never closed", quote);
            if (quote == '"')
                scan_word_part(scanner, true, word);
            else
                buffer_append(word, scanner->cursor++, 1);
        }
        scanner->cursor++;
    }
    return 0;
}

static void begin_command(struct scanner *scanner, const char *word, const char *start)
{
    struct shell_line *line = scanner->line;
    bool is_opening = is_word_in_list(word, OPENING_KEYWORDS),
         is_closing = is_word_in_list(word, CLOSING_KEYWORDS), is_builtin = is_word_in_list(word, BUILTINS);
    line->needs_shell |= is_opening || is_closing || is_builtin;
    scanner->must_keep_shell |=
        is_opening || is_closing || is_word_in_list(word, "trap for case function eval");
    line->exec_offset = -1;
    if (is_opening || shell_is_assignment(start))
        return;
    scanner->is_in_command = true;
    scanner->is_in_last_command = !is_closing && !scanner->is_piped;
    if (scanner->is_in_last_command)
        line->last_command_start = line->words.count;
    if (scanner->is_in_last_command && !is_builtin && *start != '$' && !text_starts_with(start, "\"$"))
        line->exec_offset = start - scanner->text;
}

static void scan_operator(struct scanner *scanner)
{
    const char *cursor = scanner->cursor;
    size_t length = cursor[0] == cursor[1] || (strchr("<>", cursor[0]) && cursor[1] == '&') ? 2 : 1;
    scanner->cursor += length;
    /* A final newline alone needs no shell. */
    scanner->line->needs_shell |= *cursor != '\n' || cursor[strspn(cursor, " \t\n")];
    scanner->must_keep_shell |=
        strchr("()", *cursor) || (*cursor == '&' && length == 1) || text_starts_with(cursor, "<<");
    if (strchr("<>", *cursor))
        return;
    scanner->is_piped =
        (*cursor == '|' && length == 1) || (*cursor == '\n' && scanner->is_piped && !scanner->is_in_command);
    scanner->is_in_command = scanner->is_in_last_command = false;
}

int shell_parse(const char *text, struct shell_line *line, struct error *err)
{
    *line = (struct shell_line){ .exec_offset = -1 };
    struct scanner scanner = { .text = text, .cursor = text, .line = line };
    while (*(scanner.cursor += strspn(scanner.cursor, " \t"))) {
        const char *start = scanner.cursor;
        AUTO_BUFFER struct buffer word = {};
        if (*start == '#') {
            scanner.cursor = strchrnul(start, '\n');
        } else if (text_starts_with(start, "\\\n")) {
            scanner.cursor += 2;
        } else if (strchr("\n;&|<>()", *start)) {
            /* After a leading redirection, the next word is a file name, not a command name. */
            scanner.must_keep_shell |= !scanner.is_in_command && strchr("<>", *start);
            scan_operator(&scanner);
        } else {
            if (scan_word(&scanner, &word, err) < 0)
                return -err->code;
            scanner.must_keep_shell |=
                !scanner.is_in_command && *scanner.cursor && strchr("<>", *scanner.cursor);
            if (!scanner.is_in_command)
                begin_command(&scanner, buffer_get_text(&word), start);
            string_list_push(&line->words, buffer_get_text(&word));
            if (scanner.is_in_last_command)
                line->last_command_end = line->words.count;
        }
    }
    if (scanner.must_keep_shell)
        line->exec_offset = -1;
    return 0;
}

void shell_line_deinit(struct shell_line *line)
{
    string_list_free(&line->words);
}

void shell_append_word(struct buffer *text, const char *word)
{
    bool is_first = text->length == 0;
    bool is_safe_unquoted =
        *word && !(is_first && (shell_is_assignment(word) ||
                                is_word_in_list(word, OPENING_KEYWORDS " " CLOSING_KEYWORDS " " BUILTINS)));
    for (const char *cursor = word; *cursor; cursor++)
        is_safe_unquoted &=
            strchr(IDENTIFIER_CHARACTERS "-+=.,:/@%", *cursor) || (unsigned char)*cursor >= 0x80;
    buffer_puts(text, is_first ? "" : " ");
    if (is_safe_unquoted) {
        buffer_puts(text, word);
        return;
    }
    buffer_puts(text, "'");
    for (; *word; word++)
        buffer_append(text, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
    buffer_puts(text, "'");
}
