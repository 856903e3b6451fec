/* Listeners and connections, for urcm ls. */
#include "backend/user/user.h"

void manager_describe(const struct manager *manager, struct status *status)
{
	list_for_each(node, &manager->ids) {
		const struct backend_id *id = container_of(node, struct backend_id, in_all);
		struct status_record record = { STATUS_ID,
						.peer = id->conn.path.peer,
						.qpn = id->conn.local.qpn,
						.remote_qpn = id->conn.remote.qpn,
						.port_space = id->space,
						.qp_type = id->qp_type,
						.local = id->local,
						.remote = id->remote,
						.resent = id->conn.repeats };

		if (id->state == ID_LISTENING)
			status_put(status, &record, "LISTEN");
		else if (id->conn.cm && id->conn.state != CM_IDLE)
			status_put(status, &record, cm_state_name(id->conn.state));
	}
}
