#include "strict/frees.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <link.h>
#include <malloc.h>

#include "isolation/rebind.h"
#include "strict/loans.h"
#include "strict/report.h"

/* Returns whether any of @block was lent, with a copy of its loan's head in @found. */
static bool return_block(void *block, struct loan *found)
{
	struct range bytes = { (uintptr_t)block };
	const struct loan *loan;

	if (!block || !loans_exist() || lock_state.held)
		return false;
	bytes.end = bytes.start + malloc_usable_size(block);
	lock_take(&pins_lock);
	loan = loans_find(bytes);
	if (loan) {
		*found = *loan;
		loans_return(NULL, bytes);
	}
	lock_release(&pins_lock);
	return loan;
}

static void report_free(uintptr_t block, const struct loan *loan)
{
	struct backtrace here;

	backtrace_take(&here);
	lock_take(&strict_lock);
	strict_report(STRICT_POSTED_BUFFER,
		      WITNESSES({ "freed at", &here }, { "posted at", &loan->posted }),
		      "the block at %#" PRIxPTR
		      " is freed while the device owns a buffer in it, for "
		      "the %s with wr_id %#" PRIx64,
		      block, loan->request, loan->wr_id);
	lock_release(&strict_lock);
}

static void watched_free(void *block)
{
	struct loan loan;

	if (return_block(block, &loan))
		report_free((uintptr_t)block, &loan);
	free(block);
}

static void *watched_realloc(void *block, size_t size)
{
	uintptr_t old = (uintptr_t)block;
	struct loan loan;
	bool was_lent = return_block(block, &loan);

	block = realloc(block, size);
	if (was_lent && (uintptr_t)block != old && (block || !size))
		report_free(old, &loan);
	return block;
}

/* Redirecting */

static const void *module_of(const void *address)
{
	Dl_info info;

	return dladdr(address, &info) ? info.dli_fbase : NULL;
}

struct walk {
	uintptr_t skipped[3];	  /* an address in each module that is left alone */
	unsigned long long loads; /* how many libraries had been loaded at the last walk */
};

static bool contains(const struct dl_phdr_info *module, uintptr_t address)
{
	for (int i = 0; i < module->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &module->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD &&
		    address - module->dlpi_addr - segment->p_vaddr < segment->p_memsz)
			return true;
	}
	return false;
}

/* A module that cannot be read, such as the vDSO, just goes unwatched. */
static int redirect(struct dl_phdr_info *module, size_t size, void *argument)
{
	static const struct import imports[] = { { "free", watched_free },
						 { "realloc", watched_realloc },
						 { 0 } };
	const struct walk *walk = argument;

	for (size_t i = 0; i < ARRAY_SIZE(walk->skipped); i++)
		if (contains(module, walk->skipped[i]))
			return 0;
	rebind_imports(*module->dlpi_name ? module->dlpi_name : "/proc/self/exe", module->dlpi_addr,
		       imports);
	return 0;
}

static int count_loads(struct dl_phdr_info *module, size_t size, void *loads)
{
	*(unsigned long long *)loads = module->dlpi_adds;
	return 1;
}

/*
 * Our own calls, libc's and the allocator's go straight to the allocator. One that replaces free()
 * and not malloc_usable_size() cannot tell us a block's size, and is not watched.
 */
void frees_watch(void)
{
	static _Atomic unsigned long long watched_loads;
	struct walk walk = { { (uintptr_t)frees_watch, (uintptr_t)dl_iterate_phdr,
			       (uintptr_t)malloc_usable_size } };

	dl_iterate_phdr(count_loads, &walk.loads);
	if (atomic_exchange(&watched_loads, walk.loads) != walk.loads &&
	    module_of(free) == module_of(malloc_usable_size))
		dl_iterate_phdr(redirect, &walk);
}
