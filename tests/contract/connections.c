/* The corners of the handshake: giving up, crossing, own QPs, ECE, synchronous ids. */
#include "probe.h"

static void request(enum rdma_port_space space)
{
	prepare(space);
	MUST(!rdma_connect(client.id, NULL));
	adopt_request();
}

static void request_without_qps(struct rdma_conn_param *param)
{
	MUST(!rdma_connect(client.id, param));
	expect(&listener, RDMA_CM_EVENT_CONNECT_REQUEST);
	server.channel = listener.channel;
	server.id = listener.event.id;
}

static void say_param(const char *what, const struct rdma_conn_param *param)
{
	SAY("%s resources=%d depth=%d flow=%d retry=%d rnr=%d srq=%d", what,
	    param->responder_resources, param->initiator_depth, param->flow_control,
	    param->retry_count, param->rnr_retry_count, param->srq);
}

static void say_attr(struct rdma_cm_id *id, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };
	int mask;

	if (rdma_init_qp_attr(id, &attr, &mask)) {
		result("attr", -1);
		return;
	}
	SAY("attr %d mask=%#x access=%#x port=%d qkey=%#x in=%d out=%d timeout=%d retry=%d rnr=%d",
	    attr.qp_state, mask, attr.qp_access_flags, attr.port_num, attr.qkey,
	    attr.max_dest_rd_atomic, attr.max_rd_atomic, attr.timeout, attr.retry_cnt,
	    attr.rnr_retry);
}

static void defaults(void)
{
	request(RDMA_PS_TCP);
	say_param("request", &listener.event.param.conn);
	MUST(!rdma_accept(server.id, NULL));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED);
	say_param("reply", &client.event.param.conn);
	SAY("rnr timer %d timeout %d %d access %#x", query(&client).min_rnr_timer,
	    query(&client).timeout, query(&server).timeout, query(&client).qp_access_flags);
}

static void limits(void)
{
	prepare(RDMA_PS_TCP);
	result("deep",
	       rdma_connect(client.id, &(struct rdma_conn_param){ .initiator_depth = 200 }));
	MUST(!rdma_connect(client.id, &(struct rdma_conn_param){ .retry_count = 10,
								 .rnr_retry_count = 9,
								 .flow_control = 1,
								 .srq = 1 }));
	adopt_request();
	say_param("request", &listener.event.param.conn);
	result("deep accept",
	       rdma_accept(server.id, &(struct rdma_conn_param){ .responder_resources = 200 }));
	result("accept 197", rdma_accept(server.id, WITH_DATA(197)));
	SAY("qp state %d", query(&server).qp_state);
	report(&client, EVENT_WAIT_MS);
}

static void connector_leaves_early(void)
{
	request(RDMA_PS_TCP);
	rdma_destroy_qp(client.id);
	rdma_destroy_id(client.id);
	report(&server, QUIET_MS);
	result("accept", rdma_accept(server.id, NULL));
	SAY("qp state %d", query(&server).qp_state);
	result("reject", rdma_reject(server.id, NULL, 0));
}

static void connector_leaves_late(void)
{
	request(RDMA_PS_TCP);
	MUST(!rdma_accept(server.id, NULL));
	MUST(is_readable(client.channel->fd, EVENT_WAIT_MS));
	report(&server, QUIET_MS);
	rdma_destroy_qp(client.id);
	rdma_destroy_id(client.id);
	report(&server, EVENT_WAIT_MS);
	SAY("qp state %d", query(&server).qp_state);
}

static void acceptor_leaves_late(void)
{
	request(RDMA_PS_TCP);
	MUST(!rdma_accept(server.id, NULL));
	rdma_destroy_qp(server.id);
	rdma_destroy_id(server.id);
	usleep(QUIET_MS * 1000);
	report(&client, EVENT_WAIT_MS);
	SAY("qp state %d", query(&client).qp_state);
	fcntl(client.channel->fd, F_SETFL, O_NONBLOCK);
	report(&client, QUIET_MS);
}

