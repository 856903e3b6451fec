#include "pairs.h"

int listening, near, far;

void set_option(int fd, int level, int name, int value)
{
	assert_ok(rsetsockopt(fd, level, name, &value, sizeof(value)));
}

uint16_t port_of(int fd)
{
	union address address;

	assert_ok(rgetsockname(fd, &address.any, &(socklen_t){ sizeof(address) }));
	return ntohs(address.v4.sin_port);
}

uint16_t start_listening(const char *host, int backlog)
{
	if (!listening)
		listening = rsocket(ip(host, 0)->sa_family, SOCK_STREAM, 0);
	assert_ok(rbind(listening, ip(host, 0), sizeof(union address)));
	assert_ok(rlisten(listening, backlog));
	return port_of(listening);
}

void connect_near(const char *host, uint16_t port)
{
	if (!near)
		near = rsocket(ip(host, 0)->sa_family, SOCK_STREAM, 0);
	assert_ok(rconnect(near, ip(host, port), sizeof(union address)));
}

void make_pair(void)
{
	connect_near("127.0.0.1", start_listening("127.0.0.1", 1));
	far = raccept(listening, NULL, NULL);
	ck_assert_int_ge(far, 0);
}

int poll_one(int fd, short events, int timeout_ms)
{
	struct pollfd one = { fd, events };

	ck_assert_int_ge(rpoll(&one, 1, timeout_ms), 0);
	return one.revents;
}

void connect_and_idle(int parent, uint16_t port)
{
	connect_near("127.0.0.1", port);
	hear(parent);
}
