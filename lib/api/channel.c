/* Event channels. */
#include <stdatomic.h>
#include <stdlib.h>

#include "api/api.h"

EXPORT struct rdma_event_channel *rdma_create_event_channel(void)
{
	struct channel *channel = calloc(1, sizeof(*channel));
	int err = channel ? devices_check() : -ENOMEM;

	if (!err)
		err = backend_open_channel(&channel->backend, &channel->rdma.fd);
	if (err) {
		free(channel);
		api_result(err);
		return NULL;
	}
	return &channel->rdma;
}

/*
 * Programs such as rping destroy a channel while another thread is about to wait on it again. So
 * the 16 channels destroyed last are not freed yet, and that thread sees is_destroyed.
 */
EXPORT void rdma_destroy_event_channel(struct rdma_event_channel *rdma)
{
	static struct channel *_Atomic retired[16];
	static atomic_uint retired_count;
	struct channel *oldest;

	if (!rdma || POSTPONED(rdma_destroy_event_channel, rdma) ||
	    atomic_exchange(&channel_of(rdma)->is_destroyed, true))
		return;
	backend_close_channel(channel_of(rdma)->backend);
	oldest = atomic_exchange(&retired[retired_count++ % ARRAY_SIZE(retired)], channel_of(rdma));
	if (oldest)
		backend_free_channel(oldest->backend);
	free(oldest);
}
