#include "preload/paths/listing.h"

#include <errno.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/util.h"
#include "host/counters.h"
#include "wire/bytes.h"
#include "wire/gid.h"

/* Where entries go, and the directory that their names are relative to. */
struct place {
	FILE *out;
	char directory[2 * IBV_SYSFS_NAME_MAX + 64];
};

__attribute__((format(printf, 2, 3))) static struct place place_at(FILE *out, const char *format,
								   ...)
{
	struct place place = { out };
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(place.directory, sizeof(place.directory), format, arguments);
	va_end(arguments);
	return place;
}

static void add_entry(const struct place *place, enum listing_kind kind, const char *name,
		      const char *text)
{
	fprintf(place->out, "%c%s/%s%c%s%c", kind, place->directory, name, '\0', text, '\0');
}

/* A file of one line. */
__attribute__((format(printf, 3, 4))) static void
add_file(const struct place *place, const char *name, const char *format, ...)
{
	va_list arguments;
	char line[128];

	va_start(arguments, format);
	vsnprintf(line, sizeof(line) - 1, format, arguments);
	va_end(arguments);
	memcpy(line + strlen(line), "\n", sizeof("\n"));
	add_entry(place, LISTING_FILE, name, line);
}

/* A GUID or a GID, in groups of four hexadecimal digits. */
static void add_hex(const struct place *place, const char *name, const void *bytes, size_t size)
{
	char text[sizeof(union ibv_gid) / 2 * sizeof("0000")];

	for (size_t i = 0, length = 0; i < size; i += 2)
		length += sprintf(text + length, "%s%04x", i ? ":" : "",
				  (unsigned)get_be((const uint8_t *)bytes + i, 2));
	add_file(place, name, "%s", text);
}

#define NAME_OF(names, index) ((size_t)(index) < ARRAY_SIZE(names) ? (names)[index] : "<unknown>")

static void add_states(const struct place *port, const struct ibv_port_attr *attr)
{
	static const char *const states[] = { "NOP", "DOWN", "INIT", "ARMED", "ACTIVE" };
	static const char *const physical[] = {
		"<unknown>", "Sleep", "Polling", "Disabled", "PortConfigurationTraining", "LinkUp"
	};

	add_file(port, "state", "%d: %s", attr->state, NAME_OF(states, attr->state));
	add_file(port, "phys_state", "%d: %s", attr->phys_state,
		 NAME_OF(physical, attr->phys_state));
}

/* The width and the speed each have one bit set, whose position is the index into these tables. */
static void add_rate(const struct place *port, const struct ibv_port_attr *attr)
{
	static const unsigned lanes[] = { 1, 4, 8, 12, 2 };
	static const struct {
		const char *name;
		unsigned lane_100_mbps;
	} speeds[] = { { "SDR", 25 },  { "DDR", 50 },  { "QDR", 100 }, { "FDR10", 100 },
		       { "FDR", 140 }, { "EDR", 250 }, { "HDR", 500 }, { "NDR", 1000 } };
	unsigned width = __builtin_ffs(attr->active_width) - 1,
		 speed = __builtin_ffs(attr->active_speed) - 1, rate;

	if (width >= ARRAY_SIZE(lanes) || speed >= ARRAY_SIZE(speeds))
		return;
	rate = lanes[width] * speeds[speed].lane_100_mbps;
	add_file(port, "rate", "%u%s Gb/sec (%uX %s)", rate / 10, rate % 10 ? ".5" : "",
		 lanes[width], speeds[speed].name);
}

