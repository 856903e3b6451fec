/* Device memory, which the program reaches only by copies and by work requests. */
#include <stdlib.h>

#include "strict/late_write.h"
#include "verbs/calls.h"

/* A ConnectX copies whole words, and allocates in blocks. */
enum { WORD_SIZE = 4, BLOCK_SIZE = 64, MAX_LOG_ALIGNMENT = 12 };

struct soft_dm {
	struct ibv_dm ibv;
	uint8_t *bytes;
	size_t length;
	unsigned users;
};

#define soft_dm(dm) container_of(dm, struct soft_dm, ibv)

static const struct object_type dm_type = { "device memory block", free };

static size_t allocated_bytes;

static int check_range(const struct soft_dm *dm, uint64_t offset, size_t length)
{
	if (offset <= dm->length && length <= dm->length - offset)
		return 0;
	return refuse(EFAULT, "%zu bytes from offset %ju are outside the %zu of the device memory",
		      length, (uintmax_t)offset, dm->length);
}

static int check_copy(struct ibv_dm *dm, uint64_t offset, size_t length)
{
	int err = lifetime_check(dm) ?: check_range(soft_dm(dm), offset, length);

	if (!err && (offset | length) % WORD_SIZE)
		return refuse(EINVAL, "the offset and the length must be multiples of 4");
	return err;
}

static int soft_memcpy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	WATCH_CALL(ibv_memcpy_to_dm, verbs_errno);
	int err = check_copy(dm, offset, length);

	late_write_land();
	if (!err)
		memcpy(soft_dm(dm)->bytes + offset, from, length);
	return verbs_errno(err);
}

static int soft_memcpy_from_dm(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	WATCH_CALL(ibv_memcpy_from_dm, verbs_errno);
	int err = check_copy(dm, offset, length);

	late_write_land();
	if (!err)
		memcpy(to, soft_dm(dm)->bytes + offset, length);
	return verbs_errno(err);
}

static int take_room(size_t length)
{
	if (length > MAX_DEVICE_MEMORY - allocated_bytes)
		return refuse(ENOMEM, "%zu of the %d bytes of device memory are in use",
			      allocated_bytes, MAX_DEVICE_MEMORY);
	allocated_bytes += roundup(length, BLOCK_SIZE);
	return 0;
}

static int check_request(const struct ibv_alloc_dm_attr *attr)
{
	int err = attr->length ? refuse_above("length", attr->length, MAX_DEVICE_MEMORY)
			       : refuse(EINVAL, "length is 0");

	if (err)
		return err;
	return refuse_above("comp_mask", attr->comp_mask, 0)
		       ?: refuse_above("log_align_req", attr->log_align_req, MAX_LOG_ALIGNMENT);
}

struct ibv_dm *soft_alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	WATCH_CALL(ibv_alloc_dm, verbs_null);
	int err = context_check(context) ?: refuse_null(attr) ?: check_request(attr);
	struct soft_dm *dm = err ? verbs_null(err) : malloc(sizeof(*dm));

	if (!dm)
		return NULL;
	*dm = (struct soft_dm){ { context, soft_memcpy_to_dm, soft_memcpy_from_dm },
				calloc(1, attr->length),
				attr->length };
	err = dm->bytes ? LOCKED(take_room(dm->length)) : -ENOMEM;
	if (err) {
		free(dm->bytes);
		free(dm);
		return verbs_null(err);
	}
	lifetime_begin(&dm_type, dm);
	return &dm->ibv;
}

static int withdraw(struct soft_dm *dm)
{
	if (dm->users)
		return refuse(EBUSY, "the device memory still has %u region(s)", dm->users);
	allocated_bytes -= roundup(dm->length, BLOCK_SIZE);
	return 0;
}

int soft_free_dm(struct ibv_dm *dm)
{
	WATCH_CALL(ibv_free_dm, verbs_errno);
	int err = lifetime_check(dm);

	if (err || POSTPONED(soft_free_dm, dm))
		return verbs_errno(err);
	err = LOCKED(withdraw(soft_dm(dm)));
	if (err)
		return verbs_errno(err);
	free(soft_dm(dm)->bytes);
	lifetime_end(&dm_type, dm);
	return 0;
}

struct ibv_mr *soft_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length,
			      unsigned access)
{
	WATCH_CALL(ibv_reg_dm_mr, verbs_null);
	int err = refuse_null(dm) ?: lifetime_check(dm);

	if (!err && check_range(soft_dm(dm), offset, length))
		err = refuse(EINVAL, "%s", reason_text());
	if (!err &&
	    (access & (IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND)) != IBV_ACCESS_ZERO_BASED)
		err = refuse(
			EINVAL,
			"access must have IBV_ACCESS_ZERO_BASED, and not IBV_ACCESS_ON_DEMAND");
	if (err)
		return verbs_null(err);
	return mr_in_device_memory(pd, soft_dm(dm)->bytes + offset, length, access,
				   &soft_dm(dm)->users);
}
