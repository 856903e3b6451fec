#include "strict/pins.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/sys.h"
#include "strict/report.h"

enum { WRITES_REMEMBERED = 4096 };

struct strict_pin {
	struct pin pin;
	size_t locked_bytes;
	pid_t process;
	struct backtrace registered;
};

/* What counts against RLIMIT_MEMLOCK. Guarded by strict_lock. */
static struct {
	pid_t process; /* a forked child starts from nothing */
	uint64_t bytes;
} locked;

/* The device's latest writes. Guarded by pins_lock. */
static struct {
	uint64_t count;
	struct range ranges[WRITES_REMEMBERED];
} writes;

/* Using memory */

static bool admits(const struct pin *pin, uint32_t key, struct range bytes, unsigned access)
{
	bool is_write = access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
				  IBV_ACCESS_REMOTE_ATOMIC);
	const char *damage =
		strict_has(STRICT_STALE_MEMORY) ? pin_find_damage(pin, bytes, is_write) : NULL;
	struct backtrace here;

	if (!damage)
		return true;
	lock_take(&strict_lock);
	backtrace_take(&here);
	strict_report(STRICT_STALE_MEMORY,
		      WITNESSES({ "registered at",
				  &container_of(pin, struct strict_pin, pin)->registered },
				{ "noticed during", &here }),
		      "%s to %s %zu bytes at %p with key %#x, but that memory was %s while it was "
		      "registered",
		      access & ACCESS_REMOTE ? "a peer wants" : "a work request is",
		      is_write ? "write" : "read", (size_t)(bytes.end - bytes.start),
		      (void *)bytes.start, key, damage);
	lock_release(&strict_lock);
	return because(false, "the memory of key %#x was %s", key, damage);
}

static void remember_write(struct range bytes)
{
	writes.ranges[writes.count++ % WRITES_REMEMBERED] = bytes;
}

uint64_t strict_write_count(void)
{
	uint64_t count;

	lock_take(&pins_lock);
	count = writes.count;
	lock_release(&pins_lock);
	return count;
}

static bool overlaps(const struct span *span, struct range bytes)
{
	for (const struct piece *piece = span->pieces; piece < span->pieces + span->count; piece++)
		if (piece->start < bytes.end && bytes.start < piece->start + piece->length)
			return true;
	return false;
}

bool strict_has_written(const struct span *span, uint64_t since)
{
	bool has_written;

	lock_take(&pins_lock);
	has_written = writes.count - since > WRITES_REMEMBERED;
	for (; !has_written && since < writes.count; since++)
		has_written = overlaps(span, writes.ranges[since % WRITES_REMEMBERED]);
	lock_release(&pins_lock);
	return has_written;
}

/* Registering memory */

/* CAP_IPC_LOCK does not count within a user namespace, so ask the kernel by trying. */
static bool may_exceed(size_t limit)
{
	size_t size = limit + getpagesize();
	void *range =
		mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	bool may;

	if (range == MAP_FAILED)
		return false;
	may = !sys(mlock2, range, size, MLOCK_ONFAULT);
	munmap(range, size);
	return may;
}

/* As on Linux, whole pages count, and a page that is in two regions counts twice. */
static int check_memlock(uint64_t bytes)
{
	struct rlimit limit;

	if (!strict_has(STRICT_MEMLOCK) || getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    locked.bytes + bytes <= limit.rlim_cur || may_exceed(limit.rlim_cur))
		return 0;
	if (!limit.rlim_cur)
		return refuse(EPERM, "RLIMIT_MEMLOCK (ulimit -l) is 0");
	return refuse(ENOMEM,
		      "pinning %ju bytes on top of %ju would exceed RLIMIT_MEMLOCK (ulimit -l), "
		      "which is %ju bytes",
		      (uintmax_t)bytes, (uintmax_t)locked.bytes, (uintmax_t)limit.rlim_cur);
}

static int count_as_locked(const struct strict_pin *pin)
{
	int err;

	lock_take(&strict_lock);
	if (locked.process != pin->process)
		locked.bytes = 0;
	locked.process = pin->process;
	err = check_memlock(pin->locked_bytes);
	if (!err)
		locked.bytes += pin->locked_bytes;
	lock_release(&strict_lock);
	return err;
}

int strict_create_pin(const struct pin *model, struct range pages, struct pin **pin)
{
	static const struct pin_checks checks = { admits, remember_write };
	struct strict_pin *ours = malloc(sizeof(*ours));
	int err;

	if (!ours)
		return -ENOMEM;
	*ours = (struct strict_pin){ *model, pages.end - pages.start, getpid() };
	ours->pin.checks = &checks;
	backtrace_take(&ours->registered);
	err = count_as_locked(ours);
	if (err)
		free(ours);
	else
		*pin = &ours->pin;
	return err;
}

void strict_free_pin(struct pin *pin)
{
	struct strict_pin *ours = container_of(pin, struct strict_pin, pin);

	lock_take(&strict_lock);
	if (ours->process == locked.process)
		locked.bytes -= ours->locked_bytes;
	lock_release(&strict_lock);
	free(ours);
}
