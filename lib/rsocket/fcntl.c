/* rfcntl(), and with it the commands of rsocket/private.h. */
#include <fcntl.h>
#include <stdarg.h>

#include "api/backend.h"
#include "base/postpone.h"
#include "rsocket/service.h"
#include "rsocket/stream/stream.h"

static void look_for_visible(struct rsocket *socket, void *is_found)
{
	*(bool *)is_found |= !socket->is_hidden;
}

static int pause_threads(void)
{
	bool has_visible = false;
	int err;

	if (call_is_reentrant() || !sockets_each(look_for_visible, &has_visible) || has_visible)
		return -EBUSY;
	err = service_pause();
	if (err)
		return err;
	err = backend_pause();
	if (err)
		service_resume();
	return err;
}

static int fork_with_sockets(void)
{
	int pid;

	sockets_go_to_child = true;
	pid = backend_fork();
	sockets_go_to_child = false;
	if (pid > 0) {
		sockets_disown();
		service_forget();
	}
	return pid;
}

static int control(struct rsocket *socket, int command, va_list arguments)
{
	switch (command) {
	case F_GETFL:
		return socket->options.is_nonblocking ? O_NONBLOCK : 0;
	case F_SETFL:
		socket->options.is_nonblocking = va_arg(arguments, int) & O_NONBLOCK;
		return 0;
	case RSOCKET_SET_CALLBACK:
		return socket->ops->set_callback
			       ? socket->ops->set_callback(socket,
							   va_arg(arguments, rsocket_callback *))
			       : -EINVAL;
	default:
		return -ENOTSUP;
	}
}

static int await_delivery(int timeout_ms)
{
	int result = streams_await_delivery(timeout_ms * NS_PER_MS);

	service_stop_if_idle();
	return result;
}

static int control_process(int command, va_list arguments)
{
	switch (command) {
	case RSOCKET_AWAIT_DELIVERY:
		return await_delivery(va_arg(arguments, int));
	case RSOCKET_IS_IN_USE:
		return service_exists();
	case RSOCKET_PAUSE:
		return pause_threads();
	case RSOCKET_FORK:
		return fork_with_sockets();
	case RSOCKET_RESUME:
		return backend_resume() ?: service_resume();
	default:
		return -EBADF;
	}
}

EXPORT int rfcntl(int fd, int cmd, ...)
{
	struct rsocket *socket = socket_enter(fd);
	va_list arguments;
	ssize_t result;

	va_start(arguments, cmd);
	if (socket)
		result = socket_leave(socket, control(socket, cmd, arguments));
	else
		result = sys_return(fd == -1 ? control_process(cmd, arguments) : -EBADF);
	va_end(arguments);
	return (int)result;
}
