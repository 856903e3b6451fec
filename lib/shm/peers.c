/* Each end of a link announces its slots on it, the home slot first. */
#include "shm/peers.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/random.h"
#include "base/sys.h"
#include "inspect/capture.h"
#include "runtime/name.h"
#include "wire/path.h"

struct own_slot {
	struct name name;
	uint16_t slot;
};

static const struct peers_ops *ops;
static const struct link_ops link_ops;

static struct own_slot *own[SLOT_COUNT];
static unsigned own_count;
static uint32_t epoch;

/* All slots of a process lead to one link, so that all we send it stays in order. */
static struct link *route_to[SLOT_COUNT];
static uint16_t home_of[SLOT_COUNT];

struct slot_name {
	char text[NAME_MAX_LENGTH];
};

static struct slot_name name_of(uint16_t slot)
{
	struct slot_name name;

	snprintf(name.text, sizeof(name.text), "slot/%u", slot);
	return name;
}

static void announce(struct link *link, uint16_t slot)
{
	link_send(link, RECORD_SLOT, &slot, sizeof(slot));
}

static void opened(struct link *link)
{
	link->is_own_user = link->fd < 0 || name_peer_user(link->fd) == geteuid();
	atomic_store(&link->ours->epoch, epoch);
	atomic_store(&link->ours->capture_id, capture_id);
	for (unsigned i = 0; i < own_count; i++)
		announce(link, own[i]->slot);
}

/* Another user's claim is checked, so that it cannot take a third process's traffic. */
static bool is_credible(const struct link *link, uint16_t slot)
{
	bool is_holder;
	int fd;

	if (link->is_own_user)
		return true;
	fd = name_call(name_of(slot).text);
	if (fd < 0)
		return fd == -ECONNREFUSED && !link_is_alive(link);
	is_holder = name_peer_user(fd) == name_peer_user(link->fd);
	sys(close, fd);
	return is_holder;
}

static bool learn_slot(struct link *link, const struct ring_record *record)
{
	uint16_t slot, home;

	if (record->size != sizeof(slot))
		return false;
	slot = *(const volatile uint16_t *)record->bytes;
	home = link->home ? link->home : slot;
	if (!slot_is_process(slot) || (home_of[slot] && home_of[slot] != home) ||
	    !is_credible(link, slot))
		return false;
	link->home = home_of[slot] = home;
	if (!route_to[slot] && !link->writer)
		route_to[slot] = route_to[home] ? route_to[home] : link;
	return true;
}

static enum link_verdict receive(struct link *link, const struct ring_record *record)
{
	if (record->kind != RECORD_SLOT)
		return link->home ? ops->receive(link, record) : LINK_REFUSED;
	if (!lanes_are_joined)
		return LINK_LEFT;
	return learn_slot(link, record) ? LINK_TAKEN : LINK_REFUSED;
}

static void drop(struct link *link)
{
	for (unsigned lane = 1; lane < LANE_COUNT; lane++)
		if (link->by_lane[lane])
			link_close(link->by_lane[lane], false);
	list_for_each(node, &links) {
		struct link **further =
			&container_of(node, struct link, in_all)->by_lane[link->writer];

		if (*further == link)
			*further = NULL;
	}
	for (unsigned slot = 0; slot < SLOT_COUNT; slot++) {
		if (route_to[slot] != link)
			continue;
		route_to[slot] = NULL;
		home_of[slot] = 0;
		log_debug("the process in slot %u has gone", slot);
		ops->died(slot);
	}
	link_close(link, false);
}

/* Two that dialled each other at once have two links, and the last words may be in either. */
static void hung_up(struct link *link)
{
	list_for_each(node, &links)
		link_drain(container_of(node, struct link, in_all));
	drop(link);
}

static const struct link_ops link_ops = { .opened = opened,
					  .receive = receive,
					  .hung_up = hung_up };

static void answer(struct name *name, int fd)
{
	link_accept(fd, &link_ops);
}

