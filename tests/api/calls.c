/* The rdma_* calls where the probes cannot go: misuse that crashes librdmacm, and limits. */
#include <linux/capability.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ends.h"
#include "process.h"

TEST(calls_on_an_id_without_a_device_fail_and_change_nothing)
{
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC };
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT };
	struct ibv_wc wc;
	int mask;

	open_end(&client, RDMA_PS_TCP);
	assert_fails(rdma_resolve_route(client.id, 1), EINVAL);
	assert_fails(rdma_connect(client.id, NULL), EINVAL);
	assert_fails(rdma_connect(client.id, &(struct rdma_conn_param){ 0 }), EINVAL);
	assert_fails(rdma_accept(client.id, NULL), EINVAL);
	assert_fails(rdma_establish(client.id), EINVAL);
	assert_fails(rdma_disconnect(client.id), EINVAL);
	assert_fails(rdma_create_qp(client.id, NULL, &init), EINVAL);
	assert_fails(rdma_create_srq(client.id, NULL, &(struct ibv_srq_init_attr){ 0 }), EINVAL);
	assert_fails(rdma_init_qp_attr(client.id, &attr, &mask), EINVAL);
	assert_fails(rdma_post_sendv(client.id, NULL, NULL, 0, 0), EINVAL);
	assert_fails(rdma_post_recvv(client.id, NULL, NULL, 0), EINVAL);
	assert_fails(rdma_get_send_comp(client.id, &wc), EINVAL);
	assert_null(rdma_reg_msgs(client.id, &wc, sizeof(wc)), EINVAL);
	rdma_destroy_qp(client.id);
	rdma_destroy_srq(client.id);
	connect_pair();
	exchange(&client, &server);
}

TEST(null_pointers_are_refused)
{
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;

	route_to(&client, ip("127.0.0.1", 9));
	assert_fails(rdma_create_id(client.channel, NULL, NULL, RDMA_PS_TCP), EINVAL);
	assert_fails(rdma_create_ep(&id, NULL, NULL, NULL), EINVAL);
	assert_fails(rdma_create_ep(&id, &(struct rdma_addrinfo){ .ai_port_space = RDMA_PS_TCP },
				    NULL, NULL),
		     EINVAL);
	assert_fails(rdma_get_cm_event(NULL, &event), EINVAL);
	assert_fails(rdma_get_cm_event(client.channel, NULL), EINVAL);
	assert_fails(rdma_destroy_id(NULL), EINVAL);
	assert_fails(rdma_listen(NULL, 0), EINVAL);
	assert_fails(rdma_migrate_id(NULL, NULL), EINVAL);
	assert_fails(rdma_get_request(NULL, &id), EINVAL);
	assert_fails(rdma_create_qp(client.id, NULL, NULL), EINVAL);
	assert_fails(rdma_init_qp_attr(client.id, NULL, NULL), EINVAL);
	assert_fails(rdma_get_remote_ece(client.id, NULL), EINVAL);
	assert_fails(rdma_getaddrinfo("127.0.0.1", NULL, NULL, NULL), EINVAL);
	rdma_destroy_event_channel(NULL);
	rdma_destroy_ep(NULL);
	rdma_freeaddrinfo(NULL);
}

/* In both port spaces, and with either answer. No message has room for that length. */
LOOP_TEST(null_private_data_is_none_whatever_its_length, 4)
{
	static const uint8_t zeros[UINT8_MAX];
	struct rdma_conn_param param = { .private_data_len = UINT8_MAX };
	bool is_datagram = _i & 1, is_accepted = _i & 2;

	open_end(&listener, is_datagram ? RDMA_PS_UDP : RDMA_PS_TCP);
	open_end(&client, listener.id->ps);
	route_to(&client, ip("127.0.0.1", listen_at(ip("127.0.0.1", 0))));
	add_qp(&client);
	assert_ok(rdma_connect(client.id, &param));
	take_request(&server);
	ck_assert_mem_eq(listener.data, zeros, sizeof(zeros));
	if (is_accepted) {
		assert_ok(rdma_accept(server.id, &param));
		expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
	} else {
		assert_ok(rdma_reject(server.id, NULL, UINT8_MAX));
		expect(&client, is_datagram ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_REJECTED,
		       is_datagram ? 2 : 28);
	}
	ck_assert_mem_eq(client.data, zeros, sizeof(zeros));
}

