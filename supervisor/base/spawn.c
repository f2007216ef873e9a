#include "supervisor/base/spawn.h"

#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "common/buffer.h"
#include "supervisor/base/scheduler_policy.h"
#include "supervisor/base/spawn_fds.h"
#include "supervisor/base/transaction.h"

constexpr int EXIT_CANNOT_EXEC = 127;
constexpr size_t CHILD_STACK_SIZE = 32 << 10;
constexpr int MAX_PID_LENGTH = 10;
constexpr size_t MAX_LINE_PARTS = 8;

static_assert(MAX_CHILD_FDS == FIRST_INHERITED_FD + MAX_INHERITED_FDS);

struct spawn_step {
    struct spawn_step *next;
    spawn_function *private_function;
    void *private_context;
    int (*function)(const void *context);
    char *description;
    alignas(max_align_t) char context[];
};

/* All that a child reads before its exec. */
struct child {
    struct child *next;
    _Atomic pid_t is_in_use; /* the kernel clears it at the child's exec or exit */
    struct spawn_options *options, options_copy;
    struct child_fds fds;
    struct commit_gate gate;
    bool should_reset_policy;
    char **environment;
    /* The stack, then `argv`, `environment` and their strings. In the heap it would leave a large gap. */
    char *mapping;
    size_t mapping_size; /* 0 once another child has taken it */
};

/* Those that may still run in this process's memory. */
static struct child *sharing_children;
/* Bit N - 1 is set if signal N is known to have its default action. */
static uint64_t default_signals;

/* ---- Options */

const char *spawn_get_variable(const struct spawn_options *options, const char *name)
{
    if (options->is_in_child)
        return getenv(name);
    const char *value = string_list_get_value(&options->variables, name);
    for (char *const *item = options->environment ?: environ; !value && *item; item++)
        value = assignment_get_value(*item, name);
    return value;
}

void spawn_set_variable(struct spawn_options *options, const char *name, const char *format, ...)
{
    AUTO_BUFFER struct buffer text = {};
    buffer_printf(&text, "%s=", name);
    va_list arguments;
    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    struct string_list *variables = &options->variables;
    for (size_t i = variables->count; !options->is_in_child && i-- > 0;)
        if (assignment_get_value(variables->items[i], name))
            string_list_remove(variables, i);
    options->is_out_of_memory |=
        text.has_failed || (options->is_in_child ? setenv(name, text.data + strlen(name) + 1, 1) < 0
                                                 : !string_list_add(variables, text.data));
}

void spawn_set_pid_variable(struct spawn_options *options, const char *name, const char *prefix,
                            const char *suffix)
{
    spawn_set_variable(options, name, "%s%*s%s", prefix, MAX_PID_LENGTH, "", suffix);
    if (!options->is_out_of_memory)
        options->pid_text = (char *)spawn_get_variable(options, name) + strlen(prefix);
}

static struct spawn_step *append_step(struct spawn_options *options, size_t context_size)
{
    struct spawn_step **link = &options->steps;
    while (*link)
        link = &(*link)->next;
    *link = calloc(1, sizeof **link + context_size);
    options->is_out_of_memory |= !*link;
    return *link;
}

void spawn_add_step(struct spawn_options *options, int (*function)(const void *context), const void *context,
                    size_t size, const char *format, ...)
{
    struct spawn_step *step = append_step(options, size);
    if (!step)
        return;
    step->function = function;
    if (size > 0)
        memcpy(step->context, context, size);
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&step->description, format, arguments) < 0) {
        step->description = nullptr;
        options->is_out_of_memory = true;
    }
    va_end(arguments);
}

void spawn_add_private_step(struct spawn_options *options, spawn_function *function, void *context)
{
    struct spawn_step *step = append_step(options, 0);
    options->needs_private_memory = true;
    if (step)
        *step = (struct spawn_step){ .private_function = function, .private_context = context };
}

void spawn_options_deinit(struct spawn_options *options)
{
    string_list_free(&options->variables);
    options->pid_text = nullptr;
    for (struct spawn_step *step; (step = options->steps); free(step)) {
        options->steps = step->next;
        free(step->description);
    }
}

/* ---- The child */

SHARED_MEMORY_SAFE void spawn_print_line(const char *const *parts)
{
    struct iovec vectors[MAX_LINE_PARTS] = { { "drover: ", strlen("drover: ") } };
    size_t count = 1;
    for (; *parts && count < MAX_LINE_PARTS - 1; parts++)
        vectors[count++] = (struct iovec){ (void *)*parts, strlen(*parts) };
    vectors[count++] = (struct iovec){ "\n", 1 };
    RAW_SYSCALL(writev, STDERR_FILENO, (long)vectors, (long)count);
}

