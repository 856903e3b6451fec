/* Interface addresses, wildcards and IPv6. These run in the namespace that in-namespace makes. */
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "ends.h"
#include "process.h"
#include "runtime/name.h"
#include "sandbox.h"

enum { PORT = 7471 };

static const struct {
	const char *listener, *destination, *seen;
} meetings[] = {
	{ "10.77.0.2", "10.77.0.2", "10.77.0.2" },
	{ "0.0.0.0", "10.77.0.2", "10.77.0.2" },
	{ "0.0.0.0", "0.0.0.0", "127.0.0.1" },
	{ "0.0.0.0", "127.0.0.9", "127.0.0.9" },
	{ "::", "10.77.0.2", "10.77.0.2" },
	{ "::", "::", "::1" },
	{ "::", "fe80::2%eth0", "fe80::2%eth0" },
	{ "fd77::2", "fd77::2", "fd77::2" },
	{ "fe80::2%eth0", "fe80::2%eth0", "fe80::2%eth0" },
};

static void connect_and_greet(int parent, uint16_t meeting)
{
	connect_to(&client, ip(meetings[meeting].destination, PORT));
	send_text(&client, "hello");
}

LOOP_TEST(a_listener_is_reached_from_another_process, COUNT(meetings))
{
	const struct sockaddr *seen = ip(meetings[_i].seen, PORT);
	struct process peer;

	listen_at(ip(meetings[_i].listener, PORT));
	peer = spawn(connect_and_greet, _i);
	accept_next(&server);
	expect_text(&server, "hello");
	ck_assert_mem_eq(rdma_get_local_addr(server.id), seen,
			 seen->sa_family == AF_INET ? sizeof(struct sockaddr_in)
						    : sizeof(struct sockaddr_in6));
	join(peer);
}

TEST(a_scope_tells_equal_link_local_addresses_apart)
{
	static struct end other;

	assert_ok(unshare(CLONE_NEWNET));
	run("ip link set lo up && ip link add one type veth peer name two && for l in one two; do "
	    "ip addr add fe80::7/64 dev $l nodad && ip link set $l up; done");
	listen_at(ip("fe80::7%one", PORT));
	open_end(&other, RDMA_PS_TCP);
	assert_ok(rdma_bind_addr(other.id, ip("fe80::7%two", PORT)));
	start_connecting(&client, ip("fe80::7%two", PORT));
	expect(&client, RDMA_CM_EVENT_REJECTED, 28);
}

static struct sockaddr *link_local_gid(uint64_t scope_id)
{
	struct sockaddr *address = ib("fe80::2", RDMA_IB_IP_PS_TCP + PORT, UINT64_MAX);

	((struct sockaddr_ib *)address)->sib_scope_id = scope_id;
	return address;
}

/* 1 is what libfabric passes, and is lo's index. No interface has the last. */
static const uint64_t scope_ids[] = { 0, 1, 9999 };

LOOP_TEST(an_af_ib_address_is_found_whatever_its_scope_id, COUNT(scope_ids))
{
	listen_at(link_local_gid(scope_ids[_i]));
	start_connecting(&client, link_local_gid(scope_ids[_i]));
	take_request(&server);
	assert_ok(rdma_accept(server.id, NULL));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
	exchange(&client, &server);
}

TEST(a_loopback_listener_is_not_reached_at_an_interface_address)
{
	listen_at(ip("127.0.0.1", PORT));
	start_connecting(&client, ip("10.77.0.2", PORT));
	expect(&client, RDMA_CM_EVENT_REJECTED, 28);
}