TEST(an_accept_with_neither_qp_nor_parameters_can_be_made_good)
{
	start_connecting(&client, ip("127.0.0.1", listen_at(ip("127.0.0.1", 0))));
	assert_fails(rdma_accept(client.id, NULL), EINVAL);
	assert_fails(rdma_accept(listener.id, &(struct rdma_conn_param){ 0 }), EINVAL);
	expect(&listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	assert_fails(rdma_accept(listener.event.id, NULL), EINVAL);
	assert_ok(rdma_accept(listener.event.id, &(struct rdma_conn_param){ .qp_num = 0x1234 }));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
}

TEST(a_failed_call_leaves_the_qp_and_the_cqs_as_they_were)
{
	struct ibv_qp_init_attr huge = { .cap = { 1, 1, 1, 1, 1 << 20 }, .qp_type = IBV_QPT_RC };

	route_to(&client, ip("127.0.0.1", 9));
	assert_fails(rdma_create_qp(client.id, NULL, &huge), EINVAL);
	ck_assert(!client.id->send_cq && !client.id->recv_cq_channel && !huge.send_cq);
	add_qp(&client);
	assert_fails(rdma_disconnect(client.id), EINVAL);
	ck_assert_int_eq(qp_state(client.id->qp), IBV_QPS_INIT);
}

static struct ibv_cq *new_cq(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq = ibv_create_cq(client.id->verbs, DEPTH, NULL, channel, 0);

	ck_assert_ptr_nonnull(cq);
	return cq;
}

/* Give the client's id one channel for both directions, and one CQ or two. */
static void store_own_cqs(bool is_one_cq)
{
	struct rdma_cm_id *id = client.id;

	id->send_cq_channel = id->recv_cq_channel = ibv_create_comp_channel(id->verbs);
	id->recv_cq = new_cq(id->recv_cq_channel);
	id->send_cq = is_one_cq ? id->recv_cq : new_cq(id->send_cq_channel);
}

LOOP_TEST(a_cq_or_channel_for_both_directions_is_destroyed_once, 2)
{
	struct rdma_cm_id *id;
	int descriptors;

	route_to(&client, ip("127.0.0.1", 9));
	id = client.id;
	add_small_qp(id);
	rdma_destroy_qp(id);
	descriptors = count_descriptors();
	store_own_cqs(_i);
	add_qp(&client);
	rdma_destroy_qp(id);
	ck_assert(!id->send_cq && !id->recv_cq && !id->send_cq_channel && !id->recv_cq_channel);
	ck_assert_int_eq(count_descriptors(), descriptors);
}

TEST(a_send_cq_without_a_receive_cq_is_left_to_the_program)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC };
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;

	route_to(&client, ip("127.0.0.1", 9));
	channel = client.id->send_cq_channel = ibv_create_comp_channel(client.id->verbs);
	cq = client.id->send_cq = new_cq(channel);
	attr.recv_cq = new_cq(NULL);
	assert_ok(rdma_create_qp(client.id, NULL, &attr));
	rdma_destroy_qp(client.id);
	ck_assert(client.id->send_cq == cq && client.id->send_cq_channel == channel);
	assert_ok(ibv_destroy_cq(cq) || ibv_destroy_comp_channel(channel));
}

TEST(calls_that_destroy_no_qp_leave_the_programs_cqs_alone)
{
	struct ibv_qp_init_attr attr = { .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC };
	struct ibv_srq_init_attr huge = { .attr = { UINT32_MAX, 1 } };
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;

	route_to(&client, ip("127.0.0.1", 9));
	store_own_cqs(true);
	cq = client.id->recv_cq;
	channel = client.id->recv_cq_channel;
	attr.recv_cq = new_cq(NULL);
	assert_fails(rdma_create_qp(client.id, NULL, &attr), EINVAL);
	assert_fails(rdma_create_srq(client.id, NULL, &huge), EINVAL);
	ck_assert(client.id->send_cq == cq && client.id->recv_cq == cq);
	rdma_destroy_ep(client.id);
	assert_ok(ibv_destroy_cq(cq) || ibv_destroy_comp_channel(channel));
}

/* The first look has failed when rdma_connect returns. A slow machine gets more rounds. */
TEST(a_listener_that_comes_a_moment_late_is_found)
{
	struct pollfd channels[2] = { { .events = POLLIN }, { .events = POLLIN } };

	for (int round = 0; round < 50 && !channels[0].revents; round++) {
		uint16_t port = listen_at(ip("127.0.0.1", 0));

		close_id(&listener);
		start_connecting(&client, ip("127.0.0.1", port));
		listen_at(ip("127.0.0.1", port));
		channels[0].fd = listener.channel->fd;
		channels[1].fd = client.channel->fd;
		poll(channels, 2, PATIENCE_MS);
		close_id(&client);
		close_id(&listener);
	}
	ck_assert(channels[0].revents);
}

