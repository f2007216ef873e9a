/* Starts a process in a new session, with default signal dispositions and only the specified descriptors.
 *
 * In the primary, the cost of a spawn does not depend on the number of descriptors (see spawn_fds.h) or on
 * the size of the address space: the child shares the primary's memory until its exec. Unlike with vfork, the
 * primary continues meanwhile, so a slow disk blocks only the child. The child reads only its own copy of the
 * options, and runs only SHARED_MEMORY_SAFE code. A child with any other code to run gets a copy of the
 * memory instead. */
#pragma once

#include <sys/types.h>

#include "common/error.h"
#include "supervisor/base/raw_syscall.h"
#include "supervisor/base/string_list.h"

constexpr int MAX_INHERITED_FDS = 64;
constexpr int FIRST_INHERITED_FD = 3;

/* Descriptors that become 3, 4 and so on in the child. The caller keeps ownership. */
struct inherited_fds {
    int fds[MAX_INHERITED_FDS];
    size_t count;
};

/* Returns the number that `fd` will have in the child. The caller must not exceed MAX_INHERITED_FDS. */
static inline int inherited_fds_add(struct inherited_fds *inherited, int fd)
{
    inherited->fds[inherited->count] = fd;
    return FIRST_INHERITED_FD + (int)inherited->count++;
}

/* Runs in the child, after its descriptors are arranged. Returns a negative errno to fail the spawn. */
typedef int spawn_function(void *context, struct error *err);

struct spawn_options {
    const char *program;
    char *const *argv;
    int stdio[3]; /* -1 is /dev/null */
    struct inherited_fds inherited_fds;
    char *const *environment; /* nullptr: that of the caller */
    /* Optional; runs last, in a copy of the caller's memory. It may change environ, `program` and `argv`. */
    spawn_function *prepare;
    void *context;

    /* Set by the functions below, and released by spawn_process or spawn_options_deinit */
    struct string_list variables;
    char *pid_text; /* the space for the pid, in one of `variables` */
    struct spawn_step *steps;
    bool needs_private_memory, is_out_of_memory, is_in_child;
};

/* These two also work in a private step, where they act on environ. */
const char *spawn_get_variable(const struct spawn_options *options, const char *name);
PRINTF_LIKE(3)
void spawn_set_variable(struct spawn_options *options, const char *name, const char *format, ...);
/* The same for a value that has the child's pid between `prefix` and `suffix`. At most one variable has it.
 */
void spawn_set_pid_variable(struct spawn_options *options, const char *name, const char *prefix,
                            const char *suffix);
/* Appends a step, which gets a copy of the `size` bytes of `context`. `function` must be SHARED_MEMORY_SAFE.
 * Its error is reported as the formatted text, followed by the description of the errno. */
PRINTF_LIKE(5)
void spawn_add_step(struct spawn_options *options, int (*function)(const void *context), const void *context,
                    size_t size, const char *format, ...);
/* Appends a step that has the same rights as options->prepare. */
void spawn_add_private_step(struct spawn_options *options, spawn_function *function, void *context);
void spawn_options_deinit(struct spawn_options *options);

/* Returns the pid or a negative errno. A child that cannot exec prints the reason to its stderr and exits
 * with 127. */
[[nodiscard]] pid_t spawn_process(struct spawn_options *options, struct error *err);
/* Frees the stack and options of each child that has stopped using them. */
void spawn_free_finished_children(void);
/* Makes later children reset only the signals that are now caught or ignored, instead of all 64. The caller
 * must not catch or ignore another signal afterwards. */
void spawn_record_signal_actions(void);

/* For use in any step. Writes "drover: " and the nullptr-terminated `parts` to stderr, as one line. */
void spawn_print_line(const char *const *parts);
/* For use in `prepare` and private steps. Returns the result of setenv. */
int setenv_number(const char *name, long long value);
