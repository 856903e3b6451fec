/*
 * Copying to or from the memory of the process at the other end of a link, in a way that the owner
 * of that memory can cut off.
 *
 * The copier shows what it is about to copy, executes a fence, and checks that it still may. The
 * owner takes that right away, executes a fence, and looks what is being copied. If a copy has
 * begun, the owner waits for the system call to return, which a stopped process has always done or
 * not begun. In the second case the call will copy nothing: it takes its length from shared memory,
 * and the owner has set that to 0.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <sys/uio.h>

#include "base/util.h"

/* A copy that one end has under way. In shared memory; starts out zero. */
struct remote_copy {
	alignas(CACHE_LINE) _Atomic uint64_t subject; /* what is being copied, or 0 */
	_Atomic int32_t thread;
	union {
		struct iovec range;
		uint64_t room[2];
	};
};

/* What an end shows, so that its peer can tell whether such copies work. Starts out zero. */
struct remote_card {
	_Atomic uint64_t address; /* of this card, in its owner's process */
	_Atomic int32_t pid;
	_Atomic uint32_t word_size;
};

void remote_show(struct remote_card *ours);

/* Whether we may copy from process @pid, and it is the one that has shown @theirs. */
bool remote_probe(pid_t pid, const struct remote_card *theirs);

/* After this, check that @subject may still be copied. Then copy or not, and call remote_end(). */
void remote_begin(struct remote_copy *ours, uint64_t subject, uint64_t address, size_t length);
bool remote_read(struct remote_copy *ours, pid_t pid, void *to, size_t length);
bool remote_write(struct remote_copy *ours, pid_t pid, const void *from, size_t length);
void remote_end(struct remote_copy *ours);

/*
 * The right to copy @subject has been taken away. Once this returns true, process @pid touches none
 * of that memory. It returns false if the process has seemed to be copying for a whole second.
 */
bool remote_cut_off(struct remote_copy *theirs, pid_t pid, uint64_t subject);
