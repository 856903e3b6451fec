/*
 * When a shard holds back small packets, so that several share one system call and one datagram.
 *
 * A server that has messages from many QPs is about to answer them all. So its answers are corked
 * while further QPs await theirs, but never for longer than a spin lasts. A cork that times out was
 * a wrong guess, and backs off as a failed spin does. All calls hold the shard's lock.
 */
#pragma once

#include "base/spin.h"
#include "base/timer.h"

/* Its owner sets @timer.fire, which has to call cork_time_out() and send the packets. */
struct cork {
	struct timer timer; /* runs while packets are held */
	uint64_t end_ns;
	struct spin spin;
	uint32_t unanswered; /* how many QPs have received a message, and sent none since */
	uint32_t backlog;    /* the same, as of the latest message */
	uint32_t time_outs;
};

/* Each QP has a @mark for these two, which starts out zero. */
void cork_note_message(struct cork *cork, uint32_t *mark);
void cork_note_answer(struct cork *cork, uint32_t *mark);

/* Whether to hold the @count packets that are queued. */
bool cork_holds(struct cork *cork, struct timers *timers, unsigned count);

/* The queue is being sent. */
void cork_release(struct cork *cork, struct timers *timers);
void cork_time_out(struct cork *cork);
