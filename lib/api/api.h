/* The objects behind the rdma_* calls, and what the files of this layer offer one another. */
#pragma once

#include <rdma/rdma_verbs.h>
#include <rdma/urcm.h>

#include "api/backend.h"
#include "base/list.h"

/* An open device. All ids share it, and it stays open because programs keep their PDs and CQs. */
struct device {
	struct device *next;
	struct ibv_context *verbs;
	struct ibv_pd *pd;
	struct ibv_xrcd *_Atomic xrcd; /* opened when first needed */
	__be64 guid;
	uint8_t max_responder_resources, max_initiator_depth;
};

struct channel {
	struct rdma_event_channel rdma;
	struct backend_channel *backend;
	_Atomic bool is_destroyed;
};

struct group;

struct id {
	struct rdma_cm_id rdma;
	struct backend_id *backend;
	struct device *device;
	struct ibv_sa_path_rec path;
	bool is_synchronous;
	bool is_listening;
	bool has_peer;	    /* it has connected, or is a listener's child */
	bool awaits_answer; /* it is a child that has been neither accepted nor rejected */
	bool has_failed;    /* a CONNECT_ERROR has told the program all that it needs to know */

	/* Fetching an event changes the QP, perhaps while another thread destroys it. */
	pthread_mutex_t qp_lock;
	struct list groups; /* under that lock too */

	uint8_t responder_resources, initiator_depth; /* that the request asked for */
	struct ibv_ece local_ece, remote_ece;
	struct rdma_addrinfo *addrinfo;

	/* From rdma_create_ep(). */
	struct ibv_qp_init_attr *child_qp_attr;
	void *connect_prefix;
	uint8_t connect_prefix_size;

	/* Under the lock of base/acks.h. */
	struct list held_events;
	unsigned acked;
};

#define id_of(id_) container_of(id_, struct id, rdma)
#define channel_of(channel_) container_of(channel_, struct channel, rdma)

/* Inside, a failure is -errno. This makes it what the exported calls promise. */
static inline int api_result(int err)
{
	if (!err)
		return 0;
	errno = -err;
	return -1;
}

/* The other way, after a call that has failed. */
static inline int api_last_error(void)
{
	int err = -errno;

	return err < 0 ? err : -EIO;
}

/*
 * The id if it is synchronous, else NULL. Ask before starting an operation: once its event is
 * queued, another thread may fetch it and destroy an id that is not.
 */
static inline struct id *api_waiter(struct rdma_cm_id *id)
{
	return id && id_of(id)->is_synchronous ? id_of(id) : NULL;
}

/* RDMA_PS_IB was 3 until 2011. */
static inline enum rdma_port_space api_port_space(int space)
{
	return space == 0x0003 ? RDMA_PS_IB : space;
}

/* devices.c */
/* Returns 0 if there is at least one device. Opens no kernel device. */
int devices_check(void);
/* Find the device with the kernel's @index, or with @guid if that is -1, and open it if need be. */
int device_get(int index, __be64 guid, struct device **device);
/* NULL, with errno set, if the device has no XRC. */
struct ibv_xrcd *device_xrcd(struct device *device);

/* id.c */
int id_create(struct rdma_event_channel *channel, void *context, enum rdma_port_space space,
	      enum ibv_qp_type qp_type, struct id **id);
/* The id for the child in @event, which on failure is refused. */
int id_adopt(const struct id *listener, const struct backend_event *event, struct id **id);
/* Bring the device, the addresses and the path up to date. */
int id_refresh(struct id *id);

/* event.c */
/* Wait for the outcome of a call on what api_waiter() returned. */
int event_complete(struct id *waiter);
/* Acknowledge id->event, if there is one. */
void event_release(struct id *id);
/* Pass the channel's next event, if it has one, to @callback, and then acknowledge it. */
void event_lend(struct rdma_event_channel *channel, urcm_event_callback *callback, void *context);
/* Acknowledge those of @id now, which this thread would otherwise wait for itself to do. */
void event_recall(const struct id *id);
void event_await_acks(const char *call, struct id *id, unsigned fetched);

/* qp.c. These do nothing to an id without a QP. RDMA_MAX_* leaves a depth to the CM. */
int qp_make_ready(struct id *id, uint8_t responder_resources, uint8_t initiator_depth);
void qp_stop(struct id *id, enum ibv_qp_state state);

/* multicast.c */
/* Act on a MULTICAST_JOIN or MULTICAST_ERROR for the program. */
void multicast_take_event(struct id *id, struct group *group, struct rdma_cm_event *event);
/* Count the acknowledgement of one. The caller holds the lock of base/acks.h. */
void multicast_acked(struct group *group);
/* The caller holds the QP lock. */
void multicast_detach_qp(struct id *id);
/* For an id that is closed, and whose events are acknowledged. */
void multicast_leave_all(struct id *id);
