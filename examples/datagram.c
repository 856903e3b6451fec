/* A datagram between two UD QPs. Both are in this process, so the steps read in order. */
#include "example.h"

static struct datagram in, out = { .text = "a datagram" };

int main(int argc, char **argv)
{
	struct rdma_addrinfo hints = { RAI_PASSIVE, .ai_port_space = RDMA_PS_UDP }, *address;
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *listener, *sender, *receiver;
	struct ibv_mr *in_mr, *out_mr;
	struct rdma_ud_param found;
	struct ibv_ah *ah;

	if (argc != 2)
		errx(EXIT_FAILURE, "usage: datagram OWN_ADDRESS");
	address = look_up(argv[1], "0", hints);
	must(channel != NULL, "rdma_create_event_channel");
	must(!rdma_create_id(channel, &listener, NULL, RDMA_PS_UDP), "rdma_create_id");
	must(!rdma_bind_addr(listener, address->ai_src_addr) && !rdma_listen(listener, 1),
	     "listening");

	/* Here connecting only asks which QP is behind the port. */
	sender = open_towards(channel, listener);
	must(!rdma_connect(sender, NULL), "rdma_connect");

	receiver = expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;
	must(!rdma_create_qp(receiver, NULL, SMALL_QP(IBV_QPT_UD)), "rdma_create_qp");
	in_mr = rdma_reg_msgs(receiver, &in, sizeof(in));
	must(in_mr && !rdma_post_recv(receiver, NULL, &in, sizeof(in), in_mr), "rdma_post_recv");
	must(!rdma_accept(receiver, NULL), "rdma_accept");

	found = expect(channel, RDMA_CM_EVENT_ESTABLISHED).param.ud;
	ah = ibv_create_ah(sender->pd, &found.ah_attr);
	out_mr = rdma_reg_msgs(sender, &out, sizeof(out));
	must(ah && out_mr, "preparing to send");
	finish(sender,
	       rdma_post_ud_send(sender, NULL, out.text, sizeof(out.text), out_mr, 0, ah,
				 found.qp_num),
	       "send");
	receive(receiver);
	printf("received: %s\n", in.text);

	ibv_destroy_ah(ah);
	rdma_dereg_mr(out_mr);
	rdma_dereg_mr(in_mr);
	rdma_destroy_ep(sender);
	rdma_destroy_ep(receiver);
	rdma_destroy_id(listener);
	rdma_destroy_event_channel(channel);
	rdma_freeaddrinfo(address);
	return 0;
}
