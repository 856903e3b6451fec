/* Running out of memory, and of ports. */
#include <unistd.h>

#include "api/ends.h"
#include "api/process.h"
#include "ledger.h"

/* The call may fail once, for the allocation that we have refused, and then has to work. */
#define INSIST(succeeds)                                                                           \
	ck_assert_msg((succeeds) || (errno == ENOMEM && ledger_has_failed() && (succeeds)),        \
		      "%s: %m", #succeeds)

struct side {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	char bytes[16];
};

static struct rdma_cm_event next_event(struct rdma_event_channel *channel)
{
	struct rdma_cm_event *event, copy;

	INSIST(!rdma_get_cm_event(channel, &event));
	copy = *event;
	assert_ok(rdma_ack_cm_event(event));
	return copy;
}

static void equip(struct side *side)
{
	INSIST(!rdma_create_qp(side->id, NULL,
			       &(struct ibv_qp_init_attr){ .cap = { 2, 2, 1, 1 },
							   .qp_type = IBV_QPT_RC,
							   .sq_sig_all = true }));
	INSIST((side->mr = rdma_reg_read(side->id, side->bytes, sizeof(side->bytes))));
}

static void dismantle(struct side *side)
{
	if (side->mr)
		assert_ok(rdma_dereg_mr(side->mr));
	if (side->id)
		rdma_destroy_ep(side->id);
}

static void read_and_disconnect(struct side *near, struct side *far)
{
	ck_assert(near->mr && far->mr);
	assert_ok(rdma_post_read(near->id, NULL, near->bytes, sizeof(near->bytes), near->mr, 0,
				 (uintptr_t)far->bytes, far->mr->rkey));
	completion(near->id->send_cq, IBV_WC_SUCCESS);
	ck_assert_str_eq(near->bytes, far->bytes);
	assert_ok(rdma_disconnect(near->id));
	ck_assert_int_eq(next_event(far->id->channel).event, RDMA_CM_EVENT_DISCONNECTED);
}

/* Returns false if the connector is turned away, as it may be for a lack of memory. */
static bool try_connecting(struct rdma_cm_id *listening)
{
	struct side near = { 0 }, far = { .bytes = "far" };
	struct rdma_cm_event event;
	int established = 0;

	INSIST(!rdma_create_id(listening->channel, &near.id, NULL, RDMA_PS_TCP));
	INSIST(!rdma_resolve_addr(near.id, NULL, rdma_get_local_addr(listening), PATIENCE_MS));
	do {
		event = next_event(listening->channel);
		if (event.event == RDMA_CM_EVENT_ADDR_RESOLVED) {
			INSIST(!rdma_resolve_route(near.id, PATIENCE_MS));
		} else if (event.event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
			equip(&near);
			INSIST(!rdma_connect(near.id, NULL));
		} else if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
			far.id = event.id;
			equip(&far);
			INSIST(!rdma_accept(far.id, NULL));
		}
		established += event.event == RDMA_CM_EVENT_ESTABLISHED;
	} while (established < 2 && !event.status);
	if (!event.status)
		read_and_disconnect(&near, &far);
	dismantle(&near);
	dismantle(&far);
	return !event.status;
}

static void live_a_life(void)
{
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;

	INSIST((channel = rdma_create_event_channel()));
	INSIST(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	INSIST(!rdma_bind_addr(id, ip("127.0.0.1", 0)));
	INSIST(!rdma_listen(id, 0));
	ck_assert(try_connecting(id) || (ledger_has_failed() && try_connecting(id)));
	assert_ok(rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
}

static struct holdings unharmed;

/* The second life shows that all works afterwards, and fills any cache that the first could not. */
static void live_with_a_failure(int parent, uint16_t nth)
{
	bool has_failed;

	ledger_fail(nth);
	live_a_life();
	has_failed = ledger_has_failed();
	ledger_fail(0);
	live_a_life();
	if (nth) {
		ledger_expect(unharmed);
		tell(parent, has_failed);
		return;
	}
	usleep(QUIET_MS * 1000);
	unharmed = ledger_holdings();
	ck_assert_int_eq(write(parent, &unharmed, sizeof(unharmed)), sizeof(unharmed));
}

TEST(each_allocation_of_a_connection_may_fail_and_nothing_leaks)
{
	struct process child = spawn(live_with_a_failure, 0);
	int nth = 0;

	ck_assert_int_eq(read(child.fd, &unharmed, sizeof(unharmed)), sizeof(unharmed));
	join(child);
	for (bool has_failed = true; has_failed; join(child)) {
		child = spawn(live_with_a_failure, ++nth);
		has_failed = hear(child.fd);
	}
	ck_assert_int_gt(nth, 40);
}

TEST(a_disconnect_is_reported_even_when_there_is_no_memory)
{
	connect_pair();
	ledger_starve(true);
	assert_ok(rdma_disconnect(client.id));
	assert_ok(rdma_disconnect(server.id));
	ledger_starve(false);
	expect(&server, RDMA_CM_EVENT_DISCONNECTED, 0);
	expect(&client, RDMA_CM_EVENT_DISCONNECTED, 0);
}

TEST(when_the_ports_run_out_one_that_is_given_back_can_be_had)
{
	static struct rdma_cm_id *ids[1 << 16];
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct sockaddr *any_port = ip("127.0.0.1", 0);
	int count = 0;

	do
		assert_ok(rdma_create_id(channel, &ids[count], NULL, RDMA_PS_TCP));
	while (!rdma_bind_addr(ids[count], any_port) && ++count < COUNT(ids));
	ck_assert_int_eq(errno, EADDRNOTAVAIL);
	ck_assert_int_gt(count, 1000);
	assert_ok(rdma_destroy_id(ids[0]));
	assert_ok(rdma_bind_addr(ids[count], any_port));
}
