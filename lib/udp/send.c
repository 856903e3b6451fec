#include "udp/send.h"

#include <netinet/udp.h>
#include <stdalign.h>

#include "base/backoff.h"
#include "base/log.h"
#include "base/sys.h"
#include "runtime/engine.h"
#include "wire/address.h"

enum {
	MAX_SEGMENTS = 64, /* the most that the kernel splits a datagram into */
	MAX_DATAGRAM = 65507,
	/* The queue is sent once it has this much, but only where a datagram ends anyway. */
	BATCH_BYTES = 56 << 10,
	BATCH_PACKETS = MAX_SEGMENTS - 1,
	QUEUE_BYTES = BATCH_BYTES + MAX_DATAGRAM,
	MAX_QUEUED = BATCH_PACKETS + MAX_SEGMENTS + 1,
	MAX_ACK = 16 + ICRC_SIZE,
};

struct queued {
	struct path to;
	uint8_t *bytes;
	uint32_t size;	/* with the ICRC */
	unsigned place; /* in its datagram */
	bool is_ack;
};

struct datagram {
	union address address;
	struct iovec piece;
	alignas(struct cmsghdr) char control[2 * CMSG_SPACE(sizeof(int))];
	unsigned first, count; /* of the queue */
};

/* The packets lie one after another, and there is always room for the ACK that is held. */
static uint8_t bytes[QUEUE_BYTES + MAX_ACK];
static struct queued queue[MAX_QUEUED];
static unsigned queued_count;
static struct udp_sender *queue_sender;

static struct {
	bool is_allowed, is_held;
	struct backoff habit;
	struct queued packet;
	uint8_t bytes[MAX_ACK];
} ack;

static size_t queued_bytes(void)
{
	return queued_count ? queue[queued_count - 1].bytes + queue[queued_count - 1].size - bytes
			    : 0;
}

/* Making datagrams */

static bool has_same_path(const struct queued *a, const struct queued *b)
{
	return gid_equal(&a->to.remote, &b->to.remote) && a->to.scope == b->to.scope &&
	       a->to.traffic_class == b->to.traffic_class;
}

/* Write the next entry. All of a datagram's packets have one size, but the last may be smaller. */
static struct queued *put_next(const struct path *to, uint32_t size)
{
	struct queued *packet = &queue[queued_count];
	unsigned place = queued_count ? packet[-1].place + 1 : 0;
	const struct queued *head = packet - place;

	*packet = (struct queued){ *to, bytes + queued_bytes(), size };
	if (place < MAX_SEGMENTS && place && packet[-1].size == head->size && size <= head->size &&
	    place * head->size + size <= MAX_DATAGRAM && has_same_path(head, packet))
		packet->place = place;
	return packet;
}

static unsigned run_length(unsigned first)
{
	unsigned count = 1;

	while (!queue_sender->cannot_batch && first + count < queued_count &&
	       queue[first + count].place)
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

static struct msghdr wrap(struct datagram *datagram, unsigned first)
{
	const struct queued *head = &queue[first];
	const struct path *to = &head->to;
	struct udp_ends ends = { to->local, to->remote, queue_sender->port };
	bool is_ipv4 = gid_is_ipv4(&to->local);
	int level = is_ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
	struct msghdr message = { &datagram->address, sizeof(datagram->address), &datagram->piece,
				  1, datagram->control };

	*datagram = (struct datagram){ address_from_ip(&to->remote, to->scope, ROCE_PORT),
				       { head->bytes },
				       .first = first,
				       .count = run_length(first) };
	for (; ends.identification < datagram->count; ends.identification++) {
		const struct queued *packet = &head[ends.identification];

		icrc_append(&ends, packet->bytes, packet->size - ICRC_SIZE);
		datagram->piece.iov_len += packet->size;
	}
	if (to->traffic_class)
		add_control(&message, level, is_ipv4 ? IP_TOS : IPV6_TCLASS,
			    &(int){ to->traffic_class }, sizeof(int));
	if (datagram->count > 1)
		add_control(&message, IPPROTO_UDP, UDP_SEGMENT, &(uint16_t){ head->size },
			    sizeof(uint16_t));
	return message;
}

/* Send from packet @first on. Returns the first that is not sent, and sets *err if that is why. */
static unsigned send_from(unsigned first, int *err)
{
	static struct datagram datagrams[MAX_QUEUED];
	static struct mmsghdr messages[MAX_QUEUED];
	int count = 0, sent;

	for (unsigned next = first; next < queued_count; next += datagrams[count++].count)
		messages[count].msg_hdr = wrap(&datagrams[count], next);
	sent = sys(sendmmsg, queue_sender->fd, messages, count, 0);
	*err = MIN(sent, 0);
	return sent == count ? queued_count : datagrams[MAX(sent, 0)].first;
}

/* A failure may be that of an earlier packet, reported late, so each gets a second try. */
static void send_queue(void)
{
	bool has_failed = false;
	int err;

	for (unsigned next = 0; next < queued_count; has_failed = err && !has_failed) {
		next = send_from(next, &err);
		if (!err || !has_failed)
			continue;
		/* Some routes, as through IPsec, take no datagram that has to be split. */
		if (run_length(next) > 1 && (err == -EIO || err == -EINVAL)) {
			queue_sender->cannot_batch = true;
		} else {
			log_debug("lost a packet in sending: %s", strerrordesc_np(-err));
			next += run_length(next);
		}
	}
	queued_count = 0;
}

/* Holding an ACK */

static void queue_held_ack(bool has_company)
{
	if (!ack.is_held)
		return;
	memcpy(put_next(&ack.packet.to, ack.packet.size)->bytes, ack.bytes, ack.packet.size);
	queued_count++;
	ack.is_held = false;
	backoff_record(&ack.habit, has_company);
}

void udp_release_ack(void)
{
	if (ack.is_held) {
		queue_held_ack(false);
		send_queue();
	}
}

void udp_allow_holding(bool is_allowed)
{
	ack.is_allowed = is_allowed;
	udp_release_ack();
}

void udp_forget_ack(void)
{
	ack.is_allowed = ack.is_held = false;
}

static void flush(struct task *task)
{
	if (ack.is_allowed && !ack.is_held && queued_count == 1 && queue[0].is_ack &&
	    backoff_should_try(&ack.habit)) {
		ack.packet = queue[--queued_count];
		memcpy(ack.bytes, ack.packet.bytes, ack.packet.size);
		ack.is_held = true;
	} else if (queued_count) {
		queue_held_ack(true);
		send_queue();
	}
}

/* Queueing */

uint8_t *udp_reserve(struct udp_sender *sender, const struct path *to, size_t size)
{
	const struct queued *packet = put_next(to, size + ICRC_SIZE);

	if (sender != queue_sender || to->hop_limit != sender->hop_limit ||
	    (!packet->place && (queued_count >= BATCH_PACKETS || queued_bytes() >= BATCH_BYTES))) {
		queue_held_ack(false);
		send_queue();
		queue_sender = sender;
		if (to->hop_limit != sender->hop_limit)
			udp_set_hop_limit(sender, to);
		packet = put_next(to, size + ICRC_SIZE);
	}
	return packet->bytes;
}

void udp_commit(bool is_ack)
{
	static struct task task = { .run = flush };

	queue[queued_count++].is_ack = is_ack;
	engine_defer(&task);
}
