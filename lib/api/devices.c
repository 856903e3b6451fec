/*
 * The devices that ids can be bound to. A kernel device is opened only when it is needed, because
 * some drivers cannot remove a device while a process has it open.
 */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "api/api.h"
#include "base/checkers.h"
#include "base/log.h"

/* A list that only grows, at its head. It has no lock, so a fork cannot leave one held. */
static struct device *_Atomic open_devices;

static void close_device(struct device *device)
{
	if (device->pd)
		ibv_dealloc_pd(device->pd);
	if (device->verbs)
		ibv_close_device(device->verbs);
	free(device);
}

static int open_device(struct ibv_device *ibv, struct device **opened)
{
	struct device *device = calloc(1, sizeof(*device));
	struct ibv_device_attr attr;

	if (!device)
		return -ENOMEM;
	device->verbs = ibv_open_device(ibv);
	device->pd = device->verbs ? ibv_alloc_pd(device->verbs) : NULL;
	if (!device->pd || ibv_query_device(device->verbs, &attr)) {
		int err = api_last_error();

		close_device(device);
		return err;
	}
	/* These two are the library's, and stay until exit. */
	lifetime_forget(device->verbs);
	lifetime_forget(device->pd);
	device->guid = attr.node_guid;
	device->max_responder_resources = MIN(attr.max_qp_rd_atom, UINT8_MAX);
	device->max_initiator_depth = MIN(attr.max_qp_init_rd_atom, UINT8_MAX);
	*opened = device;
	return 0;
}

/* libibverbs lists a device by the same pointer for as long as a context has it open. */
static struct device *search(struct device *head, const struct ibv_device *ibv)
{
	checkers_happens_after(&open_devices);
	while (head && head->verbs->device != ibv)
		head = head->next;
	return head;
}

/* If two threads open a device at once, the loser closes its context and takes the winner's. */
static int find_or_open(struct ibv_device *ibv, struct device **found)
{
	struct device *head = open_devices, *device = NULL;
	int err;

	*found = search(head, ibv);
	if (*found)
		return 0;
	err = open_device(ibv, &device);
	if (err)
		return err;
	do {
		device->next = head;
		*found = search(head, ibv);
		checkers_happens_before(&open_devices);
	} while (!*found && !atomic_compare_exchange_strong(&open_devices, &head, device));
	if (*found)
		close_device(device);
	else
		*found = device;
	return 0;
}

static int list_devices(struct ibv_device ***list, int *count)
{
	*list = ibv_get_device_list(count);
	if (!*list)
		return errno == ENOMEM || errno == EMFILE || errno == ENFILE
			       ? -errno
			       : refuse(ENODEV, "ibv_get_device_list has failed");
	return 0;
}

static bool is_kernel_device(const struct ibv_device *ibv)
{
	return strncmp(ibv->dev_name, "uverbs", strlen("uverbs")) == 0;
}

/* A software device is never removed, so open it now, while the caller can be told of a failure. */
int devices_check(void)
{
	struct ibv_device **list;
	int count, err;

	if (open_devices)
		return 0;
	err = list_devices(&list, &count);
	if (err)
		return err;
	if (count == 0)
		err = refuse(ENODEV, "there is no RDMA device");
	else if (!is_kernel_device(list[0]))
		err = find_or_open(list[0], &(struct device *){ NULL });
	ibv_free_device_list(list);
	return err;
}

static bool matches(struct ibv_device *ibv, __be64 own_guid, int index, __be64 guid)
{
	int own_index = ibv_get_device_index(ibv);

	return index >= 0 && own_index >= 0 ? own_index == index : !guid || own_guid == guid;
}

int device_get(int index, __be64 guid, struct device **device)
{
	struct ibv_device **list, **ibv;
	int count, err;

	for (*device = open_devices; *device; *device = (*device)->next)
		if (matches((*device)->verbs->device, (*device)->guid, index, guid))
			return 0;
	/* List the devices again, since this one may have appeared after the last time. */
	err = list_devices(&list, &count);
	if (err)
		return err;
	for (ibv = list; *ibv && !matches(*ibv, ibv_get_device_guid(*ibv), index, guid); ibv++)
		continue;
	err = *ibv ? find_or_open(*ibv, device)
		   : refuse(ENODEV, "the id's device, of index %d, is not in the list of devices",
			    index);
	if (err)
		log_warn("cannot open the RDMA device %s: %s",
			 *ibv ? (*ibv)->name : "of an address", strerrordesc_np(-err));
	ibv_free_device_list(list);
	return err;
}

struct ibv_xrcd *device_xrcd(struct device *device)
{
	struct ibv_xrcd_init_attr attr = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1,
					   O_CREAT };
	struct ibv_xrcd *opened = device->xrcd ? NULL : ibv_open_xrcd(device->verbs, &attr),
			*none = NULL;

	if (opened && !atomic_compare_exchange_strong(&device->xrcd, &none, opened))
		ibv_close_xrcd(opened);
	return device->xrcd;
}

/* The kernel numbers devices as they appear. Where libibverbs gives no number, the GUID serves. */
static uint64_t rank_of(struct ibv_device *ibv)
{
	int index = ibv_get_device_index(ibv);

	return index >= 0 ? (uint64_t)index : be64toh(ibv_get_device_guid(ibv));
}

static int compare_ranks(const void *a, const void *b)
{
	uint64_t first = rank_of(*(struct ibv_device *const *)a);
	uint64_t second = rank_of(*(struct ibv_device *const *)b);

	return (first > second) - (first < second);
}

/* Returns how many opened, or -errno if none did. A broken device does not hide the others. */
static int open_all(struct ibv_device **list, struct ibv_context **contexts)
{
	int count = 0, err = refuse(ENODEV, "there is no RDMA device");

	for (; *list; list++) {
		struct device *device;

		err = find_or_open(*list, &device);
		if (!err)
			contexts[count++] = device->verbs;
	}
	return count ? count : err;
}

EXPORT struct ibv_context **rdma_get_devices(int *num_devices)
{
	if (num_devices)
		*num_devices = 0;
	WATCH_CALL(rdma_get_devices, api_null);
	struct ibv_context **contexts = NULL;
	struct ibv_device **list;
	int count, result = list_devices(&list, &count);

	if (!result) {
		/* After a hot-plug, libibverbs' list is no longer in the kernel's order. */
		if (count && is_kernel_device(list[0]))
			qsort(list, count, sizeof(struct ibv_device *), compare_ranks);
		contexts = calloc(count + 1, sizeof(struct ibv_context *));
		result = contexts ? open_all(list, contexts) : -ENOMEM;
		ibv_free_device_list(list);
	}
	if (num_devices && result > 0)
		*num_devices = result;
	if (result > 0)
		return contexts;
	free(contexts);
	return api_null(result);
}

EXPORT void rdma_free_devices(struct ibv_context **list)
{
	free(list);
}
