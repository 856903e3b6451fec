/* Keys and starting PSNs, which are all that stops a stranger who can forge addresses. */
#include "ends.h"
#include "process.h"

enum { SAMPLES = 64 };

static uint32_t new_key(void)
{
	struct ibv_mr *mr = ibv_reg_mr(client.id->pd, client.buffer, 1, 0);
	uint32_t key = mr->rkey;

	assert_ok(ibv_dereg_mr(mr));
	return key;
}

static uint32_t new_psn(void)
{
	struct ibv_qp_attr attr;

	close_id(&client);
	close_id(&server);
	close_id(&listener);
	connect_pair();
	assert_ok(
		ibv_query_qp(client.id->qp, &attr, IBV_QP_RQ_PSN, &(struct ibv_qp_init_attr){ 0 }));
	return attr.rq_psn;
}

/* A counter, with any stride, has steps that are all alike. */
LOOP_TEST(every_bit_varies_in_the_step_from_one_to_the_next, 2)
{
	uint32_t (*draw)(void) = _i ? new_psn : new_key;
	uint32_t mask = _i ? 0xffffff : UINT32_MAX, ones = 0, zeros = 0, last;

	connect_pair();
	last = draw();
	for (int i = 0; i < SAMPLES; i++) {
		uint32_t next = draw();

		ones |= next - last;
		zeros |= ~(next - last);
		last = next;
	}
	ck_assert_uint_eq(ones & zeros & mask, mask);
}

static struct end inherited;

static void tell_next_key(int parent, uint16_t unused)
{
	client = inherited;
	tell(parent, new_key());
}

TEST(two_children_of_one_parent_draw_different_keys)
{
	connect_pair();
	inherited = client;
	ck_assert_uint_ne(hear(spawn(tell_next_key, 0).fd), hear(spawn(tell_next_key, 0).fd));
}
