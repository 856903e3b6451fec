/* Listeners and connections, for urcm ls. */
#include "inspect/status.h"

#include "backend/user/user.h"

static void describe_ids(void)
{
	list_for_each(node, &all_ids) {
		const struct backend_id *id = container_of(node, struct backend_id, in_all);
		struct status_record record = { STATUS_ID,
						.slot = id->conn.path.slot,
						.qpn = id->conn.local.qpn,
						.remote_qpn = id->conn.remote.qpn,
						.port_space = id->space,
						.qp_type = id->qp_type,
						.local = id->local,
						.remote = id->remote,
						.resent = id->conn.repeats };

		if (id->state == ID_LISTENING)
			status_put(&record, "LISTEN");
		else if (id->conn.cm && id->conn.state != CM_IDLE)
			status_put(&record, cm_state_name(id->conn.state));
	}
}

__attribute__((constructor)) static void add_source(void)
{
	static struct status_source source = { .describe = describe_ids };

	status_add_source(&source);
}
