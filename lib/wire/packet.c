#include "wire/packet.h"

#include <stdatomic.h>

#include "base/hint.h"
#include "wire/bytes.h"

enum {
	BTH_OPCODE_BITS = 5,
	BTH_SOLICITED = 0x80,
	BTH_MIG_REQ = 0x40,
	BTH_PAD_SHIFT = 4,
	BTH_VERSION_MASK = 0x0f,
	BTH_BECN = 0x40,
	BTH_ACK_REQUEST = 0x80,
	CNP_RESERVED_SIZE = 16,
	FETH_PLACEMENT_MASK = 0x0f,
	FETH_SELECTIVITY_SHIFT = 4,

	EXTENDED_HEADERS = (PACKET_PAYLOAD - 1) | PACKET_CNP,
	ONLY = PACKET_FIRST | PACKET_LAST,
	SEND = PACKET_SEND | PACKET_PAYLOAD,
	WRITE = PACKET_WRITE | PACKET_PAYLOAD,
	READ_DATA = PACKET_READ | PACKET_RESPONSE | PACKET_PAYLOAD,
};

static const uint16_t traits_of[1 << BTH_OPCODE_BITS] = {
	[OP_SEND_FIRST] = SEND | PACKET_FIRST,
	[OP_SEND_MIDDLE] = SEND,
	[OP_SEND_LAST] = SEND | PACKET_LAST,
	[OP_SEND_LAST_IMM] = SEND | PACKET_LAST | PACKET_IMMEDIATE,
	[OP_SEND_ONLY] = SEND | ONLY,
	[OP_SEND_ONLY_IMM] = SEND | ONLY | PACKET_IMMEDIATE,
	[OP_WRITE_FIRST] = WRITE | PACKET_FIRST | PACKET_RETH,
	[OP_WRITE_MIDDLE] = WRITE,
	[OP_WRITE_LAST] = WRITE | PACKET_LAST,
	[OP_WRITE_LAST_IMM] = WRITE | PACKET_LAST | PACKET_IMMEDIATE,
	[OP_WRITE_ONLY] = WRITE | ONLY | PACKET_RETH,
	[OP_WRITE_ONLY_IMM] = WRITE | ONLY | PACKET_RETH | PACKET_IMMEDIATE,
	[OP_READ_REQUEST] = PACKET_READ | ONLY | PACKET_RETH,
	[OP_READ_FIRST] = READ_DATA | PACKET_FIRST | PACKET_AETH,
	[OP_READ_MIDDLE] = READ_DATA,
	[OP_READ_LAST] = READ_DATA | PACKET_LAST | PACKET_AETH,
	[OP_READ_ONLY] = READ_DATA | ONLY | PACKET_AETH,
	[OP_ACK] = PACKET_RESPONSE | ONLY | PACKET_AETH,
	[OP_ATOMIC_ACK] = PACKET_RESPONSE | ONLY | PACKET_AETH | PACKET_ATOMIC_ACK_ETH,
	[OP_COMPARE_SWAP] = ONLY | PACKET_ATOMIC_ETH,
	[OP_FETCH_ADD] = ONLY | PACKET_ATOMIC_ETH,
	[OP_SEND_LAST_INVALIDATE] = SEND | PACKET_LAST | PACKET_IETH,
	[OP_SEND_ONLY_INVALIDATE] = SEND | ONLY | PACKET_IETH,
	[OP_FLUSH] = ONLY | PACKET_FETH | PACKET_RETH,
	[OP_ATOMIC_WRITE] = ONLY | PACKET_RETH | PACKET_PAYLOAD,
};

unsigned packet_traits(const struct packet *packet)
{
	unsigned traits = traits_of[packet->opcode];

	if (packet->transport == TRANSPORT_RC)
		return traits;
	switch (packet->transport) {
	case TRANSPORT_UC:
		return packet->opcode <= OP_WRITE_ONLY_IMM ? traits : 0;
	case TRANSPORT_UD:
		return (traits & ~PACKET_IMMEDIATE) == (SEND | ONLY) ? traits | PACKET_DETH : 0;
	case TRANSPORT_CNP:
		return packet->opcode == OP_CNP ? PACKET_CNP : 0;
	case TRANSPORT_XRC:
		return traits && !(traits & PACKET_RESPONSE) ? traits | PACKET_XRCETH : traits;
	default:
		return 0;
	}
}

