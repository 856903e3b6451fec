/* Event channels. */
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/api.h"

static const struct object_type channel_type = { "event channel" };

static struct credentials current_credentials(void)
{
	struct credentials now;

	getresuid(&now.users[0], &now.users[1], &now.users[2]);
	getresgid(&now.groups[0], &now.groups[1], &now.groups[2]);
	return now;
}

int credentials_check(const struct credentials *opener)
{
	struct credentials now;

	if (!strict_has(STRICT_SETUID))
		return 0;
	now = current_credentials();
	if (memcmp(&now, opener, sizeof(now)) == 0)
		return 0;
	return strict_refuse(
		STRICT_SETUID, EACCES,
		"the event channel was created as user %u and group %u, and the process has "
		"changed its credentials since",
		opener->users[1], opener->groups[1]);
}

EXPORT struct rdma_event_channel *rdma_create_event_channel(void)
{
	WATCH_CALL(rdma_create_event_channel, api_null);
	struct channel *channel = calloc(1, sizeof(*channel));
	int err = channel ? devices_check() : -ENOMEM;

	if (!err)
		err = backend_open_channel(&channel->backend, &channel->rdma.fd);
	if (err) {
		free(channel);
		return api_null(err);
	}
	if (strict_has(STRICT_SETUID))
		channel->opener = current_credentials();
	lifetime_begin(&channel_type, channel);
	return &channel->rdma;
}

/*
 * Programs such as rping destroy a channel while another thread is about to wait on it again. So
 * the 16 latest channels to be destroyed stay allocated, and that thread sees is_destroyed.
 */
EXPORT void rdma_destroy_event_channel(struct rdma_event_channel *rdma)
{
	static struct channel *_Atomic retired[16];
	static atomic_uint retired_count;
	struct channel *oldest;

	if (!rdma || POSTPONED(rdma_destroy_event_channel, rdma) ||
	    atomic_exchange(&channel_of(rdma)->is_destroyed, true))
		return;
	lifetime_forget(rdma);
	backend_close_channel(channel_of(rdma)->backend);
	oldest = atomic_exchange(&retired[retired_count++ % ARRAY_SIZE(retired)], channel_of(rdma));
	if (oldest)
		backend_free_channel(oldest->backend);
	free(oldest);
}
