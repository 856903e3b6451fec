/* UDP payloads that Linux 6.1 sent from Soft-RoCE, while its rping was the client of ours. */
#include "harness.h"
#include "hex.h"
#include "wire/icrc.h"
#include "wire/mad.h"
#include "wire/packet.h"
#include "wire/service.h"

static const struct {
	int ip_version;
	uint16_t src_port;
	const char *bytes;
} captured[] = {
	/* REQ */
	{ 4, 55410,
	  "6400ffff 00000001 80000000 80010000 00000001 01070203 @28 00000002 670dda74 "
	  "00100000 @44 74da0d67 @56 01061c06 505400ff fe123456 @76 00001101 00000001 "
	  "000000a0 c55907a7 ffff37f0 ffffffff @108 0000ffff 0a4d0002 @124 0000ffff "
	  "0a4d0001 2e8c6000 00400098 @184 00409b40 @200 0a4d0002 @216 0a4d0001 "
	  "@276 6945d421 " },
	/* RTU */
	{ 4, 55410,
	  "6400ffff 00000001 80000001 80010000 00000001 01070203 @28 00000002 670dda74 "
	  "00140000 @44 74da0d67 5e6fc4e6 @276 1b38ba5b " },
	/* SEND */
	{ 4, 59597, "0400ffff 005e6322 8092b864 00005626 080e25f0 00000517 00000040 060149c6 " },
	/* READ response */
	{ 4, 59597,
	  "1000ffff 005e6322 00c55907 1f000001 72646d61 2d70696e 672d303a 20414243 44454647 "
	  "48494a4b 4c4d4e4f 50515253 54555657 58595a5b 5c5d5e5f 60616263 64656667 68696a6b "
	  "6c6d6e6f 70717200 cb2274f1 " },
	/* ACK */
	{ 4, 59597, "1100ffff 005e6322 00c55908 1f000002 c17711c0 " },
	/* DREQ */
	{ 4, 55410,
	  "6400ffff 00000001 80000002 80010000 00000001 01070203 @28 00000002 670dda74 "
	  "00150000 @44 74da0d67 5e6fc4e6 5e632200 @276 c5e88fd4 " },
	/* REQ, by IPv6 */
	{ 6, 55410,
	  "6400ffff 00000001 80000003 80010000 00000001 01070203 @28 00000002 670dda75 "
	  "00100000 @44 75da0d67 @56 01061b58 505400ff fe123456 @76 00001201 00000001 "
	  "000000a0 348461a7 ffff37f0 ffffffff fd770000 @112 00000002 fd770000 "
	  "@128 00000001 251b2000 00400098 @184 00609666 fd770000 @200 00000002 fd770000 "
	  "@216 00000001 @276 add77d13 " },
	/* SEND, by IPv6 */
	{ 6, 53691, "0400ffff 0070a911 805cd259 000055ad ec7f26c0 000009f3 00000040 8c68b4d8 " },
};

static uint8_t bytes[512];
static struct udp_ends ends;
static struct packet packet;

/* Returns the size without the ICRC. */
static size_t load(int i)
{
	bool is_ipv4 = captured[i].ip_version == 4;
	size_t size = unhex(captured[i].bytes, bytes) - ICRC_SIZE;

	inet_pton(AF_INET6, is_ipv4 ? "::ffff:10.77.0.2" : "fd77::2", &ends.src);
	inet_pton(AF_INET6, is_ipv4 ? "::ffff:10.77.0.1" : "fd77::1", &ends.dst);
	ends.src_port = captured[i].src_port;
	ck_assert(packet_decode(&packet, bytes, size));
	return size;
}

LOOP_TEST(the_icrc_of_linux_is_accepted_and_a_changed_byte_is_not, COUNT(captured))
{
	size_t size = load(_i);

	ck_assert(icrc_is_right(&(struct icrc_series){ ends }, bytes, size));
	for (size_t at = 0; at < size + ICRC_SIZE; at++) {
		bytes[at] ^= 0x10;
		/* Routers may mark congestion in the fifth byte. */
		ck_assert_int_eq(icrc_is_right(&(struct icrc_series){ ends }, bytes, size),
				 at == 4);
		bytes[at] ^= 0x10;
	}
	ends.src_port++;
	ck_assert(!icrc_is_right(&(struct icrc_series){ ends }, bytes, size));
}

/* Only on IPv6 is the ICRC the same too, since on IPv4 it covers Linux's identification. */
LOOP_TEST(we_write_what_linux_wrote, COUNT(captured))
{
	size_t size = load(_i);
	uint8_t ours[sizeof(bytes)], *payload = packet_encode(&packet, ours);
	struct mad mad;

	if (packet.dest_qpn == MAD_QPN) {
		ck_assert(mad_decode(&mad, packet.payload));
		mad_encode(&mad, payload);
	} else {
		memcpy(payload, packet.payload, packet.length);
	}
	icrc_append(&(struct icrc_series){ ends }, ours, size);
	ck_assert_mem_eq(ours, bytes, captured[_i].ip_version == 6 ? size + ICRC_SIZE : size);
}

/* The ids and the port are those that Wireshark reads from the same packet. */
TEST(the_request_of_linux_means_to_us_what_it_should)
{
	struct ip_header header;
	struct mad req;

	load(0);
	ck_assert(mad_decode(&req, packet.payload) && ip_header_decode(&header, req.private_data));
	ck_assert(req.local_id == 0x74da0d67 && req.qpn == 0x000011 &&
		  req.starting_psn == 0xc55907);
	ck_assert(req.guid == 0x505400fffe123456 && header.src_port == 0x9b40);
	ck_assert_uint_eq(req.flow_label, (0x9b40 * 31 + 7174) % (1 << 20));
	ck_assert_uint_eq(req.service_id, service_id_make(RDMA_PS_TCP, 7174));
	ck_assert(req.mtu == IBV_MTU_1024 && req.ack_timeout == 19 && req.max_cm_retries == 15);
	ck_assert(gid_equal(&req.local_gid, &ends.src) && gid_equal(&header.dst, &ends.dst));
}

/* Worked out from the rule, for identification 0. */
TEST(our_icrc_on_ipv4_is_that_of_the_rule)
{
	size_t size = unhex("1100ffff 00000011 00000005 1f000001", bytes);

	inet_pton(AF_INET6, "::ffff:192.0.2.1", &ends.src);
	inet_pton(AF_INET6, "::ffff:192.0.2.2", &ends.dst);
	ends.src_port = 49152;
	icrc_append(&(struct icrc_series){ ends }, bytes, size);
	ck_assert_mem_eq(bytes + size, "\x27\x20\x0f\x68", ICRC_SIZE);
}
