/* Listening, and being reachable from other hosts wherever a listener is. */
#include "backend/user/user.h"
#include "base/log.h"
#include "fabric/fabric.h"
#include "host/addresses.h"
#include "wire/icrc.h"

enum { MAX_BACKLOG = 1024 };

static bool covers(const struct binding *binding, const struct path *at)
{
	struct destination destination = { .gid = at->local,
					   .ip = at->local,
					   .ip_version = gid_is_ipv4(&at->local) ? 4 : 6,
					   .scope = at->scope };

	return binding_accepts(binding, &destination) &&
	       (!gid_is_loopback(&at->local) || host_forces_wire());
}

static bool is_shortage(int err)
{
	return err == -ENOMEM || err == -EMFILE || err == -ENFILE;
}

/* An IPv6 address that is still being checked for duplicates fails now, and is announced again. */
static int expose(const struct backend_id *id, bool is_new)
{
	for (unsigned index = 0; index < HOST_MAX_ADDRESSES; index++) {
		const struct host_address *address = host_address_at(index);
		struct path at;
		int err;

		if (!address)
			continue;
		at = (struct path){ .local = address->gid, .scope = host_scope(address) };
		err = covers(&id->port.binding, &at) ? fabric_expose(&at) : 0;
		if (is_shortage(err))
			return err;
		if (err && err != -EADDRNOTAVAIL && is_new)
			log_warn("the listener on port %u is local only at %s: UDP port %d %s",
				 address_port(&id->local.any), gid_text(&at.local).text, ROCE_PORT,
				 err == -EADDRINUSE
					 ? "belongs to another user or to a kernel driver"
					 : "cannot be opened");
	}
	return 0;
}

static void expose_again(struct task *task)
{
	list_for_each(node, &all_ids) {
		const struct backend_id *id = container_of(node, struct backend_id, in_all);

		if (id->state == ID_LISTENING)
			expose(id, false);
	}
}

static int listen_on(struct backend_id *id, int backlog)
{
	static struct host_observer observer = { .notice.run = expose_again, .wants_all = true };
	struct cm *cm;
	int err = id->state == ID_NEW || id->state == ID_BOUND ? manager_get(&cm) : -EINVAL;

	if (!err && id->state == ID_NEW)
		err = bind_to(id, &(union address){ .ib.sib_family = AF_INET }, false);
	if (!err)
		err = expose(id, true);
	if (!err)
		err = port_listen(&id->port);
	if (err)
		return err;
	id->backlog = backlog > 0 && backlog < MAX_BACKLOG ? backlog : MAX_BACKLOG;
	id_set_state(id, ID_LISTENING);
	host_observe(&observer);
	return 0;
}

int backend_listen(struct backend_id *id, int backlog)
{
	return LOCKED(listen_on(id, backlog));
}