static const struct {
	const char *held, *wanted;
	bool is_v6_only;
	int error;
} rivals[] = {
	{ "10.77.0.2", "10.77.0.2", false, EADDRINUSE },
	{ "10.77.0.2", "0.0.0.0", false, EADDRNOTAVAIL },
	{ "0.0.0.0", "10.77.0.2", false, EADDRNOTAVAIL },
	{ "0.0.0.0", "0.0.0.0", false, EADDRNOTAVAIL },
	{ "0.0.0.0", "::", false, EADDRNOTAVAIL },
	{ "::", "127.0.0.1", false, EADDRNOTAVAIL },
	{ "fd77::2", "fd77::2", true, EADDRINUSE },
	{ "0.0.0.0", "::", true, 0 },
	{ "10.77.0.2", "127.0.0.1", false, 0 },
};

static void try_to_bind(int parent, uint16_t rival)
{
	for (int reuse = 0; reuse <= 1; reuse++) {
		open_end(&client, RDMA_PS_TCP);
		assert_ok(rdma_set_option(client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR,
					  &reuse, sizeof(int)));
		if (rivals[rival].is_v6_only)
			assert_ok(rdma_set_option(client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY,
						  &(int){ 1 }, sizeof(int)));
		assert_fails(rdma_bind_addr(client.id, ip(rivals[rival].wanted, PORT)),
			     rivals[rival].error);
		close_id(&client);
	}
}

LOOP_TEST(ports_conflict_between_processes_as_within_one, COUNT(rivals))
{
	open_end(&listener, RDMA_PS_TCP);
	assert_ok(rdma_bind_addr(listener.id, ip(rivals[_i].held, PORT)));
	try_to_bind(-1, _i);
	join(spawn(try_to_bind, _i));
}

static void use_port_in_own_namespace(int parent, uint16_t port)
{
	assert_ok(unshare(CLONE_NEWNET));
	run("ip link set lo up");
	start_connecting(&client, ip("127.0.0.1", port));
	expect(&client, RDMA_CM_EVENT_REJECTED, 8);
	close_id(&client);
	start_connecting(&client, ip("127.0.0.1", listen_at(ip("127.0.0.1", port))));
	take_request(&server);
	assert_ok(rdma_accept(server.id, NULL));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED, 0);
	exchange(&client, &server);
	tell(parent, 0);
	hear(parent);
}

TEST(two_namespaces_use_one_port_without_meeting)
{
	struct process other = spawn(use_port_in_own_namespace, listen_at(ip("127.0.0.1", PORT)));

	hear(other.fd);
	expect_nothing(&listener);
	start_connecting(&client, ip("127.0.0.1", PORT));
	take_request(&server);
	ck_assert_uint_eq(listener.event.param.conn.qp_num, client.id->qp->qp_num);
	tell(other.fd, 0);
	join(other);
}

TEST(the_gid_table_starts_with_the_main_address)
{
	static const char *const expected[] = { "10.77.0.2", "10.77.0.2", "10.77.0.2", "10.77.0.2",
						"fd77::2",   "fe80::2",	  "10.77.0.2" };
	struct ibv_gid_entry entries[8];
	struct ibv_port_attr port;
	union ibv_gid gid;

	route_to(&client, ip("127.0.0.1", PORT));
	ck_assert_int_eq(ibv_query_gid_table(client.id->verbs, entries, COUNT(entries), 0),
			 COUNT(expected));
	for (int i = 0; i < COUNT(expected); i++)
		ck_assert_str_eq((struct gid_text[]) { gid_text(&entries[i].gid) } -> text,
				 expected[i]);
	ck_assert_uint_eq(entries[0].ndev_ifindex, if_nametoindex("eth0"));
	assert_ok(ibv_query_port(client.id->verbs, 1, &port));
	ck_assert_int_eq(port.active_mtu, IBV_MTU_1024);
	assert_ok(ibv_query_gid(client.id->verbs, 1, port.gid_tbl_len - 2, &gid));
	ck_assert(gid_is_any(&gid));
	assert_fails(ibv_query_gid(client.id->verbs, 1, port.gid_tbl_len, &gid), EINVAL);
}

