#include "rsocket/datagram/header.h"

#include "wire/bytes.h"

enum { UDP_TAG = 0x55555555, UDP_CONTROL = 7 };

static size_t ip_size(unsigned version)
{
	return version == 4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
}

/* Write the IP address, which is the last field. Returns the size of the header. */
static size_t put_ip(uint8_t *out, size_t offset, const union ibv_gid *gid)
{
	size_t size = ip_size(gid_is_ipv4(gid) ? 4 : 6);

	memcpy(&out[offset], &gid->raw[sizeof(*gid) - size], size);
	return offset + size;
}

size_t udp_header_encode(const struct datagram_header *header, uint8_t *out)
{
	union ibv_gid gid = address_gid(&header->source.any);

	put_be(&out[0], 4, UDP_TAG);
	out[4] = gid_is_ipv4(&gid) ? 4 : 6;
	out[5] = header->is_control ? UDP_CONTROL : 0;
	out[6] = put_ip(out, 12, &gid);
	out[7] = 0;
	put_be(&out[8], 4, header->qpn);
	return out[6];
}

/* The source address in the header is ignored, since the kernel reports the sender. */
size_t udp_header_decode(struct datagram_header *header, const uint8_t *in, size_t size)
{
	if (size < 12 || get_be(in, 4) != UDP_TAG || (in[4] != 4 && in[4] != 6) ||
	    in[6] != 12 + ip_size(in[4]) || size < in[6])
		return 0;
	header->is_control = in[5] != 0;
	header->qpn = get_be(&in[9], 3);
	return in[6];
}

/* An IPv6 address follows four bytes of flow information. */
static size_t ud_ip_offset(unsigned version)
{
	return version == 4 ? 4 : 8;
}

size_t ud_header_encode(const union address *source, uint8_t *out)
{
	union ibv_gid gid = address_gid(&source->any);

	out[0] = gid_is_ipv4(&gid) ? 4 : 6;
	put_be(&out[2], 2, address_port(&source->any));
	put_be(&out[4], 4, 0);
	out[1] = put_ip(out, ud_ip_offset(out[0]), &gid);
	return out[1];
}

size_t ud_header_decode(union address *source, const uint8_t *in, size_t size)
{
	union ibv_gid gid;

	if (size < 2 || (in[0] != 4 && in[0] != 6) ||
	    in[1] != ud_ip_offset(in[0]) + ip_size(in[0]) || size < in[1])
		return 0;
	if (in[0] == 4)
		gid = gid_from_ipv4(&in[ud_ip_offset(4)]);
	else
		memcpy(&gid, &in[ud_ip_offset(6)], sizeof(gid));
	*source = address_from_ip(&gid, 0, get_be(&in[2], 2));
	return in[1];
}
