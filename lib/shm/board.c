#include "shm/board.h"

#include <assert.h>
#include <sys/mman.h>

#include "base/descriptor.h"
#include "shm/shared.h"
#include "wire/packet.h"

enum { STATE_COUNT = 4, PSN_SHIFT = 16, QPN_SHIFT = 40, NO_CHANNEL = BOARD_CQ_COUNT };

static _Atomic uint64_t *word_of(struct board_memory *memory, uint32_t qpn, enum board_queue queue)
{
	return &memory->qps[qpn % ARRAY_SIZE(memory->qps)][queue];
}

static uint64_t as_woken(uint64_t arming)
{
	return arming - BOARD_ARMED + BOARD_WOKEN;
}

/* The owner's side */

int board_open(struct board *board)
{
	void *memory = NULL;
	int fd = descriptor_adopt(shared_create("urcm-board", sizeof(*board->memory), &memory));

	if (fd < 0)
		return fd;
	board->memory = memory;
	board->fd = fd;
	return 0;
}

/* After a fork the memory is still the parent's, so nothing is written to it. */
void board_close(struct board *board)
{
	if (!board->memory)
		return;
	for (unsigned i = 0; i < BOARD_CQ_COUNT; i++)
		if (board->entries[i])
			board_remove(board, board->entries[i]);
	munmap(board->memory, sizeof(*board->memory));
	descriptor_close(board->fd);
	board->memory = NULL;
}

bool board_add(struct board *board, struct board_entry *entry)
{
	uint16_t index = 0;

	assert(board->memory && !entry->shown);
	if (board->entry_count == BOARD_CQ_COUNT)
		return false;
	while (board->entries[index])
		index++;
	*entry = (struct board_entry){ entry->token_is_unsent, &board->memory->cqs[index], index };
	board->entries[index] = entry;
	board->entry_count++;
	board_show(entry, BOARD_RING);
	return true;
}

void board_remove(struct board *board, struct board_entry *entry)
{
	if (!entry->shown)
		return;
	board->entries[entry->index] = NULL;
	board->entry_count--;
	*entry = (struct board_entry){ entry->token_is_unsent };
}

void board_offer(struct board *board, struct board_entry *entry,
		 const struct token_address *address)
{
	assert(!entry->offer);
	store_relaxed(&entry->shown->name, address->name);
	store_relaxed(&entry->shown->secret, address->token.secret);
	store_relaxed(&entry->shown->key, address->token.key);
	entry->offer = ++board->arming_count * STATE_COUNT + BOARD_ARMED;
	/* Pairs with the load in board_advise(). */
	atomic_store_explicit(&entry->shown->arming, entry->offer, memory_order_release);
}

bool board_retract(struct board_entry *entry)
{
	uint64_t offer = entry->offer;

	entry->offer = 0;
	if (atomic_compare_exchange_strong(&entry->shown->arming, &(uint64_t){ offer },
					   as_woken(offer)))
		return true;
	entry->claimed = offer;
	return false;
}

bool board_take_unsent(struct board_entry *entry)
{
	if (!entry->claimed || load_relaxed(&entry->shown->unsent) != entry->claimed)
		return false;
	entry->claimed = 0;
	return true;
}

void board_review_unsent(struct board *board)
{
	if (!board->memory || !atomic_exchange(&board->memory->has_unsent, 0))
		return;
	for (unsigned i = 0; i < BOARD_CQ_COUNT; i++)
		if (board->entries[i] && board_take_unsent(board->entries[i]))
			board->entries[i]->token_is_unsent(board->entries[i]);
}

/* Most updates change nothing, and a store would take the line out of the peers' caches. */
static void update(_Atomic uint64_t *place, uint64_t word)
{
	if (load_relaxed(place) != word)
		store_relaxed(place, word);
}

void board_show_qp(struct board *board, uint32_t qpn, enum board_queue queue, uint32_t psn,
		   const struct board_entry *cq)
{
	update(word_of(board->memory, qpn, queue),
	       (uint64_t)qpn << QPN_SHIFT |
		       (cq ? (uint64_t)(psn & PSN_MASK) << PSN_SHIFT | cq->index : NO_CHANNEL));
}

void board_hide_qp(struct board *board, uint32_t qpn, enum board_queue queue)
{
	update(word_of(board->memory, qpn, queue), 0);
}

/* A peer's side */

static bool completes(uint64_t word, const struct board_packet *packet)
{
	return packet->queue == BOARD_RECEIVES || psn_distance(packet->psn, word >> PSN_SHIFT) >= 0;
}

/* An ACK is the only packet that changes nothing but the QP and its CQ. */
enum board_advice board_advise(struct board_memory *theirs, const struct board_packet *packet,
			       struct board_claim *claim)
{
	_Atomic uint64_t *place = word_of(theirs, packet->qpn, packet->queue);
	uint64_t word = atomic_load_explicit(place, memory_order_acquire);
	enum board_advice if_unarmed = packet->is_ack ? BOARD_WAKE_NOBODY : BOARD_WAKE_LOOP;
	uint16_t index = word;

	if (word >> QPN_SHIFT != packet->qpn)
		return BOARD_WAKE_LOOP;
	if (index >= BOARD_CQ_COUNT || !completes(word, packet))
		return if_unarmed;
	claim->cq = &theirs->cqs[index];
	/* Pairs with the store in board_offer(): the QP's word is now as new as this arming. */
	claim->arming = atomic_load_explicit(&claim->cq->arming, memory_order_acquire);
	if (load_relaxed(place) != word)
		return BOARD_WAKE_LOOP;
	switch (claim->arming % STATE_COUNT) {
	case BOARD_UNARMED:
		return if_unarmed;
	case BOARD_WOKEN:
		return BOARD_WAKE_NOBODY;
	case BOARD_ARMED:
		claim->address = (struct token_address){ load_relaxed(&claim->cq->name),
							 { load_relaxed(&claim->cq->secret),
							   load_relaxed(&claim->cq->key) } };
		return BOARD_WAKE_CHANNEL;
	default:
		return BOARD_WAKE_LOOP;
	}
}

bool board_claim(struct board_claim *claim)
{
	uint64_t expected = claim->arming;

	return atomic_compare_exchange_strong(&claim->cq->arming, &expected, as_woken(expected));
}

void board_report_unsent(struct board_memory *theirs, struct board_claim *claim)
{
	store_relaxed(&claim->cq->unsent, claim->arming);
	atomic_exchange(&theirs->has_unsent, 1);
}
