/* The GID tables of the adapters roce and soft-roce, and the limits of each adapter. */
#include <stdio.h>
#include <stdlib.h>

#include "pair.h"
#include "wire/hosts.h"

static const char *gid_table(void)
{
	static char text[512];
	struct ibv_gid_entry entries[16];
	ssize_t count = ibv_query_gid_table(near.context, entries, COUNT(entries), 0);

	text[0] = '\0';
	for (int i = 0, length = 0; i < count; i++)
		length += sprintf(text + length, "%s%u:v%d:%s", i ? " " : "", entries[i].gid_index,
				  entries[i].gid_type == IBV_GID_TYPE_ROCE_V1 ? 1 : 2,
				  gid_text(&entries[i].gid).text);
	return text;
}

static void change_addresses(const char *command, const char *table)
{
	run(command);
	do
		expect_async(near.context, IBV_EVENT_GID_CHANGE);
	while (strcmp(gid_table(), table) != 0);
}

TEST(roce_lists_link_local_first_and_each_address_as_v1_and_v2)
{
	make_hosts_with("roce");
	run("ip addr add fe80::2/64 dev eth0 nodad && ip addr add fd77::2/64 dev eth0 nodad");
	open_node(&near);
	ck_assert_str_eq(gid_table(), "0:v1:fe80::2 1:v2:fe80::2 2:v1:" NEAR " 3:v2:" NEAR
				      " 4:v1:fd77::2 5:v2:fd77::2");
}

TEST(soft_roce_lists_the_macs_address_first_and_only_v2)
{
	make_hosts_with("soft-roce");
	run("ip link set eth0 address 02:11:22:33:44:55");
	open_node(&near);
	ck_assert_str_eq(gid_table(), "0:v2:fe80::11:22ff:fe33:4455 1:v2:" NEAR);
}

#define FIRST_TWO "0:v1:" NEAR " 1:v2:" NEAR
#define ADD_OTHER "ip addr add 10.88.0.2/24 dev eth0"

LOOP_TEST(an_address_that_leaves_and_returns_gets_another_index_only_if_in_use, 2)
{
	struct ibv_ah_attr av = { { gid_of(NEAR), .sgid_index = 3 },
				  .is_global = 1,
				  .port_num = 1 };
	bool is_in_use = _i;
	struct ibv_ah *ah;

	make_hosts_with("roce");
	run(ADD_OTHER);
	open_node(&near);
	ah = ibv_create_ah(near.pd, &av);
	ck_assert_ptr_nonnull(ah);
	if (!is_in_use)
		assert_ok(ibv_destroy_ah(ah));
	change_addresses("ip addr del 10.88.0.2/24 dev eth0", FIRST_TWO);
	change_addresses(ADD_OTHER, is_in_use ? FIRST_TWO " 2:v1:10.88.0.2 4:v2:10.88.0.2"
					      : FIRST_TWO " 2:v1:10.88.0.2 3:v2:10.88.0.2");
	if (is_in_use)
		assert_ok(ibv_destroy_ah(ah));
}

/* The indexes of the near host's table, as in the first test. */
enum { LINK_LOCAL_V2 = 1, IPV4_V1, IPV4_V2, IPV6_V1, IPV6_V2 };

static const struct {
	uint8_t confined, routable;
	const char *neighbour, *beyond_router;
} sources[] = { { IPV4_V1, IPV4_V2, FAR, "10.88.0.1" },
		{ IPV6_V1, IPV6_V2, "fd77::1", "fd88::1" },
		{ LINK_LOCAL_V2, IPV6_V2, "fe80::1", "fd88::1" } };

static void receive_two(int parent, uint16_t unused)
{
	start_datagrams(&near, 0);
	tell(parent, near.qp->qp_num);
	expect_datagram(&near, "routable");
	receive_at(&near, 0, 1024);
	tell(parent, 0);
	expect_datagram(&near, "to a neighbour");
}

static void send_from(uint8_t index, const char *to, uint32_t qpn, const char *text)
{
	send_along(&near,
		   (struct ibv_ah_attr){ { gid_of(to), .sgid_index = index, .hop_limit = 64 },
					 .is_global = true },
		   qpn, text);
}

