#include "memory/release.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "memory/extent.h"
#include "memory/pool.h"

/* MADV_COLD, MADV_DONTNEED_LOCKED and MADV_GUARD_INSTALL, which older headers lack. */
enum { ADVICE_COLD = 20, ADVICE_DONTNEED_LOCKED = 24, ADVICE_GUARD_INSTALL = 102 };

static const char unmapped[] = "unmapped", replaced[] = "replaced by another mapping",
		  discarded[] = "discarded by madvise", detached[] = "detached by shmdt";

/* A system call of the program's. */
struct call {
	long number;
	const long *arguments;
	bool affects_pins;
	bool has_unknown_end; /* it is a shmdt(), and we could not find how much it detaches */
	struct list runs;
};

/* Pages that the call will release if it succeeds. */
struct run {
	struct list in_call;
	struct range pages;
	long aside; /* the address to which they have been moved, or -errno */
	const char *release;
};

static struct pool runs = { sizeof(struct run) };

/* Before the call */

/* The pages that a call's two arguments name. There are none if the kernel will refuse them. */
static struct range named_pages(long start, long length)
{
	struct range pages = pages_of(start, length);

	return pages.start == (uintptr_t)start && pages.start < pages.end ? pages
									  : (struct range){ 0 };
}

static void freeze(struct call *call, struct range pages)
{
	if (pages.start >= pages.end || !extents_next(NULL, pages))
		return;
	call->affects_pins = true;
	extents_freeze(pages);
}

/* The first unbroken run of pinned pages among @pages. It is empty if there is none. */
static struct range first_pinned_run(struct range pages)
{
	const struct extent *each = pages.start < pages.end ? extents_next(NULL, pages) : NULL;
	struct range run = { pages.end, pages.end };

	if (each)
		run.start = run.end = MAX(pages.start, page_down(each->now.start));
	for (; each && page_down(each->now.start) <= run.end; each = extents_next(each, pages))
		run.end = MAX(run.end, MIN(pages.end, page_up(each->now.end)));
	return run;
}

static long move_mapping(long from, size_t length, long to)
{
	return kernel(mremap, from, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, to);
}

/* The emptied mapping stays, so that no other thread is given its address before the call. */
static long move_pages_aside(struct range pages)
{
	size_t length = pages.end - pages.start;
	long aside = kernel(mremap, pages.start, length, length, MREMAP_MAYMOVE | REMAP_DONTUNMAP);
	long outside;

	if (is_kernel_error(aside) || !is_doomed(aside, length))
		return aside;
	outside = reserve_outside_doomed(length);
	if (!is_kernel_error(outside))
		outside = move_mapping(aside, length, outside);
	if (is_kernel_error(outside))
		move_mapping(aside, length, (long)pages.start);
	return outside;
}

/*
 * The kernel refuses to discard locked pages, and moving them aside would unlock their mapping. It
 * refuses the hint MADV_COLD for the same pages.
 */
static bool will_be_refused(const struct call *call, struct range pages)
{
	return call->number == SYS_madvise && (int)call->arguments[2] != ADVICE_DONTNEED_LOCKED &&
	       kernel(madvise, pages.start, pages.end - pages.start, ADVICE_COLD) == -EINVAL;
}

static void set_aside(struct call *call, struct range pages, const char *release)
{
	struct run *run = pool_take(&runs);

	extents_freeze(pages);
	if (!run) {
		extents_lose(pages, release);
		return;
	}
	*run = (struct run){ .pages = pages,
			     will_be_refused(call, pages) ? -EINVAL : move_pages_aside(pages),
			     release };
	list_append(&call->runs, &run->in_call);
}

/* mremap() takes one mapping at a time. Discarding leaves the pages of a shared one as they are. */
static void will_release(struct call *call, struct range pages, const char *release)
{
	struct mapping mapping = { 0 };

	if (!doomed.end)
		doomed = pages;
	freeze(call, pages);
	for (struct range run = first_pinned_run(pages); run.start < run.end;
	     run = first_pinned_run((struct range){ run.end, pages.end })) {
		if (run.start >= mapping.end && mapping_find(run.start, &mapping))
			mapping = (struct mapping){ .end = run.end };
		run.end = MIN(run.end, mapping.end);
		if (release != discarded || !mapping.is_shared)
			set_aside(call, run, release);
	}
}