static size_t headers_size(unsigned traits)
{
	if (!(traits & EXTENDED_HEADERS & ~PACKET_AETH))
		return BTH_SIZE + (traits & PACKET_AETH ? 4 : 0);
	return BTH_SIZE + (traits & PACKET_DETH ? 8 : 0) + (traits & PACKET_XRCETH ? 4 : 0) +
	       (traits & PACKET_FETH ? 4 : 0) + (traits & PACKET_RETH ? 16 : 0) +
	       (traits & PACKET_ATOMIC_ETH ? 28 : 0) + (traits & PACKET_AETH ? 4 : 0) +
	       (traits & PACKET_ATOMIC_ACK_ETH ? 8 : 0) +
	       (traits & (PACKET_IMMEDIATE | PACKET_IETH) ? 4 : 0) +
	       (traits & PACKET_CNP ? CNP_RESERVED_SIZE : 0);
}

static unsigned pad_size(uint32_t length)
{
	return -length % 4;
}

size_t packet_size(const struct packet *packet)
{
	return headers_size(packet_traits(packet)) + packet->length + pad_size(packet->length);
}

static inline void put(uint8_t **out, size_t size, uint64_t value)
{
	if (size == 4)
		memcpy(*out, &(uint32_t){ htobe32(value) }, size);
	else
		put_be(*out, size, value);
	*out += size;
}

static uint8_t *encode_extended_headers(const struct packet *packet, unsigned traits, uint8_t *out)
{
	if (traits & PACKET_DETH) {
		put(&out, 4, packet->qkey);
		put(&out, 4, packet->src_qpn & QPN_MASK);
	}
	if (traits & PACKET_XRCETH)
		put(&out, 4, packet->srqn & QPN_MASK);
	if (traits & PACKET_FETH)
		put(&out, 4, packet->selectivity << FETH_SELECTIVITY_SHIFT | packet->placement);
	if (traits & (PACKET_RETH | PACKET_ATOMIC_ETH)) {
		put(&out, 8, packet->address);
		put(&out, 4, packet->rkey);
	}
	if (traits & PACKET_RETH)
		put(&out, 4, packet->dma_length);
	if (traits & PACKET_ATOMIC_ETH) {
		put(&out, 8, packet->swap_add);
		put(&out, 8, packet->compare);
	}
	if (traits & PACKET_AETH)
		put(&out, 4, (uint32_t)packet->syndrome << 24 | (packet->msn & PSN_MASK));
	if (traits & PACKET_ATOMIC_ACK_ETH)
		put(&out, 8, packet->original);
	if (traits & PACKET_IMMEDIATE)
		put(&out, 4, be32toh(packet->immediate));
	if (traits & PACKET_IETH)
		put(&out, 4, packet->invalidate_rkey);
	if (traits & PACKET_CNP)
		out = (uint8_t *)memset(out, 0, CNP_RESERVED_SIZE) + CNP_RESERVED_SIZE;
	return out;
}

uint8_t *packet_encode(const struct packet *packet, uint8_t *out)
{
	unsigned traits = packet_traits(packet);
	unsigned pad = pad_size(packet->length);
	unsigned flags = (packet->solicited ? BTH_SOLICITED : 0) |
			 (packet->mig_req ? BTH_MIG_REQ : 0) | pad << BTH_PAD_SHIFT;

	put(&out, 4,
	    (uint32_t)(packet->transport << BTH_OPCODE_BITS | packet->opcode) << 24 | flags << 16 |
		    (packet->pkey ?: PKEY_DEFAULT));
	put(&out, 4,
	    (traits & PACKET_CNP ? BTH_BECN : (unsigned)packet->marks >> 8) << 24 |
		    (packet->dest_qpn & QPN_MASK));
	put(&out, 4,
	    ((packet->ack_request ? BTH_ACK_REQUEST : 0U) | (uint8_t)packet->marks) << 24 |
		    (packet->psn & PSN_MASK));
	if (traits & EXTENDED_HEADERS)
		out = encode_extended_headers(packet, traits, out);
	if (pad) {
		out[packet->length] = 0;
		out[packet->length + pad / 2] = 0;
		out[packet->length + pad - 1] = 0;
	}
	return out;
}

