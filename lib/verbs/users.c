/* Naming what still uses an object that the program wants to destroy. */
#include <stdio.h>

#include "verbs/calls.h"

/* Counts the uses, since a QP may have one CQ for both of its queues. */
static unsigned uses(const struct qp_handle *handle, const void *object)
{
	const struct ibv_qp *qp = &handle->ibv;

	return (qp->send_cq == object) + (qp->recv_cq == object) + (qp->srq == object) +
	       (handle->xrcd == object);
}

struct users_text users_of(const void *object, unsigned count)
{
	struct users_text users;
	unsigned qps = 0, first_qpn = 0;

	for_each_qp(qp) {
		list_for_each_entry(struct qp_handle, handle, &qp->handles, in_qp) {
			unsigned found = uses(handle, object);

			if (found && !qps++)
				first_qpn = qp->core.domain.qpn;
			count -= found;
		}
	}
	if (!qps)
		snprintf(users.text, sizeof(users.text), "%u XRC SRQ(s)", count);
	else
		snprintf(users.text, sizeof(users.text), "%u QP(s), such as QP %#x%s", qps,
			 first_qpn, count ? ", and by XRC SRQs" : "");
	return users;
}
