/* Memory that the program unmaps, moves or protects while it is registered. It is far's. */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pair.h"
#include "process.h"
#include "sandbox.h"

#define PAGE ((size_t)getpagesize())
#define SIZE (4 * PAGE)

enum { READ_WRITE = PROT_READ | PROT_WRITE, OLD = 0x11, NEW = 0x22, LATE = 0x33 };

static uint8_t *map_at(void *address, size_t size, int flags, int fd)
{
	void *pages = mmap(address, size, READ_WRITE, flags | (address ? MAP_FIXED : 0), fd, 0);

	ck_assert_ptr_ne(pages, MAP_FAILED);
	return pages;
}

static uint8_t *map_private(void *address, size_t size)
{
	return map_at(address, size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

static bool is_all(const uint8_t *bytes, size_t size, uint8_t value)
{
	return bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0;
}

static bool is_mapped(void *page)
{
	return mincore(page, 1, &(unsigned char){ 0 }) == 0;
}

static void register_far(uint8_t *bytes, size_t size)
{
	if (!far.qp)
		make_pair(IBV_QPT_RC);
	far.memory = memset(bytes, OLD, size);
	far.mr = ibv_reg_mr(far.pd, bytes, size, ALL_ACCESS | IBV_ACCESS_MW_BIND);
	ck_assert_ptr_nonnull(far.mr);
}

static void write_late(uint32_t length)
{
	memset(near.memory, LATE, length);
	perform(&near, request(IBV_WR_RDMA_WRITE, length), IBV_WC_SUCCESS);
}

static void expect_to_read(uint32_t length, uint8_t value)
{
	memset(near.memory, ~value, length);
	perform(&near, request(IBV_WR_RDMA_READ, length), IBV_WC_SUCCESS);
	ck_assert(is_all(near.memory, length, value));
}

/* Linux can move private pages aside since 5.7, and shared ones since 5.13. */
static bool can_keep_pages(void)
{
	enum { DONTUNMAP = 4 };
	uint8_t *page = map_at(NULL, PAGE, MAP_SHARED | MAP_ANONYMOUS, -1);

	return syscall(SYS_mremap, page, PAGE, PAGE, MREMAP_MAYMOVE | DONTUNMAP, NULL) != -1;
}

TEST(a_region_whose_rights_change_still_does_not_reach_new_pages)
{
	register_far(map_private(NULL, SIZE), SIZE);
	memset(map_private(far.memory, SIZE), NEW, SIZE);
	assert_ok(ibv_rereg_mr(far.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_ACCESS));
	write_late(SIZE);
	ck_assert(is_all(far.memory, SIZE, NEW));
}

/* Each way registers SIZE bytes, releases them, and leaves new pages at their address. */

static void by_munmap(void)
{
	register_far(map_private(NULL, SIZE), SIZE);
	assert_ok(munmap(far.memory, SIZE));
	ck_assert(!is_mapped(far.memory));
	map_private(far.memory, SIZE);
}

static void by_syscall(void)
{
	register_far(map_private(NULL, SIZE), SIZE);
	assert_ok(syscall(SYS_munmap, far.memory, SIZE));
	map_private(far.memory, SIZE);
}

static void by_mapping_over_it(void)
{
	register_far(map_private(NULL, SIZE), SIZE);
	map_private(far.memory, SIZE);
}

/* The kernel would sooner give urcm one of the holes than any other address. */
static void by_mapping_over_it_and_holes(void)
{
	enum { AROUND = 32 << 20 };
	uint8_t *start = map_private(NULL, 2 * AROUND);
	int err;

	register_far(start + AROUND, SIZE);
	for (uint8_t *filler; (filler = map_private(NULL, SIZE)) > start;)
		ck_assert_ptr_nonnull(filler);
	/* An assertion allocates, and a sanitizer's allocator might take a hole. */
	err = munmap(start, AROUND) || munmap(far.memory + SIZE, AROUND - SIZE);
	map_private(start, 2 * AROUND);
	assert_ok(err);
}

static void by_unmapping_each_page(void)
{
	register_far(map_private(NULL, SIZE), SIZE);
	for (size_t i = 0; i < SIZE; i += PAGE)
		assert_ok(munmap(far.memory + (i + PAGE) % SIZE, PAGE));
	map_private(far.memory, SIZE);
}

static void by_unmapping_several_mappings(void)
{
	register_far(map_private(NULL, SIZE), SIZE);
	assert_ok(madvise(far.memory + PAGE, PAGE, MADV_DONTDUMP));
	map_private(far.memory, SIZE);
}

static void by_moving_it(void)
{
	register_far(map_private(NULL, SIZE), SIZE);
	ck_assert_ptr_ne(mremap(far.memory, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED,
				map_private(NULL, SIZE)),
			 MAP_FAILED);
	map_private(far.memory, SIZE);
}

static void by_moving_another_onto_it(void)
{
	register_far(map_private(NULL, SIZE), SIZE);
	ck_assert_ptr_eq(mremap(map_private(NULL, SIZE), SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED,
				far.memory),
			 far.memory);
}

static void by_shrinking_its_mapping(void)
{
	uint8_t *start = map_private(NULL, PAGE + SIZE);

	register_far(start + PAGE, SIZE);
	ck_assert_ptr_eq(mremap(start, PAGE + SIZE, PAGE, 0), start);
	map_private(far.memory, SIZE);
}

static void by_madvise(void)
{
	register_far(map_private(NULL, SIZE), SIZE);
	assert_ok(madvise(far.memory, SIZE, MADV_DONTNEED));
	ck_assert(is_all(far.memory, SIZE, 0));
}

static uint8_t *attach_new_segment(void *address)
{
	int id = shmget(IPC_PRIVATE, SIZE, 0600);
	void *segment = shmat(id, address, address ? SHM_REMAP : 0);

	assert_ok(shmctl(id, IPC_RMID, NULL));
	ck_assert_ptr_ne(segment, (void *)-1);
	return segment;
}

static void by_shmdt(void)
{
	register_far(attach_new_segment(NULL), SIZE);
	assert_ok(madvise(far.memory + PAGE, PAGE, MADV_DONTDUMP));
	assert_ok(shmdt(far.memory));
	ck_assert(!is_mapped(far.memory + SIZE - PAGE));
	map_private(far.memory, SIZE);
}

static void by_shmat(void)
{
	register_far(map_private(NULL, SIZE), SIZE);
	attach_new_segment(far.memory);
}

static void by_sbrk(void)
{
	uint8_t *start;

	make_pair(IBV_QPT_RC);
	/* This leaves malloc() room, so that it does not move the break meanwhile. */
	mallopt(M_TRIM_THRESHOLD, 1 << 30);
	free(memset(malloc(100 << 10), 0, 1));
	start = sbrk((intptr_t)(PAGE + SIZE));
	register_far(start + -(uintptr_t)start % PAGE, SIZE);
	ck_assert_ptr_eq(sbrk(-(intptr_t)(PAGE + SIZE)), start + PAGE + SIZE);
	ck_assert_ptr_eq(sbrk((intptr_t)(PAGE + SIZE)), start);
}

static void (*const ways[])(void) = {
	by_munmap,
	by_syscall,
	by_mapping_over_it,
	by_mapping_over_it_and_holes,
	by_unmapping_each_page,
	by_unmapping_several_mappings,
	by_moving_it,
	by_moving_another_onto_it,
	by_shrinking_its_mapping,
	by_madvise,
	by_shmdt,
	by_shmat,
	by_sbrk,
};

LOOP_TEST(a_region_keeps_its_pages_and_leaves_the_new_ones_alone, COUNT(ways))
{
	bool keeps_pages = can_keep_pages();

	capture_stderr();
	ways[_i]();
	memset(far.memory, NEW, SIZE);
	if (keeps_pages)
		expect_to_read(SIZE, OLD);
	write_late(SIZE);
	receive_at(&far, PAGE - 8, 16);
	perform(&near, request(IBV_WR_SEND, 16), IBV_WC_SUCCESS);
	completion(far.cq, IBV_WC_SUCCESS);
	if (keeps_pages) {
		expect_to_read(SIZE, LATE);
		perform(&near, request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8), IBV_WC_SUCCESS);
		ck_assert(is_all(near.memory, 8, LATE));
	}
	ck_assert(is_all(far.memory, SIZE, NEW));
	assert_ok(ibv_dereg_mr(far.mr));
	ck_assert(is_all(far.memory, SIZE, NEW));
}
END_TEST

LOOP_TEST(where_the_kernel_cannot_keep_the_pages_a_write_succeeds_and_a_read_fails, 2)
{
	capture_stderr();
	deny(SYS_mremap, EINVAL);
	by_munmap();
	memset(far.memory, NEW, SIZE);
	write_late(SIZE);
	perform(&near, request(_i ? IBV_WR_RDMA_READ : IBV_WR_ATOMIC_FETCH_AND_ADD, 8),
		IBV_WC_REM_ACCESS_ERR);
	ck_assert(is_all(far.memory, SIZE, NEW) && is_all(near.memory, SIZE, LATE));
}
END_TEST

TEST(a_segment_that_is_detached_without_a_free_descriptor_is_not_written)
{
	capture_stderr();
	register_far(attach_new_segment(NULL), SIZE);
	write_late(8);
	deny(SYS_openat, EMFILE);
	assert_ok(shmdt(far.memory));
	/* urcm would notice MAP_FIXED. */
	ck_assert_ptr_eq(mmap(far.memory, SIZE, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
			 far.memory);
	memset(far.memory, NEW, SIZE);
	write_late(SIZE);
	ck_assert(is_all(far.memory, SIZE, NEW));
}

/* A sanitizer's mlock() does nothing. */
TEST(locked_pages_cannot_be_discarded)
{
	register_far(map_private(NULL, SIZE), SIZE);
	assert_ok(syscall(SYS_mlock, far.memory, SIZE));
	assert_fails(madvise(far.memory, SIZE, MADV_DONTNEED), EINVAL);
	ck_assert(is_all(far.memory, SIZE, OLD));
	write_late(SIZE);
	ck_assert(is_all(far.memory, SIZE, LATE));
}

TEST(only_the_first_use_of_released_memory_gets_a_warning)
{
	int log = capture_stderr();

	by_munmap();
	ck_assert(!is_readable(log, 0));
	write_late(8);
	expect_log(log, "still in use", "unmapped");
	write_late(8);
	ck_assert(!is_readable(log, 0));
}
END_TEST

TEST(the_part_of_a_region_that_is_still_mapped_gets_its_data)
{
	capture_stderr();
	register_far(map_private(NULL, SIZE) + 100, SIZE - 200);
	memset(map_private(far.memory - 100 + PAGE, PAGE), NEW, PAGE);
	write_late(SIZE - 200);
	ck_assert(is_all(far.memory, PAGE - 100, LATE));
	ck_assert(is_all(far.memory - 100 + PAGE, PAGE, NEW));
	ck_assert(is_all(far.memory - 100 + 2 * PAGE, 2 * PAGE - 100, LATE));
}
END_TEST

TEST(data_follows_pages_that_mremap_has_moved)
{
	uint8_t *moved = map_private(NULL, 2 * SIZE);

	capture_stderr();
	register_far(map_private(NULL, SIZE), SIZE);
	ck_assert_ptr_eq(mremap(far.memory, SIZE, 2 * SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, moved),
			 moved);
	write_late(SIZE);
	ck_assert(is_all(moved, SIZE, LATE));
	memset(map_private(moved, SIZE), NEW, SIZE);
	write_late(SIZE);
	ck_assert(is_all(moved, SIZE, NEW));
}
END_TEST

static int open_file(void)
{
	int fd = memfd_create("file", 0);

	assert_ok(ftruncate(fd, (off_t)SIZE));
	return fd;
}

TEST(data_reaches_a_shared_file_that_has_been_unmapped)
{
	int fd = open_file();

	capture_stderr();
	register_far(map_at(NULL, SIZE, MAP_SHARED, fd), SIZE);
	assert_ok(munmap(far.memory, SIZE));
	write_late(SIZE);
	ck_assert(is_all(map_at(NULL, SIZE, MAP_SHARED, fd), SIZE, can_keep_pages() ? LATE : OLD));
}
END_TEST

/* The sum of all mappings' sizes. */
static long mapped_pages(void)
{
	int fd = open("/proc/self/statm", O_RDONLY);
	char text[64] = "";

	ck_assert_int_gt(read(fd, text, sizeof(text) - 1), 0);
	close(fd);
	return strtol(text, NULL, 10);
}

TEST(released_pages_stay_until_the_last_of_their_regions_is_deregistered)
{
	enum { LARGE = 256 << 20 };
	uint8_t *pages = map_private(NULL, LARGE);
	struct ibv_mr *whole;
	long before;

	capture_stderr();
	register_far(pages + PAGE, SIZE);
	whole = ibv_reg_mr(far.pd, pages, LARGE, 0);
	before = mapped_pages();
	assert_ok(munmap(pages, LARGE));
	assert_ok(ibv_dereg_mr(whole));
	ck_assert_int_lt(mapped_pages(), before - LARGE / 2 / PAGE);
	write_late(SIZE);
	if (can_keep_pages())
		expect_to_read(SIZE, LATE);
}
END_TEST

LOOP_TEST(calls_that_fail_or_take_no_pages_change_nothing, 2)
{
	int log = capture_stderr();

	register_far(_i ? map_at(NULL, SIZE, MAP_SHARED, open_file()) : map_private(NULL, SIZE),
		     SIZE);
	assert_fails(munmap(far.memory + 1, PAGE), EINVAL);
	assert_fails((long)mmap(far.memory, SIZE, READ_WRITE, MAP_PRIVATE | MAP_FIXED, -1, 0),
		     EBADF);
	assert_fails((long)mremap(far.memory, SIZE, PAGE, MREMAP_FIXED, NULL), EINVAL);
	assert_fails(shmdt(far.memory), EINVAL);
	if (_i)
		assert_ok(madvise(far.memory, SIZE, MADV_DONTNEED));
	else
		assert_ok(madvise(far.memory, SIZE, MADV_FREE));
	assert_ok(mlock(far.memory, PAGE) || munlock(far.memory, PAGE));
	ck_assert(is_all(far.memory, SIZE, OLD));
	write_late(SIZE);
	ck_assert(is_all(far.memory, SIZE, LATE));
	ck_assert(!is_readable(log, 0));
}
END_TEST

TEST(an_on_demand_region_uses_the_new_pages)
{
	make_pair(IBV_QPT_RC);
	far.mr = ibv_reg_mr(far.pd, far.memory, SIZE, ALL_ACCESS | IBV_ACCESS_ON_DEMAND);
	assert_ok(ibv_dereg_mr(near.mr));
	near.mr = ibv_reg_mr(near.pd, near.memory, SIZE, ALL_ACCESS);
	map_private(far.memory, SIZE);
	write_late(SIZE);
	ck_assert(is_all(far.memory, SIZE, LATE));
}
END_TEST

static bool program_can_write(uint8_t *byte)
{
	int fd = open("/dev/zero", O_RDONLY);
	bool can = syscall(SYS_read, fd, byte, 1L) == 1;

	close(fd);
	return can;
}

LOOP_TEST(data_lands_in_protected_pages, 8)
{
	bool is_shared = _i & 1, has_no_proc = _i & 2;
	int log = capture_stderr(), rights = _i & 4 ? PROT_NONE : PROT_READ;

	register_far(is_shared ? map_at(NULL, SIZE, MAP_SHARED, open_file())
			       : map_private(NULL, SIZE),
		     SIZE);
	assert_ok(mprotect(far.memory, 2 * PAGE, rights));
	ck_assert(!program_can_write(far.memory));
	if (has_no_proc)
		deny(SYS_pwritev, EACCES);
	expect_to_read(SIZE, OLD);
	write_late(SIZE);
	perform(&near, request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8), IBV_WC_SUCCESS);
	ck_assert(!program_can_write(far.memory));
	assert_ok(mprotect(far.memory, SIZE, READ_WRITE));
	ck_assert_uint_eq(*(uint64_t *)far.memory, UINT64_C(0x0101010101010101) * LATE + 1);
	ck_assert(is_all(far.memory + 8, SIZE - 8, LATE));
	ck_assert(!is_readable(log, 0));
}
END_TEST

LOOP_TEST(data_lands_in_pages_that_a_failed_mprotect_has_protected, 2)
{
	register_far(map_private(NULL, SIZE + PAGE), SIZE);
	if (_i)
		deny(SYS_openat, EMFILE);
	assert_ok(munmap(far.memory + SIZE, PAGE));
	assert_fails(mprotect(far.memory, SIZE + PAGE, PROT_READ), ENOMEM);
	write_late(SIZE);
	ck_assert(is_all(far.memory, SIZE, LATE));
}
END_TEST

TEST(a_window_follows_the_pages_of_its_region)
{
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED };
	struct ibv_mw *window;

	capture_stderr();
	register_far(map_private(NULL, SIZE), SIZE);
	window = ibv_alloc_mw(far.pd, IBV_MW_TYPE_1);
	bind.bind_info = (struct ibv_mw_bind_info){ far.mr, (uintptr_t)far.memory, SIZE,
						    IBV_ACCESS_REMOTE_WRITE };
	assert_ok(ibv_bind_mw(far.qp, window, &bind));
	completion(far.cq, IBV_WC_SUCCESS);
	far.mr->rkey = window->rkey;
	memset(map_private(far.memory, SIZE), NEW, SIZE);
	write_late(SIZE);
	ck_assert(is_all(far.memory, SIZE, NEW));
}
END_TEST

