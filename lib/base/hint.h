/*
 * Hints for the data path. After a dozen branches without a hint, the compiler takes the rest of a
 * function for cold, and optimises it for size.
 */
#pragma once

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

/* HOT can miss an inline function, once the linker has merged or split its copies. */
#define ALWAYS_INLINE inline __attribute__((always_inline))

/* A shared library reaches any other thread-local variable by a call. */
#define FAST_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))
