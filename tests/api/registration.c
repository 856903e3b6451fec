/* Which memory can be registered, on this kernel and on older ones, and the newer ways to do it. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "compat/newer_verbs.h"
#include "pair.h"
#include "process.h"
#include "sandbox.h"

#define PAGE ((size_t)getpagesize())

enum kernel { THIS_KERNEL, WITHOUT_PROCMAP_QUERY, WITHOUT_POPULATE_EITHER, KERNEL_COUNT };

static void open_on(enum kernel kernel)
{
	open_node(&far);
	if (kernel >= WITHOUT_PROCMAP_QUERY)
		deny(SYS_ioctl, ENOTTY);
	if (kernel >= WITHOUT_POPULATE_EITHER)
		deny(SYS_madvise, EINVAL);
}

static uint8_t *map_pages(size_t count, int fd)
{
	void *pages = mmap(NULL, count * PAGE, PROT_READ | PROT_WRITE,
			   fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);

	ck_assert_ptr_ne(pages, MAP_FAILED);
	return pages;
}

/* Returns 0 or errno. */
static int try_to_register(void *address, size_t length, int access)
{
	struct ibv_mr *mr = ibv_reg_mr(far.pd, address, length, access);

	return mr ? ibv_dereg_mr(mr) : errno;
}

/* Each is checked in its own way: page by page, by a part of the list, and by all of the list. */
static const size_t page_counts[] = { 3, 12, 4000 };

