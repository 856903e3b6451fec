#include "backend/user/port_names.h"

#include <inttypes.h>
#include <rdma/ib.h>

#include "base/log.h"
#include "base/sys.h"
#include "carrier/shm/shm.h"
#include "runtime/process.h"

static struct name_text name_of(const struct binding *binding)
{
	return name_format("port/%" PRIx64 "/%s%%%u/%u%s", binding->service_id,
			   gid_text(&binding->gid).text, binding->scope, binding->family,
			   binding->is_family_only ? "only" : "");
}

/*
 * Candidates are numbered by address, and then by the way of binding. After the host's addresses
 * come the one in question, if it is an alias of 127.0.0.1, and the wildcard.
 */
enum { WAYS = 6 };

static unsigned candidate_count(void)
{
	host_fill();
	return (host.address_count + 2) * WAYS;
}

static bool is_loopback_alias(const union ibv_gid *gid)
{
	int index = host_find(gid, 0);

	return index >= 0 && !gid_equal(&host_address_at(index)->gid, gid);
}

/* Returns false if there is no such binding. */
static bool make_candidate(unsigned number, uint64_t service_id, const union ibv_gid *in_question,
			   struct binding *binding)
{
	static const struct {
		sa_family_t family;
		bool is_family_only;
	} ways[WAYS] = { { AF_INET, true }, { AF_INET6, false }, { AF_INET6, true },
			 { AF_IB, false },  { AF_INET, false },	 { AF_IB, true } };
	const struct host_address *address = host_address_at(number / WAYS);

	*binding = (struct binding){ .service_id = service_id,
				     .family = ways[number % WAYS].family,
				     .is_family_only = ways[number % WAYS].is_family_only };
	if (number / WAYS > host.address_count)
		return true;
	if (!address && !is_loopback_alias(in_question))
		return false;
	binding->gid = address ? address->gid : *in_question;
	binding->scope = address ? host_scope(address) : 0;
	return binding->family == AF_IB ||
	       (binding->family == AF_INET) == gid_is_ipv4(&binding->gid);
}

static int probe(const struct binding *binding, const char *own_name)
{
	struct binding rival;

	for (unsigned number = 0; number < candidate_count(); number++) {
		int conflict = make_candidate(number, binding->service_id, &binding->gid, &rival)
				       ? binding_conflict(binding, &rival)
				       : 0;
		struct name_text name;
		int fd;

		if (!conflict)
			continue;
		name = name_of(&rival);
		fd = strcmp(name.text, own_name) == 0 ? -ECONNREFUSED : name_connect(name.text);
		if (fd >= 0)
			sys(close, fd);
		/* EAGAIN is a holder whose queue is full. */
		if (fd != -ECONNREFUSED)
			return fd >= 0 || fd == -EAGAIN ? conflict : fd;
	}
	return 0;
}

int port_name_probe(const struct binding *binding)
{
	return probe(binding, "");
}

static void answer(struct name *name, int fd)
{
	struct port_answer answer = { home_slot, links_epoch, port_own_format() };

	sys(sendto, fd, &answer, sizeof(answer), MSG_NOSIGNAL, NULL, 0);
	sys(close, fd);
}

int port_name_hold(struct name *name, const struct binding *binding)
{
	struct name_text text = name_of(binding);
	int err = process_start() ?: process_check_namespace();

	if (!err)
		err = name_hold(name, text.text, answer);
	if (err)
		return err == -EADDRINUSE ? binding_conflict(binding, binding) : err;
	err = probe(binding, text.text);
	if (err)
		port_name_release(name);
	return err;
}

void port_name_release(struct name *name)
{
	if (!name->watch)
		return;
	name_release(name);
	shm_next_epoch();
}

/* Anyone can hold any name, so it is the caller that has to keep the low ports for root. */
static int call_if_trusted(const struct binding *binding)
{
	int fd = name_connect(name_of(binding).text);
	uid_t user;

	if (fd < 0 || service_id_port(binding->service_id) >= IPPORT_RESERVED)
		return fd;
	user = name_peer(fd).uid;
	if (user == 0 || user_is_ours(user))
		return fd;
	log_warn("ignoring user %u's listener on privileged port %u", user,
		 service_id_port(binding->service_id));
	sys(close, fd);
	return -ECONNREFUSED;
}

static int call_any(const struct destination *destination, bool must_match)
{
	/* On InfiniBand all of a port's addresses have one GID, so match the IP header's. */
	const union ibv_gid *address = adapter_is_infiniband() && destination->ip_version
					       ? &destination->ip
					       : &destination->gid;
	struct binding binding;
	int fd = -ECONNREFUSED;

	for (unsigned number = 0; number < candidate_count() && fd == -ECONNREFUSED; number++)
		if (make_candidate(number, destination->service_id, address, &binding) &&
		    binding_accepts(&binding, destination) == must_match)
			fd = call_if_trusted(&binding);
	return fd;
}

int port_name_call(const struct destination *destination, bool *is_match)
{
	int fd = call_any(destination, true);

	*is_match = fd != -ECONNREFUSED;
	return *is_match ? fd : call_any(destination, false);
}
