/*
 * Every state meets every input, with messages going through the real encoding and matching. The
 * rows are Linux's behaviour, written down apart from the table under test.
 */
#include <errno.h>

#include "cm_sim.h"
#include "harness.h"

enum { NOTHING = 0, CELLS = CM_STATE_COUNT * CM_INPUT_COUNT };

struct row {
	enum cm_state state;
	enum cm_input input;
	enum cm_state next;
	int sent;
	enum cm_event event;
};

#define ROW(state, input, next, sent, event)                                                       \
	{                                                                                          \
		CM_##state, CM_##input, CM_##next, sent, CM_EVENT_##event                          \
	}

/* clang-format off */
static const struct row rows[] = {
	ROW(IDLE,          CONNECT,      REQ_SENT,      MAD_REQ,      NONE),
	ROW(IDLE,          LOOKUP,       SIDR_REQ_SENT, MAD_SIDR_REQ, NONE),
	ROW(REQ_SENT,      RX_MRA_REQ,   MRA_REQ_RCVD,  NOTHING,      NONE),
	ROW(REQ_SENT,      RX_REP,       REP_RCVD,      NOTHING,      REPLY),
	ROW(REQ_SENT,      RX_REJ,       IDLE,          NOTHING,      REJECTED),
	ROW(REQ_SENT,      RX_REJ_STALE, TIMEWAIT,      NOTHING,      REJECTED),
	ROW(REQ_SENT,      TIMEOUT,      IDLE,          MAD_REQ,      UNANSWERED),
	ROW(REQ_SENT,      REJECT,       IDLE,          MAD_REJ,      NONE),
	ROW(REQ_SENT,      DESTROY,      IDLE,          MAD_REJ,      NONE),
	ROW(MRA_REQ_RCVD,  RX_REP,       REP_RCVD,      NOTHING,      REPLY),
	ROW(MRA_REQ_RCVD,  RX_REJ,       IDLE,          NOTHING,      REJECTED),
	ROW(MRA_REQ_RCVD,  RX_REJ_STALE, TIMEWAIT,      NOTHING,      REJECTED),
	ROW(MRA_REQ_RCVD,  TIMEOUT,      IDLE,          MAD_REQ,      UNANSWERED),
	ROW(MRA_REQ_RCVD,  REJECT,       IDLE,          MAD_REJ,      NONE),
	ROW(MRA_REQ_RCVD,  DESTROY,      IDLE,          MAD_REJ,      NONE),
	ROW(REQ_RCVD,      RX_REQ,       REQ_RCVD,      MAD_MRA,      NONE),
	ROW(REQ_RCVD,      RX_REJ,       IDLE,          NOTHING,      NONE),
	ROW(REQ_RCVD,      RX_REJ_STALE, TIMEWAIT,      NOTHING,      NONE),
	ROW(REQ_RCVD,      ACCEPT,       REP_SENT,      MAD_REP,      NONE),
	ROW(REQ_RCVD,      REJECT,       IDLE,          MAD_REJ,      NONE),
	ROW(REQ_RCVD,      DESTROY,      IDLE,          MAD_REJ,      NONE),
	ROW(REP_SENT,      RX_MRA_REP,   MRA_REP_RCVD,  NOTHING,      NONE),
	ROW(REP_SENT,      RX_RTU,       ESTABLISHED,   NOTHING,      ESTABLISHED),
	ROW(REP_SENT,      NOTIFY,       ESTABLISHED,   NOTHING,      ESTABLISHED),
	ROW(REP_SENT,      RX_DREQ,      DREQ_RCVD,     NOTHING,      DISCONNECTED),
	ROW(REP_SENT,      RX_REJ,       IDLE,          NOTHING,      REJECTED),
	ROW(REP_SENT,      RX_REJ_STALE, TIMEWAIT,      NOTHING,      REJECTED),
	ROW(REP_SENT,      TIMEOUT,      IDLE,          MAD_REP,      UNANSWERED),
	ROW(REP_SENT,      REJECT,       TIMEWAIT,      MAD_REJ,      NONE),
	ROW(REP_SENT,      DESTROY,      IDLE,          MAD_REJ,      NONE),
	ROW(MRA_REP_RCVD,  RX_RTU,       ESTABLISHED,   NOTHING,      ESTABLISHED),
	ROW(MRA_REP_RCVD,  NOTIFY,       ESTABLISHED,   NOTHING,      ESTABLISHED),
	ROW(MRA_REP_RCVD,  RX_DREQ,      DREQ_RCVD,     NOTHING,      DISCONNECTED),
	ROW(MRA_REP_RCVD,  RX_REJ,       IDLE,          NOTHING,      REJECTED),
	ROW(MRA_REP_RCVD,  RX_REJ_STALE, TIMEWAIT,      NOTHING,      REJECTED),
	ROW(MRA_REP_RCVD,  TIMEOUT,      IDLE,          MAD_REP,      UNANSWERED),
	ROW(MRA_REP_RCVD,  REJECT,       TIMEWAIT,      MAD_REJ,      NONE),
	ROW(MRA_REP_RCVD,  DESTROY,      IDLE,          MAD_REJ,      NONE),
	ROW(REP_RCVD,      RX_REP,       REP_RCVD,      MAD_MRA,      NONE),
	ROW(REP_RCVD,      ESTABLISH,    ESTABLISHED,   MAD_RTU,      NONE),
	ROW(REP_RCVD,      RX_REJ,       TIMEWAIT,      NOTHING,      REJECTED),
	ROW(REP_RCVD,      RX_REJ_STALE, TIMEWAIT,      NOTHING,      REJECTED),
	ROW(REP_RCVD,      REJECT,       IDLE,          MAD_REJ,      NONE),
	ROW(REP_RCVD,      DESTROY,      IDLE,          MAD_REJ,      NONE),
	ROW(ESTABLISHED,   RX_REP,       ESTABLISHED,   MAD_RTU,      NONE),
	ROW(ESTABLISHED,   RX_DREQ,      DREQ_RCVD,     NOTHING,      DISCONNECTED),
	ROW(ESTABLISHED,   RX_REJ,       TIMEWAIT,      NOTHING,      REJECTED),
	ROW(ESTABLISHED,   RX_REJ_STALE, TIMEWAIT,      NOTHING,      REJECTED),
	ROW(ESTABLISHED,   DISCONNECT,   DREQ_SENT,     MAD_DREQ,     NONE),
	ROW(ESTABLISHED,   DESTROY,      IDLE,          MAD_DREQ,     NONE),
	ROW(DREQ_SENT,     RX_DREP,      TIMEWAIT,      NOTHING,      DISCONNECTED),
	ROW(DREQ_SENT,     RX_DREQ,      DREQ_RCVD,     NOTHING,      DISCONNECTED),
	ROW(DREQ_SENT,     RX_REJ,       TIMEWAIT,      NOTHING,      REJECTED),
	ROW(DREQ_SENT,     RX_REJ_STALE, TIMEWAIT,      NOTHING,      REJECTED),
	ROW(DREQ_SENT,     TIMEOUT,      TIMEWAIT,      MAD_DREQ,     DISCONNECT_UNANSWERED),
	ROW(DREQ_RCVD,     RX_DREP,      TIMEWAIT,      NOTHING,      NONE),
	ROW(DREQ_RCVD,     DISCONNECT,   TIMEWAIT,      MAD_DREP,     NONE),
	ROW(DREQ_RCVD,     DESTROY,      IDLE,          MAD_DREP,     NONE),
	ROW(TIMEWAIT,      RX_DREQ,      TIMEWAIT,      MAD_DREP,     NONE),
	ROW(TIMEWAIT,      TIMEOUT,      IDLE,          NOTHING,      TIMEWAIT_EXIT),
	ROW(SIDR_REQ_SENT, RX_SIDR_REP,  IDLE,          NOTHING,      SIDR_REPLY),
	ROW(SIDR_REQ_SENT, TIMEOUT,      IDLE,          MAD_SIDR_REQ, UNANSWERED),
	ROW(SIDR_REQ_RCVD, ACCEPT,       IDLE,          MAD_SIDR_REP, NONE),
	ROW(SIDR_REQ_RCVD, REJECT,       IDLE,          MAD_SIDR_REP, NONE),
	ROW(SIDR_REQ_RCVD, DESTROY,      IDLE,          MAD_SIDR_REP, NONE),
	/* Linux has no alternate paths on RoCE. These rows are those of its InfiniBand ports. */
	ROW(ESTABLISHED,   LOAD_PATH,    ESTABLISHED,   MAD_LAP,      NONE),
	ROW(ESTABLISHED,   RX_LAP,       ESTABLISHED,   MAD_APR,      NONE),
	/* This one is ours: it arms the old path again. */
	ROW(ESTABLISHED,   MIGRATE,      ESTABLISHED,   MAD_LAP,      NONE),
	/* A DREQ that matches no connection is answered, so that its sender can finish. */
	ROW(IDLE,          RX_DREQ,      IDLE,          MAD_DREP,     NONE),
	ROW(REQ_SENT,      RX_DREQ,      REQ_SENT,      MAD_DREP,     NONE),
	ROW(MRA_REQ_RCVD,  RX_DREQ,      MRA_REQ_RCVD,  MAD_DREP,     NONE),
	ROW(SIDR_REQ_SENT, RX_DREQ,      SIDR_REQ_SENT, MAD_DREP,     NONE),
};
/* clang-format on */

