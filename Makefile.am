ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include -I$(srcdir)/lib $(DEPS_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden $(WARNINGS) $(WERROR) $(SANITIZE) $(TUNING)
WARNINGS = -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla \
	-Wno-unused-parameter -Wno-missing-field-initializers

# Headers and library go in directories of their own, and so never shadow the system's librdmacm.
rdmaincludedir = $(pkgincludedir)/rdma
rdmainclude_HEADERS = include/rdma/ib.h include/rdma/rdma_cma.h include/rdma/rdma_verbs.h \
	include/rdma/rsocket.h include/rdma/urcm.h
infinibandincludedir = $(pkgincludedir)/infiniband
infinibandinclude_HEADERS = include/infiniband/ib.h

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = urcm.pc
replacementdir = $(pkglibdir)/pkgconfig
replacement_DATA = librdmacm.pc

noinst_LTLIBRARIES = lib/libcore.la lib/libapi.la lib/libsoft.la lib/libuser.la
pkglib_LTLIBRARIES = lib/librdmacm.la lib/librspreload.la lib/liburcm-paths.la \
	lib/liburcm-current.la
verbslibdir = $(pkglibdir)/verbs
verbslib_LTLIBRARIES = lib/verbs/libibverbs.la
reallibdir = $(pkglibdir)/real
reallib_LTLIBRARIES = lib/real/librdmacm.la

lib_libcore_la_SOURCES = \
	lib/base/acks.c lib/base/acks.h \
	lib/base/clock.h \
	lib/base/copy.c lib/base/copy.h \
	lib/base/habit.h \
	lib/base/list.h \
	lib/base/lock.c lib/base/lock.h \
	lib/base/log.c lib/base/log.h \
	lib/base/parcel.c lib/base/parcel.h \
	lib/base/random.c lib/base/random.h \
	lib/base/reserve.c lib/base/reserve.h \
	lib/base/select.c lib/base/select.h \
	lib/base/setting.c lib/base/setting.h \
	lib/base/signals.c lib/base/signals.h \
	lib/base/sys.h \
	lib/base/table.c lib/base/table.h \
	lib/base/thread.c lib/base/thread.h \
	lib/base/timer.c lib/base/timer.h \
	lib/base/util.h \
	lib/wire/address.c lib/wire/address.h \
	lib/wire/bytes.h \
	lib/wire/gid.h \
	lib/wire/grh.c lib/wire/grh.h \
	lib/wire/icrc.c lib/wire/icrc.h \
	lib/wire/mad.c lib/wire/mad.h \
	lib/wire/packet.c lib/wire/packet.h \
	lib/wire/path.h \
	lib/wire/path_record.h \
	lib/wire/pcap.c lib/wire/pcap.h \
	lib/wire/service.c lib/wire/service.h

lib_libcore_la_LIBADD = $(DEFLATE_LIBS)

lib_libapi_la_SOURCES = \
	lib/api/addrinfo.c \
	lib/api/api.h \
	lib/api/attach.c \
	lib/api/backend.h \
	lib/api/channel.c \
	lib/api/connection.c \
	lib/api/describe.c \
	lib/api/devices.c \
	lib/api/endpoint.c \
	lib/api/event.c \
	lib/api/id.c \
	lib/api/multicast.c \
	lib/api/qp.c \
	lib/api/resolve.c \
	lib/rsocket/buffer.c lib/rsocket/buffer.h \
	lib/rsocket/calls.c \
	lib/rsocket/cursor.c lib/rsocket/cursor.h \
	lib/rsocket/data.c \
	lib/rsocket/datagram.c lib/rsocket/datagram.h \
	lib/rsocket/destination.c \
	lib/rsocket/ending.c \
	lib/rsocket/epoll.c \
	lib/rsocket/flow.c lib/rsocket/flow.h \
	lib/rsocket/handshake.c \
	lib/rsocket/heartbeat.c \
	lib/rsocket/iomap.c \
	lib/rsocket/listener.c \
	lib/rsocket/options.c lib/rsocket/options.h \
	lib/rsocket/outbox.c lib/rsocket/outbox.h \
	lib/rsocket/poll.c \
	lib/rsocket/protocol.c lib/rsocket/protocol.h \
	lib/rsocket/service.c lib/rsocket/service.h \
	lib/rsocket/socket.c lib/rsocket/socket.h \
	lib/rsocket/station.c \
	lib/rsocket/stream.c lib/rsocket/stream.h \
	lib/rsocket/transfer.c \
	lib/rsocket/unconnected.c \
	lib/rsocket/wait.c lib/rsocket/wait.h

lib_libsoft_la_SOURCES = \
	lib/cm/cm.h \
	lib/cm/conn.c \
	lib/cm/keepalive.c lib/cm/keepalive.h \
	lib/cm/messages.c lib/cm/messages.h \
	lib/cm/qp_attr.c \
	lib/cm/receive.c \
	lib/cm/timing.h \
	lib/cm/transitions.c lib/cm/transitions.h \
	lib/transport/caps.h \
	lib/transport/datagram.c lib/transport/datagram.h \
	lib/transport/memory.c lib/transport/memory.h \
	lib/transport/memory_window.c lib/transport/memory_window.h \
	lib/transport/message.c lib/transport/message.h \
	lib/transport/modify.c \
	lib/transport/post.c \
	lib/transport/qp.c lib/transport/qp.h \
	lib/transport/queue.c lib/transport/queue.h \
	lib/transport/requester.c lib/transport/requester.h \
	lib/transport/responder.c lib/transport/responder.h \
	lib/transport/responses.c lib/transport/responses.h \
	lib/transport/round_trip.c lib/transport/round_trip.h \
	lib/transport/unreliable.c lib/transport/unreliable.h \
	lib/transport/window.c lib/transport/window.h \
	lib/transport/work.c lib/transport/work.h \
	lib/fabric/berth.c lib/fabric/berth.h \
	lib/fabric/capture.c lib/fabric/capture.h \
	lib/fabric/carrier.c lib/fabric/carrier.h \
	lib/fabric/delay.c lib/fabric/delay.h \
	lib/fabric/drops.c lib/fabric/drops.h \
	lib/fabric/endpoint.c lib/fabric/endpoint.h \
	lib/fabric/engine.c lib/fabric/engine.h \
	lib/fabric/fabric.c lib/fabric/fabric.h \
	lib/fabric/fault_plan.c lib/fabric/fault_plan.h \
	lib/fabric/faults.c lib/fabric/faults.h \
	lib/fabric/groups.c lib/fabric/groups.h \
	lib/fabric/host.c lib/fabric/host.h \
	lib/fabric/lane.c lib/fabric/lane.h \
	lib/fabric/link.c lib/fabric/link.h \
	lib/fabric/loop.c lib/fabric/loop.h \
	lib/fabric/mailbox.c lib/fabric/mailbox.h \
	lib/fabric/monitor.c lib/fabric/monitor.h \
	lib/fabric/name.c lib/fabric/name.h \
	lib/fabric/neighbour.c lib/fabric/neighbour.h \
	lib/fabric/peers.c lib/fabric/peers.h \
	lib/fabric/progress.c lib/fabric/progress.h \
	lib/fabric/records.h \
	lib/fabric/ring.c lib/fabric/ring.h \
	lib/fabric/shared.c lib/fabric/shared.h \
	lib/fabric/status.c lib/fabric/status.h \
	lib/fabric/udp.c lib/fabric/udp.h \
	lib/fabric/udp_send.c lib/fabric/udp_send.h

lib_libuser_la_SOURCES = \
	lib/device/ah.c \
	lib/device/async.c \
	lib/device/attributes.c \
	lib/device/builder.c \
	lib/device/channel.c \
	lib/device/congestion.c lib/device/congestion.h \
	lib/device/cq.c \
	lib/device/cq_extended.c \
	lib/device/device.c \
	lib/device/internal.h \
	lib/device/mapping.c lib/device/mapping.h \
	lib/device/memory.c \
	lib/device/memory_window.c \
	lib/device/multicast.c \
	lib/device/numbers.c lib/device/numbers.h \
	lib/device/objects.h \
	lib/device/paging.c \
	lib/device/port.c \
	lib/device/post.c \
	lib/device/qp.c \
	lib/device/qp_glue.c lib/device/qp_glue.h \
	lib/device/qp_state.c \
	lib/device/qp_table.c \
	lib/device/seat.c lib/device/seat.h \
	lib/device/srq.c \
	lib/device/unsupported.c \
	lib/device/xrc.c \
	lib/backend/user/admit.c \
	lib/backend/user/bind.c \
	lib/backend/user/binding.c lib/backend/user/binding.h \
	lib/backend/user/connect.c \
	lib/backend/user/directory.c lib/backend/user/directory.h \
	lib/backend/user/events.c \
	lib/backend/user/handshake.c \
	lib/backend/user/ids.c \
	lib/backend/user/join.c \
	lib/backend/user/listen.c \
	lib/backend/user/manager.c \
	lib/backend/user/options.c \
	lib/backend/user/port_names.c lib/backend/user/port_names.h \
	lib/backend/user/ports.c lib/backend/user/ports.h \
	lib/backend/user/reports.c \
	lib/backend/user/resolve.c \
	lib/backend/user/route.c \
	lib/backend/user/sorting.c \
	lib/backend/user/status.c \
	lib/backend/user/user.h

lib_librdmacm_la_SOURCES =
lib_librdmacm_la_LIBADD = lib/libapi.la lib/libuser.la lib/libsoft.la lib/libcore.la $(DEPS_LIBS)
lib_librdmacm_la_LDFLAGS = $(LIBRARY_FLAGS)
EXTRA_lib_librdmacm_la_DEPENDENCIES = lib/librdmacm.map

lib_real_librdmacm_la_SOURCES = \
	lib/backend/kernel/addresses.c \
	lib/backend/kernel/connect.c \
	lib/backend/kernel/events.c \
	lib/backend/kernel/ids.c \
	lib/backend/kernel/join.c \
	lib/backend/kernel/ucma.h
lib_real_librdmacm_la_LIBADD = lib/libapi.la lib/libcore.la $(VERBS_LIBS) $(EVENT_LIBS)
lib_real_librdmacm_la_LDFLAGS = $(LIBRARY_FLAGS)
EXTRA_lib_real_librdmacm_la_DEPENDENCIES = lib/librdmacm.map

# Our own ibv_* calls must reach our own device, and our thread must outlive a dlclose.
LIBRARY_FLAGS = -version-info 1:0:0 -Wl,--version-script=$(srcdir)/lib/librdmacm.map \
	-Wl,-Bsymbolic-functions -Wl,-z,nodelete

# These name librdmacm only by its SONAME, and so use whichever is loaded ahead of them.
MODULE_FLAGS = -module -avoid-version -Wl,-z,nodelete
LINK_BY_SONAME = -Wl,lib/.libs/librdmacm.so
noinst_HEADERS = lib/preload/replace.h

lib_librspreload_la_SOURCES = \
	lib/preload/sockets/bridge.c lib/preload/sockets/bridge.h \
	lib/preload/sockets/control.c \
	lib/preload/sockets/data.c \
	lib/preload/sockets/descriptors.c \
	lib/preload/sockets/direct.c lib/preload/sockets/direct.h \
	lib/preload/sockets/epoll.c lib/preload/sockets/epoll.h \
	lib/preload/sockets/label.c lib/preload/sockets/label.h \
	lib/preload/sockets/poll.c \
	lib/preload/sockets/setup.c
# With exceptions, a variable's cleanup function also runs when its thread is cancelled.
lib_librspreload_la_CFLAGS = $(AM_CFLAGS) -fexceptions
lib_librspreload_la_LIBADD = lib/libcore.la
lib_librspreload_la_LDFLAGS = $(MODULE_FLAGS) $(LINK_BY_SONAME)
EXTRA_lib_librspreload_la_DEPENDENCIES = lib/librdmacm.la

lib_liburcm_paths_la_SOURCES = \
	lib/preload/paths/redirect.c \
	lib/preload/paths/tree.c lib/preload/paths/tree.h
lib_liburcm_paths_la_LIBADD = lib/libcore.la
lib_liburcm_paths_la_LDFLAGS = $(MODULE_FLAGS) $(LINK_BY_SONAME)
EXTRA_lib_liburcm_paths_la_DEPENDENCIES = lib/librdmacm.la

lib_verbs_libibverbs_la_SOURCES = lib/preload/verbs/shim.c
# Link-time optimisation would part its .symver directives from their functions.
lib_verbs_libibverbs_la_CFLAGS = $(AM_CFLAGS) -fno-lto
lib_verbs_libibverbs_la_LIBADD = $(VERBS_LIBS)
lib_verbs_libibverbs_la_LDFLAGS = $(MODULE_FLAGS) \
	-Wl,--version-script=$(srcdir)/lib/preload/verbs/shim.map
EXTRA_lib_verbs_libibverbs_la_DEPENDENCIES = lib/preload/verbs/shim.map

lib_liburcm_current_la_SOURCES = lib/preload/verbs/current.c
lib_liburcm_current_la_CFLAGS = $(AM_CFLAGS) -fno-lto
lib_liburcm_current_la_LIBADD = $(VERBS_LIBS)
lib_liburcm_current_la_LDFLAGS = $(MODULE_FLAGS) \
	-Wl,--version-script=$(srcdir)/lib/preload/verbs/current.map
EXTRA_lib_liburcm_current_la_DEPENDENCIES = lib/preload/verbs/current.map

# The examples and the tests run straight from the build tree, without libtool's wrapper scripts.
LDADD = lib/librdmacm.la $(DEPS_LIBS)

EXTRA_DIST = LICENSE README.md docs lib/librdmacm.map lib/preload/verbs/shim.map \
	lib/preload/verbs/current.map quickstart \
	debian/changelog debian/control debian/copyright debian/docs debian/rules debian/source/format

EXTRA_PROGRAMS =
CLEANFILES = $(EXTRA_PROGRAMS)
include examples/examples.am
include man/man.am
include tools/tools.am
include tests/tests.am
include bench/bench.am
