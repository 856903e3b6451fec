#include "preload/sockets/notes.h"

#include <fcntl.h>
#include <stdarg.h>

#include "preload/replace.h"
#include "preload/sockets/descriptors.h"

/* A version's low 8 bits count the epoll_ctl() calls under way. Its other bits count changes. */
enum { ONE_CALL = 1, ONE_CHANGE = 1 << 8 };

static struct entry {
	struct note note;
	_Atomic unsigned version;

	/* The latest registration. It is valid while the descriptor and set have these versions. */
	struct latest {
		unsigned version, set_version, index;
		uint64_t id;
	} latest;
} entries[1 << 20];

static struct entry *entry_of(int fd)
{
	return fd >= 0 && fd < (int)ARRAY_SIZE(entries) ? &entries[fd] : NULL;
}

const struct note *note_of(int fd)
{
	return entry_of(fd) ? &entries[fd].note : NULL;
}

void notes_close(int fd)
{
	if (entry_of(fd))
		entries[fd].version += ONE_CHANGE;
}

int notes_new(int fd)
{
	notes_close(fd);
	if (entry_of(fd))
		entries[fd].note = (struct note){ 0 };
	return fd;
}

int notes_copy(int fd, int copy)
{
	if (!entry_of(fd) || !entry_of(copy))
		return copy;
	if (copy != fd)
		notes_new(copy);
	entries[fd].note.has_copies = entries[copy].note.has_copies = true;
	if (hint_get(fd))
		hint_set(copy, hint_get(fd));
	return copy;
}

/* Registrations */

/* Removes the registration if @event is NULL. Returns its index, or MAX_NOTED_SETS for none. */
static unsigned note_registration(struct note *note, int set, const struct epoll_event *event)
{
	int i = 0;

	while (i < MIN(note->set_count, MAX_NOTED_SETS) && note->registrations[i].set != set)
		i++;
	if (event && i < MAX_NOTED_SETS)
		note->registrations[i] = (struct registration){ set, *event };
	if (event)
		note->set_count = MAX(note->set_count, i + 1);
	else if (i < note->set_count && note->set_count <= MAX_NOTED_SETS)
		note->registrations[i] = note->registrations[--note->set_count];
	return event ? i : MAX_NOTED_SETS;
}

/* If two calls overlap we cannot tell which came last, and the version then matches neither. */
int notes_epoll_ctl(int set, int op, int fd, struct epoll_event *event)
{
	struct entry *entry = entry_of(fd);
	struct latest latest;
	int result;

	if (!entry || !entry_of(set))
		return NEXT_LIKE(epoll_ctl, epoll_ctl)(set, op, fd, event);
	latest.version = atomic_fetch_add(&entry->version, ONE_CHANGE + ONE_CALL) + ONE_CHANGE;
	latest.id = hint_get(fd);
	latest.set_version = entries[set].version;
	result = NEXT_LIKE(epoll_ctl, epoll_ctl)(set, op, fd, event);
	if (!result) {
		latest.index =
			note_registration(&entry->note, set, op == EPOLL_CTL_DEL ? NULL : event);
		entry->latest = latest;
	}
	entry->version -= ONE_CALL;
	return result;
}

/* The version is read before and after, as that of a sequence lock is. */
bool notes_find_registration(int fd, uint64_t id, int set, struct epoll_event *event)
{
	struct entry *entry = entry_of(fd);
	struct registration found;
	struct latest latest;
	unsigned version;

	if (!entry || !entry_of(set))
		return false;
	version = entry->version;
	if (version % ONE_CHANGE)
		return false;
	latest = entry->latest;
	if (latest.version != version || latest.id != id || latest.index >= MAX_NOTED_SETS)
		return false;
	found = entry->note.registrations[latest.index];
	*event = found.event;
	atomic_thread_fence(memory_order_acquire);
	return entry->version == version && found.set == set &&
	       entries[set].version == latest.set_version;
}

/* The calls */

REPLACE(int, epoll_ctl, int set, int op, int fd, struct epoll_event *event)
{
	return notes_epoll_ctl(set, op, fd, event);
}

REPLACE(int, epoll_create, int size)
{
	return notes_new(NEXT(epoll_create)(size));
}

REPLACE(int, epoll_create1, int flags)
{
	return notes_new(NEXT(epoll_create1)(flags));
}

REPLACE(int, socket, int family, int type, int protocol)
{
	return notes_new(NEXT(socket)(family, type, protocol));
}

REPLACE(int, dup, int fd)
{
	return notes_copy(fd, NEXT(dup)(fd));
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
		return command == F_DUPFD || command == F_DUPFD_CLOEXEC ? notes_copy(fd, result)   \
									: result;                  \
	}

REPLACE_FCNTL(fcntl)
REPLACE_FCNTL(fcntl64)
