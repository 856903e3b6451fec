/*
 * XRC domains. A file's domain exists while any process has it. Each such process holds one of the
 * names xrcd/DEVICE/INODE/N, so that the others can tell.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "base/sys.h"
#include "verbs/calls.h"
#include "verbs/xrc.h"

enum { MAX_SHARERS = 1024 };

static struct list domains = LIST_INIT(domains);

static struct xrc_file file_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) ? (struct xrc_file){ 0 }
				  : (struct xrc_file){ status.st_dev, status.st_ino };
}

static struct xrc_domain *find(struct xrc_file file)
{
	list_for_each_entry(struct xrc_domain, domain, &domains, in_all)
		if (xrc_is_same_file(domain->file, file))
			return domain;
	return NULL;
}

struct xrc_domain *xrc_find_domain(struct xrc_file file)
{
	struct xrc_domain *domain = find(file);

	return domain && domain->opened ? domain : NULL;
}

/* Names */

static struct name_text name_of(struct xrc_file file, unsigned number)
{
	return name_format("xrcd/%" PRIu64 "/%" PRIu64 "/%u", file.device, file.inode, number);
}

/* Returns 1 if any process has the domain, 0 if none has, or -errno. */
static int is_held(struct xrc_file file)
{
	for (unsigned i = 0; i < MAX_SHARERS; i++) {
		int fd = name_connect(name_of(file, i).text);

		if (fd >= 0)
			sys(close, fd);
		if (fd != -ECONNREFUSED)
			return fd >= 0 || fd == -EAGAIN ? 1 : fd;
	}
	return 0;
}

static void hang_up(struct name *name, int fd)
{
	sys(close, fd);
}

static int refuse_existing(void)
{
	return refuse(EINVAL, "the file already has an XRC domain, and oflags has O_EXCL");
}

/* The errors are Linux's. Of two processes that race with O_EXCL, only one gets the first name. */
static int join(struct xrc_domain *domain, int flags)
{
	int exists = (flags & (O_CREAT | O_EXCL)) == O_CREAT ? 0 : is_held(domain->file);

	if (exists < 0)
		return exists;
	if (!exists && !(flags & O_CREAT))
		return refuse(EAGAIN, "the file has no XRC domain, and oflags lacks O_CREAT");
	if (exists && flags & O_EXCL)
		return refuse_existing();
	for (unsigned i = 0; i < MAX_SHARERS; i++) {
		int err = name_hold(&domain->name, name_of(domain->file, i).text, hang_up);

		if (err != -EADDRINUSE)
			return err;
		if (flags & O_EXCL)
			return refuse_existing();
	}
	return refuse(ENOMEM, "%d processes have the XRC domain already", MAX_SHARERS);
}

void xrc_release_names(void)
{
	list_for_each_entry(struct xrc_domain, domain, &domains, in_all)
		name_release(&domain->name);
}

/* Lifetime */

static void free_if_unused(struct xrc_domain *domain)
{
	if (domain->opened || domain->targets)
		return;
	list_remove(&domain->in_all);
	name_release(&domain->name);
	/* Marking the descriptor would mark the program's file too, so it is known by its inode. */
	if (xrc_is_same_file(file_of(domain->fd), domain->file))
		sys(close, domain->fd);
	free(domain);
}

void xrc_domain_add_targets(struct xrc_domain *domain, int count)
{
	domain->targets += count;
	free_if_unused(domain);
}

static int share(struct xrc_domain *domain, int fd, int flags)
{
	int err;

	if (domain->name.watch)
		return flags & O_EXCL ? refuse_existing() : 0;
	if (domain->fd < 0)
		domain->fd = sys(fcntl, fd, F_DUPFD_CLOEXEC, (long)descriptor_floor());
	shard_lock(XRC_SHARD);
	err = domain->fd < 0 ? domain->fd : polling_start(XRC_SHARD);
	shard_unlock(XRC_SHARD);
	return err ?: join(domain, flags);
}

static int open_domain(struct soft_xrcd *xrcd, int fd, int flags)
{
	struct xrc_file file = file_of(fd);
	struct xrc_domain *domain;
	int err = process_enter_again();

	if (err)
		return err;
	if (fd != -1 && !file.inode)
		return refuse(EBADF, "fd %d is not open", fd);
	domain = find(file);
	if (!domain) {
		domain = malloc(sizeof(*domain));
		if (!domain)
			return -ENOMEM;
		*domain = (struct xrc_domain){ .file = file,
					       .fd = -1,
					       .device = soft_device(xrcd->ibv.context->device) };
		list_append(&domains, &domain->in_all);
	}
	err = fd == -1 ? 0 : share(domain, fd, flags);
	domain->opened += !err;
	xrcd->domain = domain;
	free_if_unused(domain);
	return err;
}

struct ibv_xrcd *soft_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	WATCH_CALL(ibv_open_xrcd, verbs_null);
	int err = refuse_null(attr);
	struct soft_xrcd *xrcd;

	if (!err && attr->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
		err = refuse(EINVAL, "comp_mask must be IBV_XRCD_INIT_ATTR_FD and "
				     "IBV_XRCD_INIT_ATTR_OFLAGS");
	xrcd = err ? verbs_null(err) : calloc(1, sizeof(*xrcd));
	if (!xrcd)
		return NULL;
	xrcd->ibv.context = context;
	err = LOCKED(open_domain(xrcd, attr->fd, attr->oflags));
	if (err) {
		free(xrcd);
		return verbs_null(err);
	}
	return &xrcd->ibv;
}

static int close_xrcd(struct soft_xrcd *xrcd)
{
	if (xrcd->users)
		return refuse(EBUSY, "the XRC domain is still used by %s",
			      users_of(xrcd, xrcd->users).text);
	if (xrcd->domain->opened == 1)
		xrc_dismiss_deputies(xrcd->domain, 0);
	xrcd->domain->opened--;
	free_if_unused(xrcd->domain);
	free(xrcd);
	return 0;
}

int soft_close_xrcd(struct ibv_xrcd *xrcd)
{
	WATCH_CALL(ibv_close_xrcd, verbs_errno);
	if (POSTPONED(soft_close_xrcd, xrcd))
		return 0;
	return verbs_errno(LOCKED(close_xrcd(soft_xrcd(xrcd))));
}
