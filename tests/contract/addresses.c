/* Binding, options, resolution and rdma_getaddrinfo. Needs an IPv4 interface address, MTU 1500. */
#include "probe.h"

#include <arpa/inet.h>
#include <infiniband/ib.h>

enum { PORT = 7471 };

static struct rdma_cm_id *new_id(void)
{
	open_side(&server, RDMA_PS_TCP);
	return server.id;
}

static int set_flag(struct rdma_cm_id *id, int name, int value)
{
	return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof(value));
}

static struct rdma_cm_id *id_with(int name, int value)
{
	struct rdma_cm_id *id = new_id();

	MUST(!set_flag(id, name, value));
	return id;
}

static void say_address(const char *what, const struct sockaddr *addr)
{
	char node[NI_MAXHOST], service[NI_MAXSERV];

	if (!addr) {
		SAY("%s none", what);
	} else if (addr->sa_family == AF_IB) {
		const struct sockaddr_ib *ib = (const struct sockaddr_ib *)addr;

		SAY("%s ib %s pkey=%#x sid=%#lx mask=%#lx", what,
		    inet_ntop(AF_INET6, &ib->sib_addr, node, sizeof(node)), ntohs(ib->sib_pkey),
		    be64toh(ib->sib_sid), be64toh(ib->sib_sid_mask));
	} else if (getnameinfo(addr, sizeof(struct sockaddr_in6), node, sizeof(node), service,
			       sizeof(service), NI_NUMERICHOST | NI_NUMERICSERV)) {
		SAY("%s family %d", what, addr->sa_family);
	} else {
		SAY("%s %s %s", what, strcmp(node, host) ? node : "host", service);
	}
}

static void bad_addresses(void)
{
	struct sockaddr_storage unknown = { .ss_family = AF_UNIX };
	struct rdma_cm_id *id = new_id();

	result("foreign", rdma_bind_addr(id, address("10.77.0.99", 0)));
	result("foreign v6", rdma_bind_addr(id, address("fd77::99", 0)));
	result("mapped", rdma_bind_addr(id, address("::ffff:10.77.0.2", 0)));
	result("unscoped", rdma_bind_addr(id, address("fe80::1", 0)));
	result("unknown family", rdma_bind_addr(id, (struct sockaddr *)&unknown));
	result("null", rdma_bind_addr(id, NULL));
	result("resolve null", rdma_resolve_addr(id, NULL, NULL, 100));
	result("resolve unknown", rdma_resolve_addr(id, NULL, (struct sockaddr *)&unknown, 100));
	result("good", rdma_bind_addr(id, address(host, 0)));
	result("mixed", rdma_resolve_addr(id, NULL, address("fd77::2", 9), 100));
	result("resolve unscoped", rdma_resolve_addr(new_id(), NULL, address("fe80::1", 9), 100));
	result("foreign source",
	       rdma_resolve_addr(new_id(), address("10.77.0.99", 0), address(host, 9), 100));
}

static void no_route(void)
{
	open_side(&client, RDMA_PS_TCP);
	result("resolve", rdma_resolve_addr(client.id, NULL, address("10.78.0.1", 9), 100));
	report(&client, QUIET_MS);
	result("bind", rdma_bind_addr(client.id, address(host, 0)));
	result("retry", rdma_resolve_addr(client.id, NULL, address(host, 9), 2000));
	report(&client, EVENT_WAIT_MS);
}

static void no_neighbour(void)
{
	open_side(&client, RDMA_PS_TCP);
	result("resolve", rdma_resolve_addr(client.id, NULL, address("10.77.0.99", 9), 300));
	result("meanwhile", rdma_resolve_addr(client.id, NULL, address(host, 9), 300));
	report(&client, EVENT_WAIT_MS);
	say_address("peer", rdma_get_peer_addr(client.id));
	result("retry", rdma_resolve_addr(client.id, NULL, address(host, 9), 2000));
	report(&client, EVENT_WAIT_MS);
}

