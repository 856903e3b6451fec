#include "preload/paths/listing.h"

#include <errno.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/util.h"
#include "preload/paths/ports.h"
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

/* Only entries that are in use get files. */
static void add_gids(const struct place *directory, const struct port *port)
{
	struct place gids = place_at(directory->out, "%s/gids", directory->directory);
	struct place attrs = place_at(directory->out, "%s/gid_attrs", directory->directory);

	for (const struct ibv_gid_entry *entry = port->gids; entry < port->gids + port->gid_count;
	     entry++) {
		char name[32], ndev[IF_NAMESIZE];

		snprintf(name, sizeof(name), "%u", entry->gid_index);
		add_hex(&gids, name, &entry->gid, sizeof(entry->gid));
		snprintf(name, sizeof(name), "types/%u", entry->gid_index);
		add_file(&attrs, name,
			 entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
		snprintf(name, sizeof(name), "ndevs/%u", entry->gid_index);
		if (entry->ndev_ifindex && if_indextoname(entry->ndev_ifindex, ndev))
			add_file(&attrs, name, "%s", ndev);
	}
}

static int add_pkeys(const struct place *directory, const struct port *port)
{
	for (int index = 0; index < port->attr.pkey_tbl_len; index++) {
		char name[32];
		__be16 pkey;

		if (ibv_query_pkey(port->context, ONLY_PORT, index, &pkey))
			return -errno;
		snprintf(name, sizeof(name), "pkeys/%d", index);
		add_file(directory, name, "0x%04x", be16toh(pkey));
	}
	return 0;
}

/* The counters of what cannot happen without a cable or a switch. counter_files.c has the rest. */
static void add_idle_counters(const struct place *port)
{
	static const char *const names[] = { "excessive_buffer_overrun_errors",
					     "link_downed",
					     "link_error_recovery",
					     "local_link_integrity_errors",
					     "port_rcv_remote_physical_errors",
					     "port_rcv_switch_relay_errors",
					     "port_xmit_constraint_errors",
					     "port_xmit_wait",
					     "symbol_error",
					     "VL15_dropped" };
	struct place counters = place_at(port->out, "%s/counters", port->directory);

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		add_file(&counters, names[i], "0");
}

static int add_port(const struct place *device, const struct port *port)
{
	struct place directory = place_at(device->out, "%s/ports/1", device->directory);
	const struct ibv_port_attr *attr = &port->attr;

	add_states(&directory, attr);
	add_rate(&directory, attr);
	add_file(&directory, "link_layer",
		 attr->link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand");
	add_file(&directory, "cap_mask", "0x%08x", attr->port_cap_flags);
	add_file(&directory, "lid", "0x%x", attr->lid);
	add_file(&directory, "lid_mask_count", "%u", attr->lmc);
	add_file(&directory, "sm_lid", "0x%x", attr->sm_lid);
	add_file(&directory, "sm_sl", "%u", attr->sm_sl);
	add_idle_counters(&directory);
	add_gids(&directory, port);
	return add_pkeys(&directory, port);
}

/* Programs only check that a node is a character device that they may open, as /dev/null is. */
static void add_node(FILE *out, const char *name)
{
	add_entry(&(struct place){ out, "dev/infiniband" }, LISTING_SYMLINK, name, "/dev/null");
}

static void add_verbs_node(FILE *out, const char *name, const struct ibv_device *device)
{
	struct place verbs = place_at(out, "sys/class/infiniband_verbs/%s", name);

	add_file(&verbs, "ibdev", "%s", device->name);
	add_file(&verbs, "dev", "1:3");
	add_node(out, name);
}

/* Programs look for the node by the device's dev_name, and scripts by the name that Linux gives. */
static void add_nodes(const struct place *device, const struct port *port)
{
	struct place below = place_at(device->out, "%s/device/infiniband_verbs", device->directory);
	char uverbs[32];

	snprintf(uverbs, sizeof(uverbs), "uverbs%u", port->index);
	add_verbs_node(device->out, port->context->device->dev_name, port->context->device);
	add_verbs_node(device->out, uverbs, port->context->device);
	add_entry(&below, LISTING_DIRECTORY, uverbs, "");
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

static int add_device(const struct port *port, void *out)
{
	const char *name = port->context->device->name;
	const struct ibv_device_attr *attr = &port->device;
	struct place device = place_at(out, "sys/class/infiniband/%s", name);
	struct place net = place_at(out, "%s/device/net", device.directory);

	if (!port->is_alone)
		add_pci_function(out, name, attr, port->index + 1);
	add_file(&device, "node_type", "1: CA");
	add_file(&device, "node_desc", "%s", name);
	add_hex(&device, "node_guid", &attr->node_guid, sizeof(attr->node_guid));
	add_hex(&device, "sys_image_guid", &attr->sys_image_guid, sizeof(attr->sys_image_guid));
	add_file(&device, "fw_ver", "%s", attr->fw_ver);
	add_file(&device, "hw_rev", "%x", attr->hw_ver);
	add_file(&device, "hca_type", "urcm");
	add_file(&device, "device/numa_node", "-1");
	add_entry(&net, LISTING_DIRECTORY, port->interface, "");
	add_nodes(&device, port);
	return add_port(&device, port);
}

int listing_make(struct listing *listing)
{
	FILE *out;
	int err;

	*listing = (struct listing){ 0 };
	out = open_memstream(&listing->entries, &listing->size);
	if (!out)
		return -ENOMEM;
	add_node(out, "rdma_cm");
	add_entry(&(struct place){ out, "sys/class" }, LISTING_DIRECTORY, "infiniband", "");
	add_file(&(struct place){ out, "sys/class/infiniband_verbs" }, "abi_version", "%d",
		 IB_USER_VERBS_ABI_VERSION);
	err = ports_visit(add_device, out);
	if (!err && ferror(out))
		err = -ENOMEM;
	return fclose(out) || !listing->entries ? -ENOMEM : err;
}
