/* What verbs say about each device and its one port, for the files and for the rdma command. */
#pragma once

#include <infiniband/verbs.h>
#include <net/if.h>
#include <stdbool.h>

enum { ONLY_PORT = 1 };

struct port {
	unsigned index; /* of its device in the list */
	bool is_alone;
	struct ibv_context *context; /* only for queries */
	struct ibv_device_attr device;
	struct ibv_port_attr attr;
	struct ibv_gid_entry *gids; /* those in use */
	size_t gid_count;
	char interface[IF_NAMESIZE]; /* empty if there is none */
};

/* Call @visit for each port, until it returns an error. Returns 0 or -errno. */
int ports_visit(int (*visit)(const struct port *port, void *argument), void *argument);
