#include "carrier/udp/backlog.h"

#include <poll.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/log.h"

/* The wait between tries follows the speed of the network. */
#define SHORTEST_WAIT_NS (50 * NS_PER_US)
#define LONGEST_WAIT_NS (4 * NS_PER_MS)

/* Only senders that cannot wait, such as the CM, get near this. */
enum { MAX_DATAGRAMS = 4096 };

struct held_datagram {
	struct list node;
	union address address;
	alignas(struct cmsghdr) char control[UDP_SEND_CONTROL_SIZE];
	size_t control_size, size;
	uint8_t bytes[];
};

struct backlog {
	struct list node;
	struct backlogs *backlogs;
	const struct udp_sender *sender;
	struct list datagrams, waiters;
	unsigned count;
	struct timer retry;
	uint64_t wait_ns;
};

static struct backlog *find(const struct backlogs *backlogs, const struct udp_sender *sender)
{
	list_for_each(node, &backlogs->all)
		if (container_of(node, struct backlog, node)->sender == sender)
			return container_of(node, struct backlog, node);
	return NULL;
}

bool backlog_blocks(const struct backlogs *backlogs, const struct udp_sender *sender)
{
	const struct backlog *backlog = find(backlogs, sender);

	return backlog && backlog->count;
}

static void free_backlog(struct backlog *backlog)
{
	for (struct list *node; (node = list_pop(&backlog->datagrams));)
		free(container_of(node, struct held_datagram, node));
	while (list_pop(&backlog->waiters))
		continue;
	timer_stop(&backlog->backlogs->shard->timers, &backlog->retry);
	list_remove(&backlog->node);
	free(backlog);
}

/* Sending */

static int send_datagram(const struct backlog *backlog, struct held_datagram *held)
{
	struct msghdr message = { .msg_name = &held->address,
				  .msg_namelen = sizeof(held->address),
				  .msg_iov = &(struct iovec){ held->bytes, held->size },
				  .msg_iovlen = 1,
				  .msg_control = held->control,
				  .msg_controllen = held->control_size };

	return MIN(sys_own(sendmsg, backlog->sender->fd, &message, 0), 0);
}

/* Returns false if the socket is still too full for the first. */
static bool send_datagrams(struct backlog *backlog)
{
	unsigned before = backlog->count;

	for (struct list *node; (node = list_pop(&backlog->datagrams));) {
		struct held_datagram *held = container_of(node, struct held_datagram, node);
		int err = send_datagram(backlog, held);

		/* The failure may be that of an earlier packet, reported late. */
		if (err && err != -EAGAIN)
			err = send_datagram(backlog, held);
		if (err == -EAGAIN) {
			/* It goes back to the front. */
			list_append(backlog->datagrams.next, node);
			break;
		}
		if (err)
			log_debug("lost a packet in sending: %s", error_text(err));
		free(held);
		backlog->count--;
	}
	return backlog->count < before;
}

/* A waiter that fills the socket again goes to the back, so all get their turn. */
static void retry(struct timer *timer)
{
	struct backlog *backlog = container_of(timer, struct backlog, retry);
	struct task *flush = backlog->backlogs->flush;

	backlog->wait_ns = send_datagrams(backlog) ? MAX(backlog->wait_ns / 2, SHORTEST_WAIT_NS)
						   : MIN(backlog->wait_ns * 2, LONGEST_WAIT_NS);
	while (!backlog->count && !list_is_empty(&backlog->waiters)) {
		struct task *waiter = container_of(list_pop(&backlog->waiters), struct task, node);

		waiter->run(waiter);
		flush->run(flush);
	}
	if (backlog->count)
		timer_start(&backlog->backlogs->shard->timers, timer, backlog->wait_ns);
	else
		free_backlog(backlog);
}

void backlogs_drain(struct backlogs *backlogs)
{
	uint64_t end_ns = clock_now_ns() + NS_PER_S;

	list_for_each(node, &backlogs->all) {
		struct backlog *backlog = container_of(node, struct backlog, node);

		while (backlog->count && clock_now_ns() < end_ns)
			if (!send_datagrams(backlog))
				sys(ppoll, &(struct pollfd){ backlog->sender->fd, POLLOUT }, 1L,
				    &(struct timespec){ .tv_nsec = LONGEST_WAIT_NS }, NULL, 0L);
	}
}

/* Waiting */

static struct backlog *find_or_make(struct backlogs *backlogs, const struct udp_sender *sender)
{
	struct backlog *backlog = find(backlogs, sender);

	if (backlog || !(backlog = malloc(sizeof(*backlog))))
		return backlog;
	*backlog = (struct backlog){ .backlogs = backlogs,
				     .sender = sender,
				     .retry.fire = retry,
				     .wait_ns = SHORTEST_WAIT_NS };
	list_init(&backlog->datagrams);
	list_init(&backlog->waiters);
	list_append(&backlogs->all, &backlog->node);
	timer_start(&backlogs->shard->timers, &backlog->retry, backlog->wait_ns);
	return backlog;
}

bool backlog_add(struct backlogs *backlogs, const struct udp_sender *sender,
		 const struct msghdr *datagram)
{
	struct backlog *backlog = find_or_make(backlogs, sender);
	size_t size = datagram->msg_iov->iov_len;
	struct held_datagram *held =
		backlog && backlog->count < MAX_DATAGRAMS ? malloc(sizeof(*held) + size) : NULL;

	if (!held)
		return false;
	*held = (struct held_datagram){ .control_size = datagram->msg_controllen, .size = size };
	memcpy(&held->address, datagram->msg_name, sizeof(held->address));
	memcpy(held->control, datagram->msg_control, held->control_size);
	memcpy(held->bytes, datagram->msg_iov->iov_base, size);
	list_append(&backlog->datagrams, &held->node);
	backlog->count++;
	return true;
}

void backlog_wait(struct backlogs *backlogs, const struct udp_sender *sender, struct task *waiter)
{
	task_append(&find(backlogs, sender)->waiters, waiter);
}

void backlogs_clear(struct backlogs *backlogs)
{
	list_for_each(node, &backlogs->all)
		free_backlog(container_of(node, struct backlog, node));
}
