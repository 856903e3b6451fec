/*
 * A queue pair's transport: RC, UC, UD, or either half of XRC.
 *
 * It is given work requests, packets and timers, and answers through struct qp_ops. It does no
 * I/O, and queues no packet: each is made from the QP's state when the carrier has room for it.
 */
#pragma once

#include "base/timer.h"
#include "compat/newer_verbs.h"
#include "transport/memory_window.h"
#include "transport/queue.h"
#include "transport/round_trip.h"
#include "transport/window.h"
#include "wire/packet.h"
#include "wire/path.h"

struct qp;

struct qp_ops {
	/*
	 * Set *room to @size bytes for a packet, which commit() may then send. Returns -EAGAIN if
	 * the carrier is full, and will see to a qp_transmit() later; any other error loses it.
	 */
	int (*reserve)(struct qp *qp, const struct path *to, const struct packet *packet,
		       size_t size, struct room *room);
	void (*commit)(struct qp *qp);

	/* True if the carrier still holds packets of ours that it is sure to deliver. */
	bool (*is_in_transit)(struct qp *qp);

	/* Call qp_transmit(), before any completion reported so far can be polled. */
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
	uint64_t first_psn; /* like all of the requester's PSNs, it does not wrap */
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

/* unacked <= next <= highest. Going back to resend moves @next and @cursor. */
struct requester {
	uint64_t unacked_psn, next_psn, highest_psn;
	uint64_t posted_psn; /* the first of the next work request */
	uint32_t cursor;     /* the entry of the send queue that @next_psn belongs to */
	uint32_t fetches;    /* READ and atomic requests that are out */
	struct window_share share;
	struct round_trip trip;

	struct timer timer;
	uint64_t wait_ns;     /* that the timer was started with */
	uint64_t silence_ns;  /* spent waiting in vain since the last progress */
	uint8_t rnr_retries;  /* used since the last progress */
	bool has_progressed;  /* since the timer was started */
	bool has_gone_back;   /* since the last progress */
	bool awaits_receiver; /* the timer is that of an RNR NAK */
};

struct fetch_log;

struct responder {
	uint32_t expected_psn, msn;
	bool has_sent_nak; /* and so says nothing more until @expected_psn arrives */
	bool has_heard;	   /* any request, since the last reset */
	bool has_reported; /* a fatal error, in a receive completion */

	/* The message under way. */
	unsigned operation; /* PACKET_SEND, PACKET_WRITE or 0 */
	uint32_t received;
	uint32_t srqn; /* XRC */
	struct ibv_sge write_target;
	struct recv_wqe *recv;
	bool holds_recv;

	/* What we owe: the READ and atomic responses in @fetches, then one ACK or NAK. */
	struct fetch_log *fetches;
	bool owes_ack;
	uint8_t syndrome;
	uint32_t ack_psn;
};

struct qp {
	/* The owner sets these before qp_init(). */
	const struct qp_ops *ops;
	struct timers *timers;
	struct domain domain; /* an XRC target takes the PD of each request's SRQ, and that queue */
	struct recv_queue *rq; /* shared, or NULL for one of the QP's own */
	enum ibv_qp_type type;
	bool signals_all;

	/* And these before the QP leaves INIT. */
	struct path path;      /* of a connected QP */
	struct window *window; /* of a reliable one, on a carrier that loses packets */
	uint32_t segment_size; /* the most payload in a packet */

	struct ibv_qp_attr attr; /* all that has been set, and the state */
	struct work_queue sq;
	struct recv_queue own_rq;
	struct requester requester;
	struct responder responder;

	/* All payload that has gone out, and how many request packets have more than once. */
	uint64_t sent_bytes, resent;
};

/* Start in RESET. @cap is within the limits, and is raised to what the queues really hold. */
int qp_init(struct qp *qp, struct ibv_qp_cap *cap);

/* Also after qp_init() has failed. A QP that has run has been through work_stop_sending(). */
void qp_free(struct qp *qp);

/* Check a transition, its mask and its values, but for those that only the device can judge. */
int qp_check_modify(const struct qp *qp, const struct ibv_qp_attr *attr, int mask);

/* Apply what qp_check_modify() has passed. */
void qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, int mask);

/*
 * Check a work request, and put it behind the @staged that are not posted yet. @to is the path of a
 * datagram's address handle. Requests that qp_post_staged() does not take at once are forgotten.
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

/* The owner has checked that a connected QP's packet is from its peer. False if dropped. */
bool qp_receive(struct qp *qp, const struct packet *packet, const struct path *from);

/* Send all that is due and fits. */
void qp_transmit(struct qp *qp);

/* Raise IBV_EVENT_QP_FATAL and enter the error state. Not to be called from one of qp_ops. */
void qp_fail_fatally(struct qp *qp);

/* Change qp->timers, at any time. */
void qp_use_timers(struct qp *qp, struct timers *timers);

const char *qp_state_name(enum ibv_qp_state state);