SHARED_MEMORY_SAFE static int print_error(const char *action, const char *object, int result)
{
    spawn_print_line((const char *[]){ action, object, ": ", strerrordesc_np(-result), nullptr });
    return EXIT_CANNOT_EXEC;
}

SHARED_MEMORY_SAFE static void restore_signals(void)
{
    /* All zeroes means SIG_DFL. The raw system call also resets the C library's two internal signals,
     * which posix_spawn leaves ignored. */
    static const uint64_t default_action[4], empty_mask;
    for (int number = 1; number < NSIG; number++)
        if (!(default_signals >> (number - 1) & 1))
            RAW_SYSCALL(rt_sigaction, number, (long)default_action, 0, sizeof empty_mask);
    RAW_SYSCALL(rt_sigprocmask, SIG_SETMASK, (long)&empty_mask, 0, sizeof empty_mask);
}

/* Replaces the MAX_PID_LENGTH characters at `text`. */
SHARED_MEMORY_SAFE static void insert_pid(char *text)
{
    char *digits = text + MAX_PID_LENGTH;
    for (pid_t pid = RAW_SYSCALL(getpid); pid > 0; pid /= 10)
        *--digits = (char)('0' + pid % 10);
    memmove(text, digits, strlen(digits) + 1);
}

static bool run_private_step(const struct spawn_options *options, const struct spawn_step *step)
{
    struct error err;
    if (step->private_function(step->private_context, &err) >= 0 &&
        (!options->is_out_of_memory || error_no_memory(&err) >= 0))
        return true;
    spawn_print_line((const char *[]){ err.text, nullptr });
    return false;
}

/* Returns the exit code if the exec fails. */
SHARED_MEMORY_SAFE static int run_child(void *argument)
{
    struct child *child = argument;
    struct spawn_options *options = child->options;
    RAW_SYSCALL(setsid);
    if (child->should_reset_policy)
        RAW_SYSCALL(sched_setscheduler, 0, SCHED_OTHER, (long)&(struct sched_param){});
    int result = child_fds_install(&child->fds);
    if (result < 0)
        return print_error("arrange descriptors", "", result);
    restore_signals();
    if (options->pid_text)
        insert_pid(options->pid_text);
    for (const struct spawn_step *step = options->steps; step; step = step->next) {
        if (step->private_function && !run_private_step(options, step))
            return EXIT_CANNOT_EXEC;
        if (step->function && (result = step->function(step->context)) < 0)
            return print_error(step->description, "", result);
    }
    if (!transaction_wait_for_commit(&child->gate))
        return EXIT_FAILURE;
    result = RAW_SYSCALL(execve, (long)options->program, (long)options->argv,
                         (long)(options->is_in_child ? environ : child->environment));
    return print_error("run ", options->program, result);
}

/* ---- The parent */

void spawn_record_signal_actions(void)
{
    /* sigaction fails for the C library's internal signals, which are therefore always reset. */
    struct sigaction action;
    for (int number = 1; number < NSIG; number++)
        if (sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_DFL)
            default_signals |= (uint64_t)1 << (number - 1);
}

static size_t count_items(char *const *vector, size_t *text_size)
{
    size_t count = 0;
    for (; vector[count]; count++)
        *text_size += strlen(vector[count]) + 1;
    return count;
}

static char *copy_string(char **cursor, const char *text)
{
    char *copy = *cursor;
    *cursor = stpcpy(copy, text) + 1;
    return copy;
}

static bool is_overridden(const char *assignment, const struct string_list *variables)
{
    size_t prefix_length = strcspn(assignment, "=") + 1;
    for (size_t i = 0; i < variables->count; i++)
        if (*assignment == *variables->items[i] &&
            strncmp(assignment, variables->items[i], prefix_length) == 0)
            return true;
    return false;
}

