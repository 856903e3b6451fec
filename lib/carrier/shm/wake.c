#include "carrier/shm/wake.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "runtime/polling.h"

/* About how long a peer that is polling takes to find a record. */
#define PICKUP_NS NS_PER_US

bool boards_are_off;

int wake_notify(const struct link *link, enum notice_kind kind, int passed_fd)
{
	return peer_notify(link->peer,
			   (struct notice){ .kind = kind,
					    .from = link->shard->index,
					    .to = index_of_address(link->by_address.key) },
			   passed_fd);
}

/* The doorbell */

/* A peer in polling mode is probably about to read the records, which is quicker than ringing. */
static bool is_picked_up_soon(const struct link *link)
{
	uint64_t end_ns = clock_now_ns() + PICKUP_NS;

	while (!ring_is_released(&link->out, link->out.position))
		if (clock_now_ns() >= end_ns)
			return false;
	return true;
}

/* The socket may be full of notices for other links. */
static void send_doorbell(struct task *task)
{
	struct link *link = container_of(task, struct link, ring_again);

	link->ring_again.run = send_doorbell;
	if (wake_notify(link, NOTICE_DOORBELL, -1) == -EAGAIN)
		shard_retry(link->shard, task);
}

/* We mask the peer's doorbell, so that it is rung once. The peer sets its mask again on waking. */
static void ring_doorbell(struct link *link)
{
	doorbell_store_mask(link->ours ? &link->ours->reader : NULL, TRAFFIC_ALL);
	doorbell_store_mask(link->theirs ? &link->theirs->writer : NULL, TRAFFIC_ALL);
	send_doorbell(&link->ring_again);
}

NOINLINE void wake_loop(struct link *link)
{
	if (!link->ours || !(load_relaxed(&link->ours->reader.mask) & TRAFFIC_AWAITED) ||
	    !is_picked_up_soon(link))
		ring_doorbell(link);
}

/* The peer's board */

static void start_backstop(struct shard *shard)
{
	timer_start_coarse(&shard->timers, &shard->link_backstop, POLLING_TICK_NS / 2);
}

/* A program that was left to receive its packets has had a tick to do so. Its loop now steps in. */
static void check_on_programs(struct timer *timer)
{
	struct shard *shard = container_of(timer, struct shard, link_backstop);
	bool has_unread = false;

	list_for_each_entry(struct link, link, &shard->active_links, in_active) {
		if (!link->their_board || !link->ours)
			continue;
		if (!ring_is_released(&link->out, link->unrung_at_tick)) {
			wake_loop(link);
			link->unrung = 0;
		}
		if (ring_is_released(&link->out, link->unrung))
			link->unrung = 0;
		link->unrung_at_tick = link->unrung;
		has_unread |= link->unrung;
	}
	if (has_unread)
		start_backstop(shard);
}

static bool claim_and_send(struct link *link, const struct board_claim *claim)
{
	int fd = link->shard->token_fd;
	bool is_sent;

	if (!board_claim(claim))
		return false;
	/* Until the claim, the peer may read the packet and have to send a token of its own. */
	is_sent = descriptor_is_ours(fd) && !token_send(fd, &claim->address);
	board_report(link->their_board, claim, is_sent);
	if (!is_sent)
		ring_doorbell(link);
	return is_sent;
}

static bool send_token(struct link *link, const struct board_claim *claim)
{
	struct shard *shard = link->shard;
	bool is_sent;

	if (shard->token_fd < 0)
		shard->token_fd = descriptor_adopt(token_open_sender());
	if (shard->token_fd < 0 || ring_is_released(&link->out, link->out.position))
		return false;
	/* The claim is a barrier, so an owner that has seen it sees this too. */
	store_relaxed(&link->ours->is_claiming, 1);
	is_sent = claim_and_send(link, claim);
	/* Pairs with the load in wake_has_claimer(). */
	atomic_store_explicit(&link->ours->is_claiming, 0, memory_order_release);
	/* The woken thread receives all that came before, too. */
	if (is_sent)
		link->written &= ~TRAFFIC_ONE_SIDED;
	return is_sent;
}

NOINLINE bool wake_program(struct link *link, const struct board_packet *packet)
{
	struct shard *shard = link->shard;
	enum board_advice advice;
	struct board_claim claim;

	if (boards_are_off || !doorbell_is_for_active_link(&link->ours->reader))
		return false;
	advice = board_advise(link->their_board, packet, &claim);
	if (advice == BOARD_WAKE_LOOP ||
	    (advice == BOARD_WAKE_CHANNEL && !send_token(link, &claim)))
		return false;
	link->unrung = link->out.position;
	if (!timer_is_running(&shard->link_backstop)) {
		link->unrung_at_tick = link->unrung;
		shard->link_backstop.fire = check_on_programs;
		start_backstop(shard);
	}
	return true;
}

void wake_accept_board(struct link *link, int fd)
{
	void *memory = NULL;

	if (fd >= 0 && link->peer->is_own_user && !link->their_board &&
	    !shared_map(fd, sizeof(*link->their_board), &memory))
		link->their_board = memory;
}

void wake_forget(struct link *link)
{
	task_cancel(&link->ring_again);
	if (link->their_board)
		munmap(link->their_board, sizeof(*link->their_board));
}

/* Our board */

static bool may_use_board(const struct link *link)
{
	return link->theirs && link->peer && link->peer->is_own_user;
}

/* A peer that does not get it keeps to the doorbell. */
void wake_show_board(struct link *link)
{
	const struct board *board = link->shard->board;

	if (board && may_use_board(link) && descriptor_is_ours(board->fd))
		wake_notify(link, NOTICE_BOARD, board->fd);
}

void wake_open_board(struct shard *shard)
{
	if (shard->board || list_is_empty(&shard->links))
		return;
	shard->board = board_open();
	list_for_each_entry(struct link, link, &shard->links, in_all)
		wake_show_board(link);
}

bool wake_has_claimer(struct shard *shard)
{
	list_for_each_entry(const struct link, link, &shard->links, in_all)
		if (may_use_board(link) &&
		    atomic_load_explicit(&link->theirs->is_claiming, memory_order_acquire))
			return true;
	return false;
}

void wake_close(struct shard *shard)
{
	if (shard->board)
		board_close(shard->board);
	descriptor_close(shard->token_fd);
	shard->board = NULL;
	shard->token_fd = -1;
}
