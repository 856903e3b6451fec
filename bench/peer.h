/* One process's end of many RC connections, driven by the events of one channel. */
#pragma once

#include "common.h"

struct peer {
	struct rdma_event_channel *channel;
	struct ibv_cq *cq; /* of all its QPs; set it to NULL to give the next QP a new one */
	uint32_t depth;	   /* of their queues */

	/* Options, which may be set after peer_open(). */
	in_addr_t host; /* to listen on and to dial, in host order; by default loopback */
	int cq_size;
	bool has_channels;	 /* each CQ gets a completion channel, and starts armed */
	bool posts_own_receives; /* else each new QP gets one empty receive */
	int comp_vector;	 /* taken modulo the device's number of vectors */
};

void peer_open(struct peer *peer, uint32_t depth);
void peer_listen(struct peer *peer, int port);
void peer_dial(struct peer *peer, int port);

/*
 * Take events and do what each calls for, until a connection is made or has ended. Returns its id,
 * or NULL for one that has ended, which is destroyed.
 */
struct rdma_cm_id *peer_step(struct peer *peer);

/*
 * Make @count connections, as their server or by dialling @port with many in progress at once.
 * Their ids go in @ids, unless that is NULL. Returns the last.
 */
struct rdma_cm_id *peer_connect_many(struct peer *peer, bool is_server, int port, int count,
				     struct rdma_cm_id **ids);

void peer_post_receive(struct ibv_qp *qp);
void peer_send(struct ibv_qp *qp);

/* Wait for an event on the channel of @cq, acknowledge it and arm the CQ again. */
void peer_take_cq_event(struct ibv_cq *cq);

/*
 * Wait for one completion, on the CQ's channel if it has one, else by polling. Returns its QPN.
 * With a channel, only one completion may be outstanding, since each needs an event of its own.
 */
uint32_t peer_await(struct ibv_cq *cq);

/* Wait for @count completions on the channel of @cq, however many are outstanding. */
void peer_await_many(struct ibv_cq *cq, int count);