/* Takes the mapping of a child that has finished with it, or else creates one. May increase `*size`. */
static char *acquire_mapping(size_t *size)
{
    FOR_EACH (child, sharing_children) {
        if (child->is_in_use || child->mapping_size < *size)
            continue;
        *size = child->mapping_size;
        child->mapping_size = 0;
        return child->mapping;
    }
    return mmap(nullptr, *size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* The child's `options_copy` borrows the variables and steps of `options`. */
static struct child *child_new(struct spawn_options *options)
{
    char *const *environment = options->environment ?: environ;
    size_t text_size = strlen(options->program) + 1, argument_count = count_items(options->argv, &text_size);
    size_t vectors_size = sizeof(char *) * (argument_count + count_items(environment, &text_size) +
                                            options->variables.count + 2);
    size_t mapping_size = CHILD_STACK_SIZE + vectors_size + text_size;
    struct child *child = malloc(sizeof *child);
    char *mapping = child ? acquire_mapping(&mapping_size) : MAP_FAILED;
    if (mapping == MAP_FAILED) {
        free(child);
        return nullptr;
    }
    *child = (struct child){ .mapping = mapping, .mapping_size = mapping_size };
    char **item = (char **)(void *)(mapping + CHILD_STACK_SIZE),
         *cursor = mapping + CHILD_STACK_SIZE + vectors_size;
    child->options_copy = *options;
    child->options_copy.program = copy_string(&cursor, options->program);
    child->options_copy.argv = item;
    for (size_t i = 0; i < argument_count; i++)
        *item++ = copy_string(&cursor, options->argv[i]);
    *item++ = nullptr;
    child->environment = item;
    for (; *environment; environment++)
        if (!is_overridden(*environment, &options->variables))
            *item++ = copy_string(&cursor, *environment);
    for (size_t i = 0; i < options->variables.count; i++)
        *item++ = options->variables.items[i];
    *item = nullptr;

    child->fds.count = FIRST_INHERITED_FD + (int)options->inherited_fds.count;
    memcpy(child->fds.fds, options->stdio, sizeof options->stdio);
    memcpy(child->fds.fds + FIRST_INHERITED_FD, options->inherited_fds.fds,
           sizeof options->inherited_fds.fds);
    child->should_reset_policy = scheduler_is_batch_enabled();
    return child;
}

static void child_free(struct child *child)
{
    if (child->mapping_size > 0)
        munmap(child->mapping, child->mapping_size);
    free(child);
}

static pid_t clone_with_shared_memory(struct child *child, int flags)
{
    child->options = &child->options_copy;
    child->is_in_use = true;
    return clone(run_child, child->mapping + CHILD_STACK_SIZE, flags | CLONE_VM | CLONE_CHILD_CLEARTID, child,
                 child->gate.pid_record, nullptr, &child->is_in_use);
}

static pid_t clone_with_private_memory(struct child *child, struct spawn_options *options, int flags)
{
    pid_t pid = init_link ? (pid_t)syscall(SYS_clone, flags, 0, child->gate.pid_record, 0, 0) : fork();
    if (pid != 0)
        return pid;
    transaction_detach();
    environ = child->environment;
    options->is_in_child = true;
    child->options = options;
    _exit(run_child(child));
}

static pid_t start_child(struct child *child, struct spawn_options *options, bool shares_memory,
                         struct error *err)
{
    child_fds_send(&child->fds);
    child->gate = transaction_add_spawn();
    int flags = CLONE_PARENT | SIGCHLD | (child->gate.pid_record ? CLONE_PARENT_SETTID : 0) |
                (child->fds.socket ? CLONE_FILES : 0);
    /* Signals are blocked across the clone, so that the child never runs the parent's handlers. */
    sigset_t full_mask, previous_mask;
    sigfillset(&full_mask);
    sigprocmask(SIG_SETMASK, &full_mask, &previous_mask);
    pid_t pid = shares_memory ? clone_with_shared_memory(child, flags)
                              : clone_with_private_memory(child, options, flags);
    if (pid < 0)
        pid = error_sys(err, "fork");
    sigprocmask(SIG_SETMASK, &previous_mask, nullptr);
    child_fds_set_receiver(&child->fds, pid);
    return pid;
}

pid_t spawn_process(struct spawn_options *options, struct error *err)
{
    if (options->prepare)
        spawn_add_private_step(options, options->prepare, options->context);
    bool shares_memory = !options->needs_private_memory && spawn_sockets_exist();
    struct child *child = options->is_out_of_memory ? nullptr : child_new(options);
    pid_t pid = child ? start_child(child, options, shares_memory, err) : error_no_memory(err);
    if (child && pid > 0 && shares_memory) {
        child->next = sharing_children;
        sharing_children = child;
        options->variables = (struct string_list){};
        options->steps = nullptr;
    } else if (child) {
        child_free(child);
    }
    spawn_options_deinit(options);
    return pid;
}

void spawn_free_finished_children(void)
{
    for (struct child **link = &sharing_children, *child; (child = *link);) {
        if (child->is_in_use) {
            link = &child->next;
            continue;
        }
        *link = child->next;
        spawn_options_deinit(&child->options_copy);
        child_free(child);
    }
}

int setenv_number(const char *name, long long value)
{
    char text[24];
    snprintf(text, sizeof text, "%lld", value);
    return setenv(name, text, 1);
}
