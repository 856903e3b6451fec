/*
 * One CQ on a board, and two peers that send to its QP. The board, the rings, the completion
 * channel and its event queue are the library's own. The token socket and the transport are
 * modelled.
 */
#pragma once

#include "carrier/shm/link.h"
#include "unit/interleave.h"
#include "verbs/objects.h"

enum { PEER_COUNT = 2 };

/* All that both sides touch. The members of the socket are changed only by model_write(). */
extern struct board_world {
	struct token_socket {
		uint64_t admits_others, refusal; /* an errno for peers' tokens, or 0 */
		uint64_t count, tokens[8];
	} socket;
	struct board_memory board;
	struct shared links[PEER_COUNT];
} world;

/* The owner's */
extern struct soft_cq owner_cq;
extern unsigned ended_armings; /* by a completion, so each has earned one event */

/* Afterwards the CQ is on the board and unarmed, and its channel is empty and admits peers. */
void world_start(void);

/* The owner's steps, beside the verbs. The first is what its loop does when a doorbell has rung. */
void owner_answer_doorbells(void);
void owner_receive(void);
void owner_let_time_pass(void);
void owner_destroy_qp(void);
void owner_destroy_cq(void);
void owner_notice_death(unsigned peer);

void peer_send(unsigned peer);

/* These take no step. */
bool peer_has_rung(unsigned peer);
bool peer_is_unread(unsigned peer);
