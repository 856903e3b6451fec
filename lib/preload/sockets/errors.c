#include "preload/sockets/errors.h"

#include <errno.h>
#include <sys/stat.h>

#include "base/sys.h"
#include "preload/sockets/descriptors.h"

/* A flag that all copies of the program's end share, and that means nothing to a Unix socket. */
enum { SO_IS_DISMISSED = SO_BROADCAST };

bool errors_read_failure(int fd, struct label *ours)
{
	return label_read_peer(fd, ours) && ours->error;
}

void errors_dismiss(int fd)
{
	int saved_errno = errno;

	option_set(fd, SOL_SOCKET, SO_IS_DISMISSED, true);
	errno = saved_errno;
}

/* A bridge labels its end before it closes it. So one that has no label died with its owner. */
int errors_find_hidden(int fd)
{
	struct label ours;

	if (!(poll_now(fd, 0) & POLLHUP) || option_get(fd, SOL_SOCKET, SO_IS_DISMISSED) == true)
		return 0;
	if (!label_read_peer(fd, &ours))
		return ECONNRESET;
	return ours.looks_like_end ? ours.error : 0;
}

/* The kernel has reported @error, or 0. Returns the errno that the program is to get, or 0. */
static int correct(int fd, int error)
{
	int saved_errno = errno;
	struct label ours;

	if (error && error != ECONNRESET)
		return error;
	if (!error)
		error = errors_find_hidden(fd);
	else if (errors_read_failure(fd, &ours))
		error = ours.error;
	if (error)
		errors_dismiss(fd);
	errno = saved_errno;
	return error;
}

int errors_take(int fd)
{
	return correct(fd, option_get(fd, SOL_SOCKET, SO_ERROR));
}

/* Only sockets are asked for their names, since a sandbox may allow a program no socket call. */
int errors_after_read(int fd, int error)
{
	int saved_errno = errno;
	struct stat64 status;
	struct label label;
	bool is_socket = hint_get(fd) || (!fstat64(fd, &status) && S_ISSOCK(status.st_mode));

	errno = saved_errno;
	if (!is_socket || !label_read(fd, &label) || label.is_listener)
		return error;
	return correct(fd, error);
}

ssize_t errors_correct_result(int fd, ssize_t result, size_t size)
{
	if (result > 0 || !size || (result < 0 && errno != ECONNRESET))
		return result;
	return sys_return(-errors_after_read(fd, result ? ECONNRESET : 0));
}
