/* Finding the default route, by netlink. */
#pragma once

/*
 * The interface of IPv4's default route, else of IPv6's. 0 if there is none, or no netlink. The
 * caller holds the control lock.
 */
unsigned default_route_interface(void);
