/* Stream rsockets: their states, ends and options. */
#include "probe.h"

#include <netinet/tcp.h>
#include <rdma/rsocket.h>

static int listening, near, far;
static struct sockaddr_storage name;

static void count(const char *what, ssize_t ret)
{
	if (ret < 0)
		result(what, -1);
	else
		SAY("%s=%zd", what, ret);
}

static int stream(void)
{
	return rsocket(address(host, 0)->sa_family, SOCK_STREAM, 0);
}

static int connect_to_name(int fd)
{
	return rconnect(fd, (struct sockaddr *)&name, sizeof(name));
}

static void start_listening(void)
{
	listening = stream();
	MUST(!rbind(listening, address(host, 0), sizeof(name)) && !rlisten(listening, 4));
	MUST(!rgetsockname(listening, (struct sockaddr *)&name, &(socklen_t){ sizeof(name) }));
}

static void *accept_one(void *unused)
{
	far = raccept(listening, NULL, NULL);
	return NULL;
}

static void pair(void)
{
	pthread_t thread;

	start_listening();
	near = stream();
	MUST(!pthread_create(&thread, NULL, accept_one, NULL) && !connect_to_name(near));
	MUST(!pthread_join(thread, NULL) && far >= 0);
}

static void say_poll(const char *what, int fd, short events, int timeout_ms)
{
	struct pollfd one = { fd, events };

	MUST(rpoll(&one, 1, timeout_ms) >= 0);
	SAY("%s:%s%s%s%s", what, one.revents & POLLIN ? " in" : "",
	    one.revents & POLLOUT ? " out" : "", one.revents & POLLERR ? " err" : "",
	    one.revents & POLLHUP ? " hup" : "");
}

static void say_option(const char *what, int fd, int level, int option)
{
	int value = -1;

	if (rgetsockopt(fd, level, option, &value, &(socklen_t){ sizeof(value) }))
		result(what, -1);
	else
		SAY("%s=%d", what, value);
}

static int set_option(int fd, int level, int option, int value)
{
	return rsetsockopt(fd, level, option, &value, sizeof(value));
}

static void transfer(void)
{
	pair();
	say_poll("idle", near, POLLIN | POLLOUT, 0);
	count("nothing", rrecv(far, server.buffer, 9, MSG_DONTWAIT));
	count("send", rwritev(near, (struct iovec[]){ { "abc", 3 }, { "def", 3 } }, 2));
	say_poll("far", far, POLLIN, EVENT_WAIT_MS);
	count("peek", rrecv(far, server.buffer, 2, MSG_PEEK));
	count("read", rrecv(far, server.buffer, 6, MSG_WAITALL));
	SAY("'%s'", server.buffer);
	count("empty send", rsend(near, "", 0, 0));
}

static void half_close(void)
{
	pair();
	MUST(rsend(near, "abc", 3, 0) == 3);
	result("shutdown", rshutdown(near, SHUT_WR));
	count("read", rread(far, server.buffer, 9));
	count("read", rread(far, server.buffer, 9));
	say_poll("far", far, POLLIN | POLLOUT, 0);
	count("answer", rsend(far, "de", 2, 0));
	count("read", rread(near, client.buffer, 9));
}

static void closing(void)
{
	pair();
	MUST(rsend(near, "abc", 3, 0) == 3);
	result("close", rclose(near));
	usleep(QUIET_MS * 1000);
	count("read", rread(far, server.buffer, 9));
	count("read", rread(far, server.buffer, 9));
	say_poll("far", far, POLLIN | POLLOUT, 0);
	result("shutdown", rshutdown(far, SHUT_RDWR));
	result("close", rclose(far));
}

static void refused(void)
{
	start_listening();
	MUST(!rclose(listening));
	result("blocking", connect_to_name(stream()));
	near = stream();
	MUST(!rfcntl(near, F_SETFL, O_NONBLOCK));
	SAY("nonblocking=%d", !!(rfcntl(near, F_GETFL) & O_NONBLOCK));
	result("connect", connect_to_name(near));
	say_poll("then", near, POLLOUT, EVENT_WAIT_MS);
	say_option("error", near, SOL_SOCKET, SO_ERROR);
	say_option("again", near, SOL_SOCKET, SO_ERROR);
}

