/* Each end of a link announces its slots on it, the home slot first. */
#include "carrier/shm/peers.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "base/random.h"

struct own_slot {
	struct name name;
	struct peers *peers;
	uint16_t slot;
};

struct slot_name {
	char text[NAME_MAX_LENGTH];
};

static struct slot_name name_of(uint16_t slot)
{
	struct slot_name name;

	snprintf(name.text, sizeof(name.text), "slot/%u", slot);
	return name;
}

static struct peers *peers_of(const struct link *link)
{
	return container_of(link->links, struct peers, links);
}

/* The life of a link */

static void announce(struct link *link, uint16_t slot)
{
	link_send(link, RECORD_SLOT, &slot, sizeof(slot));
}

static void opened(struct link *link)
{
	const struct peers *peers = peers_of(link);

	link->peer = name_peer(link->fd);
	link->is_own_user = link_is_to_self(link) || link->peer.pid == getpid() ||
			    runtime_is_own_user(peers->links.shard->runtime, link->peer.uid);
	atomic_store(&link->ours->epoch, peers->epoch);
	atomic_store(&link->ours->capture_id, peers->capture_id);
	for (unsigned i = 0; i < peers->slot_count; i++)
		announce(link, peers->slots[i]->slot);
}

/*
 * Another user's claim is checked, so that it cannot take a third process's traffic. A process that
 * has changed its user since it took the name is recognised by its id.
 */
static bool is_credible(const struct link *link, uint16_t slot)
{
	struct ucred holder;
	int fd;

	if (link->is_own_user || link->peer.uid == 0)
		return true;
	fd = name_call(name_of(slot).text);
	if (fd < 0)
		return fd == -ECONNREFUSED && !link_is_alive(link);
	holder = name_peer(fd);
	sys(close, fd);
	return holder.uid == link->peer.uid || (holder.pid && holder.pid == link->peer.pid);
}

/* Two shards that dial each other at once have two links, twins. Each sends on its own. */
static bool learn_slot(struct link *link, const struct ring_record *record)
{
	struct peers *peers = peers_of(link);
	uint16_t slot, home;

	if (record->size != sizeof(slot))
		return false;
	slot = *(const volatile uint16_t *)record->bytes;
	home = link->home ? link->home : slot;
	if (!slot_is_valid(slot) || (peers->homes[slot] && peers->homes[slot] != home) ||
	    !is_credible(link, slot))
		return false;
	if (!peers->routes[home])
		peers->routes[home] = link;
	if (!link->home && peers->routes[home] != link && list_is_empty(&link->twins))
		list_append(&peers->routes[home]->twins, &link->twins);
	if (!peers->routes[slot])
		peers->routes[slot] = peers->routes[home];
	link->home = peers->homes[slot] = home;
	return true;
}

static bool receive(struct link *link, const struct ring_record *record)
{
	if (record->kind == RECORD_SLOT)
		return learn_slot(link, record);
	return link->home && peers_of(link)->ops->receive(link, record);
}

static void drain_with_twins(struct link *link)
{
	link_drain(link);
	list_for_each(node, &link->twins)
		link_drain(container_of(node, struct link, twins));
}

static void answer_calls(struct peers *peers)
{
	for (unsigned i = 0; i < peers->slot_count; i++)
		name_answer_calls(&peers->slots[i]->name);
}

static void hung_up(struct link *link)
{
	struct peers *peers = peers_of(link);

	/* The peer's last words may be in a twin that we have yet to accept. */
	answer_calls(peers);
	drain_with_twins(link);
	for (unsigned slot = 0; slot < SLOT_COUNT; slot++) {
		if (peers->routes[slot] != link)
			continue;
		peers->routes[slot] = NULL;
		peers->homes[slot] = 0;
		log_debug("the process in slot %u has gone", slot);
		peers->ops->died(peers, slot);
	}
	link_close(link);
}

void peers_drain(struct peers *peers, uint16_t slot)
{
	if (!peers->routes[slot] || !peers->routes[slot]->home)
		answer_calls(peers);
	if (peers->routes[slot])
		drain_with_twins(peers->routes[slot]);
}