static void prepare_mremap(struct call *call, long start, long length, long new_length, long flags,
			   long new_start)
{
	struct range old = named_pages(start, length), kept = named_pages(start, new_length);

	if (!kept.end)
		return;
	if (flags & MREMAP_FIXED)
		will_release(call, named_pages(new_start, new_length), replaced);
	will_release(call, (struct range){ kept.end, old.end }, unmapped);
	freeze(call, (struct range){ old.start, MIN(old.end, kept.end) });
}

/* mprotect() may have split the attachment of a System V segment into several mappings. */
static void prepare_shmdt(struct call *call, uintptr_t start)
{
	struct range pages = { start, start }, onward = { start, page_down(UINTPTR_MAX) };
	struct mapping first, next;
	int err = extents_next(NULL, onward) ? mapping_find(start, &first) : -EFAULT;

	while (!err && !(err = mapping_find(pages.end, &next)) && next.is_shared &&
	       next.inode == first.inode && next.file_offset == next.start - start)
		pages.end = next.end;
	call->has_unknown_end = err == -EAGAIN;
	if (call->has_unknown_end)
		freeze(call, onward);
	else
		will_release(call, pages, detached);
}

static struct range pages_for_segment(int id, uintptr_t start)
{
	struct shmid_ds segment;

	return shmctl(id, IPC_STAT, &segment) ? (struct range){ 0 }
					      : pages_of(page_down(start), segment.shm_segsz);
}

static void prepare(struct call *call)
{
	const long *argument = call->arguments;
	struct range pages = named_pages(argument[0], argument[1]);

	switch (call->number) {
	case SYS_munmap:
		will_release(call, pages, unmapped);
		break;
	case SYSCALL_MMAP:
		will_release(call, pages, replaced);
		break;
	case SYS_mremap:
		prepare_mremap(call, argument[0], argument[1], argument[2], argument[3],
			       argument[4]);
		break;
	case SYS_brk:
		will_release(call, (struct range){ page_up(argument[0]), page_up(kernel(brk, 0)) },
			     unmapped);
		break;
	case SYS_shmdt:
		prepare_shmdt(call, argument[0]);
		break;
	case SYS_shmat:
		will_release(call, pages_for_segment((int)argument[0], argument[1]), replaced);
		break;
	case SYS_madvise:
		if ((int)argument[2] == MADV_FREE || (int)argument[2] == MADV_REMOVE)
			freeze(call, pages);
		else
			will_release(call, pages, discarded);
		break;
	default:
		freeze(call, pages);
	}
}

/* After the call */

static void settle(struct run *run, bool is_released)
{
	size_t length = run->pages.end - run->pages.start;

	if (is_released && is_kernel_error(run->aside))
		extents_lose(run->pages, run->release);
	else if (is_released)
		extents_move(run->pages, run->aside, EXTENT_SET_ASIDE, run->release);
	else if (!is_kernel_error(run->aside))
		move_mapping(run->aside, length, (long)run->pages.start);
	pool_give_back(&runs, run);
}

/*
 * mprotect() and madvise() give ENOMEM for a hole. The first stops there, and the second does not.
 */
static struct range pages_affected(const struct call *call, long result)
{
	struct range pages = named_pages(call->arguments[0], call->arguments[1]);
	uintptr_t hole;

	if (!result || (result == -ENOMEM && call->number == SYS_madvise))
		return pages;
	hole = result == -ENOMEM ? mapping_first_hole(pages) : pages.end;
	return (struct range){ pages.start, hole < pages.end ? hole : pages.start };
}

static bool is_mapped(uintptr_t page)
{
	return mapping_first_hole(pages_of(page, 1)) != page;
}

