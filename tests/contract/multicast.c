/* Joining and leaving IPv4 groups, and what a member receives. */
#include "probe.h"

#include <arpa/inet.h>

#define GROUP address("239.1.2.3", 0)

static void open_member(struct side *side)
{
	open_side(side, RDMA_PS_UDP);
	MUST(!rdma_bind_addr(side->id, address(host, 0)));
	add_qp(side);
}

static int join_with(struct side *side, uint32_t mask, uint32_t flags)
{
	return rdma_join_multicast_ex(
		side->id, &(struct rdma_cm_join_mc_attr_ex){ mask, flags, GROUP }, bytes);
}

static void join(struct side *side, uint32_t flags)
{
	open_member(side);
	MUST(!join_with(side, 3, flags));
	expect(side, RDMA_CM_EVENT_MULTICAST_JOIN);
	MUST(!rdma_post_recv(side->id, NULL, side->buffer, 256, side->mr));
}

static void send_to_group(struct side *side)
{
	struct rdma_ud_param *to = &side->event.param.ud;
	struct ibv_sge sge = { (uintptr_t)bytes, 6 };
	struct ibv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = IBV_WR_SEND,
				  .send_flags = IBV_SEND_INLINE,
				  .wr.ud = { ibv_create_ah(side->id->pd, &to->ah_attr), to->qp_num,
					     to->qkey } };

	MUST(wr.wr.ud.ah && !ibv_post_send(side->id->qp, &wr, &(struct ibv_send_wr *){ NULL }));
}

static void say_count(const char *who, struct side *side)
{
	struct ibv_wc wc[4];

	usleep(QUIET_MS * 1000);
	SAY("%s has %d", who, ibv_poll_cq(side->id->recv_cq, 4, wc));
}

static void the_event(void)
{
	const struct rdma_ud_param *ud = &client.event.param.ud;
	char group[INET6_ADDRSTRLEN];

	join(&client, RDMA_MC_JOIN_FLAG_FULLMEMBER);
	SAY("status=%d context=%d length=%d qpn=%#x qkey=%#x", client.event.status,
	    ud->private_data == bytes, ud->private_data_len, ud->qp_num, ud->qkey);
	SAY("%s global=%d port=%d hops=%d class=%d lid=%d",
	    inet_ntop(AF_INET6, &ud->ah_attr.grh.dgid, group, sizeof(group)), ud->ah_attr.is_global,
	    ud->ah_attr.port_num, ud->ah_attr.grh.hop_limit, ud->ah_attr.grh.traffic_class,
	    ud->ah_attr.dlid);
}

static void delivery(void)
{
	struct ibv_wc wc;

	join(&server, RDMA_MC_JOIN_FLAG_FULLMEMBER);
	join(&client, RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER);
	send_to_group(&client);
	wc = completion("receive", server.id->recv_cq);
	SAY("length=%u grh=%d from the sender=%d '%s'", wc.byte_len, wc.wc_flags & IBV_WC_GRH,
	    wc.src_qp == client.id->qp->qp_num, server.buffer + 40);
	SAY("to %s", inet_ntoa(*(struct in_addr *)(server.buffer + 36)));
	say_count("the sender", &client);
}

static void leaving(void)
{
	join(&server, RDMA_MC_JOIN_FLAG_FULLMEMBER);
	join(&client, RDMA_MC_JOIN_FLAG_FULLMEMBER);
	result("another group", rdma_leave_multicast(server.id, address("239.1.2.4", 0)));
	result("another port", rdma_leave_multicast(server.id, address("239.1.2.3", 1)));
	result("leave", rdma_leave_multicast(server.id, GROUP));
	result("again", rdma_leave_multicast(server.id, GROUP));
	send_to_group(&client);
	completion("its own", client.id->recv_cq);
	say_count("the other", &server);
}

static void leaving_early(void)
{
	open_member(&client);
	MUST(!rdma_join_multicast(client.id, GROUP, NULL) &&
	     is_readable(client.channel->fd, EVENT_WAIT_MS));
	result("leave", rdma_leave_multicast(client.id, GROUP));
	report(&client, QUIET_MS);
}

static void refusals(void)
{
	open_side(&server, RDMA_PS_UDP);
	result("unbound", rdma_join_multicast(server.id, GROUP, NULL));
	MUST(!rdma_bind_addr(server.id, wildcard(0)));
	result("wildcard", rdma_join_multicast(server.id, GROUP, NULL));
	open_side(&server, RDMA_PS_TCP);
	MUST(!rdma_bind_addr(server.id, address(host, 0)));
	result("connected space", rdma_join_multicast(server.id, GROUP, NULL));
	route_client(RDMA_PS_UDP, 9);
	result("routed", rdma_join_multicast(client.id, GROUP, NULL));
	open_member(&client);
	result("no group", rdma_join_multicast(client.id, wildcard(0), NULL));
	result("no flags", join_with(&client, 1, 0));
	result("unknown flag", join_with(&client, 3, 2));
	result("unknown attribute", join_with(&client, 7, 0));
}

static void attaching(void)
{
	const union ibv_gid *gid = &client.event.param.ud.ah_attr.grh.dgid;

	join(&client, RDMA_MC_JOIN_FLAG_FULLMEMBER);
	result("again", ibv_attach_mcast(client.id->qp, gid, 0));
	result("destroy", ibv_destroy_qp(client.id->qp));
	result("detach", ibv_detach_mcast(client.id->qp, gid, 0));
	result("again", ibv_detach_mcast(client.id->qp, gid, 0));
	result("unicast",
	       ibv_attach_mcast(client.id->qp, &client.id->route.addr.addr.ibaddr.sgid, 0));
	result("destroy", ibv_destroy_qp(client.id->qp));
}

int main(int argc, char **argv)
{
	static const struct scenario all[] = {
		SCENARIO(the_event),	 SCENARIO(delivery), SCENARIO(leaving),
		SCENARIO(leaving_early), SCENARIO(refusals), SCENARIO(attaching),
	};

	return run_scenarios(all, sizeof(all) / sizeof(*all), argc, argv);
}
