/*
 * Has a bug, for urcm run --strict --chaos to find: it takes a pause to mean that a message has
 * been sent, and writes the next one over it. On a device that is quick, it works.
 */
#include <unistd.h>

#include "example.h"

int main(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_addrinfo *address =
		look_up("127.0.0.1", "0", (struct rdma_addrinfo){ RAI_PASSIVE });
	struct rdma_cm_id *listener, *client, *server;
	struct ibv_mr *mr;
	int numbers[2];

	must(channel != NULL, "rdma_create_event_channel");
	must(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP), "rdma_create_id");
	must(!rdma_bind_addr(listener, address->ai_src_addr) && !rdma_listen(listener, 1),
	     "listen");
	client = open_towards(channel, listener);
	must(!rdma_connect(client, NULL), "rdma_connect");
	server = expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;
	must(!rdma_create_qp(server, NULL, SMALL_QP(IBV_QPT_RC)), "rdma_create_qp");
	must(!rdma_accept(server, NULL), "rdma_accept");
	expect(channel, RDMA_CM_EVENT_ESTABLISHED);
	expect(channel, RDMA_CM_EVENT_ESTABLISHED);
	mr = rdma_reg_write(server, numbers, sizeof(numbers));
	must(mr != NULL, "rdma_reg_write");

	for (numbers[0] = 0; numbers[0] < 10; numbers[0]++) {
		must(!rdma_post_write(client, NULL, &numbers[0], sizeof(int), mr, 0,
				      (uintptr_t)&numbers[1], mr->rkey),
		     "rdma_post_write");
		usleep(10000); /* the bug: only its completion says that the buffer is free */
	}
	puts("sent 10 numbers");

	rdma_destroy_ep(client);
	rdma_dereg_mr(mr);
	rdma_destroy_ep(server);
	rdma_destroy_id(listener);
	rdma_destroy_event_channel(channel);
	rdma_freeaddrinfo(address);
	return 0;
}