static int hold_free_slot(struct own_slot *entry)
{
	unsigned first = random_u32() % SLOT_COUNT;
	int err = -EADDRINUSE;

	for (unsigned i = 0; i < SLOT_COUNT && err == -EADDRINUSE; i++) {
		entry->slot = (first + i) % SLOT_COUNT;
		if (slot_is_process(entry->slot) && !route_to[entry->slot])
			err = name_hold(&entry->name, name_of(entry->slot).text, answer);
	}
	return err == -EADDRINUSE ? -ENOSPC : err;
}

int peers_claim_slot(void)
{
	struct own_slot *entry = malloc(sizeof(*entry));
	int err = entry ? hold_free_slot(entry) : -ENOMEM;

	if (err) {
		free(entry);
		return err;
	}
	own[own_count++] = entry;
	list_for_each(node, &links) {
		struct link *link = container_of(node, struct link, in_all);

		if (link->ours)
			announce(link, entry->slot);
	}
	engine_run_tasks();
	return 0;
}

static void forget_all(struct task *hook)
{
	list_for_each(node, &links)
		link_close(container_of(node, struct link, in_all), true);
	for (; own_count; own_count--) {
		name_release(&own[own_count - 1]->name);
		free(own[own_count - 1]);
	}
	memset(route_to, 0, sizeof(route_to));
	memset(home_of, 0, sizeof(home_of));
}

int peers_start(const struct peers_ops *new_ops)
{
	static struct task fork_hook = { .run = forget_all };
	int err;

	if (own_count)
		return 0;
	ops = new_ops;
	epoch = random_u32() | 1;
	engine_on_fork(&fork_hook);
	err = link_to_self(&link_ops, 0) ? peers_claim_slot() : -ENOMEM;
	if (err)
		forget_all(NULL);
	return err;
}

unsigned peers_slot_count(void)
{
	return own_count;
}

uint16_t peers_slot(unsigned number)
{
	return own[number]->slot;
}

struct link *peers_find(uint16_t slot)
{
	return route_to[slot];
}

COLD static struct link *dial(uint16_t slot, unsigned lane)
{
	int fd = name_call(name_of(slot).text);

	return fd < 0 ? NULL : link_offer(fd, &link_ops, lane);
}

struct link *peers_dial(uint16_t slot)
{
	if (!route_to[slot] && slot_is_process(slot))
		route_to[slot] = dial(slot, 0);
	return route_to[slot];
}

struct link *peers_find_lane(uint16_t slot, unsigned lane)
{
	struct link *first = route_to[slot], *further;

	if (!first || !lane)
		return first;
	further = first->by_lane[lane];
	return further && further->home == first->home ? further : NULL;
}

/* The process has to know the first link as the first. Descriptors may be short for a long time. */
void peers_dial_lane(uint16_t slot, unsigned lane)
{
	static struct backoff dialling;
	struct link *first = route_to[slot];

	if (!lane || !first || !first->home || first->by_lane[lane] ||
	    !backoff_should_try(&dialling))
		return;
	first->by_lane[lane] = first->fd < 0 ? link_to_self(&link_ops, lane) : dial(slot, lane);
	backoff_record(&dialling, first->by_lane[lane]);
}

void peers_catch_up(const struct link *link)
{
	static bool is_under_way;

	if (is_under_way)
		return;
	is_under_way = true;
	list_for_each(node, &links) {
		struct link *other = container_of(node, struct link, in_all);

		if (other != link && other->home == link->home)
			link_drain(other);
	}
	is_under_way = false;
}

bool peers_holds(uint16_t home, uint16_t slot)
{
	return home_of[slot] == home;
}

uint32_t peers_epoch(void)
{
	return epoch;
}

/* Epochs are odd, and so differ from the zero of a link that its acceptor has yet to see. */
void peers_next_epoch(void)
{
	epoch += 2;
	list_for_each(node, &links) {
		struct shared_end *ours = container_of(node, struct link, in_all)->ours;

		if (ours)
			atomic_store(&ours->epoch, epoch);
	}
}

bool peers_is_in_epoch(uint16_t slot, uint32_t wanted)
{
	const struct link *link = route_to[slot];

	return link && atomic_load(&link->theirs->epoch) == wanted && link_is_alive(link);
}
