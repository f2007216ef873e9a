/* Macros and inline functions that every module uses. */
#pragma once

#include <stdcountof.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h> /* MIN and MAX */
#include <time.h>
#include <unistd.h>

#define CONTAINER_OF(pointer, type, field) ((type *)(void *)((char *)(pointer) - offsetof(type, field)))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Lists are singly linked through a member named `next`. The loop body must not free `item`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): item is a declarator. */
#define FOR_EACH(item, first) for (typeof(&*(first)) item = (first); item; item = item->next)
/* NOLINTEND(bugprone-macro-parentheses) */

#define LIST_ADD_LAST(first, item)        \
    do {                                  \
        typeof(&(first)) end_ = &(first); \
        while (*end_)                     \
            end_ = &(*end_)->next;        \
        *end_ = (item);                   \
    } while (0)

#define LIST_UNLINK(first, item)           \
    do {                                   \
        typeof(&(first)) link_ = &(first); \
        while (*link_ && *link_ != (item)) \
            link_ = &(*link_)->next;       \
        if (*link_)                        \
            *link_ = (item)->next;         \
    } while (0)

typedef int64_t msec_t;
#define NEVER INT64_MAX

static inline double msec_to_seconds(msec_t duration)
{
    return (double)duration / 1000;
}

static inline int64_t clock_get_usec(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Comparator for qsort and bsearch. */
static inline int compare_ints(const void *a, const void *b)
{
    return (*(const int *)a > *(const int *)b) - (*(const int *)a < *(const int *)b);
}

static inline void close_if_open(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* Returns *fd and sets it to -1, which transfers ownership out of an AUTO_CLOSE variable. */
static inline int take_fd(int *fd)
{
    int owned_fd = *fd;
    *fd = -1;
    return owned_fd;
}

static inline void free_pointee(void *pointer)
{
    free(*(void **)pointer);
}

#define AUTO_CLOSE __attribute__((cleanup(close_if_open), unused))
#define AUTO_FREE __attribute__((cleanup(free_pointee), unused))
