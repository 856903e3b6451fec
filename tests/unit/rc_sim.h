/* Two real RC QPs on the simulated clock, joined by a network that the test controls. */
#pragma once

#include "clock.h"
#include "transport/qp.h"

enum { SIM_SEGMENT = 256, SIM_MEMORY = 1 << 16, SIM_KEY = 0x1234, SIM_DEPTH = 64 };

struct rc_node {
	struct qp qp;
	struct cwnd cwnd;
	struct table regions;
	struct region region;
	_Alignas(8) uint8_t memory[SIM_MEMORY]; /* registered from address 0 */
	bool is_awake;
	struct ibv_wc sends[SIM_DEPTH], recvs[SIM_DEPTH];
	unsigned send_count, recv_count;
	unsigned events; /* a bit for each asynchronous one raised */
};

struct rc_network {
	unsigned loss, duplication, reordering; /* in percent */
	int drop_opcode;			/* the next packet with it is lost; -1 for none */
	unsigned capacity;  /* packets in flight, beyond which senders have to wait */
	bool is_stalled;    /* it keeps all packets, and says so */
	bool is_late;	    /* it keeps them, and does not say so */
	bool is_unreliable; /* the QPs are UC */
	bool is_link;	    /* so there is no congestion window */
	unsigned sent[256]; /* by opcode */
	void (*observe)(const struct packet *packet); /* if set, it gets each that is sent */
	unsigned cut_paths; /* a bit for each, by byte 1 of its addresses, that loses everything */
};

extern struct rc_node a, b;
extern struct rc_network network;

/* Connect them, with PSNs that are about to wrap, and as on the wire unless @is_link is set. */
void rc_sim_connect(void);

/* Until nothing more happens, or @limit_ms of simulated time have passed. */
void rc_sim_run(uint64_t limit_ms);

/* A request from a, between the same offset of both memories; it is signalled, and not posted. */
struct ibv_send_wr *rc_sim_request(enum ibv_wr_opcode opcode, uint32_t offset, uint32_t length);
void rc_sim_post(const struct ibv_send_wr *wr);
void rc_sim_post_on(struct rc_node *node, const struct ibv_send_wr *wr);
void rc_sim_post_recv(uint32_t offset, uint32_t length);
