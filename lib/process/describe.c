#include "process/describe.h"

#include "process/status.h"
#include "verbs/calls.h"

static void describe_qp(const struct soft_qp *qp)
{
	const struct qp *core = &qp->core;
	struct status_record record = { STATUS_QP,
					.peer = core->path.peer,
					.qpn = core->domain.qpn,
					.remote_qpn = core->attr.dest_qp_num,
					.qp_type = core->type,
					.sent_bytes = core->sent_bytes,
					.received_bytes = qp->received_bytes,
					.resent = core->resent };

	if (!gid_is_any(&core->path.remote)) {
		record.local = address_from_ip(&core->path.local, 0, 0);
		record.remote = address_from_ip(&core->path.remote, 0, 0);
	}
	for (size_t i = 0; i < DROP_REASON_COUNT; i++)
		record.drops[i] = core->endpoint.drops[i];
	status_put(&record, qp_state_name(core->attr.qp_state));
}

void describe_objects(void)
{
	data_shards_lock();
	for_each_qp(qp)
		describe_qp(qp);
	data_shards_unlock();
}
