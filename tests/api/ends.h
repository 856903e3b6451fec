/* The ends of a connection, driven through the public API. Any surprise fails the test. */
#pragma once

#include <rdma/rdma_verbs.h>
#include <stdbool.h>

#include "harness.h"
#include "setup.h"
#include "wire/address.h"

enum {
	/* How long a test watches for something that must not happen. */
	QUIET_MS = 200,
	DEPTH = 128,
	BUFFER_SIZE = 4 << 20, /* more than a link holds */
	ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
		     IBV_ACCESS_REMOTE_ATOMIC,
};

struct end {
	struct rdma_event_channel *channel;
	struct rdma_cm_id *id;
	struct rdma_cm_event event; /* a copy of the latest, with its private data in @data */
	uint8_t data[256];
	uint8_t *buffer;
	struct ibv_mr *mr;
};

extern struct end listener, client, server;

/* @call must return -1, or NULL, with @error in errno. */
#define assert_fails(call, error) ck_assert_int_eq((call) == -1 ? errno : 0, error)
#define assert_null(call, error) ck_assert_int_eq((call) == NULL ? errno : 0, error)
#define assert_ok(call) ck_assert_int_eq((call) ? errno : 0, 0)
/* For the steps of setup.h. */
#define assert_step(step) ck_assert_msg(step, "%s: %m", #step)

/* The address stays valid for the next few calls. */
struct sockaddr *ip(const char *host, uint16_t port);
struct sockaddr *ib(const char *gid, uint64_t sid, uint64_t mask);

void expect(struct end *end, enum rdma_cm_event_type type, int status);
void expect_nothing(struct end *end);

void open_end(struct end *end, enum rdma_port_space space);
/* Give @end a QP of its id's type, and registered memory. */
void add_qp(struct end *end);
/* For tests with thousands of ids: an RC QP without memory, on a CQ that they all share. */
void add_small_qp(struct rdma_cm_id *id);
/* Destroy all but the channel, which a server shares with its listener. */
void close_id(struct end *end);

/* Each of these opens its end, unless the test has. listen_at() returns the port. */
uint16_t listen_at(struct sockaddr *address);
void route_to(struct end *end, struct sockaddr *address);

/* Wait for a request to the listener, and make @end the owner of its id. */
void adopt_request(struct end *end);

/* The steps of a connection, for use across processes. Each but the first posts one receive. */
void start_connecting(struct end *end, struct sockaddr *address);
void take_request(struct end *end);
void accept_next(struct end *end);
void connect_to(struct end *end, struct sockaddr *address);

/* Connect client and server, in this process, through a listener on @host. */
void connect_pair_on(const char *host);
void connect_pair(void);

/* Poll until there is a completion, which must have @status. */
struct ibv_wc completion(struct ibv_cq *cq, enum ibv_wc_status status);
enum ibv_qp_state qp_state(struct ibv_qp *qp);

void post_recv(struct end *end, size_t offset, size_t length);
void send_text(struct end *end, const char *text);
/* A receive has been posted at offset 0. */
void expect_text(struct end *end, const char *text);
/* Send a message each way. */
void exchange(struct end *first, struct end *second);

/* Fill with bytes that are never zero, and that depend on their offset and on @salt. */
void fill(uint8_t *bytes, size_t size, unsigned salt);