static uint32_t get_word(const uint8_t *in)
{
	uint32_t word;

	memcpy(&word, in, sizeof(word));
	return be32toh(word);
}

/* @size is 4 or 8. */
static inline uint64_t get(const uint8_t **in, size_t size)
{
	uint64_t high = size == 8 ? get_word(*in) : 0;

	*in += size;
	return high << 32 | get_word(*in - 4);
}

static void decode_extended_headers(struct packet *packet, unsigned traits, const uint8_t *in)
{
	if (traits & PACKET_DETH) {
		packet->qkey = get(&in, 4);
		packet->src_qpn = get(&in, 4) & QPN_MASK;
	}
	if (traits & PACKET_XRCETH)
		packet->srqn = get(&in, 4) & QPN_MASK;
	if (traits & PACKET_FETH) {
		uint32_t word = get(&in, 4);

		packet->placement = word & FETH_PLACEMENT_MASK;
		packet->selectivity = word >> FETH_SELECTIVITY_SHIFT & 3;
	}
	if (traits & (PACKET_RETH | PACKET_ATOMIC_ETH)) {
		packet->address = get(&in, 8);
		packet->rkey = get(&in, 4);
	}
	if (traits & PACKET_RETH)
		packet->dma_length = get(&in, 4);
	if (traits & PACKET_ATOMIC_ETH) {
		packet->swap_add = get(&in, 8);
		packet->compare = get(&in, 8);
	}
	if (traits & PACKET_AETH) {
		uint32_t word = get(&in, 4);

		packet->syndrome = word >> 24;
		packet->msn = word & PSN_MASK;
	}
	if (traits & PACKET_ATOMIC_ACK_ETH)
		packet->original = get(&in, 8);
	if (traits & PACKET_IMMEDIATE)
		packet->immediate = htobe32(get(&in, 4));
	if (traits & PACKET_IETH)
		packet->invalidate_rkey = get(&in, 4);
}

/* @first is the first byte, which the caller has read. */
static bool decode(struct packet *packet, uint8_t first, const uint8_t *in, size_t size)
{
	uint32_t flags = get_word(in), qpn = get_word(in + 4), psn = get_word(in + 8);
	unsigned traits, pad = flags >> 16 >> BTH_PAD_SHIFT & 3;
	size_t headers;

	/* Keeps the compiler from reading @in again in place of those copies. */
	atomic_signal_fence(memory_order_seq_cst);

	packet->transport = first >> BTH_OPCODE_BITS;
	packet->opcode = first % ARRAY_SIZE(traits_of);
	traits = packet_traits(packet);
	headers = headers_size(traits);
	if (unlikely(!traits || flags >> 16 & BTH_VERSION_MASK ||
		     (traits & PACKET_PAYLOAD ? size < headers + pad : size != headers || pad)))
		return false;
	packet->pkey = flags;
	if (unlikely(!(packet->pkey & ~PKEY_FULL_MEMBER)))
		return false;

	packet->marks = (qpn >> 16 & MARK_READS) | (psn >> 24 & ~BTH_ACK_REQUEST);
	packet->solicited = flags >> 16 & BTH_SOLICITED;
	packet->mig_req = flags >> 16 & BTH_MIG_REQ;
	packet->dest_qpn = qpn & QPN_MASK;
	packet->ack_request = psn >> 24 & BTH_ACK_REQUEST;
	packet->psn = psn & PSN_MASK;
	if (traits & EXTENDED_HEADERS)
		decode_extended_headers(packet, traits, &in[BTH_SIZE]);
	/* Keeps the compiler from reading @in again in place of the decoded members. */
	atomic_signal_fence(memory_order_seq_cst);
	packet->payload = in + headers;
	packet->length = traits & PACKET_PAYLOAD ? size - headers - pad : 0;
	return true;
}

static bool has_bth(size_t size)
{
	return size >= BTH_SIZE && size % 4 == 0;
}

bool packet_decode(struct packet *packet, const uint8_t *in, size_t size)
{
	return has_bth(size) && decode(packet, *(const volatile uint8_t *)in, in, size);
}

uint32_t packet_peek_qpn(const uint8_t *in)
{
	return get_word(in + 4) & QPN_MASK;
}

bool packet_decode_as(struct packet *packet, uint8_t first, const uint8_t *in, size_t size)
{
	return likely(has_bth(size)) && decode(packet, first, in, size);
}
