#include "rig.h"

#include <arpa/inet.h>

struct ibv_context *context;
struct ibv_pd *pd;
struct ibv_comp_channel *channel;
struct ibv_cq *send_cq, *recv_cq;
struct ibv_qp *sender, *receiver;
struct ibv_mr *mr;
_Alignas(uint64_t) char memory[4096];
struct ibv_qp_attr attributes = { .qkey = 1,
				  .qp_access_flags = RIGHTS,
				  .ah_attr.grh.hop_limit = 1,
				  .max_rd_atomic = 1,
				  .max_dest_rd_atomic = 1,
				  .min_rnr_timer = 1,
				  .timeout = 14,
				  .retry_cnt = 3,
				  .rnr_retry = 1 };

void give_up(const char *step)
{
	fprintf(stderr, "failed: %s: %s\n", step, strerror(errno));
	_exit(1);
}

void open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	must(list && list[0] && (context = ibv_open_device(list[0])));
	ibv_free_device_list(list);
	must(pd = ibv_alloc_pd(context));
	must(mr = ibv_reg_mr(pd, memory, sizeof(memory), RIGHTS));
}

struct ibv_qp *create_qp(enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	return ibv_create_qp(
		pd, &(struct ibv_qp_init_attr){
			    .send_cq = send_cq, .recv_cq = recv_cq, .cap = cap, .qp_type = type });
}

struct ibv_ah_attr own_address(void)
{
	struct ibv_ah_attr address = { .grh.hop_limit = 1, .is_global = 1, .port_num = 1 };

	must(!ibv_query_gid(context, 1, 0, &address.grh.dgid));
	return address;
}

void start_qp(struct ibv_qp *qp, const struct ibv_qp *peer)
{
	attributes.dest_qp_num = peer->qp_num;
	must(setup_start_qp(qp, attributes));
}

void restart_qp(struct ibv_qp *qp, const struct ibv_qp *peer, enum ibv_mtu mtu)
{
	must(setup_move_qp(qp, &attributes, IBV_QPS_RESET, 0));
	attributes.path_mtu = mtu;
	start_qp(qp, peer);
}

void add_pair(uint32_t depth, int cqe, int comp_vector)
{
	struct ibv_qp_cap cap = { depth, depth, 1, 1, 64 };

	must(channel = ibv_create_comp_channel(context));
	must(send_cq = ibv_create_cq(context, cqe, NULL, channel, comp_vector));
	must(recv_cq = ibv_create_cq(context, cqe, NULL, channel, comp_vector));
	must((sender = create_qp(IBV_QPT_RC, cap)) && (receiver = create_qp(IBV_QPT_RC, cap)));
	start_qp(sender, receiver);
	start_qp(receiver, sender);
}

void open_pair(uint32_t depth, int cqe)
{
	open_device();
	add_pair(depth, cqe, 0);
}

int close_all(void)
{
	must(!sender || !ibv_destroy_qp(sender));
	must(!receiver || !ibv_destroy_qp(receiver));
	must(!send_cq || !ibv_destroy_cq(send_cq));
	must(!recv_cq || !ibv_destroy_cq(recv_cq));
	must(!channel || !ibv_destroy_comp_channel(channel));
	must(!mr || !ibv_dereg_mr(mr));
	must(!pd || !ibv_dealloc_pd(pd));
	must(!context || !ibv_close_device(context));
	return 0;
}

struct ibv_sge piece(const struct ibv_mr *region, const void *start, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)start, length, region->lkey };
}

bool post(struct ibv_qp *qp, struct ibv_send_wr wr, struct ibv_sge sge)
{
	struct ibv_send_wr *bad;

	wr.sg_list = &sge;
	wr.num_sge = 1;
	errno = ibv_post_send(qp, &wr, &bad);
	return !errno;
}

bool post_receive(struct ibv_sge sge)
{
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	errno = ibv_post_recv(receiver, &wr, &bad);
	return !errno;
}

bool post_send(struct ibv_sge sge)
{
	return post(sender,
		    (struct ibv_send_wr){ .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED },
		    sge);
}

bool post_write(struct ibv_sge sge, struct ibv_sge target, unsigned flags)
{
	return post(sender,
		    (struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE,
					  .send_flags = flags,
					  .wr.rdma = { target.addr, target.lkey } },
		    sge);
}

bool post_remote(enum ibv_wr_opcode opcode, void *local, void *remote, uint32_t length,
		 unsigned flags)
{
	struct ibv_send_wr wr = { .opcode = opcode,
				  .send_flags = flags,
				  .wr.rdma = { (uintptr_t)remote, mr->rkey } };

	if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.compare_add = 1;
		wr.wr.atomic.rkey = mr->rkey;
	}
	return post(sender, wr, piece(mr, local, length));
}

bool is_all(const char *bytes, int value, size_t count)
{
	while (count && bytes[count - 1] == value)
		count--;
	return !count;
}

struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq, 1, &wc)))
		continue;
	must(count == 1);
	return wc;
}

enum ibv_wc_status next_status(struct ibv_cq *cq)
{
	return next_completion(cq).status;
}

char *map_pages(void *address, size_t pages)
{
	char *start = mmap(address, pages * PAGE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

	must(start != MAP_FAILED);
	return start;
}

struct rdma_cm_id *new_id(struct rdma_event_channel *events)
{
	struct rdma_cm_id *id;

	must(events && !rdma_create_id(events, &id, NULL, RDMA_PS_TCP));
	return id;
}

struct sockaddr *loopback(uint16_t port)
{
	static struct sockaddr_in address;

	address = (struct sockaddr_in){ AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
	return (struct sockaddr *)&address;
}

enum rdma_cm_event_type next_event(struct rdma_event_channel *events, struct rdma_cm_id **id)
{
	struct rdma_cm_event event;

	must(setup_take_event(events, &event, NULL));
	if (id)
		*id = event.id;
	return event.event;
}

void add_qp(struct rdma_cm_id *id)
{
	must(!rdma_create_qp(
		id, NULL,
		&(struct ibv_qp_init_attr){ .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC }));
}

struct rdma_cm_id *routed_id(struct rdma_event_channel *events, struct rdma_cm_id *listener)
{
	struct rdma_cm_id *id = new_id(events);

	must(setup_route(id, rdma_get_local_addr(listener)));
	add_qp(id);
	return id;
}

struct rdma_cm_id *listening_id(struct rdma_event_channel *events)
{
	struct rdma_cm_id *id = new_id(events);

	must(setup_listen(id, loopback(0), 1));
	return id;
}