/* Races */

static struct ibv_mr *_Atomic racing_region;
static atomic_uint writes_done;

static void *write_to_each_region(void *unused)
{
	for (struct ibv_mr *mr; (mr = racing_region); writes_done++) {
		struct ibv_send_wr *wr = request(IBV_WR_RDMA_WRITE, MEMORY_SIZE);

		wr->wr.rdma.remote_addr = (uintptr_t)mr->addr;
		wr->wr.rdma.rkey = mr->rkey;
		perform(&near, wr, IBV_WC_SUCCESS);
	}
	return NULL;
}

static void await_two_writes(void)
{
	for (unsigned start = writes_done; writes_done - start < 2;)
		sched_yield();
}

/* The writer spends nearly all of its time copying, so most releases meet a copy. */
LOOP_TEST(a_release_waits_for_a_copy_that_is_under_way, 2)
{
	pthread_t writer;

	capture_stderr();
	make_pair(IBV_QPT_RC);
	if (_i)
		deny(SYS_membarrier, EPERM);
	racing_region = far.mr;
	assert_ok(pthread_create(&writer, NULL, write_to_each_region, NULL));
	for (int i = 0; i < 100; i++) {
		uint8_t *pages = map_private(NULL, MEMORY_SIZE);

		racing_region = ibv_reg_mr(far.pd, pages, MEMORY_SIZE, ALL_ACCESS);
		await_two_writes();
		map_private(pages, MEMORY_SIZE);
		await_two_writes();
		ck_assert(is_all(pages, MEMORY_SIZE, 0));
		assert_ok(munmap(pages, MEMORY_SIZE));
	}
	racing_region = NULL;
	assert_ok(pthread_join(writer, NULL));
}
END_TEST

