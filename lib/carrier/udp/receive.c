#include "carrier/udp/receive.h"

#include <netinet/udp.h>
#include <stdlib.h>

#include "base/descriptor.h"
#include "carrier/backlog.h"
#include "carrier/shm/shm.h"
#include "carrier/udp/socket.h"
#include "carrier/upcalls.h"

enum {
	BATCH_DATAGRAMS = 16,
	/* Each poll of the sockets is a system call, so a shard stops after this many in vain. */
	IDLE_POLLS = 4096,
	/* While the inboxes hold this much, further packets wait in the sockets. */
	MAX_INBOX_BYTES = 1 << 20,
};

struct lock udp_lock = LOCK_INIT(LOCK_UDP);
unsigned udp_pollers;

/* Inboxes */

static struct lock inboxes_lock = LOCK_INIT(LOCK_UDP_INBOXES);
static atomic_uint inbox_bytes;

static void post(struct shard *shard, const struct packet *packet, const struct path *from)
{
	struct held_packet *held = packet_hold(packet, from);

	if (!held) {
		drop_packet(DROP_NO_ROOM, from);
		return;
	}
	inbox_bytes += sizeof(*held) + packet->length;
	lock_take(&inboxes_lock);
	list_append(&shard->udp_inbox, &held->node);
	atomic_exchange(&shard->has_udp_mail, true);
	lock_release(&inboxes_lock);
}

static void empty_inbox(struct shard *shard,
			void (*take)(struct shard *shard, const struct packet *packet,
				     const struct path *from))
{
	struct list packets = LIST_INIT(packets);

	lock_take(&inboxes_lock);
	list_move_all(&packets, &shard->udp_inbox);
	atomic_exchange(&shard->has_udp_mail, false);
	lock_release(&inboxes_lock);
	list_for_each_entry(struct held_packet, held, &packets, node) {
		if (take)
			take(shard, &held->packet, &held->path);
		inbox_bytes -= sizeof(*held) + held->packet.length;
		free(held);
	}
}

static void take_own(struct shard *shard, const struct packet *packet, const struct path *from)
{
	shard->udp_polls_left = IDLE_POLLS;
	if (packet_is_one_sided(packet)) {
		shard->polling.one_sided_packets++;
		shard->polling.stream_bytes += packet->length;
	}
	carriers[CARRIER_UDP].receive(shard, packet, from);
}

/* The loop spins for packets that it forwards, as it does for one-sided ones. */
static void take_other(struct shard *shard, const struct packet *packet, const struct path *from)
{
	if (gid_is_multicast(&from->local)) {
		carriers[CARRIER_UDP].receive(shard, packet, from);
	} else if (packet->dest_qpn == MAD_QPN) {
		process_dispatch_mad(packet, from);
	} else if (shm_forward(address_of_qpn(packet->dest_qpn), packet, from)) {
		shard->udp_polls_left = IDLE_POLLS;
		shard->polling.one_sided_packets++;
	} else {
		drop_packet(DROP_NO_RECEIVER, from);
	}
}

void udp_receive_inbox(struct shard *shard)
{
	if (load_relaxed(&shard->has_udp_mail))
		empty_inbox(shard, shard == control_shard ? take_other : take_own);
}

void udp_discard_inbox(struct shard *shard)
{
	empty_inbox(shard, NULL);
	shard->udp_polls_left = 0;
}

/* Reading. The buffers are guarded by the UDP lock. */

static struct mmsghdr messages[BATCH_DATAGRAMS];
static struct datagram {
	union address address;
	struct iovec piece;
	alignas(struct cmsghdr) char control[UDP_RECEIVE_CONTROL_SIZE];
	alignas(ICRC_ALIGN) uint8_t lead[ICRC_LEAD];
	uint8_t bytes[1 << 16]; /* one packet, or many of one size that the kernel has joined */
} datagrams[BATCH_DATAGRAMS];

