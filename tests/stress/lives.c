#include "lives.h"

#include <poll.h>
#include <rdma/urcm.h>
#include <unistd.h>

#include "api/process.h"
#include "carrier/shm/shm.h"
#include "carrier/shm/wake.h"

struct side {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	char bytes[16];
};

struct rdma_cm_event next_event(struct rdma_event_channel *channel)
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

static struct rdma_cm_id *listen_insisting(void)
{
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id = NULL;

	INSIST((channel = rdma_create_event_channel()));
	INSIST(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
	INSIST(!rdma_bind_addr(id, ip("127.0.0.1", 0)));
	INSIST(!rdma_listen(id, 0));
	return id;
}

static void stop_listening(struct rdma_cm_id *id)
{
	struct rdma_event_channel *channel = id->channel;

	assert_ok(rdma_destroy_id(id));
	rdma_destroy_event_channel(channel);
}

void connect_to_self(void)
{
	struct rdma_cm_id *id = listen_insisting();

	ck_assert(try_connecting(id) || (ledger_has_failed() && try_connecting(id)));
	stop_listening(id);
}

static struct process other;
static uint16_t far_port;

static void accept_all(int parent, uint16_t unused)
{
	tell(parent, listen_at(ip("127.0.0.1", 0)));
	for (uint32_t qpn = 1;;) {
		struct rdma_cm_event event = next_event(listener.channel);

		if (event.listen_id)
			rdma_accept(event.id, &(struct rdma_conn_param){ .qp_num = ++qpn });
	}
}

static bool try_calling(void)
{
	struct side near = { 0 };
	bool has_worked;

	INSIST(!rdma_create_id(NULL, &near.id, NULL, RDMA_PS_TCP));
	has_worked = !rdma_resolve_addr(near.id, NULL, ip("127.0.0.1", far_port), PATIENCE_MS) &&
		     !rdma_resolve_route(near.id, PATIENCE_MS);
	if (has_worked) {
		equip(&near);
		has_worked = !rdma_connect(near.id, NULL);
	}
	dismantle(&near);
	return has_worked;
}

void call_another_process(void)
{
	ck_assert(try_calling() || (ledger_has_failed() && try_calling()));
}

/* It connects to each port that it is told, and says how that went. */
static void call_when_told(int parent, uint16_t unused)
{
	for (;;) {
		far_port = hear(parent);
		tell(parent, try_calling());
	}
}

void start_other_process(void)
{
	far_port = hear(spawn(accept_all, 0).fd);
	other = spawn(call_when_told, 0);
}

static bool try_being_called(struct rdma_cm_id *listening)
{
	struct pollfd fds[] = { { other.fd, POLLIN }, { listening->channel->fd, POLLIN } };
	struct side far = { 0 };
	bool has_worked;

	tell(other.fd, ntohs(rdma_get_src_port(listening)));
	ck_assert_int_gt(poll(fds, 2, PATIENCE_MS), 0);
	while (!fds[0].revents) {
		struct rdma_cm_event *event;

		if (!urcm_get_cm_event_timeout(listening->channel, &event, 0)) {
			if (event->listen_id) {
				far.id = event->id;
				equip(&far);
				INSIST(!rdma_accept(far.id, NULL));
			}
			assert_ok(rdma_ack_cm_event(event));
		}
		ck_assert_int_gt(poll(fds, 2, PATIENCE_MS), 0);
	}
	has_worked = hear(other.fd);
	dismantle(&far);
	return has_worked;
}

void be_called_by_another_process(void)
{
	struct rdma_cm_id *id = listen_insisting();

	ck_assert(try_being_called(id) || (ledger_has_failed() && try_being_called(id)));
	stop_listening(id);
}

static void (*live)(void);
static struct holdings unharmed;

/* Timing decides whether a life needs a shard's board, or its link to itself. Both then stay. */
static void open_what_shards_keep(void)
{
	for_each_data_shard(shard) {
		shard_lock(shard);
		if (shard->alarm) {
			link_to(shard, shard_address(home_slot, shard->index),
				&(struct link *){ NULL });
			wake_open_board(shard);
		}
		shard_unlock(shard);
	}
}

/* The second life shows that all works afterwards, and fills any cache that the first could not. */
static void live_with_a_failure(int parent, uint16_t nth)
{
	bool has_failed;

	ledger_fail(nth);
	live();
	has_failed = ledger_has_failed();
	ledger_fail(0);
	live();
	open_what_shards_keep();
	/* The latest few channels keep their memory. */
	for (int i = 0; i < 16; i++)
		rdma_destroy_event_channel(rdma_create_event_channel());
	if (nth) {
		ledger_expect(unharmed);
		tell(parent, has_failed);
		return;
	}
	unharmed = ledger_holdings();
	ck_assert_int_eq(write(parent, &unharmed, sizeof(unharmed)), sizeof(unharmed));
}

void fail_each_allocation_of(void (*life)(void))
{
	struct process child;
	int nth = 0;

	live = life;
	child = spawn(live_with_a_failure, 0);
	ck_assert_int_eq(read(child.fd, &unharmed, sizeof(unharmed)), sizeof(unharmed));
	join(child);
	for (bool has_failed = true; has_failed; join(child)) {
		child = spawn(live_with_a_failure, ++nth);
		has_failed = hear(child.fd);
	}
	ck_assert_int_gt(nth, 20);
}
