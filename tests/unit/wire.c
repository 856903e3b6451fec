/* The expected bytes are worked out from the layouts in docs/wire.md, not from our output. */
#include "harness.h"
#include "hex.h"
#include "wire/grh.h"
#include "wire/icrc.h"
#include "wire/mad.h"
#include "wire/packet.h"
#include "wire/service.h"

#define IPV4(a, b, c, d)                                                                           \
	{                                                                                          \
		.raw = { [10] = 0xff, 0xff, a, b, c, d }                                           \
	}
#define ALTERNATE                                                                                  \
	{                                                                                          \
		IPV4(10, 0, 1, 1), IPV4(10, 0, 1, 2), 0x5152, 0x5354,                              \
			.flow_label = 0x12345, .traffic_class = 16, .hop_limit = 63, .sl = 3,      \
			.subnet_local = 1, .ack_timeout = 18                                       \
	}
#define IDS .local_id = 0x01020304, .remote_id = 0x05060708

static const struct {
	struct mad mad;
	size_t private_offset;
	const char *body;
} mads[] = {
	{ { MAD_REQ,
	    .local_id = 0x01020304,
	    .ece_vendor = 0xabcdef,
	    .service_id = 0x01061d2f,
	    .guid = 0x1112131415161718,
	    .qpn = 0x212223,
	    .responder_resources = 4,
	    .initiator_depth = 5,
	    .remote_cm_timeout = 20,
	    .transport = MAD_UC,
	    .flow_control = 1,
	    .starting_psn = 0x313233,
	    .local_cm_timeout = 19,
	    .retry_count = 6,
	    .pkey = 0xffff,
	    .mtu = 3,
	    .rnr_retry_count = 7,
	    .max_cm_retries = 15,
	    .srq = 1,
	    .local_lid = 0x4142,
	    .remote_lid = 0x4344,
	    .local_gid = IPV4(10, 0, 0, 1),
	    .remote_gid = IPV4(10, 0, 0, 2),
	    .flow_label = 0xabcde,
	    .traffic_class = 32,
	    .hop_limit = 64,
	    .sl = 2,
	    .subnet_local = 1,
	    .ack_timeout = 19,
	    .alternate = ALTERNATE },
	  140,
	  "01020304 00abcdef 0000000001061d2f 1112131415161718 @32 21222304 00000005 000000a3 "
	  "3132339e"
	  "ffff37f8 41424344 @66 ffff0a000001 @82 ffff0a000002 abcde000 20402898 "
	  "51525354 @110 ffff0a000101 @126 ffff0a000102 12345000 103f3890" },
	{ { MAD_MRA, IDS, .subject = MAD_ABOUT_REP, .service_timeout = 24 },
	  10,
	  "01020304 05060708 40c0" },
	{ { MAD_REJ, IDS, .subject = MAD_ABOUT_OTHER, .ari_length = 8, .status = 0x104,
	    .ari = { 9, [71] = 7 } },
	  84,
	  "01020304 05060708 8010 0104 09 @83 07" },
	{ { MAD_REP, IDS, .qpn = 0x212223, .ece_vendor = 0xabcdef, .starting_psn = 0x313233,
	    .responder_resources = 4, .initiator_depth = 5, .ack_delay = 15, .flow_control = 1,
	    .rnr_retry_count = 6, .srq = 1, .guid = 0x1112131415161718 },
	  36,
	  "01020304 05060708 00000000 212223ab 000000cd 313233ef 040579d0 1112131415161718" },
	{ { MAD_RTU, IDS }, 8, "01020304 05060708" },
	{ { MAD_DREQ, IDS, .qpn = 0x212223 }, 12, "01020304 05060708 212223" },
	{ { MAD_DREP, IDS }, 8, "01020304 05060708" },
	{ { MAD_SIDR_REQ, .local_id = 0x01020304, .pkey = 0xffff, .service_id = 0x01111d2f },
	  16,
	  "01020304 ffff0000 0000000001111d2f" },
	{ { MAD_SIDR_REP, .remote_id = 0x05060708, .status = 2, .ece_vendor = 0xcdef,
	    .qpn = 0x212223, .service_id = 0x01111d2f, .qkey = 0x01234567 },
	  96,
	  "05060708 020000cd 212223ef 0000000001111d2f 01234567" },
	{ { MAD_LAP, IDS, .qpn = 0x212223, .remote_cm_timeout = 20, .alternate = ALTERNATE },
	  64,
	  "01020304 05060708 @12 212223a0 @20 51525354 @34 ffff0a000101 @50 ffff0a000102 12345010 "
	  "3f003890" },
	{ { MAD_APR, IDS, .ari_length = 16, .status = APR_INVALID_GID, .ari = { 9, [71] = 7 } },
	  84,
	  "01020304 05060708 1008 @12 09 @83 07" },
};

