/*
 * What recent connects have shown about their servers, so that not every connect to one without
 * RDMA has to try that first. These take no lock.
 */
#pragma once

#include "wire/address.h"

enum server_kind {
	SERVER_UNKNOWN,
	SERVER_RDMA,
	SERVER_TCP,    /* it did not answer by RDMA, and did not refuse by TCP */
	SERVER_ABSENT, /* it could be reached in neither way */
};

/* All but SERVER_RDMA are forgotten after a second, since a server may start or have been slow. */
void servers_remember(const union address *server, enum server_kind kind);
enum server_kind servers_recall(const union address *server);
