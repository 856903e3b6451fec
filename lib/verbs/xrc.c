/*
 * XRC domains, and further handles on their QPs. A domain is not shared between processes: each
 * that creates one by a file has its own. The first holds a name, so that others can be told why.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "carrier/shm/slots.h"
#include "verbs/calls.h"

struct xrc_domain {
	struct list in_all;
	unsigned references;
	int fd; /* keeps the file's inode from being reused; -1 if there is no file */
	struct stat file;
	struct name name;
};

static struct list domains = LIST_INIT(domains);

void xrc_release_names(void)
{
	list_for_each_entry(struct xrc_domain, domain, &domains, in_all)
		name_release(&domain->name);
}

static void hang_up(struct name *name, int fd)
{
	sys(close, fd);
}

static int refuse_sharing(const char *what)
{
	log_warn("%s belongs to another process, and processes cannot share an XRC domain", what);
	return refuse(EOPNOTSUPP, "%s belongs to another process", what);
}

static int refuse_existing(void)
{
	return refuse(EINVAL, "the file already has an XRC domain, and oflags has O_EXCL");
}

static int claim(struct xrc_domain *domain, int flags)
{
	struct name_text name = name_format("xrcd/%ju/%ju", (uintmax_t)domain->file.st_dev,
					    (uintmax_t)domain->file.st_ino);
	int err = name_hold(&domain->name, name.text, hang_up);

	if (err != -EADDRINUSE)
		return err || flags & O_CREAT
			       ? err
			       : refuse(EAGAIN,
					"the file has no XRC domain, and oflags lacks O_CREAT");
	if (!(flags & O_CREAT))
		return refuse_sharing("the XRC domain of that file");
	return flags & O_EXCL ? refuse_existing() : 0;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static void free_domain(struct xrc_domain *domain)
{
	struct stat file;

	list_remove(&domain->in_all);
	name_release(&domain->name);
	/*
	 * Marking this descriptor would mark the program's file too, so it is recognised by its
	 * inode.
	 */
	if (!fstat(domain->fd, &file) && is_same_file(&file, &domain->file))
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
		domain->fd = sys(fcntl, fd, F_DUPFD_CLOEXEC, (long)descriptor_floor());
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
	list_for_each_entry(struct xrc_domain, domain, &domains, in_all)
		if (domain->fd >= 0 && is_same_file(&domain->file, file))
			return domain;
	return NULL;
}

/* The errors for a domain that is missing, or is there and should not be, are those of Linux. */
static int open_domain(int fd, int flags, struct xrc_domain **domain)
{
	struct stat file = { 0 };
	int err = process_enter_again();

	if (err)
		return err;
	if (fd != -1 && fstat(fd, &file))
		return refuse(EBADF, "fd %d is not open", fd);
	*domain = fd == -1 ? NULL : find(&file);
	if (!*domain)
		err = create(fd, &file, flags, domain);
	else if (flags & O_EXCL)
		err = refuse_existing();
	if (!err)
		(*domain)->references++;
	return err;
}

struct ibv_xrcd *soft_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	struct soft_xrcd *xrcd;
	int err;

	if (!attr || attr->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
		return verbs_null(refuse_null(attr)
					  ?: refuse(EINVAL,
						    "comp_mask must be IBV_XRCD_INIT_ATTR_FD and "
						    "IBV_XRCD_INIT_ATTR_OFLAGS"));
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
		return refuse(EBUSY, "the XRC domain is still used by %s",
			      users_of(xrcd, xrcd->users).text);
	if (--xrcd->domain->references == 0)
		free_domain(xrcd->domain);
	free(xrcd);
	return 0;
}

int soft_close_xrcd(struct ibv_xrcd *xrcd)
{
	if (POSTPONED(soft_close_xrcd, xrcd))
		return 0;
	return verbs_errno(LOCKED(close_xrcd(soft_xrcd(xrcd))));
}

static int open_qp(struct qp_handle *handle, uint32_t qpn)
{
	struct soft_qp *qp = qp_table_find(qpn);
	int err;

	if (!qp && number_is_foreign(qpn))
		return refuse_sharing("that QP number");
	if (!qp || qp->xrc_domain != handle->xrcd->domain)
		return refuse(EINVAL, "the XRC domain has no QP %#x", qpn);
	err = handle_add(&handle->handle, OBJECT_QP, &handle->ibv.handle);
	if (!err)
		qp_add_handle(qp, handle);
	return err;
}

static int check_open(const struct ibv_context *context, const struct ibv_qp_open_attr *attr)
{
	enum { NEEDED = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE };

	if ((attr->comp_mask & ~IBV_QP_OPEN_ATTR_CONTEXT) != NEEDED)
		return refuse(EINVAL, "comp_mask is %#x, and must cover qp_num, xrcd and qp_type",
			      attr->comp_mask);
	if (attr->qp_type != IBV_QPT_XRC_RECV)
		return refuse(EINVAL, "qp_type is %u, and only an XRC_RECV QP can be opened",
			      attr->qp_type);
	return check_part(context, attr, xrcd);
}

struct ibv_qp *soft_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
	int err = refuse_null(attr) ?: check_open(context, attr);
	struct qp_handle *handle;

	if (err)
		return verbs_null(err);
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
