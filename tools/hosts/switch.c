#include "switch.h"

#include <errno.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>
#include <netinet/in.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "confine.h"

enum { BATCH = 64, REORDER_DELAY_NS = 1000000, MAX_DELAYED_BYTES = 256 << 20 };

/* The faults of one host's link, or of the path between two hosts. */
struct impairment {
	bool is_cut;
	double loss, reorder, duplicate;
	uint64_t delay_ns;
};

struct port {
	struct link link;
	struct mnl_socket *inside; /* NULL while the host is unplugged */
	struct impairment own;
	struct impairment *paths; /* by the number of the host at the other end */
	bool is_blocked, is_relayed;
	int tap; /* a packet socket, while it is relayed */
};

/* What a tap reads and writes. The header says which checksum is still to be computed. */
struct frame {
	struct virtio_net_hdr offloads;
	struct ether_header ethernet;
	uint8_t payload[UINT16_MAX];
};

struct delayed_frame {
	uint64_t due_ns, serial;
	const struct port *from, *to;
	size_t size;
	uint8_t bytes[];
};

static struct cluster cluster;
static struct port *ports, *ports_end;
static int taps; /* an epoll set */
static GSequence *delayed;
static size_t delayed_bytes;

static struct port *port_at(unsigned host, unsigned network)
{
	return &ports[network * cluster.host_count + host - 1];
}

static bool is_cut(const struct port *a, const struct port *b)
{
	return !a->inside || !b->inside || a->own.is_cut || b->own.is_cut ||
	       a->paths[b->link.host].is_cut;
}

/* Relaying */

static void transmit(const struct port *from, const struct port *to, const void *frame, size_t size)
{
	/* A frame that the port has no room for is lost, as in any switch. */
	if (to->is_relayed && !is_cut(from, to))
		send(to->tap, frame, size, 0);
}

static int by_due_time(const void *left, const void *right, void *unused)
{
	const struct delayed_frame *a = left, *b = right;

	if (a->due_ns != b->due_ns)
		return a->due_ns < b->due_ns ? -1 : 1;
	return a->serial < b->serial ? -1 : 1;
}

static void delay(const struct port *from, const struct port *to, const void *frame, size_t size,
		  uint64_t delay_ns)
{
	static uint64_t serial;
	struct delayed_frame *copy;

	if (delayed_bytes + size > MAX_DELAYED_BYTES)
		return;
	copy = g_malloc(sizeof(*copy) + size);
	*copy = (struct delayed_frame){ clock_now_ns() + delay_ns, serial++, from, to, size };
	memcpy(copy->bytes, frame, size);
	delayed_bytes += size;
	g_sequence_insert_sorted(delayed, copy, by_due_time, NULL);
}

static bool happens(double chance)
{
	return chance > 0 && g_random_double() < chance;
}

static void forward(const struct port *from, const struct port *to, const void *frame, size_t size)
{
	const struct impairment *stages[] = { &from->own, &from->paths[to->link.host], &to->own };
	uint64_t delay_ns = 0;
	unsigned copies = 1;

	if (to == from || !to->is_relayed || is_cut(from, to))
		return;
	for (size_t i = 0; i < G_N_ELEMENTS(stages); i++) {
		if (happens(stages[i]->loss))
			return;
		copies += happens(stages[i]->duplicate);
		delay_ns += stages[i]->delay_ns;
		delay_ns += happens(stages[i]->reorder) ? REORDER_DELAY_NS : 0;
	}
	while (copies--)
		if (delay_ns)
			delay(from, to, frame, size, delay_ns);
		else
			transmit(from, to, frame, size);
}

/* Returns false if the tap has no frame. */
static bool relay_frame(const struct port *from)
{
	static struct frame frame;
	struct sockaddr_ll source = { 0 };
	ssize_t size = recvfrom(from->tap, &frame, sizeof(frame), 0, (struct sockaddr *)&source,
				&(socklen_t){ sizeof(source) });
	unsigned owner = link_owner(frame.ethernet.ether_dhost);

	if (size < 0 || source.sll_pkttype == PACKET_OUTGOING)
		return size >= 0;
	if (owner && owner <= cluster.host_count)
		forward(from, port_at(owner, from->link.network), &frame, size);
	else
		for (unsigned host = 1; host <= cluster.host_count; host++)
			forward(from, port_at(host, from->link.network), &frame, size);
	return true;
}

static uint64_t transmit_due_frames(void)
{
	while (!g_sequence_is_empty(delayed)) {
		GSequenceIter *first = g_sequence_get_begin_iter(delayed);
		const struct delayed_frame *frame = g_sequence_get(first);

		if (frame->due_ns > clock_now_ns())
			return frame->due_ns;
		transmit(frame->from, frame->to, frame->bytes, frame->size);
		delayed_bytes -= frame->size;
		g_sequence_remove(first);
	}
	return UINT64_MAX;
}

uint64_t switch_relay(void)
{
	struct epoll_event events[BATCH];
	int count = epoll_wait(taps, events, BATCH, 0);

	for (int i = 0; i < count; i++)
		for (int frames = 0; frames < BATCH && relay_frame(events[i].data.ptr); frames++)
			continue;
	return transmit_due_frames();
}

/* The ports' modes */

