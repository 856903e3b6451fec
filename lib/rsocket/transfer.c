/* The calls that send and receive. Each is a special case of rsendmsg() or rrecvmsg(). */
#include "rsocket/wait.h"

static int try_sending(struct rsocket *socket, void *transfer)
{
	return socket->ops->send(socket, transfer);
}

static int try_receiving(struct rsocket *socket, void *transfer)
{
	return socket->ops->receive(socket, transfer);
}

static int prepare(const struct rsocket *socket, const struct msghdr *message, int flags,
		   struct transfer *transfer)
{
	transfer->flags = flags;
	if (!socket->ops->send)
		return -ENOTCONN;
	if (flags & (MSG_OOB | MSG_ERRQUEUE))
		return -EOPNOTSUPP;
	return message ? cursor_init(&transfer->data, message->msg_iov, message->msg_iovlen)
		       : -EFAULT;
}

/* If any data was moved, the call returns its size and not the error that followed. */
static ssize_t outcome(const struct transfer *transfer, int err)
{
	return transfer->data.done ? (ssize_t)transfer->data.done : err;
}

EXPORT ssize_t rsendmsg(int fd, const struct msghdr *msg, int flags)
{
	struct rsocket *socket = socket_enter(fd);
	struct transfer transfer = { 0 };
	int err;

	if (!socket)
		return -1;
	err = prepare(socket, msg, flags, &transfer);
	if (!err && msg->msg_control && msg->msg_controllen)
		err = -ENOTSUP;
	if (!err && socket->type == SOCK_DGRAM && msg->msg_name && msg->msg_namelen)
		err = address_take(&transfer.address, socket->family, msg->msg_name,
				   msg->msg_namelen);
	if (!err)
		err = wait_until(socket, try_sending, &transfer,
				 wait_deadline(socket, flags, &socket->options.send_timeout));
	return socket_leave(socket, outcome(&transfer, err));
}

EXPORT ssize_t rrecvmsg(int fd, struct msghdr *msg, int flags)
{
	struct rsocket *socket = socket_enter(fd);
	struct transfer transfer = { 0 };
	int err;

	if (!socket)
		return -1;
	err = prepare(socket, msg, flags, &transfer);
	if (!err)
		err = wait_until(socket, try_receiving, &transfer,
				 wait_deadline(socket, flags, &socket->options.receive_timeout));
	if (outcome(&transfer, err) < 0)
		return socket_leave(socket, err);
	address_give(socket->type == SOCK_DGRAM ? &transfer.address : &socket->remote,
		     msg->msg_name, &msg->msg_namelen);
	msg->msg_controllen = 0;
	msg->msg_flags = transfer.excess ? MSG_TRUNC : 0;
	return socket_leave(socket,
			    outcome(&transfer, 0) + (flags & MSG_TRUNC ? transfer.excess : 0));
}

EXPORT ssize_t rsendto(int fd, const void *buf, size_t len, int flags,
		       const struct sockaddr *dest_addr, socklen_t addrlen)
{
	return rsendmsg(fd,
			&(struct msghdr){ (void *)dest_addr, addrlen,
					  &(struct iovec){ (void *)buf, len }, 1 },
			flags);
}

EXPORT ssize_t rsend(int fd, const void *buf, size_t len, int flags)
{
	return rsendto(fd, buf, len, flags, NULL, 0);
}

EXPORT ssize_t rwrite(int fd, const void *buf, size_t count)
{
	return rsend(fd, buf, count, 0);
}

EXPORT ssize_t rwritev(int fd, const struct iovec *iov, int iovcnt)
{
	return rsendmsg(
		fd, &(struct msghdr){ .msg_iov = (struct iovec *)iov, .msg_iovlen = iovcnt }, 0);
}

EXPORT ssize_t rrecvfrom(int fd, void *buf, size_t len, int flags, struct sockaddr *src_addr,
			 socklen_t *addrlen)
{
	struct msghdr message = { src_addr, src_addr && addrlen ? *addrlen : 0,
				  &(struct iovec){ buf, len }, 1 };
	ssize_t result = rrecvmsg(fd, &message, flags);

	if (src_addr && addrlen)
		*addrlen = message.msg_namelen;
	return result;
}

EXPORT ssize_t rrecv(int fd, void *buf, size_t len, int flags)
{
	return rrecvfrom(fd, buf, len, flags, NULL, NULL);
}

EXPORT ssize_t rread(int fd, void *buf, size_t count)
{
	return rrecv(fd, buf, count, 0);
}

EXPORT ssize_t rreadv(int fd, const struct iovec *iov, int iovcnt)
{
	return rrecvmsg(
		fd, &(struct msghdr){ .msg_iov = (struct iovec *)iov, .msg_iovlen = iovcnt }, 0);
}
