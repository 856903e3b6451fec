/* Linux's rules for sharing a port, and for which listener gets a request. */
#pragma once

#include "wire/mad.h"
#include "wire/service.h"

/* What an id is bound to. */
struct binding {
	uint64_t service_id;
	union ibv_gid gid; /* an IP address, also for AF_IB; zero for a wildcard */
	uint32_t scope;
	sa_family_t family;
	bool is_family_only;
};

/* What a request asks for. It has no pad, so it can be compared as bytes. */
struct destination {
	uint64_t service_id;
	union ibv_gid gid;   /* the end of the path */
	union ibv_gid ip;    /* from the IP CM header */
	uint32_t ip_version; /* 0 without one */
	uint32_t scope;
};

/* Of a REQ or SIDR_REQ that travels to @gid. */
struct destination destination_of(const struct mad *request, const union ibv_gid *gid,
				  unsigned scope);

/* Of two bindings on one port: 0 if they can coexist, else the error for the later one. */
int binding_conflict(const struct binding *a, const struct binding *b);

bool binding_accepts(const struct binding *binding, const struct destination *destination);
