#include "carrier/shm/board.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/descriptor.h"
#include "carrier/shm/shared.h"
#include "wire/packet.h"

enum { STATE_COUNT = 8, PSN_SHIFT = 16, QPN_SHIFT = 40, NO_CHANNEL = BOARD_CQ_COUNT };

static _Atomic uint64_t *word_of(struct board_memory *memory, uint32_t qpn, enum board_queue queue)
{
	return &memory->qps[qpn % ARRAY_SIZE(memory->qps)][queue];
}

static uint64_t arming_word(uint64_t serial, enum board_state state)
{
	return serial * STATE_COUNT + state;
}

static bool replace_arming(struct board_cq *cq, uint64_t old, uint64_t new)
{
	return atomic_compare_exchange_strong(&cq->arming, &old, new);
}

/* The owner's offers and events. The static functions hold the channel's lock. */

static bool shows(const struct board_entry *entry, enum board_state state)
{
	return load_relaxed(&entry->shown->arming) == arming_word(entry->serial, state);
}

static bool awaits_token(const struct board_entry *entry)
{
	return entry->owes_event && !entry->is_offered;
}

static void add_owed_event(struct board_entry *entry)
{
	if (!entry->owes_event)
		return;
	entry->owes_event = false;
	entry->channel->add_event(entry);
}

/* Returns false if a peer has claimed the offer. */
static bool replace_offer(struct board_entry *entry, uint64_t arming)
{
	return replace_arming(entry->shown, arming_word(entry->serial, BOARD_ARMED), arming);
}

static void offer(struct board_entry *entry, uint64_t serial, const struct token_address *address)
{
	entry->serial = serial;
	entry->is_offered = entry->owes_event = true;
	store_relaxed(&entry->shown->name, address->name);
	store_relaxed(&entry->shown->secret, address->token.secret);
	store_relaxed(&entry->shown->key, address->token.key);
	/* Pairs with the load in board_advise(). */
	atomic_store_explicit(&entry->shown->arming, arming_word(serial, BOARD_ARMED),
			      memory_order_release);
}

void board_offer(struct board *board, struct board_entry *entry,
		 const struct token_address *address)
{
	assert(!entry->is_offered);
	lock_take(entry->channel_lock);
	if (awaits_token(entry))
		board_show(entry, BOARD_RING);
	else
		offer(entry, ++board->offer_count, address);
	lock_release(entry->channel_lock);
}

void board_renew_offer(struct board *board, struct board_entry *entry)
{
	if (!entry->is_offered)
		return;
	lock_take(entry->channel_lock);
	if (replace_offer(entry, arming_word(++board->offer_count, BOARD_ARMED)))
		entry->serial = board->offer_count;
	lock_release(entry->channel_lock);
}

bool board_retract(struct board_entry *entry)
{
	if (!entry->is_offered)
		return true;
	if (!replace_offer(entry, BOARD_RING))
		return false;
	lock_take(entry->channel_lock);
	entry->is_offered = entry->owes_event = false;
	lock_release(entry->channel_lock);
	return true;
}

bool board_is_claimed(const struct board_entry *entry)
{
	return entry->is_offered && !shows(entry, BOARD_ARMED);
}

/* Returns true if the token is awaited. */
static bool end_offer(struct board_entry *entry)
{
	entry->is_offered = false;
	if (entry->owes_event && !replace_offer(entry, BOARD_WOKEN) && !shows(entry, BOARD_UNSENT))
		return true;
	add_owed_event(entry);
	/* A claimer often loses its core to the thread that it wakes, before it has shown this. */
	board_show(entry, BOARD_WOKEN);
	return false;
}

bool board_end_arming(struct board_entry *entry)
{
	bool is_awaited = false;

	lock_take(entry->channel_lock);
	if (entry->is_offered)
		is_awaited = end_offer(entry);
	else
		entry->channel->add_event(entry);
	lock_release(entry->channel_lock);
	return is_awaited;
}

void board_give_up_token(struct board_entry *entry)
{
	lock_take(entry->channel_lock);
	if (awaits_token(entry))
		entry->channel->take_tokens(entry);
	if (awaits_token(entry)) {
		entry->channel->shut_out_peers(entry);
		add_owed_event(entry);
	}
	lock_release(entry->channel_lock);
}