static void sort_packet(struct shard *reader, const uint8_t *bytes, size_t size,
			const struct path *from, struct udp_news *news)
{
	bool is_to_group = gid_is_multicast(&from->local);
	struct packet packet;
	struct shard *owner;

	if (!packet_decode(&packet, bytes, size) ||
	    (is_to_group && packet.dest_qpn != QPN_MULTICAST)) {
		drop_packet(DROP_MALFORMED, from);
		return;
	}
	owner = own_shard_of(packet.dest_qpn);
	news->needs_loop |=
		owner ? packet_is_one_sided(&packet) : slot_is_valid(slot_of_qpn(packet.dest_qpn));
	news->recipient = owner && owner->is_in_use ? owner : control_shard;
	if (reader == news->recipient && reader != control_shard) {
		take_own(reader, &packet, from);
		return;
	}
	post(news->recipient, &packet, from);
	if (reader != news->recipient && !(udp_pollers >> news->recipient->index & 1))
		loop_serve_soon(news->recipient);
}

HOT static void split(struct shard *reader, struct mmsghdr *message, const struct path *at,
		      struct udp_news *news)
{
	struct msghdr *header = &message->msg_hdr;
	struct path from = udp_path_of(header, at);
	struct icrc_series series = { { from.remote, from.local, address_port(header->msg_name) } };
	size_t left = message->msg_len, each = udp_control_value(header, IPPROTO_UDP, UDP_GRO);
	const uint8_t *bytes = header->msg_iov->iov_base;

	do {
		size_t size = each ? MIN(each, left) : left;

		if (size == INDEX_PROBE_SIZE && gid_equal(&from.remote, &from.local))
			news->probed_index = *bytes + 1;
		else if (size < ICRC_SIZE || size > ICRC_MAX_PACKET + ICRC_SIZE)
			drop_packet(DROP_MALFORMED, &from);
		else if (!icrc_is_right(&series, bytes, size - ICRC_SIZE))
			drop_packet(DROP_BAD_ICRC, &from);
		else
			sort_packet(reader, bytes, size - ICRC_SIZE, &from, news);
		bytes += size;
		left -= size;
	} while (left);
}

/* Only the messages that were last filled have to be prepared again. */
static int read_batch(int fd, unsigned most)
{
	static int unprepared = BATCH_DATAGRAMS;

	for (int i = 0; i < unprepared; i++) {
		struct datagram *datagram = &datagrams[i];

		datagram->piece = (struct iovec){ datagram->bytes, sizeof(datagram->bytes) };
		messages[i].msg_hdr =
			(struct msghdr){ .msg_name = &datagram->address,
					 .msg_namelen = sizeof(datagram->address),
					 .msg_iov = &datagram->piece,
					 .msg_iovlen = 1,
					 .msg_control = datagram->control,
					 .msg_controllen = sizeof(datagram->control) };
	}
	unprepared = sys_own(recvmmsg, fd, messages, most, MSG_DONTWAIT, NULL);
	return unprepared;
}

struct udp_news udp_read(struct shard *reader, int fd, const struct path *at, bool takes_one)
{
	struct udp_news news = { 0 };
	int count;

	assert(shard_is_locked(reader) && lock_is_held(&udp_lock));
	/* The packets in the inbox were read earlier, so they are delivered first. */
	if (reader != control_shard)
		udp_receive_inbox(reader);
	count = inbox_bytes < MAX_INBOX_BYTES ? read_batch(fd, takes_one ? 1 : BATCH_DATAGRAMS) : 0;
	news.has_packets = count > 0;
	for (int i = 0; i < count; i++)
		split(reader, &messages[i], at, &news);
	return news;
}

void udp_read_for_control(int fd, const struct path *at)
{
	lock_take(&udp_lock);
	udp_read(control_shard, fd, at, false);
	lock_release(&udp_lock);
	udp_receive_inbox(control_shard);
}
