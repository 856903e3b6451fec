/* The GID table, several devices, and what happens to them when interfaces change. */
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "pair.h"
#include "wire/hosts.h"

/* A new host, with 10.1.0.1 on one and 10.2.0.1 on two. Their far ends are far-one and far-two. */
static void make_host(const char *nics)
{
	assert_ok(unshare(CLONE_NEWNET));
	run("ip link set lo up && n=0 && for l in one two; do n=$((n + 1)); printf '%s\\n' "
	    "\"link add $l type veth peer name far-$l\" \"link set $l addrgenmode none\" "
	    "\"link set far-$l addrgenmode none\" \"addr add 10.$n.0.1/24 dev $l\" "
	    "\"link set far-$l up\" \"link set $l up\"; done | ip -batch -");
	assert_ok(setenv("URCM_NIC", nics, 1));
}

static struct ibv_context *open_device(int index)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = ibv_open_device(list[index]);

	ck_assert_ptr_nonnull(context);
	ibv_free_device_list(list);
	return context;
}

static void expect_devices(const char *names)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	char text[256] = "";

	for (int i = 0, length = 0; list[i]; i++)
		length += sprintf(text + length, "%s%s", i ? " " : "", list[i]->name);
	ck_assert_str_eq(text, names);
	ibv_free_device_list(list);
}

/* @others are the entries other than those of the main address, in order. */
static void expect_gids(struct ibv_context *context, const char *main_address, const char *others)
{
	struct ibv_gid_entry entries[16];
	ssize_t count = ibv_query_gid_table(context, entries, COUNT(entries), 0);
	char text[256] = "";

	ck_assert_int_ge(count, 5);
	for (int i = 0, length = 0; i < count; i++) {
		struct gid_text gid = gid_text(&entries[i].gid);

		if (entries[i].gid_index <= 3 || i == count - 1)
			ck_assert_str_eq(gid.text, main_address);
		else
			length += sprintf(text + length, "%s%s", length ? " " : "", gid.text);
	}
	ck_assert_uint_eq(entries[3].gid_index, 3);
	ck_assert_str_eq(text, others);
}

