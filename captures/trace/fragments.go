package trace

import (
	"math"
	"net/netip"

	"hilrig/captures/packet"
)

// maxDatagrams is how many fragmented datagrams may be waiting for a part.
const maxDatagrams = 4096

type datagramKey struct {
	source, group netip.Addr
	segment       segmentKey
	id            uint32
	way           uint8
}

func (a *analysis) datagramKey(at *port) datagramKey {
	p := &a.packet
	return datagramKey{p.Source, p.Dest, a.segmentKey(at), p.Fragment.ID, uint8(p.Way)}
}

// datagram is how much of a fragmented one has come, in any order.
type datagram struct {
	flow      *flow // once the first fragment has
	got, size int   // the size is known from the last
	began     int64
}

type datagrams map[datagramKey]datagram

func (a *analysis) laterFragment(at *port, now int64) {
	if s := a.segments[a.segmentKey(at)]; s != nil {
		s.hasFragments = true
	}
	a.datagrams.add(a.datagramKey(at), nil, &a.packet, now)
}

func (all *datagrams) add(key datagramKey, first *flow, p *packet.Packet, now int64) {
	if *all == nil {
		*all = datagrams{}
	}
	if len(*all) == maxDatagrams {
		// Those left are the newest, of which few can still be on their way.
		if all.expire(now - second/10); len(*all) > maxDatagrams/2 {
			all.expire(math.MaxInt64)
		}
	}
	d, known := (*all)[key]
	if !known {
		d.began = now
	}
	if d.got += p.BodyLength; first != nil {
		d.flow = first
	} else if !p.Fragment.More {
		d.size = p.Fragment.Offset + p.BodyLength
	}
	if (*all)[key] = d; d.size > 0 && d.got >= d.size {
		delete(*all, key)
	}
}

// expire gives up on the datagrams that began before a time.
func (all *datagrams) expire(before int64) {
	for key, d := range *all {
		if d.began < before {
			if delete(*all, key); d.flow != nil {
				d.flow.Incomplete++
			}
		}
	}
}
