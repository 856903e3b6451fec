/* The fast path must refuse what the general path does. A QP reaches it after its first request. */
#include <string.h>

#include "harness.h"
#include "rc_sim.h"

enum { OFFSET = 64, LENGTH = 32, SETTLE_MS = 1000 };

static const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE,
					      IBV_WR_RDMA_WRITE_WITH_IMM };

static void connect_and_use(enum ibv_wr_opcode opcode)
{
	network.is_link = true;
	rc_sim_connect();
	memset(a.memory, 'a', SIM_MEMORY);
	memset(b.memory, 'b', SIM_MEMORY);
	rc_sim_post_recv(0, 0);
	rc_sim_post_recv(0, 0);
	rc_sim_post(rc_sim_request(opcode, 0, LENGTH));
	rc_sim_run(SETTLE_MS);
	ck_assert(a.send_count == 1 && a.sends[0].status == IBV_WC_SUCCESS);
}

enum flaw { NONE, KEY, RANGE, REGION_ACCESS, QP_ACCESS, OTHER_PD, FLAW_COUNT };

LOOP_TEST(a_short_request_reaches_only_what_it_was_granted, COUNT(opcodes) * FLAW_COUNT)
{
	enum ibv_wr_opcode opcode = opcodes[_i / FLAW_COUNT];
	enum flaw flaw = _i % FLAW_COUNT;
	struct ibv_send_wr *wr;

	connect_and_use(opcode);
	wr = rc_sim_request(opcode, OFFSET, LENGTH);
	wr->wr.rdma.rkey ^= flaw == KEY;
	if (flaw == RANGE)
		b.region.length = OFFSET + LENGTH - 1;
	else if (flaw == REGION_ACCESS)
		b.region.access = IBV_ACCESS_LOCAL_WRITE;
	else if (flaw == QP_ACCESS)
		b.qp.attr.qp_access_flags = IBV_ACCESS_REMOTE_ATOMIC;
	else if (flaw == OTHER_PD)
		b.region.pd = &a;
	rc_sim_post(wr);
	rc_sim_run(SETTLE_MS);

	ck_assert_uint_eq(a.send_count, 2);
	ck_assert_int_eq(a.sends[1].status, flaw == NONE	? IBV_WC_SUCCESS
					    : flaw == QP_ACCESS ? IBV_WC_REM_INV_REQ_ERR
								: IBV_WC_REM_ACCESS_ERR);
	ck_assert_int_eq(!memcmp(&a.memory[OFFSET], &b.memory[OFFSET], LENGTH), flaw == NONE);
	ck_assert(a.memory[OFFSET + LENGTH] == 'a' && b.memory[OFFSET + LENGTH] == 'b');
}

TEST(a_short_read_does_not_land_in_memory_that_may_not_be_written)
{
	connect_and_use(IBV_WR_RDMA_READ);
	a.region.access = 0;
	rc_sim_post(rc_sim_request(IBV_WR_RDMA_READ, OFFSET, LENGTH));
	rc_sim_run(SETTLE_MS);
	ck_assert(a.send_count == 2 && a.sends[1].status == IBV_WC_LOC_PROT_ERR);
	ck_assert_int_eq(a.memory[OFFSET], 'a');
}

TEST(a_short_read_is_not_completed_by_the_response_to_an_earlier_one)
{
	struct packet stale = { OP_READ_ONLY, .syndrome = AETH_ACK, .length = LENGTH,
				.payload = b.memory };

	connect_and_use(IBV_WR_RDMA_READ);
	stale.psn = (a.qp.requester.unacked_psn - 1) & PSN_MASK;
	rc_sim_post(rc_sim_request(IBV_WR_RDMA_READ, OFFSET, LENGTH));
	qp_transmit(&a.qp);
	ck_assert(!qp_receive(&a.qp, &stale, &b.qp.path));
	ck_assert(a.send_count == 1 && a.memory[OFFSET] == 'a');
}
