#include "wire/service.h"

#include "base/util.h"
#include "wire/bytes.h"

enum { SRC_OFFSET = 4, DST_OFFSET = 20 };

bool service_id_select(enum rdma_port_space own, uint64_t sid, uint64_t mask, uint64_t *service_id)
{
	static const enum rdma_port_space spaces[] = { RDMA_PS_IB, RDMA_PS_TCP, RDMA_PS_UDP };

	for (size_t i = 0; i < ARRAY_SIZE(spaces); i++) {
		uint64_t candidate = service_id_make(spaces[i], service_id_port(sid & mask));

		if ((own == RDMA_PS_IB || own == spaces[i]) &&
		    ((candidate ^ sid) & mask & RDMA_IB_IP_PS_MASK) == 0) {
			*service_id = candidate;
			return true;
		}
	}
	return false;
}

/* An IPv4 address follows twelve zero bytes, without the ffff that its GID has. */
static void put_address(uint8_t *out, unsigned ip_version, const union ibv_gid *gid)
{
	memcpy(out, gid->raw, sizeof(gid->raw));
	if (ip_version == 4)
		memset(out, 0, GID_IPV4_OFFSET);
}

static union ibv_gid get_address(const uint8_t *in, unsigned ip_version)
{
	union ibv_gid gid;

	if (ip_version == 4)
		return gid_from_ipv4(in + GID_IPV4_OFFSET);
	memcpy(gid.raw, in, sizeof(gid.raw));
	return gid;
}

void ip_header_encode(const struct ip_header *header, uint8_t out[IP_HEADER_SIZE])
{
	out[0] = 0;
	out[1] = header->ip_version << 4;
	put_be(&out[2], 2, header->src_port);
	put_address(&out[SRC_OFFSET], header->ip_version, &header->src);
	put_address(&out[DST_OFFSET], header->ip_version, &header->dst);
}

bool ip_header_decode(struct ip_header *header, const uint8_t in[IP_HEADER_SIZE])
{
	unsigned ip_version = in[1] >> 4;

	*header = (struct ip_header){ 0 };
	if (ip_version == 4 || ip_version == 6) {
		header->ip_version = ip_version;
		header->src_port = get_be(&in[2], 2);
		header->src = get_address(&in[SRC_OFFSET], ip_version);
		header->dst = get_address(&in[DST_OFFSET], ip_version);
	}
	return in[0] == 0;
}
