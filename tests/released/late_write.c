/*
 * usage: late_write free|realloc|trim|thread|munmap
 * Releases a registered buffer in that way, allocates again, and then WRITEs to the old region. It
 * fails if the WRITE fails or changes new memory. With UCX's libucm loaded, it also fails unless
 * UCX's own hooks report the release. With libfabric, it opens a domain with a registration cache.
 */
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>

#include "../strict/rig.h"

enum { BLOCK = 16 << 20, OFFSET = BLOCK / 2, BLOCKS_AFTER = 4 };

static int unmappings_seen_by_ucx;

static void count_unmapping(int type, void *event, void *argument)
{
	unmappings_seen_by_ucx++;
}

/* Returns false if libucm is not loaded. */
static bool watch_with_ucx(void)
{
	enum { UCM_EVENT_VM_UNMAPPED = 1 << 17 };
	int (*set_handler)(int events, int priority, __typeof__(count_unmapping) *, void *) =
		dlsym(RTLD_DEFAULT, "ucm_set_event_handler");

	must(!set_handler || !set_handler(UCM_EVENT_VM_UNMAPPED, 0, count_unmapping, NULL));
	return set_handler;
}

#ifdef WITH_LIBFABRIC
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

static void open_libfabric(void)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;

	hints->fabric_attr->prov_name = strdup("verbs");
	hints->ep_attr->type = FI_EP_MSG;
	hints->mode = ~UINT64_C(0);
	hints->domain_attr->mr_mode =
		FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	must(!fi_getinfo(FI_VERSION(1, 9), NULL, NULL, 0, hints, &info));
	must(!fi_fabric(info->fabric_attr, &fabric, NULL) &&
	     !fi_domain(fabric, info, &domain, NULL));
}
#else
static void open_libfabric(void)
{
}
#endif

static char *allocate(const char *way)
{
	return strcmp(way, "munmap") == 0 ? map_pages(NULL, BLOCK / PAGE) : calloc(1, BLOCK);
}

static void release(const char *way, char *block)
{
	if (strcmp(way, "munmap") == 0)
		must(!munmap(block, BLOCK));
	else
		free(strcmp(way, "realloc") == 0 ? realloc(block, (size_t)4 * BLOCK) : block);
}

static void *write_late(void *argument)
{
	const char *way = argument;
	bool has_ucx = watch_with_ucx();
	char *room = malloc(100 << 10), *block = allocate(way), *later[BLOCKS_AFTER];
	struct ibv_mr *region;
	struct ibv_sge target;

	/* Small allocations now fit below the block, which stays at the top of its heap. */
	free(room);
	must(region = ibv_reg_mr(pd, block + OFFSET, sizeof(memory), RIGHTS));
	target = piece(region, block + OFFSET, sizeof(memory));
	unmappings_seen_by_ucx = 0;
	release(way, block);
	must(!has_ucx || unmappings_seen_by_ucx);
	memset(memory, 'l', sizeof(memory));
	must(post_write(piece(mr, memory, sizeof(memory)), target, IBV_SEND_SIGNALED));
	must(succeeds(send_cq));
	for (int i = 0; i < BLOCKS_AFTER; i++)
		later[i] = allocate(way);
	must(post_write(piece(mr, memory, sizeof(memory)), target, IBV_SEND_SIGNALED));
	must(succeeds(send_cq));
	for (int i = 0; i < BLOCKS_AFTER; i++) {
		must(!memchr(later[i], 'l', BLOCK));
		release(way, later[i]);
	}
	must(!ibv_dereg_mr(region));
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	must(argc == 2);
	open_libfabric();
	open_pair(1, 1);
	/* glibc then takes the block from a heap, and shrinks that heap when the block is freed. */
	if (strcmp(argv[1], "trim") == 0 || strcmp(argv[1], "thread") == 0)
		must(mallopt(M_MMAP_MAX, 0));
	if (strcmp(argv[1], "thread") == 0)
		must(!pthread_create(&thread, NULL, write_late, argv[1]) &&
		     !pthread_join(thread, NULL));
	else
		write_late(argv[1]);
	return close_all();
}
