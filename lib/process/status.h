/*
 * What a process tells urcm ls. It holds the name status/RANDOM, and sends each caller of its own
 * user, or root, a greeting and a memfd full of records. So it never waits for the reader.
 *
 * urcm inject then sends a fault, and is answered with a complaint, which is empty for success.
 * Each is a string in STATUS_LINE_SIZE bytes.
 */
#pragma once

#include "carrier/drops.h"
#include "runtime/name.h"
#include "wire/address.h"

/* Changes with the layout of a record. */
#define STATUS_GREETING "urcm status 4"

enum { STATUS_LINE_SIZE = 256 };

enum status_kind { STATUS_PROCESS, STATUS_ID, STATUS_QP, STATUS_CQ, STATUS_EVENTS };

/* What the oldest request of a send queue waits for. */
enum status_wait {
	WAIT_NONE,
	WAIT_RECEIVE, /* the responder has answered with an RNR NAK */
	WAIT_ACK,     /* or the response to a READ or an atomic */
	WAIT_RTS,     /* the QP is in SQD */
	WAIT_TURN,    /* it has not been sent, as when the carrier has no room */
	WAIT_COUNT
};

struct status_queues {
	uint64_t wr_id;	    /* of the oldest request */
	uint64_t waited_ns; /* by that request, for a receive or since a timeout; 0 if unknown */
	uint32_t wait, opcode;
	uint32_t sends, receives; /* the receives of its SRQ, if it has one */
	uint32_t send_cq, recv_cq;
	uint32_t unacked_psn, expected_psn;
	uint32_t progress; /* changes whenever a request completes here, or arrives */
	uint32_t has_srq;
};

#define STATUS_NO_CQ UINT32_MAX

enum status_arming { ARMING_NO_CHANNEL, ARMING_OFF, ARMING_SOLICITED, ARMING_ON, ARMING_COUNT };

struct status_cq {
	uint32_t handle, arming;
	uint32_t completions, events; /* that have not been polled, or fetched */
	int32_t channel;	      /* its descriptor */
	uint32_t sleepers;	      /* threads in ibv_get_cq_event() on that channel */
};

enum status_source { SOURCE_CM, SOURCE_COMPLETION, SOURCE_ASYNC, SOURCE_COUNT };

/* The events of one id, CQ or context that have not been fetched. */
struct status_events {
	uint32_t source, count;
	uint32_t cq;   /* the handle, for completion events */
	char name[36]; /* of the oldest, for CM events */
};

/* Each kind fills in what it has, and leaves the rest zero. */
struct status_record {
	uint16_t kind;
	uint16_t peer; /* as in struct path, if there is a remote address */
	uint32_t qpn, remote_qpn;
	uint32_t port_space, qp_type;
	char state[20];
	union address local, remote;
	uint64_t sent_bytes, received_bytes, resent;
	uint64_t drops[DROP_REASON_COUNT];
	union {
		struct status_queues queues; /* of a QP */
		struct status_cq cq;
		struct status_events events;
		uint32_t is_unfetched; /* an id for a request that is still its listener's event */
	};
};

/* These hold the control lock. The loop is running, and starting again does nothing. */
int status_start(void);
void status_stop(void);

/* Add a record to the report that is being written. */
void status_put(struct status_record *record, const char *state);
