#include "ledger.h"

#include <dirent.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/ends.h"
#include "api/process.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_aligned_alloc(size_t unit, size_t size),
	*__wrap_aligned_alloc(size_t unit, size_t size);
void *__wrap_reallocarray(void *block, size_t count, size_t size);
void __real_free(void *block), __wrap_free(void *block);

void __real__mark_point(const char *file, int line), __wrap__mark_point(const char *file, int line);

static _Thread_local bool is_in_check;
static atomic_long live, countdown;
static atomic_bool has_failed, starves;

/* A fork waits for this, because AddressSanitizer may leave its allocator locked in the child. */
static pthread_mutex_t check_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_check(void)
{
	pthread_mutex_lock(&check_lock);
}

static void unlock_check(void)
{
	pthread_mutex_unlock(&check_lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(lock_check, unlock_check, unlock_check);
}

/* Check is linked in too, and allocates at each assertion. */
__attribute__((used)) void __wrap__mark_point(const char *file, int line)
{
	lock_check();
	is_in_check = true;
	__real__mark_point(file, line);
	is_in_check = false;
	unlock_check();
}

static bool is_refused(void)
{
	if (is_in_check || (!starves && countdown-- != 1))
		return false;
	has_failed = true;
	errno = ENOMEM;
	return true;
}

static void *counted(void *block)
{
	live += block && !is_in_check;
	return block;
}

__attribute__((used)) void *__wrap_malloc(size_t size)
{
	return is_refused() ? NULL : counted(__real_malloc(size));
}

__attribute__((used)) void *__wrap_calloc(size_t count, size_t size)
{
	return is_refused() ? NULL : counted(__real_calloc(count, size));
}

__attribute__((used)) void *__wrap_aligned_alloc(size_t unit, size_t size)
{
	return is_refused() ? NULL : counted(__real_aligned_alloc(unit, size));
}

__attribute__((used)) void *__wrap_reallocarray(void *block, size_t count, size_t size)
{
	if (block)
		ck_abort_msg("the ledger does not follow a block that grows");
	return __wrap_calloc(count, size);
}

__attribute__((used)) void __wrap_free(void *block)
{
	live -= block && !is_in_check;
	__real_free(block);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

void ledger_fail(long nth)
{
	has_failed = false;
	countdown = nth;
}

bool ledger_has_failed(void)
{
	return has_failed;
}

void ledger_starve(bool is_starved)
{
	starves = is_starved;
}

/* A board, and the nameless socket that sends tokens, come with the first need and then stay. */
static bool is_for_waking(DIR *directory, const char *name)
{
	int fd = (int)strtol(name, NULL, 10), type = 0;
	struct sockaddr address;
	socklen_t length = sizeof(address);
	char target[64] = "";

	if (readlinkat(dirfd(directory), name, target, sizeof(target) - 1) < 0)
		return false;
	getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) });
	return strstr(target, "urcm-board") ||
	       (type == SOCK_DGRAM && !getsockname(fd, &address, &length) &&
		length == sizeof(address.sa_family));
}

static long count_held_descriptors(void)
{
	DIR *directory = opendir("/proc/self/fd");
	long count = 0;

	for (const struct dirent *entry; (entry = readdir(directory));)
		count += !is_for_waking(directory, entry->d_name);
	closedir(directory);
	return count;
}

static struct holdings holdings_now(void)
{
	struct holdings held = { live, count_held_descriptors() };
	FILE *maps = fopen("/proc/self/maps", "r");

	for (char line[512]; fgets(line, sizeof(line), maps);)
		held.shared_mappings += strstr(line, "urcm-link") != NULL;
	assert_ok(fclose(maps));
	return held;
}

struct holdings ledger_holdings(void)
{
	struct holdings before, held = holdings_now();

	do {
		before = held;
		usleep(QUIET_MS * 1000);
		held = holdings_now();
	} while (memcmp(&held, &before, sizeof(held)) != 0);
	return held;
}

void ledger_expect(struct holdings expected)
{
	struct holdings held = holdings_now();

	for (int ms = 0; ms < PATIENCE_MS && memcmp(&held, &expected, sizeof(held)) != 0; ms++) {
		usleep(1000);
		held = holdings_now();
	}
	ck_assert_int_eq(held.allocations, expected.allocations);
	ck_assert_int_eq(held.descriptors, expected.descriptors);
	ck_assert_int_eq(held.shared_mappings, expected.shared_mappings);
}