static const struct row *find_row(enum cm_state state, enum cm_input input)
{
	for (int i = 0; i < COUNT(rows); i++)
		if (rows[i].state == state && rows[i].input == input)
			return &rows[i];
	return NULL;
}

static void assert_outcome(enum cm_state next, int sent, enum cm_event event)
{
	ck_assert_str_eq(cm_state_name(conn->state), cm_state_name(next));
	ck_assert_int_eq(sim.sent_count ? (int)sim.sent[sim.sent_count - 1].attribute : NOTHING,
			 sent);
	ck_assert_int_eq(sim.event, event);
	ck_assert_uint_eq(sim.event_count, event != CM_EVENT_NONE);
}

LOOP_TEST(every_cell, CELLS)
{
	enum cm_state state = _i / CM_INPUT_COUNT;
	enum cm_input input = _i % CM_INPUT_COUNT;
	const struct row *row = find_row(state, input);
	/* Requests for new connections are turned away here, which for SIDR takes a reply. */
	bool is_new_lookup = input == CM_RX_SIDR_REQ && state != CM_SIDR_REQ_RCVD;

	cm_sim_reach(state);
	sim.verdict = CM_BUSY;
	ck_assert_int_eq(cm_sim_input(input), !row && input > CM_TIMEOUT ? -EINVAL : 0);
	if (row)
		assert_outcome(row->next, row->sent, row->event);
	else
		assert_outcome(state, is_new_lookup ? MAD_SIDR_REP : NOTHING, CM_EVENT_NONE);
	if (input != CM_TIMEOUT)
		ck_assert_uint_le(sim.sent_count, 1);
}

