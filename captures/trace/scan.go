package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"hilrig/captures/air"
	"hilrig/captures/packet"
	"hilrig/captures/pcap"
)

// port is one interface, through all the files that name it.
type port struct {
	Interface
	number uint32
	// What the files state about the capture, or zero.
	began, ended int64
	last         int64 // its latest record

	segments []*segment
	radio    *radio
}

// scanner reads files in turn, and passes on the records in a time range.
type scanner struct {
	options Options
	each    func(*port, *pcap.Record) error
	// paused, if set, is told that a recording ended and another now begins.
	paused func(p *port, at int64)

	ports        []*port
	byName       map[string]*port
	now          int64 // the time of the last record that had one
	since, until int64

	cutOff, damaged bool
	notes           []string
}

func (s *scanner) scan(ctx context.Context, paths []string) error {
	s.byName = map[string]*port{}
	s.since, s.until = s.options.Since.resolve(0, math.MinInt64), s.options.Until.resolve(0, math.MaxInt64)
	for _, path := range paths {
		switch err := s.file(ctx, path); {
		case errors.Is(err, pcap.ErrCutOff), errors.Is(err, pcap.ErrDamaged):
			s.cutOff, s.damaged = s.cutOff || errors.Is(err, pcap.ErrCutOff), s.damaged || errors.Is(err, pcap.ErrDamaged)
			s.notes = append(s.notes, fmt.Sprintf("%s: %v; all before that point was read", path, err))
		case err != nil:
			return err
		}
	}
	return nil
}

func (s *scanner) file(ctx context.Context, path string) error {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return err
		}
		defer file.Close()
	}
	reader, err := pcap.NewReader(file)
	if err != nil {
		return fmt.Errorf("read %s: %v", path, err) //nolint:errorlint // a cut header gives nothing, so it is no ErrCutOff
	}
	f := &fileScan{scanner: s, reader: reader, uses: map[string]int{}}
	defer f.account()
	var r pcap.Record
	for n := 0; ; n++ {
		if err := reader.Next(&r); err != nil {
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		if n&0xfff == 0 && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := f.record(&r); err != nil {
			return err
		}
	}
}

// fileScan maps one file's interfaces to ports.
type fileScan struct {
	*scanner
	reader *pcap.Reader
	mine   []*port
	uses   map[string]int
}

func (f *fileScan) record(r *pcap.Record) error {
	if r.Interface >= len(f.mine) {
		f.adopt()
	}
	if f.now == 0 {
		f.since, f.until = f.options.Since.resolve(r.Time, math.MinInt64), f.options.Until.resolve(r.Time, math.MaxInt64)
	}
	r.Time = cmp.Or(r.Time, f.now)
	if f.now = r.Time; r.Time < f.since || r.Time > f.until {
		return nil
	}
	p := f.mine[r.Interface]
	if stated := &f.reader.Interfaces[r.Interface]; stated.End != 0 && r.Time > stated.End {
		if f.paused != nil {
			f.paused(p, stated.End)
		}
		stated.End = 0
	}
	p.Packets++
	p.Bytes += uint64(r.Length)
	p.last = max(p.last, r.Time)
	return f.each(p, r)
}

// adopt gives a port to each interface that the file has declared since the last call.
func (f *fileScan) adopt() {
	for _, in := range f.reader.Interfaces[len(f.mine):] {
		base := cmp.Or(in.Name, fmt.Sprint("if", len(f.mine)))
		var name string
		for name == "" || f.byName[name] != nil && f.byName[name].LinkType != in.LinkType {
			if f.uses[base]++; f.uses[base] == 1 {
				name = base
			} else {
				name = fmt.Sprint(base, "#", f.uses[base])
			}
		}
		if f.byName[name] == nil {
			p := &port{Interface: Interface{Name: name, LinkType: in.LinkType, Kind: kindOf(in.LinkType), Filter: in.Filter}, number: uint32(len(f.ports))}
			f.byName[name], f.ports = p, append(f.ports, p)
		}
		f.mine = append(f.mine, f.byName[name])
	}
}

// account adds the file's statistics to the ports.
func (f *fileScan) account() {
	f.adopt()
	for i, in := range f.reader.Interfaces {
		p := f.mine[i]
		p.Lost += in.Lost
		p.began, p.ended = cmp.Or(p.began, in.Start), in.End
	}
}

func kindOf(linkType uint16) string {
	switch {
	case packet.Decodes(linkType):
		return "network"
	case linkType == pcap.LinkText:
		return "text"
	}
	return cmp.Or(air.Radio(linkType), "other")
}

func utc(nanoseconds int64) time.Time { return time.Unix(0, nanoseconds).UTC() }