/* Our slots */

static void answer(struct name *name, int fd)
{
	link_accept(&container_of(name, struct own_slot, name)->peers->links, fd);
}

static int hold_free_slot(struct peers *peers, struct own_slot *own)
{
	unsigned first = random_u32() % SLOT_COUNT;
	int err = -EADDRINUSE;

	own->peers = peers;
	for (unsigned i = 0; i < SLOT_COUNT && err == -EADDRINUSE; i++) {
		own->slot = (first + i) % SLOT_COUNT;
		if (slot_is_valid(own->slot) && !peers->routes[own->slot])
			err = name_hold(&own->name, peers->links.shard, name_of(own->slot).text,
					answer);
	}
	return err == -EADDRINUSE ? -ENOSPC : err;
}

int peers_claim_slot(struct peers *peers)
{
	struct own_slot *own;
	int err = peers->links.count ? 0 : link_to_self(&peers->links);

	if (err)
		return err;
	own = peers->slot_count < MAX_OWN_SLOTS ? malloc(sizeof(*own)) : NULL;
	err = own ? hold_free_slot(peers, own) : -ENOMEM;
	if (err) {
		free(own);
		return err;
	}
	if (!peers->slot_count)
		peers->epoch = random_u32() | 1;
	peers->slots[peers->slot_count++] = own;
	list_for_each(node, &peers->links.all) {
		struct link *link = container_of(node, struct link, in_all);

		if (link->ours)
			announce(link, own->slot);
	}
	/* The link to ourselves learns the slot now, so that nothing dials it. */
	shard_run_tasks(peers->links.shard);
	return 0;
}

uint16_t peers_slot(const struct peers *peers, unsigned number)
{
	assert(number < peers->slot_count);
	return peers->slots[number]->slot;
}

void peers_init(struct peers *peers, struct shard *shard, const struct peers_ops *ops)
{
	static const struct link_ops link_ops = { opened, receive, hung_up };

	links_init(&peers->links, shard, &link_ops);
	peers->ops = ops;
}

void peers_stop(struct peers *peers)
{
	if (!peers->links.count)
		return;
	links_close(&peers->links);
	for (; peers->slot_count; peers->slot_count--) {
		name_release(&peers->slots[peers->slot_count - 1]->name);
		free(peers->slots[peers->slot_count - 1]);
	}
	memset(peers->routes, 0, sizeof(peers->routes));
	memset(peers->homes, 0, sizeof(peers->homes));
}

/* Other shards */

COLD static int dial(struct peers *peers, uint16_t slot)
{
	int fd = descriptor_adopt(name_call(name_of(slot).text));
	int err = fd < 0 ? fd : link_offer(&peers->links, fd, &peers->routes[slot]);

	/* The holder can go between our two steps. */
	if (err == -EPIPE || err == -ECONNRESET)
		err = -ECONNREFUSED;
	if (err && err != -ECONNREFUSED && err != peers->dial_error)
		log_warn("cannot open a link to another process of this host: %s", error_text(err));
	peers->dial_error = err;
	return err;
}

int peers_dial(struct peers *peers, uint16_t slot)
{
	if (peers->routes[slot])
		return 0;
	return slot_is_valid(slot) ? dial(peers, slot) : -ECONNREFUSED;
}

/* Epochs are odd, and so differ from the zero in a link that its acceptor has yet to see. */
void peers_next_epoch(struct peers *peers)
{
	peers->epoch += 2;
	list_for_each(node, &peers->links.all) {
		struct shared_end *ours = container_of(node, struct link, in_all)->ours;

		if (ours)
			atomic_store(&ours->epoch, peers->epoch);
	}
}

bool peers_is_in_epoch(const struct peers *peers, uint16_t slot, uint32_t epoch)
{
	const struct link *link = peers->routes[slot];

	return link && atomic_load(&link->theirs->epoch) == epoch && link_is_alive(link);
}