LOOP_TEST(an_admitted_request_is_reported, 2)
{
	cm_sim_reach(CM_IDLE);
	cm_close(conn);
	cm_sim_input(_i ? CM_RX_SIDR_REQ : CM_RX_REQ);
	assert_outcome(_i ? CM_SIDR_REQ_RCVD : CM_REQ_RCVD, NOTHING, CM_EVENT_REQUEST);
}

static const struct {
	enum cm_state next;
	enum cm_event event;
	uint32_t status;
} after_death[CM_STATE_COUNT] = {
	[CM_REQ_SENT] = { CM_IDLE, CM_EVENT_REJECTED, 28 },
	[CM_MRA_REQ_RCVD] = { CM_IDLE, CM_EVENT_REJECTED, 28 },
	[CM_REP_SENT] = { CM_IDLE, CM_EVENT_REJECTED, 28 },
	[CM_MRA_REP_RCVD] = { CM_IDLE, CM_EVENT_REJECTED, 28 },
	[CM_REP_RCVD] = { CM_TIMEWAIT, CM_EVENT_REJECTED, 28 },
	[CM_ESTABLISHED] = { CM_DREQ_RCVD, CM_EVENT_DISCONNECTED },
	[CM_DREQ_SENT] = { CM_TIMEWAIT, CM_EVENT_DISCONNECTED },
	[CM_DREQ_RCVD] = { CM_DREQ_RCVD },
	[CM_TIMEWAIT] = { CM_TIMEWAIT },
	[CM_SIDR_REQ_SENT] = { CM_IDLE, CM_EVENT_SIDR_REPLY, 2 },
	[CM_SIDR_REQ_RCVD] = { CM_SIDR_REQ_RCVD },
};

LOOP_TEST(a_dead_peer_is_like_one_that_closed, CM_STATE_COUNT)
{
	cm_sim_reach(_i);
	cm_peer_died(conn);
	assert_outcome(after_death[_i].next, NOTHING, after_death[_i].event);
	ck_assert_uint_eq(sim.status, after_death[_i].status);
}
