package captures

import (
	"errors"
	"time"

	"hilrig/captures/pcap"
)

// Adopt records the interfaces of a pcapng file that was made elsewhere, with
// shift added to its times. rename gives each its name here, or "" to leave it out.
func (r *Recorder) Adopt(path string, shift time.Duration, rename func(string) string) (err error) {
	in := &input{path: path}
	if err := in.open(); err != nil {
		return err
	}
	defer in.close()
	type adopted struct {
		*spool
		batch
	}
	var sources []*adopted
	defer func() {
		for i, s := range sources {
			if s.spool == nil {
				continue
			}
			stated := in.reader.Interfaces[i]
			s.in.Lost, s.in.Start, s.in.End = stated.Lost, shifted(stated.Start, shift), shifted(stated.End, shift)
			err = errors.Join(err, s.write(s.batch), s.account(), s.file.Close())
		}
	}()
	var record pcap.Record
	for {
		more, err := in.next(&record)
		for _, declared := range in.reader.Interfaces[len(sources):] {
			s := &adopted{}
			if name := rename(declared.Name); name != "" && err == nil {
				s.spool, err = r.newSpool(pcap.Interface{Name: name, LinkType: declared.LinkType, Filter: declared.Filter})
			}
			sources = append(sources, s)
		}
		if !more || err != nil {
			return err
		}
		s := sources[record.Interface]
		if s.spool == nil {
			continue
		}
		record.Interface, record.Time = 0, shifted(record.Time, shift)
		s.records, s.count = pcap.AppendRecord(s.records, &record), s.count+1
		if len(s.records) > lookAhead {
			if err := s.write(s.batch); err != nil {
				return err
			}
			s.batch = batch{records: s.records[:0]}
		}
	}
}

// shifted leaves an unknown time unknown.
func shifted(at int64, shift time.Duration) int64 {
	if at == 0 {
		return 0
	}
	return at + int64(shift)
}
