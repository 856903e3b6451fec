#include "wire/infiniband.h"

#include "wire/bytes.h"
#include "wire/packet.h"

#define DEFAULT_SUBNET_PREFIX UINT64_C(0xfe80000000000000)

static uint64_t host_mask(const struct subnet *subnet)
{
	return subnet->host_bits < 64 ? (UINT64_C(1) << subnet->host_bits) - 1 : UINT64_MAX;
}

static uint64_t low_half(const union ibv_gid *gid)
{
	return be64toh(gid->global.interface_id);
}

static union ibv_gid with_low_half(union ibv_gid gid, uint64_t mask, uint64_t bits)
{
	gid.global.interface_id = htobe64((low_half(&gid) & ~mask) | (bits & mask));
	return gid;
}

struct subnet subnet_around(const union ibv_gid *address, unsigned host_bits)
{
	struct subnet subnet = { *address, host_bits };

	subnet.lid = subnet_is_alone(&subnet) ? 1 + gid_hash(address) % (LID_FIRST_MULTICAST - 1)
					      : low_half(address) & host_mask(&subnet);
	return subnet;
}

bool subnet_is_alone(const struct subnet *subnet)
{
	return !lid_is_unicast(low_half(&subnet->address) & host_mask(subnet));
}

uint16_t subnet_lid_at(const struct subnet *subnet, const union ibv_gid *address)
{
	uint64_t host_part = low_half(address) & host_mask(subnet);

	if (gid_equal(address, &subnet->address))
		return subnet->lid;
	return lid_is_unicast(host_part) ? host_part : 0;
}

uint16_t subnet_lid_of_gid(const struct subnet *subnet, const union ibv_gid *gid)
{
	union ibv_gid address = with_low_half(subnet->address, UINT32_MAX, low_half(gid));
	uint16_t lid = subnet_lid_at(subnet, &address);
	union ibv_gid found = subnet_address_of(subnet, lid), found_gid = port_gid_at(&found);

	return gid_equal(&found_gid, gid) ? lid : 0;
}

/* All of 127.0.0.0/8 is this host, so there only the port's own LID exists. */
union ibv_gid subnet_address_of(const struct subnet *subnet, uint16_t lid)
{
	if (lid == subnet->lid)
		return subnet->address;
	if (!lid_is_unicast(lid) || lid > host_mask(subnet) || subnet_is_alone(subnet) ||
	    gid_is_loopback(&subnet->address))
		return (union ibv_gid){ 0 };
	return with_low_half(subnet->address, host_mask(subnet), lid);
}

union ibv_gid port_gid_at(const union ibv_gid *address)
{
	return (union ibv_gid){ .global = { htobe64(DEFAULT_SUBNET_PREFIX),
					    htobe64((uint64_t)NIC_VENDOR_ID << 40 |
						    (uint32_t)low_half(address)) } };
}

/* Multicast */

/* Two MGIDs give different results if all their differences lie within three adjacent bytes. */
static uint32_t fold_to_24_bits(const union ibv_gid *mgid)
{
	uint32_t folded = 0;

	for (size_t i = 0; i < sizeof(mgid->raw); i++)
		folded ^= (uint32_t)mgid->raw[i] << (sizeof(mgid->raw) - 1 - i) % 3 * 8;
	return folded;
}

union ibv_gid subnet_group_of(const struct subnet *subnet, const union ibv_gid *mgid)
{
	if (gid_is_ipv4(&subnet->address))
		return gid_from_ipv4(&(uint32_t){ htonl(239U << 24 | fold_to_24_bits(mgid)) });
	return with_low_half((union ibv_gid){ .raw = { 0xff, 0x15 } }, UINT32_MAX,
			     fold_to_24_bits(mgid));
}

uint16_t group_mlid(const union ibv_gid *mgid)
{
	return LID_FIRST_MULTICAST + fold_to_24_bits(mgid) % (LID_PERMISSIVE - LID_FIRST_MULTICAST);
}

union ibv_gid group_mgid(const union ibv_gid *ip_group, uint16_t pkey, bool is_for_cm)
{
	bool is_ipv4 = gid_is_ipv4(ip_group);
	union ibv_gid mgid = { .raw = { 0xff, 0x12, is_ipv4 ? 0x40 : 0x60,
					is_for_cm ? 0x01 : 0x1b } };

	put_be(&mgid.raw[4], 2, pkey | PKEY_FULL_MEMBER);
	if (is_ipv4)
		return with_low_half(mgid, (1U << 28) - 1, low_half(ip_group));
	memcpy(&mgid.raw[6], &ip_group->raw[6], sizeof(mgid.raw) - 6);
	return mgid;
}
