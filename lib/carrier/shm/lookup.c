#include "carrier/shm/lookup.h"

#include <stdlib.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "carrier/shm/peers.h"
#include "carrier/shm/slots.h"

/* A connection to the holder of an extra slot, which answers with the address of its shard. */
struct question {
	struct list node;
	uint16_t slot;
	int fd;
	struct watch *watch;
	uint64_t asked_ns;
	bool has_failed;
};

/* Guarded by the peers' lock. */
static struct list questions = LIST_INIT(questions);

static void forget(struct question *question)
{
	watch_close(question->watch);
	list_remove(&question->node);
	free(question);
}

/* We connect to the owner, so that we hear of its death and then forget its slots. */
static bool learn_owner(const struct question *question)
{
	uint16_t owner;

	if (sys(recvfrom, question->fd, &owner, sizeof(owner), 0, NULL, NULL) != sizeof(owner) ||
	    index_of_address(owner) >= SHARD_COUNT || peers_dial(slot_of_address(owner)))
		return false;
	atomic_exchange(&extra_slot_owners[question->slot], owner);
	return true;
}

/* A failure is remembered while the watch rests, so that senders lose their packets. */
static void read_answer(void *owner)
{
	struct question *question = owner;
	bool is_over = question->has_failed || learn_owner(question);

	lock_take(&peers_lock);
	question->has_failed = true;
	if (is_over)
		forget(question);
	else
		watch_rest(question->watch);
	lock_release(&peers_lock);
}

static int ask(uint16_t slot)
{
	int fd = descriptor_adopt(slot_connect(slot));
	struct question *question = fd < 0 ? NULL : malloc(sizeof(*question));

	if (!question) {
		descriptor_close(fd);
		return fd < 0 ? fd : -ENOMEM;
	}
	/* We have nothing to say, so a holder that expects something gives up. */
	sys(shutdown, fd, SHUT_WR);
	*question = (struct question){ .slot = slot, .fd = fd, .asked_ns = clock_now_ns() };
	question->watch = watch_open(control_shard, fd, read_answer, question);
	if (!question->watch) {
		free(question);
		return -ENOMEM;
	}
	list_append(&questions, &question->node);
	return -EAGAIN;
}

static int await_answer(uint16_t slot)
{
	list_for_each_entry(const struct question, question, &questions, node) {
		if (question->slot == slot && question->has_failed)
			return -ECONNREFUSED;
		if (question->slot == slot)
			return clock_now_ns() - question->asked_ns < STALL_NS ? -EAGAIN : -ETIME;
	}
	return ask(slot);
}

/* For a slot that is nobody's home. */
static int find_extra_slot(uint16_t slot)
{
	int err;

	if (!home_slot || !slot_is_valid(slot))
		return -ECONNREFUSED;
	lock_take(&peers_lock);
	err = await_answer(slot);
	lock_release(&peers_lock);
	return err;
}

COLD int lookup_open_link(struct shard *shard, uint16_t address, struct link **link)
{
	static atomic_int latest_error;
	uint16_t slot = slot_of_address(address);
	struct peer *peer = NULL;
	int err = home_slot && address == shard_address(home_slot, shard->index)
			  ? 0
			  : peers_find(slot, &peer);

	if (err == -ECONNREFUSED && index_of_address(address) < SHARD_COUNT)
		err = find_extra_slot(slot);
	else if (!err)
		err = link_offer(shard, peer, address, link);
	/* Linux limits the descriptors that one user's processes have sent and not yet received. */
	if (err == -ETOOMANYREFS || err == -EAGAIN)
		return -EAGAIN;
	if (err == -EPIPE || err == -ECONNRESET || err == -ECONNREFUSED)
		return -ECONNREFUSED;
	if (err != -ETIME && atomic_exchange(&latest_error, err) != err && err)
		log_warn("cannot open a link to another process of this host: %s", error_text(err));
	return err;
}

/* Our own user is believed while we wait for the answer. Another has to send again. */
COLD bool lookup_may_be_in(uint32_t qpn, uint16_t slot)
{
	int err = peers_dial(slot_of_qpn(qpn)) == -ECONNREFUSED ? find_extra_slot(slot_of_qpn(qpn))
								: 0;

	return (err == -EAGAIN || err == -ETIME) && peers_at(slot) && peers_at(slot)->is_own_user;
}

void lookup_stop(void)
{
	list_for_each_entry(struct question, question, &questions, node)
		forget(question);
}
