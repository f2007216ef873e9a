/* System calls for a child that shares the memory of its parent, and with it errno. */
#pragma once

#include <sys/syscall.h>

/* Marks a function that such a child runs. It must not allocate memory, use errno or write a global variable.
 * AddressSanitizer would take its frame from the thread-local state of the parent. */
#define SHARED_MEMORY_SAFE __attribute__((no_sanitize("address")))

SHARED_MEMORY_SAFE static inline int invoke_raw_syscall(long number, const long arguments[static 4])
{
    /* A sanitizer's check of these loads could overwrite a register variable. */
    long first = arguments[0], second = arguments[1], third = arguments[2], fourth = arguments[3];
#if defined(__x86_64__)
    register long r10 __asm__("r10") = fourth;
    register long r8 __asm__("r8") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8)
                     : "rcx", "r11", "memory");
    return (int)number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number;
    register long x0 __asm__("x0") = first;
    register long x1 __asm__("x1") = second;
    register long x2 __asm__("x2") = third;
    register long x3 __asm__("x3") = fourth;
    register long x4 __asm__("x4") = 0;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4) : "memory");
    return (int)x0;
#else
#error "drover runs on x86-64 and arm64"
#endif
}

/* Takes up to four arguments; the others, and the fifth, are 0. Returns the result or a negative errno. */
#define RAW_SYSCALL(name, ...) invoke_raw_syscall(SYS_##name, (const long[4]){ __VA_ARGS__ })
