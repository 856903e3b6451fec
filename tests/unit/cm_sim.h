/* One real CM on the simulated clock. The test plays its owner and its peer. */
#pragma once

#include "clock.h"
#include "cm/cm.h"

enum { OUR_QPN = 0x111, PEER_QPN = 0x222, PEER_ID = 0x7001, OUR_GUID = 0xaaaa, PEER_GUID = 0xbbbb };

enum { MAX_SENT = 512 };

struct cm_sim {
	struct cm cm;
	struct cm_conn conns[2]; /* requests are admitted to the first that is not open */
	struct path peer;
	enum cm_admission verdict;
	enum apr_status path_verdict;
	bool is_on_wire; /* set it before cm_sim_reach() */

	/* What has happened since cm_sim_forget(). */
	struct mad sent[MAX_SENT];
	uint64_t sent_ns[MAX_SENT];
	struct path sent_to[MAX_SENT];
	unsigned sent_count;
	enum cm_event event;
	unsigned event_count;
	uint32_t status;
	unsigned loads, refusals; /* of alternate paths */
	struct path primary, alternate;
	bool is_peer_ready;
};

extern struct cm_sim sim;
extern struct cm_conn *const conn;

/* Start, and take the first connection to @state as a real one would get there. */
void cm_sim_reach(enum cm_state state);
void cm_sim_forget(void);

/* The path on one of several networks, as we see it and as the peer writes it. We start on 0. */
struct path cm_sim_path(uint8_t network);
struct mad_path cm_sim_peers_path(uint8_t network);

/* The message that a correct peer would send for @input, to change and deliver. */
struct mad cm_sim_message(enum cm_input input);
/* Returns false if it was dropped. */
bool cm_sim_deliver(struct mad mad);

/* Give the connection @input. CM_TIMEOUT runs the clock until the state changes. */
int cm_sim_input(enum cm_input input);
