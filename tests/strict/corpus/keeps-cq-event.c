/*
 * Never acknowledges a completion event, so it could not have destroyed its CQ.
 *
 * check: unacked-event
 * status: 0
 * says: warning: unacked-event: .*: 1 CQ event
 * unchecked: 0 warning: leak: .*2 QPs
 */
#include "../rig.h"

int main(void)
{
	struct ibv_cq *cq;
	void *unused;

	open_pair(1, 1);
	must(!ibv_req_notify_cq(send_cq, 0));
	must(post_write(piece(mr, memory, 8), piece(mr, memory + 8, 8), IBV_SEND_SIGNALED));
	must(!ibv_get_cq_event(channel, &cq, &unused));
	if (!is_fixed)
		return 0;
	ibv_ack_cq_events(cq, 1);
	return close_all();
}
