/* Joins a group and sends it a datagram, which every member gets, this one too. */
#include "example.h"

static struct {
	struct datagram in, out;
} buffers = { .out.text = "to all members" };

int main(int argc, char **argv)
{
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_UDP }, *own, *group;
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_ud_param joined;
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct ibv_ah *ah;

	if (argc != 3)
		errx(EXIT_FAILURE, "usage: multicast OWN_ADDRESS GROUP");
	own = look_up(argv[1], "0", hints);
	group = look_up(argv[2], "0", hints);

	/* Our own address chooses the device, and the interface to join on. */
	must(channel != NULL, "rdma_create_event_channel");
	must(!rdma_create_id(channel, &id, NULL, RDMA_PS_UDP), "rdma_create_id");
	must(!rdma_bind_addr(id, own->ai_dst_addr), "rdma_bind_addr");
	must(!rdma_create_qp(id, NULL, SMALL_QP(IBV_QPT_UD)), "rdma_create_qp");
	mr = rdma_reg_msgs(id, &buffers, sizeof(buffers));
	must(mr && !rdma_post_recv(id, NULL, &buffers.in, sizeof(buffers.in), mr),
	     "rdma_post_recv");

	/* Fetching the event attaches the QP. */
	must(!rdma_join_multicast(id, group->ai_dst_addr, NULL), "rdma_join_multicast");
	joined = expect(channel, RDMA_CM_EVENT_MULTICAST_JOIN).param.ud;
	ah = ibv_create_ah(id->pd, &joined.ah_attr);
	must(ah != NULL, "ibv_create_ah");
	finish(id,
	       rdma_post_ud_send(id, NULL, buffers.out.text, sizeof(buffers.out.text), mr, 0, ah,
				 joined.qp_num),
	       "send");
	receive(id);
	printf("received: %s\n", buffers.in.text);

	rdma_leave_multicast(id, group->ai_dst_addr);
	ibv_destroy_ah(ah);
	rdma_dereg_mr(mr);
	rdma_destroy_ep(id);
	rdma_destroy_event_channel(channel);
	rdma_freeaddrinfo(group);
	rdma_freeaddrinfo(own);
	return 0;
}
