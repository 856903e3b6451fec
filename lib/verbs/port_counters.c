/* Adding this process's traffic to the counters of its ports. */
#include "carrier/drops.h"
#include "verbs/calls.h"

static void add_traffic(struct counters *counters, const struct soft_qp *qp)
{
	counters->of[COUNTER_SENT_BYTES] += qp->core.sent_bytes;
	counters->of[COUNTER_SENT_PACKETS] += qp->core.sent_packets;
	counters->of[COUNTER_RECEIVED_BYTES] += qp->received_bytes;
	counters->of[COUNTER_RECEIVED_PACKETS] += qp->received_packets;
}

static void add_drops(struct counters *counters)
{
	counters->of[COUNTER_SEND_DISCARDS] +=
		drop_counts[DROP_PEER_STALLED] + drop_counts[DROP_NO_ROOM];
	counters->of[COUNTER_RECEIVE_ERRORS] +=
		drop_counts[DROP_BAD_ICRC] + drop_counts[DROP_MALFORMED];
	counters->of[COUNTER_BAD_PKEYS] += drop_counts[DROP_BAD_PKEY];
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
	/* Drops are counted for the whole process, so its first device gets them all. */
	if (device->nic == host.nics)
		add_drops(&now);
	if (memcmp(&now, &device->published, sizeof(now)) == 0)
		return;
	for (enum counter i = 0; i < COUNTER_COUNT; i++)
		more.of[i] = now.of[i] - device->published.of[i];
	if (!counters_add(device->nic->guid, &more, &(struct counters){ 0 }))
		device->published = now;
}