TEST(a_full_backlog_delays_a_request_until_one_is_fetched)
{
	static struct end second, second_server;

	open_end(&listener, RDMA_PS_TCP);
	assert_ok(rdma_bind_addr(listener.id, ip("127.0.0.1", 0)));
	assert_ok(rdma_listen(listener.id, 1));
	start_connecting(&client, rdma_get_local_addr(listener.id));
	start_connecting(&second, rdma_get_local_addr(listener.id));
	expect_nothing(&second);
	take_request(&server);
	take_request(&second_server);
	ck_assert_uint_eq(listener.event.param.conn.qp_num, second.id->qp->qp_num);
}

TEST(a_full_backlog_refuses_a_lookup)
{
	static struct end second;

	open_end(&listener, RDMA_PS_UDP);
	assert_ok(rdma_bind_addr(listener.id, ip("127.0.0.1", 0)));
	assert_ok(rdma_listen(listener.id, 1));
	open_end(&client, RDMA_PS_UDP);
	open_end(&second, RDMA_PS_UDP);
	start_connecting(&client, rdma_get_local_addr(listener.id));
	start_connecting(&second, rdma_get_local_addr(listener.id));
	expect(&second, RDMA_CM_EVENT_UNREACHABLE, 2);
}

TEST(low_ports_need_the_capability)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	assert_ok(syscall(SYS_capset, &header, none));
	open_end(&client, RDMA_PS_TCP);
	assert_fails(rdma_bind_addr(client.id, ip("127.0.0.1", 1023)), EACCES);
}

TEST(loopback_addresses_are_distinct)
{
	static struct end other;
	uint16_t port = listen_at(ip("127.0.0.2", 0));

	open_end(&other, RDMA_PS_TCP);
	assert_ok(rdma_bind_addr(other.id, ip("127.0.0.3", port)));
	start_connecting(&client, ip("127.0.0.2", port));
	take_request(&server);
	ck_assert_mem_eq(rdma_get_local_addr(server.id), ip("127.0.0.2", port),
			 sizeof(struct sockaddr_in));
}

TEST(a_path_record_can_stand_in_for_resolving_the_route)
{
	struct ibv_path_data paths[2] = {
		{ .flags = IBV_PATH_FLAG_ALTERNATE },
		{ .flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
		  .path = { .pkey = 0xffff,
			    .mtu = 0x80 | IBV_MTU_512,
			    .packetlifetime = 0x80 | 10,
			    .tclass = 8,
			    .flowlabel_hoplimit = htobe32(0x12345 << 8 | 9) } }
	};
	const struct ibv_sa_path_rec *seen;

	open_end(&client, RDMA_PS_TCP);
	assert_fails(rdma_set_option(client.id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, paths,
				     sizeof(paths)),
		     EINVAL);
	assert_ok(rdma_resolve_addr(client.id, NULL, ip("127.0.0.1", listen_at(ip("127.0.0.1", 0))),
				    1));
	expect(&client, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	paths[1].path.sgid = client.id->route.addr.addr.ibaddr.sgid;
	paths[1].path.dgid = client.id->route.addr.addr.ibaddr.dgid;
	assert_ok(rdma_set_option(client.id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, paths,
				  sizeof(paths)));
	expect(&client, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	add_qp(&client);
	assert_ok(rdma_connect(client.id, NULL));
	take_request(&server);
	seen = server.id->route.path_rec;
	ck_assert(seen->mtu == IBV_MTU_512 && seen->traffic_class == 8 && seen->hop_limit == 9);
	ck_assert_uint_eq(be32toh(seen->flow_label), 0x12345);
}

TEST(the_listed_devices_are_those_of_the_ids)
{
	int count;
	struct ibv_context **devices = rdma_get_devices(&count);

	route_to(&client, ip("127.0.0.1", 9));
	ck_assert_int_eq(count, 1);
	ck_assert_ptr_eq(devices[0], client.id->verbs);
	ck_assert_ptr_null(devices[1]);
	close_id(&client);
	ck_assert_str_eq(ibv_get_device_name(devices[0]->device), "urcm0");
	rdma_free_devices(devices);
}

/* Wherever in starting up the descriptors run out, the call fails and a later one works. */
LOOP_TEST(a_lack_of_descriptors_is_an_error_that_passes, 9)
{
	int lowest_free = dup(0);
	struct rlimit old;

	close(lowest_free);
	assert_ok(getrlimit(RLIMIT_NOFILE, &old));
	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ lowest_free + _i, old.rlim_max }));
	assert_null(rdma_create_event_channel(), EMFILE);
	assert_ok(setrlimit(RLIMIT_NOFILE, &old));
	connect_pair();
	exchange(&client, &server);
}
