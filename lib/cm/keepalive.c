#include "cm/keepalive.h"

#include <assert.h>

#include "cm/alternate.h"

#define PROBE_MARK "urcm keepalive"
#define DENIAL_MARK "urcm no connection"

/* Probing starts after half of the limit, with one probe every 1/STEPS of it. */
enum { PROBES = 9, STEPS = 20 };

void keepalive_start(struct cm_conn *conn)
{
	if (conn->state != CM_ESTABLISHED)
		return;
	conn->probes = 0;
	if (conn->limits.keepalive_ms && conn->path.peer == PEER_OTHER_HOST)
		timer_start(conn->cm->timers, &conn->timer,
			    conn->limits.keepalive_ms * NS_PER_MS / 2);
	else
		timer_stop(conn->cm->timers, &conn->timer);
}

bool keepalive_probe(struct cm_conn *conn)
{
	struct mad probe = { .attribute = MAD_DREQ,
			     .transaction = conn->local.id,
			     .local_id = keepalive_id(conn->local.id),
			     .remote_id = conn->remote.id,
			     .private_data = PROBE_MARK };
	uint8_t bytes[MAD_SIZE];

	assert(conn->state == CM_ESTABLISHED && conn->probes <= PROBES);
	if (conn->probes++ == PROBES)
		return false;
	mad_encode(&probe, bytes);
	alternate_send(conn, bytes);
	timer_start(conn->cm->timers, &conn->timer, conn->limits.keepalive_ms * NS_PER_MS / STEPS);
	return true;
}

bool keepalive_is_probe(const struct mad *dreq)
{
	return memcmp(dreq->private_data, PROBE_MARK, sizeof(PROBE_MARK)) == 0;
}

void keepalive_deny(struct mad *drep)
{
	memcpy(drep->private_data, DENIAL_MARK, sizeof(DENIAL_MARK));
}

bool keepalive_is_denial(const struct mad *drep)
{
	return memcmp(drep->private_data, DENIAL_MARK, sizeof(DENIAL_MARK)) == 0;
}