LOOP_TEST(every_page_must_be_mapped_with_the_rights_asked_for, KERNEL_COUNT * 3)
{
	size_t count = page_counts[_i % 3], size = count * PAGE;
	uint8_t *pages, *middle;

	open_on(_i / 3);
	pages = map_pages(count, -1);
	middle = pages + count / 2 * PAGE;
	*middle = 7;
	ck_assert_int_eq(try_to_register(pages + 1, size - 1, IBV_ACCESS_LOCAL_WRITE), 0);
	ck_assert_uint_eq(*middle, 7);
	assert_ok(mprotect(middle, PAGE, PROT_READ));
	ck_assert_int_eq(try_to_register(pages, size, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	ck_assert_int_eq(try_to_register(pages, size, IBV_ACCESS_REMOTE_READ), 0);
	assert_ok(mprotect(middle, PAGE, PROT_NONE));
	ck_assert_int_eq(try_to_register(pages, size, 0), EFAULT);
	assert_ok(munmap(middle, PAGE));
	ck_assert_int_eq(try_to_register(pages, size, 0), EFAULT);
	ck_assert_int_eq(try_to_register(pages, middle - pages + 1, 0), EFAULT);
	ck_assert_int_eq(try_to_register(pages, middle - pages, 0), 0);
}
END_TEST

LOOP_TEST(a_file_mapping_cannot_be_registered_past_the_end_of_the_file, KERNEL_COUNT * 3)
{
	size_t count = page_counts[_i % 3], file_pages_size = (count - 1) * PAGE;
	int fd = memfd_create("file", 0);
	uint8_t *pages = map_pages(count, fd);

	open_on(_i / 3);
	assert_ok(ftruncate(fd, (off_t)file_pages_size - 100));
	ck_assert_int_eq(try_to_register(pages, file_pages_size, IBV_ACCESS_LOCAL_WRITE), 0);
	ck_assert_int_eq(try_to_register(pages, file_pages_size + 1, 0), EFAULT);
}
END_TEST

LOOP_TEST(a_large_range_is_not_made_resident, KERNEL_COUNT)
{
	enum { PAGES = 1 << 14 };
	uint8_t *pages = map_pages(PAGES, -1);
	unsigned char is_resident;

	open_on(_i);
	ck_assert_int_eq(try_to_register(pages, PAGES * PAGE, IBV_ACCESS_LOCAL_WRITE), 0);
	assert_ok(mincore(pages + PAGES / 2 * PAGE, 1, &is_resident));
	ck_assert_int_eq(is_resident & 1, 0);
}
END_TEST

static long bytes_read_so_far(void)
{
	int fd = open("/proc/thread-self/io", O_RDONLY);
	char text[64] = "";

	ck_assert_msg(read(fd, text, sizeof(text) - 1) > 0, "the kernel has no I/O accounting");
	close(fd);
	return strtol(text + strlen("rchar:"), NULL, 10);
}

LOOP_TEST(registering_does_not_read_through_unrelated_mappings, KERNEL_COUNT)
{
	enum { OTHERS = 10000, BYTES_PER_MAPPING = 40 };
	uint8_t *others = map_pages(OTHERS + 32, -1), *pages = others + OTHERS * PAGE;
	long before;

	for (size_t i = 0; i < OTHERS; i += 2)
		assert_ok(mprotect(others + i * PAGE, PAGE, PROT_READ));
	open_on(_i);
	before = bytes_read_so_far();
	ck_assert_int_eq(try_to_register(pages, PAGE, IBV_ACCESS_LOCAL_WRITE), 0);
	ck_assert_int_eq(try_to_register(pages, 32 * PAGE, IBV_ACCESS_LOCAL_WRITE), 0);
	ck_assert_int_lt(bytes_read_so_far() - before, OTHERS * BYTES_PER_MAPPING / 20);
}
END_TEST

TEST(paging_on_demand_works_under_a_filter_that_kills_for_process_vm_calls)
{
	struct ibv_device_attr_ex attr;

	kill_for(SYS_process_vm_readv);
	kill_for(SYS_process_vm_writev);
	make_pair(IBV_QPT_RC);
	assert_ok(ibv_query_device_ex(far.context, NULL, &attr));
	ck_assert(attr.odp_caps.general_caps & IBV_ODP_SUPPORT);
	far.mr = ibv_reg_mr(far.pd, far.memory, PAGE, ALL_ACCESS | IBV_ACCESS_ON_DEMAND);
	perform(&near, request(IBV_WR_RDMA_WRITE, 100), IBV_WC_SUCCESS);
	ck_assert_mem_eq(far.memory, near.memory, 100);
	perform(&near, request(IBV_WR_RDMA_READ, 100), IBV_WC_SUCCESS);
}
END_TEST

TEST(a_buffer_from_the_device_can_be_registered_within_its_bounds_and_its_pd)
{
	struct ibv_buf *buf;

	make_pair(IBV_QPT_RC);
	assert_null(verbs_alloc_buf(far.pd, 0, &buf), EINVAL);
	far.memory = verbs_alloc_buf(far.pd, 100, &buf);
	ck_assert(far.memory && (uintptr_t)far.memory % PAGE == 0);
	assert_null(verbs_reg_buf_mr(far.pd, buf, far.memory + 1, 100, 0), EINVAL);
	assert_null(verbs_reg_buf_mr(far.pd, buf, far.memory - 1, 1, 0), EINVAL);
	assert_null(verbs_reg_buf_mr(near.pd, buf, far.memory, 100, 0), EINVAL);
	assert_fails(verbs_export_buf_dmabuf_fd(buf), ENODATA);
	far.mr = verbs_reg_buf_mr(far.pd, buf, far.memory, 100, ALL_ACCESS);
	perform(&near, request(IBV_WR_RDMA_WRITE, 100), IBV_WC_SUCCESS);
	ck_assert_mem_eq(far.memory, near.memory, 100);
	assert_ok(ibv_dereg_mr(far.mr));
	verbs_free_buf(buf);
	ck_assert_int_eq(try_to_register(far.memory, 1, 0), EFAULT);
}
END_TEST

TEST(extended_registration_takes_an_address_and_an_iova_but_no_dma_buf)
{
	struct mr_init_attr attr = { .length = 8, .access = ALL_ACCESS, .iova = 1 << 20 };
	struct ibv_send_wr *wr;

	make_pair(IBV_QPT_RC);
	attr.addr = far.memory;
	assert_null(verbs_reg_mr_ex(far.pd, &attr), EINVAL);
	attr.comp_mask = REG_MR_MASK_ADDR | REG_MR_MASK_FD;
	assert_null(verbs_reg_mr_ex(far.pd, &attr), EINVAL);
	attr.comp_mask = REG_MR_MASK_FD;
	assert_null(verbs_reg_mr_ex(far.pd, &attr), EOPNOTSUPP);
	attr.comp_mask = REG_MR_MASK_ADDR | REG_MR_MASK_IOVA;
	far.mr = verbs_reg_mr_ex(far.pd, &attr);
	wr = request(IBV_WR_RDMA_WRITE, 8);
	wr->wr.rdma.remote_addr = attr.iova;
	perform(&near, wr, IBV_WC_SUCCESS);
	ck_assert_mem_eq(far.memory, near.memory, 8);
}
END_TEST
