#include "memory/machine.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/checkers.h"

#if defined __x86_64__ || defined __i386__

NOT_FOR_SANITIZERS long machine_syscall(long number,
					const long arguments[MACHINE_SYSCALL_ARGUMENTS])
{
#ifdef __x86_64__
	long first = arguments[0], second = arguments[1], third = arguments[2];
	long fourth = arguments[3], fifth = arguments[4], sixth = arguments[5];

	__asm__ volatile("mov %4, %%r10; mov %5, %%r8; mov %6, %%r9; syscall"
			 : "+a"(number)
			 : "D"(first), "S"(second), "d"(third), "g"(fourth), "g"(fifth), "g"(sixth)
			 : "r8", "r9", "r10", "rcx", "r11", "memory");
#else
	__asm__ volatile("push %%ebp; mov 20(%1), %%ebp; mov 16(%1), %%edi; mov 12(%1), %%esi;"
			 "mov 8(%1), %%edx; mov 4(%1), %%ecx; mov (%1), %1; int $0x80; pop %%ebp"
			 : "+a"(number), "+b"(arguments)
			 :
			 : "ecx", "edx", "esi", "edi", "memory");
#endif
	return number;
}

bool machine_encode_jump(uint64_t code[MACHINE_JUMP_WORDS], uintptr_t from, uintptr_t to)
{
	struct __attribute__((packed)) {
		uint8_t jmp;
		int32_t distance;
	} near = { 0xe9, (int32_t)(to - from - sizeof(near)) };
	struct __attribute__((packed)) {
		uint8_t movabs_r11[2];
		uint64_t address;
		uint8_t jmp_r11[3];
	} far = { { 0x49, 0xbb }, to, { 0x41, 0xff, 0xe3 } };

	if (from + sizeof(near) + near.distance == to)
		memcpy(code, &near, sizeof(near));
	else
		memcpy(code, &far, sizeof(far));
	return true;
}

#elif defined __AARCH64EL__

NOT_FOR_SANITIZERS long machine_syscall(long number,
					const long arguments[MACHINE_SYSCALL_ARGUMENTS])
{
	long result;

	__asm__ volatile("ldp x0, x1, [%2]; ldp x2, x3, [%2, 16]; ldp x4, x5, [%2, 32];"
			 "mov x8, %1; svc 0; mov %0, x0"
			 : "=r"(result)
			 : "r"(number), "r"(arguments)
			 : "x0", "x1", "x2", "x3", "x4", "x5", "x8", "memory");
	return result;
}

bool machine_encode_jump(uint64_t code[MACHINE_JUMP_WORDS], uintptr_t from, uintptr_t to)
{
	const uint32_t b = 0x14000000, ldr_x16_from_next_word = 0x58000050, br_x16 = 0xd61f0200;
	const uintptr_t reach = 1 << 27;

	if (to - from + reach < 2 * reach) {
		memcpy(code, &(uint32_t){ b | (to - from) % (2 * reach) / 4 }, sizeof(b));
	} else {
		code[0] = ldr_x16_from_next_word | (uint64_t)br_x16 << 32;
		code[1] = to;
	}
	return true;
}

#else

long machine_syscall(long number, const long arguments[MACHINE_SYSCALL_ARGUMENTS])
{
	long result = syscall(number, arguments[0], arguments[1], arguments[2], arguments[3],
			      arguments[4], arguments[5]);

	return result == -1 ? -errno : result;
}

bool machine_encode_jump(uint64_t code[MACHINE_JUMP_WORDS], uintptr_t from, uintptr_t to)
{
	return false;
}

#endif
