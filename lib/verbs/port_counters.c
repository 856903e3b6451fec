/* Adding this process's traffic to the counters of its ports. */
#include "verbs/calls.h"

static void add_traffic(struct counters *counters, const struct soft_qp *qp)
{
	counters->sent += qp->core.sent_bytes;
	counters->received += qp->received_bytes;
}

void device_retire_traffic(const struct soft_qp *qp)
{
	add_traffic(&qp->device->retired, qp);
}

void device_publish_traffic(struct soft_device *device)
{
	struct counters now = device->retired, more;

	data_shards_lock();
	for_each_qp(qp)
		if (qp->device == device)
			add_traffic(&now, qp);
	data_shards_unlock();
	more = (struct counters){ now.sent - device->published.sent,
				  now.received - device->published.received };
	if ((more.sent || more.received) &&
	    !counters_add(device->nic->guid, more, &(struct counters){ 0 }))
		device->published = now;
}
