/* Listening, and being reachable from other hosts wherever a listener is. */
#include "backend/user/user.h"
#include "base/log.h"

enum { MAX_BACKLOG = 1024 };

static bool covers(const struct backend_id *id, const struct path *at)
{
	struct destination destination = { .gid = host_port_address(&at->local, at->scope),
					   .ip = at->local,
					   .ip_version = gid_is_ipv4(&at->local) ? 4 : 6,
					   .scope = at->scope };

	return binding_accepts(&id->port.binding, &destination) &&
	       host_nic_of(&at->local, at->scope) &&
	       (!gid_is_loopback(&at->local) || host.forces_wire);
}

static bool is_shortage(int err)
{
	return err == -ENOMEM || err == -EMFILE || err == -ENFILE;
}

/* An IPv6 address that is still being checked for duplicates fails now, and is reported again. */
static int expose_at(const struct backend_id *id, const struct path *at, bool is_new)
{
	int err = covers(id, at) ? manager_expose(at) : 0;

	if (!is_new || !err || err == -EADDRNOTAVAIL)
		return 0;
	if (is_shortage(err) || err == -ERESTART || err == -EXDEV)
		return err;
	log_warn("the listener on port %u is local only at %s: UDP port %d %s",
		 address_port(&id->local.any), gid_text(&at->local).text, manager.failed_port,
		 err == -EADDRINUSE ? "belongs to another user or to a kernel driver"
				    : "cannot be opened");
	return 0;
}

static int expose(const struct backend_id *id, bool is_new)
{
	const struct host_address *address;
	int err = 0;

	if (id->device.nic)
		return expose_at(id, &id->path, is_new);
	for (unsigned i = 0; !err && (address = host_address_at(i)); i++)
		err = expose_at(
			id, &(struct path){ .local = address->gid, .scope = host_scope(address) },
			is_new);
	return err;
}

void listen_expose_all(void)
{
	list_for_each_entry(const struct backend_id, id, &manager.ids, in_all)
		if (id->state == ID_LISTENING)
			expose(id, false);
}

static int listen_on(struct backend_id *id, int backlog)
{
	int err = id->state == ID_NEW || id->state == ID_BOUND
			  ? manager_start()
			  : refuse(EINVAL, "only a new or a bound id can listen");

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
	return 0;
}

int backend_listen(struct backend_id *id, int backlog)
{
	return LOCKED_WITH_RETRIES(listen_on(id, backlog));
}
