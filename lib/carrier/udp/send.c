#include "carrier/udp/send.h"

#include <netinet/udp.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "carrier/udp/batch.h"
#include "carrier/udp/overflow.h"
#include "carrier/udp/port.h"
#include "host/route.h"

struct udp_queue {
	struct task flush;
	struct overflows overflows;
	struct udp_datagram too_large; /* the latest that was warned of */

	struct mmsghdr messages[BATCH_MOST_PACKETS];
	struct message_parts {
		union address address;
		struct iovec piece;
		alignas(struct cmsghdr) char control[UDP_SEND_CONTROL_SIZE];
	} parts[BATCH_MOST_PACKETS];
	struct batch batch;
};

/* Making messages */

static void add_control(struct msghdr *message, int level, int type, const void *value, size_t size)
{
	struct cmsghdr *control =
		(struct cmsghdr *)((char *)message->msg_control + message->msg_controllen);

	*control = (struct cmsghdr){ .cmsg_len = CMSG_LEN(size),
				     .cmsg_level = level,
				     .cmsg_type = type };
	memcpy(CMSG_DATA(control), value, size);
	message->msg_controllen += CMSG_SPACE(size);
}

static void add_ip_fields(struct msghdr *message, const struct udp_sender *sender,
			  const struct path *to)
{
	bool is_ipv4 = gid_is_ipv4(&to->local);
	int level = is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6;

	if (to->traffic_class)
		add_control(message, level, is_ipv4 ? IP_TOS : IPV6_TCLASS,
			    &(int){ to->traffic_class }, sizeof(int));
	if (to->hop_limit && (to->hop_limit != sender->hop_limit || gid_is_multicast(&to->remote)))
		add_control(message, level, is_ipv4 ? IP_TTL : IPV6_HOPLIMIT,
			    &(int){ to->hop_limit }, sizeof(int));
}

static bool is_joined(const struct udp_datagram *datagram)
{
	return datagram->size > datagram->segment_size;
}

static struct msghdr make_message(const struct udp_sender *sender,
				  const struct udp_datagram *datagram, struct message_parts *parts)
{
	const struct path *to = &datagram->to;
	struct msghdr message = { &parts->address, sizeof(parts->address), &parts->piece, 1,
				  parts->control };

	*parts = (struct message_parts){ address_from_ip(&to->remote, to->scope, sender->to_port),
					 { datagram->bytes, datagram->size } };
	add_ip_fields(&message, sender, to);
	if (is_joined(datagram))
		add_control(&message, IPPROTO_UDP, UDP_SEGMENT,
			    &(uint16_t){ datagram->segment_size }, sizeof(uint16_t));
	return message;
}

/* Sending */

/*
 * Send the datagrams from @first on, and return the index of the first that is not sent. *@err gets
 * the error if none is sent, and otherwise 0.
 */
static unsigned send_from(struct udp_queue *queue, unsigned first, int *err)
{
	const struct batch *batch = &queue->batch;
	int sent;

	for (unsigned i = first; i < batch->count; i++)
		queue->messages[i].msg_hdr =
			make_message(batch->sender, &batch->datagrams[i], &queue->parts[i]);
	sent = sys_own(sendmmsg, batch->sender->fd, &queue->messages[first], batch->count - first,
		       0);
	*err = MIN(sent, 0);
	return first + MAX(sent, 0);
}

static void move_to_overflow(struct udp_queue *queue, unsigned first)
{
	const struct batch *batch = &queue->batch;

	for (unsigned i = first; i < batch->count; i++) {
		struct msghdr message =
			make_message(batch->sender, &batch->datagrams[i], queue->parts);

		if (!overflow_add(&queue->overflows, batch->sender, &message))
			log_debug("lost a packet in sending: the socket and its overflow are full");
	}
}

/* Whether the datagram's packets are too large for their route. This warns, unless it just has. */
COLD static bool is_too_large(struct udp_queue *queue, const struct udp_datagram *datagram)
{
	struct udp_datagram *known = &queue->too_large;

	if (known->size && datagram->segment_size >= known->segment_size &&
	    path_same_ip_header(&known->to, &datagram->to))
		return true;
	if (!route_warn_if_too_large(&datagram->to, datagram->segment_size))
		return false;
	*known = *datagram;
	return true;
}

/* Some routes, as through IPsec, and some sandboxes take no datagram that has to be split. */
static bool may_be_refusal_of_gso(int err)
{
	return err == -EIO || err == -EINVAL || err == -EMSGSIZE || err == -ENOPROTOOPT ||
	       err == -EOPNOTSUPP;
}

