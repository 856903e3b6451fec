/*
 * What is kept of a watched QP, and the calls between the files that share it. See strict/watch.h.
 */
#pragma once

#include "carrier/backlog.h"
#include "strict/backtrace.h"
#include "strict/checks.h"
#include "strict/watch.h"

enum {
	MAX_LATE_COMPLETIONS = 16,
	/* QPs share this many places for --chaos, so that thousands do not each wait long. */
	WATCHED_DISTINCT_QPS = 8,
};

/*
 * A completion waits in its CQ with a ticket in vendor_err, which the poll removes. With this bit
 * the rest is a send's index in its queue. Otherwise it names a receive's loan, unless it is 0.
 */
#define TICKET_FOR_SEND UINT32_C(0x80000000)

/* What is known of one send's buffer. */
struct buffer_snapshot {
	bool is_taken;
	uint32_t checksum;
	uint64_t write_count;
	struct backtrace posted;
};

struct strict_sends {
	uint32_t first_busy; /* the oldest slot that no polled completion has freed */
	uint32_t held;	     /* requests that are staged after the queue's tail */
	bool is_late;	     /* --chaos holds them, and only the timer ends that */
	struct list in_held;
	pthread_t poster;
	unsigned empty_polls;
	struct timer timer;
	struct list loans; /* of its READs and atomics, oldest first */

	/* The held request that --fault is to fail, if the status is not success. */
	enum ibv_wc_status failure;
	uint32_t failing_index;
};

/* Completions of one of the QP's two queues that have yet to reach the CQ. */
struct late_completions {
	struct strict_qp *owner;
	unsigned count;
	struct ibv_wc entries[MAX_LATE_COMPLETIONS];
	bool are_solicited[MAX_LATE_COMPLETIONS];
	struct timer timer;
};

struct strict_arrivals {
	enum ibv_mtu port_mtu;
	uint32_t newest_psn; /* of the requests that have come, if @has_had_request */
	bool has_had_request;
	struct held_packet *late_datagram;
	struct timer datagram_timer, read_timer, write_timer;
};

struct strict_qp {
	struct qp *qp;
	struct qp_ops ops;
	const struct qp_ops *plain_ops;
	unsigned suppressed; /* a bit for each check that a suppression covers where it was made */
	uint32_t calm_steps; /* posts and packets since one was at a place that is not worn out */
	uint32_t serial;     /* how many QPs were watched before it */

	struct strict_sends sends;
	struct strict_receives receives;
	struct late_completions late_sends, late_receives;
	struct strict_arrivals arrivals;
	struct buffer_snapshot snapshots[]; /* one for each slot of the send queue */
};

static inline bool watched_has(const struct qp *qp, enum strict_check check)
{
	return strict_has(check) && !(qp->strict->suppressed >> check & 1);
}

/* watch.c: chaos_choose() for the QP. @event tells apart a freedom's uses on one QP. */
uint64_t watched_choose(const struct qp *qp, enum strict_check freedom, unsigned event);

/* A post or a packet has been handled. This may let the QP rest, and so clear qp->strict. */
void watched_end_step(struct qp *qp);

/* sends.c */
void sends_init(struct strict_sends *sends);
void sends_release(struct qp *qp);
void sends_forget(struct qp *qp);
void sends_return_buffers(struct qp *qp);
void sends_note_polled(struct qp *qp, uint32_t ticket);
void sends_note_empty_poll(const struct shard *shard);

/* receives.c. The first returns the ticket of the receive that the QP is completing. */
uint32_t receives_note_complete(struct qp *qp, bool has_failed);
void receives_note_polled(uint32_t ticket);

/* completions.c */
void completions_init(struct strict_qp *watched);
void completions_release(struct qp *qp);
void completions_forget(struct qp *qp);

/* arrivals.c */
void arrivals_init(struct strict_arrivals *arrivals);
void arrivals_forget(struct qp *qp);
