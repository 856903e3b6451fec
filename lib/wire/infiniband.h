/*
 * InfiniBand's addresses, on top of IP. An InfiniBand port stands on one IP address, and its subnet
 * is that address's. Its LID is the address's host part, and its GUID ends with the address's last
 * 32 bits. So each gives the address back, and no subnet manager is needed.
 */
#pragma once

#include "wire/gid.h"

/* A locally administered OUI, so that no program takes us for a vendor that it knows. */
enum { NIC_VENDOR_ID = 0x027572 };

enum { LID_FIRST_MULTICAST = 0xc000, LID_PERMISSIVE = 0xffff };

/* A subnet as one of its ports sees it. It is all zero for a port that has no address. */
struct subnet {
	union ibv_gid address; /* the port's */
	uint8_t host_bits;
	uint16_t lid; /* the port's, which is valid even if the port is alone */
};

static inline bool lid_is_unicast(uint64_t lid)
{
	return lid && lid < LID_FIRST_MULTICAST;
}

static inline bool lid_is_multicast(uint16_t lid)
{
	return lid >= LID_FIRST_MULTICAST && lid != LID_PERMISSIVE;
}

struct subnet subnet_around(const union ibv_gid *address, unsigned host_bits);

/* Whether the host part of the port's own address is no LID, so that no other port can reach it. */
bool subnet_is_alone(const struct subnet *subnet);

/* The LID of the port at @address, which is taken to be in the subnet; or 0 if it can have none. */
uint16_t subnet_lid_at(const struct subnet *subnet, const union ibv_gid *address);

/* The LID of the port whose GID is @gid, or 0 if the subnet can have no such port. */
uint16_t subnet_lid_of_gid(const struct subnet *subnet, const union ibv_gid *gid);

/* The address of the port with @lid, which is :: if the subnet can have no such port. */
union ibv_gid subnet_address_of(const struct subnet *subnet, uint16_t lid);

/* The GID of the port at @address: the default subnet prefix, and the port's GUID. */
union ibv_gid port_gid_at(const union ibv_gid *address);

/* Multicast */

/* The IP group that carries the group @mgid in this subnet; and the MLID that it is given. */
union ibv_gid subnet_group_of(const struct subnet *subnet, const union ibv_gid *mgid);
uint16_t group_mlid(const union ibv_gid *mgid);

/* The MGID that IPoIB has for an IP group (RFC 4391), or the CM has if @is_for_cm. */
union ibv_gid group_mgid(const union ibv_gid *ip_group, uint16_t pkey, bool is_for_cm);