/* Sending datagram @index has failed twice with @err. Returns the one to go on with. */
COLD static unsigned recover(struct udp_queue *queue, unsigned index, int err)
{
	const struct udp_datagram *datagram = &queue->batch.datagrams[index];

	if (is_joined(datagram) && may_be_refusal_of_gso(err) && !is_too_large(queue, datagram))
		return batch_unjoin(&queue->batch, index);
	if (err == -EMSGSIZE)
		is_too_large(queue, datagram);
	log_debug("lost a packet in sending: %s", error_text(err));
	return index + 1;
}

/* A failure may be that of an earlier packet, reported late, so each gets a second try. */
NOINLINE static void send_queued(struct udp_queue *queue)
{
	int err = overflow_blocks(&queue->overflows, queue->batch.sender) ? -EAGAIN : 0;
	bool has_failed = false;
	unsigned next = 0;

	for (; next < queue->batch.count && err != -EAGAIN; has_failed = err && !has_failed) {
		next = send_from(queue, next, &err);
		if (err && err != -EAGAIN && has_failed)
			next = recover(queue, next, err);
	}
	move_to_overflow(queue, next);
	batch_clear(&queue->batch);
}

static void flush_now(struct overflows *overflows)
{
	send_queued(container_of(overflows, struct udp_queue, overflows));
}

/* The shard's other tasks go first, since their packets may join the last datagram. */
static void flush_last(struct task *task)
{
	struct udp_queue *queue = container_of(task, struct udp_queue, flush);
	struct shard *shard = queue->overflows.shard;

	if (list_is_empty(&shard->tasks))
		send_queued(queue);
	else
		shard_defer(shard, task);
}

/* Queueing */

/* A queue's memory is touched only once its shard sends by UDP. */
static NOINLINE struct udp_queue *open_queue(struct shard *shard)
{
	static struct udp_queue queues[SHARD_COUNT + 1];
	struct udp_queue *queue = &queues[shard->index];

	queue->flush.run = flush_last;
	queue->overflows = (struct overflows){ shard, LIST_INIT(queue->overflows.all), flush_now };
	return shard->udp_queue = queue;
}

/* Such packets are small and urgent. They are added to a full socket's overflow without waiting. */
static bool is_urgent(const struct endpoint *sender, const struct packet *packet)
{
	return packet->opcode == OP_ACK || packet->transport == TRANSPORT_CNP ||
	       sender->shard == control_shard;
}

static NOINLINE int reserve_in_new_datagram(struct endpoint *sender, struct outgoing *out)
{
	struct udp_queue *queue = sender->shard->udp_queue ?: open_queue(sender->shard);
	const struct udp_sender *socket = udp_port_find_sender(
		out->to, sender->shard == control_shard ? udp_cm_port : ROCE_PORT);

	if (!socket)
		return -EHOSTUNREACH;
	if (socket != queue->batch.sender || batch_is_full(&queue->batch)) {
		send_queued(queue);
		queue->batch.sender = socket;
	}
	if (overflow_blocks(&queue->overflows, socket) && !is_urgent(sender, out->packet)) {
		overflow_wait(&queue->overflows, socket, &sender->resume);
		return -EAGAIN;
	}
	batch_end_datagram(&queue->batch);
	shard_defer(sender->shard, &queue->flush);
	out->room = (struct room){ batch_room(&queue->batch) };
	return 0;
}

HOT static int reserve(struct endpoint *sender, struct outgoing *out)
{
	struct udp_queue *queue = sender->shard->udp_queue;

	assert(shard_is_locked(sender->shard));
	if (!queue || !batch_can_join(&queue->batch, out->to, out->size))
		return reserve_in_new_datagram(sender, out);
	out->room = (struct room){ batch_room(&queue->batch) };
	return 0;
}

HOT static void commit(struct endpoint *sender, const struct outgoing *out)
{
	batch_add(&sender->shard->udp_queue->batch, out->to, out->size);
}

static bool is_in_transit(struct endpoint *sender, uint32_t qpn, uint64_t psn)
{
	return false;
}

const struct carrier udp_carrier = { reserve, commit, is_in_transit };

void udp_drain_queue(struct shard *shard)
{
	if (!shard->udp_queue)
		return;
	send_queued(shard->udp_queue);
	overflows_drain(&shard->udp_queue->overflows);
}

void udp_discard_queue(struct shard *shard)
{
	if (!shard->udp_queue)
		return;
	batch_clear(&shard->udp_queue->batch);
	shard->udp_queue->batch.sender = NULL;
	overflows_clear(&shard->udp_queue->overflows);
}