/* The far host is the router, and also has the addresses beyond it. */
LOOP_TEST(a_v1_or_link_local_gid_does_not_pass_a_router, COUNT(sources))
{
	struct process peer;
	uint32_t qpn;

	make_hosts_with("roce");
	run("for a in fe80::2 fd77::2; do ip addr add $a/64 dev eth0 nodad; done && "
	    "ip route add 10.88.0.0/24 via " FAR " && ip route add fd88::/64 via fd77::1");
	run_far("for a in fe80::1 fd77::1 fd88::1; do ip addr add $a/64 dev eth0 nodad; done && "
		"ip addr add 10.88.0.1/24 dev eth0");
	peer = spawn_far(receive_two, 0);
	start_datagrams(&near, 0);
	qpn = hear(peer.fd);
	send_from(sources[_i].confined, sources[_i].beyond_router, qpn, "confined");
	send_from(sources[_i].routable, sources[_i].beyond_router, qpn, "routable");
	hear(peer.fd);
	send_from(sources[_i].confined, sources[_i].neighbour, qpn, "to a neighbour");
	join(peer);
}

/* Limits */

static const struct {
	const char *name;
	int rd_atomic, sge, wr, cqe;
	uint32_t message;
} adapters[] = { { "plain", 128, 32, 65536, 4194304, 1 << 30 },
		 { "infiniband", 16, 30, 32768, 4194303, 1 << 30 },
		 { "roce", 16, 30, 32768, 4194303, 1 << 30 },
		 { "soft-roce", 128, 32, 65536, 32767, 8 << 20 } };

LOOP_TEST(each_adapter_reports_and_enforces_its_limits, COUNT(adapters))
{
	struct ibv_qp_init_attr init = { .cap = { 1, 1, adapters[_i].sge + 1, 1 },
					 .qp_type = IBV_QPT_RC };
	struct ibv_device_attr attr;

	assert_ok(setenv("URCM_ADAPTER", adapters[_i].name, 1));
	open_node(&near);
	assert_ok(ibv_query_device(near.context, &attr));
	ck_assert_int_eq(attr.max_qp_rd_atom, adapters[_i].rd_atomic);
	ck_assert_int_eq(attr.max_sge, adapters[_i].sge);
	ck_assert_int_eq(attr.max_qp_wr, adapters[_i].wr);
	ck_assert_int_eq(attr.max_cqe, adapters[_i].cqe);
	ck_assert_uint_eq(port_of(near.context).max_msg_sz, adapters[_i].message);
	init.send_cq = init.recv_cq = near.cq;
	assert_null(ibv_create_qp(near.pd, &init), EINVAL);
	assert_null(ibv_create_cq(near.context, attr.max_cqe + 1, NULL, NULL, 0), EINVAL);
}

TEST(mr_size_limits_each_region_of_any_adapter)
{
	struct ibv_device_attr attr;

	assert_ok(setenv("URCM_ADAPTER", "roce", 1));
	assert_ok(setenv("URCM_LIMIT", "mr_size=1048576", 1));
	open_node(&near);
	assert_ok(ibv_query_device(near.context, &attr));
	ck_assert_uint_eq(attr.max_mr_size, near.mr->length);
	ck_assert_int_eq(attr.max_sge, 30);
	assert_null(ibv_reg_mr(near.pd, near.memory, MEMORY_SIZE + 1, 0), EINVAL);
}

TEST(memlock_limits_the_sum_of_the_regions)
{
	int log = capture_stderr();

	assert_ok(setenv("URCM_LIMIT", "memlock=1048576", 1));
	open_node(&near);
	assert_null(ibv_reg_mr(near.pd, near.memory, 1, 0), ENOMEM);
	expect_log(log, "memlock", "1048576 bytes");
	assert_ok(ibv_dereg_mr(near.mr));
	near.mr = ibv_reg_mr(near.pd, near.memory, 1, 0);
	ck_assert_ptr_nonnull(near.mr);
}