LOOP_TEST(each_message_has_its_layout, COUNT(mads))
{
	uint8_t expected[MAD_SIZE] = { 0 }, bytes[MAD_SIZE];
	size_t private_size = 232 - mads[_i].private_offset;
	struct mad mad = mads[_i].mad, decoded;

	mad.transaction = 0xa1a2a3a4a5a6a7a8;
	mad.ece_options = 0xb1b2b3b4;
	memset(mad.private_data, 0x5a, private_size);
	unhex("01070203 00000000 a1a2a3a4a5a6a7a8 00000000 b1b2b3b4", expected);
	expected[17] = 0x10 + _i;
	unhex(mads[_i].body, &expected[24]);
	memset(&expected[24 + mads[_i].private_offset], 0x5a, private_size);

	mad_encode(&mad, bytes);
	ck_assert_mem_eq(bytes, expected, MAD_SIZE);
	/* Encoding is right and loses nothing, so whatever encodes the same was decoded right. */
	ck_assert(mad_decode(&decoded, expected));
	mad_encode(&decoded, bytes);
	ck_assert_mem_eq(bytes, expected, MAD_SIZE);
}

static const char *const foreign_mads[] = {
	"02070203 @16 0010", "01030203 @16 0010", "01070103 @16 0010", "01070201 @16 0010",
	"01070203 @16 000f", "01070203 @16 001b", "01070203 @16 0110",
};

LOOP_TEST(other_mads_are_refused, COUNT(foreign_mads))
{
	uint8_t bytes[MAD_SIZE] = { 0 };
	struct mad mad;

	unhex(foreign_mads[_i], bytes);
	ck_assert(!mad_decode(&mad, bytes));
}

#define BTH .dest_qpn = 0x010203, .psn = 0x040506
#define REMOTE .address = 0x1112131415161718, .rkey = 0x21222324

static const struct {
	struct packet packet;
	const char *bytes;
} packets[] = {
	{ { OP_SEND_ONLY, BTH, .solicited = true, .ack_request = true, .length = 1 },
	  "04b0ffff 00010203 80040506 5a000000" },
	{ { OP_SEND_ONLY, BTH, .mig_req = true }, "0440ffff 00010203 00040506" },
	{ { OP_SEND_LAST_IMM, BTH, .immediate = 0x07070707, .length = 4 },
	  "0300ffff 00010203 00040506 07070707 5a5a5a5a" },
	{ { OP_WRITE_ONLY_IMM, BTH, REMOTE, .dma_length = 2, .immediate = 0x07070707, .length = 2 },
	  "0b20ffff 00010203 00040506 1112131415161718 21222324 00000002 07070707 5a5a0000" },
	{ { OP_READ_REQUEST, BTH, REMOTE, .dma_length = 0x31323334 },
	  "0c00ffff 00010203 00040506 1112131415161718 21222324 31323334" },
	{ { OP_READ_FIRST, BTH, .syndrome = AETH_ACK, .msn = 9, .length = 4 },
	  "0d00ffff 00010203 00040506 1f000009 5a5a5a5a" },
	{ { OP_READ_MIDDLE, BTH, .length = 4 }, "0e00ffff 00010203 00040506 5a5a5a5a" },
	{ { OP_ACK, BTH, .syndrome = AETH_NAK_ACCESS, .msn = 9 },
	  "1100ffff 00010203 00040506 62000009" },
	{ { OP_ATOMIC_ACK, BTH, .syndrome = AETH_ACK, .original = 0x42 },
	  "1200ffff 00010203 00040506 1f000000 0000000000000042" },
	{ { OP_COMPARE_SWAP, BTH, REMOTE, .swap_add = 1, .compare = 2 },
	  "1300ffff 00010203 00040506 1112131415161718 21222324 0000000000000001 "
	  "0000000000000002" },
	{ { OP_SEND_ONLY_IMM, TRANSPORT_UD, BTH, .qkey = 0x01234567, .src_qpn = 0x0a0b0c,
	    .immediate = 0x07070707, .length = 3 },
	  "6510ffff 00010203 00040506 01234567 000a0b0c 07070707 5a5a5a00" },
	{ { OP_SEND_ONLY_INVALIDATE, BTH, .invalidate_rkey = 0x21222324 },
	  "1700ffff 00010203 00040506 21222324" },
	{ { OP_FLUSH, BTH, REMOTE, .dma_length = 9, .placement = 2, .selectivity = 1 },
	  "1c00ffff 00010203 00040506 00000012 1112131415161718 21222324 00000009" },
	{ { OP_ATOMIC_WRITE, BTH, REMOTE, .dma_length = 8, .length = 8 },
	  "1d00ffff 00010203 00040506 1112131415161718 21222324 00000008 5a5a5a5a5a5a5a5a" },
	{ { OP_WRITE_MIDDLE, TRANSPORT_UC, BTH, .length = 4 },
	  "2700ffff 00010203 00040506 5a5a5a5a" },
	{ { OP_READ_REQUEST, TRANSPORT_XRC, BTH, REMOTE, .srqn = 0x0a0b0c, .dma_length = 1 },
	  "ac00ffff 00010203 00040506 000a0b0c 1112131415161718 21222324 00000001" },
	{ { OP_ACK, TRANSPORT_XRC, BTH, .syndrome = AETH_ACK },
	  "b100ffff 00010203 00040506 1f000000" },
	{ { OP_SEND_ONLY, BTH, .pkey = 0x1234 }, "04001234 00010203 00040506" },
	{ { OP_SEND_ONLY, TRANSPORT_UD, BTH, .marks = MARK_NO_GRH | 5 },
	  "6400ffff 00010203 15040506 00000000 00000000" },
	{ { OP_SEND_ONLY, BTH, .ack_request = true, .marks = MARK_ROCE_V1 | MARK_READS | MARK_MTU },
	  "0400ffff 3f010203 a7040506" },
};

