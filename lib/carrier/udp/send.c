#include "carrier/udp/send.h"

#include <netinet/udp.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "carrier/udp/overflow.h"
#include "carrier/udp/port.h"
#include "host/route.h"

enum {
	UDP_MAX_SEGMENTS = 64, /* the most that the kernel splits a datagram into */
	UDP_MAX_DATAGRAM = 65507,
	/* The queue is sent once it has this much, but only where a datagram ends anyway. */
	UDP_SEND_BYTES = 56 << 10,
	UDP_SEND_PACKETS = UDP_MAX_SEGMENTS - 1,
	UDP_MAX_QUEUED = UDP_SEND_PACKETS + UDP_MAX_SEGMENTS + 1,
};

struct udp_packet {
	struct path to;
	uint8_t *bytes;
	uint32_t size;	/* with the ICRC */
	unsigned place; /* in its datagram */
};

struct udp_queue {
	struct task flush;
	const struct udp_sender *sender;
	bool cannot_batch;	     /* the kernel has refused to split a datagram */
	struct udp_packet too_large; /* the latest that was warned of */
	unsigned count;
	struct overflows overflows;

	struct udp_packet packets[UDP_MAX_QUEUED];
	struct mmsghdr messages[UDP_MAX_QUEUED];
	struct udp_outgoing {
		union address address;
		struct iovec piece;
		alignas(struct cmsghdr) char control[UDP_SEND_CONTROL_SIZE];
		unsigned first, count; /* of the packets */
	} datagrams[UDP_MAX_QUEUED];
	alignas(ICRC_ALIGN) uint8_t lead[ICRC_LEAD];
	uint8_t bytes[UDP_SEND_BYTES + UDP_MAX_DATAGRAM]; /* the packets, one after another */
};

static size_t queued_bytes(const struct udp_queue *queue)
{
	const struct udp_packet *end = &queue->packets[queue->count];

	return queue->count ? end[-1].bytes + end[-1].size - queue->bytes : 0;
}

/* Making datagrams */

static bool has_same_path(const struct udp_packet *a, const struct udp_packet *b)
{
	return gid_equal(&a->to.remote, &b->to.remote) && a->to.scope == b->to.scope &&
	       a->to.traffic_class == b->to.traffic_class && a->to.hop_limit == b->to.hop_limit;
}

/* Write the next entry. All of a datagram's packets have one size, but the last may be smaller. */
static struct udp_packet *put_next(struct udp_queue *queue, const struct path *to, uint32_t size)
{
	struct udp_packet *packet = &queue->packets[queue->count];
	unsigned place = queue->count ? packet[-1].place + 1 : 0;
	const struct udp_packet *head = packet - place;

	*packet = (struct udp_packet){ *to, queue->bytes + queued_bytes(queue), size };
	if (place < UDP_MAX_SEGMENTS && place && packet[-1].size == head->size &&
	    size <= head->size && place * head->size + size <= UDP_MAX_DATAGRAM &&
	    head->size <= queue->sender->largest_segment && !queue->cannot_batch &&
	    has_same_path(head, packet))
		packet->place = place;
	return packet;
}

/* The ICRC covers the IPv4 identification, which the kernel counts from 0 in each datagram. */
static void append_icrc(const struct udp_queue *queue, const struct udp_packet *packet)
{
	icrc_append(&(struct udp_ends){ packet->to.local, packet->to.remote, queue->sender->port,
					packet->place },
		    packet->bytes, packet->size - ICRC_SIZE);
}

COLD static void stop_batching(struct udp_queue *queue)
{
	queue->cannot_batch = true;
	for (unsigned i = 0; i < queue->count; i++) {
		queue->packets[i].place = 0;
		append_icrc(queue, &queue->packets[i]);
	}
}

/* How many packets share a datagram with packet @first, itself included. */
static unsigned run_length(const struct udp_queue *queue, unsigned first)
{
	unsigned count = 1;

	while (first + count < queue->count && queue->packets[first + count].place)
		count++;
	return count;
}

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

static struct msghdr make_datagram(const struct udp_queue *queue, struct udp_outgoing *datagram,
				   unsigned first)
{
	unsigned count = run_length(queue, first);
	const struct udp_packet *head = &queue->packets[first], *last = &head[count - 1];
	const struct path *to = &head->to;
	struct msghdr message = { &datagram->address, sizeof(datagram->address), &datagram->piece,
				  1, datagram->control };

	*datagram = (struct udp_outgoing){ address_from_ip(&to->remote, to->scope,
							   queue->sender->to_port),
					   { head->bytes, last->bytes + last->size - head->bytes },
					   .first = first,
					   .count = count };
	add_ip_fields(&message, queue->sender, to);
	if (datagram->count > 1)
		add_control(&message, IPPROTO_UDP, UDP_SEGMENT, &(uint16_t){ head->size },
			    sizeof(uint16_t));
	return message;
}

