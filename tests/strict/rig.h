/*
 * What the small programs of tests/strict share: one PD, one region, and two RC QPs of this process
 * that are connected to each other. A step that fails prints its text, and exits with status 1.
 */
#pragma once

#include <errno.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "../setup.h"

#define must(condition) ((condition) ? (void)0 : give_up(#condition))
_Noreturn void give_up(const char *step);

enum {
	PAGE = 64 << 10, /* a multiple of the page size on every architecture */
	RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
		 IBV_ACCESS_REMOTE_ATOMIC,
	/* A bug that needs the device to be late is repeated, in case we are preempted once. */
	ATTEMPTS = 20,
	/* --chaos disturbs this many visits of a place most. */
	CHAOS_ATTEMPTS = 8,
};

/* With FIXED in the environment, each buggy program is its corrected twin. */
#define is_fixed (getenv("FIXED") != NULL)

extern struct ibv_context *context;
extern struct ibv_pd *pd;
extern struct ibv_comp_channel *channel;
extern struct ibv_cq *send_cq, *recv_cq; /* both QPs use these */
extern struct ibv_qp *sender, *receiver;
extern struct ibv_mr *mr; /* for all of @memory */
extern char memory[4096];

/* What start_qp() gives each QP, which a program may change first. */
extern struct ibv_qp_attr attributes;

/* The context, PD and region; and then the CQs and QPs too, with queues of these sizes. */
void open_device(void);
void open_pair(uint32_t depth, int cqe);
void add_pair(uint32_t depth, int cqe, int comp_vector);

/* Destroy those of the objects above that are not NULL. Returns 0, for main() to return. */
int close_all(void);

struct ibv_qp *create_qp(enum ibv_qp_type type, struct ibv_qp_cap cap);
struct ibv_ah_attr own_address(void);
/* Take the QP to RTS. A UD QP ignores @peer, and has Q_Key 1. */
void start_qp(struct ibv_qp *qp, const struct ibv_qp *peer);

/* Take a QP back to RESET, and connect it to @peer again with this path MTU. */
void restart_qp(struct ibv_qp *qp, const struct ibv_qp *peer, enum ibv_mtu mtu);

struct ibv_sge piece(const struct ibv_mr *region, const void *start, uint32_t length);

/* These return whether the request was posted, and otherwise leave the error in errno. */
bool post(struct ibv_qp *qp, struct ibv_send_wr wr, struct ibv_sge sge);
bool post_receive(struct ibv_sge sge);
bool post_send(struct ibv_sge sge);
bool post_write(struct ibv_sge sge, struct ibv_sge target, unsigned flags);
/* A request with one buffer at each end, both within @memory. An atomic adds 1. */
bool post_remote(enum ibv_wr_opcode opcode, void *local, void *remote, uint32_t length,
		 unsigned flags);

bool is_all(const char *bytes, int value, size_t count);

/* Wait for the next completion, and return its status. */
enum ibv_wc_status next_status(struct ibv_cq *cq);
struct ibv_wc next_completion(struct ibv_cq *cq);
#define succeeds(cq) (next_status(cq) == IBV_WC_SUCCESS)

/* Map @pages of PAGE bytes, in place of whatever is at @address unless that is NULL. */
char *map_pages(void *address, size_t pages);

/* The CM, on loopback. */
struct rdma_cm_id *new_id(struct rdma_event_channel *events);
struct sockaddr *loopback(uint16_t port);
/* Take the next event and return its type. Its id goes in *@id, unless @id is NULL. */
enum rdma_cm_event_type next_event(struct rdma_event_channel *events, struct rdma_cm_id **id);
/* An id with a QP, whose route to @listener is resolved. */
struct rdma_cm_id *routed_id(struct rdma_event_channel *events, struct rdma_cm_id *listener);
struct rdma_cm_id *listening_id(struct rdma_event_channel *events);
void add_qp(struct rdma_cm_id *id);
