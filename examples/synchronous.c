/* The shortest client: no channel, so each call waits for its outcome. It talks to echo-server. */
#include "example.h"

int main(int argc, char **argv)
{
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct {
		char out[256], in[256];
	} buffers;

	if (argc != 4 || strlen(argv[3]) >= sizeof(buffers.out))
		errx(EXIT_FAILURE, "usage: synchronous ADDRESS PORT TEXT (up to 255 bytes)");
	snprintf(buffers.out, sizeof(buffers.out), "%s", argv[3]);
	id = open_endpoint(argv[1], argv[2], 0);
	mr = rdma_reg_msgs(id, &buffers, sizeof(buffers));
	must(mr != NULL, "rdma_reg_msgs");
	must(!rdma_post_recv(id, NULL, buffers.in, sizeof(buffers.in), mr), "rdma_post_recv");
	must(!rdma_connect(id, NULL), "rdma_connect");

	finish(id, rdma_post_send(id, NULL, buffers.out, strlen(buffers.out), mr, 0), "send");
	printf("%.*s\n", (int)receive(id), buffers.in);

	rdma_disconnect(id);
	rdma_dereg_mr(mr);
	rdma_destroy_ep(id);
	return 0;
}
