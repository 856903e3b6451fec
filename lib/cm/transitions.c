/*
 * Timers are not in the table, because each follows from the state. REQ_SENT, REP_SENT, DREQ_SENT
 * and SIDR_REQ_SENT retransmit their message. The MRA_*_RCVD states do so for longer. ESTABLISHED
 * sends keepalive probes to another host, and retransmits an unanswered LAP. TIMEWAIT expires.
 */
#include "cm/transitions.h"

#include "cm/alternate.h"

#define TO(state, action, event)                                                                   \
	{                                                                                          \
		true, CM_##state, action, CM_EVENT_##event                                         \
	}

/* clang-format off */

/* An MRA changes only how long we wait, so the states before and after it share their rows. */
#define AWAITING_REP \
	[CM_RX_REP]       = TO(REP_RCVD,      cm_record_rep,      REPLY), \
	[CM_RX_REJ]       = TO(IDLE,          NULL,               REJECTED), \
	[CM_RX_REJ_STALE] = TO(TIMEWAIT,      NULL,               REJECTED), \
	[CM_TIMEOUT]      = TO(IDLE,          NULL,               UNANSWERED), \
	[CM_REJECT]       = TO(IDLE,          cm_send_rej,        NONE), \
	[CM_DESTROY]      = TO(IDLE,          cm_send_cancel_rej, NONE)

#define AWAITING_RTU \
	[CM_RX_RTU]       = TO(ESTABLISHED,   NULL,               ESTABLISHED), \
	[CM_NOTIFY]       = TO(ESTABLISHED,   NULL,               ESTABLISHED), \
	[CM_RX_DREQ]      = TO(DREQ_RCVD,     cm_record_dreq,     DISCONNECTED), \
	[CM_RX_REJ]       = TO(IDLE,          NULL,               REJECTED), \
	[CM_RX_REJ_STALE] = TO(TIMEWAIT,      NULL,               REJECTED), \
	[CM_TIMEOUT]      = TO(IDLE,          NULL,               UNANSWERED), \
	[CM_REJECT]       = TO(TIMEWAIT,      cm_send_rej,        NONE), \
	[CM_DESTROY]      = TO(IDLE,          cm_send_refusal,    NONE)

/* Both QPs may have been live, so any REJ leads through the timewait. */
#define REJECTED_LATE \
	[CM_RX_REJ]       = TO(TIMEWAIT,      NULL,               REJECTED), \
	[CM_RX_REJ_STALE] = TO(TIMEWAIT,      NULL,               REJECTED)