static void listener_leaves(void)
{
	prepare(RDMA_PS_TCP);
	MUST(!rdma_connect(client.id, NULL));
	MUST(is_readable(listener.channel->fd, EVENT_WAIT_MS));
	rdma_destroy_id(listener.id);
	report(&client, EVENT_WAIT_MS);
	report(&listener, 0);
}

static void child_outlives_listener(void)
{
	request(RDMA_PS_TCP);
	rdma_destroy_id(listener.id);
	result("accept", rdma_accept(server.id, NULL));
	report(&client, EVENT_WAIT_MS);
}

static void channel_closed(void)
{
	establish(NULL);
	rdma_destroy_event_channel(client.channel);
	report(&server, EVENT_WAIT_MS);
}

static void notified(void)
{
	request(RDMA_PS_TCP);
	result("early", rdma_notify(server.id, IBV_EVENT_COMM_EST));
	MUST(!rdma_accept(server.id, NULL));
	result("accept again", rdma_accept(server.id, NULL));
	result("other event", rdma_notify(server.id, IBV_EVENT_QP_FATAL));
	result("notify", rdma_notify(server.id, IBV_EVENT_COMM_EST));
	report(&server, EVENT_WAIT_MS);
	result("again", rdma_notify(server.id, IBV_EVENT_COMM_EST));
	report(&client, EVENT_WAIT_MS);
	report(&server, QUIET_MS);
	result("reject", rdma_reject(server.id, NULL, 0));
	result("establish", rdma_establish(client.id));
}

static void disconnect_in_handshake(void)
{
	request(RDMA_PS_TCP);
	result("server", rdma_disconnect(server.id));
	result("client", rdma_disconnect(client.id));
	SAY("qp states %d %d", query(&client).qp_state, query(&server).qp_state);
	report(&client, QUIET_MS);
}

static void own_qp_attributes(void)
{
	route_client(RDMA_PS_TCP, start_listener(RDMA_PS_TCP));
	say_attr(client.id, IBV_QPS_RTS);
	result("no param", rdma_connect(client.id, NULL));
	request_without_qps(&(struct rdma_conn_param){ .qp_num = 0x111,
						       .responder_resources = 2,
						       .retry_count = 5,
						       .rnr_retry_count = 3,
						       .srq = 1 });
	say_attr(client.id, IBV_QPS_INIT);
	say_attr(client.id, IBV_QPS_RTR);
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_SQD; state++)
		say_attr(server.id, state);
	MUST(!rdma_accept(server.id, &(struct rdma_conn_param){ .qp_num = 0x222,
								.responder_resources = 3,
								.initiator_depth = 1,
								.rnr_retry_count = 6 }));
	expect(&client, RDMA_CM_EVENT_CONNECT_RESPONSE);
	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		say_attr(server.id, state);
		say_attr(client.id, state);
	}
	result("refuse the reply", rdma_reject(client.id, bytes, 5));
	report(&server, EVENT_WAIT_MS);
	say_attr(server.id, IBV_QPS_INIT);
}

static void establish_too_soon(void)
{
	route_client(RDMA_PS_TCP, start_listener(RDMA_PS_TCP));
	request_without_qps(&(struct rdma_conn_param){ .qp_num = 0x111 });
	result("establish", rdma_establish(server.id));
	report(&client, EVENT_WAIT_MS);
}

static void stale_connection(void)
{
	struct rdma_conn_param param = { .qp_num = 0x111 };
	struct side first;

	route_client(RDMA_PS_TCP, start_listener(RDMA_PS_TCP));
	request_without_qps(&param);
	MUST(!rdma_accept(server.id, &(struct rdma_conn_param){ .qp_num = 0x222 }));
	expect(&client, RDMA_CM_EVENT_CONNECT_RESPONSE);
	MUST(!rdma_establish(client.id));
	expect(&server, RDMA_CM_EVENT_ESTABLISHED);
	first = client;
	route_client(RDMA_PS_TCP, ntohs(rdma_get_src_port(listener.id)));
	MUST(!rdma_connect(client.id, &param));
	report(&client, EVENT_WAIT_MS);
	client = first;
	report(&client, EVENT_WAIT_MS);
	report(&server, QUIET_MS);
}