static void listeners(void)
{
	start_listening();
	MUST(!rfcntl(listening, F_SETFL, O_NONBLOCK));
	count("accept", raccept(listening, NULL, NULL));
	say_poll("idle", listening, POLLIN, 0);
	result("listen again", rlisten(listening, 1));
	result("same port", rbind(stream(), (struct sockaddr *)&name, sizeof(name)));
	near = stream();
	result("connect, with nobody in accept", connect_to_name(near));
	say_poll("then", listening, POLLIN, EVENT_WAIT_MS);
	far = raccept(listening, NULL, NULL);
	SAY("child nonblocking=%d", !!(rfcntl(far, F_GETFL) & O_NONBLOCK));
}

static void misuse(void)
{
	count("family", rsocket(AF_UNIX, SOCK_STREAM, 0));
	count("type", rsocket(AF_INET, SOCK_RAW, 0));
	count("protocol", rsocket(AF_INET, SOCK_STREAM, IPPROTO_UDP));
	result("bind a file", rbind(1, address(host, 0), sizeof(name)));
	near = stream();
	result("unknown option", set_option(near, SOL_SOCKET, SO_PRIORITY, 1));
	say_option("unknown option", near, SOL_SOCKET, SO_PRIORITY);
	count("unknown command", rfcntl(near, F_GETOWN));
	say_poll("unconnected", near, POLLIN | POLLOUT, 0);
}

static void options(void)
{
	near = stream();
	say_option("send buffer", near, SOL_SOCKET, SO_SNDBUF);
	say_option("receive buffer", near, SOL_SOCKET, SO_RCVBUF);
	say_option("send queue", near, SOL_RDMA, RDMA_SQSIZE);
	say_option("receive queue", near, SOL_RDMA, RDMA_RQSIZE);
	say_option("inline", near, SOL_RDMA, RDMA_INLINE);
	say_option("mappings", near, SOL_RDMA, RDMA_IOMAPSIZE);
	say_option("segment", near, IPPROTO_TCP, TCP_MAXSEG);
	MUST(!set_option(near, SOL_SOCKET, SO_RCVBUF, 10000) &&
	     !set_option(near, SOL_RDMA, RDMA_IOMAPSIZE, 1000));
	MUST(!set_option(near, IPPROTO_TCP, TCP_NODELAY, 5) &&
	     !set_option(near, SOL_SOCKET, SO_REUSEADDR, 1));
	say_option("receive buffer", near, SOL_SOCKET, SO_RCVBUF);
	say_option("mappings", near, SOL_RDMA, RDMA_IOMAPSIZE);
	say_option("no delay", near, IPPROTO_TCP, TCP_NODELAY);
	say_option("reuse", near, SOL_SOCKET, SO_REUSEADDR);
	pair();
	result("queue, too late", set_option(near, SOL_RDMA, RDMA_SQSIZE, 32));
	result("buffer, too late", set_option(near, SOL_SOCKET, SO_RCVBUF, 4096));
	say_option("receive buffer", near, SOL_SOCKET, SO_RCVBUF);
	say_option("segment", near, IPPROTO_TCP, TCP_MAXSEG);
}

static void mappings(void)
{
	pair();
	count("without a table", riomap(far, server.buffer, 64, PROT_WRITE, 0, 0));
	count("to read", riomap(far, server.buffer, 64, PROT_READ, 0, 0));
	count("local", riomap(far, server.buffer, 64, PROT_NONE, 0, 4096));
	result("unmap", riounmap(far, server.buffer, 64));
	result("again", riounmap(far, server.buffer, 64));
}

int main(int argc, char **argv)
{
	static const struct scenario all[] = {
		SCENARIO(transfer),  SCENARIO(half_close), SCENARIO(closing), SCENARIO(refused),
		SCENARIO(listeners), SCENARIO(misuse),	   SCENARIO(options), SCENARIO(mappings),
	};

	return run_scenarios(all, sizeof(all) / sizeof(*all), argc, argv);
}
