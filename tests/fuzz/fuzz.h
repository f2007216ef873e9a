/* The interface between the fuzz targets and their common driver. docs/limits.md describes how to run
 * them. */
#pragma once

#include "supervisor/base/json.h"

/* Each target defines these two functions. */
void fuzz_set_up(void);
/* `bytes` is an allocation of exactly `size`, so the sanitizer sees a read past it. */
void fuzz_run_input(const char *bytes, size_t size);

/* A property that must hold for every input. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
[[noreturn]] void fuzz_fail(const char *file, int line, const char *condition);

/* Returns the absolute path of the target's temporary directory, outside which it cannot open files. */
const char *fuzz_get_directory(void);

struct byte_span {
    const char *bytes;
    size_t size;
};
/* Consumes the bytes of `remaining` up to `separator` or its end. Returns false if `remaining` is empty. */
bool byte_span_next_token(struct byte_span *remaining, char separator, struct byte_span *token);

/* Returns true if `result` is a success. Requires that a failure matches `err`, which must have a message. */
bool check_result(int result, const struct error *err);

/* True while fuzz_run_input is running. */
extern bool fuzz_is_running;

/* Begins a function that the product calls instead of `name`. The original is available as __real_name. */
#define WRAP(type, name, ...)        \
    type __real_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__)

/* Replaces `name` with a function that sets errno to EPERM and returns `result`. */
#define STUB(name, result)    \
    long __wrap_##name(void); \
    long __wrap_##name(void)  \
    {                         \
        errno = EPERM;        \
        return result;        \
    }                         \
    static_assert(true, "consumes the semicolon")
