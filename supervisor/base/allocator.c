#include "supervisor/base/allocator.h"

#include <ev.h>
#include <jansson.h>

#include "supervisor/base/log.h"

constexpr useconds_t RETRY_DELAY_US = 10000;
constexpr int ATTEMPTS_BEFORE_LOG = 10;

static bool is_retry_enabled;

void allocator_set_retry(bool should_retry)
{
    is_retry_enabled = should_retry;
}

static void wait_for_memory(int attempt)
{
    if (attempt == ATTEMPTS_BEFORE_LOG)
        log_printf(LOG_ERR, "out of memory: retrying the allocation");
    usleep(RETRY_DELAY_US);
}

/* droverd is linked with --wrap for each of these. In any other program they are never called. */
/* NOLINTBEGIN(bugprone-macro-parentheses): these are declarators. */
#define DEFINE_RETRY_WRAPPER(name, parameters, arguments, is_nonzero_size)                                 \
    __attribute__((weak)) void *__real_##name parameters;                                                  \
    void *__wrap_##name parameters;                                                                        \
    void *__wrap_##name parameters                                                                         \
    {                                                                                                      \
        void *block;                                                                                       \
        for (int attempt = 0; !(block = __real_##name arguments) && is_retry_enabled && (is_nonzero_size); \
             attempt++)                                                                                    \
            wait_for_memory(attempt);                                                                      \
        return block;                                                                                      \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

DEFINE_RETRY_WRAPPER(malloc, (size_t size), (size), true)
DEFINE_RETRY_WRAPPER(calloc, (size_t count, size_t size), (count, size), true)
DEFINE_RETRY_WRAPPER(realloc, (void *old, size_t size), (old, size), size > 0)
DEFINE_RETRY_WRAPPER(reallocarray, (void *old, size_t count, size_t size), (old, count, size), count > 0)
DEFINE_RETRY_WRAPPER(strdup, (const char *text), (text), true)
DEFINE_RETRY_WRAPPER(strndup, (const char *text, size_t size), (text, size), true)

/* libev aborts if its few small arrays cannot grow. */
static void *reallocate_for_libev(void *old, long size)
{
    void *block = nullptr;
    if (size == 0)
        free(old);
    for (int attempt = 0; size > 0 && !(block = realloc(old, (size_t)size)); attempt++)
        wait_for_memory(attempt);
    return block;
}

/* When its token buffer cannot grow, jansson's parser drops the byte and continues, which corrupts the
 * string or reads past its end. After one failure, all its allocations therefore fail until the next loop
 * iteration. */
static void *allocate_for_json(size_t size)
{
    static int64_t failed_iteration = -1;
    int64_t iteration = EV_DEFAULT_UC ? ev_iteration(EV_DEFAULT_UC) : 0;
    void *block = iteration == failed_iteration ? nullptr : malloc(size);
    if (!block)
        failed_iteration = iteration;
    return block;
}

void allocator_init(void)
{
    ev_set_allocator(reallocate_for_libev);
    json_set_alloc_funcs(allocate_for_json, free);
}