static void assert_encodes_as(const struct packet *packet, const uint8_t *expected, size_t size)
{
	uint8_t bytes[64];

	memset(bytes, 0xee, sizeof(bytes));
	ck_assert_uint_eq(packet_size(packet), size);
	memset(packet_encode(packet, bytes), 0x5a, packet->length);
	ck_assert_mem_eq(bytes, expected, size);
}

LOOP_TEST(each_packet_has_its_layout, COUNT(packets))
{
	uint8_t expected[64];
	size_t size = unhex(packets[_i].bytes, expected);
	struct packet decoded = { 0 };

	assert_encodes_as(&packets[_i].packet, expected, size);
	ck_assert(packet_decode(&decoded, expected, size));
	assert_encodes_as(&decoded, expected, size);
	ck_assert(!decoded.length || decoded.payload[0] == 0x5a);
}

static const char *const malformed_packets[] = {
	"0400ffff 00010203",				/* no whole BTH */
	"0400ffff 00010203 00040506 5a",		/* not padded */
	"0410ffff 00010203 00040506",			/* more pad than payload */
	"0401ffff 00010203 00040506",			/* version 1 */
	"04008000 00010203 00040506",			/* the invalid P_Key */
	"1500ffff 00010203 00040506",			/* no such opcode */
	"3100ffff 00010203 00040506 1f000000",		/* UC has no ACK */
	"6000ffff 00010203 00040506 01234567 000a0b0c", /* nor UD a first part */
	"0a00ffff 00010203 00040506 11121314",		/* RETH cut short */
	"1100ffff 00010203 00040506 1f000000 5a5a5a5a", /* an ACK with data */
};

LOOP_TEST(malformed_packets_are_refused, COUNT(malformed_packets))
{
	struct packet packet;
	uint8_t bytes[64];

	ck_assert(!packet_decode(&packet, bytes, unhex(malformed_packets[_i], bytes)));
}

TEST(an_icrc_is_accepted_at_every_size_whatever_the_ipv4_identification_was)
{
	static uint8_t bytes[ICRC_MAX_PACKET + ICRC_SIZE];
	struct udp_ends seen = { IPV4(10, 0, 0, 1), IPV4(10, 0, 0, 2), 49152 }, sent = seen;

	for (size_t size = 12; size <= ICRC_MAX_PACKET; size += 4) {
		sent.identification = size * 13;
		icrc_append(&(struct icrc_series){ sent }, bytes, size);
		ck_assert_msg(icrc_is_right(&(struct icrc_series){ seen }, bytes, size),
			      "%zu bytes", size);
	}
}

/* The last few are shorter, and the identification passes 64 and 128. */
LOOP_TEST(each_packet_of_a_series_gets_the_icrc_that_it_would_have_alone, 2)
{
	struct udp_ends ends = { IPV4(10, 0, 0, 1), IPV4(10, 0, 0, 2), 49152 };
	uint8_t bytes[64 + ICRC_SIZE] = { 0 }, alone[sizeof(bytes)];
	struct icrc_series series;

	if (_i)
		ends.src.raw[0] = ends.dst.raw[0] = 0xfd;
	for (series = (struct icrc_series){ ends }; ends.identification < 140;
	     ends.identification++) {
		size_t size = ends.identification < 135 ? 64 : 32;

		bytes[4] = ends.identification;
		icrc_append(&(struct icrc_series){ ends }, memcpy(alone, bytes, size), size);
		icrc_append(&series, bytes, size);
		ck_assert_mem_eq(bytes, alone, size + ICRC_SIZE);
	}
}

