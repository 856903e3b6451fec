#include "carrier/udp/groups.h"

#include <errno.h>
#include <stdlib.h>

#include "base/descriptor.h"
#include "carrier/udp/receive.h"
#include "runtime/loop.h"
#include "runtime/process.h"

struct group {
	struct list in_all;
	struct path at;
	int fd;
	struct watch *watch;
	struct list memberships;
};

/* Memberships on one interface share the socket's one membership there. */
struct membership {
	struct list in_group;
	struct group *group; /* NULL once groups_close() has closed it */
	unsigned ifindex;
};

static struct list groups = LIST_INIT(groups);
static unsigned group_count;

static void packets_ready(void *owner)
{
	const struct group *group = owner;

	udp_read_for_control(group->fd, &group->at);
}

static void close_group(struct group *group)
{
	watch_close(group->watch);
	list_remove(&group->in_all);
	group_count--;
	free(group);
}

void groups_close(void)
{
	list_for_each_entry(struct group, group, &groups, in_all) {
		for (struct list *member; (member = list_pop(&group->memberships));)
			container_of(member, struct membership, in_group)->group = NULL;
		close_group(group);
	}
}

static int open_group(const struct path *at, struct group **new)
{
	struct group *group = group_count < MAX_GROUPS ? malloc(sizeof(*group)) : NULL;
	int fd = group ? descriptor_adopt(udp_open_port(at, ROCE_PORT, false)) : -ENOMEM;
	struct watch *watch = fd < 0 ? NULL : watch_open(control_shard, fd, packets_ready, group);

	if (!watch) {
		free(group);
		return fd < 0 ? fd : -ENOMEM;
	}
	*group = (struct group){ .at = *at, .fd = fd, .watch = watch };
	list_init(&group->memberships);
	list_append(&groups, &group->in_all);
	group_count++;
	*new = group;
	return 0;
}

/* A group of link scope is a different one on each link. */
static struct group *find(const union ibv_gid *gid, unsigned ifindex)
{
	list_for_each_entry(struct group, group, &groups, in_all)
		if (gid_equal(&group->at.local, gid) &&
		    (!ifindex || !group->at.scope || group->at.scope == ifindex))
			return group;
	return NULL;
}

static unsigned usual_interface(const struct group *group, const union ibv_gid *gid)
{
	if (group)
		return container_of(group->memberships.next, struct membership, in_group)->ifindex;
	for (unsigned index = 0; index < HOST_MAX_ADDRESSES; index++) {
		const struct host_address *address = host_address_at(index);

		if (address && gid_is_ipv4(&address->gid) == gid_is_ipv4(gid))
			return address->ifindex;
	}
	return 0;
}

static bool is_joined_on(const struct group *group, unsigned ifindex)
{
	list_for_each_entry(struct membership, membership, &group->memberships, in_group)
		if (membership->ifindex == ifindex)
			return true;
	return false;
}

int group_join(const union ibv_gid *gid, unsigned ifindex, struct membership **membership)
{
	struct group *group = find(gid, ifindex);
	struct membership *new = malloc(sizeof(*new));
	int err = new ? process_start() : -ENOMEM;

	if (!ifindex)
		ifindex = usual_interface(group, gid);
	if (!err && !group)
		err = open_group(&(struct path){ .local = *gid,
						 .scope = gid_needs_scope(gid) ? ifindex : 0 },
				 &group);
	if (!err && !is_joined_on(group, ifindex))
		err = udp_set_membership(group->fd, gid, ifindex, true);
	if (err) {
		if (group && list_is_empty(&group->memberships))
			close_group(group);
		free(new);
		return err;
	}
	*new = (struct membership){ .group = group, .ifindex = ifindex };
	list_append(&group->memberships, &new->in_group);
	*membership = new;
	return 0;
}

void group_leave(struct membership *membership)
{
	struct group *group = membership ? membership->group : NULL;

	if (group) {
		list_remove(&membership->in_group);
		if (list_is_empty(&group->memberships))
			close_group(group);
		else if (!is_joined_on(group, membership->ifindex))
			udp_set_membership(group->fd, &group->at.local, membership->ifindex, false);
	}
	free(membership);
}
