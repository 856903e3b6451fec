#include "backend/user/port_names.h"

#include <inttypes.h>
#include <rdma/ib.h>
#include <stdio.h>

#include "base/log.h"
#include "base/sys.h"

struct name_text {
	char text[NAME_MAX_LENGTH];
};

static struct name_text name_of(const struct binding *binding)
{
	struct name_text name;

	snprintf(name.text, sizeof(name.text), "port/%" PRIx64 "/%s%%%u/%u%s", binding->service_id,
		 gid_text(&binding->gid).text, binding->scope, binding->family,
		 binding->is_family_only ? "only" : "");
	return name;
}

/*
 * Candidates are numbered by address, and then by the way of binding. After the host's addresses
 * come the one in question, if it is an alias of 127.0.0.1, and the wildcard.
 */
enum { WAYS = 6 };

static unsigned candidate_count(struct host *host)
{
	host_fill(host);
	return (host->address_count + 2) * WAYS;
}

static bool is_loopback_alias(struct host *host, const union ibv_gid *gid)
{
	int index = host_find(host, gid, 0);

	return index >= 0 && !gid_equal(&host_address_at(host, index)->gid, gid);
}

/* Returns false if there is no such binding. */
static bool make_candidate(struct host *host, unsigned number, uint64_t service_id,
			   const union ibv_gid *in_question, struct binding *binding)
{
	static const struct {
		sa_family_t family;
		bool is_family_only;
	} ways[WAYS] = { { AF_INET, true }, { AF_INET6, false }, { AF_INET6, true },
			 { AF_IB, false },  { AF_INET, false },	 { AF_IB, true } };
	const struct host_address *address = host_address_at(host, number / WAYS);

	*binding = (struct binding){ .service_id = service_id,
				     .family = ways[number % WAYS].family,
				     .is_family_only = ways[number % WAYS].is_family_only };
	if (number / WAYS > host->address_count)
		return true;
	if (!address && !is_loopback_alias(host, in_question))
		return false;
	binding->gid = address ? address->gid : *in_question;
	binding->scope = address ? host_scope(address) : 0;
	return binding->family == AF_IB ||
	       (binding->family == AF_INET) == gid_is_ipv4(&binding->gid);
}

static int probe(struct fabric *fabric, const struct binding *binding, const char *own_name)
{
	struct binding rival;

	for (unsigned number = 0; number < candidate_count(&fabric->host); number++) {
		int conflict = make_candidate(&fabric->host, number, binding->service_id,
					      &binding->gid, &rival)
				       ? binding_conflict(binding, &rival)
				       : 0;
		struct name_text name;
		int fd;

		if (!conflict)
			continue;
		name = name_of(&rival);
		fd = strcmp(name.text, own_name) == 0 ? -ECONNREFUSED : name_call(name.text);
		if (fd >= 0)
			sys(close, fd);
		/* EAGAIN is a holder whose queue is full. */
		if (fd != -ECONNREFUSED)
			return fd >= 0 || fd == -EAGAIN ? conflict : fd;
	}
	return 0;
}

int port_name_probe(struct fabric *fabric, const struct binding *binding)
{
	return probe(fabric, binding, "");
}

static void answer(struct name *name, int fd)
{
	struct fabric *fabric = container_of(name, struct port_name, name)->fabric;
	const struct peers *peers = &fabric_main(fabric)->peers;
	struct port_answer answer = { peers_slot(peers, 0), peers->epoch, port_own_format(fabric) };

	sys(sendto, fd, &answer, sizeof(answer), MSG_NOSIGNAL, NULL, 0);
	sys(close, fd);
}

int port_name_hold(struct fabric *fabric, struct port_name *name, const struct binding *binding)
{
	struct name_text text = name_of(binding);
	int err = fabric_start(fabric);

	name->fabric = fabric;
	if (!err)
		err = fabric_check_namespace(fabric);
	if (!err)
		err = name_hold(&name->name, runtime_main(fabric->runtime), text.text, answer);
	if (err)
		return err == -EADDRINUSE ? binding_conflict(binding, binding) : err;
	err = probe(fabric, binding, text.text);
	if (err)
		port_name_release(name);
	return err;
}

void port_name_release(struct port_name *name)
{
	if (!name->name.watch)
		return;
	name_release(&name->name);
	peers_next_epoch(&fabric_main(name->fabric)->peers);
}

/* Anyone can hold any name, so it is the caller that has to keep the low ports for root. */
static int call_if_trusted(const struct runtime *runtime, const struct binding *binding)
{
	int fd = name_call(name_of(binding).text);
	uid_t user;

	if (fd < 0 || service_id_port(binding->service_id) >= IPPORT_RESERVED)
		return fd;
	user = name_peer(fd).uid;
	if (user == 0 || runtime_is_own_user(runtime, user))
		return fd;
	log_warn("ignoring user %u's listener on privileged port %u", user,
		 service_id_port(binding->service_id));
	sys(close, fd);
	return -ECONNREFUSED;
}

static int call_any(struct fabric *fabric, const struct destination *destination, bool must_match)
{
	struct binding binding;
	int fd = -ECONNREFUSED;

	for (unsigned number = 0; number < candidate_count(&fabric->host) && fd == -ECONNREFUSED;
	     number++)
		if (make_candidate(&fabric->host, number, destination->service_id,
				   &destination->gid, &binding) &&
		    binding_accepts(&binding, destination) == must_match)
			fd = call_if_trusted(fabric->runtime, &binding);
	return fd;
}

int port_name_call(struct fabric *fabric, const struct destination *destination, bool *is_match)
{
	int fd = call_any(fabric, destination, true);

	*is_match = fd != -ECONNREFUSED;
	return *is_match ? fd : call_any(fabric, destination, false);
}