static void say_ece(const char *who, struct rdma_cm_id *id)
{
	struct ibv_ece ece = { 0 };

	MUST(!rdma_get_remote_ece(id, &ece));
	SAY("%s sees vendor=%#x options=%#x", who, ece.vendor_id, ece.options);
}

static void ece(void)
{
	route_client(RDMA_PS_TCP, start_listener(RDMA_PS_TCP));
	result("no vendor", rdma_set_local_ece(client.id, &(struct ibv_ece){ .options = 1 }));
	result("mask", rdma_set_local_ece(client.id, &(struct ibv_ece){ 1, 1, 1 }));
	result("set", rdma_set_local_ece(client.id, &(struct ibv_ece){ 0xabcdef, 0x11223344, 0 }));
	request_without_qps(&(struct rdma_conn_param){ .qp_num = 0x111 });
	say_ece("server", server.id);
	MUST(!rdma_set_local_ece(server.id, &(struct ibv_ece){ 0x123456, 0x55667788, 0 }));
	MUST(!rdma_accept(server.id, &(struct rdma_conn_param){ .qp_num = 0x222 }));
	expect(&client, RDMA_CM_EVENT_CONNECT_RESPONSE);
	say_ece("client", client.id);
	result("reject", rdma_reject_ece(client.id, NULL, 0));
	report(&server, EVENT_WAIT_MS);
}

static void datagram_refused(void)
{
	request(RDMA_PS_UDP);
	SAY("paths=%d qp state %d", server.id->route.num_paths, query(&server).qp_state);
	say_attr(server.id, IBV_QPS_RTR);
	result("reject 137", rdma_reject(server.id, bytes, 137));
	result("reject", rdma_reject(server.id, bytes, 5));
	report(&client, EVENT_WAIT_MS);
	SAY("'%s' qp state %d", client.data, query(&client).qp_state);
	result("accept", rdma_accept(server.id, NULL));
	result("disconnect", rdma_disconnect(client.id));
}

static void datagram_overlong_accept(void)
{
	request(RDMA_PS_UDP);
	result("accept 137", rdma_accept(server.id, WITH_DATA(137)));
	SAY("qp state %d", query(&server).qp_state);
	report(&client, EVENT_WAIT_MS);
}

