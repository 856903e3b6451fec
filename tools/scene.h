/* The state of a run's processes, with the means to find the other end of each connection. */
#pragma once

#include "survey.h"

/* The time for which a process is watched, to see whether it is still making progress. */
enum { SCENE_WATCHING_MS = 200 };

extern struct scene {
	GArray *tree;	   /* a struct holder for each of our descendants */
	GArray *processes; /* a survey, which includes other runs' processes */
} scene;

/* Fill in @scene, which the calls below need. */
void scene_take(void);
void scene_free(void);

/* Whether it is one of our descendants, or has a QP that is connected to one. */
bool scene_involves(const struct process *process);

/* Whether any of its requests completed, or any arrived, while it was watched. */
bool scene_is_busy(const struct process *process);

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

static inline bool record_is_in(const struct status_record *record, const char *state)
{
	return strcmp(record->state, state) == 0;
}

static inline bool record_has_peer(const struct status_record *qp)
{
	return address_size(&qp->remote.any) && !record_is_in(qp, "RESET") &&
	       !record_is_in(qp, "INIT");
}
