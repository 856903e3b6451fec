/* Adding this process's traffic to the counters of a device's port. */
#include "verbs/calls.h"

static void add_qp(struct counters *counters, const struct soft_qp *qp)
{
	counters->sent += qp->core.sent_bytes;
	counters->received += qp->received_bytes;
}

void device_retire_qp(const struct soft_qp *qp)
{
	add_qp(&qp->device->retired, qp);
}

static struct counters traffic_so_far(struct soft_device *device)
{
	struct counters counters = device->retired;

	for (unsigned i = 0; i < SHARD_COUNT; i++) {
		struct shard *shard = &device->driver->runtime->shards[i];

		if (list_is_empty(&device->driver->shards[i].qps))
			continue;
		shard_lock_too(shard);
		list_for_each(node, &device->driver->shards[i].qps) {
			const struct soft_qp *qp = container_of(node, struct soft_qp, in_shard);

			if (qp->device == device)
				add_qp(&counters, qp);
		}
		shard_unlock_too(shard);
	}
	return counters;
}

void device_publish_traffic(struct soft_device *device)
{
	struct counters now = traffic_so_far(device);
	struct counters more = { now.sent - device->published.sent,
				 now.received - device->published.received };

	if ((more.sent || more.received) &&
	    !counters_add(device->nic->guid, more, &(struct counters){ 0 }))
		device->published = now;
}

void device_forget_traffic(struct soft_device *device)
{
	device->published = device->retired;
}
