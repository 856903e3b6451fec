/*
 * A process for inject.sh. It has a CM listener, and a pair of QPs that is not in the
 * main shard. For each command on standard input, it prints a line of what it has seen.
 */
#include <time.h>

#include "rig.h"

static struct rdma_event_channel *events;
static struct rdma_cm_id *server;

static void print_device_events(void)
{
	struct ibv_async_event event;
	struct ibv_wc wc;

	while (is_readable(context->async_fd, 0) && !ibv_get_async_event(context, &event)) {
		printf("%s; ", ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
	}
	while (ibv_poll_cq(recv_cq, 1, &wc) == 1)
		printf("receive: %s; ", ibv_wc_status_str(wc.status));
}

static void write_once(void)
{
	struct timespec start, end;

	clock_gettime(CLOCK_MONOTONIC, &start);
	if (post_write(piece(mr, memory, 8), piece(mr, memory + 8, 8), IBV_SEND_SIGNALED))
		printf("%s", ibv_wc_status_str(next_status(send_cq)));
	else
		printf("%s", strerror(errno));
	clock_gettime(CLOCK_MONOTONIC, &end);
	printf(" after %ld ms", (long)((end.tv_sec - start.tv_sec) * 1000 +
				       (end.tv_nsec - start.tv_nsec) / 1000000));
}

static void send_once(void)
{
	must(post_send(piece(mr, memory, 8)));
	printf("%s", ibv_wc_status_str(next_status(send_cq)));
}

static void new_pair(void)
{
	add_pair(4, 4, 1);
	must(post_receive(piece(mr, memory, 8)));
	printf("%#x %#x", receiver->qp_num, sender->qp_num);
}

static void obey(const char *command)
{
	if (strcmp(command, "pair\n") == 0)
		new_pair();
	else if (strcmp(command, "write\n") == 0)
		write_once();
	else if (strcmp(command, "send\n") == 0)
		send_once();
	else if (strcmp(command, "events\n") == 0)
		print_device_events();
	else if (strcmp(command, "connect\n") == 0)
		must(!rdma_connect(routed_id(events, server), NULL));
	else if (strcmp(command, "cm\n") == 0)
		printf("%s", rdma_event_str(next_event(events, NULL)));
	else
		printf("%s", is_readable(events->fd, 100) ? "an event" : "no event");
}

int main(void)
{
	char command[32];

	open_device();
	events = rdma_create_event_channel();
	server = listening_id(events);
	while (fgets(command, sizeof(command), stdin)) {
		obey(command);
		puts("");
		fflush(stdout);
	}
	return 0;
}
