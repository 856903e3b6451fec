/* How urcm joins the packets of several QPs in UDP datagrams. */
#include <netinet/udp.h>

#include "script.h"
#include "wire/icrc.h"

enum {
	CM_SIZE = 280,
	MIDDLE_SIZE = BTH_SIZE + MTU + ICRC_SIZE,
	OUTER_SIZE = MIDDLE_SIZE + 4, /* a READ's first or last response, which has an AETH */
};

/* Skips CM messages, which urcm may have repeated. */
static ssize_t size_of_next_datagram(void)
{
	ssize_t size;

	do {
		ck_assert(is_readable(far_socket, PATIENCE_MS));
		size = recv(far_socket, NULL, 0, MSG_TRUNC);
	} while (size % CM_SIZE == 0);
	return size;
}

TEST(the_responses_to_three_reads_take_no_more_datagrams_than_those_to_one)
{
	enum { QPS = 3, MIDDLES = 6 };
	static struct end ends[QPS];
	struct packet reads[QPS];

	make_scripted_host();
	listen_at(ip(NEAR, PORT));
	for (int i = 0; i < QPS; i++) {
		reads[i] = connect_script_to(&ends[i], SCRIPT_QPN + i);
		reads[i].opcode = OP_READ_REQUEST;
		reads[i].address = (uintptr_t)ends[i].buffer;
		reads[i].rkey = ends[i].mr->rkey;
		reads[i].dma_length = (MIDDLES + 2) * MTU;
	}
	assert_ok(setsockopt(far_socket, IPPROTO_UDP, UDP_GRO, &(int){ 1 }, sizeof(int)));
	send_joined(reads, QPS);
	/* A datagram may end with one smaller packet. */
	ck_assert_int_eq(size_of_next_datagram(), QPS * OUTER_SIZE + MIDDLE_SIZE);
	ck_assert_int_eq(size_of_next_datagram(), (QPS * MIDDLES - 1) * MIDDLE_SIZE);
	ck_assert_int_eq(size_of_next_datagram(), QPS * OUTER_SIZE);
}
