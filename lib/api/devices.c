/* The devices that ids can be bound to. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "api/api.h"

/* Ends with an entry that has no context. Published whole, so that a fork cannot split it. */
static struct device *_Atomic devices;

static void close_device(struct device *device)
{
	if (device->pd)
		ibv_dealloc_pd(device->pd);
	ibv_close_device(device->verbs);
	*device = (struct device){ 0 };
}

static int open_device(struct ibv_device *ibv, struct device *device)
{
	struct ibv_device_attr attr;
	int err;

	device->verbs = ibv_open_device(ibv);
	if (!device->verbs)
		return api_last_error();
	device->pd = ibv_alloc_pd(device->verbs);
	if (!device->pd || ibv_query_device(device->verbs, &attr)) {
		err = api_last_error();
		close_device(device);
		return err;
	}
	device->guid = attr.node_guid;
	device->max_responder_resources = MIN(attr.max_qp_rd_atom, UINT8_MAX);
	device->max_initiator_depth = MIN(attr.max_qp_init_rd_atom, UINT8_MAX);
	return 0;
}

/* A device that fails to open does not hide the others. */
static int open_all(struct ibv_device **list, struct device *opened)
{
	struct device *next = opened;
	int err = -ENODEV;

	for (; *list; list++) {
		err = open_device(*list, next);
		next += !err;
	}
	return opened->verbs ? 0 : err;
}

int devices_open(void)
{
	struct device *opened, *none = NULL;
	struct ibv_device **list;
	int count, err;

	if (devices)
		return 0;
	list = ibv_get_device_list(&count);
	if (!list)
		return errno == ENOMEM ? -ENOMEM : -ENODEV;
	opened = calloc(count + 1, sizeof(*opened));
	err = opened ? open_all(list, opened) : -ENOMEM;
	ibv_free_device_list(list);
	if (!err && atomic_compare_exchange_strong(&devices, &none, opened))
		return 0;
	for (struct device *device = opened; device && device->verbs; device++)
		close_device(device);
	free(opened);
	return err;
}

struct device *device_find(int index, __be64 guid)
{
	for (struct device *device = devices; device->verbs; device++) {
		int own_index = ibv_get_device_index(device->verbs->device);

		if (index >= 0 && own_index >= 0 ? own_index == index
						 : !guid || device->guid == guid)
			return device;
	}
	return NULL;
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

EXPORT struct ibv_context **rdma_get_devices(int *num_devices)
{
	struct ibv_context **list = NULL;
	int count = 0;

	if (!api_result(devices_open())) {
		while (devices[count].verbs)
			count++;
		list = calloc(count + 1, sizeof(struct ibv_context *));
	}
	for (int i = 0; list && i < count; i++)
		list[i] = devices[i].verbs;
	if (num_devices)
		*num_devices = list ? count : 0;
	return list;
}

EXPORT void rdma_free_devices(struct ibv_context **list)
{
	free(list);
}
