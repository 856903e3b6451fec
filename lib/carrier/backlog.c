#include "carrier/backlog.h"

#include <stdlib.h>
#include <string.h>

/* Senders wait beyond the first limit. Those that cannot wait lose packets beyond the second. */
enum { BLOCKING_BYTES = 8 << 20, MAX_BYTES = 32 << 20 };

struct carrier carriers[CARRIER_COUNT];

/* None is empty. */
struct backlog {
	struct list in_shard;
	uint16_t peer;
	struct list packets, waiters;
	size_t size_bytes;
	struct timer timer;
	struct endpoint sender;
};

struct held_packet *packet_hold(const struct packet *packet, const struct path *path)
{
	struct held_packet *held = malloc(sizeof(*held) + packet->length);

	if (!held)
		return NULL;
	*held = (struct held_packet){ .path = *path, .packet = *packet };
	held->packet.payload = memcpy(held->payload, packet->payload, packet->length);
	return held;
}

/* Returns false if the packet has to wait for room. */
static bool try_to_send(struct endpoint *sender, const struct packet *packet, const struct path *to)
{
	struct outgoing out = { to, packet, packet_size(packet) };
	int err = carrier_of(sender, to)->reserve(sender, &out);

	if (!err) {
		memcpy(packet_encode(packet, out.room.bytes), packet->payload, packet->length);
		carrier_of(sender, to)->commit(sender, &out);
	}
	return err != -EAGAIN;
}

static void free_backlog(struct backlog *backlog)
{
	for (struct list *node; (node = list_pop(&backlog->packets));)
		free(container_of(node, struct held_packet, node));
	list_clear(&backlog->waiters);
	timer_stop(&backlog->sender.shard->timers, &backlog->timer);
	task_cancel(&backlog->sender.resume);
	list_remove(&backlog->in_shard);
	free(backlog);
}

static void send_due(struct backlog *backlog, uint64_t now_ns)
{
	struct shard *shard = backlog->sender.shard;

	list_for_each_entry(struct held_packet, held, &backlog->packets, node) {
		if (held->due_ns > now_ns)
			timer_start(&shard->timers, &backlog->timer, held->due_ns - now_ns);
		if (held->due_ns > now_ns ||
		    !try_to_send(&backlog->sender, &held->packet, &held->path))
			break;
		backlog->size_bytes -= sizeof(*held) + held->packet.length;
		list_remove(&held->node);
		free(held);
	}
	if (backlog->size_bytes < BLOCKING_BYTES)
		list_move_all(&shard->tasks, &backlog->waiters);
	if (list_is_empty(&backlog->packets))
		free_backlog(backlog);
}

static void time_has_come(struct timer *timer)
{
	send_due(container_of(timer, struct backlog, timer), clock_now_ns());
}

static void room_has_come(struct task *task)
{
	send_due(container_of(task, struct backlog, sender.resume), clock_now_ns());
}

/* NULL for @by matches any carriers. */
static struct backlog *find(const struct shard *shard, const struct carrier *by, uint16_t peer)
{
	list_for_each_entry(struct backlog, backlog, &shard->backlogs, in_shard)
		if (backlog->peer == peer && (!by || backlog->sender.carriers == by))
			return backlog;
	return NULL;
}

static struct backlog *find_or_make(struct shard *shard, const struct carrier *by, uint16_t peer)
{
	struct backlog *backlog = find(shard, by, peer);

	if (backlog || !(backlog = malloc(sizeof(*backlog))))
		return backlog;
	*backlog = (struct backlog){ .peer = peer,
				     .packets = LIST_INIT(backlog->packets),
				     .waiters = LIST_INIT(backlog->waiters),
				     .timer.fire = time_has_come,
				     .sender = { by, shard, .resume.run = room_has_come } };
	list_append(&shard->backlogs, &backlog->in_shard);
	return backlog;
}

void backlog_add(struct shard *shard, const struct carrier *by, const struct packet *packet,
		 const struct path *to, uint64_t delay_ns)
{
	struct held_packet *held = packet_hold(packet, to);
	struct backlog *backlog = held ? find_or_make(shard, by, to->peer) : NULL;
	struct list *later;

	if (!backlog || backlog->size_bytes >= MAX_BYTES) {
		free(held);
		drop_packet(DROP_NO_ROOM, to);
		return;
	}
	held->due_ns = clock_now_ns() + delay_ns;
	for (later = &backlog->packets; later->prev != &backlog->packets; later = later->prev)
		if (container_of(later->prev, struct held_packet, node)->due_ns <= held->due_ns)
			break;
	list_append(later, &held->node);
	backlog->size_bytes += sizeof(*held) + packet->length;
	if (backlog->packets.next == &held->node)
		timer_start(&shard->timers, &backlog->timer, delay_ns);
}

bool backlog_blocks(struct endpoint *sender, const struct path *to)
{
	struct backlog *backlog = find(sender->shard, NULL, to->peer);

	if (!backlog || backlog->size_bytes < BLOCKING_BYTES || sender == &backlog->sender)
		return false;
	task_append(&backlog->waiters, &sender->resume);
	return true;
}

void backlogs_flush(struct shard *shard)
{
	list_for_each_entry(struct backlog, backlog, &shard->backlogs, in_shard)
		send_due(backlog, TIMER_NEVER);
}

void backlogs_discard(struct shard *shard)
{
	list_for_each_entry(struct backlog, backlog, &shard->backlogs, in_shard)
		free_backlog(backlog);
}

void carrier_send(struct shard *shard, const struct carrier *by, const struct packet *packet,
		  const struct path *to)
{
	struct endpoint sender = { by, shard };

	assert(shard_is_locked(shard));
	if (find(shard, by, to->peer) || !try_to_send(&sender, packet, to))
		backlog_add(shard, by, packet, to, 0);
	task_cancel(&sender.resume);
}

void carrier_send_mad(const struct path *to, const uint8_t mad[MAD_SIZE])
{
	static uint32_t psn;
	struct packet packet = { .opcode = OP_SEND_ONLY,
				 .transport = TRANSPORT_UD,
				 .dest_qpn = MAD_QPN,
				 .psn = ++psn & PSN_MASK,
				 .qkey = MAD_QKEY,
				 .src_qpn = MAD_QPN,
				 .payload = mad,
				 .length = MAD_SIZE };

	carrier_send(control_shard, carriers, &packet, to);
}
