#include "carrier/udp/overflow.h"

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

struct overflow {
	struct list node;
	struct overflows *overflows;
	const struct udp_sender *sender;
	struct list datagrams, waiters;
	unsigned count;
	struct timer retry;
	uint64_t wait_ns;
};

static struct overflow *find(const struct overflows *overflows, const struct udp_sender *sender)
{
	list_for_each_entry(struct overflow, overflow, &overflows->all, node)
		if (overflow->sender == sender)
			return overflow;
	return NULL;
}

bool overflow_blocks(const struct overflows *overflows, const struct udp_sender *sender)
{
	const struct overflow *overflow = find(overflows, sender);

	return overflow && overflow->count;
}

static void free_overflow(struct overflow *overflow)
{
	for (struct list *node; (node = list_pop(&overflow->datagrams));)
		free(container_of(node, struct held_datagram, node));
	list_clear(&overflow->waiters);
	timer_stop(&overflow->overflows->shard->timers, &overflow->retry);
	list_remove(&overflow->node);
	free(overflow);
}

/* Sending */

static int send_datagram(const struct overflow *overflow, struct held_datagram *held)
{
	struct msghdr message = { .msg_name = &held->address,
				  .msg_namelen = sizeof(held->address),
				  .msg_iov = &(struct iovec){ held->bytes, held->size },
				  .msg_iovlen = 1,
				  .msg_control = held->control,
				  .msg_controllen = held->control_size };

	return MIN(sys_own(sendmsg, overflow->sender->fd, &message, 0), 0);
}

/* Returns false if the socket is still too full for the first. */
static bool send_datagrams(struct overflow *overflow)
{
	unsigned before = overflow->count;

	for (struct list *node; (node = list_pop(&overflow->datagrams));) {
		struct held_datagram *held = container_of(node, struct held_datagram, node);
		int err = send_datagram(overflow, held);

		/* The failure may be that of an earlier packet, reported late. */
		if (err && err != -EAGAIN)
			err = send_datagram(overflow, held);
		if (err == -EAGAIN) {
			/* It goes back to the front. */
			list_insert_after(&overflow->datagrams, node);
			break;
		}
		if (err)
			log_debug("lost a packet in sending: %s", error_text(err));
		free(held);
		overflow->count--;
	}
	return overflow->count < before;
}

/* A waiter that fills the socket again goes to the back, so all get their turn. */
static void retry(struct timer *timer)
{
	struct overflow *overflow = container_of(timer, struct overflow, retry);
	struct overflows *overflows = overflow->overflows;

	overflow->wait_ns = send_datagrams(overflow) ? MAX(overflow->wait_ns / 2, SHORTEST_WAIT_NS)
						     : MIN(overflow->wait_ns * 2, LONGEST_WAIT_NS);
	while (!overflow->count && !list_is_empty(&overflow->waiters)) {
		struct task *waiter = task_pop(&overflow->waiters);

		waiter->run(waiter);
		overflows->flush(overflows);
	}
	if (overflow->count)
		timer_start(&overflows->shard->timers, timer, overflow->wait_ns);
	else
		free_overflow(overflow);
}

void overflows_drain(struct overflows *overflows)
{
	uint64_t end_ns = clock_now_ns() + NS_PER_S;

	list_for_each_entry(struct overflow, overflow, &overflows->all, node) {
		while (overflow->count && clock_now_ns() < end_ns)
			if (!send_datagrams(overflow))
				sys(ppoll, &(struct pollfd){ overflow->sender->fd, POLLOUT }, 1L,
				    &(struct timespec){ .tv_nsec = LONGEST_WAIT_NS }, NULL, 0L);
	}
}

/* Waiting */

static struct overflow *find_or_make(struct overflows *overflows, const struct udp_sender *sender)
{
	struct overflow *overflow = find(overflows, sender);

	if (overflow || !(overflow = malloc(sizeof(*overflow))))
		return overflow;
	*overflow = (struct overflow){ .overflows = overflows,
				       .sender = sender,
				       .retry.fire = retry,
				       .wait_ns = SHORTEST_WAIT_NS };
	list_init(&overflow->datagrams);
	list_init(&overflow->waiters);
	list_append(&overflows->all, &overflow->node);
	timer_start(&overflows->shard->timers, &overflow->retry, overflow->wait_ns);
	return overflow;
}

bool overflow_add(struct overflows *overflows, const struct udp_sender *sender,
		  const struct msghdr *datagram)
{
	struct overflow *overflow = find_or_make(overflows, sender);
	size_t size = datagram->msg_iov->iov_len;
	struct held_datagram *held =
		overflow && overflow->count < MAX_DATAGRAMS ? malloc(sizeof(*held) + size) : NULL;

	if (!held)
		return false;
	*held = (struct held_datagram){ .control_size = datagram->msg_controllen, .size = size };
	memcpy(&held->address, datagram->msg_name, sizeof(held->address));
	memcpy(held->control, datagram->msg_control, held->control_size);
	memcpy(held->bytes, datagram->msg_iov->iov_base, size);
	list_append(&overflow->datagrams, &held->node);
	overflow->count++;
	return true;
}

void overflow_wait(struct overflows *overflows, const struct udp_sender *sender,
		   struct task *waiter)
{
	task_append(&find(overflows, sender)->waiters, waiter);
}

void overflows_clear(struct overflows *overflows)
{
	list_for_each_entry(struct overflow, overflow, &overflows->all, node)
		free_overflow(overflow);
}
