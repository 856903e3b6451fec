/* The ports that this process's ids are bound to. All calls hold the control lock. */
#pragma once

#include "backend/user/port_names.h"
#include "base/table.h"

struct port {
	struct binding binding;
	bool is_reusable, is_listening;
	struct table_node by_service;
	struct name name;
	bool name_is_family_only;
};

/*
 * Take port->binding; if its port number is 0, with an ephemeral one. A port that is
 * @only_to_connect is no more than a label, so it is not checked against other processes, and may
 * be shared.
 */
int port_bind(struct port *port, bool only_to_connect);
int port_listen(struct port *port);

/* Does nothing to a port that is not bound. */
void port_release(struct port *port);

bool port_is_listened_on(uint64_t service_id);
struct port *port_find_listener(const struct destination *destination);