const struct cm_transition cm_transitions[CM_STATE_COUNT][CM_INPUT_COUNT] = {
[CM_IDLE] = {
	[CM_CONNECT]      = TO(REQ_SENT,      cm_send_req,        NONE),
	[CM_LOOKUP]       = TO(SIDR_REQ_SENT, cm_send_sidr_req,   NONE),
	[CM_RX_REQ]       = TO(REQ_RCVD,      cm_record_req,      REQUEST),
	[CM_RX_SIDR_REQ]  = TO(SIDR_REQ_RCVD, cm_record_sidr_req, REQUEST),
},
[CM_REQ_SENT] = {
	[CM_RX_MRA_REQ]   = TO(MRA_REQ_RCVD,  cm_record_mra,      NONE),
	AWAITING_REP,
},
[CM_MRA_REQ_RCVD] = {
	[CM_RX_MRA_REQ]   = TO(MRA_REQ_RCVD,  NULL,               NONE),
	AWAITING_REP,
},
[CM_REQ_RCVD] = {
	[CM_RX_REQ]       = TO(REQ_RCVD,      cm_send_mra,        NONE),
	/* The program learns of these when its accept fails. */
	[CM_RX_REJ]       = TO(IDLE,          NULL,               NONE),
	[CM_RX_REJ_STALE] = TO(TIMEWAIT,      NULL,               NONE),
	[CM_ACCEPT]       = TO(REP_SENT,      cm_send_rep,        NONE),
	[CM_REJECT]       = TO(IDLE,          cm_send_rej,        NONE),
	[CM_DESTROY]      = TO(IDLE,          cm_send_refusal,    NONE),
},
[CM_REP_SENT] = {
	[CM_RX_MRA_REP]   = TO(MRA_REP_RCVD,  cm_record_mra,      NONE),
	AWAITING_RTU,
},
[CM_MRA_REP_RCVD] = {
	[CM_RX_MRA_REP]   = TO(MRA_REP_RCVD,  NULL,               NONE),
	AWAITING_RTU,
},
[CM_REP_RCVD] = {
	[CM_RX_REP]       = TO(REP_RCVD,      cm_send_mra,        NONE),
	[CM_ESTABLISH]    = TO(ESTABLISHED,   cm_send_rtu,        NONE),
	[CM_REJECT]       = TO(IDLE,          cm_send_rej,        NONE),
	[CM_DESTROY]      = TO(IDLE,          cm_send_refusal,    NONE),
	REJECTED_LATE,
},
[CM_ESTABLISHED] = {
	/* A second REP means that our RTU was lost. */
	[CM_RX_REP]       = TO(ESTABLISHED,   cm_send_rtu,        NONE),
	/* The DREP waits for the program to disconnect too. */
	[CM_RX_DREQ]      = TO(DREQ_RCVD,     cm_record_dreq,     DISCONNECTED),
	[CM_DISCONNECT]   = TO(DREQ_SENT,     cm_send_dreq,       NONE),
	[CM_DESTROY]      = TO(IDLE,          cm_send_final_dreq, NONE),
	[CM_TIMEOUT]      = TO(TIMEWAIT,      cm_send_dreq,       DISCONNECT_UNANSWERED),
	[CM_LOAD_PATH]    = TO(ESTABLISHED,   cm_send_lap,        NONE),
	[CM_MIGRATE]      = TO(ESTABLISHED,   cm_follow_migration, NONE),
	[CM_RX_LAP]       = TO(ESTABLISHED,   cm_answer_lap,      NONE),
	[CM_RX_APR]       = TO(ESTABLISHED,   cm_record_apr,      NONE),
	REJECTED_LATE,
},
[CM_DREQ_SENT] = {
	[CM_RX_DREP]      = TO(TIMEWAIT,      NULL,               DISCONNECTED),
	[CM_RX_DREQ]      = TO(DREQ_RCVD,     cm_record_dreq,     DISCONNECTED),
	[CM_TIMEOUT]      = TO(TIMEWAIT,      NULL,               DISCONNECT_UNANSWERED),
	REJECTED_LATE,
},
[CM_DREQ_RCVD] = {
	[CM_RX_DREP]      = TO(TIMEWAIT,      NULL,               NONE),
	[CM_DISCONNECT]   = TO(TIMEWAIT,      cm_send_drep,       NONE),
	[CM_DESTROY]      = TO(IDLE,          cm_send_drep,       NONE),
},
[CM_TIMEWAIT] = {
	[CM_RX_DREQ]      = TO(TIMEWAIT,      cm_answer_dreq,     NONE),
	[CM_TIMEOUT]      = TO(IDLE,          NULL,               TIMEWAIT_EXIT),
},
[CM_SIDR_REQ_SENT] = {
	[CM_RX_SIDR_REP]  = TO(IDLE,          NULL,               SIDR_REPLY),
	[CM_TIMEOUT]      = TO(IDLE,          NULL,               UNANSWERED),
},
[CM_SIDR_REQ_RCVD] = {
	[CM_ACCEPT]       = TO(IDLE,          cm_send_sidr_rep,   NONE),
	[CM_REJECT]       = TO(IDLE,          cm_send_sidr_rep,   NONE),
	[CM_DESTROY]      = TO(IDLE,          cm_send_refusal,    NONE),
},
};
/* clang-format on */

#define NAME(name) [CM_##name] = #name

const char *cm_state_name(enum cm_state state)
{
	static const char *const names[CM_STATE_COUNT] = {
		NAME(IDLE),	     NAME(REQ_SENT),	 NAME(MRA_REQ_RCVD), NAME(REQ_RCVD),
		NAME(REP_SENT),	     NAME(MRA_REP_RCVD), NAME(REP_RCVD),     NAME(ESTABLISHED),
		NAME(DREQ_SENT),     NAME(DREQ_RCVD),	 NAME(TIMEWAIT),     NAME(SIDR_REQ_SENT),
		NAME(SIDR_REQ_RCVD),
	};

	return names[state];
}

const char *cm_input_name(enum cm_input input)
{
	static const char *const names[CM_INPUT_COUNT] = {
		NAME(RX_REQ),	    NAME(RX_MRA_REQ),  NAME(RX_MRA_REP),  NAME(RX_REJ),
		NAME(RX_REJ_STALE), NAME(RX_REP),      NAME(RX_RTU),	  NAME(RX_DREQ),
		NAME(RX_DREP),	    NAME(RX_SIDR_REQ), NAME(RX_SIDR_REP), NAME(TIMEOUT),
		NAME(CONNECT),	    NAME(LOOKUP),      NAME(ACCEPT),	  NAME(REJECT),
		NAME(ESTABLISH),    NAME(NOTIFY),      NAME(DISCONNECT),  NAME(DESTROY),
		NAME(RX_LAP),	    NAME(RX_APR),      NAME(LOAD_PATH),	  NAME(MIGRATE),
	};

	return names[input];
}
