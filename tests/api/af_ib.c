/* AF_IB against itself and against IP, in every port space. */
#include "ends.h"

#define GID "::ffff:127.0.0.1"

enum { HEADER = 36 };

static const struct {
	enum rdma_port_space space;
	uint64_t prefix;
	enum ibv_qp_type qp_type;
	uint8_t request_size, reply_size;
} kinds[] = {
	{ RDMA_PS_TCP, RDMA_IB_IP_PS_TCP, IBV_QPT_RC, 92, 196 },
	{ RDMA_PS_UDP, RDMA_IB_IP_PS_UDP, IBV_QPT_UD, 216, 136 },
	{ RDMA_PS_IB, RDMA_IB_PS_IB, IBV_QPT_RC, 92, 196 },
	{ RDMA_PS_IB, RDMA_IB_PS_IB, IBV_QPT_UD, 216, 136 },
};

static uint8_t data[256];

/* Only rdma_create_ep can choose the QP type of an id, so these begin as endpoints. */
static void open_as(struct end *end, int kind, struct sockaddr *from, struct sockaddr *to)
{
	struct rdma_addrinfo info = { .ai_flags = to ? 0 : RAI_PASSIVE,
				      .ai_port_space = kinds[kind].space,
				      .ai_qp_type = kinds[kind].qp_type,
				      .ai_src_addr = from,
				      .ai_dst_addr = to };

	assert_ok(rdma_create_ep(&end->id, &info, NULL, NULL));
	end->channel = rdma_create_event_channel();
	assert_ok(rdma_migrate_id(end->id, end->channel));
	if (to)
		add_qp(end);
	else
		assert_ok(rdma_listen(end->id, 0));
}

static uint16_t listener_port(void)
{
	return ntohs(rdma_get_src_port(listener.id));
}

static void open_ib_client(int kind)
{
	open_as(&client, kind, NULL, ib(GID, kinds[kind].prefix + listener_port(), UINT64_MAX));
}

static int connect_with(uint8_t length)
{
	return rdma_connect(client.id, &(struct rdma_conn_param){ .private_data = data,
								  .private_data_len = length,
								  .rnr_retry_count = 7 });
}

static void connect_at_the_limit(uint8_t limit, uint8_t seen_length)
{
	assert_fails(connect_with(limit + 1), EINVAL);
	assert_ok(connect_with(limit));
	take_request(&server);
	ck_assert_uint_eq(listener.event.param.conn.private_data_len, seen_length);
}

static void accept_and_talk(int kind)
{
	struct ibv_ah *ah;

	memset(data, 0x77, sizeof(data));
	assert_ok(rdma_accept(server.id, &(struct rdma_conn_param){
						 .private_data = data,
						 .private_data_len = kinds[kind].reply_size }));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
	ck_assert_uint_eq(client.event.param.conn.private_data_len, kinds[kind].reply_size);
	ck_assert_mem_eq(client.data, data, kinds[kind].reply_size);
	if (kinds[kind].qp_type == IBV_QPT_RC) {
		exchange(&client, &server);
		return;
	}
	ah = ibv_create_ah(client.id->pd, &client.event.param.ud.ah_attr);
	assert_ok(rdma_post_ud_send(client.id, NULL, "datagram", 9, NULL, IBV_SEND_INLINE, ah,
				    client.event.param.ud.qp_num));
	completion(server.id->recv_cq, IBV_WC_SUCCESS);
	ck_assert_str_eq((char *)server.buffer + 40, "datagram");
	assert_ok(ibv_destroy_ah(ah));
}

LOOP_TEST(ib_connects_to_ib, COUNT(kinds))
{
	const struct sockaddr_ib *local, *peer;

	open_as(&listener, _i, ib(GID, 0, 0), NULL);
	open_ib_client(_i);
	memset(data, 0x11, sizeof(data));
	connect_at_the_limit(kinds[_i].request_size, kinds[_i].request_size);
	ck_assert_msg(listener.data[0] == 0, "byte 0 is the header's version");
	ck_assert_mem_eq(listener.data + 1, data, kinds[_i].request_size - 1);

	local = (struct sockaddr_ib *)rdma_get_local_addr(server.id);
	peer = (struct sockaddr_ib *)rdma_get_peer_addr(server.id);
	ck_assert_mem_eq(&local->sib_addr, &((struct sockaddr_ib *)ib(GID, 0, 0))->sib_addr, 16);
	ck_assert_uint_eq(be64toh(local->sib_sid), kinds[_i].prefix + listener_port());
	ck_assert_uint_eq(local->sib_sid_mask, UINT64_MAX);
	ck_assert_int_eq(peer->sib_family, AF_IB);
	ck_assert_uint_eq(peer->sib_sid, 0);
	ck_assert_int_eq(ib_addr_any(&peer->sib_addr), kinds[_i].qp_type == IBV_QPT_UD);
	accept_and_talk(_i);
}

/* Version 0, IPv4, port 0x1234, and 127.0.0.1 twice. */
static const uint8_t header[HEADER] = { 0, 0x40, 0x12,	     0x34, [16] = 127, 0,
					0, 1,	 [32] = 127, 0,	   0,	       1 };

