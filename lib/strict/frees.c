#include "strict/frees.h"

#include <gnu/libc-version.h>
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
	strict_report(STRICT_POSTED_BUFFER,
		      WITNESSES({ "freed at", HERE }, { "posted at", &loan->posted }),
		      "the block at %#" PRIxPTR
		      " is freed while the device owns a buffer in it, for "
		      "the %s with wr_id %#" PRIx64,
		      block, loan->request, loan->wr_id);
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

/* Redirecting. dl_iterate_phdr() lets one thread at a time do this. */

struct walk {
	unsigned long long loads; /* how many modules the process has ever loaded */
	bool knows_sizes, is_incomplete;
};

/* An allocator that replaces free() and not malloc_usable_size() cannot tell us a block's size. */
static int inspect_allocator(struct dl_phdr_info *module, size_t size, void *argument)
{
	struct walk *walk = argument;

	walk->loads = module->dlpi_adds;
	walk->knows_sizes = module_contains(module, (uintptr_t)free) &&
			    module_contains(module, (uintptr_t)malloc_usable_size);
	return walk->knows_sizes;
}

/* Another thread may still be loading the module. Its last step is to protect this segment. */
static bool is_relocated(const struct dl_phdr_info *module, struct walk *walk)
{
	for (int i = 0; i < module->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
		struct mapping mapping;

		if (segment->p_type != PT_GNU_RELRO ||
		    mapping_find(module->dlpi_addr + segment->p_vaddr, &mapping))
			continue;
		walk->is_incomplete |= mapping.is_writable;
		return !mapping.is_writable;
	}
	return false;
}

/* Our own calls, libc's and the allocator's are left alone. So is a file that cannot be read. */
static int redirect(struct dl_phdr_info *module, size_t size, void *walk)
{
	static const struct import imports[] = { { "free", watched_free },
						 { "realloc", watched_realloc },
						 { 0 } };

	if (!module_contains(module, (uintptr_t)frees_watch) &&
	    !module_contains(module, (uintptr_t)gnu_get_libc_version) &&
	    !module_contains(module, (uintptr_t)free) && is_relocated(module, walk))
		rebind_imports(*module->dlpi_name ? module->dlpi_name : "/proc/self/exe",
			       module->dlpi_addr, imports);
	return 0;
}

void frees_watch(void)
{
	static _Atomic unsigned long long watched_loads;
	struct walk walk = { 0 };

	dl_iterate_phdr(inspect_allocator, &walk);
	if (!walk.knows_sizes || walk.loads == watched_loads)
		return;
	dl_iterate_phdr(redirect, &walk);
	if (!walk.is_incomplete)
		watched_loads = walk.loads;
}
