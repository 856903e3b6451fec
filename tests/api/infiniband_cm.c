/* The CM on the adapter infiniband. The listener is on the near host. */
#include <stdlib.h>

#include "pair.h"
#include "wire/hosts.h"

static const struct {
	enum rdma_port_space space;
	uint64_t prefix;
} spaces[] = { { RDMA_PS_TCP, RDMA_IB_IP_PS_TCP },
	       { RDMA_PS_UDP, RDMA_IB_IP_PS_UDP },
	       { RDMA_PS_IB, RDMA_IB_PS_IB } };

static void expect_gid(const struct sockaddr *address, const char *text)
{
	union ibv_gid gid;

	memcpy(&gid, &((const struct sockaddr_ib *)address)->sib_addr, sizeof(gid));
	ck_assert_int_eq(address->sa_family, AF_IB);
	ck_assert_str_eq(gid_text(&gid).text, text);
}

static struct ibv_qp_attr attr_for(struct rdma_cm_id *id, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state };

	assert_ok(rdma_init_qp_attr(id, &attr, &(int){ 0 }));
	return attr;
}

static void expect_path(struct rdma_cm_id *id, bool is_at_far)
{
	const struct ibv_sa_path_rec *path = id->route.path_rec;
	struct ibv_ah_attr av = attr_for(id, IBV_QPS_RTR).ah_attr;

	ck_assert_int_eq(be16toh(path->slid), is_at_far ? FAR_LID : NEAR_LID);
	ck_assert_int_eq(be16toh(path->dlid), is_at_far ? NEAR_LID : FAR_LID);
	ck_assert_str_eq(gid_text(&path->sgid).text, is_at_far ? FAR_GID : NEAR_GID);
	ck_assert_str_eq(gid_text(&path->dgid).text, is_at_far ? NEAR_GID : FAR_GID);
	ck_assert(av.dlid == be16toh(path->dlid) && !av.is_global);
}

static void greet_by_datagram(void)
{
	struct rdma_ud_param *peer = &client.event.param.ud;
	struct ibv_ah *ah = ibv_create_ah(client.id->pd, &peer->ah_attr);

	ck_assert(peer->ah_attr.dlid == NEAR_LID && !peer->ah_attr.is_global);
	assert_ok(rdma_post_ud_send(client.id, NULL, "hello", 6, NULL,
				    IBV_SEND_INLINE | IBV_SEND_SIGNALED, ah, peer->qp_num));
	completion(client.id->send_cq, IBV_WC_SUCCESS);
	assert_ok(ibv_destroy_ah(ah));
}

static void greet(int parent, struct sockaddr *address)
{
	connect_to(&client, address);
	if (client.id->qp_type == IBV_QPT_UD) {
		greet_by_datagram();
	} else {
		expect_path(client.id, true);
		send_text(&client, "hello");
	}
	hear(parent);
}

static void be_greeted(struct process peer)
{
	bool is_datagram = listener.id->qp_type == IBV_QPT_UD;

	tell(peer.fd, ntohs(rdma_get_src_port(listener.id)));
	take_request(&server);
	assert_ok(rdma_accept(server.id, NULL));
	if (!is_datagram)
		expect_path(server.id, false);
	ck_assert_int_eq(completion(server.id->recv_cq, IBV_WC_SUCCESS).slid, FAR_LID);
	ck_assert_str_eq((char *)server.buffer + (is_datagram ? sizeof(struct ibv_grh) : 0),
			 "hello");
	tell(peer.fd, 0);
	join(peer);
}

static void greet_by_ip(int parent, uint16_t space)
{
	open_end(&client, spaces[space].space);
	greet(parent, ip(NEAR, hear(parent)));
}

LOOP_TEST(an_ip_address_resolves_to_a_path_with_lids, COUNT(spaces))
{
	struct process peer;

	make_hosts_with("infiniband");
	peer = spawn_far(greet_by_ip, _i);
	open_end(&listener, spaces[_i].space);
	listen_at(ip(NEAR, 0));
	be_greeted(peer);
}