LOOP_TEST(ib_connects_to_ip_with_a_header_of_its_own, COUNT(kinds))
{
	open_as(&listener, _i, ip("127.0.0.1", 0), NULL);
	open_ib_client(_i);
	memcpy(memset(data, 0x11, sizeof(data)), header, HEADER);
	connect_at_the_limit(kinds[_i].request_size, kinds[_i].request_size - HEADER);
	ck_assert_mem_eq(listener.data, data + HEADER, kinds[_i].request_size - HEADER);
	ck_assert_mem_eq(rdma_get_peer_addr(server.id), ip("127.0.0.1", 0x1234),
			 sizeof(struct sockaddr_in));
	accept_and_talk(_i);
}

LOOP_TEST(without_one_it_is_refused, COUNT(kinds))
{
	open_as(&listener, _i, ip("127.0.0.1", 0), NULL);
	open_ib_client(_i);
	assert_ok(connect_with(8));
	if (kinds[_i].qp_type == IBV_QPT_RC)
		expect(&client, RDMA_CM_EVENT_REJECTED, 28);
	else
		expect(&client, RDMA_CM_EVENT_UNREACHABLE, 2);
}

LOOP_TEST(ip_connects_to_ib_which_sees_the_header, COUNT(kinds))
{
	open_as(&listener, _i, ib(GID, 0, 0), NULL);
	open_as(&client, _i, NULL, ip("127.0.0.1", listener_port()));
	memset(data, 0x11, sizeof(data));
	connect_at_the_limit(kinds[_i].request_size - HEADER, kinds[_i].request_size);
	ck_assert_mem_eq(listener.data, header, 2);
	ck_assert_mem_eq(listener.data + 4, header + 4, HEADER - 4);
	ck_assert_mem_eq(listener.data + HEADER, data, kinds[_i].request_size - HEADER);
	ck_assert_int_eq(rdma_get_local_addr(server.id)->sa_family, AF_IB);
	accept_and_talk(_i);
}

TEST(an_endpoint_puts_the_header_from_its_addrinfo_in_front)
{
	struct rdma_addrinfo info = { .ai_port_space = RDMA_PS_TCP,
				      .ai_connect = (void *)header,
				      .ai_connect_len = HEADER };

	info.ai_dst_addr = ib(GID, RDMA_IB_IP_PS_TCP + listen_at(ip("127.0.0.1", 0)), UINT64_MAX);
	assert_ok(rdma_create_ep(&client.id, &info, NULL, NULL));
	client.channel = rdma_create_event_channel();
	assert_ok(rdma_migrate_id(client.id, client.channel));
	memcpy(data, "mine", 5);
	connect_at_the_limit(56, 56);
	ck_assert_str_eq((char *)listener.data, "mine");
}

TEST(an_ib_space_id_can_listen_in_the_tcp_space)
{
	open_end(&listener, RDMA_PS_IB);
	start_connecting(&client, ip("127.0.0.1",
				     listen_at(ib(GID, RDMA_IB_IP_PS_TCP, RDMA_IB_IP_PS_MASK))));
	take_request(&server);
	ck_assert_int_eq(server.id->ps, RDMA_PS_IB);
}

TEST(any_service_id_may_be_asked_for)
{
	start_connecting(&client, ib(GID, 0x1234567812345678, 0));
	expect(&client, RDMA_CM_EVENT_REJECTED, 8);
}

TEST(a_gid_is_the_ip_address_when_it_comes_to_ports)
{
	uint16_t port = listen_at(ip("127.0.0.1", 0));

	open_end(&client, RDMA_PS_TCP);
	assert_fails(rdma_bind_addr(client.id, ib(GID, port, RDMA_IB_IP_PORT_MASK)), EADDRINUSE);
	assert_fails(rdma_bind_addr(client.id, ib("2001:db8::1", 0, 0)), EADDRNOTAVAIL);
}

TEST(a_listener_refuses_another_qp_type)
{
	open_as(&listener, 2, ib(GID, 0, 0), NULL);
	open_ib_client(3);
	assert_ok(connect_with(0));
	expect(&client, RDMA_CM_EVENT_UNREACHABLE, 2);
}

TEST(the_old_number_of_the_ib_space_still_works)
{
	open_end(&listener, 0x0003);
	open_end(&client, RDMA_PS_IB);
	connect_pair();
	ck_assert_int_eq(server.id->ps, RDMA_PS_IB);
}

TEST(getaddrinfo_writes_an_ipv4_node_as_its_gid)
{
	struct rdma_addrinfo hints = { .ai_flags = RAI_FAMILY | RAI_NUMERICHOST,
				       .ai_family = AF_IB },
			     *info;

	ck_assert_int_eq(rdma_getaddrinfo("127.0.0.1", "7", &hints, &info), 0);
	ck_assert_mem_eq(info->ai_dst_addr, ib(GID, RDMA_IB_IP_PS_TCP + 7, UINT64_MAX),
			 sizeof(struct sockaddr_ib));
	rdma_freeaddrinfo(info);
}
