/*
 * What the rdma_* calls need of a connection manager. Each library is linked with one backend.
 *
 * A backend keeps ids, ports and event queues, and never touches a QP. Its calls are thread-safe,
 * and return 0 or -errno. Only backend_get_event() waits without limit.
 */
#pragma once

#include <rdma/rdma_cma.h>
#include <stdbool.h>

struct backend_channel;
struct backend_id;
struct backend_group;

struct backend_event {
	void *owner;		  /* the id's owner, or the listener's in a request */
	struct backend_id *child; /* in a CONNECT_REQUEST; NULL if it had to be rejected */
	enum ibv_qp_type child_qp_type;
	void *group_owner;	   /* in a multicast event */
	struct rdma_cm_event rdma; /* only the type, status and parameters; no pointers */
	struct ibv_ece ece;
	uint8_t private_data[UINT8_MAX];
};

/* An id's addresses, device and path. */
struct backend_route {
	struct rdma_addr addr;
	bool has_device, has_path;
	int device_index;   /* the kernel's, or -1 */
	__be64 device_guid; /* used if there is no index; 0 means the only device */
	uint8_t port_num;
	struct ibv_sa_path_rec path;
};

/*
 * A fork() that works the other way round: the child keeps the ids, QPs and peers, and the parent
 * forgets them. It returns the child's pid, 0 or -errno. The backend's thread has to be paused
 * first, which fails with -ENOTSUP on real devices, whose QPs a child cannot use.
 */
int backend_pause(void);
int backend_fork(void);
int backend_resume(void);

int backend_open_channel(struct backend_channel **channel, int *fd);

/* Also closes the channel's remaining ids. Until the channel is freed, calls on it give -EBADF. */
void backend_close_channel(struct backend_channel *channel);
void backend_free_channel(struct backend_channel *channel);

/* Blocks only if @may_block is set and the descriptor is blocking. Otherwise gives -EAGAIN. */
int backend_get_event(struct backend_channel *channel, struct backend_event *event, bool may_block);

/* @qp_type matters only in RDMA_PS_IB, where 0 lets a listener accept any type. */
int backend_create_id(struct backend_channel *channel, enum rdma_port_space space,
		      enum ibv_qp_type qp_type, void *owner, struct backend_id **id);

/* Set the owner of a listener's new child. The child has no events until it is accepted. */
void backend_adopt(struct backend_id *child, void *owner);

/*
 * These two set *fetched to the number of events that have ever been fetched for the id. Calls on
 * a closed id fail, but stay safe until it is freed.
 */
void backend_close_id(struct backend_id *id, unsigned *fetched);
int backend_migrate(struct backend_id *id, struct backend_channel *channel, unsigned *fetched);
void backend_free_id(struct backend_id *id);

int backend_set_option(struct backend_id *id, int level, int name, const void *value, size_t size);
int backend_write_event(struct backend_id *id, enum rdma_cm_event_type type, int status,
			uint64_t arg);
int backend_query(struct backend_id *id, struct backend_route *route);
int backend_qp_attr(struct backend_id *id, struct ibv_qp_attr *attr, int *mask);

int backend_bind(struct backend_id *id, const struct sockaddr *address);
int backend_resolve_addr(struct backend_id *id, const struct sockaddr *src,
			 const struct sockaddr *dst, int timeout_ms);
int backend_resolve_route(struct backend_id *id, int timeout_ms);

/*
 * The backend uses the depths, QP number and SRQ flag of @param as they are. It reports a REP as
 * CONNECT_RESPONSE, and sends the RTU only in backend_establish().
 */
int backend_listen(struct backend_id *id, int backlog);
int backend_connect(struct backend_id *id, const struct rdma_conn_param *param,
		    const struct ibv_ece *ece);
int backend_accept(struct backend_id *id, const struct rdma_conn_param *param,
		   const struct ibv_ece *ece);
int backend_reject(struct backend_id *id, unsigned reason, const void *data, uint8_t length);
int backend_establish(struct backend_id *id);
int backend_notify(struct backend_id *id, enum ibv_event_type event);
int backend_disconnect(struct backend_id *id);

/* The result comes as an event, which another thread may fetch before this call returns. */
int backend_join(struct backend_id *id, const struct sockaddr *address, bool is_send_only,
		 void *owner, struct backend_group **group);

/* May be called on a closed id. Returns how many of the group's events have been fetched. */
unsigned backend_leave(struct backend_id *id, struct backend_group *group);
void backend_free_group(struct backend_group *group);
