/*
 * The limit of ib_write_lat on two cores, in microseconds one way. Each end's program spins on its
 * own memory, which only its own process may write. So each message has to wake a second thread on
 * the spinner's core, which stores one word and sleeps again.
 */
#include <stdatomic.h>
#include <sys/socket.h>

#include "common.h"

enum { ROUND_TRIPS = 20000 };

static atomic_int received;
static int fd;

static void *receive(void *unused)
{
	while (recv(fd, &(char){ 0 }, 1, 0) == 1)
		received++;
	return NULL;
}

int main(void)
{
	double start_us;
	bool is_server;
	int fds[2];

	MUST(!socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	is_server = fork_server();
	fd = fds[is_server];
	MUST(!pthread_create(&(pthread_t){ 0 }, NULL, receive, NULL));
	start_us = now_us();
	for (int i = 0; i < ROUND_TRIPS; i++) {
		MUST(is_server || send(fd, "", 1, 0) == 1);
		while (received == i)
			continue;
		MUST(!is_server || send(fd, "", 1, 0) == 1);
	}
	return !is_server && printf("%f\n", (now_us() - start_us) / ROUND_TRIPS / 2) < 0;
}
