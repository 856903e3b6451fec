/* Waking the other end of a link: its loop by the doorbell, or its program by its board. */
#pragma once

#include "carrier/shm/board.h"

struct link;
struct links;

void wake_init(struct links *links);
void wake_close(struct links *links);

/* Ring the doorbell, which doorbell_is_due() has asked for. */
void wake_loop(struct link *link);

/*
 * For a packet that has just been committed, on a link whose peer has shown its board. Returns
 * false if the packet is left to the doorbell.
 */
bool wake_program(struct link *link, const struct board_packet *packet);

/* Open the shard's board, if it is not open, and show it to the peers. */
int wake_open_board(struct links *links);

/* Whether a living peer may have claimed an arming on our board, and have yet to send its token. */
bool wake_has_claimer(struct links *links);

/* For a new link. Does nothing if the shard has no board. */
void wake_show_board(struct link *link);

/* Takes over @fd, which the peer has sent as its board. */
void wake_accept_board(struct link *link, int fd);
void wake_forget_board(struct link *link);
