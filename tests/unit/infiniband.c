/* LIDs, GIDs and groups from IP addresses, and the matching of P_Keys. */
#include "wire/infiniband.h"

#include "harness.h"
#include "wire/packet.h"

static union ibv_gid parse(const char *text)
{
	union ibv_gid gid;
	struct in_addr ipv4;

	if (inet_pton(AF_INET, text, &ipv4) == 1)
		return gid_from_ipv4(&ipv4.s_addr);
	ck_assert_int_eq(inet_pton(AF_INET6, text, &gid), 1);
	return gid;
}

static struct subnet subnet_of(const char *text, unsigned host_bits)
{
	union ibv_gid address = parse(text);

	return subnet_around(&address, host_bits);
}

static void assert_gid(union ibv_gid gid, const char *text)
{
	ck_assert_str_eq(gid_text(&gid).text, text);
}

static const struct {
	const char *own;
	uint8_t host_bits;
	uint16_t own_lid;
	const char *peer;
	uint16_t lid;
	const char *gid;
} ports[] = {
	{ "10.77.0.2", 8, 2, "10.77.0.254", 254, "fe80::275:7200:a4d:fe" },
	{ "192.168.1.70", 6, 6, "192.168.1.65", 1, "fe80::275:7200:c0a8:141" },
	{ "172.17.1.2", 16, 0x102, "172.17.191.255", 0xbfff, "fe80::275:7200:ac11:bfff" },
	{ "fd77::2", 64, 2, "fd77::1234", 0x1234, "fe80::275:7200:0:1234" },
};

LOOP_TEST(a_lid_and_a_gid_each_give_the_address_back, COUNT(ports))
{
	struct subnet subnet = subnet_of(ports[_i].own, ports[_i].host_bits);
	union ibv_gid peer = parse(ports[_i].peer), gid = port_gid_at(&peer);

	ck_assert(!subnet_is_alone(&subnet));
	ck_assert_int_eq(subnet.lid, ports[_i].own_lid);
	assert_gid(gid, ports[_i].gid);
	ck_assert_int_eq(subnet_lid_at(&subnet, &peer), ports[_i].lid);
	ck_assert_int_eq(subnet_lid_of_gid(&subnet, &gid), ports[_i].lid);
	assert_gid(subnet_address_of(&subnet, ports[_i].lid), ports[_i].peer);
}

TEST(what_lies_outside_the_subnet_has_no_port)
{
	static const uint16_t lids[] = { 0, 0x102, LID_FIRST_MULTICAST, LID_PERMISSIVE };
	static const char *const gids[] = { "fe80::275:7200:a4d:102", "fe80::a4d:2",
					    "fec0::275:7200:a4d:2" };
	struct subnet subnet = subnet_of("10.77.0.2", 8), loopback = subnet_of("127.0.0.1", 24);

	for (int i = 0; i < COUNT(lids); i++)
		assert_gid(subnet_address_of(&subnet, lids[i]), "::");
	for (int i = 0; i < COUNT(gids); i++)
		ck_assert_int_eq(subnet_lid_of_gid(&subnet, (union ibv_gid[]){ parse(gids[i]) }),
				 0);
	assert_gid(subnet_address_of(&loopback, 2), "::");
}

static const struct {
	const char *address;
	uint8_t host_bits;
} lone_ports[] = {
	{ "10.0.0.5", 0 }, { "10.0.192.0", 16 }, { "10.1.0.2", 24 }, { "fd77::1:2", 64 }
};

LOOP_TEST(a_port_whose_host_part_is_no_lid_is_alone, COUNT(lone_ports))
{
	struct subnet subnet = subnet_of(lone_ports[_i].address, lone_ports[_i].host_bits);

	ck_assert(subnet_is_alone(&subnet) && lid_is_unicast(subnet.lid));
	assert_gid(subnet_address_of(&subnet, subnet.lid), lone_ports[_i].address);
	assert_gid(subnet_address_of(&subnet, subnet.lid % 2 + 1), "::");
}

TEST(an_ip_groups_mgid_is_that_of_rfc_4391)
{
	union ibv_gid ipv4 = parse("224.0.0.2"), ipv6 = parse("ff02::2");

	assert_gid(group_mgid(&ipv4, 0x8000, false), "ff12:401b:8000::2");
	assert_gid(group_mgid(&ipv6, 0x0001, false), "ff12:601b:8001::2");
	assert_gid(group_mgid(&ipv4, 0xffff, true), "ff12:4001:ffff::2");
}

TEST(mgids_that_differ_in_one_byte_have_different_ip_groups)
{
	struct subnet ipv4 = subnet_of("10.77.0.2", 8), ipv6 = subnet_of("fd77::2", 64);
	union ibv_gid mgid = parse("ff12:4001:ffff::f01:203"),
		      group = subnet_group_of(&ipv4, &mgid);

	ck_assert(gid_is_ipv4(&group) && group.raw[12] == 239);
	for (size_t i = 1; i < sizeof(mgid.raw); i++) {
		union ibv_gid other = mgid, other_group;

		other.raw[i] ^= 0x10;
		other_group = subnet_group_of(&ipv4, &other);
		ck_assert(!gid_equal(&group, &other_group));
		ck_assert(lid_is_multicast(group_mlid(&other)));
	}
	group = subnet_group_of(&ipv6, &mgid);
	ck_assert(!gid_is_ipv4(&group) && gid_is_multicast(&group));
}

TEST(pkeys_match_unless_the_partitions_differ_or_both_are_limited)
{
	ck_assert(pkeys_match(0x8001, 0x8001));
	ck_assert(pkeys_match(0x8001, 0x0001) && pkeys_match(0x0001, 0x8001));
	ck_assert(!pkeys_match(0x0001, 0x0001) && !pkeys_match(0x8001, 0x8002));
}
