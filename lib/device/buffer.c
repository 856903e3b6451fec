/* Buffers that the device allocates for the program, and ibv_reg_mr_ex(), which can name one. */
#include <stdlib.h>
#include <sys/mman.h>

#include "device/internal.h"

struct ibv_buf {
	struct ibv_pd *pd;
	void *start;
	size_t size;
};

/* The memory is page-aligned and zeroed. */
EXPORT void *verbs_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **buf)
{
	struct ibv_buf *new = pd &&size &&buf ? malloc(sizeof(*new)) : verbs_null(-EINVAL);
	void *start;

	if (!new)
		return NULL;
	start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (start == MAP_FAILED) {
		free(new);
		return verbs_null(-ENOMEM);
	}
	*new = (struct ibv_buf){ pd, start, size };
	*buf = new;
	return start;
}

EXPORT void verbs_free_buf(struct ibv_buf *buf)
{
	if (buf)
		munmap(buf->start, buf->size);
	free(buf);
}

/* ENODATA is the documented answer for a buffer of ordinary memory. */
EXPORT int verbs_export_buf_dmabuf_fd(struct ibv_buf *buf)
{
	return verbs_minus_one(buf ? -ENODATA : -EINVAL);
}

static bool contains(const struct ibv_buf *buf, const void *address, size_t length)
{
	uintptr_t offset = (uintptr_t)address - (uintptr_t)buf->start;

	return offset <= buf->size && length <= buf->size - offset;
}

static int check(const struct ibv_pd *pd, const struct mr_init_attr *attr)
{
	enum { FD_PARTS = REG_MR_MASK_FD | REG_MR_MASK_FD_OFFSET };
	uint64_t mask = attr->comp_mask;

	/* The memory is named by an address or by a dma-buf descriptor, and never by both. */
	if (mask & REG_MR_MASK_ADDR ? mask & FD_PARTS
				    : !(mask & REG_MR_MASK_FD) || mask & REG_MR_MASK_BUF)
		return -EINVAL;
	if (mask & ~(uint64_t)(REG_MR_MASK_ADDR | REG_MR_MASK_IOVA | REG_MR_MASK_BUF))
		return -EOPNOTSUPP;
	if (mask & REG_MR_MASK_BUF &&
	    (!attr->buf || attr->buf->pd != pd || !contains(attr->buf, attr->addr, attr->length)))
		return -EINVAL;
	return 0;
}

EXPORT struct ibv_mr *verbs_reg_mr_ex(struct ibv_pd *pd, struct mr_init_attr *attr)
{
	int err = attr ? check(pd, attr) : -EINVAL;

	if (err)
		return verbs_null(err);
	return ibv_reg_mr_iova2(pd, attr->addr, attr->length,
				attr->comp_mask & REG_MR_MASK_IOVA ? attr->iova
								   : (uintptr_t)attr->addr,
				attr->access);
}

EXPORT struct ibv_mr *verbs_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buf, void *addr,
				       size_t length, int access)
{
	struct mr_init_attr attr = { .comp_mask = REG_MR_MASK_ADDR | REG_MR_MASK_BUF,
				     .buf = buf,
				     .addr = addr,
				     .length = length,
				     .access = access };

	return verbs_reg_mr_ex(pd, &attr);
}
