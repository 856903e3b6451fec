#include "runtime/token.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <string.h>
#include <sys/un.h>

#include "base/random.h"
#include "base/sys.h"
#include "base/util.h"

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

/* The secret never changes, or a token that was sent with the old one would vanish unreported. */
static int choose_secret(int fd, struct token_address *address)
{
	uint32_t secret = random_u32() ?: 1;
	int err = require_secret(fd, secret);

	if (!err)
		address->token.secret = secret;
	return err;
}

int token_admit_others(int fd, struct token_address *address)
{
	struct sockaddr_un own = { 0 };
	int err = sys(getsockname, fd, &own, &(socklen_t){ sizeof(own) });

	if (!err && !address->token.secret)
		err = choose_secret(fd, address);
	if (!err)
		err = sys(connect, fd, &(struct sockaddr){ AF_UNSPEC }, sizeof(struct sockaddr));
	if (!err)
		memcpy(&address->name, own.sun_path, NAME_SIZE);
	return err;
}

static struct sockaddr_un socket_address(const struct token_address *address)
{
	struct sockaddr_un result = { .sun_family = AF_UNIX };

	memcpy(result.sun_path + 1, (const char *)&address->name + 1, NAME_SIZE - 1);
	return result;
}

/* A sender checks whom the socket is connected to under the same kernel lock as it queues. */
int token_shut_out_others(int fd, struct token_address *address)
{
	struct sockaddr_un own = socket_address(address);
	int err = sys(connect, fd, &own, (long)ADDRESS_SIZE);

	if (!err)
		address->name = 0;
	return err;
}

int token_send(int fd, const struct token_address *address)
{
	struct sockaddr_un to = socket_address(address);

	return MIN(sys(sendto, fd, &address->token, sizeof(address->token), MSG_DONTWAIT,
		       address->name ? &to : NULL, address->name ? (long)ADDRESS_SIZE : 0L),
		   0);
}

int token_take(int fd, struct token *token)
{
	*token = (struct token){ 0 };
	return MIN(sys(recvfrom, fd, token, sizeof(*token), MSG_DONTWAIT, NULL, NULL), 0);
}
