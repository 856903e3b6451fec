#!/bin/bash
# tgt's iSER target, with libiscsi as the initiator, on one host and on two.
# shellcheck source=tests/scripts/common.sh
. "${srcdir:?run this with make check-programs}/tests/scripts/common.sh"
# shellcheck source=tests/hosts/common.sh
. "$srcdir/tests/hosts/common.sh"
PATH=$PATH:/usr/sbin
need tgtd tgtadm iscsi-inq iscsi-test-cu
enter_hosts 2
export TGT_IPC_SOCKET=$work/tgtd
target=iqn.2001-04.com.example:disk
initiator=iqn.2001-04.com.example:tester
url=iser://10.77.0.1/$target/1

truncate --size 16M "$work/disk"
start_until . tgtd --foreground --iser pool_sz_mb=128
eventually tgtadm --lld iser --mode target --op new --tid 1 --targetname $target 2>/dev/null
tgtadm --lld iser --mode logicalunit --op new --tid 1 --lun 1 --backing-store "$work/disk"
tgtadm --lld iser --mode target --op bind --tid 1 --initiator-address ALL
tgtadm --lld iser --mode target --op bind --tid 1 --initiator-name $initiator

# libiscsi 1.19 frees a connection while its event thread may still use it. So let it free nothing.
"$CC" -shared -fPIC -x c - -o "$work/no-free.so" <<<'void free(void *memory) {}'
as_initiator=(timeout 60 env "LD_PRELOAD=$work/no-free.so $LD_PRELOAD")

# reads_and_writes HOST. The Verify10 test reads blocks, and has the target compare them with what it sends back.
# The Write10 test fills the first 256 blocks with 0xa6.
reads_and_writes() {
	head -c 1M /dev/urandom | dd of="$work/disk" conv=notrunc status=none
	ends 0 'tests +2 +2 +2 +0' urcm on "$1" "${as_initiator[@]}" iscsi-test-cu -i $initiator --dataloss --fail \
		--test SCSI.Verify10.Simple,SCSI.Write10.Simple $url &&
		cmp --bytes 128K "$work/disk" <(tr '\0' '\246' </dev/zero)
}

check "an inquiry" ends 0 'Product:VIRTUAL-DISK' "${as_initiator[@]}" iscsi-inq -i $initiator $url
check "reads and writes on one host" sends_at_least $((16 << 20)) reads_and_writes host1
check "reads and writes between two" sends_at_least $((16 << 20)) reads_and_writes host2
finish
