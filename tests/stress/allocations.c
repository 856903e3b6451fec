/* Each allocation fails in turn, in a new process that then has to carry on. */
#include <fcntl.h>
#include <rdma/rsocket.h>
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

static void connect_to_self(void)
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

static void call_another_process(void)
{
	ck_assert(try_calling() || (ledger_has_failed() && try_calling()));
}

static void make_verbs_objects(void)
{
	static uint8_t bytes[64];
	struct ibv_qp_init_attr_ex init = { .cap = { 1, 1, 1, 1 },
					    .qp_type = IBV_QPT_UD,
					    .comp_mask = IBV_QP_INIT_ATTR_PD |
							 IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
					    .send_ops_flags = IBV_QP_EX_WITH_SEND };
	struct ibv_ah_attr path = { .is_global = true, .port_num = 1 };
	struct ibv_comp_channel *channel;
	struct ibv_context *context;
	struct ibv_device **list;
	struct ibv_xrcd *xrcd;
	struct ibv_ah *ah;
	struct ibv_mr *mr;
	struct ibv_mw *mw;
	struct ibv_qp *qp;

	INSIST((list = ibv_get_device_list(NULL)));
	INSIST((context = ibv_open_device(*list)));
	INSIST((init.pd = ibv_alloc_pd(context)));
	INSIST((channel = ibv_create_comp_channel(context)));
	INSIST((init.send_cq = init.recv_cq = ibv_create_cq(context, 1, NULL, channel, 0)));
	INSIST(!ibv_resize_cq(init.send_cq, 100));
	INSIST((init.srq =
			ibv_create_srq(init.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1 } })));
	INSIST(!ibv_modify_srq(init.srq, &(struct ibv_srq_attr){ .max_wr = 100 }, IBV_SRQ_MAX_WR));
	INSIST((qp = ibv_create_qp_ex(context, &init)));
	INSIST((mr = ibv_reg_mr(init.pd, bytes, sizeof(bytes), IBV_ACCESS_MW_BIND)));
	INSIST((mw = ibv_alloc_mw(init.pd, IBV_MW_TYPE_2)));
	assert_ok(ibv_query_gid(context, 1, 0, &path.grh.dgid));
	INSIST((ah = ibv_create_ah(init.pd, &path)));
	INSIST((xrcd = ibv_open_xrcd(
			context,
			&(struct ibv_xrcd_init_attr){
				IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT })));
	assert_ok(ibv_close_xrcd(xrcd) || ibv_destroy_ah(ah) || ibv_dealloc_mw(mw) ||
		  ibv_dereg_mr(mr) || ibv_destroy_qp(qp) || ibv_destroy_srq(init.srq) ||
		  ibv_destroy_cq(init.send_cq) || ibv_destroy_comp_channel(channel) ||
		  ibv_dealloc_pd(init.pd) || ibv_close_device(context));
	ibv_free_device_list(list);
}

static bool try_stream(int listening)
{
	union address address;
	int near, far = -1;
	bool has_worked;

	assert_ok(rgetsockname(listening, &address.any, &(socklen_t){ sizeof(address) }));
	INSIST((near = rsocket(AF_INET, SOCK_STREAM, 0)) >= 0);
	has_worked = !rconnect(near, &address.any, sizeof(address.v4));
	if (has_worked) {
		INSIST((far = raccept(listening, NULL, NULL)) >= 0);
		ck_assert_int_eq(rsend(near, "x", 1, 0), 1);
		ck_assert_int_eq(rrecv(far, &(char){ 0 }, 1, 0), 1);
		assert_ok(rclose(far));
	}
	assert_ok(rclose(near));
	return has_worked;
}

static void use_rsockets(void)
{
	int listening;

	INSIST((listening = rsocket(AF_INET, SOCK_STREAM, 0)) >= 0);
	INSIST(!rbind(listening, ip("127.0.0.1", 0), sizeof(struct sockaddr_in)));
	INSIST(!rlisten(listening, 1));
	ck_assert(try_stream(listening) || (ledger_has_failed() && try_stream(listening)));
	assert_ok(rclose(listening));
}

static void (*const lives[])(void) = { connect_to_self, call_another_process, make_verbs_objects,
				       use_rsockets };
static void (*live)(void);
static struct holdings unharmed;

/* The second life shows that all works afterwards, and fills any cache that the first could not. */
static void live_with_a_failure(int parent, uint16_t nth)
{
	bool has_failed;

	ledger_fail(nth);
	live();
	has_failed = ledger_has_failed();
	ledger_fail(0);
	live();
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

LOOP_TEST(any_allocation_may_fail_and_nothing_leaks, COUNT(lives))
{
	struct process child;
	int nth = 0;

	live = lives[_i];
	far_port = hear(spawn(accept_all, 0).fd);
	child = spawn(live_with_a_failure, 0);
	ck_assert_int_eq(read(child.fd, &unharmed, sizeof(unharmed)), sizeof(unharmed));
	join(child);
	for (bool has_failed = true; has_failed; join(child)) {
		child = spawn(live_with_a_failure, ++nth);
		has_failed = hear(child.fd);
	}
	ck_assert_int_gt(nth, 20);
}
