/* Waking the other end of a link: its loop by the doorbell, or its program by its board. */
#pragma once

#include "carrier/shm/board.h"
#include "carrier/shm/link.h"

/*
 * Boards are shown and used only while each packet arrives once and in order, so a tap that harms
 * traffic sets this. It changes under every shard's lock.
 */
extern bool boards_are_off;

/* As peer_notify(), from one end of @link to the other. */
int wake_notify(const struct link *link, enum notice_kind kind, int passed_fd);

/* Ring the doorbell, which doorbell_is_due() has asked for. */
void wake_loop(struct link *link);

/*
 * For a packet that has just been committed, on a link whose peer has shown its board. Returns
 * false if the packet is left to the doorbell.
 */
bool wake_program(struct link *link, const struct board_packet *packet);

/* Open the shard's board, if it has links and no board yet, and show it to the peers. */
void wake_open_board(struct shard *shard);

/* Whether a living peer may have claimed an arming on our board, and have yet to send its token. */
bool wake_has_claimer(struct shard *shard);

/* For a link that the peer has begun to send on. Does nothing if the shard has no board. */
void wake_show_board(struct link *link);

/* Map @fd, which the peer has sent as its board. If that fails, we keep to the doorbell. */
void wake_accept_board(struct link *link, int fd);

/* For a link that is closing, and a shard whose links have all closed. */
void wake_forget(struct link *link);
void wake_close(struct shard *shard);
