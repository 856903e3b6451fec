/* The two things that lib/memory needs of the processor: a system call, and a jump. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* On a 32-bit processor, the older call takes its arguments in another way. */
#ifdef SYS_mmap2
#define SYSCALL_MMAP SYS_mmap2
#else
#define SYSCALL_MMAP SYS_mmap
#endif

enum { MACHINE_SYSCALL_ARGUMENTS = 6, MACHINE_JUMP_WORDS = 2 };

/* A system call that passes neither libc nor lib/memory/hooks.c. Returns its result, or -errno. */
long machine_syscall(long number, const long arguments[MACHINE_SYSCALL_ARGUMENTS]);

#define kernel(call, ...)                                                                          \
	machine_syscall(SYS_##call, (const long[MACHINE_SYSCALL_ARGUMENTS]){ __VA_ARGS__ })

/* Private, anonymous memory. Returns its address, or -errno. */
static inline long machine_map(size_t length, int rights)
{
	const long arguments[] = { 0, (long)length, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0 };

	return machine_syscall(SYSCALL_MMAP, arguments);
}

/* An address is also a negative long on a 32-bit processor. */
static inline bool is_kernel_error(long result)
{
	return result < 0 && result > -4096;
}

/*
 * Overwrite the start of @code, which is a copy of the instructions at @from, with the shortest
 * jump to @to. Returns false on a processor other than x86 and AArch64.
 */
bool machine_encode_jump(uint64_t code[MACHINE_JUMP_WORDS], uintptr_t from, uintptr_t to);