static void qp_resources(void)
{
	struct ibv_qp_init_attr attr = { .cap = { 4, 4, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	struct ibv_srq_init_attr srq = { .attr = { 4, 1, 0 } };
	struct rdma_cm_id *id;

	route_client(RDMA_PS_TCP, 9);
	id = client.id;
	result("create", rdma_create_qp(id, NULL, &attr));
	SAY("cqs written back=%d context=%d own channels=%d", attr.send_cq == id->send_cq,
	    id->recv_cq->cq_context == id, id->send_cq_channel != id->recv_cq_channel);
	result("again", rdma_create_qp(id, NULL, &attr));
	result("ece with a qp", rdma_set_local_ece(id, &(struct ibv_ece){ 1, 1, 0 }));
	rdma_destroy_qp(id);
	SAY("cleared=%d", !id->qp && !id->send_cq && !id->recv_cq && !id->recv_cq_channel);
	result("srq", rdma_create_srq(id, NULL, &srq));
	result("srq again", rdma_create_srq(id, NULL, &srq));
	attr.send_cq = attr.recv_cq = ibv_create_cq(id->verbs, 4, NULL, NULL, 0);
	result("own cq", rdma_create_qp(id, ibv_alloc_pd(id->verbs), &attr));
	SAY("id has cq=%d pd follows=%d uses srq=%d", id->send_cq != NULL, id->pd == id->qp->pd,
	    id->qp->srq == id->srq);
}

static void srq_resources(void)
{
	struct ibv_srq_init_attr_ex untyped = { .attr = { 4, 1, 0 } };
	struct ibv_srq_init_attr attr = { .attr = { 4, 1, 0 } };
	struct ibv_pd *pd;

	route_client(RDMA_PS_TCP, 9);
	pd = client.id->pd;
	result("no type", rdma_create_srq_ex(client.id, &untyped));
	result("own pd", rdma_create_srq(client.id, ibv_alloc_pd(client.id->verbs), &attr));
	SAY("id keeps its pd=%d", client.id->pd == pd);
}

static void endpoint_without_qp_type(void)
{
	struct ibv_qp_init_attr attr = { .cap = { 4, 4, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP }, *info;
	struct rdma_cm_id *id;

	MUST(!rdma_getaddrinfo(host, "7471", &hints, &info));
	info->ai_qp_type = 0;
	result("without a qp", rdma_create_ep(&id, info, NULL, NULL));
	SAY("with a qp=%d", rdma_create_ep(&id, info, NULL, &attr));
}

static struct rdma_cm_id *endpoint(int flags, const char *port, enum rdma_port_space space)
{
	struct ibv_qp_init_attr attr = { .cap = { 4, 4, 1, 1, 0 } };
	struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = space }, *info;
	struct rdma_cm_id *id;

	MUST(!rdma_getaddrinfo(host, port, &hints, &info));
	MUST(!rdma_create_ep(&id, info, NULL, &attr));
	rdma_freeaddrinfo(info);
	return id;
}

static void synchronous(void)
{
	struct rdma_cm_id *passive = endpoint(RAI_PASSIVE, "7471", RDMA_PS_TCP);
	struct rdma_cm_id *active = endpoint(0, "7471", RDMA_PS_TCP);
	struct rdma_cm_id *child;

	SAY("qps %d %d event %d", passive->qp != NULL, active->qp != NULL, active->event->event);
	result("migrate", rdma_migrate_id(active, NULL));
	MUST(!rdma_listen(passive, 1));
	fcntl(active->channel->fd, F_SETFL, O_NONBLOCK);
	result("connect", rdma_connect(active, NULL));
	result("request", rdma_get_request(passive, &child));
	SAY("own channel=%d qp=%d event %d", child->channel != passive->channel, child->qp != NULL,
	    child->event->event);
	fcntl(child->channel->fd, F_SETFL, O_NONBLOCK);
	result("accept", rdma_accept(child, NULL));
	client.channel = active->channel;
	report(&client, EVENT_WAIT_MS);
	result("datagram", rdma_connect(endpoint(0, "9", RDMA_PS_UDP), NULL));
	start_listener(RDMA_PS_TCP);
	result("asynchronous listener", rdma_get_request(listener.id, &child));
}

static void event_names(void)
{
	for (int event = 0; event <= RDMA_CM_EVENT_TIMEWAIT_EXIT; event++)
		SAY("%s", rdma_event_str(event) + strlen("RDMA_CM_EVENT_"));
	SAY("%s", rdma_event_str(99));
	result("ack null", rdma_ack_cm_event(NULL));
}

int main(int argc, char **argv)
{
	static const struct scenario all[] = {
		SCENARIO(defaults),
		SCENARIO(limits),
		SCENARIO(connector_leaves_early),
		SCENARIO(connector_leaves_late),
		SCENARIO(acceptor_leaves_late),
		SCENARIO(listener_leaves),
		SCENARIO(child_outlives_listener),
		SCENARIO(channel_closed),
		SCENARIO(notified),
		SCENARIO(disconnect_in_handshake),
		SCENARIO(own_qp_attributes),
		SCENARIO(establish_too_soon),
		SCENARIO(stale_connection),
		SCENARIO(ece),
		SCENARIO(datagram_refused),
		SCENARIO(datagram_overlong_accept),
		SCENARIO(qp_resources),
		SCENARIO(srq_resources),
		SCENARIO(endpoint_without_qp_type),
		SCENARIO(synchronous),
		SCENARIO(event_names),
	};

	return run_scenarios(all, sizeof(all) / sizeof(*all), argc, argv);
}
