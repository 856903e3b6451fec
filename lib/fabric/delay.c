#include "fabric/delay.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"

enum { MAX_HELD_BYTES = 8 << 20 };

struct held {
	struct list in_line;
	uint64_t due_ns;
	struct path to;
	size_t size;
	uint8_t bytes[];
};

/* Each peer has its own, so that a stopped process holds up no other. None is empty. */
struct line {
	struct list in_all;
	uint16_t peer;
	struct list packets, waiters;
	size_t size;
	struct timer timer;
	struct fabric_sender sender;
};

static struct line *find(const struct fabric_shard *shard, uint16_t peer)
{
	list_for_each(node, &shard->delay_lines)
		if (container_of(node, struct line, in_all)->peer == peer)
			return container_of(node, struct line, in_all);
	return NULL;
}

static struct shard *shard_of(const struct line *line)
{
	return line->sender.shard->shard;
}

static void free_line(struct line *line)
{
	for (struct list *node; (node = list_pop(&line->packets));)
		free(container_of(node, struct held, in_line));
	while (list_pop(&line->waiters))
		continue;
	timer_stop(&shard_of(line)->timers, &line->timer);
	task_cancel(&line->sender.resume);
	list_remove(&line->in_all);
	free(line);
}

/* Returns false if it has to wait for room. */
static bool send_held(struct line *line, struct held *held)
{
	struct packet packet;
	struct room room = { 0 };
	int err = packet_decode(&packet, held->bytes, held->size)
			  ? carrier_reserve(&line->sender, &held->to, &packet, held->size, &room)
			  : -EPROTO;

	if (!err) {
		memcpy(room.bytes, held->bytes, held->size);
		carrier_commit(&line->sender);
	}
	return err != -EAGAIN;
}

static void send_due(struct line *line, uint64_t now_ns)
{
	list_for_each(node, &line->packets) {
		struct held *held = container_of(node, struct held, in_line);

		if (held->due_ns > now_ns)
			timer_start(&shard_of(line)->timers, &line->timer, held->due_ns - now_ns);
		if (held->due_ns > now_ns || !send_held(line, held))
			break;
		line->size -= held->size;
		list_remove(node);
		free(held);
	}
	while (line->size < MAX_HELD_BYTES && !list_is_empty(&line->waiters))
		shard_defer(shard_of(line),
			    container_of(list_pop(&line->waiters), struct task, node));
	if (list_is_empty(&line->packets))
		free_line(line);
}

static void time_has_come(struct timer *timer)
{
	send_due(container_of(timer, struct line, timer), clock_now_ns());
}

static void room_has_come(struct task *task)
{
	send_due(container_of(task, struct line, sender.resume), clock_now_ns());
}

void delay_discard(struct fabric *fabric)
{
	for (unsigned i = 0; i < SHARD_COUNT; i++)
		list_for_each(node, &fabric->shards[i].delay_lines)
			free_line(container_of(node, struct line, in_all));
}

static struct line *find_or_make(struct fabric_shard *shard, uint16_t peer)
{
	struct line *line = find(shard, peer);

	if (line || !(line = malloc(sizeof(*line))))
		return line;
	*line = (struct line){ .peer = peer,
			       .timer.fire = time_has_come,
			       .sender = { shard, .resume.run = room_has_come } };
	list_init(&line->packets);
	list_init(&line->waiters);
	list_append(&shard->delay_lines, &line->in_all);
	return line;
}

void delay_hold(struct fabric_shard *shard, const struct outgoing *out, uint64_t delay_ns)
{
	struct held *held = malloc(sizeof(*held) + out->size);
	struct line *line = held ? find_or_make(shard, out->to->peer) : NULL;
	struct list *later;

	if (!line) {
		free(held);
		return;
	}
	*held = (struct held){ .due_ns = clock_now_ns() + delay_ns,
			       .to = *out->to,
			       .size = out->size };
	memcpy(held->bytes, out->bytes, out->size);
	for (later = &line->packets; later->prev != &line->packets; later = later->prev)
		if (container_of(later->prev, struct held, in_line)->due_ns <= held->due_ns)
			break;
	list_append(later, &held->in_line);
	line->size += held->size;
	if (line->packets.next == &held->in_line)
		timer_start(&shard_of(line)->timers, &line->timer, delay_ns);
}

COLD bool delay_is_full(struct fabric_sender *sender, const struct path *to)
{
	struct line *line = find(sender->shard, to->peer);

	if (!line || line->size < MAX_HELD_BYTES)
		return false;
	task_append(&line->waiters, &sender->resume);
	return true;
}

void delay_flush(struct fabric *fabric)
{
	for (unsigned i = 0; i < SHARD_COUNT; i++) {
		shard_lock_too(&fabric->runtime->shards[i]);
		list_for_each(node, &fabric->shards[i].delay_lines)
			send_due(container_of(node, struct line, in_all), TIMER_NEVER);
		shard_unlock_too(&fabric->runtime->shards[i]);
	}
}
