package drops

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/cilium/ebpf/btf"
)

// layout holds what the program must know of the running kernel: the byte
// offsets of the fields that it reads, and the names of the drop reasons.
type layout struct {
	skbDevice, skbSocket, skbHead, skbNetwork int32
	deviceIndex, deviceNet, socketNet         int32
	netInode                                  int32
	reasons                                   map[uint32]string
}

var kernelLayout = sync.OnceValues(func() (*layout, error) {
	spec, err := btf.LoadKernelSpec()
	if err != nil {
		return nil, fmt.Errorf("read the kernel's BTF: %w", err)
	}
	var reasons *btf.Enum
	if spec.TypeByName("skb_drop_reason", &reasons) != nil {
		return nil, errors.New("this kernel gives no drop reasons (they need Linux 5.17)")
	}
	l := &layout{reasons: map[uint32]string{}}
	for _, value := range reasons.Values {
		l.reasons[uint32(value.Value)] = strings.TrimPrefix(value.Name, "SKB_DROP_REASON_")
	}
	for path, into := range map[string]*int32{
		"sk_buff.dev": &l.skbDevice, "sk_buff.sk": &l.skbSocket,
		"sk_buff.head": &l.skbHead, "sk_buff.network_header": &l.skbNetwork,
		"net_device.ifindex": &l.deviceIndex, "net_device.nd_net.net": &l.deviceNet,
		"sock_common.skc_net.net": &l.socketNet, "net.ns.inum": &l.netInode,
	} {
		names := strings.Split(path, ".")
		var outer *btf.Struct
		if err := spec.TypeByName(names[0], &outer); err != nil {
			return nil, fmt.Errorf("find struct %s in the kernel's BTF: %w", names[0], err)
		}
		var found bool
		if *into, found = offsetOf(outer, names[1:]); !found {
			return nil, fmt.Errorf("this kernel has no %s", path)
		}
	}
	return l, nil
})

// offsetOf follows a path of member names, looking through anonymous members.
func offsetOf(outer btf.Type, path []string) (int32, bool) {
	if len(path) == 0 {
		return 0, true
	}
	var members []btf.Member
	switch t := btf.UnderlyingType(outer).(type) {
	case *btf.Struct:
		members = t.Members
	case *btf.Union:
		members = t.Members
	}
	for _, m := range members {
		rest := path
		if m.Name == path[0] {
			rest = path[1:]
		} else if m.Name != "" {
			continue
		}
		if inner, ok := offsetOf(m.Type, rest); ok {
			return int32(m.Offset.Bytes()) + inner, true
		}
	}
	return 0, false
}
