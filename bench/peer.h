/* One process's end of many RC connections, driven by the events of one channel. */
#pragma once

#include "common.h"

struct peer {
	struct rdma_event_channel *channel;
	struct ibv_cq *cq; /* of all its QPs */
	uint32_t depth;	   /* of their queues */
};

void peer_open(struct peer *peer, uint32_t depth);
void peer_listen(struct peer *peer, int port);
void peer_dial(struct peer *peer, int port);

/*
 * Take events and do what each calls for, until a connection is made or has ended. Returns its id,
 * or NULL for one that has ended, which is destroyed.
 */
struct rdma_cm_id *peer_step(struct peer *peer);

void peer_post_receive(struct ibv_qp *qp);
void peer_send(struct ibv_qp *qp);

/* Poll until a message has arrived. Returns the number of its QP. */
uint32_t peer_await(struct ibv_cq *cq);