/* Only entries that are in use get files. Sets @interface to that of the first, if it is empty. */
static void add_gids(const struct place *port, struct ibv_context *context, uint8_t port_num,
		     int count, char interface[IF_NAMESIZE])
{
	struct place gids = place_at(port->out, "%s/gids", port->directory);
	struct place types = place_at(port->out, "%s/gid_attrs/types", port->directory);
	struct place ndevs = place_at(port->out, "%s/gid_attrs/ndevs", port->directory);

	for (int index = 0; index < count; index++) {
		char name[16], ndev[IF_NAMESIZE];
		struct ibv_gid_entry entry;

		if (ibv_query_gid_ex(context, port_num, index, &entry, 0) ||
		    !if_indextoname(entry.ndev_ifindex, ndev))
			continue;
		snprintf(name, sizeof(name), "%d", index);
		add_hex(&gids, name, &entry.gid, sizeof(entry.gid));
		add_file(&types, name,
			 entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
		add_file(&ndevs, name, "%s", ndev);
		if (!interface[0])
			memcpy(interface, ndev, sizeof(ndev));
	}
}

/* The counters change all the time, so they are outside the tree, which never does. */
static void add_counters(const struct place *port, struct ibv_device *device)
{
	char directory[SCRATCH_PATH_SIZE];

	if (!counters_create(ibv_get_device_guid(device), directory))
		add_entry(port, LISTING_SYMLINK, "counters", directory);
}

static int add_port(const struct place *device, struct ibv_context *context, uint8_t port_num)
{
	struct place port = place_at(device->out, "%s/ports/%u", device->directory, port_num);
	struct place net = place_at(device->out, "%s/device/net", device->directory);
	char interface[IF_NAMESIZE] = "";
	struct ibv_port_attr attr;
	__be16 pkey;

	if (ibv_query_port(context, port_num, &attr) || ibv_query_pkey(context, port_num, 0, &pkey))
		return -errno;
	add_states(&port, &attr);
	add_rate(&port, &attr);
	add_file(&port, "link_layer",
		 attr.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand");
	add_file(&port, "cap_mask", "0x%08x", attr.port_cap_flags);
	add_file(&port, "lid", "0x%x", attr.lid);
	add_file(&port, "lid_mask_count", "%u", attr.lmc);
	add_file(&port, "sm_lid", "0x%x", attr.sm_lid);
	add_file(&port, "sm_sl", "%u", attr.sm_sl);
	add_file(&port, "pkeys/0", "0x%04x", be16toh(pkey));
	add_counters(&port, context->device);
	add_gids(&port, context, port_num, attr.gid_tbl_len, interface);
	add_entry(&net, LISTING_DIRECTORY, interface, "");
	return 0;
}

/* Programs only check that the node is a character device that they may open, as /dev/null is. */
static void add_node(FILE *out, const struct ibv_device *device)
{
	struct place verbs = place_at(out, "sys/class/infiniband_verbs/%s", device->dev_name);

	add_file(&verbs, "ibdev", "%s", device->name);
	add_file(&verbs, "dev", "1:3");
	add_entry(&(struct place){ out, "dev/infiniband" }, LISTING_SYMLINK, device->dev_name,
		  "/dev/null");
}

/*
 * UCX 1.22 takes all devices that have no PCI address to be on one network interface. So each of
 * several gets an address on a bus that does not exist. Its directory is below that, as on Linux.
 */
static void add_pci_function(FILE *out, const char *name, const struct ibv_device_attr *attr,
			     unsigned slot)
{
	struct place function = place_at(out, "sys/devices/ffff:ff:%02x.0", slot);
	struct place device = place_at(out, "%s/infiniband/%s", function.directory, name);
	struct place from_class = place_at(out, "../../../%s", device.directory);

	add_file(&function, "vendor", "0x%04x", attr->vendor_id & 0xffff);
	add_file(&function, "device", "0x%04x", attr->vendor_part_id);
	add_entry(&device, LISTING_SYMLINK, "device", "../..");
	add_entry(&(struct place){ out, "sys/class/infiniband" }, LISTING_SYMLINK, name,
		  from_class.directory);
}

/*
 * A @slot of 0 is for the only device. If this were inlined, its many buffers would also be on the
 * stack during ibv_get_device_list(), which needs a lot of its own.
 */
NOINLINE static int add_device(FILE *out, struct ibv_context *context, unsigned slot)
{
	struct place device = place_at(out, "sys/class/infiniband/%s", context->device->name);
	struct ibv_device_attr attr;
	int err = -ibv_query_device(context, &attr);

	if (err)
		return err;
	if (slot)
		add_pci_function(out, context->device->name, &attr, slot);
	add_file(&device, "node_type", "1: CA");
	add_file(&device, "node_desc", "%s", context->device->name);
	add_hex(&device, "node_guid", &attr.node_guid, sizeof(attr.node_guid));
	add_hex(&device, "sys_image_guid", &attr.sys_image_guid, sizeof(attr.sys_image_guid));
	add_file(&device, "fw_ver", "%s", attr.fw_ver);
	add_file(&device, "hw_rev", "%x", attr.hw_ver);
	add_file(&device, "hca_type", "urcm");
	add_file(&device, "device/numa_node", "-1");
	add_node(out, context->device);
	for (unsigned port_num = 1; !err && port_num <= attr.phys_port_cnt; port_num++)
		err = add_port(&device, context, port_num);
	return err;
}

/*
 * Opening a device would start the loop in a program that has only looked at a file. The software
 * device answers queries on a context that does no more than name it.
 */
static int add_devices(FILE *out)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	int err = devices ? 0 : -errno;

	for (unsigned i = 0; devices && !err && devices[i]; i++) {
		struct verbs_context named = { .context.device = devices[i] };

		err = add_device(out, &named.context, devices[1] ? i + 1 : 0);
	}
	if (devices)
		ibv_free_device_list(devices);
	return err;
}

int listing_make(struct listing *listing)
{
	FILE *out;
	int err;

	*listing = (struct listing){ 0 };
	out = open_memstream(&listing->entries, &listing->size);
	if (!out)
		return -ENOMEM;
	add_entry(&(struct place){ out, "dev" }, LISTING_DIRECTORY, "infiniband", "");
	add_entry(&(struct place){ out, "sys/class" }, LISTING_DIRECTORY, "infiniband", "");
	add_file(&(struct place){ out, "sys/class/infiniband_verbs" }, "abi_version", "%d",
		 IB_USER_VERBS_ABI_VERSION);
	err = add_devices(out);
	if (!err && ferror(out))
		err = -ENOMEM;
	return fclose(out) || !listing->entries ? -ENOMEM : err;
}