/* Send from packet @first on. Returns the first that is not sent, and sets *err if that is why. */
static unsigned send_from(struct udp_queue *queue, unsigned first, int *err)
{
	int count = 0, sent;

	for (unsigned next = first; next < queue->count; next += queue->datagrams[count++].count)
		queue->messages[count].msg_hdr =
			make_datagram(queue, &queue->datagrams[count], next);
	sent = sys_own(sendmmsg, queue->sender->fd, queue->messages, count, 0);
	*err = MIN(sent, 0);
	return sent == count ? queue->count : queue->datagrams[MAX(sent, 0)].first;
}

static void move_to_overflow(struct udp_queue *queue, unsigned first)
{
	for (unsigned next = first; next < queue->count; next += queue->datagrams->count) {
		struct msghdr message = make_datagram(queue, queue->datagrams, next);

		if (!overflow_add(&queue->overflows, queue->sender, &message))
			log_debug("lost a packet in sending: the socket and its overflow are full");
	}
}

/* Whether @packet is too large for its route. This warns, unless it has just done so. */
COLD static bool is_too_large(struct udp_queue *queue, const struct udp_packet *packet)
{
	struct udp_packet *known = &queue->too_large;

	if (known->size && packet->size >= known->size && has_same_path(known, packet))
		return true;
	if (!route_warn_if_too_large(&packet->to, packet->size))
		return false;
	*known = *packet;
	return true;
}

/* Some routes, as through IPsec, and some sandboxes take no datagram that has to be split. */
static bool may_be_refusal_of_gso(int err)
{
	return err == -EIO || err == -EINVAL || err == -EMSGSIZE || err == -ENOPROTOOPT ||
	       err == -EOPNOTSUPP;
}

/* A failure may be that of an earlier packet, reported late, so each gets a second try. */
NOINLINE static void send_queued(struct udp_queue *queue)
{
	int err = overflow_blocks(&queue->overflows, queue->sender) ? -EAGAIN : 0;
	bool has_failed = false;
	unsigned next = 0;

	for (; next < queue->count && err != -EAGAIN; has_failed = err && !has_failed) {
		next = send_from(queue, next, &err);
		if (!err || err == -EAGAIN || !has_failed)
			continue;
		if (run_length(queue, next) > 1 && may_be_refusal_of_gso(err) &&
		    !is_too_large(queue, &queue->packets[next])) {
			stop_batching(queue);
		} else {
			if (err == -EMSGSIZE)
				is_too_large(queue, &queue->packets[next]);
			log_debug("lost a packet in sending: %s", error_text(err));
			next += run_length(queue, next);
		}
	}
	move_to_overflow(queue, next);
	queue->count = 0;
}

static void flush(struct task *task)
{
	send_queued(container_of(task, struct udp_queue, flush));
}

/* Queueing */

/* A queue's memory is touched only once its shard sends by UDP. */
static NOINLINE struct udp_queue *open_queue(struct shard *shard)
{
	static struct udp_queue queues[SHARD_COUNT + 1];
	struct udp_queue *queue = &queues[shard->index];

	queue->flush.run = flush;
	queue->overflows =
		(struct overflows){ shard, LIST_INIT(queue->overflows.all), &queue->flush };
	return shard->udp_queue = queue;
}

/* Such packets are small and urgent. They are added to a full socket's overflow without waiting. */
static bool is_urgent(const struct endpoint *sender, const struct packet *packet)
{
	return packet->opcode == OP_ACK || packet->transport == TRANSPORT_CNP ||
	       sender->shard == control_shard;
}

HOT static int reserve(struct endpoint *sender, struct outgoing *out)
{
	struct udp_queue *queue = sender->shard->udp_queue ?: open_queue(sender->shard);
	const struct udp_sender *socket = udp_port_find_sender(
		out->to, sender->shard == control_shard ? udp_cm_port : ROCE_PORT);
	const struct udp_packet *packet;

	assert(shard_is_locked(sender->shard));
	if (!socket)
		return -EHOSTUNREACH;
	packet = put_next(queue, out->to, out->size + ICRC_SIZE);
	if (socket != queue->sender ||
	    (!packet->place &&
	     (queue->count >= UDP_SEND_PACKETS || queued_bytes(queue) >= UDP_SEND_BYTES))) {
		send_queued(queue);
		queue->sender = socket;
		packet = put_next(queue, out->to, out->size + ICRC_SIZE);
	}
	if (overflow_blocks(&queue->overflows, socket) && !is_urgent(sender, out->packet)) {
		overflow_wait(&queue->overflows, socket, &sender->resume);
		return -EAGAIN;
	}
	out->room = (struct room){ packet->bytes };
	return 0;
}

HOT static void commit(struct endpoint *sender, const struct outgoing *out)
{
	struct udp_queue *queue = sender->shard->udp_queue;

	append_icrc(queue, &queue->packets[queue->count++]);
	shard_defer(sender->shard, &queue->flush);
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
	shard->udp_queue->count = 0;
	shard->udp_queue->sender = NULL;
	overflows_clear(&shard->udp_queue->overflows);
}
