#include "cm/keepalive.h"

#include "base/time_scale.h"
#include <assert.h>

#include "cm/alternate.h"

#define PROBE_MARK "urcm keepalive"
#define DENIAL_MARK "urcm no connection"

/* With a limit, probing starts after half of it, with one probe every 1/STEPS of it. */
enum { PROBES = 9, STEPS = 20 };

#define UNLIMITED_INTERVAL_NS (15 * NS_PER_S)

/* How long to wait before the next probe, or after the last one. */
static uint64_t wait_ns(const struct cm_conn *conn)
{
	uint64_t limit_ns = time_scaled(conn->limits.keepalive_ms * NS_PER_MS);

	if (!limit_ns)
		return UNLIMITED_INTERVAL_NS;
	return conn->probes ? limit_ns / STEPS : limit_ns / 2;
}

void keepalive_start(struct cm_conn *conn)
{
	if (conn->state != CM_ESTABLISHED || conn->path.peer != PEER_OTHER_HOST)
		return;
	conn->probes = 0;
	timer_start(conn->cm->timers, &conn->timer, wait_ns(conn));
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
	if (conn->limits.keepalive_ms && conn->probes++ == PROBES)
		return false;
	mad_encode(&probe, bytes);
	alternate_send(conn, bytes);
	timer_start(conn->cm->timers, &conn->timer, wait_ns(conn));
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