static void greet_by_gid(int parent, uint16_t space)
{
	open_end(&client, spaces[space].space);
	greet(parent, ib(NEAR_GID, spaces[space].prefix + hear(parent), UINT64_MAX));
	expect_gid(rdma_get_local_addr(client.id), FAR_GID);
}

/* Where the mask leaves the port out, a free one is chosen. */
static const struct {
	const char *gid;
	uint64_t mask;
} bindings[] = { { NEAR_GID, RDMA_IB_IP_PS_MASK | RDMA_IB_IP_PORT_MASK },
		 { NEAR_GID, RDMA_IB_IP_PS_MASK },
		 { "::", RDMA_IB_IP_PS_MASK } };

LOOP_TEST(af_ib_connects_by_the_ports_gid, COUNT(spaces) * COUNT(bindings))
{
	int space = _i % COUNT(spaces), binding = _i / COUNT(spaces);
	struct process peer;
	uint16_t port;

	make_hosts_with("infiniband");
	peer = spawn_far(greet_by_gid, space);
	open_end(&listener, spaces[space].space);
	port = listen_at(
		ib(bindings[binding].gid, spaces[space].prefix + PORT, bindings[binding].mask));
	ck_assert_int_eq(port == PORT, binding == 0);
	be_greeted(peer);
	expect_gid(rdma_get_local_addr(server.id), NEAR_GID);
}

static void be_rejected(int parent, uint16_t is_ethernet)
{
	assert_ok(is_ethernet ? unsetenv("URCM_ADAPTER") : setenv("URCM_PKEYS", "0x8001", 1));
	start_connecting(&client, ip(NEAR, hear(parent)));
	expect(&client, RDMA_CM_EVENT_REJECTED, 12);
}

LOOP_TEST(a_request_from_another_partition_or_link_layer_is_rejected, 2)
{
	struct process peer;

	make_hosts_with("infiniband");
	peer = spawn_far(be_rejected, _i);
	tell(peer.fd, listen_at(ip(NEAR, 0)));
	join(peer);
}

TEST(af_ib_binds_only_to_the_ports_gid)
{
	make_hosts_with("infiniband");
	open_end(&listener, RDMA_PS_IB);
	assert_fails(rdma_bind_addr(listener.id, ib(FAR_GID, 0, 0)), ENODEV);
	assert_fails(rdma_bind_addr(listener.id, ib("::ffff:" NEAR, 0, 0)), ENODEV);
	assert_ok(rdma_bind_addr(listener.id, ib(NEAR_GID, 0, 0)));
	ck_assert_ptr_nonnull(listener.id->verbs);
}

