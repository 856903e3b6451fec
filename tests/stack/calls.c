/*
 * A probe of the calls that those of tests/contract leave out. Each scenario has a new process, so
 * each begins with a first call.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <ftw.h>
#include <glob.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "../contract/probe.h"

#define PORT_FILES "/sys/class/infiniband/urcm0/ports/1"

enum { REGION_SIZE = 1 << 20 };

static struct ibv_context *open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices ? ibv_open_device(devices[0]) : NULL;

	MUST(context);
	ibv_free_device_list(devices);
	return context;
}

static void queries(void)
{
	static struct ibv_gid_entry entries[16];
	static struct ibv_device_attr_ex device;
	struct ibv_context *context = open_device();
	struct ibv_port_attr port;

	MUST(!ibv_query_device_ex(context, NULL, &device) && !ibv_query_port(context, 1, &port));
	MUST(ibv_query_gid_table(context, entries, 16, 0) > 0 && !ibv_close_device(context));
}

static void large_regions_and_windows(void)
{
	struct ibv_pd *pd = ibv_alloc_pd(open_device());
	void *memory =
		mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, REGION_SIZE, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_1);

	MUST(mr && mw && !ibv_dealloc_mw(mw));
	MUST(!ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory, REGION_SIZE / 2, 0));
	MUST(!munmap(memory, REGION_SIZE) && !ibv_dereg_mr(mr));
	MUST(!ibv_reg_mr(pd, memory, REGION_SIZE, IBV_ACCESS_LOCAL_WRITE));
}

static void xrc_endpoint(void)
{
	struct rdma_addrinfo hints = { .ai_flags = RAI_PASSIVE,
				       .ai_port_space = RDMA_PS_IB,
				       .ai_qp_type = IBV_QPT_XRC_RECV };
	struct ibv_srq_init_attr srq = { .attr = { 1, 1, 0 } };
	struct rdma_addrinfo *info;
	struct rdma_cm_id *id;

	MUST(!rdma_getaddrinfo(host, "7471", &hints, &info));
	MUST(!rdma_create_ep(&id, info, NULL, NULL) && !rdma_create_srq(id, NULL, &srq));
	rdma_destroy_ep(id);
}

static void completion_event(void)
{
	struct ibv_wc wc;

	establish(NULL);
	MUST(!rdma_post_recv(server.id, NULL, server.buffer, sizeof(server.buffer), server.mr));
	MUST(!rdma_post_send(client.id, NULL, client.buffer, sizeof(client.buffer), client.mr, 0));
	MUST(rdma_get_recv_comp(server.id, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
}

/* --strict warns of what is left open, and names the calls that opened it. */
static void exit_while_connected(void)
{
	establish(NULL);
	exit(0);
}

static void load_libibverbs(void)
{
	void *library = dlopen("libibverbs.so.1", RTLD_NOW);

	MUST(library && dlsym(library, "ibv_get_device_list"));
}

static void open_a_counter(void)
{
	MUST(fopen(PORT_FILES "/counters/port_xmit_data", "r"));
}

static void look_at_files(void)
{
	struct stat status;

	MUST(!stat(PORT_FILES, &status) && opendir(PORT_FILES));
	MUST(open(PORT_FILES "/gids/0", O_RDONLY) >= 0);
}

static int visit(const char *path, const struct stat *status, int type, struct FTW *position)
{
	(void)path, (void)status, (void)type, (void)position;
	return 0;
}

static void walk_files(void)
{
	glob_t found;

	MUST(!glob(PORT_FILES "/gids/*", 0, NULL, &found) && !nftw(PORT_FILES, visit, 4, 0));
}

int main(int argc, char **argv)
{
	static const struct scenario all[] = {
		SCENARIO(queries),
		SCENARIO(large_regions_and_windows),
		SCENARIO(xrc_endpoint),
		SCENARIO(completion_event),
		SCENARIO(exit_while_connected),
		SCENARIO(load_libibverbs),
		SCENARIO(open_a_counter),
		SCENARIO(look_at_files),
		SCENARIO(walk_files),
	};

	return run_scenarios(all, sizeof(all) / sizeof(*all), argc, argv);
}
