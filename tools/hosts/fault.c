#include "fault.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "../command.h"
#include "base/items.h"

static bool read_group(const char **text, uint8_t *group)
{
	unsigned host;
	uint8_t networks;

	do {
		if (!host_read_name(text, &host, &networks))
			return false;
		group[host] |= networks;
	} while (item_read_word(text, ","));
	return true;
}

const char *target_read(struct target *target, const char *text)
{
	uint8_t networks[2] = { 0 };
	bool is_read;

	*target = (struct target){ 0 };
	is_read = read_group(&text, target->networks[0]);
	target->is_pair = item_read_word(&text, ":");
	if (!is_read || (target->is_pair && !read_group(&text, target->networks[1])) ||
	    !item_is_last(text))
		return "expected hosts, as in host2, host2-eth1, host2:host3 or host1,host2:host3";
	for (unsigned host = 1; host <= MAX_HOSTS; host++) {
		if (target->networks[0][host] && target->networks[1][host])
			return "a host is on both sides of the colon";
		networks[0] |= target->networks[0][host];
		networks[1] |= target->networks[1][host];
	}
	return target->is_pair && !(networks[0] & networks[1]) ? "the two sides share no network"
							       : NULL;
}

static bool is_word(const char *text, const char *word)
{
	return item_read_name(&text, word) && item_is_last(text);
}

/* Whether an item of a fault plan is one that applies to any frame. */
static bool is_for_frames(const char *item)
{
	return item_read_name(&item, "loss") || item_read_name(&item, "delay") ||
	       item_read_name(&item, "reorder") || item_read_name(&item, "duplicate");
}

static const char *read_plan(struct host_fault *fault, const char *text)
{
	g_auto(GStrv) items = g_strsplit(text, ",", 0);
	bool has_frame_item = false, has_other_item = false;

	for (char **item = items; *item; item++)
		if (is_for_frames(*item))
			has_frame_item = true;
		else if (!item_is_last(*item) && !item_read_name(&(const char *){ *item }, "seed"))
			has_other_item = true;
	fault->kind = has_frame_item ? HOST_IMPAIR : HOST_FOR_PROCESSES;
	if (!has_frame_item)
		return NULL;
	if (has_other_item)
		return "only loss=, delay=, reorder=, duplicate= and seed= go together on a "
		       "network";
	return fault_plan_read(&fault->plan, text, &(const char *){ NULL });
}

const char *host_fault_read(struct host_fault *fault, const char *text)
{
	static const char *const words[] = {
		[HOST_ISOLATE] = "isolate", [HOST_HEAL] = "heal", [HOST_CRASH] = "crash"
	};

	*fault = (struct host_fault){ 0 };
	for (; fault->kind < G_N_ELEMENTS(words); fault->kind++)
		if (is_word(text, words[fault->kind]))
			return NULL;
	fault->kind = HOST_IMPAIR;
	fault->is_none = is_word(text, "none");
	return fault->is_none ? NULL : read_plan(fault, text);
}

char *host_fault_send(const char *target, const char *fault)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = { AF_UNIX, FAULT_SOCKET };
	struct fault_request request = { 0 };
	char reply[FAULT_TEXT_SIZE] = "";

	g_strlcpy(request.target, target, sizeof(request.target));
	g_strlcpy(request.fault, fault, sizeof(request.fault));
	if (connect(fd, &address, sizeof(address)) ||
	    send(fd, &request, sizeof(request), MSG_NOSIGNAL) < 0 ||
	    recv(fd, reply, sizeof(reply) - 1, 0) < 0)
		snprintf(reply, sizeof(reply), "cannot reach urcm hosts: %s", strerror(errno));
	close(fd);
	return *reply ? g_strdup(reply) : NULL;
}
