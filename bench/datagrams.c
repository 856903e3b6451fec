/*
 * The limit of ib_write_bw on one QP between hosts, in gigabytes a second: only what any RoCEv2 on
 * UDP sockets has to do with packets of 1,024 bytes, and none of urcm's protocol.
 *
 * datagrams crc|plain ADDRESS NAMESPACE
 *
 * The sender copies each payload behind its headers, appends a CRC, and sends a 64 KiB WRITE with
 * GSO. That takes two datagrams, because the first packet has a further header. The receiver checks
 * each CRC, copies the payload out, and acknowledges the WRITE. Both ends poll.
 * "plain" leaves out the CRC.
 */
#include <libdeflate.h>
#include <netinet/udp.h>

#include "common.h"

enum { PORT = 18500, HEADER = 12, PAYLOAD = 1024, PACKET = HEADER + PAYLOAD + 4 };
enum { PACKETS = 64, FIRST_PACKETS = 2 /* those in the first datagram */ };
/* The window is as many WRITEs as fit in the usual socket buffer. */
enum { WINDOW = 5, BUFFER_BYTES = 212992, DURATION_US = 1000000 };

static uint8_t memory[PACKETS][PAYLOAD], datagram[PACKETS][PACKET];
static int fd;
static bool has_crc;

static uint32_t crc_of(const uint8_t *packet)
{
	return has_crc ? libdeflate_crc32(0, packet, HEADER + PAYLOAD) : 0;
}

static size_t await(void *bytes, size_t size)
{
	ssize_t length;

	while ((length = recv(fd, bytes, size, MSG_DONTWAIT)) < 0)
		MUST(errno == EAGAIN);
	return length;
}

static void receive_datagram(int first, int count)
{
	MUST(await(datagram, sizeof(datagram)) == count * sizeof(*datagram));
	for (int i = 0; i < count; i++) {
		MUST(!memcmp(&datagram[i][HEADER + PAYLOAD], &(uint32_t){ crc_of(datagram[i]) },
			     sizeof(uint32_t)));
		memcpy(memory[first + i], &datagram[i][HEADER], PAYLOAD);
	}
}

static void send_datagram(int first, int count)
{
	for (int i = 0; i < count; i++) {
		memcpy(&datagram[i][HEADER], memory[first + i], PAYLOAD);
		memcpy(&datagram[i][HEADER + PAYLOAD], &(uint32_t){ crc_of(datagram[i]) },
		       sizeof(uint32_t));
	}
	MUST(send(fd, datagram, count * sizeof(*datagram), 0) > 0);
}

static void serve(void)
{
	for (;;) {
		receive_datagram(0, FIRST_PACKETS);
		receive_datagram(FIRST_PACKETS, PACKETS - FIRST_PACKETS);
		send(fd, "", 1, 0);
	}
}

int main(int argc, char **argv)
{
	pthread_barrier_t *barrier = barrier_new(2);
	double start_us, elapsed_us;
	long count = 0;
	bool is_server;

	if (argc != 4)
		error(2, 0, "usage: datagrams crc|plain ADDRESS NAMESPACE");
	has_crc = strcmp(argv[1], "crc") == 0;
	is_server = fork_server();
	fd = udp_meet(is_server, ipv4(take_place(is_server, argv[2], argv[3]), PORT), barrier);
	MUST(!setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ BUFFER_BYTES }, sizeof(int)));
	MUST(!setsockopt(fd, IPPROTO_UDP, is_server ? UDP_GRO : UDP_SEGMENT,
			 &(int){ is_server ? 1 : PACKET }, sizeof(int)));
	memset(memory, 1, sizeof(memory));
	pthread_barrier_wait(barrier);
	if (is_server)
		serve();
	for (start_us = now_us(); (elapsed_us = now_us() - start_us) < DURATION_US; count++) {
		if (count >= WINDOW)
			await(&(char){ 0 }, 1);
		send_datagram(0, FIRST_PACKETS);
		send_datagram(FIRST_PACKETS, PACKETS - FIRST_PACKETS);
	}
	return printf("%f\n", (double)(count * sizeof(memory)) / elapsed_us / 1e3) < 0;
}
