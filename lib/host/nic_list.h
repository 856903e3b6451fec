/* The devices that URCM_NIC, or urcm run --nic, asks for: [NAME=]INTERFACE, separated by commas. */
#pragma once

#include <infiniband/verbs.h>
#include <net/if.h>

enum { MAX_NICS = 16 };

struct nic_list {
	unsigned count;
	struct nic_names {
		char device[IBV_SYSFS_NAME_MAX];
		char interface[IF_NAMESIZE];
	} entries[MAX_NICS];
};

/*
 * Append the items of @text. A device without a name is called urcmN, by its position in the list.
 * Returns NULL, or else what is wrong with the item that *@item then points to.
 */
const char *nic_list_read(struct nic_list *list, const char *text, const char **item);
