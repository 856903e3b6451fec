/* Pings a ping-server, and checks each echo. See ping.h. */
#include <time.h>

#include "ping.h"

static char text[PING_SIZE], echo[PING_SIZE];
static struct ping_offer offer;

static double now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static void ping(struct rdma_cm_id *id, struct ibv_mr *offer_mr, long number)
{
	double start_us = now_us();

	snprintf(text, sizeof(text), "ping %ld", number);
	must(!rdma_post_recvv(id, NULL, NULL, 0), "rdma_post_recvv");
	finish(id, rdma_post_send(id, NULL, &offer, sizeof(offer), offer_mr, 0), "send");
	receive(id);
	if (memcmp(text, echo, PING_SIZE) != 0)
		errx(EXIT_FAILURE, "the echo differs from the text");
	printf("%s: read and written back in %.0f us\n", echo, now_us() - start_us);
}

int main(int argc, char **argv)
{
	struct ibv_mr *text_mr, *echo_mr, *offer_mr;
	long count = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
	struct rdma_cm_id *id;

	if (count < 1)
		errx(EXIT_FAILURE, "usage: ping-client ADDRESS PORT COUNT");
	id = open_endpoint(argv[1], argv[2], 0);

	/* The server gets the right to read one buffer, and to write the other. */
	text_mr = rdma_reg_read(id, text, sizeof(text));
	echo_mr = rdma_reg_write(id, echo, sizeof(echo));
	offer_mr = rdma_reg_msgs(id, &offer, sizeof(offer));
	must(text_mr && echo_mr && offer_mr, "registering memory");
	offer = (struct ping_offer){ .text_address = htobe64((uintptr_t)text),
				     .echo_address = htobe64((uintptr_t)echo),
				     .text_key = htobe32(text_mr->rkey),
				     .echo_key = htobe32(echo_mr->rkey) };

	must(!rdma_connect(id, NULL), "rdma_connect");
	for (long number = 1; number <= count; number++)
		ping(id, offer_mr, number);
	finish(id, rdma_post_sendv(id, NULL, NULL, 0, 0), "goodbye");

	rdma_disconnect(id);
	rdma_dereg_mr(offer_mr);
	rdma_dereg_mr(echo_mr);
	rdma_dereg_mr(text_mr);
	rdma_destroy_ep(id);
	return 0;
}
