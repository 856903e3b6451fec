/*
 * Event and completion channels for our own use. A channel's descriptor cannot be moved once the
 * channel exists, so these have it created at a number that is out of the program's way.
 */
#pragma once

#include <rdma/rdma_cma.h>

enum { MAX_DEVICES = 256 };

struct channels {
	struct rdma_event_channel *cm;
	struct ibv_comp_channel *completions[MAX_DEVICES]; /* one for each device in use */
};

/* @channels is zeroed. Returns 0 or -errno; close it in either case. */
int channels_open(struct channels *channels);
void channels_close(struct channels *channels);

/* Returns the index of the completion channel of @verbs, which is created if need be; or -errno. */
int channels_find(struct channels *channels, struct ibv_context *verbs);
