/*
 * Hosts that run the real CM and RC code on a simulated clock, over a network that misbehaves, for
 * programs that make random calls. All of a run follows from its seed.
 */
#pragma once

#include "cm/cm.h"
#include "transport/qp.h"
#include "unit/clock.h"

enum { HOSTS = 3, NETWORKS = 2, ENDS = 4, DEPTH = 8, SEGMENT = 64, LONGEST = 40 * SEGMENT };

/* What a program knows of its connection, from its own calls and events alone. */
enum phase {
	UNUSED,
	LOOKING_UP,
	CONNECTING,
	REPLIED,
	ASKED,	   /* by a lookup */
	REQUESTED, /* by a connect */
	ACCEPTED,
	CONNECTED,
	OVER,
	GONE, /* the timewait is over too */
};

struct memory {
	uint64_t counter;
	uint64_t stamp;		  /* a plain WRITE puts its number, plus 1, here */
	uint8_t library[LONGEST]; /* for the peer to read */
	uint8_t outgoing[DEPTH][LONGEST], received[DEPTH][LONGEST], written[DEPTH][LONGEST];
};

struct end {
	struct host *host;
	enum phase phase;
	struct cm_conn conn;

	struct qp qp;
	struct region region;
	bool is_awake;
	bool has_migrated; /* and the CM has not been told yet */
	bool is_protected; /* work has completed while both ends had an alternate path */
	struct posted {
		enum ibv_wr_opcode opcode;
		uint32_t length, message;
	} posted[DEPTH];
	uint32_t sends_posted, sends_done, recvs_posted, recvs_done, messages_posted, atomics_done;
	struct memory memory;
};

struct host {
	struct cm cm;
	struct table regions;
	struct cwnd cwnds[HOSTS * NETWORKS];
	struct end ends[ENDS];
};

extern struct host hosts[HOSTS];

#define for_each_end(end)                                                                          \
	for (struct host *its_host = hosts; its_host < hosts + HOSTS; its_host++)                  \
		for (struct end * (end) = its_host->ends; (end) < its_host->ends + ENDS; (end)++)

/* main.c */
__attribute__((format(printf, 1, 2))) void narrate(const char *format, ...);
_Noreturn void broken(const char *invariant);
#define REQUIRE(condition, invariant) ((condition) ? (void)0 : broken(invariant))

/* What has happened in all runs together. Each must have, or the runs prove little. */
extern struct tally {
	uint64_t events[CM_EVENT_SIDR_REPLY + 1], states[CM_STATE_COUNT];
	uint64_t messages, reads, atomics, wraps, give_ups, migrations, suggestions;
	uint64_t fast_sends, fast_writes, fast_reads;
} tally;

/* run.c */
void run(unsigned seed);

/* network.c */
extern struct network {
	unsigned loss, duplication, lateness; /* in percent */
	uint64_t delay_ns, latest_ns;
	int isolated; /* the host that is cut off, or -1 */
	int down;     /* the network that is down, or -1 */
	bool was_ever_cut, was_ever_down;
} network;

struct path network_path(const struct host *from, const struct host *to, unsigned which);
unsigned network_of(const struct path *path);
struct cwnd *network_cwnd(struct host *from, const struct path *to);
struct host *network_host_at(const struct path *path);
void network_send(const struct host *from, const struct path *to, bool is_mad, const uint8_t *bytes,
		  size_t size);

/* program.c: the calls to the CM, and the rules for its events. */
void program_boot(struct host *host);
void program_crash(struct host *host);
void program_connect(struct end *end, const struct host *to);
void program_answer(struct end *end); /* as a willing program would */
void program_reject(struct end *end);
void program_disconnect(struct end *end);
void program_destroy(struct end *end);

/* failover.c: alternate paths. The first three are the CM's callbacks. */
enum apr_status failover_check_path(struct cm_conn *conn, struct path *path);
bool failover_load_paths(struct cm_conn *conn, const struct path *primary,
			 const struct path *alternate, bool is_peer_ready);
void failover_path_refused(struct cm_conn *conn, const struct mad *apr);
/* The path to the same peer on the other network. */
struct mad_path failover_other_path(const struct end *end);
/* Propose an alternate path, or ask the QP to migrate. */
void failover_call_at_random(struct end *end);
/* Tell the CM if the QP has migrated. */
void failover_notify(struct end *end);
void failover_check_survivor(const struct end *end, const struct end *peer);

/* traffic.c: the calls to the QP, and the rules for its completions. */
void traffic_reset(void);
void traffic_open(struct end *end);
void traffic_start(struct end *end);
void traffic_post_send(struct end *end);
void traffic_post_recvs(struct end *end, unsigned count);
void traffic_flush(struct end *end);
void traffic_close(struct end *end);
void traffic_transmit(struct end *end);
void traffic_receive(struct host *host, const uint8_t *bytes, size_t size, const struct path *from);
struct cwnd *traffic_cwnd(struct end *end, uint32_t qpn, const struct path *path);
/* NULL if that QP has been destroyed. */
struct end *traffic_peer(const struct end *end);
