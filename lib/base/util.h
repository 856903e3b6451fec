/* Small macros that every layer uses. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* roundup, howmany */

/* The system's take an argument twice, and what a peer can change may differ the second time. */
#undef MIN
#undef MAX
#define MIN(a, b) PICK(a, <, b, __COUNTER__)
#define MAX(a, b) PICK(a, >, b, __COUNTER__)
#define PICK(a, test, b, serial) PICK_AS(a, test, b, serial)
#define PICK_AS(a, test, b, serial)                                                                \
	({                                                                                         \
		__typeof__((a) + (b)) left##serial = (a), right##serial = (b);                     \
		left##serial test right##serial ? left##serial : right##serial;                    \
	})

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* Marks the definition of a call that programs link to. Everything else is hidden. */
#define EXPORT __attribute__((visibility("default")))

/* Marks a function that every packet goes through. All that it calls is compiled into it. */
#define HOT __attribute__((flatten, hot))
/* NOINLINE keeps a function out of its HOT callers. COLD also marks it as rarely called. */
#define NOINLINE __attribute__((noinline))
#define COLD __attribute__((cold, noinline))

/* For an atomic whose accesses order nothing. */
#define load_relaxed(atomic) atomic_load_explicit(atomic, memory_order_relaxed)
#define store_relaxed(atomic, value) atomic_store_explicit(atomic, value, memory_order_relaxed)

enum { CACHE_LINE = 64 };

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

/* The smallest power of two that is not below @n, which is at most 2^31. */
static inline uint32_t power_of_two_from(uint32_t n)
{
	return n <= 1 ? 1 : UINT32_C(1) << (32 - __builtin_clz(n - 1));
}