/* A shmdt() has succeeded, so any pinned page from @start on that is no longer mapped was its. */
static void lose_detached_pages(uintptr_t start)
{
	struct range onward = { start, page_down(UINTPTR_MAX) }, run;

	for (run = first_pinned_run(onward); run.start < run.end; run = first_pinned_run(onward)) {
		struct range hole = { mapping_first_hole(run) };

		hole.end = hole.start;
		while (hole.end < run.end && !is_mapped(hole.end))
			hole.end += getpagesize();
		if (hole.start < hole.end) {
			extents_freeze(hole);
			extents_lose(hole, detached);
		}
		onward.start = hole.end;
	}
}

static bool has_released(const struct call *call, long result)
{
	if (call->number == SYS_brk)
		return result == call->arguments[0];
	return !is_kernel_error(result) || (result == -ENOMEM && call->number == SYS_madvise);
}

static void finish(struct call *call, long result)
{
	const long *argument = call->arguments;

	for (struct list *node; (node = list_pop(&call->runs));)
		settle(container_of(node, struct run, in_call), has_released(call, result));
	if (call->has_unknown_end && !result)
		lose_detached_pages(argument[0]);
	else if (call->number == SYS_mprotect || call->number == SYS_pkey_mprotect)
		extents_protect(pages_affected(call, result), (int)argument[2]);
	else if (call->number == SYS_madvise && (int)argument[2] == MADV_REMOVE)
		extents_lose(pages_affected(call, result), discarded);
	else if (call->number == SYS_mremap && !is_kernel_error(result) && result != argument[0])
		extents_move(pages_of(argument[0], MIN((size_t)argument[1], (size_t)argument[2])),
			     result, EXTENT_MAPPED, "moved by mremap");
	extents_thaw();
}

/* The call */

static bool can_take_pages(long number, const long *argument)
{
	switch (number) {
	case SYS_munmap:
	case SYS_mremap:
	case SYS_mprotect:
	case SYS_pkey_mprotect:
	case SYS_shmdt:
		return true;
	case SYSCALL_MMAP:
		return argument[3] & MAP_FIXED && !(argument[3] & MAP_FIXED_NOREPLACE);
	case SYS_brk:
		return argument[0];
	case SYS_shmat:
		return argument[2] & SHM_REMAP && argument[1];
	case SYS_madvise:
		return (int)argument[2] == MADV_DONTNEED || (int)argument[2] == MADV_FREE ||
		       (int)argument[2] == MADV_REMOVE ||
		       (int)argument[2] == ADVICE_DONTNEED_LOCKED ||
		       (int)argument[2] == ADVICE_GUARD_INSTALL;
	default:
		return false;
	}
}

static NOINLINE long call_with_pins(long number, const long *arguments)
{
	struct call call = { number, arguments, .runs = LIST_INIT(call.runs) };
	int saved_errno = errno;
	bool needs_lock;
	long result = 0;

	lock_take(&pins_lock);
	prepare(&call);
	needs_lock = call.affects_pins || pins_are_on_demand();
	/* MADV_FREE is a hint, which Linux does not follow for pinned pages either. */
	if (needs_lock &&
	    !(call.affects_pins && number == SYS_madvise && (int)arguments[2] == MADV_FREE))
		result = machine_syscall(number, arguments);
	if (call.affects_pins)
		finish(&call, result);
	doomed = (struct range){ 0 };
	lock_release(&pins_lock);
	errno = saved_errno;
	return needs_lock ? result : machine_syscall(number, arguments);
}

long release_syscall(long number, const long arguments[MACHINE_SYSCALL_ARGUMENTS])
{
	if (can_take_pages(number, arguments) && pins_can_be_frozen())
		return call_with_pins(number, arguments);
	return machine_syscall(number, arguments);
}

void release_freed_block(const void *start, size_t length)
{
	struct range bytes = { (uintptr_t)start, (uintptr_t)start + length };

	if (!pins_can_be_frozen())
		return;
	lock_take(&pins_lock);
	extents_freeze(bytes);
	extents_lose(bytes, "freed");
	extents_thaw();
	lock_release(&pins_lock);
}
