/* Parses a shell command line into words, and determines whether it needs a shell. */
#pragma once

#include "supervisor/config/text.h"

struct shell_line {
    struct string_list words; /* unquoted; of all commands, in order */
    bool needs_shell;
    /* The range in `words` of the command that keeps running, excluding assignments: the last command, or
     * the first of the last pipeline. */
    size_t last_command_start, last_command_end;
    /* The text offset where inserting "exec " avoids a resident shell with no other effect; or -1. */
    long exec_offset;
};

/* `text` may be an entire script. Call shell_line_deinit even after a failure. */
[[nodiscard]] int shell_parse(const char *text, struct shell_line *line, struct error *err);
void shell_line_deinit(struct shell_line *line);
#define AUTO_SHELL_LINE __attribute__((cleanup(shell_line_deinit)))

bool shell_is_assignment(const char *word);
/* Appends `word`, quoted for a shell if necessary, and preceded by a space unless `text` is empty. */
void shell_append_word(struct buffer *text, const char *word);
