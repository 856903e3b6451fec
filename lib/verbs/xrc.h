/*
 * XRC between one user's processes.
 *
 * A target QP lives in the process that created it, which is its owner. Another process's handle on
 * it is a stand-in, whose calls become messages to the owner. A request for another process's SRQ
 * is relayed to a deputy: a hidden target in that process, which executes the request and answers
 * the owner. The owner passes the answer on, so nothing is acknowledged before it has been done.
 *
 * Calls hold the control lock. Those about a QP hold the lock of XRC_SHARD too, unless noted.
 */
#pragma once

#include "runtime/name.h"
#include "verbs/objects.h"

/* A file's identity, which is all zero for a domain that has no file. */
struct xrc_file {
	uint64_t device, inode;
};

struct xrc_domain {
	struct list in_all;
	struct xrc_file file;
	int fd; /* keeps the file's inode from being reused; -1 if there is no file */
	struct name name;
	struct soft_device *device;
	unsigned opened, targets; /* it exists while it has either */
};

/* xrc_domain.c */
/* NULL unless the program has the domain of @file open. */
struct xrc_domain *xrc_find_domain(struct xrc_file file);
void xrc_domain_add_targets(struct xrc_domain *domain, int count);
void xrc_release_names(void);

static inline bool xrc_is_same_file(struct xrc_file a, struct xrc_file b)
{
	return a.inode && a.device == b.device && a.inode == b.inode;
}

/* xrc_message.c */

enum xrc_message_kind {
	/* From a stand-in to the owner, who answers all but the last. */
	XRC_OPEN,
	XRC_MODIFY, /* the value is the mask */
	XRC_QUERY,
	XRC_CLOSE,
	/* From the owner to a stand-in. */
	XRC_ANSWER, /* the value is 0 or -errno */
	XRC_EVENT,  /* the value is the event's type */
	/* From the owner to the process of an SRQ. */
	XRC_APPOINT, /* let a deputy serve the requests from this PSN on */
	XRC_UPDATE,  /* the target's attributes have changed */
	XRC_DISMISS,
	/* Back. The value is the deputy's QP number, or 0 if it has none or no longer has one. */
	XRC_DEPUTY,
	XRC_MESSAGE_KIND_COUNT
};

struct xrc_message {
	uint32_t kind, qpn; /* the target's */
	uint32_t serial;    /* pairs an answer with its question */
	int32_t value;
	struct xrc_file file;
	uint32_t handle; /* the stand-in's */
	uint32_t psn, msn, segment_size;
	struct ibv_qp_attr attr;
};

/* These three need only the lock of XRC_SHARD. */

/*
 * The home slot of the process of our user that has this XRC number. Returns -EAGAIN while that is
 * not known yet, and another error if there is no such process.
 */
int xrc_find_process(uint32_t number);

/* It is lost only if that process is gone. */
void xrc_send(uint16_t slot, const struct xrc_message *message);

/* Returns false unless @packet is for this process's messages. */
bool xrc_take_message(const struct packet *packet, const struct path *from);

/* xrc_handles.c */
/* Handle a message for the owner of a target, or for a stand-in. Holds only the control lock. */
void xrc_serve_stand_in(uint16_t slot, struct xrc_message *message);
void xrc_hear_owner(uint16_t slot, struct xrc_message *message);
/* The process in @slot has died. The same lock. */
void xrc_forget_handles(uint16_t slot);

/* Forget the stand-ins that other processes have for a target. */
void xrc_forget_stand_ins(struct soft_qp *target);

/* Tell a target's stand-ins of an event. The shard's lock is enough. */
void xrc_raise(const struct soft_qp *target, enum ibv_event_type type);

/* The program's calls on a stand-in. The first two hold no lock, and wait for the owner. */
int xrc_modify(struct soft_qp *stand_in, const struct ibv_qp_attr *attr, int mask);
int xrc_query(struct soft_qp *stand_in, struct ibv_qp_attr *attr);
void xrc_close(struct soft_qp *stand_in);

/* xrc_relay.c, for which the shard's lock is enough. */
/* In place of qp_deliver(), for a request to a target; and for a deputy's response. */
bool xrc_relay_request(struct soft_qp *target, const struct packet *packet,
		       const struct path *from);
bool xrc_relay_response(struct soft_qp *target, const struct packet *packet, uint16_t slot);
/* The target's state or attributes have changed. */
void xrc_relay_follow(struct soft_qp *target);
/* The process in @slot has this deputy for the target, or with 0, has none. */
void xrc_relay_hear(struct soft_qp *target, uint16_t slot, uint32_t serial, uint32_t deputy_qpn);
void xrc_relay_free(struct soft_qp *target);

/* xrc_deputy.c. These hold only the control lock. */
void xrc_serve_owner(uint16_t slot, struct xrc_message *message);
/*
 * Destroy the deputies in @domain, and tell their owners. With a NULL @domain, destroy those that
 * serve the process in @slot.
 */
void xrc_dismiss_deputies(const struct xrc_domain *domain, uint16_t slot);
