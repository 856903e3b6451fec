#include "backend/user/ports.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <stdlib.h>

#include "base/random.h"
#include "base/reason.h"
#include "base/sys.h"

/* A connector that finds this many ports taken shares the next. */
enum { TRIES_BEFORE_SHARING = 8 };

struct port_range {
	unsigned first, count;
};

static struct table by_service;
static struct port_range ephemeral; /* as it was last read */

static bool may_bind_low_ports(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3] = { 0 };

	sys(capget, &header, data);
	return data[0].effective & CAP_TO_MASK(CAP_NET_BIND_SERVICE);
}

static struct port_range read_ephemeral_range(void)
{
	int fd = sys(openat, AT_FDCWD, "/proc/sys/net/ipv4/ip_local_port_range",
		     O_RDONLY | O_CLOEXEC);
	char text[32] = "", *rest;
	unsigned long first, last;

	sys(read, fd, text, sizeof(text) - 1);
	sys(close, fd);
	first = strtoul(text, &rest, 10);
	last = strtoul(rest, NULL, 10);
	if (!first || last < first)
		return (struct port_range){ 32768, 28232 }; /* Linux's default */
	return (struct port_range){ first, last - first + 1 };
}

static int check_own_ids(const struct port *port)
{
	table_for_key(node, &by_service, port->binding.service_id) {
		const struct port *other = container_of(node, struct port, by_service);
		int err = binding_conflict(&port->binding, &other->binding);

		if (err && other != port && !(port->is_reusable && other->is_reusable))
			return err;
	}
	return 0;
}

static int hold_name(struct port *port)
{
	port->name_is_family_only = port->binding.is_family_only;
	return port_name_hold(&port->name, &port->binding);
}

static int take_chosen(struct port *port)
{
	int err;

	if (service_id_port(port->binding.service_id) < IPPORT_RESERVED && !may_bind_low_ports())
		return refuse(EACCES, "ports below 1024 need CAP_NET_BIND_SERVICE");
	err = check_own_ids(port);
	if (err)
		return err;
	return port->is_reusable ? port_name_probe(&port->binding) : hold_name(port);
}

static int take_ephemeral(struct port *port, bool only_to_connect)
{
	uint64_t prefix = port->binding.service_id;
	uint32_t start = random_u32();

	/* Connecting is frequent, and makes do with the last reading. */
	if (!only_to_connect || !ephemeral.count)
		ephemeral = read_ephemeral_range();
	for (unsigned i = 0; i < ephemeral.count; i++) {
		bool is_taken;
		int err;

		port->binding.service_id =
			prefix + ephemeral.first + (start % ephemeral.count + i) % ephemeral.count;
		is_taken = table_find(&by_service, port->binding.service_id);
		if (only_to_connect &&
		    (!is_taken || i == MIN(TRIES_BEFORE_SHARING, ephemeral.count - 1)))
			return 0;
		err = is_taken ? refuse(EADDRINUSE, "another id has that port")
			       : port_name_probe(&port->binding);
		if (err != -EADDRINUSE && err != -EADDRNOTAVAIL)
			return err;
	}
	return refuse(EADDRNOTAVAIL, "no ephemeral port is free");
}

int port_bind(struct port *port, bool only_to_connect)
{
	int err = service_id_port(port->binding.service_id) ? take_chosen(port)
							    : take_ephemeral(port, only_to_connect);

	if (!err)
		table_insert(&by_service, &port->by_service, port->binding.service_id);
	return err;
}

int port_listen(struct port *port)
{
	bool was_reusable = port->is_reusable;
	int err;

	port->is_reusable = false;
	err = check_own_ids(port);
	/* RDMA_OPTION_ID_AFONLY may have changed since the bind. */
	if (!err && port->name_is_family_only != port->binding.is_family_only)
		port_name_release(&port->name);
	if (!err && !port->name.watch)
		err = hold_name(port);
	if (err)
		port->is_reusable = was_reusable;
	port->is_listening = !err;
	return err;
}

void port_release(struct port *port)
{
	table_remove(&by_service, &port->by_service);
	port_name_release(&port->name);
	port->is_listening = false;
}

bool port_is_listened_on(uint64_t service_id)
{
	table_for_key(node, &by_service, service_id)
		if (container_of(node, struct port, by_service)->is_listening)
			return true;
	return false;
}

struct port *port_find_listener(const struct destination *destination)
{
	table_for_key(node, &by_service, destination->service_id) {
		struct port *port = container_of(node, struct port, by_service);

		if (port->is_listening && binding_accepts(&port->binding, destination))
			return port;
	}
	return NULL;
}
