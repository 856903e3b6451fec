/* The objects behind the rdma_* calls, and the functions that this layer's files share. */
#pragma once

#include <rdma/rdma_verbs.h>
#include <rdma/urcm.h>

#include "api/backend.h"
#include "base/list.h"
#include "base/mutex.h"
#include "base/postpone.h"
#include "base/reason.h"
#include "strict/call_watch.h"
#include "strict/lifetime.h"
#include "strict/refusal.h"

/* An open device. All ids share it, and it stays open because programs keep their PDs and CQs. */
struct device {
	struct device *next;
	struct ibv_context *verbs;
	struct ibv_pd *pd;
	struct ibv_xrcd *_Atomic xrcd; /* opened when first needed */
	__be64 guid;
	uint8_t max_responder_resources, max_initiator_depth;
};

/* Linux refuses commands on a channel from a process whose credentials have changed since. */
struct credentials {
	uid_t users[3];
	gid_t groups[3];
};

struct channel {
	struct rdma_event_channel rdma;
	struct backend_channel *backend;
	_Atomic bool is_destroyed;
	struct credentials opener; /* under --strict */
};

struct group;

struct id {
	struct rdma_cm_id rdma;
	struct backend_id *backend;
	struct device *device;
	struct ibv_sa_path_rec path;
	struct credentials opener; /* of its channel, which the program may destroy first */
	bool is_synchronous;
	bool is_listening;
	bool has_peer;	 /* the id has sent a request, or is a listener's child */
	bool is_pending; /* a child that is neither accepted nor rejected yet */
	bool has_failed; /* CONNECT_ERROR was reported: hide REJECTED and DISCONNECTED */

	/* Guards rdma.qp: fetching an event modifies the QP, which another thread may destroy. */
	struct mutex qp_lock;
	struct list groups; /* the multicast groups, also under qp_lock */

	uint8_t responder_resources, initiator_depth; /* from the peer's request */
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

/* Convert 0 or -errno to what @call returns: 0, or -1 with errno set and the failure explained. */
static inline int api_result_of(const char *call, int err)
{
	if (!err)
		return 0;
	explain_call(call, err);
	errno = -err;
	return -1;
}

#define api_result(err) api_result_of(__func__, err)
#define api_null(err) (api_result(err), NULL)

/* channel.c: under --strict, returns -EACCES unless the process still has these credentials. */
int credentials_check(const struct credentials *opener);

/* Whether the program may use @id. Returns 0 or -errno. */
static inline int id_check(const struct rdma_cm_id *id)
{
	if (!id || !strict_is_on())
		return refuse_null(id);
	return lifetime_check(id) ?: credentials_check(&id_of(id)->opener);
}

/* The same for a call that needs the id to have a device. */
static inline int id_check_bound(const struct rdma_cm_id *id)
{
	int err = id_check(id);

	if (!err && !id->verbs)
		return refuse(EINVAL,
			      "the id has no device yet; bind it or resolve an address first");
	return err;
}

/* As POSTPONED(), but also if the interrupted call holds a qp_lock, which @call would wait for. */
#define ID_POSTPONED(call, id)                                                                     \
	(mutexes_held[MUTEX_ID_QP] ? postpone((postponed_call *)(void (*)(void))(call), id)        \
				   : POSTPONED(call, id))

static inline void id_unlock_qp(struct id *id)
{
	mutex_unlock(&id->qp_lock);
	if (lock_state.postponed && !call_is_reentrant())
		postponed_run();
}

/* Returns -errno after a call that has failed, and never 0. */
static inline int api_last_error(void)
{
	int err = -errno;

	return err < 0 ? err : same_reason(-EIO);
}

/*
 * Returns the id if it is synchronous, else NULL. Call this before starting an operation: once the
 * operation's event is queued, another thread may fetch it and destroy an asynchronous id.
 */
static inline struct id *api_sync_id(struct rdma_cm_id *id)
{
	return id && id_of(id)->is_synchronous ? id_of(id) : NULL;
}

/* Programs that were built before 2011 pass 3 for RDMA_PS_IB. */
static inline enum rdma_port_space api_port_space(int space)
{
	return space == 0x0003 ? RDMA_PS_IB : space;
}

/* devices.c */
/* Returns 0 if there is at least one device. Opens no kernel device. */
int devices_check(void);
/* Find the device with the kernel's @index, or with @guid if that is -1, and open it if need be. */
int device_get(int index, __be64 guid, struct device **device);
/* Returns the device's shared XRC domain, or NULL with errno set. */
struct ibv_xrcd *device_xrcd(struct device *device);

/* id.c */
int id_create(struct rdma_event_channel *channel, void *context, enum rdma_port_space space,
	      enum ibv_qp_type qp_type, struct id **id);
/* Create the id for the child in a CONNECT_REQUEST. On failure the request is rejected. */
int id_create_child(const struct id *listener, const struct backend_event *event, struct id **id);
/* Query the backend for the id's device, addresses and path. */
int id_refresh(struct id *id);

/* resolve.c: returns -EINVAL unless @address is of a family that we know. */
int check_address(const struct sockaddr *address);

/* event.c */
/* Wait for a synchronous id's next event, and return its status. Returns 0 if @sync_id is NULL. */
int event_complete(struct id *sync_id);
/* Make @event the synchronous id's id->event, which is ours to acknowledge. */
void event_keep(struct id *id, struct rdma_cm_event *event);
/* Acknowledge id->event, if there is one. */
void event_release(struct id *id);
/* Pass the channel's next event, if it has one, to @callback, and then acknowledge it. */
void event_dispatch(struct rdma_event_channel *channel, urcm_event_callback *callback,
		    void *context);
/* Acknowledge @id's events whose callbacks this thread is in, so that it never waits for itself. */
void event_ack_dispatched(const struct id *id);
/* Block until the program has acknowledged @fetched events of @id. @call is for the warning. */
void event_wait_for_acks(const char *call, struct id *id, unsigned fetched);

/* qp.c. These do nothing to an id without a QP. */
/* Move the QP to RTS. For a depth of RDMA_MAX_*, the value that the CM negotiated is used. */
int qp_make_ready(struct id *id, uint8_t responder_resources, uint8_t initiator_depth);
void qp_stop(struct id *id, enum ibv_qp_state state);

/* multicast.c */
/* Complete a MULTICAST_JOIN or MULTICAST_ERROR event, and attach the QP after a join. */
void multicast_handle_event(struct id *id, struct group *group, struct rdma_cm_event *event);
/* Count an acknowledged event of @group. The caller holds the lock of base/acks.h. */
void multicast_acked(struct group *group);
/* Detach the QP from all of the id's groups. The caller holds qp_lock. */
void multicast_detach_qp(struct id *id);
/* Free the groups of an id that is closed, and whose events are all acknowledged. */
void multicast_leave_all(struct id *id);
