/*
 * A queue pair's transport: RC, UC, UD, or either half of XRC.
 *
 * The owner passes in work requests, packets and timers, and is called back through struct qp_ops.
 * The transport does no I/O and queues no packets: it builds each one from the QP's state when the
 * carrier has room for it. The owner serialises all calls on a QP.
 */
#pragma once

#include "base/timer.h"
#include "carrier/carrier.h"
#include "compat/newer_verbs.h"
#include "memory/window.h"
#include "transport/cwnd.h"
#include "transport/pacer.h"
#include "transport/queue.h"
#include "transport/round_trip.h"
#include "wire/infiniband.h"
#include "wire/packet.h"
#include "wire/path.h"

struct qp;

struct qp_ops {
	/* Asks the owner to call qp_transmit() before the program can poll any new completion. */
	void (*wake)(struct qp *qp);

	void (*complete_send)(struct qp *qp, const struct ibv_wc *wc);
	void (*complete_recv)(struct qp *qp, const struct ibv_wc *wc, bool solicited);
	void (*raise)(struct qp *qp, enum ibv_event_type event);

	/* For an XRC target: the queue with this number in its XRC domain, or NULL. */
	struct recv_queue *(*find_srq)(struct qp *qp, uint32_t srqn);

	/* For logs. @cause is the error that changed the state, or success. */
	void (*trace)(struct qp *qp, enum ibv_qp_state old, enum ibv_wc_status cause);
};

struct send_wqe {
	uint64_t wr_id;
	uint64_t first_psn; /* the requester counts PSNs in 64 bits, so they do not wrap */
	uint32_t length;
	uint32_t sge_count;
	enum ibv_wr_opcode opcode;
	unsigned flags;
	union {
		__be32 immediate;
		uint32_t invalidate_rkey;
	};
	union {
		struct {
			uint64_t address, swap_add, compare;
			uint32_t rkey, srqn;
			uint32_t flush_length;
			uint8_t placement, selectivity; /* of a flush */
		} remote;
		struct {
			struct path path;
			uint32_t qpn, qkey;
		} datagram;
		struct mw_binding binding;
	};
	struct ibv_sge sges[]; /* or the data itself, if it is inline */
};

/* Always unacked_psn <= next_psn <= highest_psn. Resending rewinds @next_psn and @cursor. */
struct requester {
	uint64_t unacked_psn, next_psn, highest_psn;
	uint64_t posted_psn; /* the first PSN of the next work request to be posted */
	uint32_t cursor;     /* the entry of the send queue that @next_psn belongs to */
	uint32_t rd_atomics; /* outstanding requests that count against max_rd_atomic */
	struct cwnd_share share;
	struct round_trip trip;

	struct timer timer;
	uint64_t wait_ns;	/* the duration of the running timer */
	uint64_t silence_ns;	/* time spent in timeouts since the last progress */
	uint64_t rnr_since_ns;	/* when the first RNR NAK since the last progress came, or 0 */
	uint8_t resends;	/* since the last progress, if the QP counts them */
	bool has_explained_rnr; /* since the last progress */
	uint8_t rnr_retries;	/* used since the last progress */
	bool has_progressed;	/* since the timer was started */
	bool has_gone_back;	/* since the last progress */
	bool is_in_rnr_wait;	/* the timer is running for an RNR NAK */
};

struct rd_atomic_queue;

struct responder {
	uint32_t expected_psn, msn;
	bool has_sent_nak;     /* later PSNs are dropped until @expected_psn arrives */
	bool has_seen_request; /* since the last reset */
	bool has_failed_recv;  /* a receive has completed with a fatal error */

	/* The message being received. */
	unsigned operation; /* PACKET_SEND, PACKET_WRITE or 0 */
	uint32_t received;
	uint32_t srqn; /* XRC */
	struct ibv_sge write_target;
	struct recv_wqe *recv;
	bool holds_recv;

	/* Responses still to be sent: first those in @rd_atomics, then one ACK or NAK. */
	struct rd_atomic_queue *rd_atomics;
	bool holds_reads; /* for --chaos: none is sent for now */
	bool has_pending_ack;
	uint8_t syndrome;
	uint32_t ack_psn;
};

/* See transport/migration.h. The QP's owner fills in the path's members when it loads one. */
struct alternate {
	struct path path;
	struct cwnd *cwnd;
	uint16_t pkey, peer_lid;
	uint8_t peer_sl;
	uint64_t patience_ns; /* if not 0, the QP migrates after this much silence at the latest */

