#include "base/checkers.h"

#include <stdint.h>

#if __has_include(<valgrind/helgrind.h>)
#include <valgrind/helgrind.h>
#include <valgrind/memcheck.h>
/* This one adapts to helgrind.h, and so comes after it. */
#include <valgrind/drd.h>
#else
#define RUNNING_ON_VALGRIND 0
#define VALGRIND_DISABLE_ERROR_REPORTING
#define VALGRIND_ENABLE_ERROR_REPORTING
#define VALGRIND_DISCARD_TRANSLATIONS(start, size)
#define VALGRIND_HG_CLEAN_MEMORY(start, size)
#define ANNOTATE_HAPPENS_BEFORE(key)
#define ANNOTATE_HAPPENS_AFTER(key)
#define VALGRIND_MAKE_MEM_NOACCESS(start, size) 0
#define VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(start, size) 0
#endif

/* ThreadSanitizer's runtime has these, and they are NULL without it. */
#define IN_SANITIZER __attribute__((weak, visibility("default")))
IN_SANITIZER void AnnotateIgnoreWritesBegin(const char *file, int line);
IN_SANITIZER void AnnotateIgnoreWritesEnd(const char *file, int line);

/* And AddressSanitizer's has these. */
IN_SANITIZER void __asan_loadN(uintptr_t start, uintptr_t size);
IN_SANITIZER void __asan_storeN(uintptr_t start, uintptr_t size);
IN_SANITIZER void __asan_poison_memory_region(const volatile void *start, size_t size);

/* These are in the runtime of every sanitizer that has an allocator of its own. */
typedef void malloc_hook(const volatile void *block, size_t size);
typedef void free_hook(const volatile void *block);
IN_SANITIZER int __sanitizer_install_malloc_and_free_hooks(malloc_hook *allocated,
							   free_hook *freed);
IN_SANITIZER int __sanitizer_get_ownership(const volatile void *block);
IN_SANITIZER size_t __sanitizer_get_allocated_size(const volatile void *block);

bool checkers_is_valgrind(void)
{
	return RUNNING_ON_VALGRIND;
}

bool checkers_is_thread_sanitizer(void)
{
	return AnnotateIgnoreWritesBegin;
}

/* Only the tool that a request is meant for answers it, so profilers such as callgrind do not. */
static bool is_valgrind_checking(void)
{
#ifdef DRD_GET_DRD_THREADID
	char byte = 0, bits;

	return VALGRIND_GET_VBITS(&byte, &bits, 1) || DRD_GET_DRD_THREADID ||
	       VALGRIND_HG_GET_ABITS(&byte, &bits, 1) == 1;
#else
	return false;
#endif
}

bool checkers_are_present(void)
{
	return checkers_is_thread_sanitizer() || is_valgrind_checking();
}

/* ThreadSanitizer ignores reads along with writes. */
void checkers_begin_hiding(void)
{
	if (AnnotateIgnoreWritesBegin)
		AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
	VALGRIND_DISABLE_ERROR_REPORTING;
}

void checkers_end_hiding(void)
{
	VALGRIND_ENABLE_ERROR_REPORTING;
	if (AnnotateIgnoreWritesEnd)
		AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}

/* DRD takes this request too. */
void checkers_forget_accesses(const void *start, size_t size)
{
	VALGRIND_HG_CLEAN_MEMORY(start, size);
}

void checkers_happens_before(const void *key)
{
	ANNOTATE_HAPPENS_BEFORE(key);
}

void checkers_happens_after(const void *key)
{
	ANNOTATE_HAPPENS_AFTER(key);
}

void checkers_mark_defined(const void *start, size_t size)
{
	(void)VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(start, size);
}

void checkers_check_address(const void *start, size_t size, bool is_write)
{
	if (__asan_loadN && size)
		(is_write ? __asan_storeN : __asan_loadN)((uintptr_t)start, size);
}

void checkers_forbid(const void *start, size_t size)
{
	if (__asan_poison_memory_region)
		__asan_poison_memory_region(start, size);
	(void)VALGRIND_MAKE_MEM_NOACCESS(start, size);
}

void checkers_code_has_changed(const void *start, size_t size)
{
	VALGRIND_DISCARD_TRANSLATIONS(start, size);
}

/* A sanitizer gives each larger block a mapping of its own. */
enum { LARGEST_POOLED_BLOCK = 128 << 10 };

static void (*report_unmapping)(const void *start, size_t size);

static void on_malloc(const volatile void *block, size_t size)
{
}

static void on_free(const volatile void *block)
{
	size_t size = __sanitizer_get_ownership(block) ? __sanitizer_get_allocated_size(block) : 0;

	if (size > LARGEST_POOLED_BLOCK)
		report_unmapping((const void *)block, size);
}

void checkers_report_unmapping(void (*report)(const void *start, size_t size))
{
	report_unmapping = report;
	if (__sanitizer_install_malloc_and_free_hooks && __sanitizer_get_ownership)
		__sanitizer_install_malloc_and_free_hooks(on_malloc, on_free);
}
