package captures

import (
	"context"

	"hilrig/captures/pcap"
	"hilrig/devices"
)

// Counts is what became of a source's frames.
type Counts struct {
	Packets uint64 `json:"packets"`
	// Lost frames arrived but were not recorded. No check may pass on a capture
	// that lost some.
	Lost uint64 `json:"lost"`
}

// describe returns a tap's interface as a file declares it.
func describe(name string, tap devices.Tap) pcap.Interface {
	in := pcap.Interface{Name: name, LinkType: tap.LinkType()}
	if t, ok := tap.(*Tap); ok {
		in.Filter = t.options.Filter.String()
	}
	return in
}

// batch is some whole pcapng records of one source.
type batch struct {
	records []byte
	count   int
	lost    uint64 // since the source began, as far as is known yet
}

// encode turns a tap's frames into pcapng records of the given interface until
// ctx ends. It holds none back, and reuses a batch's buffer.
func encode(ctx context.Context, tap devices.Tap, index int, out func(batch) error) (lost uint64, err error) {
	var records []byte
	r := pcap.Record{Interface: index}
	if t, ok := tap.(*Tap); ok {
		return t.blocks(ctx, func(b block) error {
			count := int(b.left)
			for records = records[:0]; b.next(&r); {
				records = pcap.AppendRecord(records, &r)
			}
			return out(batch{records, count, t.ring.dropped})
		})
	}
	return tap.Frames(ctx, func(f devices.Frame) error {
		r.Time, r.Data, r.Length, r.Way = f.Time.UnixNano(), f.Data, f.Length, f.Way
		records = pcap.AppendRecord(records[:0], &r)
		return out(batch{records: records, count: 1})
	})
}