/* Regions overlap at random, and a model says which generation of each page each of them has. */
TEST(overlapping_regions_each_keep_the_pages_that_they_were_registered_with)
{
	enum { PAGES = 32, REGIONS = 16, STEPS = 3000 };
	struct {
		struct ibv_mr *mr;
		uint8_t pages[PAGES];
	} regions[REGIONS] = { 0 };
	uint8_t *memory = map_private(NULL, PAGES * PAGE);
	bool keeps_pages = can_keep_pages();
	unsigned seed = 1;

	capture_stderr();
	make_pair(IBV_QPT_RC);
	for (int step = 0; step < STEPS; step++) {
		size_t first = rand_r(&seed) % PAGES, count = 1 + rand_r(&seed) % (PAGES - first);
		__typeof__(*regions) *region = &regions[rand_r(&seed) % REGIONS];

		if (step % 2) {
			memset(map_private(memory + first * PAGE, count * PAGE), step,
			       count * PAGE);
			continue;
		}
		if (region->mr && keeps_pages) {
			far.mr = region->mr;
			far.memory = far.mr->addr;
			perform(&near, request(IBV_WR_RDMA_READ, far.mr->length), IBV_WC_SUCCESS);
			for (size_t i = 0; i < far.mr->length / PAGE; i++)
				ck_assert_uint_eq(near.memory[i * PAGE], region->pages[i]);
		}
		ck_assert(!region->mr || !ibv_dereg_mr(region->mr));
		region->mr = ibv_reg_mr(far.pd, memory + first * PAGE, count * PAGE, ALL_ACCESS);
		for (size_t i = 0; i < count; i++)
			region->pages[i] = memory[(first + i) * PAGE];
	}
}
END_TEST
