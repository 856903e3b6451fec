/* The headers of datagrams by UDP and by UD. No state and no I/O. See docs/sockets.md. */
#pragma once

#include "base/util.h"
#include "wire/address.h"

struct datagram_header {
	bool is_control; /* UDP: it carries no data */
	uint32_t qpn;	 /* UDP: where the sender takes UD, or 0 */
	union address source;
};

enum { DATAGRAM_MAX_HEADER = 28 };

/* These return the size of the header. A decoder returns 0 if @in has no valid header. */
size_t udp_header_encode(const struct datagram_header *header, uint8_t *out);
size_t udp_header_decode(struct datagram_header *header, const uint8_t *in, size_t size);
size_t ud_header_encode(const union address *source, uint8_t *out);
size_t ud_header_decode(union address *source, const uint8_t *in, size_t size);
