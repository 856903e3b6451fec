/*
 * Each libc function that can take pages away is made to start with a jump to its replacement here,
 * as UCX, libfabric and Open MPI do for their registration caches. Exporting functions of the same
 * names would not do, for two reasons. libc's own calls, such as those of free(), would pass them.
 * And those libraries would find our function with dlsym(), and hook it in place of libc's.
 *
 * Their hooks end in syscall(), which is replaced too. So they may overwrite our jumps, and we
 * leave theirs alone.
 */
#include "memory/hooks.h"

#include <errno.h>
#include <gnu/lib-names.h>
#include <stdarg.h>
#include <sys/mman.h>

#include "base/checkers.h"
#include "base/fence.h"
#include "base/log.h"
#include "base/util.h"
#include "memory/patch.h"
#include "memory/release.h"

/* The replacements */

static long libc_result(long result)
{
	if (!is_kernel_error(result))
		return result;
	errno = (int)-result;
	return -1;
}

#define observed(call, ...)                                                                        \
	libc_result(release_syscall(SYS_##call,                                                    \
				    (const long[MACHINE_SYSCALL_ARGUMENTS]){ __VA_ARGS__ }))

/* Like libc's, this reads all six arguments, however few were passed. */
NOT_FOR_SANITIZERS static long hook_syscall(long number, ...)
{
	long arguments[MACHINE_SYSCALL_ARGUMENTS];
	va_list list;

	va_start(list, number);
	for (size_t i = 0; i < ARRAY_SIZE(arguments); i++)
		arguments[i] = va_arg(list, long);
	va_end(list);
	return libc_result(release_syscall(number, arguments));
}

static long hook_mmap64(long start, long length, int rights, int flags, int fd, int64_t offset)
{
#ifdef SYS_mmap2
	if (offset % 4096 || offset / 4096 > UINT32_MAX)
		return libc_result(-EINVAL);
	return observed(mmap2, start, length, rights, flags, fd, offset / 4096);
#else
	return observed(mmap, start, length, rights, flags, fd, offset);
#endif
}

static long hook_mmap(long start, long length, int rights, int flags, int fd, unsigned long offset)
{
	return hook_mmap64(start, length, rights, flags, fd, (int64_t)offset);
}

static long hook_munmap(long start, long length)
{
	return observed(munmap, start, length);
}

static long hook_mremap(long start, long length, long new_length, int flags, long new_start)
{
	return observed(mremap, start, length, new_length, flags,
			flags & (MREMAP_FIXED | REMAP_DONTUNMAP) ? new_start : 0);
}

static long hook_mprotect(long start, long length, int rights)
{
	return observed(mprotect, start, length, rights);
}

static long hook_pkey_mprotect(long start, long length, int rights, int key)
{
	return key == -1 ? hook_mprotect(start, length, rights)
			 : observed(pkey_mprotect, start, length, rights, key);
}

static bool has_thread_sanitizer;

/*
 * As the last act of a thread, libc discards the stack below the current frame. ThreadSanitizer has
 * forgotten the thread by then, and would crash if we took a lock.
 */
NOT_FOR_SANITIZERS static long hook_madvise(long start, long length, int advice)
{
	enum { MOST_STACK_KEPT = 256 << 10 };

	if (has_thread_sanitizer && advice == MADV_DONTNEED &&
	    (uintptr_t)__builtin_frame_address(0) - start - length < MOST_STACK_KEPT &&
	    !kernel(madvise, start, length, advice))
		return 0;
	return observed(madvise, start, length, advice);
}

static long hook_shmat(int id, long start, int flags)
{
	return observed(shmat, id, start, flags);
}

static long hook_shmdt(long start)
{
	return observed(shmdt, start);
}

static long hook_brk_syscall(void *end)
{
	return observed(brk, (long)end);
}

static long hook_brk(void *end)
{
	extern void *__curbrk; /* where sbrk() expects to find the break */

	__curbrk = (void *)hook_brk_syscall(end);
	return libc_result((uintptr_t)__curbrk < (uintptr_t)end ? -ENOMEM : 0);
}

/* Installing them */

#define HOOK(call) .name = #call, .replacement = (any_function *)hook_##call

static struct patch libc_hooks[] = {
	{ HOOK(brk) },		 { HOOK(madvise) }, { HOOK(mmap64) },
	{ HOOK(mmap) }, /* on a 64-bit processor this is mmap64(), and is left alone */
	{ HOOK(mprotect) },	 { HOOK(mremap) },  { HOOK(munmap) },
	{ HOOK(pkey_mprotect) }, { HOOK(shmat) },   { HOOK(shmdt) },
	{ HOOK(syscall) },
};

static atomic_int install_error;

__attribute__((constructor)) static void install_hooks(void)
{
	int saved_errno = errno;
	int applied;

	fence_prepare();
	has_thread_sanitizer = checkers_is_thread_sanitizer();
	applied = patch_library(LIBC_SO, libc_hooks, ARRAY_SIZE(libc_hooks));
	install_error = applied ? MIN(applied, 0) : -EOPNOTSUPP;
	checkers_report_unmapping(release_freed_block);
	errno = saved_errno;
}

/* UCX's hook on brk() is the one that does not end in syscall(), but in a function of its own. */
static void follow_hook_on_brk(void)
{
	static _Atomic uint32_t seen;
	const uint32_t *entry = libc_hooks[0].entry;
	struct patch ucx_hook = { "ucm_brk_syscall", (any_function *)hook_brk_syscall };

	if (entry && atomic_exchange(&seen, *entry) != *entry)
		patch_library("libucm.so.0", &ucx_hook, 1);
}

void hooks_review(void)
{
	int err = atomic_exchange(&install_error, 0);

	if (err)
		log_warn(
			"cannot hook libc's munmap (%s), so memory must stay mapped for as long as "
			"it is registered",
			error_text(err));
	else
		follow_hook_on_brk();
}
