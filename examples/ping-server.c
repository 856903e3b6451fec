/* Serves one ping-client, and exits. See ping.h. */
#include "ping.h"

static struct {
	struct ping_offer offer;
	char text[PING_SIZE];
} buffers;

static void expect_offer(struct rdma_cm_id *id, struct ibv_mr *mr)
{
	must(!rdma_post_recv(id, NULL, &buffers.offer, sizeof(buffers.offer), mr),
	     "rdma_post_recv");
}

static void echo(struct rdma_cm_id *id, struct ibv_mr *mr)
{
	const struct ping_offer *offer = &buffers.offer;

	finish(id,
	       rdma_post_read(id, NULL, buffers.text, PING_SIZE, mr, 0,
			      be64toh(offer->text_address), be32toh(offer->text_key)),
	       "read");
	finish(id,
	       rdma_post_write(id, NULL, buffers.text, PING_SIZE, mr, 0,
			       be64toh(offer->echo_address), be32toh(offer->echo_key)),
	       "write");
	/* A message needs a receive to be waiting, so post it before the client can send. */
	expect_offer(id, mr);
	finish(id, rdma_post_sendv(id, NULL, NULL, 0, 0), "send");
}

int main(int argc, char **argv)
{
	struct rdma_cm_id *listener, *id;
	struct ibv_mr *mr;

	if (argc != 3)
		errx(EXIT_FAILURE, "usage: ping-server ADDRESS PORT (0 for any)");
	listener = open_endpoint(argv[1], argv[2], RAI_PASSIVE);
	must(!rdma_listen(listener, 1), "rdma_listen");
	printf("listening on %s port %u\n", argv[1], ntohs(rdma_get_src_port(listener)));
	fflush(stdout);

	must(!rdma_get_request(listener, &id), "rdma_get_request");
	mr = rdma_reg_msgs(id, &buffers, sizeof(buffers));
	must(mr != NULL, "rdma_reg_msgs");
	expect_offer(id, mr);
	must(!rdma_accept(id, NULL), "rdma_accept");

	/* Anything but an offer is the client's goodbye. */
	while (receive(id) == sizeof(struct ping_offer))
		echo(id, mr);

	rdma_disconnect(id);
	rdma_dereg_mr(mr);
	rdma_destroy_ep(id);
	rdma_destroy_ep(listener);
	return 0;
}
