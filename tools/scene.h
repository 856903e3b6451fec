/* The state of a run's processes, with the means to find the other end of each connection. */
#pragma once

#include "survey.h"

extern struct scene {
	GArray *tree;	   /* a struct holder for each of our descendants */
	GArray *processes; /* a survey, which includes other runs' processes */
} scene;

/* Fill in @scene, which the calls below need. This takes two surveys, a fifth of a second apart. */
void scene_take(void);
void scene_free(void);

/* Whether it is one of our descendants, or has a QP that is connected to one. */
bool scene_involves(const struct process *process);

/*
 * Whether an object of @process has stayed as it was between the two surveys. Otherwise it is in
 * use, and its state is only a passing one. A CQ is in use if any of its QPs is.
 */
bool scene_endpoint_is_still(const struct process *process, const struct endpoint *endpoint);
bool scene_cq_is_still(const struct process *process, uint32_t handle);
bool scene_events_are_still(const struct process *process, const struct status_events *events);

/* Returns NULL if that process does not use the software device. */
const struct process *scene_find(pid_t pid);

/* One end of a connection. */
struct end {
	const struct process *process;
	const struct status_record *qp;
};

/* The members of the result are NULL if no process has told us of that QP. */
struct end scene_peer_of(struct end end);

/*
 * The process that has @slot on the host at which a @record of @process is aimed, if that process
 * has not answered the survey; otherwise NULL. It is found even while it is stopped.
 */
const struct holder *scene_silent_holder(const struct process *process,
					 const struct status_record *record, unsigned slot);

bool have_same_ip(const union address *a, const union address *b);

static inline bool record_is_in(const struct status_record *record, const char *state)
{
	return strcmp(record->state, state) == 0;
}

static inline bool record_has_peer(const struct status_record *qp)
{
	return address_size(&qp->remote.any) && !record_is_in(qp, "RESET") &&
	       !record_is_in(qp, "INIT");
}
