/*
 * The limits of bench/requests, in thousands of requests a second: only the system calls by which
 * a message reaches a program that sleeps in epoll, with none of urcm's work.
 *
 * wakeups CONNECTIONS [prompt|held ADDRESS NAMESPACE]
 *
 * On one host that is a token to the receiver's socket. Between hosts it is a packet to a second
 * thread, which sends an ACK and a token. That token goes to an eventfd, which is the cheapest
 * kind. The ACKs for all packets that have come share one datagram.
 *
 * A prompt message is sent by a call of its own, as one that outlives its process has to be. A held
 * message waits for the others that one epoll_wait() leads to, and shares their datagram.
 */
#include <netinet/udp.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "common.h"

enum { PORT = 18500, MAX_CONNECTIONS = 255, BATCH = 64, PACKET_SIZE = 80 };
enum { WARM_UP_US = 200000, DURATION_US = 1000000 };

static bool is_server, holds_messages;
static int channels[MAX_CONNECTIONS], token_fd, udp_fd = -1;

static struct sockaddr *channel_name(bool of_server, int connection)
{
	static struct sockaddr name;

	name = (struct sockaddr){ AF_UNIX, { 0, 'w', (char)of_server, (char)connection } };
	return &name;
}

static int open_channel(int connection)
{
	int fd = udp_fd < 0 ? socket(AF_UNIX, SOCK_DGRAM, 0) : eventfd(0, 0);

	MUST(udp_fd >= 0 ||
	     !bind(fd, channel_name(is_server, connection), sizeof(struct sockaddr)));
	return fd;
}

/* A message's first byte is 1 more than its connection, and an ACK's is 0. */
static void send_message(int connection, bool ends_batch)
{
	static uint8_t packets[BATCH][PACKET_SIZE];
	static int count;

	if (udp_fd < 0) {
		MUST(sendto(token_fd, "", 1, 0, channel_name(!is_server, connection),
			    sizeof(struct sockaddr)) == 1);
		return;
	}
	packets[count++][0] = connection + 1;
	if (!holds_messages || ends_batch || count == BATCH) {
		MUST(send(udp_fd, packets, count * sizeof(*packets), 0) > 0);
		count = 0;
	}
}

static void *relay(void *unused)
{
	static uint8_t datagrams[BATCH][BATCH][PACKET_SIZE], acks[BATCH][PACKET_SIZE];
	struct mmsghdr messages[BATCH];
	struct iovec pieces[BATCH];

	for (int i = 0; i < BATCH; i++) {
		pieces[i] = (struct iovec){ datagrams[i], sizeof(datagrams[i]) };
		messages[i].msg_hdr = (struct msghdr){ .msg_iov = &pieces[i], .msg_iovlen = 1 };
	}
	for (;;) {
		int count = recvmmsg(udp_fd, messages, holds_messages ? 1 : BATCH, MSG_WAITFORONE,
				     NULL);
		int connections[BATCH], arrived = 0;

		for (int i = 0; i < count; i++)
			for (unsigned j = 0; j < messages[i].msg_len / PACKET_SIZE; j++)
				if (datagrams[i][j][0])
					connections[arrived++] = datagrams[i][j][0] - 1;
		if (arrived)
			send(udp_fd, acks, arrived * sizeof(*acks), 0);
		for (int i = 0; i < arrived; i++)
			MUST(!eventfd_write(channels[connections[i]], 1));
	}
	return NULL;
}

static void start_relay(in_addr_t host, pthread_barrier_t *barrier)
{
	udp_fd = udp_meet(is_server, ipv4(host, PORT), barrier);
	MUST(!setsockopt(udp_fd, IPPROTO_UDP, UDP_SEGMENT, &(int){ PACKET_SIZE }, sizeof(int)));
	MUST(!setsockopt(udp_fd, IPPROTO_UDP, UDP_GRO, &(int){ 1 }, sizeof(int)));
	MUST(!pthread_create(&(pthread_t){ 0 }, NULL, relay, NULL));
}

static double exchange(int epoll_fd, double duration_us)
{
	double start_us = now_us(), elapsed_us;
	struct epoll_event events[MAX_CONNECTIONS];
	long messages = 0;

	do {
		int count = epoll_wait(epoll_fd, events, MAX_CONNECTIONS, -1);

		for (int i = 0; i < count; i++, messages++) {
			MUST(read(channels[events[i].data.fd], &(eventfd_t){ 0 },
				  sizeof(eventfd_t)) > 0);
			send_message(events[i].data.fd, i == count - 1);
		}
	} while ((elapsed_us = now_us() - start_us) < duration_us);
	return 1000 * (double)messages / elapsed_us;
}

int main(int argc, char **argv)
{
	int epoll_fd, count = argc == 2 || argc == 5 ? count_from(argv[1]) : 0;
	pthread_barrier_t *barrier = barrier_new(2);

	if (!count || count > MAX_CONNECTIONS)
		error(2, 0, "usage: wakeups CONNECTIONS [prompt|held ADDRESS NAMESPACE]");
	is_server = fork_server();
	holds_messages = argc == 5 && strcmp(argv[2], "held") == 0;
	if (argc == 5)
		start_relay(take_place(is_server, argv[3], argv[4]), barrier);
	token_fd = socket(AF_UNIX, SOCK_DGRAM, 0);
	epoll_fd = epoll_create1(0);
	for (int i = 0; i < count; i++) {
		channels[i] = open_channel(i);
		MUST(!epoll_ctl(epoll_fd, EPOLL_CTL_ADD, channels[i],
				&(struct epoll_event){ EPOLLIN, { .fd = i } }));
	}
	pthread_barrier_wait(barrier);
	if (is_server)
		for (;;)
			exchange(epoll_fd, DURATION_US);
	for (int i = 0; i < count; i++)
		send_message(i, i == count - 1);
	exchange(epoll_fd, WARM_UP_US);
	return printf("%f\n", exchange(epoll_fd, DURATION_US)) < 0;
}