static void open_tap(struct port *port)
{
	struct sockaddr_ll address = { AF_PACKET, htons(ETH_P_ALL), link_port_index(port->link) };
	struct epoll_event event = { EPOLLIN, { port } };
	static const int on = 1, room = 8 << 20;

	port->tap = socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (port->tap < 0 || setsockopt(port->tap, SOL_PACKET, PACKET_VNET_HDR, &on, sizeof(on)) ||
	    setsockopt(port->tap, SOL_SOCKET, SO_RCVBUF, &room, sizeof(room)) ||
	    (bind(port->tap, (struct sockaddr *)&address, sizeof(address)) && errno != ENODEV) ||
	    epoll_ctl(taps, EPOLL_CTL_ADD, port->tap, &event))
		confine_fail("open a packet socket");
}

/* The order is such that the bridge and the relay never both forward one frame. */
static void set_relayed(struct port *port, bool is_relayed)
{
	if (port->is_relayed == is_relayed)
		return;
	port->is_relayed = is_relayed;
	link_set_isolated(port->link, port->inside, is_relayed);
	if (is_relayed)
		open_tap(port);
	else
		close(port->tap);
}

static void set_blocked(struct port *port, bool is_blocked)
{
	if (port->is_blocked != is_blocked)
		link_set_blocked(port->link, is_blocked);
	port->is_blocked = is_blocked;
}

static bool is_impaired(const struct impairment *impairment)
{
	return impairment->is_cut || impairment->loss > 0 || impairment->reorder > 0 ||
	       impairment->duplicate > 0 || impairment->delay_ns;
}

static bool needs_relay(const struct port *port)
{
	for (unsigned host = 1; host <= cluster.host_count; host++) {
		const struct port *peer = port_at(host, port->link.network);

		if (peer != port && peer->inside && !peer->own.is_cut &&
		    (is_impaired(&port->own) || is_impaired(&peer->own) ||
		     is_impaired(&port->paths[host])))
			return !port->own.is_cut;
	}
	return false;
}

/* Add restrictions before lifting others, so that no frame slips through in between. */
static void update_modes(void)
{
	for (struct port *port = ports; port < ports_end; port++)
		if (port->inside && port->own.is_cut)
			set_blocked(port, true);
		else if (port->inside && needs_relay(port))
			set_relayed(port, true);
	for (struct port *port = ports; port < ports_end; port++)
		if (port->inside) {
			set_blocked(port, port->own.is_cut);
			set_relayed(port, needs_relay(port));
		}
}

/* Faults */

static void impair(struct impairment *impairment, const struct host_fault *fault)
{
	const struct fault_plan *plan = &fault->plan;

	if (fault->kind == HOST_IMPAIR)
		*impairment = (struct impairment){ impairment->is_cut, plan->loss, plan->reorder,
						   plan->duplicate, plan->delay_ns };
	else if (fault->kind == HOST_HEAL)
		*impairment = (struct impairment){ 0 };
	else
		impairment->is_cut = true;
}

static bool is_in_group(const struct port *port, const uint8_t *group)
{
	return group[port->link.host] >> port->link.network & 1;
}

static void impair_port(struct port *port, const struct target *target,
			const struct host_fault *fault)
{
	if (!target->is_pair)
		impair(&port->own, fault);
	for (unsigned host = 1; host <= cluster.host_count; host++) {
		struct port *peer = port_at(host, port->link.network);

		/* Healing a host heals all of its paths too. */
		if (target->is_pair ? is_in_group(peer, target->networks[1])
				    : fault->kind == HOST_HEAL) {
			impair(&port->paths[host], fault);
			impair(&peer->paths[port->link.host], fault);
		}
	}
}

void switch_inject(const struct target *target, const struct host_fault *fault)
{
	if (fault->plan.has_seed)
		g_random_set_seed(fault->plan.seed);
	for (struct port *port = ports; port < ports_end; port++)
		if (is_in_group(port, target->networks[0]))
			impair_port(port, target, fault);
	update_modes();
}

/* Hosts */

int switch_start(struct cluster size)
{
	cluster = size;
	ports = g_new(struct port, cluster.host_count * cluster.network_count);
	ports_end = &ports[cluster.host_count * cluster.network_count];
	delayed = g_sequence_new(g_free);
	taps = epoll_create1(EPOLL_CLOEXEC);
	if (taps < 0)
		confine_fail("make an epoll set");
	for (unsigned network = 0; network < cluster.network_count; network++)
		for (unsigned host = 1; host <= cluster.host_count; host++)
			*port_at(host, network) =
				(struct port){ { host, network },
					       .paths = g_new0(struct impairment,
							       cluster.host_count + 1) };
	links_make_bridges(cluster);
	return taps;
}

void switch_plug(unsigned host, int host_namespace, struct mnl_socket *inside)
{
	for (unsigned network = 0; network < cluster.network_count; network++) {
		link_create(port_at(host, network)->link, host_namespace);
		port_at(host, network)->inside = inside;
	}
	update_modes();
	for (unsigned network = 0; network < cluster.network_count; network++)
		link_start(port_at(host, network)->link, inside, cluster);
}

void switch_unplug(unsigned host)
{
	for (unsigned network = 0; network < cluster.network_count; network++) {
		struct port *port = port_at(host, network);

		link_delete(port->link);
		port->inside = NULL;
		port->is_blocked = false;
	}
}
