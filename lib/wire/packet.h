/* InfiniBand transport packets, from the BTH to the pad. See docs/wire.md. */
#pragma once

#include <linux/types.h>

#include "base/util.h"

/* The top three bits of the BTH's first byte. */
enum packet_transport {
	TRANSPORT_RC = 0,
	TRANSPORT_UC = 1,
	TRANSPORT_UD = 3,
	TRANSPORT_CNP = 4,
	TRANSPORT_XRC = 5
};

/* The low five bits of the BTH's first byte. */
enum packet_opcode {
	OP_SEND_FIRST = 0x00,
	OP_SEND_MIDDLE = 0x01,
	OP_SEND_LAST = 0x02,
	OP_SEND_LAST_IMM = 0x03,
	OP_SEND_ONLY = 0x04,
	OP_SEND_ONLY_IMM = 0x05,
	OP_WRITE_FIRST = 0x06,
	OP_WRITE_MIDDLE = 0x07,
	OP_WRITE_LAST = 0x08,
	OP_WRITE_LAST_IMM = 0x09,
	OP_WRITE_ONLY = 0x0a,
	OP_WRITE_ONLY_IMM = 0x0b,
	OP_READ_REQUEST = 0x0c,
	OP_READ_FIRST = 0x0d,
	OP_READ_MIDDLE = 0x0e,
	OP_READ_LAST = 0x0f,
	OP_READ_ONLY = 0x10,
	OP_ACK = 0x11,
	OP_ATOMIC_ACK = 0x12,
	OP_COMPARE_SWAP = 0x13,
	OP_FETCH_ADD = 0x14,
	OP_SEND_LAST_INVALIDATE = 0x16,
	OP_SEND_ONLY_INVALIDATE = 0x17,
	OP_FLUSH = 0x1c,
	OP_ATOMIC_WRITE = 0x1d,
	OP_CNP = 0x01, /* the only opcode of TRANSPORT_CNP */
};

/* What a transport and an opcode imply. */
enum packet_trait {
	/* The parts after the BTH, in their order. */
	PACKET_DETH = 1 << 0,
	PACKET_XRCETH = 1 << 1,
	PACKET_FETH = 1 << 2,
	PACKET_RETH = 1 << 3,
	PACKET_ATOMIC_ETH = 1 << 4,
	PACKET_AETH = 1 << 5,
	PACKET_ATOMIC_ACK_ETH = 1 << 6,
	PACKET_IMMEDIATE = 1 << 7,
	PACKET_IETH = 1 << 8,
	PACKET_PAYLOAD = 1 << 9,
	/* The packet's position in its message. */
	PACKET_FIRST = 1 << 10,
	PACKET_LAST = 1 << 11,
	/* The operation, and the direction. */
	PACKET_SEND = 1 << 12,
	PACKET_WRITE = 1 << 13,
	PACKET_READ = 1 << 14,
	PACKET_RESPONSE = 1 << 15,
	/* A congestion notification, which has 16 reserved bytes after its BTH. */
	PACKET_CNP = 1 << 16,
};

enum aeth_syndrome {
	AETH_KIND_MASK = 0xe0,
	AETH_KIND_ACK = 0x00,
	AETH_KIND_RNR = 0x20, /* plus the timer code */
	AETH_ACK = 0x1f,      /* with no credit count */
	AETH_NAK_SEQUENCE = 0x60,
	AETH_NAK_INVALID_REQUEST = 0x61,
	AETH_NAK_ACCESS = 0x62,
	AETH_NAK_OPERATION = 0x63,
};

enum {
	BTH_SIZE = 12,
	PACKET_MAX_HEADERS = 44, /* BTH, XRCETH and AtomicETH */
	PKEY_DEFAULT = 0xffff,
	PKEY_FULL_MEMBER = 0x8000,
	PSN_MASK = 0xffffff,
	QPN_MASK = 0xffffff,
	QPN_MULTICAST = 0xffffff,
};

/*
 * What RoCEv2 has no field for, and we therefore put in the BTH's reserved bits. Other receivers
 * ignore those. The low byte follows the AckReq bit, and the high byte follows BECN.
 */
enum packet_mark {
	/* In a datagram from an InfiniBand port, whose LRH would have said these. */
	MARK_SL = 0x0f,
	MARK_NO_GRH = 0x10,
	/* The source GID's type is RoCE v1. */
	MARK_ROCE_V1 = 0x20,
	/* In a request under --strict: its QP's path MTU, and its READs and atomics in flight. */
	MARK_MTU = 0x07,
	MARK_READS_SHIFT = 8,
	MARK_READS = 0x3f << MARK_READS_SHIFT,
};

/* Members of headers that the opcode does not have are ignored, and are not decoded. */
struct packet {
	uint8_t opcode, transport;
	bool solicited, mig_req;
	bool ack_request;
	uint8_t syndrome;		/* AETH */
	uint8_t placement, selectivity; /* FETH */
	uint16_t pkey;			/* 0 is sent as PKEY_DEFAULT */
	uint16_t marks;
	uint32_t dest_qpn, psn;
	uint32_t qkey, src_qpn; /* DETH */
	uint32_t msn;		/* AETH */
	uint32_t srqn;		/* XRCETH */
	union {
		__be32 immediate;
		uint32_t invalidate_rkey; /* IETH */
	};
	uint32_t rkey, dma_length; /* RETH; the key and the address are in AtomicETH too */
	uint64_t address;
	uint64_t swap_add, compare; /* AtomicETH */
	uint64_t original;	    /* AtomicAckETH */
	const uint8_t *payload;	    /* set by decoding only */
	uint32_t length;	    /* of the payload, without the pad */
};

/* Zero for an opcode that we do not know, or that its transport does not have. */
unsigned packet_traits(const struct packet *packet);

size_t packet_size(const struct packet *packet);

/* Write headers and pad into packet_size() bytes at @out. Returns where the payload belongs. */
uint8_t *packet_encode(const struct packet *packet, uint8_t *out);

/*
 * Returns false if the bytes are not a valid packet. Each header byte is read once, so @in may be
 * memory that a peer can change. The payload is not copied.
 */
bool packet_decode(struct packet *packet, const uint8_t *in, size_t size);

/* The same, if the caller has read the @first byte. With a constant, little code is left. */
bool packet_decode_as(struct packet *packet, uint8_t first, const uint8_t *in, size_t size);

/* The destination QP of what may be a packet. 8 bytes at @in can be read. */
uint32_t packet_peek_qpn(const uint8_t *in);

/* Whether @pkey is the default partition's. A limited member's key has the top bit clear. */
static inline bool pkey_is_default(uint16_t pkey)
{
	return (pkey | PKEY_FULL_MEMBER) == PKEY_DEFAULT;
}

/* Two ends of one partition can talk unless both are limited members. */
static inline bool pkeys_match(uint16_t a, uint16_t b)
{
	return (a | PKEY_FULL_MEMBER) == (b | PKEY_FULL_MEMBER) && (a | b) & PKEY_FULL_MEMBER;
}

/* How far @a is ahead of @b on the 24-bit circle; negative if it is behind. */
static inline int32_t psn_distance(uint32_t a, uint32_t b)
{
	return (int32_t)((a - b) << 8) >> 8;
}
