/*
 * Before it connects or listens, a socket may have been copied or added to an epoll set. The calls
 * that do so leave a note here. A note may be stale, so the kernel confirms it before it is used.
 */
#include "preload/sockets/takeover.h"

#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <sys/epoll.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "preload/replace.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/options.h"

enum { MAX_SETS = 2 };

static struct note {
	bool has_copies;
	uint8_t set_count; /* above MAX_SETS if some are not recorded */
	struct registration {
		int set;
		struct epoll_event event;
	} registrations[MAX_SETS];
} notes[1 << 20];

static struct note *note_of(int fd)
{
	return fd >= 0 && fd < (int)ARRAY_SIZE(notes) ? &notes[fd] : NULL;
}

bool takeover_is_possible(int fd)
{
	struct tcp_info info;

	if (!note_of(fd) || option_get(fd, SOL_SOCKET, SO_PROTOCOL) != IPPROTO_TCP ||
	    sys(getsockopt, fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }) ||
	    info.tcpi_state != TCP_CLOSE)
		return false;
	if (note_of(fd)->set_count <= MAX_SETS)
		return true;
	log_warn("descriptor %d stays on TCP, because it is in more than %d epoll sets", fd,
		 MAX_SETS);
	return false;
}

struct search {
	int fd, set;
};

static void try_set(int set, void *argument)
{
	struct search *search = argument;

	if (search->set < 0 && !sys(epoll_ctl, set, EPOLL_CTL_DEL, search->fd, NULL))
		search->set = set;
}

/* Returns the set that @fd was removed from, or -1. That set may have another number by now. */
static int leave_set(int fd, int noted_set)
{
	struct search search = { fd, -1 };

	try_set(noted_set, &search);
	if (search.set < 0)
		descriptors_each(0, UINT_MAX, try_set, &search);
	return search.set;
}

struct replacement {
	uint64_t old_id;
	int program_end, kept;
};

static void replace_if_copy(int fd, void *argument)
{
	const struct replacement *replacement = argument;
	struct note note;

	if (!note_of(fd) || fd == replacement->kept || socket_id(fd) != replacement->old_id)
		return;
	note = *note_of(fd);
	note.set_count = MIN(note.set_count, MAX_SETS);
	for (int i = 0; i < note.set_count; i++)
		note.registrations[i].set = leave_set(fd, note.registrations[i].set);
	descriptor_replace(fd, replacement->program_end);
	hint_set(fd, socket_id(fd));
	for (int i = 0; i < note.set_count; i++)
		sys(epoll_ctl, note.registrations[i].set, EPOLL_CTL_ADD, fd,
		    &note.registrations[i].event);
}

void takeover(int fd, int program_end, int kept)
{
	struct replacement replacement = { socket_id(fd), program_end, kept };

	options_copy_from_tcp(fd, program_end);
	sys(fcntl, program_end, F_SETOWN, syscall(SYS_fcntl, fd, F_GETOWN, 0L));
	sys(fcntl, program_end, F_SETFL, (long)sys(fcntl, fd, F_GETFL, 0L));
	if (note_of(fd)->has_copies)
		descriptors_each(0, UINT_MAX, replace_if_copy, &replacement);
	replace_if_copy(fd, &replacement);
}

/* The calls that leave notes */

static void note_registration(struct note *note, int set, const struct epoll_event *event)
{
	int i = 0;

	while (i < MIN(note->set_count, MAX_SETS) && note->registrations[i].set != set)
		i++;
	if (event && i < MAX_SETS)
		note->registrations[i] = (struct registration){ set, *event };
	if (event)
		note->set_count = MAX(note->set_count, i + 1);
	else if (i < note->set_count && note->set_count <= MAX_SETS)
		note->registrations[i] = note->registrations[--note->set_count];
}

REPLACE(int, epoll_ctl, int set, int op, int fd, struct epoll_event *event)
{
	int result = NEXT(epoll_ctl)(set, op, fd, event);

	if (!result && note_of(fd))
		note_registration(note_of(fd), set, op == EPOLL_CTL_DEL ? NULL : event);
	return result;
}

REPLACE(int, socket, int family, int type, int protocol)
{
	int fd = NEXT(socket)(family, type, protocol);

	if (note_of(fd))
		*note_of(fd) = (struct note){ 0 };
	return fd;
}

int takeover_note_copy(int fd, int copy)
{
	if (note_of(fd) && note_of(copy)) {
		note_of(fd)->has_copies = true;
		if (copy != fd)
			*note_of(copy) = (struct note){ .has_copies = true };
		if (hint_get(fd))
			hint_set(copy, hint_get(fd));
	}
	return copy;
}

REPLACE(int, dup, int fd)
{
	return takeover_note_copy(fd, NEXT(dup)(fd));
}

/* Whatever the command, its argument fits in a pointer. */
#define REPLACE_FCNTL(name)                                                                        \
	REPLACE(int, name, int fd, int command, ...)                                               \
	{                                                                                          \
		va_list rest;                                                                      \
		int result;                                                                        \
                                                                                                   \
		va_start(rest, command);                                                           \
		result = NEXT(name)(fd, command, va_arg(rest, void *));                            \
		va_end(rest);                                                                      \
		return command == F_DUPFD || command == F_DUPFD_CLOEXEC                            \
			       ? takeover_note_copy(fd, result)                                    \
			       : result;                                                           \
	}

REPLACE_FCNTL(fcntl)
REPLACE_FCNTL(fcntl64)