static void reuse(void)
{
	struct rdma_cm_id *first = id_with(RDMA_OPTION_ID_REUSEADDR, 1);
	struct rdma_cm_id *second = id_with(RDMA_OPTION_ID_REUSEADDR, 1);

	result("first", rdma_bind_addr(first, address(host, PORT)));
	result("second", rdma_bind_addr(second, address(host, PORT)));
	result("without", rdma_bind_addr(new_id(), address(host, PORT)));
	result("clear when bound", set_flag(first, RDMA_OPTION_ID_REUSEADDR, 0));
	result("listen beside", rdma_listen(first, 1));
	rdma_destroy_id(second);
	result("listen alone", rdma_listen(first, 1));
	result("set when listening", set_flag(first, RDMA_OPTION_ID_REUSEADDR, 1));
	result("beside listener",
	       rdma_bind_addr(id_with(RDMA_OPTION_ID_REUSEADDR, 1), address(host, PORT)));
}

static void families(void)
{
	struct rdma_cm_id *v4 = new_id();

	result("v4 any", rdma_bind_addr(v4, address("0.0.0.0", PORT)));
	SAY("device=%d pd=%d", v4->verbs != NULL, v4->pd != NULL);
	result("v4 any again", rdma_bind_addr(new_id(), address("0.0.0.0", PORT)));
	result("v4 specific", rdma_bind_addr(new_id(), address(host, PORT)));
	result("dual", rdma_bind_addr(new_id(), address("::", PORT)));
	result("v6 specific", rdma_bind_addr(new_id(), address("fd77::2", PORT)));
	result("v6 only", rdma_bind_addr(id_with(RDMA_OPTION_ID_AFONLY, 1), address("::", PORT)));
	result("option when bound", set_flag(v4, RDMA_OPTION_ID_AFONLY, 1));
	MUST(!rdma_listen(v4, 1));
	result("option when listening", set_flag(v4, RDMA_OPTION_ID_AFONLY, 1));
}

static void connect_to_listener_at(const char *node, int afonly)
{
	open_side(&listener, RDMA_PS_TCP);
	MUST(!set_flag(listener.id, RDMA_OPTION_ID_AFONLY, afonly));
	MUST(!rdma_bind_addr(listener.id, address(node, PORT)) && !rdma_listen(listener.id, 1));
	route_client(RDMA_PS_TCP, PORT);
	add_qp(&client);
	MUST(!rdma_connect(client.id, NULL));
}

static void dual_stack(void)
{
	connect_to_listener_at("::", 0);
	adopt_request();
	say_address("local", rdma_get_local_addr(server.id));
	SAY("peer family %d paths=%d port=%d", rdma_get_peer_addr(server.id)->sa_family,
	    server.id->route.num_paths, server.id->port_num);
}

static void other_family(void)
{
	connect_to_listener_at("::", 1);
	report(&client, EVENT_WAIT_MS);
}

static void other_address(void)
{
	connect_to_listener_at("fd77::2", 0);
	report(&client, EVENT_WAIT_MS);
}

static void bound_but_not_listening(void)
{
	MUST(!rdma_bind_addr(new_id(), address(host, PORT)));
	route_client(RDMA_PS_TCP, PORT);
	add_qp(&client);
	MUST(!rdma_connect(client.id, NULL));
	report(&client, EVENT_WAIT_MS);
}

static void listen_unbound(void)
{
	struct rdma_cm_id *id = new_id();

	result("listen", rdma_listen(id, 0));
	SAY("family=%d has port=%d device=%d", rdma_get_local_addr(id)->sa_family,
	    rdma_get_src_port(id) != 0, id->verbs != NULL);
	start_listener(RDMA_PS_TCP);
	result("disconnect bound listener", rdma_disconnect(listener.id));
	result("reject listener", rdma_reject(listener.id, NULL, 0));
	result("notify listener", rdma_notify(listener.id, IBV_EVENT_COMM_EST));
}

static void ipoib_space(void)
{
	open_side(&client, RDMA_PS_IPOIB);
	SAY("qp type %d", client.id->qp_type);
	result("bind", rdma_bind_addr(client.id, address(host, 0)));
	result("resolve", rdma_resolve_addr(client.id, NULL, address(host, 9), 2000));
	report(&client, QUIET_MS);
}

