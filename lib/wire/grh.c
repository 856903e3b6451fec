#include "wire/grh.h"

#include <assert.h>

#include "wire/bytes.h"
#include "wire/icrc.h"
#include "wire/packet.h"

enum { IPV4_OFFSET = GRH_SIZE - IPV4_SIZE, IPV4_NO_OPTIONS = 0x45, IPV4_DF = 0x4000 };
enum { NEXT_HEADER_BTH = 0x1b };

uint16_t internet_checksum(const uint8_t *bytes, size_t size, uint32_t sum)
{
	assert(size % 2 == 0);
	for (size_t i = 0; i < size; i += 2)
		sum += get_be(&bytes[i], 2);
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

static void encode_long_form(const struct path *from, size_t payload_size, uint8_t next_header,
			     uint8_t out[GRH_SIZE])
{
	put_be(&out[0], 4, 6U << 28 | from->traffic_class << 20 | (from->flow_label & 0xfffff));
	put_be(&out[4], 2, payload_size);
	out[6] = next_header;
	out[7] = from->hop_limit;
	memcpy(&out[8], &from->remote, sizeof(from->remote));
	memcpy(&out[24], &from->local, sizeof(from->local));
}

void grh_encode_infiniband(const struct path *from, size_t packet_size, uint8_t out[GRH_SIZE])
{
	encode_long_form(from, packet_size + ICRC_SIZE, NEXT_HEADER_BTH, out);
}

void grh_encode(const struct path *from, size_t packet_size, uint8_t out[GRH_SIZE])
{
	size_t udp_size = UDP_HEADER_SIZE + packet_size + ICRC_SIZE;
	uint8_t *ipv4 = &out[IPV4_OFFSET];

	memset(out, 0, GRH_SIZE);
	if (grh_is_ipv4(from)) {
		ipv4[0] = IPV4_NO_OPTIONS;
		ipv4[1] = from->traffic_class;
		put_be(&ipv4[2], 2, IPV4_SIZE + udp_size);
		put_be(&ipv4[6], 2, IPV4_DF);
		ipv4[8] = from->hop_limit;
		ipv4[9] = IPPROTO_UDP;
		memcpy(&ipv4[12], &from->remote.raw[GID_IPV4_OFFSET], 4);
		memcpy(&ipv4[16], &from->local.raw[GID_IPV4_OFFSET], 4);
		put_be(&ipv4[10], 2, internet_checksum(ipv4, IPV4_SIZE, 0));
		return;
	}
	encode_long_form(from, udp_size, IPPROTO_UDP, out);
}

bool grh_decode(struct path *from, const uint8_t in[GRH_SIZE])
{
	const uint8_t *ipv4 = &in[IPV4_OFFSET];

	if (in[0] >> 4 == 6) {
		*from = (struct path){ .flow_label = get_be(in, 4) & 0xfffff,
				       .marks = in[6] == NEXT_HEADER_BTH ? MARK_ROCE_V1 : 0,
				       .traffic_class = get_be(in, 4) >> 20,
				       .hop_limit = in[7] };
		memcpy(&from->remote, &in[8], sizeof(from->remote));
		memcpy(&from->local, &in[24], sizeof(from->local));
		return true;
	}
	*from = (struct path){ .remote = gid_from_ipv4(&ipv4[12]),
			       .local = gid_from_ipv4(&ipv4[16]),
			       .traffic_class = ipv4[1],
			       .hop_limit = ipv4[8] };
	return ipv4[0] == IPV4_NO_OPTIONS;
}