void board_review_unsent(struct board *board)
{
	if (!atomic_exchange(&board->memory->has_unsent, 0))
		return;
	for (unsigned i = 0; i < BOARD_CQ_COUNT; i++) {
		struct board_entry *entry = board->entries[i];

		if (!entry || entry->is_offered || !shows(entry, BOARD_UNSENT))
			continue;
		lock_take(entry->channel_lock);
		add_owed_event(entry);
		lock_release(entry->channel_lock);
	}
}

void board_take_token(struct board_entry *entry, const struct token *token)
{
	assert(lock_is_held(entry->channel_lock));
	if (token->serial == (uint32_t)entry->serial)
		add_owed_event(entry);
}

/* The owner's board and its places */

struct board *board_open(void)
{
	struct board *board = calloc(1, sizeof(*board));
	void *memory = NULL;

	if (board)
		board->fd = descriptor_adopt(
			shared_create("urcm-board", sizeof(*board->memory), &memory));
	if (!memory) {
		free(board);
		return NULL;
	}
	board->memory = memory;
	return board;
}

/* After a fork the memory is still the parent's, so nothing is written to it. */
void board_close(struct board *board)
{
	for (unsigned i = 0; i < BOARD_CQ_COUNT; i++)
		if (board->entries[i])
			board_remove(board, board->entries[i]);
	munmap(board->memory, sizeof(*board->memory));
	descriptor_close(board->fd);
	free(board);
}

bool board_add(struct board *board, struct board_entry *entry)
{
	uint16_t index = 0;

	assert(!entry->shown);
	if (board->entry_count == BOARD_CQ_COUNT)
		return false;
	while (board->entries[index])
		index++;
	entry->shown = &board->memory->cqs[index];
	entry->index = index;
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
	entry->shown = NULL;
	lock_take(entry->channel_lock);
	if (awaits_token(entry))
		add_owed_event(entry);
	entry->is_offered = entry->owes_event = false;
	lock_release(entry->channel_lock);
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

/*
 * An ACK writes none of the program's memory. So if no thread sleeps on its CQ, it can wait for the
 * next poll. Any other packet wakes the loop.
 */
enum board_advice board_advise(struct board_memory *theirs, const struct board_packet *packet,
			       struct board_claim *claim)
{
	_Atomic uint64_t *place = word_of(theirs, packet->qpn, packet->queue);
	uint64_t word = atomic_load_explicit(place, memory_order_acquire);
	enum board_advice if_unarmed = packet->is_ack ? BOARD_WAKE_NOBODY : BOARD_WAKE_LOOP;
	uint16_t index = word;
	uint64_t arming;

	if (word >> QPN_SHIFT != packet->qpn)
		return BOARD_WAKE_LOOP;
	if (index >= BOARD_CQ_COUNT || !completes(word, packet))
		return if_unarmed;
	claim->cq = &theirs->cqs[index];
	/* Pairs with the store in offer(): the QP's word is now as new as this arming. */
	arming = atomic_load_explicit(&claim->cq->arming, memory_order_acquire);
	if (load_relaxed(place) != word)
		return BOARD_WAKE_LOOP;
	switch (arming % STATE_COUNT) {
	case BOARD_UNARMED:
		return if_unarmed;
	case BOARD_WOKEN:
		return BOARD_WAKE_NOBODY;
	case BOARD_ARMED:
		claim->serial = arming / STATE_COUNT;
		claim->address = (struct token_address){ load_relaxed(&claim->cq->name),
							 { load_relaxed(&claim->cq->secret),
							   load_relaxed(&claim->cq->key),
							   (uint32_t)claim->serial } };
		return BOARD_WAKE_CHANNEL;
	default:
		return BOARD_WAKE_LOOP;
	}
}

bool board_claim(const struct board_claim *claim)
{
	return replace_arming(claim->cq, arming_word(claim->serial, BOARD_ARMED),
			      arming_word(claim->serial, BOARD_CLAIMED));
}

/* The owner may have shown something newer by now, which stays. */
void board_report(struct board_memory *theirs, const struct board_claim *claim, bool is_sent)
{
	replace_arming(claim->cq, arming_word(claim->serial, BOARD_CLAIMED),
		       arming_word(claim->serial, is_sent ? BOARD_WOKEN : BOARD_UNSENT));
	if (!is_sent)
		atomic_exchange(&theirs->has_unsent, 1);
}
