/*
 * One message each way through libfabric's verbs provider, by FI_SOCKADDR_IB. fi_pingpong cannot
 * choose that format.
 *
 *   fabric_ib listen|connect fi_sockaddr_ib://[GID]:PKEY:PORT_SPACE:SCOPE:PORT
 */
#include <err.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FOREVER = -1 };

#define must(call) check(call, #call)

static struct fid_fabric *fabric;
static struct fid_eq *events;
static struct fid_cq *cq;
static struct fid_ep *endpoint;
static struct fid_mr *region;
static struct {
	char out[32], in[32];
} memory;

static void check(ssize_t result, const char *call)
{
	if (result < 0)
		errx(EXIT_FAILURE, "%s: %s", call, fi_strerror((int)-result));
}

static struct fi_info *look_up(const char *address, uint64_t flags)
{
	struct fi_info *hints = fi_allocinfo(), *info;

	hints->caps = FI_MSG;
	hints->addr_format = FI_SOCKADDR_IB;
	hints->ep_attr->type = FI_EP_MSG;
	hints->domain_attr->mr_mode =
		FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup("verbs");
	must(fi_getinfo(FI_VERSION(1, 11), address, NULL, flags, hints, &info));
	fi_freeinfo(hints);
	if (info->addr_format != FI_SOCKADDR_IB)
		errx(EXIT_FAILURE, "the provider has chosen another address format");
	return info;
}

/* Returns the description of a request. */
static struct fi_info *expect(uint32_t wanted)
{
	struct fi_eq_cm_entry entry;
	uint32_t event;

	must(fi_eq_sread(events, &event, &entry, sizeof(entry), FOREVER, 0));
	if (event != wanted)
		errx(EXIT_FAILURE, "event %u in place of %u", event, wanted);
	return entry.info;
}

static void open_endpoint(struct fi_info *info)
{
	struct fid_domain *domain;

	must(fi_domain(fabric, info, &domain, NULL));
	must(fi_cq_open(domain, &(struct fi_cq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &cq, NULL));
	must(fi_mr_reg(domain, &memory, sizeof(memory), FI_SEND | FI_RECV, 0, 0, 0, &region, NULL));
	must(fi_endpoint(domain, info, &endpoint, NULL));
	must(fi_ep_bind(endpoint, &events->fid, 0));
	must(fi_ep_bind(endpoint, &cq->fid, FI_SEND | FI_RECV));
	must(fi_enable(endpoint));
	must(fi_recv(endpoint, memory.in, sizeof(memory.in), fi_mr_desc(region), 0, NULL));
}

static void accept_one(struct fi_info *info)
{
	struct fid_pep *listener;

	must(fi_passive_ep(fabric, info, &listener, NULL));
	must(fi_pep_bind(listener, &events->fid, 0));
	must(fi_listen(listener));
	open_endpoint(expect(FI_CONNREQ));
	must(fi_accept(endpoint, NULL, 0));
}

static void exchange(const char *text)
{
	snprintf(memory.out, sizeof(memory.out), "%s", text);
	must(fi_send(endpoint, memory.out, sizeof(memory.out), fi_mr_desc(region), 0, NULL));
	for (int i = 0; i < 2; i++)
		must(fi_cq_sread(cq, &(struct fi_cq_entry){ 0 }, 1, NULL, FOREVER));
	printf("received: %s\n", memory.in);
}

int main(int argc, char **argv)
{
	bool is_server = argc == 3 && strcmp(argv[1], "listen") == 0;
	struct fi_info *info;

	if (argc != 3)
		errx(EXIT_FAILURE, "usage: fabric_ib listen|connect ADDRESS");
	info = look_up(argv[2], is_server ? FI_SOURCE : 0);
	must(fi_fabric(info->fabric_attr, &fabric, NULL));
	must(fi_eq_open(fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &events, NULL));
	if (is_server) {
		accept_one(info);
	} else {
		open_endpoint(info);
		must(fi_connect(endpoint, info->dest_addr, NULL, 0));
	}
	expect(FI_CONNECTED);
	exchange(is_server ? "from the server" : "from the client");
	return 0;
}