TEST(resolving_follows_the_routing_table)
{
	assert_ok(unshare(CLONE_NEWNET));
	run("ip link set lo up && ip link add one type veth peer name two");
	run("ip link set one up && ip link set two up");
	run("ip addr add 10.1.0.1/24 dev one && ip addr add 10.1.0.5/24 dev one");
	run("ip neigh add 10.1.0.254 lladdr 02:00:00:00:00:01 dev one");
	run("ip route add 10.2.0.0/16 via 10.1.0.254 src 10.1.0.5 mtu 700");
	run("ip route add prohibit 10.3.0.0/16");
	open_end(&client, RDMA_PS_TCP);
	assert_fails(rdma_resolve_addr(client.id, NULL, ip("10.3.0.1", PORT), 1), EACCES);
	route_to(&client, ip("10.2.3.4", PORT));
	ck_assert_uint_eq(ntohl(client.id->route.addr.src_sin.sin_addr.s_addr), 0x0a010005);
	ck_assert_int_eq(client.id->route.path_rec->mtu, IBV_MTU_512);
}

TEST(an_address_that_appears_later_can_be_bound)
{
	assert_ok(unshare(CLONE_NEWNET));
	run("ip link set lo up");
	open_end(&listener, RDMA_PS_TCP);
	assert_fails(rdma_bind_addr(listener.id, ip("10.9.0.1", 0)), EADDRNOTAVAIL);
	run("ip addr add 10.9.0.1/32 dev lo");
	connect_pair_on("10.9.0.1");
	exchange(&client, &server);
}

LOOP_TEST(loopback_works_on_a_host_with_too_many_addresses, 2)
{
	assert_ok(unshare(CLONE_NEWNET));
	run("ip link set lo up && ip link add eth1 up type veth peer eth2 && ip link set eth2 up");
	run("seq -f 'addr add 10.9.0.%g/32 dev eth1' 200 | ip -batch -");
	connect_pair_on(_i ? "::1" : "127.0.0.1");
	exchange(&client, &server);
}

TEST(a_lookup_without_hints_gives_ipv4_on_a_host_without_ipv6_addresses)
{
	struct rdma_addrinfo *info;

	assert_ok(unshare(CLONE_NEWNET));
	run("ip link set lo up && ip addr add 10.9.0.1/32 dev lo");
	assert_ok(rdma_getaddrinfo(NULL, "7471", NULL, &info));
	ck_assert_int_eq(info->ai_family, AF_INET);
	rdma_freeaddrinfo(info);
}

TEST(without_netlink_the_error_names_it)
{
	int log = capture_stderr();

	deny_with_argument(SYS_socket, 0, AF_NETLINK, EAFNOSUPPORT);
	assert_null(rdma_get_devices(NULL), EAFNOSUPPORT);
	expect_log(log, "netlink", "Address family not supported");
}

enum { SLOTS = 4094, SLOTS_EACH = 900 /* within the usual limit on descriptors */ };

static void hold_slots(int parent, uint16_t first)
{
	for (int slot = first; slot < first + SLOTS_EACH && slot <= SLOTS; slot++) {
		struct sockaddr_un name = { AF_UNIX };
		int length = snprintf(name.sun_path + 1, 32, NAME_PREFIX "slot/%d", slot);

		assert_ok(bind(socket(AF_UNIX, SOCK_STREAM, 0), (struct sockaddr *)&name,
			       offsetof(struct sockaddr_un, sun_path) + 1 + length));
	}
	tell(parent, 0);
	hear(parent);
}

TEST(a_lack_of_slots_is_an_error_that_passes)
{
	struct process holder;

	assert_ok(unshare(CLONE_NEWNET));
	run("ip link set lo up");
	for (int first = 1; first <= SLOTS; first += SLOTS_EACH) {
		holder = spawn(hold_slots, first);
		hear(holder.fd);
	}
	assert_null(rdma_create_event_channel(), ENOSPC);
	kill_now(holder);
	connect_pair();
	exchange(&client, &server);
}