LOOP_TEST(a_gid_that_no_port_has_gives_no_route, 3)
{
	const char *gid = _i ? "fe80::275:7200:a4d:9" : "fe80::1";

	make_hosts_with("infiniband");
	open_end(&client, RDMA_PS_IB);
	assert_ok(rdma_resolve_addr(client.id, NULL, ib(gid, RDMA_IB_PS_IB + PORT, UINT64_MAX), 1));
	expect(&client, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	assert_ok(rdma_resolve_route(client.id, _i == 2 ? -1 : 10));
	expect(&client, RDMA_CM_EVENT_ROUTE_ERROR, -EINVAL);
}

static void connect_to_loopback_alias(int parent, uint16_t unused)
{
	connect_to(&client, ip("127.0.0.2", hear(parent)));
}

TEST(a_listener_on_any_loopback_address_is_found_from_another_process)
{
	struct process peer;

	make_hosts_with("infiniband");
	peer = spawn(connect_to_loopback_alias, 0);
	tell(peer.fd, listen_at(ip("127.0.0.2", 0)));
	accept_next(&server);
	join(peer);
}

TEST(an_ip_address_behind_a_router_does_not_resolve)
{
	make_hosts_with("infiniband");
	run("ip route add 10.88.0.0/24 via " FAR);
	open_end(&client, RDMA_PS_TCP);
	assert_ok(rdma_resolve_addr(client.id, NULL, ip("10.88.0.1", PORT), PATIENCE_MS));
	expect(&client, RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
}

static int set_path(uint16_t pkey)
{
	struct ibv_path_data data = { IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY |
					      IBV_PATH_FLAG_BIDIRECTIONAL,
				      .path = { .dgid = gid_of(NEAR_GID),
						.sgid = gid_of(FAR_GID),
						.dlid = htobe16(NEAR_LID),
						.slid = htobe16(FAR_LID),
						.pkey = htobe16(pkey),
						.qosclass_sl = htobe16(3),
						.mtu = IBV_MTU_512,
						.packetlifetime = 18 } };

	return rdma_set_option(client.id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof(data));
}

static void greet_along_own_path(int parent, uint16_t unused)
{
	open_end(&client, RDMA_PS_TCP);
	assert_ok(rdma_resolve_addr(client.id, NULL, ip(NEAR, hear(parent)), PATIENCE_MS));
	expect(&client, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	assert_fails(set_path(0x8002), EINVAL);
	assert_ok(set_path(0x8001));
	expect(&client, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	add_qp(&client);
	assert_ok(rdma_connect(client.id, NULL));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
	send_text(&client, "hello");
	hear(parent);
}

TEST(the_programs_own_path_sets_the_partition_sl_and_mtu)
{
	struct ibv_qp_attr attr;
	struct process peer;

	make_hosts_with("infiniband");
	assert_ok(setenv("URCM_PKEYS", "0xffff,0x8001", 1));
	peer = spawn_far(greet_along_own_path, 0);
	listen_at(ip(NEAR, 0));
	be_greeted(peer);
	assert_ok(ibv_query_qp(server.id->qp, &attr,
			       IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_PKEY_INDEX,
			       &(struct ibv_qp_init_attr){ 0 }));
	ck_assert(attr.pkey_index == 1 && attr.ah_attr.sl == 3 && attr.path_mtu == IBV_MTU_512);
}

static struct rdma_ud_param join_group(const char *host)
{
	open_end(&client, RDMA_PS_UDP);
	assert_ok(rdma_bind_addr(client.id, ip(host, 0)));
	add_qp(&client);
	post_recv(&client, 0, 1024);
	assert_ok(rdma_join_multicast(client.id, ip("239.1.2.3", 0), NULL));
	expect(&client, RDMA_CM_EVENT_MULTICAST_JOIN, 0);
	return client.event.param.ud;
}

static void send_to_group(int parent, uint16_t unused)
{
	struct rdma_ud_param group = join_group(FAR);
	struct ibv_ah *ah = ibv_create_ah(client.id->pd, &group.ah_attr);

	ck_assert_int_eq(hear(parent), group.ah_attr.dlid);
	assert_ok(rdma_post_ud_send(client.id, NULL, "all", 4, NULL,
				    IBV_SEND_INLINE | IBV_SEND_SIGNALED, ah, group.qp_num));
	completion(client.id->send_cq, IBV_WC_SUCCESS);
	assert_ok(ibv_destroy_ah(ah));
}

/* The MGID is IPoIB's, of RFC 4391, but with the signature that Linux's CM gives it. */
TEST(a_join_gives_every_host_the_same_mlid_and_mgid)
{
	struct rdma_ud_param group;
	struct process peer;

	make_hosts_with("infiniband");
	peer = spawn_far(send_to_group, 0);
	group = join_group(NEAR);
	ck_assert(group.ah_attr.dlid >= 0xc000 && group.ah_attr.dlid < 0xffff);
	ck_assert_str_eq(gid_text(&group.ah_attr.grh.dgid).text, "ff12:4001:ffff::f01:203");
	tell(peer.fd, group.ah_attr.dlid);
	ck_assert_int_eq(completion(client.id->recv_cq, IBV_WC_SUCCESS).slid, FAR_LID);
	ck_assert(gid_equal(&((struct ibv_grh *)client.buffer)->dgid, &group.ah_attr.grh.dgid));
	ck_assert_int_eq(ibv_attach_mcast(client.id->qp, &group.ah_attr.grh.dgid, NEAR_LID),
			 EINVAL);
	join(peer);
}
