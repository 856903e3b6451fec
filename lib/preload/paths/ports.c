#include "preload/paths/ports.h"

#include <errno.h>
#include <stdlib.h>

#include "verbs/device.h"

/* An InfiniBand port's GIDs name no interface, and no other query does. */
static unsigned find_interface(const struct port *port)
{
	if (port->gid_count && port->gids[0].ndev_ifindex)
		return port->gids[0].ndev_ifindex;
	return container_of(port->context->device, struct soft_device, ibv)->nic->interface.index;
}

/* No query may fail on the way, as one for an empty GID would, since --explain would print it. */
static int query(struct port *port)
{
	ssize_t count;
	int err = ibv_query_device(port->context, &port->device)
			  ?: ibv_query_port(port->context, ONLY_PORT, &port->attr);

	if (err)
		return -err;
	port->gids = calloc(port->attr.gid_tbl_len, sizeof(*port->gids));
	count = port->gids
			? ibv_query_gid_table(port->context, port->gids, port->attr.gid_tbl_len, 0)
			: -ENOMEM;
	if (count < 0)
		return (int)count;
	port->gid_count = count;
	if_indextoname(find_interface(port), port->interface);
	return 0;
}

/*
 * Opening a device would start the loop in a program that has only looked at a file. The software
 * device answers queries on a context that does no more than name it. If this were inlined, its
 * buffers would also be on the stack during ibv_get_device_list(), which needs a lot of its own.
 */
NOINLINE static int visit_one(struct ibv_device **devices, unsigned index,
			      int (*visit)(const struct port *port, void *argument), void *argument)
{
	struct verbs_context named = { .context.device = devices[index] };
	struct port port = { index, !devices[1], &named.context };
	int err = query(&port) ?: visit(&port, argument);

	free(port.gids);
	return err;
}

int ports_visit(int (*visit)(const struct port *port, void *argument), void *argument)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	int err = 0;

	if (!devices)
		return -errno;
	for (unsigned i = 0; !err && devices[i]; i++)
		err = visit_one(devices, i, visit, argument);
	ibv_free_device_list(devices);
	return err;
}