TEST(psns_are_compared_on_a_circle)
{
	ck_assert_int_eq(psn_distance(1, 0xffffff), 2);
	ck_assert_int_eq(psn_distance(0xffffff, 1), -2);
	ck_assert_int_eq(psn_distance(0x7fffff, 0), 0x7fffff);
	ck_assert_int_eq(psn_distance(0x800000, 0), -0x800000);
}

TEST(the_ip_header_writes_ipv4_without_its_marker)
{
	struct ip_header header = { 4, 0x1234, IPV4(10, 0, 0, 1), IPV4(10, 0, 0, 2) }, decoded;
	uint8_t expected[IP_HEADER_SIZE] = { 0 }, bytes[IP_HEADER_SIZE];

	unhex("00401234 @16 0a000001 @32 0a000002", expected);
	ip_header_encode(&header, bytes);
	ck_assert_mem_eq(bytes, expected, IP_HEADER_SIZE);
	ck_assert(ip_header_decode(&decoded, bytes));
	ck_assert_uint_eq(decoded.src_port, 0x1234);
	ck_assert(gid_equal(&decoded.src, &header.src) && gid_equal(&decoded.dst, &header.dst));
	bytes[0] = 1;
	ck_assert(!ip_header_decode(&decoded, bytes));
}

static const struct {
	enum rdma_port_space own;
	uint64_t sid, mask, service_id; /* 0 if it is refused */
} services[] = {
	{ RDMA_PS_TCP, 0x01061d2f, UINT64_MAX, 0x01061d2f },
	{ RDMA_PS_TCP, 0x01111d2f, UINT64_MAX, 0 },
	{ RDMA_PS_UDP, 0x01061d2f, 0xffff, 0x01111d2f },
	{ RDMA_PS_IB, 0x01111d2f, UINT64_MAX, 0x01111d2f },
	{ RDMA_PS_IB, 0x01061d2f, RDMA_IB_IP_PS_MASK, 0x01060000 },
	{ RDMA_PS_IB, 0x01061d2f, 0, 0x013f0000 },
	{ RDMA_PS_IB, 0x1000000001061d2f, UINT64_MAX, 0 },
	{ RDMA_PS_IPOIB, 0, 0, 0 },
};

LOOP_TEST(a_sid_and_its_mask_select_a_space_and_a_port, COUNT(services))
{
	uint64_t service_id = 0;

	ck_assert_int_eq(service_id_select(services[_i].own, services[_i].sid, services[_i].mask,
					   &service_id),
			 services[_i].service_id != 0);
	ck_assert_uint_eq(service_id, services[_i].service_id);
}

static const struct {
	struct path from;
	const char *bytes;
} grhs[] = {
	{ { IPV4(192, 168, 0, 199), IPV4(192, 168, 0, 1), .hop_limit = 64, .traffic_class = 1 },
	  "@20 45010074 00004000 4011b85f c0a80001 c0a800c7" },
	{ { { .raw = { 0xfd, [15] = 2 } },
	    { .raw = { 0xfd, [15] = 1 } },
	    .flow_label = 0x12345,
	    .hop_limit = 9,
	    .traffic_class = 0xab },
	  "6ab12345 00601109 fd @23 01 fd @39 02" },
};

LOOP_TEST(a_datagram_is_preceded_by_its_ip_header, COUNT(grhs))
{
	uint8_t expected[GRH_SIZE] = { 0 }, bytes[GRH_SIZE];
	struct path decoded;

	unhex(grhs[_i].bytes, expected);
	grh_encode(&grhs[_i].from, 84, bytes);
	ck_assert_mem_eq(bytes, expected, GRH_SIZE);
	ck_assert(grh_decode(&decoded, bytes));
	ck_assert_mem_eq(&decoded, &grhs[_i].from, sizeof(decoded));
}

/* If two buffers that began unlike end up alike, nothing of what was there before is sent. */
LOOP_TEST(encoding_a_packet_writes_every_byte, 256)
{
	struct packet packet = { .opcode = _i % 32, .transport = _i / 32, .length = _i % 4 };
	uint8_t first[PACKET_MAX_HEADERS + 4] = { 0 }, second[sizeof(first)];

	memset(second, 0xff, sizeof(second));
	memset(packet_encode(&packet, first), 1, packet.length);
	memset(packet_encode(&packet, second), 1, packet.length);
	ck_assert_mem_eq(first, second, packet_size(&packet));
}

LOOP_TEST(so_does_encoding_a_mad, COUNT(mads))
{
	uint8_t first[MAD_SIZE] = { 0 }, second[MAD_SIZE];

	memset(second, 0xff, sizeof(second));
	mad_encode(&mads[_i].mad, first);
	mad_encode(&mads[_i].mad, second);
	ck_assert_mem_eq(first, second, MAD_SIZE);
}
