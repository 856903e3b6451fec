/*
 * What the machine can do with no RDMA in the way.
 *
 * limits memcpy SIZE  gigabytes a second
 * limits udp          serve the next
 * limits udp ADDRESS  microseconds one way for 8 bytes, with both ends polling
 */
#include <arpa/inet.h>
#include <string.h>

#include "common.h"

enum { PORT = 18515, ROUND_TRIPS = 20000 };

static void copy(size_t size)
{
	char *from = aligned_alloc(4096, size), *to = aligned_alloc(4096, size);
	size_t rounds = (4UL << 30) / size;
	double start_us;

	MUST(from && to);
	memcpy(to, memset(from, 1, size), size);
	start_us = now_us();
	for (size_t i = 0; i < rounds; i++) {
		memcpy(to, from, size);
		__asm__ volatile("" : : "r"(to) : "memory");
	}
	printf("%f\n", (double)(rounds * size) / (now_us() - start_us) / 1e3);
	free(from);
	free(to);
}

static void ping(const char *server)
{
	struct sockaddr_in address = { AF_INET, htons(PORT) };
	struct sockaddr *peer = (struct sockaddr *)&address;
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	double start_us = now_us();
	char message[8] = "";

	MUST(server ? inet_aton(server, &address.sin_addr) : !bind(fd, peer, sizeof(address)));
	for (int i = 0; i < ROUND_TRIPS; i++) {
		MUST(!server || sendto(fd, message, sizeof(message), 0, peer, sizeof(address)) > 0);
		while (recvfrom(fd, message, sizeof(message), 0, peer,
				&(socklen_t){ sizeof(address) }) < 0)
			MUST(errno == EAGAIN);
		MUST(server || sendto(fd, message, sizeof(message), 0, peer, sizeof(address)) > 0);
	}
	printf("%f\n", (now_us() - start_us) / ROUND_TRIPS / 2);
}

int main(int argc, char **argv)
{
	if (argc == 3 && strcmp(argv[1], "memcpy") == 0 && count_from(argv[2]))
		copy(count_from(argv[2]));
	else if ((argc == 2 || argc == 3) && strcmp(argv[1], "udp") == 0)
		ping(argv[2]);
	else
		error(2, 0, "usage: limits memcpy SIZE | udp [ADDRESS]");
}
