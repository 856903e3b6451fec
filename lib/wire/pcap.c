#include "wire/pcap.h"

#include "base/util.h"
#include "wire/bytes.h"
#include "wire/grh.h"
#include "wire/icrc.h"

#define MAGIC_NANOSECONDS 0xa1b23c4d

enum {
	LINK_TYPE_RAW = 101,
	RECORD_HEADER_SIZE = 16,
	MAX_PAYLOAD = 65400,
	FIRST_SOURCE_PORT = 0xd000, /* tcpdump takes RoCE's first, 0xc000, for another protocol */
};

void pcap_put_header(uint8_t out[PCAP_HEADER_SIZE])
{
	memset(out, 0, PCAP_HEADER_SIZE);
	put_be(&out[0], 4, MAGIC_NANOSECONDS);
	put_be(&out[4], 2, 2); /* version 2.4 */
	put_be(&out[6], 2, 4);
	put_be(&out[16], 4, 2 * PCAP_MAX_RECORD);
	put_be(&out[20], 4, LINK_TYPE_RAW);
}

static uint8_t *put_ip_header(uint8_t *out, const struct path *from, size_t size)
{
	size_t length = grh_is_ipv4(from) ? IPV4_SIZE : GRH_SIZE;
	uint8_t grh[GRH_SIZE];

	grh_encode(from, size, grh);
	return mempcpy(out, &grh[GRH_SIZE - length], length);
}

/* Only IPv6 requires a UDP checksum. Its addresses lie just before the UDP header. */
static void put_udp_checksum(uint8_t *udp, size_t size)
{
	size_t addresses = 2 * sizeof(union ibv_gid);
	uint16_t sum = internet_checksum(udp - addresses, addresses + size, IPPROTO_UDP + size);

	put_be(&udp[6], 2, sum ? sum : UINT16_MAX);
}

size_t pcap_put_record(uint8_t out[PCAP_MAX_RECORD], const struct timespec *time,
		       const struct path *from, const struct packet *packet)
{
	struct udp_ends ends = { from->remote, from->local, FIRST_SOURCE_PORT + from->peer };
	struct packet cut = *packet;
	size_t size, udp_size, ip_size;
	uint8_t *udp;

	cut.length = MIN(packet->length, MAX_PAYLOAD);
	size = packet_size(&cut);
	udp_size = UDP_HEADER_SIZE + size + ICRC_SIZE;
	udp = put_ip_header(&out[RECORD_HEADER_SIZE], from, size);
	put_be(&udp[0], 2, ends.src_port);
	put_be(&udp[2], 2, ROCE_PORT);
	put_be(&udp[4], 2, udp_size);
	put_be(&udp[6], 2, 0);
	memcpy(packet_encode(&cut, &udp[UDP_HEADER_SIZE]), packet->payload, cut.length);
	icrc_append(&(struct icrc_series){ ends }, &udp[UDP_HEADER_SIZE], size);
	if (!grh_is_ipv4(from))
		put_udp_checksum(udp, udp_size);

	ip_size = udp + udp_size - &out[RECORD_HEADER_SIZE];
	put_be(&out[0], 4, time->tv_sec);
	put_be(&out[4], 4, time->tv_nsec);
	put_be(&out[8], 4, ip_size);
	put_be(&out[12], 4, ip_size + packet_size(packet) - size);
	return RECORD_HEADER_SIZE + ip_size;
}