static void say_path(const char *who, const struct rdma_cm_id *id)
{
	const struct ibv_sa_path_rec *path = id->route.path_rec;
	const struct rdma_ib_addr *ib = &id->route.addr.addr.ibaddr;

	SAY("%s paths=%d mtu=%d/%d life=%d/%d hops=%d class=%d flow=%#x pkey=%#x/%#x reversible=%d",
	    who, id->route.num_paths, path->mtu, path->mtu_selector, path->packet_life_time,
	    path->packet_life_time_selector, path->hop_limit, path->traffic_class,
	    ntohl(path->flow_label), ntohs(path->pkey), ntohs(ib->pkey), path->reversible);
	SAY("numb=%d sl=%d gids agree=%d", path->numb_path, path->sl,
	    !memcmp(&path->sgid, &ib->sgid, 16) && !memcmp(&path->dgid, &ib->dgid, 16));
}

static void path_record(void)
{
	uint8_t tos = 32, timeout = 12;

	open_side(&listener, RDMA_PS_TCP);
	MUST(!rdma_bind_addr(listener.id, address(host, PORT)) && !rdma_listen(listener.id, 1));
	open_side(&client, RDMA_PS_TCP);
	MUST(!rdma_set_option(client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, 1));
	MUST(!rdma_set_option(client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	MUST(!rdma_resolve_addr(client.id, address(host, 5000), address(host, PORT), 2000));
	SAY("device before the event=%d", client.id->verbs != NULL);
	expect(&client, RDMA_CM_EVENT_ADDR_RESOLVED);
	say_address("local", rdma_get_local_addr(client.id));
	say_address("peer", rdma_get_peer_addr(client.id));
	result("timeout 0", rdma_resolve_route(client.id, 0));
	MUST(!rdma_resolve_route(client.id, 2000));
	SAY("paths before the event=%d", client.id->route.num_paths);
	expect(&client, RDMA_CM_EVENT_ROUTE_RESOLVED);
	say_path("client", client.id);
	add_qp(&client);
	MUST(!rdma_connect(client.id, NULL));
	adopt_request();
	say_path("server", server.id);
	MUST(!rdma_accept(server.id, NULL));
	expect(&client, RDMA_CM_EVENT_ESTABLISHED);
	SAY("timeouts %d %d", query(&client).timeout, query(&server).timeout);
	SAY("classes %d %d", query(&client).ah_attr.grh.traffic_class,
	    query(&server).ah_attr.grh.traffic_class);
}

static void bad_options(void)
{
	struct ibv_path_data data = { .flags = IBV_PATH_FLAG_PRIMARY };
	uint8_t timeout = 12;

	open_side(&client, RDMA_PS_UDP);
	result("datagram timeout",
	       rdma_set_option(client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
	result("level", rdma_set_option(client.id, 77, 0, &timeout, 1));
	result("ib name", rdma_set_option(client.id, RDMA_OPTION_IB, 77, &timeout, 1));
	result("null", rdma_set_option(client.id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, NULL, 1));
	MUST(!rdma_resolve_addr(client.id, NULL, address(host, 9), 2000));
	expect(&client, RDMA_CM_EVENT_ADDR_RESOLVED);
	result("path size",
	       rdma_set_option(client.id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, 5));
	result("path flags", rdma_set_option(client.id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data,
					     sizeof(data)));
}

static void look_up(const char *node, const char *service, const struct rdma_addrinfo *hints)
{
	struct rdma_addrinfo *info;
	int ret;

	errno = 0;
	ret = rdma_getaddrinfo(node, service, hints, &info);
	if (ret) {
		SAY("returns %d %s", ret, ret == -1 ? strerrorname_np(errno) : "");
		return;
	}
	SAY("flags=%#x family=%d type=%d space=%#x lengths=%d,%d,%zu,%zu more=%d", info->ai_flags,
	    info->ai_family, info->ai_qp_type, info->ai_port_space, info->ai_src_len,
	    info->ai_dst_len, info->ai_route_len, info->ai_connect_len, info->ai_next != NULL);
	say_address("from", info->ai_src_addr);
	say_address("to", info->ai_dst_addr);
	rdma_freeaddrinfo(info);
}
#define HINTS(...) (&(struct rdma_addrinfo){ __VA_ARGS__ })

static void info_plain(void)
{
	look_up(host, "7", NULL);
	look_up(host, NULL, HINTS(.ai_flags = RAI_PASSIVE));
	look_up(NULL, "7", HINTS(.ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP));
	look_up("fd77::2", "7", HINTS(.ai_family = AF_INET));
}

static void info_types(void)
{
	look_up(host, "7", HINTS(.ai_qp_type = IBV_QPT_UD));
	look_up(host, "7", HINTS(.ai_port_space = RDMA_PS_UDP));
	look_up(host, "7", HINTS(.ai_port_space = RDMA_PS_IB));
	look_up(host, "7", HINTS(.ai_port_space = RDMA_PS_IB, .ai_qp_type = IBV_QPT_UD));
	look_up(host, "7", HINTS(.ai_port_space = RDMA_PS_IPOIB));
	look_up(host, "7", HINTS(.ai_port_space = RDMA_PS_TCP, .ai_qp_type = IBV_QPT_UD));
}

static void info_hinted_addresses(void)
{
	look_up(host, "7", HINTS(.ai_src_addr = address(host, 5), .ai_src_len = 16));
	look_up(NULL, NULL,
		HINTS(.ai_family = AF_INET, .ai_port_space = RDMA_PS_UDP,
		      .ai_dst_addr = address(host, 5), .ai_dst_len = 16));
	look_up(host, "7",
		HINTS(.ai_flags = RAI_PASSIVE, .ai_dst_addr = address(host, 5), .ai_dst_len = 16));
}

static void info_failures(void)
{
	look_up(NULL, NULL, NULL);
	look_up("not a number", "7", HINTS(.ai_flags = RAI_NUMERICHOST));
	look_up(host, "no such service", NULL);
	look_up("fd77::2", "7", HINTS(.ai_flags = RAI_FAMILY, .ai_family = AF_INET));
}

static void info_ib(void)
{
	enum { FLAGS = RAI_FAMILY | RAI_NUMERICHOST };

	look_up("fd77::2", "7",
		HINTS(.ai_flags = FLAGS, .ai_family = AF_IB, .ai_port_space = RDMA_PS_IB));
	look_up("fd77::2", NULL, HINTS(.ai_flags = FLAGS, .ai_family = AF_IB));
	look_up(NULL, "7",
		HINTS(.ai_flags = FLAGS | RAI_PASSIVE, .ai_family = AF_IB,
		      .ai_port_space = RDMA_PS_UDP));
	look_up("fd77::2", "7", HINTS(.ai_flags = RAI_FAMILY, .ai_family = AF_IB));
	look_up("fd77::2", "7", HINTS(.ai_flags = RAI_NUMERICHOST, .ai_family = AF_IB));
}

static void bind_ib(enum rdma_port_space space, uint64_t sid, uint64_t mask)
{
	struct sockaddr_ib addr = { .sib_family = AF_IB,
				    .sib_pkey = 0xffff,
				    .sib_sid = htobe64(sid),
				    .sib_sid_mask = htobe64(mask) };

	open_side(&client, space);
	if (rdma_bind_addr(client.id, (struct sockaddr *)&addr))
		result("bind", -1);
	else
		say_address("bound", rdma_get_local_addr(client.id));
}

static void service_ids(void)
{
	bind_ib(RDMA_PS_IB, RDMA_IB_PS_IB + PORT, ~0ULL);
	bind_ib(RDMA_PS_IB, RDMA_IB_IP_PS_TCP + PORT, ~0ULL);
	bind_ib(RDMA_PS_UDP, PORT, RDMA_IB_IP_PORT_MASK);
	SAY("port %d", ntohs(rdma_get_src_port(client.id)));
	bind_ib(RDMA_PS_TCP, RDMA_IB_PS_IB + PORT, ~0ULL);
	bind_ib(RDMA_PS_IB, 0x1234567800000000 + PORT, ~0ULL);
	result("shared with IP", rdma_bind_addr(new_id(), address(host, PORT)));
}

int main(int argc, char **argv)
{
	static const struct scenario all[] = {
		SCENARIO(bad_addresses),
		SCENARIO(no_route),
		SCENARIO(no_neighbour),
		SCENARIO(reuse),
		SCENARIO(families),
		SCENARIO(dual_stack),
		SCENARIO(other_family),
		SCENARIO(other_address),
		SCENARIO(bound_but_not_listening),
		SCENARIO(listen_unbound),
		SCENARIO(ipoib_space),
		SCENARIO(path_record),
		SCENARIO(bad_options),
		SCENARIO(info_plain),
		SCENARIO(info_types),
		SCENARIO(info_hinted_addresses),
		SCENARIO(info_failures),
		SCENARIO(info_ib),
		SCENARIO(service_ids),
	};

	return run_scenarios(all, sizeof(all) / sizeof(*all), argc, argv);
}
