/* The everyday life of an id: connecting, refusing, closing, and the commonest mistakes. */
#include "probe.h"

static void handshake(void)
{
	prepare(RDMA_PS_TCP);
	SAY("qp state %d", query(&client).qp_state);
	result("connect", rdma_connect(client.id, WITH_DATA(5)));
	adopt_request();
	SAY("request data=%d '%s' tail=%d", listener.event.param.conn.private_data_len,
	    listener.data, listener.data[55]);
	SAY("context inherited=%d", server.id->context == &listener);
	SAY("ports agree=%d", rdma_get_dst_port(server.id) == rdma_get_src_port(client.id));
	result("accept", rdma_accept(server.id, WITH_DATA(5)));
	report(&client, EVENT_WAIT_MS);
	report(&server, EVENT_WAIT_MS);
	SAY("qp states %d %d", query(&client).qp_state, query(&server).qp_state);
}

static void depths_and_retries(void)
{
	struct rdma_conn_param ask = { .responder_resources = 2,
				       .initiator_depth = 4,
				       .retry_count = 5,
				       .rnr_retry_count = 3 };
	struct rdma_conn_param give = { .responder_resources = 3,
					.initiator_depth = 1,
					.rnr_retry_count = 6 };
	const struct rdma_conn_param *seen = &listener.event.param.conn;

	prepare(RDMA_PS_TCP);
	MUST(!rdma_connect(client.id, &ask));
	adopt_request();
	SAY("request resources=%d depth=%d retry=%d rnr=%d", seen->responder_resources,
	    seen->initiator_depth, seen->retry_count, seen->rnr_retry_count);
	MUST(!rdma_accept(server.id, &give));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED);
	seen = &client.event.param.conn;
	SAY("reply resources=%d depth=%d", seen->responder_resources, seen->initiator_depth);
	SAY("client qp retry=%d rnr=%d", query(&client).retry_cnt, query(&client).rnr_retry);
	SAY("server qp retry=%d rnr=%d", query(&server).retry_cnt, query(&server).rnr_retry);
}

static void nobody_listens(void)
{
	route_client(RDMA_PS_TCP, 9);
	add_qp(&client);
	result("connect", rdma_connect(client.id, NULL));
	report(&client, EVENT_WAIT_MS);
	SAY("qp state %d", query(&client).qp_state);
	result("connect again", rdma_connect(client.id, NULL));
}

static void rejected(void)
{
	prepare(RDMA_PS_TCP);
	MUST(!rdma_connect(client.id, NULL));
	adopt_request();
	result("reject 149", rdma_reject(server.id, bytes, 149));
	result("reject", rdma_reject(server.id, bytes, 5));
	report(&client, EVENT_WAIT_MS);
	SAY("'%s'", client.data);
	report(&server, QUIET_MS);
}

static void private_data_limit(void)
{
	prepare(RDMA_PS_TCP);
	result("connect 57", rdma_connect(client.id, WITH_DATA(57)));
	result("connect 56", rdma_connect(client.id, WITH_DATA(56)));
}

static void orderly_close(void)
{
	establish(NULL);
	MUST(!rdma_post_recv(client.id, NULL, client.buffer, 64, client.mr));
	result("client disconnect", rdma_disconnect(client.id));
	completion("posted receive", client.id->recv_cq);
	report(&server, EVENT_WAIT_MS);
	SAY("server qp state %d", query(&server).qp_state);
	result("server disconnect", rdma_disconnect(server.id));
	report(&client, EVENT_WAIT_MS);
	report(&client, EVENT_WAIT_MS);
	report(&server, EVENT_WAIT_MS);
}

static void destroyed_while_connected(void)
{
	establish(NULL);
	rdma_destroy_qp(client.id);
	result("destroy", rdma_destroy_id(client.id));
	report(&server, EVENT_WAIT_MS);
}

static void peer_killed(void)
{
	unsigned port = start_listener(RDMA_PS_TCP);
	pid_t peer = fork();

	if (peer == 0) {
		alarm(SCENARIO_LIMIT_S);
		route_client(RDMA_PS_TCP, port);
		add_qp(&client);
		MUST(!rdma_connect(client.id, NULL));
		expect(&client, RDMA_CM_EVENT_ESTABLISHED);
		pause();
	}
	adopt_request();
	MUST(!rdma_accept(server.id, NULL));
	report(&server, EVENT_WAIT_MS);
	kill(peer, SIGKILL);
	report(&server, EVENT_WAIT_MS);
}

static void calls_out_of_order(void)
{
	open_side(&client, RDMA_PS_TCP);
	result("disconnect", rdma_disconnect(client.id));
	result("reject", rdma_reject(client.id, NULL, 0));
	result("bind", rdma_bind_addr(client.id, address(host, 0)));
	SAY("has device=%d", client.id->verbs != NULL);
	result("bind again", rdma_bind_addr(client.id, address(host, 0)));
	result("route", rdma_resolve_route(client.id, 100));
	result("connect", rdma_connect(client.id, WITH_DATA(0)));
	result("listen", rdma_listen(client.id, 1));
	result("listen again", rdma_listen(client.id, 1));
	result("resolve", rdma_resolve_addr(client.id, NULL, address(host, 9), 100));
	result("unknown space", rdma_create_id(client.channel, &server.id, NULL, 0x999));
}

static void bind_conflicts(void)
{
	unsigned port = start_listener(RDMA_PS_TCP);

	open_side(&client, RDMA_PS_TCP);
	result("same address", rdma_bind_addr(client.id, address(host, port)));
	result("wildcard", rdma_bind_addr(client.id, wildcard(port)));
	open_side(&server, RDMA_PS_UDP);
	result("other space", rdma_bind_addr(server.id, address(host, port)));
	rdma_destroy_id(listener.id);
	result("after destroy", rdma_bind_addr(client.id, address(host, port)));
}

