/* Before it connects or listens, a socket may have been copied or added to an epoll set. */
#include "preload/sockets/takeover.h"

#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "preload/sockets/descriptors.h"
#include "preload/sockets/notes.h"
#include "preload/sockets/options.h"

bool takeover_is_possible(int fd)
{
	struct tcp_info info;

	if (!note_of(fd) || option_get(fd, SOL_SOCKET, SO_PROTOCOL) != IPPROTO_TCP ||
	    sys(getsockopt, fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }) ||
	    info.tcpi_state != TCP_CLOSE)
		return false;
	if (note_of(fd)->set_count <= MAX_NOTED_SETS)
		return true;
	log_warn("descriptor %d stays on TCP, because it is in more than %d epoll sets", fd,
		 MAX_NOTED_SETS);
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
	note.set_count = MIN(note.set_count, MAX_NOTED_SETS);
	for (int i = 0; i < note.set_count; i++)
		note.registrations[i].set = leave_set(fd, note.registrations[i].set);
	descriptor_replace(fd, replacement->program_end);
	hint_set(fd, socket_id(fd));
	for (int i = 0; i < note.set_count; i++)
		notes_epoll_ctl(note.registrations[i].set, EPOLL_CTL_ADD, fd,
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
