#include "runtime/token.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <string.h>
#include <sys/un.h>

#include "base/descriptor.h"
#include "base/random.h"

/* The kernel's choice of name is a zero byte and five hexadecimal digits. */
enum { NAME_SIZE = 6, ADDRESS_SIZE = offsetof(struct sockaddr_un, sun_path) + NAME_SIZE };

int token_open_sender(void)
{
	return sys(socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
}

int token_open_socket(void)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	socklen_t length = sizeof(address);
	int err, fd = token_open_sender();

	if (fd < 0)
		return fd;
	/* Binding to nothing but a family makes the kernel choose a name. */
	err = sys(bind, fd, &address, sizeof(address.sun_family));
	if (!err)
		err = sys(getsockname, fd, &address, &length);
	if (!err)
		err = sys(connect, fd, &address, length);
	if (err)
		sys(close, fd);
	return err ? err : fd;
}

/* Anybody can see the name, so the kernel is told to discard what lacks the secret. */
static int require_secret(int fd, uint32_t secret)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct token, secret)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ntohl(secret), 0, 1),
		BPF_STMT(BPF_RET | BPF_K, sizeof(struct token)),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	struct sock_fprog filter;

	memset(&filter, 0, sizeof(filter));
	filter.len = ARRAY_SIZE(steps);
	filter.filter = steps;
	return sys(setsockopt, fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
}

int token_admit_others(int fd, struct token_address *address)
{
	struct sockaddr_un own = { 0 };
	uint32_t secret = random_u32();
	int err = sys_own(getsockname, fd, &own, &(socklen_t){ sizeof(own) });

	if (!err)
		err = require_secret(fd, secret);
	if (err)
		return err;
	address->token.secret = secret;
	err = sys(connect, fd, &(struct sockaddr){ AF_UNSPEC }, sizeof(struct sockaddr));
	if (!err)
		memcpy(&address->name, own.sun_path, NAME_SIZE);
	return err;
}

int token_send(int fd, const struct token_address *address)
{
	struct sockaddr_un to = { .sun_family = AF_UNIX };

	memcpy(to.sun_path + 1, (const char *)&address->name + 1, NAME_SIZE - 1);
	return MIN(sys_own(sendto, fd, &address->token, sizeof(address->token), MSG_DONTWAIT,
			   address->name ? &to : NULL, address->name ? (long)ADDRESS_SIZE : 0L),
		   0);
}

int token_take(int fd, struct token *token)
{
	*token = (struct token){ 0 };
	return MIN(sys(recvfrom, fd, token, sizeof(*token), MSG_DONTWAIT, NULL, NULL), 0);
}