static void interrupted(int signal)
{
	(void)signal;
}

static void channel_descriptor(void)
{
	struct rdma_cm_event *event;

	open_side(&client, RDMA_PS_TCP);
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = interrupted }, NULL);
	alarm(1);
	result("signalled", rdma_get_cm_event(client.channel, &event));
	fcntl(client.channel->fd, F_SETFL, O_NONBLOCK);
	result("non-blocking", rdma_get_cm_event(client.channel, &event));
	MUST(!rdma_resolve_addr(client.id, NULL, address(host, 9), 2000));
	SAY("readable=%d", is_readable(client.channel->fd, EVENT_WAIT_MS));
	rdma_destroy_id(client.id);
	SAY("readable after destroy=%d", is_readable(client.channel->fd, 0));
}

static void datagram_lookup(void)
{
	const struct rdma_ud_param *found = &client.event.param.ud;
	struct ibv_wc wc;

	prepare(RDMA_PS_UDP);
	result("connect 181", rdma_connect(client.id, WITH_DATA(181)));
	result("connect", rdma_connect(client.id, WITH_DATA(5)));
	adopt_request();
	SAY("request data=%d", listener.event.param.ud.private_data_len);
	MUST(!rdma_post_recv(server.id, NULL, server.buffer, 256, server.mr));
	result("accept", rdma_accept(server.id, WITH_DATA(5)));
	report(&client, EVENT_WAIT_MS);
	SAY("qkey=%#x qpn agrees=%d", found->qkey, found->qp_num == server.id->qp->qp_num);
	MUST(!rdma_post_ud_send(client.id, NULL, client.buffer, 10, client.mr, IBV_SEND_SIGNALED,
				ibv_create_ah(client.id->pd, &client.event.param.ud.ah_attr),
				found->qp_num));
	wc = completion("receive", server.id->recv_cq);
	SAY("length=%u grh=%d", wc.byte_len, !!(wc.wc_flags & IBV_WC_GRH));
}

static void datagram_nobody_listens(void)
{
	route_client(RDMA_PS_UDP, 9);
	add_qp(&client);
	MUST(!rdma_connect(client.id, NULL));
	report(&client, EVENT_WAIT_MS);
}

static void ib_port_space(void)
{
	prepare(RDMA_PS_IB);
	MUST(!rdma_connect(client.id, WITH_DATA(5)));
	adopt_request();
	MUST(!rdma_accept(server.id, WITH_DATA(5)));
	report(&client, EVENT_WAIT_MS);
	SAY("child space=%#x qp type=%d", server.id->ps, server.id->qp_type);
}

static void qp_of_the_application(void)
{
	struct rdma_conn_param param = { .qp_num = 0x1234 };
	struct ibv_qp_attr attr;
	int mask;

	route_client(RDMA_PS_TCP, start_listener(RDMA_PS_TCP));
	MUST(!rdma_connect(client.id, &param));
	adopt_request();
	SAY("request qpn=%#x", listener.event.param.conn.qp_num);
	MUST(!rdma_accept(server.id, NULL));
	report(&client, EVENT_WAIT_MS);
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		attr = (struct ibv_qp_attr){ .qp_state = state };
		MUST(!rdma_init_qp_attr(client.id, &attr, &mask));
		SAY("state %d mask=%#x", state, mask);
	}
	report(&server, QUIET_MS);
	result("establish", rdma_establish(client.id));
	report(&server, EVENT_WAIT_MS);
	report(&client, QUIET_MS);
}

static void migration(void)
{
	open_side(&client, RDMA_PS_TCP);
	MUST(!rdma_resolve_addr(client.id, NULL, address(host, 9), 2000));
	MUST(is_readable(client.channel->fd, EVENT_WAIT_MS));
	server.channel = rdma_create_event_channel();
	result("migrate", rdma_migrate_id(client.id, server.channel));
	report(&client, 0);
	report(&server, 0);
	result("to synchronous", rdma_migrate_id(client.id, NULL));
	result("route", rdma_resolve_route(client.id, 2000));
	add_qp(&client);
	result("connect", rdma_connect(client.id, NULL));
}

static void options(void)
{
	uint8_t tos = 32, timeout = 12;
	int on = 1;

	open_side(&client, RDMA_PS_TCP);
	result("tos", rdma_set_option(client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1));
	result("wrong size",
	       rdma_set_option(client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &on, sizeof(on)));
	result("timeout",
	       rdma_set_option(client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	result("unknown", rdma_set_option(client.id, RDMA_OPTION_ID, 99, &on, sizeof(on)));
}

int main(int argc, char **argv)
{
	static const struct scenario all[] = {
		SCENARIO(handshake),
		SCENARIO(depths_and_retries),
		SCENARIO(nobody_listens),
		SCENARIO(rejected),
		SCENARIO(private_data_limit),
		SCENARIO(orderly_close),
		SCENARIO(destroyed_while_connected),
		SCENARIO(peer_killed),
		SCENARIO(calls_out_of_order),
		SCENARIO(bind_conflicts),
		SCENARIO(channel_descriptor),
		SCENARIO(datagram_lookup),
		SCENARIO(datagram_nobody_listens),
		SCENARIO(ib_port_space),
		SCENARIO(qp_of_the_application),
		SCENARIO(migration),
		SCENARIO(options),
	};

	return run_scenarios(all, sizeof(all) / sizeof(*all), argc, argv);
}
