/* The names of events, and sentences that describe them. */
#include <rdma/urcm.h>
#include <stdio.h>

#include "api/api.h"
#include "wire/address.h"
#include "wire/mad.h"

#define NAME(name) [RDMA_CM_EVENT_##name] = "RDMA_CM_EVENT_" #name

/* librdmacm has no names for USER and INTERNAL. */
EXPORT const char *rdma_event_str(enum rdma_cm_event_type event)
{
	static const char *const names[] = {
		NAME(ADDR_RESOLVED),  NAME(ADDR_ERROR),	       NAME(ROUTE_RESOLVED),
		NAME(ROUTE_ERROR),    NAME(CONNECT_REQUEST),   NAME(CONNECT_RESPONSE),
		NAME(CONNECT_ERROR),  NAME(UNREACHABLE),       NAME(REJECTED),
		NAME(ESTABLISHED),    NAME(DISCONNECTED),      NAME(DEVICE_REMOVAL),
		NAME(MULTICAST_JOIN), NAME(MULTICAST_ERROR),   NAME(ADDR_CHANGE),
		NAME(TIMEWAIT_EXIT),  NAME(ADDRINFO_RESOLVED), NAME(ADDRINFO_ERROR),
	};

	return (unsigned)event < ARRAY_SIZE(names) ? names[event] : "UNKNOWN EVENT";
}

/* The peer's address goes between @before and @after. With no @after it is left out. */
struct wording {
	const char *before, *after;
	const char *timed_out; /* what -ETIMEDOUT means here */
};

static const struct wording *wording_of(const struct rdma_cm_event *event)
{
	static const struct wording wordings[] = {
		[RDMA_CM_EVENT_ADDR_RESOLVED] = { "The address of ", " is resolved" },
		[RDMA_CM_EVENT_ADDR_ERROR] = { "The address of ", " could not be resolved",
					       "the next hop did not answer" },
		[RDMA_CM_EVENT_ROUTE_RESOLVED] = { "The route to ", " is resolved" },
		[RDMA_CM_EVENT_ROUTE_ERROR] = { "The route to ", " could not be resolved" },
		[RDMA_CM_EVENT_CONNECT_REQUEST] = { "A request has come from ", "" },
		[RDMA_CM_EVENT_CONNECT_RESPONSE] = { "The request to ",
						     " is accepted, and awaits rdma_establish" },
		[RDMA_CM_EVENT_CONNECT_ERROR] = { "The connection with ",
						  " could not be completed" },
		[RDMA_CM_EVENT_UNREACHABLE] = { "The handshake with ", " has failed",
						"no answer came, as when the peer is stopped or "
						"UDP port 4791 is blocked" },
		[RDMA_CM_EVENT_REJECTED] = { "The connection with ", " was rejected" },
		[RDMA_CM_EVENT_ESTABLISHED] = { "Communication with ", " is established" },
		[RDMA_CM_EVENT_DISCONNECTED] = { "The connection with ", " has ended",
						 "the peer no longer answers" },
		[RDMA_CM_EVENT_DEVICE_REMOVAL] = { "The device has been removed, and the id has to "
						   "be destroyed" },
		[RDMA_CM_EVENT_MULTICAST_JOIN] = { "The multicast group is joined" },
		[RDMA_CM_EVENT_MULTICAST_ERROR] = { "The multicast group cannot be used" },
		[RDMA_CM_EVENT_ADDR_CHANGE] = { "The id's network interface has changed its "
						"hardware address" },
		[RDMA_CM_EVENT_TIMEWAIT_EXIT] = { "The QP that was connected to ",
						  " may be used again" },
		[RDMA_CM_EVENT_ADDRINFO_RESOLVED] = { "The name is resolved" },
		[RDMA_CM_EVENT_ADDRINFO_ERROR] = { "The name could not be resolved" },
		[RDMA_CM_EVENT_USER] = { "The program has written an event of its own" },
	};
	static const struct wording unknown = { "An event of an unknown type has come" };

	return (unsigned)event->event < ARRAY_SIZE(wordings) ? &wordings[event->event] : &unknown;
}

/* Returns NULL if the status has no known meaning. */
static const char *meaning_of_status(const struct rdma_cm_event *event)
{
	struct mad refusal = { .status = event->status };

	if (event->event == RDMA_CM_EVENT_USER)
		return NULL;
	if (event->status == -ETIMEDOUT && wording_of(event)->timed_out)
		return wording_of(event)->timed_out;
	if (event->status == -1 && event->event == RDMA_CM_EVENT_CONNECT_ERROR)
		return "the peer has gone, or the QP could not be made ready";
	if (event->status < 0)
		return strerrordesc_np((int)-(unsigned)event->status);
	if (event->event != RDMA_CM_EVENT_REJECTED && event->event != RDMA_CM_EVENT_UNREACHABLE)
		return NULL;
	refusal.attribute = event->event == RDMA_CM_EVENT_REJECTED ? MAD_REJ : MAD_SIDR_REP;
	return mad_status_text(&refusal);
}

EXPORT char *urcm_describe_event(const struct rdma_cm_event *event, char *text, size_t size)
{
	const struct sockaddr *peer = event && event->id ? rdma_get_peer_addr(event->id) : NULL;
	struct address_text name = { "the peer" };
	const struct wording *wording;
	char status[URCM_SENTENCE_SIZE] = "";

	if (api_result(size ? refuse_null(event) ?: refuse_null(text)
			    : refuse(EINVAL, "size is 0")))
		return NULL;
	wording = wording_of(event);
	if (address_size(peer))
		name = address_text(peer);
	if (event->status) {
		const char *meaning = meaning_of_status(event);

		snprintf(status, sizeof(status), "%s%s (status %d)", meaning ? ": " : "",
			 meaning ? meaning : "", event->status);
	}
	snprintf(text, size, "%s%s%s%s.", wording->before, wording->after ? name.text : "",
		 wording->after ? wording->after : "", status);
	return text;
}
