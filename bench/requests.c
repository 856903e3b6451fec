/*
 * requests rdma|tcp|unix CONNECTIONS CORES [ADDRESS NAMESPACE]: thousands of requests a second.
 *
 * Each connection has one 64-byte request in flight. Client and server both sleep in epoll, by RDMA
 * on a completion channel for each connection. With 1 for CORES they share a core. With the last
 * two arguments the server is at that address, and the client in the network namespace of that
 * file.
 */
#include <netinet/tcp.h>
#include <string.h>
#include <sys/epoll.h>

#include "peer.h"

enum { PORT = 18500, MAX_CONNECTIONS = 256, MESSAGE_SIZE = 64, DEPTH = 64, SIGNAL_EVERY = 32 };
enum { WARM_UP_US = 200000, DURATION_US = 1000000 };

struct connection {
	int fd;
	struct ibv_qp *qp; /* NULL for a socket */
	struct ibv_mr *mr;
	unsigned sent;
	char buffers[2][MESSAGE_SIZE];
};

static struct connection connections[MAX_CONNECTIONS];
static in_addr_t host = INADDR_LOOPBACK;

static void post_receive(struct connection *connection)
{
	struct ibv_sge sge = { (uintptr_t)connection->buffers[0], MESSAGE_SIZE,
			       connection->mr->lkey };

	MUST(!ibv_post_recv(connection->qp, &(struct ibv_recv_wr){ .sg_list = &sge, .num_sge = 1 },
			    &(struct ibv_recv_wr *){ NULL }));
}

static void send_message(struct connection *connection)
{
	struct ibv_sge sge = { (uintptr_t)connection->buffers[1], MESSAGE_SIZE };
	struct ibv_send_wr wr = { .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND };

	if (!connection->qp) {
		MUST(write(connection->fd, connection->buffers[1], MESSAGE_SIZE) == MESSAGE_SIZE);
		return;
	}
	sge.lkey = connection->mr->lkey;
	wr.send_flags = ++connection->sent % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED;
	MUST(!ibv_post_send(connection->qp, &wr, &(struct ibv_send_wr *){ NULL }));
}

/* Call when the descriptor is readable. Returns whether a message has arrived. */
static bool receive_message(struct connection *connection)
{
	struct ibv_wc wc[4];
	bool has_message = false;
	int count;

	if (!connection->qp) {
		MUST(read(connection->fd, connection->buffers[0], MESSAGE_SIZE) == MESSAGE_SIZE);
		return true;
	}
	peer_take_cq_event(connection->qp->recv_cq);
	count = ibv_poll_cq(connection->qp->recv_cq, 4, wc);
	for (int i = 0; i < count; i++) {
		MUST(wc[i].status == IBV_WC_SUCCESS);
		has_message |= wc[i].opcode == IBV_WC_RECV;
	}
	if (has_message)
		post_receive(connection);
	return has_message;
}

static void connect_rdma(int count, bool is_server, pthread_barrier_t *barrier)
{
	struct peer peer;

	peer_open(&peer, DEPTH);
	peer.host = host;
	peer.has_channels = peer.posts_own_receives = true;
	if (is_server)
		peer_listen(&peer, PORT);
	pthread_barrier_wait(barrier);
	for (struct connection *next = connections; next < connections + count; next++) {
		struct rdma_cm_id *id;

		peer.cq = NULL;
		if (!is_server)
			peer_dial(&peer, PORT);
		MUST((id = peer_step(&peer)));
		next->qp = id->qp;
		next->fd = peer.cq->channel->fd;
		MUST((next->mr = rdma_reg_msgs(id, next->buffers, sizeof(next->buffers))));
		post_receive(next);
		pthread_barrier_wait(barrier);
	}
}

static void connect_sockets(int family, int count, bool is_server, pthread_barrier_t *barrier)
{
	static const struct sockaddr name = { AF_UNIX, "\0bench" };
	const struct sockaddr *address = family == AF_UNIX ? &name : ipv4(host, PORT);
	int listener = socket(family, SOCK_STREAM, 0);

	MUST(!setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
	MUST(!is_server ||
	     (!bind(listener, address, sizeof(*address)) && !listen(listener, count)));
	pthread_barrier_wait(barrier);
	for (int i = 0; i < count; i++) {
		int fd = is_server ? accept(listener, NULL, NULL) : socket(family, SOCK_STREAM, 0);

		MUST(fd >= 0 && (is_server || !connect(fd, address, sizeof(*address))));
		MUST(family == AF_UNIX ||
		     !setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)));
		connections[i].fd = fd;
	}
}

/* Answer each message with another, for @duration_us. Returns how many arrived each millisecond. */
static double exchange(int epoll_fd, double duration_us)
{
	double start_us = now_us(), elapsed_us;
	struct epoll_event events[MAX_CONNECTIONS];
	long messages = 0;

	do {
		int count = epoll_wait(epoll_fd, events, MAX_CONNECTIONS, -1);

		for (int i = 0; i < count; i++) {
			if (receive_message(events[i].data.ptr)) {
				send_message(events[i].data.ptr);
				messages++;
			}
		}
	} while ((elapsed_us = now_us() - start_us) < duration_us);
	return 1000 * (double)messages / elapsed_us;
}

int main(int argc, char **argv)
{
	bool has_arguments = argc == 4 || argc == 6;
	int count = has_arguments ? count_from(argv[2]) : 0,
	    cores = has_arguments ? count_from(argv[3]) : 0;
	const char *kind = has_arguments ? argv[1] : "";
	bool is_rdma = strcmp(kind, "rdma") == 0, is_unix = strcmp(kind, "unix") == 0, is_server;
	pthread_barrier_t *barrier = barrier_new(2);
	int epoll_fd;

	if (!count || count > MAX_CONNECTIONS || !cores || cores > 2 ||
	    (!is_rdma && !is_unix && strcmp(kind, "tcp") != 0))
		error(2, 0, "usage: requests rdma|tcp|unix CONNECTIONS 1|2 [ADDRESS NAMESPACE]");
	is_server = fork_server();
	if (cores == 1)
		pin(0);
	if (argc == 6)
		host = take_place(is_server, argv[4], argv[5]);
	if (is_rdma)
		connect_rdma(count, is_server, barrier);
	else
		connect_sockets(is_unix ? AF_UNIX : AF_INET, count, is_server, barrier);
	epoll_fd = epoll_create1(0);
	for (int i = 0; i < count; i++)
		MUST(!epoll_ctl(epoll_fd, EPOLL_CTL_ADD, connections[i].fd,
				&(struct epoll_event){ EPOLLIN, { &connections[i] } }));
	if (is_server)
		for (;;)
			exchange(epoll_fd, DURATION_US);
	for (int i = 0; i < count; i++)
		send_message(&connections[i]);
	exchange(epoll_fd, WARM_UP_US);
	return printf("%f\n", exchange(epoll_fd, DURATION_US)) < 0;
}
