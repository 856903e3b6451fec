/*
 * Uses libevent itself, and serves an event channel from its own loop. With LIBRARY defined it
 * loads libevent at run time, and otherwise it is linked with it.
 */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <error.h>
#include <event2/event.h>
#include <rdma/urcm.h>
#include <stdlib.h>

#ifdef LIBRARY
#define CALL(name) ((__typeof__(name) *)dlsym(dlopen(LIBRARY, RTLD_NOW | RTLD_DEEPBIND), #name))
#else
#define CALL(name) name
#endif

static int events, allocations;

static void *counted_malloc(size_t size)
{
	allocations++;
	return malloc(size);
}

static void count_event(struct rdma_cm_event *event, void *context)
{
	events++;
}

static void resolve(struct rdma_event_channel *channel)
{
	struct sockaddr_in to = { AF_INET, htons(9), { htonl(INADDR_LOOPBACK) } };
	struct rdma_cm_id *id;

	if (rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) ||
	    rdma_resolve_addr(id, NULL, (struct sockaddr *)&to, 1000))
		error(1, errno, "rdma_resolve_addr");
}

int main(void)
{
	struct urcm_attachment *attachment;
	struct rdma_event_channel *channel;
	struct event_base *base;

	CALL(event_set_mem_functions)(counted_malloc, realloc, free);
	channel = rdma_create_event_channel();
	resolve(channel);
	if (allocations)
		error(1, 0, "urcm has used the program's settings of libevent");
	/* This ends the process if its libevent has made a base already. */
	CALL(event_enable_debug_mode)();

	base = CALL(event_base_new)();
	allocations = 0;
	attachment = urcm_attach_event_channel(base, channel, count_event, NULL);
	if (!attachment)
		error(1, errno, "urcm_attach_event_channel");
	if (!allocations)
		error(1, 0, "urcm has attached the channel with another libevent");
	CALL(event_base_loop)(base, EVLOOP_ONCE);
	urcm_detach(attachment);
	CALL(event_base_free)(base);
	return events != 1;
}