	/* How long the peer had been silent at the first and last migration that this caused. */
	uint64_t first_move_ns, last_move_ns;
	bool has_reported_error; /* since the QP was armed */
};

struct qp {
	/* The owner sets these before qp_init(). */
	const struct qp_ops *ops;
	struct endpoint endpoint; /* its resume task calls qp_transmit() */
	struct timers *timers;
	struct domain domain;  /* an XRC target sets the PD and @rq from each request's SRQ */
	struct recv_queue *rq; /* shared, or NULL for one of the QP's own */
	enum ibv_qp_type type;
	bool signals_all;
	uint32_t max_message; /* or 0, for MAX_MESSAGE */

	/* For lib/strict. A QP that it watches never takes the fast path. */
	struct strict_qp *strict;
	struct strict_qp *resting; /* what @strict was, while the QP rests from --chaos */
	bool counts_resends;	   /* each one against retry_cnt, and at an adapter's pace */
	bool marks_reads;	   /* with MARK_READS */

	/* The owner sets these before the QP leaves INIT. */
	struct path path;      /* of a connected QP */
	struct cwnd *cwnd;     /* of a reliable QP on a lossy carrier, or NULL */
	uint32_t segment_size; /* the largest payload of one packet */
	uint16_t pkey;

	/*
	 * These three are zero unless the port is InfiniBand's. The last two are the connected
	 * peer's.
	 */
	struct subnet subnet;
	uint16_t peer_lid;
	uint8_t peer_sl;

	struct ibv_qp_attr attr; /* the state, and every attribute that has been set */
	struct work_queue sq;
	struct recv_queue own_rq;
	struct requester requester;
	struct responder responder;
	struct alternate alternate;
	struct pacer pacer;

	/* Counters: packets and payload bytes sent, and request packets retransmitted. */
	uint64_t sent_packets, sent_bytes, resent;
};

/* Start in RESET. @cap must be within the limits, and its SGE and inline sizes may be raised. */
int qp_init(struct qp *qp, struct ibv_qp_cap *cap);

/* May follow a failed qp_init(). If the QP has been used, call work_stop_sending() first. */
void qp_free(struct qp *qp);

/* Check a transition, its mask and its values. The device checks address vectors and P_Keys. */
int qp_check_modify(const struct qp *qp, const struct ibv_qp_attr *attr, int mask);

/* The QP's attributes. As on an adapter, the PSNs are the next ones, not those that were set. */
struct ibv_qp_attr qp_query(const struct qp *qp);

/* Apply what qp_check_modify() has passed. */
void qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask);

/*
 * Check a work request, and copy it into the send queue after the @staged requests that are not
 * posted yet. @to is the path of a datagram's address handle. Staged requests are discarded unless
 * the next call is qp_post_staged().
 */
int qp_stage_send(struct qp *qp, uint32_t staged, const struct ibv_send_wr *wr,
		  const struct path *to);
void qp_post_staged(struct qp *qp, uint32_t count);

/* Put a flush's arguments in @wr, which has no members for them, as qp_stage_send() expects. */
void qp_describe_flush(struct ibv_send_wr *wr, uint32_t rkey, uint64_t address, uint64_t length,
		       uint8_t placement, uint8_t selectivity);

/* Whether a QP of @type can carry out such requests. */
bool qp_type_supports(enum ibv_qp_type type, enum ibv_wr_opcode opcode);

int qp_post_recv(struct qp *qp, const struct ibv_recv_wr *wr);

/* Returns false if the packet is dropped. On a connected QP, the owner checks its source. */
bool qp_receive(struct qp *qp, const struct packet *packet, const struct path *from);

/* A request has come. The first in RTR raises IBV_EVENT_COMM_EST. qp_receive() calls this. */
void qp_note_request(struct qp *qp);

/* Send every packet that is due, until the carrier is full. */
void qp_transmit(struct qp *qp);

/* Raise IBV_EVENT_QP_FATAL and enter the error state. Not to be called from one of qp_ops. */
void qp_fail_fatally(struct qp *qp, const char *reason);

/* What attr.timeout stands for, under URCM_TIME_SCALE; or TIMER_NEVER. */
uint64_t qp_timeout_ns(const struct qp *qp);

const char *qp_state_name(enum ibv_qp_state state);