/* GID changes before it are passed over, since their number depends on timing. */
static void expect_port_event(struct ibv_context *context, enum ibv_event_type type)
{
	struct ibv_async_event event;

	do {
		ck_assert(is_readable(context->async_fd, PATIENCE_MS));
		assert_ok(ibv_get_async_event(context, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type == IBV_EVENT_GID_CHANGE && type != IBV_EVENT_GID_CHANGE);
	ck_assert_int_eq(event.event_type, type);
}

static const struct {
	const char *setup, *main_address, *others;
} hosts[] = {
	{ "true", "10.1.0.1", "10.2.0.1" },
	{ "ip route add default via 10.2.0.9", "10.2.0.1", "10.1.0.1" },
	{ "ip route add default via 10.1.0.9 metric 9 && ip route add default via 10.2.0.9 metric "
	  "5",
	  "10.2.0.1", "10.1.0.1" },
	{ "ip link set far-one down", "10.2.0.1", "" },
	/* WSL2 */
	{ "ip addr add 10.255.255.254/32 dev lo", "10.1.0.1", "10.2.0.1" },
	{ "ip addr flush dev one && ip addr flush dev two && ip addr add fe80::1/64 dev one && "
	  "ip addr add fd02::1/64 dev two",
	  "fd02::1", "fe80::1" },
	{ "ip addr add fd02::1/64 dev two nodad && ip route add default via fd02::9", "10.2.0.1",
	  "10.1.0.1 fd02::1" },
	{ "ip link set far-one down && ip link set two down", "127.0.0.1", "::1" },
};

LOOP_TEST(every_usual_gid_index_holds_the_main_address, COUNT(hosts))
{
	make_host("");
	run(hosts[_i].setup);
	expect_devices("urcm0");
	expect_gids(open_device(0), hosts[_i].main_address, hosts[_i].others);
	ck_assert_int_eq(port_of(open_device(0)).state, IBV_PORT_ACTIVE);
	connect_pair();
	exchange(&client, &server);
}

TEST(other_gids_keep_their_index_when_the_main_address_changes)
{
	struct ibv_context *context;

	make_host("");
	context = open_device(0);
	run("ip addr add 10.3.0.1/24 dev one");
	expect_port_event(context, IBV_EVENT_GID_CHANGE);
	expect_gids(context, "10.1.0.1", "10.2.0.1 10.3.0.1");
	run("ip addr del 10.1.0.1/24 dev one");
	expect_port_event(context, IBV_EVENT_GID_CHANGE);
	expect_gids(context, "10.3.0.1", "10.2.0.1 10.3.0.1");
}

TEST(loopback_aliases_use_up_no_gids)
{
	char alias[32];

	make_host("");
	listen_at(ip("0.0.0.0", PORT));
	for (int i = 2; i < 200; i++) {
		sprintf(alias, "127.0.1.%d", i);
		start_connecting(&client, ip(alias, PORT));
		take_request(&server);
		assert_ok(rdma_accept(server.id, NULL));
		expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
		expect(&server, RDMA_CM_EVENT_ESTABLISHED, 0);
		exchange(&client, &server);
		close_id(&server);
		close_id(&client);
	}
	expect_gids(open_device(0), "10.1.0.1", "10.2.0.1");
}

TEST(each_nic_has_its_own_name_gids_mtu_and_guid)
{
	struct ibv_context *one, *two;

	make_host("one,mlx5_0=two");
	run("ip link set two mtu 9000 && ip addr add fd02::1/64 dev two nodad");
	expect_devices("urcm0 mlx5_0");
	one = open_device(0);
	two = open_device(1);
	expect_gids(one, "10.1.0.1", "");
	expect_gids(two, "10.2.0.1", "fd02::1");
	ck_assert_int_eq(port_of(one).active_mtu, IBV_MTU_1024);
	ck_assert_int_eq(port_of(two).active_mtu, IBV_MTU_4096);
	ck_assert_uint_ne(ibv_get_device_guid(one->device), ibv_get_device_guid(two->device));
}

static const struct {
	const char *address, *device;
} homes[] = { { "10.1.0.1", "urcm1" }, { "10.2.0.1", "urcm0" }, { "127.0.0.1", "urcm0" } };

LOOP_TEST(a_wildcard_listener_serves_each_device, COUNT(homes))
{
	make_host("two,one");
	listen_at(ip("0.0.0.0", PORT));
	ck_assert_ptr_null(listener.id->verbs);
	start_connecting(&client, ip(homes[_i].address, PORT));
	take_request(&server);
	assert_ok(rdma_accept(server.id, NULL));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
	ck_assert_str_eq(client.id->verbs->device->name, homes[_i].device);
	ck_assert_str_eq(server.id->verbs->device->name, homes[_i].device);
	exchange(&client, &server);
}

TEST(an_address_of_no_nic_has_no_device)
{
	make_host("one");
	open_end(&client, RDMA_PS_TCP);
	assert_fails(rdma_bind_addr(client.id, ip("10.2.0.1", 0)), ENODEV);
	assert_ok(rdma_resolve_addr(client.id, NULL, ip("10.2.0.1", PORT), PATIENCE_MS));
	expect(&client, RDMA_CM_EVENT_ADDR_ERROR, -ENODEV);
}

TEST(a_device_appears_with_its_interface)
{
	int log = capture_stderr();

	make_host("three,one");
	expect_devices("urcm1");
	expect_log(log, "no device urcm0", "no interface three");
	run("ip link add three type veth peer name far-three");
	expect_devices("urcm0 urcm1");
	ck_assert_int_eq(port_of(open_device(0)).state, IBV_PORT_DOWN);
}

TEST(a_bad_list_of_nics_is_named_and_ignored)
{
	int log = capture_stderr();

	make_host("one,../x=two");
	expect_devices("urcm0");
	expect_log(log, "ignoring URCM_NIC", "'../x=two'");
}

static const struct {
	const char *nics, *down, *up;
} outages[] = {
	{ "", "ip link set one down", "ip link set one up" },
	{ "one,two", "ip link set one down", "ip link set one up" },
	{ "one,two", "ip link set far-one down", "ip link set far-one up" },
};

LOOP_TEST(the_port_follows_its_link_and_carrier, COUNT(outages))
{
	struct ibv_context *context;
	__be64 guid;

	make_host(outages[_i].nics);
	context = open_device(0);
	guid = ibv_get_device_guid(context->device);
	run(outages[_i].down);
	expect_port_event(context, IBV_EVENT_PORT_ERR);
	ck_assert_int_eq(port_of(context).state, IBV_PORT_DOWN);
	ck_assert_uint_eq(ibv_get_device_guid(context->device), guid);
	if (*outages[_i].nics)
		ck_assert_int_eq(port_of(open_device(1)).state, IBV_PORT_ACTIVE);
	run(outages[_i].up);
	expect_port_event(context, IBV_EVENT_PORT_ACTIVE);
	ck_assert_int_eq(port_of(context).state, IBV_PORT_ACTIVE);
	ck_assert_uint_eq(ibv_get_device_guid(context->device), guid);
}

/* The client is on two, and the server on one. */
static void connect_across_devices(void)
{
	listen_at(ip("0.0.0.0", PORT));
	open_end(&client, RDMA_PS_TCP);
	assert_ok(rdma_bind_addr(client.id, ip("10.2.0.1", 0)));
	start_connecting(&client, ip("10.1.0.1", PORT));
	take_request(&server);
	assert_ok(rdma_accept(server.id, NULL));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
	expect(&server, RDMA_CM_EVENT_ESTABLISHED, 0);
}

TEST(deleting_an_interface_removes_its_device)
{
	make_host("one,two");
	connect_across_devices();
	run("ip link del one");
	expect_port_event(server.id->verbs, IBV_EVENT_PORT_ERR);
	expect_port_event(server.id->verbs, IBV_EVENT_DEVICE_FATAL);
	expect(&server, RDMA_CM_EVENT_DEVICE_REMOVAL, 0);
	ck_assert_ptr_eq(server.event.id, server.id);
	completion(server.id->recv_cq, IBV_WC_WR_FLUSH_ERR);
	assert_fails(rdma_disconnect(server.id), EINVAL);
	ck_assert_int_eq(ibv_query_port(server.id->verbs, 1, &(struct ibv_port_attr){ 0 }), ENODEV);
	assert_null(ibv_open_device(server.id->verbs->device), ENODEV);
	expect_devices("urcm1");

	expect(&client, RDMA_CM_EVENT_DISCONNECTED, 0);
	ck_assert_int_eq(qp_state(client.id->qp), IBV_QPS_RTS);
	close_id(&server);
	close_id(&client);
	start_connecting(&client, ip("10.2.0.1", PORT));
	take_request(&server);
}

TEST(a_queued_request_goes_with_its_device)
{
	make_host("one,two");
	listen_at(ip("0.0.0.0", PORT));
	open_end(&client, RDMA_PS_TCP);
	assert_ok(rdma_bind_addr(client.id, ip("10.2.0.1", 0)));
	start_connecting(&client, ip("10.1.0.1", PORT));
	ck_assert(is_readable(listener.channel->fd, PATIENCE_MS));
	run("ip link del one");
	expect(&client, RDMA_CM_EVENT_REJECTED, 28);
	expect_nothing(&listener);
}

TEST(a_device_returns_with_its_interface)
{
	make_host("two,one");
	listen_at(ip("10.1.0.1", PORT));
	run("ip link del one");
	expect(&listener, RDMA_CM_EVENT_DEVICE_REMOVAL, 0);
	close_id(&listener);
	run("ip link add one type veth peer name far-one && ip addr add 10.1.0.1/24 dev one && "
	    "ip link set one up");
	connect_pair_on("10.1.0.1");
	ck_assert_str_eq(server.id->verbs->device->name, "urcm1");
	exchange(&client, &server);
}

LOOP_TEST(a_moved_address_gives_one_addr_change, 2)
{
	make_host(_i ? "one,two" : "");
	connect_across_devices();
	run("ip addr del 10.1.0.1/24 dev one && ip addr add 10.1.0.1/24 dev two");
	expect(&server, RDMA_CM_EVENT_ADDR_CHANGE, 0);
	ck_assert_ptr_eq(server.event.id, server.id);
	run("ip addr add 10.3.0.1/24 dev two");
	expect_nothing(&server);
	ck_assert(!is_readable(client.channel->fd, 0));
	exchange(&client, &server);
}

enum { OWN_QKEY = 7 };

/* Give the end a UD QP that has a Q_Key of its own, as one made without the CM would. */
static void open_datagram_end(struct end *end, const char *address)
{
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN,
	};
	struct ibv_qp_attr attr = { .qkey = OWN_QKEY, .port_num = 1 };

	open_end(end, RDMA_PS_UDP);
	assert_ok(rdma_bind_addr(end->id, ip(address, 0)));
	add_qp(end);
	for (attr.qp_state = IBV_QPS_RESET; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		assert_ok(ibv_modify_qp(end->id->qp, &attr, IBV_QP_STATE | masks[attr.qp_state]));
}

static void send_datagram_near(int parent, uint16_t length)
{
	struct ibv_ah_attr to = { .is_global = 1, .port_num = 1 };
	struct ibv_send_wr wr = { .num_sge = 1,
				  .opcode = IBV_WR_SEND,
				  .send_flags = IBV_SEND_SIGNALED };
	struct ibv_sge piece = { .length = length };

	inet_pton(AF_INET6, "::ffff:" NEAR, &to.grh.dgid);
	open_datagram_end(&client, FAR);
	piece.addr = (uintptr_t)client.buffer;
	piece.lkey = client.mr->lkey;
	wr.sg_list = &piece;
	wr.wr.ud.ah = ibv_create_ah(client.id->pd, &to);
	wr.wr.ud.remote_qpn = hear(parent);
	wr.wr.ud.remote_qkey = OWN_QKEY;
	assert_ok(ibv_post_send(client.id->qp, &wr, NULL));
	completion(client.id->send_cq, IBV_WC_SUCCESS);
}

TEST(a_ud_qp_that_has_sent_nothing_hears_from_another_host)
{
	struct process peer;

	make_hosts();
	peer = spawn_far(send_datagram_near, 100);
	open_datagram_end(&server, NEAR);
	post_recv(&server, 0, 1024);
	tell(peer.fd, server.id->qp->qp_num);
	ck_assert_uint_eq(completion(server.id->recv_cq, IBV_WC_SUCCESS).byte_len, 140);
	join(peer);
}

static void send_too_much(int parent, uint16_t length)
{
	int log = capture_stderr();

	send_datagram_near(parent, length);
	/* The IP, UDP, BTH and DETH headers and the ICRC add 52 bytes. */
	expect_log(log, "a packet of 1052 bytes", "an MTU of 700");
}

TEST(a_packet_too_large_for_its_route_is_warned_of)
{
	struct process peer;

	make_hosts();
	run_far("ip route add " NEAR " dev eth0 mtu lock 700");
	peer = spawn_far(send_too_much, 1000);
	tell(peer.fd, 2);
	join(peer);
}
