/*
 * The one place where the layers of a library with our own CM are put together. Everything that the
 * library keeps is in a struct process or belongs to its devices.
 */
#pragma once

#include "backend/user/user.h"

struct process {
	struct runtime runtime;
	struct manager manager;
	struct fabric fabric;
};

/* This process's, which is made ready on the first call. That opens nothing. */
struct process *process_get(void);

/*
 * The devices. A library is linked with soft.c or with real.c, and each defines these. The first is
 * called once, without a lock. The last three are those of struct fabric_ops.
 */
const struct device_ops *devices_init(struct process *owner);
void devices_reset(bool in_child);
void devices_leave(void); /* the process is ending */
void devices_raise_changes(void);
void devices_describe(struct status *status);
bool devices_are_idle(void);
void devices_receive_packet(struct fabric_shard *shard, const struct packet *packet,
			    const struct path *from);
const struct path *devices_find_qp_path(struct fabric_shard *shard, uint32_t qpn);
void devices_receive_multicast(const struct packet *packet, const struct path *from);
