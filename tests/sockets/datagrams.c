/* Datagram rsockets. */
#include <unistd.h>

#include "pairs.h"

static union address far_address;

static int bound(const char *host, uint16_t port)
{
	int fd = rsocket(ip(host, 0)->sa_family, SOCK_DGRAM, 0);

	assert_ok(rbind(fd, ip(host, port), sizeof(union address)));
	return fd;
}

static void prepare(const char *host)
{
	far = bound(host, 0);
	near = rsocket(ip(host, 0)->sa_family, SOCK_DGRAM, 0);
	assert_ok(rgetsockname(far, &far_address.any, &(socklen_t){ sizeof(far_address) }));
}

static void send_far(const void *bytes, size_t size)
{
	ck_assert_int_eq(rsendto(near, bytes, size, 0, &far_address.any, sizeof(far_address)),
			 size);
}

/* The descriptor is also the UDP socket, so a real poll() tells which way a datagram has come. */
static void send_until_by_ud(void)
{
	for (bool is_udp = true; is_udp; usleep(1000)) {
		send_far("", 0);
		ck_assert_int_eq(poll_one(far, POLLIN, PATIENCE_MS), POLLIN);
		is_udp = is_readable(far, 0);
		ck_assert_int_eq(rrecv(far, NULL, 0, 0), 0);
	}
}

LOOP_TEST(datagrams_keep_their_bounds_and_their_source_either_way, 4)
{
	const char *host = _i % 2 ? "::1" : "127.0.0.1";
	union address source;
	socklen_t size = sizeof(source);
	char text[8] = "";
	struct msghdr message = { .msg_iov = &(struct iovec){ text, 2 }, .msg_iovlen = 1 };

	prepare(host);
	if (_i >= 2)
		send_until_by_ud();
	send_far("first", 6);
	ck_assert_int_eq(rrecv(far, text, 1, MSG_PEEK | MSG_TRUNC), 6);
	ck_assert_int_eq(rrecvfrom(far, text, sizeof(text), 0, &source.any, &size), 6);
	ck_assert_str_eq(text, "first");
	ck_assert_mem_eq(&source, ip(host, port_of(near)), size);

	ck_assert_int_eq(rsendto(far, "second", 7, 0, &source.any, size), 7);
	ck_assert_int_eq(rrecvmsg(near, &message, 0), 2);
	ck_assert_int_eq(message.msg_flags, MSG_TRUNC);
	assert_fails(rrecv(near, text, sizeof(text), MSG_DONTWAIT), EAGAIN);
	assert_ok(rclose(near) || rclose(far));
}
END_TEST

TEST(one_too_long_for_ud_still_arrives)
{
	static uint8_t sent[1 << 16], received[sizeof(sent)];

	prepare("127.0.0.1");
	assert_fails(rsend(near, sent, 1, 0), EDESTADDRREQ);
	send_until_by_ud();
	fill(sent, sizeof(sent), 0);
	for (size_t size = 200; size < 5000; size += 4) {
		send_far(sent, size);
		ck_assert_int_eq(rrecv(far, received, sizeof(received), 0), size);
		ck_assert_mem_eq(received, sent, size);
	}
	assert_fails(rsendto(near, sent, sizeof(sent), 0, &far_address.any, sizeof(far_address)),
		     EMSGSIZE);
}
END_TEST

TEST(a_receiver_that_starts_again_is_found_again)
{
	prepare("127.0.0.1");
	send_until_by_ud();
	assert_ok(rclose(far));
	far = bound("127.0.0.1", ntohs(far_address.v4.sin_port));
	do
		send_far("", 0);
	while (!poll_one(far, POLLIN, QUIET_MS));
	send_until_by_ud();
}
END_TEST

TEST(a_socket_that_is_connected_to_the_wildcard_hears_loopback_by_ud)
{
	prepare("127.0.0.1");
	send_until_by_ud();
	assert_ok(rconnect(far, ip("0.0.0.0", port_of(near)), sizeof(union address)));
	send_until_by_ud();
}

TEST(a_socket_can_connect_to_port_0_to_find_its_source_address)
{
	near = rsocket(AF_INET, SOCK_DGRAM, 0);
	assert_ok(rconnect(near, ip("127.0.0.1", 0), sizeof(union address)));
	ck_assert_int_ne(port_of(near), 0);
}

TEST(a_connected_socket_hears_only_its_peer_and_no_plain_udp)
{
	int other = bound("127.0.0.1", 0), plain = socket(AF_INET, SOCK_DGRAM, 0);

	prepare("127.0.0.1");
	ck_assert_int_eq(
		sendto(plain, "no header at all", 17, 0, &far_address.any, sizeof(far_address)),
		17);
	ck_assert_int_eq(poll_one(far, POLLIN, QUIET_MS), 0);
	send_until_by_ud();
	assert_ok(rconnect(far, ip("127.0.0.1", port_of(other)), sizeof(union address)));
	send_far("x", 1);
	ck_assert_int_eq(poll_one(far, POLLIN, QUIET_MS), 0);
	ck_assert_int_eq(rsend(far, "y", 1, 0), 1);
	ck_assert_int_eq(rread(other, &(char){ 0 }, 1), 1);
}
END_TEST
