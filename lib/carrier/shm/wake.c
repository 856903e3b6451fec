#include "carrier/shm/wake.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/fd_passing.h"
#include "carrier/shm/link.h"
#include "runtime/polling.h"

/* About how long a peer that is polling takes to find a record. */
#define PICKUP_NS NS_PER_US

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

/* We mask the peer's doorbell, so that it is rung once. The peer sets its mask again on waking. */
static void ring_doorbell(struct link *link)
{
	store_relaxed(&link->theirs->doorbell.mask, TRAFFIC_ALL);
	sys_own(sendto, link->fd, "", 1L, MSG_DONTWAIT | MSG_NOSIGNAL, NULL, 0);
}

NOINLINE void wake_loop(struct link *link)
{
	if (!(load_relaxed(&link->theirs->doorbell.mask) & TRAFFIC_COMPLETION) ||
	    !is_picked_up_soon(link))
		ring_doorbell(link);
}

/* The peer's board */

static void start_backstop(struct links *links)
{
	timer_start_coarse(&links->shard->timers, &links->backstop, POLLING_TICK_NS / 2);
}

/* A program that was left to receive its packets has had a tick to do so. Its loop now steps in. */
static void check_on_programs(struct timer *timer)
{
	struct links *links = container_of(timer, struct links, backstop);
	bool has_unread = false;

	list_for_each(node, &links->active) {
		struct link *link = container_of(node, struct link, in_active);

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
		start_backstop(links);
}

static bool claim_and_send(struct link *link, const struct board_claim *claim)
{
	bool is_sent;

	if (!board_claim(claim))
		return false;
	is_sent = !token_send(link->links->token_fd, &claim->address);
	board_report(link->their_board, claim, is_sent);
	if (!is_sent)
		ring_doorbell(link);
	return is_sent;
}

static bool send_token(struct link *link, const struct board_claim *claim)
{
	struct links *links = link->links;
	bool is_sent;

	if (links->token_fd < 0)
		links->token_fd = descriptor_adopt(token_open_sender());
	if (!descriptor_is_ours(links->token_fd) ||
	    ring_is_released(&link->out, link->out.position))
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
	struct links *links = link->links;
	enum board_advice advice;
	struct board_claim claim;

	if (!doorbell_is_for_active_link(&link->theirs->doorbell))
		return false;
	advice = board_advise(link->their_board, packet, &claim);
	if (advice == BOARD_WAKE_LOOP ||
	    (advice == BOARD_WAKE_CHANNEL && !send_token(link, &claim)))
		return false;
	link->unrung = link->out.position;
	if (!timer_is_running(&links->backstop)) {
		link->unrung_at_tick = link->unrung;
		start_backstop(links);
	}
	return true;
}

void wake_accept_board(struct link *link, int fd)
{
	void *memory = NULL;

	if (link->is_own_user && !link->their_board &&
	    !shared_map(fd, sizeof(*link->their_board), &memory))
		link->their_board = memory;
	sys(close, fd);
}

void wake_forget_board(struct link *link)
{
	if (link->their_board)
		munmap(link->their_board, sizeof(*link->their_board));
}

/* Our board */

/* A peer that does not get it keeps to the doorbell. */
void wake_show_board(struct link *link)
{
	const struct board *board = &link->links->board;

	if (board->memory && link->ours && link->is_own_user && descriptor_is_ours(link->fd) &&
	    descriptor_is_ours(board->fd))
		fd_send(link->fd, "", 1, board->fd);
}

int wake_open_board(struct links *links)
{
	int err;

	if (links->board.memory)
		return 0;
	err = board_open(&links->board);
	list_for_each(node, &links->all)
		wake_show_board(container_of(node, struct link, in_all));
	return err;
}

bool wake_has_claimer(struct links *links)
{
	list_for_each(node, &links->all) {
		const struct link *link = container_of(node, struct link, in_all);

		if (link->theirs && link->is_own_user &&
		    atomic_load_explicit(&link->theirs->is_claiming, memory_order_acquire))
			return true;
	}
	return false;
}

void wake_init(struct links *links)
{
	links->backstop.fire = check_on_programs;
	links->token_fd = -1;
}

void wake_close(struct links *links)
{
	board_close(&links->board);
	descriptor_close(links->token_fd);
	links->token_fd = -1;
}
