/*
 * XRC domains, and further handles on their QPs. A domain is not shared between processes: each
 * that creates one by a file has its own. The first holds a name, so that others can be told why.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/sys.h"
#include "device/internal.h"
#include "device/numbers.h"
#include "runtime/name.h"

struct xrc_domain {
	struct list in_all;
	unsigned references;
	int fd; /* keeps the file's inode from being reused; -1 if there is no file */
	struct stat file;
	struct name name;
};

static struct list domains = LIST_INIT(domains);

static void release_names_in_child(struct task *hook)
{
	list_for_each(node, &domains)
		name_release(&container_of(node, struct xrc_domain, in_all)->name);
}

static void hang_up(struct name *name, int fd)
{
	sys(close, fd);
}

static int refuse_sharing(const char *what)
{
	log_warn("%s belongs to another process, and processes cannot share an XRC domain", what);
	return -EOPNOTSUPP;
}

static int claim(struct xrc_domain *domain, int flags)
{
	static struct task fork_hook = { .run = release_names_in_child };
	char name[NAME_MAX_LENGTH];
	int err = fabric_start();

	snprintf(name, sizeof(name), "xrcd/%ju/%ju", (uintmax_t)domain->file.st_dev,
		 (uintmax_t)domain->file.st_ino);
	engine_on_fork(&fork_hook);
	if (!err)
		err = name_hold(&domain->name, name, hang_up);
	if (err != -EADDRINUSE)
		return err || flags & O_CREAT ? err : -EAGAIN;
	if (!(flags & O_CREAT))
		return refuse_sharing("the XRC domain of that file");
	return flags & O_EXCL ? -EINVAL : 0;
}

static void free_domain(struct xrc_domain *domain)
{
	list_remove(&domain->in_all);
	name_release(&domain->name);
	sys(close, domain->fd);
	free(domain);
}

static int create(int fd, const struct stat *file, int flags, struct xrc_domain **new)
{
	struct xrc_domain *domain = malloc(sizeof(*domain));
	int err = 0;

	if (!domain)
		return -ENOMEM;
	*domain = (struct xrc_domain){ .fd = -1, .file = *file };
	if (fd != -1) {
		domain->fd = sys(fcntl, fd, F_DUPFD_CLOEXEC, 0L);
		err = domain->fd < 0 ? domain->fd : claim(domain, flags);
	}
	if (err) {
		free_domain(domain);
		return err;
	}
	list_append(&domains, &domain->in_all);
	*new = domain;
	return 0;
}

static struct xrc_domain *find(const struct stat *file)
{
	list_for_each(node, &domains) {
		struct xrc_domain *domain = container_of(node, struct xrc_domain, in_all);

		if (domain->fd >= 0 && domain->file.st_dev == file->st_dev &&
		    domain->file.st_ino == file->st_ino)
			return domain;
	}
	return NULL;
}

/* The errors for a domain that is missing, or is there and should not be, are those of Linux. */
static int open_domain(int fd, int flags, struct xrc_domain **domain)
{
	struct stat file = { 0 };
	int err = 0;

	if (fd != -1 && fstat(fd, &file))
		return -EBADF;
	*domain = fd == -1 ? NULL : find(&file);
	if (!*domain)
		err = create(fd, &file, flags, domain);
	else if (flags & O_EXCL)
		err = -EINVAL;
	if (!err)
		(*domain)->references++;
	return err;
}

struct ibv_xrcd *soft_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	struct soft_xrcd *xrcd;
	int err;

	if (!attr || attr->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
		return verbs_null(-EINVAL);
	xrcd = calloc(1, sizeof(*xrcd));
	err = xrcd ? LOCKED(open_domain(attr->fd, attr->oflags, &xrcd->domain)) : -ENOMEM;
	if (err) {
		free(xrcd);
		return verbs_null(err);
	}
	xrcd->ibv.context = context;
	return &xrcd->ibv;
}

static int close_xrcd(struct soft_xrcd *xrcd)
{
	if (xrcd->users)
		return -EBUSY;
	if (--xrcd->domain->references == 0)
		free_domain(xrcd->domain);
	free(xrcd);
	return 0;
}

int soft_close_xrcd(struct ibv_xrcd *xrcd)
{
	return verbs_errno(LOCKED(close_xrcd(soft_xrcd(xrcd))));
}

static int open_qp(struct qp_handle *handle, uint32_t qpn)
{
	struct soft_qp *qp = qp_table_find(qpn);
	int err;

	if (!qp && number_is_foreign(qpn))
		return refuse_sharing("that QP number");
	if (!qp || qp->xrc_domain != handle->xrcd->domain)
		return -EINVAL;
	err = handle_add(&handle->handle, OBJECT_QP, &handle->ibv.handle);
	if (!err)
		qp_add_handle(qp, handle);
	return err;
}

struct ibv_qp *soft_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	enum { NEEDED = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE };
	struct qp_handle *handle;
	int err;

	if (!attr || (attr->comp_mask & ~IBV_QP_OPEN_ATTR_CONTEXT) != NEEDED ||
	    attr->qp_type != IBV_QPT_XRC_RECV || !attr->xrcd || attr->xrcd->context != context)
		return verbs_null(-EINVAL);
	handle = calloc(1, sizeof(*handle));
	if (!handle)
		return NULL;
	handle->ibv.context = context;
	handle->ibv.qp_context =
		attr->comp_mask & IBV_QP_OPEN_ATTR_CONTEXT ? attr->qp_context : NULL;
	handle->xrcd = soft_xrcd(attr->xrcd);
	err = LOCKED(open_qp(handle, attr->qp_num));
	if (err) {
		free(handle);
		return verbs_null(err);
	}
	return &handle->ibv;
}
