/*
 * connect rdma|tcp IN_FLIGHT COUNT: microseconds for each connection that is made and ended.
 *
 * By RDMA that is resolving, a QP at each end, the handshake, a disconnect and all the destroying.
 * By TCP it is connect, one byte of greeting from the server, and close.
 */
#include <string.h>
#include <sys/epoll.h>

#include "peer.h"

enum { PORT = 18500, WARM_UP = 500 };

static struct peer peer;
static int poller = -1; /* only if more than one is in flight */
static int ready[2];

static void tell_ready(void)
{
	MUST(write(ready[1], "", 1) == 1);
}

static _Noreturn void serve_rdma(void)
{
	peer_open(&peer, 1);
	peer_listen(&peer, PORT);
	tell_ready();
	for (;;)
		peer_step(&peer);
}

static void start_rdma(void)
{
	if (!peer.channel)
		peer_open(&peer, 1);
	peer_dial(&peer, PORT);
}

static void finish_rdma(void)
{
	for (struct rdma_cm_id *id; (id = peer_step(&peer));)
		MUST(!rdma_disconnect(id));
}

static _Noreturn void serve_tcp(void)
{
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	MUST(!setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
	MUST(!bind(listener, loopback(PORT), sizeof(struct sockaddr_in)) &&
	     !listen(listener, SOMAXCONN));
	tell_ready();
	for (;;) {
		int fd = accept(listener, NULL, NULL);

		MUST(write(fd, "", 1) == 1 && !close(fd));
	}
}

static int latest;

static void start_tcp(void)
{
	latest = socket(AF_INET, SOCK_STREAM | (poller < 0 ? 0 : SOCK_NONBLOCK), 0);
	MUST(!connect(latest, loopback(PORT), sizeof(struct sockaddr_in)) || errno == EINPROGRESS);
	MUST(poller < 0 || !epoll_ctl(poller, EPOLL_CTL_ADD, latest,
				      &(struct epoll_event){ EPOLLIN, { .fd = latest } }));
}

static void finish_tcp(void)
{
	static struct epoll_event events[64];
	static int count;
	int fd = latest;

	if (poller >= 0) {
		MUST(count || (count = epoll_wait(poller, events, sizeof(events) / sizeof(*events),
						  -1)) > 0);
		fd = events[--count].data.fd;
	}
	MUST(read(fd, &(char){ 0 }, 1) == 1 && !close(fd));
}

static void churn(bool is_rdma, int in_flight, int count)
{
	for (int started = 0, finished = 0; finished < count; finished++) {
		for (; started < count && started - finished < in_flight; started++)
			(is_rdma ? start_rdma : start_tcp)();
		(is_rdma ? finish_rdma : finish_tcp)();
	}
}

int main(int argc, char **argv)
{
	int in_flight = argc == 4 ? count_from(argv[2]) : 0,
	    count = argc == 4 ? count_from(argv[3]) : 0;
	bool is_rdma = argc == 4 && strcmp(argv[1], "rdma") == 0;
	double start_us;

	if (!in_flight || !count || (!is_rdma && strcmp(argv[1], "tcp") != 0))
		error(2, 0, "usage: connect rdma|tcp IN_FLIGHT COUNT");
	MUST(!pipe(ready));
	if (fork_server())
		(is_rdma ? serve_rdma : serve_tcp)();
	MUST(!close(ready[1]) && read(ready[0], &(char){ 0 }, 1) == 1);
	if (in_flight > 1)
		poller = epoll_create1(0);
	churn(is_rdma, in_flight, WARM_UP);
	start_us = now_us();
	churn(is_rdma, in_flight, count);
	return printf("%f\n", (now_us() - start_us) / count) < 0;
}
